//! A change in words.

use super::{MovedJob, SuggestedChange};
use crate::analysis::count;
use crate::api::kueue::{self, annotation, label};
use crate::api::pod::NUMA_ANNOTATION;

impl SuggestedChange {
    pub(super) fn words(&self) -> String {
        match self {
            Self::Activate => "resume the Workload".into(),
            Self::Release => "release the job".into(),
            Self::Ungate => format!("remove the annotation {}", annotation::ADMISSION_GATED_BY),
            Self::Requeue { local_queue } => format!("move it to LocalQueue {local_queue}"),
            Self::Priority { class, value } => format!("give it the WorkloadPriorityClass {class} ({value})"),
            Self::Pods { pod_set, count: pods, .. } if pod_set == kueue::MAIN_POD_SET => {
                format!("run {} at once", count(pods, "pod"))
            }
            Self::Pods { pod_set, count: pods, .. } => format!("run {} in {pod_set}", count(pods, "pod")),
            Self::Request { container, resource, amount } if amount.as_str() == "0" => {
                format!("drop {resource} from container {container}")
            }
            Self::Request { container, resource, amount } => {
                format!("ask for {amount} {resource} in container {container}")
            }
            Self::Tolerate { key, effect } => format!("tolerate the taint {key}:{effect}"),
            Self::PreferTopology => {
                format!("use {} in place of {}", annotation::PREFERRED_TOPOLOGY, annotation::REQUIRED_TOPOLOGY)
            }
            Self::Unalign => format!("remove the annotation {NUMA_ANNOTATION}"),
            Self::ResumeLocalQueue { name } => format!("resume LocalQueue {name}"),
            Self::ResumeClusterQueue { name } => format!("resume ClusterQueue {name}"),
            Self::CreateFlavor { name } => format!("create the ResourceFlavor {name}"),
            Self::OpenToAllNamespaces { cluster_queue } => {
                format!("open ClusterQueue {cluster_queue} to all namespaces")
            }
            Self::Quota { cluster_queue, flavor, resource, nominal, .. } => {
                format!("raise the {resource} quota of flavor {flavor} in ClusterQueue {cluster_queue} to {nominal}")
            }
            Self::BorrowingLimit { cluster_queue, flavor, resource, limit, .. } => {
                format!(
                    "raise the {resource} borrowingLimit of flavor {flavor} in ClusterQueue {cluster_queue} to {limit}"
                )
            }
            Self::Reclaim { cluster_queue } => {
                format!("set reclaimWithinCohort of ClusterQueue {cluster_queue} to Any")
            }
            Self::MaxUnavailable { deployment, pods, .. } => {
                format!("set maxUnavailable of Deployment {deployment} to {pods}")
            }
            Self::Move { jobs } => {
                let jobs: Vec<_> = jobs.iter().map(|it| format!("{} (pod {})", it.job, few(&it.pods))).collect();
                format!("move {} out of the way", jobs.join(" and "))
            }
            Self::LabelJobTemplate { .. } => {
                format!("put the label {} on the CronJob's jobTemplate", label::QUEUE_NAME)
            }
        }
    }

    pub(super) fn aftermath(&self) -> Option<String> {
        match self {
            Self::MaxUnavailable { .. } => {
                Some(" Its old pods hold what the new one needs, and then end first.".into())
            }
            Self::Move { jobs } => {
                let fate = |it: &MovedJob| format!(" {} is stopped, and then fits on {}.", it.job, few(&it.to));
                Some(jobs.iter().map(fate).collect())
            }
            _ => None,
        }
    }
}

/// The first few, and how many more there are.
fn few(items: &[impl AsRef<str>]) -> String {
    let (named, more) = items.split_at(items.len().min(3));
    let named = named.iter().map(AsRef::as_ref).collect::<Vec<&str>>().join(", ");
    if more.is_empty() { named } else { format!("{named} and {} more", more.len()) }
}

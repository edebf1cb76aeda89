//! A change as commands for a shell.

use serde_json::{Value, json};

use super::choices::batch_job;
use super::{MovedJob, SuggestedChange, reclaiming};
use crate::analysis::explain::allowed_classes::class_patch;
use crate::analysis::{ManifestKey, ObjectStore};
use crate::api::kueue::{self, annotation, label};
use crate::api::shell::quoted;
use crate::model::{Name, NamespacedName};

/// The Workload that a command is about, and its job.
pub struct CommandTarget<'a> {
    pub workload: &'a NamespacedName,
    pub job: Option<&'a ManifestKey>,
    /// Whether it is a Job whose completions must equal its parallelism.
    pub completions_follow: bool,
}

impl<'a> CommandTarget<'a> {
    pub fn of(store: &'a ObjectStore, workload: &'a NamespacedName) -> Self {
        let completions_follow = batch_job(store, workload).is_some_and(|job| job.completions_follow_parallelism());
        Self { workload, job: store.workloads().get(workload).and_then(|summary| summary.job()), completions_follow }
    }
}

impl SuggestedChange {
    /// This change is the first of `step`.
    pub(super) fn commands(&self, step: &[Self], target: &CommandTarget) -> Option<Vec<String>> {
        let Self::Move { jobs } = self else { return Some(vec![self.command(step, target)?]) };
        let berth = |verb, MovedJob { namespace, workload, .. }: &MovedJob| {
            Some(format!(
                "berth {verb} -n {} {}",
                quoted(namespace),
                quoted(&format!("workload/{}", workload.as_ref()?))
            ))
        };
        let own = quoted(&format!("workloads.{}/{}", kueue::GROUP, target.workload.name));
        let wait = format!(
            "kubectl wait -n {} {own} --for=condition=PodsReady --timeout=10m",
            quoted(&target.workload.namespace)
        );
        let (drain, resume) = (jobs.iter().map(|it| berth("drain", it)), jobs.iter().map(|it| berth("resume", it)));
        drain.chain([Some(wait)]).chain(resume).collect()
    }

    fn command(&self, step: &[Self], target: &CommandTarget) -> Option<String> {
        let CommandTarget { workload, job, completions_follow } = target;
        let within = format!("-n {}", quoted(&workload.namespace));
        let object = match job {
            Some(job) if job.group.is_empty() => format!("{}/{}", job.kind.to_lowercase(), job.name),
            Some(job) => format!("{}.{}/{}", job.kind.to_lowercase(), job.group, job.name),
            None => format!("workloads.{}/{}", kueue::GROUP, workload.name),
        };
        let object = format!("{within} {}", quoted(&object));
        let merge = |object: &str, patch: Value| {
            format!("kubectl patch {object} --type merge -p {}", quoted(&patch.to_string()))
        };
        let relabel =
            |key, value: &Name| format!("kubectl label {object} --overwrite {}", quoted(&format!("{key}={value}")));
        Some(match self {
            Self::Activate => format!("berth resume {within} {}", quoted(&format!("workload/{}", workload.name))),
            Self::Release => format!("berth release {within} {}", quoted(&format!("workload/{}", workload.name))),
            Self::Ungate => format!("kubectl annotate {object} {}-", annotation::ADMISSION_GATED_BY),
            Self::Requeue { local_queue } if job.is_some() => relabel(label::QUEUE_NAME, local_queue),
            Self::Requeue { local_queue } => merge(&object, json!({"spec": {"queueName": local_queue}})),
            Self::Priority { class, .. } if job.is_some() => relabel(label::PRIORITY_CLASS, class),
            Self::Priority { class, value } => merge(&object, class_patch(class, *value)),
            Self::Pods { has_started: true, .. } => return None,
            Self::Pods { count, .. } if *completions_follow => {
                merge(&object, json!({"spec": {"parallelism": count, "completions": count}}))
            }
            Self::Pods { count, .. } if job.is_some_and(|job| job.group == "batch") => {
                merge(&object, json!({"spec": {"parallelism": count}}))
            }
            Self::ResumeLocalQueue { name } => {
                format!("berth resume {within} {}", quoted(&format!("localqueue/{name}")))
            }
            Self::ResumeClusterQueue { name } => format!("berth resume {}", quoted(&format!("clusterqueue/{name}"))),
            Self::OpenToAllNamespaces { cluster_queue } => {
                merge(&format!("clusterqueue {}", quoted(cluster_queue)), json!({"spec": {"namespaceSelector": {}}}))
            }
            Self::Reclaim { cluster_queue } => merge(&format!("clusterqueue {}", quoted(cluster_queue)), reclaiming()),
            Self::MaxUnavailable { deployment, pods, .. } => merge(
                &format!("{within} deployment {}", quoted(deployment)),
                json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": pods}}}}),
            ),
            Self::LabelJobTemplate { cron_job, local_queue } => merge(
                &format!("{within} cronjob {}", quoted(cron_job)),
                json!({"spec": {"jobTemplate": {"metadata": {"labels": {label::QUEUE_NAME: local_queue}}}}}),
            ),
            Self::Quota { cluster_queue, .. } | Self::BorrowingLimit { cluster_queue, .. } => {
                let operation = |(path, value)| json!({"op": "replace", "path": path, "value": value});
                let patch = step.iter().filter_map(Self::quota_patch).map(operation).collect::<Value>().to_string();
                format!("kubectl patch clusterqueue {} --type json -p {}", quoted(cluster_queue), quoted(&patch))
            }
            _ => return None,
        })
    }
}

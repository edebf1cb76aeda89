//! What makes a job elastic, and the Workload slices that are made for it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::ApiResource;
use serde_json::Value;

use super::construct_workload::hashed_name;
use super::workload::JobWorkload;
use super::{GenericJob, metadata_of};
use crate::api::job::{self, JobView};
use crate::api::json::{items, text};
use crate::api::kueue::{Framework, Workload, annotation, finalizer, framework};
use crate::api::meta;
use crate::model::Name;
use crate::model::slice::{SliceInfo, is_past_slice};

#[derive(Clone, Debug, Default)]
pub struct ElasticJob {
    generation: i64,
    /// The job's own word on readiness is about all the pods that it wants, admitted or not.
    pub ready_pods: i64,
    /// The RayCluster that has the job's pods. Ray's autoscaler resizes that, and not its owner.
    pub cluster: Option<Name>,
}

/// What the job controller keeps of a slice.
#[derive(Clone, Debug)]
pub struct JobSlice {
    slice_name: Name,
    replaces: Option<Name>,
    active: bool,
    /// It was finished because the job has, or will get, another slice.
    is_history: bool,
    pub pods_left: Option<Vec<i32>>,
}

impl ElasticJob {
    fn of(metadata: &ObjectMeta, ready_pods: i64, cluster: &str) -> Option<Box<Self>> {
        let cluster = Some(Name::new(cluster)).filter(|name| !name.is_empty());
        job::is_elastic(metadata)
            .then(|| Box::new(Self { generation: metadata.generation.unwrap_or(0), ready_pods, cluster }))
    }

    pub(super) fn of_batch_job(JobView { metadata, status, .. }: &JobView) -> Option<Box<Self>> {
        let uncounted = status.uncounted_terminated_pods.as_ref().map_or(0, |pods| pods.succeeded.len());
        Self::of(metadata, i64::from(status.ready.unwrap_or(0)) + i64::from(status.succeeded) + uncounted as i64, "")
    }

    /// `None` for every custom kind but Ray's.
    pub(super) fn of_custom_job(kind: Option<&Framework>, object: &Value) -> Option<Box<Self>> {
        let status = &object["status"];
        let (cluster_status, cluster) = match kind? {
            kind if *kind == framework::RAY_CLUSTER => (status, ""),
            kind if *kind == framework::RAY_JOB => (&status["rayClusterStatus"], text(&status["rayClusterName"])),
            kind if *kind == framework::RAY_SERVICE => {
                let is_changing = !text(&status["pendingServiceStatus"]["rayClusterName"]).is_empty();
                let service = &status[if is_changing { "pendingServiceStatus" } else { "activeServiceStatus" }];
                (&service["rayClusterStatus"], text(&service["rayClusterName"]))
            }
            _ => return None,
        };
        let has_head = items(&cluster_status["conditions"])
            .iter()
            .any(|it| it["type"] == "HeadPodReady" && it["status"] == "True");
        // With the head comes a RayJob's submitter, whose readiness the job does not report.
        let has_submitter =
            object["kind"] == "RayJob" && ["", "K8sJobMode"].contains(&text(&object["spec"]["submissionMode"]));
        let workers = cluster_status["readyWorkerReplicas"].as_i64().unwrap_or(0);
        let ready_pods = if has_head { workers.saturating_add(1 + i64::from(has_submitter)) } else { 0 };
        Self::of(&metadata_of(object), ready_pods, cluster)
    }
}

impl JobSlice {
    pub(super) fn of(workload: &Workload) -> Option<Box<Self>> {
        let Workload { metadata, spec, .. } = workload;
        let SliceInfo { slice_name, replaces, .. } = SliceInfo::of(metadata).filter(|slice| slice.is_elastic)?;
        let pods_left = meta::annotation(metadata, annotation::PODS_LEFT);
        Some(Box::new(Self {
            slice_name,
            replaces,
            active: spec.active,
            is_history: is_past_slice(workload),
            pods_left: pods_left.map(|list| list.split(',').map(|pods| pods.parse().unwrap_or(0)).collect()),
        }))
    }
}

impl JobWorkload {
    pub fn replaces(&self) -> Option<&Name> {
        self.slice.as_ref()?.replaces.as_ref()
    }

    pub fn is_history(&self) -> bool {
        self.slice.as_ref().is_some_and(|slice| slice.is_history)
    }

    pub fn is_active_slice(&self) -> bool {
        self.slice.as_ref().is_some_and(|slice| slice.active)
    }

    pub fn name_on_pods(&self) -> &Name {
        self.slice.as_ref().map_or(&self.id.name, |slice| &slice.slice_name)
    }
}

/// The first name from this identity that no slice of the job has, or refers to.
fn unused_name(stem: &str, identity: &str, owned: &[&JobWorkload]) -> String {
    let is_used = |name: &str| {
        let has_name = |it: &&JobWorkload| {
            [Some(&it.id.name), Some(it.name_on_pods()), it.replaces()].contains(&Some(&name.into()))
        };
        owned.iter().any(has_name)
    };
    let mut name = hashed_name(stem, identity);
    let mut attempt = 0;
    while is_used(&name) {
        attempt += 1;
        name = hashed_name(stem, &format!("{identity}\n{attempt}"));
    }
    name
}

/// Turns the job's ordinary Workload into its first slice, with the name that Kueue would give that.
pub(super) fn make_first_slice(workload: &mut Workload, job: &GenericJob, kind: &ApiResource, owned: &[&JobWorkload]) {
    let generation = job.elastic.as_ref().map_or(0, |elastic| elastic.generation).to_string();
    let identity = [kind.kind.as_str(), &kind.group, &job.id.name, &job.id.uid, &generation].join("\n");
    let name = unused_name(&format!("{}-{}", kind.kind.to_lowercase(), job.id.name), &identity, owned);
    let annotations = workload.metadata.annotations.get_or_insert_default();
    annotations.insert(annotation::ELASTIC_JOB.into(), "true".into());
    annotations.insert(annotation::WORKLOAD_SLICE_NAME.into(), name.clone());
    workload.metadata.name = Some(name);
}

/// It depends only on what is stored, so a creation that is repeated makes no second slice.
fn successor_name(previous: &JobWorkload, owned: &[&JobWorkload]) -> String {
    let stem = previous.id.name.rsplit_once('-').map_or(previous.id.name.as_str(), |(stem, _)| stem);
    unused_name(stem, &previous.id.uid, owned)
}

/// A copy with other counts, since the templates of a running job carry what admission added.
pub fn next_slice(previous: &JobWorkload, object: &Workload, counts: &[i32], owned: &[&JobWorkload]) -> Workload {
    let mut annotations = object.metadata.annotations.clone().unwrap_or_default();
    annotations.remove(annotation::PODS_LEFT);
    annotations.insert(annotation::WORKLOAD_SLICE_NAME.into(), previous.name_on_pods().to_string());
    let replaced = format!("{}/{}", previous.id.namespace, previous.id.name);
    annotations.insert(annotation::WORKLOAD_SLICE_REPLACEMENT_FOR.into(), replaced);
    let metadata = ObjectMeta {
        name: Some(successor_name(previous, owned)),
        namespace: object.metadata.namespace.clone(),
        labels: object.metadata.labels.clone(),
        annotations: Some(annotations),
        finalizers: Some(vec![finalizer::RESOURCE_IN_USE.into()]),
        owner_references: object.metadata.owner_references.clone(),
        ..ObjectMeta::default()
    };
    let mut spec = object.spec.clone();
    for (set, count) in spec.pod_sets.iter_mut().zip(counts) {
        set.count = *count;
    }
    Workload { metadata, spec, status: Default::default() }
}

/// The slices to read afresh, each before the one that replaces it. In the other order, a replacement between the two
/// reads would show neither as admitted, and the job would be stopped.
pub fn slices_to_read(owned: &[&JobWorkload]) -> Vec<Name> {
    let previous = |slice: &&JobWorkload| owned.iter().find(|other| Some(&other.id.name) == slice.replaces()).copied();
    let mut open: Vec<_> = owned.iter().copied().filter(|it| it.slice.is_some() && !it.is_history()).collect();
    open.sort_by_cached_key(|slice| std::iter::successors(Some(*slice), previous).take(owned.len()).count());
    // A slice may have been created although the request failed.
    let successors = || owned.iter().filter(|it| !it.is_history() || it.state.is_admitted());
    let admitted = owned.iter().filter(|it| it.slice.is_some() && it.state.is_admitted());
    let latest = admitted.filter(|slice| successors().all(|next| next.replaces() != Some(&slice.id.name)));
    open.iter()
        .map(|slice| slice.id.name.clone())
        .chain(latest.map(|slice| successor_name(slice, owned).into()))
        .collect()
}

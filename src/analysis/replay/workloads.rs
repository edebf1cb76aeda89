//! The Workload that the job controller would make for a job of a trace.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use super::setup::{LocalQueueRef, choose_queue};
use super::trace::{JobProfile, TraceJob};
use crate::analysis::{ObjectStore, ResourceKind};
use crate::api::kueue::{
    MAIN_POD_SET, PodSet, PodTemplate, PriorityClassKind, PriorityClassRef, ResourceFlavor, Workload, WorkloadSpec,
    annotation, whole_seconds,
};
use crate::jobs::reconcile::Definitions;
use crate::model::{Name, NamespacedName, Resources};

/// All that the core is told of a job. It has no run time, so no decision can depend on that.
pub struct Submission<'a> {
    /// Counts the jobs that came before it.
    pub number: usize,
    pub name: &'a Name,
    pub at: Timestamp,
    pub limit_seconds: Option<i32>,
    pub pods: i32,
}

impl<'a> Submission<'a> {
    pub fn of(number: usize, job: &'a TraceJob) -> Self {
        let at = Timestamp::from_second(job.submitted).unwrap_or(Timestamp::MAX);
        Self { number, name: &job.name, at, limit_seconds: job.limit_seconds, pods: job.pods }
    }
}

/// What the Workloads of one profile share.
pub struct WorkloadTemplate {
    /// An index into the LocalQueues.
    pub queue: usize,
    local: NamespacedName,
    user: Name,
    priority: i32,
    class: Option<PriorityClassRef>,
    /// Each with its pods for each "pod" of the job.
    pod_sets: Vec<(i32, PodTemplate)>,
}

/// A trace does not say what its pods tolerated, so they may use every flavor.
pub fn flavor_tolerations(store: &ObjectStore) -> Vec<Value> {
    let taints = store.read_all::<ResourceFlavor>(ResourceKind::ResourceFlavor).flat_map(|it| it.spec.node_taints);
    taints.map(|taint| json!({"key": taint.key, "operator": "Exists"})).collect()
}

fn pod_template(requests: &Resources, tolerations: &[Value]) -> PodTemplate {
    // Clusters with devices taint their nodes by the resource's name, and let in the pods that ask for it.
    let devices = requests.iter().filter(|(resource, _)| resource.contains('/'));
    let own = devices.map(|(resource, _)| json!({"key": resource, "operator": "Exists"}));
    PodTemplate::new(&json!({"spec": {
        "containers": [{"name": "main", "resources": {"requests": requests.to_list()}}],
        "tolerations": Vec::from_iter(tolerations.iter().cloned().chain(own)),
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
    }}))
}

impl WorkloadTemplate {
    /// `None` if no LocalQueue matches the profile's.
    pub fn new(
        profile: &JobProfile,
        locals: &[LocalQueueRef],
        tolerations: &[Value],
        store: &ObjectStore,
    ) -> Option<Self> {
        let queue = choose_queue(locals, &profile.queue)?;
        let name = &profile.priority_class;
        let kinds = [PriorityClassKind::WorkloadPriorityClass, PriorityClassKind::PriorityClass];
        let defined = kinds.into_iter().find_map(|kind| Some((kind, store.priority(kind, name)?)));
        let (kind, priority) = defined.unwrap_or((kinds[0], profile.priority));
        let pod_sets = profile.pod_sets.iter().map(|(count, requests)| (*count, pod_template(requests, tolerations)));
        let mut pod_sets: Vec<_> = pod_sets.collect();
        if pod_sets.is_empty() {
            pod_sets.push((1, pod_template(&profile.requests, tolerations)));
        }
        Some(Self {
            queue,
            local: locals[queue].key.clone(),
            user: profile.user.clone(),
            priority,
            class: (!name.is_empty()).then(|| PriorityClassRef::new(kind, name)),
            pod_sets,
        })
    }

    pub fn key(&self, number: usize) -> NamespacedName {
        NamespacedName { namespace: self.local.namespace.clone(), name: smol_str::format_smolstr!("job-{number}") }
    }

    /// Its UID is the job's number.
    pub fn workload(&self, job: &Submission) -> Workload {
        let key = self.key(job.number);
        let owner = OwnerReference {
            api_version: "batch/v1".into(),
            kind: "Job".into(),
            name: job.name.to_string(),
            uid: key.name.to_string(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.into()),
            name: Some(key.name.into()),
            uid: Some(job.number.to_string()),
            creation_timestamp: Some(whole_seconds(job.at)),
            owner_references: Some(vec![owner]),
            annotations: (!self.user.is_empty())
                .then(|| [(annotation::SUBMITTER.into(), self.user.to_string())].into()),
            ..ObjectMeta::default()
        };
        let pod_sets = self.pod_sets.iter().enumerate().map(|(index, (count, template))| PodSet {
            name: if index == 0 { MAIN_POD_SET.into() } else { format!("set-{index}") },
            template: template.clone(),
            count: count.saturating_mul(job.pods),
            min_count: None,
            topology_request: None,
        });
        let spec = WorkloadSpec {
            pod_sets: pod_sets.collect(),
            queue_name: self.local.name.to_string(),
            priority_class_ref: self.class.clone(),
            priority: Some(self.priority),
            maximum_execution_time_seconds: job.limit_seconds,
            ..WorkloadSpec::default()
        };
        Workload { metadata, spec, status: Default::default() }
    }
}

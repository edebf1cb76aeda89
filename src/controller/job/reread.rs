//! Which objects to read from the API server when the cache is not good enough for a reconcile.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::cache::JobCache;
use super::state::ReconcileKey;
use crate::jobs::construct_workload::workload_name;
use crate::jobs::reconcile::{self, JobKey, JobLister, JobScope, POD_GROUP};
use crate::jobs::{Integration, IntegrationRegistry, IntegrationType, elastic};
use crate::model::{Name, NamespacedName, ObjectId, Uid};

/// One more than a Workload may have pod sets.
const MAX_SAMPLES: usize = 19;

/// Each `uid` is that of the cached copy, or empty if there is none.
#[derive(Default)]
pub(super) struct ObjectsToRead {
    pub job: Option<(Arc<Integration>, ObjectId)>,
    /// To find the job's queued ancestor from.
    pub parent: Option<(Box<OwnerReference>, Arc<IntegrationRegistry>)>,
    pub pods: Vec<ObjectId>,
    pub workloads: Vec<ObjectId>,
    /// The job's ancestor is not known yet, so the ancestor's Workloads may be missing here.
    pub partial: bool,
}

impl ObjectsToRead {
    /// Everything that the reconcile of this key reads.
    pub fn for_key(key: &ReconcileKey, cache: &JobCache, scope: &JobScope) -> Self {
        let workload_id = |key: NamespacedName| object_id(&key, cache.workload(&key).map(|workload| &workload.id.uid));
        let key = match key {
            ReconcileKey::Job(key) => key,
            ReconcileKey::Workload(key) => {
                let owner = cache.workload(key).and_then(JobKey::of_workload);
                let objects = owner.map(|owner| Self::job_alone(&owner, cache, scope)).unwrap_or_default();
                return Self { workloads: vec![workload_id(key.clone())], ..objects };
            }
        };
        let Some((kind, job)) = cache.job_or_first_pod(key, scope) else { return Self::default() };
        let mut objects = Self::job_alone(key, cache, scope);
        let pods: Vec<_> = cache.pods_of(key).collect();
        let (mut workloads, mut slices) = (BTreeSet::new(), Vec::new());
        if key.kind == POD_GROUP {
            workloads.insert(key.object.name.clone());
            objects.pods =
                reconcile::template_pods(&pods).values().take(MAX_SAMPLES).map(|pod| pod.job.id.clone()).collect();
        } else if job.replicas.is_some() {
            // A parent's Workloads may be many, and only one that is missing could do harm.
            let started = pods.iter().filter_map(|pod| pod.pod_set().info.started_under()).map(Name::new);
            workloads.extend(started.filter(|name| cache.workload(&key.sibling(name.clone())).is_none()));
            workloads.extend(job.prebuilt.clone());
        } else {
            for owner in [key].into_iter().chain(cache.queued_ancestor(job).map(|(ancestor, _)| ancestor)) {
                let owned: Vec<_> = cache.workloads_of(owner).collect();
                workloads.extend(owned.iter().filter(|it| it.slice.is_none()).map(|it| it.id.name.clone()));
                slices.extend(elastic::slices_to_read(&owned));
            }
            workloads.insert(job.prebuilt.clone().unwrap_or_else(|| workload_name(&kind.resource, &job.id).into()));
        }
        workloads.retain(|name| !slices.contains(name));
        objects.workloads = slices.into_iter().chain(workloads).map(|name| workload_id(key.sibling(name))).collect();
        if !matches!(kind.integration_type, IntegrationType::Pod) && scope.may_have_ancestor(job) {
            objects.parent = job.parent.clone().map(|parent| (parent, scope.integrations.clone()));
            objects.partial = cache.ancestor(job).is_none();
        }
        objects
    }

    fn job_alone(key: &JobKey, cache: &JobCache, scope: &JobScope) -> Self {
        let Some(kind) = scope.integration(&key.kind).filter(|_| key.kind != POD_GROUP) else { return Self::default() };
        if let IntegrationType::Pod = kind.integration_type {
            let uid = cache.pods_of(key).next().map(|pod| &pod.job.id.uid);
            return Self { pods: vec![object_id(&key.object, uid)], ..Self::default() };
        }
        Self { job: Some((kind, object_id(&key.object, cache.job(key).map(|job| &job.id.uid)))), ..Self::default() }
    }
}

fn object_id(key: &NamespacedName, uid: Option<&Uid>) -> ObjectId {
    ObjectId { namespace: key.namespace.clone(), name: key.name.clone(), uid: uid.cloned().unwrap_or_default() }
}

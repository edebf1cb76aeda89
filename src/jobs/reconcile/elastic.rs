//! Finds what an elastic job's slices depend on: the child that has its pods, and slices that were prebuilt for it.

use super::common::adopt;
use super::slices::{reconcile_slices, wanted_counts};
use super::{JobAction, JobKey, JobLister, QueueMembership, ReconcileContext, ReconcileResult, Reconciler};
use crate::api::kueue::framework;
use crate::jobs::GenericJob;
use crate::jobs::workload::{JobWorkload, WorkloadOwner};
use crate::model::NamespacedName;

/// How many ownerless slices may stand between one and its job's.
const MAX_OWNERLESS: usize = 8;

impl<L: JobLister> Reconciler<'_, L> {
    pub(super) fn elastic_job(
        &self,
        key: &JobKey,
        job: &GenericJob,
        membership: QueueMembership,
        owned: &[&JobWorkload],
        context: &ReconcileContext,
    ) -> ReconcileResult {
        let (kind, cluster) = (framework::RAY_CLUSTER.key(), job.elastic.as_ref().and_then(|it| it.cluster.clone()));
        let is_unwatched = cluster.is_some() && self.scope.integrations.get(&kind).is_none();
        let child = cluster.and_then(|name| self.lister.job(&JobKey { kind, object: key.sibling(name) }));
        let prebuilt = job.prebuilt.clone().and_then(|name| self.lister.workload(&key.sibling(name)));
        let result = reconcile_slices(job, wanted_counts(job, child).as_deref(), membership, owned, prebuilt, context);
        if is_unwatched && result == JobAction::Nothing.into() {
            let message = "The job keeps its size, because berth does not watch its RayCluster; \
                           add ray.io/raycluster to integrations.frameworks";
            return result.with_warning("NotResized", message);
        }
        result
    }

    /// A MultiKueue manager names a new slice in the job only once that is admitted, and queueing lets only a slice of
    /// the same job replace another. So a job with prebuilt Workloads takes its next one as soon as that appears.
    pub(super) fn adopt_slice(&self, slice: &JobWorkload) -> Option<ReconcileResult> {
        slice.replaces().filter(|_| slice.owner == WorkloadOwner::None && !slice.state.is_finished())?;
        let previous = |next: &&JobWorkload| {
            let name = next.replaces()?.clone();
            self.lister.workload(&NamespacedName { namespace: next.id.namespace.clone(), name })
        };
        let mut chain = std::iter::successors(Some(slice), previous).take(MAX_OWNERLESS);
        let owned = chain.find(|it| it.owner != WorkloadOwner::None)?;
        let key = JobKey::of_workload(owned).filter(|_| owned.name_on_pods() == slice.name_on_pods())?;
        let job = self.lister.job(&key).filter(|job| owned.is_owned_by(&job.id.uid) && !job.deleting)?;
        let kind = self.scope.integration(&key.kind).filter(|_| job.elastic.is_some() && job.prebuilt.is_some())?;
        adopt(job, slice, &self.context(&kind))
    }
}

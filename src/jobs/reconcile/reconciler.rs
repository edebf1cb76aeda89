//! Where a reconcile starts: whether a job is queued, whether a Workload has an owner, and which rules then apply.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::common::delete_workload;
use super::pods::adopt_components;
use super::recreated_child::reconcile_recreated_child;
use super::slices::has_slices;
use super::{
    Ancestor, Definitions, JobAction, JobKey, JobLister, OwnerState, POD_GROUP, QueueMembership, ReconcileContext,
    ReconcileResult, reconcile_job, reconcile_parent, reconcile_pods, reconcile_workload, release_pods,
};
use crate::api::config::Config;
use crate::api::kueue::framework;
use crate::api::meta::kind_key_of;
use crate::jobs::construct_workload::workload_name;
use crate::jobs::pod::GatedPod;
use crate::jobs::workload::{JobWorkload, WorkloadOwner};
use crate::jobs::{GenericJob, Integration, IntegrationRegistry, IntegrationType, manages_namespace};
use crate::model::selector::Labels;
use crate::model::{Name, NamespacedName};

/// Objects that jobs refer to are not watched.
const REFERENCE_POLL: SignedDuration = SignedDuration::from_secs(10);

/// Which jobs are berth's concern.
pub struct JobScope {
    pub config: Arc<Config>,
    pub integrations: Arc<IntegrationRegistry>,
    /// The kinds that the API server did not know at the last request.
    pub not_served: BTreeSet<Name>,
    /// When the description of each JobKind was last replaced by another.
    pub redescribed_at: BTreeMap<Name, Timestamp>,
}

impl JobScope {
    pub fn new(config: Arc<Config>) -> Self {
        let integrations = Arc::new(IntegrationRegistry::enabled(&config));
        Self { config, integrations, not_served: BTreeSet::new(), redescribed_at: BTreeMap::new() }
    }

    /// When a change that was first seen at this time acts on work that was queued before it.
    pub fn release_time(&self, seen: Timestamp) -> Timestamp {
        seen.checked_add(self.config.berth.release_delay).unwrap_or(Timestamp::MAX)
    }

    pub fn wants_queue(&self, job: &GenericJob) -> bool {
        job.queue.is_some() || self.config.manage_jobs_without_queue_name
    }

    pub fn may_have_ancestor(&self, job: &GenericJob) -> bool {
        job.parent.as_ref().is_some_and(|parent| self.integrations.may_have_queued_ancestor(parent, &self.config))
    }

    /// Batch Jobs and pods are reconciled even where they are not queued.
    pub fn integration(&self, kind: &Name) -> Option<Arc<Integration>> {
        match self.integrations.get(kind) {
            Some(enabled) => Some(enabled.clone()),
            None if *kind == POD_GROUP || *kind == framework::POD.key() => Some(Integration::built_in(&framework::POD)),
            None => (*kind == framework::JOB.key()).then(|| Integration::built_in(&framework::JOB)),
        }
    }
}

/// All that one reconcile may read. In its private methods, an error is the action that finds out what is missing.
pub struct Reconciler<'a, L> {
    pub lister: &'a L,
    pub scope: &'a JobScope,
    pub definitions: &'a dyn Definitions,
    pub namespace_labels: &'a BTreeMap<Name, Labels>,
    pub now: Timestamp,
    /// As in [`ReconcileContext`].
    pub fresh: bool,
}

impl<L: JobLister> Reconciler<'_, L> {
    pub fn workload(&self, key: &NamespacedName, sync_priority: bool) -> ReconcileResult {
        self.workload_with(key, sync_priority, None)
    }

    pub(super) fn workload_with(
        &self,
        key: &NamespacedName,
        sync_priority: bool,
        owner: Option<OwnerState>,
    ) -> ReconcileResult {
        let Some(workload) = self.lister.workload(key) else { return JobAction::Nothing.into() };
        if let Some(result) = self.adopt_slice(workload) {
            return result;
        }
        let any_kind = Integration::built_in(&framework::POD);
        reconcile_workload(
            workload,
            owner.unwrap_or_else(|| self.owner_state(workload)),
            sync_priority,
            &self.context(&any_kind),
        )
    }

    pub fn job(&self, key: &JobKey) -> ReconcileResult {
        self.job_with(key, false)
    }

    /// With `stays_queued`, the job is queued whatever the configuration says of its kind, namespace and labels.
    pub(super) fn job_with(&self, key: &JobKey, stays_queued: bool) -> ReconcileResult {
        let pods: Vec<_> = self.lister.pods_of(key).collect();
        let kind = self.scope.integration(&key.kind).filter(|_| !self.scope.not_served.contains(&key.kind));
        let Some(kind) = kind else { return release_pods(&pods, false) };
        let result = match kind.integration_type {
            IntegrationType::Pod => self.plain_pods(key, &pods, stays_queued, &self.context(&kind)),
            _ => self.job_object(key, &pods, stays_queued, &self.context(&kind)),
        };
        result.unwrap_or_else(ReconcileResult::from)
    }

    pub(super) fn context<'a>(&'a self, kind: &'a Integration) -> ReconcileContext<'a> {
        let Self { scope, definitions, now, fresh, .. } = *self;
        ReconcileContext { integration: kind, config: &scope.config, definitions, now, fresh }
    }

    fn job_object(
        &self,
        key: &JobKey,
        pods: &[&GatedPod],
        stays_queued: bool,
        context: &ReconcileContext,
    ) -> Result<ReconcileResult, JobAction> {
        let Some(job) = self.lister.job(key) else {
            if !pods.is_empty() && !self.fresh {
                return Err(JobAction::Reread);
            }
            // Pods go with their StatefulSet, or lose their owner. The pods of a LeaderWorkerSet may outlive it.
            return Ok(release_pods(pods, key.kind == framework::STATEFUL_SET.key()));
        };
        let lacks_reference = job.has_reference && job.error.is_some() && !job.deleting;
        if lacks_reference && !self.fresh {
            return Err(JobAction::Reread);
        }
        let membership = self.queue_membership(&key.kind, job, stays_queued)?;
        if matches!(membership, QueueMembership::Child { .. })
            && let Some(result) = self.parent(key, job).and_then(|parent| reconcile_recreated_child(job, parent))
        {
            return Ok(result);
        }
        if membership == QueueMembership::Queued
            && !job.deleting
            && let Some(result) = adopt_components(job, |name| self.lister.workload(&key.sibling(name)), context)
        {
            return Ok(result);
        }
        let owned: Vec<_> =
            self.lister.workloads_of(key).filter(|workload| workload.is_owned_by(&job.id.uid)).collect();
        let mut result = match job.replicas {
            Some(_) => reconcile_parent(job, membership, pods, &owned, context),
            None if has_slices(job, &owned) => self.elastic_job(key, job, membership, &owned, context),
            None => reconcile_job(job, membership, &owned, self.prebuilt(key, job), context),
        };
        if lacks_reference && result.action == JobAction::Blocked {
            result.action = JobAction::RequeueAt(self.now + REFERENCE_POLL);
        }
        Ok(result)
    }

    /// The pod webhook has looked for the pods' ancestors already.
    fn plain_pods(
        &self,
        key: &JobKey,
        pods: &[&GatedPod],
        stays_queued: bool,
        context: &ReconcileContext,
    ) -> Result<ReconcileResult, JobAction> {
        let first = &pods.first().ok_or(JobAction::Nothing)?.job;
        let managed = self.manages(&framework::POD.key(), first)?;
        let (queued, others): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| stays_queued || (managed && self.scope.wants_queue(&pod.job)));
        let release = release_pods(&others, false);
        if release.action != JobAction::Nothing {
            return Ok(release);
        }
        let workload = if key.kind == POD_GROUP {
            self.lister.workload(&key.object)
        } else {
            let mut owned: Vec<_> = self.lister.workloads_of(key).filter(|it| it.is_owned_by(&first.id.uid)).collect();
            let generated = || workload_name(&context.integration.resource, &first.id).into();
            owned.sort_by_cached_key(|workload| {
                let is_named = workload.id.name == first.prebuilt.clone().unwrap_or_else(generated);
                Reverse((is_named, workload.state.is_admitted()))
            });
            let mut deletions =
                owned.iter().skip(1).map(|extra| delete_workload(extra, "The pod has another Workload"));
            if let Some(result) = deletions.find(|result| result.action != JobAction::Nothing) {
                return Ok(result);
            }
            owned.first().copied().or_else(|| self.prebuilt(key, first))
        };
        Ok(reconcile_pods(&queued, workload, context))
    }

    fn parent(&self, key: &JobKey, job: &GenericJob) -> Option<&GenericJob> {
        let owner = job.parent.as_ref()?;
        let kind = kind_key_of(&owner.api_version, &owner.kind);
        self.lister.job(&JobKey { kind, object: key.sibling(Name::new(&owner.name)) })
    }

    fn prebuilt(&self, key: &JobKey, job: &GenericJob) -> Option<&JobWorkload> {
        self.lister.workload(&key.sibling(job.prebuilt.clone()?))
    }

    /// Whether this kind is queued in the job's namespace.
    pub(super) fn manages(&self, kind: &Name, job: &GenericJob) -> Result<bool, JobAction> {
        let namespace = &job.id.namespace;
        let managed = manages_namespace(&self.scope.config, namespace, self.namespace_labels.get(namespace));
        Ok(managed.ok_or(JobAction::Blocked)? && self.scope.integrations.get(kind).is_some())
    }

    pub(super) fn queue_membership(
        &self,
        kind: &Name,
        job: &GenericJob,
        stays_queued: bool,
    ) -> Result<QueueMembership, JobAction> {
        if !(stays_queued || self.manages(kind, job)?) || job.ignored {
            return Ok(QueueMembership::Unqueued);
        }
        match self.lister.ancestor(job) {
            None if job.outcome.is_none() && self.scope.may_have_ancestor(job) => Err(JobAction::Reread),
            Some(Some(Ancestor::Queued(key, uid))) => {
                let mut owned = self.lister.workloads_of(key).filter(|workload| workload.is_owned_by(uid));
                let parent_may_run =
                    owned.any(|workload| workload.state.is_admitted() && !workload.state.is_finished());
                Ok(QueueMembership::Child { parent_may_run })
            }
            None | Some(None) if stays_queued || self.scope.wants_queue(job) => Ok(QueueMembership::Queued),
            _ => Ok(QueueMembership::Unqueued),
        }
    }

    pub(super) fn owner_state(&self, workload: &JobWorkload) -> OwnerState {
        let is_present = match (&workload.owner, &JobKey::of_workload(workload)) {
            (WorkloadOwner::Orphaned, _) => false,
            // A group's Workload that was made by hand may be older than its pods.
            (WorkloadOwner::Group(pods), Some(key)) if !pods.is_empty() || workload.has_finalizer => {
                self.lister.has_pods(key)
            }
            (WorkloadOwner::Controller { kind, .. }, _) if self.scope.config.integrations.external(kind).is_some() => {
                true
            }
            (WorkloadOwner::Controller { kind, uid, .. }, Some(key)) => {
                match self.scope.integration(kind).as_ref().map(|kind| &kind.integration_type) {
                    Some(IntegrationType::Pod) => self.lister.pods_of(key).any(|pod| pod.job.id.uid == *uid),
                    Some(_) if self.scope.not_served.contains(kind) => false,
                    Some(_) => self.lister.job(key).is_some_and(|job| job.id.uid == *uid && !job.deleting),
                    None if workload.is_generated => return OwnerState::KindNotQueued,
                    None => return OwnerState::Unmanaged,
                }
            }
            _ => return OwnerState::Unmanaged,
        };
        if is_present { OwnerState::Present } else { OwnerState::Missing }
    }
}

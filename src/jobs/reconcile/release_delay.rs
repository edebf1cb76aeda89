//! Keeps work in the queues for a while after an administrator's change has put it outside them.
//!
//! A pod that has lost its gate, a deleted Workload and a stopped job cannot be brought back. So a change of a
//! namespace's labels, the configuration, a CRD or a JobKind acts on work that was queued before it only once it has
//! lasted for `berth.releaseDelaySeconds`. What a job's own user changes acts at once.

use jiff::{SignedDuration, Timestamp};

use super::job::matches;
use super::{JobAction, JobKey, JobLister, OwnerState, POD_GROUP, QueueMembership, ReconcileResult, Reconciler};
use crate::api::kueue::framework;
use crate::api::meta::kind_key_of;
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, IntegrationType};
use crate::model::NamespacedName;

/// For what no event announces: a watch that resumes shows nothing, so a kind that is not served is asked for.
const POLL: SignedDuration = SignedDuration::from_secs(10);

/// How a change has put queued work outside the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeChange {
    /// Its namespace, its kind or jobs without a queue name are no longer managed, but berth can still start and stop it.
    Unmanaged,
    /// It has gated pods and no Workload yet, or berth no longer watches its kind.
    Unwatched,
    /// The API server does not serve its kind.
    NotServed,
    /// It runs, and no longer matches its Workload under its kind's new description.
    Redescribed,
    /// It runs on the quota of an ancestor that one of these has happened to.
    Ancestor,
}

impl ScopeChange {
    fn cause(self) -> &'static str {
        match self {
            Self::Unmanaged | Self::Unwatched => {
                "The configuration or the namespace's labels now leave the job out of the queues"
            }
            Self::NotServed => "The API server does not serve the job's kind",
            Self::Redescribed => "The job differs from its Workload since its JobKind was changed",
            Self::Ancestor => "The job's parent is no longer queued",
        }
    }
}

fn is_open(workload: &JobWorkload) -> bool {
    !workload.state.is_finished() && !workload.deleting
}

impl<L: JobLister> Reconciler<'_, L> {
    pub fn scope_change_of_workload(&self, key: &NamespacedName) -> Option<ScopeChange> {
        self.scope_change_of_owner(self.lister.workload(key).filter(|workload| is_open(workload))?)
    }

    fn scope_change_of_owner(&self, workload: &JobWorkload) -> Option<ScopeChange> {
        if JobKey::of_workload(workload).is_some_and(|owner| self.scope.not_served.contains(&owner.kind)) {
            return Some(ScopeChange::NotServed);
        }
        (self.owner_state(workload) == OwnerState::KindNotQueued).then_some(ScopeChange::Unwatched)
    }

    pub fn scope_change_of_job(&self, key: &JobKey) -> Option<ScopeChange> {
        let workload = self.lister.workloads_of(key).find(|workload| is_open(workload));
        let is_gated = || self.lister.pods_of(key).any(|pod| pod.job.suspended && pod.is_active());
        let was_queued = || workload.is_some() || is_gated();
        let Some(kind) = self.scope.integration(&key.kind) else {
            return was_queued().then_some(ScopeChange::Unwatched);
        };
        if self.scope.not_served.contains(&key.kind) {
            return was_queued().then_some(ScopeChange::NotServed);
        }
        let job = match kind.integration_type {
            IntegrationType::Pod => &self.lister.pods_of(key).next()?.job,
            _ => self.lister.job(key)?,
        };
        let workload = workload.filter(|workload| key.kind == POD_GROUP || workload.is_owned_by(&job.id.uid));
        let managed_as = if key.kind == POD_GROUP { framework::POD.key() } else { key.kind.clone() };
        if self.manages(&managed_as, job).ok()? && self.scope.wants_queue(job) {
            let Some(workload) = workload else {
                return self.has_lost_ancestor(key, job).then_some(ScopeChange::Ancestor);
            };
            let is_recent = |at: &Timestamp| self.now < self.scope.release_time(*at);
            let is_redescribed = self.scope.redescribed_at.get(&key.kind).is_some_and(is_recent);
            let differs = is_redescribed && workload.may_run() && !job.suspended && !matches(job, workload);
            return differs.then_some(ScopeChange::Redescribed);
        }
        // Without a label now, it is queued only if it never had one. Otherwise its user has taken it out.
        let is_wanted =
            self.scope.wants_queue(job) || workload.map_or(job.replicas.is_none(), |it| it.queue.is_empty());
        if !is_wanted || self.scope.config.unmanaged_namespaces().contains(&job.id.namespace.as_str()) {
            return None;
        }
        workload.map(|_| ScopeChange::Unmanaged).or_else(|| is_gated().then_some(ScopeChange::Unwatched))
    }

    /// Whether a child would be stopped or queued by itself, although an ancestor's Workload covers it.
    fn has_lost_ancestor(&self, key: &JobKey, job: &GenericJob) -> bool {
        // The pod webhook has decided about a pod already.
        let Some(parent) = job.parent.as_ref().filter(|_| self.lister.job(key).is_some()) else { return false };
        let is_cut_off = |workload: &JobWorkload| is_open(workload) && self.scope_change_of_owner(workload).is_some();
        let parent_key = JobKey {
            kind: kind_key_of(&parent.api_version, &parent.kind),
            object: key.sibling(parent.name.as_str().into()),
        };
        let mut of_parent =
            self.lister.workloads_of(&parent_key).filter(|it| it.is_owned_by(&parent.uid.as_str().into()));
        let names = job.pod_sets.iter().filter_map(|set| set.info.started_under());
        let mut started_under = names.filter_map(|name| self.lister.workload(&key.sibling(name.into())));
        let is_covered = of_parent.any(|workload| is_cut_off(workload) || (workload.may_run() && !job.suspended))
            || started_under.any(is_cut_off);
        is_covered
            && matches!(
                self.queue_membership(&key.kind, job, false),
                Ok(QueueMembership::Queued | QueueMembership::Child { parent_may_run: false })
            )
    }

    /// The step for a job until the change has lasted long enough.
    pub fn job_before_release(&self, key: &JobKey, change: ScopeChange, until: Timestamp) -> ReconcileResult {
        let result =
            if change == ScopeChange::Unmanaged { self.job_with(key, true) } else { JobAction::Nothing.into() };
        let mut result = self.with_deadline(result, change, until);
        if result.event.is_none() && matches!(result.action, JobAction::RequeueAt(_)) {
            let message = format!("{}. berth acts on that at {until:.0}, unless it is undone", change.cause());
            result = result.with_warning("LeavingQueues", message);
        }
        result
    }

    /// As [`Self::job_before_release`].
    pub fn workload_before_release(
        &self,
        key: &NamespacedName,
        sync_priority: bool,
        change: ScopeChange,
        until: Timestamp,
    ) -> ReconcileResult {
        self.with_deadline(self.workload_with(key, sync_priority, Some(OwnerState::Present)), change, until)
    }

    fn with_deadline(&self, result: ReconcileResult, change: ScopeChange, until: Timestamp) -> ReconcileResult {
        let action = match (result.action, change) {
            (JobAction::Nothing, ScopeChange::NotServed) if !self.fresh => JobAction::Reread,
            (JobAction::Nothing, ScopeChange::NotServed) => JobAction::RequeueAt(until.min(self.now + POLL)),
            (JobAction::Nothing, _) => JobAction::RequeueAt(until),
            (JobAction::RequeueAt(time), _) => JobAction::RequeueAt(until.min(time)),
            (JobAction::Blocked, _) => JobAction::RequeueAt(until.min(self.now + POLL)),
            (action, _) => action,
        };
        ReconcileResult { action, ..result }
    }
}

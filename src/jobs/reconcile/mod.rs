//! The next step for a job, or for a Workload on its own. Every step is one request, and its result is planned anew.

mod common;
mod elastic;
mod job;
mod lister;
mod pods;
mod reconciler;
mod recreated_child;
mod release_delay;
mod slices;
mod status;

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::job::{QueueMembership, reconcile_job};
pub use self::lister::{Ancestor, JobKey, JobLister, POD_GROUP};
pub use self::pods::{
    PodEdit, reconcile_parent, reconcile_pods, release_pods, template_pods, workload_of_pods, workloads_of_parent,
};
pub use self::reconciler::{JobScope, Reconciler};
pub use self::release_delay::ScopeChange;
use super::workload::JobWorkload;
use super::{Integration, JobEdit};
use crate::api::config::Config;
use crate::api::kueue::{PriorityClassKind, ResourceFlavor, Workload, finalizer, reason};
use crate::model::{Name, ObjectId};

/// The cluster-wide objects that jobs refer to.
pub trait Definitions {
    fn flavor(&self, name: &str) -> Option<&ResourceFlavor>;
    fn priority(&self, kind: PriorityClassKind, name: &str) -> Option<i32>;
    /// The lowest of the PriorityClasses marked as the global default.
    fn default_priority_class(&self) -> Option<Name>;
}

#[derive(Clone, Copy)]
pub struct ReconcileContext<'a> {
    pub integration: &'a Integration,
    pub config: &'a Config,
    pub definitions: &'a dyn Definitions,
    pub now: Timestamp,
    /// Whether the objects were read from the API server just now, and not only through an informer.
    pub fresh: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobAction {
    /// Nothing to do until something changes.
    Nothing,
    /// Nothing to do until this time.
    RequeueAt(Timestamp),
    /// Nothing to do until a flavor or a priority class appears.
    Blocked,
    /// The step needs more than is cached, or is too harmful to take on a cached view.
    Reread,
    EditJob(JobEdit),
    DeleteJob,
    EditPods(Vec<PodEdit>),
    CreateWorkload(Box<Workload>),
    /// A merge patch, which holds the version that it was planned from.
    PatchWorkload {
        id: ObjectId,
        status: bool,
        patch: Value,
    },
    DeleteWorkload {
        id: ObjectId,
        version: Name,
    },
}

/// An Event on the job, once the action has succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JobEvent {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReconcileResult {
    pub action: JobAction,
    pub event: Option<JobEvent>,
}

impl From<JobAction> for ReconcileResult {
    fn from(action: JobAction) -> Self {
        Self { action, event: None }
    }
}

impl JobAction {
    /// Whether it takes no request.
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Nothing | Self::RequeueAt(_) | Self::Blocked)
    }

    fn with_event(self, reason: &'static str, message: impl Into<String>) -> ReconcileResult {
        ReconcileResult::from(self).with_event(reason, message)
    }

    fn with_warning(self, reason: &'static str, message: impl Into<String>) -> ReconcileResult {
        ReconcileResult::from(self).with_warning(reason, message)
    }
}

impl ReconcileResult {
    fn with_event(self, reason: &'static str, message: impl Into<String>) -> Self {
        self.with(JobEvent { warning: false, reason, message: message.into() })
    }

    fn with_warning(self, reason: &'static str, message: impl Into<String>) -> Self {
        self.with(JobEvent { warning: true, reason, message: message.into() })
    }

    fn with(self, event: JobEvent) -> Self {
        Self { event: (self.action != JobAction::Reread).then_some(event), ..self }
    }
}

/// Whether some controller manages a Workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerState {
    /// The job exists, or is of an external framework, which has a controller of its own.
    Present,
    /// The job is not in the cache, or is being deleted.
    Missing,
    /// The job is of a kind that is no longer queued.
    KindNotQueued,
    /// No controller that berth knows of.
    Unmanaged,
}

/// The step for a Workload that its job will not take.
///
/// With `sync_priority`, the Workload takes the current value of its WorkloadPriorityClass. That is not done all the time,
/// because users may set a priority by hand.
pub fn reconcile_workload(
    workload: &JobWorkload,
    owner: OwnerState,
    sync_priority: bool,
    context: &ReconcileContext,
) -> ReconcileResult {
    let orphaned = owner == OwnerState::Missing;
    let finished = workload.state.is_finished();
    // The job's informer may simply be behind the Workload's.
    if orphaned && !finished && !context.fresh {
        return JobAction::Reread.into();
    }
    if workload.has_finalizer && (finished || (workload.deleting && owner != OwnerState::Present)) {
        return remove_finalizer(workload);
    }
    if finished || workload.deleting {
        return JobAction::Nothing.into();
    }
    let priority_patch = || if sync_priority { follow_class(workload, context) } else { None };
    if orphaned && workload.is_held_back && workload.is_detached() {
        let result = pods::reconcile_detached(workload, context);
        return priority_patch().filter(|_| result.action.is_idle()).unwrap_or(result);
    }
    // The Workload's pods may live on outside the queues, and a Workload that they own would keep them from every node.
    if orphaned && workload.is_owned_by_pods() {
        return common::delete_workload(workload, "");
    }
    if orphaned {
        return status::finish(workload, reason::OWNER_NOT_FOUND, "The job was deleted", context.now);
    }
    // A job that runs keeps its quota. One that waits or should stop has nobody to start or stop it.
    if owner == OwnerState::KindNotQueued && !workload.may_run() {
        return common::delete_workload(workload, "");
    }
    priority_patch().unwrap_or(JobAction::Nothing.into())
}

fn follow_class(workload: &JobWorkload, context: &ReconcileContext) -> Option<ReconcileResult> {
    let class = workload.priority_class.as_deref().filter(|_| !workload.is_copy)?;
    let value = context.definitions.priority(PriorityClassKind::WorkloadPriorityClass, class)?;
    (workload.priority != Some(value)).then(|| patch(workload, json!({"spec": {"priority": value}})))
}

fn patch(workload: &JobWorkload, mut patch: Value) -> ReconcileResult {
    patch["metadata"]["resourceVersion"] = json!(workload.resource_version);
    JobAction::PatchWorkload { id: workload.id.clone(), status: patch.get("status").is_some(), patch }.into()
}

/// Plans from the whole Workload, reading it first if it is not cached.
fn with_object(workload: &JobWorkload, plan: impl FnOnce(&Workload) -> ReconcileResult) -> ReconcileResult {
    workload.object.as_deref().map_or(JobAction::Reread.into(), plan)
}

fn remove_finalizer(workload: &JobWorkload) -> ReconcileResult {
    with_object(workload, |object| {
        let finalizers = object.metadata.finalizers.iter().flatten();
        let others: Vec<_> = finalizers.filter(|name| *name != finalizer::RESOURCE_IN_USE).collect();
        patch(workload, json!({"metadata": {"finalizers": others}}))
    })
}

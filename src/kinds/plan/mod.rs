//! The next step for a job, or for a Workload on its own. Every step is one request, and its result is planned anew.

mod job;
mod pods;
mod status;
mod upkeep;

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::job::{Standing, plan_job};
pub use self::pods::{PodEdit, plan_parent, plan_pods, release_pods, samples, workload_of_pods, workloads_of_parent};
use super::claim::Claim;
use super::{Edit, Kind};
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
pub struct Surroundings<'a> {
    pub kind: &'a Kind,
    pub config: &'a Config,
    pub definitions: &'a dyn Definitions,
    pub now: Timestamp,
    /// Whether the objects were read from the API server just now, and not only through a watch.
    pub fresh: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Nothing to do until something changes.
    Rest,
    /// Nothing to do until then.
    RestUntil(Timestamp),
    /// Nothing to do until a flavor or a priority class appears.
    Blocked,
    /// The step needs more than is cached, or is too harmful to take on a cached view.
    Reread,
    EditJob(Edit),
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

/// An event on the job, once the action has succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub notice: Option<Notice>,
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self { action, notice: None }
    }
}

impl Step {
    fn telling(self, reason: &'static str, message: impl Into<String>) -> Self {
        self.with(Notice { warning: false, reason, message: message.into() })
    }

    fn warning(self, reason: &'static str, message: impl Into<String>) -> Self {
        self.with(Notice { warning: true, reason, message: message.into() })
    }

    fn with(self, notice: Notice) -> Self {
        Self { notice: Some(notice).filter(|_| self.action != Action::Reread), ..self }
    }
}

/// Who looks after a Workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    /// Its job, or the controller of an external framework.
    Present,
    /// Its job is not in the cache, or is being deleted.
    Missing,
    /// Its job is of a kind that is no longer queued.
    Retired,
    Nobody,
}

/// The step for a Workload that its job will not take.
///
/// With `reprice`, the Workload takes the current value of its WorkloadPriorityClass. That is not done all the time,
/// because users may set a priority by hand.
pub fn plan_workload(claim: &Claim, keeper: Keeper, reprice: bool, around: &Surroundings) -> Step {
    let (orphaned, unattended) = (keeper == Keeper::Missing, keeper != Keeper::Present);
    // The job's watch may simply be behind the Workload's.
    if orphaned && !claim.finished && !around.fresh {
        return Action::Reread.into();
    }
    if claim.has_finalizer && (claim.finished || (claim.deleting && unattended)) {
        return remove_finalizer(claim);
    }
    if claim.finished || claim.deleting {
        return Action::Rest.into();
    }
    // Its pods may live on outside the queues, and a Workload that they own would keep them from every node.
    if orphaned && claim.is_owned_by_pods() {
        return upkeep::discard(claim, "");
    }
    if orphaned {
        return status::finish(claim, reason::OWNER_NOT_FOUND, "The job was deleted", around.now);
    }
    // A job that runs keeps its quota. One that waits or should stop has nobody to start or stop it.
    if keeper == Keeper::Retired && !claim.lets_run() {
        return upkeep::discard(claim, "");
    }
    let class = claim.priority_class.as_ref().filter(|_| reprice);
    match class.and_then(|name| around.definitions.priority(PriorityClassKind::WorkloadPriorityClass, name)) {
        Some(value) if claim.priority != Some(value) => patch(claim, json!({"spec": {"priority": value}})),
        _ => Action::Rest.into(),
    }
}

fn patch(claim: &Claim, mut patch: Value) -> Step {
    patch["metadata"]["resourceVersion"] = json!(claim.version);
    Action::PatchWorkload { id: claim.id.clone(), status: patch.get("status").is_some(), patch }.into()
}

/// Plans from the whole Workload, reading it first if it is not cached.
fn with_object(claim: &Claim, plan: impl FnOnce(&Workload) -> Step) -> Step {
    claim.object.as_deref().map_or(Action::Reread.into(), plan)
}

fn remove_finalizer(claim: &Claim) -> Step {
    with_object(claim, |workload| {
        let finalizers = workload.metadata.finalizers.iter().flatten();
        let others: Vec<_> = finalizers.filter(|name| *name != finalizer::RESOURCE_IN_USE).collect();
        patch(claim, json!({"metadata": {"finalizers": others}}))
    })
}

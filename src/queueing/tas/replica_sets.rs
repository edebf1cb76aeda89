//! Each pod of a Deployment has a Workload of its own, which ends with it. So the scheduler's refusals are remembered
//! for the ReplicaSet, or each replacement would at once be sent where the last pod was refused.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::observed::{FORGET_REFUSALS_AFTER, ObservedPods};
use super::replan::backoff_after;
use crate::api::kueue::{condition, reason, whole_seconds};
use crate::model::NamespacedName;
use crate::queueing::workload::{WorkloadState, after, lifecycle};
use crate::topology::Misplaced;

/// By namespace and the hash of the pod template.
#[derive(Clone, Default)]
pub(super) struct RefusedReplicaSets(BTreeMap<NamespacedName, Refusals>);

#[derive(Clone, Default)]
struct Refusals {
    observed: ObservedPods,
    /// How many back-offs there have been. Pods that are refused during one do not lengthen it.
    backoffs: u32,
    until: Timestamp,
    message: String,
}

/// `None` unless it is the Workload of one pod of a ReplicaSet.
pub(super) fn replica_set_of(workload: &WorkloadState) -> Option<NamespacedName> {
    let [set] = &workload.spec.sets.as_ref().ok()?[..] else { return None };
    let hash = set.pod.rules.as_ref()?.pod_template_hash().filter(|_| set.count == 1)?;
    Some(NamespacedName { namespace: workload.spec.object.namespace.clone(), name: hash.into() })
}

impl RefusedReplicaSets {
    pub fn record(
        &mut self,
        workload: &WorkloadState,
        refused: &[Misplaced],
        first: Duration,
        why: &str,
        now: Timestamp,
    ) {
        let Some(key) = replica_set_of(workload) else { return };
        self.0.retain(|_, refusals| now < after(refusals.until, FORGET_REFUSALS_AFTER));
        let refusals = self.0.entry(key).or_default();
        refusals.observed.note_refusals(refused.iter(), now);
        refusals.message = format!("An earlier pod of its ReplicaSet was evicted. {why}");
        if refusals.until <= now {
            refusals.until = whole_seconds(after(now, backoff_after(refusals.backoffs, first))).0;
            refusals.backoffs = refusals.backoffs.saturating_add(1);
        }
    }

    fn for_pending(&self, workload: &WorkloadState) -> Option<&Refusals> {
        let is_pending = || workload.admission().is_none() && workload.spec.active && !workload.is(condition::FINISHED);
        if self.0.is_empty() || !is_pending() { None } else { self.0.get(&replica_set_of(workload)?) }
    }

    pub fn concern(&self, workload: &WorkloadState) -> bool {
        self.for_pending(workload).is_some()
    }

    /// Gives a pending Workload the refusals and the back-off of its ReplicaSet. Returns whether that changed it.
    pub fn pass_on(&self, workload: &mut WorkloadState, now: Timestamp) -> bool {
        let Some(refusals) = self.for_pending(workload).filter(|it| now < after(it.until, FORGET_REFUSALS_AFTER))
        else {
            return false;
        };
        let is_new = workload.observed.is_none();
        workload.observed.get_or_insert_with(|| Box::new(refusals.observed.clone()));
        let must_wait = now < refusals.until && lifecycle::backoff_end(workload) < Some(refusals.until);
        if must_wait && workload.is_writable(now) {
            lifecycle::back_off(workload, refusals.until);
            workload.set_condition(condition::EVICTED, true, reason::NODE_FAILURES, &refusals.message, now);
            return true;
        }
        is_new
    }
}

//! Preemption gates. While one is closed, a Workload may be admitted but preempts nothing. A MultiKueue manager uses
//! them so that a job does not preempt on every cluster to which it is offered.

use jiff::Timestamp;

use super::WorkloadState;
use crate::api::kueue::{GatePosition, PreemptionGateState, condition, whole_seconds};
use crate::model::Name;

pub fn closed(workload: &WorkloadState) -> impl Iterator<Item = &Name> {
    let states = &workload.status().preemption_gates;
    let is_open = |name: &Name| states.iter().any(|state| *name == state.name && state.position == GatePosition::Open);
    workload.spec.preemption_gates.iter().filter(move |name| !is_open(name))
}

/// Makes the status list the gates of the spec, and no others. A new one is closed.
pub fn sync(workload: &mut WorkloadState, now: Timestamp) {
    let (gates, states) = (&workload.spec.preemption_gates, &workload.status().preemption_gates);
    let state_of = |name: &Name| states.iter().find(|state| *name == state.name);
    if gates.len() == states.len() && gates.iter().all(|name| state_of(name).is_some()) {
        return;
    }
    let wanted = gates.iter().map(|name| state_of(name).cloned().unwrap_or_else(|| closed_state(name, now)));
    workload.edit().preemption_gates = wanted.collect();
}

/// For an eviction, whose reason and message these are. To preempt again takes a new permission.
pub fn close_all(workload: &mut WorkloadState, why: &str, message: &str, now: Timestamp) {
    for state in workload.edit().preemption_gates.iter_mut().filter(|state| state.position == GatePosition::Open) {
        *state = closed_state(&state.name, now);
    }
    if workload.is(condition::BLOCKED_ON_PREEMPTION_GATES) {
        workload.set_condition(condition::BLOCKED_ON_PREEMPTION_GATES, false, why, message, now);
    }
}

fn closed_state(name: &str, now: Timestamp) -> PreemptionGateState {
    PreemptionGateState { name: name.into(), position: GatePosition::Closed, last_transition_time: whole_seconds(now) }
}

//! What a closed preemption gate holds back, and what it does not.

use super::api::kueue::{GatePosition, condition::BLOCKED_ON_PREEMPTION_GATES as BLOCKED};
use super::fixture::Job;
use super::{QueueingFixture, job, json};

/// 4 CPUs, of which `low` has 3.
fn nearly_full(strategy: &str) -> QueueingFixture {
    let mut fixture = QueueingFixture::new();
    let spec = json!({"queueingStrategy": strategy, "preemption": {"withinClusterQueue": "LowerPriority"}});
    fixture.queue("a", "f=4", spec);
    fixture.submit(job("low", "a", 3));
    fixture
}

fn gated(name: &str, cpus: u32) -> Job {
    job(name, "a", cpus).priority(10).with(json!({"spec": {"preemptionGates": [{"name": "x"}, {"name": "y"}]}}))
}

fn open(fixture: &mut QueueingFixture, name: &str, gate: usize) {
    fixture.edit(name, |workload| workload.status.preemption_gates[gate].position = GatePosition::Open);
    fixture.wait(2);
}

fn positions(fixture: &QueueingFixture, name: &str) -> Vec<String> {
    let states = &fixture.workloads[name].status.preemption_gates;
    states.iter().map(|state| format!("{} {:?}", state.name, state.position)).collect()
}

#[test]
fn a_workload_preempts_only_once_all_of_its_gates_are_open() {
    for strategy in ["BestEffortFIFO", "StrictFIFO"] {
        let mut fixture = nearly_full(strategy);
        fixture.submit(gated("high", 2));
        assert_eq!(positions(&fixture, "high"), ["x Closed", "y Closed"]);
        assert_eq!((fixture.running(), &*fixture.condition("high", BLOCKED)), (vec!["low"], "True PreemptionGated"));

        open(&mut fixture, "high", 0);
        assert_eq!(fixture.running(), ["low"]);
        assert!(fixture.message("high").contains("gates are closed: y."), "{}", fixture.message("high"));
        let mut restarted = fixture.restarted();
        restarted.wait(5);
        assert_eq!(restarted.writes, 0);

        open(&mut fixture, "high", 1);
        assert_eq!((fixture.running(), &*fixture.condition("high", BLOCKED)), (vec!["high"], "False QuotaReserved"));

        fixture.submit(job("top", "a", 4).priority(20));
        assert_eq!(
            (fixture.running(), positions(&fixture, "high")),
            (vec!["top"], vec!["x Closed".into(), "y Closed".into()])
        );
    }
}

#[test]
fn a_gated_workload_reserves_nothing_and_takes_free_quota() {
    for (strategy, running) in [("BestEffortFIFO", &["low", "small"][..]), ("StrictFIFO", &["low"])] {
        let mut fixture = nearly_full(strategy);
        fixture.submit(gated("high", 2));
        fixture.submit(job("small", "a", 1));
        assert_eq!(fixture.running(), running);
        fixture.finish("low");
        assert_eq!(fixture.running(), ["high", "small"]);
    }
}

#[test]
fn only_workloads_that_have_victims_count_as_blocked() {
    let mut fixture = nearly_full("BestEffortFIFO");
    for workload in [gated("first", 2), gated("second", 2), gated("weak", 2).priority(0), gated("huge", 5)] {
        fixture.add(workload);
    }
    fixture.wait(2);
    let blocked = ["first", "second", "weak", "huge"].map(|name| fixture.condition(name, BLOCKED));
    assert_eq!(blocked, ["True PreemptionGated", "True PreemptionGated", "", ""]);

    // One that is the same but for its gates is not taken for one of them.
    fixture.submit(job("free", "a", 3).priority(10));
    fixture.wait(2);
    assert_eq!(fixture.running(), ["free"]);
    assert!(fixture.message("second").starts_with("Waiting for quota"), "{}", fixture.message("second"));
}

#[test]
fn a_gate_that_leaves_the_spec_leaves_the_status() {
    let mut fixture = nearly_full("BestEffortFIFO");
    fixture.submit(gated("high", 2));
    fixture.edit("high", |workload| workload.spec.preemption_gates.clear());
    fixture.settle();
    assert_eq!((fixture.running(), positions(&fixture, "high")), (vec!["high"], vec![]));
}

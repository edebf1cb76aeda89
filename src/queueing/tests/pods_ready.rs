//! `PodsReady` before a job's pods are first ready.

use super::api::kueue::condition;
use super::fixture::Job;
use super::{QueueingFixture, job, json};

fn generated(name: &str, cpus: u32) -> Job {
    job(name, "a", cpus).with(json!({"metadata": {"labels": {"kueue.x-k8s.io/job-uid": name}}}))
}

fn one_queue() -> QueueingFixture {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", json!({}));
    fixture
}

#[test]
fn it_is_false_from_the_first_write_and_costs_none_of_its_own() {
    let mut fixture = one_queue();
    fixture.submit(generated("runs", 4));
    fixture.submit(generated("waits", 4));
    fixture.wait(5);
    assert_eq!(["runs", "waits"].map(|name| fixture.condition(name, "PodsReady")), ["False WaitForStart"; 2]);
    assert_eq!(fixture.writes, 2);
}

#[test]
fn a_job_that_was_admitted_without_it_gets_it_and_runs_on() {
    let mut fixture = one_queue();
    fixture.submit(generated("w", 4));
    fixture.edit("w", |workload| workload.status.conditions.retain(|it| it.type_ != condition::PODS_READY));
    let mut fixture = fixture.restarted();
    fixture.wait(5);
    assert_eq!(fixture.condition("w", "PodsReady"), "False WaitForStart");
    assert_eq!(fixture.running(), ["w"]);
}

#[test]
fn it_starts_over_when_somebody_else_clears_the_admission() {
    for (is_ready, why) in [(true, "Started"), (false, "WaitForRecovery")] {
        let mut fixture = one_queue();
        fixture.submit(generated("w", 4));
        fixture.set_condition("w", "PodsReady", is_ready, why);
        fixture.edit("w", |workload| {
            workload.spec.queue_name = "missing".into();
            workload.status.admission = None;
            workload.status.conditions.retain(|it| it.type_ == condition::PODS_READY);
        });
        fixture.wait(5);
        assert_eq!(fixture.condition("w", "PodsReady"), "False WaitForStart", "{why}");
    }
}

//! What metrics, conditions and events say about the Workloads that wait.

use super::api::kueue::condition;
use super::model::NamespacedName;
use super::queueing::WorkloadEventKind;
use super::{QueueingFixture, job, json};

fn key(name: &str) -> NamespacedName {
    NamespacedName { namespace: "team".into(), name: name.into() }
}

/// Of ClusterQueue `a` and of its LocalQueue.
fn untried(fixture: &QueueingFixture) -> [usize; 2] {
    let untried = fixture.queues.untried_workloads();
    [untried.queues.get("a"), untried.locals.get(&key("a"))].map(|count| count.copied().unwrap_or(0))
}

#[test]
fn a_preemptor_and_those_behind_it_are_active() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    fixture.submit(job("low", "a", 4));
    fixture.submit(job("tried", "a", 3));
    assert_eq!(untried(&fixture), [0, 0]);
    fixture.stops_jobs = false;
    fixture.submit(job("high", "a", 4).priority(1));
    fixture.submit(job("behind", "a", 1));
    assert_eq!((untried(&fixture), fixture.status("a").pending_workloads), ([2, 2], 3));
    fixture.stops_jobs = true;
    fixture.wait(1);
    assert_eq!((untried(&fixture), fixture.status("a").pending_workloads), ([0, 0], 3));
}

#[test]
fn workloads_are_active_while_admission_is_blocked() {
    let mut fixture = QueueingFixture::with_config("waitForPodsReady: {timeout: 5m, blockAdmission: true}");
    fixture.queue("a", "f=4", json!({}));
    for name in ["starting", "second", "third"] {
        fixture.submit(job(name, "a", 1));
    }
    assert_eq!(untried(&fixture), [2, 2]);
}

#[test]
fn an_inactive_queue_reports_what_its_workloads_request() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=1", json!({}));
    fixture.submit(job("w", "a", 2).pod_set(json!({"count": 3})));
    for flavor in [json!({}), json!(null)] {
        fixture.apply("ResourceFlavor", "f", flavor);
        fixture.settle();
        let pending = fixture.queues.pending_resources(&fixture.queues.queue_report(&"a".into()).unwrap());
        assert_eq!(pending.get("cpu").as_f64(), 6.0);
    }
}

#[test]
fn shares_are_exact_in_metrics_and_rounded_up_in_a_status() {
    let mut fixture = QueueingFixture::with_config("fairSharing: {preemptionStrategies: [LessThanInitialShare]}");
    fixture.queue("a", "f=3", json!({}));
    fixture.queue("b", "f=6", json!({}));
    fixture.submit(job("w", "a", 9));
    let share = |fixture: &QueueingFixture| fixture.queues.queue_report(&"a".into()).unwrap().share.unwrap();
    assert_eq!((share(&fixture).exact(), share(&fixture).rounded()), (6000.0 / 9.0, 667));
    fixture.apply("ClusterQueue", "a", json!({"spec": {"fairSharing": {"weight": 0}}}));
    fixture.settle();
    assert_eq!(share(&fixture).exact(), f64::INFINITY);
}

#[test]
fn every_local_queue_reports_its_past_usage() {
    let mut fixture =
        QueueingFixture::with_config("admissionFairSharing: {usageHalfLifeTime: 1m, usageSamplingInterval: 1m}");
    fixture.queue("a", "f=4", json!({}));
    fixture.submit(job("w", "a", 2));
    fixture.wait(60);
    fixture.apply("LocalQueue", "new", json!({"spec": {"clusterQueue": "a"}}));
    fixture.settle();
    let consumed = ["a", "new"].map(|name| {
        let status = fixture.queues.local_report(&key(name)).unwrap().status(&Default::default(), None, fixture.now);
        json!(status)["fairSharing"]["admissionFairSharingStatus"]["consumedResources"].clone()
    });
    assert_eq!(consumed, [json!({"cpu": "1"}), json!({"cpu": "0"})]);
}

#[test]
fn a_lender_takes_first_from_the_local_queue_that_has_used_most() {
    let mut fixture =
        QueueingFixture::with_config("admissionFairSharing: {usageHalfLifeTime: 1m, usageSamplingInterval: 1m}");
    fixture.queue("a", "f=0", json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}));
    fixture.queue("lender", "f=32", json!({"preemption": {"reclaimWithinCohort": "Any"}}));
    fixture.apply("LocalQueue", "light", json!({"spec": {"clusterQueue": "a"}}));
    fixture.submit(job("heavy", "a", 20).priority(10));
    fixture.submit(job("light", "light", 12).priority(1));
    fixture.submit(job("back", "lender", 10));
    assert_eq!(fixture.running(), ["back", "light"]);
}

#[test]
fn a_preemptor_gets_one_event_for_all_of_its_victims() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=3", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    fixture.apply("LocalQueue", "other/a", json!({"spec": {"clusterQueue": "a"}}));
    fixture.submit(job("foreign", "a", 1).with(json!({"metadata": {"namespace": "other"}})));
    fixture.submit(job("p", "a", 1));
    fixture.submit(job("q", "a", 1));
    fixture.submit(job("high", "a", 3).priority(1));
    let summaries = fixture.events.iter().filter_map(|event| match &event.kind {
        WorkloadEventKind::Preempting { summary } => summary.as_deref(),
        _ => None,
    });
    assert_eq!(summaries.collect::<Vec<_>>(), ["Preempted 3 jobs, among them Workloads q, p"]);
}

#[test]
fn conditions_and_metrics_give_the_finer_reasons_unless_they_are_turned_off() {
    let cases = [
        (job("full", "a", 2), "WaitingForQuota", "Pending"),
        (job("huge", "a", 9), "ExceedsMaxQuota", "Pending"),
        (job("gpu", "a", 0).requests(json!({"example.com/gpu": 1})), "NoMatchingFlavor", "Pending"),
        (job("off", "a", 1).with(json!({"spec": {"active": false}})), "Deactivated", "Pending"),
        (job("lost", "nowhere", 1), "Misconfigured", "Inadmissible"),
        (job("held", "stopped", 1), "Suspended", "Inadmissible"),
    ];
    for is_finer in [true, false] {
        let config = if is_finer { "" } else { "featureGates: {UnadmittedWorkloadsObservability: false}" };
        let mut fixture = QueueingFixture::with_config(config);
        fixture.queue("a", "f=2", json!({}));
        fixture.queue("stopped", "f=0", json!({"stopPolicy": "Hold"}));
        fixture.submit(job("running", "a", 2));
        for (workload, finer, plain) in &cases {
            fixture.submit(workload.clone());
            let found = fixture.condition(workload.0["metadata"]["name"].as_str().unwrap(), condition::QUOTA_RESERVED);
            assert_eq!(found, format!("False {}", if is_finer { finer } else { plain }));
        }
        assert_eq!(fixture.condition("huge", condition::ADMITTED), if is_finer { "False NoReservation" } else { "" });
        fixture.finish("running");
        let counts = &fixture.queues.queue_report(&"a".into()).unwrap().stats.unadmitted;
        let counts: Vec<_> = counts.iter().map(|(why, count)| format!("{} {count}", why.labels().1)).collect();
        let expected = if is_finer { "Deactivated 1, ExceedsMaxQuota 1, NoMatchingFlavor 1" } else { "Pending 3" };
        assert_eq!(counts.join(", "), expected);
    }
}

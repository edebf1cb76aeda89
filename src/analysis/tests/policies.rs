//! QueuePolicies in `lint`, `simulate`, `why` and `status`.

use serde_json::{Value, json};

use super::{NOW, input, job, manifests, of_class, priority_class, queue, settled, with, workload_of};
use crate::analysis::explain::explain;
use crate::analysis::lint::lint;
use crate::analysis::overview::queue_tree;
use crate::analysis::policies::policy_rows;
use crate::analysis::simulate::{SimulatedState, simulate};

fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "QueuePolicy", "metadata": {"name": name}, "spec": spec})
}

fn with_queue(objects: &[Value]) -> Vec<Value> {
    [&queue("research", 8, json!({})), objects].concat()
}

#[test]
fn lint_finds_faults_in_policies_and_the_jobs_that_they_refuse() {
    let of_queue = |spec| policy("research", spec);
    let small = || job("train", "research", 1, 1);
    let long = with(small(), json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "7200"}}}));
    let cases = [
        (vec![of_queue(json!({"runTime": {"max": "2h"}})), long.clone()], ""),
        (vec![of_queue(json!({"runTime": {"max": "1h"}})), long], "is above the maximum run time of 1h"),
        (vec![of_queue(json!({"runTime": {"max": "1d"}}))], "is not a duration"),
        (vec![of_queue(json!({"perUser": {"fairshare": true}}))], "fairShare"),
        (vec![of_queue(json!({"budget": {"period": "Moon", "resourceHours": {"cpu": 1}}}))], "Month"),
        (vec![of_queue(json!({"perUser": {"maxRunning": {"cpus": 1}}}))], "does not count cpus"),
        (vec![policy("reserch", json!({}))], "did you mean research?"),
        (
            vec![of_queue(json!({"priorityClasses": []})), priority_class("top", 9), of_class(small(), "top")],
            "does not allow the priority class top",
        ),
    ];
    for (objects, words) in cases {
        let found = lint(manifests(&json!(with_queue(&objects)).to_string()), None, NOW.parse().unwrap()).diagnostics;
        let is_right = found.iter().any(|it| it.message.contains(words)) != words.is_empty();
        assert!(is_right, "{words:?} in {found:#?}");
    }
}

#[test]
fn simulate_and_status_go_on_from_the_stored_budget() {
    let spec = json!({"runTime": {"default": "1h"}, "budget": {"resourceHours": {"cpu": 10}}});
    let budget =
        json!({"periodStart": NOW, "periodEnd": "2030-02-01T00:00:00Z", "spentHours": {"cpu": "6.5"}, "summary": ""});
    let status =
        json!({"defaultRunTimes": [{"since": NOW, "seconds": 3600}], "usage": {"asOf": NOW, "budget": budget}});
    let stored = with(policy("research", spec), json!({"status": status}));
    let objects = with_queue(&[stored, job("a", "research", 1, 2), job("b", "research", 1, 2)]);
    let report = simulate(input(&objects));
    assert_eq!(
        Vec::from_iter(report.jobs.iter().map(|it| it.verdict)),
        [SimulatedState::Admitted, SimulatedState::Waiting]
    );
    assert!(report.jobs[1].message.contains("Waiting for budget until 2030-02-01T00:00:00Z"), "{report:#?}");
    let mut cluster = settled(&objects);
    let (rows, tree) = (policy_rows(&cluster.snapshot()), queue_tree(&cluster.snapshot()));
    assert_eq!(tree[0].budget, ["6.5 of 10 cpu hours spent, 2 committed, until 2030-02-01T00:00:00Z"]);
    assert_eq!((&*rows[0].budget[0].text, rows[0].out_of_budget), ("6.5 of 10 cpu hours spent, 2 committed", 1));
}

#[test]
fn why_suggests_only_a_priority_class_that_the_queue_allows() {
    let preempting = queue("research", 1, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let classes = vec![priority_class("barred", 1), priority_class("allowed", 5), priority_class("top", 9)];
    let jobs = vec![job("runs", "research", 1, 1), job("waits", "research", 1, 1)];
    let mut cluster = settled(
        &[preempting, classes, vec![policy("research", json!({"priorityClasses": ["allowed"]}))], jobs].concat(),
    );
    let waits = workload_of(&cluster, "waits");
    let remedies = super::suggestions_for(&cluster.snapshot(), &waits).unwrap().remedies;
    let of_priority: Vec<_> = remedies.iter().filter(|it| it.text.contains("WorkloadPriorityClass")).collect();
    assert!(matches!(of_priority[..], [only] if only.text.contains("allowed (5)")), "{remedies:#?}");
}

#[test]
fn why_gives_the_user_the_time_left_and_the_way_out_of_a_hold() {
    let annotated =
        |name, annotations: Value| with(job(name, "research", 1, 1), json!({"metadata": {"annotations": annotations}}));
    let mut cluster = settled(&with_queue(&[
        policy("research", json!({"runTime": {"default": "1h"}})),
        annotated("runs", json!({"berth.dev/submitter": "ada"})),
        annotated("held", json!({"berth.dev/hold": "true"})),
    ]));
    let [runs, held] = ["runs", "held"].map(|name| workload_of(&cluster, name));
    let snapshot = cluster.snapshot();
    let running = explain(&snapshot, &runs, None).unwrap();
    let note =
        "It has 59m57s left of its time limit of 1h, the default of its queue, and is stopped at 2030-01-01T01:00:03Z.";
    assert!(running.user.as_deref() == Some("ada") && running.notes.iter().any(|it| it == note), "{running:#?}");
    assert_eq!(explain(&snapshot, &held, None).unwrap().reason, Some("Held"));
    let remedies = super::suggestions_for(&snapshot, &held).unwrap().remedies;
    assert!(remedies[0].commands[0].starts_with("berth release -n team"), "{remedies:#?}");
}

use serde_json::{Value, json};

use super::{gang, input, job, kueue, node, of_class, pod_spec, priority_class, queue, racks, settled, with};
use crate::analysis::overview::{QueueRow, queue_tree};
use crate::analysis::simulate::{SimulatedState, SimulationReport, simulate};

fn verdicts(report: &SimulationReport) -> Vec<(&str, SimulatedState)> {
    report.jobs.iter().map(|row| (row.job.as_str(), row.verdict)).collect()
}

fn placements(report: &SimulationReport, job: usize) -> Vec<String> {
    let placements = report.jobs[job].pods.iter();
    placements
        .map(|it| format!("{} {} {:?}", it.count, it.node.as_deref().unwrap_or("nowhere"), it.numa_nodes))
        .collect()
}

fn snapshot(objects: &[Value]) -> Vec<Value> {
    let stored = |object: &crate::analysis::RawManifest| {
        with(object.value(), json!({"metadata": {"uid": object.key.to_string()}}))
    };
    settled(objects).store().objects().values().map(stored).collect()
}

#[test]
fn a_job_and_a_quota_change_are_tried_on_a_snapshot() {
    let preempts = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let jobs = vec![priority_class("high", 9), job("old", "main", 1, 6), job("next", "main", 1, 6)];
    let before = snapshot(&[queue("main", 10, preempts.clone()), jobs].concat());
    let unchanged = simulate(input(&before));
    assert_eq!((verdicts(&unchanged), unchanged.still_running, unchanged.still_waiting), (vec![], 1, 1));

    let raised = simulate(input(&[before.clone(), queue("main", 12, preempts)].concat()));
    assert_eq!(verdicts(&raised), [("Job/next", SimulatedState::Admitted)]);

    let urgent = simulate(input(
        &[before, vec![of_class(job("urgent", "main", 1, 8), "high"), job("vast", "main", 1, 11)]].concat(),
    ));
    let expected = [
        ("Job/urgent", SimulatedState::Admitted),
        ("Job/vast", SimulatedState::Never),
        ("Job/old", SimulatedState::Preempted),
    ];
    assert_eq!(verdicts(&urgent), expected);
    assert_eq!(urgent.jobs[2].preempted_by.as_deref(), Some("Job/urgent in team"));
}

#[test]
fn a_new_job_gets_the_default_priority_class() {
    let preempts = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let before = snapshot(&[queue("main", 10, preempts), vec![job("old", "main", 1, 6)]].concat());
    let report = simulate(input(&[before, vec![priority_class("default", 9), job("new", "main", 1, 6)]].concat()));
    assert_eq!(verdicts(&report), [("Job/new", SimulatedState::Admitted), ("Job/old", SimulatedState::Preempted)]);
}

#[test]
fn pods_get_numa_nodes_until_only_fragments_are_left() {
    let report =
        simulate(input(&[queue("main", 30, json!({})), node("n", "r"), vec![job("a", "main", 3, 5)]].concat()));
    assert_eq!(placements(&report, 0), ["1 n [0]", "1 n [1]", "1 nowhere []"]);
    assert!(
        report.jobs[0].pods[2].why.as_ref().unwrap().contains("needs 5 CPUs on one NUMA node, and 2 and 3 are free")
    );
}

#[test]
fn a_gang_goes_to_the_rack_that_holds_it() {
    let report = simulate(input(
        &[racks(), vec![gang("first", 4), gang("second", 3), gang("third", 2), gang("vast", 5)]].concat(),
    ));
    assert_eq!(
        report.jobs.iter().map(|row| row.verdict).collect::<Vec<_>>(),
        [SimulatedState::Admitted, SimulatedState::Waiting, SimulatedState::Admitted, SimulatedState::Never]
    );
    assert_eq!(placements(&report, 0), ["1 b1 [0]", "1 b1 [1]", "1 b2 [0]", "1 b2 [1]"]);
    assert_eq!(placements(&report, 2), ["1 a1 [0]", "1 a1 [1]"]);
}

#[test]
fn other_kinds_default_queues_and_checks() {
    let config = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "integrations": {"frameworks": ["batch/job", "pod", "deployment"]}});
    let checked = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}});
    let template =
        json!({"metadata": {"labels": {"app": "web"}}, "spec": with(pod_spec(4), json!({"restartPolicy": null}))});
    let jobs = vec![
        config,
        kueue("AdmissionCheck", "budget", json!({"controllerName": "example.com/budget"})),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 3, "template": template}}),
        job("checked", "checked", 1, 1),
        with(job("system", "default", 1, 1), json!({"metadata": {"namespace": "kube-system"}})),
    ];
    let report = simulate(input(&[queue("default", 8, json!({})), queue("checked", 8, checked), jobs].concat()));
    let web = |verdict| ("Deployment/web", verdict);
    let expected = [
        web(SimulatedState::Admitted),
        web(SimulatedState::Admitted),
        web(SimulatedState::Waiting),
        ("Job/checked", SimulatedState::Reserved),
        ("Job/system", SimulatedState::Unqueued),
    ];
    assert_eq!(verdicts(&report), expected);
}

#[test]
fn what_is_borrowed_is_lent_through_the_tree_in_proportion() {
    let of = |cohort| json!({"cohortName": cohort});
    let cohorts = ["left", "right"].map(|name| kueue("Cohort", name, json!({"parentName": "root"}))).to_vec();
    let queues = [
        queue("busy", 10, of("left")),
        queue("near", 4, of("left")),
        queue("far", 12, of("right")),
        queue("small", 4, of("right")),
    ];
    let mut cluster = settled(&[cohorts, queues.concat(), vec![job("a", "busy", 1, 18)]].concat());
    let tree = queue_tree(&cluster.snapshot());
    fn rows(row: &QueueRow) -> Vec<String> {
        let cpu = &row.quotas[0];
        let own = format!(
            "{} {}/{} +{} -{}",
            row.name,
            cpu.used,
            cpu.nominal.unwrap(),
            cpu.borrowed.unwrap(),
            cpu.lent.unwrap()
        );
        [own].into_iter().chain(row.children.iter().flat_map(rows)).collect()
    }
    let expected = [
        "root 18/30 +0 -0",
        "left 18/14 +4 -0",
        "busy 18/10 +8 -0",
        "near 0/4 +0 -4",
        "right 0/16 +0 -4",
        "far 0/12 +0 -3",
        "small 0/4 +0 -1",
    ];
    assert_eq!(rows(&tree[0]), expected);
}

#[test]
fn a_job_gets_its_start_times_before_it_is_submitted() {
    let policy = json!({"apiVersion": "berth.dev/v1", "kind": "QueuePolicy", "metadata": {"name": "main"}, "spec": {"backfill": true, "runTime": {"default": "1h"}}});
    let jobs = vec![policy, job("old", "main", 1, 6), job("large", "main", 1, 10), job("next", "main", 1, 8)];
    let input = input(&[queue("main", 10, json!({})), jobs].concat());
    let now = input.cluster.now().as_second();
    let report = simulate(input);
    let starts =
        report.jobs.iter().map(|row| [row.start.likely, row.start.latest].map(|it| Some(it?.as_second() - now)));
    // The default grace period is 30 s.
    assert_eq!(Vec::from_iter(starts), [[None, None], [Some(3600), Some(3640)], [Some(7200), None]]);
    assert!(report.jobs[1].start_message.as_ref().unwrap().contains("(in 61m) at the latest"));
}

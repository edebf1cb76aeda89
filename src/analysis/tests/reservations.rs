use serde_json::{Value, json};

use super::{NOW, input, job, manifests, node, queue, settled, with, workload_of};
use crate::analysis::explain::explain;
use crate::analysis::lint::lint;
use crate::analysis::reservations::reservation_rows;
use crate::analysis::simulate::{SimulatedState, simulate};
use crate::analysis::{ClusterModel, ReadPermissions, ResourceKind};
use crate::api::reservation::ReservationPhase;

fn reservation(name: &str, spec: Value) -> Value {
    let spec = with(json!({"start": "2030-01-01T02:00:00Z", "duration": "1h"}), spec);
    json!({"apiVersion": "berth.dev/v1", "kind": "Reservation", "metadata": {"name": name}, "spec": spec})
}

fn cpus(name: &str, cpus: u32) -> Value {
    reservation(name, json!({"clusterQueue": "main", "flavor": "standard", "resources": {"cpu": cpus}}))
}

fn rack(name: &str) -> Value {
    reservation("work", json!({"nodeSelector": {"example.com/rack": name}}))
}

fn labelled(job: Value, key: &str, value: &str) -> Value {
    with(job, json!({"metadata": {"labels": {key: value}}}))
}

fn short(job: Value) -> Value {
    labelled(job, "kueue.x-k8s.io/max-exec-time-seconds", "600")
}

#[test]
fn lint_names_each_fault_once() {
    let own = |name| labelled(job("own", "main", 1, 4), "berth.dev/reservation", name);
    let changed = |spec| with(cpus("deadline", 6), json!({"spec": spec}));
    let cases = [
        (vec![cpus("deadline", 6), own("deadline"), rack("a")], ""),
        (
            vec![cpus("deadline", 11)],
            "error: Reservation deadline: spec.resources[cpu]: ClusterQueue main has a nominal quota of 10",
        ),
        (vec![cpus("deadline", 6), cpus("other", 6)], "error: Reservation other: spec.resources[cpu]"),
        (vec![changed(json!({"clusterQueue": "mian"}))], "did you mean main?"),
        (vec![changed(json!({"duration": "2d"}))], "error: Reservation deadline: spec.duration"),
        (vec![changed(json!({"start": "tomorrow"}))], "error: Reservation deadline: spec.start"),
        (vec![changed(json!({"flavor": null}))], "only nodeSelector for maintenance"),
        (
            vec![changed(json!({"start": "2029-01-01T00:00:00Z"}))],
            "warning: Reservation deadline: spec.start: the window is over",
        ),
        (vec![rack("z")], "warning: Reservation work: spec.nodeSelector: matches none"),
        (vec![cpus("deadline", 6), own("dedline")], "did you mean deadline?"),
        (vec![cpus("deadline", 3), own("deadline")], "it needs 4 cpu, and that holds 3"),
    ];
    let faults = cases.into_iter().filter_map(|(objects, words)| {
        let text =
            json!([queue("main", 10, json!({})), node("a1", "a"), node("b1", "b"), objects].concat()).to_string();
        let found: Vec<_> =
            lint(manifests(&text), None, NOW.parse().unwrap()).diagnostics.iter().map(ToString::to_string).collect();
        let is_right = found.len() == usize::from(!words.is_empty()) && found.iter().all(|it| it.contains(words));
        (!is_right).then(|| format!("{words:?}: {found:?}"))
    });
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn simulate_heeds_quota_and_maintenance() {
    let jobs = vec![
        job("endless", "main", 1, 4),
        job("too-much", "main", 1, 1),
        short(job("short", "main", 1, 4)),
        labelled(job("own", "main", 1, 4), "berth.dev/reservation", "deadline"),
    ];
    let later = with(cpus("deadline", 6), json!({"spec": {"start": "2030-01-02T00:00:00Z"}}));
    let report =
        simulate(input(&[queue("main", 10, json!({})), node("a1", "a"), vec![later, rack("a")], jobs].concat()));
    let verdicts: Vec<_> =
        report.jobs.iter().map(|it| (it.verdict, it.pods.iter().any(|pods| pods.node.is_some()))).collect();
    let (admitted, waiting) = (SimulatedState::Admitted, SimulatedState::Waiting);
    assert_eq!(verdicts, [(admitted, false), (waiting, false), (admitted, true), (waiting, false)], "{report:#?}");
    assert!(report.jobs[0].pods[0].why.as_ref().unwrap().contains("Reservation work closes the node"), "{report:#?}");
    assert!(report.jobs[1].message.contains("set aside for Reservation deadline"), "{report:#?}");
    let holds: Vec<_> = report.reservations.iter().map(|it| it.holds.as_str()).collect();
    assert_eq!(holds, ["1 node for maintenance", "6 cpu of standard in main"]);
}

#[test]
fn why_and_status_say_what_is_in_whose_way() {
    let own = labelled(job("own", "main", 1, 4), "berth.dev/reservation", "deadline");
    let mut cluster = settled(&[queue("main", 10, json!({})), vec![job("old", "main", 1, 8), own]].concat());
    cluster.put_all(manifests(&cpus("deadline", 6).to_string()).objects);
    let key = workload_of(&cluster, "own");
    let explanation = json!(explain(&cluster.snapshot(), &key, None));
    assert_eq!(explanation["reason"], "AwaitingReservation", "{explanation:#}");
    let rows = reservation_rows(&cluster.snapshot());
    assert_eq!((rows[0].phase, &*rows[0].still_running[0].job), (Some(ReservationPhase::Upcoming), "Job/old in team"));

    // A user who may not see the queues must not be told that theirs is missing.
    let permissions = ReadPermissions { limited: [(ResourceKind::ClusterQueue, None)].into(), ..Default::default() };
    let mut partial = ClusterModel::new(cluster.config().clone(), cluster.now(), permissions);
    let stored = with(cpus("deadline", 6), json!({"status": {"phase": "Upcoming"}}));
    partial.put_all(manifests(&json!([stored, cpus("new", 1)]).to_string()).objects);
    let phases: Vec<_> = reservation_rows(&partial.snapshot()).iter().map(|it| it.phase).collect();
    assert_eq!(phases, [Some(ReservationPhase::Upcoming), None]);
}

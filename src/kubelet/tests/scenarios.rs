use serde_json::json;

use super::*;
use crate::kubelet::scenario::Scenario;
use crate::kubelet::snapshot;

/// Two NUMA nodes with two CPUs and two GPUs each.
fn scenario(steps: Value) -> Value {
    let cpus: Value = (0..4).map(|id| json!({"id": id, "socket": id / 2, "numa": id / 2, "core": id})).collect();
    let devices: Value = (0..4).map(|id| json!({"resource": GPU, "id": format!("g{id}"), "numa": [id / 2]})).collect();
    json!({
        "machine": {"cpus": cpus, "numa_nodes": [{"id": 0}, {"id": 1}], "devices": devices},
        "kubelet": {"topologyManagerPolicy": "restricted", "cpuManagerPolicy": "static"},
        "node_allocatable": {"cpu": "3", "memory": "8Gi", GPU: "4"},
        "allocatable": {"cpus": [1, 2, 3], "devices": {GPU: ["g0", "g1", "g2", "g3"]}},
        "steps": steps,
    })
}

fn ask(spec: Value) -> Value {
    json!({"op": "add", "pod": "new", "spec": spec})
}

fn answer(line: &Value) -> Result<Value, String> {
    let scenario: Scenario = serde_json::from_value(line.clone()).unwrap();
    scenario.answer().map(|answer| json!(answer)).map_err(|error| error.to_string())
}

#[test]
fn earlier_picks_are_adopted_and_deletes_free_them() {
    let earlier = |last| {
        let assigned = json!({"app": {"devices": {GPU: ["g0", last, "g3"]}}});
        json!({"op": "add", "pod": "old", "spec": pod(json!({GPU: 3})), "admitted": true, "assigned": assigned})
    };
    let question = ask(pod(json!({"cpu": 2, GPU: 1})));
    let admitted = answer(&scenario(json!([earlier("g1"), question]))).unwrap();
    assert_eq!(admitted["assigned"], json!({"app": {"cpus": [2, 3], "devices": {GPU: ["g2"]}}}));
    assert_eq!(answer(&scenario(json!([earlier("g2"), question]))).unwrap()["reason"], "TopologyAffinityError");
    let deleted = json!([earlier("g2"), {"op": "delete", "pod": "old"}, question]);
    assert_eq!(answer(&scenario(deleted)).unwrap()["verdict"], "admit");
}

#[test]
fn node_totals_count_the_pods_that_run() {
    let earlier =
        |admitted| json!({"op": "add", "pod": "old", "spec": pod(json!({"cpu": "2500m"})), "admitted": admitted});
    assert_eq!(answer(&scenario(json!([earlier(true), ask(cpus(1))]))).unwrap()["reason"], "OutOfcpu");
    assert_eq!(answer(&scenario(json!([earlier(false), ask(cpus(1))]))).unwrap()["verdict"], "admit");
}

#[test]
fn an_unknown_option_leaves_only_pinned_pods_uncertain() {
    for (spec, verdict) in [(cpus(1), "uncertain"), (pod(json!({})), "admit")] {
        let mut line = scenario(json!([ask(spec)]));
        line["kubelet"]["cpuManagerPolicyOptions"] = json!({"turbo": "true"});
        assert_eq!(answer(&line).unwrap()["verdict"], verdict);
    }
}

#[test]
fn a_bad_scenario_names_its_field() {
    let (question, old) = (ask(cpus(1)), json!({"op": "add", "pod": "old", "spec": cpus(1), "admitted": true}));
    let mut misplaced = old.clone();
    misplaced["assigned"] = json!({"app": {"cpus": [9]}});
    let cases = [
        (json!({"steps": []}), "steps: the last step must be an add"),
        (
            json!({"steps": [ask(pod(json!({"cpu": "2 cores"})))]}),
            "steps[0].spec.containers[app].resources.limits.cpu: ",
        ),
        (json!({"steps": [ask(json!({}))]}), "steps[0].spec.containers: "),
        (json!({"steps": [question, question]}), "steps[0].admitted: "),
        (json!({"steps": [old, old, question]}), "steps[1].pod: a pod of this name is running"),
        (json!({"steps": [misplaced, question]}), "steps[0].assigned: "),
        (json!({"steps": [{"op": "delete", "pod": "x"}, question]}), "steps[0].pod: no earlier step"),
        (json!({"machine": {"numa_nodes": [{"id": 0}]}}), "machine.cpus[2].numa: "),
        (json!({"allocatable": null}), "allocatable: missing"),
        (json!({"node_allocatable": {"cpu": "many"}}), "node_allocatable.cpu: "),
    ];
    for (patch, start) in cases {
        let mut line = scenario(json!([question]));
        json_patch::merge(&mut line, &patch);
        let error = answer(&line).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn a_snapshot_replays_the_prediction_without_the_pods_secrets() {
    let held = json!({"state": "Admitted", "containers": {"app": {"cpus": "1-5"}}});
    let node = Node::small().with(json!({"pods": {"u": held}}));
    let mut spec = with_init(json!({"cpu": 1}), json!({"cpu": 6}));
    spec["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "secret"}]);
    spec["initContainers"][0]["command"] = json!(["login", "secret"]);

    let line = snapshot(&node.0, &shape(&pod(json!({"cpu": 15, "memory": "8Gi"}))).total, &spec);
    assert!(!line.contains("secret") && !line.contains('\n'), "{line}");
    let replayed = answer(&serde_json::from_str(&line).unwrap()).unwrap();
    assert_eq!(replayed["message"], rejection(&node.running(&[]), &spec).to_string());
}

#[test]
fn a_missing_feature_gate_is_the_last_thing_that_the_kubelet_finds() {
    let cases = [
        (json!({"cpu": 1, "memory": "1Gi"}), json!({GPU: 3}), "TopologyAffinityError"),
        (json!({"cpu": "3500m", "memory": "1Gi"}), json!({}), "OutOfcpu"),
        (json!({"cpu": 1, "memory": "1Gi"}), json!({}), "PodLevelResourcesNotSupported"),
    ];
    for (limits, devices, reason) in cases {
        let mut spec = json!({"resources": {"limits": limits}, "containers": [container("app", limits)]});
        json_patch::merge(&mut spec["containers"][0]["resources"]["limits"], &devices);
        let mut line = scenario(json!([ask(spec)]));
        line["kubelet"]["featureGates"] = json!({"PodLevelResources": false});
        assert_eq!(answer(&line).unwrap()["reason"], reason);
    }
}

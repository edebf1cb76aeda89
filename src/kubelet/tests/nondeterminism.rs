//! Where the kubelet is random, or the report leaves something open.

use serde_json::json;

use super::*;
use crate::api::node_report::ReportedPod;

fn two(first: Value, second: Value) -> Value {
    json!({"containers": [container("a", first), container("b", second)]})
}

fn held(containers: Value) -> ReportedPod {
    serde_json::from_value(json!({"state": "Admitted", "containers": containers})).unwrap()
}

#[test]
fn every_device_pick_must_pass() {
    let kubelet = Node::new("restricted", 2, 8, 1).gpus(&[4, 4]).running(&[]);
    // Six come as 4 + 2, 3 + 3 or 2 + 4, and only an uneven split leaves two together.
    let reason = uncertainty(&kubelet, &two(json!({GPU: 6}), json!({GPU: 2})));
    assert!(
        reason.to_string().starts_with("the kubelet picks devices at random, and after some picks container \"b\"")
    );
    admitted(&kubelet, &two(json!({GPU: 5}), json!({GPU: 2})));
    rejection(&kubelet, &two(json!({GPU: 7}), json!({GPU: 2})));
}

#[test]
fn picks_of_two_resources_combine() {
    let mut node = Node::new("restricted", 2, 8, 1).gpus(&[2, 2]);
    node.0.devices.insert("example.com/nic".into(), node.0.devices[GPU].clone());
    let both = |count| json!({GPU: count, "example.com/nic": count});
    uncertainty(&node.running(&[]), &two(both(3), both(1)));
}

#[test]
fn an_allocation_spans_every_numa_node_that_a_pick_may_use() {
    let cases = [
        ("none", json!({GPU: 1}), "0,1"),
        ("none", json!({"cpu": 2}), "0"),
        ("best-effort", json!({"cpu": 8, GPU: 2}), "1"),
        ("best-effort", json!({"cpu": 2, GPU: 3}), "0,1"),
        ("single-numa-node", json!({}), ""),
    ];
    for (policy, limits, nodes) in cases {
        let kubelet = Node::new(policy, 2, 8, 1).gpus(&[2, 2]).running(&[]);
        assert_eq!(admitted(&kubelet, &pod(limits.clone())).numa_nodes().to_string(), nodes, "{policy} {limits}");
    }
}

#[test]
fn a_device_on_two_numa_nodes_is_local_to_both() {
    let node =
        Node::small().with(json!({"devices": {GPU: {"devices": [{"id": "g", "numa": [0, 1], "healthy": true}]}}}));
    let allocation = admitted(&node.running(&[]), &pod(json!({"cpu": 8, GPU: 1})));
    assert_eq!(allocation.numa_nodes().to_string(), "1");
    assert_eq!(allocation.contradicts(&held(json!({"app": {"cpus": "8-15", "devices": {GPU: ["g"]}}}))), None);
}

#[test]
fn only_what_no_outcome_has_contradicts_an_allocation() {
    let kubelet = Node::small().memory(16).gpus(&[2, 2]).running(&[]);
    let allocation = admitted(&kubelet, &with_init(json!({"memory": "4Gi"}), json!({"cpu": 2, GPU: 1})));
    let block = |node| json!([{"type": "memory", "bytes": 1 << 30, "numa": [node]}]);
    let cases = [
        (json!({"app": {"devices": {GPU: ["g0-1"]}}}), None),
        (json!({"app": {"cpus": "2-3"}}), Some("has CPUs {2-3}, not {1-2}")),
        (json!({"app": {"devices": {GPU: ["g1-0"]}}}), Some("not 1 on NUMA nodes {0}")),
        (json!({"app": {"devices": {GPU: ["g0-0", "g0-1"]}}}), Some("not 1 on NUMA nodes {0}")),
        (json!({"app": {"memory": block(1)}}), Some("on NUMA nodes [1], not")),
        (json!({"app": null}), Some("has CPUs {}, not")),
        (json!({"other": {"cpus": "5"}}), Some("was not in the prediction")),
    ];
    for (patch, expected) in cases {
        let mut containers = json!({"app": {"cpus": "1-2", "devices": {GPU: ["g0-0"]}, "memory": block(0)}});
        json_patch::merge(&mut containers, &patch);
        let found = allocation.contradicts(&held(containers));
        assert_eq!(found.is_some(), expected.is_some(), "{patch}: {found:?}");
        assert!(found.as_deref().unwrap_or("").contains(expected.unwrap_or("")), "{found:?}");
    }
}

#[test]
fn cpus_that_follow_a_random_pick_may_be_on_either_side() {
    let kubelet = Node::new("restricted", 2, 8, 1).gpus(&[2, 2]).running(&[]);
    let allocation = admitted(&kubelet, &two(json!({GPU: 3}), json!({"cpu": 2, GPU: 1})));
    assert!(!allocation.is_exact());
    let outcome = |cpus, first, last| {
        held(json!({"a": {"devices": {GPU: ["g0-0", first, "g1-0"]}}, "b": {"cpus": cpus, "devices": {GPU: [last]}}}))
    };
    assert_eq!(allocation.contradicts(&outcome("1-2", "g1-1", "g0-1")), None);
    assert_eq!(allocation.contradicts(&outcome("8-9", "g0-1", "g1-1")), None);
    assert!(allocation.contradicts(&outcome("8", "g0-1", "g1-1")).is_some());
}

#[test]
fn a_pod_must_pass_before_and_after_an_init_container_gives_back_memory() {
    let kubelet = Node::small().memory(16).running(&[with_init(json!({"memory": "12Gi"}), json!({}))]);
    // With NUMA node 0 free again, the init container goes there, and the app container cannot follow.
    let tied = with_init(json!({"cpu": 1, "memory": "8Gi"}), json!({"cpu": 8}));
    assert!(uncertainty(&kubelet, &tied).to_string().starts_with("another pod's init container is about to give back"));
    assert_eq!(admitted(&kubelet, &pod(json!({"memory": "8Gi"}))).numa_nodes().count(), 2);
    assert!(admitted(&kubelet, &pod(json!({"memory": "2Gi"}))).is_exact());
}

#[test]
fn unhealthy_devices_that_were_never_seen_can_narrow_the_preferred_span() {
    let node = Node::new("restricted", 2, 8, 1).gpus(&[1, 1]);
    admitted(&node.running(&[]), &pod(json!({GPU: 2})));
    let kubelet = node.with(json!({"devices": {GPU: {"unseen": 1}}})).running(&[]);
    assert!(uncertainty(&kubelet, &pod(json!({GPU: 2}))).to_string().contains("where its unhealthy devices are"));
    admitted(&kubelet, &pod(json!({GPU: 1})));
}

#[test]
fn work_is_bounded_on_the_largest_machine() {
    let large = |policy| Node::new(policy, 64, 4, 1).memory(16).gpus(&[4; 64]);
    let half = pod(json!({"cpu": 128, "memory": "512Gi", GPU: 128}));
    for policy in ["none", "best-effort", "restricted", "single-numa-node"] {
        assert_eq!(uncertainty(&large(policy).running(&[]), &half).code(), "KubeletWouldHang");
    }
    let spreading = Node::new("none", 64, 4, 1).cpu_option("distribute-cpus-across-numa").running(&[]);
    let reason = uncertainty(&spreading, &cpus(128));
    assert_eq!((reason.code(), reason.kubelet_reason()), ("UncertainFit", None));
}

#[test]
fn a_pod_must_pass_after_any_order_of_release() {
    let memory = |amount| pod(json!({"memory": amount}));
    let node = Node::new("best-effort", 3, 8, 1).memory(16).with(json!({"reservedCpus": "16-23"}));
    let mut kubelet = node.running(&[memory("20Gi"), memory("16Gi"), memory("6Gi")]);
    for uid in ["p0", "p1"] {
        kubelet.remove_pod(&uid.into());
    }
    // It lands on NUMA node 0 alone, inside the group that p2 holds.
    kubelet.add_pod("p3".into(), &admitted(&kubelet, &pod(json!({"cpu": 1, "memory": "4Gi"}))));
    for uid in ["p2", "p3"] {
        kubelet.remove_pod(&uid.into());
    }
    assert!(uncertainty(&kubelet, &memory("47Gi")).to_string().contains("in random order"));
    admitted(&kubelet, &memory("44Gi"));
}

#[test]
fn a_sure_rejection_can_have_an_unsure_reason() {
    let node = Node::new("restricted", 2, 8, 1).memory(16).gpus(&[1, 1]);
    let (small, large) = (pod(json!({})), pod(json!({"memory": "20Gi", GPU: 2})));
    assert!(rejection(&node.running(std::slice::from_ref(&small)), &large).is_kubelet_reason_sure());
    // With a third GPU somewhere, the Topology Manager objects before the Memory Manager can.
    let kubelet = node.with(json!({"devices": {GPU: {"unseen": 1}}})).running(&[small]);
    assert!(!rejection(&kubelet, &large).is_kubelet_reason_sure());
}

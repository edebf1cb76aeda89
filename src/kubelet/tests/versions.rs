//! The rules that depend on the kubelet's version.

use serde_json::json;

use super::*;

fn at(minor: u32, node: &Node) -> Node {
    node.clone().with(json!({"kubeletVersion": format!("v1.{minor}.1")}))
}

#[test]
fn device_hints_leave_out_numa_nodes_without_devices_from_1_36_and_perhaps_in_1_35() {
    // Only NUMA node 0 has 8 CPUs free, and only node 1 has the GPU.
    let node = Node::new("best-effort", 2, 8, 1).gpus(&[0, 1]).with(json!({"reservedCpus": "15"}));
    for (minor, cpus, is_exact) in [(34, "0-7", true), (35, "0-7", false), (36, "0,8-14", true)] {
        let allocation = admitted(&at(minor, &node).running(&[]), &pod(json!({"cpu": 8, GPU: 1})));
        let predicted = allocation.holdings().next().unwrap().1.cpus.to_string();
        assert_eq!((predicted.as_str(), allocation.is_exact()), (cpus, is_exact), "1.{minor}");
    }

    // A limit of zero is met by any NUMA node that gets a hint.
    let node = node.with(json!({"settings": {"topologyPolicy": "single-numa-node"}}));
    let spec = pod(json!({"cpu": 8, GPU: 0}));
    admitted(&at(34, &node).running(&[]), &spec);
    assert!(uncertainty(&at(35, &node).running(&[]), &spec).to_string().contains("two different rules"));
    rejection(&at(36, &node).running(&[]), &spec);
}

#[test]
fn a_cpu_setting_is_refused_in_just_the_versions_whose_rules_the_model_lacks() {
    let base = Node::new("best-effort", 2, 8, 2);
    let across_numa = base.clone().cpu_option("distribute-cpus-across-numa");
    let resizing = json!({"settings": {"featureGates": {"InPlacePodVerticalScalingExclusiveCPUs": true}}});
    let cases = [
        (base.clone(), 33..=40, ""),
        (base.clone().cpu_option("align-by-socket"), 33..=40, ""),
        (base.clone().cpu_option("prefer-align-cpus-by-uncorecache"), 34..=40, "uncorecache before version 1.34"),
        (across_numa.clone(), 33..=37, "distribute-cpus-across-numa from version 1.38"),
        (across_numa.cpu_option("align-by-socket"), 33..=36, "distribute-cpus-across-numa from version 1.3"),
        (base.clone().cpu_option("distribute-cpus-across-cores"), 33..=37, "across-cores from version 1.38"),
        (base.with(resizing), 33..=36, "InPlacePodVerticalScalingExclusiveCPUs from version 1.37"),
    ];
    for (node, modelled, words) in cases {
        for minor in 33..=40 {
            let refusal = Kubelet::from_report(&at(minor, &node).0).err().map(|reason| reason.to_string());
            assert_eq!(refusal.is_none(), modelled.contains(&minor), "1.{minor} {:?}", node.0.settings);
            assert!(refusal.as_ref().is_none_or(|text| text.contains(words)), "{refusal:?}");
        }
    }
}

#[test]
fn pod_level_resources_are_uncertain_only_where_the_managers_may_pin_by_them() {
    let limits = json!({"cpu": 2, "memory": "1Gi"});
    let spec = json!({"resources": {"limits": limits}, "containers": [container("app", limits)]});
    let gated =
        |minor, gates| at(minor, &Node::small()).with(json!({"settings": {"featureGates": gates}})).running(&[]);
    admitted(&gated(37, json!({})), &spec);
    admitted(&gated(38, json!({"PodLevelResourceManagers": false})), &spec);
    uncertainty(&gated(37, json!({"AllAlpha": false, "AllBeta": true})), &spec);
    assert!(uncertainty(&gated(38, json!({})), &spec).to_string().contains("set PodLevelResourceManagers to false"));
}

#[test]
fn with_pod_level_resources_off_the_managers_go_first_only_before_1_36() {
    let limits = json!({"cpu": 9, "memory": "1Gi"});
    let spec = json!({"resources": {"limits": limits}, "containers": [container("app", limits)]});
    let node = Node::small().with(json!({"settings": {"featureGates": {"PodLevelResources": false}}}));
    for (minor, reason) in [(35, "TopologyAffinityError"), (36, "PodLevelResourcesNotSupported")] {
        assert_eq!(rejection(&at(minor, &node).running(&[]), &spec).kubelet_reason().unwrap(), reason);
    }
}

#[test]
fn two_more_sysctls_are_safe_from_1_37() {
    let node = Node::small().with(json!({"settings": {"allowedUnsafeSysctls": []}}));
    for name in ["net.ipv4.tcp_slow_start_after_idle", "net/ipv4/tcp_notsent_lowat"] {
        let mut spec = cpus(1);
        spec["securityContext"] = json!({"sysctls": [{"name": name}]});
        assert_eq!(rejection(&at(36, &node).running(&[]), &spec).kubelet_reason().unwrap(), "SysctlForbidden");
        admitted(&at(37, &node).running(&[]), &spec);
    }
}

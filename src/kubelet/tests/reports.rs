//! Reading reports: what is refused, what is released, and that nothing panics.

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::kubelet::might_pin;
use crate::model::Amount;

fn free(kubelet: &Kubelet, resource: &str) -> Vec<i128> {
    kubelet.numa_capacity().iter().map(|capacity| capacity.free.get(resource).units()).collect()
}

#[test]
fn what_is_not_modelled_or_does_not_add_up_is_named() {
    let closest = json!({"topologyPolicy": "restricted", "topologyOptions": {"prefer-closest-numa-nodes": "true"}});
    let node = |id, cpus| json!({"id": id, "cores": [{"cpus": cpus, "socket": 0}]});
    let cases = [
        (json!({"settings": {"topologyPolicy": "loose"}}), "the topologyManagerPolicy \"loose\""),
        (json!({"settings": {"memoryPolicy": "BestEffort"}}), "the memoryManagerPolicy \"BestEffort\""),
        (json!({"settings": {"cpuPolicy": ""}}), "does not give the kubelet's cpuManagerPolicy"),
        (json!({"settings": {"cpuOptions": {"turbo": "true"}}}), "the CPU Manager option turbo"),
        (json!({"settings": {"cpuOptions": {"full-pcpus-only": "yes"}}}), "full-pcpus-only set to \"yes\""),
        (json!({"settings": {"topologyOptions": {"spread": "true"}}}), "the Topology Manager option spread"),
        (json!({"kubeletVersion": "v1.31.9-eks-1"}), "version v1.31.9-eks-1"),
        (json!({"settings": closest, "numaNodes": [node(0, "0"), node(2, "1")]}), "gaps in its NUMA node ids"),
        (json!({"settings": closest}), "NUMA node 0 lacks a distance"),
        (json!({"numaNodes": [node(64, "0")]}), "NUMA node 64"),
        (json!({"numaNodes": [node(1, "0"), node(0, "1")]}), "in order of id"),
        (json!({"numaNodes": [node(0, "0"), node(1, "0")]}), "a CPU twice"),
        (json!({"settings": {"memoryPolicy": "Static"}}), "lack `memory`"),
        (json!({"pods": {"u": {"state": "Admitted", "containers": {"c": {"cpus": "99"}}}}}), "pod u holds CPUs 99"),
        (json!({"problems": [{"reason": "KubeletDown", "message": "start the kubelet"}]}), "start the kubelet"),
    ];
    for (patch, words) in cases {
        let report = Node::small().with(patch).0;
        let text = Kubelet::from_report(&report).unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
        assert!(might_pin(&report, &shape(&cpus(1))), "{text}");
    }
}

#[test]
fn pins_and_might_pin_agree() {
    let no_cpus = Node::small().with(json!({"settings": {"cpuPolicy": "none"}}));
    let limits = json!({"cpu": 2, "memory": "1Gi"});
    let pod_level = json!({"resources": {"limits": limits}, "containers": [container("app", limits)]});
    let with_feature = |version: &str, name: &str, on: bool| {
        Node::small().with(json!({"kubeletVersion": version, "settings": {"featureGates": {name: on}}}))
    };
    let cases = [
        (Node::small(), cpus(1), true),
        (Node::small(), pod(json!({"cpu": "1500m"})), false),
        (Node::small(), pod(json!({"cpu": 1, "memory": null})), false),
        (Node::small(), pod(json!({GPU: 1})), false),
        (Node::small().gpus(&[1]), pod(json!({"memory": null, GPU: 0})), true),
        (no_cpus.clone(), cpus(1), false),
        (no_cpus.memory(16), pod(json!({})), true),
        (Node::small().memory(16), pod_level.clone(), false),
        (with_feature("v1.34.3", "PodLevelResources", false), pod_level.clone(), true),
        (with_feature("v1.36.0", "PodLevelResourceManagers", true), pod_level.clone(), true),
        (with_feature("v1.36.0", "PodLevelResourceManagers", false), pod_level, false),
    ];
    for (node, spec, pins) in cases {
        assert_eq!([node.running(&[]).pins(&shape(&spec)), might_pin(&node.0, &shape(&spec))], [pins; 2], "{spec}");
    }
}

fn busy_node() -> Node {
    let held = |state, cpus, gpu, node| {
        let memory = json!([{"type": "memory", "bytes": 4u64 << 30, "numa": [node]}]);
        json!({"state": state, "containers": {"app": {"cpus": cpus, "devices": {GPU: [gpu]}, "memory": memory}}})
    };
    let mut node = Node::new("best-effort", 2, 8, 1).memory(16).gpus(&[2, 2]).with(json!({"pods": {
        "live": held("Admitted", "1-2", "g0-0", 0),
        "ended": held("Ended", "3-4", "g0-0", 0),
        "halfway": held("Admitting", "8-9", "g1-0", 1),
    }}));
    for (numa, blocks) in node.0.numa_nodes.iter_mut().zip([2, 1]) {
        numa.memory_assignments = blocks;
        numa.memory.get_mut("memory").unwrap().free -= (blocks as u64) << 32;
    }
    node
}

#[test]
fn only_admitted_pods_keep_their_holdings() {
    let mut kubelet = busy_node().running(&[]);
    assert_eq!(["live", "ended", "halfway"].map(|uid| kubelet.has_pod(&uid.into())), [true, false, false]);
    assert_eq!([free(&kubelet, "cpu"), free(&kubelet, GPU)], [[5, 8], [1, 2]]);
    assert_eq!(free(&kubelet, "memory"), [12 << 30, 16 << 30]);
    assert_eq!(kubelet.numa_capacity()[0].allocatable.get("cpu"), Amount::from_units(7));

    let before = kubelet.clone();
    kubelet.remove_pod(&"live".into());
    assert_eq!(kubelet.numa_capacity(), before.without_pods().numa_capacity());
    assert!(before.has_pod(&"live".into()));
}

#[test]
fn a_memory_state_that_disagrees_with_its_blocks_is_rebuilt_but_lost_memory_stays_lost() {
    let mut half_written = busy_node();
    half_written.0.pods.remove("halfway");
    assert_eq!(free(&half_written.running(&[]), "memory"), [12 << 30, 16 << 30]);

    let mut leaky = busy_node();
    leaky.0.numa_nodes[1].memory.get_mut("memory").unwrap().free -= 1 << 30;
    assert_eq!(free(&leaky.running(&[]), "memory"), [12 << 30, 15 << 30]);
}

#[test]
fn what_an_init_container_took_stays_taken() {
    let kubelet =
        Node::small().gpus(&[4, 4]).running(&[with_init(json!({"cpu": 4, GPU: 3}), json!({"cpu": 2, GPU: 1}))]);
    assert_eq!([free(&kubelet, "cpu"), free(&kubelet, GPU)], [[3, 8], [1, 4]]);
}

/// Replaces one leaf or subtree, anywhere, with something else of about its type.
fn damage(rng: &mut Rng, value: &mut Value) {
    match value {
        Value::Object(map) if !map.is_empty() => {
            let index = rng.usize(..map.len());
            damage(rng, map.values_mut().nth(index).unwrap());
        }
        Value::Array(items) if !items.is_empty() => match (rng.usize(..items.len()), rng.u8(..8)) {
            (index, 0) => drop(items.remove(index)),
            (index, 1) => items.push(items[index].clone()),
            (index, _) => damage(rng, &mut items[index]),
        },
        Value::Number(_) => *value = json!(rng.choice([0, 1, 5, 63, 64, u32::MAX.into(), 1 << 56, u64::MAX])),
        Value::String(_) => {
            *value = json!(rng.choice(["", "0", "0-8191", "7,300", "none", "restricted", "pod", "g1-1"]))
        }
        _ => {}
    }
}

#[test]
fn no_report_causes_a_panic() {
    let options =
        ["full-pcpus-only", "distribute-cpus-across-numa", "align-by-socket", "prefer-align-cpus-by-uncorecache"];
    let pods = [
        cpus(12),
        pod(json!({"cpu": 3, "memory": "20Gi", GPU: 3})),
        with_init(json!({"cpu": 2, GPU: 2}), json!({GPU: 1})),
    ];
    let (pods, mut accepted) = (pods.map(|spec| shape(&spec)), 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let mut report = json!(busy_node().cpu_option(rng.choice(options).unwrap()).0);
        for _ in 0..rng.u8(1..8) {
            damage(&mut rng, &mut report);
        }
        let Some(mut kubelet) =
            serde_json::from_value(report).ok().and_then(|report| Kubelet::from_report(&report).ok())
        else {
            continue;
        };
        accepted += 1;
        for pod in &pods {
            match kubelet.predict(pod) {
                AdmitResult::Admit(allocation) => kubelet.add_pod("new".into(), &allocation),
                AdmitResult::Reject(reason) | AdmitResult::Uncertain(reason) => assert!(!reason.to_string().is_empty()),
            }
            kubelet.remove_pod(&"live".into());
            assert!(!kubelet.numa_capacity().is_empty());
        }
    }
    assert!(accepted > 200, "{accepted}");
}

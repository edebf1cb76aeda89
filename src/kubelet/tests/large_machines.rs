//! Machines with many NUMA nodes, and with high NUMA ids.

use serde_json::json;

use super::*;
use crate::model::Resolvability;

const NIC: &str = "example.com/nic";

/// As a GB200: CPUs on two of 34 NUMA nodes, and GPUs on four others.
fn superchip(policy: &str) -> Node {
    let mut gpus = [0; 34];
    [2, 10, 18, 26].into_iter().for_each(|id| gpus[id] = 1);
    let mut node = Node::new(policy, 34, 72, 1).gpus(&gpus);
    node.0.numa_nodes[2..].iter_mut().for_each(|numa| numa.cores = [].into());
    node
}

fn eight_nodes(policy: &str) -> Node {
    let mut node = Node::new(policy, 8, 16, 2).memory(64).gpus(&[1; 8]);
    let nics = node.0.devices[GPU].clone();
    node.0.devices.insert(NIC.into(), nics);
    node
}

#[test]
fn a_pod_that_would_hang_the_hint_search_is_refused_with_the_way_out() {
    let version = |node: Node, version| node.with(json!({"kubeletVersion": version}));
    let (gpu, burstable) = (pod(json!({GPU: 1})), pod(json!({"memory": null, GPU: 1})));
    let everything = json!({"cpu": 2, GPU: 1, NIC: 1});
    let many = |count| {
        let containers = (0..count).map(|index| container(&format!("c{index}"), json!({"cpu": 1})));
        json!({"containers": containers.collect::<Value>()})
    };
    let by_pod = json!({"settings": {"topologyScope": "pod"}});
    let cases = [
        ("CPUs on two of 34", superchip("single-numa-node"), cpus(7), None),
        ("memory on 34", superchip("single-numa-node").memory(16), cpus(7), Some("34 NUMA nodes for memory; make")),
        ("memory without a policy", superchip("none").memory(16), cpus(7), Some("memoryManagerPolicy to None")),
        ("a Burstable pod", superchip("none").memory(16), burstable, None),
        (
            "a GPU on 34",
            superchip("best-effort"),
            gpu.clone(),
            Some("upgrade the kubelet to 1.36, which tries only the 4"),
        ),
        (
            "a GPU on 1.35",
            version(superchip("restricted"), "v1.35.6"),
            gpu.clone(),
            Some("34 NUMA nodes for example.com/gpu"),
        ),
        ("a GPU on 1.36", version(superchip("best-effort"), "v1.36.2"), gpu.clone(), None),
        ("a GPU without a policy", superchip("none"), gpu, None),
        (
            "CPUs on 24",
            Node::new("single-numa-node", 24, 8, 2),
            cpus(2),
            Some("24 NUMA nodes for CPUs; ask for a fractional"),
        ),
        ("CPUs on 24 without a policy", Node::new("none", 24, 8, 2), cpus(2), None),
        ("three resources on 8", eight_nodes("restricted"), pod(json!({"cpu": 2, GPU: 1})), None),
        (
            "four resources on 8",
            eight_nodes("restricted"),
            pod(everything.clone()),
            Some("cpu, memory, example.com/gpu and example.com/nic; ask for fewer of them"),
        ),
        ("four resources, each on one of 8", eight_nodes("single-numa-node"), pod(everything), None),
        ("four resources with few hints", eight_nodes("best-effort"), pod(json!({"cpu": 2, GPU: 8, NIC: 8})), None),
        ("one container on 16", Node::new("single-numa-node", 16, 16, 1), many(1), None),
        ("containers add up", Node::new("single-numa-node", 16, 16, 1), many(60), Some("16 NUMA nodes for CPUs")),
        ("but not in the pod scope", Node::new("best-effort", 16, 16, 1).with(by_pod), many(60), None),
    ];
    let mut wrong = Vec::new();
    for (what, node, spec, words) in cases {
        let result = node.running(&[]).predict(&shape(&spec));
        let is_right = match (&result, words) {
            (AdmitResult::Admit(_), None) => true,
            (AdmitResult::Uncertain(reason), Some(words)) => {
                (reason.code(), reason.resolvability()) == ("KubeletWouldHang", Resolvability::Never)
                    && reason.to_string().contains(words)
            }
            _ => false,
        };
        wrong.extend((!is_right).then(|| format!("{what}: {result:?}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The seconds are a real kubelet's, 1.34.3, from `cargo bench --bench differential -- --hint-search`.
#[test]
fn the_estimate_is_near_what_was_measured() {
    let (single, gpu) = ("single-numa-node", json!({GPU: 1}));
    let cases = [
        (Node::new(single, 16, 2, 1), json!({"cpu": 1}), 0.51),
        (Node::new(single, 14, 16, 1), json!({"cpu": 1}), 0.78),
        (Node::new(single, 19, 1, 1).memory(32), json!({}), 2.18),
        (Node::new("none", 19, 1, 1).memory(32), json!({}), 1.73),
        (Node::new(single, 18, 1, 1).gpus(&[1; 4]), gpu.clone(), 0.51),
        (Node::new(single, 17, 1, 1).gpus(&[4; 17]), gpu, 1.18),
        (Node::new("restricted", 11, 2, 1).memory(32), json!({"cpu": 1}), 0.73),
        (Node::new("best-effort", 8, 2, 1).memory(32).gpus(&[1; 8]), json!({"cpu": 1, GPU: 1}), 5.16),
    ];
    let ratios =
        cases.map(|(node, limits, measured)| node.running(&[]).hint_search_seconds(&shape(&pod(limits))) / measured);
    assert!(ratios.iter().all(|ratio| (0.7..1.4).contains(ratio)), "{ratios:?}");
}

#[test]
fn a_kubelet_without_enough_devices_does_not_search() {
    let reason = rejection(&superchip("restricted").running(&[]), &pod(json!({GPU: 5})));
    assert_eq!(reason.code(), "NodeFull");
}

fn renumbered(mut node: Node, ids: &[u32]) -> Node {
    node.0.numa_nodes.iter_mut().for_each(|numa| numa.id = ids[numa.id as usize]);
    let devices = node.0.devices.values_mut().flat_map(|pool| &mut pool.devices);
    devices.flat_map(|device| &mut device.numa).for_each(|id| *id = ids[*id as usize]);
    node
}

#[test]
fn ids_above_63_count_where_the_kubelet_takes_them() {
    let (ids, plain) = ([0, 72, 255], Node::new("none", 3, 4, 1).gpus(&[0, 0, 1]));
    let earlier = [cpus(3), cpus(2)];
    let (high, low) = (renumbered(plain.clone(), &ids).running(&earlier), plain.running(&earlier));
    assert_eq!(high.numa_capacity().iter().map(|numa| numa.id).collect::<Vec<_>>(), ids);
    assert_eq!(high.free_on([72_u32].into_iter().collect()), low.free_on([1_u32].into_iter().collect()));
    let spec = pod(json!({"cpu": 2, GPU: 1}));
    let (high, low) = (admitted(&high, &spec), admitted(&low, &spec));
    assert!(high.holdings().eq(low.holdings()));
    assert_eq!([high.numa_nodes().to_string(), low.numa_nodes().to_string()], ["72,255", "1,2"]);

    let refused = [
        (renumbered(Node::new("best-effort", 3, 4, 1), &ids), "crashes on ids above 63"),
        (renumbered(Node::new("none", 3, 4, 1).memory(4), &ids), "crashes on ids above 63"),
        (renumbered(Node::new("none", 2, 4, 1), &[0, 256]), "an id above 255"),
        (Node::new("none", 65, 1, 1), "more than 64 NUMA nodes"),
    ];
    for (node, words) in refused {
        let text = Kubelet::from_report(&node.0).unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    }
}

//! The shortcut for several pods, against trying every order.

use fastrand::Rng;

use super::*;
use crate::kubelet::NumaIds;
use crate::model::Uid;

fn random_pod(rng: &mut Rng, threads: u32) -> Value {
    let mut limits = json!({"cpu": threads * rng.u32(1..=3), "memory": format!("{}Gi", rng.u32(1..=3))});
    if rng.u32(0..3) == 0 {
        limits[GPU] = json!(1);
    }
    match rng.u32(0..8) {
        0 => with_init(json!({"memory": "2Gi"}), limits),
        1 => with_init(json!({"cpu": threads}), limits),
        2 => json!({"containers": [container("app", limits), container("logs", json!({}))]}),
        _ => pod(limits),
    }
}

/// Whether every order of admissions and releases gives each pod `numa_node`.
fn always_gets(numa_node: NumaIds, kubelet: &Kubelet, pods: &[&PodShape], terminating: &[Uid]) -> bool {
    let after_admission = |index: usize| {
        let (mut kubelet, mut rest) = (kubelet.clone(), pods.to_vec());
        let AdmitResult::Admit(allocation) = kubelet.predict(rest.remove(index)) else { return false };
        kubelet.add_pod(format!("new{}", rest.len()).as_str().into(), &allocation);
        allocation.numa_nodes() == numa_node && always_gets(numa_node, &kubelet, &rest, terminating)
    };
    let after_release = |index: usize| {
        let (mut kubelet, mut rest) = (kubelet.clone(), terminating.to_vec());
        kubelet.remove_pod(&rest.remove(index));
        always_gets(numa_node, &kubelet, pods, &rest)
    };
    (0..pods.len()).all(after_admission) && (0..terminating.len()).all(after_release)
}

#[test]
fn pods_that_are_found_to_share_a_numa_node_get_it_in_every_order() {
    let (mut shared, mut apart) = (0, 0);
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let threads = rng.u32(1..=2);
        let mut node = Node::new("single-numa-node", 3, 8, threads).gpus(&[rng.u32(0..3), rng.u32(1..4), 2]);
        if rng.bool() {
            node = node.memory(10);
        }
        if rng.bool() {
            node = node.with(json!({"settings": {"topologyScope": "pod"}}));
        }
        if rng.bool() {
            node = node.cpu_option("full-pcpus-only");
        }
        if threads == 2 && rng.bool() {
            node = node.with(json!({"reservedCpus": "0-1"}));
        }
        let (mut kubelet, mut terminating) = (node.running(&[]), Vec::new());
        for index in 0..rng.u32(0..5) {
            if let AdmitResult::Admit(allocation) = kubelet.predict(&shape(&random_pod(&mut rng, threads))) {
                let uid = Uid::from(format!("p{index}").as_str());
                kubelet.add_pod(uid.clone(), &allocation);
                terminating.extend((terminating.len() < 2 && rng.u32(0..4) == 0).then_some(uid));
            }
        }
        let specs: Vec<_> = (0..rng.u32(2..=3)).map(|_| random_pod(&mut rng, threads)).collect();
        let shapes: Vec<_> = specs.iter().map(shape).collect();
        let pods: Vec<_> = shapes.iter().collect();
        let Some(numa_node) = kubelet.numa_node_in_any_order(&pods, &terminating) else {
            apart += 1;
            continue;
        };
        shared += 1;
        assert!(always_gets(numa_node, &kubelet, &pods, &terminating), "seed {seed}: {}", json!(specs));
    }
    assert!(shared > 100 && apart > 100, "{shared} shared a NUMA node, and {apart} did not");
}

#[test]
fn only_pods_and_kubelets_that_go_by_sums_share_a_numa_node() {
    let whole_cores = Node::new("single-numa-node", 2, 8, 2).cpu_option("full-pcpus-only");
    let with_setup = with_init(json!({}), json!({"cpu": 2}));
    let cases = [
        ("both fit", Node::small(), cpus(5), Some("0")),
        ("one is left over", Node::small(), cpus(6), None),
        ("the small one may go elsewhere", Node::small(), cpus(8), None),
        ("another policy", Node::new("best-effort", 2, 8, 1), cpus(2), None),
        ("an init container that pins nothing", Node::small(), with_setup.clone(), Some("0")),
        ("an init container's memory", Node::small().memory(16), with_setup, None),
        ("an init container's CPUs", Node::small(), with_init(json!({"cpu": 1}), json!({"cpu": 2})), None),
        ("a free thread beside a reserved one", whole_cores.clone(), cpus(2), None),
        ("a reserved core", whole_cores.with(json!({"reservedCpus": "0-1"})), cpus(2), Some("0")),
    ];
    for (case, node, other, expected) in cases {
        let found = node.running(&[]).numa_node_in_any_order(&[&shape(&cpus(2)), &shape(&other)], &[]);
        assert_eq!(found.map(|numa_node| numa_node.to_string()).as_deref(), expected, "{case}");
    }

    let mut node = Node::small().gpus(&[2]);
    node.0.devices.values_mut().flat_map(|pool| &mut pool.devices).for_each(|device| device.numa.clear());
    let with_device = shape(&pod(json!({GPU: 1})));
    let found = [2, 3].map(|count| node.running(&[]).numa_node_in_any_order(&vec![&with_device; count], &[]));
    assert!(found == [Some(NumaIds::default()), None], "two devices without a NUMA node serve two pods");
}

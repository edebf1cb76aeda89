//! The time of one prediction of the kubelet model.

#[path = "../src/allocator.rs"]
mod allocator;

use std::hint::black_box;

use berth::api::node_report::Report;
use berth::kubelet::{AdmitResult, Kubelet};
use berth::model::pod::PodShape;
use criterion::{Criterion, criterion_group, criterion_main};
use serde_json::{Value, json};

const CORES: u32 = 16;
const GPU: &str = "example.com/gpu";

/// Each NUMA node has 16 cores of 2 threads, 64 GiB and 2 GPUs.
fn report(policy: &str, nodes: u32) -> Report {
    let node = |id: u32| {
        let core = |core| json!({"cpus": format!("{core},{}", core + nodes * CORES), "socket": id * 2 / nodes});
        let memory = json!({"memory": {"allocatable": 64u64 << 30, "free": 64u64 << 30}});
        json!({"id": id, "cores": (id * CORES..(id + 1) * CORES).map(core).collect::<Value>(), "memory": memory})
    };
    let gpu = |index| json!({"id": format!("gpu-{index}"), "numa": [index / 2], "healthy": true});
    let report = json!({
        "settings": {"topologyPolicy": policy, "topologyScope": "container", "cpuPolicy": "static", "memoryPolicy": "Static"},
        "numaNodes": (0..nodes).map(node).collect::<Value>(),
        "reservedCpus": format!("0,{}", nodes * CORES),
        "devices": {GPU: {"devices": (0..nodes * 2).map(gpu).collect::<Value>()}},
    });
    serde_json::from_value(report).unwrap()
}

fn pod(cpus: u32, memory: &str, gpus: u32) -> PodShape {
    let limits = json!({"cpu": cpus, "memory": memory, GPU: gpus});
    let spec = json!({"containers": [{"name": "app", "resources": {"limits": limits}}]});
    PodShape::parse(&serde_json::from_value(spec).unwrap()).unwrap()
}

/// The first half of the NUMA nodes have little left.
fn half_full(policy: &str, nodes: u32) -> Kubelet {
    let mut kubelet = Kubelet::from_report(&report(policy, nodes)).unwrap();
    for index in 0..nodes / 2 {
        let AdmitResult::Admit(allocation) = kubelet.predict(&pod(26, "40Gi", 1)) else {
            panic!("the node should have capacity")
        };
        kubelet.add_pod(index.to_string().as_str().into(), &allocation);
    }
    kubelet
}

fn predictions(criterion: &mut Criterion) {
    allocator::configure();
    for nodes in [2, 8] {
        let cases = [
            ("single-numa-node", "admit", pod(8, "16Gi", 1)),
            ("single-numa-node", "reject", pod(34, "16Gi", 1)),
            ("restricted", "admit", pod(8, "16Gi", 1)),
            ("restricted", "reject", pod(34, "16Gi", 1)),
            ("best-effort", "admit", pod(8, "16Gi", 1)),
            // No mask is preferred, so every intersection of hints counts.
            ("best-effort", "admit-unaligned", pod(34, "16Gi", 1)),
        ];
        for (policy, case, pod) in cases {
            let kubelet = half_full(policy, nodes);
            assert_eq!(matches!(kubelet.predict(&pod), AdmitResult::Admit(_)), case != "reject", "{policy} {case}");
            let name = format!("predict/{nodes}-numa/{policy}/{case}");
            criterion.bench_function(&name, |bencher| bencher.iter(|| black_box(&kubelet).predict(black_box(&pod))));
        }
        let report = report("restricted", nodes);
        let name = format!("from_report/{nodes}-numa");
        criterion.bench_function(&name, |bencher| bencher.iter(|| Kubelet::from_report(black_box(&report))));
    }
}

criterion_group!(benches, predictions);
criterion_main!(benches);

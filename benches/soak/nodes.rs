//! The soak's nodes and pods.

use berth::sandbox::{Machine, NodeSpec, objects};
use fastrand::Rng;
use serde_json::{Value, json};

const GPU: &str = "example.com/gpu";
const POLICIES: [&str; 4] = ["single-numa-node", "restricted", "best-effort", "none"];

/// Each policy in each scope, on 32 CPUs, 64 GiB and 4 GPUs in 2 or 4 NUMA nodes.
pub fn nodes() -> Vec<NodeSpec> {
    let node = |index: usize| {
        let (policy, scope) = (POLICIES[index / 2], ["container", "pod"][index % 2]);
        let per_socket = if index % 3 == 1 { 2 } else { 1 };
        let machine = Machine::builder()
            .sockets(2)
            .numa_per_socket(per_socket)
            .cores_per_numa(8 / per_socket)
            .threads_per_core(2)
            .memory_per_numa((32 << 30) / u64::from(per_socket))
            .devices(GPU, &vec![2 / per_socket; 2 * per_socket as usize]);
        let mut settings = json!({
            "topologyManagerPolicy": policy,
            "topologyManagerScope": scope,
            "cpuManagerPolicy": "static",
            "cpuManagerPolicyOptions": {"full-pcpus-only": index.is_multiple_of(3).to_string()},
            "reservedSystemCPUs": "0,16",
            "nodeStatusUpdateFrequency": "5s",
            // Their events would be most of the API server's work.
            "eventRecordQPS": 1,
            "eventBurst": 1,
        });
        if [1, 2, 4, 7].contains(&index) {
            let reserved = json!([{"numaNode": 0, "limits": {"memory": "1Gi"}}]);
            let memory =
                json!({"memoryManagerPolicy": "Static", "reservedMemory": reserved, "kubeReserved": {"memory": "1Gi"}});
            json_patch::merge(&mut settings, &memory);
        }
        NodeSpec::new(&format!("{policy}-{scope}"), machine.build()).settings(settings).label("policy", policy)
    };
    (0..POLICIES.len() * 2).map(node).collect()
}

pub fn pod(rng: &mut Rng, name: &str) -> Value {
    let cpus = rng.choice([1, 2, 2, 2, 3, 4, 4, 4, 5, 6, 8, 8, 10, 18]).unwrap();
    let gibibytes = if rng.u32(0..25) == 0 { 36 } else { rng.u32(1..=2 * cpus) };
    let mut limits = json!({"cpu": cpus.to_string(), "memory": format!("{gibibytes}Gi")});
    if rng.u32(0..4) == 0 {
        limits[GPU] = json!(rng.choice(["1", "1", "1", "2", "3"]));
    }
    let helper = |name, cpus: &str| objects::container(name, json!({"cpu": cpus, "memory": "1Gi"}));
    let mut spec = json!({"containers": [objects::container("app", limits)]});
    match rng.u32(0..12) {
        0 | 1 => spec["initContainers"] = json!([helper("init", rng.choice(["500m", "2", "4"]).unwrap())]),
        2 => {
            spec["initContainers"] = json!([helper("sidecar", "2")]);
            spec["initContainers"][0]["restartPolicy"] = json!("Always");
        }
        3 => spec["containers"] = json!([spec["containers"][0], helper("second", "2")]),
        // Burstable.
        4 => spec["containers"][0]["resources"]["requests"]["cpu"] = json!("500m"),
        _ => {}
    }
    // Without this, the lenient nodes would take whatever the strict ones cannot, and few pods would have to wait.
    if rng.u32(0..3) > 0 {
        spec["nodeSelector"] = json!({"policy": rng.choice(POLICIES)});
    }
    let mut pod = objects::pod(name, spec);
    pod["metadata"]["annotations"] = json!({objects::STOP_SECONDS: rng.choice(["0", "0", "1", "2"])});
    pod
}

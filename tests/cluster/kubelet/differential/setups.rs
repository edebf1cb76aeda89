//! Draws a machine, and kubelet settings that it starts with.

use std::collections::{BTreeMap, BTreeSet};

use super::{chance, pick};
use berth::api::cpu_set::CpuSet;
use berth::api::version::Behavior;
use berth::sandbox::{Machine, NodeSpec, Numbering};
use fastrand::Rng;
use serde_json::{Value, json};

const GPU: &str = "example.com/gpu";
const NIC: &str = "example.com/nic";
const POLICIES: [&str; 8] = [
    "single-numa-node",
    "restricted",
    "best-effort",
    "restricted",
    "none",
    "best-effort",
    "single-numa-node",
    "restricted",
];
/// Sockets, and NUMA nodes in each.
const LAYOUTS: [(u32, u32); 16] = [
    (1, 1),
    (2, 1),
    (2, 1),
    (2, 1),
    (2, 2),
    (2, 2),
    (2, 2),
    (1, 2),
    (1, 4),
    (3, 1),
    (4, 1),
    (2, 3),
    (1, 6),
    (2, 4),
    (2, 4),
    (2, 5),
];

/// Any 32 consecutive indexes cover every policy, scope and memory policy together.
pub fn draw(rng: &mut Rng, index: u64, name: &str) -> NodeSpec {
    let policy = POLICIES[index as usize % POLICIES.len()];
    let machine = machine(rng);
    let mut settings = json!({
        "topologyManagerPolicy": policy,
        "topologyManagerScope": if (index + index / 8).is_multiple_of(2) { "container" } else { "pod" },
        "featureGates": {"InPlacePodVerticalScaling": chance(rng, 0.2), "CPUManagerPolicyAlphaOptions": true},
        // Events and node updates would be most of the API server's work.
        "eventRecordQPS": 1,
        "eventBurst": 1,
        "nodeStatusUpdateFrequency": "3s",
    });
    let gapless = machine.numa_nodes.iter().map(|node| node.id).eq(0..machine.numa_nodes.len() as u32);
    if gapless && policy != "none" && chance(rng, 0.4) {
        settings["topologyManagerPolicyOptions"]["prefer-closest-numa-nodes"] = json!("true");
    }
    if machine.numa_nodes.len() > 8 {
        settings["topologyManagerPolicyOptions"]["max-allowable-numa-nodes"] = json!("16");
    }
    if chance(rng, 0.1) {
        settings["featureGates"]["PodLevelResources"] = json!(false);
    }
    if machine.devices.is_empty() || chance(rng, 0.94) {
        add_cpu_settings(rng, &machine, &mut settings);
    }
    if (index / 2 + index / 16).is_multiple_of(2) {
        add_memory_settings(rng, &machine, &mut settings);
    }
    NodeSpec::new(name, machine).settings(settings)
}

/// Without the option that the model refuses by name on an older kubelet.
pub fn modelled_in(minor: u32, mut spec: NodeSpec) -> NodeSpec {
    if let Some(Value::Object(options)) = spec.settings.get_mut("cpuManagerPolicyOptions")
        && !Behavior::UncoreCacheAlignment.is_in(minor)
    {
        options.remove("prefer-align-cpus-by-uncorecache");
    }
    spec
}

fn machine(rng: &mut Rng) -> Machine {
    let (sockets, per_socket) = pick(rng, &LAYOUTS);
    let nodes = sockets * per_socket;
    let cores = pick(rng, if nodes <= 2 { &[4, 6, 8, 12, 20][..] } else { &[2, 3, 4, 4, 6] });
    let mut builder = Machine::builder()
        .sockets(sockets)
        .numa_per_socket(per_socket)
        .cores_per_numa(cores)
        .threads_per_core(pick(rng, &[1, 1, 2, 2, 2, 2, 2, 4]))
        .numbering(pick(rng, &[Numbering::Split, Numbering::Split, Numbering::Adjacent, Numbering::Interleaved]))
        .memory_per_numa(pick(rng, &[16, 32, 64]) << 30);
    if chance(rng, 0.7) {
        let sizes: Vec<_> =
            (2..=cores * per_socket).filter(|size| cores % size == 0 || *size == cores * per_socket).collect();
        builder = builder.cores_per_l3(pick(rng, &sizes));
    }
    for (size, pages) in [("hugepages-1Gi", 4), ("hugepages-2Mi", 1024)] {
        if chance(rng, 0.35) {
            builder = builder.hugepages_per_numa(size, pages);
        }
    }
    for resource in &[GPU, NIC][..pick(rng, &[0, 1, 1, 2, 2])] {
        let (each, even) = (pick(rng, &[1, 2, 2, 4]), rng.bool());
        let counts: Vec<_> = (0..nodes).map(|node| if even || node == 1 { each } else { rng.u32(0..=4) }).collect();
        builder = builder.devices(resource, &counts);
    }
    let mut machine = builder.build();
    vary_processors(rng, &mut machine, cores);
    vary_devices(rng, &mut machine);
    vary_numa_nodes(rng, &mut machine);
    machine
}

fn vary_processors(rng: &mut Rng, machine: &mut Machine, cores: u32) {
    let last = machine.numa_nodes.len() as u32 - 1;
    match rng.u32(0..14) {
        // Hybrid: the later cores of each NUMA node have one thread.
        0 | 1 => {
            let (large, mut seen) = (rng.u32(1..cores), BTreeSet::new());
            machine.cpus.retain(|cpu| seen.insert(cpu.core) || cpu.core % cores < large);
        }
        2 | 3 => {
            let sizes: Vec<_> = (0..=last).map(|_| rng.u32(cores.div_ceil(2).max(2)..=cores)).collect();
            machine.cpus.retain(|cpu| cpu.core % cores < sizes[cpu.numa as usize]);
        }
        4 | 5 if last > 0 => {
            let only_memory = rng.u32(0..=last);
            machine.cpus.retain(|cpu| cpu.numa != only_memory);
        }
        // A virtual machine with more sockets than NUMA nodes.
        6 => machine
            .cpus
            .iter_mut()
            .for_each(|cpu| (cpu.socket, cpu.l3) = (cpu.numa * 2 + cpu.core % cores * 2 / cores, None)),
        _ => {}
    }
    machine.cpus.iter_mut().zip(0..).for_each(|(cpu, id)| cpu.id = id);
}

fn vary_devices(rng: &mut Rng, machine: &mut Machine) {
    let (nodes, oddity) = (machine.numa_nodes.len() as u32, rng.u32(0..10));
    let resource = pick(rng, &[GPU, NIC]);
    for device in machine.devices.iter_mut().filter(|device| device.resource == resource) {
        let own = device.numa[0];
        match oddity {
            0 => device.numa.clear(),
            1 if chance(rng, 0.3) => device.numa.clear(),
            2 if (own ^ 1) < nodes => device.numa = vec![own & !1, own | 1],
            3 if own + 1 < nodes && rng.bool() => device.numa.push(own + 1),
            _ => {}
        }
    }
}

fn vary_numa_nodes(rng: &mut Rng, machine: &mut Machine) {
    let (odd_distances, uneven_pages) = (chance(rng, 0.5), chance(rng, 0.3));
    for node in &mut machine.numa_nodes {
        // Firmware and the kernel take a different bite out of each.
        node.memory -= rng.u64(0..768) << 20;
        if odd_distances {
            node.distances.iter_mut().filter(|far| **far > 10).for_each(|far| *far = pick(rng, &[11, 16, 21, 32]));
        }
        if uneven_pages {
            node.hugepages.values_mut().for_each(|pages| *pages = *pages * rng.u64(0..=3) / 2);
        }
    }
    if chance(rng, 0.12) {
        let step = rng.u32(2..=4);
        machine.numa_nodes.iter_mut().for_each(|node| node.id *= step);
        machine.cpus.iter_mut().for_each(|cpu| cpu.numa *= step);
        machine.devices.iter_mut().flat_map(|device| &mut device.numa).for_each(|id| *id *= step);
    }
}

fn add_cpu_settings(rng: &mut Rng, machine: &Machine, settings: &mut Value) {
    let distinct = |of: fn(&berth::sandbox::Cpu) -> u32| machine.cpus.iter().map(of).collect::<BTreeSet<_>>().len();
    let layout = pick(
        rng,
        &[
            "",
            "",
            "",
            "distribute-cpus-across-numa",
            "distribute-cpus-across-numa",
            "distribute-cpus-across-cores",
            "prefer-align-cpus-by-uncorecache",
        ],
    );
    let by_socket = settings["topologyManagerPolicy"] != "single-numa-node"
        && distinct(|cpu| cpu.socket) <= distinct(|cpu| cpu.numa);
    let options = [
        (layout, !layout.is_empty()),
        ("full-pcpus-only", layout != "distribute-cpus-across-cores" && chance(rng, 0.35)),
        ("align-by-socket", by_socket && chance(rng, 0.25)),
        ("strict-cpu-reservation", chance(rng, 0.15)),
    ];
    let options: BTreeMap<_, _> = options.iter().filter(|(_, on)| *on).map(|(name, _)| (name, "true")).collect();
    settings["cpuManagerPolicy"] = json!("static");
    settings["cpuManagerPolicyOptions"] = json!(options);

    let (first, any) = (machine.cpus[0], pick(rng, &machine.cpus));
    let mut nodes = BTreeSet::new();
    let reserved: CpuSet = match rng.u32(0..5) {
        0 => return settings["kubeReserved"]["cpu"] = json!(pick(rng, &["500m", "1500m", "2"])),
        1 => [first.id].into_iter().collect(),
        2 => [first.id, any.id].into_iter().collect(),
        3 => machine.cpus.iter().filter(|cpu| cpu.core == first.core).map(|cpu| cpu.id).collect(),
        _ => machine.cpus.iter().filter(|cpu| nodes.insert(cpu.numa)).map(|cpu| cpu.id).collect(),
    };
    settings["reservedSystemCPUs"] = json!(reserved);
}

fn add_memory_settings(rng: &mut Rng, machine: &Machine, settings: &mut Value) {
    let nodes = &machine.numa_nodes[..if rng.bool() { machine.numa_nodes.len() } else { 1 }];
    let mebibytes = pick(rng, &[512, 1024, 2048]);
    let reserved =
        nodes.iter().map(|node| json!({"numaNode": node.id, "limits": {"memory": format!("{mebibytes}Mi")}}));
    settings["memoryManagerPolicy"] = json!("Static");
    settings["reservedMemory"] = reserved.collect();
    settings["kubeReserved"]["memory"] = json!(format!("{}Mi", mebibytes * nodes.len()));
}

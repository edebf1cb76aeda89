//! Draws pod specs whose sizes suit a node.

use std::collections::{BTreeMap, BTreeSet};

use super::{chance, pick};
use berth::api::version::FeatureGate;
use berth::sandbox::{NodeSpec, objects};
use fastrand::Rng;
use serde_json::{Value, json};

/// The kubelet tries every combination of one set of NUMA nodes per resource, at about three million a second.
const MAX_COMBINATION_BITS: usize = 18;

pub struct PodSource {
    /// What one NUMA node has of each resource that a pod may ask for: pieces, or MiB of memory.
    per_node: BTreeMap<String, f64>,
    nodes: usize,
    cpu_step: u64,
    max_aligned: usize,
    static_memory: bool,
    /// Otherwise the API server drops `spec.resources`.
    has_pod_level: bool,
}

struct Plan<'a> {
    guaranteed: bool,
    /// The resources, other than plain memory, that the pod may have aligned.
    aligned: Vec<&'a str>,
}

impl PodSource {
    pub fn new(NodeSpec { machine, settings, .. }: &NodeSpec, minor: u32) -> Self {
        let nodes = machine.numa_nodes.len();
        let mut per_node = BTreeMap::<String, f64>::new();
        let mut add =
            |name: &str, amount: u64| *per_node.entry(name.into()).or_default() += amount as f64 / nodes as f64;
        add("cpu", machine.cpus.len() as u64);
        machine.devices.iter().for_each(|device| add(&device.resource, 1));
        for node in &machine.numa_nodes {
            add("memory", node.memory >> 20);
            node.hugepages.iter().for_each(|(name, pages)| add(name, pages * page_mebibytes(name)));
        }
        let threads = machine.cpus.len() / machine.cpus.iter().map(|cpu| cpu.core).collect::<BTreeSet<_>>().len();
        let whole_cores = settings["cpuManagerPolicyOptions"]["full-pcpus-only"] == "true";
        let combines = ["restricted", "best-effort"].iter().any(|policy| settings["topologyManagerPolicy"] == *policy);
        Self {
            per_node,
            nodes,
            cpu_step: if whole_cores { threads as u64 } else { 1 },
            max_aligned: if combines { (MAX_COMBINATION_BITS / nodes).max(1) } else { usize::MAX },
            static_memory: settings["memoryManagerPolicy"] == "Static",
            has_pod_level: FeatureGate::PodLevelResources.is_on(minor, &BTreeMap::new()) == Some(true),
        }
    }

    pub fn draw(&self, rng: &mut Rng) -> Value {
        let plan = self.plan(rng);
        // In NUMA nodes.
        let (least, most) = pick(
            rng,
            &[(0.1, 0.5), (0.1, 0.5), (0.1, 0.5), (0.5, 1.0), (0.5, 1.0), (1.0, 2.2), (1.0, self.nodes as f64)],
        );
        let size = least + rng.f64() * (most - least);
        let mut early =
            [vec!["init"; pick(rng, &[0, 0, 0, 0, 0, 1, 1, 2])], vec!["sidecar"; pick(rng, &[0, 0, 0, 0, 0, 1])]]
                .concat();
        rng.shuffle(&mut early);
        let early = early.iter().enumerate().map(|(index, role)| {
            let size = size * if *role == "init" { 0.1 + rng.f64() * 1.2 } else { 0.2 };
            let mut container = self.container(rng, &plan, &format!("{role}{index}"), size);
            if *role == "sidecar" {
                container["restartPolicy"] = json!("Always");
            }
            container
        });
        let mut spec = json!({"initContainers": early.collect::<Value>()});
        let apps = pick(rng, &[1, 1, 1, 1, 2, 2, 3]);
        spec["containers"] =
            (0..apps).map(|index| self.container(rng, &plan, &format!("app{index}"), size / f64::from(apps))).collect();
        add_oddity(rng, &mut spec, self.has_pod_level);
        spec
    }

    fn plan(&self, rng: &mut Rng) -> Plan<'_> {
        let guaranteed = chance(rng, 0.87);
        let optional = self.per_node.keys().map(String::as_str).filter(|name| *name != "memory");
        let mut aligned: Vec<_> =
            optional.filter(|name| chance(rng, if *name == "cpu" { 0.92 } else { 0.45 })).collect();
        rng.shuffle(&mut aligned);
        aligned.truncate(self.max_aligned - usize::from(guaranteed && self.static_memory));
        Plan { guaranteed, aligned }
    }

    fn container(&self, rng: &mut Rng, plan: &Plan, name: &str, size: f64) -> Value {
        let share = |rng: &mut Rng, resource: &str, size: f64, step: u64| {
            let amount = self.per_node[resource] * size * (0.6 + rng.f64() * 0.6);
            ((amount / step as f64).round() as u64).max(1) * step
        };
        let memory_size = size * pick(rng, &[0.1, 0.4, 0.9, 1.0]);
        let mut limits = json!({
            "cpu": pick(rng, &["100m", "250m", "1500m"]),
            "memory": format!("{}Mi", share(rng, "memory", memory_size, 256)),
        });
        for resource in &plan.aligned {
            let step = if chance(rng, 0.95) { self.cpu_step } else { 1 };
            limits[resource] = json!(match *resource {
                "cpu" if chance(rng, 0.92) => share(rng, resource, size, step).to_string(),
                _ if *resource == "cpu" || chance(rng, 0.3) => continue,
                _ if chance(rng, 0.06) => "0".into(),
                device if device.contains('/') => share(rng, device, size, 1).to_string(),
                pages => format!("{}Mi", share(rng, pages, size, page_mebibytes(pages))),
            });
        }
        let mut container = objects::container(name, limits);
        // One such container makes the whole pod Burstable.
        if !plan.guaranteed && name == "app0" {
            container["resources"]["requests"]["memory"] = json!("64Mi");
        }
        container
    }
}

fn add_oddity(rng: &mut Rng, spec: &mut Value, has_pod_level: bool) {
    let app = &spec["containers"][0];
    let alone = spec["initContainers"] == json!([]) && spec["containers"][1].is_null();
    match rng.u32(0..100) {
        0 => ["requests", "limits"]
            .iter()
            .for_each(|part| spec["containers"][0]["resources"][part]["memory"] = json!("1.1Gi")),
        1..=2 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8080}]),
        3..=10 if has_pod_level && alone && !app.to_string().contains("hugepages") => {
            let limits = &app["resources"]["limits"];
            let own = json!({"cpu": limits["cpu"], "memory": limits["memory"]});
            spec["resources"] = json!({"requests": own, "limits": own});
        }
        11..=12 => spec["resources"] = json!({}),
        _ => {}
    }
}

fn page_mebibytes(resource: &str) -> u64 {
    if resource == "hugepages-1Gi" { 1024 } else { 2 }
}

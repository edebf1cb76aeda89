//! berth's allocator against kube-scheduler's, on random devices and claims. No kubelet and no berth server takes part.
//!
//! Each case is a Node with its slices, to which pods come one after another. For each pod, both have to agree on whether
//! it fits, and on the very devices. Each driver has one slice on a node, since 1.34 tries several in no fixed order.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth::dra::{ClaimSpec, DeviceNuma, DraCache, DraEvent, PodDevices};
use berth::model::node::NodeFacts;
use berth::sandbox::dra::{CLASSES, SLICES, claims, class, slice};
use fastrand::Rng;
use serde::Deserialize;

use crate::harness::objects::text;
use crate::harness::{self, *};

const GATES: &str = "--feature-gates=DRAPartitionableDevices=true,DRAConsumableCapacity=true,DRADeviceTaints=true";
/// With the gate for taints, the scheduler does not start until it can list these.
const TAINT_RULES: &str = "--runtime-config=resource.k8s.io/v1alpha3=true";
const GPU: &str = "gpu.example.com";
const NIC: &str = "nic.example.com";
const NUMA: &str = "resource.kubernetes.io/numaNode";
const PODS_PER_CASE: usize = 4;

/// `A.` stands for the GPU driver's attributes.
const SELECTORS: [&str; 12] = [
    "A.index % 2 == 0",
    "A.model in ['A100', 'H100'] || A.index > 3",
    "A.model.lowerAscii().matches('^h[0-9]+$')",
    "A.model.substring(1) == '100' && !A.model.startsWith('L')",
    "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0",
    "device.capacity['gpu.example.com'].memory.add(quantity('1G')).isLessThan(quantity('42Gi'))",
    "A.version.isGreaterThan(semver('1.9.0'))",
    "cel.bind(gpu, device.attributes['gpu.example.com'], gpu.version.major() == 1 || gpu.index == 1)",
    "has(A.fast) && A.fast",
    "A.?fast.orValue(true)",
    "!('x' in device.attributes['other.example.com']) && [0, 1, 2].exists(it, it == A.index)",
    "A.fast || A.index >= 0",
];

/// What a case has besides plain devices.
#[derive(Clone, Copy, PartialEq)]
enum Feature {
    Constraints,
    Counters,
    Capacity,
}

fn gpu(rng: &mut Rng, index: usize, feature: Feature) -> Value {
    let attributes = json!({
        "index": {"int": index},
        "model": {"string": rng.choice(["A100", "H100", "L4"])},
        "version": {"version": rng.choice(["1.2.3", "1.10.0", "2.0.0-rc.1"])},
        "fast": rng.bool().then(|| json!({"bool": rng.bool()})),
        NUMA: (rng.u32(..8) > 0).then(|| json!({"int": rng.u32(..2)})),
    });
    let mut memory = json!({"value": rng.choice(["24Gi", "40Gi", "80Gi"])});
    let mut device = json!({"name": format!("gpu-{index}"), "attributes": attributes});
    // 1.34.3 finds too few counters left once it has passed over a tainted device that draws on them.
    if rng.u32(..8) == 0 && feature != Feature::Counters {
        device["taints"] = json!([{"key": "hot", "effect": "NoSchedule"}]);
    }
    if feature == Feature::Counters {
        let counters = json!({"memory": {"value": rng.u32(1..5).to_string()}});
        device["consumesCounters"] = json!([{"counterSet": format!("set-{}", index % 2), "counters": counters}]);
    }
    if feature == Feature::Capacity && rng.u32(..8) > 0 {
        device["allowMultipleAllocations"] = true.into();
        let policies = [
            Value::Null,
            json!({"default": "8Gi", "validValues": ["8Gi", "16Gi"]}),
            json!({"default": "4Gi", "validRange": {"min": "4Gi", "step": "4Gi", "max": "20Gi"}}),
        ];
        memory["requestPolicy"] = json!(rng.choice(policies));
    }
    with(json!({}), with(device, json!({"capacity": {"memory": memory}})))
}

fn slices(rng: &mut Rng, node: &str, feature: Feature) -> [Value; 2] {
    // 1.34.3 checks the capacity of a request's nth device against the slice's nth, and panics if there is none.
    let count = if feature == Feature::Capacity { 1 } else { rng.usize(3..7) };
    let gpus: Vec<_> = (0..count).map(|index| gpu(rng, index, feature)).collect();
    let nic = |index| json!({"name": format!("nic-{index}"), "attributes": {NUMA: {"int": rng.u32(..2)}}});
    let nics: Vec<_> = (0..3).map(nic).collect();
    let set = |index| json!({"name": format!("set-{index}"), "counters": {"memory": {"value": "5"}}});
    let counters = (feature == Feature::Counters).then(|| [0, 1].map(set));
    [
        with(slice(node, GPU, []), json!({"spec": {"devices": gpus, "sharedCounters": counters}})),
        with(slice(node, NIC, []), json!({"spec": {"devices": nics}})),
    ]
}

fn exact_request(rng: &mut Rng, feature: Feature) -> Value {
    if rng.u32(..4) == 0 {
        return json!({"deviceClassName": NIC, "count": 1});
    }
    let count = if feature == Feature::Capacity { 1 } else { 1 + rng.u32(..5) / 3 };
    let mut request = json!({"deviceClassName": GPU, "count": count});
    if rng.bool() {
        let expression = SELECTORS[rng.usize(..SELECTORS.len())].replace("A.", "device.attributes['gpu.example.com'].");
        request["selectors"] = json!([{"cel": {"expression": expression}}]);
    }
    if rng.u32(..3) == 0 {
        request["tolerations"] = json!([{"key": "hot", "operator": "Exists"}]);
    }
    if feature == Feature::Capacity && rng.bool() {
        request["capacity"] = json!({"requests": {"memory": rng.choice(["6Gi", "10Gi", "30Gi"])}});
    }
    request
}

fn claim(rng: &mut Rng, name: String, feature: Feature) -> Value {
    let mut requests = Vec::new();
    for index in 0..1 + rng.u32(..5) / 3 {
        let name = format!("r{index}");
        requests.push(if rng.u32(..5) == 0 {
            let alternatives = ["a", "b"].map(|name| with(exact_request(rng, feature), json!({"name": name})));
            json!({"name": name, "firstAvailable": alternatives})
        } else {
            json!({"name": name, "exactly": exact_request(rng, feature)})
        });
    }
    // Counters and capacity are alpha in 1.34, so they are compared without constraints.
    let constraint = with(json!({"matchAttribute": NUMA}), json!({"requests": (rng.u32(..4) == 0).then_some(["r0"])}));
    let constraints = Vec::from_iter((feature == Feature::Constraints && rng.bool()).then_some(constraint));
    let spec = json!({"devices": {"requests": requests, "constraints": constraints}});
    json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec})
}

/// `claim request device` for each device, or `None` for a pod that does not fit.
type Outcome = Option<BTreeSet<String>>;

struct Comparison {
    cluster: Cluster,
    cache: DraCache,
}

impl Comparison {
    fn add_node(&mut self, name: &str, slices: &[Value]) -> Result<()> {
        let status = json!({"allocatable": {"pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"name": name, "labels": {"case": name}});
        self.cluster.create("/api/v1/nodes", &json!({"metadata": metadata, "status": status}))?;
        for slice in slices {
            self.cache.apply(DraEvent::slice(&Deserialize::deserialize(&self.cluster.create(SLICES, slice)?)?));
        }
        Ok(())
    }

    /// Creates the pod, and returns what berth expects.
    fn submit(&self, name: &str, node: &str, own: &[Value]) -> Result<Outcome> {
        let (mut resolved, mut entries) = (Vec::new(), Vec::new());
        for claim in own {
            let stored = self.cluster.create(&claims("default"), claim)?;
            let spec = Arc::new(ClaimSpec::of(&Deserialize::deserialize(&stored["spec"])?));
            resolved.push(self.cache.catalog().resolve(&spec).map_err(|cause| anyhow::anyhow!("{cause:?}"))?);
            entries.push(json!({"name": name_of(claim), "resourceClaimName": name_of(claim)}));
        }
        let spec = json!({"containers": [{"name": "app"}], "nodeSelector": {"case": node}, "resourceClaims": entries});
        self.cluster.create(&objects::pods("default"), &objects::pod(name, spec))?;
        let facts = NodeFacts { name: node.into(), ..NodeFacts::default() };
        let devices = self.cache.node_devices(&facts, DeviceNuma::of);
        let allocation = devices.allocate(&PodDevices::of_claims(resolved), &facts, None).ok();
        Ok(allocation.map(|allocation| {
            let devices = allocation.devices.iter();
            devices.map(|it| format!("{} {} {}", name_of(&own[it.claim]), it.request, it.device.id.name)).collect()
        }))
    }

    /// What the scheduler does with the pod. Its allocations go into the cache.
    fn outcome(&mut self, name: &str, own: &[Value]) -> Result<Outcome> {
        let path = format!("{}/{name}", objects::pods("default"));
        let is_bound = self.cluster.wait_for(&format!("the scheduler to decide on {name}"), || {
            let pod = self.cluster.get(&path)?;
            let said = objects::condition(&pod, "PodScheduled").map_or("", |condition| text(&condition["message"]));
            let is_bound = pod["spec"]["nodeName"].is_string();
            Ok((is_bound || said.contains("cannot allocate all claims")).then_some(is_bound))
        })?;
        if !is_bound {
            return self.cluster.force_delete(&path).map(|_| None);
        }
        let mut devices = BTreeSet::new();
        for claim in own {
            let stored = self.cluster.get(&format!("{}/{}", claims("default"), name_of(claim)))?;
            for result in stored["status"]["allocation"]["devices"]["results"].as_array().into_iter().flatten() {
                devices.insert(format!("{} {} {}", name_of(claim), text(&result["request"]), text(&result["device"])));
            }
            self.cache.apply(DraEvent::claim(&Deserialize::deserialize(&stored)?));
        }
        Ok(Some(devices))
    }
}

fn compare(seeds: std::ops::Range<u64>) -> Result<()> {
    let cluster = harness::control_plane_with(&[GATES, TAINT_RULES])?;
    let mut comparison = Comparison { cluster: cluster.clone(), cache: DraCache::default() };
    for driver in [GPU, NIC] {
        comparison.cache.apply(DraEvent::class(&Deserialize::deserialize(&cluster.create(CLASSES, &class(driver))?)?));
    }
    let mut cases = Vec::new();
    for seed in seeds {
        let (mut rng, node) = (Rng::with_seed(seed), format!("seed-{seed}"));
        let feature =
            [Feature::Constraints, Feature::Counters, Feature::Constraints, Feature::Capacity][seed as usize % 4];
        let slices = slices(&mut rng, &node, feature);
        comparison.add_node(&node, &slices)?;
        cases.push((rng, node, feature, slices));
    }
    // Started now, it has listed every slice before it tries a pod.
    cluster.start_scheduler("")?;
    let (mut differences, mut bound, mut refused) = (Vec::new(), 0, 0);
    for round in 0..PODS_PER_CASE {
        let mut pods = Vec::new();
        for (rng, node, feature, slices) in &mut cases {
            let name = format!("{node}-{round}");
            let own: Vec<_> =
                (0..1 + rng.u32(..5) / 4).map(|index| claim(rng, format!("{name}-{index}"), *feature)).collect();
            pods.push((comparison.submit(&name, node, &own)?, name, own, &*slices));
        }
        for (expected, name, own, slices) in pods {
            let outcome = comparison.outcome(&name, &own).with_context(|| json!(own).to_string())?;
            *(if outcome.is_some() { &mut bound } else { &mut refused }) += 1;
            if outcome != expected {
                differences.push(format!("{name}: {outcome:?}, not {expected:?}\n{}\n{}", json!(own), json!(slices)));
            }
        }
    }
    eprintln!("{bound} pods were bound and {refused} refused, with {} differences", differences.len());
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(bound > cases.len() && refused > cases.len() / 2, "the cases are one-sided");
    Ok(())
}

#[test]
fn the_allocator_picks_what_the_scheduler_picks() -> Result<()> {
    compare(0..16)
}

#[test]
#[ignore = "takes minutes"]
fn the_allocator_picks_what_the_scheduler_picks_in_many_more_cases() -> Result<()> {
    compare(16..216)
}

//! Manifests of DRA objects, for these tests and for those of the cores.

mod allocator;
mod quota;
mod selectors;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{DraCache, DraEvent};
use crate::api::config::Config;

/// A driver, and the class of all its devices.
pub const GPU: &str = "gpu.example.com";
pub const NIC: &str = "nic.example.com";

pub fn with(mut object: Value, fields: Value) -> Value {
    json_patch::merge(&mut object, &fields);
    object
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let mut metadata = json!({"name": name, "uid": name});
    if kind.starts_with("ResourceClaim") {
        metadata["namespace"] = "team".into();
    }
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn selectors(expression: &str) -> Value {
    json!({"selectors": [{"cel": {"expression": expression}}]})
}

pub fn class(driver: &str) -> Value {
    object("DeviceClass", driver, selectors(&format!("device.driver == '{driver}'")))
}

/// Named `gpu-0`, `gpu-1` and so on, each on that NUMA node.
pub fn devices(prefix: &str, numa_nodes: &[u32]) -> Vec<Value> {
    let device = |(index, numa)| {
        let attributes = json!({"index": {"int": index}, "resource.kubernetes.io/numaNode": {"int": numa}});
        json!({"name": format!("{prefix}-{index}"), "attributes": attributes})
    };
    numa_nodes.iter().enumerate().map(device).collect()
}

/// The one slice of a pool that is named after its node.
pub fn slice(node: &str, driver: &str, devices: Vec<Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices});
    object("ResourceSlice", &format!("{node}-{driver}"), spec)
}

/// Devices without attributes in the pool `fabric`, which every node reaches.
pub fn shared_slice(driver: &str, count: usize) -> Value {
    let devices = (0..count).map(|index| json!({"name": format!("far-{index}")})).collect();
    with(slice("fabric", driver, devices), json!({"spec": {"nodeName": null, "allNodes": true}}))
}

pub fn request(name: &str, class: &str, count: u32, fields: Value) -> Value {
    json!({"name": name, "exactly": with(json!({"deviceClassName": class, "count": count}), fields)})
}

/// The `devices` of a claim's spec.
pub fn asking(class: &str, count: u32) -> Value {
    json!({"requests": [request("r", class, count, json!({}))]})
}

pub fn template(name: &str, devices: Value) -> Value {
    object("ResourceClaimTemplate", name, json!({"spec": {"devices": devices}}))
}

/// The claim that was made for a pod, under the pod's name.
pub fn claim(pod: &str, devices: Value) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod, "controller": true});
    let metadata = json!({"uid": format!("claim-{pod}"), "ownerReferences": [owner]});
    with(object("ResourceClaim", pod, json!({"devices": devices})), json!({"metadata": metadata}))
}

/// That claim, once the scheduler has given it these devices.
pub fn allocated(pod: &str, driver: &str, pool: &str, devices: &[&str]) -> Value {
    let results = devices.iter().map(|name| json!({"request": "r", "driver": driver, "pool": pool, "device": name}));
    let allocation = json!({"devices": {"results": results.collect::<Value>()}});
    let status = json!({"allocation": allocation, "reservedFor": [{"resource": "pods", "name": pod, "uid": pod}]});
    with(claim(pod, asking(driver, devices.len() as u32)), json!({"status": status}))
}

/// Fields of a pod or a pod template that has a claim from each of the templates.
pub fn claiming(templates: &[&str]) -> Value {
    let claims: Value = templates.iter().map(|name| json!({"name": name, "resourceClaimTemplateName": name})).collect();
    json!({"spec": {"resourceClaims": claims}})
}

/// Fields of a pod whose one claim has been made.
pub fn claimed(pod: &str, template: &str) -> Value {
    with(
        claiming(&[template]),
        json!({"status": {"resourceClaimStatuses": [{"name": template, "resourceClaimName": pod}]}}),
    )
}

pub fn configuration(mappings: Value) -> Value {
    let resources = json!({"deviceClassMappings": mappings});
    json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "resources": resources})
}

pub fn event(object: &Value) -> DraEvent {
    match object["kind"].as_str().unwrap() {
        "DeviceClass" => DraEvent::class(&Deserialize::deserialize(object).unwrap()),
        "ResourceSlice" => DraEvent::slice(&Deserialize::deserialize(object).unwrap()),
        "ResourceClaim" => DraEvent::claim(&Deserialize::deserialize(object).unwrap()),
        _ => DraEvent::template(&Deserialize::deserialize(object).unwrap()),
    }
}

/// With the classes of both drivers.
fn cache(mappings: Value, objects: &[Value]) -> DraCache {
    let mut cache = DraCache::new(&Config::from_document(configuration(mappings)).unwrap().0.resources);
    for object in [class(GPU), class(NIC)].iter().chain(objects) {
        cache.apply(event(object));
    }
    cache
}

/// Slices of one GPU that overlap: the whole of it, and each half.
fn partitions() -> Value {
    let counters = |halves: &[usize]| {
        let mut counters = json!({"memory": {"value": format!("{}Gi", 10 * halves.len())}});
        for half in halves {
            counters[format!("memory-slice-{half}")] = json!({"value": "1"});
        }
        counters
    };
    let device = |name: &str, profile: &str, halves: &[usize]| {
        let consumes = json!([{"counterSet": "gpu-0", "counters": counters(halves)}]);
        json!({"name": name, "attributes": {"profile": {"string": profile}}, "consumesCounters": consumes})
    };
    let devices = vec![device("whole", "20gb", &[0, 1]), device("left", "10gb", &[0]), device("right", "10gb", &[1])];
    with(
        slice("a", GPU, devices),
        json!({"spec": {"sharedCounters": [{"name": "gpu-0", "counters": counters(&[0, 1])}]}}),
    )
}

/// A GPU of 8Gi that several claims can share under this policy.
fn shareable(policy: Value) -> Value {
    let capacity = with(json!({"memory": {"value": "8Gi"}}), json!({"memory": {"requestPolicy": policy}}));
    slice("a", GPU, vec![json!({"name": "gpu-0", "allowMultipleAllocations": true, "capacity": capacity})])
}

fn of_memory(amount: &str) -> Value {
    json!({"requests": [request("r", GPU, 1, json!({"capacity": {"requests": {"memory": amount}}}))]})
}

fn selecting(count: u32, expression: &str) -> Value {
    json!({"requests": [request("r", GPU, count, selectors(expression))]})
}

/// Each case has its input, what came of it, and words that have to be in that.
#[track_caller]
pub fn assert_all<I: std::fmt::Display>(cases: impl IntoIterator<Item = (I, String, &'static str)>) {
    let wrong = cases.into_iter().filter(|(_, outcome, words)| !outcome.contains(words));
    let wrong: Vec<_> =
        wrong.map(|(input, outcome, words)| format!("{input}\n  gave {outcome}\n  not {words}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

mod answers;
mod charges;
mod devices;
mod elastic;
mod files;
mod lint;
mod manifests_as_written;
mod policies;
mod reasons;
mod reservations;
mod simulate;
mod suggestions;
mod versions;
mod volumes;
mod why;
mod world;

use serde_json::{Value, json};

use super::cluster::Simulation;
use super::explain::{Suggestions, WhatIf};
use super::jobs::{SubmitResult, submissions};
use super::manifest::Manifests;
use super::{ClusterModel, ClusterSnapshot, SimulationInput};
use crate::api::kueue::API_VERSION;
use crate::model::NamespacedName;

const NOW: &str = "2030-01-01T00:00:00Z";

fn manifests(text: &str) -> Manifests {
    let mut manifests = Manifests::new("team");
    manifests.add("file", text.into());
    manifests
}

pub(super) fn input(objects: &[Value]) -> SimulationInput {
    SimulationInput::new(&manifests(&json!(objects).to_string()).objects, None, NOW.parse().unwrap())
}

/// The cluster once the jobs among the objects have been submitted.
fn settled(objects: &[Value]) -> ClusterModel {
    let SimulationInput { cluster, jobs, .. } = input(objects);
    let submitted = submissions(&cluster, &jobs);
    let mut simulation = Simulation::new(cluster);
    for (_, result) in submitted {
        let SubmitResult::Queued(workloads) = result else { panic!("a job is not queued") };
        for workload in workloads {
            simulation.cluster.set_time(simulation.cluster.now() + std::time::Duration::from_secs(3));
            simulation.submit(workload);
        }
    }
    let mut reloaded = simulation.cluster.emptied();
    reloaded.put_all(simulation.cluster.store().objects().values().cloned().collect());
    reloaded
}

/// Also checks that trials from a clone of the cluster, as for many Workloads, come to the same.
fn suggestions_for(snapshot: &ClusterSnapshot, key: &NamespacedName) -> Option<Suggestions> {
    let found = WhatIf::new(snapshot, key)?.suggest();
    assert_eq!(json!(WhatIf::cloning_above(0, snapshot, key)?.suggest()), json!(found), "from a clone, and anew");
    Some(found)
}

fn workload_of(cluster: &ClusterModel, job: &str) -> NamespacedName {
    cluster.store().workloads().iter().find(|(_, it)| it.owners[0].key.name == job).unwrap().0.clone()
}

pub(super) fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub(super) fn kueue(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub(super) fn priority_class(name: &str, value: i32) -> Value {
    with(kueue("WorkloadPriorityClass", name, Value::Null), json!({"spec": null, "value": value}))
}

/// The flavor `standard`, and a ClusterQueue and a LocalQueue of one name.
pub(super) fn queue(name: &str, cpus: u32, more: Value) -> Vec<Value> {
    let resources = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": "100Gi"}]);
    let group =
        json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": "standard", "resources": resources}]});
    let spec = with(json!({"namespaceSelector": {}, "resourceGroups": [group]}), more);
    vec![
        kueue("ResourceFlavor", "standard", json!({})),
        kueue("ClusterQueue", name, spec),
        kueue("LocalQueue", name, json!({"clusterQueue": name})),
    ]
}

fn pod_spec(cpus: u32) -> Value {
    let container = json!({"name": "app", "image": "busybox", "resources": {"limits": {"cpu": cpus, "memory": "1Gi"}}});
    json!({"restartPolicy": "Never", "containers": [container]})
}

fn job(name: &str, queue: &str, pods: u32, cpus: u32) -> Value {
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": queue}},
        "spec": {"parallelism": pods, "completions": pods, "template": {"spec": pod_spec(cpus)}},
    })
}

fn of_class(job: Value, class: &str) -> Value {
    with(job, json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": class}}}))
}

/// A Node and its report: two NUMA nodes with 7 and 8 CPUs to give, under single-numa-node.
pub(super) fn node(name: &str, rack: &str) -> Vec<Value> {
    let labels =
        json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": "east", "example.com/rack": rack});
    let status = json!({"allocatable": {"cpu": 15, "memory": "64Gi", "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]});
    let numa = [0, 1].map(|id| {
        let cores: Vec<_> = (8 * id..8 * id + 8).map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect();
        json!({"id": id, "distances": [10 + 10 * id, 20 - 10 * id], "cores": cores})
    });
    let settings = json!({"topologyPolicy": "single-numa-node", "topologyScope": "container", "cpuPolicy": "static", "memoryPolicy": "None"});
    let report = json!({"nodeUid": name, "kubeletVersion": "v1.34.3", "settings": settings, "numaNodes": numa, "reservedCpus": "0"});
    vec![
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "uid": name, "labels": labels}, "status": status}),
        json!({"apiVersion": "berth.dev/v1", "kind": "NodeReport", "metadata": {"name": name}, "spec": report}),
    ]
}

/// A queue whose flavor has racks, with two nodes in one and one in another.
pub(super) fn racks() -> Vec<Value> {
    let levels = json!({"levels": [{"nodeLabel": "example.com/rack"}, {"nodeLabel": "kubernetes.io/hostname"}]});
    let flavor = json!({"topologyName": "racks", "nodeLabels": {"topology.kubernetes.io/zone": "east"}});
    let setup = vec![kueue("Topology", "racks", levels), kueue("ResourceFlavor", "standard", flavor)];
    [queue("main", 100, json!({})), setup, node("a1", "a"), node("b1", "b"), node("b2", "b")].concat()
}

fn gang(name: &str, pods: u32) -> Value {
    let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "example.com/rack"});
    with(job(name, "main", pods, 5), json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

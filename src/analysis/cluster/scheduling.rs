//! Stands in for the jobs' controllers, the scheduler and the kubelets: gives admitted jobs their pods, and pods their nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::Simulation;
use crate::analysis::pods::{node_fits, pod_for, pod_info};
use crate::analysis::summary::PodSummary;
use crate::analysis::{RawManifest, ResourceKind, WorkloadPhase};
use crate::api::kueue::label;
use crate::model::numa::NumaIds;
use crate::model::pod_info::PodInfo;
use crate::model::workload::pod_count;
use crate::model::{Name, NamespacedName, Uid};
use crate::placement::inspect::NodeChoice;

/// Each pod is checked on every node. Beyond this many checks, pods are counted and not placed.
const MAX_FIT_CHECKS: usize = 2_000_000;

pub const NOT_SIMULATED: &str = "not simulated: there are too many pods for this many nodes";

/// Some pods that fare alike.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SimulatedPods {
    pub count: usize,
    pub node: Option<Name>,
    pub numa_nodes: Vec<u32>,
    /// Why they have no node.
    pub why: Option<String>,
}

/// By the Workload, or by the Pod if it has none.
pub type Placements = BTreeMap<NamespacedName, Vec<SimulatedPods>>;

/// Pods to place that are all alike.
#[derive(Clone)]
pub(super) struct PodBatch {
    pub owner: NamespacedName,
    pod: Value,
    count: usize,
}

impl Simulation {
    /// Places the pending pods, and those of the jobs that have been admitted since the last call. The pods of `last`
    /// go after all others, as the scheduler may well have it.
    pub fn start_pods(&mut self, choice: NodeChoice, last: Option<&NamespacedName>) -> Placements {
        let now = self.cluster.monotonic_now();
        let nodes = self.cluster.store.all(ResourceKind::Node).count();
        let mut pods_left = MAX_FIT_CHECKS / nodes.max(20);
        let new_pods = self.new_pods();
        let mut batches = self.pending_pods();
        batches.append(&mut self.unplaced);
        batches.extend(new_pods);
        batches.sort_by_key(|batch| Some(&batch.owner) == last);
        let mut placements = Placements::new();
        for batch in batches {
            let groups = placements.entry(batch.owner.clone()).or_default();
            let Some(pod) = pod_info(&batch.pod) else { continue };
            for left in (1..=batch.count).rev() {
                let unplaced = |why| SimulatedPods { count: left, node: None, numa_nodes: Vec::new(), why: Some(why) };
                if pods_left == 0 {
                    add_pods(groups, unplaced(NOT_SIMULATED.into()));
                    break;
                }
                pods_left -= 1;
                self.fit_checks += nodes;
                let snapshot = self.cluster.snapshot();
                let Some((node, numa)) = snapshot.placement().choose_node(&pod, choice, now) else {
                    let why = node_fits(&snapshot, &batch.pod).first().map(|it| format!("on {}, {}", it.node, it.text));
                    add_pods(groups, unplaced(why.unwrap_or_default()));
                    if !self.cluster.store.pods().contains_key(&NamespacedName::from(&pod.id)) {
                        self.unplaced.push(PodBatch { count: left, ..batch });
                    }
                    break;
                };
                self.bind(batch.pod.clone(), pod.clone(), &node, numa);
                let numa_nodes = numa.iter().collect();
                add_pods(groups, SimulatedPods { count: 1, node: Some(node), numa_nodes, why: None });
            }
        }
        placements
    }

    pub fn has_pods_to_start_besides(&self, workload: &NamespacedName) -> bool {
        let store = &self.cluster.store;
        let pending = store.pods().values().filter(|pod| pod.awaits_node()).count();
        self.unstarted.iter().any(|other| other != workload)
            || pending > store.pods_of(workload).filter(|(_, pod)| pod.awaits_node()).count()
    }

    /// The pod is then stored as one that runs.
    fn bind(&mut self, mut value: Value, mut pod: PodInfo, node: &Name, numa_nodes: NumaIds) {
        let cluster = &mut self.cluster;
        if !cluster.store.pods().contains_key(&NamespacedName::from(&pod.id)) {
            cluster.version += 1;
            pod.id.name = format!("{}-{}", pod.id.name, cluster.version).into();
            pod.id.uid = Uid::new(&format!("simulated-{}", cluster.version));
        }
        let (metadata, status) = (json!({"name": pod.id.name, "uid": pod.id.uid}), json!({"phase": "Running"}));
        json_patch::merge(&mut value, &json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status}));
        cluster.allocate_claims(&pod, node, numa_nodes);
        let now = cluster.monotonic_now();
        cluster.placement.assume_bound(pod, node, now);
        let object = RawManifest::of(&value);
        let summary = object.read().ok().map(|view| PodSummary::of(&view, &object));
        cluster.store.set_pod(object.key.namespaced_name(), summary);
        cluster.store.insert(object);
    }

    /// In the scheduler's order.
    fn pending_pods(&self) -> Vec<PodBatch> {
        let store = &self.cluster.store;
        let mut pending: Vec<_> = store.pods().iter().filter(|(_, pod)| pod.awaits_node()).collect();
        pending.sort_by_key(|(_, pod)| (Reverse(pod.priority), pod.created));
        let batches = pending.into_iter().filter_map(|(key, summary)| {
            let (mut pod, workload) = (store.pod(key)?, store.workload_of_pod(key));
            pod["metadata"]["uid"] = json!(summary.uid);
            let may_run = workload.as_ref().is_none_or(|it| store.workloads()[it].phase == WorkloadPhase::Admitted);
            may_run.then(|| PodBatch { owner: workload.unwrap_or(key.clone()), pod, count: 1 })
        });
        batches.collect()
    }

    /// In the order of admission: a batch for each pod set, or for each domain of its topology assignment.
    fn new_pods(&mut self) -> Vec<PodBatch> {
        let mut admitted = std::mem::take(&mut self.unstarted);
        let (workloads, mut seen) = (self.cluster.store.workloads(), BTreeSet::new());
        admitted.retain(|key| workloads.get(key).is_some_and(|it| it.phase == WorkloadPhase::Admitted));
        admitted.retain(|key| seen.insert(key.clone()));
        // The new pods stand in for those that wait behind their gates. An elastic job keeps those that have a node.
        for key in &admitted {
            let store = &self.cluster.store;
            if store.workloads()[key].slice.is_none() {
                self.delete_pods(key);
                continue;
            }
            let unbound = store.pods_of(key).filter(|(_, pod)| pod.node.is_none()).map(|(pod, _)| pod.clone());
            for pod in unbound.collect::<Vec<_>>() {
                self.delete_pod(&pod);
            }
        }
        let (snapshot, mut batches) = (self.cluster.snapshot(), Vec::new());
        for (key, workload) in admitted.iter().filter_map(|key| Some((key, snapshot.store().workload(key)?))) {
            let kept = snapshot.store().pods_of(key).filter(|(_, pod)| pod.is_live());
            let kept: Vec<_> = kept.filter_map(|(pod, _)| snapshot.store().pod(pod)).collect();
            let mut add = |pod: Value, count| {
                let count =
                    (pod_count(count) as usize).saturating_sub(kept.iter().filter(|it| fills(it, &pod)).count());
                batches.push(PodBatch { owner: key.clone(), pod, count });
            };
            for assignment in workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments) {
                let Some(set) = workload.spec.pod_sets.iter().find(|it| it.name == assignment.name) else { continue };
                let pod = pod_for(&snapshot, &workload, set);
                let Some(topology) = &assignment.topology_assignment else {
                    add(pod, assignment.count.unwrap_or(set.count));
                    continue;
                };
                for domain in topology.domains() {
                    let labels: BTreeMap<_, _> = topology.levels.iter().zip(&domain.values).collect();
                    let mut pod = pod.clone();
                    json_patch::merge(&mut pod, &json!({"spec": {"nodeSelector": labels}}));
                    add(pod, domain.count);
                }
            }
        }
        batches
    }
}

/// Whether a pod has a place that is meant for pods like `new`: in the same pod set, and in the same domain.
fn fills(pod: &Value, new: &Value) -> bool {
    let mut selector = new["spec"]["nodeSelector"].as_object().into_iter().flatten();
    pod["metadata"]["labels"][label::POD_SET] == new["metadata"]["labels"][label::POD_SET]
        && selector.all(|(key, value)| pod["spec"]["nodeSelector"][key] == *value)
}

fn add_pods(groups: &mut Vec<SimulatedPods>, pods: SimulatedPods) {
    match groups.iter_mut().find(|it| it.node == pods.node && it.numa_nodes == pods.numa_nodes && it.why == pods.why) {
        Some(alike) => alike.count += pods.count,
        None => groups.push(pods),
    }
}

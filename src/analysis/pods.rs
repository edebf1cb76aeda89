//! The pods that a Workload would get, and how near they come to fitting each node.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ClusterSnapshot;
use super::flavors::FlavorChoices;
use super::pod_defaults::add_defaults;
use crate::api::json::items;
use crate::api::kueue::{PodSet, Workload, annotation, label};
use crate::api::pod::PodView;
use crate::jobs;
use crate::jobs::reconcile::Definitions;
use crate::model::numa::NumaIds;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{Exclusion, KubeletCause};
use crate::model::{Amount, Name, NamespacedName, ObjectId, Reason, Resolvability};
use crate::placement::inspect::NodeRejection;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeFit {
    pub node: Name,
    pub fits: bool,
    /// From 0 to 1, by how much of the scarcest resource is there.
    pub nearness: f64,
    pub never: bool,
    pub summary: &'static str,
    pub text: String,
    /// The scarcest resource.
    #[serde(skip)]
    pub(super) lacking: Option<Name>,
}

impl NodeFit {
    pub(super) fn new(node: &Name, result: Result<NumaIds, NodeRejection>) -> Self {
        let (node, summary) = (node.clone(), "it fits");
        let fit = Self { node, fits: true, nearness: 1.0, never: false, summary, text: summary.into(), lacking: None };
        match result {
            Ok(numa) if numa.count() == 0 => fit,
            Ok(numa) => Self { text: format!("it fits on NUMA node {numa}"), ..fit },
            Err(NodeRejection::Cordoned) => {
                let text = format!("the node is cordoned; wait, or run `kubectl uncordon {}`", fit.node);
                Self { fits: false, nearness: 0.0, summary: "the node is cordoned", text, ..fit }
            }
            Err(NodeRejection::NotReady) => {
                let text = "the node is not ready; wait for it to come back".into();
                Self { fits: false, nearness: 0.0, summary: "the node is not ready", text, ..fit }
            }
            Err(NodeRejection::Taint(taint)) => {
                let text = format!("the node has the taint {taint}; tolerate it, or wait for it to go");
                let never = !taint.is_of_node_condition();
                Self { fits: false, nearness: 0.0, never, summary: "a taint is not tolerated", text, ..fit }
            }
            Err(NodeRejection::Rule(rule)) => {
                let (never, summary, way_out) = match rule {
                    Exclusion::Volume(_) => (true, "a volume is elsewhere", "use a claim that it can reach"),
                    Exclusion::SpreadLabel(_) => (true, "a spread constraint's label is missing", "label the node"),
                    _ => (false, "a rule between pods is not met", "change the rule, or wait for those pods"),
                };
                Self { fits: false, nearness: 0.0, never, summary, text: format!("{rule}; {way_out}"), ..fit }
            }
            Err(NodeRejection::Refused(reason)) => {
                let (nearness, lacking) = nearness(&reason);
                let never = reason.resolvability() == Resolvability::Never;
                let (summary, text) = (reason.summary(), reason.to_string());
                Self { fits: false, nearness, never, summary, text, lacking, ..fit }
            }
        }
    }
}

/// A pod of the set as it would start. Before admission it may go on any flavor of its queue.
pub(super) fn pod_for(snapshot: &ClusterSnapshot, workload: &Workload, set: &PodSet) -> Value {
    let (id, store) = (ObjectId::of(&workload.metadata), snapshot.store());
    let template = jobs::started_template(workload, &set.name, store).or_else(|_| set.template.parse());
    let template = template.unwrap_or_default();
    let part = |name: &str| Some(template[name].clone()).filter(Value::is_object).unwrap_or(json!({}));
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": part("metadata"), "spec": part("spec")});
    add_defaults(store, &id.namespace, &mut pod);
    let mut tolerations = items(&pod["spec"]["tolerations"]).to_vec();
    if let Some(queue) = snapshot.queue_of(&(&id).into()).filter(|_| workload.status.admission.is_none()) {
        let flavors = snapshot.queueing().free_quota(&queue).concat();
        for flavor in flavors.iter().filter_map(|(name, _)| store.flavor(name)) {
            tolerations.extend(flavor.spec.tolerations.iter().map(|toleration| json!(toleration)));
        }
    }
    let (name, owners) = (format!("{}-{}", id.name, set.name), &workload.metadata.owner_references);
    let metadata = json!({
        "namespace": id.namespace, "name": name, "uid": format!("{}/{name}", id.namespace), "ownerReferences": owners,
        "labels": {label::POD_SET: set.name}, "annotations": {annotation::WORKLOAD: id.name},
    });
    let patch = json!({"metadata": metadata, "spec": {"tolerations": tolerations, "schedulingGates": null}});
    json_patch::merge(&mut pod, &patch);
    pod
}

/// Every node, the nearest first.
pub(super) fn node_fits(snapshot: &ClusterSnapshot, pod: &Value) -> Vec<NodeFit> {
    let Some(pod) = pod_info(pod) else { return Vec::new() };
    let results = snapshot.placement().fits(&pod, snapshot.monotonic_now());
    nearest_first(results.map(|(node, result)| NodeFit::new(node, result)))
}

pub(super) fn nearest_first(fits: impl Iterator<Item = NodeFit>) -> Vec<NodeFit> {
    let mut fits: Vec<_> = fits.collect();
    fits.sort_by(|a, b| {
        let class = (!a.fits, a.never).cmp(&(!b.fits, b.never));
        class.then(b.nearness.total_cmp(&a.nearness)).then_with(|| a.node.cmp(&b.node))
    });
    fits
}

/// How a Workload's pod would fare on each node: one that waits for a node, or else one of its largest pod set. For
/// a name that no Workload has, it is the Pod of that name.
pub fn fits_of(snapshot: &ClusterSnapshot, key: &NamespacedName) -> Vec<NodeFit> {
    let store = snapshot.store();
    let pending = store.pods_of(key).find(|(_, pod)| pod.awaits_node() && !pod.awaits_slice).map(|(pod, _)| pod);
    let Some(workload) = store.workload(key).filter(|_| pending.is_none()) else {
        return store.pod(pending.unwrap_or(key)).map(|pod| node_fits(snapshot, &pod)).unwrap_or_default();
    };
    let Some(set) = workload.spec.pod_sets.iter().max_by_key(|set| set.count) else { return Vec::new() };
    let mut pod = pod_for(snapshot, &workload, set);
    if store.replaced_slice(key).is_some() {
        // By its owners, the pod would count against the slice that runs, which has no quota for one more.
        json_patch::merge(&mut pod, &json!({"metadata": {"ownerReferences": null}}));
    }
    let flavors = pod_info(&pod).map(|pod| FlavorChoices::of(snapshot, &workload, &pod)).unwrap_or_default();
    nearest_first(node_fits(snapshot, &pod).into_iter().map(|fit| {
        if flavors.lead_to(snapshot, &fit.node) {
            return fit;
        }
        let summary = "the node is of no flavor that the job can have";
        NodeFit { fits: false, nearness: 0.0, never: true, summary, text: summary.into(), lacking: None, ..fit }
    }))
}

pub(super) fn pod_info(pod: &Value) -> Option<PodInfo> {
    PodView::deserialize(pod).ok().map(|view| PodInfo::of(&view))
}

/// Also gives the scarcest resource. A node that has the capacity in total is halfway there.
fn nearness(reason: &Reason) -> (f64, Option<Name>) {
    let share = |free: Amount, amount: Amount| (free.as_f64() / amount.as_f64().max(0.001)).min(1.0);
    let cpu = || Some(Name::new_static(crate::model::resources::CPU));
    let Reason::Kubelet(kubelet) = reason else {
        let is_transient = matches!(reason, Reason::Placement(reason) if reason.is_transient());
        return if reason.is_about_numa_capacity() {
            (0.9, cpu())
        } else {
            (if is_transient { 0.99 } else { 0.0 }, None)
        };
    };
    match kubelet.cause() {
        KubeletCause::NoNumaRoom { needs, span, .. } | KubeletCause::MemoryGroups { needs, span, .. } => {
            let on = |index: usize| {
                let shares = needs.iter().map(|need| {
                    (share(need.free.get(index).copied().unwrap_or_default().times(*span), need.amount), &need.resource)
                });
                shares.min_by(|a, b| a.0.total_cmp(&b.0))
            };
            let numa_nodes = needs.first().map_or(0, |need| need.free.len());
            let best = (0..numa_nodes).filter_map(on).max_by(|a, b| a.0.total_cmp(&b.0));
            best.map_or((0.0, None), |(share, resource)| ((0.5 + share / 2.0).min(0.99), Some(resource.clone())))
        }
        KubeletCause::OutOf { resource, amount, free, .. } | KubeletCause::Exhausted { resource, amount, free } => {
            (share(*free, *amount), Some(resource.clone()))
        }
        KubeletCause::TooFewCores { cpus, free } => {
            (share(Amount::from_units(*free), Amount::from_units(*cpus)), cpu())
        }
        KubeletCause::PartialCore { .. } | KubeletCause::SpreadFails { .. } => (0.5, cpu()),
        _ => (0.0, None),
    }
}

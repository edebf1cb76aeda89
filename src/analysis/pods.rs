//! A Workload's pods: those that it has, those that it would get, and how near they come to fitting each node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::summary::PodSummary;
use super::{ClusterSnapshot, ResourceKind};
use crate::api::kueue::{PodSet, Workload, annotation, label};
use crate::api::pod::PodView;
use crate::jobs;
use crate::jobs::reconcile::Definitions;
use crate::model::pod_info::PodInfo;
use crate::model::reason::KubeletCause;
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
    #[serde(skip)]
    pub(super) lacking: Option<Name>,
}

impl ClusterSnapshot {
    pub(super) fn pods_in<'a>(
        &'a self,
        namespace: &'a Name,
    ) -> impl Iterator<Item = (&'a NamespacedName, &'a PodSummary)> {
        let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
        self.pods.range(first..).take_while(move |(key, _)| key.namespace == *namespace)
    }

    pub(super) fn pods_of<'a>(
        &'a self,
        workload: &'a NamespacedName,
    ) -> impl Iterator<Item = (&'a NamespacedName, &'a PodSummary)> {
        let summary = self.workloads.get(workload);
        self.pods_in(&workload.namespace)
            .filter(move |(_, pod)| summary.is_some_and(|it| pod.belongs_to(&workload.name, it)))
    }

    pub(super) fn workloads_in<'a>(
        &'a self,
        namespace: &'a Name,
    ) -> impl Iterator<Item = (&'a NamespacedName, &'a super::WorkloadSummary)> {
        let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
        self.workloads.range(first..).take_while(move |(key, _)| key.namespace == *namespace)
    }

    pub fn unplaced_pods(&self) -> usize {
        self.pods.values().filter(|pod| pod.awaits_node()).count()
    }

    pub fn workload_of_pod(&self, key: &NamespacedName) -> Option<NamespacedName> {
        let pod = self.pods.get(key)?;
        let named = pod.workload.clone().map(|name| NamespacedName { namespace: key.namespace.clone(), name });
        named.filter(|named| self.workloads.contains_key(named)).or_else(|| {
            let mut own = self.workloads_in(&key.namespace).filter(|(workload, it)| pod.belongs_to(&workload.name, it));
            own.next().map(|(workload, _)| workload.clone())
        })
    }

    /// A pod of the set as it would start. Before admission it may go on any flavor of its queue.
    pub(super) fn pod_for(&self, workload: &Workload, set: &PodSet) -> Value {
        let id = ObjectId::of(&workload.metadata);
        let template =
            jobs::started_template(workload, &set.name, self).or_else(|_| set.template.parse()).unwrap_or_default();
        let part = |name: &str| Some(template[name].clone()).filter(Value::is_object).unwrap_or(json!({}));
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": part("metadata"), "spec": part("spec")});
        let queue = self.queue_of(&(&id).into()).filter(|_| workload.status.admission.is_none());
        let flavors = queue
            .iter()
            .flat_map(|queue| self.queues.free_quota(queue))
            .flatten()
            .filter_map(|(name, _)| self.flavor(&name));
        let granted = flavors.flat_map(|flavor| &flavor.spec.tolerations).map(|it| json!(it));
        let tolerations: Vec<_> = super::items_at(&pod, "/spec/tolerations").cloned().chain(granted).collect();
        let (name, owners) = (format!("{}-{}", id.name, set.name), &workload.metadata.owner_references);
        let metadata = json!({
            "namespace": id.namespace, "name": name, "uid": format!("{}/{name}", id.namespace), "ownerReferences": owners,
            "labels": {label::POD_SET: set.name}, "annotations": {annotation::WORKLOAD: id.name},
        });
        json_patch::merge(
            &mut pod,
            &json!({"metadata": metadata, "spec": {"tolerations": tolerations, "schedulingGates": null}}),
        );
        pod
    }

    /// The pod that a Workload waits to have placed: a real one, or else one of its largest pod set.
    pub(super) fn representative_pod(&self, key: &NamespacedName) -> Option<Value> {
        if let Some((pod, _)) = self.pods_of(key).find(|(_, pod)| pod.awaits_node()) {
            return Some(self.get(ResourceKind::Pod, &pod.namespace, &pod.name)?.value());
        }
        let workload = self.workload(key)?;
        Some(self.pod_for(&workload, workload.spec.pod_sets.iter().max_by_key(|set| set.count)?))
    }

    /// Every node, the nearest first.
    pub(super) fn node_fits(&self, pod: &Value) -> Vec<NodeFit> {
        let Some(pod) = placeable(pod) else { return Vec::new() };
        let fit = |(node, verdict): (&Name, Result<crate::model::numa::NumaMask, _>)| {
            let (node, fits) = (node.clone(), verdict.is_ok());
            let ((nearness, lacking), never, summary, text) = match verdict {
                Ok(numa) if numa.count() == 0 => ((1.0, None), false, "it fits", "it fits".into()),
                Ok(numa) => ((1.0, None), false, "it fits", format!("it fits on NUMA node {numa}")),
                Err(NodeRejection::Taint(taint)) => {
                    let text = format!("the node has the taint {taint}; tolerate it, or wait for it to go");
                    ((0.0, None), !taint.key.starts_with("node.kubernetes.io/"), "a taint is not tolerated", text)
                }
                Err(NodeRejection::Refused(reason)) => (
                    nearness(&reason),
                    reason.resolvability() == Resolvability::Never,
                    reason.summary(),
                    reason.to_string(),
                ),
            };
            NodeFit { node, fits, nearness, never, summary, text, lacking }
        };
        let mut fits: Vec<_> = self.placement.fits(&pod, self.monotonic_now()).map(fit).collect();
        fits.sort_by(|a, b| {
            let class = (!a.fits, a.never).cmp(&(!b.fits, b.never));
            class.then(b.nearness.total_cmp(&a.nearness)).then_with(|| a.node.cmp(&b.node))
        });
        fits
    }

    pub(super) fn first_fit(&self, pod: &Value) -> Option<Name> {
        let pod = placeable(pod)?;
        self.placement
            .fits(&pod, self.monotonic_now())
            .find(|(_, verdict)| verdict.is_ok())
            .map(|(node, _)| node.clone())
    }

    /// How a waiting Workload's pod would fare on each node; or that of a waiting Pod of this name.
    pub fn fits_of(&self, key: &NamespacedName) -> Vec<NodeFit> {
        let pod = self
            .representative_pod(key)
            .or_else(|| Some(self.get(ResourceKind::Pod, &key.namespace, &key.name)?.value()));
        pod.map(|pod| self.node_fits(&pod)).unwrap_or_default()
    }
}

pub(super) fn placeable(pod: &Value) -> Option<PodInfo> {
    PodView::deserialize(pod).ok().map(|view| PodInfo::of(&view))
}

/// As `3 nodes: not enough room on the node`, the commonest first.
pub(super) fn summarize_rejections(fits: &[NodeFit]) -> Vec<String> {
    let mut causes = BTreeMap::<&str, usize>::new();
    fits.iter().for_each(|fit| *causes.entry(fit.summary).or_default() += 1);
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    causes.into_iter().map(|(cause, nodes)| format!("{}: {cause}", super::count(nodes, "other node"))).collect()
}

/// With the resource that is scarcest. A node that has the room in total is halfway there.
fn nearness(reason: &Reason) -> (f64, Option<Name>) {
    let share = |free: Amount, amount: Amount| (free.as_f64() / amount.as_f64().max(0.001)).min(1.0);
    let cpu = || Some(Name::new_static(crate::model::resources::CPU));
    let Reason::Kubelet(kubelet) = reason else {
        let is_brief = matches!(reason, Reason::Placement(reason) if reason.is_transient());
        return if reason.is_about_numa_room() { (0.9, cpu()) } else { (if is_brief { 0.99 } else { 0.0 }, None) };
    };
    match kubelet.cause() {
        KubeletCause::NoNumaRoom { needs, span, .. } | KubeletCause::MemoryGroups { needs, span, .. } => {
            let on = |index: usize| {
                let shares = needs.iter().map(|need| {
                    (share(need.free.get(index).copied().unwrap_or_default().times(*span), need.amount), &need.resource)
                });
                shares.min_by(|a, b| a.0.total_cmp(&b.0))
            };
            let best =
                (0..needs.first().map_or(0, |need| need.free.len())).filter_map(on).max_by(|a, b| a.0.total_cmp(&b.0));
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

//! Questions from the tools and the Pod webhook, and the scheduler's part in a simulation.

use std::cmp::Reverse;

use super::cluster_state::ClusterState;
use super::filter::PodFilter;
use super::inspect_devices::DeviceCheck;
use super::node_cache::NodeCache;
use super::node_info::{Expectation, NodeInfo};
use super::numa_fit::{check_unpinned, predict};
use super::score::{fit_score, normalize};
use super::{CandidateNode, MonotonicTime, PlacementCore, PlacementSettings};
use crate::api::device_class::DEVICE_CLASS_PREFIX;
use crate::api::node_report::Report;
use crate::dra::NodeDevices;
use crate::kubelet::{NumaCapacity, check_node};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::numa::NumaIds;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{DeviceCause, Exclusion, KubeletCause, KubeletReason, PlacementReason};
use crate::model::resources::CPU;
use crate::model::taint::Taint;
use crate::model::{Amount, Name, Reason, Resolvability, Uid};

pub struct NodeSummary<'a> {
    pub facts: &'a NodeFacts,
    pub usage: &'a NodeUsage,
    pub report: Option<&'a Report>,
    pub numa_nodes: Vec<NumaCapacity>,
    pub devices: &'a NodeDevices,
    /// Why the node takes no pod that it might pin.
    pub report_problem: Option<String>,
}

pub enum NodeRejection {
    Cordoned,
    NotReady,
    /// A taint that the scheduler itself heeds.
    Taint(Taint),
    /// A volume, or a rule between pods, that it heeds too. See [`PlacementCore::track_scheduler_rules`].
    Rule(Exclusion),
    Refused(Reason),
}

/// How a simulation picks among the nodes that take a pod.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeChoice {
    /// The best score. Among equals, the node with the fewest pods, as the scheduler tends to choose.
    BestScore,
    /// The node with the most CPUs free, to which the scheduler's own scores lean.
    Emptiest,
}

impl PlacementCore {
    /// For each node: the NUMA nodes that the pod would be pinned to, or why it cannot go there. A cause that lasts is
    /// given before one that passes.
    pub fn fits<'a>(
        &'a self,
        pod: &'a PodInfo,
        now: MonotonicTime,
    ) -> impl Iterator<Item = (&'a Name, Result<NumaIds, NodeRejection>)> {
        let fits = fits(&self.cluster, pod, now);
        fits.map(move |(node, fit)| (&node.name, fit.map_err(|why| lasting_rejection(node, pod).unwrap_or(why))))
    }

    /// Why the node would not take the pod even if it were empty, ready and uncordoned.
    pub fn lasting_rejection(&self, node: &str, pod: &PodInfo) -> Option<NodeRejection> {
        let node = self.cluster.nodes.get(node)?;
        lasting_rejection(node, pod).or_else(|| {
            let reason = DeviceCheck::of(self.dra(), pod).on(node).err()?;
            (reason.resolvability() == Resolvability::Never).then(|| NodeRejection::Refused(reason.into()))
        })
    }

    pub fn choose_node(&self, pod: &PodInfo, choice: NodeChoice, now: MonotonicTime) -> Option<(Name, NumaIds)> {
        if choice == NodeChoice::BestScore {
            return best_node(&self.cluster, pod, now);
        }
        let free = |node: &NodeInfo| node.facts().map(|it| it.allocatable.get(CPU).less(node.usage.requests.get(CPU)));
        let passed = fits(&self.cluster, pod, now).filter_map(|(node, fit)| Some((node, fit.ok()?)));
        passed.max_by_key(|(node, _)| (free(node), &node.name)).map(|(node, numa)| (node.name.clone(), numa))
    }

    /// Whether as many other pods are placed as the pod's Workload holds quota for.
    pub fn over_admitted_count(&self, pod: &Uid) -> Option<PlacementReason> {
        let refusal = self.cluster.admitted.check_quota(self.cluster.pods.get(pod)?).err();
        refusal.filter(|reason| matches!(reason, PlacementReason::OverAdmittedCount { .. }))
    }

    pub fn node_facts(&self, name: &str) -> Option<&NodeFacts> {
        self.cluster.nodes.get(name)?.facts()
    }

    pub fn all_node_facts(&self) -> impl Iterator<Item = &NodeFacts> {
        self.cluster.nodes.iter().filter_map(|(_, node)| node.facts())
    }

    /// Makes [`Self::fits`] heed volumes and rules between pods, which the server tracks only where there is a Topology.
    pub fn track_scheduler_rules(&mut self, now: MonotonicTime) {
        self.cluster.gangs.activate();
        self.cluster.refresh_gangs(now);
    }
}

impl<'a> NodeSummary<'a> {
    pub(super) fn of(node: &'a NodeInfo, settings: &PlacementSettings, now: MonotonicTime) -> Option<Self> {
        let report_problem = node.reported.as_ref().and_then(|reported| match &reported.model {
            Err(reason) => Some(reason.to_string()),
            Ok(_) if !node.report_is_current => Some(PlacementReason::StaleReport.to_string()),
            Ok(_) => node.heartbeat_timeout(settings, now).map(|reason| reason.to_string()),
        });
        let numa_nodes = node.model().map(|kubelet| kubelet.numa_capacity()).unwrap_or_default();
        let report = node.report().map(|report| &**report);
        Some(Self {
            facts: node.facts()?,
            usage: &node.usage,
            report,
            numa_nodes,
            devices: &node.devices,
            report_problem,
        })
    }
}

/// The scheduler's own filters, and then berth's.
fn fits<'a>(
    cluster: &'a ClusterState,
    pod: &'a PodInfo,
    now: MonotonicTime,
) -> impl Iterator<Item = (&'a NodeInfo, Result<NumaIds, NodeRejection>)> {
    use PlacementReason::{NotAdmitted, NotOfGang, NotSeen};
    let context = cluster.context(now, Some(Expectation::BindingHeld));
    // Tools know no jobs, and ask about pods that are yet to be admitted. Such a pod counts as one of no Workload,
    // unless it names a gang: then its selector holds its domain, and the capacity reserved there is its own.
    let filter = PodFilter::pre_filter(cluster, pod, context).or_else(|reason| match reason {
        NotSeen { .. } | NotAdmitted { .. } | NotOfGang { .. } if cluster.gangs.names_a_gang(pod) => {
            Ok(PodFilter::kubelet_only(cluster, pod, context))
        }
        NotSeen { .. } | NotAdmitted { .. } | NotOfGang { .. } => {
            Ok(PodFilter::without_workload(cluster, pod, context))
        }
        // That is about the rights of the tool's user.
        PlacementReason::Devices(problem) if matches!(problem.cause, DeviceCause::NotListed(_)) => {
            Ok(PodFilter::kubelet_only(cluster, pod, context))
        }
        _ => Err(reason),
    });
    let devices = DeviceCheck::of(cluster.dra(), pod);
    let exclusions = cluster.gangs.tas_cache().exclusions_of(pod);
    cluster.nodes.iter().filter_map(move |(_, node)| {
        let by_rule = || exclusions.get(&node.name).cloned().map(NodeRejection::Rule);
        let by_devices = || devices.on(node).err().map(|reason| NodeRejection::Refused(reason.into()));
        let fit = match (&filter, scheduler_rejection(node.facts()?, pod).or_else(by_rule).or_else(by_devices)) {
            (Err(reason), _) => Err(NodeRejection::Refused(reason.clone().into())),
            (_, Some(rejection)) => Err(rejection),
            (Ok(filter), None) => filter.check(node).map_err(NodeRejection::Refused),
        };
        Some((node, fit.map(|assignment| assignment.map(|pinned| pinned.numa_nodes).unwrap_or_default())))
    })
}

fn best_node(cluster: &ClusterState, pod: &PodInfo, now: MonotonicTime) -> Option<(Name, NumaIds)> {
    let passed: Vec<_> = fits(cluster, pod, now).filter_map(|(node, fit)| Some((node, fit.ok()?))).collect();
    let filter = PodFilter::kubelet_only(cluster, pod, cluster.context(now, Some(Expectation::BindingHeld)));
    let scores = normalize(&passed.iter().map(|(node, _)| fit_score(&filter, node)).collect::<Vec<_>>());
    let best =
        passed.iter().zip(scores).min_by_key(|((node, _), score)| (Reverse(*score), node.usage.pods, &node.name));
    best.map(|((node, numa_nodes), _)| (node.name.clone(), *numa_nodes))
}

/// The nodes that the scheduler would send to the extender.
pub(super) fn candidates(nodes: &NodeCache, pod: &PodInfo) -> Vec<CandidateNode> {
    let passed =
        nodes.iter().filter(|(_, node)| node.facts().is_some_and(|facts| scheduler_rejection(facts, pod).is_none()));
    passed.map(|(_, node)| CandidateNode { name: node.name.clone(), object: None }).collect()
}

/// Why the scheduler would not even send the node to the extender.
pub(super) fn scheduler_rejection(node: &NodeFacts, pod: &PodInfo) -> Option<NodeRejection> {
    // A cordon counts before its taint has been set, and a node that is not ready soon has one.
    let tolerates = |key: &str| {
        let taint = Taint { key: key.into(), value: Name::default(), effect: "NoSchedule".into() };
        taint.is_tolerated_by(&pod.facts.tolerations)
    };
    unsuited(node, pod).or_else(|| match node {
        NodeFacts { ready: false, .. } if !tolerates("node.kubernetes.io/not-ready") => Some(NodeRejection::NotReady),
        NodeFacts { cordoned: true, .. } if !tolerates("node.kubernetes.io/unschedulable") => {
            Some(NodeRejection::Cordoned)
        }
        _ => untolerated_taints(node, pod).next().cloned().map(NodeRejection::Taint),
    })
}

fn untolerated_taints<'a>(node: &'a NodeFacts, pod: &'a PodInfo) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| taint.blocks_scheduling() && !taint.is_tolerated_by(&pod.facts.tolerations))
}

/// Those of the scheduler's filters that no waiting gets past.
fn unsuited(node: &NodeFacts, pod: &PodInfo) -> Option<NodeRejection> {
    let refused = |cause| Some(NodeRejection::Refused(KubeletReason::from(cause).even_when_empty().into()));
    if !pod.facts.node_requirement.matches_node(&node.name, &node.labels) {
        return refused(KubeletCause::NodeAffinity);
    }
    if let Some(taint) = untolerated_taints(node, pod).find(|taint| !taint.is_of_node_condition()) {
        return Some(NodeRejection::Taint(taint.clone()));
    }
    if let Some(feature) = node.features.undeclared(&pod.facts.needed_features) {
        return refused(KubeletCause::UndeclaredFeature { feature });
    }
    // DRA devices have a check of their own.
    let is_counted = |name: &Name| !node.is_served_by_dra(name) && !name.starts_with(DEVICE_CLASS_PREFIX);
    // A node that is starting has yet to list its devices. A device plugin that restarts leaves them listed, as zero.
    let mut requests = pod.facts.shape.total.iter().filter(|(name, _)| node.ready && is_counted(name));
    let (resource, amount) =
        requests.find(|(name, amount)| !amount.is_zero() && node.allocatable.find(name).is_none())?;
    refused(KubeletCause::OutOf { resource: resource.clone(), amount, free: Amount::ZERO, allocatable: Amount::ZERO })
}

pub(super) fn lasting_rejection(node: &NodeInfo, pod: &PodInfo) -> Option<NodeRejection> {
    unsuited(node.facts()?, pod).or_else(|| never_fits(node, pod).map(NodeRejection::Refused))
}

/// Why a node could never hold a pod. The least one says the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct NeverFits {
    is_not_selected: bool,
    has_no_report: bool,
    node: Name,
    pub warning: String,
}

/// Some node could hold the pod.
pub struct MayFit;

/// `Ok(None)` if none of these nodes counts for the pod.
pub(super) fn never_fits_on<'a>(
    nodes: impl Iterator<Item = &'a NodeInfo>,
    settings: &PlacementSettings,
    pod: &PodInfo,
) -> Result<Option<NeverFits>, MayFit> {
    if settings.exempts(pod) {
        return Err(MayFit);
    }
    if let Some(reason) = &pod.unplaceable {
        let warning = reason.to_string();
        return Ok(Some(NeverFits { is_not_selected: false, has_no_report: false, node: Name::default(), warning }));
    }
    let selects = |facts: &NodeFacts| pod.facts.node_requirement.matches_node(&facts.name, &facts.labels);
    let order = |node: &'a NodeInfo| (!node.facts().is_some_and(selects), node.reported.is_none(), &node.name);
    let candidates =
        nodes.filter(|node| node.object.is_some() && pod.node.as_ref().is_none_or(|name| *name == node.name));
    let reasons: Option<Vec<_>> = candidates.map(|node| Some((order(node), never_fits(node, pod)?))).collect();
    let least = reasons.ok_or(MayFit)?.into_iter().min_by_key(|(order, _)| *order);
    Ok(least.map(|((is_not_selected, has_no_report, node), reason)| {
        let reason = reason.redacted_for(&pod.id.namespace);
        let warning = format!("no present node can ever hold this pod; on {node}, {reason}");
        NeverFits { is_not_selected, has_no_report, node: node.clone(), warning }
    }))
}

/// Why the node could not take the pod even if it were empty.
fn never_fits(node: &NodeInfo, pod: &PodInfo) -> Option<Reason> {
    let facts = node.facts().filter(|facts| !facts.allocatable.is_empty())?;
    let reason = match check_node(facts, &NodeUsage::default(), &pod.facts) {
        Err(reason) => reason.into(),
        Ok(()) if node.reported.is_some() && node.model()?.pins(&pod.facts.shape) => {
            predict(node.model()?, pod).err()?
        }
        Ok(()) if pod.facts.aligns_only_devices() => return None,
        Ok(()) => check_unpinned(node, pod).err()?,
    };
    (reason.resolvability() == Resolvability::Never).then_some(reason)
}

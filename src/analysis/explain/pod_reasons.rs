//! Why pods do not run, or would not once their job is admitted.

use serde_json::Value;

use super::PendingReason;
use crate::analysis::flavors::FlavorChoices;
use crate::analysis::pods::{NodeFit, nearest_first, node_fits, pod_for, pod_info};
use crate::analysis::summary::waiting_container;
use crate::analysis::{ClusterSnapshot, ResourceKind, count};
use crate::api::json::{items, text};
use crate::api::kueue::Workload;
use crate::model::{NamespacedName, Resolvability};
use crate::placement::surplus_message;

/// A pod waits for a node, and the nodes cannot be seen.
pub const UNSCHEDULED: &str = "Unscheduled";
pub const NO_NODE: &str = "NoNode";
pub const PODS_MISSING: &str = "PodsMissing";
pub const POD_NOT_STARTED: &str = "PodNotStarted";

pub(in crate::analysis) struct PodFinding {
    pub reason: PendingReason,
    /// The pod that it is about.
    pub pod: Option<NamespacedName>,
    /// For a pod that has no node: every node, the nearest first.
    pub fits: Vec<NodeFit>,
}

fn not_now(code: &'static str, message: String) -> PendingReason {
    PendingReason { code, resolvability: Resolvability::NotNow, message }
}

/// For an admitted job that does not run. Without `tries_nodes` it goes by what the scheduler has said, which is cheap.
pub(in crate::analysis) fn of_job(snapshot: &ClusterSnapshot, key: &NamespacedName, tries_nodes: bool) -> PodFinding {
    let store = snapshot.store();
    let live = || store.pods_of(key).filter(|(_, pod)| pod.is_live());
    let stuck = live().filter(|(_, pod)| !pod.running).min_by_key(|(_, pod)| (!pod.awaits_node(), pod.node.is_some()));
    if let Some(finding) = stuck.and_then(|(pod, _)| of_pod(snapshot, pod, tries_nodes)) {
        return finding;
    }
    let admitted = count(store.workloads().get(key).map_or(0, |it| it.admitted_pods), "pod");
    let reason = if snapshot.permissions().has(ResourceKind::Pod, &key.namespace) {
        let made = match live().count() {
            0 => "none".into(),
            some => format!("only {some}"),
        };
        not_now(PODS_MISSING, format!("It is admitted for {admitted}, but its controller has made {made}."))
    } else {
        let message =
            format!("It is admitted for {admitted}, and not all are ready. You may not list pods to see why.");
        not_now("PodsNotReady", message)
    };
    PodFinding { reason, pod: None, fits: Vec::new() }
}

/// `None` for a pod that runs or has ended.
pub(super) fn of_pod(snapshot: &ClusterSnapshot, key: &NamespacedName, tries_nodes: bool) -> Option<PodFinding> {
    let summary = snapshot.store().pods().get(key).filter(|pod| !pod.running && !pod.ended)?;
    let (pod, name) = (snapshot.store().pod(key)?, &key.name);
    let mut fits = Vec::new();
    let reason = if let Some(node) = &summary.node {
        let cause = match waiting_container(&pod) {
            _ if snapshot.placement().node_facts(node).is_some_and(|it| !it.ready) => "that node is not ready".into(),
            Some((container, why)) => format!("container {container} waits, with the reason {why}"),
            None => "its kubelet has yet to start it".into(),
        };
        not_now(POD_NOT_STARTED, format!("Pod {name} is on {node}, but does not run: {cause}."))
    } else if summary.gated {
        let gates: Vec<_> = items(&pod["spec"]["schedulingGates"]).iter().map(|gate| text(&gate["name"])).collect();
        let message = format!("Pod {name} waits for its scheduling gates to be lifted: {}.", gates.join(", "));
        not_now("SchedulingGated", message)
    } else if let Some(reason) = snapshot.placement().over_admitted_count(&summary.uid) {
        not_now(reason.code(), surplus_message(name, &reason))
    } else if tries_nodes && snapshot.permissions().has_nodes() {
        fits = node_fits(snapshot, &pod);
        without_node(snapshot, key, &pod, fits.first())
    } else {
        let said = scheduler_message(&pod).unwrap_or("The scheduler has not tried it.");
        not_now(UNSCHEDULED, format!("Pod {name} has no node yet. {said}"))
    };
    Some(PodFinding { reason, pod: Some(key.clone()), fits })
}

fn scheduler_message(pod: &Value) -> Option<&str> {
    items(&pod["status"]["conditions"]).iter().map(|condition| text(&condition["message"])).find(|it| !it.is_empty())
}

fn without_node(
    snapshot: &ClusterSnapshot,
    key: &NamespacedName,
    pod: &Value,
    nearest: Option<&NodeFit>,
) -> PendingReason {
    let (store, name) = (snapshot.store(), &key.name);
    let workload = store.workload_of_pod(key).and_then(|workload| store.workload(&workload));
    let flavors = workload.zip(pod_info(pod)).map(|(workload, pod)| FlavorChoices::of(snapshot, &workload, &pod));
    match (nearest, flavors.unwrap_or_default().empty_pool(snapshot)) {
        (Some(NodeFit { fits: true, node, .. }), _) => {
            let said = scheduler_message(pod).map(|message| format!("It last said: {message}"));
            let said = said.unwrap_or("It has not tried the pod; check that it runs.".into());
            let message = format!("berth would let pod {name} go on {node}, so it is up to the scheduler. {said}");
            not_now("AwaitingScheduler", message)
        }
        (Some(NodeFit { node, never, text, .. }), None) => {
            let (resolvability, when) =
                if *never { (Resolvability::Never, "as it is") } else { (Resolvability::NotNow, "now") };
            let message = format!("No node can take pod {name} {when}. On {node}, {text}.");
            PendingReason { code: NO_NODE, resolvability, message }
        }
        (_, pool) => {
            let pool = pool.unwrap_or("it cannot be read".into());
            not_now(NO_NODE, format!("No node can take pod {name}: {pool}. {GROWTH}"))
        }
    }
}

const GROWTH: &str = "An autoscaler or an administrator has to add some.";

/// What stands against a job on the nodes however long it waits, or that one of its flavors has none. Without a
/// Topology, queueing knows nothing of that.
pub(in crate::analysis) fn node_outlook(snapshot: &ClusterSnapshot, workload: &Workload) -> Option<PendingReason> {
    // An admission check may bring nodes of any kind.
    if !snapshot.knows_nodes() || !workload.status.admission_checks.is_empty() {
        return None;
    }
    let mut empty_pool = None;
    for set in workload.spec.pod_sets.iter().filter(|set| set.count > 0) {
        let Some(pod) = pod_info(&pod_for(snapshot, workload, set)) else { continue };
        let flavors = FlavorChoices::of(snapshot, workload, &pod);
        let nodes = snapshot.placement().all_node_facts().filter(|node| flavors.lead_to(snapshot, &node.name));
        let rejections = nodes.map(|node| Some((node, snapshot.placement().lasting_rejection(&node.name, &pod)?)));
        let Some(rejections) = rejections.collect::<Option<Vec<_>>>() else { continue };
        if let Some(pool) = flavors.empty_pool(snapshot) {
            empty_pool = Some(pool);
            continue;
        }
        let fits = nearest_first(rejections.into_iter().map(|(node, why)| NodeFit::new(&node.name, Err(why))));
        let cause = match fits.first() {
            Some(NodeFit { node, text, .. }) => format!("On {node}, {text}"),
            None => "None has the nodeLabels of all the flavors that it needs".into(),
        };
        let pods = if workload.spec.pod_sets.len() > 1 { format!("a pod of {}", set.name) } else { "its pods".into() };
        let message = format!("No present node could ever take {pods}. {cause}.");
        return Some(PendingReason { code: NO_NODE, resolvability: Resolvability::Never, message });
    }
    empty_pool.map(|pool| not_now(NO_NODE, format!("No node can take its pods yet: {pool}. {GROWTH}")))
}

/// The reason of a job that waits in its queue, with what the nodes would then say.
pub(in crate::analysis) fn with_node_outlook(
    snapshot: &ClusterSnapshot,
    workload: &Workload,
    reason: PendingReason,
) -> PendingReason {
    if reason.resolvability == Resolvability::Never || reason.code == "NoRoom" {
        return reason;
    }
    match node_outlook(snapshot, workload) {
        Some(never) if never.resolvability == Resolvability::Never => {
            PendingReason { message: format!("{} Besides: {}", never.message, reason.message), ..never }
        }
        Some(empty) => PendingReason { message: format!("{} {}", reason.message, empty.message), ..reason },
        None => reason,
    }
}

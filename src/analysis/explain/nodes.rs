//! The last stage: pods, nodes and NUMA nodes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::suggestion::{SuggestedChange, Suggestion, largest_request, steps_of};
use super::surplus::over_count;
use super::what_if::largest_that_works;
use super::{ExplainStage, Explanation, JobState, StageStatus};
use crate::analysis::pods::{NodeFit, node_fits, pod_info, representative_pod};
use crate::analysis::{ClusterSnapshot, ResourceKind, count};
use crate::api::json::{items, text};
use crate::api::meta;
use crate::api::pod::{NUMA_ANNOTATION, NUMA_NODES_ANNOTATION};
use crate::jobs::metadata_of;
use crate::model::NamespacedName;
use crate::placement::surplus_message;

/// A pod waits for a node, and the nodes cannot be seen.
pub const UNSCHEDULED: &str = "Unscheduled";
const NODES_IN_FULL: usize = 3;
const PODS_IN_FULL: usize = 4;

/// An explanation that is `Running` so far gets its conclusion here.
pub(super) fn explain_nodes(
    snapshot: &ClusterSnapshot,
    explanation: &mut Explanation,
    workload: Option<&NamespacedName>,
    named_pod: Option<&NamespacedName>,
) {
    let store = snapshot.store();
    let pods: Vec<_> = match named_pod.and_then(|key| store.pods().get_key_value(key)) {
        Some(pod) => vec![pod],
        None => workload.into_iter().flat_map(|key| store.pods_of(key)).filter(|(_, pod)| !pod.ended).collect(),
    };
    let value = |key: &NamespacedName| store.pod(key).unwrap_or_default();
    let bound: Vec<_> = pods.iter().filter(|(_, pod)| pod.node.is_some()).collect();
    let mut stage = ExplainStage {
        name: "Nodes",
        mark: StageStatus::Open,
        text: format!("{} of {} placed", bound.len(), count(pods.len(), "pod")),
        details: bound.iter().take(PODS_IN_FULL).map(|(key, _)| describe_bound_pod(&value(key))).collect(),
    };
    let unbound = pods.iter().find(|(_, pod)| pod.node.is_none() && !pod.ended);
    let pending = pods.iter().find(|(_, pod)| pod.awaits_node()).or(unbound);
    explanation.pod = pending.or(pods.first()).map(|(key, _)| key.name.clone());
    match (pending, &pods[..]) {
        _ if explanation.state != JobState::Running => explanation.nodes = look_ahead(snapshot, &mut stage, workload),
        (Some((key, pod)), _) => {
            match workload.and_then(|workload| over_count(snapshot, workload, key)) {
                Some(reason) => {
                    explanation.conclude(JobState::NotNow, Some(reason.code()), surplus_message(&key.name, &reason));
                }
                None => explain_pod(snapshot, explanation, &mut stage, &value(key), pod.gated),
            }
            stage.mark = if explanation.state == JobState::Never { StageStatus::Blocked } else { StageStatus::Waiting };
        }
        (None, [(key, pod)]) if pod.ended => {
            let status = &value(key)["status"];
            let words = ["phase", "reason", "message"].map(|field| text(&status[field]));
            explanation.conclude(JobState::Finished, None, format!("It has ended: {}", words.join(" ").trim()));
        }
        (None, []) if !snapshot.permissions().has(ResourceKind::Pod, &explanation.namespace) => {
            stage.text = "you may not list its pods".into();
        }
        (None, []) => {
            stage.text = "it has no pods".into();
            explanation.message =
                "It is admitted, and has no pods. If this lasts, the job's events say why its controller makes none."
                    .into();
        }
        (None, _) => {
            stage.mark = StageStatus::Passed;
            let message = workload.map_or("It has its node.", |_| "It is admitted, and its pods have their nodes.");
            explanation.message = message.into();
        }
    }
    explanation.nodes.truncate(NODES_IN_FULL);
    explanation.stages.push(stage);
}

/// How a pod of a job that has yet to be admitted would fit the nodes.
fn look_ahead(snapshot: &ClusterSnapshot, stage: &mut ExplainStage, workload: Option<&NamespacedName>) -> Vec<NodeFit> {
    if !snapshot.permissions().has_nodes() {
        stage.text = "you may not list the nodes".into();
        return Vec::new();
    }
    let pod = workload.and_then(|key| representative_pod(snapshot, key));
    let fits = pod.map(|pod| node_fits(snapshot, &pod)).unwrap_or_default();
    let fitting = fits.iter().filter(|fit| fit.fits).count();
    stage.text = match fits.first() {
        None => "there are no nodes".into(),
        Some(best) if best.fits => format!("{fitting} of {} could take one of its pods now", count(fits.len(), "node")),
        Some(best) if best.never => "no present node could ever take one of its pods".into(),
        Some(_) => "no node could take one of its pods now".into(),
    };
    if fitting == 0 {
        stage.details.extend(describe_rejections(&fits));
    }
    fits
}

fn explain_pod(snapshot: &ClusterSnapshot, out: &mut Explanation, stage: &mut ExplainStage, pod: &Value, gated: bool) {
    let name = text(&pod["metadata"]["name"]);
    let mut messages = items(&pod["status"]["conditions"]).iter().map(|condition| text(&condition["message"]));
    let by_scheduler = messages.find(|message| !message.is_empty());
    let fits = if snapshot.permissions().has_nodes() && !gated { node_fits(snapshot, pod) } else { Vec::new() };
    let mut state = JobState::NotNow;
    let (reason, message) = match fits.first() {
        _ if gated => {
            let gates: Vec<_> = items(&pod["spec"]["schedulingGates"]).iter().map(|gate| text(&gate["name"])).collect();
            let message = format!("Pod {name} waits for its scheduling gates to be lifted: {}.", gates.join(", "));
            ("SchedulingGated", message)
        }
        None => {
            let said = by_scheduler.unwrap_or("The scheduler has not tried it.");
            (UNSCHEDULED, format!("Pod {name} has no node yet. {said}"))
        }
        Some(NodeFit { fits: true, node, .. }) => {
            let said = by_scheduler.map(|message| format!("It last said: {message}"));
            let said = said.unwrap_or("It has not tried the pod; check that it runs.".into());
            let message = format!("berth would let pod {name} go on {node}, so it is up to the scheduler. {said}");
            ("AwaitingScheduler", message)
        }
        Some(best) => {
            state = if best.never { JobState::Never } else { JobState::NotNow };
            out.remedies.extend(smaller_pods(snapshot, pod, &fits));
            stage.details.extend(describe_rejections(&fits));
            let when = if best.never { "as it is" } else { "now" };
            ("NoNode", format!("No node can take pod {name} {when}. On {}, {}.", best.node, best.text))
        }
    };
    out.conclude(state, Some(reason), message);
    out.nodes = fits;
}

/// Changes to a pod after which placement has a node for it.
fn smaller_pods(snapshot: &ClusterSnapshot, pod: &Value, fits: &[NodeFit]) -> Vec<Suggestion> {
    let node_after = |change: &SuggestedChange| {
        let mut pod = pod.clone();
        change.edit_pod(&mut pod);
        let pod = pod_info(&pod)?;
        let mut results = snapshot.placement().fits(&pod, snapshot.monotonic_now());
        results.find(|(_, result)| result.is_ok()).map(|(node, _)| node.clone())
    };
    let mut changes = Vec::new();
    if meta::annotation(&metadata_of(pod), NUMA_ANNOTATION).is_some() {
        changes.push(SuggestedChange::Unalign);
    }
    if let Some(resource) = fits.iter().find_map(|fit| fit.lacking.as_ref())
        && let Some((container, amount)) = largest_request(pod, resource)
    {
        let (step, steps) = steps_of(resource, amount);
        let lower = |steps: i64| SuggestedChange::request(&container, resource, step.times(steps));
        let works = |steps: i64| node_after(&lower(steps)).map(|_| steps);
        // A kubelet that allocates whole cores takes some sizes and not the next smaller.
        let size = (1..steps).rev().take(8).find_map(works).or_else(|| {
            let even = largest_that_works(1, (steps - 1) / 2, |half| works(2 * half));
            even.max(largest_that_works(1, steps - 1, works))
        });
        changes.extend(size.map(lower));
    }
    let tried = changes.into_iter().filter_map(|change| Some((node_after(&change)?, change)));
    tried.map(|(node, change)| Suggestion::new(vec![change], None, true, format!(" It then fits on {node}."))).collect()
}

/// The nearest nodes in full, and the rest by cause, the commonest first.
fn describe_rejections(fits: &[NodeFit]) -> Vec<String> {
    let (in_full, rest) = fits.split_at(fits.len().min(NODES_IN_FULL));
    let mut causes = BTreeMap::<&str, usize>::new();
    for fit in rest {
        *causes.entry(fit.summary).or_default() += 1;
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    let rest = causes.into_iter().map(|(cause, nodes)| format!("{}: {cause}", count(nodes, "other node")));
    in_full.iter().map(|fit| format!("{}: {}", fit.node, fit.text)).chain(rest).collect()
}

fn describe_bound_pod(pod: &Value) -> String {
    let numa = meta::annotation(&metadata_of(pod), NUMA_NODES_ANNOTATION).map(|nodes| format!(", NUMA node {nodes}"));
    let (name, phase) = (text(&pod["metadata"]["name"]), text(&pod["status"]["phase"]));
    format!("{name} is {phase} on {}{}", text(&pod["spec"]["nodeName"]), numa.unwrap_or_default())
}

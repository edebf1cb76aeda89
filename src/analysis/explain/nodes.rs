//! The last stage: pods, nodes and NUMA nodes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::pod_reasons::{self, NO_NODE, PodFinding};
use super::search::largest_that_works;
use super::suggestion::{SuggestedChange, Suggestion, largest_request, steps_of};
use super::{ExplainStage, Explanation, JobState, StageStatus};
use crate::analysis::pods::{NodeFit, fits_of, pod_info};
use crate::analysis::{ClusterSnapshot, JobStatus, ResourceKind, count};
use crate::api::json::text;
use crate::api::meta;
use crate::api::pod::{NUMA_ANNOTATION, NUMA_NODES_ANNOTATION};
use crate::jobs::metadata_of;
use crate::model::NamespacedName;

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
    let named_pod = named_pod.and_then(|key| store.pods().get_key_value(key));
    let pods: Vec<_> = match named_pod {
        Some(pod) => vec![pod],
        None => workload.into_iter().flat_map(|key| store.pods_of(key)).filter(|(_, pod)| !pod.ended).collect(),
    };
    let value = |key: &NamespacedName| store.pod(key).unwrap_or_default();
    let bound: Vec<_> = pods.iter().filter(|(_, pod)| pod.node.is_some()).collect();
    let mut stage = ExplainStage {
        name: "Nodes",
        mark: StageStatus::Open,
        text: match pods.len() {
            0 if !snapshot.permissions().has(ResourceKind::Pod, &explanation.namespace) => {
                "you may not list its pods".into()
            }
            0 => "it has no pods".into(),
            all => format!("{} of {} placed", bound.len(), count(all, "pod")),
        },
        details: bound.iter().take(PODS_IN_FULL).map(|(key, _)| describe_bound_pod(&value(key))).collect(),
    };
    explanation.pod = pods.first().map(|(key, _)| key.name.clone());
    let finding = match workload.filter(|_| named_pod.is_none()) {
        _ if explanation.state != JobState::Running => None,
        Some(key) if explanation.status == Some(JobStatus::NotRunning) => {
            Some(pod_reasons::of_job(snapshot, key, true))
        }
        // A job that runs can still have a pod too many.
        _ => pods.iter().filter(|(_, pod)| !pod.deleting).find_map(|(pod, _)| pod_reasons::of_pod(snapshot, pod, true)),
    };
    match (finding, &pods[..]) {
        _ if explanation.state != JobState::Running => {
            explanation.nodes = look_ahead(snapshot, &mut stage, workload);
            if explanation.reason == Some(NO_NODE) {
                stage.mark = StageStatus::Blocked;
            }
        }
        (Some(PodFinding { reason, pod, fits }), _) => {
            explanation.conclude_with(&reason);
            stage.mark = if explanation.state == JobState::Never { StageStatus::Blocked } else { StageStatus::Waiting };
            if let Some(pod) = pod.as_ref().filter(|_| reason.code == NO_NODE) {
                stage.details.extend(describe_rejections(&fits));
                // A job's changes are tried as a whole, where enough is known for that.
                if workload.is_none() || !snapshot.is_complete() {
                    let found = smaller_pods(snapshot, &value(pod), &fits).into_iter();
                    explanation.remedies.extend(found.map(|it| Suggestion { tried: workload.is_none(), ..it }));
                }
            }
            explanation.pod = pod.map(|pod| pod.name).or(explanation.pod.take());
            explanation.nodes = fits;
        }
        (None, [(key, pod)]) if pod.ended => {
            let status = &value(key)["status"];
            let words = ["phase", "reason", "message"].map(|field| text(&status[field]));
            explanation.conclude(JobState::Finished, None, format!("It has ended: {}", words.join(" ").trim()));
        }
        (None, []) => {}
        (None, _) => {
            stage.mark = StageStatus::Passed;
            let message = workload.map_or("It runs on its node.", |_| "It runs, and its pods have their nodes.");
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
    let fits = workload.map(|key| fits_of(snapshot, key)).unwrap_or_default();
    let fitting = fits.iter().filter(|fit| fit.fits).count();
    stage.text = match fits.first() {
        None => "there are no nodes".into(),
        Some(best) if best.fits => format!("{fitting} of {} could take one of its pods now", count(fits.len(), "node")),
        Some(best) if best.never => "no present node could ever take one of its pods".into(),
        Some(_) => "no node could take one of its pods now".into(),
    };
    stage.details.extend(if fitting == 0 { describe_rejections(&fits) } else { by_cause(&fits[fitting..]) });
    fits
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

/// The nearest nodes in full, and the rest by cause.
fn describe_rejections(fits: &[NodeFit]) -> Vec<String> {
    let (in_full, rest) = fits.split_at(fits.len().min(NODES_IN_FULL));
    in_full.iter().map(|fit| format!("{}: {}", fit.node, fit.text)).chain(by_cause(rest)).collect()
}

/// The commonest cause first.
fn by_cause(fits: &[NodeFit]) -> Vec<String> {
    let mut causes = BTreeMap::<&str, usize>::new();
    for fit in fits {
        *causes.entry(fit.summary).or_default() += 1;
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    causes.into_iter().map(|(cause, nodes)| format!("{}: {cause}", count(nodes, "other node"))).collect()
}

fn describe_bound_pod(pod: &Value) -> String {
    let numa = meta::annotation(&metadata_of(pod), NUMA_NODES_ANNOTATION).map(|nodes| format!(", NUMA node {nodes}"));
    let (name, phase) = (text(&pod["metadata"]["name"]), text(&pod["status"]["phase"]));
    format!("{name} is {phase} on {}{}", text(&pod["spec"]["nodeName"]), numa.unwrap_or_default())
}

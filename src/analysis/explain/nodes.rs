//! The last stage: pods, nodes and NUMA nodes.

use serde_json::Value;

use super::suggestion::{SuggestedChange, Suggestion, largest_request, steps_of};
use super::what_if::largest_that_works;
use super::{ExplainStage, Explanation, JobState, StageStatus};
use crate::analysis::pods::{NodeFit, summarize_rejections};
use crate::analysis::{ClusterSnapshot, ResourceKind, count, items_at, text_at};
use crate::api::meta;
use crate::api::pod::{NUMA_ANNOTATION, NUMA_NODES_ANNOTATION};
use crate::jobs::metadata_of;
use crate::model::NamespacedName;

/// A pod waits for a node, and the nodes cannot be seen.
pub const UNSCHEDULED: &str = "Unscheduled";
const NODES_IN_FULL: usize = 3;
const PODS_IN_FULL: usize = 4;

impl ClusterSnapshot {
    /// A story that is `Running` so far gets its answer here.
    pub(super) fn explain_nodes(
        &self,
        explanation: &mut Explanation,
        workload: Option<&NamespacedName>,
        asked: Option<&NamespacedName>,
    ) {
        let pods: Vec<_> = match asked.and_then(|key| self.pods.get_key_value(key)) {
            Some(pod) => vec![pod],
            None => workload.into_iter().flat_map(|key| self.pods_of(key)).filter(|(_, pod)| !pod.ended).collect(),
        };
        let value = |key: &NamespacedName| {
            self.get(ResourceKind::Pod, &key.namespace, &key.name).map(|it| it.value()).unwrap_or_default()
        };
        let bound: Vec<_> = pods.iter().filter(|(_, pod)| pod.node.is_some()).collect();
        let details = bound.iter().take(PODS_IN_FULL).map(|(key, _)| whereabouts(&value(key))).collect();
        let mut stage = ExplainStage {
            name: "Nodes",
            mark: StageStatus::Open,
            text: format!("{} of {} placed", bound.len(), count(pods.len(), "pod")),
            details,
        };
        let waiting = pods
            .iter()
            .find(|(_, pod)| pod.awaits_node())
            .or(pods.iter().find(|(_, pod)| pod.node.is_none() && !pod.ended));
        explanation.pod = waiting.or(pods.first()).map(|(key, _)| key.name.clone());
        match (waiting, &pods[..]) {
            _ if explanation.state != JobState::Running => self.look_ahead(explanation, &mut stage, workload),
            (Some((key, pod)), _) => {
                self.explain_pod(explanation, &mut stage, &value(key), pod.gated);
                stage.mark =
                    if explanation.state == JobState::Never { StageStatus::Blocked } else { StageStatus::Waiting };
            }
            (None, [(key, pod)]) if pod.ended => {
                let pod = value(key);
                let words = ["/status/phase", "/status/reason", "/status/message"].map(|path| text_at(&pod, path));
                (explanation.state, explanation.message) =
                    (JobState::Finished, format!("It has ended: {}", words.join(" ").trim()));
            }
            (None, []) if !self.permissions.has(ResourceKind::Pod, &explanation.namespace) => {
                stage.text = "you may not list its pods".into()
            }
            (None, []) => {
                (stage.text, stage.mark) = ("it has no pods".into(), StageStatus::Open);
                explanation.message = "It is admitted, and has no pods. If this lasts, the job's events say why its controller makes none.".into();
            }
            (None, _) => {
                stage.mark = StageStatus::Passed;
                explanation.message = if workload.is_some() {
                    "It is admitted, and its pods have their nodes."
                } else {
                    "It has its node."
                }
                .into();
            }
        }
        explanation.stages.push(stage);
    }

    /// What the nodes would say to a job that has yet to be admitted.
    fn look_ahead(&self, explanation: &mut Explanation, stage: &mut ExplainStage, workload: Option<&NamespacedName>) {
        let pod = workload.and_then(|key| self.representative_pod(key)).filter(|_| self.permissions.has_nodes());
        let fits = pod.map(|pod| self.node_fits(&pod)).unwrap_or_default();
        let roomy = fits.iter().filter(|it| it.fits).count();
        stage.text = match fits.first() {
            None if self.permissions.has_nodes() => "there are no nodes".into(),
            None => "you may not list the nodes".into(),
            Some(best) if best.fits => {
                format!("{roomy} of {} could take one of its pods now", count(fits.len(), "node"))
            }
            Some(best) if best.never => "no present node could ever take one of its pods".into(),
            Some(_) => "no node could take one of its pods now".into(),
        };
        if roomy == 0 {
            stage.details.extend(nearest(&fits));
        }
        explanation.nodes = fits.into_iter().take(NODES_IN_FULL).collect();
    }

    fn explain_pod(&self, explanation: &mut Explanation, stage: &mut ExplainStage, pod: &Value, gated: bool) {
        let name = text_at(pod, "/metadata/name");
        let by_scheduler =
            items_at(pod, "/status/conditions").map(|it| text_at(it, "/message")).find(|it| !it.is_empty());
        let fits = if self.permissions.has_nodes() && !gated { self.node_fits(pod) } else { Vec::new() };
        explanation.state = JobState::NotNow;
        (explanation.reason, explanation.message) = match fits.first() {
            _ if gated => {
                let gates: Vec<_> = items_at(pod, "/spec/schedulingGates").map(|gate| text_at(gate, "/name")).collect();
                (
                    Some("SchedulingGated"),
                    format!("Pod {name} waits for its scheduling gates to be lifted: {}.", gates.join(", ")),
                )
            }
            None => (
                Some(UNSCHEDULED),
                format!("Pod {name} has no node yet. {}", by_scheduler.unwrap_or("The scheduler has not tried it.")),
            ),
            Some(best) if best.fits => {
                let said = by_scheduler
                    .map_or("It has not tried the pod; check that it runs.".into(), |it| format!("It last said: {it}"));
                (
                    Some("AwaitingScheduler"),
                    format!("berth would let pod {name} go on {}, so it is up to the scheduler. {said}", best.node),
                )
            }
            Some(best) => {
                explanation.state = if best.never { JobState::Never } else { JobState::NotNow };
                explanation.remedies.extend(self.smaller_pods(pod, &fits));
                stage.details.extend(nearest(&fits));
                let when = if best.never { "as it is" } else { "now" };
                (Some("NoNode"), format!("No node can take pod {name} {when}. On {}, {}.", best.node, best.text))
            }
        };
        explanation.nodes = fits.into_iter().take(NODES_IN_FULL).collect();
    }

    /// Changes to a pod after which the ledger has a node for it.
    fn smaller_pods(&self, pod: &Value, fits: &[NodeFit]) -> Vec<Suggestion> {
        let node_after = |change: &SuggestedChange| {
            let mut pod = pod.clone();
            change.edit_pod(&mut pod);
            self.first_fit(&pod)
        };
        let mut changes = Vec::new();
        if meta::annotation(&metadata_of(pod), NUMA_ANNOTATION).is_some() {
            changes.push(SuggestedChange::Unalign);
        }
        let scarce = fits.iter().find_map(|fit| fit.lacking.clone());
        if let Some((resource, (container, amount))) =
            scarce.and_then(|it| Some((it.clone(), largest_request(pod, &it)?)))
        {
            let (step, steps) = steps_of(&resource, amount);
            let lower = |steps: i64| SuggestedChange::request(&container, &resource, step.times(steps));
            // A kubelet that hands out whole cores takes some sizes and not the next smaller.
            let mut near = (1..steps).rev().take(8);
            let size = near.find(|steps| node_after(&lower(*steps)).is_some());
            let by_twos =
                || Some(2 * largest_that_works(1, (steps - 1) / 2, |half| node_after(&lower(2 * half)).is_some())?);
            let size = size.or_else(|| {
                by_twos().max(largest_that_works(1, steps - 1, |steps| node_after(&lower(steps)).is_some()))
            });
            changes.extend(size.map(lower));
        }
        let tried = changes.into_iter().filter_map(|change| Some((node_after(&change)?, change)));
        tried
            .map(|(node, change)| Suggestion::new(vec![change], None, true, format!(" It then fits on {node}.")))
            .collect()
    }
}

fn nearest(fits: &[NodeFit]) -> Vec<String> {
    let (in_full, rest) = fits.split_at(fits.len().min(NODES_IN_FULL));
    in_full.iter().map(|fit| format!("{}: {}", fit.node, fit.text)).chain(summarize_rejections(rest)).collect()
}

fn whereabouts(pod: &Value) -> String {
    let metadata = metadata_of(pod);
    let numa = meta::annotation(&metadata, NUMA_NODES_ANNOTATION)
        .map(|nodes| format!(", NUMA node {nodes}"))
        .unwrap_or_default();
    format!(
        "{} is {} on {}{numa}",
        text_at(pod, "/metadata/name"),
        text_at(pod, "/status/phase"),
        text_at(pod, "/spec/nodeName")
    )
}

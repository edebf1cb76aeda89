//! The stages before a job's pods exist.

use std::collections::BTreeSet;

use super::{ExplainStage, Explanation, PendingReason, StageStatus, published_answer};
use crate::analysis::overview::QueueRow;
use crate::analysis::{ClusterSnapshot, count, spell};
use crate::api::kueue::{CheckState, Workload};
use crate::model::{NamespacedName, Resolvability, Resources};

const STAGES: [&str; 5] = ["Queue", "Flavor", "Quota", "Topology", "Checks"];
const MAX_LISTED: usize = 6;

fn stage_of(answer: &PendingReason) -> &'static str {
    match answer.code {
        "NeverFits" if !answer.message.contains("gives at most") => "Flavor",
        "NeverFits" | "ResourceNotCovered" | "AwaitingQuota" | "AwaitingVictims" | "AwaitingMinRunTime" => "Quota",
        "AwaitingChecks" => "Checks",
        "NoRoom" => "Topology",
        _ => "Queue",
    }
}

fn find<'a>(branches: &'a [QueueRow], queue: &str) -> Option<&'a QueueRow> {
    branches
        .iter()
        .find_map(|it| if it.kind == "ClusterQueue" && it.name == queue { Some(it) } else { find(&it.children, queue) })
}

fn listed(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut items: Vec<_> = items.collect();
    if let Some(more) = items.len().checked_sub(MAX_LISTED).filter(|more| *more > 1) {
        items.truncate(MAX_LISTED);
        items.push(format!("and {more} more"));
    }
    items
}

impl ClusterSnapshot {
    pub(super) fn explain_stages(
        &self,
        explanation: &mut Explanation,
        key: &NamespacedName,
        workload: &Workload,
        answer: Option<&PendingReason>,
    ) {
        let needs = self.queues.needs(key).unwrap_or_default();
        if let Some(branch) =
            explanation.cluster_queue.as_ref().and_then(|queue| find(&self.tree(), queue).map(|it| it.quotas.clone()))
        {
            explanation.quotas = branch.into_iter().filter(|quota| needs.find(&quota.resource).is_some()).collect();
        }
        let texts = [
            queue(explanation, workload),
            self.flavor_stage(explanation, workload),
            self.quota(explanation, workload, &needs),
            topology(workload),
            checks(workload),
        ];
        let stuck = answer.and_then(|answer| STAGES.iter().position(|name| *name == stage_of(answer)));
        for (index, (name, (text, mut details))) in STAGES.into_iter().zip(texts).enumerate() {
            let mark = match answer.filter(|_| stuck == Some(index)) {
                Some(answer) => {
                    let other =
                        published_answer(workload).filter(|it| it.code != answer.code && self.permissions.lacks_config);
                    details.extend(other.map(|it| format!("The server last said: {}", it.message)));
                    if answer.resolvability == Resolvability::Never {
                        StageStatus::Blocked
                    } else {
                        StageStatus::Waiting
                    }
                }
                None if text.is_empty() || stuck.is_some_and(|stuck| index > stuck) => StageStatus::Open,
                None => StageStatus::Passed,
            };
            let text = match (text.is_empty(), workload.has_reservation()) {
                (true, true) => "none".into(),
                (true, false) => "not decided yet".into(),
                _ => text,
            };
            explanation.stages.push(ExplainStage { name, mark, text, details });
        }
    }

    fn flavor_stage(&self, explanation: &Explanation, workload: &Workload) -> (String, Vec<String>) {
        let assignments = workload.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
        let assigned: BTreeSet<_> = assignments.flat_map(|it| it.flavors.values()).map(String::as_str).collect();
        if !assigned.is_empty() {
            return (assigned.into_iter().collect::<Vec<_>>().join(", "), Vec::new());
        }
        let offered: BTreeSet<_> = explanation.quotas.iter().map(|it| it.flavor.to_string()).collect();
        let offered = listed(offered.into_iter()).join(", ");
        (if offered.is_empty() { offered } else { format!("the queue offers {offered}") }, Vec::new())
    }

    fn quota(&self, explanation: &Explanation, workload: &Workload, needs: &Resources) -> (String, Vec<String>) {
        if let Some(admission) = &workload.status.admission {
            let mut held = Resources::default();
            admission
                .pod_set_assignments
                .iter()
                .for_each(|it| held.add(&Resources::parse(&it.resource_usage).unwrap_or_default()));
            return (format!("holds {}", or_nothing(spell(&held))), Vec::new());
        }
        let flavors = explanation
            .cluster_queue
            .iter()
            .filter(|_| self.permissions.has_quota())
            .flat_map(|queue| self.queues.free_quota(queue))
            .flatten();
        let free = flavors.filter_map(|(flavor, free)| {
            let amounts = free.iter().filter(|(resource, _)| needs.find(resource).is_some());
            let amounts: Vec<_> =
                amounts.map(|(resource, amount)| crate::analysis::spell_one(resource, amount)).collect();
            (!amounts.is_empty()).then(|| format!("free in flavor {flavor}: {}", amounts.join(", ")))
        });
        let pods: i64 = workload.spec.pod_sets.iter().map(|set| i64::from(set.count)).sum();
        (format!("needs {} for {}", or_nothing(spell(needs)), count(pods, "pod")), listed(free))
    }
}

fn or_nothing(text: String) -> String {
    if text.is_empty() { "nothing".into() } else { text }
}

fn queue(explanation: &Explanation, workload: &Workload) -> (String, Vec<String>) {
    let mut text = explanation.local_queue.as_ref().map_or("no LocalQueue".into(), |name| format!("LocalQueue {name}"));
    text.extend(explanation.cluster_queue.iter().map(|name| format!(" of ClusterQueue {name}")));
    text += &format!(", priority {}", workload.spec.priority.unwrap_or(0));
    text.extend(workload.spec.priority_class_ref.iter().map(|class| format!(" ({})", class.name)));
    (text, Vec::new())
}

fn topology(workload: &Workload) -> (String, Vec<String>) {
    let assignments = workload.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
    let domains: Vec<_> =
        assignments.filter_map(|it| it.topology_assignment.as_ref()).flat_map(|it| it.domains()).collect();
    if !domains.is_empty() {
        let details =
            domains.iter().map(|domain| format!("{} in {}", count(domain.count, "pod"), domain.values.join(" / ")));
        return (format!("placed in {}", count(domains.len(), "domain")), listed(details));
    }
    let wishes = workload.spec.pod_sets.iter().filter_map(|set| {
        let request = set.topology_request.as_ref()?;
        let required = request.required.as_ref().map(|level| format!("{} in one {level}", count(set.count, "pod")));
        required.or(request
            .preferred
            .as_ref()
            .map(|level| format!("{} in one {level} if possible", count(set.count, "pod"))))
    });
    (wishes.collect::<Vec<_>>().join("; "), Vec::new())
}

fn checks(workload: &Workload) -> (String, Vec<String>) {
    let checks = &workload.status.admission_checks;
    let ready = checks.iter().filter(|check| check.state == CheckState::Ready).count();
    let details = checks.iter().map(|it| {
        format!("{} is {:?}{}{}", it.name, it.state, if it.message.is_empty() { "" } else { ": " }, it.message)
    });
    (if checks.is_empty() { String::new() } else { format!("{ready} of {} ready", checks.len()) }, listed(details))
}

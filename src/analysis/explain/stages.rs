//! The stages before a job's pods exist.

use std::collections::BTreeSet;

use super::{ExplainStage, Explanation, PendingReason, StageStatus, published_reason};
use crate::analysis::overview::{find_queue, queue_tree};
use crate::analysis::summary::admission_state;
use crate::analysis::{ClusterSnapshot, count, format_resources};
use crate::api::kueue::{CheckState, Workload};
use crate::model::charge::{AccountKey, FlavorAmounts, LeftoverPods};
use crate::model::resources::JOBS;
use crate::model::slice::name_on_pods;
use crate::model::workload::{pod_count, remaining_pods};
use crate::model::{Amount, Name, NamespacedName, ObjectId, Resolvability, Resources};

const STAGES: [&str; 5] = ["Queue", "Flavor", "Quota", "Topology", "Checks"];
const MAX_LISTED: usize = 6;

fn stage_of(reason: &PendingReason) -> &'static str {
    match reason.code {
        "NeverFits" if !reason.message.contains("gives at most") => "Flavor",
        "NeverFits" | "ResourceNotCovered" | "AwaitingQuota" | "AwaitingVictims" | "AwaitingMinRunTime"
        | "PreemptionGated" => "Quota",
        "AwaitingReservation" | "QuotaSetAside" => "Quota",
        "UserCapReached" | "ExceedsUserCap" | "BudgetSpent" | "ExceedsBudget" => "Quota",
        "AwaitingChecks" => "Checks",
        "NoRoom" => "Topology",
        _ => "Queue",
    }
}

fn listed(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut items: Vec<_> = items.collect();
    if let Some(more) = items.len().checked_sub(MAX_LISTED).filter(|more| *more > 1) {
        items.truncate(MAX_LISTED);
        items.push(format!("and {more} more"));
    }
    items
}

pub(super) fn explain_stages(
    snapshot: &ClusterSnapshot,
    explanation: &mut Explanation,
    key: &NamespacedName,
    workload: &Workload,
    reason: Option<&PendingReason>,
) {
    let needs = snapshot.queueing().total_requests(key).unwrap_or_default();
    let row = explanation.cluster_queue.as_ref().and_then(|queue| find_queue(queue_tree(snapshot), queue));
    if let Some(row) = row.filter(|row| row.kind == "ClusterQueue") {
        explanation.quotas = row.quotas.into_iter().filter(|quota| needs.find(&quota.resource).is_some()).collect();
    }
    let texts = [
        queue(explanation, workload),
        flavor(explanation, workload),
        quota(snapshot, explanation, workload, &needs),
        topology(workload),
        checks(workload),
    ];
    let stuck = reason.and_then(|reason| STAGES.iter().position(|name| *name == stage_of(reason)));
    for (index, (name, (mut text, mut details))) in STAGES.into_iter().zip(texts).enumerate() {
        let mark = match reason.filter(|_| stuck == Some(index)) {
            Some(reason) => {
                if snapshot.permissions().lacks_config {
                    let other = published_reason(workload).filter(|published| published.code != reason.code);
                    details.extend(other.map(|other| format!("The server last said: {}", other.message)));
                }
                if reason.resolvability == Resolvability::Never { StageStatus::Blocked } else { StageStatus::Waiting }
            }
            None if text.is_empty() || stuck.is_some_and(|stuck| index > stuck) => StageStatus::Open,
            None => StageStatus::Passed,
        };
        if text.is_empty() {
            text = match (mark, name) {
                (StageStatus::Open, _) if admission_state(workload).has_quota_reservation() => "none",
                (StageStatus::Open, _) => "not decided yet",
                (StageStatus::Blocked, "Topology") => "the nodes of its flavor could never hold all of its pods",
                (_, "Topology") => "the nodes of its flavor cannot take all of its pods now",
                (_, "Flavor") => "no flavor of its queue suits it",
                _ => "it waits for them to be tried again",
            }
            .into();
        }
        explanation.stages.push(ExplainStage { name, mark, text, details });
    }
}

/// A stage's text, and its details.
type StageText = (String, Vec<String>);

fn flavor(explanation: &Explanation, workload: &Workload) -> StageText {
    let assignments = workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    let assigned: BTreeSet<_> = assignments.flat_map(|it| it.flavors.values()).map(String::as_str).collect();
    if !assigned.is_empty() {
        return (Vec::from_iter(assigned).join(", "), Vec::new());
    }
    let offered: BTreeSet<_> = explanation.quotas.iter().map(|quota| quota.flavor.to_string()).collect();
    let offered = listed(offered.into_iter()).join(", ");
    (if offered.is_empty() { offered } else { format!("the queue offers {offered}") }, Vec::new())
}

fn quota(snapshot: &ClusterSnapshot, explanation: &Explanation, workload: &Workload, needs: &Resources) -> StageText {
    if let Some(admission) = &workload.status.admission {
        let mut held = Resources::default();
        for assignment in &admission.pod_set_assignments {
            let set = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name);
            let requested = set.map_or(0, |set| pod_count(set.count));
            let admitted = assignment.count.map_or(requested, pod_count);
            let left = remaining_pods(&workload.status.reclaimable_pods, &assignment.name, requested);
            for (resource, amount) in
                Resources::parse_sorted(assignment.resource_usage.iter()).unwrap_or_default().iter()
            {
                let per_pod = || Amount::from_millis(amount.millis() / i128::from(admitted));
                *held.entry(resource) +=
                    if left < admitted && resource != JOBS { per_pod().times(left) } else { amount };
            }
        }
        let namespace = ObjectId::of(&workload.metadata).namespace;
        let workload = NamespacedName { namespace, name: name_on_pods(&workload.metadata).into() };
        let excess =
            snapshot.queueing().excess_of(&AccountKey { workload, queue: Name::new(&admission.cluster_queue) });
        let charged = excess.map(|excess| {
            let mut charged = held.clone();
            charged.add(&by_resource(excess));
            format!("its pods differ from that, so it is charged {}", or_nothing(format_resources(&charged)))
        });
        return (format!("holds {}", or_nothing(format_resources(&held))), Vec::from_iter(charged));
    }
    let queue = explanation.cluster_queue.as_ref().filter(|_| snapshot.permissions().has_quota());
    let flavors = queue.map(|queue| snapshot.queueing().free_quota(queue).concat()).unwrap_or_default();
    let free = flavors.iter().filter_map(|(flavor, free)| {
        let amounts = free.iter().filter(|(resource, _)| needs.find(resource).is_some());
        let amounts: Vec<_> = amounts.map(|(resource, amount)| amount.format_with(resource)).collect();
        (!amounts.is_empty()).then(|| format!("free in flavor {flavor}: {}", amounts.join(", ")))
    });
    let leftovers = queue.into_iter().flat_map(|queue| snapshot.queueing().leftovers_in(queue));
    let leftovers = leftovers.map(|(key, pods, usage)| describe_leftovers(&explanation.namespace, key, pods, &usage));
    let details = [listed(free), listed(leftovers)].concat();
    let pods: i64 = workload.spec.pod_sets.iter().map(|set| i64::from(set.count)).sum();
    (format!("needs {} for {}", or_nothing(format_resources(needs)), count(pods, "pod")), details)
}

/// One tenant never reads the names of another.
fn describe_leftovers(
    namespace: &str,
    workload: &NamespacedName,
    pods: &LeftoverPods,
    usage: &FlavorAmounts,
) -> String {
    let whose = match workload {
        _ if workload.name.is_empty() => "that clean up after deleted jobs".into(),
        _ if workload.namespace == namespace => format!("that outlive the quota of Workload {}", workload.name),
        _ => "that outlive the quota of a job in another namespace".into(),
    };
    let kind = if pods.stopping { "terminating pods" } else { "pods" };
    format!("{} is charged to {kind} {whose}", format_resources(&by_resource(usage)))
}

fn by_resource(amounts: &FlavorAmounts) -> Resources {
    amounts.iter().map(|((_, resource), amount)| (resource.clone(), *amount)).collect()
}

fn or_nothing(text: String) -> String {
    if text.is_empty() { "nothing".into() } else { text }
}

fn queue(explanation: &Explanation, workload: &Workload) -> StageText {
    let mut text = explanation.local_queue.as_ref().map_or("no LocalQueue".into(), |name| format!("LocalQueue {name}"));
    text.extend(explanation.cluster_queue.iter().map(|name| format!(" of ClusterQueue {name}")));
    text += &format!(", priority {}", workload.spec.priority.unwrap_or(0));
    text.extend(workload.spec.priority_class_ref.iter().map(|class| format!(" ({})", class.name)));
    (text, explanation.user.iter().map(|user| format!("submitted by {user}")).collect())
}

fn topology(workload: &Workload) -> StageText {
    let assignments = workload.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
    let domains: Vec<_> =
        assignments.filter_map(|it| it.topology_assignment.as_ref()).flat_map(|it| it.domains()).collect();
    if !domains.is_empty() {
        let details =
            domains.iter().map(|domain| format!("{} in {}", count(domain.count, "pod"), domain.values.join(" / ")));
        return (format!("placed in {}", count(domains.len(), "domain")), listed(details));
    }
    let requests = workload.spec.pod_sets.iter().filter_map(|set| {
        let request = set.topology_request.as_ref()?;
        let (level, ending) = match &request.required {
            Some(level) => (level, ""),
            None => (request.preferred.as_ref()?, " if possible"),
        };
        Some(format!("{} in one {level}{ending}", count(set.count, "pod")))
    });
    (requests.collect::<Vec<_>>().join("; "), Vec::new())
}

fn checks(workload: &Workload) -> StageText {
    let checks = &workload.status.admission_checks;
    let ready = checks.iter().filter(|check| check.state == CheckState::Ready).count();
    let details = checks.iter().map(|it| {
        format!("{} is {:?}{}{}", it.name, it.state, if it.message.is_empty() { "" } else { ": " }, it.message)
    });
    (if checks.is_empty() { String::new() } else { format!("{ready} of {} ready", checks.len()) }, listed(details))
}

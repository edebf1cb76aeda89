//! Keeps gated pods and their Workload in step. Such a pod starts by losing its gate, and stops by being deleted.

mod edits;
mod group;
mod parent;

use serde_json::json;

pub use self::edits::{PodEdit, release_pods};
pub use self::group::samples;
use self::group::{Bond, Group, Roster};
pub use self::parent::{plan_parent, workloads_of_parent};
use super::upkeep::{
    adopt, after_stop, blocked, check_news, discard, follow_labels, obstructed, prebuilt_missing, why_stop,
};
use super::{Action, Step, Surroundings, patch, status, with_object};
use crate::api::kueue::{Workload, annotation, reason};
use crate::kinds::claim::{Claim, Owner};
use crate::kinds::pod::Member;
use crate::kinds::start::Obstacle;

/// For a lone pod, or all the pods that name one group. `claim` is the Workload that they own or name.
pub fn plan_pods(members: &[&Member], claim: Option<&Claim>, around: &Surroundings) -> Step {
    let Some(group) = Group::of(members, claim, around) else { return Action::Rest.into() };
    let is_theirs = |claim: &Claim| match (&group.bond, &claim.owner) {
        (Bond::Lone, _) => claim.is_owned_by(&group.job.id.uid),
        (_, Owner::Controller { .. }) => false,
        (_, owner) => matches!(owner, Owner::Group(_)) || group.job.prebuilt.is_some(),
    };
    match claim {
        Some(claim) if !is_theirs(claim) => match (&group.bond, adopt(&group.job, claim, around)) {
            (Bond::Lone, Some(step)) => step,
            (Bond::Lone, None) => plan_group(&group, None, around),
            _ => edits::drop_finalizers(&group, false).unwrap_or_else(|| {
                let message = format!("The Workload {:?} belongs to something else; rename the group", claim.id.name);
                Step::from(Action::Rest).warning("WorkloadNameConflict", message)
            }),
        },
        claim => plan_group(&group, claim, around),
    }
}

/// The Workload that these pods would get. Each needs its source.
pub fn workload_of_pods(members: &[Member], around: &Surroundings) -> Result<Workload, String> {
    let group = Group::of(&members.iter().collect::<Vec<_>>(), None, around).ok_or("there are no pods")?;
    group.shortfall.clone().map_or_else(|| group.workload(around).unwrap_or(Err("a pod was not read".into())), Err)
}

fn plan_group(group: &Group, claim: Option<&Claim>, around: &Surroundings) -> Step {
    let job = &group.job;
    // The Workload first: until it is finished, the pods are the only record of how they ended.
    if let Some((outcome, claim)) = job.outcome.as_ref().zip(claim.filter(|claim| !claim.finished && !claim.deleting)) {
        let why = if outcome.succeeded { reason::SUCCEEDED } else { reason::FAILED };
        return status::finish(claim, why, &outcome.message, around.now);
    }
    if let Some(step) = edits::drop_finalizers(group, job.outcome.is_some() || claim.is_some_and(|it| it.finished)) {
        return step;
    }
    match claim {
        Some(claim) if job.outcome.is_some() && claim.deleting => discard(claim, ""),
        _ if job.outcome.is_some() && group.members.iter().any(|member| member.is_active()) => Step::from(Action::Rest)
            .warning("ErrWorkloadCompose", "The pod group has finished; delete its old pods, or use another name"),
        _ if job.outcome.is_some() => Action::Rest.into(),
        Some(claim) => with_workload(group, claim, around),
        None => without_workload(group, around),
    }
}

fn without_workload(group: &Group, around: &Surroundings) -> Step {
    if let Some(step) = edits::stop(group.running(), "NoMatchingWorkload", "The pod has no Workload") {
        return if around.fresh { step } else { Action::Reread.into() };
    }
    if let Some(step) = group.await_ending(around.now) {
        return step;
    }
    if !matches!(group.bond, Bond::Part(_)) && !group.members.iter().any(|member| member.is_active()) {
        return Action::Rest.into();
    }
    if let Some(name) = &group.job.prebuilt {
        return prebuilt_missing(name, around);
    }
    if let Some(why) = &group.shortfall {
        return Step::from(Action::Rest).telling("WaitingForPods", format!("The pod cannot be queued yet: {why}"));
    }
    match group.workload(around) {
        Some(Ok(workload)) => Action::CreateWorkload(Box::new(workload)).into(),
        Some(Err(why)) => blocked(format!("The job cannot be queued: {why}"), around),
        None => Action::Reread.into(),
    }
}

fn with_workload(group: &Group, claim: &Claim, around: &Surroundings) -> Step {
    let (job, matches) = (&group.job, group.matches(claim));
    let may_run = matches && claim.lets_run();
    let foreign = |member: &Member| member.pod_set().directives.started_under().is_some_and(|it| it != claim.id.name);
    let why = if may_run { "The pod was started under another Workload" } else { why_stop(claim, matches) };
    if let Some(step) = edits::stop(group.running().filter(|it| !may_run || foreign(it)), stop_reason(claim), why) {
        return step;
    }
    let roster = group.roster();
    let is_open = !claim.finished && !claim.deleting;
    if let Some(step) = is_open.then(|| follow_members(group, &roster, claim, around)).flatten() {
        return step;
    }
    if let Some(step) = group.await_ending(around.now).filter(|_| !may_run) {
        return step;
    }
    // New pods have taken the name of a group that is over.
    let inherited = matches!(group.bond, Bond::Loose { .. }) && !group.members.iter().any(|it| claim.names_pod(it));
    if claim.deleting || (claim.finished && inherited && job.prebuilt.is_none()) {
        return discard(claim, "The group has new pods");
    }
    if let Some(step) = after_stop(job, claim, matches, around) {
        return step;
    }
    let running = || start(group, &roster, claim, around).or_else(|| status::pods_ready(job, claim, around.now));
    shrink(group, claim)
        .or_else(|| status::reclaimable_pods(job, claim))
        .or_else(|| may_run.then(running).flatten())
        .or_else(|| follow_labels(job, claim, around))
        .or_else(|| group.await_ending(around.now))
        .or_else(|| roster.misfits.first().map(|member| misfit(member)))
        .unwrap_or_else(|| check_news(claim))
}

fn stop_reason(claim: &Claim) -> &'static str {
    match claim {
        Claim { deleting: true, .. } => "WorkloadDeleted",
        Claim { evicted: true, .. } => "WorkloadEvicted",
        Claim { admitted: true, .. } => "NoMatchingWorkload",
        _ => "NotAdmitted",
    }
}

/// Keeps a group's Workload owned by exactly the pods that have a place in it, and out of the queue while some lack.
fn follow_members(group: &Group, roster: &Roster, claim: &Claim, around: &Surroundings) -> Option<Step> {
    let Bond::Loose { .. } = group.bond else { return None };
    // A controller would only make another, so its spare pod waits as a replacement.
    let spare = roster.surplus.iter().filter(|member| member.job.parent.is_none());
    let unwanted = spare.chain(roster.surplus.iter().chain(&roster.misfits).filter(|member| member.is_running()));
    if let Some(step) = edits::stop(unwanted.copied(), "ExcessPodDeleted", "The pod's group has no place for it") {
        return Some(step);
    }
    if roster.seated.iter().any(|(member, _)| !claim.names_pod(member)) {
        return Some(with_object(claim, |workload| {
            let others = workload.metadata.owner_references.iter().flatten().filter(|owner| owner.kind != "Pod");
            let owners: Vec<_> = others.cloned().chain(group.owners(roster, around)).collect();
            let annotations = json!({annotation::IS_GROUP_WORKLOAD: "true"});
            patch(claim, json!({"metadata": {"ownerReferences": owners, "annotations": annotations}}))
        }));
    }
    status::awaiting_pods(claim, group.missing(roster), around.now)
}

/// A StatefulSet that was scaled down gives quota back in place.
fn shrink(group: &Group, claim: &Claim) -> Option<Step> {
    let count =
        group.job.pod_sets.first().zip(claim.pod_sets.first()).filter(|(set, it)| set.count < it.count)?.0.count;
    Some(with_object(claim, |workload| {
        let mut sets = workload.spec.pod_sets.clone();
        sets.iter_mut().take(1).for_each(|set| set.count = count);
        patch(claim, json!({"spec": {"podSets": sets}}))
    }))
}

fn start(group: &Group, roster: &Roster, claim: &Claim, around: &Surroundings) -> Option<Step> {
    let mut gated = roster.seated.iter().filter(|(member, _)| member.job.suspended).peekable();
    gated.peek()?;
    Some(with_object(claim, |workload| {
        let sets = |index: usize| (&group.job.pod_sets[index], &claim.pod_sets[index].name);
        match edits::ungate(gated.map(|(member, index)| (*member, sets(*index))), workload, around) {
            Ok(step) => step,
            // One odd replacement is no reason to end the pods that run.
            Err(Obstacle::Conflict(why)) if group.running().next().is_some() => {
                blocked(format!("A pod cannot start: {why}"), around)
            }
            Err(obstacle) => obstructed(obstacle, claim, around),
        }
    }))
}

fn misfit(member: &Member) -> Step {
    let name = &member.job.id.name;
    let message = format!("The pod {name} differs from its group in role, resources, queue or total count; delete it");
    Step::from(Action::Rest).warning("ErrWorkloadCompose", message)
}

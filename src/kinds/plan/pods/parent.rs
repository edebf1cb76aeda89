//! Splits a StatefulSet or a LeaderWorkerSet into parts with one Workload each.

use std::collections::{BTreeMap, BTreeSet};

use super::group::{Bond, Group, in_order};
use super::{plan_group, release_pods};
use crate::api::kueue::{Workload, annotation};
use crate::kinds::claim::Claim;
use crate::kinds::plan::upkeep::{blocked, discard};
use crate::kinds::plan::{Action, Standing, Step, Surroundings};
use crate::kinds::pod::{Home, Member};
use crate::kinds::{Job, Replicas, compose};
use crate::model::ObjectId;

type Claims<'a> = BTreeMap<i32, &'a Claim>;
type Members<'a> = BTreeMap<i32, Vec<&'a Member>>;

/// `members` are the pods that name the parent, and `owned` the Workloads that it owns.
pub fn plan_parent(
    job: &Job,
    standing: Standing,
    members: &[&Member],
    owned: &[&Claim],
    around: &Surroundings,
) -> Step {
    if job.deleting {
        return release_pods(members, true);
    }
    if standing != Standing::Queued {
        return match release_pods(members, false) {
            // A pod may be seen before the change that queued its parent.
            step if step.action != Action::Rest => {
                if around.fresh {
                    step
                } else {
                    Action::Reread.into()
                }
            }
            rest => owned.first().map_or(rest, |claim| discard(claim, "The job is no longer queued")),
        };
    }
    if let Some(flaw) = &job.flaw {
        return blocked(format!("The job cannot be queued: {flaw}"), around);
    }
    let mut by_age = owned.to_vec();
    by_age.sort_by_key(|claim| (claim.reserved, claim.id.name.clone()));
    let claims: Claims = by_age.into_iter().map(|claim| (claim.part, claim)).collect();
    let parts = parts(job, members, &claims, around);
    let claim_of = |part: &Group| if let Bond::Part(index) = part.bond { claims.get(&index).copied() } else { None };
    let used: BTreeSet<_> = parts.iter().filter_map(claim_of).map(|claim| &claim.id.name).collect();
    let unused =
        owned.iter().filter(|claim| !used.contains(&claim.id.name)).map(|it| discard(it, "It has no pods left"));
    let steps = unused.chain(parts.iter().map(|part| plan_group(part, claim_of(part), around)));
    let mut idle = release_pods(members, true);
    for step in steps {
        idle = match (&idle.action, &step.action) {
            (Action::EditPods(_), _) => break,
            (Action::RestUntil(first), Action::RestUntil(second)) if first <= second => idle,
            (_, Action::RestUntil(_)) | (Action::Rest, Action::Blocked) => step,
            (Action::Rest, Action::Rest) if step.notice.is_some() => step,
            (_, Action::Rest | Action::Blocked) => idle,
            _ => return step,
        };
    }
    idle
}

/// The Workloads of a parent that has none yet.
pub fn workloads_of_parent(job: &Job, around: &Surroundings) -> Result<Vec<Workload>, String> {
    parts(job, &[], &Claims::new(), around).iter().filter_map(|part| part.workload(around)).collect()
}

fn parts<'a>(job: &Job, members: &[&'a Member], claims: &Claims, around: &Surroundings) -> Vec<Group<'a>> {
    let first = if let Some(Replicas::Ordinals { first }) = job.replicas { first } else { 0 };
    let mut by_index = Members::new();
    for member in members {
        // A StatefulSet's pods may be those of an earlier one with the same name.
        let is_own = matches!(job.replicas, Some(Replicas::Groups(_)))
            || member.job.parent.as_ref().is_some_and(|owner| owner.uid == job.id.uid);
        if let (Home::Parent { index, .. }, true) = (&member.home, is_own) {
            by_index.entry(index.saturating_sub(first)).or_default().push(member);
        }
    }
    let part = |index: i32, length: i32, name: String| {
        let members = by_index.range(index..index.saturating_add(length)).flat_map(|(_, members)| members.clone());
        let members = in_order(&members.collect::<Vec<_>>());
        let name = compose::workload_name(&around.kind.resource, &ObjectId { name: name.into(), ..job.id.clone() });
        Group { job: job.clone(), name: name.into(), members, bond: Bond::Part(index), shortfall: None }
    };
    let mut parts: Vec<_> = match job.replicas {
        Some(Replicas::Groups(count)) => {
            // A rolling update adds groups for a while, and a group that was scaled away takes time to stop.
            let is_live =
                |index: &i32, it: &Member| it.is_active() || (claims.contains_key(index) && it.occupies(around.now));
            let live = by_index.range(count..).filter(|(index, members)| members.iter().any(|it| is_live(index, it)));
            let indexes = (0..count).chain(live.map(|(index, _)| *index));
            indexes.map(|index| part(index, 1, format!("{}-{index}", job.id.name))).collect()
        }
        _ => {
            let range = |(start, length): (i32, i32)| {
                let name = if start == 0 { job.id.name.to_string() } else { format!("{}-{start}", job.id.name) };
                let mut part = part(start, length, name);
                part.job
                    .pod_sets
                    .iter_mut()
                    .for_each(|set| (set.count, set.first_index) = (length, first.saturating_add(start)));
                part
            };
            ranges(job, &by_index, claims, around).into_iter().map(range).collect()
        }
    };
    for part in &mut parts {
        let ready = part.running().filter(|member| member.job.pods_ready).count();
        part.job.pods_ready = ready as i64 >= part.job.pod_sets.iter().map(|set| i64::from(set.count)).sum();
    }
    parts
}

/// The first ordinal and the length of each part of a StatefulSet. A part that holds quota does not grow, so that
/// scaling up queues only the new pods. A set that must stay within one domain cannot be split.
fn ranges(job: &Job, members: &Members, claims: &Claims, around: &Surroundings) -> Vec<(i32, i32)> {
    let Some(set) = job.pod_sets.first() else { return Vec::new() };
    let occupied = members.iter().rev().find(|(_, members)| members.iter().any(|it| it.occupies(around.now)));
    let end = set.count.max(occupied.map_or(0, |(index, _)| index.saturating_add(1)));
    let together = [annotation::REQUIRED_TOPOLOGY, annotation::SLICE_TOPOLOGY, annotation::SLICE_CONSTRAINTS];
    let may_split = together.iter().all(|key| set.directives.annotations.get(key).is_none());
    let held = |claim: &Claim| claim.pod_sets.first().filter(|_| claim.reserved && may_split).map(|it| it.count.max(1));
    let (mut ranges, mut start) = (Vec::new(), 0);
    while start < end {
        let next =
            claims.range(start + 1..end).find(|(_, claim)| held(claim).is_some()).map_or(end, |(index, _)| *index);
        let length = claims.get(&start).and_then(|claim| held(claim)).unwrap_or(i32::MAX).min(next - start);
        ranges.push((start, length));
        start += length;
    }
    ranges
}

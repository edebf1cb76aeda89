//! Splits a StatefulSet or a LeaderWorkerSet into parts with one Workload each.

use std::collections::{BTreeMap, BTreeSet};

use super::group::{GroupKind, PodGroup, in_order};
use super::{plan_group, release_pods};
use crate::api::kueue::{Workload, annotation};
use crate::jobs::pod::{GatedPod, PodMembership};
use crate::jobs::reconcile::common::{blocked, delete_workload};
use crate::jobs::reconcile::{JobAction, QueueMembership, ReconcileContext, ReconcileResult};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, Replicas, construct_workload};
use crate::model::ObjectId;

type WorkloadsByPart<'a> = BTreeMap<i32, &'a JobWorkload>;
type PodsByPart<'a> = BTreeMap<i32, Vec<&'a GatedPod>>;

/// `members` are the pods that name the parent, and `owned` the Workloads that it owns.
pub fn reconcile_parent(
    job: &GenericJob,
    membership: QueueMembership,
    members: &[&GatedPod],
    owned: &[&JobWorkload],
    around: &ReconcileContext,
) -> ReconcileResult {
    if job.deleting {
        return release_pods(members, true);
    }
    if membership != QueueMembership::Queued {
        return match release_pods(members, false) {
            // A pod may be seen before the change that queued its parent.
            step if step.action != JobAction::Nothing => {
                if around.fresh {
                    step
                } else {
                    JobAction::Reread.into()
                }
            }
            rest => owned.first().map_or(rest, |workload| delete_workload(workload, "The job is no longer queued")),
        };
    }
    if let Some(flaw) = &job.error {
        return blocked(format!("The job cannot be queued: {flaw}"), around);
    }
    let mut by_age = owned.to_vec();
    by_age.sort_by_key(|workload| (workload.reserved, workload.id.name.clone()));
    let workloads: WorkloadsByPart = by_age.into_iter().map(|workload| (workload.part, workload)).collect();
    let parts = parts(job, members, &workloads, around);
    let claim_of =
        |part: &PodGroup| if let GroupKind::Part(index) = part.kind { workloads.get(&index).copied() } else { None };
    let used: BTreeSet<_> = parts.iter().filter_map(claim_of).map(|workload| &workload.id.name).collect();
    let unused = owned
        .iter()
        .filter(|workload| !used.contains(&workload.id.name))
        .map(|it| delete_workload(it, "It has no pods left"));
    let steps = unused.chain(parts.iter().map(|part| plan_group(part, claim_of(part), around)));
    let mut idle = release_pods(members, true);
    for step in steps {
        idle = match (&idle.action, &step.action) {
            (JobAction::EditPods(_), _) => break,
            (JobAction::RequeueAt(first), JobAction::RequeueAt(second)) if first <= second => idle,
            (_, JobAction::RequeueAt(_)) | (JobAction::Nothing, JobAction::Blocked) => step,
            (JobAction::Nothing, JobAction::Nothing) if step.event.is_some() => step,
            (_, JobAction::Nothing | JobAction::Blocked) => idle,
            _ => return step,
        };
    }
    idle
}

/// The Workloads of a parent that has none yet.
pub fn workloads_of_parent(job: &GenericJob, around: &ReconcileContext) -> Result<Vec<Workload>, String> {
    parts(job, &[], &WorkloadsByPart::new(), around).iter().filter_map(|part| part.workload(around)).collect()
}

fn parts<'a>(
    job: &GenericJob,
    members: &[&'a GatedPod],
    workloads: &WorkloadsByPart,
    around: &ReconcileContext,
) -> Vec<PodGroup<'a>> {
    let first = if let Some(Replicas::Ordinals { first }) = job.replicas { first } else { 0 };
    let mut by_index = PodsByPart::new();
    for member in members {
        // A StatefulSet's pods may be those of an earlier one with the same name.
        let is_own = matches!(job.replicas, Some(Replicas::Groups(_)))
            || member.job.parent.as_ref().is_some_and(|owner| owner.uid == job.id.uid);
        if let (PodMembership::Parent { index, .. }, true) = (&member.membership, is_own) {
            by_index.entry(index.saturating_sub(first)).or_default().push(member);
        }
    }
    let part = |index: i32, length: i32, name: String| {
        let members = by_index.range(index..index.saturating_add(length)).flat_map(|(_, members)| members.clone());
        let members = in_order(&members.collect::<Vec<_>>());
        let name =
            construct_workload::workload_name(&around.kind.resource, &ObjectId { name: name.into(), ..job.id.clone() });
        PodGroup { job: job.clone(), name: name.into(), pods: members, kind: GroupKind::Part(index), shortfall: None }
    };
    let mut parts: Vec<_> = match job.replicas {
        Some(Replicas::Groups(count)) => {
            // A rolling update adds groups for a while, and a group that was scaled away takes time to stop.
            let is_live = |index: &i32, it: &GatedPod| {
                it.is_active() || (workloads.contains_key(index) && it.occupies(around.now))
            };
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
            ranges(job, &by_index, workloads, around).into_iter().map(range).collect()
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
fn ranges(
    job: &GenericJob,
    members: &PodsByPart,
    workloads: &WorkloadsByPart,
    around: &ReconcileContext,
) -> Vec<(i32, i32)> {
    let Some(set) = job.pod_sets.first() else { return Vec::new() };
    let occupied = members.iter().rev().find(|(_, members)| members.iter().any(|it| it.occupies(around.now)));
    let end = set.count.max(occupied.map_or(0, |(index, _)| index.saturating_add(1)));
    let together = [annotation::REQUIRED_TOPOLOGY, annotation::SLICE_TOPOLOGY, annotation::SLICE_CONSTRAINTS];
    let may_split = together.iter().all(|key| set.info.annotations.get(key).is_none());
    let held = |workload: &JobWorkload| {
        workload.pod_sets.first().filter(|_| workload.reserved && may_split).map(|it| it.count.max(1))
    };
    let (mut ranges, mut start) = (Vec::new(), 0);
    while start < end {
        let next = workloads
            .range(start + 1..end)
            .find(|(_, workload)| held(workload).is_some())
            .map_or(end, |(index, _)| *index);
        let length = workloads.get(&start).and_then(|workload| held(workload)).unwrap_or(i32::MAX).min(next - start);
        ranges.push((start, length));
        start += length;
    }
    ranges
}

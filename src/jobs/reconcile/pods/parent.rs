//! Splits a StatefulSet or a LeaderWorkerSet into components with one Workload each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::group::{GroupKind, PodGroup, in_order};
use super::prebuilt::prebuilt_name;
use super::{reconcile_group, release_pods};
use crate::api::kueue::{Workload, annotation};
use crate::jobs::pod::{GatedPod, PodMembership};
use crate::jobs::reconcile::common::{cannot_queue, delete_workload, sync_labels};
use crate::jobs::reconcile::{JobAction, QueueMembership, ReconcileContext, ReconcileResult, status};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, Replicas, construct_workload};
use crate::model::ObjectId;

type WorkloadsByIndex<'a> = BTreeMap<i32, &'a JobWorkload>;
type PodsByIndex<'a> = BTreeMap<i32, Vec<&'a GatedPod>>;

/// `pods` are the pods that name the parent, and `owned` the Workloads that it owns.
pub fn reconcile_parent(
    job: &GenericJob,
    membership: QueueMembership,
    pods: &[&GatedPod],
    owned: &[&JobWorkload],
    context: &ReconcileContext,
) -> ReconcileResult {
    if job.deleting {
        return release_pods(pods, true);
    }
    if membership != QueueMembership::Queued {
        let release = release_pods(pods, false);
        if release.action == JobAction::Nothing {
            return owned.first().map_or(release, |workload| delete_workload(workload, "The job is no longer queued"));
        }
        // A pod may be seen before the change that queued its parent.
        return if context.fresh { release } else { JobAction::Reread.into() };
    }
    if let Some(error) = &job.error {
        return cannot_queue(error, context);
    }
    // Of two Workloads for one component, the one with quota is kept, or else the older.
    let mut sorted = owned.to_vec();
    sorted.sort_by_key(|&workload| {
        (workload.state.has_quota_reservation(), Reverse(workload.created), &workload.id.name)
    });
    let workloads: WorkloadsByIndex = sorted.into_iter().map(|workload| (workload.component, workload)).collect();
    let groups = components(job, pods, &workloads, context);
    let workload_of = |group: &PodGroup| match group.kind {
        GroupKind::Component(index) => workloads.get(&index).copied(),
        _ => None,
    };
    let is_empty = groups.is_empty() && matches!(job.replicas, Some(Replicas::Ordinals { .. }));
    let parked = workloads.get(&0).copied().filter(|it| is_empty && !it.deleting && !it.state.is_finished());
    let used: BTreeSet<_> =
        groups.iter().filter_map(workload_of).chain(parked).map(|workload| &workload.id.name).collect();
    let unused = owned.iter().filter(|workload| !used.contains(&workload.id.name));
    let deletions = unused.map(|workload| delete_workload(workload, "It has no pods left"));
    let parking = parked.and_then(|workload| park(job, workload, context));
    let results =
        deletions.chain(parking).chain(groups.iter().map(|group| reconcile_group(group, workload_of(group), context)));
    // The first write wins. Without one: the earliest requeue, then a block, then an event.
    let mut idle = release_pods(pods, true);
    for result in results {
        idle = match (&idle.action, &result.action) {
            (JobAction::EditPods(_), _) => break,
            (JobAction::RequeueAt(first), JobAction::RequeueAt(second)) if first <= second => idle,
            (_, JobAction::RequeueAt(_)) | (JobAction::Nothing, JobAction::Blocked) => result,
            (JobAction::Nothing, JobAction::Nothing) if result.event.is_some() => result,
            (_, JobAction::Nothing | JobAction::Blocked) => idle,
            _ => return result,
        };
    }
    idle
}

/// A StatefulSet without replicas keeps its first Workload, and with it a deactivation or a back-off.
fn park(job: &GenericJob, workload: &JobWorkload, context: &ReconcileContext) -> Option<ReconcileResult> {
    if workload.state.is_evicted() && workload.state.holds_quota() {
        Some(status::release_quota(job, workload, context.now))
    } else if workload.is_on_hold {
        sync_labels(job, workload, context)
    } else {
        Some(status::hold(workload, "The StatefulSet is scaled to 0", context.now))
    }
}

/// The Workloads of a parent that has none yet.
pub fn workloads_of_parent(job: &GenericJob, context: &ReconcileContext) -> Result<Vec<Workload>, String> {
    let groups = components(job, &[], &WorkloadsByIndex::new(), context);
    groups.iter().filter_map(|group| group.workload(context).transpose()).collect()
}

fn components<'a>(
    job: &GenericJob,
    pods: &[&'a GatedPod],
    workloads: &WorkloadsByIndex,
    context: &ReconcileContext,
) -> Vec<PodGroup<'a>> {
    let first = if let Some(Replicas::Ordinals { first }) = job.replicas { first } else { 0 };
    let mut by_index = PodsByIndex::new();
    for pod in pods {
        // A StatefulSet's pods may be those of an earlier one with the same name.
        let is_own = matches!(job.replicas, Some(Replicas::Groups(_)))
            || pod.job.parent.as_ref().is_some_and(|owner| owner.uid == *job.id.uid);
        if let (PodMembership::Parent { index, .. }, true) = (&pod.membership, is_own) {
            by_index.entry(index.saturating_sub(first)).or_default().push(pod);
        }
    }
    let component = |index: i32, length: i32, name: String| {
        let pods = by_index.range(index..index.saturating_add(length)).flat_map(|(_, pods)| pods.clone());
        let pods = in_order(&pods.collect::<Vec<_>>());
        let id = ObjectId { name: name.into(), ..job.id.clone() };
        let name = construct_workload::workload_name(&context.integration.resource, &id).into();
        let job = GenericJob { prebuilt: prebuilt_name(job, index, context), ..job.clone() };
        PodGroup::new(job, name, pods, GroupKind::Component(index))
    };
    let mut groups = Vec::new();
    if let Some(Replicas::Groups(count)) = job.replicas {
        // A rolling update adds groups for a while, and a group that was scaled away takes time to stop.
        let live = by_index.range(count..).filter(|(index, pods)| {
            pods.iter().any(|pod| pod.is_active() || (workloads.contains_key(index) && pod.occupies(context.now)))
        });
        let indexes = (0..count).chain(live.map(|(index, _)| *index));
        groups.extend(indexes.map(|index| component(index, 1, format!("{}-{index}", job.id.name))));
    } else {
        for (start, length) in ranges(job, &by_index, workloads, context) {
            let name = if start == 0 { job.id.name.to_string() } else { format!("{}-{start}", job.id.name) };
            let mut group = component(start, length, name);
            for set in &mut group.job.pod_sets {
                set.count = length;
                set.first_index = first.saturating_add(start);
            }
            groups.push(group);
        }
    }
    for group in &mut groups {
        let ready = group.running().filter(|pod| pod.job.pods_ready).count();
        group.job.pods_ready = ready as i64 >= group.job.pod_sets.iter().map(|set| i64::from(set.count)).sum();
    }
    groups
}

/// The first ordinal and the length of each component of a StatefulSet. One that holds quota does not grow, so that
/// scaling up queues only the new pods. One that is held back is not merged into another, which would let its pods run.
/// A set that must stay within one domain, or whose Workload is prebuilt, cannot be split.
fn ranges(
    job: &GenericJob,
    pods: &PodsByIndex,
    workloads: &WorkloadsByIndex,
    context: &ReconcileContext,
) -> Vec<(i32, i32)> {
    let Some(set) = job.pod_sets.first() else { return Vec::new() };
    let occupied = pods.iter().rev().find(|(_, pods)| pods.iter().any(|pod| pod.occupies(context.now)));
    let end = set.count.max(occupied.map_or(0, |(index, _)| index.saturating_add(1)));
    let together = [annotation::REQUIRED_TOPOLOGY, annotation::SLICE_TOPOLOGY, annotation::SLICE_CONSTRAINTS];
    let may_split =
        together.iter().all(|key| set.info.annotations.get(key).is_none()) && prebuilt_name(job, 0, context).is_none();
    let fixed_length = |workload: &JobWorkload| {
        workload
            .pod_sets
            .first()
            .filter(|_| workload.state.has_quota_reservation() && may_split)
            .map(|set| set.count.max(1))
    };
    let mut ranges = Vec::new();
    let mut start = 0;
    while start < end {
        let stays = |workload: &JobWorkload| fixed_length(workload).is_some() || (workload.is_held_back && may_split);
        let next_fixed = workloads.range(start + 1..end).find(|(_, workload)| stays(workload));
        let space = next_fixed.map_or(end, |(index, _)| *index) - start;
        let length = workloads.get(&start).and_then(|workload| fixed_length(workload)).unwrap_or(space).min(space);
        ranges.push((start, length));
        start += length;
    }
    ranges
}

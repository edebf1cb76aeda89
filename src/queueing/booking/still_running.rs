//! The jobs that would be in a Reservation's way at its start, and their eviction.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::quota::{all_admitted, path, usage_in};
use crate::api::kueue::{condition, reason};
use crate::api::reservation::{StillRunning, StillRunningAction};
use crate::model::booking::{Booking, BookingSubject, Maintenance, QuotaBooking, time_of};
use crate::model::charge::AccountKey;
use crate::model::pod_info::PodInfo;
use crate::model::workload::pod_count;
use crate::model::{Amount, NamespacedName, Resources};
use crate::queueing::WorkloadId;
use crate::queueing::cache::{
    AdmittedWorkload, CohortTree, QuotaIndex, QuotaSnapshot, QuotaUsage, QuotaView, UsageOverlay,
};
use crate::queueing::reconciler::Reconciler;
use crate::queueing::workload::{DEFAULT_GRACE_SECONDS, WorkloadState, lifecycle};

/// Seconds for an eviction to reach the pods, and for their kubelets to report them gone.
const EVICTION_MARGIN: i64 = 15;
/// As in the CRD's description.
pub(super) const MAX_LISTED: usize = 64;
/// The reason of a victim's Preempted condition.
const PREEMPTED_FOR: &str = "Reservation";

/// By the id of a Workload or of leftover pods: whether evicting it would help.
type InTheWay = BTreeMap<WorkloadId, bool>;

pub(super) fn review_bookings(parts: &mut Reconciler, now: Timestamp) {
    parts.cache.bookings.next_eviction = None;
    for booking in parts.cache.bookings.live.iter().map(|it| it.booking.clone()).collect::<Vec<_>>() {
        let at = booking.window.start.max(now.as_second());
        let (nodes, in_the_way) = match &booking.subject {
            BookingSubject::Quota(booked) => (None, holding_quota_of(parts, booked, at).unwrap_or_default()),
            BookingSubject::Maintenance(maintenance) => {
                let (nodes, in_the_way) = running_on(parts, maintenance, now);
                (Some(nodes), in_the_way)
            }
        };
        let mut listed = Vec::new();
        for (id, helps) in in_the_way {
            listed.extend(deal_with(parts, id, &booking, helps && booking.evicts, now));
        }
        listed.sort_by(|a, b| (&a.namespace, &a.workload).cmp(&(&b.namespace, &b.workload)));
        let Some(entry) = parts.cache.bookings.entries.get_mut(&booking.name) else { continue };
        // What its own jobs use is in the status too, and the writer skips what has not changed.
        parts.changed.reservations.insert(booking.name.clone());
        (entry.nodes, entry.still_running) = (nodes, listed);
    }
}

/// Evicts it if that is due, and says what happens to it.
fn deal_with(
    parts: &mut Reconciler,
    id: WorkloadId,
    booking: &Booking,
    evicts: bool,
    now: Timestamp,
) -> Option<StillRunning> {
    let (key, ends, grace) = match parts.workloads.get(id) {
        Some(it) => (NamespacedName::from(&it.spec.object), it.ends_if_started(now), it.grace_seconds()),
        None => (parts.leftovers.account_of(id)?.workload.clone(), i64::MAX, DEFAULT_GRACE_SECONDS),
    };
    let due = booking.window.start.saturating_sub(grace).saturating_sub(EVICTION_MARGIN);
    if evicts && due > now.as_second() {
        let next = &mut parts.cache.bookings.next_eviction;
        *next = Some(next.map_or(due, |next| next.min(due)));
    } else if evicts && evict_for(parts, id, booking, now) {
        let evicted = &mut parts.cache.bookings.entries.get_mut(&booking.name)?.evicted;
        let name = format!("{}/{}", key.namespace, key.name);
        if evicted.len() < MAX_LISTED && !evicted.contains(&name) {
            evicted.push(name);
        }
    }
    Some(StillRunning {
        namespace: key.namespace,
        workload: key.name,
        ends_by: (ends < i64::MAX).then(|| time_of(ends)),
        action: if evicts { StillRunningAction::Evict } else { StillRunningAction::Keep },
        evict_at: evicts.then(|| time_of(due)),
    })
}

/// Returns whether it did. A Workload that cannot be written is reconciled when it can, which calls for a review.
fn evict_for(parts: &mut Reconciler, id: WorkloadId, booking: &Booking, now: Timestamp) -> bool {
    let Some(workload) = parts.workloads.get_mut(id) else {
        parts.leftovers.preempt(id, parts.cache, parts.queues);
        return true;
    };
    let is_stopping =
        workload.is(condition::EVICTED) || workload.spec.deleting || workload.status().admission.is_none();
    if is_stopping || !workload.is_writable(now) {
        return false;
    }
    let (name, window) = (&booking.name, booking.window);
    let message = match booking.quota() {
        None => format!("Preempted for Reservation {name}, which closes its nodes for maintenance {window}"),
        Some(booked) if workload.admission().is_some_and(|it| it.cluster_queue == booked.queue) => {
            format!("Preempted for Reservation {name}, which sets its quota aside {window}")
        }
        Some(_) => {
            format!("Preempted for a Reservation of another queue, which needs the quota that it borrows {window}")
        }
    };
    workload.set_condition(condition::PREEMPTED, true, PREEMPTED_FOR, &message, now);
    lifecycle::evict(workload, reason::PREEMPTED, PREEMPTED_FOR, &message, now);
    parts.reconcile_workload(id, now);
    true
}

/// How many nodes it selects, and the jobs with pods on them that may not have ended by its start.
fn running_on(parts: &Reconciler, maintenance: &Maintenance, now: Timestamp) -> (usize, InTheWay) {
    let nodes = || parts.tas.cache().node_snapshots().filter(|node| maintenance.selects(&node.facts));
    let mut in_the_way = InTheWay::new();
    for pod in nodes().flat_map(|node| node.pods()) {
        let Some(id) = holder_of(parts, pod) else { continue };
        let workload = parts.workloads.get(id);
        let is_stopping = workload.is_some_and(|it| it.is(condition::EVICTED));
        let ends_in_time = workload.is_some_and(|it| it.ends_if_started(now) <= maintenance.window.start);
        if !ends_in_time && (is_stopping || !pod.deleting) {
            // Placement would let such a pod back in, so that its job would be evicted for ever.
            let is_exempt = pod.critical || parts.config.exempt_namespaces().any(|it| pod.id.namespace == it);
            *in_the_way.entry(id).or_default() |= !is_exempt && !parts.config.berth.shadow;
        }
    }
    (nodes().count(), in_the_way)
}

/// The Workload that a pod runs under, or else the leftover pods that it is one of.
fn holder_of(parts: &Reconciler, pod: &PodInfo) -> Option<WorkloadId> {
    let account: Option<AccountKey> = pod.charge.as_ref().map(|record| record.account(&pod.id.namespace));
    let key = match &account {
        Some(account) => account.workload.clone(),
        None => pod.gang().filter(|_| pod.pod_set.is_some())?,
    };
    let holder = parts.workloads.named(&key).find(|it| it.admission().is_some() && it.has_the_pods());
    // Pods that clean up after a deleted job name no Workload, and are not queued.
    holder.map(|it| it.id).or_else(|| parts.leftovers.id_of(account.as_ref().filter(|_| !key.name.is_empty())?))
}

/// As few as it takes to free the quota at that second. Only a queue that would be borrowing then loses jobs: first
/// the Reservation's own, then the others, each in the order of preemption.
fn holding_quota_of(parts: &Reconciler, booked: &QuotaBooking, at: i64) -> Option<InTheWay> {
    let (tree, own) = parts.cache.hierarchy.queue(&booked.queue)?;
    let mut overlay = UsageOverlay::default();
    let mut quota = QuotaSnapshot::new(tree.quota(), &mut overlay);
    let mut candidates = Vec::new();
    let margin = Resources::parse(&parts.config.berth.pod_margin).unwrap_or_default();
    for admitted in all_admitted(tree) {
        quota.remove_usage(&admitted.usage);
        if admitted.ends > at {
            let usage = usage_without_margin(parts, tree, admitted, &margin);
            quota.add_usage(&usage);
            candidates.push((admitted, usage));
        }
    }
    for claim in parts.cache.bookings.claims(tree).iter().filter(|it| it.start <= at && at < it.end) {
        quota.add_usage(&claim.usage);
    }
    let mut short: Vec<_> = usage_in(tree, booked)?.iter().map(|(index, _)| *index).collect();
    short.retain(|index| quota.headroom(*index) < Amount::ZERO);
    let lacking =
        |quota: &QuotaSnapshot| -> Amount { short.iter().map(|index| Amount::ZERO.less(quota.headroom(*index))).sum() };
    let is_booked = |it: &AdmittedWorkload| {
        let mut open = parts.cache.bookings.open.values();
        open.any(|open| open.id == it.id) || parts.cache.bookings.member_until(it.id).is_some_and(|end| end > at)
    };
    candidates.retain(|(it, _)| !short.is_empty() && !is_booked(it));
    candidates.sort_by_key(|(it, _)| (!it.evicted, it.node != own.node, it.protected, it.preemption_order));
    let mut victims = Vec::new();
    for (admitted, usage) in &candidates {
        let before = lacking(&quota);
        if before.is_zero() || !(admitted.evicted || usage.iter().any(|it| borrows_from(&quota, it.0, &short))) {
            continue;
        }
        quota.remove_usage(usage);
        if lacking(&quota) < before {
            victims.push((admitted, usage));
        } else {
            quota.add_usage(usage);
        }
    }
    let (least, mut in_the_way) = (lacking(&quota), InTheWay::new());
    for (admitted, usage) in victims.into_iter().rev() {
        quota.add_usage(usage);
        if lacking(&quota) > least {
            quota.remove_usage(usage);
            // Leftover pods that are stopping need nothing more.
            in_the_way.extend(
                (!admitted.evicted || parts.workloads.get(admitted.id).is_some()).then_some((admitted.id, true)),
            );
        }
    }
    Some(in_the_way)
}

/// What its pods take within their margin is never refused, so an evicted job would come back and take it again.
fn usage_without_margin(
    parts: &Reconciler,
    tree: &CohortTree,
    admitted: &AdmittedWorkload,
    margin: &Resources,
) -> QuotaUsage {
    let queue = || tree.quota().node(admitted.node).name.clone();
    let workload = parts.workloads.get(admitted.id).filter(|it| !parts.cache.excesses.is_empty() && it.has_the_pods());
    let excess =
        workload.and_then(|it| parts.cache.excesses.get(&AccountKey { workload: it.pods_key(), queue: queue() }));
    let sets = workload.and_then(WorkloadState::admission).into_iter().flat_map(|it| &it.pod_set_assignments);
    let pods: u64 = sets.map(|set| u64::from(set.count.map_or(1, pod_count))).sum();
    let usage = admitted.usage.iter().map(|&(index, amount)| {
        let info = tree.quota().flavor_resource_of(index);
        let beyond = excess.and_then(|it| it.get(&(info.flavor.clone(), info.resource.clone())).copied());
        (index, amount.less(beyond.unwrap_or_default().min(margin.get(&info.resource).times(pods)).max(Amount::ZERO)))
    });
    usage.collect()
}

/// Whether this quota is one of the `short` ones and exceeded, or is exceeded all the way up to a cohort above one of them.
fn borrows_from(quota: &QuotaSnapshot, index: QuotaIndex, short: &[QuotaIndex]) -> bool {
    let shared: BTreeSet<_> = short.iter().flat_map(|short| path(quota.tree(), *short)).collect();
    path(quota.tree(), index).any(|above| shared.contains(&above))
        && quota.is_borrowing(index)
        && path(quota.tree(), index).take_while(|above| !shared.contains(above)).all(|above| quota.is_borrowing(above))
}

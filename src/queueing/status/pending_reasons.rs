//! Says why a Workload is not admitted.

use jiff::Timestamp;

use super::quota_shortage::scarcest;
use crate::api::kueue::condition;
use crate::model::Amount;
use crate::model::reason::{QueueReason, QuotaShortage, Shortfall};
use crate::queueing::cache::{Cache, QuotaIndex, QuotaUsage, QuotaView, add_to, amount_in};
use crate::queueing::queue::{QueueEntry, QueueManager, starvation_guard};
use crate::queueing::scheduler::FlavorIndexes;
use crate::queueing::tas::TasState;
use crate::queueing::workload::{
    PendingWorkload, WorkloadId, WorkloadState, WorkloadStore, admission_checks, preemption_gates,
};

/// The messages of so many Workloads at the front of a StrictFIFO queue follow each new head.
pub const NEAR_HEAD: usize = 8;

pub struct PendingReasons<'a> {
    pub cache: &'a Cache,
    pub queues: &'a QueueManager,
    pub workloads: &'a WorkloadStore,
    pub tas: &'a TasState,
}

impl PendingReasons<'_> {
    pub fn explain(&self, workload: &WorkloadState, now: Timestamp) -> Option<QueueReason> {
        if workload.is(condition::FINISHED) || workload.is(condition::ADMITTED) {
            return None;
        }
        if workload.admission().is_some() {
            let checks = admission_checks::unready(workload);
            if checks.is_empty()
                && let Some(reason) = self.tas.delayed_shortfall(workload, &self.cache.objects, now)
            {
                return Some(reason);
            }
            return Some(QueueReason::AwaitingChecks { checks });
        }
        match PendingWorkload::of(workload, self.cache, now) {
            Ok(pending) => Some(self.explain_queued(workload, &pending, workload.queue_entry()?, now)),
            Err(reason) => Some(*reason),
        }
    }

    fn explain_queued(
        &self,
        workload: &WorkloadState,
        pending: &PendingWorkload,
        entry: &QueueEntry,
        now: Timestamp,
    ) -> QueueReason {
        let PendingWorkload { tree, queue, requests, class } = pending;
        let queues = self.queues.tree(queue.tree);
        let id = workload.id;
        let name = queue.name.clone();
        // One tenant never reads the names of another.
        let name_of = |other: WorkloadId| {
            let object = &self.workloads.get(other)?.spec.object;
            (object.namespace == workload.spec.object.namespace).then(|| object.name.clone())
        };
        let shortage = |gaps: Vec<QuotaShortage>, lacks_room| {
            let mut needs = requests.needs(&class.requests, &queue.spec);
            let overtaken_since = workload.overtaken_since.as_deref().copied();
            needs.retain(|need| gaps.is_empty() || gaps.iter().any(|gap| gap.resource == need.resource));
            QueueReason::Shortage { queue: queue.name.clone(), needs, overtaken_since, gaps, lacks_room, at: now }
        };
        let no_room =
            |shortfall, quota_is_lent| QueueReason::NoRoom { shortfall: Box::new(shortfall), quota_is_lent, at: now };
        if let Some(never) = requests.never_fits(&class.requests, queue, tree.quota(), self.cache.objects.flavors()) {
            return never;
        }
        if let Some(reason) = self.cache.policies.obstacle(&queue.name, class, now) {
            return reason;
        }
        let front = if queue.spec.strict { queues.pending(queue.index).front(NEAR_HEAD) } else { Vec::new() };
        if let Some(&head) = front.first().filter(|head| **head != id) {
            return QueueReason::BehindHead { queue: name, head: name_of(head), lasting: front.contains(&id), at: now };
        }
        if queues.loop_guard.awaits_victims(id) {
            return QueueReason::AwaitingVictims { queue: name };
        }
        if queues.awaits_min_run_time(queue.index, id) {
            return QueueReason::AwaitingMinRunTime;
        }
        if queues.pending(queue.index).is_gated(class) {
            return QueueReason::PreemptionGated { gates: preemption_gates::closed(workload).cloned().collect() };
        }
        if let Some(booked) = self.cache.bookings.in_the_way(pending, class.ends_if_started(now)) {
            return QueueReason::BookedAway(Box::new(booked));
        }
        let shortfall = match self.topology_shortfall(pending, entry) {
            Ok(shortfall) => shortfall,
            Err(gaps) => {
                let own = |index| tree.quota().unused(index, false);
                return match self.shortfall_of_all(pending, entry, |_| Amount::MAX) {
                    None => shortage(gaps, false),
                    Some(shortfall) if shortfall.never => no_room(shortfall, false),
                    Some(_) => match self.shortfall_of_all(pending, entry, own).filter(|it| !it.never) {
                        Some(shortfall) => no_room(shortfall, true),
                        None => shortage(gaps, true),
                    },
                };
            }
        };
        let guarded =
            starvation_guard::guarded_flavors(queues.pending(queue.index), entry.order, queue, tree.quota(), now);
        if let Some(guarded) = guarded.iter().find(|guarded| class.requests.allows(guarded.flavor)) {
            let flavor = queue.spec.flavor_name(guarded.flavor).clone();
            return QueueReason::Guarded { queue: name, flavor, held_for: name_of(guarded.held_for) };
        }
        let would_delay = || {
            let fair_sharing = self.cache.objects.config().fair_sharing.is_some();
            queues.plan.obstacles(tree, queue, entry, fair_sharing, now.as_second()).hold_back(self.tas.cache())
        };
        match shortfall {
            Some(shortfall) => no_room(shortfall, false),
            None if self.cache.is_admission_blocked() => QueueReason::AwaitingReadyPods,
            None if would_delay() => QueueReason::WouldDelay { queue: name },
            None => shortage(Vec::new(), false),
        }
    }

    /// What the nodes lack, or as an error what quota does. A flavor whose nodes can never hold the Workload counts
    /// only if all are so.
    fn topology_shortfall(
        &self,
        pending: &PendingWorkload,
        entry: &QueueEntry,
    ) -> Result<Option<Shortfall>, Vec<QuotaShortage>> {
        let mut never = Vec::<Shortfall>::new();
        loop {
            let is_possible = |flavor: &str| never.iter().all(|shortfall| shortfall.flavor != flavor);
            let flavors = match flavors_with_quota(pending, is_possible, |index| pending.tree.quota().available(index))
            {
                Ok(flavors) if pending.class.requests.tas.is_some() => flavors,
                Err(gaps) if !gaps.is_empty() => return Err(gaps),
                _ => return Ok(never.into_iter().next()),
            };
            match self.tas.shortfall(pending.queue, &entry.class, flavors) {
                Some(shortfall) if shortfall.never && is_possible(&shortfall.flavor) => never.push(shortfall),
                shortfall => return Ok(shortfall),
            }
        }
    }

    /// What the nodes would lack if this much quota were `free`, unless some flavor would then have room.
    fn shortfall_of_all(
        &self,
        pending: &PendingWorkload,
        entry: &QueueEntry,
        free: impl Fn(QuotaIndex) -> Amount,
    ) -> Option<Shortfall> {
        pending.class.requests.tas.as_ref()?;
        let mut full = Vec::<Shortfall>::new();
        while let Ok(flavors) = flavors_with_quota(pending, |flavor| full.iter().all(|it| it.flavor != flavor), &free) {
            let shortfall = self.tas.shortfall(pending.queue, &entry.class, flavors)?;
            // A pod set that requests nothing gets the same flavor again.
            if full.iter().any(|known| known.flavor == shortfall.flavor) {
                break;
            }
            full.push(shortfall);
        }
        full.into_iter().min_by_key(|shortfall| shortfall.never)
    }
}

/// For each group request, the first flavor with enough quota; or what each flavor lacks for the first that has none.
pub fn flavors_with_quota(
    PendingWorkload { tree, queue, class, .. }: &PendingWorkload,
    is_possible: impl Fn(&str) -> bool,
    free: impl Fn(QuotaIndex) -> Amount,
) -> Result<FlavorIndexes, Vec<QuotaShortage>> {
    let counts = class.requests.min_counts();
    let mut taken = QuotaUsage::new();
    let mut flavors = FlavorIndexes::new();
    for request in &class.requests.groups {
        let shortage_in = |flavor| {
            let needs =
                request.usage(queue, flavor, counts).map(|(index, amount)| (index, amount + amount_in(&taken, index)));
            scarcest(tree.quota(), queue, needs, &free)
        };
        let name = |flavor: &usize| queue.spec.flavor_name(request.flavor(*flavor));
        let possible = || request.allowed_flavors().filter(|flavor| is_possible(name(flavor)));
        let Some(flavor) = possible().find(|flavor| shortage_in(*flavor).is_none()) else {
            return Err(possible().filter_map(shortage_in).collect());
        };
        for (index, amount) in request.usage(queue, flavor, counts) {
            add_to(&mut taken, index, amount);
        }
        flavors.push(flavor);
    }
    Ok(flavors)
}

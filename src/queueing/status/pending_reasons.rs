//! Says why a Workload waits, and keeps that in its status at a bounded rate of writes.
//!
//! A message is rewritten only when the reason changes. The figures of the moment in it carry their time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use jiff::Timestamp;

use crate::api::kueue::{Conditions, PodSetRequest, condition, reason};
use crate::model::reason::{QueueReason, QuotaShortage, Shortfall};
use crate::model::{Name, NamespacedName, Resolvability, Resources};
use crate::queueing::cache::quota::{QuotaUsage, add_to, amount_in};
use crate::queueing::index::{PendingWorkload, is_on_hold};
use crate::queueing::queue::pending_queue::QueueEntry;
use crate::queueing::queue::starvation_guard;
use crate::queueing::scheduler::flavor_assigner::FlavorIndexes;
use crate::queueing::workload::{WorkloadLocation, WorkloadState, admission_checks, after};
use crate::queueing::{QueueingCore, WorkloadEventKind, WorkloadId, WorkloadWrite};

/// 25 messages a second, after a burst of 250. Most Workloads of a long queue that moves never need theirs.
const WRITE_SPACING: Duration = Duration::from_millis(40);
/// Admissions are paid for from the same budget, down to this pace of messages.
const MAX_SPACING: Duration = Duration::from_millis(200);
const BURST: Duration = Duration::from_secs(10);
/// So many Workloads of a StrictFIFO queue are told of each new head.
const TOLD_OF_HEAD: usize = 8;
/// So many Workloads of a queue with a starvation guard or a Topology are looked at again as things change.
const WATCHED: usize = 256;
const RECHECK_SPACING: Duration = Duration::from_secs(1);
const LOOKS_PER_CALL: usize = 1024;

/// The Workloads whose message may be out of date.
#[derive(Clone, Debug, Default)]
pub struct MessageBacklog {
    /// LocalQueues take turns, so that a flood in one does not leave the others without an answer.
    stale: BTreeMap<NamespacedName, BTreeSet<WorkloadId>>,
    last_served: NamespacedName,
    /// ClusterQueues with doubts about the front of their line, and about all of it.
    stale_heads: BTreeSet<Name>,
    stale_queues: BTreeSet<Name>,
    /// Their message is about something that any cycle can end.
    transient: BTreeSet<WorkloadId>,
    watched: BTreeSet<Name>,
    cycle_ran: bool,
    next_recheck: Timestamp,
    /// Moves on with every write; writes stop while it is more than a burst ahead.
    paid_until: Timestamp,
    last_write: Timestamp,
}

impl MessageBacklog {
    pub fn add(&mut self, local: &NamespacedName, id: WorkloadId) {
        self.stale.entry(local.clone()).or_default().insert(id);
    }

    pub fn front_changed(&mut self, queue: &Name, strict: bool) {
        self.stale_heads.extend(strict.then(|| queue.clone()));
    }

    pub fn ceilings_changed(&mut self, queue: &Name) {
        self.stale_queues.insert(queue.clone());
    }

    pub fn watch(&mut self, queue: &Name) {
        self.watched.insert(queue.clone());
    }

    pub fn a_cycle_ran(&mut self) {
        self.cycle_ran = true;
    }

    pub fn make_way_for_admission(&mut self, now: Timestamp) {
        let paid_until = after(self.paid_until.max(now), WRITE_SPACING);
        self.paid_until = paid_until.min(after(self.last_write, BURST + MAX_SPACING)).max(self.paid_until);
    }

    fn pop(&mut self) -> Option<WorkloadId> {
        let later = self.stale.range((Bound::Excluded(&self.last_served), Bound::Unbounded));
        self.last_served = later.chain(&self.stale).next()?.0.clone();
        let ids = self.stale.get_mut(&self.last_served)?;
        let id = ids.pop_first();
        if ids.is_empty() {
            self.stale.remove(&self.last_served);
        }
        id
    }

    fn recheck_time(&self) -> Option<Timestamp> {
        (self.cycle_ran && !(self.transient.is_empty() && self.watched.is_empty())).then_some(self.next_recheck)
    }

    fn next_write_time(&self) -> Timestamp {
        self.paid_until.checked_sub(BURST).unwrap_or(Timestamp::MIN)
    }
}

impl QueueingCore {
    /// Why the Workload is not admitted; `None` if it is, has finished or does not exist. Call `decide` first.
    pub fn why(&self, workload: &NamespacedName, now: Timestamp) -> Option<QueueReason> {
        self.explain(self.workloads.get(self.ids.get(workload)?)?, now)
    }

    /// The next message to bring up to date. These writes matter less than those of `decide`.
    pub fn next_explanation(&mut self, now: Timestamp) -> Option<WorkloadWrite> {
        if self.next_explanation_time()? > now {
            return None;
        }
        self.gather_doubts(now);
        for _ in 0..LOOKS_PER_CALL {
            let id = self.messages.pop()?;
            if let Some(write) = self.reword(id, now) {
                self.messages.paid_until = after(self.messages.paid_until.max(now), WRITE_SPACING);
                self.messages.last_write = now;
                return Some(write);
            }
        }
        None
    }

    /// When `next_explanation` may have something. It may be in the past.
    pub fn next_explanation_time(&self) -> Option<Timestamp> {
        let backlog = &self.messages;
        let has_doubts =
            !(backlog.stale.is_empty() && backlog.stale_heads.is_empty() && backlog.stale_queues.is_empty());
        let due = if has_doubts { Timestamp::MIN } else { backlog.recheck_time()? };
        (!self.has_cycles_to_run()).then(|| due.max(backlog.next_write_time()))
    }

    fn gather_doubts(&mut self, now: Timestamp) {
        let (backlog, mut ids) = (&mut self.messages, Vec::new());
        if backlog.recheck_time().is_some_and(|due| due <= now) {
            (backlog.cycle_ran, backlog.next_recheck) = (false, after(now, RECHECK_SPACING));
            ids.extend(std::mem::take(&mut backlog.transient));
            for (tree, member) in
                std::mem::take(&mut backlog.watched).iter().filter_map(|queue| self.hierarchy.queue(queue))
            {
                ids.extend(tree.pending[member].front(WATCHED, &tree.queues[member].scores));
            }
        }
        for (tree, member) in
            std::mem::take(&mut backlog.stale_heads).iter().filter_map(|queue| self.hierarchy.queue(queue))
        {
            // Twice as many, for those that have been pushed back.
            ids.extend(tree.pending[member].front(2 * TOLD_OF_HEAD, &tree.queues[member].scores));
        }
        ids.extend(
            std::mem::take(&mut backlog.stale_queues).iter().flat_map(|queue| &self.usage.queue(queue).workloads),
        );
        for (id, workload) in ids.iter().filter_map(|id| self.workloads.get_key_value(id)) {
            backlog.add(&workload.spec.local, *id);
        }
    }

    fn reword(&mut self, id: WorkloadId, now: Timestamp) -> Option<WorkloadWrite> {
        // One with a write in flight comes back when that has ended.
        let workload = self.workloads.get(&id).filter(|it| it.is_saved() && it.is_writable(now))?;
        if workload.admission().is_some() || workload.spec.deleting || is_on_hold(workload) {
            return None;
        }
        let why = self.explain(workload, now)?;
        if matches!(
            why,
            QueueReason::AwaitingVictims { .. }
                | QueueReason::AwaitingMinRunTime
                | QueueReason::AwaitingReadyPods
                | QueueReason::Guarded { .. }
        ) {
            self.messages.transient.insert(id);
        }
        let known = workload.status().conditions.of_type(condition::QUOTA_RESERVED);
        // Only the start is compared, since a very long message is stored cut short.
        let lasting = format!("{why:#}");
        if known.is_some_and(|known| known.message.starts_with(&lasting[..lasting.floor_char_boundary(16_384)])) {
            return None;
        }
        let requests = self.requests_of(workload);
        let workload = self.workloads.get_mut(&id)?;
        let message = why.to_string();
        workload.set_condition(condition::QUOTA_RESERVED, false, why.condition_reason(), &message, now);
        workload.edit().resource_requests = requests;
        if why.resolvability() == Resolvability::Never
            && why.condition_reason() == reason::PENDING
            && workload.spec.active
        {
            workload.record_event(WorkloadEventKind::Warning { reason: reason::PENDING, message });
        }
        workload.take_write(id)
    }

    fn requests_of(&self, workload: &WorkloadState) -> Vec<PodSetRequest> {
        let Ok(demand) = self.total_requests(workload) else { return Vec::new() };
        let requests = demand.sets.iter().zip(&demand.requests).zip(&demand.counts).map(|((set, request), count)| {
            let total: Resources =
                request.per_pod.iter().map(|(name, amount)| (name.clone(), amount.times(*count))).collect();
            PodSetRequest { name: set.name.to_string(), resources: total.to_list() }
        });
        requests.collect()
    }

    fn explain(&self, workload: &WorkloadState, now: Timestamp) -> Option<QueueReason> {
        if workload.is(condition::FINISHED) || workload.is(condition::ADMITTED) {
            return None;
        }
        if workload.admission().is_some() {
            let checks = admission_checks::unready(workload);
            let no_room = checks.is_empty().then(|| self.delayed_shortfall(workload, now)).flatten();
            return no_room.or(Some(QueueReason::AwaitingChecks { checks }));
        }
        match self.as_pending(workload, now) {
            Ok(pending) => self.explain_in_line(workload, &pending, now),
            Err(reason) => Some(*reason),
        }
    }

    fn explain_in_line(
        &self,
        workload: &WorkloadState,
        pending: &PendingWorkload,
        now: Timestamp,
    ) -> Option<QueueReason> {
        let PendingWorkload { tree, queue: member, requests, class } = pending;
        let (line, member) = (&tree.pending[*member], &tree.queues[*member]);
        let WorkloadLocation::Pending(_, entry) = &workload.location else { return None };
        let (id, queue) = (entry.order.id, member.name.clone());
        let name_of = |other: WorkloadId| {
            let object = &self.workloads.get(&other)?.spec.object;
            (object.namespace == workload.spec.object.namespace).then(|| object.name.clone())
        };
        if let Some(never) = requests.never_fits(&class.requests, member, &tree.quota, &self.objects.flavors) {
            return Some(never);
        }
        let shortage = |gaps| {
            let (needs, overtaken_since) = (requests.needs(&class.requests, &member.spec), workload.overtaken_since);
            QueueReason::Shortage { queue: member.name.clone(), needs, overtaken_since, gaps, at: now }
        };
        let front = if member.spec.strict { line.front(TOLD_OF_HEAD, &member.scores) } else { Vec::new() };
        if let Some(&head) = front.first().filter(|head| **head != id) {
            return Some(QueueReason::BehindHead { queue, head: name_of(head), lasting: front.contains(&id), at: now });
        }
        if tree.loop_guard.awaits_victims(id) {
            return Some(QueueReason::AwaitingVictims { queue });
        }
        if tree.awaiting_min_run_time.get(&pending.queue) == Some(&id) {
            return Some(QueueReason::AwaitingMinRunTime);
        }
        let no_room = match self.obstacle(pending, entry) {
            Ok(no_room) => no_room,
            Err(gaps) => return Some(shortage(gaps)),
        };
        for (starving, (group, flavor)) in
            starvation_guard::guarded_flavors(line, entry.order, member, &tree.quota, now.as_second())
        {
            if class.requests.groups.iter().any(|part| part.group == group && part.allowed[flavor]) {
                let flavor = member.spec.groups[group].flavors[flavor].0.clone();
                return Some(QueueReason::Guarded { queue, flavor, held_for: name_of(starving) });
            }
        }
        if let Some(shortfall) = no_room {
            return Some(QueueReason::NoRoom { shortfall: Box::new(shortfall), at: now });
        }
        Some(if self.is_blocked() { QueueReason::AwaitingReadyPods } else { shortage(Vec::new()) })
    }

    /// What quota lacks, or else what the nodes do. A flavor whose nodes can never hold it counts only if all are so.
    fn obstacle(&self, pending: &PendingWorkload, entry: &QueueEntry) -> Result<Option<Shortfall>, Vec<QuotaShortage>> {
        let (queue, requests) = (&pending.tree.queues[pending.queue], &pending.class.requests);
        let mut hopeless = Vec::<Shortfall>::new();
        loop {
            let flavors = match pending.flavors_with_quota(|flavor| hopeless.iter().all(|it| it.flavor != flavor)) {
                Ok(flavors) if requests.tas.is_some() => flavors,
                Err(gaps) if !gaps.is_empty() => return Err(gaps),
                _ => return Ok(hopeless.into_iter().next()),
            };
            let mut known = self.tas.shortfalls.borrow_mut();
            let shortfall = known.entry((queue.name.clone(), entry.class.clone(), flavors)).or_insert_with_key(|key| {
                self.tas.cache.shortfall(&requests.tas_requests(queue, requests.min_counts(), &key.2))
            });
            match shortfall.clone() {
                Some(it) if it.never && hopeless.iter().all(|other| other.flavor != it.flavor) => hopeless.push(it),
                shortfall => return Ok(shortfall),
            }
        }
    }
}

impl PendingWorkload<'_> {
    /// For each part, the first flavor with enough quota; or what each flavor lacks for the first part that has none.
    fn flavors_with_quota(&self, counts: impl Fn(&str) -> bool) -> Result<FlavorIndexes, Vec<QuotaShortage>> {
        let (quota, queue, requests) = (&self.tree.quota, &self.tree.queues[self.queue], &self.class.requests);
        let (mut taken, mut flavors) = (QuotaUsage::new(), FlavorIndexes::new());
        for part in &requests.groups {
            let gap_in = |flavor| {
                part.usage(queue, flavor, requests.min_counts()).find_map(|(index, amount)| {
                    let (free, needed) = (quota.available(index), amount + amount_in(&taken, index));
                    let pair = quota.flavor_resource_of(quota.resource_node(index));
                    (needed > free).then(|| QuotaShortage {
                        flavor: pair.flavor.clone(),
                        resource: pair.resource.clone(),
                        free,
                        needed,
                    })
                })
            };
            let flavors_of_part =
                || part.allowed_flavors().filter(|it| counts(&queue.spec.groups[part.group].flavors[*it].0));
            let Some(roomy) = flavors_of_part().find(|flavor| gap_in(*flavor).is_none()) else {
                return Err(flavors_of_part().filter_map(gap_in).collect());
            };
            part.usage(queue, roomy, requests.min_counts())
                .for_each(|(index, amount)| add_to(&mut taken, index, amount));
            flavors.push(roomy);
        }
        Ok(flavors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admissions_slow_the_messages_but_never_stop_them() {
        let now = Timestamp::from_second(1000).unwrap();
        let mut backlog = MessageBacklog { paid_until: now + BURST, last_write: now, ..MessageBacklog::default() };
        backlog.make_way_for_admission(now);
        assert_eq!(backlog.next_write_time(), now + WRITE_SPACING);
        (0..1000).for_each(|_| backlog.make_way_for_admission(now));
        assert_eq!(backlog.next_write_time(), now + MAX_SPACING);
    }
}

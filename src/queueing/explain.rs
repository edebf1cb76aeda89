//! Says why a Workload waits, and keeps that in its status at a bounded rate of writes.
//!
//! A message is rewritten only when the reason changes. The figures of the moment in it carry their time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use jiff::Timestamp;

use super::filing::{Contender, is_on_hold};
use super::flavor::Choices;
use super::order::Ticket;
use super::quota::{Usage, add_to, amount_in};
use super::workload::{Place, Workload, after};
use super::{Happening, LocalKey, Queues, WorkloadId, Write, checks, guard};
use crate::api::kueue::{Conditions, PodSetRequest, condition, reason};
use crate::model::reason::{Gap, QueueReason, Shortfall};
use crate::model::{Name, Outlook, Resources};

/// 25 messages a second, after a burst of 250. Most Workloads of a long queue that moves never need theirs.
const WRITE_SPACING: Duration = Duration::from_millis(40);
/// Admissions are paid for from the same budget, down to this pace of messages.
const LONGEST_SPACING: Duration = Duration::from_millis(200);
const BURST: Duration = Duration::from_secs(10);
/// So many Workloads of a StrictFIFO queue are told of each new head.
const TOLD_OF_HEAD: usize = 8;
/// So many Workloads of a queue with a starvation guard or a Topology are looked at again as things change.
const WATCHED: usize = 256;
const RECHECK_SPACING: Duration = Duration::from_secs(1);
const LOOKS_PER_CALL: usize = 1024;

/// The Workloads whose message may be out of date.
#[derive(Debug, Default)]
pub struct Backlog {
    /// LocalQueues take turns, so that a flood in one does not leave the others without an answer.
    doubtful: BTreeMap<LocalKey, BTreeSet<WorkloadId>>,
    last_served: LocalKey,
    /// ClusterQueues with doubts about the front of their line, and about all of it.
    fronts: BTreeSet<Name>,
    lines: BTreeSet<Name>,
    /// Their message is about something that any cycle can end.
    fleeting: BTreeSet<WorkloadId>,
    watched: BTreeSet<Name>,
    cycle_ran: bool,
    next_recheck: Timestamp,
    /// Moves on with every write; writes stop while it is more than a burst ahead.
    paid_until: Timestamp,
    last_write: Timestamp,
}

impl Backlog {
    pub fn add(&mut self, local: &LocalKey, id: WorkloadId) {
        self.doubtful.entry(local.clone()).or_default().insert(id);
    }

    pub fn front_changed(&mut self, queue: &Name, strict: bool) {
        self.fronts.extend(strict.then(|| queue.clone()));
    }

    pub fn ceilings_changed(&mut self, queue: &Name) {
        self.lines.insert(queue.clone());
    }

    pub fn watch(&mut self, queue: &Name) {
        self.watched.insert(queue.clone());
    }

    pub fn a_cycle_ran(&mut self) {
        self.cycle_ran = true;
    }

    pub fn make_way_for_admission(&mut self, now: Timestamp) {
        let paid_until = after(self.paid_until.max(now), WRITE_SPACING);
        self.paid_until = paid_until.min(after(self.last_write, BURST + LONGEST_SPACING)).max(self.paid_until);
    }

    fn pop(&mut self) -> Option<WorkloadId> {
        let later = self.doubtful.range((Bound::Excluded(&self.last_served), Bound::Unbounded));
        self.last_served = later.chain(&self.doubtful).next()?.0.clone();
        let ids = self.doubtful.get_mut(&self.last_served)?;
        let id = ids.pop_first();
        if ids.is_empty() {
            self.doubtful.remove(&self.last_served);
        }
        id
    }

    fn recheck_time(&self) -> Option<Timestamp> {
        (self.cycle_ran && !(self.fleeting.is_empty() && self.watched.is_empty())).then_some(self.next_recheck)
    }

    fn next_write_time(&self) -> Timestamp {
        self.paid_until.checked_sub(BURST).unwrap_or(Timestamp::MIN)
    }
}

impl Queues {
    /// Why the Workload is not admitted; `None` if it is, has finished or does not exist. Call `decide` first.
    pub fn why(&self, workload: &LocalKey, now: Timestamp) -> Option<QueueReason> {
        self.explain(self.workloads.get(self.ids.get(workload)?)?, now)
    }

    /// The next message to bring up to date. These writes matter less than those of `decide`.
    pub fn next_explanation(&mut self, now: Timestamp) -> Option<Write> {
        if self.next_explanation_time()? > now {
            return None;
        }
        self.gather_doubts(now);
        for _ in 0..LOOKS_PER_CALL {
            let id = self.explanations.pop()?;
            if let Some(write) = self.reword(id, now) {
                self.explanations.paid_until = after(self.explanations.paid_until.max(now), WRITE_SPACING);
                self.explanations.last_write = now;
                return Some(write);
            }
        }
        None
    }

    /// When `next_explanation` may have something. It may be in the past.
    pub fn next_explanation_time(&self) -> Option<Timestamp> {
        let backlog = &self.explanations;
        let has_doubts = !(backlog.doubtful.is_empty() && backlog.fronts.is_empty() && backlog.lines.is_empty());
        let due = if has_doubts { Timestamp::MIN } else { backlog.recheck_time()? };
        (!self.has_cycles_to_run()).then(|| due.max(backlog.next_write_time()))
    }

    fn gather_doubts(&mut self, now: Timestamp) {
        let (backlog, mut ids) = (&mut self.explanations, Vec::new());
        if backlog.recheck_time().is_some_and(|due| due <= now) {
            (backlog.cycle_ran, backlog.next_recheck) = (false, after(now, RECHECK_SPACING));
            ids.extend(std::mem::take(&mut backlog.fleeting));
            for (tree, member) in
                std::mem::take(&mut backlog.watched).iter().filter_map(|queue| self.forest.queue(queue))
            {
                ids.extend(tree.lines[member].front(WATCHED, &tree.members[member].scores));
            }
        }
        for (tree, member) in std::mem::take(&mut backlog.fronts).iter().filter_map(|queue| self.forest.queue(queue)) {
            // Twice as many, for those that have been pushed back.
            ids.extend(tree.lines[member].front(2 * TOLD_OF_HEAD, &tree.members[member].scores));
        }
        ids.extend(std::mem::take(&mut backlog.lines).iter().flat_map(|queue| &self.books.queue(queue).members));
        for (id, workload) in ids.iter().filter_map(|id| self.workloads.get_key_value(id)) {
            backlog.add(&workload.facts.local, *id);
        }
    }

    fn reword(&mut self, id: WorkloadId, now: Timestamp) -> Option<Write> {
        // One with a write in flight comes back when that has ended.
        let workload = self.workloads.get(&id).filter(|it| it.is_saved() && it.is_writable(now))?;
        if workload.admission().is_some() || workload.facts.deleting || is_on_hold(workload) {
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
            self.explanations.fleeting.insert(id);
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
        if why.outlook() == Outlook::Never && why.condition_reason() == reason::PENDING && workload.facts.active {
            workload.announce(Happening::Warning { reason: reason::PENDING, message });
        }
        workload.take_write(id)
    }

    fn requests_of(&self, workload: &Workload) -> Vec<PodSetRequest> {
        let Ok(demand) = self.demand_of(workload) else { return Vec::new() };
        let requests = demand.sets.iter().zip(&demand.requests).zip(&demand.counts).map(|((set, request), count)| {
            let total: Resources =
                request.per_pod.iter().map(|(name, amount)| (name.clone(), amount.times(*count))).collect();
            PodSetRequest { name: set.name.to_string(), resources: total.to_list() }
        });
        requests.collect()
    }

    fn explain(&self, workload: &Workload, now: Timestamp) -> Option<QueueReason> {
        if workload.is(condition::FINISHED) || workload.is(condition::ADMITTED) {
            return None;
        }
        if workload.admission().is_some() {
            let checks = checks::unready(workload);
            let no_room = checks.is_empty().then(|| self.delayed_shortfall(workload, now)).flatten();
            return no_room.or(Some(QueueReason::AwaitingChecks { checks }));
        }
        match self.contender(workload, now) {
            Ok(contender) => self.explain_in_line(workload, &contender, now),
            Err(reason) => Some(*reason),
        }
    }

    fn explain_in_line(&self, workload: &Workload, contender: &Contender, now: Timestamp) -> Option<QueueReason> {
        let Contender { tree, member, demand, class } = contender;
        let (line, member) = (&tree.lines[*member], &tree.members[*member]);
        let Place::Waiting(_, ticket) = &workload.place else { return None };
        let (id, queue) = (ticket.rank.id, member.name.clone());
        let name_of = |other: WorkloadId| {
            let object = &self.workloads.get(&other)?.facts.object;
            (object.namespace == workload.facts.object.namespace).then(|| object.name.clone())
        };
        if let Some(never) = demand.never_fits(&class.ask, member, &tree.quota, &self.catalog.flavors) {
            return Some(never);
        }
        let shortage = |gaps| {
            let (needs, overtaken_since) = (demand.needs(&class.ask, &member.spec), workload.overtaken_since);
            QueueReason::Shortage { queue: member.name.clone(), needs, overtaken_since, gaps, at: now }
        };
        let front = if member.spec.strict { line.front(TOLD_OF_HEAD, &member.scores) } else { Vec::new() };
        if let Some(&head) = front.first().filter(|head| **head != id) {
            return Some(QueueReason::BehindHead { queue, head: name_of(head), lasting: front.contains(&id), at: now });
        }
        if tree.repeats.awaits_victims(id) {
            return Some(QueueReason::AwaitingVictims { queue });
        }
        if tree.patient.get(&contender.member) == Some(&id) {
            return Some(QueueReason::AwaitingMinRunTime);
        }
        let no_room = match self.obstacle(contender, ticket) {
            Ok(no_room) => no_room,
            Err(gaps) => return Some(shortage(gaps)),
        };
        for (starving, (group, flavor)) in guard::holds(line, ticket.rank, member, &tree.quota, now.as_second()) {
            if class.ask.parts.iter().any(|part| part.group == group && part.allowed[flavor]) {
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
    fn obstacle(&self, contender: &Contender, ticket: &Ticket) -> Result<Option<Shortfall>, Vec<Gap>> {
        let (member, ask) = (&contender.tree.members[contender.member], &contender.class.ask);
        let mut hopeless = Vec::<Shortfall>::new();
        loop {
            let flavors = match contender.flavors_with_quota(|flavor| hopeless.iter().all(|it| it.flavor != flavor)) {
                Ok(flavors) if ask.siting.is_some() => flavors,
                Err(gaps) if !gaps.is_empty() => return Err(gaps),
                _ => return Ok(hopeless.into_iter().next()),
            };
            let mut known = self.gangs.shortfalls.borrow_mut();
            let shortfall =
                known.entry((member.name.clone(), ticket.class.clone(), flavors)).or_insert_with_key(|key| {
                    self.gangs.fleet.shortfall(&ask.room_needs(member, ask.min_counts(), &key.2))
                });
            match shortfall.clone() {
                Some(it) if it.never && hopeless.iter().all(|other| other.flavor != it.flavor) => hopeless.push(it),
                shortfall => return Ok(shortfall),
            }
        }
    }
}

impl Contender<'_> {
    /// For each part, the first flavor with enough quota; or what each flavor lacks for the first part that has none.
    fn flavors_with_quota(&self, counts: impl Fn(&str) -> bool) -> Result<Choices, Vec<Gap>> {
        let (quota, member, ask) = (&self.tree.quota, &self.tree.members[self.member], &self.class.ask);
        let (mut taken, mut flavors) = (Usage::new(), Choices::new());
        for part in &ask.parts {
            let gap_in = |flavor| {
                part.usage(member, flavor, ask.min_counts()).find_map(|(cell, amount)| {
                    let (free, needed) = (quota.available(cell), amount + amount_in(&taken, cell));
                    let pair = quota.pair_of(quota.cell(cell));
                    (needed > free).then(|| Gap {
                        flavor: pair.flavor.clone(),
                        resource: pair.resource.clone(),
                        free,
                        needed,
                    })
                })
            };
            let flavors_of_part =
                || part.allowed_flavors().filter(|it| counts(&member.spec.groups[part.group].flavors[*it].0));
            let Some(roomy) = flavors_of_part().find(|flavor| gap_in(*flavor).is_none()) else {
                return Err(flavors_of_part().filter_map(gap_in).collect());
            };
            part.usage(member, roomy, ask.min_counts()).for_each(|(cell, amount)| add_to(&mut taken, cell, amount));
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
        let mut backlog = Backlog { paid_until: now + BURST, last_write: now, ..Backlog::default() };
        backlog.make_way_for_admission(now);
        assert_eq!(backlog.next_write_time(), now + WRITE_SPACING);
        (0..1000).for_each(|_| backlog.make_way_for_admission(now));
        assert_eq!(backlog.next_write_time(), now + LONGEST_SPACING);
    }
}

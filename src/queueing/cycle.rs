//! One cycle of a tree: every queue puts its head forward, and the heads take turns at the quota.

use std::collections::BTreeMap;

use super::ask::Counts;
use super::flavor::{Attempt, Choices, Mode, Resume, Search};
use super::order::{Line, Ticket};
use super::preempt::{Cause, Contest};
use super::quota::{Quota, Usage};
use super::siting::RoomTest;
use super::spec::Victims;
use super::tree::{Holder, Member, MemberId, Tree};
use super::turns::{Entry, Turns};
use super::{WorkloadId, guard};
use crate::api::config::PreemptionStrategy;
use crate::placement::topology::{Fleet, Plan, Trial};

#[derive(Debug)]
pub struct Grant {
    pub member: MemberId,
    pub ticket: Ticket,
    pub counts: Counts,
    pub flavors: Choices,
    pub plan: Option<Plan>,
}

#[derive(Debug)]
pub struct Preemption {
    pub preemptor: WorkloadId,
    pub victim: WorkloadId,
    pub cause: Cause,
}

/// What a cycle decided. The tree is as it was until the caller files the Workloads anew.
#[derive(Debug, Default)]
pub struct Round {
    pub grants: Vec<Grant>,
    pub preemptions: Vec<Preemption>,
    /// Queues whose head found victims, but lost them or their room to an earlier head.
    pub skipped_preemptors: Vec<MemberId>,
    /// Heads that have begun to wait for their victims' minimum run time.
    pub newly_patient: Vec<WorkloadId>,
    pub heads: usize,
    /// Whether another cycle could decide something.
    pub again: bool,
    /// Whether a line has moved on.
    moved: bool,
    /// How many cycles a head may need to get through its flavors.
    flavors_left: usize,
}

/// What the heads that have had their turn mean for the next.
struct Bookings<'a, 'f> {
    fleet: &'f Fleet,
    /// `None` until room on the nodes has been booked.
    nodes: Option<Trial<'f>>,
    booked: Usage,
    /// The part of `booked` that is admitted in this cycle.
    granted: Usage,
    victims: BTreeMap<WorkloadId, &'a Holder>,
}

impl Tree {
    pub fn cycle(&mut self, strategies: &[PreemptionStrategy], fleet: &Fleet, now: i64) -> Round {
        if std::mem::take(&mut self.wake_due) {
            self.lines.iter_mut().for_each(Line::wake);
            self.alert.extend((0..self.lines.len()).filter(|member| !self.lines[*member].is_empty()));
        }
        self.stirred = false;
        if !self.promising && !self.is_worth_trying(!strategies.is_empty()) {
            self.rest();
            return Round::default();
        }
        self.promising = true;

        let mut round = Round::default();
        // Attempts refer to holders while the rest of the tree changes.
        let members = std::mem::take(&mut self.members);
        let mut entries = Vec::new();
        for index in self.alert.clone() {
            entries.extend(self.nominate(&members, index, strategies, fleet, now, &mut round));
        }
        round.heads = self.alert.len();
        if entries.iter().any(|entry| entry.attempt.mode >= Mode::Preempt) {
            let turns = Turns::new(entries, &mut self.quota, !strategies.is_empty());
            self.take_turns(turns, &members, fleet, &mut round);
        } else {
            drop(entries);
        }
        self.members = members;

        let moved = round.moved || !round.grants.is_empty() || !round.preemptions.is_empty();
        self.idle_cycles = if moved { 0 } else { self.idle_cycles + 1 };
        round.again = self.idle_cycles <= round.flavors_left;
        if !round.again {
            self.resumes.clear();
        }
        round
    }

    /// Tries the head of one line as if it were alone, and sets it aside if that comes to nothing.
    fn nominate<'a>(
        &mut self,
        members: &'a [Member],
        index: MemberId,
        strategies: &[PreemptionStrategy],
        fleet: &Fleet,
        now: i64,
        round: &mut Round,
    ) -> Option<Entry<'a>> {
        let (member, line) = (&members[index], &mut self.lines[index]);
        let Some(ticket) = line.head(&member.scores) else {
            self.alert.remove(&index);
            return None;
        };
        let (rank, id) = (ticket.rank, ticket.rank.id);
        let before = self.resumes.remove(&index).filter(|resume| resume.id == id);
        let guarded = guard::holds(line, rank, member, &self.quota, now);
        let start_from = before.as_ref().map_or(&[][..], |resume| &resume.from);
        let contest = Contest {
            quota: &mut self.quota,
            members,
            member,
            rank,
            repeats: &self.repeats,
            patient: false,
            strategies,
        };
        let has_preempted = self.repeats.has_preempted(id);
        let mut search =
            Search { fleet, has_preempted, contest, ask: &ticket.class.ask, start_from, guarded: &guarded };
        let mut attempt = search.run();
        if attempt.mode < Mode::Preempt && self.protects {
            search.contest.patient = true;
            attempt = search.run();
        }
        let was_patient = self.patient.remove(&index) == Some(id);
        if attempt.is_patient() {
            self.patient.insert(index, id);
            round.newly_patient.extend((!was_patient).then_some(id));
        }

        let attempts = before.as_ref().map_or(1, |resume| resume.attempts + 1);
        let goes_on = attempt.resume_from.iter().any(|from| *from > 0) && attempts <= member.spec.most_flavors();
        if goes_on {
            self.resumes.insert(index, Resume { id, from: attempt.resume_from.clone(), attempts });
        } else if attempt.mode < Mode::Preempt && !member.spec.strict {
            line.set_aside(&ticket);
            round.moved = true;
        }
        if goes_on || before.is_some() {
            round.flavors_left = member.spec.most_flavors().max(round.flavors_left);
        }
        let goes_first = self.repeats.goes_first(id);
        (attempt.mode > Mode::NoFit).then_some(Entry { member: index, node: member.node, goes_first, ticket, attempt })
    }

    fn take_turns(&mut self, mut turns: Turns, members: &[Member], fleet: &Fleet, round: &mut Round) {
        let (booked, granted, victims) = Default::default();
        let mut bookings = Bookings { fleet, nodes: None, booked, granted, victims };
        while let Some(entry) = turns.next(&mut self.quota) {
            let member = &members[entry.member];
            if bookings.take_turn(&entry, member, &mut self.quota, round) {
                self.resumes.remove(&entry.member);
                if entry.attempt.mode == Mode::Preempt && !member.spec.strict && !entry.attempt.is_patient() {
                    self.lines[entry.member].put_in_front(entry.ticket);
                }
            }
        }
        self.quota.give_back(&bookings.booked);
    }

    /// Ends the search at once, with the result that trying every class would have.
    fn rest(&mut self) {
        self.patient.clear();
        self.resumes.clear();
        self.alert.retain(|&member| {
            let strict = self.members[member].spec.strict;
            if !strict {
                self.lines[member].set_all_aside();
            }
            strict && !self.lines[member].is_empty()
        });
    }
}

impl<'a> Bookings<'a, '_> {
    /// Returns whether the head gets its quota, now or once its victims have gone.
    fn take_turn(&mut self, entry: &Entry<'a>, member: &Member, quota: &mut Quota, round: &mut Round) -> bool {
        let attempt = &entry.attempt;
        if attempt.mode == Mode::NoVictims {
            // A queue that cannot be sure to get lent quota back does not lend what its head waits for.
            if member.spec.preemption.in_cohort != Victims::Any {
                let unused = |&(cell, amount)| (cell, quota.unused(cell, attempt.height > 0).min(amount));
                let held: Usage = attempt.usage.iter().map(unused).collect();
                self.book(&held, quota);
            }
            return false;
        }
        let Some(plan) = self.still_fits(attempt, quota).then(|| self.book_room(attempt)).flatten() else {
            round.skipped_preemptors.extend((attempt.mode == Mode::Preempt).then_some(entry.member));
            return false;
        };
        self.book(&attempt.usage, quota);
        let evicts = !attempt.is_patient();
        for victim in &attempt.victims {
            self.victims.insert(victim.holder.id, victim.holder);
            if evicts && !victim.holder.evicted {
                let preemptor = entry.ticket.rank.id;
                round.preemptions.push(Preemption { preemptor, victim: victim.holder.id, cause: victim.cause });
            }
        }
        if attempt.mode == Mode::Fit {
            self.granted.extend_from_slice(&attempt.usage);
            let (counts, flavors) = (attempt.counts.clone(), attempt.flavors.clone());
            round.grants.push(Grant { member: entry.member, ticket: entry.ticket.clone(), counts, flavors, plan });
        }
        true
    }

    /// The plan, if it needs one, made anew beside those of earlier heads. `None` if they have taken its room.
    fn book_room(&mut self, attempt: &Attempt) -> Option<Option<Plan>> {
        let Some((needs, first_plan)) = &attempt.room else { return Some(None) };
        let plan = match &self.nodes {
            None => first_plan.clone(),
            Some(nodes) if attempt.mode == Mode::Fit => nodes.place(needs)?,
            Some(nodes) => {
                let leaving = self.victims.values().copied().chain(attempt.victims.iter().map(|victim| victim.holder));
                RoomTest { trial: nodes.clone().after_endings(), needs: needs.clone() }.plan_without(leaving)?
            }
        };
        self.nodes.get_or_insert_with(|| self.fleet.trial()).book(&plan);
        Some(Some(plan))
    }

    fn still_fits(&self, attempt: &Attempt, quota: &mut Quota) -> bool {
        if attempt.victims.iter().any(|victim| self.victims.contains_key(&victim.holder.id)) {
            return false;
        }
        let leaving = || self.victims.values().copied().chain(attempt.victims.iter().map(|victim| victim.holder));
        leaving().for_each(|holder| quota.give_back(&holder.usage));
        let fits = quota.fits(&attempt.usage);
        leaving().for_each(|holder| quota.take(&holder.usage));
        fits && (attempt.mode != Mode::Fit || self.victims.is_empty() || self.fits_today(attempt, quota))
    }

    /// Victims hold their quota until they have stopped, so an admission must fit beside them and the earlier ones.
    fn fits_today(&self, attempt: &Attempt, quota: &mut Quota) -> bool {
        quota.give_back(&self.booked);
        quota.take(&self.granted);
        let fits = quota.fits(&attempt.usage);
        quota.give_back(&self.granted);
        quota.take(&self.booked);
        fits
    }

    fn book(&mut self, usage: &Usage, quota: &mut Quota) {
        quota.take(usage);
        self.booked.extend_from_slice(usage);
    }
}

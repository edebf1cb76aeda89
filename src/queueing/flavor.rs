//! Chooses a flavor for each part of a Workload, and a smaller size if the whole does not fit.

use smallvec::SmallVec;

use super::WorkloadId;
use super::ask::{Ask, Counts, Part};
use super::guard::Held;
use super::preempt::{Contest, Victim};
use super::quota::{CellId, PairId, Usage, add_to, amount_in};
use super::siting::RoomTest;
use crate::model::Amount;
use crate::placement::topology::{Fleet, Need, Plan};

/// By part of the ask: the position of a flavor in its resource group.
pub type Choices = SmallVec<[usize; 2]>;

/// Where the next attempt starts, after one that stopped at an early flavor and came to nothing.
#[derive(Clone, Debug)]
pub struct Resume {
    pub id: WorkloadId,
    pub from: Choices,
    pub attempts: usize,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    NoFit,
    /// Preemption could make room, but there is nobody whom the policies allow to evict.
    NoVictims,
    /// Needs victims in its own queue.
    Preempt,
    /// Needs victims in other queues only.
    Reclaim,
    Fit,
}

#[derive(Clone, Copy, Debug)]
struct Rating {
    mode: Mode,
    height: u32,
}

#[derive(Debug)]
pub struct Attempt<'a> {
    /// `NoFit`, `NoVictims`, `Preempt` or `Fit`.
    pub mode: Mode,
    pub counts: Counts,
    pub flavors: Choices,
    pub usage: Usage,
    pub height: u32,
    pub victims: Vec<Victim<'a>>,
    /// What it needs of the nodes, and where that is once its victims have gone.
    pub room: Option<(Vec<Need>, Plan)>,
    /// All zeros unless some scan stopped before the last flavor.
    pub resume_from: Choices,
}

impl Attempt<'_> {
    /// It holds its room, and evicts nobody until it can evict all.
    pub fn is_patient(&self) -> bool {
        self.victims.iter().any(|victim| victim.holder.protected && !victim.holder.evicted)
    }
}

/// A rated flavor for one part.
struct Offer<'a> {
    flavor: usize,
    rating: Rating,
    height: u32,
    contested: SmallVec<[PairId; 2]>,
    /// Those of the last contested resource.
    victims: Vec<Victim<'a>>,
}

pub struct Search<'a, 'b> {
    pub fleet: &'b Fleet,
    /// Whether it has evicted others and has yet to get their room.
    pub has_preempted: bool,
    pub contest: Contest<'a, 'b>,
    pub ask: &'b Ask,
    pub start_from: &'b [usize],
    pub guarded: &'b [(WorkloadId, Held)],
}

impl<'a> Search<'a, '_> {
    /// The full size if it fits or finds victims; else the largest smaller size that does; else the failure.
    pub fn run(&mut self) -> Attempt<'a> {
        let mut best = self.attempt(self.ask.counts_without(0));
        if best.mode >= Mode::Preempt {
            return best;
        }
        let (mut fewest, mut most) = (1, self.ask.spare_pods());
        while fewest <= most {
            let dropped = fewest.midpoint(most);
            let attempt = self.attempt(self.ask.counts_without(dropped));
            if attempt.mode >= Mode::Preempt {
                (best, most) = (attempt, dropped - 1);
            } else {
                fewest = dropped + 1;
            }
        }
        best
    }

    fn attempt(&mut self, counts: Counts) -> Attempt<'a> {
        let (flavors, usage, resume_from) = Default::default();
        let mut attempt =
            Attempt { mode: Mode::Fit, counts, flavors, usage, height: 0, victims: vec![], room: None, resume_from };
        let mut contested = SmallVec::<[PairId; 2]>::new();
        for (index, part) in self.ask.parts.iter().enumerate() {
            let (offer, next) = self.scan(part, self.start_from.get(index).copied().unwrap_or(0), &attempt);
            let Some(offer) = offer else {
                // Another flavor for an earlier pod set may leave room for this one.
                attempt.resume_from.truncate(self.ask.parts.partition_point(|earlier| earlier.set < part.set));
                attempt.mode = Mode::NoFit;
                return attempt;
            };
            for (cell, amount) in part.usage(self.contest.member, offer.flavor, &attempt.counts) {
                add_to(&mut attempt.usage, cell, amount);
            }
            attempt.flavors.push(offer.flavor);
            attempt.resume_from.push(next);
            attempt.height = attempt.height.max(offer.height);
            contested.extend(offer.contested);
            attempt.victims = offer.victims;
        }
        let needs = self.ask.room_needs(self.contest.member, &attempt.counts, &attempt.flavors);
        if !needs.is_empty() {
            self.find_room(&mut attempt, contested, needs);
        } else if !contested.is_empty() {
            // For a single amount, the rating has asked the same question already.
            if attempt.usage.len() > 1 || self.ask.parts.len() > 1 {
                attempt.victims = self.contest.victims(&contested, &attempt.usage, None);
            }
            attempt.mode = if attempt.victims.is_empty() { Mode::NoVictims } else { Mode::Preempt };
        }
        attempt
    }

    /// The nodes come after the flavors. Where they lack room, preemption may make it, as it does quota.
    fn find_room(&mut self, attempt: &mut Attempt<'a>, mut contested: SmallVec<[PairId; 2]>, needs: Vec<Need>) {
        let has_quota = contested.is_empty();
        attempt.victims.clear();
        if let Some(plan) = has_quota.then(|| self.fleet.trial().place(&needs)).flatten() {
            attempt.room = Some((needs, plan));
            return;
        }
        let mut test = RoomTest { trial: self.fleet.trial().after_endings(), needs };
        let plan = match test.trial.place(&test.needs) {
            // Nobody is evicted for room that is on its way, and only who has made that room holds it.
            Some(plan) if has_quota => self.has_preempted.then_some(plan),
            None if !self.fleet.could_hold(&test.needs) => return attempt.mode = Mode::NoFit,
            plan => {
                let quota = &*self.contest.quota;
                let cells = attempt.usage.iter().map(|(cell, _)| quota.cell(*cell)).filter(|_| plan.is_none());
                let sited = cells.filter(|cell| self.contest.member.grounds.has_topology(&quota.pair_of(cell).flavor));
                contested.extend(sited.map(|cell| cell.pair));
                attempt.victims = self.contest.victims(&contested, &attempt.usage, Some(&mut test));
                let victims = attempt.victims.iter().map(|victim| victim.holder);
                (!attempt.victims.is_empty()).then(|| test.plan_without(victims)).flatten()
            }
        };
        attempt.mode = if plan.is_some() { Mode::Preempt } else { Mode::NoVictims };
        attempt.room = plan.map(|plan| (test.needs, plan));
    }

    /// The flavor at which the queue's fungibility stops, else the best; and where a later scan would go on.
    fn scan(&mut self, part: &Part, start: usize, so_far: &Attempt) -> (Option<Offer<'a>>, usize) {
        let policy = self.contest.member.spec.fungibility;
        let mut best: Option<Offer> = None;
        let shared = self.ask.shared_flavor(part, &so_far.flavors);
        for flavor in
            part.allowed_flavors().filter(|flavor| shared.map_or(*flavor >= start, |shared| *flavor == shared))
        {
            let Some(offer) = self.rate_flavor(part, flavor, so_far) else { continue };
            let Rating { mode, height } = offer.rating;
            let goes_on = mode == Mode::NoVictims
                || (mode != Mode::Fit && policy.search_past_preemption)
                || (height > 0 && policy.search_past_borrowing);
            if !goes_on {
                return (Some(offer), (flavor + 1) % part.allowed.len());
            }
            if best.as_ref().is_none_or(|best| self.is_better(offer.rating, best.rating)) {
                best = Some(offer);
            }
        }
        (best, 0)
    }

    /// A flavor is as good as its worst resource.
    fn rate_flavor(&mut self, part: &Part, flavor: usize, so_far: &Attempt) -> Option<Offer<'a>> {
        if self.guarded.iter().any(|(_, held)| *held == (part.group, flavor)) {
            return None;
        }
        let wanted = part.usage(self.contest.member, flavor, &so_far.counts);
        let wanted: Usage = wanted.map(|(cell, amount)| (cell, amount + amount_in(&so_far.usage, cell))).collect();
        let to_borrow = self.contest.member.spec.preemption.evicts_to_borrow(!self.contest.strategies.is_empty());
        if !wanted.iter().all(|(cell, amount)| self.contest.quota.is_conceivable(*cell, *amount, to_borrow)) {
            return None;
        }
        let mut offer = Offer {
            flavor,
            rating: Rating { mode: Mode::Fit, height: 0 },
            height: 0,
            contested: SmallVec::new(),
            victims: vec![],
        };
        for (cell, amount) in wanted {
            let rating = self.rate(cell, amount, &mut offer.victims);
            offer.height = offer.height.max(rating.height);
            offer.contested.extend((rating.mode != Mode::Fit).then(|| self.contest.quota.cell(cell).pair));
            if self.is_better(offer.rating, rating) {
                offer.rating = rating;
            }
        }
        Some(offer)
    }

    fn rate(&mut self, cell: CellId, amount: Amount, victims: &mut Vec<Victim<'a>>) -> Rating {
        if amount <= self.contest.quota.available(cell) {
            return Rating { mode: Mode::Fit, height: self.contest.quota.borrow_height(cell, amount) };
        }
        *victims = self.contest.victims(&[self.contest.quota.cell(cell).pair], &[(cell, amount)], None);
        let quota = &mut *self.contest.quota;
        victims.iter().for_each(|victim| quota.give_back(&victim.holder.usage));
        let height = quota.borrow_height(cell, amount);
        victims.iter().for_each(|victim| quota.take(&victim.holder.usage));
        let mode = match victims.iter().any(|victim| victim.holder.node == self.contest.member.node) {
            true => Mode::Preempt,
            false if victims.is_empty() => Mode::NoVictims,
            false => Mode::Reclaim,
        };
        Rating { mode, height }
    }

    fn is_better(&self, this: Rating, that: Rating) -> bool {
        let viable = (this.mode > Mode::NoVictims).cmp(&(that.mode > Mode::NoVictims));
        let (by_mode, by_height) = (this.mode.cmp(&that.mode), that.height.cmp(&this.height));
        let prefers_preemption = self.contest.member.spec.fungibility.prefer_preemption;
        viable.then(if prefers_preemption { by_height.then(by_mode) } else { by_mode.then(by_height) }).is_gt()
    }
}

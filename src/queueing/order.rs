//! The line of one ClusterQueue: who is next, and who has been tried since anything changed.
//!
//! Workloads that would get the same answer form a class, and only the first of a class is ever tried. So the cost
//! of an event follows the number of classes, not of Workloads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;

use super::ask::Ask;
use super::{LocalKey, WorkloadId};
use crate::model::Amount;

/// A place in line; the smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: Reverse<i32>,
    /// In seconds, which is all that stored timestamps keep.
    pub queued_at: i64,
    pub id: WorkloadId,
}

/// Everything but age that a decision on a waiting Workload depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub priority: i32,
    pub lane: LaneKey,
    pub ask: Ask,
}

/// A queue that orders by past usage has a lane for each LocalQueue. Any other has one, with no key.
pub type LaneKey = Option<LocalKey>;

#[derive(Clone, Debug)]
pub struct Ticket {
    pub rank: Rank,
    pub class: Arc<Class>,
}

/// Weighted past usage by LocalQueue, as the bits of floats that are never negative.
pub type Scores = BTreeMap<LocalKey, u64>;

#[derive(Debug, Default)]
pub struct Line {
    classes: HashMap<Arc<Class>, BTreeSet<Rank>>,
    lanes: BTreeMap<LaneKey, Lane>,
    /// It has evicted others, so it goes first until it is admitted. The flag is false while it is set aside.
    preemptor: Option<(Ticket, bool)>,
    /// By resource group and resource: how many classes need it in their first pod set, and how many each amount.
    needs: BTreeMap<(usize, usize), (usize, BTreeMap<Amount, usize>)>,
}

/// Classes are to be tried if they rank after `tried_up_to` or are in `fresh`; the others are set aside.
#[derive(Debug, Default)]
struct Lane {
    firsts: BTreeMap<Rank, Arc<Class>>,
    tried_up_to: Option<Rank>,
    fresh: BTreeSet<Rank>,
}

impl Lane {
    fn untried(&self) -> impl Iterator<Item = (&Rank, &Arc<Class>)> {
        self.firsts.range((self.tried_up_to.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    fn to_try(&self) -> impl Iterator<Item = (&Rank, &Arc<Class>)> {
        let passed = self.fresh.iter().take_while(|rank| Some(**rank) <= self.tried_up_to);
        passed.filter_map(|rank| self.firsts.get_key_value(rank)).chain(self.untried())
    }
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn join(&mut self, rank: Rank, class: Class) -> Ticket {
        let class = self.classes.get_key_value(&class).map_or_else(|| Arc::new(class), |(known, _)| known.clone());
        let members = self.classes.entry(class.clone()).or_default();
        let first = members.first().copied();
        members.insert(rank);
        if first.is_none() {
            self.count_needs(&class, 1);
        }
        if first.is_none_or(|first| rank < first) {
            let lane = self.lanes.entry(class.lane.clone()).or_default();
            if let Some(first) = first {
                lane.firsts.remove(&first);
                lane.fresh.remove(&first);
            }
            lane.firsts.insert(rank, class.clone());
            lane.fresh.insert(rank);
        }
        Ticket { rank, class }
    }

    pub fn leave(&mut self, Ticket { rank, class }: &Ticket) {
        self.preemptor.take_if(|(ticket, _)| ticket.rank == *rank);
        let (Some(members), Some(lane)) = (self.classes.get_mut(class), self.lanes.get_mut(&class.lane)) else {
            return;
        };
        members.remove(rank);
        if lane.firsts.remove(rank).is_none() {
            return;
        }
        let was_fresh = lane.fresh.remove(rank);
        if let Some(next) = members.first() {
            lane.firsts.insert(*next, class.clone());
            lane.fresh.extend(was_fresh.then_some(*next));
        } else {
            self.classes.remove(class);
            if lane.firsts.is_empty() {
                self.lanes.remove(&class.lane);
            }
            self.count_needs(class, -1);
        }
    }

    fn count_needs(&mut self, class: &Class, change: isize) {
        for part in class.ask.parts.iter().take_while(|part| part.set == 0) {
            for (resource, amount) in part.amounts(class.ask.min_counts()) {
                let (classes, amounts) = self.needs.entry((part.group, resource)).or_default();
                *classes = classes.saturating_add_signed(change);
                let count = amounts.remove(&amount).unwrap_or(0).saturating_add_signed(change);
                amounts.extend((count > 0).then_some((amount, count)));
            }
        }
    }

    /// What everybody in line needs at least, by resource group and resource.
    pub fn common_needs(&self) -> impl Iterator<Item = (usize, usize, Amount)> {
        let common = self.needs.iter().filter(|(_, (classes, _))| *classes == self.classes.len());
        common.filter_map(|(&(group, resource), (_, amounts))| Some((group, resource, *amounts.first_key_value()?.0)))
    }

    pub fn highest_priority(&self) -> Option<i32> {
        self.lanes.values().filter_map(|lane| Some(lane.firsts.first_key_value()?.0.priority.0)).max()
    }

    /// Who is to be tried next.
    pub fn head(&self, scores: &Scores) -> Option<Ticket> {
        if let Some((ticket, true)) = &self.preemptor {
            return Some(ticket.clone());
        }
        let heads = self.lanes.values().filter_map(|lane| lane.to_try().next());
        let (rank, class) = heads.min_by_key(|(rank, class)| (score_of(&class.lane, scores), **rank))?;
        Some(Ticket { rank: *rank, class: class.clone() })
    }

    /// Passes over the head and its class until the next [`Self::wake`].
    pub fn set_aside(&mut self, Ticket { rank, class }: &Ticket) {
        if let Some((_, awake)) = self.preemptor.as_mut().filter(|(ticket, _)| ticket.rank == *rank) {
            *awake = false;
        }
        let Some(lane) = self.lanes.get_mut(&class.lane) else { return };
        lane.fresh.remove(rank);
        if lane.untried().next().is_some_and(|(next, _)| next == rank) {
            lane.tried_up_to = Some(*rank);
        }
    }

    pub fn set_all_aside(&mut self) {
        self.preemptor.iter_mut().for_each(|(_, awake)| *awake = false);
        for lane in self.lanes.values_mut() {
            lane.tried_up_to = lane.firsts.last_key_value().map(|(last, _)| *last);
            lane.fresh.clear();
        }
    }

    pub fn wake(&mut self) {
        self.preemptor.iter_mut().for_each(|(_, awake)| *awake = true);
        self.lanes.values_mut().for_each(|lane| lane.tried_up_to = None);
    }

    pub fn put_in_front(&mut self, preemptor: Ticket) {
        self.preemptor = Some((preemptor, true));
    }

    pub fn is_in_front(&self, id: WorkloadId) -> bool {
        self.preemptor.as_ref().is_some_and(|(ticket, _)| ticket.rank.id == id)
    }

    /// The first of each class that has not been set aside.
    pub fn to_try(&self) -> impl Iterator<Item = (&Rank, &Arc<Class>)> {
        let preemptor = self.preemptor.iter().filter(|(_, awake)| *awake);
        preemptor.map(|(ticket, _)| (&ticket.rank, &ticket.class)).chain(self.lanes.values().flat_map(Lane::to_try))
    }

    /// The first of each class that ranks before this, by priority and age.
    pub fn ahead_of(&self, rank: Rank) -> impl Iterator<Item = (&Rank, &Arc<Class>)> {
        self.lanes.values().flat_map(move |lane| lane.firsts.range(..rank))
    }

    /// The first few Workloads, in order.
    pub fn front(&self, count: usize, scores: &Scores) -> Vec<WorkloadId> {
        let mut front = Vec::new();
        for class in self.lanes.values().flat_map(|lane| lane.firsts.values().take(count)) {
            let members = self.classes.get(class).into_iter().flatten().take(count);
            front.extend(members.map(|rank| (score_of(&class.lane, scores), *rank)));
        }
        front.sort_unstable();
        front.iter().take(count).map(|(_, rank)| rank.id).collect()
    }

    /// Each class with its size, in no order.
    pub fn classes(&self) -> impl Iterator<Item = (&Class, usize)> {
        self.classes.iter().map(|(class, members)| (&**class, members.len()))
    }
}

pub fn score_of(lane: &LaneKey, scores: &Scores) -> u64 {
    lane.as_ref().and_then(|key| scores.get(key)).copied().unwrap_or_default()
}

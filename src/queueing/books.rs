//! Counts and usage by queue. Each Workload has one entry, which is taken out exactly as it was put in.

use std::collections::{BTreeMap, BTreeSet};

use super::{LocalKey, WorkloadId};
use crate::model::{Amount, Name};

/// A flavor and a resource.
pub type Pair = (Name, Name);
pub type Holdings = Vec<(Pair, Amount)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Deactivated, gated, being deleted, or without an open LocalQueue.
    Idle,
    /// Waits for something to change.
    Parked,
    /// Waits for its turn in a StrictFIFO queue.
    InTurn,
    Reserved,
    Starting,
    Ready,
    Finished,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub local: LocalKey,
    pub queue: Option<Name>,
    pub stage: Stage,
    pub holdings: Holdings,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub members: BTreeSet<WorkloadId>,
    counts: [usize; Stage::Finished as usize + 1],
    /// By all that hold quota, and by those of them that are admitted. No entry is zero.
    pub reserved: BTreeMap<Pair, Amount>,
    pub admitted: BTreeMap<Pair, Amount>,
}

#[derive(Debug, Default)]
pub struct Books {
    pub queues: BTreeMap<Name, Tally>,
    pub locals: BTreeMap<LocalKey, Tally>,
    /// Admitted Workloads whose pods are not ready, in all queues.
    pub starting: usize,
}

pub static EMPTY: Tally =
    Tally { members: BTreeSet::new(), counts: [0; _], reserved: BTreeMap::new(), admitted: BTreeMap::new() };

impl Tally {
    pub fn count(&self, stage: Stage) -> usize {
        self.counts[stage as usize]
    }

    pub fn pending(&self) -> usize {
        self.count(Stage::Parked) + self.count(Stage::InTurn)
    }

    pub fn running(&self) -> usize {
        self.count(Stage::Starting) + self.count(Stage::Ready)
    }

    pub fn reserving(&self) -> usize {
        self.count(Stage::Reserved) + self.running()
    }

    fn post(&mut self, entry: &Entry, sign: i8) {
        self.counts[entry.stage as usize] = self.count(entry.stage).saturating_add_signed(sign.into());
        let admitted = (entry.stage != Stage::Reserved).then_some(&mut self.admitted);
        for sums in admitted.into_iter().chain([&mut self.reserved]) {
            for (pair, amount) in &entry.holdings {
                let sum = sums.entry(pair.clone()).or_default();
                *sum += amount.times(sign);
                if sum.is_zero() {
                    sums.remove(pair);
                }
            }
        }
    }
}

impl Books {
    /// Takes the old entry out, and puts the new one in.
    pub fn post(&mut self, id: WorkloadId, old: Option<&Entry>, new: Option<&Entry>) {
        post_under(&mut self.locals, id, [old, new].map(|entry| Some((&entry?.local, entry?))));
        post_under(&mut self.queues, id, [old, new].map(|entry| Some((entry?.queue.as_ref()?, entry?))));
        let starts = |entry: Option<&Entry>| usize::from(entry.is_some_and(|entry| entry.stage == Stage::Starting));
        self.starting = (self.starting + starts(new)).saturating_sub(starts(old));
    }

    pub fn queue(&self, name: &Name) -> &Tally {
        self.queues.get(name).unwrap_or(&EMPTY)
    }

    pub fn local(&self, key: &LocalKey) -> &Tally {
        self.locals.get(key).unwrap_or(&EMPTY)
    }
}

fn post_under<K: Ord + Clone>(tallies: &mut BTreeMap<K, Tally>, id: WorkloadId, [old, new]: [Option<(&K, &Entry)>; 2]) {
    if let Some((key, entry)) = new {
        let tally = tallies.entry(key.clone()).or_default();
        tally.post(entry, 1);
        if let Some((_, before)) = old.filter(|(old_key, _)| *old_key == key) {
            return tally.post(before, -1);
        }
        tally.members.insert(id);
    }
    if let Some((key, entry)) = old
        && let Some(tally) = tallies.get_mut(key)
    {
        tally.post(entry, -1);
        if tally.members.remove(&id) && tally.members.is_empty() {
            tallies.remove(key);
        }
    }
}

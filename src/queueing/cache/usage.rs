//! Counts and usage by queue. Each Workload has one entry, which is taken out exactly as it was put in.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Amount, Name, NamespacedName};
use crate::queueing::WorkloadId;

/// A flavor and a resource.
pub type FlavorResource = (Name, Name);
pub type FlavorResourceAmounts = Vec<(FlavorResource, Amount)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadStage {
    /// Deactivated, gated, being deleted, or without an open LocalQueue.
    Idle,
    /// Waits for something to change.
    Inadmissible,
    /// Waits for its turn in a StrictFIFO queue.
    BehindHead,
    Reserved,
    Starting,
    Ready,
    Finished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UsageEntry {
    pub local: NamespacedName,
    pub queue: Option<Name>,
    pub stage: WorkloadStage,
    pub usage: FlavorResourceAmounts,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueStats {
    pub workloads: BTreeSet<WorkloadId>,
    counts: [usize; WorkloadStage::Finished as usize + 1],
    /// By all that hold quota, and by those of them that are admitted. No entry is zero.
    pub reserved: BTreeMap<FlavorResource, Amount>,
    pub admitted: BTreeMap<FlavorResource, Amount>,
}

#[derive(Clone, Debug, Default)]
pub struct QueueUsage {
    pub queues: BTreeMap<Name, QueueStats>,
    pub locals: BTreeMap<NamespacedName, QueueStats>,
    /// Admitted Workloads whose pods are not ready, in all queues.
    pub starting: usize,
}

pub static EMPTY: QueueStats =
    QueueStats { workloads: BTreeSet::new(), counts: [0; _], reserved: BTreeMap::new(), admitted: BTreeMap::new() };

impl QueueStats {
    pub fn count(&self, stage: WorkloadStage) -> usize {
        self.counts[stage as usize]
    }

    pub fn pending(&self) -> usize {
        self.count(WorkloadStage::Inadmissible) + self.count(WorkloadStage::BehindHead)
    }

    pub fn running(&self) -> usize {
        self.count(WorkloadStage::Starting) + self.count(WorkloadStage::Ready)
    }

    pub fn reserving(&self) -> usize {
        self.count(WorkloadStage::Reserved) + self.running()
    }

    fn update(&mut self, entry: &UsageEntry, sign: i8) {
        self.counts[entry.stage as usize] = self.count(entry.stage).saturating_add_signed(sign.into());
        let admitted = (entry.stage != WorkloadStage::Reserved).then_some(&mut self.admitted);
        for sums in admitted.into_iter().chain([&mut self.reserved]) {
            for (pair, amount) in &entry.usage {
                let sum = sums.entry(pair.clone()).or_default();
                *sum += amount.times(sign);
                if sum.is_zero() {
                    sums.remove(pair);
                }
            }
        }
    }
}

impl QueueUsage {
    /// Takes the old entry out, and puts the new one in.
    pub fn update(&mut self, id: WorkloadId, old: Option<&UsageEntry>, new: Option<&UsageEntry>) {
        post_under(&mut self.locals, id, [old, new].map(|entry| Some((&entry?.local, entry?))));
        post_under(&mut self.queues, id, [old, new].map(|entry| Some((entry?.queue.as_ref()?, entry?))));
        let starts =
            |entry: Option<&UsageEntry>| usize::from(entry.is_some_and(|entry| entry.stage == WorkloadStage::Starting));
        self.starting = (self.starting + starts(new)).saturating_sub(starts(old));
    }

    pub fn queue(&self, name: &Name) -> &QueueStats {
        self.queues.get(name).unwrap_or(&EMPTY)
    }

    pub fn local(&self, key: &NamespacedName) -> &QueueStats {
        self.locals.get(key).unwrap_or(&EMPTY)
    }
}

fn post_under<K: Ord + Clone>(
    tallies: &mut BTreeMap<K, QueueStats>,
    id: WorkloadId,
    [old, new]: [Option<(&K, &UsageEntry)>; 2],
) {
    if let Some((key, entry)) = new {
        let stats = tallies.entry(key.clone()).or_default();
        stats.update(entry, 1);
        if let Some((_, before)) = old.filter(|(old_key, _)| *old_key == key) {
            return stats.update(before, -1);
        }
        stats.workloads.insert(id);
    }
    if let Some((key, entry)) = old
        && let Some(stats) = tallies.get_mut(key)
    {
        stats.update(entry, -1);
        if stats.workloads.remove(&id) && stats.workloads.is_empty() {
            tallies.remove(key);
        }
    }
}

//! Counts and usage by queue. Each Workload has one entry, which is taken out exactly as it was put in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::in_namespace;
use crate::api::small_map::SmallMap;
use crate::model::interner::Interner;
use crate::model::{Amount, Name, NamespacedName};
use crate::queueing::{ChangedStatuses, Unadmitted, WorkloadId};

/// A flavor and a resource.
pub type FlavorResource = (Name, Name);
pub type FlavorResourceAmounts = Vec<(FlavorResource, Amount)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UsageEntry {
    pub local: NamespacedName,
    pub queue: Option<Name>,
    pub stage: WorkloadStage,
    pub unadmitted: Option<Unadmitted>,
    pub usage: FlavorResourceAmounts,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueStats {
    workloads: BTreeSet<WorkloadId>,
    counts: [usize; WorkloadStage::Finished as usize + 1],
    /// By all Workloads that hold quota, and by the admitted ones among them. No entry is zero.
    pub reserved: SmallMap<FlavorResource, Amount>,
    pub admitted: SmallMap<FlavorResource, Amount>,
    /// No count is zero.
    pub unadmitted: SmallMap<Unadmitted, usize>,
}

#[derive(Clone, Debug, Default)]
pub struct QueueUsage {
    queues: BTreeMap<Name, QueueStats>,
    locals: BTreeMap<NamespacedName, QueueStats>,
    /// Admitted Workloads whose pods are not ready, in all queues.
    starting: usize,
    entries: Interner<UsageEntry>,
}

static EMPTY: QueueStats = QueueStats {
    workloads: BTreeSet::new(),
    counts: [0; _],
    reserved: SmallMap::new(),
    admitted: SmallMap::new(),
    unadmitted: SmallMap::new(),
};

impl QueueStats {
    pub fn workloads(&self) -> impl Iterator<Item = WorkloadId> {
        self.workloads.iter().copied()
    }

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
        if let Some(why) = &entry.unadmitted {
            let count = self.unadmitted.remove(why).unwrap_or(0).saturating_add_signed(sign.into());
            if count > 0 {
                self.unadmitted.insert(why.clone(), count);
            }
        }
        let admitted = (entry.stage != WorkloadStage::Reserved).then_some(&mut self.admitted);
        for sums in admitted.into_iter().chain([&mut self.reserved]) {
            for (key, amount) in &entry.usage {
                let sum = sums.entry(key.clone()).or_default();
                *sum += amount.times(sign);
                if sum.is_zero() {
                    sums.remove(key);
                }
            }
        }
    }
}

impl QueueUsage {
    /// Takes the old entry out, puts the new one in, and notes the queues of both as changed.
    pub fn update(&mut self, id: WorkloadId, entries: [Option<&UsageEntry>; 2], changed: &mut ChangedStatuses) {
        update_stats(&mut self.locals, id, entries.map(|entry| Some((&entry?.local, entry?))), &mut changed.locals);
        let by_queue = entries.map(|entry| Some((entry?.queue.as_ref()?, entry?)));
        update_stats(&mut self.queues, id, by_queue, &mut changed.queues);
        let [was, is] = entries.map(|entry| entry.is_some_and(|entry| entry.stage == WorkloadStage::Starting));
        self.starting = (self.starting + usize::from(is)).saturating_sub(usize::from(was));
    }

    /// The Workloads of a queue that hold no quota have only a few different entries.
    pub fn share(&mut self, entry: UsageEntry) -> Arc<UsageEntry> {
        let mut entry = Arc::new(entry);
        if entry.usage.is_empty() {
            self.entries.intern(&mut entry);
        }
        entry
    }

    pub fn queue(&self, name: &Name) -> &QueueStats {
        self.queues.get(name).unwrap_or(&EMPTY)
    }

    pub fn local(&self, key: &NamespacedName) -> &QueueStats {
        self.locals.get(key).unwrap_or(&EMPTY)
    }

    pub fn workloads_in(&self, namespace: &Name) -> impl Iterator<Item = WorkloadId> {
        in_namespace(&self.locals, namespace).flat_map(|(_, stats)| stats.workloads())
    }

    pub fn has_starting_workloads(&self) -> bool {
        self.starting > 0
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }
}

fn update_stats<K: Ord + Clone>(
    by_queue: &mut BTreeMap<K, QueueStats>,
    id: WorkloadId,
    [old, new]: [Option<(&K, &UsageEntry)>; 2],
    changed: &mut BTreeSet<K>,
) {
    if let Some((key, entry)) = new {
        let before = old.filter(|(old_key, _)| *old_key == key).map(|(_, before)| before);
        // Why a Workload waits is in no queue's status.
        if before.is_none_or(|it| (it.stage, &it.queue, &it.usage) != (entry.stage, &entry.queue, &entry.usage)) {
            changed.insert(key.clone());
        }
        let stats = by_queue.entry(key.clone()).or_default();
        stats.update(entry, 1);
        if let Some(before) = before {
            return stats.update(before, -1);
        }
        stats.workloads.insert(id);
    }
    if let Some((key, entry)) = old
        && let Some(stats) = by_queue.get_mut(key)
    {
        changed.insert(key.clone());
        stats.update(entry, -1);
        if stats.workloads.remove(&id) && stats.workloads.is_empty() {
            by_queue.remove(key);
        }
    }
}

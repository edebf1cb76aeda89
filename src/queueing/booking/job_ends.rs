//! Tells placement by when each admitted job ends, while there is maintenance. It cannot work that out itself, since a
//! queue's default limit is not in the Workload.

use std::collections::BTreeSet;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::model::NamespacedName;
use crate::model::booking::JobEnds;
use crate::queueing::WorkloadId;
use crate::queueing::workload::WorkloadState;

#[derive(Clone, Default)]
pub struct KnownEnds {
    /// By the key of the job's pods, which passes from one slice to the next.
    ends: HashMap<NamespacedName, (WorkloadId, i64)>,
    unsent: BTreeSet<NamespacedName>,
    is_late: bool,
}

impl KnownEnds {
    pub fn set(&mut self, workload: &WorkloadState, now: Timestamp) {
        if workload.admission().is_none() || workload.run_deadline().is_none() || !workload.has_the_pods() {
            return self.remove(workload);
        }
        let (key, entry) = (workload.pods_key(), (workload.id, workload.ends_if_started(now)));
        if self.ends.insert(key.clone(), entry) != Some(entry) {
            self.is_late |= workload.is_saved();
            self.unsent.insert(key);
        }
    }

    pub fn remove(&mut self, workload: &WorkloadState) {
        let key = (!self.ends.is_empty()).then(|| workload.pods_key());
        if let Some(key) = key.filter(|key| self.ends.get(key).is_some_and(|(id, _)| *id == workload.id)) {
            self.ends.remove(&key);
            self.unsent.insert(key);
        }
    }

    /// The changes since the last call.
    pub fn take(&mut self) -> JobEnds {
        let Self { ends, unsent, is_late } = self;
        let changes = std::mem::take(unsent).into_iter().map(|key| (ends.get(&key).map(|(_, ends)| *ends), key));
        JobEnds { changes: changes.map(|(ends, key)| (key, ends)).collect(), is_late: std::mem::take(is_late) }
    }
}

//! The free capacity that gangs wait beside.

use jiff::Timestamp;

use super::pending_reasons::{PendingReasons, flavors_with_quota};
use crate::queueing::cache::{CohortTree, QuotaView};
use crate::queueing::workload::PendingWorkload;
use crate::topology::StrandedNodes;

/// So many Workloads of each queue are looked at, and so many different ones in all are tried on the nodes.
const FRONT: usize = 256;
const MAX_CLASSES: usize = 32;

impl PendingReasons<'_> {
    /// For the Workloads that have their quota free, and wait only for room in a Topology.
    pub fn stranded_nodes(&self, now: Timestamp) -> StrandedNodes {
        let (mut stranded, mut left) = (StrandedNodes::new(), MAX_CLASSES);
        for queue in self.cache.hierarchy.trees().flat_map(CohortTree::queues).filter(|queue| queue.uses_tas()) {
            let mut seen = Vec::new();
            for workload in self.queues.pending(queue).front(FRONT).into_iter().filter_map(|id| self.workloads.get(id))
            {
                let Some(entry) = workload.queue_entry().filter(|it| !seen.contains(&&it.class)) else { continue };
                seen.push(&entry.class);
                let Ok(pending) = PendingWorkload::of(workload, self.cache, now) else { continue };
                let (requests, mut tried) = (&pending.class.requests, Vec::new());
                let free = |index| pending.tree.quota().available(index);
                while let Ok(flavors) = flavors_with_quota(&pending, |flavor| tried.iter().all(|it| it != flavor), free)
                {
                    let sets = requests.tas_requests(queue, requests.min_counts(), &flavors);
                    let flavor = sets.first().map(|set| set.topology.flavor.clone());
                    let Some(flavor) = flavor.filter(|flavor| !tried.contains(flavor)) else { break };
                    tried.push(flavor);
                    self.tas.cache().find_stranded(&sets, &mut stranded);
                }
                left -= usize::from(!tried.is_empty());
                if left == 0 {
                    return stranded;
                }
            }
        }
        stranded
    }
}

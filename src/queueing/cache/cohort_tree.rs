//! One cohort tree, or one ClusterQueue without a cohort: its quota, who holds it and who waits for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::quota::{HierarchyIndex, QuotaIndex, QuotaTree, QuotaUsage, amount_in};
use super::spec::ClusterQueueInfo;
use crate::model::reason::InactiveReason;
use crate::model::{Name, NamespacedName};
use crate::queueing::WorkloadId;
use crate::queueing::queue::pending_queue::{PendingQueue, SubQueueKey, UsageScores};
use crate::queueing::scheduler::flavor_assigner::LastAssignment;
use crate::queueing::scheduler::preemption::PreemptionLoopGuard;
use crate::queueing::tas::requests::TasFlavors;

/// Indexes `members` and `lines`.
pub type QueueIndex = usize;

#[derive(Clone, Debug, Default)]
pub struct CohortTree {
    pub quota: QuotaTree,
    pub queues: Vec<ClusterQueueState>,
    /// Apart from the members, so that a cycle can move the lines on while it looks at the holders.
    pub pending: Vec<PendingQueue>,
    pub loop_guard: PreemptionLoopGuard,
    /// The members that may have a head to try.
    pub(crate) with_heads: BTreeSet<QueueIndex>,
    pub(crate) last_assignments: BTreeMap<QueueIndex, LastAssignment>,
    /// The heads that hold room while their victims have their minimum run time.
    pub(crate) awaiting_min_run_time: BTreeMap<QueueIndex, WorkloadId>,
    /// Whether any member has a minimum run time.
    pub(crate) has_min_run_time: bool,
    /// Whether any member has a starvation guard or a Topology.
    has_guard_or_topology: bool,
    /// Cycles in a row that changed nothing.
    pub(crate) idle_cycles: usize,
    /// Whether those that were set aside deserve another try.
    pub(crate) requeue_due: bool,
    /// Whether something is known to be worth trying, with usage as it is.
    pub(crate) passed_precheck: bool,
    /// Whether anything has changed since the last cycle.
    pub(crate) changed: bool,
}

/// A ClusterQueue in its tree.
#[derive(Clone, Debug)]
pub struct ClusterQueueState {
    pub name: Name,
    pub node: HierarchyIndex,
    pub spec: Arc<ClusterQueueInfo>,
    pub inactive: Option<InactiveReason>,
    pub tas_flavors: TasFlavors,
    /// By resource group, flavor and resource, as the spec lists them.
    pub quotas: Vec<Vec<Vec<QuotaIndex>>>,
    pub admitted: BTreeMap<PreemptionOrder, AdmittedWorkload>,
    pub scores: UsageScores,
}

/// The smallest is the first to be preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreemptionOrder {
    pub priority: i32,
    /// The second of the reservation, then the order in which reservations were seen.
    pub reserved: Reverse<(i64, u64)>,
}

/// A Workload that holds quota.
#[derive(Clone, Debug, PartialEq)]
pub struct AdmittedWorkload {
    pub id: WorkloadId,
    pub node: HierarchyIndex,
    pub preemption_order: PreemptionOrder,
    pub queued_at: i64,
    pub sub_queue: SubQueueKey,
    pub usage: QuotaUsage,
    /// If it has been promised room on the nodes.
    pub gang: Option<Box<NamespacedName>>,
    /// It has been told to stop, so its quota will come back anyway.
    pub evicted: bool,
    /// It has not had its minimum run time yet.
    pub protected: bool,
    /// It cannot be told to stop.
    pub unwritable: bool,
}

impl CohortTree {
    pub fn add_queue(
        &mut self,
        name: Name,
        parent: Option<HierarchyIndex>,
        spec: Arc<ClusterQueueInfo>,
        inactive: Option<InactiveReason>,
        flavors: TasFlavors,
    ) {
        let node = self.quota.add_node(name.clone(), parent, spec.weight, &spec.groups);
        self.has_min_run_time |= spec.min_run_time.is_some();
        self.has_guard_or_topology |= spec.starvation_guard.is_some() || !flavors.0.is_empty();
        let mut cells = Vec::new();
        for group in &spec.groups {
            let of_flavor =
                |flavor: &Name| group.resources.iter().map(|r| self.quota.ensure_quota(node, flavor, r)).collect();
            cells.push(group.flavors.iter().map(|(flavor, _)| flavor).map(of_flavor).collect());
        }
        self.queues.push(ClusterQueueState {
            name,
            node,
            spec,
            inactive,
            tas_flavors: flavors,
            quotas: cells,
            admitted: BTreeMap::new(),
            scores: UsageScores::new(),
        });
        self.pending.push(PendingQueue::default());
    }

    pub fn cohorts(&self) -> impl Iterator<Item = (HierarchyIndex, &Name)> {
        let nodes = self.quota.nodes();
        nodes.iter().take(nodes.len() - self.queues.len()).map(|node| &node.name).enumerate()
    }

    /// Adds the holder, or replaces `before`.
    pub fn add_workload(&mut self, queue: QueueIndex, before: Option<PreemptionOrder>, admitted: AdmittedWorkload) {
        let holders = &mut self.queues[queue].admitted;
        if holders.get(&admitted.preemption_order) == Some(&admitted) {
            return;
        }
        if let Some(old) = before.and_then(|before| holders.remove(&before)) {
            self.quota.remove_usage(&old.usage);
            self.requeue_due |= old.preemption_order != admitted.preemption_order
                || (old.protected, old.unwritable) != (admitted.protected, admitted.unwritable)
                || old.usage.iter().any(|(index, amount)| amount_in(&admitted.usage, *index) < *amount);
        }
        self.quota.add_usage(&admitted.usage);
        holders.insert(admitted.preemption_order, admitted);
        self.stir();
    }

    pub fn remove_workload(&mut self, queue: QueueIndex, seniority: PreemptionOrder) {
        if let Some(admitted) = self.queues[queue].admitted.remove(&seniority) {
            self.quota.remove_usage(&admitted.usage);
            self.requeue_inadmissible();
        }
    }

    /// Everybody in the tree is to be tried again.
    pub fn requeue_inadmissible(&mut self) {
        self.requeue_due = true;
        self.stir();
    }

    /// Somebody joined or left this member's line.
    pub fn pending_changed(&mut self, queue: QueueIndex) {
        self.with_heads.insert(queue);
        self.stir();
    }

    /// The queues in which any cycle can change why somebody waits.
    pub fn queues_with_volatile_reasons(&self) -> impl Iterator<Item = &Name> {
        let is_doubtful =
            |queue: &&ClusterQueueState| queue.spec.starvation_guard.is_some() || !queue.tas_flavors.0.is_empty();
        self.queues.iter().take_while(|_| self.has_guard_or_topology).filter(is_doubtful).map(|queue| &queue.name)
    }

    pub fn has_changed(&self) -> bool {
        self.changed
    }

    fn stir(&mut self) {
        self.changed = true;
        self.idle_cycles = 0;
        self.passed_precheck = false;
    }
}

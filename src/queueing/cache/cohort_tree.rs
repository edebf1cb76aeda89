//! One cohort tree, or one ClusterQueue without a cohort: its quota, and the Workloads that hold it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    ClusterQueueInfo, CohortInfo, FlavorResourceAmounts, HierarchyIndex, HierarchyKey, QueueObjects, QuotaIndex,
    QuotaTree, QuotaTreeBuilder, QuotaUsage, add_to, amount_in,
};
use crate::model::reason::InactiveReason;
use crate::model::{Name, NamespacedName};
use crate::queueing::WorkloadId;
use crate::queueing::queue::SubQueueKey;
use crate::queueing::tas::TasFlavors;

/// Never reused: a tree that is rebuilt gets a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreeId(pub(super) u64);

/// A ClusterQueue's position among those of its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueIndex(pub usize);

/// The usage in `quota` is always the sum over the admitted Workloads in `queues`.
#[derive(Clone, Debug)]
pub struct CohortTree {
    id: TreeId,
    /// All of its cohorts come before its ClusterQueues.
    quota: QuotaTree,
    queues: Vec<ClusterQueueState>,
    has_min_run_time: bool,
    backfills: bool,
    /// Counts the changes to the admitted Workloads.
    version: u64,
    /// Counts only those to their usage and their order.
    usage_version: u64,
    /// If the last change was that a Workload came.
    last_added: Option<(QueueIndex, PreemptionOrder)>,
    queues_with_volatile_reasons: Vec<Name>,
}

/// A ClusterQueue in its tree.
#[derive(Clone, Debug)]
pub struct ClusterQueueState {
    pub name: Name,
    pub tree: TreeId,
    pub index: QueueIndex,
    pub node: HierarchyIndex,
    pub spec: Arc<ClusterQueueInfo>,
    pub inactive: Option<InactiveReason>,
    pub tas_flavors: TasFlavors,
    /// By resource group, flavor and resource, as the spec lists them.
    pub quotas: Vec<Vec<Vec<QuotaIndex>>>,
    pub admitted: BTreeMap<PreemptionOrder, AdmittedWorkload>,
}

/// The smallest is the first to be preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreemptionOrder {
    pub priority: i32,
    /// The second of the quota reservation, then the order in which reservations were seen.
    pub reserved: Reverse<(i64, u64)>,
}

/// A Workload that holds quota, whether or not it has passed its admission checks.
#[derive(Clone, Debug, PartialEq)]
pub struct AdmittedWorkload {
    pub id: WorkloadId,
    pub node: HierarchyIndex,
    pub preemption_order: PreemptionOrder,
    pub queued_at: i64,
    /// The second by which its quota is back at the latest. `i64::MAX` if nothing says so.
    pub ends: i64,
    pub sub_queue: SubQueueKey,
    pub usage: QuotaUsage,
    /// Its key in the TAS cache, if it has a topology assignment.
    pub gang: Option<Box<NamespacedName>>,
    /// Its job is stopping, so its quota will come back anyway.
    pub evicted: bool,
    /// It has not had its minimum run time yet.
    pub protected: bool,
    /// Its status cannot be written, so it cannot be evicted.
    pub unwritable: bool,
}

/// What a change to a tree means for its pending Workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TreeChange {
    None,
    /// Nothing that was inadmissible can be admitted now.
    Tightened,
    /// Quota was freed, or there may be new victims.
    Loosened,
}

impl CohortTree {
    /// The tree below a root, without any Workload.
    pub fn build(id: TreeId, root: &HierarchyKey, objects: &QueueObjects) -> Self {
        let mut builder = QuotaTreeBuilder::default();
        let implicit = CohortInfo::default();
        let mut to_visit = vec![(root, None)];
        let mut leaves = Vec::new();
        while let Some((key, parent)) = to_visit.pop() {
            match key {
                HierarchyKey::Queue(name) => leaves.push((name, parent)),
                HierarchyKey::Cohort(name) => {
                    let spec = objects.cohort(name).unwrap_or(&implicit);
                    let node = builder.add_node(name, parent, spec.weight, &spec.groups);
                    to_visit.extend(objects.children(name).rev().map(|child| (child, Some(node))));
                }
            }
        }
        let mut queues = Vec::with_capacity(leaves.len());
        for (name, parent) in leaves {
            let Some(spec) = objects.queue(name) else { continue };
            queues.push(ClusterQueueState {
                name: name.clone(),
                tree: id,
                index: QueueIndex(queues.len()),
                node: builder.add_node(name, parent, spec.weight, &spec.groups),
                spec: spec.clone(),
                inactive: objects.inactive_reason(name, spec),
                tas_flavors: objects.tas_flavors(spec.flavors(), Some(spec)),
                quotas: Vec::new(),
                admitted: BTreeMap::new(),
            });
        }
        let mut quota = builder.build();
        for queue in &mut queues {
            for group in &queue.spec.groups {
                let by_flavor = group.flavors.iter().map(|flavor| {
                    group.resources.iter().map(|name| quota.ensure_quota(queue.node, &flavor.name, name)).collect()
                });
                queue.quotas.push(by_flavor.collect());
            }
        }
        let has_min_run_time = queues.iter().any(|queue| queue.spec.min_run_time.is_some());
        let volatile = queues.iter().filter(|queue| queue.spec.starvation_guard.is_some() || queue.uses_tas());
        let queues_with_volatile_reasons = volatile.map(|queue| queue.name.clone()).collect();
        let backfills = queues.iter().any(|queue| queue.spec.backfills());
        Self {
            id,
            quota,
            queues,
            has_min_run_time,
            backfills,
            version: 0,
            usage_version: 0,
            last_added: None,
            queues_with_volatile_reasons,
        }
    }

    pub fn id(&self) -> TreeId {
        self.id
    }

    pub fn quota(&self) -> &QuotaTree {
        &self.quota
    }

    pub fn queues(&self) -> &[ClusterQueueState] {
        &self.queues
    }

    pub fn queue(&self, index: QueueIndex) -> &ClusterQueueState {
        &self.queues[index.0]
    }

    /// `None` for a cohort.
    pub fn queue_at(&self, node: HierarchyIndex) -> Option<&ClusterQueueState> {
        self.queues.binary_search_by_key(&node, |queue| queue.node).ok().map(|index| &self.queues[index])
    }

    pub fn cohorts(&self) -> impl Iterator<Item = (HierarchyIndex, &Name)> {
        let count = self.quota.nodes().len() - self.queues.len();
        self.quota.nodes().take(count).map(|(index, node)| (index, &node.name))
    }

    /// Whether any of its ClusterQueues has a minimum run time.
    pub fn has_min_run_time(&self) -> bool {
        self.has_min_run_time
    }

    /// Whether any of its ClusterQueues has backfill.
    pub fn backfills(&self) -> bool {
        self.backfills
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn usage_version(&self) -> u64 {
        self.usage_version
    }

    /// The Workload whose coming is the only change since that version.
    pub fn added_since(&self, version: u64) -> Option<(QueueIndex, &AdmittedWorkload)> {
        let (queue, order) = self.last_added.filter(|_| self.version == version + 1)?;
        Some((queue, self.queue(queue).admitted.get(&order)?))
    }

    /// The ClusterQueues with a starvation guard or a Topology, in which any cycle can change why a Workload waits.
    pub fn queues_with_volatile_reasons(&self) -> &[Name] {
        &self.queues_with_volatile_reasons
    }

    /// The amounts in terms of a ClusterQueue's quotas.
    pub fn resolve_usage(&mut self, queue: QueueIndex, amounts: &FlavorResourceAmounts) -> QuotaUsage {
        let mut usage = QuotaUsage::new();
        for ((flavor, resource), amount) in amounts {
            add_to(&mut usage, self.quota.ensure_quota(self.queues[queue.0].node, flavor, resource), *amount);
        }
        usage
    }

    /// Adds the Workload, in place of the one at `before`.
    pub fn add_workload(
        &mut self,
        queue: QueueIndex,
        before: Option<PreemptionOrder>,
        workload: AdmittedWorkload,
    ) -> TreeChange {
        let admitted = &mut self.queues[queue.0].admitted;
        if admitted.get(&workload.preemption_order) == Some(&workload) {
            return TreeChange::None;
        }
        let (mut loosened, mut is_same_usage) = (false, false);
        self.version += 1;
        self.last_added = before.is_none().then_some((queue, workload.preemption_order));
        if let Some(old) = before.and_then(|before| admitted.remove(&before)) {
            self.quota.remove_usage(&old.usage);
            is_same_usage = old.preemption_order == workload.preemption_order && old.usage == workload.usage;
            loosened = old.preemption_order != workload.preemption_order
                || workload.ends < old.ends
                || (old.protected, old.unwritable) != (workload.protected, workload.unwritable)
                || old.usage.iter().any(|(index, amount)| amount_in(&workload.usage, *index) < *amount);
        }
        self.usage_version += u64::from(!is_same_usage);
        self.quota.add_usage(&workload.usage);
        admitted.insert(workload.preemption_order, workload);
        if loosened { TreeChange::Loosened } else { TreeChange::Tightened }
    }

    pub fn remove_workload(&mut self, queue: QueueIndex, order: PreemptionOrder) -> TreeChange {
        let Some(workload) = self.queues[queue.0].admitted.remove(&order) else { return TreeChange::None };
        (self.version, self.last_added) = (self.version + 1, None);
        self.usage_version += 1;
        self.quota.remove_usage(&workload.usage);
        TreeChange::Loosened
    }

    /// Adds the Workloads that a ClusterQueue had in the tree that this one replaces.
    pub fn inherit_workloads(&mut self, queue: QueueIndex, old_queue: &ClusterQueueState, old_quota: &QuotaTree) {
        for mut workload in old_queue.admitted.values().cloned() {
            workload.node = self.queues[queue.0].node;
            for (index, _) in &mut workload.usage {
                let info = old_quota.flavor_resource_of(*index);
                *index = self.quota.ensure_quota(workload.node, &info.flavor, &info.resource);
            }
            self.add_workload(queue, None, workload);
        }
    }
}

impl ClusterQueueState {
    /// Its admitted Workloads that priorities leave open to one of its own pending ones.
    pub fn outranked_by(&self, priority: i32) -> impl Iterator<Item = &AdmittedWorkload> {
        let policy = self.spec.preemption.within_cluster_queue;
        self.admitted.values().take_while(move |other| policy.allows(priority, other.preemption_order.priority))
    }

    /// Whether any of its flavors has a Topology.
    pub fn uses_tas(&self) -> bool {
        !self.tas_flavors.0.is_empty()
    }
}

//! Questions from tools that look at the queues without running them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::{Amount, Name, NamespacedName, Resources};
use crate::queueing::QueueingCore;
use crate::queueing::cache::cohort_tree::CohortTree;
use crate::queueing::cache::quota::{HierarchyIndex, ROOT};

/// A cohort or a ClusterQueue.
pub struct HierarchyEntry {
    pub name: Name,
    pub is_queue: bool,
    /// By flavor and resource.
    pub quotas: BTreeMap<(Name, Name), QuotaBalance>,
    pub children: Vec<HierarchyEntry>,
}

/// `nominal` and `used` take in everything below a cohort.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QuotaBalance {
    pub nominal: Amount,
    pub used: Amount,
    pub borrowed: Amount,
    /// Borrowers draw on a common pool, so each lender is given a part in proportion to what it has idle.
    pub lent: Amount,
    /// The most that it could use if nothing else ran.
    pub ceiling: Amount,
}

impl QueueingCore {
    /// Takes in all changes as `decide` does, but admits and preempts nothing, and reports no events. The writes that
    /// have become due are left for a later `decide`, on this core or on a clone.
    pub fn observe(&mut self, now: Timestamp) {
        self.apply_changes(now);
        let mut seen = foldhash::HashSet::default();
        self.to_write.retain(|id| self.workloads.get(id).is_some_and(|it| !it.is_saved()) && seen.insert(*id));
        self.events.clear();
    }

    /// The roots, by name.
    pub fn hierarchy_roots(&self) -> Vec<HierarchyEntry> {
        let mut roots: Vec<_> = self.hierarchy.trees().map(|tree| branch(tree, ROOT, &BTreeMap::new())).collect();
        roots.sort_by(|a, b| (a.is_queue, &a.name).cmp(&(b.is_queue, &b.name)));
        roots
    }

    /// What a ClusterQueue could take now, by resource group, flavor and resource.
    pub fn free_quota(&self, queue: &Name) -> Vec<Vec<(Name, Resources)>> {
        let Some((tree, index)) = self.hierarchy.queue(queue) else { return Vec::new() };
        let member = &tree.queues[index];
        let groups = member.spec.groups.iter().zip(&member.quotas).map(|(group, cells)| {
            let flavors = group.flavors.iter().zip(cells).map(|((flavor, _), cells)| {
                let free = cells.iter().map(|cell| tree.quota.available(*cell));
                (flavor.clone(), group.resources.iter().cloned().zip(free).collect())
            });
            flavors.collect()
        });
        groups.collect()
    }

    /// What all of a Workload's pods count for, with defaults and transformations.
    pub fn needs(&self, workload: &NamespacedName) -> Option<Resources> {
        let requests = self.total_requests(self.workloads.get(self.ids.get(workload)?)?).ok()?;
        let sets = requests.requests.iter().zip(&requests.counts);
        let totals =
            sets.flat_map(|(request, count)| request.per_pod.iter().map(|(name, it)| (name.clone(), it.times(*count))));
        Some(totals.collect())
    }
}

/// `drawn` is, by pair, the part of what the node has idle that others use.
fn branch(tree: &CohortTree, id: HierarchyIndex, drawn: &BTreeMap<usize, f64>) -> HierarchyEntry {
    let (quota, node) = (&tree.quota, tree.quota.node(id));
    let part = |amount: Amount, pair| {
        let exact = amount.millis() as f64 * drawn.get(&pair).copied().unwrap_or_default();
        Amount::from_millis(exact.round() as i128).min(amount)
    };
    let (mut requests, mut supply) = (BTreeMap::<usize, Amount>::new(), BTreeMap::<usize, Amount>::new());
    for index in quota.quotas_of(id) {
        *supply.entry(index.flavor_resource).or_default() += index.limits.nominal;
        *requests.entry(index.flavor_resource).or_default() +=
            part(index.subtree_quota.less(index.used.max(index.local_quota)), index.flavor_resource);
    }
    let lent = requests.clone();
    for index in node.children.iter().flat_map(|child| quota.quotas_of(*child)) {
        *supply.entry(index.flavor_resource).or_default() +=
            index.subtree_quota.less(index.used.max(index.local_quota));
        *requests.entry(index.flavor_resource).or_default() += index.used.less(index.subtree_quota);
    }
    let below = supply.iter().filter(|(_, all)| !all.is_zero());
    let below = below.map(|(pair, all)| (*pair, (requests[pair].as_f64() / all.as_f64()).min(1.0))).collect();
    let mut children: Vec<_> = node.children.iter().map(|child| branch(tree, *child, &below)).collect();
    children.sort_by(|a, b| (a.is_queue, &a.name).cmp(&(b.is_queue, &b.name)));

    let is_queue = id >= quota.nodes().len() - tree.queues.len();
    let quotas = quota.quotas_of(id).map(|index| {
        let pair = quota.flavor_resource_of(index);
        let key = (pair.flavor.clone(), pair.resource.clone());
        let parts = || children.iter().filter_map(|child| child.quotas.get(&key));
        let balance = QuotaBalance {
            nominal: index.limits.nominal + parts().map(|it| it.nominal).sum(),
            used: if is_queue { index.used } else { parts().map(|it| it.used).sum() },
            borrowed: if node.parent.is_some() { index.used.less(index.subtree_quota) } else { Amount::ZERO },
            lent: lent[&index.flavor_resource],
            ceiling: index.potential_available,
        };
        (key, balance)
    });
    HierarchyEntry { name: node.name.clone(), is_queue, quotas: quotas.collect(), children }
}

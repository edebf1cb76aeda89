//! Questions from tools that look at the queues without running them.

use std::collections::BTreeMap;

use crate::model::{Amount, Name, Resources};
use crate::queueing::cache::{
    ClusterQueueState, CohortHierarchy, CohortTree, FlavorResourceIndex, HierarchyIndex, QuotaView, ROOT,
};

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
    pub potential_available: Amount,
}

pub(crate) fn hierarchy_roots(hierarchy: &CohortHierarchy) -> Vec<HierarchyEntry> {
    sorted(hierarchy.trees().map(|tree| branch(tree, ROOT, &BTreeMap::new())))
}

pub(crate) fn free_quota(tree: &CohortTree, queue: &ClusterQueueState) -> Vec<Vec<(Name, Resources)>> {
    let groups = queue.spec.groups.iter().zip(&queue.quotas).map(|(group, quotas)| {
        let flavors = group.flavors.iter().zip(quotas).map(|(flavor, quotas)| {
            let free = quotas.iter().map(|index| tree.quota().available(*index));
            (flavor.name.clone(), group.resources.iter().cloned().zip(free).collect())
        });
        flavors.collect()
    });
    groups.collect()
}

fn sorted(entries: impl Iterator<Item = HierarchyEntry>) -> Vec<HierarchyEntry> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by(|a, b| (a.is_queue, &a.name).cmp(&(b.is_queue, &b.name)));
    entries
}

/// `drawn` is the fraction of the node's idle quota that others use.
fn branch(tree: &CohortTree, id: HierarchyIndex, drawn: &BTreeMap<FlavorResourceIndex, f64>) -> HierarchyEntry {
    let quota = tree.quota();
    let node = quota.node(id);
    let key_of = |index| quota.resource_node(index).flavor_resource;
    let borrowed = |index| quota.used(index).less(quota.resource_node(index).subtree_quota);
    let idle = |index| {
        let resource_node = quota.resource_node(index);
        resource_node.subtree_quota.less(quota.used(index).max(resource_node.local_quota))
    };
    let lent = |index| {
        let exact = idle(index).millis() as f64 * drawn.get(&key_of(index)).copied().unwrap_or_default();
        Amount::from_millis(exact.round() as i128).min(idle(index))
    };
    let mut drawn_below = BTreeMap::new();
    for index in quota.quotas_of(id) {
        let of_children = || node.children.iter().filter_map(|child| quota.find(*child, key_of(index)));
        let supply = quota.resource_node(index).limits.nominal + of_children().map(idle).sum();
        let demand = lent(index) + of_children().map(borrowed).sum();
        if !supply.is_zero() {
            drawn_below.insert(key_of(index), (demand.as_f64() / supply.as_f64()).min(1.0));
        }
    }
    let children = sorted(node.children.iter().map(|child| branch(tree, *child, &drawn_below)));

    let is_queue = tree.queues().first().is_some_and(|first| id >= first.node);
    let quotas = quota.quotas_of(id).map(|index| {
        let info = quota.flavor_resource_of(index);
        let key = (info.flavor.clone(), info.resource.clone());
        let of_children = || children.iter().filter_map(|child| child.quotas.get(&key));
        let balance = QuotaBalance {
            nominal: quota.resource_node(index).limits.nominal + of_children().map(|child| child.nominal).sum(),
            used: if is_queue { quota.used(index) } else { of_children().map(|child| child.used).sum() },
            borrowed: if node.parent.is_some() { borrowed(index) } else { Amount::ZERO },
            lent: lent(index),
            potential_available: quota.resource_node(index).potential_available,
        };
        (key, balance)
    });
    HierarchyEntry { name: node.name.clone(), is_queue, quotas: quotas.collect(), children }
}

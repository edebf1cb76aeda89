//! Questions from tools that look at the queues without running them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::quota::{NodeId, ROOT};
use super::tree::Tree;
use super::{LocalKey, Queues};
use crate::model::{Amount, Name, Resources};

/// A cohort or a ClusterQueue.
pub struct Branch {
    pub name: Name,
    pub is_queue: bool,
    /// By flavor and resource.
    pub quotas: BTreeMap<(Name, Name), Balance>,
    pub children: Vec<Branch>,
}

/// `nominal` and `used` take in everything below a cohort.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    pub nominal: Amount,
    pub used: Amount,
    pub borrowed: Amount,
    /// Borrowers draw on a common pool, so each lender is given a part in proportion to what it has idle.
    pub lent: Amount,
    /// The most that it could use if nothing else ran.
    pub ceiling: Amount,
}

impl Queues {
    /// Takes in all changes as `decide` does, but admits and preempts nothing. Never call `decide` after it.
    pub fn observe(&mut self, now: Timestamp) {
        self.catch_up(now);
        self.to_write.clear();
        self.notices.clear();
    }

    /// The roots, by name.
    pub fn branches(&self) -> Vec<Branch> {
        let mut roots: Vec<_> = self.forest.trees().map(|tree| branch(tree, ROOT, &BTreeMap::new())).collect();
        roots.sort_by(|a, b| (a.is_queue, &a.name).cmp(&(b.is_queue, &b.name)));
        roots
    }

    /// What a ClusterQueue could take now, by resource group, flavor and resource.
    pub fn free_quota(&self, queue: &Name) -> Vec<Vec<(Name, Resources)>> {
        let Some((tree, index)) = self.forest.queue(queue) else { return Vec::new() };
        let member = &tree.members[index];
        let groups = member.spec.groups.iter().zip(&member.cells).map(|(group, cells)| {
            let flavors = group.flavors.iter().zip(cells).map(|((flavor, _), cells)| {
                let free = cells.iter().map(|cell| tree.quota.available(*cell));
                (flavor.clone(), group.resources.iter().cloned().zip(free).collect())
            });
            flavors.collect()
        });
        groups.collect()
    }

    /// What all of a Workload's pods count for, with defaults and transformations.
    pub fn needs(&self, workload: &LocalKey) -> Option<Resources> {
        let demand = self.demand_of(self.workloads.get(self.ids.get(workload)?)?).ok()?;
        let sets = demand.requests.iter().zip(&demand.counts);
        let totals =
            sets.flat_map(|(request, count)| request.per_pod.iter().map(|(name, it)| (name.clone(), it.times(*count))));
        Some(totals.collect())
    }
}

/// `drawn` is, by pair, the part of what the node has idle that others use.
fn branch(tree: &Tree, id: NodeId, drawn: &BTreeMap<usize, f64>) -> Branch {
    let (quota, node) = (&tree.quota, tree.quota.node(id));
    let part = |amount: Amount, pair| {
        let exact = amount.millis() as f64 * drawn.get(&pair).copied().unwrap_or_default();
        Amount::from_millis(exact.round() as i128).min(amount)
    };
    let (mut demand, mut supply) = (BTreeMap::<usize, Amount>::new(), BTreeMap::<usize, Amount>::new());
    for cell in quota.cells_of(id) {
        *supply.entry(cell.pair).or_default() += cell.limits.nominal;
        *demand.entry(cell.pair).or_default() += part(cell.total.less(cell.used.max(cell.kept)), cell.pair);
    }
    let lent = demand.clone();
    for cell in node.children.iter().flat_map(|child| quota.cells_of(*child)) {
        *supply.entry(cell.pair).or_default() += cell.total.less(cell.used.max(cell.kept));
        *demand.entry(cell.pair).or_default() += cell.used.less(cell.total);
    }
    let below = supply.iter().filter(|(_, all)| !all.is_zero());
    let below = below.map(|(pair, all)| (*pair, (demand[pair].as_f64() / all.as_f64()).min(1.0))).collect();
    let mut children: Vec<_> = node.children.iter().map(|child| branch(tree, *child, &below)).collect();
    children.sort_by(|a, b| (a.is_queue, &a.name).cmp(&(b.is_queue, &b.name)));

    let is_queue = id >= quota.nodes().len() - tree.members.len();
    let quotas = quota.cells_of(id).map(|cell| {
        let pair = quota.pair_of(cell);
        let key = (pair.flavor.clone(), pair.resource.clone());
        let parts = || children.iter().filter_map(|child| child.quotas.get(&key));
        let balance = Balance {
            nominal: cell.limits.nominal + parts().map(|it| it.nominal).sum(),
            used: if is_queue { cell.used } else { parts().map(|it| it.used).sum() },
            borrowed: if node.parent.is_some() { cell.used.less(cell.total) } else { Amount::ZERO },
            lent: lent[&cell.pair],
            ceiling: cell.ceiling,
        };
        (key, balance)
    });
    Branch { name: node.name.clone(), is_queue, quotas: quotas.collect(), children }
}

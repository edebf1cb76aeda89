//! The arithmetic of one cohort tree: what each node has, keeps back, uses and can still get.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::spec::{Group, Limits};
use crate::model::{Amount, Name};

/// A ClusterQueue or a Cohort. Parents have lower numbers than their children.
pub type NodeId = usize;
/// A flavor and a resource.
pub type PairId = usize;
/// One pair at one node. Parents have lower numbers than their children.
pub type CellId = usize;
/// Amounts in the cells of one queue.
pub type Usage = SmallVec<[(CellId, Amount); 2]>;

pub const ROOT: NodeId = 0;
/// The largest quantity that can be read back, and so the most that one admission may hold: 1000000E.
pub const LARGEST: Amount = Amount::from_millis(10_i128.pow(27));

#[derive(Debug, Default)]
pub struct Quota {
    nodes: Vec<Node>,
    cells: Vec<Cell>,
    pairs: Vec<Pair>,
    pair_ids: BTreeMap<(Name, Name), PairId>,
    resource_ids: BTreeMap<Name, usize>,
}

#[derive(Debug)]
pub struct Node {
    pub name: Name,
    pub parent: Option<NodeId>,
    pub children: Vec<NodeId>,
    weight: f64,
    height: u32,
    /// Only the pairs that occur in this subtree, sorted.
    cells: Vec<(PairId, CellId)>,
    /// By resource: the most that the children can get through this node, over all flavors.
    lendable: Vec<Amount>,
}

#[derive(Debug)]
pub struct Pair {
    pub flavor: Name,
    pub resource: Name,
    resource_id: usize,
}

#[derive(Debug)]
pub struct Cell {
    pub pair: PairId,
    node: NodeId,
    parent: Option<CellId>,
    pub limits: Limits,
    /// Nominal quota, plus what the children lend.
    pub total: Amount,
    /// The part of `total` that is never lent.
    pub kept: Amount,
    /// The most that this node could use if nothing else ran.
    pub ceiling: Amount,
    /// At a cohort, only what the children use beyond what they keep.
    pub used: Amount,
}

/// How much a node borrows, for its weight. A node of weight 0 that borrows ranks above all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    weightless: bool,
    /// The bits of a float that is never negative, which order as the float does.
    bits: u64,
}

impl Share {
    /// As status and metrics give it.
    pub fn rounded(self) -> i64 {
        if self.weightless { i64::MAX } else { f64::from_bits(self.bits).ceil() as i64 }
    }
}

pub fn add_to(usage: &mut Usage, cell: CellId, amount: Amount) {
    match usage.iter_mut().find(|(own, _)| *own == cell) {
        Some((_, sum)) => *sum += amount,
        None => usage.push((cell, amount)),
    }
}

pub fn amount_in(usage: &Usage, cell: CellId) -> Amount {
    usage.iter().find(|(own, _)| *own == cell).map_or(Amount::ZERO, |(_, amount)| *amount)
}

impl Quota {
    /// Add parents before their children, then call [`Self::seal`].
    pub fn add_node(&mut self, name: Name, parent: Option<NodeId>, weight: f64, groups: &[Group]) -> NodeId {
        let id = self.nodes.len();
        self.nodes.push(Node { name, parent, children: vec![], weight, height: 0, cells: vec![], lendable: vec![] });
        if let Some(parent) = parent {
            self.nodes[parent].children.push(id);
        }
        for (flavor, resource, limits) in groups.iter().flat_map(Group::entries) {
            let cell = self.cell_for(id, flavor, resource);
            self.cells[cell].limits = *limits;
        }
        id
    }

    /// Works out everything that depends on quotas alone.
    pub fn seal(&mut self) {
        for id in (0..self.nodes.len()).rev() {
            if let Some(parent) = self.nodes[id].parent {
                self.nodes[parent].height = self.nodes[parent].height.max(self.nodes[id].height + 1);
            }
        }
        for id in (0..self.cells.len()).rev() {
            let cell = &mut self.cells[id];
            cell.total += cell.limits.nominal;
            cell.kept = cell.total.less(cell.limits.lending.unwrap_or(Amount::MAX));
            if let (Some(parent), lent) = (cell.parent, cell.total - cell.kept) {
                self.cells[parent].total += lent;
            }
        }
        for id in 0..self.cells.len() {
            let cell = &self.cells[id];
            let ceiling = cell.parent.map_or(cell.total, |parent| {
                (cell.kept + self.cells[parent].ceiling).min(cell.total + cell.limits.borrowing.unwrap_or(Amount::MAX))
            });
            self.cells[id].ceiling = ceiling.min(LARGEST);
        }
        for id in 0..self.nodes.len() {
            if !self.nodes[id].children.is_empty() {
                self.nodes[id].lendable = self.lendable(id);
            }
        }
    }

    fn lendable(&self, node: NodeId) -> Vec<Amount> {
        let mut lendable = vec![Amount::ZERO; self.resource_ids.len()];
        for (id, pair) in self.pairs.iter().enumerate() {
            if let Some(cell) = self.path(node).find_map(|node| self.find(node, id)) {
                lendable[pair.resource_id] += cell.ceiling;
            }
        }
        lendable
    }

    /// A pair that the node does not list gets a cell with no quota: running work can outlive its flavor's entry.
    pub fn cell_for(&mut self, node: NodeId, flavor: &Name, resource: &Name) -> CellId {
        let pair = *self.pair_ids.entry((flavor.clone(), resource.clone())).or_insert_with(|| {
            let next = self.resource_ids.len();
            let resource_id = *self.resource_ids.entry(resource.clone()).or_insert(next);
            self.pairs.push(Pair { flavor: flavor.clone(), resource: resource.clone(), resource_id });
            self.pairs.len() - 1
        });
        self.cell_of_pair(node, pair)
    }

    fn cell_of_pair(&mut self, node: NodeId, pair: PairId) -> CellId {
        let position = match self.nodes[node].cells.binary_search_by_key(&pair, |(pair, _)| *pair) {
            Ok(found) => return self.nodes[node].cells[found].1,
            Err(position) => position,
        };
        let parent = self.nodes[node].parent.map(|parent| self.cell_of_pair(parent, pair));
        let [total, kept, ceiling, used] = [Amount::ZERO; 4];
        self.cells.push(Cell { pair, node, parent, limits: Limits::default(), total, kept, ceiling, used });
        self.nodes[node].cells.insert(position, (pair, self.cells.len() - 1));
        self.cells.len() - 1
    }

    fn find(&self, node: NodeId, pair: PairId) -> Option<&Cell> {
        let cells = &self.nodes[node].cells;
        cells.binary_search_by_key(&pair, |(pair, _)| *pair).ok().map(|found| &self.cells[cells[found].1])
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }

    pub fn cell(&self, cell: CellId) -> &Cell {
        &self.cells[cell]
    }

    pub fn pair_of(&self, cell: &Cell) -> &Pair {
        &self.pairs[cell.pair]
    }

    pub fn cells_of(&self, node: NodeId) -> impl Iterator<Item = &Cell> {
        self.nodes[node].cells.iter().map(|(_, cell)| &self.cells[*cell])
    }

    /// From the node itself up to the root.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| self.nodes[*node].parent)
    }

    pub fn take(&mut self, usage: &[(CellId, Amount)]) {
        usage.iter().for_each(|(cell, amount)| self.shift(*cell, *amount));
    }

    pub fn give_back(&mut self, usage: &[(CellId, Amount)]) {
        usage.iter().for_each(|(cell, amount)| self.shift(*cell, Amount::ZERO - *amount));
    }

    fn shift(&mut self, cell: CellId, mut by: Amount) {
        let mut next = Some(cell);
        while let Some(cell) = next.filter(|_| !by.is_zero()).map(|cell| &mut self.cells[cell]) {
            let before = cell.used.less(cell.kept);
            cell.used += by;
            by = cell.used.less(cell.kept) - before;
            next = cell.parent;
        }
    }

    /// What a queue can take now, borrowing included.
    pub fn available(&self, cell: CellId) -> Amount {
        self.headroom(cell).max(Amount::ZERO)
    }

    /// Negative where quotas were lowered below what runs.
    fn headroom(&self, cell: CellId) -> Amount {
        let cell = &self.cells[cell];
        let Some(parent) = cell.parent else { return cell.total - cell.used };
        let mut shared = self.headroom(parent);
        if let Some(limit) = cell.limits.borrowing {
            shared = shared.min(cell.total + limit - cell.used.max(cell.kept));
        }
        cell.kept.less(cell.used) + shared
    }

    pub fn fits(&self, usage: &[(CellId, Amount)]) -> bool {
        usage.iter().all(|(cell, amount)| *amount <= self.available(*cell))
    }

    /// The lowest node, from the cell's queue upwards, whose own total has room for this much more.
    fn covered_at(&self, cell: CellId, mut amount: Amount) -> Option<NodeId> {
        let mut cell = &self.cells[cell];
        while cell.used + amount > cell.total {
            amount = amount.less(cell.kept.less(cell.used));
            cell = &self.cells[cell.parent?];
        }
        Some(cell.node)
    }

    /// Whether the amount is free, or of a kind that the queue may preempt for.
    pub fn is_conceivable(&self, cell: CellId, amount: Amount, evicts_to_borrow: bool) -> bool {
        amount <= self.cells[cell].ceiling
            && (evicts_to_borrow
                || amount <= self.cells[cell].total
                || amount <= self.available(cell)
                || self.is_covered_below_root(cell, amount))
    }

    pub fn is_covered_below_root(&self, cell: CellId, amount: Amount) -> bool {
        self.covered_at(cell, amount).is_some_and(|node| node != ROOT)
    }

    /// How far up the tree the amount would be borrowed from; 0 within nominal quota.
    pub fn borrow_height(&self, cell: CellId, amount: Amount) -> u32 {
        self.nodes[self.covered_at(cell, amount).unwrap_or(ROOT)].height
    }

    /// The lowest node above or at the queue whose total has room for all of the usage at once.
    pub fn all_covered_at(&self, queue: NodeId, usage: &[(CellId, Amount)]) -> Option<NodeId> {
        let mut rest: Usage = usage.into();
        self.path(queue).find(|_| {
            let mut covered = true;
            for (id, amount) in &mut rest {
                let cell = &self.cells[*id];
                covered &= cell.used + *amount <= cell.total;
                (*id, *amount) = (cell.parent.unwrap_or(*id), amount.less(cell.kept.less(cell.used)));
            }
            covered
        })
    }

    /// What is left below the queue's nominal quota, or below its borrowing limit.
    pub fn unused(&self, cell: CellId, borrowing: bool) -> Amount {
        let cell = &self.cells[cell];
        let extra = if borrowing { cell.limits.borrowing.unwrap_or(Amount::MAX) } else { Amount::ZERO };
        (cell.total + extra).less(cell.used)
    }

    pub fn borrows_in(&self, node: NodeId, pairs: &[PairId]) -> bool {
        pairs.iter().any(|pair| self.find(node, *pair).is_some_and(|cell| cell.used > cell.total))
    }

    pub fn borrows(&self, node: NodeId) -> bool {
        self.cells_of(node).any(|cell| cell.used > cell.total)
    }

    /// The largest part, in thousandths, that the node borrows of any resource, divided by its weight.
    pub fn share(&self, node: NodeId) -> Share {
        let Some(parent) = self.nodes[node].parent else { return Share::default() };
        let mut borrowed = Usage::new();
        for cell in self.cells_of(node).filter(|cell| cell.used > cell.total) {
            add_to(&mut borrowed, self.pairs[cell.pair].resource_id, cell.used - cell.total);
        }
        let ratios = borrowed.iter().filter_map(|(resource, amount)| {
            let lendable = self.nodes[parent].lendable.get(*resource).filter(|lendable| !lendable.is_zero())?;
            Some(amount.millis() as f64 * 1000.0 / lendable.millis() as f64)
        });
        let (ratio, weight) = (ratios.fold(0.0, f64::max), self.nodes[node].weight);
        if weight > 0.0 {
            Share { weightless: false, bits: (ratio / weight).to_bits() }
        } else {
            Share { weightless: ratio > 0.0, bits: ratio.to_bits() }
        }
    }
}

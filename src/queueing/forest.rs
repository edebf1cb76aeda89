//! All trees, and which of them have something to decide. A change to the set-up rebuilds only the trees it touches.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use jiff::Timestamp;

use super::catalog::{Catalog, NodeKey};
use super::order::Line;
use super::quota::{NodeId, Quota};
use super::tree::{Member, MemberId, Tree};
use crate::model::Name;

pub type TreeId = u64;

#[derive(Debug, Default)]
pub struct Forest {
    trees: BTreeMap<TreeId, Tree>,
    planted: TreeId,
    /// The tree, with the member of a queue or the node of a cohort.
    homes: HashMap<NodeKey, (TreeId, usize)>,
    /// In turn, so that no tree keeps the others waiting.
    busy: VecDeque<TreeId>,
    is_busy: BTreeSet<TreeId>,
    paused: BTreeSet<(Timestamp, TreeId)>,
}

impl Forest {
    fn home(&self, node: &NodeKey) -> Option<(&Tree, usize)> {
        let (tree, index) = self.homes.get(node)?;
        Some((self.trees.get(tree)?, *index))
    }

    pub fn queue(&self, name: &Name) -> Option<(&Tree, MemberId)> {
        self.home(&NodeKey::Queue(name.clone()))
    }

    pub fn cohort(&self, name: &Name) -> Option<(&Tree, NodeId)> {
        self.home(&NodeKey::Cohort(name.clone()))
    }

    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        self.trees.values()
    }

    /// The tree gets a cycle if the caller leaves it with something to decide.
    pub fn change<T>(&mut self, queue: &Name, change: impl FnOnce(&mut Tree, MemberId) -> T) -> Option<T> {
        let (id, member) = *self.homes.get(&NodeKey::Queue(queue.clone()))?;
        let tree = self.trees.get_mut(&id)?;
        let result = change(tree, member);
        if tree.is_stirred() {
            self.mark_busy(id);
        }
        Some(result)
    }

    /// Gives another try to all who wait for room on the nodes, and returns their queues.
    pub fn wake_sited(&mut self) -> Vec<Name> {
        let members = self.trees.values().flat_map(|tree| tree.members.iter().zip(&tree.lines));
        let sited = members.filter(|(member, line)| !member.grounds.0.is_empty() && !line.is_empty());
        let queues: Vec<_> = sited.map(|(member, _)| member.name.clone()).collect();
        queues.iter().for_each(|queue| _ = self.change(queue, |tree, _| tree.wake()));
        queues
    }

    pub fn mark_busy(&mut self, id: TreeId) {
        if self.is_busy.insert(id) {
            self.busy.push_back(id);
        }
    }

    pub fn has_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    pub fn next_busy(&mut self, now: Timestamp) -> Option<(TreeId, &mut Tree)> {
        while let Some(&(until, id)) = self.paused.first().filter(|(until, _)| *until <= now) {
            self.paused.remove(&(until, id));
            self.mark_busy(id);
        }
        loop {
            let id = self.busy.pop_front()?;
            self.is_busy.remove(&id);
            match self.trees.get_mut(&id).map(|tree| tree.repeats.pause(now)) {
                Some(None) => return self.trees.get_mut(&id).map(|tree| (id, tree)),
                pause => self.paused.extend(pause.flatten().map(|until| (until, id))),
            }
        }
    }

    pub fn end_of_pause(&self) -> Option<Timestamp> {
        self.paused.first().map(|(until, _)| *until)
    }

    /// Rebuilds the trees that the changed nodes were or are in, and returns all their nodes.
    /// The changed queues must be empty; the others keep their lines and holders.
    pub fn replant(&mut self, changed: &BTreeSet<NodeKey>, catalog: &Catalog) -> BTreeSet<NodeKey> {
        let roots: Vec<_> = changed.iter().filter_map(|node| catalog.root_of(node)).collect();
        let felled: BTreeSet<_> =
            changed.iter().chain(&roots).filter_map(|node| Some(self.homes.get(node)?.0)).collect();
        let (mut nodes, mut old_quotas, mut moving) = (changed.clone(), Vec::new(), BTreeMap::new());
        for tree in felled.iter().filter_map(|id| self.trees.remove(id)) {
            nodes.extend(tree.cohorts().map(|(_, name)| NodeKey::Cohort(name.clone())));
            let Tree { quota, members, lines, .. } = tree;
            for (member, line) in members.into_iter().zip(lines) {
                nodes.insert(NodeKey::Queue(member.name.clone()));
                moving.insert(member.name.clone(), (member, line, old_quotas.len()));
            }
            old_quotas.push(quota);
        }
        self.busy.retain(|id| !felled.contains(id));
        self.is_busy.retain(|id| !felled.contains(id));
        nodes.iter().for_each(|node| _ = self.homes.remove(node));

        for root in nodes.iter().filter_map(|node| catalog.root_of(node)).collect::<BTreeSet<_>>() {
            let mut tree = catalog.plant(&root);
            for index in 0..tree.members.len() {
                if let Some((member, line, quota)) = moving.remove(&tree.members[index].name) {
                    move_in(&mut tree, index, member, line, &old_quotas[quota]);
                }
            }
            self.add(tree);
        }
        nodes
    }

    fn add(&mut self, mut tree: Tree) {
        self.planted += 1;
        let queues =
            tree.members.iter().enumerate().map(|(index, member)| (NodeKey::Queue(member.name.clone()), index));
        for (node, index) in queues.chain(tree.cohorts().map(|(id, name)| (NodeKey::Cohort(name.clone()), id))) {
            self.homes.insert(node, (self.planted, index));
        }
        tree.wake();
        self.trees.insert(self.planted, tree);
        self.mark_busy(self.planted);
    }
}

fn move_in(tree: &mut Tree, index: MemberId, old: Member, line: Line, old_quota: &Quota) {
    tree.lines[index] = line;
    tree.members[index].scores = old.scores;
    for mut holder in old.holders.into_values() {
        holder.node = tree.members[index].node;
        for (cell, _) in &mut holder.usage {
            let pair = old_quota.pair_of(old_quota.cell(*cell));
            *cell = tree.quota.cell_for(holder.node, &pair.flavor, &pair.resource);
        }
        tree.hold(index, None, holder);
    }
}

//! One cohort tree, or one ClusterQueue without a cohort: its quota, who holds it and who waits for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::WorkloadId;
use super::flavor::Resume;
use super::order::{LaneKey, Line, Scores};
use super::preempt::Repeats;
use super::quota::{CellId, NodeId, Quota, Usage, amount_in};
use super::siting::Grounds;
use super::spec::QueueSpec;
use crate::model::Name;
use crate::model::reason::Inactivity;
use crate::placement::topology::GangKey;

/// Indexes `members` and `lines`.
pub type MemberId = usize;

#[derive(Debug, Default)]
pub struct Tree {
    pub quota: Quota,
    pub members: Vec<Member>,
    /// Apart from the members, so that a cycle can move the lines on while it looks at the holders.
    pub lines: Vec<Line>,
    pub repeats: Repeats,
    /// The members that may have a head to try.
    pub(super) alert: BTreeSet<MemberId>,
    pub(super) resumes: BTreeMap<MemberId, Resume>,
    /// The heads that hold room while their victims have their minimum run time.
    pub(super) patient: BTreeMap<MemberId, WorkloadId>,
    /// Whether any member has a minimum run time.
    pub(super) protects: bool,
    /// Whether any member has a starvation guard or a Topology.
    has_doubtful: bool,
    /// Cycles in a row that changed nothing.
    pub(super) idle_cycles: usize,
    /// Whether those that were set aside deserve another try.
    pub(super) wake_due: bool,
    /// Whether something is known to be worth trying, with usage as it is.
    pub(super) promising: bool,
    /// Whether anything has changed since the last cycle.
    pub(super) stirred: bool,
}

/// A ClusterQueue in its tree.
#[derive(Debug)]
pub struct Member {
    pub name: Name,
    pub node: NodeId,
    pub spec: Arc<QueueSpec>,
    pub inactive: Option<Inactivity>,
    pub grounds: Grounds,
    /// By resource group, flavor and resource, as the spec lists them.
    pub cells: Vec<Vec<Vec<CellId>>>,
    pub holders: BTreeMap<Seniority, Holder>,
    pub scores: Scores,
}

/// The smallest is the first to be preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    pub priority: i32,
    /// The second of the reservation, then the order in which reservations were seen.
    pub reserved: Reverse<(i64, u64)>,
}

/// A Workload that holds quota.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub id: WorkloadId,
    pub node: NodeId,
    pub seniority: Seniority,
    pub queued_at: i64,
    pub lane: LaneKey,
    pub usage: Usage,
    /// If it has been promised room on the nodes.
    pub gang: Option<Box<GangKey>>,
    /// It has been told to stop, so its quota will come back anyway.
    pub evicted: bool,
    /// It has not had its minimum run time yet.
    pub protected: bool,
    /// It cannot be told to stop.
    pub unwritable: bool,
}

impl Tree {
    pub fn add_member(
        &mut self,
        name: Name,
        parent: Option<NodeId>,
        spec: Arc<QueueSpec>,
        inactive: Option<Inactivity>,
        grounds: Grounds,
    ) {
        let node = self.quota.add_node(name.clone(), parent, spec.weight, &spec.groups);
        self.protects |= spec.min_run_time.is_some();
        self.has_doubtful |= spec.starvation_guard.is_some() || !grounds.0.is_empty();
        let mut cells = Vec::new();
        for group in &spec.groups {
            let of_flavor =
                |flavor: &Name| group.resources.iter().map(|r| self.quota.cell_for(node, flavor, r)).collect();
            cells.push(group.flavors.iter().map(|(flavor, _)| flavor).map(of_flavor).collect());
        }
        self.members.push(Member {
            name,
            node,
            spec,
            inactive,
            grounds,
            cells,
            holders: BTreeMap::new(),
            scores: Scores::new(),
        });
        self.lines.push(Line::default());
    }

    pub fn cohorts(&self) -> impl Iterator<Item = (NodeId, &Name)> {
        let nodes = self.quota.nodes();
        nodes.iter().take(nodes.len() - self.members.len()).map(|node| &node.name).enumerate()
    }

    /// Adds the holder, or replaces `before`.
    pub fn hold(&mut self, member: MemberId, before: Option<Seniority>, holder: Holder) {
        let holders = &mut self.members[member].holders;
        if holders.get(&holder.seniority) == Some(&holder) {
            return;
        }
        if let Some(old) = before.and_then(|before| holders.remove(&before)) {
            self.quota.give_back(&old.usage);
            self.wake_due |= old.seniority != holder.seniority
                || (old.protected, old.unwritable) != (holder.protected, holder.unwritable)
                || old.usage.iter().any(|(cell, amount)| amount_in(&holder.usage, *cell) < *amount);
        }
        self.quota.take(&holder.usage);
        holders.insert(holder.seniority, holder);
        self.stir();
    }

    pub fn release(&mut self, member: MemberId, seniority: Seniority) {
        if let Some(holder) = self.members[member].holders.remove(&seniority) {
            self.quota.give_back(&holder.usage);
            self.wake();
        }
    }

    /// Everybody in the tree is to be tried again.
    pub fn wake(&mut self) {
        self.wake_due = true;
        self.stir();
    }

    /// Somebody joined or left this member's line.
    pub fn line_changed(&mut self, member: MemberId) {
        self.alert.insert(member);
        self.stir();
    }

    /// The queues in which any cycle can change why somebody waits.
    pub fn members_in_doubt(&self) -> impl Iterator<Item = &Name> {
        let is_doubtful = |member: &&Member| member.spec.starvation_guard.is_some() || !member.grounds.0.is_empty();
        self.members.iter().take_while(|_| self.has_doubtful).filter(is_doubtful).map(|member| &member.name)
    }

    pub fn is_stirred(&self) -> bool {
        self.stirred
    }

    fn stir(&mut self) {
        self.stirred = true;
        self.idle_cycles = 0;
        self.promising = false;
    }
}

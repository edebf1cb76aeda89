//! Tries gangs on a fleet without changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cache::TasNodeIndex;
use super::constraints::{ResolvedConstraints, placement_order};
use super::domain_tree::{DomainId, DomainTree, EVERYWHERE};
use super::fit_counts::Occupancy;
use super::node::CountsByKubelet;
use super::pack::{CapacityTree, PodsPerDomain, SpreadCounts};
use super::{DomainPath, FlavorTopology, FreeCapacity, PodRequirements, TasCache, TopologyConstraints};
use crate::model::{Name, NamespacedName};

/// One pod set that is to be placed.
#[derive(Clone, Debug)]
pub struct TasRequest {
    pub name: Name,
    pub namespace: Name,
    pub count: u32,
    pub requirements: Arc<PodRequirements>,
    pub constraints: Arc<TopologyConstraints>,
    pub topology: Arc<FlavorTopology>,
}

#[derive(Clone, Debug, Default)]
pub struct TasAssignment {
    pub(super) sets: Vec<PodSetPlacement>,
}

#[derive(Clone, Debug)]
pub(super) struct PodSetPlacement {
    pub name: Name,
    pub requirements: Arc<PodRequirements>,
    pub nodes: Vec<(TasNodeIndex, u32)>,
    pub domains: Vec<(DomainPath, u32)>,
    pub spread_group: Option<NamespacedName>,
}

impl TasRequest {
    pub(super) fn spread_group(&self) -> Option<NamespacedName> {
        Some(NamespacedName { namespace: self.namespace.clone(), name: self.constraints.spread_group.clone()? })
    }
}

impl TasAssignment {
    /// Empty for a pod set that it does not have.
    pub fn domains(&self, set: &str) -> &[(DomainPath, u32)] {
        self.sets.iter().find(|assignment| assignment.name == set).map_or(&[], |assignment| &assignment.domains)
    }
}

#[derive(Clone)]
pub struct TasSnapshot<'a> {
    pub(super) cache: &'a TasCache,
    pub(super) occupancy: Occupancy,
    /// Whether pods that are on their way out count as gone.
    after_termination: bool,
    removed_gangs: BTreeSet<NamespacedName>,
    assumed: BTreeMap<TasNodeIndex, Vec<(Arc<PodRequirements>, u32)>>,
    /// What has been booked for each spread group.
    spread: Vec<(NamespacedName, (TasNodeIndex, u32))>,
    /// For the nodes that `absent` and `booked` make a difference to.
    pub(super) capacities: BTreeMap<TasNodeIndex, FreeCapacity>,
}

impl TasCache {
    pub fn snapshot(&self) -> TasSnapshot<'_> {
        let (absent, booked, spread, rooms) = Default::default();
        TasSnapshot {
            cache: self,
            occupancy: Occupancy::Current,
            after_termination: false,
            removed_gangs: absent,
            assumed: booked,
            spread,
            capacities: rooms,
        }
    }

    /// Whether they would fit if nothing else ran.
    pub fn fits_when_empty(&self, requests: &[TasRequest]) -> bool {
        TasSnapshot { occupancy: Occupancy::Empty, ..self.snapshot() }.find_assignment(requests).is_some()
    }
}

impl TasSnapshot<'_> {
    /// From now on, these gangs and no others count as gone.
    pub fn set_removed_gangs(&mut self, gangs: BTreeSet<NamespacedName>) {
        let changed = gangs.symmetric_difference(&self.removed_gangs).flat_map(|gang| self.cache.reservations_of(gang));
        let nodes: BTreeSet<_> =
            changed.flat_map(|(_, it)| it.bound.by_node.keys().chain(it.reserved.by_node.keys())).collect();
        self.removed_gangs = gangs;
        self.redo_rooms(nodes.into_iter());
    }

    /// The same trial, once the pods that are on their way out have gone.
    pub fn after_termination(mut self) -> Self {
        self.after_termination = true;
        self.redo_rooms(self.cache.with_terminating_pods.iter());
        self
    }

    fn redo_rooms<'i>(&mut self, nodes: impl Iterator<Item = &'i TasNodeIndex>) {
        for id in nodes {
            let Some(node) = self.cache.node(*id) else { continue };
            let mut capacity = node
                .snapshot
                .after_termination
                .as_ref()
                .filter(|_| self.after_termination)
                .unwrap_or(&node.snapshot.capacity)
                .clone();
            for pod in &node.snapshot.gang_pods {
                let is_absent = pod.gang().is_some_and(|gang| self.removed_gangs.contains(&gang));
                match (pod.deleting && self.after_termination, is_absent) {
                    (false, true) => capacity.remove_pod(pod),
                    (true, false) if self.cache.has_successor(pod) => capacity.add_pod(&PodRequirements::of(pod)),
                    _ => {}
                }
            }
            let reserved =
                node.reserved.iter().map(|(reservation, pods)| (&self.cache.reservations[reservation], *pods));
            let staying = reserved
                .filter(|(reservation, _)| !self.removed_gangs.contains(&reservation.gang))
                .map(|(it, pods)| (&it.requirements, pods));
            let booked = self.assumed.get(id).into_iter().flatten().map(|(requirements, pods)| (requirements, *pods));
            if !staying
                .chain(booked)
                .all(|(requirements, pods)| capacity.add_up_to(&node.snapshot.facts, requirements, pods) == pods)
            {
                capacity.exhaust();
            }
            self.capacities.insert(*id, capacity);
        }
    }

    /// Its room counts as taken from now on. A node that lacks it until its victims have gone takes nothing else.
    pub fn assume(&mut self, assignment: &TasAssignment) {
        assignment.sets.iter().for_each(|set| self.assume_pod_set(set));
    }

    pub(super) fn assume_pod_set(&mut self, set: &PodSetPlacement) {
        let groups = set.spread_group.iter();
        self.spread.extend(groups.flat_map(|group| set.nodes.iter().map(|node| (group.clone(), *node))));
        for (id, pods) in &set.nodes {
            let Some((node, mut capacity)) = self.cache.node(*id).zip(self.room(*id).cloned()) else { continue };
            if capacity.add_up_to(&node.snapshot.facts, &set.requirements, *pods) < *pods {
                capacity.exhaust();
            }
            self.capacities.insert(*id, capacity);
            self.assumed.entry(*id).or_default().push((set.requirements.clone(), *pods));
        }
    }

    fn room(&self, id: TasNodeIndex) -> Option<&FreeCapacity> {
        let node = self.cache.node(id)?;
        Some(self.capacities.get(&id).unwrap_or_else(|| {
            if self.occupancy == Occupancy::Empty { node.snapshot.empty_capacity() } else { &node.capacity }
        }))
    }

    /// A place for every pod, or nothing.
    pub fn find_assignment(&self, requests: &[TasRequest]) -> Option<TasAssignment> {
        self.try_assignment(requests).ok()
    }

    /// An error has the pod set that found no room, and the trial as that one met it.
    pub(super) fn try_assignment<'n>(
        &self,
        requests: &'n [TasRequest],
    ) -> Result<TasAssignment, (&'n TasRequest, Option<Box<Self>>)> {
        let requests: Vec<_> = requests.iter().filter(|request| request.count > 0).collect();
        let (mut assignment, mut draft) = (TasAssignment::default(), None::<Box<Self>>);
        let mut units =
            placement_order(requests.iter().map(|request| (request.constraints.group.as_ref(), request.count)))
                .into_iter()
                .peekable();
        while let Some((leader, workers)) = units.next() {
            let (snapshot, request) = (draft.as_deref().unwrap_or(self), requests[workers]);
            let placed = match leader {
                Some(leader) => snapshot.place_group(requests[leader], request),
                None => snapshot.place_set(request).map(|set| vec![set]),
            };
            let Some(sets) = placed else { return Err((request, draft)) };
            if units.peek().is_some() {
                sets.iter().for_each(|set| draft.get_or_insert_with(|| Box::new(self.clone())).assume_pod_set(set));
            }
            assignment.sets.extend(sets);
        }
        Ok(assignment)
    }

    fn place_set(&self, request: &TasRequest) -> Option<PodSetPlacement> {
        let shape = request.constraints.resolve(&request.topology).ok()?;
        self.place_within(EVERYWHERE, request, &shape, &self.spread_counts(request, &shape))
    }

    pub(super) fn place_within(
        &self,
        scope: DomainId,
        request: &TasRequest,
        shape: &ResolvedConstraints,
        peers: &SpreadCounts,
    ) -> Option<PodSetPlacement> {
        let tree = self.cache.domain_tree(&request.topology);
        let shares = CapacityTree::new(&tree, shape, &self.fit_counts(request)).pack(scope, request.count, peers)?;
        Some(PodSetPlacement::new(request, &tree, &shares))
    }

    /// By node, in the layout's order.
    pub(super) fn fit_counts(&self, request: &TasRequest) -> Vec<u32> {
        self.cache.count((&request.topology, &request.requirements, self.occupancy), self.capacities.iter(), |holds| {
            *holds.as_ref().unwrap_or(&0)
        })
    }

    /// The leader goes to the first node of a domain where it leaves the workers enough, trying theirs first.
    fn place_group(&self, leader: &TasRequest, workers: &TasRequest) -> Option<Vec<PodSetPlacement>> {
        let (shape, tree) =
            (workers.constraints.resolve(&workers.topology).ok()?, self.cache.domain_tree(&workers.topology));
        let leader = &TasRequest { topology: workers.topology.clone(), ..leader.clone() };
        let (holds, holds_leader, peers, mut memo) =
            (self.fit_counts(workers), self.fit_counts(leader), SpreadCounts::default(), CountsByKubelet::default());
        let table = CapacityTree::new(&tree, &shape, &holds);
        table.fitting_domains(EVERYWHERE, workers.count.into()).find_map(|home| {
            let theirs = table.pack(home, workers.count, &peers)?.into_iter().map(|(node, _)| node);
            let mut nodes = theirs.chain(tree.within(home, tree.node_level())).filter(|node| holds_leader[*node] > 0);
            let spare = table.capacity(home) - u64::from(workers.count);
            let node = nodes.find(|node| {
                let (id, before) = (tree.nodes[*node], holds[*node]);
                self.cache.node(id).zip(self.room(id).cloned()).is_some_and(|(lot, mut capacity)| {
                    capacity.add_pod(&leader.requirements);
                    let after = capacity.fit_count(&lot.snapshot.facts, &workers.requirements, &mut memo).unwrap_or(0);
                    u64::from(before.saturating_sub(after)) <= spare
                })
            })?;
            let (led, mut draft) = (PodSetPlacement::new(leader, &tree, &vec![(node, 1)]), self.clone());
            draft.assume_pod_set(&led);
            Some(vec![led, draft.place_within(home, workers, &shape, &peers)?])
        })
    }

    /// The pods of the same spread group that have a place already.
    pub(super) fn spread_counts(&self, request: &TasRequest, shape: &ResolvedConstraints) -> SpreadCounts {
        let Some(level) = shape.spread else { return SpreadCounts::default() };
        let (tree, mut counts, group) =
            (self.cache.domain_tree(&request.topology), BTreeMap::new(), request.spread_group());
        let first = NamespacedName { namespace: request.namespace.clone(), name: Name::default() };
        let neighbours = self.cache.gangs.range(first..).take_while(|(key, _)| key.namespace == request.namespace);
        let counted = group.is_some() && self.occupancy == Occupancy::Current;
        let sets = neighbours
            .take_while(|_| counted)
            .filter(|(key, _)| !self.removed_gangs.contains(key))
            .flat_map(|(_, it)| &it.gang.0);
        let admitted =
            sets.filter(|set| set.spread_group == request.constraints.spread_group).flat_map(|set| &set.domains);
        let admitted = admitted.filter_map(|(path, pods)| Some((self.cache.locate(path, &tree)?, *pods)));
        let booked = self.spread.iter().filter(|(own, _)| Some(own) == group.as_ref());
        let booked = booked.filter_map(|(_, (lot, pods))| Some(((tree.node_level(), tree.position(*lot)?), *pods)));
        for (node, pods) in admitted.chain(booked) {
            *counts.entry(tree.ancestor(node, level)).or_default() += u64::from(pods);
        }
        // A domain that is down, or that could never hold a share, is not worth waiting for.
        let mut ever = TasSnapshot { occupancy: Occupancy::Empty, ..self.cache.snapshot() }.fit_counts(request);
        let is_down = |lot: &TasNodeIndex| {
            self.cache.node(*lot).is_none_or(|lot| lot.snapshot.excludes(&request.requirements, false).is_some())
        };
        tree.nodes.iter().zip(&mut ever).filter(|(lot, _)| is_down(lot)).for_each(|(_, pods)| *pods = 0);
        let table = CapacityTree::new(&tree, shape, &ever);
        let is_live = |zone: &usize| table.best((level, *zone)).1 >= shape.slice_size().into();
        SpreadCounts { counts, live: (0..tree.levels[level].len()).filter(is_live).collect() }
    }
}

impl TasCache {
    /// A node of the layout that lies in this promised domain.
    pub(super) fn locate(&self, path: &DomainPath, tree: &DomainTree) -> Option<DomainId> {
        self.nodes_in(path).find_map(|(node, _)| Some((tree.node_level(), tree.position(node)?)))
    }
}

impl PodSetPlacement {
    fn new(request: &TasRequest, tree: &DomainTree, shares: &PodsPerDomain) -> Self {
        let leaf_of = |node: usize| tree.levels[tree.node_level()][node].parent;
        let domains = shares.chunk_by(|one, next| leaf_of(one.0) == leaf_of(next.0)).map(|nodes| {
            (tree.path(&request.topology, leaf_of(nodes[0].0)), nodes.iter().map(|(_, pods)| *pods as u32).sum())
        });
        Self {
            name: request.name.clone(),
            requirements: request.requirements.clone(),
            nodes: shares.iter().map(|(node, pods)| (tree.nodes[*node], *pods as u32)).collect(),
            domains: domains.collect(),
            spread_group: request.spread_group(),
        }
    }
}

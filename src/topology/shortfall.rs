//! Says why a gang finds no room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::constraints::LevelConstraint;
use super::domain_tree::EVERYWHERE;
use super::fit_counts::Occupancy;
use super::pack::CapacityTree;
use super::{TasCache, TasRequest, TasSnapshot};
use crate::model::Name;
use crate::model::reason::Shortfall;

impl TasCache {
    /// `None` if they fit. If they would not even on empty nodes, the figures are those of empty nodes.
    pub fn shortfall(&self, requests: &[TasRequest]) -> Option<Shortfall> {
        let now = self.snapshot().shortfall(requests)?;
        let mut emptied = self.snapshot();
        emptied.occupancy = Occupancy::Empty;
        Some(emptied.shortfall(requests).unwrap_or(now))
    }
}

impl TasSnapshot<'_> {
    fn shortfall(&self, requests: &[TasRequest]) -> Option<Shortfall> {
        let (request, draft) = self.try_assignment(requests).err()?;
        let (snapshot, topology, constraints) =
            (draft.as_deref().unwrap_or(self), &request.topology, &request.constraints);
        let (tree, shape) = (self.cache.domain_tree(topology), constraints.resolve(topology).unwrap_or_default());
        let counts = self.cache.count(
            (topology, &request.requirements, self.occupancy),
            snapshot.capacities.iter(),
            Clone::clone,
        );
        let mut excluded = BTreeMap::new();
        counts.iter().filter_map(|it| it.clone().err()).for_each(|cause| *excluded.entry(cause).or_default() += 1);
        let mut excluded: Vec<_> = excluded.into_iter().collect();
        excluded.sort_by_key(|(_, nodes)| Reverse(*nodes));

        let holds: Vec<_> = counts.iter().map(|holds| *holds.as_ref().unwrap_or(&0)).collect();
        let (best, pods) = CapacityTree::new(&tree, &shape, &holds).best(EVERYWHERE);
        let names: Vec<_> = tree.values(best).map(Name::as_str).collect();
        Some(Shortfall {
            flavor: topology.flavor.clone(),
            topology: topology.topology.clone(),
            pod_set: (requests.len() > 1).then(|| request.name.clone()),
            pods: request.count,
            with_leader: constraints.group.is_some()
                && requests.iter().filter(|other| other.constraints.group == constraints.group).count() > 1,
            within: if let LevelConstraint::Required(level) = &constraints.level { Some(level.clone()) } else { None },
            slices: constraints.slices.clone(),
            spread: constraints.spread.clone(),
            never: self.occupancy == Occupancy::Empty,
            nodes: tree.flavor_nodes,
            unlabelled: tree.unlabelled.iter().map(|(label, nodes)| (label.clone(), *nodes)).collect(),
            best: (names.join("/"), pods),
            excluded,
        })
    }
}

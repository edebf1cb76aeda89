//! Extends the assignment of a gang that runs. Its pods keep their domains, and the new ones go as close to them as the
//! topology request requires or prefers.

use std::collections::BTreeMap;

use super::assignment::PodSetPlacement;
use super::constraints::LevelConstraint;
use super::domain_tree::DomainId;
use super::snapshot::Unplaced;
use super::{DomainPath, DomainStatus, TasAssignment, TasRequest, TasSnapshot, repair};

/// The places that a pod set keeps, in the order of its present assignment.
#[derive(Default)]
pub(super) struct KeptPlaces<'a>(Vec<(&'a DomainPath, u32)>);

impl KeptPlaces<'_> {
    pub fn pods(&self) -> u32 {
        self.0.iter().map(|(_, pods)| pods).sum()
    }
}

impl<'a> TasSnapshot<'a> {
    /// Those of the pods that run, and then those of the pods that the gang still expects. A gang that has shrunk has
    /// more in its assignment than that.
    pub(super) fn kept_places(&self, request: &TasRequest) -> KeptPlaces<'a> {
        let Some(gang) = &request.constraints.grows else { return KeptPlaces::default() };
        let set = self.reservations.gang(gang).and_then(|gang| gang.0.iter().find(|set| set.name == request.name));
        let Some(set) = set else { return KeptPlaces::default() };
        let domains: Vec<_> = self.reservations.of_gang(gang).filter(|domain| domain.set == request.name).collect();
        let running = domains.iter().map(|domain| {
            let nodes = domain.bound.by_node.keys().filter_map(|node| self.nodes.get(*node));
            let pods = nodes.flat_map(|node| node.snapshot.pods_of_gang(gang));
            pods.filter(|pod| !pod.deleting && pod.pod_set.as_ref() == Some(&request.name)).count() as u32
        });
        let reserved = domains.iter().map(|domain| domain.reserved.total);
        let expected = set.remaining.min(request.count);
        let rounds: [(Vec<u32>, u32); 3] = [
            (running.collect(), request.count),
            (reserved.collect(), expected),
            (vec![u32::MAX; domains.len()], expected),
        ];
        let (mut kept, mut total) = (vec![0; domains.len()], 0);
        for (offered, limit) in rounds {
            for ((kept, domain), pods) in kept.iter_mut().zip(&domains).zip(offered) {
                let pods = pods.min(domain.count - *kept).min(limit.saturating_sub(total));
                *kept += pods;
                total += pods;
            }
        }
        KeptPlaces(domains.into_iter().map(|domain| &domain.path).zip(kept).filter(|(_, pods)| *pods > 0).collect())
    }

    /// The domain that all of the pod set's new pods have to be in.
    pub(super) fn growth_scope(&self, request: &TasRequest) -> DomainId {
        let constraints = request.constraints.resolve(&request.topology).unwrap_or_default();
        let LevelConstraint::Required(level) = constraints.level else { return DomainId::ROOT };
        let tree = self.domain_tree(request);
        let node = self.kept_places(request).0.iter().find_map(|(path, _)| self.any_node_in(path, &tree));
        let is_whole = constraints.spread.is_none_or(|spread| level < spread);
        node.filter(|_| is_whole).map_or(DomainId::ROOT, |node| tree.ancestor(node, level))
    }

    /// `None` if no place is kept, so that the pod sets are placed like any others.
    pub(super) fn try_growth<'r>(&self, requests: &'r [TasRequest]) -> Option<Result<TasAssignment, Unplaced<'r, 'a>>> {
        requests.first()?.constraints.grows.as_ref()?;
        let kept: Vec<_> = requests.iter().map(|request| self.kept_places(request)).collect();
        if kept.iter().all(|kept| kept.0.is_empty()) {
            return None;
        }
        if self.is_emptied() {
            let unplaced = requests.iter().find(|request| !self.fits_in_scope(request));
            return Some(unplaced.map_or_else(|| Ok(TasAssignment::default()), |request| Err((request, None))));
        }
        let Some(added) = self.add_missing(requests, &kept, requests.len()) else {
            let first = (1..requests.len()).find(|sets| self.add_missing(requests, &kept, *sets).is_none());
            return Some(Err((&requests[first.unwrap_or(requests.len()) - 1], None)));
        };
        let sets = requests.iter().zip(&kept).map(|(request, kept)| with_kept(request, kept, &added));
        Some(Ok(TasAssignment { sets: sets.collect() }))
    }

    fn fits_in_scope(&self, request: &TasRequest) -> bool {
        request.constraints.resolve(&request.topology).is_ok_and(|constraints| {
            let peers = self.spread_counts(request, &constraints);
            self.place_within(self.growth_scope(request), request, &constraints, &peers).is_some()
        })
    }

    /// For the first `sets` pod sets. New pods are placed as if they had lost their capacity.
    fn add_missing(&self, requests: &[TasRequest], kept: &[KeptPlaces], sets: usize) -> Option<TasAssignment> {
        let nowhere = DomainPath::default();
        let mut domains = Vec::new();
        for (position, (request, kept)) in requests.iter().zip(kept).enumerate() {
            let set = &request.name;
            let status = |path, count, unreserved| DomainStatus { set, path, count, bound: 0, reserved: 0, unreserved };
            domains.extend(kept.0.iter().map(|(path, pods)| status(*path, *pods, 0)));
            let missing = request.count - kept.pods();
            domains.extend((position < sets).then(|| status(&nowhere, missing, missing)));
        }
        repair::repair(self.clone(), &domains, requests)
    }
}

/// The kept domains stay in front, since ranks fill domains in order.
fn with_kept(request: &TasRequest, kept: &KeptPlaces, added: &TasAssignment) -> PodSetPlacement {
    let Some(mut set) = added.sets.iter().find(|set| set.name == request.name).cloned() else {
        let domains = kept.0.iter().map(|(path, pods)| ((*path).clone(), *pods)).collect();
        let TasRequest { name, requirements, .. } = request.clone();
        return PodSetPlacement { name, requirements, nodes: Vec::new(), domains, spread_group: None };
    };
    let order: BTreeMap<_, _> = kept.0.iter().map(|(path, _)| *path).zip(0..).collect();
    set.domains.sort_by_cached_key(|(path, _)| order.get(path).copied().unwrap_or(usize::MAX));
    set
}

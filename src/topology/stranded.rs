//! Free capacity that a waiting gang cannot use, because it lies in pieces that are smaller than one of its pods.

use std::collections::{BTreeMap, BTreeSet};

use super::{TasCache, TasRequest};
use crate::model::reason::Exclusion;
use crate::model::{Amount, Name};

/// By resource, the names of the nodes on which it is stranded.
pub type StrandedNodes = BTreeMap<Name, BTreeSet<Name>>;

impl TasCache {
    /// Adds the nodes that would take a pod if they were empty, where what is free on all of them would do for one.
    pub fn find_stranded(&self, requests: &[TasRequest], stranded: &mut StrandedNodes) {
        let snapshot = self.snapshot();
        let Err((request, _)) = snapshot.try_assignment(requests) else { return };
        if !self.fits_when_empty(requests) {
            return;
        }
        let (pod, tree) = (&request.requirements.facts, snapshot.domain_tree(request));
        let (now, when_empty) =
            (snapshot.explained_fit_counts(request), snapshot.emptied().explained_fit_counts(request));
        for (resource, amount) in pod.shape.total.iter().filter(|(_, amount)| !amount.is_zero()) {
            let is_fragment = |count: &Result<u32, Exclusion>| match count {
                Err(Exclusion::Short(short)) => short == resource,
                Err(Exclusion::Kubelet(_)) => pod.host_ports.is_empty(),
                _ => false,
            };
            let counts = tree.nodes.iter().zip(now.iter().zip(&when_empty));
            let fragments = counts.filter(|(_, (now, when_empty))| is_fragment(now) && when_empty.is_ok());
            let nodes = fragments.filter_map(|(index, _)| snapshot.nodes.get(*index));
            let free: Vec<_> =
                nodes.map(|it| (&it.snapshot.facts, it.capacity.free(&it.snapshot.facts, resource))).collect();
            if free.iter().map(|(_, free)| *free).sum::<Amount>() >= amount {
                let names = free.iter().filter(|(_, free)| !free.is_zero()).map(|(node, _)| node.name.clone());
                stranded.entry(resource.clone()).or_default().extend(names);
            }
        }
    }
}

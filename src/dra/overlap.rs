//! Whether an allocation that somebody else has made fits beside the other claims of a node.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ClaimInfo, DeviceId, HeldDevice, NodeDevices};
use crate::model::Amount;

pub struct Overlap {
    pub device: DeviceId,
    /// The claims that have the same device, too much of its capacity, or too much of a counter that it draws on.
    pub claims: Vec<Arc<ClaimInfo>>,
}

impl NodeDevices {
    /// For the first of the claim's devices that other claims leave no room for.
    pub fn overlap(&self, claim: &Arc<ClaimInfo>) -> Option<Overlap> {
        let mut all = self.clone();
        all.hold_claim(claim);
        let is_own = |held: &HeldDevice| held.claim.as_ref().is_some_and(|other| Arc::ptr_eq(other, claim));
        all.held.iter().filter(|held| is_own(held)).find_map(|own| {
            let others: Vec<_> = all.in_excess_with(own).into_iter().filter(|held| !is_own(held)).collect();
            let claims = others.iter().filter_map(|held| held.claim.clone()).collect();
            (!others.is_empty()).then(|| Overlap { device: own.device.id.clone(), claims })
        })
    }

    /// The holds that together with `own` take more of something than there is.
    fn in_excess_with(&self, own: &HeldDevice) -> Vec<&HeldDevice> {
        let id = &own.device.id;
        let same: Vec<_> = self.held.iter().filter(|held| held.device.id == *id).collect();
        let exceeds_capacity = own.device.capacity.iter().any(|capacity| {
            let shares = same.iter().filter_map(|held| Some(held.share.as_ref()?.get(&capacity.key)));
            shares.fold(Amount::ZERO, |sum, share| sum + share) > capacity.value
        });
        if same.len() > 1 && (exceeds_capacity || same.iter().any(|held| held.share.is_none())) {
            return same;
        }
        let Some(offered) = self.offered.iter().find(|offered| offered.device.id == *id) else { return Vec::new() };
        let exceeded = own.device.counters.iter().find_map(|(counter, _)| {
            let draw = |held: &HeldDevice| Some(held.device.counters.iter().find(|(other, _)| other == counter)?.1);
            let in_pool = self.held.iter().filter(|held| held.device.id.pool_id() == id.pool_id());
            let drawing: Vec<_> = in_pool.filter(|held| draw(held).is_some()).collect();
            // The shares of one device draw once.
            let draws: BTreeMap<_, _> =
                drawing.iter().filter_map(|held| Some((held.device.id.clone(), draw(held)?))).collect();
            let total = draws.values().fold(Amount::ZERO, |sum, amount| sum + *amount);
            (total > *offered.pool.counters.get(counter)?).then_some(drawing)
        });
        exceeded.unwrap_or_default()
    }
}

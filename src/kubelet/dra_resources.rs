//! Resources that a node gets from DRA, while its kubelet still knows a device plugin for them.
//!
//! The device manager allocates nothing for a request that a claim serves, but it still gives hints for it. It forgets
//! a plugin five minutes after that has stopped, once no pod has its devices.

use std::borrow::Cow;

use super::{Kubelet, TopologyPolicy};
use crate::model::pod::PodShape;
use crate::model::reason::KubeletCause;

impl Kubelet {
    /// Returns whether that changes anything.
    pub fn set_dra_resources(&mut self, is_served_by_dra: impl Fn(&str) -> bool) -> bool {
        let pools = self.machine.pools.iter().enumerate().filter(|(_, pool)| is_served_by_dra(&pool.resource));
        let dra_pools: Vec<_> = pools.map(|(index, _)| index).collect();
        std::mem::replace(&mut self.dra_pools, dra_pools) != self.dra_pools
    }

    /// The pod as the managers see it. An error if the hints matter: they are empty, unless the kubelet has restarted
    /// since the plugin stopped, which no report shows.
    pub(super) fn without_dra_requests<'a>(&self, pod: &'a PodShape) -> Result<Cow<'a, PodShape>, KubeletCause> {
        let mut seen = Cow::Borrowed(pod);
        for pool in self.dra_pools.iter().map(|index| &self.machine.pools[*index]) {
            let resource = &pool.resource;
            let limits = || pod.containers.iter().filter_map(|container| container.limits.find(resource));
            // A limit of zero gets no claim, and so goes to the device manager.
            if limits().next().is_none() || limits().any(|amount| amount.is_zero()) {
                continue;
            }
            if pool.has_affinity() && self.machine.settings.policy != TopologyPolicy::None {
                return Err(KubeletCause::StoppedPlugin { resource: resource.clone() });
            }
            for container in &mut seen.to_mut().containers {
                container.limits.retain(|name, _| name != resource);
            }
        }
        Ok(seen)
    }
}

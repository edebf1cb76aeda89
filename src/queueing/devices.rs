//! Takes in what DRA offers, from which the requests of Workloads with claims are worked out.

use super::QueueingCore;
use crate::dra::DeviceCatalog;

impl QueueingCore {
    pub fn set_device_catalog(&mut self, catalog: DeviceCatalog) {
        let old = std::mem::replace(&mut self.cache.objects.devices, catalog);
        let new = &self.cache.objects.devices;
        self.workloads.enqueue_where(|spec| {
            let mut sets = spec.sets.iter().flat_map(|sets| sets.iter());
            sets.any(|set| new.differs_for(&old, &spec.object.namespace, &set.pod.facts))
        });
    }
}

//! What placement knows of the queues: which flavor a resource is charged in, and how much quota is free.
//!
//! Queueing and the binding webhook both spend free quota, and neither waits for the other's lock. So they take turns.
//! From the moment that queueing takes the charges until it replies, the figures here are only advice.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::api::kueue::ClusterQueue;
use crate::model::charge::{ChargeRecord, FlavorAmounts};
use crate::model::{Amount, Name, NamespacedName};

#[derive(Clone, Default)]
pub(super) struct QueueQuotas {
    groups: HashMap<Name, Vec<ResourceGroup>>,
    /// From a LocalQueue to its ClusterQueue.
    local_queues: HashMap<NamespacedName, Name>,
    /// Only the queues in which a pod has needed free quota, so that the others cost queueing nothing.
    asked: BTreeSet<Name>,
    free: BTreeMap<Name, FlavorAmounts>,
    /// False while queueing decides.
    is_current: bool,
    /// What all queues together were charged since queueing last took the charges, as any two may share a cohort.
    risen: FlavorAmounts,
    /// A request is held until the next reply.
    is_awaited: bool,
}

#[derive(Clone, PartialEq)]
struct ResourceGroup {
    resources: Vec<Name>,
    flavors: Vec<Name>,
}

impl QueueQuotas {
    /// Returns whether its resource groups have changed.
    pub fn set_cluster_queue(&mut self, name: &Name, queue: Option<&ClusterQueue>) -> bool {
        let Some(queue) = queue else {
            self.asked.remove(name);
            self.free.remove(name);
            return self.groups.remove(name).is_some();
        };
        let groups = queue.spec.resource_groups.iter().map(|group| ResourceGroup {
            resources: group.covered_resources.iter().map(Name::new).collect(),
            flavors: group.flavors.iter().map(|flavor| Name::new(&flavor.name)).collect(),
        });
        let groups: Vec<_> = groups.collect();
        self.groups.insert(name.clone(), groups.clone()) != Some(groups)
    }

    pub fn set_local_queue(&mut self, key: NamespacedName, cluster_queue: Option<Name>) {
        match cluster_queue {
            Some(queue) => self.local_queues.insert(key, queue),
            None => self.local_queues.remove(&key),
        };
    }

    pub fn cluster_queue_of(&self, local: &NamespacedName) -> Option<&Name> {
        self.local_queues.get(local)
    }

    pub fn exists(&self, queue: &str) -> bool {
        self.groups.contains_key(queue)
    }

    /// For a resource that the pod set was not admitted with: the flavor that it has in the same resource group, or
    /// else that group's first. `None` if the queue does not cover the resource.
    pub fn unassigned_flavor(&self, record: &ChargeRecord, resource: &Name) -> Option<&Name> {
        let group = self.groups.get(&record.cluster_queue)?.iter().find(|group| group.resources.contains(resource))?;
        let assigned = group.flavors.iter().find(|flavor| record.flavors.values().any(|own| own == *flavor));
        assigned.or(group.flavors.first())
    }

    pub fn flavor<'a>(&'a self, record: &'a ChargeRecord, resource: &Name) -> Option<&'a Name> {
        record.flavors.get(resource).or_else(|| self.unassigned_flavor(record, resource))
    }

    /// As of queueing's last reply; `None` if it was not asked.
    pub fn last_free(&self, queue: &str, key: &(Name, Name)) -> Option<Amount> {
        Some(self.free.get(queue)?.get(key).copied().unwrap_or_default())
    }

    /// Whether that much is free for certain.
    pub fn has_free(&self, queue: &str, key: &(Name, Name), amount: Amount) -> bool {
        let risen = self.risen.get(key).copied().unwrap_or_default();
        self.is_current && self.last_free(queue, key).is_some_and(|free| amount + risen <= free)
    }

    pub fn note_rise(&mut self, key: &(Name, Name), amount: Amount) {
        *self.risen.entry(key.clone()).or_default() += amount;
    }

    pub fn ask(&mut self, queue: &Name) {
        self.asked.insert(queue.clone());
        self.is_awaited = true;
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited && !self.asked.is_empty()
    }

    /// Starts queueing's turn. Returns the queues to reply for.
    pub fn withdraw(&mut self) -> Vec<Name> {
        self.is_current = false;
        self.risen.clear();
        self.asked.iter().cloned().collect()
    }

    /// Ends queueing's turn. Returns whether any pod may get another answer now.
    pub fn set_free(&mut self, free: BTreeMap<Name, FlavorAmounts>) -> bool {
        let is_news = self.is_awaited || self.free != free;
        // A queue may have been asked for during the turn.
        self.is_awaited &= self.asked.iter().any(|queue| !free.contains_key(queue));
        (self.free, self.is_current) = (free, true);
        is_news
    }
}

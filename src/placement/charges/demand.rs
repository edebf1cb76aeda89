//! What one more pod, or a larger one, would add to its queue's usage, and whether the queue has that.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Charges;
use super::pod_set::{PodSetQuota, PodSizes};
use crate::api::config::QuotaCheckStrategy;
use crate::api::device_class::DEVICE_CLASS_PREFIX;
use crate::api::pod::is_extended_resource;
use crate::model::charge::ChargeRecord;
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::{Amount, Name, NamespacedName, ObjectId, Resources};

/// Sidecars often ask for it, and queues seldom cover it. It is judged only where they do.
const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

/// On whose behalf a pod runs.
#[derive(Clone, Copy)]
pub(in crate::placement) enum Voucher<'a> {
    Workload(&'a ObjectId),
    /// A queued job that is being deleted, and so has no Workload to offer. With its LocalQueue.
    DeletedJob(Option<&'a Name>),
}

pub(in crate::placement) struct Demand {
    record: Arc<ChargeRecord>,
    /// How much the account's charge would rise.
    rise: Resources,
    /// How much of that needs no free quota.
    margin: Resources,
}

impl Charges {
    /// Where a pod that is placed now would be charged. `None` if its Workload holds no quota.
    pub fn new_record(&self, pod: &PodInfo, voucher: Voucher) -> Option<Arc<ChargeRecord>> {
        let namespace = &pod.id.namespace;
        let workload = match voucher {
            Voucher::Workload(workload) => workload,
            Voucher::DeletedJob(local) => {
                let local = NamespacedName { namespace: namespace.clone(), name: local.cloned().unwrap_or_default() };
                let cluster_queue = self.queues.cluster_queue_of(&local).cloned().unwrap_or_default();
                return Some(Arc::new(ChargeRecord { cluster_queue, local_queue: local.name, ..Default::default() }));
            }
        };
        let (_, sets) = self.held.get(&workload.into())?;
        let named = sets.iter().find(|set| sets.len() == 1 || Some(&set.record.pod_set) == pod.pod_set.as_ref());
        // A pod that names none of several pod sets takes the place that suits it best.
        let misfit = |set: &&PodSetQuota| {
            let rise = self.demand_of_pod(pod, set.record.clone()).rise;
            (rise.iter().count(), !self.has_place(namespace, set), set.per_pod.iter().map(|(_, it)| it).sum::<Amount>())
        };
        Some(named.or_else(|| sets.iter().min_by_key(misfit))?.record.clone())
    }

    /// Terminating pods keep their places, and so do those that have lost their owner.
    fn has_place(&self, namespace: &Name, set: &PodSetQuota) -> bool {
        let sizes = self.accounts.get(&set.record.account(namespace)).and_then(|account| account.sizes(&set.record));
        sizes.map_or(0, PodSizes::pods) < set.count
    }

    /// The account's excess now, and its rise with a further number of pods of each size.
    fn rise(&self, namespace: &Name, record: &ChargeRecord, change: &[(&Resources, i64)]) -> (Resources, Resources) {
        let (key, no_pods) = (record.account(namespace), PodSizes::default());
        let sizes = self.accounts.get(&key).and_then(|account| account.sizes(record)).unwrap_or(&no_pods);
        let quota = self.quota_of(&key, record);
        let (before, mut rise) = (sizes.excess(quota, &[]), sizes.excess(quota, change));
        rise.subtract(&before);
        rise.retain(|_, amount| amount > Amount::ZERO);
        (before, rise)
    }

    /// For a pod that is not charged yet.
    pub fn demand_of_pod(&self, pod: &PodInfo, record: Arc<ChargeRecord>) -> Demand {
        let namespace = &pod.id.namespace;
        let (excess, rise) = self.rise(namespace, &record, &[(&self.size_of(pod, &record, None), 1)]);
        let margin = match self.quota_of(&record.account(namespace), &record) {
            Some(set) if self.has_place(namespace, set) => self.margin.clone(),
            Some(_) => Resources::default(),
            // A tenant can delete any number of jobs, so all the pods that clean up after them share one margin.
            None => self.margin.iter().map(|(name, amount)| (name.clone(), amount.less(excess.get(name)))).collect(),
        };
        Demand { record, rise, margin }
    }

    /// `None` for a pod that is not charged. The margin is for what webhooks add to a new pod, so growth gets none.
    pub fn demand_of_resize(&self, resized: &PodInfo) -> Option<Demand> {
        let charged = self.pods.get(resized.uid())?;
        let size = self.size_of(&charged.pod, &charged.record, Some(&resized.facts.shape.total));
        let (_, rise) = self.rise(&resized.id.namespace, &charged.record, &[(&charged.size, -1), (&size, 1)]);
        Some(Demand { record: charged.record.clone(), rise, margin: Resources::default() })
    }

    /// Goes by the free quota as it was last known. Returns the flavors of devices that the pod set has none for.
    pub fn check(&self, demand: &Demand) -> Result<SmallVec<[&Name; 2]>, PlacementReason> {
        let (record, queue) = (&demand.record, &demand.record.cluster_queue);
        let mut device_flavors = SmallVec::new();
        for (resource, amount, margin) in demand.beyond_margin() {
            let resource = resource.clone();
            let Some(flavor) = self.queues.flavor(record, &resource) else {
                let is_ignored = self.resources.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared;
                match self.queues.exists(queue) {
                    _ if resource == EPHEMERAL_STORAGE => continue,
                    true if !is_ignored => {
                        return Err(PlacementReason::NoQuotaFor { queue: queue.clone(), resource, amount });
                    }
                    false if record.workload.is_empty() => {
                        return Err(PlacementReason::CleanupBeyondMargin { resource, amount, margin });
                    }
                    _ => continue,
                }
            };
            let free = self.queues.last_free(queue, &(flavor.clone(), resource.clone()));
            if let Some(free) = free.filter(|free| amount > margin + *free) {
                return Err(PlacementReason::BeyondQuota { queue: queue.clone(), resource, amount, margin, free });
            }
            let is_device = is_extended_resource(&resource)
                || resource.starts_with(DEVICE_CLASS_PREFIX)
                || self.is_mapped(&resource);
            if is_device && !record.flavors.contains_key(&resource) {
                device_flavors.extend(self.queues.unassigned_flavor(record, &resource));
            }
        }
        Ok(device_flavors)
    }

    /// The queue, if the demand needs quota of it that is not free for certain. A Workload whose ClusterQueue is
    /// unknown has no quota to be judged by.
    pub fn unconfirmed_queue<'a>(&self, demand: &'a Demand) -> Option<&'a Name> {
        let queue = &demand.record.cluster_queue;
        let is_unconfirmed = demand.beyond_margin().any(|(resource, amount, margin)| {
            let key = self.queues.flavor(&demand.record, resource).map(|flavor| (flavor.clone(), resource.clone()));
            key.is_some_and(|key| !self.queues.has_free(queue, &key, amount - margin))
        });
        (is_unconfirmed && self.queues.exists(queue)).then_some(queue)
    }
}

impl Demand {
    /// Each resource with its rise and its margin.
    fn beyond_margin(&self) -> impl Iterator<Item = (&Name, Amount, Amount)> {
        let all = self.rise.iter().map(|(resource, amount)| (resource, amount, self.margin.get(resource)));
        all.filter(|(_, amount, margin)| amount > margin)
    }
}

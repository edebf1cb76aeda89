//! The state of queues and cohorts, for their status and for metrics.

mod backlog;
pub mod inspect;
mod pending_messages;
mod pending_reasons;
mod quota_shortage;
mod stranded;

use std::collections::BTreeSet;

use jiff::Timestamp;

pub use self::backlog::{Unadmitted, UntriedWorkloads};
pub(super) use self::pending_messages::MessageBacklog;
pub(super) use self::pending_reasons::{PendingReasons, flavors_with_quota};
use super::cache::{
    Cache, ClusterQueueInfo, ClusterQueueState, DominantResourceShare, FlavorQuotasInfo, FlavorResource,
    HierarchyIndex, MAX_QUANTITY, QueueStats, QuotaLimits, QuotaTree, QuotaView, ROOT,
};
use super::queue::{PendingQueue, QueueManager, UsageHistory};
use crate::api::kueue::{
    AdmissionFairSharingStatus, ClusterQueueStatus, Condition, Conditions, FairSharingStatus, FlavorUsage,
    LocalQueueFairSharingStatus, LocalQueueStatus, ResourceUsage, StopPolicy, condition, new_condition, reason,
    whole_seconds,
};
use crate::api::small_map::SmallMap;
use crate::model::reason::{InactiveReason, QueueReason};
use crate::model::{Amount, Name, NamespacedName, Resources};

/// The queues and cohorts whose status may have changed.
#[derive(Clone, Debug, Default)]
pub struct ChangedStatuses {
    pub queues: BTreeSet<Name>,
    pub locals: BTreeSet<NamespacedName>,
    pub cohorts: BTreeSet<Name>,
    pub policies: BTreeSet<Name>,
    pub reservations: BTreeSet<Name>,
}

pub struct ClusterQueueReport<'a> {
    pub name: &'a Name,
    pub stats: &'a QueueStats,
    pub inactive: Option<&'a InactiveReason>,
    /// Under fair sharing.
    pub share: Option<DominantResourceShare>,
    quota: &'a QuotaTree,
    queue: &'a ClusterQueueState,
    pending: &'a PendingQueue,
}

pub struct LocalQueueReport<'a> {
    pub queue: &'a Name,
    pub stats: &'a QueueStats,
    /// The reason of its Active condition, if that is false, and the explanation.
    pub inactive: Option<(&'static str, QueueReason)>,
    /// If admission fair sharing is configured: the score, and what it comes from.
    pub past_usage: Option<(f64, AdmissionFairSharingStatus)>,
    spec: Option<&'a ClusterQueueInfo>,
}

pub struct CohortReport<'a> {
    pub name: &'a Name,
    pub share: Option<DominantResourceShare>,
    quota: &'a QuotaTree,
    node: HierarchyIndex,
}

fn weighted_share(cache: &Cache, quota: &QuotaTree, node: HierarchyIndex) -> Option<DominantResourceShare> {
    cache.objects.config().fair_sharing.as_ref().map(|_| quota.dominant_resource_share(node))
}

impl<'a> ClusterQueueReport<'a> {
    pub(super) fn of(name: &Name, cache: &'a Cache, queues: &'a QueueManager) -> Option<Self> {
        let (tree, queue) = cache.hierarchy.queue(name)?;
        Some(Self {
            name: &queue.name,
            stats: cache.usage.queue(name),
            inactive: queue.inactive.as_ref(),
            share: weighted_share(cache, tree.quota(), queue.node),
            quota: tree.quota(),
            queue,
            pending: queues.pending(queue),
        })
    }

    /// From its own cohort to the root.
    pub fn cohorts(&self) -> impl Iterator<Item = &'a Name> + use<'a> {
        let quota = self.quota;
        quota.path(self.queue.node).skip(1).map(|node| &quota.node(node).name)
    }

    /// By flavor and resource.
    pub fn quotas(&self) -> impl Iterator<Item = (&'a Name, &'a Name, &'a QuotaLimits)> + use<'a> {
        self.queue.spec.groups.iter().flat_map(|group| group.entries())
    }

    /// What the Workloads in its pending queue request, by covered resource, and how many they are.
    fn requests_in_line(&self) -> (Resources, usize) {
        let groups = &self.queue.spec.groups;
        let mut sums: Resources =
            groups.iter().flat_map(|group| &group.resources).map(|name| (name.clone(), Amount::ZERO)).collect();
        let classes = || self.pending.classes().chain(self.pending.parked_classes());
        for (class, size) in classes() {
            let counts = class.requests.counts_without(0);
            for request in &class.requests.groups {
                for (resource, amount) in request.amounts(&counts) {
                    *sums.entry(&groups[request.group].resources[resource]) += amount.times(size as u64);
                }
            }
        }
        (sums, classes().map(|(_, size)| size).sum())
    }

    pub fn status(&self, stored: &ClusterQueueStatus, generation: Option<i64>, now: Timestamp) -> ClusterQueueStatus {
        let inactive = self.inactive.map(|cause| (cause.code(), format!("It admits nothing: {cause}.")));
        let may_borrow = self.queue.spec.cohort.is_some();
        let borrowed = |total: Amount, nominal| Some(if may_borrow { total.less(nominal) } else { Amount::ZERO });
        let usage = |sums| flavor_usage(Some(&self.queue.spec), sums, borrowed);
        ClusterQueueStatus {
            conditions: with_active(&stored.conditions, inactive, generation, now),
            flavors_reservation: usage(&self.stats.reserved),
            flavors_usage: usage(&self.stats.admitted),
            pending_workloads: as_i32(self.stats.pending()),
            reserving_workloads: as_i32(self.stats.reserving()),
            admitted_workloads: as_i32(self.stats.running()),
            fair_sharing: self.share.map(|share| FairSharingStatus { weighted_share: share.rounded() }),
        }
    }
}

impl<'a> LocalQueueReport<'a> {
    pub(super) fn of(key: &NamespacedName, cache: &'a Cache, history: &UsageHistory) -> Option<Self> {
        let local = cache.objects.local_queues().get(key)?;
        let state = cache.hierarchy.queue(&local.queue).map(|(_, queue)| queue);
        let queue = local.queue.clone();
        let inactive = match state.map(|state| state.inactive.clone()) {
            _ if local.stop != StopPolicy::None => {
                Some((reason::STOPPED, QueueReason::LocalQueueStopped { queue: key.name.clone() }))
            }
            None => Some((reason::CLUSTER_QUEUE_DOES_NOT_EXIST, QueueReason::ClusterQueueMissing { queue })),
            Some(Some(cause)) => {
                Some((reason::CLUSTER_QUEUE_IS_INACTIVE, QueueReason::ClusterQueueInactive { queue, cause }))
            }
            Some(None) => None,
        };
        let spec = state.map(|state| &*state.spec);
        let settings = cache.objects.config().admission_fair_sharing.as_ref();
        let past_usage = settings.zip(history.record(key)).and_then(|(settings, record)| {
            let (mut consumed_resources, last_update) = (record.consumed.to_list(), whole_seconds(record.sampled?));
            for resource in spec.iter().flat_map(|spec| &spec.groups).flat_map(|group| &group.resources) {
                consumed_resources.entry(resource.clone()).or_insert_with(|| Amount::ZERO.to_quantity(resource));
            }
            Some((record.score(local.weight, settings), AdmissionFairSharingStatus { consumed_resources, last_update }))
        });
        Some(Self { queue: &local.queue, stats: cache.usage.local(key), inactive, past_usage, spec })
    }

    /// The flavors and resources of its ClusterQueue.
    pub fn flavor_resources(&self) -> impl Iterator<Item = (&Name, &Name)> {
        let groups = self.spec.iter().flat_map(|spec| &spec.groups);
        groups.flat_map(|group| group.entries()).map(|(flavor, resource, _)| (flavor, resource))
    }

    pub fn status(&self, stored: &LocalQueueStatus, generation: Option<i64>, now: Timestamp) -> LocalQueueStatus {
        let inactive = self.inactive.as_ref().map(|(code, why)| (*code, why.to_string()));
        let known = stored.fair_sharing.as_ref().and_then(|status| status.admission_fair_sharing_status.as_ref());
        // A newer time alone is not worth a write.
        let past = self.past_usage.as_ref().map(|(_, past)| {
            known.filter(|known| known.consumed_resources == past.consumed_resources).unwrap_or(past).clone()
        });
        LocalQueueStatus {
            conditions: with_active(&stored.conditions, inactive, generation, now),
            flavors_reservation: flavor_usage(self.spec, &self.stats.reserved, |_, _| None),
            flavors_usage: flavor_usage(self.spec, &self.stats.admitted, |_, _| None),
            pending_workloads: as_i32(self.stats.pending()),
            reserving_workloads: as_i32(self.stats.reserving()),
            admitted_workloads: as_i32(self.stats.running()),
            fair_sharing: past.map(|past| LocalQueueFairSharingStatus {
                weighted_share: 0,
                admission_fair_sharing_status: Some(past),
            }),
        }
    }
}

impl<'a> CohortReport<'a> {
    pub(super) fn of(name: &Name, cache: &'a Cache) -> Option<Self> {
        let (tree, node) = cache.hierarchy.cohort(name)?;
        let quota = tree.quota();
        Some(Self { name: &quota.node(node).name, share: weighted_share(cache, quota, node), quota, node })
    }

    pub fn parent(&self) -> Option<&'a Name> {
        self.quota.node(self.node).parent.map(|parent| &self.quota.node(parent).name)
    }

    pub fn root(&self) -> &'a Name {
        &self.quota.node(ROOT).name
    }

    /// By flavor and resource: its own quota and what its children lend.
    pub fn quotas(&self) -> impl Iterator<Item = (&'a Name, &'a Name, Amount)> + use<'a> {
        let quota = self.quota;
        quota.quotas_of(self.node).map(|index| {
            let info = quota.flavor_resource_of(index);
            (&info.flavor, &info.resource, quota.resource_node(index).subtree_quota)
        })
    }
}

fn as_i32(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

fn with_active(
    stored: &[Condition],
    inactive: Option<(&str, String)>,
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let active = match inactive {
        Some((why, message)) => new_condition(condition::ACTIVE, false, why, &message, now),
        None => new_condition(condition::ACTIVE, true, reason::READY, "It admits Workloads.", now),
    };
    let mut conditions = stored.to_vec();
    conditions.set(Condition { observed_generation: generation, ..active });
    conditions
}

fn flavor_usage(
    spec: Option<&ClusterQueueInfo>,
    sums: &SmallMap<FlavorResource, Amount>,
    borrowed: impl Fn(Amount, Amount) -> Option<Amount>,
) -> Vec<FlavorUsage> {
    let mut flavors = Vec::new();
    for group in spec.iter().flat_map(|spec| &spec.groups) {
        for FlavorQuotasInfo { name: flavor, limits } in &group.flavors {
            let resources = group.resources.iter().zip(limits).map(|(resource, limits)| {
                let total =
                    sums.get(&(flavor.clone(), resource.clone())).map_or(Amount::ZERO, |sum| MAX_QUANTITY.min(*sum));
                let borrowed = borrowed(total, limits.nominal).map(|amount| amount.to_quantity(resource));
                ResourceUsage { name: resource.to_string(), total: Some(total.to_quantity(resource)), borrowed }
            });
            let mut resources: Vec<_> = resources.collect();
            resources.sort_by(|a, b| a.name.cmp(&b.name));
            flavors.push(FlavorUsage { name: flavor.to_string(), resources });
        }
    }
    flavors
}

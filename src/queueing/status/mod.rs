//! The state of queues and cohorts, for their status and for metrics.

pub mod inspect;
pub mod pending_reasons;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::QueueingCore;
use super::cache::cohort_tree::{CohortTree, QueueIndex};
use super::cache::quota::{HierarchyIndex, LARGEST, ROOT};
use super::cache::spec::{ClusterQueueInfo, QuotaLimits};
use super::cache::usage::{FlavorResource, QueueStats};
use crate::api::kueue::{
    AdmissionFairSharingStatus, ClusterQueueStatus, Condition, Conditions, FairSharingStatus, FlavorUsage,
    LocalQueueFairSharingStatus, LocalQueueStatus, ResourceUsage, StopPolicy, condition, new_condition, reason,
    whole_seconds,
};
use crate::model::reason::{InactiveReason, QueueReason};
use crate::model::{Amount, Name, NamespacedName, Resources};

/// Whose status may have changed.
#[derive(Clone, Debug, Default)]
pub struct ChangedStatuses {
    pub queues: BTreeSet<Name>,
    pub locals: BTreeSet<NamespacedName>,
    pub cohorts: BTreeSet<Name>,
}

pub struct ClusterQueueReport<'a> {
    pub name: &'a Name,
    pub stats: &'a QueueStats,
    pub inactive: Option<&'a InactiveReason>,
    /// Under fair sharing.
    pub share: Option<i64>,
    tree: &'a CohortTree,
    queue: QueueIndex,
}

pub struct LocalQueueReport<'a> {
    pub queue: &'a Name,
    pub stats: &'a QueueStats,
    /// The reason of its Active condition, if that is false, and the explanation.
    pub inactive: Option<(&'static str, QueueReason)>,
    /// Under admission fair sharing: the score, and what it comes from.
    pub past_usage: Option<(f64, AdmissionFairSharingStatus)>,
    spec: Option<&'a ClusterQueueInfo>,
}

pub struct CohortReport<'a> {
    pub name: &'a Name,
    pub share: Option<i64>,
    tree: &'a CohortTree,
    node: HierarchyIndex,
}

impl QueueingCore {
    pub fn take_changed(&mut self) -> ChangedStatuses {
        let mut changed = std::mem::take(&mut self.changed);
        for queue in changed.queues.iter().filter_map(|name| self.queue_report(name)).filter(|it| it.share.is_some()) {
            changed.cohorts.extend(queue.cohorts().cloned());
        }
        changed
    }

    fn share_of(&self, tree: &CohortTree, node: HierarchyIndex) -> Option<i64> {
        self.config.fair_sharing.as_ref().map(|_| tree.quota.dominant_resource_share(node).rounded())
    }

    pub fn queue_report(&self, name: &Name) -> Option<ClusterQueueReport<'_>> {
        let (tree, index) = self.hierarchy.queue(name)?;
        let queue = &tree.queues[index];
        let (stats, inactive, share) =
            (self.usage.queue(name), queue.inactive.as_ref(), self.share_of(tree, queue.node));
        Some(ClusterQueueReport { name: &queue.name, stats, inactive, share, tree, queue: index })
    }

    pub fn queue_reports(&self) -> impl Iterator<Item = ClusterQueueReport<'_>> {
        self.objects.queues.keys().filter_map(|name| self.queue_report(name))
    }

    pub fn cohort_report(&self, name: &Name) -> Option<CohortReport<'_>> {
        let (tree, node) = self.hierarchy.cohort(name)?;
        Some(CohortReport { name: &tree.quota.node(node).name, share: self.share_of(tree, node), tree, node })
    }

    /// Those that are only named as well.
    pub fn cohort_reports(&self) -> impl Iterator<Item = CohortReport<'_>> {
        self.hierarchy.trees().flat_map(CohortTree::cohorts).filter_map(|(_, name)| self.cohort_report(name))
    }

    pub fn local_report(&self, key: &NamespacedName) -> Option<LocalQueueReport<'_>> {
        let local = self.objects.local_queues.get(key)?;
        let (queue, report) = (local.queue.clone(), self.queue_report(&local.queue));
        let inactive = match &report {
            _ if local.stop != StopPolicy::None => {
                Some((reason::STOPPED, QueueReason::LocalQueueStopped { queue: key.name.clone() }))
            }
            None => Some((reason::CLUSTER_QUEUE_DOES_NOT_EXIST, QueueReason::ClusterQueueMissing { queue })),
            Some(report) => report
                .inactive
                .cloned()
                .map(|cause| (reason::CLUSTER_QUEUE_IS_INACTIVE, QueueReason::ClusterQueueInactive { queue, cause })),
        };
        let spec = report.map(|report| report.spec());
        let settings = self.config.admission_fair_sharing.as_ref().filter(|_| spec.is_some_and(|it| it.by_past_usage));
        let past_usage = settings.zip(self.fair_sharing.record(key)).and_then(|(settings, record)| {
            let (consumed_resources, last_update) = (record.consumed.to_list(), whole_seconds(record.sampled?));
            Some((record.score(local.weight, settings), AdmissionFairSharingStatus { consumed_resources, last_update }))
        });
        Some(LocalQueueReport { queue: &local.queue, stats: self.usage.local(key), inactive, past_usage, spec })
    }

    pub fn is_flavor_in_use(&self, flavor: &str) -> bool {
        self.objects.queues_with_flavor(flavor).next().is_some()
    }

    pub fn is_topology_in_use(&self, topology: &str) -> bool {
        self.objects.flavors_with_topology(topology).next().is_some()
    }

    pub fn is_check_in_use(&self, check: &str) -> bool {
        self.objects.queues_with_check(check).next().is_some()
    }
}

impl<'a> ClusterQueueReport<'a> {
    fn spec(&self) -> &'a ClusterQueueInfo {
        &self.tree.queues[self.queue].spec
    }

    /// From its own cohort to the root.
    pub fn cohorts(&self) -> impl Iterator<Item = &'a Name> + use<'a> {
        let quota = &self.tree.quota;
        quota.path(self.tree.queues[self.queue].node).skip(1).map(|node| &quota.node(node).name)
    }

    /// By flavor and resource.
    pub fn quotas(&self) -> impl Iterator<Item = (&'a Name, &'a Name, &'a QuotaLimits)> + use<'a> {
        self.spec().groups.iter().flat_map(|group| group.entries())
    }

    /// What the Workloads in its line ask for, by covered resource.
    pub fn pending_resources(&self) -> Resources {
        let groups = &self.spec().groups;
        let mut sums: Resources =
            groups.iter().flat_map(|it| &it.resources).map(|name| (name.clone(), Amount::ZERO)).collect();
        for (class, size) in self.tree.pending[self.queue].classes() {
            let counts = class.requests.counts_without(0);
            for part in &class.requests.groups {
                for (resource, amount) in part.amounts(&counts) {
                    *sums.entry(&groups[part.group].resources[resource]) += amount.times(size as u64);
                }
            }
        }
        sums
    }

    pub fn status(&self, stored: &ClusterQueueStatus, generation: Option<i64>, now: Timestamp) -> ClusterQueueStatus {
        let inactive = self.inactive.map(|cause| (cause.code(), format!("It admits nothing: {cause}.")));
        let may_borrow = self.spec().cohort.is_some();
        let usage = |sums| {
            flavor_usage(Some(self.spec()), sums, |total, nominal| {
                Some(if may_borrow { total.less(nominal) } else { Amount::ZERO })
            })
        };
        ClusterQueueStatus {
            conditions: with_active(&stored.conditions, inactive, generation, now),
            flavors_reservation: usage(&self.stats.reserved),
            flavors_usage: usage(&self.stats.admitted),
            pending_workloads: small(self.stats.pending()),
            reserving_workloads: small(self.stats.reserving()),
            admitted_workloads: small(self.stats.running()),
            fair_sharing: self.share.map(|weighted_share| FairSharingStatus { weighted_share }),
        }
    }
}

impl LocalQueueReport<'_> {
    /// The flavors and resources of its ClusterQueue.
    pub fn flavor_resources(&self) -> impl Iterator<Item = (&Name, &Name)> {
        let groups = self.spec.iter().flat_map(|spec| &spec.groups);
        groups.flat_map(|group| group.entries()).map(|(flavor, resource, _)| (flavor, resource))
    }

    pub fn status(&self, stored: &LocalQueueStatus, generation: Option<i64>, now: Timestamp) -> LocalQueueStatus {
        let inactive = self.inactive.as_ref().map(|(code, why)| (*code, why.to_string()));
        let known = stored.fair_sharing.as_ref().and_then(|it| it.admission_fair_sharing_status.as_ref());
        // A newer time alone is not worth a write.
        let past = self.past_usage.as_ref().map(|(_, past)| {
            known.filter(|known| known.consumed_resources == past.consumed_resources).unwrap_or(past).clone()
        });
        LocalQueueStatus {
            conditions: with_active(&stored.conditions, inactive, generation, now),
            flavors_reservation: flavor_usage(self.spec, &self.stats.reserved, |_, _| None),
            flavors_usage: flavor_usage(self.spec, &self.stats.admitted, |_, _| None),
            pending_workloads: small(self.stats.pending()),
            reserving_workloads: small(self.stats.reserving()),
            admitted_workloads: small(self.stats.running()),
            fair_sharing: past.map(|past| LocalQueueFairSharingStatus {
                weighted_share: 0,
                admission_fair_sharing_status: Some(past),
            }),
        }
    }
}

impl<'a> CohortReport<'a> {
    pub fn parent(&self) -> Option<&'a Name> {
        self.tree.quota.node(self.node).parent.map(|parent| &self.tree.quota.node(parent).name)
    }

    pub fn root(&self) -> &'a Name {
        &self.tree.quota.node(ROOT).name
    }

    /// By flavor and resource: its own quota and what its children lend.
    pub fn quotas(&self) -> impl Iterator<Item = (&'a Name, &'a Name, Amount)> + use<'a> {
        let quota = &self.tree.quota;
        quota.quotas_of(self.node).map(|index| {
            (&quota.flavor_resource_of(index).flavor, &quota.flavor_resource_of(index).resource, index.subtree_quota)
        })
    }
}

fn small(count: usize) -> i32 {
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
    sums: &BTreeMap<FlavorResource, Amount>,
    borrowed: impl Fn(Amount, Amount) -> Option<Amount>,
) -> Vec<FlavorUsage> {
    let mut flavors = Vec::new();
    for group in spec.iter().flat_map(|spec| &spec.groups) {
        for (flavor, limits) in &group.flavors {
            let resources = group.resources.iter().zip(limits).map(|(resource, limits)| {
                let total = sums.get(&(flavor.clone(), resource.clone())).copied().unwrap_or_default().min(LARGEST);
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

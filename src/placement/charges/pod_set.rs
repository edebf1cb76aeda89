//! The arithmetic of one pod set: the quota that it holds, the sizes of its pods, and what those take beyond it.

use std::sync::Arc;

use foldhash::HashMap;

use crate::api::kueue::{PodSetAssignment, Workload};
use crate::api::meta;
use crate::model::charge::ChargeRecord;
use crate::model::resources::JOBS;
use crate::model::workload::{held_admission, pod_count, remaining_pods};
use crate::model::{Amount, Name, Resources};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodSetQuota {
    pub record: Arc<ChargeRecord>,
    /// The admitted pods that are not done yet.
    pub count: u32,
    pub per_pod: Resources,
    /// The Workload is one pod's own. No replacement can come, so what that pod does not use is free.
    pub follows_pod: bool,
}

impl PodSetQuota {
    /// Empty unless the Workload holds quota.
    pub fn all_of(workload: &Workload) -> Vec<Self> {
        let Some(admission) = held_admission(&workload.status) else { return Vec::new() };
        let is_of_pod = meta::controller(&workload.metadata).is_some_and(|owner| owner.kind == "Pod");
        let sets = admission.pod_set_assignments.iter().map(|assignment| {
            let (admitted, count) = pod_counts(workload, assignment);
            let mut usage = Resources::parse_sorted(assignment.resource_usage.iter()).unwrap_or_default();
            usage.retain(|name, _| name != JOBS && assignment.flavors.contains_key(name));
            let share = |amount: Amount| Amount::from_millis(amount.millis().max(0) / i128::from(admitted.max(1)));
            let flavors = assignment.flavors.iter().map(|(resource, flavor)| (Name::new(resource), Name::new(flavor)));
            let record = ChargeRecord {
                cluster_queue: Name::new(&admission.cluster_queue),
                local_queue: Name::new(&workload.spec.queue_name),
                workload: Name::new(workload.metadata.name.as_deref().unwrap_or_default()),
                pod_set: Name::new(&assignment.name),
                priority: workload.spec.priority.unwrap_or(0),
                flavors: flavors.collect(),
                ..ChargeRecord::default()
            };
            Self {
                record: Arc::new(record),
                count,
                per_pod: usage.iter().map(|(name, amount)| (name.clone(), share(amount))).collect(),
                follows_pod: is_of_pod && count == 1 && admission.pod_set_assignments.len() == 1,
            }
        });
        sets.collect()
    }
}

/// How many pods were admitted, and for how many of those quota is still held.
pub(in crate::placement) fn pod_counts(workload: &Workload, assignment: &PodSetAssignment) -> (u32, u32) {
    let spec = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name);
    let requested = spec.map_or(0, |set| pod_count(set.count));
    let admitted = assignment.count.map_or(requested, pod_count);
    (admitted, admitted.min(remaining_pods(&workload.status.reclaimable_pods, &assignment.name, requested)))
}

/// Whether pods with these records draw on the same quota.
pub(super) fn is_same_pod_set(one: &ChargeRecord, other: &ChargeRecord) -> bool {
    (&one.cluster_queue, &one.pod_set, &one.flavors) == (&other.cluster_queue, &other.pod_set, &other.flavors)
}

/// How many pods there are of each size. Usually there is one size.
#[derive(Clone, Default)]
pub(super) struct PodSizes(HashMap<Resources, u32>);

impl PodSizes {
    pub fn add(&mut self, size: &Resources) {
        *self.0.entry(size.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, size: &Resources) {
        match self.0.get_mut(size) {
            Some(pods @ 2..) => *pods -= 1,
            _ => _ = self.0.remove(size),
        }
    }

    pub fn pods(&self) -> u32 {
        self.0.values().sum()
    }

    /// What the pods take beyond `quota`, with a further number of pods of each size in `change`.
    ///
    /// A large pod cannot use the share of pods that are yet to come, so those always find their quota.
    pub fn excess(&self, quota: Option<&PodSetQuota>, change: &[(&Resources, i64)]) -> Resources {
        let nothing = Resources::default();
        let (per_pod, count) = quota.map_or((&nothing, 0), |quota| (&quota.per_pod, quota.count));
        let mut beyond_total: Resources =
            per_pod.iter().map(|(name, amount)| (name.clone(), amount.times(-i64::from(count)))).collect();
        let (mut beyond_shares, mut pods) = (Resources::default(), 0);
        for (size, number) in self.0.iter().map(|(size, pods)| (size, i64::from(*pods))).chain(change.iter().copied()) {
            pods += number;
            for (name, amount) in size.iter() {
                *beyond_total.entry(name) += amount.times(number);
                *beyond_shares.entry(name) += amount.less(per_pod.get(name)).times(number);
            }
        }
        if pods == 0 || !quota.is_some_and(|quota| quota.follows_pod) {
            beyond_total.raise_to(&beyond_shares);
            beyond_total.retain(|_, amount| amount > Amount::ZERO);
        }
        beyond_total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(number: i32) -> Resources {
        [("cpu".into(), Amount::from_units(number))].into_iter().collect()
    }

    #[test]
    fn pods_take_what_exceeds_their_share_or_the_whole() {
        // The pods admitted at 2 CPUs each, whether the Workload is a pod's own, the bound pods, and the excess.
        let cases: [(u32, bool, &[i32], i32); 10] = [
            (3, false, &[], 0),
            (3, false, &[2, 2, 2], 0),
            (3, false, &[5], 3),
            (3, false, &[5, 1, 1], 3),
            (3, false, &[2, 2, 2, 2], 2),
            (2, false, &[1, 1, 1], 0),
            (0, false, &[2, 1], 3),
            (1, true, &[], 0),
            (1, true, &[1], -1),
            (1, true, &[3], 1),
        ];
        for case @ (count, follows_pod, bound, expected) in cases {
            let quota = PodSetQuota { record: Arc::default(), count, per_pod: cpus(2), follows_pod };
            let mut sizes = PodSizes::default();
            for size in bound.iter().chain(&[7]) {
                sizes.add(&cpus(*size));
            }
            let foreseen = sizes.excess(Some(&quota), &[(&cpus(7), -1)]).get("cpu");
            sizes.remove(&cpus(7));
            let excess = sizes.excess(Some(&quota), &[]).get("cpu");
            assert_eq!([foreseen, excess], [Amount::from_units(expected); 2], "{case:?}");
        }
    }
}

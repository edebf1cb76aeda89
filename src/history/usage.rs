//! Resource time by day.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::{JobRecord, Run};
use super::{DAY, Day, Second, rounded};
use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    pub day: Day,
    pub namespace: Name,
    pub queue: Name,
    pub user: Name,
    pub flavor: Name,
}

/// Amount times seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResourceTime {
    pub used: f64,
    /// The part that was above the ClusterQueue's nominal quota.
    pub borrowed: f64,
    /// The part in runs that ended by preemption.
    pub preempted: f64,
}

impl std::ops::AddAssign for ResourceTime {
    fn add_assign(&mut self, other: Self) {
        self.used += other.used;
        self.borrowed += other.borrowed;
        self.preempted += other.preempted;
    }
}

/// The stored form: the fields of a [`UsageKey`], then each resource with the fields of its [`ResourceTime`].
#[derive(Serialize, Deserialize)]
pub(super) struct StoredRow(Day, Name, Name, Name, Name, Vec<(Name, f64, f64, f64)>);

pub type UsageRow = (UsageKey, Vec<(Name, ResourceTime)>);

impl From<StoredRow> for UsageRow {
    fn from(StoredRow(day, namespace, queue, user, flavor, times): StoredRow) -> Self {
        let time = |(name, used, borrowed, preempted)| (name, ResourceTime { used, borrowed, preempted });
        (UsageKey { day, namespace, queue, user, flavor }, times.into_iter().map(time).collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageTable(pub BTreeMap<UsageKey, Vec<(Name, ResourceTime)>>);

pub(super) fn add_time(times: &mut Vec<(Name, ResourceTime)>, resource: &Name, time: ResourceTime) {
    match times.iter_mut().find(|(name, _)| name == resource) {
        Some((_, sum)) => *sum += time,
        None => times.push((resource.clone(), time)),
    }
}

impl UsageTable {
    pub fn extend(&mut self, rows: impl IntoIterator<Item = UsageRow>) {
        for (key, times) in rows {
            let sums = self.0.entry(key).or_default();
            times.iter().for_each(|(resource, time)| add_time(sums, resource, *time));
        }
    }

    /// Adds a run's time between `from` and `to`, cut at each midnight. `count` is given a flavor, a resource and a
    /// stretch of time, and says how many of its seconds count as what.
    pub(super) fn add_run(
        &mut self,
        (job, run): (&JobRecord, &Run),
        (from, to): (Second, Second),
        mut count: impl FnMut(&Name, &Name, Second, Second) -> ResourceTime,
    ) {
        for (start, end, held) in run.spans(from, to) {
            for day in start / DAY..=(end - 1) / DAY {
                let (start, end) = (start.max(day * DAY), end.min((day * DAY).saturating_add(DAY)));
                for (flavor, resource, amount) in held.iter().filter(|(.., amount)| *amount > 0.0) {
                    let (namespace, queue, user) = (job.namespace.clone(), run.queue.clone(), job.user.clone());
                    let key = UsageKey { day, namespace, queue, user, flavor: flavor.clone() };
                    let ResourceTime { used, borrowed, preempted } = count(flavor, resource, start, end);
                    let [used, borrowed, preempted] = [used, borrowed, preempted].map(|seconds| seconds * amount);
                    add_time(self.0.entry(key).or_default(), resource, ResourceTime { used, borrowed, preempted });
                }
            }
        }
    }

    pub(super) fn stored(&self) -> Vec<StoredRow> {
        let row = |(key, times): (&UsageKey, &Vec<(Name, ResourceTime)>)| {
            let UsageKey { day, namespace, queue, user, flavor } = key.clone();
            // JSON has no infinity, and one such figure would make the whole page unreadable.
            let figure = |value: f64| if value.is_finite() { rounded(value, 3) } else { 0.0 };
            let time = |(name, it): &(Name, ResourceTime)| {
                (name.clone(), figure(it.used), figure(it.borrowed), figure(it.preempted))
            };
            StoredRow(day, namespace, queue, user, flavor, times.iter().map(time).collect())
        };
        self.0.iter().map(row).collect()
    }
}

//! Which part of a ClusterQueue's usage was above its nominal quota, over time. Its jobs share that part in proportion.

use std::collections::BTreeMap;

use super::Second;
use super::record::Run;
use crate::api::kueue::ClusterQueue;
use crate::model::{Amount, Name};

/// Far below a millicore, and above what is left of sums that cancel.
const NOTHING: f64 = 1e-6;

/// ClusterQueue, flavor and resource.
pub(super) type QuotaKey = (Name, Name, Name);

#[derive(Clone, Debug, Default)]
pub(super) struct Borrowing {
    quotas: BTreeMap<QuotaKey, QuotaChanges>,
    /// Earlier changes are kept as if they had happened then.
    horizon: Second,
}

#[derive(Clone, Debug, Default)]
struct QuotaChanges {
    /// By how much the usage and the nominal quota changed.
    steps: BTreeMap<Second, (f64, f64)>,
    /// `None` until the ClusterQueue has been seen.
    nominal: Option<f64>,
}

/// For each change: its time, the borrowed fraction from then on, and the sum of that fraction over the time before.
pub(super) struct BorrowedFraction(Vec<(Second, f64, f64)>);

impl Borrowing {
    pub fn set_queue(&mut self, queue: &ClusterQueue, now: Second) {
        let name = Name::new(queue.metadata.name.as_deref().unwrap_or_default());
        for flavor in queue.spec.resource_groups.iter().flat_map(|group| &group.flavors) {
            for quota in &flavor.resources {
                let key = (name.clone(), Name::new(&flavor.name), Name::new(&quota.name));
                let nominal = Amount::parse(&quota.nominal_quota).unwrap_or_default().as_f64();
                let changes = self.quotas.entry(key).or_default();
                let before = changes.nominal.replace(nominal);
                if before != Some(nominal) {
                    let at = if before.is_some() { now.max(self.horizon) } else { self.horizon };
                    changes.steps.entry(at).or_default().1 += nominal - before.unwrap_or(0.0);
                }
            }
        }
    }

    /// A `sign` of -1 takes the runs out again.
    pub fn add(&mut self, runs: &[Run], sign: f64) {
        for run in runs {
            for (start, end, held) in run.spans(0, Second::MAX).filter(|(_, end, _)| *end > self.horizon) {
                for (flavor, resource, amount) in held {
                    let key = (run.queue.clone(), flavor.clone(), resource.clone());
                    let steps = &mut self.quotas.entry(key).or_default().steps;
                    steps.entry(start.max(self.horizon)).or_default().0 += sign * amount;
                    if end < Second::MAX {
                        steps.entry(end).or_default().0 -= sign * amount;
                    }
                }
            }
        }
    }

    pub fn forget_before(&mut self, time: Second) {
        self.horizon = self.horizon.max(time);
        for QuotaChanges { steps, .. } in self.quotas.values_mut() {
            let later = steps.split_off(&self.horizon);
            let earlier = std::mem::replace(steps, later);
            let first = steps.entry(self.horizon).or_default();
            *first = earlier.into_values().fold(*first, |sum, step| (sum.0 + step.0, sum.1 + step.1));
        }
    }

    pub fn fraction(&self, key: &QuotaKey) -> BorrowedFraction {
        let changes = self.quotas.get(key).filter(|changes| changes.nominal.is_some());
        let (mut used, mut nominal, mut points) = (0.0, 0.0, Vec::<(Second, f64, f64)>::new());
        for (at, step) in changes.iter().flat_map(|changes| &changes.steps) {
            (used, nominal) = (used + step.0, nominal + step.1);
            let fraction = if used - nominal > NOTHING && used > NOTHING { (used - nominal) / used } else { 0.0 };
            let sum = points.last().map_or(0.0, |(since, before, sum)| sum + before * f64::from(at - since));
            points.push((*at, fraction.min(1.0), sum));
        }
        BorrowedFraction(points)
    }
}

impl BorrowedFraction {
    /// How many of these seconds count as borrowed.
    pub fn seconds(&self, from: Second, to: Second) -> f64 {
        let until = |time: Second| {
            let point = self.0.get(self.0.partition_point(|(at, ..)| *at <= time).saturating_sub(1));
            point.map_or(0.0, |(at, fraction, sum)| sum + fraction * (f64::from(time) - f64::from(*at)))
        };
        until(to) - until(from)
    }
}

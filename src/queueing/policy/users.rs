//! What each user of one ClusterQueue holds now, and has used lately.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use crate::model::{Name, Resources};

/// What a user holds counts as if it had been held for this much longer. So a user's turn ends with an admission, and
/// not only once the job has run for a while.
const LOOK_AHEAD_SECONDS: f64 = 3600.0;
/// Less than the status can show.
const NEGLIGIBLE: f64 = 1e-3;

/// By resource: units multiplied by seconds.
pub type UnitSeconds = BTreeMap<Name, f64>;

#[derive(Clone, Debug, Default)]
pub struct UserUsage {
    pub running: Resources,
    /// Decayed up to `as_of`.
    past: UnitSeconds,
    as_of: i64,
}

/// The part of a figure that is left after this many seconds.
pub fn decay(seconds: i64, half_life: Duration) -> f64 {
    0.5_f64.powf(seconds.max(0) as f64 / half_life.as_secs_f64())
}

/// What the seconds up to now count for together.
fn decayed_seconds(seconds: i64, half_life: Duration) -> f64 {
    let scale = half_life.as_secs_f64() / LN_2;
    -(-(seconds.max(0) as f64) / scale).exp_m1() * scale
}

/// What a waiting job will add to its user's score when it is admitted.
pub fn score_of(resources: &Resources, capacity: &Resources) -> f64 {
    resources.iter().map(|(name, amount)| share(name, amount.as_f64() * LOOK_AHEAD_SECONDS, capacity)).sum()
}

fn share(resource: &str, unit_seconds: f64, capacity: &Resources) -> f64 {
    let capacity = capacity.get(resource).as_f64();
    if capacity > 0.0 && unit_seconds > 0.0 { unit_seconds / capacity } else { 0.0 }
}

impl UserUsage {
    pub fn advance(&mut self, now: i64, half_life: Duration) {
        let seconds = now.saturating_sub(std::mem::replace(&mut self.as_of, now));
        if seconds > 0 {
            let left = decay(seconds, half_life);
            self.past.values_mut().for_each(|used| *used *= left);
            add(&mut self.past, &self.running, decayed_seconds(seconds, half_life));
        }
    }

    /// For a job that has run for so many seconds without being counted.
    pub fn add_past(&mut self, usage: &Resources, seconds: i64, half_life: Duration) {
        add(&mut self.past, usage, decayed_seconds(seconds, half_life));
    }

    /// Takes each figure that is larger than the one that it has.
    pub fn raise_to(&mut self, past: UnitSeconds) {
        for (resource, used) in past {
            let own = self.past.entry(resource).or_default();
            *own = own.max(used);
        }
    }

    pub fn past(&self) -> &UnitSeconds {
        &self.past
    }

    /// For how many seconds the user has had the whole queue, summed over its resources. The lowest goes first.
    pub fn score(&self, capacity: &Resources) -> f64 {
        let past: f64 = self.past.iter().map(|(name, used)| share(name, *used, capacity)).sum();
        // An empty sum is a negative zero, whose bits would rank last.
        (past + score_of(&self.running, capacity)).abs()
    }

    pub fn is_negligible(&self) -> bool {
        self.running.iter().all(|(_, amount)| amount.is_zero()) && self.past.values().all(|used| *used < NEGLIGIBLE)
    }
}

pub fn add(sums: &mut UnitSeconds, resources: &Resources, factor: f64) {
    for (resource, amount) in resources.iter().filter(|(_, amount)| !amount.is_zero()) {
        *sums.entry(resource.clone()).or_default() += amount.as_f64() * factor;
    }
}

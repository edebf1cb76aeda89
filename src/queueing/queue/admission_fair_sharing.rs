//! Admission fair sharing: what each LocalQueue has used lately, fading with a half-life.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::api::config::AdmissionFairSharing;
use crate::api::kueue::LocalQueue;
use crate::model::{Amount, NamespacedName, Resources};
use crate::queueing::QueueingCore;
use crate::queueing::cache::usage::FlavorResourceAmounts;
use crate::queueing::workload::{after, seconds_between};

const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct UsageHistory {
    records: BTreeMap<NamespacedName, ConsumedResources>,
    /// Whose scores in the trees are out of date.
    touched: BTreeSet<NamespacedName>,
    next_sample: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct ConsumedResources {
    pub consumed: Resources,
    pub sampled: Option<Timestamp>,
}

/// The part of a figure that is left after this many seconds.
fn fading(seconds: f64, settings: &AdmissionFairSharing) -> f64 {
    0.5_f64.powf(seconds / settings.usage_half_life_time.as_secs_f64())
}

fn part_of(amount: Amount, part: f64) -> Amount {
    Amount::from_millis((amount.millis() as f64 * part) as i128)
}

impl ConsumedResources {
    /// In units of weighted resources, for the LocalQueue's own weight. The lowest goes first.
    pub fn score(&self, weight: f64, settings: &AdmissionFairSharing) -> f64 {
        let weight_of = |resource: &str| settings.resource_weights.get(resource).copied().unwrap_or(1.0);
        let sum: f64 = self.consumed.iter().map(|(resource, amount)| amount.as_f64() * weight_of(resource)).sum();
        if sum > 0.0 { sum / weight } else { 0.0 }
    }

    /// Moves towards the present usage, and reaches it in the end.
    fn sample(&mut self, present: &Resources, settings: &AdmissionFairSharing, now: Timestamp) {
        let seconds = seconds_between(self.sampled.replace(now).unwrap_or(now), now);
        if settings.usage_half_life_time.is_zero() {
            self.consumed = Resources::default();
            return;
        }
        self.consumed.subtract(present);
        let left = fading(seconds, settings);
        self.consumed = self.consumed.iter().map(|(name, distance)| (name.clone(), part_of(distance, left))).collect();
        self.consumed.add(present);
    }
}

impl UsageHistory {
    /// A LocalQueue that is new to us goes on from what its status says.
    pub fn adopt(&mut self, key: &NamespacedName, local: Option<&LocalQueue>) {
        let Some(local) = local else { return drop(self.records.remove(key)) };
        let stored = local.status.fair_sharing.as_ref().and_then(|it| it.admission_fair_sharing_status.as_ref());
        self.records.entry(key.clone()).or_insert_with(|| ConsumedResources {
            consumed: stored.and_then(|it| Resources::parse(&it.consumed_resources).ok()).unwrap_or_default(),
            sampled: stored.map(|it| it.last_update.0),
        });
        self.touch(key);
    }

    pub fn touch(&mut self, key: &NamespacedName) {
        self.touched.insert(key.clone());
    }

    /// Counts one sampling interval in advance, so that a burst from one LocalQueue does not all get in at once.
    pub fn charge(&mut self, key: &NamespacedName, holdings: &FlavorResourceAmounts, settings: &AdmissionFairSharing) {
        let part = 1.0 - fading(settings.usage_sampling_interval.as_secs_f64(), settings);
        if let Some(record) = self.records.get_mut(key).filter(|_| !settings.usage_half_life_time.is_zero()) {
            holdings
                .iter()
                .for_each(|((_, resource), amount)| *record.consumed.entry(resource) += part_of(*amount, part));
        }
        self.touch(key);
    }

    pub fn record(&self, key: &NamespacedName) -> Option<&ConsumedResources> {
        self.records.get(key)
    }

    pub fn next_sample(&self) -> Option<Timestamp> {
        self.next_sample
    }
}

impl QueueingCore {
    pub(crate) fn sample_past_usage(&mut self, now: Timestamp) {
        let is_due = self.fair_sharing.next_sample.is_none_or(|due| due <= now);
        if let Some(settings) = self.config.admission_fair_sharing.as_ref().filter(|_| is_due) {
            self.fair_sharing.next_sample = Some(after(now, settings.usage_sampling_interval.max(MIN_INTERVAL)));
            for (key, record) in &mut self.fair_sharing.records {
                let admitted = self.usage.local(key).admitted.iter();
                record.sample(
                    &admitted.map(|((_, resource), amount)| (resource.clone(), *amount)).collect(),
                    settings,
                    now,
                );
                self.fair_sharing.touched.insert(key.clone());
            }
        }
        self.update_scores();
    }

    pub(crate) fn update_scores(&mut self) {
        let touched = std::mem::take(&mut self.fair_sharing.touched);
        let Some(settings) = &self.config.admission_fair_sharing else { return };
        for key in touched {
            let (Some(local), Some(record)) =
                (self.objects.local_queues.get(&key), self.fair_sharing.records.get(&key))
            else {
                continue;
            };
            let score = record.score(local.weight, settings).to_bits();
            self.hierarchy.change(&local.queue, |tree, index| {
                let queue = &mut tree.queues[index];
                if queue.spec.by_past_usage && queue.scores.insert(key.clone(), score) != Some(score) {
                    self.messages.front_changed(&local.queue, queue.spec.strict);
                    tree.pending_changed(index);
                }
            });
            self.changed.locals.insert(key);
        }
    }
}

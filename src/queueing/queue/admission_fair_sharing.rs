//! Admission fair sharing: what each LocalQueue has used lately, decaying with a half-life.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::QueueManager;
use crate::api::config::AdmissionFairSharing;
use crate::api::kueue::LocalQueue;
use crate::model::{Amount, NamespacedName, Resources};
use crate::queueing::cache::{Cache, FlavorResourceAmounts};
use crate::queueing::status::{ChangedStatuses, MessageBacklog};
use crate::queueing::workload::{after, seconds_between};

const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct UsageHistory {
    records: BTreeMap<NamespacedName, ConsumedResources>,
    /// The LocalQueues whose scores in the pending queues are out of date.
    stale: BTreeSet<NamespacedName>,
    next_sample: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct ConsumedResources {
    pub consumed: Resources,
    pub sampled: Option<Timestamp>,
}

/// The part of a figure that is left after this many seconds.
fn decay(seconds: f64, settings: &AdmissionFairSharing) -> f64 {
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
        let left = decay(seconds, settings);
        self.consumed = self.consumed.iter().map(|(name, distance)| (name.clone(), part_of(distance, left))).collect();
        self.consumed.add(present);
    }
}

impl UsageHistory {
    /// A LocalQueue that is seen for the first time goes on from what its status says.
    pub fn set_local_queue(&mut self, key: &NamespacedName, local: Option<&LocalQueue>) {
        let Some(local) = local else { return drop(self.records.remove(key)) };
        let stored =
            local.status.fair_sharing.as_ref().and_then(|status| status.admission_fair_sharing_status.as_ref());
        self.records.entry(key.clone()).or_insert_with(|| ConsumedResources {
            consumed: stored.and_then(|status| Resources::parse(&status.consumed_resources).ok()).unwrap_or_default(),
            sampled: stored.map(|status| status.last_update.0),
        });
        self.mark_stale(key);
    }

    pub fn mark_stale(&mut self, key: &NamespacedName) {
        self.stale.insert(key.clone());
    }

    /// Counts one sampling interval in advance, so that a burst from one LocalQueue does not all get in at once.
    pub fn charge(&mut self, key: &NamespacedName, usage: &FlavorResourceAmounts, settings: &AdmissionFairSharing) {
        let part = 1.0 - decay(settings.usage_sampling_interval.as_secs_f64(), settings);
        if let Some(record) = self.records.get_mut(key).filter(|_| !settings.usage_half_life_time.is_zero()) {
            for ((_, resource), amount) in usage {
                *record.consumed.entry(resource) += part_of(*amount, part);
            }
        }
        self.mark_stale(key);
    }

    pub fn record(&self, key: &NamespacedName) -> Option<&ConsumedResources> {
        self.records.get(key)
    }

    pub fn next_sample(&self) -> Option<Timestamp> {
        self.next_sample
    }

    pub fn sample_if_due(&mut self, cache: &Cache, now: Timestamp) {
        let Some(settings) = &cache.objects.config().admission_fair_sharing else { return };
        // A new LocalQueue has a status at once.
        for key in &self.stale {
            if let Some(record) = self.records.get_mut(key) {
                record.sampled.get_or_insert(now);
            }
        }
        if self.next_sample.is_some_and(|due| due > now) {
            return;
        }
        self.next_sample = Some(after(now, settings.usage_sampling_interval.max(MIN_INTERVAL)));
        for (key, record) in &mut self.records {
            let reserved = cache.usage.local(key).reserved.iter();
            let present = reserved.map(|((_, resource), amount)| (resource.clone(), *amount)).collect();
            record.sample(&present, settings, now);
            self.stale.insert(key.clone());
        }
    }

    /// Brings the scores that order the pending queues up to date.
    pub fn update_scores(
        &mut self,
        cache: &Cache,
        queues: &mut QueueManager,
        messages: &mut MessageBacklog,
        changed: &mut ChangedStatuses,
    ) {
        let stale = std::mem::take(&mut self.stale);
        let Some(settings) = &cache.objects.config().admission_fair_sharing else { return };
        for key in stale {
            let Some((local, record)) = cache.objects.local_queues().get(&key).zip(self.records.get(&key)) else {
                continue;
            };
            let score = record.score(local.weight, settings).to_bits();
            if let Some((_, queue)) = cache.hierarchy.queue(&local.queue)
                && queue.spec.admission_fair_sharing
                && !queues.pending(queue).has_score(&key, score)
            {
                queues.change(queue.tree).pending_mut(queue.index).set_score(key.clone(), score);
                messages.front_changed(queue);
            }
            changed.locals.insert(key);
        }
    }
}

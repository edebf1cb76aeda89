//! Which objects to look at next: each at most once at a time, and failing ones ever more slowly.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Agenda<K> {
    urgent: VecDeque<K>,
    patient: VecDeque<K>,
    listed: HashSet<K>,
    /// Keys with a request under way, and whether they were woken meanwhile.
    busy: HashMap<K, bool>,
    alarms: BTreeSet<(Instant, K)>,
    alarm_of: HashMap<K, Instant>,
    failures: HashMap<K, u32>,
}

impl<K: Clone + Ord + Hash> Agenda<K> {
    pub fn new() -> Self {
        Self {
            urgent: VecDeque::new(),
            patient: VecDeque::new(),
            listed: HashSet::default(),
            busy: HashMap::default(),
            alarms: BTreeSet::new(),
            alarm_of: HashMap::default(),
            failures: HashMap::default(),
        }
    }

    pub fn wake(&mut self, key: K) {
        if self.listed.insert(key.clone()) {
            self.urgent.push_back(key);
        }
    }

    /// Behind everything that [`wake`](Self::wake) lists, now or later.
    pub fn wake_patiently(&mut self, key: K) {
        if self.listed.insert(key.clone()) {
            self.patient.push_back(key);
        }
    }

    pub fn wake_after(&mut self, key: K, pause: Duration) {
        self.clear_alarm(&key);
        let at = Instant::now() + pause.min(Duration::from_hours(24));
        self.alarms.insert((at, key.clone()));
        self.alarm_of.insert(key, at);
    }

    fn clear_alarm(&mut self, key: &K) {
        if let Some(at) = self.alarm_of.remove(key) {
            self.alarms.remove(&(at, key.clone()));
        }
    }

    /// Resolves once an alarm has woken its key. Safe to cancel.
    pub async fn alarm(&mut self) {
        let Some((at, key)) = self.alarms.first().cloned() else { return std::future::pending().await };
        tokio::time::sleep_until(at).await;
        self.clear_alarm(&key);
        self.wake(key);
    }

    pub fn next(&mut self) -> Option<K> {
        loop {
            let key = self.urgent.pop_front().or_else(|| self.patient.pop_front())?;
            if !self.listed.remove(&key) {
                continue;
            }
            match self.busy.get_mut(&key) {
                Some(woken) => *woken = true,
                None => return Some(key),
            }
        }
    }

    /// For a key that is looked at out of turn. A wake from before would cut short the pause after a failure.
    pub fn strike(&mut self, key: &K) {
        self.listed.remove(key);
    }

    pub fn begin(&mut self, key: K) {
        self.busy.insert(key, false);
    }

    pub fn end(&mut self, key: &K) {
        if self.busy.remove(key) == Some(true) {
            self.wake(key.clone());
        }
    }

    pub fn retry_later(&mut self, key: K) {
        let failures = self.failures.entry(key.clone()).or_default();
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_PAUSE);
        *failures = failures.saturating_add(1);
        self.wake_after(key, pause);
    }

    /// There is nothing left to retry.
    pub fn settle(&mut self, key: &K) {
        self.failures.remove(key);
        self.clear_alarm(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urgent_keys_go_first_and_busy_ones_afterwards() {
        let mut agenda = Agenda::new();
        agenda.wake_patiently(1);
        agenda.begin(2);
        [2, 3, 3, 1].into_iter().for_each(|key| agenda.wake(key));
        assert_eq!(std::iter::from_fn(|| agenda.next()).collect::<Vec<_>>(), [3, 1]);
        agenda.end(&2);
        assert_eq!(agenda.next(), Some(2));
    }

    #[test]
    fn a_struck_key_waits_for_its_next_wake() {
        let mut agenda = Agenda::new();
        [1, 2].into_iter().for_each(|key| agenda.wake(key));
        [1, 2].iter().for_each(|key| agenda.strike(key));
        agenda.wake(2);
        assert_eq!(std::iter::from_fn(|| agenda.next()).collect::<Vec<_>>(), [2]);
    }

    #[test]
    fn the_pause_grows_to_its_limit_and_ends_with_the_trouble() {
        let mut agenda = Agenda::new();
        (0..100).for_each(|_| agenda.retry_later(1));
        let pause = agenda.alarm_of[&1] - Instant::now();
        assert!(agenda.alarms.len() == 1 && pause > LONGEST_PAUSE / 2 && pause <= LONGEST_PAUSE);
        agenda.settle(&1);
        assert!(agenda.alarms.is_empty() && agenda.failures.is_empty());
    }
}

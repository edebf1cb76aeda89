//! Which objects to look at next: each at most once at a time, and failing ones ever more slowly.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct WorkQueue<K> {
    high_priority: VecDeque<K>,
    low_priority: VecDeque<K>,
    queued: HashSet<K>,
    /// Keys with a request under way, and whether they were woken meanwhile.
    processing: HashMap<K, bool>,
    delayed: BTreeSet<(Instant, K)>,
    ready_at: HashMap<K, Instant>,
    failures: HashMap<K, u32>,
}

impl<K: Clone + Ord + Hash> WorkQueue<K> {
    pub fn new() -> Self {
        Self {
            high_priority: VecDeque::new(),
            low_priority: VecDeque::new(),
            queued: HashSet::default(),
            processing: HashMap::default(),
            delayed: BTreeSet::new(),
            ready_at: HashMap::default(),
            failures: HashMap::default(),
        }
    }

    pub fn add(&mut self, key: K) {
        if self.queued.insert(key.clone()) {
            self.high_priority.push_back(key);
        }
    }

    /// Behind everything that [`add`](Self::wake) lists, now or later.
    pub fn add_low_priority(&mut self, key: K) {
        if self.queued.insert(key.clone()) {
            self.low_priority.push_back(key);
        }
    }

    pub fn add_after(&mut self, key: K, pause: Duration) {
        self.clear_alarm(&key);
        let at = Instant::now() + pause.min(Duration::from_hours(24));
        self.delayed.insert((at, key.clone()));
        self.ready_at.insert(key, at);
    }

    fn clear_alarm(&mut self, key: &K) {
        if let Some(at) = self.ready_at.remove(key) {
            self.delayed.remove(&(at, key.clone()));
        }
    }

    /// Resolves once an alarm has woken its key. Safe to cancel.
    pub async fn wait_for_delayed(&mut self) {
        let Some((at, key)) = self.delayed.first().cloned() else { return std::future::pending().await };
        tokio::time::sleep_until(at).await;
        self.clear_alarm(&key);
        self.add(key);
    }

    pub fn get(&mut self) -> Option<K> {
        loop {
            let key = self.high_priority.pop_front().or_else(|| self.low_priority.pop_front())?;
            if !self.queued.remove(&key) {
                continue;
            }
            match self.processing.get_mut(&key) {
                Some(woken) => *woken = true,
                None => return Some(key),
            }
        }
    }

    /// For a key that is looked at out of turn. A wake from before would cut short the pause after a failure.
    pub fn remove(&mut self, key: &K) {
        self.queued.remove(key);
    }

    pub fn start_processing(&mut self, key: K) {
        self.processing.insert(key, false);
    }

    pub fn done(&mut self, key: &K) {
        if self.processing.remove(key) == Some(true) {
            self.add(key.clone());
        }
    }

    pub fn add_rate_limited(&mut self, key: K) {
        let failures = self.failures.entry(key.clone()).or_default();
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(*failures)).min(MAX_PAUSE);
        *failures = failures.saturating_add(1);
        self.add_after(key, pause);
    }

    /// There is nothing left to retry.
    pub fn forget(&mut self, key: &K) {
        self.failures.remove(key);
        self.clear_alarm(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urgent_keys_go_first_and_busy_ones_afterwards() {
        let mut queue = WorkQueue::new();
        queue.add_low_priority(1);
        queue.start_processing(2);
        [2, 3, 3, 1].into_iter().for_each(|key| queue.add(key));
        assert_eq!(std::iter::from_fn(|| queue.get()).collect::<Vec<_>>(), [3, 1]);
        queue.done(&2);
        assert_eq!(queue.get(), Some(2));
    }

    #[test]
    fn a_struck_key_waits_for_its_next_wake() {
        let mut queue = WorkQueue::new();
        [1, 2].into_iter().for_each(|key| queue.add(key));
        [1, 2].iter().for_each(|key| queue.remove(key));
        queue.add(2);
        assert_eq!(std::iter::from_fn(|| queue.get()).collect::<Vec<_>>(), [2]);
    }

    #[test]
    fn the_pause_grows_to_its_limit_and_ends_with_the_trouble() {
        let mut queue = WorkQueue::new();
        (0..100).for_each(|_| queue.add_rate_limited(1));
        let pause = queue.ready_at[&1] - Instant::now();
        assert!(queue.delayed.len() == 1 && pause > MAX_PAUSE / 2 && pause <= MAX_PAUSE);
        queue.forget(&1);
        assert!(queue.delayed.is_empty() && queue.failures.is_empty());
    }
}

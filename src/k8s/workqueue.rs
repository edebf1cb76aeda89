//! The keys to reconcile: each at most once at a time, and failing ones ever more slowly.
//!
//! Follows client-go's `util/workqueue`, with two priorities. One task owns the queue, so it has no lock.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::Backoff;

const BASE_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// A start queues every key. Room for more than this many is given back once the queue is empty.
const KEPT_CAPACITY: usize = 256;

pub(crate) struct WorkQueue<K> {
    high_priority: VecDeque<K>,
    low_priority: VecDeque<K>,
    queued: HashSet<K>,
    /// Keys with a request under way, and whether each is dirty: added again meanwhile.
    processing: HashMap<K, bool>,
    delayed: BTreeSet<(Instant, K)>,
    ready_at: HashMap<K, Instant>,
    backoffs: HashMap<K, Backoff>,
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
            backoffs: HashMap::default(),
        }
    }

    pub fn add(&mut self, key: K) {
        if self.queued.insert(key.clone()) {
            self.high_priority.push_back(key);
        }
    }

    /// Queues the key behind every key from [`Self::add`], now or later.
    pub fn add_low_priority(&mut self, key: K) {
        if self.queued.insert(key.clone()) {
            self.low_priority.push_back(key);
        }
    }

    /// Replaces the key's earlier delay, if it has one.
    pub fn add_after(&mut self, key: K, delay: Duration) {
        self.cancel_delay(&key);
        let at = Instant::now() + delay.min(Duration::from_hours(24));
        self.delayed.insert((at, key.clone()));
        self.ready_at.insert(key, at);
    }

    pub fn add_rate_limited(&mut self, key: K) {
        let delay = self.backoffs.entry(key.clone()).or_insert(Backoff::new(BASE_DELAY, MAX_DELAY)).next_delay();
        self.add_after(key, delay);
    }

    /// Resets the key's back-off and cancels its delay.
    pub fn forget(&mut self, key: &K) {
        self.backoffs.remove(key);
        self.cancel_delay(key);
    }

    fn cancel_delay(&mut self, key: &K) {
        if let Some(at) = self.ready_at.remove(key) {
            self.delayed.remove(&(at, key.clone()));
        }
    }

    /// When [`Self::add_ready`] next has something to do.
    pub fn next_ready_at(&self) -> Option<Instant> {
        self.delayed.first().map(|(at, _)| *at)
    }

    /// Queues every key whose delay is over.
    pub fn add_ready(&mut self) {
        while self.next_ready_at().is_some_and(|at| at <= Instant::now())
            && let Some((_, key)) = self.delayed.pop_first()
        {
            self.ready_at.remove(&key);
            self.add(key);
        }
    }

    /// How many keys are due.
    pub fn depth(&self) -> usize {
        self.queued.len()
    }

    pub fn get(&mut self) -> Option<K> {
        loop {
            let Some(key) = self.high_priority.pop_front().or_else(|| self.low_priority.pop_front()) else {
                self.high_priority.shrink_to(KEPT_CAPACITY);
                self.low_priority.shrink_to(KEPT_CAPACITY);
                self.queued.shrink_to(KEPT_CAPACITY);
                return None;
            };
            if !self.queued.remove(&key) {
                continue;
            }
            match self.processing.get_mut(&key) {
                Some(dirty) => *dirty = true,
                None => return Some(key),
            }
        }
    }

    /// For a key that is reconciled out of turn. An earlier add would cut short the back-off after a failure.
    pub fn remove(&mut self, key: &K) {
        self.queued.remove(key);
    }

    /// Keeps [`Self::get`] from returning the key until it is [`done`](Self::done).
    pub fn start_processing(&mut self, key: K) {
        self.processing.insert(key, false);
    }

    pub fn done(&mut self, key: &K) {
        if self.processing.remove(key) == Some(true) {
            self.add(key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn high_priority_keys_go_first_and_a_key_in_processing_waits_until_done() {
        let mut queue = WorkQueue::new();
        queue.add_low_priority(1);
        queue.start_processing(2);
        [2, 3, 3, 1].into_iter().for_each(|key| queue.add(key));
        assert_eq!(queue.depth(), 3);
        assert_eq!(std::iter::from_fn(|| queue.get()).collect::<Vec<_>>(), [3, 1]);
        queue.done(&2);
        assert_eq!(queue.get(), Some(2));
    }

    #[test]
    fn a_removed_key_waits_for_its_next_add() {
        let mut queue = WorkQueue::new();
        [1, 2].into_iter().for_each(|key| queue.add(key));
        [1, 2].iter().for_each(|key| queue.remove(key));
        queue.add(2);
        assert_eq!(std::iter::from_fn(|| queue.get()).collect::<Vec<_>>(), [2]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_back_off_grows_to_its_limit_and_is_forgotten() {
        let mut queue = WorkQueue::new();
        (0..100).for_each(|_| queue.add_rate_limited(1));
        let delay = queue.ready_at[&1] - Instant::now();
        assert!(queue.delayed.len() == 1 && delay > MAX_DELAY / 2 && delay <= MAX_DELAY);
        queue.forget(&1);
        assert!(queue.delayed.is_empty() && queue.backoffs.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_key_comes_back_ever_later_and_slows_no_other() {
        let mut queue = WorkQueue::new();
        for failures in 0..8 {
            let least = BASE_DELAY * (1 << failures);
            queue.add_rate_limited(1);
            tokio::time::advance(least * 9 / 10).await;
            queue.add_ready();
            assert_eq!(queue.get(), None, "after {failures} failures");
            tokio::time::advance(least * 12 / 10).await;
            queue.add_ready();
            assert_eq!((queue.get(), queue.next_ready_at()), (Some(1), None), "after {failures} failures");
        }
        queue.add_rate_limited(1);
        queue.add_rate_limited(2);
        tokio::time::advance(BASE_DELAY * 3).await;
        queue.add_ready();
        assert_eq!((queue.get(), queue.get()), (Some(2), None));
    }
}

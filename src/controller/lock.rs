//! The mutex around a controller's state.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BUCKETS: [f64; 10] = [0.0001, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.1, 1.0, 10.0];

/// How many times sooner a slice of background work ends once another thread waits. It still makes some progress.
const SPEED_UP: u32 = 10;

static HELD_SECONDS: LazyLock<Family<[(&str, &str); 1], Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)));

pub(super) fn register_metrics(registry: &mut Registry) {
    registry.register("berth_lock_held_seconds", "How long each lock was held", HELD_SECONDS.clone());
}

/// Times each hold, and keeps state that a panic has left half edited out of service.
pub struct StateLock<T> {
    name: &'static str,
    state: Mutex<T>,
    waiting: AtomicUsize,
    held_seconds: Histogram,
}

pub struct StateGuard<'a, T> {
    state: MutexGuard<'a, T>,
    locked_at: Instant,
    held_seconds: &'a Histogram,
}

impl<T> StateLock<T> {
    pub fn new(name: &'static str, state: T) -> Self {
        Self {
            name,
            state: Mutex::new(state),
            waiting: AtomicUsize::new(0),
            held_seconds: HELD_SECONDS.get_or_create(&[("lock", name)]).clone(),
        }
    }

    /// Panics after any holder has. That soon reaches the controller's own task, whose end stops the server.
    pub fn lock(&self) -> StateGuard<'_, T> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let locked = self.state.lock();
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        let Ok(state) = locked else { panic!("an earlier panic has left the {} state unusable", self.name) };
        StateGuard { state, locked_at: Instant::now(), held_seconds: &self.held_seconds }
    }

    /// For a holder that works in slices of time. It follows `clock` until another thread waits, and then runs faster.
    pub fn stopwatch(&self, clock: impl Fn() -> Duration) -> impl Fn() -> Duration {
        let wanted_since = Cell::new(None);
        move || {
            let now = clock();
            if wanted_since.get().is_none() && self.waiting.load(Ordering::Relaxed) > 0 {
                wanted_since.set(Some(now));
            }
            wanted_since.get().map_or(now, |since| since + now.saturating_sub(since) * SPEED_UP)
        }
    }
}

impl<T> Deref for StateGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

impl<T> DerefMut for StateGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.state
    }
}

impl<T> Drop for StateGuard<'_, T> {
    fn drop(&mut self) {
        self.held_seconds.observe(self.locked_at.elapsed().as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn nobody_sees_state_that_a_panic_has_left_half_edited() {
        let lock = StateLock::new("halved", vec![1]);
        let edit = catch_unwind(AssertUnwindSafe(|| lock.lock().remove(5)));
        assert!(edit.is_err());
        assert!(catch_unwind(AssertUnwindSafe(|| lock.lock().len())).is_err());
    }

    #[test]
    fn the_holders_time_runs_faster_once_another_thread_waits() {
        let (lock, seconds) = (StateLock::new("wanted", ()), Cell::new(1));
        let (held, stopwatch) = (lock.lock(), lock.stopwatch(|| Duration::from_secs(seconds.get())));
        let at = |second| {
            seconds.set(second);
            stopwatch().as_secs()
        };
        assert_eq!([at(1), at(2)], [1, 2]);
        std::thread::scope(|scope| {
            scope.spawn(|| drop(lock.lock()));
            while lock.waiting.load(Ordering::Relaxed) == 0 {
                std::thread::yield_now();
            }
            let hurried = [at(3), at(4)];
            drop(held);
            assert_eq!(hurried, [3, 13]);
        });
    }

    #[test]
    fn each_hold_is_timed() {
        let lock = StateLock::new("timed", 0);
        *lock.lock() += 1;
        *lock.lock() += 1;
        let (mut registry, mut text) = (Registry::default(), String::new());
        register_metrics(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        assert!(text.contains("berth_lock_held_seconds_count{lock=\"timed\"} 2\n"), "{text}");
    }
}

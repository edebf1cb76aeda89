//! The memory that callers can make the server hold: connections, bodies, what parsing makes of them, and responses.
//!
//! The API server shows a webhook no credentials, so no share can be set aside for it. What tells it apart is that it
//! sends and reads at once. When memory is short, the connections that have kept the server waiting longest are closed.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::BodyError;

/// Leaves a quarter of 256 MiB for the allocator, and for an estimate that is too low.
pub const TOTAL: usize = 192 << 20;
/// A transfer is overdue after this, plus the time for what it holds at [`SLOWEST_BYTES_PER_SECOND`].
const TRANSFER_GRACE: Duration = Duration::from_millis(250);
const SLOWEST_BYTES_PER_SECOND: f64 = (16 << 20) as f64;
/// Added for a client with a certificate, and for a request that waits for berth, as a held Binding does.
const LONG_GRACE: Duration = Duration::from_secs(10);
/// An allocator may keep freed pages for a second, and a huge block seldom fits where another has been.
const PURGE_DELAY: Duration = Duration::from_millis(1200);
const MAX_WAIT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// By all that a request holds. Each leaves a part of the budget to those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SizeClass {
    /// A connection, a request's head, or a Binding. It never waits.
    Tiny,
    /// A job, or the names of some thousand nodes.
    Small,
    Large,
    /// It waits until memory has really been given back.
    Huge,
}

impl SizeClass {
    fn of(bytes: usize) -> Self {
        match bytes {
            _ if bytes <= 256 << 10 => Self::Tiny,
            _ if bytes <= 2 << 20 => Self::Small,
            _ if bytes <= 8 << 20 => Self::Large,
            _ => Self::Huge,
        }
    }

    /// How full the budget may be once such a request has its memory.
    fn ceiling(self) -> usize {
        match self {
            Self::Tiny => TOTAL,
            Self::Small => TOTAL - (16 << 20),
            Self::Large | Self::Huge => TOTAL - (32 << 20),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The buffers of a connection itself.
    Connected,
    /// The client is to send the body, or to read the response.
    Transferring,
    Working,
}

#[derive(Default)]
pub struct MemoryBudget {
    holders: Mutex<Holders>,
    /// Of the requests that wait, only the first small, large and trusted one look for room.
    turns: [tokio::sync::Mutex<()>; 3],
}

#[derive(Default)]
struct Holders {
    used: usize,
    next_id: u64,
    /// Huge amounts that were freed within [`PURGE_DELAY`], and when.
    unpurged: VecDeque<(Instant, usize)>,
    by_id: BTreeMap<u64, Holder>,
}

struct Holder {
    bytes: usize,
    phase: Phase,
    since: Instant,
    trusted: bool,
    /// Closes its connection. Nothing less takes a response back from a client that does not read.
    close: CancellationToken,
}

impl Holder {
    fn due(&self) -> Instant {
        let grace = if self.trusted || self.phase == Phase::Working { LONG_GRACE } else { TRANSFER_GRACE };
        self.since + grace + Duration::from_secs_f64(self.bytes as f64 / SLOWEST_BYTES_PER_SECOND)
    }

    /// A large body may be in the middle of being parsed, which nothing interrupts.
    fn ends_with_its_connection(&self) -> bool {
        self.phase != Phase::Working || SizeClass::of(self.bytes) < SizeClass::Large
    }
}

impl Holders {
    fn take(&mut self, id: u64, bytes: usize) {
        if let Some(holder) = self.by_id.get_mut(&id) {
            holder.bytes += bytes;
            self.used += bytes;
        }
    }

    fn release(&mut self, bytes: usize) {
        self.used -= bytes;
        if SizeClass::of(bytes) == SizeClass::Huge {
            self.unpurged.push_back((Instant::now(), bytes));
        }
    }

    fn unpurged_bytes(&mut self) -> usize {
        self.unpurged.retain(|(freed, _)| freed.elapsed() < PURGE_DELAY);
        self.unpurged.iter().map(|(_, bytes)| bytes).sum()
    }

    fn take_if_free(&mut self, id: u64, bytes: usize, class: SizeClass) -> bool {
        let fits = self.used + bytes <= class.ceiling()
            && (class != SizeClass::Huge || self.used + self.unpurged_bytes() + bytes <= TOTAL);
        if fits {
            self.take(id, bytes);
        }
        fits
    }

    /// Closes connections of requests that `may_evict`, in the order in which they are due, but only if that is enough.
    fn take_by_evicting(
        &mut self,
        id: u64,
        bytes: usize,
        class: SizeClass,
        may_evict: impl Fn(&Holder) -> bool,
    ) -> bool {
        let mut lacking = (self.used + bytes).saturating_sub(class.ceiling());
        let mut candidates = Vec::new();
        for (_, holder) in
            self.by_id.iter().filter(|(other, holder)| **other != id && holder.ends_with_its_connection())
        {
            if holder.close.is_cancelled() {
                lacking = lacking.saturating_sub(holder.bytes);
            } else if holder.phase != Phase::Connected && may_evict(holder) {
                candidates.push(holder);
            }
        }
        if candidates.iter().map(|holder| holder.bytes).sum::<usize>() < lacking {
            return false;
        }
        candidates.sort_by_cached_key(|holder| holder.due());
        for victim in candidates {
            if lacking == 0 {
                break;
            }
            tracing::debug!(bytes = victim.bytes, "memory for requests is short; closing a slow client's connection");
            victim.close.cancel();
            lacking = lacking.saturating_sub(victim.bytes);
        }
        if class == SizeClass::Huge {
            return self.take_if_free(id, bytes, class);
        }
        self.take(id, bytes);
        true
    }
}

impl MemoryBudget {
    /// For a new connection or request, which holds no more than its head. `None` if there is no room even for that.
    pub fn open(
        self: &Arc<Self>,
        bytes: usize,
        phase: Phase,
        trusted: bool,
        close: CancellationToken,
    ) -> Option<Charge> {
        let mut holders = self.holders.lock();
        let id = holders.next_id;
        holders.next_id += 1;
        holders.by_id.insert(id, Holder { bytes: 0, phase, since: Instant::now(), trusted, close });
        let class = SizeClass::Tiny;
        let granted = holders.take_if_free(id, bytes, class) || holders.take_by_evicting(id, bytes, class, |_| true);
        drop(holders);
        let charge = Charge(Some(Arc::new(Entry { budget: self.clone(), id })));
        granted.then_some(charge)
    }

    #[cfg(test)]
    pub fn used(&self) -> usize {
        self.holders.lock().used
    }
}

/// What one request holds of the budget, until the last clone is dropped. The default belongs to no budget.
#[derive(Clone, Default)]
pub struct Charge(Option<Arc<Entry>>);

struct Entry {
    budget: Arc<MemoryBudget>,
    id: u64,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut holders = self.budget.holders.lock();
        let bytes = holders.by_id.remove(&self.id).map_or(0, |holder| holder.bytes);
        holders.release(bytes);
    }
}

impl Charge {
    pub fn held(&self) -> usize {
        self.with_holder(|holder| holder.bytes).unwrap_or_default()
    }

    pub fn enter(&self, phase: Phase) {
        self.with_holder(|holder| (holder.phase, holder.since) = (phase, Instant::now()));
    }

    /// Records what the request is known to hold, whether or not that fits.
    pub fn set(&self, bytes: usize) {
        let Some(entry) = &self.0 else { return };
        let mut holders = entry.budget.holders.lock();
        let Some(holder) = holders.by_id.get_mut(&entry.id) else { return };
        let before = std::mem::replace(&mut holder.bytes, bytes);
        holders.used += bytes.saturating_sub(before);
        holders.release(before.saturating_sub(bytes));
    }

    /// Call it before allocating. It fails with 413 for what can never fit, and with 429 for what does not fit now.
    pub async fn add(&self, bytes: usize) -> Result<(), BodyError> {
        let Some(Entry { budget, id }) = self.0.as_deref() else { return Ok(()) };
        let (held, trusted) = self.with_holder(|holder| (holder.bytes, holder.trusted)).unwrap_or_default();
        let wanted = held.saturating_add(bytes);
        let class = SizeClass::of(wanted);
        if wanted > class.ceiling() {
            let (wanted, limit) = (wanted.div_ceil(1 << 20), class.ceiling() >> 20);
            let why = format!("reading this could take {wanted} MiB, over the limit of {limit} MiB; send fewer values");
            return Err((StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        let busy = || (StatusCode::TOO_MANY_REQUESTS, "berth has no memory free for this request; try again".into());
        if budget.holders.lock().take_if_free(*id, bytes, class) {
            return Ok(());
        }
        if class == SizeClass::Tiny {
            return budget.holders.lock().take_by_evicting(*id, bytes, class, |_| true).then_some(()).ok_or_else(busy);
        }
        let began = Instant::now();
        let wait = async {
            let _turn = budget.turns[if trusted { 2 } else { usize::from(class >= SizeClass::Large) }].lock().await;
            loop {
                // In a burst of real calls, room comes by itself. Two large bodies must not evict each other.
                let now = Instant::now();
                let insists = (trusted || class == SizeClass::Small) && now >= began + TRANSFER_GRACE;
                let may_evict = |holder: &Holder| {
                    holder.phase == Phase::Transferring && (holder.due() <= now || (insists && !holder.trusted))
                };
                if budget.holders.lock().take_by_evicting(*id, bytes, class, may_evict) {
                    return;
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(MAX_WAIT, wait).await.map_err(|_| busy())
    }

    /// For the largest of several things that are in memory one after another.
    pub async fn grow_to(&self, bytes: usize) -> Result<(), BodyError> {
        match bytes.saturating_sub(self.held()) {
            0 => Ok(()),
            more => self.add(more).await,
        }
    }

    fn with_holder<T>(&self, action: impl FnOnce(&mut Holder) -> T) -> Option<T> {
        let entry = self.0.as_ref()?;
        entry.budget.holders.lock().by_id.get_mut(&entry.id).map(action)
    }
}

//! Lists and watches one kind, and restarts the watch when it fails. Follows client-go's `tools/cache` Reflector.
//!
//! Silence does not tell a quiet kind from a connection that has stalled, and bookmarks come once a minute or not at
//! all. So each watch asks the API server to end it after a few seconds, and the next one goes on from its
//! resourceVersion. An end that arrives shows that all before it has. One that does not is a stall.

#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use kube::Client;
use kube::api::ApiResource;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::known_objects::{KnownObjects, RawEvent};
use super::list_watch::{Change, ListWatch};
use super::raw_object::RawObject;
use super::{Freshness, WatchEvent, WatchScope, Watchable};
use crate::k8s::transport::STALL_SILENCE;
use crate::k8s::{ApiError, Backoff, metrics};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(5);
/// The most of a `Retry-After` that is heeded.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
/// How late the start or the end of a watch may be.
const WATCH_MARGIN: Duration = Duration::from_secs(5);
/// The length of a watch after a failure, so that its end soon shows that it has caught up.
const CATCH_UP_SECONDS: u32 = 1;
/// A watch that ends sooner may not have delivered what was waiting for it.
const MIN_WATCH: Duration = Duration::from_millis(900);
/// Timeouts in a row double the deadline this often, so that a server that is merely slow can still be read.
const MAX_DOUBLINGS: u32 = 2;

pub struct Reflector {
    source: ListWatch,
    freshness: Arc<Freshness>,
    /// The longest watch. Each is up to a fifth shorter, so that they do not all end together.
    watch_seconds: u32,
    page_timeout: Duration,
    on_health: Option<Box<dyn FnMut(bool) + Send>>,
    on_refusal: Option<Box<dyn FnMut() + Send>>,
    /// Whether berth goes on without the kind if it is not served, or not allowed.
    pub(super) is_optional: bool,
}

impl Reflector {
    pub fn new(client: Client, resource: ApiResource, scope: WatchScope) -> Self {
        Self {
            source: ListWatch::new(client, &resource, scope),
            freshness: Arc::new(Freshness::new(&resource.kind)),
            watch_seconds: 10,
            page_timeout: Duration::from_secs(15),
            on_health: None,
            on_refusal: None,
            is_optional: false,
        }
    }

    pub(super) fn freshness(&self) -> Arc<Freshness> {
        self.freshness.clone()
    }

    /// For a few objects that thousands of processes watch: half as many requests, and a stall still ends within 30 s.
    pub fn on_every_node(self) -> Self {
        Self { watch_seconds: 20, page_timeout: Duration::from_secs(5), ..self }
    }

    /// Calls `handler` with false when the watch breaks, and with true when all that was delivered is current again.
    pub fn report_health(self, handler: impl FnMut(bool) + Send + 'static) -> Self {
        Self { on_health: Some(Box::new(handler)), ..self }
    }

    /// Makes the kind optional. If it is not served or not allowed, `handler` is called in place of an empty list.
    pub fn report_refusal(self, handler: impl FnMut() + Send + 'static) -> Self {
        Self { on_refusal: Some(Box::new(handler)), is_optional: true, ..self }
    }

    /// Never ends, and retries every failure.
    pub fn run<T: Watchable>(self, mut handler: impl FnMut(WatchEvent<T>) + Send + 'static) -> BoxFuture<'static, ()> {
        Box::pin(self.list_and_watch(Box::new(move |event| handler(event.into_event(RawObject::parse)))))
    }

    /// [`Self::run`] for a kind that is known only at run time. Each object comes as its JSON.
    pub async fn run_untyped(self, handler: impl Fn(WatchEvent<Box<RawValue>>) + Send + 'static) {
        let as_json = |object: RawObject| WatchEvent::Applied(Arc::new(object.json));
        self.list_and_watch(Box::new(move |event| handler(event.into_event(as_json)))).await;
    }

    /// Every watch of berth's is started and restarted here. Not generic, so that it is compiled once for all kinds.
    async fn list_and_watch(self, handler: Box<dyn FnMut(RawEvent) + Send>) {
        // A counter that first appears with the value 1 shows no increase to alert on.
        metrics::watch_failures(&self.freshness.kind, "stalled");
        let mut running = Running {
            reflector: self,
            known: KnownObjects::new(handler),
            version: None,
            backoff: Backoff::new(FIRST_RETRY, MAX_RETRY),
            timeouts: 0,
            last_end: WatchEnd::Complete,
            logged_refusal: None,
        };
        loop {
            let result = match running.version.clone() {
                None => running.list().await,
                Some(version) => running.watch(&version).await,
            };
            if let Err(error) = result {
                let asked_for = error.retry_after().min(MAX_RETRY_AFTER);
                running.failed(error);
                // On top of the back-off, whose jitter keeps the clients that were all told the same apart.
                tokio::time::sleep(asked_for).await;
                running.backoff.sleep().await;
            }
        }
    }
}

struct Running {
    reflector: Reflector,
    known: KnownObjects,
    /// Where the next watch starts. `None` calls for a list.
    version: Option<String>,
    backoff: Backoff,
    /// How many requests in a row got no answer in time.
    timeouts: u32,
    last_end: WatchEnd,
    /// The status code of the refusal that was last logged, while the watch is stale.
    logged_refusal: Option<u16>,
}

#[derive(Clone, Copy, PartialEq)]
enum WatchEnd {
    Complete,
    /// It ended at once, with nothing.
    Empty,
    /// We ended it, because it stayed silent after somebody reported a missed event.
    Suspected,
}

impl Running {
    async fn list(&mut self) -> Result<(), ApiError> {
        self.known.begin_list();
        let mut continue_token = None;
        let version = loop {
            let timeout = self.lengthened(self.reflector.page_timeout);
            let page = self.reflector.source.page(continue_token, timeout).await?;
            self.reflector.freshness.export();
            for object in page.items.unwrap_or_default() {
                self.known.apply(object);
            }
            continue_token = page.metadata.continue_token.filter(|token| !token.is_empty());
            if continue_token.is_none() {
                break page.metadata.resource_version;
            }
        };
        if version.is_empty() {
            return Err(ApiError::Other("the list has no resourceVersion, so the kind cannot be watched".into()));
        }
        self.timeouts = 0;
        self.known.end_list();
        self.advance(Some(version));
        self.caught_up();
        if let Some(on_health) = &mut self.reflector.on_health {
            on_health(true);
        }
        Ok(())
    }

    async fn watch(&mut self, version: &str) -> Result<(), ApiError> {
        let freshness = self.reflector.freshness();
        let is_fresh = freshness.stale_for().is_none();
        let longest = self.reflector.watch_seconds;
        let jitter = RandomState::new().hash_one(()) as u32 % (longest / 5 + 1);
        let last_end = std::mem::replace(&mut self.last_end, WatchEnd::Complete);
        let is_trusted = is_fresh && last_end != WatchEnd::Suspected;
        let seconds = if is_trusted { longest - jitter } else { CATCH_UP_SECONDS };
        let mut missed_event = pin!(freshness.missed_event.notified());

        let (sent, timeout) = (Instant::now(), self.lengthened(WATCH_MARGIN));
        let mut stream = self.reflector.source.watch(version, seconds, timeout).await?;
        self.timeouts = 0;
        let (opened, limit) = (Instant::now(), Duration::from_secs(seconds.into()) + WATCH_MARGIN);
        let mut deadline = opened + limit;
        let mut is_empty = true;
        let outcome = loop {
            let next = tokio::select! {
                next = timeout_at(deadline, stream.next()) => next,
                () = &mut missed_event, if is_trusted => {
                    missed_event.set(freshness.missed_event.notified());
                    deadline = deadline.min(Instant::now() + STALL_SILENCE);
                    continue;
                }
            };
            let change = match next {
                Ok(Ok(Some(change))) => change,
                Ok(Ok(None)) => break Ok(()),
                Ok(Err(error)) => break Err(error),
                Err(_) if deadline < opened + limit => {
                    self.last_end = WatchEnd::Suspected;
                    return Ok(());
                }
                Err(_) => break Err(ApiError::Timeout(limit)),
            };
            deadline = opened + limit;
            // Only a change that was waiting for the new watch tells a stall from a false alarm.
            if std::mem::take(&mut is_empty) && last_end == WatchEnd::Suspected && opened.elapsed() < MIN_WATCH {
                metrics::watch_failures(&freshness.kind, "stalled").inc();
                tracing::warn!(kind = freshness.kind, "a watch had stalled; it has caught up on a new connection");
            }
            self.deliver(change);
            if is_fresh {
                freshness.mark_fresh();
            }
        };

        let has_lasted = sent.elapsed() >= MIN_WATCH;
        if has_lasted {
            self.backoff.reset();
        }
        outcome?;
        if has_lasted {
            self.caught_up();
            if let Some(on_health) = self.reflector.on_health.as_mut().filter(|_| !is_fresh) {
                on_health(true);
            }
        } else if is_empty {
            self.last_end = WatchEnd::Empty;
            // One is routine: the API server ends the watches of a CRD that changes.
            if last_end == WatchEnd::Empty {
                return Err(ApiError::Other("watches end at once; a proxy may be cutting them short".into()));
            }
        }
        Ok(())
    }

    fn deliver(&mut self, change: Change) {
        let version = change.resource_version().map(str::to_owned);
        match change {
            Change::Applied(object) => self.known.apply(object),
            Change::Deleted(object) => self.known.delete(&object),
            Change::Bookmark(_) => {}
        }
        self.advance(version);
    }

    /// Call it once the handlers have seen everything up to that resourceVersion.
    fn advance(&mut self, version: Option<String>) {
        let number = version.as_deref().and_then(|version| version.parse().ok());
        self.reflector.freshness.resource_version.store(number.unwrap_or(0), Ordering::Release);
        self.version = version;
    }

    fn lengthened(&self, timeout: Duration) -> Duration {
        timeout * (1 << self.timeouts.min(MAX_DOUBLINGS))
    }

    fn caught_up(&mut self) {
        self.logged_refusal = None;
        if let Some(stale_for) = self.reflector.freshness.mark_fresh() {
            tracing::info!(kind = self.reflector.freshness.kind, ?stale_for, "a stale watch has caught up");
        }
    }

    /// Objects that may no longer be read stay as they were last seen.
    fn unavailable(&mut self, code: u16, error: &ApiError) {
        self.advance(None);
        match &mut self.reflector.on_refusal {
            Some(_) if self.logged_refusal == Some(code) => {}
            Some(on_refusal) => {
                on_refusal();
                if let Some(on_health) = &mut self.reflector.on_health {
                    on_health(false);
                }
            }
            None if code == 404 => {
                self.known.begin_list();
                self.known.end_list();
            }
            None => self.known.mark_synced(),
        }
        let freshness = &self.reflector.freshness;
        freshness.mark_fresh();
        if self.logged_refusal.replace(code) != Some(code) {
            let advice = "going on without this kind; apply the CRDs and the RBAC rules of this version to use it";
            tracing::warn!(kind = freshness.kind, %error, "{advice}");
        }
    }

    fn failed(&mut self, error: ApiError) {
        let code = error.status().map(|status| status.code);
        if let Some(code @ (403 | 404)) = code.filter(|_| self.reflector.is_optional) {
            return self.unavailable(code, &error);
        }
        let freshness = &self.reflector.freshness;
        let reason = match (&error, code) {
            (ApiError::Timeout(_), _) => "stalled",
            (_, Some(410)) => "expired",
            _ => "error",
        };
        self.timeouts = if reason == "stalled" { self.timeouts.saturating_add(1) } else { 0 };
        // The kind may be another controller's, and not installed. That is nothing to alert on.
        if code != Some(404) {
            freshness.export();
            metrics::watch_failures(&freshness.kind, reason).inc();
        }
        // A line that cannot be read would come again from the same resourceVersion.
        if code == Some(410) || matches!(error, ApiError::Decode(_)) {
            self.version = None;
        }
        // Somebody has to act on a refusal, so an earlier failure must not hide it.
        let refusal = code.filter(|code| matches!(code, 401 | 403 | 404));
        let is_new_refusal = refusal.is_some() && std::mem::replace(&mut self.logged_refusal, refusal) != refusal;
        let error = format!("{:#}", anyhow::Error::from(error));
        if freshness.mark_stale() || is_new_refusal {
            tracing::warn!(kind = freshness.kind, reason, error, "a watch is stale; retrying until it catches up");
        } else {
            tracing::debug!(kind = freshness.kind, reason, error, "a watch is still stale");
        }
        if let Some(on_health) = &mut self.reflector.on_health {
            on_health(false);
        }
    }
}

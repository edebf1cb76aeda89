//! Records Kubernetes Events in the background, like client-go's `tools/record`, so that no decision waits for one.

use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1;
use kube::{Client, Resource};
use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::{ApiClient, ApiError, Backoff, metrics};
use crate::api::COMPONENT;
use crate::api::meta::ObjectId;

/// Beyond this many new events, or this many that wait for a retry, more are logged and dropped.
const MAX_QUEUED_EVENTS: usize = 10_000;
/// Nearly every write of the job controller and of the Workload writer is followed by an event, and each has 16
/// requests in flight. With fewer than their sum, the backlog would grow for as long as they are busy.
const PARALLEL_WRITES: usize = 32;
/// A failed retry keeps its turn for its delay, so this also limits how often a throttling API server is asked.
const PARALLEL_RETRIES: usize = 8;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// By default, the API server would have deleted the event by now.
const EVENT_TTL: Duration = Duration::from_hours(1);
/// A standby keeps an event this long, in case it is about to lead. An older one has been the leader's to write.
const STANDBY_TTL: Duration = Duration::from_secs(60);
/// The limit of the events API.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct EventRecorder {
    sender: mpsc::Sender<Event>,
    depth: Gauge,
}

#[derive(PartialEq)]
enum Outcome {
    Done,
    Retry,
}

struct Event {
    api_version: String,
    kind: String,
    object: ObjectId,
    event_type: &'static str,
    reason: String,
    message: String,
    at: jiff::Timestamp,
    queued: Instant,
    backoff: Backoff,
}

impl EventRecorder {
    /// The recorder, and the task that writes its events once `promoted` has resolved.
    pub(crate) fn new(
        client: Client,
        promoted: impl Future<Output = ()> + Send + 'static,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (recorder, new) = Self::with_queue();
        let writer = async move {
            let mut new = pin!(new.peekable());
            let expire = async {
                while let Some(oldest) = new.as_mut().peek().await {
                    sleep_until(oldest.queued + STANDBY_TTL).await;
                    new.next().await;
                }
            };
            tokio::select! {
                () = promoted => {}
                () = expire => {}
            }
            let client = &ApiClient::new(client);
            let (retries, failed) = Self::with_queue();
            let retries = &retries;
            let first_attempts = new
                .for_each_concurrent(PARALLEL_WRITES, |event| async move {
                    if event.write(client).await == Outcome::Retry {
                        retries.enqueue(event);
                    }
                })
                .boxed();
            // Apart from new events, so that a namespace whose events are throttled delays no other's.
            let later_attempts = failed
                .for_each_concurrent(PARALLEL_RETRIES, |mut event| async move {
                    sleep_until(event.queued + RETRY_DELAY).await;
                    if event.write(client).await == Outcome::Retry {
                        sleep(event.backoff.next_delay()).await;
                        retries.enqueue(event);
                    }
                })
                .boxed();
            // This never ends, as `retries` keeps its queue open. A task that ends would stop the server.
            tokio::join!(first_attempts, later_attempts);
        };
        (recorder, writer)
    }

    fn with_queue() -> (Self, BoxStream<'static, Event>) {
        let (sender, mut receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        let depth = metrics::queue_depth("events");
        let recorder = Self { sender, depth: depth.clone() };
        let queue = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        (recorder, queue.inspect(move |_| _ = depth.dec()).boxed())
    }

    fn enqueue(&self, event: Event) {
        match self.sender.try_send(event) {
            Ok(()) => _ = self.depth.inc(),
            Err(error) => error.into_inner().report_dropped(&"too many events are waiting to be written"),
        }
    }

    pub fn normal<T: Resource<DynamicType = ()>>(&self, object: &ObjectId, reason: &str, message: String) {
        self.publish(&T::api_version(&()), &T::kind(&()), object, "Normal", reason, message);
    }

    pub fn warning<T: Resource<DynamicType = ()>>(&self, object: &ObjectId, reason: &str, message: String) {
        self.publish(&T::api_version(&()), &T::kind(&()), object, "Warning", reason, message);
    }

    /// For kinds that are known only at run time.
    pub fn publish(
        &self,
        api_version: &str,
        kind: &str,
        object: &ObjectId,
        event_type: &'static str,
        reason: &str,
        mut message: String,
    ) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let event = Event {
            api_version: api_version.into(),
            kind: kind.into(),
            object: object.clone(),
            event_type,
            reason: reason.into(),
            message,
            at: jiff::Timestamp::now(),
            queued: Instant::now(),
            backoff: Backoff::new(RETRY_DELAY, MAX_RETRY_DELAY),
        };
        self.enqueue(event);
    }
}

impl Event {
    async fn write(&self, client: &ApiClient) -> Outcome {
        // Events about cluster-scoped objects go to the default namespace.
        let namespace = if self.object.namespace.is_empty() { "default" } else { &self.object.namespace };
        match client.of::<v1::Event>(namespace).create(self.body()).await {
            // Every attempt has the same name, so a conflict is an earlier one whose answer was lost.
            Ok(_) | Err(ApiError::Conflict(_)) => {}
            Err(error) if error.is_rejected() || error.is_outdated() || self.queued.elapsed() > EVENT_TTL => {
                self.report_dropped(&error);
            }
            Err(_) => return Outcome::Retry,
        }
        Outcome::Done
    }

    fn report_dropped(&self, why: &dyn Display) {
        metrics::count_dropped_event();
        tracing::warn!(kind = self.kind, object = %self.object, reason = self.reason, error = %why, "could not write an event");
    }

    fn body(&self) -> Value {
        let ObjectId { namespace, name, uid } = &self.object;
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let at = self.at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        json!({
            "metadata": {"name": format!("{stem}.{:x}", self.at.as_nanosecond())},
            "involvedObject": {
                "apiVersion": self.api_version, "kind": self.kind, "namespace": namespace, "name": name, "uid": uid,
            },
            "type": self.event_type,
            "reason": self.reason,
            "message": self.message,
            "source": {"component": COMPONENT},
            "reportingComponent": COMPONENT,
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::fake_api_server::FakeApiServer;

    fn start() -> (impl Fn(&str), FakeApiServer) {
        let (client, server) = FakeApiServer::new();
        server.script_events();
        let (recorder, writer) = EventRecorder::new(client, async {});
        tokio::spawn(writer);
        let record = move |namespace: &str| {
            let pod = ObjectId { namespace: namespace.into(), name: "pod".into(), uid: Default::default() };
            recorder.normal::<v1::Pod>(&pod, "Tested", String::new());
        };
        (record, server)
    }

    #[tokio::test(start_paused = true)]
    async fn a_promoted_standby_writes_only_its_recent_events() {
        let (client, server) = FakeApiServer::new();
        let (recorder, writer) = EventRecorder::new(client, sleep(3 * STANDBY_TTL));
        tokio::spawn(writer);
        for (reason, wait) in [("Old", STANDBY_TTL * 5 / 2), ("Recent", STANDBY_TTL / 4)] {
            recorder.normal::<v1::Pod>(&ObjectId::default(), reason, String::new());
            sleep(wait).await;
            assert!(server.events().is_empty());
        }
        sleep(STANDBY_TTL).await;
        assert_eq!(Vec::from_iter(server.events().iter().map(|event| &event["reason"])), ["Recent"]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_is_sent_again_unchanged_until_it_is_stored_or_refused_for_good() {
        let (record, mut server) = start();
        for last_answer in [201, 409, 403, 404] {
            record("team");
            let first = server.expect("POST", "/events").await;
            let body = first.body.clone();
            first.hang();
            drop(server.expect("POST", "/events").await);
            for code in [429; 30].into_iter().chain([500, 503, last_answer]) {
                let request = server.expect("POST", "/events").await;
                assert_eq!(request.body, body);
                request.fail(code, "as the code says");
            }
            assert!(server.request_within(EVENT_TTL).await.is_none(), "after {last_answer}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn throttled_events_are_retried_slowly_for_an_hour_and_delay_no_other_namespace() {
        let (record, mut server) = start();
        let began = Instant::now();
        (0..100).for_each(|_| record("throttled"));
        let mut attempts = 0;
        while began.elapsed() < Duration::from_secs(60) {
            server.expect("POST", "/throttled/events").await.fail(429, "slow down");
            attempts += 1;
        }
        assert!(attempts <= 101 + 60 * PARALLEL_RETRIES, "{attempts}");
        record("other");
        let recorded = Instant::now();
        let mut delay = None;
        while let Some(request) = server.request_within(Duration::from_secs(60)).await {
            if request.path.contains("/other/") {
                delay = Some(recorded.elapsed());
                request.respond(json!({}));
            } else {
                request.fail(429, "slow down");
            }
        }
        assert_eq!(delay, Some(Duration::ZERO));
        assert!(began.elapsed() > EVENT_TTL && metrics::sample("berth_events_dropped_total") >= Some(100.0));
    }
}

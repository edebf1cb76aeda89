//! Kubernetes Events, written in the background so that no decision waits for one.

use futures::StreamExt;
use kube::api::PostParams;
use kube::core::Request;
use kube::{Client, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::COMPONENT;
use crate::api::meta::ObjectId;

/// Beyond this many unwritten events, new ones are logged and dropped.
const BACKLOG: usize = 10_000;
/// As many as the job and queue controllers have together, whose writes the events report; fewer would fall behind.
const PARALLEL_WRITES: usize = 32;
/// The limit of the events API.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct EventRecorder(mpsc::Sender<Event>);

struct Event {
    api_version: String,
    kind: String,
    object: ObjectId,
    severity: &'static str,
    reason: String,
    message: String,
    at: jiff::Timestamp,
}

impl EventRecorder {
    /// The handle, and the task that writes.
    pub(crate) fn new(client: Client) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (sender, mut receiver) = mpsc::channel::<Event>(BACKLOG);
        let writer = async move {
            let queue = futures::stream::poll_fn(|context| receiver.poll_recv(context));
            queue.for_each_concurrent(PARALLEL_WRITES, |event| event.write(&client)).await;
            // A task that ends stops the server, and having no publishers is no reason to.
            std::future::pending().await
        };
        (Self(sender), writer)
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
        severity: &'static str,
        reason: &str,
        mut message: String,
    ) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let event = Event {
            api_version: api_version.into(),
            kind: kind.into(),
            object: object.clone(),
            severity,
            reason: reason.into(),
            message,
            at: jiff::Timestamp::now(),
        };
        if self.0.try_send(event).is_err() {
            tracing::warn!(kind, %object, reason, "too many unwritten events; dropped one");
        }
    }
}

impl Event {
    async fn write(self, client: &Client) {
        // Events about cluster-scoped objects go to the default namespace.
        let namespace = if self.object.namespace.is_empty() { "default" } else { &self.object.namespace };
        let result = async {
            let request = Request::new(format!("/api/v1/namespaces/{namespace}/events"))
                .create(&PostParams::default(), self.body().to_string().into_bytes())
                .map_err(kube::Error::BuildRequest)?;
            client.request::<IgnoredAny>(request).await
        };
        if let Err(error) = result.await {
            tracing::warn!(object = %self.object, reason = self.reason, %error, "could not write an event");
        }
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
            "type": self.severity,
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

//! Records Kubernetes Events in the background, like client-go's `tools/record`, so that no decision waits for one.

use futures::StreamExt;
use k8s_openapi::api::core::v1;
use kube::{Client, Resource};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::ApiClient;
use crate::api::COMPONENT;
use crate::api::meta::ObjectId;

/// Beyond this many unwritten events, new ones are logged and dropped.
const MAX_QUEUED_EVENTS: usize = 10_000;
/// Nearly every write of the job controller and of the Workload writer is followed by an event, and each has 16
/// requests in flight. With fewer than their sum, the backlog would grow for as long as they are busy.
const PARALLEL_WRITES: usize = 32;
/// The limit of the events API.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct EventRecorder(mpsc::Sender<Event>);

struct Event {
    api_version: String,
    kind: String,
    object: ObjectId,
    event_type: &'static str,
    reason: String,
    message: String,
    at: jiff::Timestamp,
}

impl EventRecorder {
    /// The recorder, and the task that writes its events.
    pub(crate) fn new(client: Client) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (sender, mut receiver) = mpsc::channel::<Event>(MAX_QUEUED_EVENTS);
        let writer = async move {
            let client = ApiClient::new(client);
            let queue = futures::stream::poll_fn(|context| receiver.poll_recv(context));
            queue.for_each_concurrent(PARALLEL_WRITES, |event| event.write(&client)).await;
            // A task that ends stops the server, and having no recorders is no reason to.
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
        };
        if self.0.try_send(event).is_err() {
            tracing::warn!(kind, %object, reason, "too many unwritten events; dropped one");
        }
    }
}

impl Event {
    async fn write(self, client: &ApiClient) {
        // Events about cluster-scoped objects go to the default namespace.
        let namespace = if self.object.namespace.is_empty() { "default" } else { &self.object.namespace };
        if let Err(error) = client.of::<v1::Event>(namespace).create(self.body()).await {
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

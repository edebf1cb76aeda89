//! Carries out the core's writes to Workloads.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::json;

use super::{QueueingController, Request, Update, patch};
use crate::api::kueue::Workload;
use crate::k8s::client::{self, ApiError, ResourceClient};
use crate::queueing::{QueueingCore, WorkloadChange, WorkloadWrite};

const PARALLEL_WRITES: usize = 16;
/// Explanations go out only while fewer writes than this are under way.
const PARALLEL_EXPLANATIONS: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct WorkloadWriter {
    client: Client,
    /// Each with the pause to take if its outcome is unknown.
    waiting: VecDeque<(WorkloadWrite, Duration)>,
    /// Those whose pause has yet to begin.
    failed: Vec<(WorkloadWrite, Duration)>,
    under_way: usize,
}

impl WorkloadWriter {
    pub fn new(client: Client) -> Self {
        Self { client, waiting: VecDeque::new(), failed: Vec::new(), under_way: 0 }
    }

    pub fn enqueue(&mut self, writes: Vec<WorkloadWrite>) {
        self.waiting.extend(writes.into_iter().map(|write| (write, FIRST_PAUSE)));
    }

    /// Returns when an explanation may be due, if there is room for one.
    pub fn send(
        &mut self,
        queues: &mut QueueingCore,
        now: Timestamp,
        send: &mut dyn FnMut(Request),
    ) -> Option<Timestamp> {
        for (write, pause) in self.failed.drain(..) {
            send(Box::pin(async move {
                tokio::time::sleep(pause).await;
                Box::new(move |state: &mut QueueingController| {
                    state.writer.waiting.push_front((write, MAX_PAUSE.min(pause * 2)))
                }) as Update
            }));
        }
        while self.under_way < PARALLEL_WRITES {
            let has_room = self.under_way < PARALLEL_EXPLANATIONS;
            let explanation = || Some((has_room.then(|| queues.next_explanation(now))??, FIRST_PAUSE));
            let Some((write, pause)) = self.waiting.pop_front().or_else(explanation) else { break };
            if queues.is_current(&write) {
                self.under_way += 1;
                let client = self.client.clone();
                send(Box::pin(async move {
                    let outcome = perform(&client, &write).await;
                    Box::new(move |state: &mut QueueingController| state.write_ended(write, pause, outcome)) as Update
                }));
            }
        }
        queues.next_explanation_time().filter(|_| self.under_way < PARALLEL_EXPLANATIONS)
    }
}

impl QueueingController {
    /// Success and conflict both end in a new version of the object, which the watch will bring.
    fn write_ended(&mut self, write: WorkloadWrite, pause: Duration, outcome: Result<(), ApiError>) {
        self.writer.under_way -= 1;
        match outcome {
            Ok(()) => self.record_events(&write.events),
            Err(ApiError::Outdated(_)) => {}
            // After an attempt with an unknown outcome, a refusal counts only once the watch has had time to show it.
            Err(ApiError::Refused(error)) if pause == FIRST_PAUSE || pause == MAX_PAUSE => {
                tracing::warn!(workload = %write.object, error, "the API server refused a change to a Workload");
                self.events.warning::<Workload>(&write.object, "WriteRefused", error.clone());
                self.core.write_refused(&write, error, Timestamp::now());
            }
            Err(error) => {
                tracing::warn!(workload = %write.object, %error, "could not update a Workload; retrying");
                self.writer.failed.push((write, pause));
            }
        }
    }
}

async fn perform(
    client: &Client,
    WorkloadWrite { object, version, change, .. }: &WorkloadWrite,
) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    struct Answer {
        metadata: Version,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        resource_version: String,
    }

    let workloads = ResourceClient { client, kind: &ApiResource::erase::<Workload>(&()), namespace: &object.namespace };
    let (of_status, patch) = match change {
        WorkloadChange::Status { stored, wanted } => (true, patch::status_change(stored, wanted)),
        WorkloadChange::Deactivate => (false, json!({"spec": {"active": false}})),
        WorkloadChange::Delete => return workloads.delete(&object.name, json!({"resourceVersion": version})).await,
    };
    let answer = workloads.patch(&object.name, of_status, &patch::for_version(patch, version)).await?;
    if client::parse::<Answer>(&answer)?.metadata.resource_version == *version {
        return Err(ApiError::Refused(
            "the change had no effect; check for a mutating webhook or an outdated CRD".into(),
        ));
    }
    Ok(())
}

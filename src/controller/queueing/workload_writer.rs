//! Carries out the core's writes to Workloads.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::Preconditions;
use serde::Deserialize;
use serde_json::json;

use super::{QueueingInput, patch};
use crate::api::kueue::Workload;
use crate::controller::decision_log;
use crate::controller::run::{self, Requests};
use crate::k8s::events::EventRecorder;
use crate::k8s::{ApiClient, ApiError, Backoff, parse};
use crate::queueing::{QueueingCore, WorkloadChange, WorkloadEvent, WorkloadWrite};

const PARALLEL_WRITES: usize = 16;
/// Explanations of why a Workload is pending go out only while fewer writes than this are in flight.
const PARALLEL_EXPLANATIONS: usize = 4;

#[derive(Debug)]
pub(super) struct PendingWrite {
    write: WorkloadWrite,
    /// For attempts whose outcome is unknown.
    backoff: Backoff,
}

impl PendingWrite {
    fn new(write: WorkloadWrite) -> Self {
        Self { write, backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(10)) }
    }
}

pub(super) struct WorkloadWriter {
    client: ApiClient,
    queue: VecDeque<PendingWrite>,
    in_flight: usize,
}

impl WorkloadWriter {
    pub fn new(client: ApiClient) -> Self {
        Self { client, queue: VecDeque::new(), in_flight: 0 }
    }

    pub fn enqueue(&mut self, writes: Vec<WorkloadWrite>) {
        self.queue.extend(writes.into_iter().map(PendingWrite::new));
    }

    pub fn depth(&self) -> usize {
        self.queue.len()
    }

    pub fn retry(&mut self, pending: PendingWrite) {
        self.queue.push_front(pending);
    }

    /// Returns when an explanation may be due, if there is capacity for one.
    pub fn send(
        &mut self,
        core: &mut QueueingCore,
        now: Timestamp,
        requests: &mut Requests<QueueingInput>,
    ) -> Option<Timestamp> {
        while self.in_flight < PARALLEL_WRITES {
            let mut next = self.queue.pop_front();
            if next.is_none() && self.in_flight < PARALLEL_EXPLANATIONS {
                next = core.next_explanation(now).map(PendingWrite::new);
            }
            let Some(pending) = next else { break };
            if core.is_current(&pending.write) {
                self.in_flight += 1;
                let client = self.client.clone();
                requests.start(async move {
                    let result = perform(&client, &pending.write).await;
                    QueueingInput::WorkloadWriteEnded(Box::new(pending), result)
                });
            }
        }
        core.next_explanation_time().filter(|_| self.in_flight < PARALLEL_EXPLANATIONS)
    }

    /// Returns what the write made happen. After success and conflict alike, the informer brings a new version.
    pub fn write_ended(
        &mut self,
        PendingWrite { write, mut backoff }: PendingWrite,
        result: Result<(), ApiError>,
        core: &mut QueueingCore,
        events: &EventRecorder,
        requests: &mut Requests<QueueingInput>,
    ) -> Vec<WorkloadEvent> {
        self.in_flight -= 1;
        let Err(error) = result else {
            decision_log::written(&write);
            decision_log::waiting(&write);
            return write.events;
        };
        // After an attempt with an unknown outcome, a refusal counts only once the watch has had time to show it.
        if error.is_rejected() && (backoff.failures() == 0 || backoff.has_reached_longest()) {
            tracing::warn!(workload = %write.object, %error, "the API server refused a change to a Workload");
            events.warning::<Workload>(&write.object, "WriteRefused", error.to_string());
            core.write_refused(&write, error.to_string(), run::now());
        } else if !error.is_outdated() {
            tracing::warn!(workload = %write.object, %error, "could not update a Workload; retrying");
            requests.start(async move {
                backoff.sleep().await;
                QueueingInput::WorkloadRetryDue(Box::new(PendingWrite { write, backoff }))
            });
        }
        Vec::new()
    }
}

async fn perform(
    client: &ApiClient,
    WorkloadWrite { object, version, change, .. }: &WorkloadWrite,
) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    struct Response {
        metadata: Version,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        resource_version: String,
    }

    let (workloads, name) = (client.of::<Workload>(&object.namespace), &object.name);
    let response = match change {
        WorkloadChange::Status { stored, wanted } => {
            let patch = patch::for_version(patch::status_change(stored, wanted), version);
            workloads.metadata_only().patch_status(name, &patch).await?
        }
        WorkloadChange::Deactivate => {
            workloads.patch(name, &patch::for_version(json!({"spec": {"active": false}}), version)).await?
        }
        WorkloadChange::Delete => {
            let preconditions = Preconditions { resource_version: Some(version.to_string()), uid: None };
            return workloads.delete(name, Some(preconditions)).await;
        }
    };
    if parse::<Response>(&response)?.metadata.resource_version == *version {
        return Err(ApiError::rejected("the change had no effect; check for a mutating webhook or an outdated CRD"));
    }
    Ok(())
}

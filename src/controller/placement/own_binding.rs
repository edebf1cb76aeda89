//! The extender's bind verb: berth decides as the gate would, and sends the Binding itself, which spares two webhook calls.
//!
//! It is only a shortcut. The scheduler's extender for it is ignorable, so after any error the scheduler sends a Binding of
//! its own, and the gate has the last word on that.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kube::api::PostParams;
use kube::core::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{BindingAnswer, BindingPhase, PlacementController};
use crate::api::install_names::{CHECKED_NODE_PREFIX, SCHEDULER_NAME};
use crate::api::kueue::CHARGED_TO_ANNOTATION;
use crate::api::pod::{NUMA_NODES_ANNOTATION, PodView, WAKE_ANNOTATION};
use crate::controller::run;
use crate::k8s::{ApiClient, ApiError, Pacer};
use crate::model::{Name, ObjectId, Uid};
use crate::placement::{BindPod, BindRequest};

/// How far the Pod informer may trail the scheduler's.
const INFORMER_WAIT: Duration = Duration::from_millis(100);
/// A longer wait is left to the gate.
const MAX_HOLD: Duration = Duration::from_secs(1);
/// The scheduler gives up on the call after 5 s.
const CALL_TIME: Duration = Duration::from_millis(4500);
/// After a Binding has failed. Each failure delays its pod, and can keep the gate from learning of the next one.
const PAUSE: Duration = Duration::from_secs(30);
/// In a backlog, Bindings go out together this often. The scheduler waits for two extender calls between any two, and
/// the API server, etcd and every watcher take more CPU for a Binding that comes alone.
const SPACING: Duration = Duration::from_millis(100);
/// How long a clean stop waits for the last round.
const STOP_WAIT: Duration = Duration::from_millis(300);
const MAX_CALLS: u32 = 128;
const MAX_ATTEMPTS: usize = 512;
/// The API server's limit.
const MAX_FIELD_MANAGER: usize = 128;

pub(super) struct OwnBindings {
    client: ApiClient,
    /// The pods that were filtered last, newest first, with their resourceVersions.
    first_attempts: Mutex<VecDeque<(Uid, Name)>>,
    calls: Semaphore,
    failed_at: Mutex<Option<Instant>>,
    rounds: Mutex<Pacer>,
}

#[derive(Debug, PartialEq)]
pub enum BindOutcome {
    Bound,
    /// With the reason. The scheduler is to send the Binding.
    LeftToScheduler(String),
    /// The leader may be able to bind the pod.
    Unavailable(&'static str),
}

impl OwnBindings {
    pub fn new(client: ApiClient) -> Self {
        Self {
            client,
            first_attempts: Mutex::default(),
            calls: Semaphore::new(MAX_CALLS as usize),
            failed_at: Mutex::default(),
            rounds: Mutex::new(Pacer::new(SPACING)),
        }
    }

    /// Joins the round that is gathering, or starts one. It takes at most [`SPACING`].
    pub async fn wait_for_round(&self) {
        let now = Instant::now();
        let due = {
            let mut pacer = self.rounds.lock();
            if pacer.next_round() <= now { now + pacer.pause(now) } else { pacer.next_round() }
        };
        if due > now {
            sleep_until(due).await;
        }
    }

    fn take_version(&self, uid: &Uid) -> Option<Name> {
        let mut attempts = self.first_attempts.lock();
        let index = attempts.iter().position(|(other, _)| other == uid)?;
        Some(attempts.remove(index)?.1)
    }

    /// No webhook stops this Binding if it arrives late, so it holds only for one version of the pod. The field manager
    /// names the node: a mutating webhook that changes the target cannot change that, and so brings in the gate.
    async fn send(&self, pod: &ObjectId, node: &str, version: &str, annotations: Value) -> Result<(), ApiError> {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "resourceVersion": version, "annotations": annotations},
            "target": {"kind": "Node", "name": node},
        });
        let params = PostParams { dry_run: false, field_manager: Some(format!("{CHECKED_NODE_PREFIX}{node}")) };
        let pods = Request::new(self.client.of::<PodView>(&pod.namespace).path());
        let request = pods.create_subresource("binding", &pod.name, &params, binding.to_string().into());
        self.client.send(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
    }
}

/// The pod's resourceVersion, unless a scheduler has recorded a failed attempt. Recording the first one changes it.
pub fn first_attempt_version(pod: &PodView) -> Option<Name> {
    let mut scheduled = pod.status.conditions.iter().filter(|condition| condition.kind == "PodScheduled");
    let is_first = scheduled.all(|condition| condition.reason.as_deref() == Some("SchedulingGated"));
    pod.metadata.resource_version.as_deref().filter(|version| is_first && !version.is_empty()).map(Name::new)
}

/// Before the reservation of an unbound pod ends: changes the pod, if a Binding from any replica could still hold for it.
pub(super) async fn invalidate_sent_bindings(client: &ApiClient, pod: &PodView) -> Result<(), ApiError> {
    let Some(version) = first_attempt_version(pod) else { return Ok(()) };
    // No scheduler filters such a version of a pod, and the API server binds none.
    let cannot_be_bound = pod.metadata.deletion_timestamp.is_some() || !pod.spec.scheduling_gates.is_empty();
    if cannot_be_bound || pod.spec.scheduler_name.as_deref() != Some(SCHEDULER_NAME) {
        return Ok(());
    }
    let annotations = json!({WAKE_ANNOTATION: run::now().to_string()});
    let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
    let id = ObjectId::of(&pod.metadata);
    client.of::<PodView>(&id.namespace).patch(&id.name, &patch).await.map(drop)
}

impl PlacementController {
    /// For each pod that the scheduler asks to have filtered, with its [`first_attempt_version`].
    pub fn note_attempt(&self, pod: &ObjectId, version: Option<Name>) {
        self.0.own_bindings.take_version(&pod.uid);
        if let Some(version) = version {
            let mut attempts = self.0.own_bindings.first_attempts.lock();
            attempts.truncate(MAX_ATTEMPTS - 1);
            attempts.push_front((pod.uid.clone(), version));
        }
    }

    /// Call it before the Lease is given up. Bindings that wait for their round could not be sent afterwards, and the next
    /// leader would have to wait for them. Later ones are left to the scheduler.
    pub async fn finish_own_bindings(&self) {
        let calls = &self.0.own_bindings.calls;
        _ = timeout(STOP_WAIT, calls.acquire_many(MAX_CALLS)).await;
        calls.close();
    }

    pub async fn bind(&self, pod: ObjectId, node: Name) -> BindOutcome {
        let request = BindRequest { pod: BindPod::Existing(pod), node, dry_run: false, observe_only: false };
        let outcome = self.try_bind(&request).await.err().unwrap_or(BindOutcome::Bound);
        match outcome {
            BindOutcome::Bound => self.0.metrics.count_bind_call("bound"),
            BindOutcome::LeftToScheduler(_) => self.0.metrics.count_bind_call("left_to_scheduler"),
            BindOutcome::Unavailable(_) => {}
        }
        outcome
    }

    async fn try_bind(&self, request: &BindRequest) -> Result<(), BindOutcome> {
        let (shared, pod, deadline) = (&self.0, request.pod.id(), Instant::now() + CALL_TIME);
        let own = &shared.own_bindings;
        let leave =
            |why: &str| BindOutcome::LeftToScheduler(format!("berth leaves the Binding to the scheduler: {why}"));
        let seen = self.wait_while(|core, _| (!core.knows(&request.pod)).then_some(INFORMER_WAIT));
        _ = timeout(INFORMER_WAIT, seen).await;
        // Ordinary pods must not wait for the leader. And the scheduler takes a pod's claims from it if an answer is lost.
        if !shared.core.lock().may_send_binding(request) {
            return Err(leave("the pod is ordinary, has claims, or is not known to be unbound"));
        }
        shared.readiness.check().map_err(BindOutcome::Unavailable)?;
        let version = own.take_version(&pod.uid).ok_or_else(|| leave("this is not the pod's first attempt"))?;
        if own.failed_at.lock().is_some_and(|failed_at| failed_at.elapsed() < PAUSE) {
            return Err(leave("one of berth's has just failed"));
        }
        if CHECKED_NODE_PREFIX.len() + request.node.len() > MAX_FIELD_MANAGER {
            return Err(leave("the node's name is too long"));
        }
        let _permit = own.calls.try_acquire().map_err(|_| leave("too many are under way, or berth is stopping"))?;
        let BindingAnswer::Allow(numa_nodes) = self.answer_binding(request, BindingPhase::BindVerb, MAX_HOLD).await
        else {
            return Err(leave("the gate is to decide"));
        };
        let annotations =
            [(NUMA_NODES_ANNOTATION, numa_nodes), (CHARGED_TO_ANNOTATION, self.charge_annotation(&request.pod))];
        let annotations: BTreeMap<_, _> =
            annotations.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let sent = timeout_at(deadline, own.send(pod, &request.node, &version, json!(annotations))).await;
        // After an error the reservation stays, for the scheduler's own Binding.
        sent.unwrap_or(Err(ApiError::Timeout(CALL_TIME))).map_err(|error| {
            if !error.is_outdated() {
                *own.failed_at.lock() = Some(Instant::now());
                tracing::warn!(%pod, %error, "cannot create pods/binding; the scheduler binds by itself for {PAUSE:?}");
            }
            leave(&error.to_string())
        })?;
        shared.metrics.count_decision("allowed");
        Ok(())
    }
}

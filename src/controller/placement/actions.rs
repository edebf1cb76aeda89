//! Polls the ledger, and carries out what it asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::core::ApiResource;
use kube::{Api, Client, Resource};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::PlacementController;
use crate::api::COMPONENT;
use crate::api::kueue::TOPOLOGY_GATE;
use crate::api::node::NodeView;
use crate::api::node_report::REPORTED_ANNOTATION;
use crate::api::pod::{NUMA_NODES_ANNOTATION, PodView, WAKE_ANNOTATION};
use crate::controller::Manager;
use crate::k8s::client::{ApiError, ResourceClient, TIMEOUT};
use crate::k8s::events::EventRecorder;
use crate::model::{Name, ObjectId};
use crate::placement::{AuditResult, PlacementAction};
use crate::topology::DomainPath;

/// Changes that come closer together than this share one poll.
const POLL_PAUSE: Duration = Duration::from_millis(10);
const IDLE_POLL: Duration = Duration::from_secs(1);
const PARALLEL_REQUESTS: usize = 32;
/// With pauses that double from 0.2 s to 12.8 s, this rides out a restart of the API server.
const ATTEMPTS: u32 = 12;

pub fn start(placement: &PlacementController, manager: &mut Manager) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let polled = placement.clone();
    manager.spawn(async move {
        loop {
            let _ = timeout(IDLE_POLL, polled.0.poll.notified()).await;
            if polled.0.readiness.check().is_ok() {
                let effects = polled.0.core.lock().poll(polled.0.clock.now());
                effects.into_iter().for_each(|effect| drop(sender.send(effect)));
            }
            sleep(POLL_PAUSE).await;
        }
    });
    let executor = ActionExecutor {
        placement: placement.clone(),
        client: manager.client.clone(),
        events: manager.events.clone(),
        namespace: manager.config.namespace.clone(),
    };
    manager.spawn(async move {
        let effects = futures::stream::poll_fn(|context| receiver.poll_recv(context));
        effects.for_each_concurrent(PARALLEL_REQUESTS, |effect| executor.carry_out(effect)).await;
    });
}

pub(super) struct ActionExecutor {
    pub placement: PlacementController,
    pub client: Client,
    pub events: EventRecorder,
    namespace: Name,
}

impl ActionExecutor {
    async fn carry_out(&self, effect: PlacementAction) {
        match effect {
            PlacementAction::Activate(pod) => {
                self.placement.0.metrics.count_activation();
                self.annotate::<PodView>(&pod, WAKE_ANNOTATION, &jiff::Timestamp::now().to_string()).await;
            }
            PlacementAction::Annotate(pod, numa_nodes) => {
                self.annotate::<PodView>(&pod, NUMA_NODES_ANNOTATION, &numa_nodes).await;
            }
            PlacementAction::MarkReported(node) => {
                self.annotate::<NodeView>(&node, REPORTED_ANNOTATION, &node.uid).await;
            }
            PlacementAction::Explain(pod, message) => self.events.warning::<PodView>(&pod, "FailedPlacement", message),
            PlacementAction::Ungate(pod, path) => self.ungate(&pod, &path).await,
            PlacementAction::EvictForReplacement(pod) => self.evict_for_replacement(&pod).await,
            PlacementAction::Evict { victims, preemptor, node } => self.preempt(&victims, &preemptor, &node).await,
            PlacementAction::Verify(pod) => self.verify(&pod).await,
            PlacementAction::UntestedKubelet(node, version) => {
                let message = format!(
                    "kubelet {version} is newer than berth was tested with; \
                     watch berth_predictions_total{{result=\"wrong\"}}, and upgrade berth"
                );
                tracing::warn!(%node, message);
                self.events.warning::<NodeView>(&node, "UntestedKubelet", message);
            }
            PlacementAction::Audited { pod, node, finding } => {
                self.placement.0.metrics.count_audit(&finding);
                self.report(&pod, &node, finding).await;
            }
        }
    }

    /// A failure needs no retry here: the ledger asks again.
    async fn ungate(&self, pod: &ObjectId, DomainPath(labels): &DomainPath) {
        let selector: BTreeMap<_, _> = labels.iter().cloned().collect();
        let gates = json!([{"name": TOPOLOGY_GATE, "$patch": "delete"}]);
        let patch = json!({"metadata": {"uid": pod.uid}, "spec": {"nodeSelector": selector, "schedulingGates": gates}});
        let (pods, options) =
            (self.pods(pod), PatchParams { field_manager: Some(COMPONENT.into()), ..PatchParams::default() });
        match timeout(TIMEOUT, pods.patch(&pod.name, &options, &Patch::Strategic(patch))).await {
            Ok(Ok(_)) => {}
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => {}
            failure => tracing::warn!(%pod, ?failure, "cannot give a pod its topology domain"),
        }
    }

    pub(super) fn pods(&self, beside: &ObjectId) -> Api<PodView> {
        Api::namespaced(self.client.clone(), &beside.namespace)
    }

    /// A failed read needs no retry here: the ledger asks again.
    async fn verify(&self, pod: &ObjectId) {
        let asked_at = self.placement.0.clock.now();
        let kind = ApiResource::erase::<PodView>(&());
        let pods = ResourceClient { client: &self.client, kind: &kind, namespace: &pod.namespace };
        let unbound = match pods.read::<PodView>(&pod.name).await {
            Ok(found) => {
                found.is_none_or(|found| ObjectId::of(&found.metadata) != *pod || found.spec.node_name.is_none())
            }
            Err(error) => return tracing::warn!(%pod, %error, "cannot check a reservation"),
        };
        if unbound {
            self.placement.edit(|placement, _| placement.found_unbound(&pod.uid, asked_at));
        }
    }

    async fn report(&self, pod: &ObjectId, node: &Name, finding: AuditResult) {
        match finding {
            AuditResult::Confirmed => {}
            AuditResult::Rejected { cause, reason } => {
                tracing::warn!(%pod, %node, %reason, cause = cause.as_str(), "the kubelet rejected a pod");
            }
            AuditResult::Miss { what, snapshot, .. } => {
                tracing::error!(%pod, %node, what, snapshot, "wrong prediction");
                let mut message = format!("On {node}, {what}. This is a fault in berth");
                if let Some(snapshot) = snapshot {
                    let place = match self.keep_snapshot(node, snapshot).await {
                        Ok(name) => format!("the ConfigMap {}/{name}", self.namespace),
                        Err(_) => "berth's log".to_owned(),
                    };
                    message += &format!("; {place} has a snapshot that `berth predict` replays");
                }
                self.events.warning::<PodView>(pod, "WrongPrediction", message);
            }
        }
    }

    /// One ConfigMap per node holds its latest miss, so that they cannot pile up. The log has them all.
    async fn keep_snapshot(&self, node: &str, snapshot: String) -> Result<String, ApiError> {
        let name = format!("miss.{}", node[..node.floor_char_boundary(240)].trim_end_matches(['.', '-']));
        let object = json!({"metadata": {"name": name}, "data": {"snapshot.jsonl": snapshot + "\n"}});
        let kind = ApiResource::erase::<ConfigMap>(&());
        let config_maps = ResourceClient { client: &self.client, kind: &kind, namespace: &self.namespace };
        match config_maps.patch(&name, false, &object).await {
            Err(ApiError::Outdated(_)) => config_maps.create(object).await?,
            patched => patched?,
        };
        Ok(name)
    }

    async fn annotate<T: Resource<DynamicType = ()>>(&self, object: &ObjectId, key: &str, value: &str) {
        // The UID makes the patch fail on another object of the same name.
        let patch = json!({"metadata": {"uid": object.uid, "annotations": {key: value}}});
        let kind = ApiResource::erase::<T>(&());
        let objects = ResourceClient { client: &self.client, kind: &kind, namespace: &object.namespace };
        for attempt in 0..ATTEMPTS {
            match objects.patch(&object.name, false, &patch).await {
                Err(ApiError::Refused(error) | ApiError::Other(error)) if !error.contains("metadata.uid") => {
                    tracing::warn!(kind = kind.kind, %object, key, error, "cannot set an annotation");
                    sleep(Duration::from_millis(200 << attempt.min(6))).await;
                }
                _ => return,
            }
        }
    }
}

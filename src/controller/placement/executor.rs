//! The requests and Events that carry out a [`PlacementAction`].

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use kube::api::Preconditions;
use serde_json::json;

use super::{PlacementController, claims, own_binding, resource_quota};
use crate::api::kueue::{CHARGED_TO_ANNOTATION, ELASTIC_JOB_GATE, TOPOLOGY_GATE, Workload, whole_seconds};
use crate::api::node::NodeView;
use crate::api::node_report::REPORTED_ANNOTATION;
use crate::api::pod::{NUMA_NODES_ANNOTATION, PodView, WAKE_ANNOTATION};
use crate::controller::decision_log::PodDecision;
use crate::controller::gate_removals::GateRemovals;
use crate::controller::{Manager, run};
use crate::k8s::events::EventRecorder;
use crate::k8s::{ApiClient, ApiError};
use crate::model::{Name, ObjectId};
use crate::placement::{AuditResult, PlacementAction};
use crate::topology::DomainPath;

#[derive(Clone)]
pub(super) struct ActionExecutor {
    placement: PlacementController,
    client: ApiClient,
    events: EventRecorder,
    gate_removals: GateRemovals,
    /// berth's own namespace.
    namespace: Name,
}

impl ActionExecutor {
    pub fn new(placement: PlacementController, Manager { api, events, config, gate_removals, .. }: &Manager) -> Self {
        Self {
            placement,
            client: api.clone(),
            events: events.clone(),
            gate_removals: gate_removals.clone(),
            namespace: config.namespace.clone(),
        }
    }

    /// Makes one attempt.
    pub async fn execute(&self, action: &PlacementAction) -> Result<(), ApiError> {
        match action {
            PlacementAction::Activate(pod) => {
                self.annotate::<PodView>(pod, WAKE_ANNOTATION, &run::now().to_string()).await?;
                self.placement.0.metrics.activations.inc();
            }
            PlacementAction::Annotate(pod, numa) => self.annotate::<PodView>(pod, NUMA_NODES_ANNOTATION, numa).await?,
            PlacementAction::MarkReported(node) => {
                self.annotate::<NodeView>(node, REPORTED_ANNOTATION, &node.uid).await?
            }
            PlacementAction::Explain(pod, message) => {
                self.events.warning::<PodView>(pod, "FailedPlacement", message.clone())
            }
            PlacementAction::RecordCharge(pod, record) => {
                self.annotate::<PodView>(pod, CHARGED_TO_ANNOTATION, record).await?
            }
            PlacementAction::DeleteLeftover(pod) => {
                // As in any preemption for quota, a PodDisruptionBudget has no say.
                let preconditions = Preconditions { uid: Some(pod.uid.to_string()), resource_version: None };
                self.client.of::<PodView>(&pod.namespace).delete(&pod.name, Some(preconditions)).await?;
                let message = "Deleted, as it runs without an admitted Workload and another job may preempt it";
                self.placement.0.history.log(PodDecision {
                    decision: "preemption",
                    pod: pod.clone(),
                    workload: None,
                    node: Name::default(),
                    reason: "WithoutWorkload",
                    other: None,
                    message: message.into(),
                });
                self.events.normal::<PodView>(pod, "Preempted", message.into());
            }
            PlacementAction::OverAdmittedCount { api_version, kind, job, message } => {
                self.events.publish(api_version, kind, job, "Warning", "OverAdmittedCount", message.clone())
            }
            PlacementAction::Ungate(pod, path) => self.ungate(pod, path).await?,
            PlacementAction::UngateElastic(pod) => {
                let gates = json!([{"name": ELASTIC_JOB_GATE, "$patch": "delete"}]);
                let patch = json!({"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": gates}});
                let stored = self.client.of::<PodView>(&pod.namespace).strategic_patch(&pod.name, &patch).await?;
                self.gate_removals.record(ELASTIC_JOB_GATE, &stored);
            }
            PlacementAction::EvictForReplacement(pod) => {
                self.evict(pod, false).await?;
                let message = "Evicted, as its job's pods have a new place and this one could not follow".into();
                self.events.normal::<PodView>(pod, "Displaced", message);
            }
            PlacementAction::Fail { pod, if_pending } => self.fail(pod, if_pending.as_ref()).await?,
            PlacementAction::Evict { victims, preemptor, node } => self.preempt(victims, preemptor, node).await,
            PlacementAction::ReleaseClaims(pod, names) => {
                claims::release(&self.placement, &self.client, &pod.namespace, names).await?
            }
            PlacementAction::MoveAnchor(node, request) => {
                claims::move_anchor(&self.placement, &self.client, node, request).await?
            }
            PlacementAction::AlignmentAudited { pod, node, devices_on, pinned_to } => {
                self.placement.0.metrics.count_alignment(devices_on == pinned_to);
                if devices_on != pinned_to {
                    let message = format!(
                        "On {node}, the pod's DRA devices are on NUMA node {devices_on}, and the kubelet has pinned it to \
                         {pinned_to}, as it can if another pod ends just before. Delete the pod to have it placed again; \
                         berth.steerKubelet prevents this"
                    );
                    tracing::warn!(%pod, message);
                    self.events.warning::<PodView>(pod, "Misaligned", message);
                }
            }
            PlacementAction::Verify(pod) => self.verify(pod).await?,
            PlacementAction::UntestedKubelet(node, version) => {
                let message = format!(
                    "kubelet {version} is newer than berth was tested with; \
                     watch berth_predictions_total{{result=\"wrong\"}}, and upgrade berth"
                );
                tracing::warn!(%node, message);
                self.events.warning::<NodeView>(node, "UntestedKubelet", message);
            }
            PlacementAction::Audited { pod, node, finding } => self.report_audit(pod, node, finding.clone()).await,
        }
        Ok(())
    }

    async fn annotate<T: Resource<DynamicType = ()>>(
        &self,
        object: &ObjectId,
        key: &str,
        value: &str,
    ) -> Result<(), ApiError> {
        // The UID makes the patch fail on another object of the same name.
        let patch = json!({"metadata": {"uid": object.uid, "annotations": {key: value}}});
        self.client.of::<T>(&object.namespace).patch(&object.name, &patch).await.map(drop)
    }

    async fn ungate(&self, pod: &ObjectId, DomainPath(labels): &DomainPath) -> Result<(), ApiError> {
        let selector: BTreeMap<_, _> = labels.iter().cloned().collect();
        let gates = json!([{"name": TOPOLOGY_GATE, "$patch": "delete"}]);
        let patch = json!({"metadata": {"uid": pod.uid}, "spec": {"nodeSelector": selector, "schedulingGates": gates}});
        let stored = self.client.of::<PodView>(&pod.namespace).strategic_patch(&pod.name, &patch).await?;
        self.gate_removals.record(TOPOLOGY_GATE, &stored);
        Ok(())
    }

    /// With the condition and the event that Kueue gives such a pod.
    async fn fail(&self, pod: &ObjectId, if_pending: Option<&Name>) -> Result<(), ApiError> {
        if let Some(name) = if_pending {
            let workload = self.client.of::<Workload>(&pod.namespace).get::<Workload>(name).await?;
            if workload.is_none_or(|it| it.status.admission.is_some() || it.is_evicted() || it.is_finished()) {
                return Ok(());
            }
        }
        let pods = self.client.of::<PodView>(&pod.namespace);
        let is_waiting = |found: &PodView| {
            ObjectId::of(&found.metadata) == *pod && found.spec.node_name.is_none() && !found.is_terminal()
        };
        let Some(found) = pods.get::<PodView>(&pod.name).await?.filter(is_waiting) else { return Ok(()) };
        let message = "Its Workload has no place for it on the nodes that it selects";
        let condition = json!({
            "type": "TerminatedByKueue",
            "status": "True",
            "reason": "UnschedulableOnAssignedNode",
            "message": message,
            "lastTransitionTime": whole_seconds(run::now()),
        });
        // The version keeps this from a pod that has been bound since.
        let metadata = json!({"resourceVersion": found.metadata.resource_version});
        let patch = json!({"metadata": metadata, "status": {"phase": "Failed", "conditions": [condition]}});
        pods.strategic_patch_status(&pod.name, &patch).await?;
        self.events.normal::<PodView>(pod, "PodTerminatedByKueue", message.into());
        Ok(())
    }

    async fn verify(&self, pod: &ObjectId) -> Result<(), ApiError> {
        let read_at = self.placement.0.clock.now();
        let found = self.client.of::<PodView>(&pod.namespace).get::<PodView>(&pod.name).await?;
        let is_same = |found: &PodView| ObjectId::of(&found.metadata) == *pod;
        if let Some(bound) = found.as_ref().filter(|found| is_same(found) && found.spec.node_name.is_some()) {
            // A reservation from the last leader may be for a pod whose end the informer has shown already.
            if bound.is_terminal() {
                self.placement.edit(|core, _| core.remove_pod(&pod.uid));
            }
            return Ok(());
        }
        if let Some(unbound) = found.as_ref().filter(|found| is_same(found))
            && !self.placement.is_shadow()
        {
            own_binding::invalidate_sent_bindings(&self.client, unbound).await?;
        }
        let Some(created) = self.placement.edit(|core, _| {
            core.found_unbound(&pod.uid, read_at);
            core.pod_being_created(&pod.uid)
        }) else {
            return Ok(());
        };
        // Either another pod has the name, or the check that follows the webhooks has no room for this one.
        if found.is_some() || resource_quota::denies(&self.client, &created).await {
            self.placement.edit(|core, _| core.creation_failed(&pod.uid));
        }
        Ok(())
    }

    /// All evictions have a dry run first, so that no pod goes in vain because a later eviction is refused.
    async fn preempt(&self, victims: &[ObjectId], preemptor: &ObjectId, node: &Name) {
        for dry_run in [true, false] {
            for victim in victims {
                // The preemptor may have been bound or deleted since the victims were chosen.
                if !self.placement.0.core.lock().is_preempting(&preemptor.uid, node) {
                    return;
                }
                if let Err(error) = self.evict(victim, dry_run).await {
                    tracing::warn!(%victim, %preemptor, %error, "cannot evict a pod to make room");
                    let message = format!("An eviction on {node} was refused, so berth tries again later");
                    return self.events.warning::<PodView>(preemptor, "FailedPreemption", message);
                }
                if !dry_run {
                    let who =
                        if victim.namespace == preemptor.namespace { &preemptor.name } else { "of another namespace" };
                    let message =
                        format!("Preempted on {node} for a pod with a higher priority ({who}), which needs its room");
                    self.placement.0.history.log(PodDecision {
                        decision: "preemption",
                        pod: victim.clone(),
                        workload: None,
                        node: node.clone(),
                        reason: "RoomOnNode",
                        other: Some(preemptor.clone()),
                        message: message.clone(),
                    });
                    self.events.normal::<PodView>(victim, "Preempted", message);
                    self.placement.0.metrics.preemptions.inc();
                }
            }
        }
    }

    /// Uses the Eviction API, which honours PodDisruptionBudgets. A pod that is gone already counts as evicted.
    async fn evict(&self, pod: &ObjectId, dry_run: bool) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": pod.uid}, "dryRun": dry_run.then_some(["All"])});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
        match self.client.of::<PodView>(&pod.namespace).create_subresource("eviction", &pod.name, &eviction).await {
            Err(error) if !error.is_outdated() => Err(error),
            _ => Ok(()),
        }
    }

    async fn report_audit(&self, pod: &ObjectId, node: &Name, result: AuditResult) {
        self.placement.0.metrics.count_audit(&result);
        match result {
            AuditResult::Confirmed => {}
            AuditResult::Rejected { cause, reason } => {
                tracing::warn!(%pod, %node, %reason, cause = cause.as_str(), "the kubelet rejected a pod");
            }
            AuditResult::Miss { what, snapshot, .. } => {
                tracing::error!(%pod, %node, what, snapshot, "wrong prediction");
                let mut message = format!("On {node}, {what}. This is a fault in berth");
                if let Some(snapshot) = snapshot {
                    let place = match self.store_snapshot(node, snapshot).await {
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
    async fn store_snapshot(&self, node: &str, snapshot: String) -> Result<String, ApiError> {
        let name = format!("miss.{}", node[..node.floor_char_boundary(240)].trim_end_matches(['.', '-']));
        let object = json!({"metadata": {"name": name}, "data": {"snapshot.jsonl": snapshot + "\n"}});
        let config_maps = self.client.of::<ConfigMap>(&self.namespace);
        match config_maps.patch(&name, &object).await {
            Err(error) if error.is_outdated() => config_maps.create(object).await?,
            patched => patched?,
        };
        Ok(name)
    }
}

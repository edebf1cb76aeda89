//! Evicts pods through the API that honours PodDisruptionBudgets.

use kube::api::PostParams;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::timeout;

use super::actions::ActionExecutor;
use crate::api::pod::PodView;
use crate::k8s::client::TIMEOUT;
use crate::model::{Name, ObjectId};

impl ActionExecutor {
    pub(super) async fn evict_for_replacement(&self, pod: &ObjectId) {
        match self.evict(pod, false).await {
            Ok(()) => {
                let message = "Evicted, as its job's pods have a new place and this one could not follow".into();
                self.events.normal::<PodView>(pod, "Displaced", message);
            }
            Err(error) => tracing::warn!(%pod, error, "cannot evict a pod whose topology domain is gone"),
        }
    }

    /// Every eviction is rehearsed first, so that nobody goes in vain because a later one is refused.
    pub(super) async fn preempt(&self, victims: &[ObjectId], preemptor: &ObjectId, node: &Name) {
        let rehearsed: Vec<_> =
            [true, false].map(|dry_run| victims.iter().map(move |it| (it, dry_run))).into_iter().flatten().collect();
        for (victim, dry_run) in rehearsed {
            if let Err(error) = self.evict(victim, dry_run).await {
                tracing::warn!(%victim, %preemptor, error, "cannot evict a pod to make room");
                let message = format!("An eviction on {node} was refused, so berth tries again later");
                return self.events.warning::<PodView>(preemptor, "FailedPreemption", message);
            }
            if !dry_run {
                let who =
                    if victim.namespace == preemptor.namespace { &preemptor.name } else { "of another namespace" };
                let message =
                    format!("Preempted on {node} for a pod with a higher priority ({who}), which needs its room");
                self.events.normal::<PodView>(victim, "Preempted", message);
                self.placement.0.metrics.count_preemption();
            }
        }
    }

    /// A pod that is gone already counts as evicted.
    async fn evict(&self, pod: &ObjectId, dry_run: bool) -> Result<(), String> {
        let options = json!({"preconditions": {"uid": pod.uid}, "dryRun": dry_run.then_some(["All"])});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
        let (pods, params) = (self.pods(pod), PostParams::default());
        match timeout(TIMEOUT, pods.create_subresource::<_, IgnoredAny>("eviction", &pod.name, &params, &eviction))
            .await
        {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Ok(()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the API server kept refusing or did not answer".into()),
        }
    }
}

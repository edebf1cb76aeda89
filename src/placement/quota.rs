//! Where quota meets the rest of placement: the last word on a Binding or a resize, and the exchange with queueing.

use std::sync::Arc;

use super::node_info::NodeInfo;
use super::{BindDecision, BindPod, BindRequest, MonotonicTime, PlacementAction, PlacementCore, dra};
use crate::api::kueue::ClusterQueue;
use crate::model::charge::{AccountKey, ChargeDelta, QuotaReply};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::{Name, NamespacedName, ObjectId};

/// After an upgrade, every queued pod needs its record.
const RECORDS_PER_POLL: usize = 256;

impl PlacementCore {
    pub fn set_cluster_queue(&mut self, name: &Name, queue: Option<&ClusterQueue>) {
        self.cluster.admitted.charges.set_cluster_queue(name, queue);
        self.cluster.admitted.mark_changed();
    }

    pub fn set_local_queue(&mut self, key: NamespacedName, cluster_queue: Option<Name>) {
        self.cluster.admitted.charges.set_local_queue(key, cluster_queue);
        self.cluster.admitted.mark_changed();
    }

    /// Whether queueing should call [`Self::take_charges`] soon.
    pub fn has_charges_to_take(&self) -> bool {
        self.cluster.admitted.charges.has_news() || self.cluster.has_new_catalog
    }

    /// Starts queueing's turn to spend free quota, which [`Self::apply_quota_reply`] ends. The pods must have been
    /// listed, and the Workloads here must be at least as new as queueing's.
    pub fn take_charges(&mut self, now: MonotonicTime) -> ChargeDelta {
        let admitted = &mut self.cluster.admitted;
        admitted.charge_pods_seen_early();
        admitted.advance_to(now);
        admitted.charges.take_delta()
    }

    /// Returns whether there is anything new for held requests or for [`Self::poll`].
    pub fn apply_quota_reply(&mut self, reply: QuotaReply) -> bool {
        let victims: Vec<_> = reply.preempted.iter().flat_map(|key| self.running_pods_of(key)).collect();
        self.actions.extend(victims.into_iter().map(PlacementAction::DeleteLeftover));
        let is_news = self.cluster.admitted.charges.set_free_quota(reply.free);
        if is_news {
            self.cluster.admitted.mark_changed();
        }
        is_news || !reply.preempted.is_empty()
    }

    /// The leftover pods of an account that are not being deleted.
    pub fn running_pods_of(&self, key: &AccountKey) -> Vec<ObjectId> {
        self.cluster
            .admitted
            .charges
            .leftover_pods(key)
            .into_iter()
            .filter(|pod| !pod.deleting)
            .map(|pod| pod.id.clone())
            .collect()
    }

    /// The annotation that records where a pod is charged whose Binding has been allowed.
    pub fn charge_annotation(&self, pod: &BindPod) -> Option<String> {
        let pod = self.cluster.pods.resolve(pod)?;
        Some(self.cluster.admitted.charges.record_of(pod.uid())?.to_annotation(pod.uid()))
    }

    /// For the pods whose Binding did not carry their record.
    pub(super) fn record_charges(&mut self) {
        let cluster = &mut self.cluster;
        for _ in 0..RECORDS_PER_POLL {
            let Some((pod, record)) = cluster.admitted.charges.pop_unrecorded() else { break };
            // A pod that is still being created comes up again when the informer shows it.
            if !cluster.settings.shadow && cluster.pods.is_unchanged(pod) {
                self.actions.push(PlacementAction::RecordCharge(pod.id.clone(), record.to_annotation(pod.uid())));
            }
        }
    }

    /// Whether the extender passes the pod on every node. Priority exempts a pod from every check but that of quota.
    pub(super) fn passes_everywhere(&self, pod: &PodInfo) -> bool {
        let settings = &self.cluster.settings;
        settings.skips_extender(pod) && (settings.shadow || self.check_critical_pod(pod, None).is_ok())
    }

    /// The part of the filter that is about quota: the amounts, and the flavors that they are held in.
    fn check_critical_pod(&self, pod: &PodInfo, node: Option<&Name>) -> Result<(), PlacementReason> {
        let cluster = &self.cluster;
        if cluster.settings.exempts_from_quota(pod) || !cluster.admitted.concerns_quota(pod) || self.is_ordinary(pod) {
            return Ok(());
        }
        if let Some(unreadable @ PlacementReason::UnreadablePod { .. }) = pod.unplaceable.as_deref() {
            return Err(unreadable.clone());
        }
        let facts = node.and_then(|name| cluster.nodes.get(name)).and_then(NodeInfo::facts);
        for name in cluster.admitted.check_quota(pod)? {
            let flavor = cluster.flavors.get(name).zip(facts);
            if let Some((key, value)) = flavor.and_then(|(flavor, node)| flavor.labels.first_missing_from(&node.labels))
            {
                let (flavor, key, value) = (name.clone(), key.clone(), value.clone());
                return Err(PlacementReason::FlavorLabel { flavor, key, value });
            }
        }
        Ok(())
    }

    /// What the filter does not settle: the quota of a critical pod, and that free quota is still free.
    pub(super) fn decide_quota(&mut self, request: &BindRequest, pod: &Arc<PodInfo>) -> Option<BindDecision> {
        let settings = &self.cluster.settings;
        if request.observe_only || settings.shadow || settings.exempts_from_quota(pod) {
            return None;
        }
        if let Err(reason) = dra::check_reserved(self.dra(), pod)
            && settings.charges(pod)
            && (self.cluster.admitted.workload_of(pod).is_some() || self.cluster.admitted.demand_of(pod).is_some())
        {
            let decision = if reason.is_transient() { BindDecision::Hold } else { BindDecision::Refuse };
            return Some(decision(reason.into()));
        }
        if pod.critical
            && let Err(reason) = self.check_critical_pod(pod, Some(&request.node))
        {
            let decision = if reason.is_transient() { BindDecision::Hold } else { BindDecision::Refuse };
            return Some(decision(reason.into()));
        }
        let admitted = &self.cluster.admitted;
        let queue = admitted.charges.unconfirmed_queue(&admitted.demand_of(pod)?)?.clone();
        let passes_filter = admitted.check_quota(pod).is_ok();
        passes_filter.then(|| self.hold_for_free_quota(queue))
    }

    fn hold_for_free_quota(&mut self, queue: Name) -> BindDecision {
        self.cluster.admitted.charges.ask_for_free_quota(&queue);
        BindDecision::Hold(PlacementReason::QuotaPending { queue }.into())
    }

    /// Decides an in-place resize, given the pod with its new spec and no status. Growth is charged before this returns.
    pub fn decide_resize(&mut self, resized: &PodInfo, dry_run: bool, now: MonotonicTime) -> BindDecision {
        let (charges, shadow) = (&self.cluster.admitted.charges, self.cluster.settings.shadow);
        let mut decision = BindDecision::Allow(None);
        if let Some(demand) = charges.demand_of_resize(resized) {
            let unreadable =
                resized.unplaceable.as_deref().filter(|it| matches!(it, PlacementReason::UnreadablePod { .. }));
            match (unreadable.cloned().or_else(|| charges.check(&demand).err()), charges.unconfirmed_queue(&demand)) {
                (Some(reason), _) if shadow => decision = BindDecision::ShadowAllow(reason.into()),
                (Some(reason), _) => return BindDecision::Refuse(reason.into()),
                (None, Some(queue)) => return self.hold_for_free_quota(queue.clone()),
                (None, None) => {}
            }
        }
        // Also for a pod that is not charged yet, whose Binding may overtake the informer.
        if !dry_run {
            let deadline = now + self.cluster.settings.bind_deadline;
            self.cluster.admitted.charges.expect_resize(resized.uid(), &resized.facts.shape.total, deadline);
        }
        decision
    }
}

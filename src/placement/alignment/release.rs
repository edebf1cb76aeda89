//! Clears the allocations of pods that berth has refused.
//!
//! After a failed Binding the scheduler leaves a claim allocated. That keeps its devices from other pods, and ties its pod
//! to a node that has just been refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::dra::{ClaimInfo, DraCache};
use crate::model::pod_info::PodInfo;
use crate::model::{NamespacedName, Uid};
use crate::placement::{BindRequest, MonotonicTime, PlacementAction, PlacementCore};

/// How long after a refusal the watch may show a claim that was left allocated.
const WATCH_TIME: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct RefusedPods(BTreeMap<Uid, RefusedPod>);

#[derive(Clone)]
struct RefusedPod {
    /// Kept here, since a claim that the pod names outlives it.
    pod: Arc<PodInfo>,
    until: MonotonicTime,
    /// How many of its claims were allocated at the last look.
    allocated: usize,
    /// The claims for which a write was last sent, and when.
    releasing: Option<(Vec<Arc<ClaimInfo>>, MonotonicTime)>,
}

impl RefusedPods {
    pub fn add(&mut self, pod: &Arc<PodInfo>, now: MonotonicTime) {
        if pod.claim_names().next().is_some() {
            let new = || RefusedPod { pod: pod.clone(), until: now, allocated: 0, releasing: None };
            let refused = self.0.entry(pod.uid().clone()).or_insert_with(new);
            (refused.pod, refused.until) = (pod.clone(), now + WATCH_TIME);
        }
    }

    /// Whether a write has been sent for a claim that was still reserved for the pod.
    pub fn has_lost_reservation(&self, pod: &PodInfo) -> bool {
        let releasing = self.0.get(pod.uid()).and_then(|refused| refused.releasing.as_ref());
        releasing.is_some_and(|(claims, _)| claims.iter().any(|sent| !sent.reserved_for.is_empty()))
    }

    /// Whether a write may yet clear a claim that is reserved for the pod, which must then not be bound.
    pub fn is_being_released(&self, dra: &DraCache, pod: &PodInfo) -> bool {
        let releasing = self.0.get(pod.uid()).and_then(|refused| refused.releasing.as_ref());
        releasing.into_iter().flat_map(|(claims, _)| claims).any(|sent| {
            let current = dra.claim(&sent.id.namespace, &sent.id.name);
            !sent.reserved_for.is_empty() && current.is_some_and(|current| current.version == sent.version)
        })
    }
}

impl PlacementCore {
    /// For every Binding that the gate refuses, whatever the reason.
    pub fn note_refused_binding(&mut self, request: &BindRequest, now: MonotonicTime) {
        if let Some(pod) = self.cluster.pods.resolve(&request.pod).filter(|pod| !request.dry_run && pod.node.is_none())
        {
            self.cluster.nodes.unexpect(pod.uid());
            self.cluster.alignment.refused.add(&pod, now);
        }
    }

    /// For a pod that the extender has refused on every node.
    pub(in crate::placement) fn note_unschedulable_claims(&mut self, pod: &Arc<PodInfo>, now: MonotonicTime) {
        if !self.cluster.dra().allocated_claims(pod).is_empty() {
            self.cluster.alignment.refused.add(pod, now);
        }
    }

    /// For an unbound pod, whose status may tell of a refusal by another replica, or of a call that found berth down.
    pub(in crate::placement) fn note_refusal_in_status(&mut self, pod: &Arc<PodInfo>, now: MonotonicTime) {
        if pod.refused_by_webhook {
            self.cluster.alignment.refused.add(pod, now);
        }
    }

    /// A pod's status need not tell that its Binding failed while no berth was there.
    fn note_claims_of_earlier_attempts(&mut self, now: MonotonicTime) {
        if self.cluster.dra().catalog().check_listed().is_err()
            || std::mem::replace(&mut self.cluster.alignment.has_swept, true)
        {
            return;
        }
        let unbound = self.cluster.pods.unbound().filter(|pod| pod.has_claims() && !self.is_ordinary(pod));
        for pod in unbound.cloned().collect::<Vec<_>>() {
            self.note_unschedulable_claims(&pod, now);
        }
    }

    pub(super) fn release_claims(&mut self, now: MonotonicTime) {
        self.note_claims_of_earlier_attempts(now);
        let mut refused = std::mem::take(&mut self.cluster.alignment.refused.0);
        refused.retain(|_, refused| self.release_claims_of(refused, now));
        self.cluster.alignment.refused.0 = refused;
    }

    /// Returns whether the pod needs another look.
    fn release_claims_of(&mut self, refused: &mut RefusedPod, now: MonotonicTime) -> bool {
        let cluster = &self.cluster;
        let pod = cluster.pods.get(refused.pod.uid()).unwrap_or(&refused.pod).clone();
        if pod.node.is_some() {
            return false;
        }
        let mut claims = cluster.dra().allocated_claims(&pod);
        let waits = self.unschedulable.contains(&pod);
        if claims.len() < std::mem::replace(&mut refused.allocated, claims.len()) && waits {
            // The scheduler offered only the node that the claim was tied to.
            self.unschedulable.remove(&pod);
            self.actions.push(PlacementAction::Activate(pod.id.clone()));
        }
        // A scheduler that stopped before the Binding has left its reservation too.
        let is_stuck = waits && !self.is_ordinary(&pod);
        claims.retain(|claim| {
            claim.is_protected
                && claim.reserved_for.iter().all(|user| is_stuck && user == pod.uid())
                && !cluster.alignment.assumed.contains_key(&NamespacedName::from(&claim.id))
        });
        if claims.is_empty() {
            return now < refused.until;
        }
        refused.until = now + WATCH_TIME;
        let was_just_sent = refused.releasing.as_ref().is_some_and(|(sent, at)| {
            now < *at + RETRY_AFTER && sent.iter().map(|it| &it.version).eq(claims.iter().map(|it| &it.version))
        });
        // A Binding that was allowed may still land, and its pod then needs the allocation.
        if !was_just_sent && !cluster.pods.is_assigned(pod.uid()) {
            let versions = claims.iter().map(|claim| (claim.id.name.clone(), claim.version.clone())).collect();
            self.actions.push(PlacementAction::ReleaseClaims(pod.id.clone(), versions));
            refused.releasing = Some((claims, now));
        }
        true
    }
}

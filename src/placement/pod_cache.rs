//! The live pods, the nodes on which each is assumed or bound, and the reservations for Bindings in flight.
//!
//! A pod's `nodes` are exactly those that have it among their assigned pods. Each reservation is for one of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::admitted_workloads::AdmittedWorkloads;
use super::audit::{PredictedOutcome, audit_report};
use super::binding::BindReservation;
use super::binding_backoff::BindingBackoff;
use super::node_cache::{NodeCache, NodeIndex};
use super::node_info::AssignedPod;
use super::{BindPod, MonotonicTime, PlacementAction};
use crate::model::interner::Interner;
use crate::model::pod::PodFacts;
use crate::model::pod::rules::PodRules;
use crate::model::pod_info::{ControllerRef, PodInfo};
use crate::model::selector::Labels;
use crate::model::{Name, NamespacedName, Uid};

/// How soon an overdue reservation is verified again, if the read failed or showed the pod bound.
const VERIFY_INTERVAL: Duration = Duration::from_secs(5);
/// Between a Binding's denial and the read that ends its reservation, in case the denial was of an earlier Binding.
const DENIAL_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct PodCache {
    pods: HashMap<Uid, PodState>,
    /// Unbound pods by name, since a Binding need not carry a UID.
    unbound: HashMap<NamespacedName, Uid>,
    /// For Bindings that were allowed and have not been seen. An uncertain Binding can leave a pod with two.
    reservations: BTreeMap<(Uid, NodeIndex), BindReservation>,
    facts: Interner<PodFacts>,
    labels: Interner<Labels>,
    rules: Interner<PodRules>,
    owners: Interner<ControllerRef>,
}

#[derive(Clone)]
struct PodState {
    pod: Arc<PodInfo>,
    nodes: SmallVec<[NodeIndex; 1]>,
    /// False for a pod that only the binding webhook has seen, until the informer shows it.
    exists: bool,
    backoff: BindingBackoff,
}

impl PodCache {
    pub fn get(&self, uid: &Uid) -> Option<&Arc<PodInfo>> {
        self.pods.get(uid).map(|state| &state.pod)
    }

    /// Whether the pod is assumed or bound on any node.
    pub fn is_assigned(&self, uid: &Uid) -> bool {
        self.pods.get(uid).is_some_and(|state| !state.nodes.is_empty())
    }

    pub fn is_unchanged(&self, pod: &PodInfo) -> bool {
        self.pods.get(pod.uid()).is_some_and(|state| state.exists && *state.pod == *pod)
    }

    /// Finds a Binding's pod by name, since that is all that the API server is sure to go by.
    pub fn resolve(&self, target: &BindPod) -> Option<Arc<PodInfo>> {
        let id = match target {
            BindPod::New { pod, .. } | BindPod::Read(pod) => return Some(pod.clone()),
            BindPod::Existing(id) => id,
        };
        let uid = self.unbound.get(&NamespacedName::from(id)).filter(|uid| id.uid.is_empty() || id.uid == **uid)?;
        self.get(uid).cloned()
    }

    fn state_for(&mut self, pod: &Arc<PodInfo>) -> &mut PodState {
        self.pods.entry(pod.uid().clone()).or_insert_with(|| PodState {
            pod: pod.clone(),
            nodes: SmallVec::new(),
            exists: false,
            backoff: BindingBackoff::default(),
        })
    }

    /// Returns the pod as stored, and its previous version.
    pub fn update(
        &mut self,
        mut pod: PodInfo,
        nodes: &mut NodeCache,
        admitted: &mut AdmittedWorkloads,
    ) -> (Arc<PodInfo>, Option<Arc<PodInfo>>) {
        self.facts.intern(&mut pod.facts);
        self.labels.intern(&mut pod.labels);
        if let Some(rules) = &mut pod.rules {
            self.rules.intern(rules);
        }
        if let Some(owner) = &mut pod.owner {
            self.owners.intern(owner);
        }
        let pod = Arc::new(pod);
        let old = self.get(pod.uid()).cloned();
        if let Some(old) = &old {
            self.unindex(old, nodes);
        }
        let state = self.state_for(&pod);
        state.pod = pod.clone();
        state.exists = true;
        if pod.node.is_none() {
            for index in state.nodes.clone() {
                if let Some(assumed) = nodes.remove_pod(index, pod.uid()) {
                    admitted.set_placed(&assumed.pod, false);
                    self.assume(index, AssignedPod { pod: pod.clone(), ..assumed }, nodes, admitted);
                }
            }
            self.unbound.insert(NamespacedName::from(&pod.id), pod.uid().clone());
            if let Some(node) = pod.nominated_node.as_ref().filter(|_| !pod.deleting) {
                let index = nodes.index_for(node);
                nodes.nominate(index, &pod);
            }
        }
        (pod, old)
    }

    /// A pod binds once, so all its reservations end. Returns the predicted NUMA nodes if it had one on this node.
    pub fn confirm_bound(
        &mut self,
        pod: &Arc<PodInfo>,
        index: NodeIndex,
        nodes: &mut NodeCache,
        admitted: &mut AdmittedWorkloads,
        now: MonotonicTime,
    ) -> Option<String> {
        let was_reserved = self.reservations.contains_key(&(pod.uid().clone(), index));
        let assigned_to = self.state_for(pod).nodes.clone();
        let mut assigned = AssignedPod::new(pod, PredictedOutcome::Unchecked, now);
        if !assigned_to.contains(&index) {
            nodes.invalidate_predictions(index, &PredictedOutcome::Unchecked);
        }
        for other in assigned_to {
            if let Some(old) = self.forget(pod.uid(), other, nodes, admitted).filter(|_| other == index) {
                assigned = AssignedPod { pod: pod.clone(), ..old };
            }
        }
        if let Some(report) = nodes[index].report().filter(|_| !assigned.reported) {
            audit_report(&mut assigned, report);
        }
        let numa_nodes = assigned.predicted.numa_nodes().filter(|_| was_reserved);
        self.assume(index, assigned, nodes, admitted);
        numa_nodes
    }

    pub fn remove(
        &mut self,
        uid: &Uid,
        nodes: &mut NodeCache,
        admitted: &mut AdmittedWorkloads,
    ) -> Option<Arc<PodInfo>> {
        let state = self.pods.get(uid)?.clone();
        for index in state.nodes {
            self.forget(uid, index, nodes, admitted);
        }
        self.unindex(&state.pod, nodes);
        self.pods.remove(uid);
        Some(state.pod)
    }

    fn unindex(&mut self, pod: &PodInfo, nodes: &mut NodeCache) {
        let name = NamespacedName::from(&pod.id);
        if self.unbound.get(&name) == Some(pod.uid()) {
            self.unbound.remove(&name);
        }
        if let Some(index) = pod.nominated_node.as_ref().and_then(|node| nodes.index_of(node)) {
            nodes.remove_nomination(index, pod.uid());
        }
    }

    fn assume(
        &mut self,
        index: NodeIndex,
        assigned: AssignedPod,
        nodes: &mut NodeCache,
        admitted: &mut AdmittedWorkloads,
    ) {
        admitted.set_placed(&assigned.pod, true);
        let state = self.state_for(&assigned.pod);
        if !state.nodes.contains(&index) {
            state.nodes.push(index);
        }
        nodes.add_pod(index, assigned);
    }

    fn forget(
        &mut self,
        uid: &Uid,
        index: NodeIndex,
        nodes: &mut NodeCache,
        admitted: &mut AdmittedWorkloads,
    ) -> Option<AssignedPod> {
        self.reservations.remove(&(uid.clone(), index));
        let assigned = nodes.remove_pod(index, uid)?;
        let state = self.pods.get_mut(uid)?;
        state.nodes.retain(|other| *other != index);
        if state.nodes.is_empty() {
            admitted.set_placed(&assigned.pod, false);
            admitted.mark_changed();
            state.backoff.reservations_ended();
            if !state.exists {
                self.pods.remove(uid);
            }
        }
        Some(assigned)
    }

    /// Assumes a pod whose Binding was allowed.
    pub fn reserve(
        &mut self,
        index: NodeIndex,
        assigned: AssignedPod,
        reservation: BindReservation,
        nodes: &mut NodeCache,
        admitted: &mut AdmittedWorkloads,
    ) {
        self.reservations.insert((assigned.pod.uid().clone(), index), reservation);
        match (&assigned.predicted, self.pods.get_mut(assigned.pod.uid())) {
            (PredictedOutcome::Passed { prediction: Some(_), .. }, Some(state)) => {
                state.backoff.allowed(assigned.since);
            }
            (PredictedOutcome::Passed { .. }, _) => {}
            (not_passed, _) => nodes.invalidate_predictions(index, not_passed),
        }
        self.assume(index, assigned, nodes, admitted);
    }

    pub fn has_reservations(&self) -> bool {
        !self.reservations.is_empty()
    }

    pub fn reservations(&self) -> impl Iterator<Item = (&PodInfo, NodeIndex, &BindReservation)> {
        self.reservations
            .iter()
            .filter_map(|((uid, index), reservation)| Some((&**self.get(uid)?, *index, reservation)))
    }

    /// In no particular order.
    pub fn unbound(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.unbound.values().filter_map(|uid| self.get(uid))
    }

    pub fn reservations_by(&self, creator: &Name) -> usize {
        self.reservations.values().filter(|reservation| reservation.creator.as_ref() == Some(creator)).count()
    }

    pub fn verify_overdue_reservations(&mut self, now: MonotonicTime, actions: &mut Vec<PlacementAction>) {
        for ((uid, _), reservation) in &mut self.reservations {
            if reservation.verify_at <= now {
                reservation.verify_at = now + VERIFY_INTERVAL;
                actions.extend(self.pods.get(uid).map(|state| PlacementAction::Verify(state.pod.id.clone())));
            }
        }
    }

    pub fn end_due_reservations(
        &mut self,
        uid: &Uid,
        due_by: MonotonicTime,
        nodes: &mut NodeCache,
        admitted: &mut AdmittedWorkloads,
    ) {
        for index in self.pods.get(uid).map(|state| state.nodes.clone()).unwrap_or_default() {
            if self.reservations.get(&(uid.clone(), index)).is_some_and(|reservation| reservation.deadline <= due_by) {
                self.forget(uid, index, nodes, admitted);
            }
        }
    }

    pub fn being_created(&self, uid: &Uid) -> Option<&Arc<PodInfo>> {
        self.pods.get(uid).filter(|state| !state.exists && state.pod.node.is_some()).map(|state| &state.pod)
    }

    /// Brings the deadlines of an unbound pod's reservations forward, if its new version shows that they are in vain.
    pub fn note_failed_binding(&mut self, pod: &PodInfo, old: Option<&PodInfo>, nodes: &NodeCache, now: MonotonicTime) {
        let Some(state) = self.pods.get_mut(pod.uid()) else { return };
        let was_denied = pod.binding_denied && old.is_some_and(|old| !old.binding_denied);
        if was_denied {
            state.backoff.denied();
        }
        for index in &state.nodes {
            let is_only_attempt = |assigned: &AssignedPod| state.backoff.is_first_attempt(assigned.since);
            let has_failed = was_denied
                && state.nodes.len() == 1
                && nodes[*index].assigned_pod(pod.uid()).is_some_and(is_only_attempt);
            // The API server binds no pod that is being deleted.
            if let Some(reservation) = self.reservations.get_mut(&(pod.uid().clone(), *index))
                && (has_failed || pod.deleting)
            {
                reservation.deadline = reservation.deadline.min(now + DENIAL_DELAY);
                reservation.verify_at = reservation.verify_at.min(reservation.deadline);
            }
        }
    }

    pub fn back_off_if_failing(&mut self, uid: &Uid, bind_deadline: Duration, now: MonotonicTime) {
        if let Some(state) = self.pods.get_mut(uid) {
            state.backoff.attempt(bind_deadline, now);
        }
    }

    pub fn remaining_backoff(&self, uid: &Uid, now: MonotonicTime) -> Duration {
        self.pods.get(uid).map_or(Duration::ZERO, |state| state.backoff.remaining(now))
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }
}

//! The commit point: the last check of a Binding, and the reservation that covers it until the kubelet has spoken.

use std::sync::Arc;
use std::time::Duration;

use super::audit::{PredictedOutcome, PredictionInput};
use super::extender::ADVICE_LIFETIME;
use super::node_fit::NumaAssignment;
use super::node_info::{AssignedPod, Expectation};
use super::{BindReservation, MonotonicTime, NodeIndex, PlacementAction, PlacementCore};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::{Name, ObjectId, Reason};

/// Open reservations for pods that one user creates with a nodeName. Each normally lasts milliseconds.
const MAX_DIRECT_PODS: usize = 64;
/// How soon an overdue reservation is checked again, if the read failed or showed the pod bound.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a pod whose Bindings keep failing sits out, in bind deadlines. The first lets its reservations end.
const BACKOFF_DEADLINES: u32 = 5;

pub struct BindRequest {
    pub pod: BindPod,
    pub node: Name,
    pub dry_run: bool,
    /// The API server goes ahead whatever we say.
    pub observe_only: bool,
}

pub enum BindPod {
    /// A Binding, whose UID may be empty.
    Existing(ObjectId),
    /// A pod that is being created with a nodeName.
    New { pod: Arc<PodInfo>, creator: Name },
}

impl BindPod {
    pub fn id(&self) -> &ObjectId {
        match self {
            Self::Existing(id) => id,
            Self::New { pod, .. } => &pod.id,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum BindDecision {
    /// With the predicted NUMA nodes, for a pod that pins.
    Allow(Option<String>),
    /// Ask again after the next change, and call [`PlacementCore::cancel_hold`] when giving up.
    Hold(Reason),
    Refuse(Reason),
    /// Shadow mode allows what would have been held or refused.
    ShadowAllow(Reason),
}

impl PlacementCore {
    pub fn decide_binding(&mut self, request: &BindRequest, now: MonotonicTime) -> BindDecision {
        let pod = match self.applicant(request) {
            Ok(pod) => pod,
            // The watch will count it once it is bound.
            Err(_) if self.settings.shadow || self.settings.is_exempt(request) => return BindDecision::Allow(None),
            Err(id) => {
                return BindDecision::Hold(
                    PlacementReason::NotSeen { kind: "unbound Pod", name: id.name.clone() }.into(),
                );
            }
        };
        let index = self.index_for(&request.node);
        self.bench_if_failing(pod.uid(), now);
        self.refresh_gangs(now);
        let (decision, predicted) = if request.observe_only || self.settings.exempts(&pod) {
            (BindDecision::Allow(None), Some(PredictedOutcome::Unchecked))
        } else {
            self.evaluate_binding(request, &pod, index, now)
        };
        if request.dry_run {
            return decision;
        }
        let place_in_line = self.expected.get(pod.uid()).is_some_and(|(expected, _)| *expected == index);
        match (&decision, predicted) {
            (_, Some(predicted)) => self.reserve(request, pod, index, predicted, now),
            (BindDecision::Hold(Reason::Placement(PlacementReason::InFlight { .. })), _) => {
                self.undecided.take_if(|(uid, _)| uid == pod.uid());
                self.expect(&pod, index, Expectation::BindingHeld, now + ADVICE_LIFETIME);
            }
            // It waits for something of its own, so it must not block those behind it.
            (BindDecision::Hold(_), _) if place_in_line => {
                self.undecided.take_if(|(uid, _)| uid == pod.uid());
                self.expect(&pod, index, Expectation::PassedFilter, now + ADVICE_LIFETIME);
            }
            _ => self.forget_filter_result(&pod),
        }
        decision
    }

    /// Ends a hold that ran out of time, or whose caller has left.
    pub fn cancel_hold(&mut self, request: &BindRequest) {
        if let Some(pod) = self.applicant(request).ok().filter(|_| !request.dry_run) {
            self.unexpect(pod.uid());
        }
    }

    /// A read that began at `asked_at` showed the pod unbound or gone, which ends the reservations due by then.
    pub fn found_unbound(&mut self, uid: &Name, asked_at: MonotonicTime) {
        let own = self.reservations.range((uid.clone(), 0)..=(uid.clone(), NodeIndex::MAX));
        let due: Vec<NodeIndex> = own.filter(|(_, it)| it.deadline <= asked_at).map(|((_, index), _)| *index).collect();
        for index in due {
            self.forget_pod(uid, index);
        }
    }

    pub(super) fn verify_overdue(&mut self, now: MonotonicTime) {
        for ((uid, _), reservation) in self.reservations.iter_mut().filter(|(_, it)| it.check_at <= now) {
            reservation.check_at = now + CHECK_INTERVAL;
            self.effects.extend(self.pods.get(uid).map(|tracked| PlacementAction::Verify(tracked.pod.id.clone())));
        }
    }

    /// Each retry renews a reservation, so a pod whose Bindings something else denies would block a node for good.
    fn bench_if_failing(&mut self, uid: &Name, now: MonotonicTime) {
        let deadline = self.settings.bind_deadline;
        if let Some(tracked) = self.pods.get_mut(uid)
            && tracked.allowed_since.take_if(|since| now > *since + deadline).is_some()
        {
            tracked.backoff_until = now + deadline * BACKOFF_DEADLINES;
        }
    }

    /// By name, since that is all that the API server is sure to go by.
    fn applicant<'a>(&self, request: &'a BindRequest) -> Result<Arc<PodInfo>, &'a ObjectId> {
        let id = match &request.pod {
            BindPod::New { pod, .. } => return Ok(pod.clone()),
            BindPod::Existing(id) => id,
        };
        let uid = self.unbound.get(&(id.namespace.clone(), id.name.clone()));
        let tracked = uid.filter(|uid| id.uid.is_empty() || id.uid == **uid).and_then(|uid| self.pods.get(uid));
        tracked.map(|tracked| tracked.pod.clone()).ok_or(id)
    }

    /// The forecast is there if the pod goes ahead.
    fn evaluate_binding(
        &self,
        request: &BindRequest,
        pod: &PodInfo,
        index: NodeIndex,
        now: MonotonicTime,
    ) -> (BindDecision, Option<PredictedOutcome>) {
        match self.check(request, pod, index, now) {
            Ok(pinning) => {
                let predicted = self.forecast(index, pinning);
                (BindDecision::Allow(predicted.numa_nodes()), Some(predicted))
            }
            Err(reason) if self.settings.shadow => {
                (BindDecision::ShadowAllow(reason), Some(PredictedOutcome::ShadowAllowed))
            }
            Err(Reason::Placement(reason)) if reason.is_transient() => (BindDecision::Hold(reason.into()), None),
            Err(reason) => (BindDecision::Refuse(reason), None),
        }
    }

    fn check(
        &self,
        request: &BindRequest,
        pod: &PodInfo,
        index: NodeIndex,
        now: MonotonicTime,
    ) -> Result<Option<NumaAssignment>, Reason> {
        if let BindPod::New { creator, .. } = &request.pod
            && self.reservations.values().filter(|it| it.creator.as_ref() == Some(creator)).count() >= MAX_DIRECT_PODS
        {
            return Err(PlacementReason::TooManyDirectPods { limit: MAX_DIRECT_PODS }.into());
        }
        if let Some(tracked) = self.pods.get(pod.uid()).filter(|tracked| now < tracked.backoff_until) {
            return Err(PlacementReason::BindingsFail { seconds: (tracked.backoff_until - now).as_secs() }.into());
        }
        self.pre_filter(pod)?.filter(&self.nodes[index], pod, self.context(now, None))
    }

    fn forecast(&self, index: NodeIndex, pinning: Option<NumaAssignment>) -> PredictedOutcome {
        let node = &self.nodes[index];
        let prediction = pinning.as_ref().and_then(|_| {
            Some(Box::new(PredictionInput {
                report: node.reported.as_ref()?.report.clone(),
                kubelet: node.model()?.clone(),
                allocatable: node.facts()?.allocatable.clone(),
            }))
        });
        PredictedOutcome::Passed {
            numa_nodes: pinning.map(|pinning| pinning.numa_nodes).unwrap_or_default(),
            prediction,
        }
    }

    fn reserve(
        &mut self,
        request: &BindRequest,
        pod: Arc<PodInfo>,
        index: NodeIndex,
        predicted: PredictedOutcome,
        now: MonotonicTime,
    ) {
        self.forget_filter_result(&pod);
        let creator = match &request.pod {
            BindPod::New { creator, .. } => Some(creator.clone()),
            BindPod::Existing(_) => None,
        };
        let deadline = now + self.settings.bind_deadline;
        self.reservations.insert((pod.uid().clone(), index), BindReservation { deadline, check_at: deadline, creator });
        match (&predicted, self.pods.get_mut(pod.uid())) {
            (PredictedOutcome::Passed { prediction: Some(_), .. }, Some(tracked)) => {
                _ = tracked.allowed_since.get_or_insert(now)
            }
            (PredictedOutcome::Passed { .. }, _) => {}
            (PredictedOutcome::ShadowAllowed, _) => {
                self.nodes[index].invalidate_predictions(|| PredictedOutcome::ShadowAllowed)
            }
            (PredictedOutcome::Unchecked, _) => {
                self.nodes[index].invalidate_predictions(|| PredictedOutcome::Unchecked)
            }
        }
        self.assume_pod(index, AssignedPod { pod, since: now, reported: false, predicted });
    }
}

//! The filter's NUMA check: whether a kubelet admits a pod, given every pod that is on its way in or out.

use std::borrow::Cow;
use std::time::Duration;

use super::alignment::{self, PodClaims};
use super::filter::FilterContext;
use super::node_info::{Expectation, NodeInfo, ReportedKubelet};
use super::{batch, terminating_pods};
use crate::api::pod::is_extended_resource;
use crate::kubelet::{AdmitResult, Kubelet, NumaAssignment, PodAllocation, might_pin, predict_aligned};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::{Reason, Uid};

/// More pods ahead would outlast the binding webhook's hold, and a refusal there costs more than one by the extender.
const MAX_PODS_AHEAD: usize = 12;
/// The same for a pod that the kubelet is steered for, which takes about three times as long.
const MAX_PODS_AHEAD_OF_STEERED: usize = 4;
/// The extender passes no more pods to a kubelet that has taken this long over one.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct NumaFit<'a> {
    pub node: &'a NodeInfo,
    pub pod: &'a PodInfo,
    pub context: FilterContext<'a>,
    pub claims: Option<&'a PodClaims>,
    /// The NUMA node to which the kubelet is steered for this pod, and for those ahead of it.
    pub anchors: &'a [(Uid, u32)],
}

impl<'a> NumaFit<'a> {
    /// Nodes with the same equivalence hash and no pod in flight give the same result.
    pub fn check(self) -> Result<Option<NumaAssignment>, Reason> {
        if let Some(claims) = self.claims.filter(|_| self.pod.wants_one_numa_node) {
            return alignment::fit::check(self, claims);
        }
        let Some(kubelet) = self.pinning_kubelet()? else {
            return check_unpinned(self.node, self.pod).map(|()| None);
        };
        self.check_in_flight().or_else(|reason| batch::may_join(self, kubelet).then_some(()).ok_or(reason))?;
        let assignment = terminating_pods::predict_for_every_release(self, kubelet)?;
        self.check_nominated_pods(kubelet, &assignment.allocation)?;
        Ok(Some(assignment))
    }

    /// The model, if the kubelet would pin the pod. Where that cannot be known, an error: berth never guesses.
    pub fn pinning_kubelet(self) -> Result<Option<&'a Kubelet>, Reason> {
        let Self { node, pod, context, .. } = self;
        let shape = &pod.facts.shape;
        if let Some(kubelet) = node.model().filter(|_| node.report_is_current) {
            kubelet.check_settings(shape)?;
        }
        if !pod.pinnable {
            return Ok(None);
        }
        let Some(ReportedKubelet { report, model, .. }) = &node.reported else {
            return node.missing_report(context.settings).map_or(Ok(None), |reason| Err(reason.into()));
        };
        let problem =
            report.first_read_problem().map(|first| PlacementReason::ReportProblem { message: first.message.clone() });
        if !node.report_is_current {
            return Err(problem.unwrap_or(PlacementReason::StaleReport).into());
        }
        let doubt = match (node.heartbeat_timeout(context.settings, context.now).or(problem), model) {
            (Some(doubt), _) => doubt.into(),
            (.., Err(unmodelled)) => unmodelled.clone().into(),
            (.., Ok(kubelet)) if !kubelet.pins(shape) => return Ok(None),
            _ if context.now < context.takeover_ends => {
                PlacementReason::Takeover { seconds: (context.takeover_ends - context.now).as_secs() + 1 }.into()
            }
            (.., Ok(kubelet)) => return Ok(Some(kubelet)),
        };
        // A doubtful report may also lack a device plugin that has come since.
        let wants_devices = shape.total.iter().any(|(name, amount)| is_extended_resource(name) && !amount.is_zero());
        if wants_devices || might_pin(report, shape) { Err(doubt) } else { Ok(None) }
    }

    /// One pinning pod in flight at a time makes the kubelet's order of admission irrelevant. [`batch`] has the exception.
    pub fn check_in_flight(self) -> Result<(), PlacementReason> {
        let Self { node, pod, context, .. } = self;
        let mut arriving = node.in_flight.arriving.iter().filter(|(_, other)| other.uid() != pod.uid());
        let mut pods = arriving.clone().count() + node.in_flight.unknown_arrivals;
        let blocked = if context.min_expectation.is_some() {
            let stuck = arriving.next().is_some_and(|(since, _)| context.now.saturating_sub(*since) > STUCK_AFTER);
            // A PodGroup may need more pods than the limit on one node before the scheduler binds any.
            let counts = |other: &&PodInfo| other.pinnable && !other.shares_pod_group(pod);
            pods += node.expected_ahead(pod, context.min_expectation).filter(counts).count();
            stuck || node.in_flight.unknown_arrivals > 0 || pods >= self.max_pods_ahead()
        } else {
            if node.assigned_pod(pod.uid()).is_none() {
                pods += node.expected_ahead(pod, Some(Expectation::BindingHeld)).count();
            }
            pods > 0
        };
        let report_age_seconds = node.report_age(context.now).as_secs();
        if blocked { Err(PlacementReason::InFlight { pods, report_age_seconds }) } else { Ok(()) }
    }

    /// A steered pod that has been refused goes alone. On a slow node, pods that came back in a crowd would each reach the
    /// front with too little of their hold left, and none would ever be allowed.
    fn max_pods_ahead(self) -> usize {
        let Self { node, pod, .. } = self;
        let has_passed = || node.expected_pods.iter().any(|expected| expected.pod.uid() == pod.uid());
        match pod.facts.shape.has_anchor() && !has_passed() {
            true if pod.refused_before || pod.refused_by_webhook => 1,
            true => MAX_PODS_AHEAD_OF_STEERED,
            false => MAX_PODS_AHEAD,
        }
    }

    /// The kubelet once it has released these pods, and admitted the pods that are ahead of this one.
    pub fn projected_kubelet(self, kubelet: &'a Kubelet, released: &[&Uid]) -> Cow<'a, Kubelet> {
        let mut kubelet = Cow::Borrowed(kubelet);
        for uid in released {
            kubelet.to_mut().remove_pod(uid);
        }
        for other in self.pods_ahead() {
            admit_steered(&mut kubelet, other, self.anchor_of(other));
        }
        kubelet
    }

    pub fn pods_ahead(self) -> impl Iterator<Item = &'a PodInfo> {
        let Self { node, pod, context, .. } = self;
        let arriving = node.in_flight.arriving.iter().map(|(_, other)| &**other);
        arriving.filter(move |other| other.uid() != pod.uid()).chain(node.expected_ahead(pod, context.min_expectation))
    }

    /// What the [`Self::projected_kubelet`] would give the pod.
    pub fn predict_without(self, kubelet: &'a Kubelet, released: &[&Uid]) -> Result<NumaAssignment, Reason> {
        let kubelet = self.projected_kubelet(kubelet, released);
        match self.anchor_of(self.pod) {
            Some(numa_node) => predict(&kubelet.anchored(numa_node), self.pod),
            None => predict(&kubelet, self.pod),
        }
    }

    fn anchor_of(self, pod: &PodInfo) -> Option<u32> {
        self.anchors.iter().find(|(uid, _)| uid == pod.uid()).map(|(_, numa_node)| *numa_node)
    }

    /// A nominated pod that will fit once the terminating pods are gone must still fit beside this one.
    pub fn check_nominated_pods(self, kubelet: &'a Kubelet, allocation: &PodAllocation) -> Result<(), PlacementReason> {
        let mut nominated = self.node.nominated_ahead(self.pod, self.context.min_expectation).peekable();
        if nominated.peek().is_none() {
            return Ok(());
        }
        let mut without = self.projected_kubelet(kubelet, &[]);
        let mut with = without.clone();
        with.to_mut().add_pod(self.pod.uid().clone(), allocation);
        for uid in &self.node.in_flight.terminating {
            without.to_mut().remove_pod(uid);
            with.to_mut().remove_pod(uid);
        }
        if nominated.any(|other| admit(&mut without, other) && !admit(&mut with, other)) {
            return Err(PlacementReason::RoomNominated);
        }
        Ok(())
    }
}

/// For a pod that the kubelet does not pin.
pub(super) fn check_unpinned(node: &NodeInfo, pod: &PodInfo) -> Result<(), Reason> {
    let has_one = node.report().is_some_and(|report| report.numa_nodes.len() == 1);
    if pod.wants_one_numa_node && !has_one { Err(PlacementReason::NotPinned.into()) } else { Ok(()) }
}

pub(super) fn predict(kubelet: &Kubelet, pod: &PodInfo) -> Result<NumaAssignment, Reason> {
    predict_aligned(kubelet, &pod.facts.shape, pod.wants_one_numa_node)
}

/// Adds the pod to the model if it fits.
pub(super) fn admit(kubelet: &mut Cow<'_, Kubelet>, pod: &PodInfo) -> bool {
    admit_steered(kubelet, pod, None)
}

pub(super) fn admit_steered(kubelet: &mut Cow<'_, Kubelet>, pod: &PodInfo, anchor: Option<u32>) -> bool {
    let shape = &pod.facts.shape;
    let verdict = anchor.map_or_else(|| kubelet.predict(shape), |numa_node| kubelet.anchored(numa_node).predict(shape));
    let AdmitResult::Admit(allocation) = verdict else { return false };
    kubelet.to_mut().add_pod(pod.uid().clone(), &allocation);
    true
}

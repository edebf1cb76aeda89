//! Whether one node takes one pod, given everything that is on its way in or out.

use std::borrow::Cow;
use std::time::Duration;

use super::node_info::{Expectation, NodeInfo, ReportedKubelet};
use super::{MonotonicTime, PlacementSettings};
use crate::api::pod::is_extended_resource;
pub(super) use crate::kubelet::NumaAssignment;
use crate::kubelet::predict_aligned;
use crate::kubelet::{AdmitResult, Kubelet, PodAllocation, check_node, might_pin};
use crate::model::node::NodeUsage;
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::selector::Selector;
use crate::model::{Name, Reason, Resolvability};

/// A longer line would outlast the gate's hold, and a refusal there costs more than one by the extender.
const MAX_LINE: usize = 12;
/// A kubelet that has taken this long over one pod gets no more advised to it.
const STUCK_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct FilterContext<'a> {
    pub settings: &'a PlacementSettings,
    pub now: MonotonicTime,
    pub takeover_ends: MonotonicTime,
    /// Pods in the node's line count from this certainty up. `None` judges the node as it is, for the gate.
    pub min_expectation: Option<Expectation>,
}

impl FilterContext<'_> {
    pub fn is_heartbeat_overdue(&self, heard_at: Option<MonotonicTime>) -> bool {
        heard_at.is_none_or(|heard| self.now.saturating_sub(heard) > self.settings.report_timeout)
    }
}

impl NodeInfo {
    pub fn check_fit(&self, pod: &PodInfo, context: FilterContext<'_>) -> Result<Option<NumaAssignment>, Reason> {
        self.check_totals(pod, &self.usage_beside(pod, context))?;
        self.check_numa_fit(pod, context)
    }

    pub fn check_totals(&self, pod: &PodInfo, usage: &NodeUsage) -> Result<(), Reason> {
        let Some(facts) = self.facts().filter(|facts| !facts.allocatable.is_empty()) else { return Ok(()) };
        Ok(check_node(facts, usage, &pod.facts)?)
    }

    /// Nodes that are alike and have nothing in transit give the same answer.
    pub fn check_numa_fit(&self, pod: &PodInfo, context: FilterContext<'_>) -> Result<Option<NumaAssignment>, Reason> {
        let Some(kubelet) = self.model_for(pod, context)? else {
            return self.check_unpinned(pod).map(|()| None);
        };
        self.check_turn(pod, context)?;
        let pinning = self.predict_with_terminating_pods(kubelet, pod, context)?;
        self.check_nominees(kubelet, pod, &pinning.allocation, context)?;
        Ok(Some(pinning))
    }

    /// Why the node could not take the pod even if it were empty.
    pub fn never_fits(&self, pod: &PodInfo) -> Option<Reason> {
        let facts = self.facts().filter(|facts| !facts.allocatable.is_empty())?;
        let reason = match (check_node(facts, &NodeUsage::default(), &pod.facts), &self.reported) {
            (Err(reason), _) => reason.into(),
            (Ok(()), None) => self.check_unpinned(pod).err()?,
            (Ok(()), Some(_)) => match self.model()? {
                kubelet if kubelet.pins(&pod.facts.shape) => predict(kubelet, pod).err()?,
                _ => self.check_unpinned(pod).err()?,
            },
        };
        Some(reason).filter(|reason: &Reason| reason.resolvability() == Resolvability::Never)
    }

    fn usage_beside(&self, pod: &PodInfo, context: FilterContext<'_>) -> Cow<'_, NodeUsage> {
        let mut usage = Cow::Borrowed(&self.usage);
        if let Some(own) = self.assigned_pod(pod.uid()) {
            usage.to_mut().remove(&own.pod.facts);
        }
        // The scheduler counts what it was advised, but knows nothing of pods that we have only woken.
        let woken = self.line_ahead(pod, context).filter(|_| context.min_expectation == Some(Expectation::Activated));
        for other in woken.chain(self.nominees_ahead(pod, context)) {
            usage.to_mut().add(&other.facts);
        }
        usage
    }

    /// The model, if the kubelet would pin the pod. Where that cannot be known, an error: we never guess.
    fn model_for(&self, pod: &PodInfo, context: FilterContext<'_>) -> Result<Option<&Kubelet>, Reason> {
        if let Some(ReportedKubelet { model: Ok(kubelet), .. }) = &self.reported
            && let Err(forbidden) = kubelet.check_settings(&pod.facts.shape)
            && self.report_is_current()
        {
            return Err(forbidden.into());
        }
        if !pod.pinnable {
            return Ok(None);
        }
        let Some(ReportedKubelet { report, model, .. }) = &self.reported else {
            return self.missing_report(context).map_or(Ok(None), |reason| Err(reason.into()));
        };
        let problem = report.problems.first().map(|it| PlacementReason::ReportProblem { message: it.message.clone() });
        if !self.report_is_current() {
            return Err(problem.unwrap_or(PlacementReason::StaleReport).into());
        }
        let shape = &pod.facts.shape;
        let doubt = match (self.heartbeat_timeout(context).or(problem), model) {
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

    /// For a node without a report: why it should have one.
    pub fn missing_report(&self, context: FilterContext<'_>) -> Option<PlacementReason> {
        let selects = |selector: &Selector| self.facts().is_none_or(|facts| selector.matches(&facts.labels));
        let required = context.settings.require_report.as_ref().is_some_and(selects);
        let had_one = self.marking || self.object.as_ref().is_some_and(|object| object.marked);
        (required || had_one).then_some(PlacementReason::NoReport { required })
    }

    pub fn heartbeat_timeout(&self, context: FilterContext<'_>) -> Option<PlacementReason> {
        let seconds = || self.last_heartbeat.map(|heard| context.now.saturating_sub(heard).as_secs());
        context.is_heartbeat_overdue(self.last_heartbeat).then(|| PlacementReason::AgentSilent { seconds: seconds() })
    }

    /// The time since the agent last wrote its report or vouched for it.
    pub fn report_age(&self, now: MonotonicTime) -> Duration {
        now.saturating_sub(self.last_heartbeat.max(self.reported.as_ref().map(|reported| reported.at)).unwrap_or(now))
    }

    fn check_unpinned(&self, pod: &PodInfo) -> Result<(), Reason> {
        let only_one = self.reported.as_ref().is_some_and(|reported| reported.report.numa_nodes.len() == 1);
        if pod.wants_one_numa_node && !only_one { Err(PlacementReason::NotPinned.into()) } else { Ok(()) }
    }

    /// One pinning pod in flight at a time makes the kubelet's order of admission irrelevant.
    fn check_turn(&self, pod: &PodInfo, context: FilterContext<'_>) -> Result<(), Reason> {
        let mut arriving = self.in_flight.arriving.iter().filter(|(_, other)| other.uid() != pod.uid());
        let in_flight = arriving.clone().count() + self.in_flight.unknown_arrivals;
        let (pods, blocked) = if context.min_expectation.is_some() {
            let stuck = arriving.next().is_some_and(|(since, _)| context.now.saturating_sub(*since) > STUCK_AFTER);
            let pods = in_flight + self.line_ahead(pod, context).filter(|other| other.pinnable).count();
            (pods, stuck || self.in_flight.unknown_arrivals > 0 || pods >= MAX_LINE)
        } else if self.assigned_pod(pod.uid()).is_some() {
            (in_flight, in_flight > 0)
        } else {
            let held_longer = self
                .line_ahead(pod, FilterContext { min_expectation: Some(Expectation::BindingHeld), ..context })
                .count();
            (in_flight + held_longer, in_flight + held_longer > 0)
        };
        let report_age_seconds = self.report_age(context.now).as_secs();
        if blocked { Err(PlacementReason::InFlight { pods, report_age_seconds }.into()) } else { Ok(()) }
    }

    /// The kubelet once these pods have let go, and those ahead of `pod` have been admitted.
    pub fn projected_kubelet<'a>(
        &self,
        kubelet: &'a Kubelet,
        released: &[&Name],
        pod: &PodInfo,
        context: FilterContext<'_>,
    ) -> Cow<'a, Kubelet> {
        let mut kubelet = Cow::Borrowed(kubelet);
        released.iter().for_each(|uid| kubelet.to_mut().remove_pod(uid));
        let arriving = self.in_flight.arriving.iter().map(|(_, other)| &**other).filter(|it| it.uid() != pod.uid());
        for other in arriving.chain(self.line_ahead(pod, context)) {
            admit(&mut kubelet, other);
        }
        kubelet
    }

    /// A nominated pod that will fit once the ending pods are gone must still fit with `pod` there.
    fn check_nominees(
        &self,
        kubelet: &Kubelet,
        pod: &PodInfo,
        grant: &PodAllocation,
        context: FilterContext<'_>,
    ) -> Result<(), Reason> {
        let mut nominees = self.nominees_ahead(pod, context).peekable();
        if nominees.peek().is_none() {
            return Ok(());
        }
        let mut without = self.projected_kubelet(kubelet, &[], pod, context).into_owned();
        let mut with = without.clone();
        with.add_pod(pod.uid().clone(), grant);
        for uid in &self.in_flight.terminating {
            without.remove_pod(uid);
            with.remove_pod(uid);
        }
        let (mut without, mut with) = (Cow::Owned(without), Cow::Owned(with));
        if nominees.any(|nominee| admit(&mut without, nominee) && !admit(&mut with, nominee)) {
            return Err(PlacementReason::RoomNominated.into());
        }
        Ok(())
    }

    fn line_ahead(&self, pod: &PodInfo, context: FilterContext<'_>) -> impl Iterator<Item = &PodInfo> {
        let ahead = self.expected_pods.iter().take_while(|expected| expected.pod.uid() != pod.uid());
        let counted = ahead.filter(move |it| context.min_expectation.is_some_and(|least| it.expectation >= least));
        counted.map(|expected| &*expected.pod)
    }

    /// Those that outrank `pod` and are not counted already. Two nominees of equal priority never block each other.
    pub fn nominees_ahead(&self, pod: &PodInfo, context: FilterContext<'_>) -> impl Iterator<Item = &PodInfo> {
        let least_priority = i64::from(pod.priority) + i64::from(self.nominated_pods.contains_key(pod.uid()));
        self.nominated_pods.values().map(|nominee| &**nominee).filter(move |nominee| {
            i64::from(nominee.priority) >= least_priority
                && self.assigned_pod(nominee.uid()).is_none()
                && self.line_ahead(pod, context).all(|other| other.uid() != nominee.uid())
        })
    }
}

pub(super) fn predict(kubelet: &Kubelet, pod: &PodInfo) -> Result<NumaAssignment, Reason> {
    predict_aligned(kubelet, &pod.facts.shape, pod.wants_one_numa_node)
}

/// Adds the pod to the model if it fits.
pub(super) fn admit(kubelet: &mut Cow<'_, Kubelet>, pod: &PodInfo) -> bool {
    let AdmitResult::Admit(grant) = kubelet.predict(&pod.facts.shape) else { return false };
    kubelet.to_mut().add_pod(pod.uid().clone(), &grant);
    true
}

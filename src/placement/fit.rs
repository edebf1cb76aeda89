//! Whether one node takes one pod, given everything that is on its way in or out.

use std::borrow::Cow;
use std::time::Duration;

use super::kubelet::{Grant, Kubelet, NumaMask, Verdict, check_node, might_pin};
use super::node::{Certainty, Node, Reported};
use super::{Moment, Pod, Rules};
use crate::api::pod::is_extended_resource;
use crate::model::node::NodeUsage;
use crate::model::pod::PodShape;
use crate::model::reason::PlacementReason;
use crate::model::selector::Selector;
use crate::model::{Name, Outlook, Reason};

/// A longer line would outlast the gate's hold, and a refusal there costs more than one by the extender.
const LONGEST_LINE: usize = 12;
/// A kubelet that has taken this long over one pod gets no more advised to it.
const STUCK_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub rules: &'a Rules,
    pub now: Moment,
    pub takeover_ends: Moment,
    /// Pods in the node's line count from this certainty up. `None` judges the node as it is, for the gate.
    pub counting: Option<Certainty>,
}

impl Context<'_> {
    pub fn is_silent(&self, heard_at: Option<Moment>) -> bool {
        heard_at.is_none_or(|heard| self.now.saturating_sub(heard) > self.rules.report_timeout)
    }
}

/// For a pod that the kubelet will pin.
pub(super) struct Pinning {
    /// Every NUMA node that it may get.
    pub numa_nodes: NumaMask,
    pub grant: Grant,
}

impl Node {
    pub fn judge(&self, pod: &Pod, context: Context<'_>) -> Result<Option<Pinning>, Reason> {
        self.check_totals(pod, &self.usage_beside(pod, context))?;
        self.judge_pinning(pod, context)
    }

    pub fn check_totals(&self, pod: &Pod, usage: &NodeUsage) -> Result<(), Reason> {
        let Some(facts) = self.facts().filter(|facts| !facts.allocatable.is_empty()) else { return Ok(()) };
        Ok(check_node(facts, usage, &pod.facts)?)
    }

    /// Nodes that are alike and have nothing in transit give the same answer.
    pub fn judge_pinning(&self, pod: &Pod, context: Context<'_>) -> Result<Option<Pinning>, Reason> {
        let Some(kubelet) = self.model_for(pod, context)? else {
            return self.check_unpinned(pod).map(|()| None);
        };
        self.check_turn(pod, context)?;
        let pinning = self.predict_through_endings(kubelet, pod, context)?;
        self.check_nominees(kubelet, pod, &pinning.grant, context)?;
        Ok(Some(pinning))
    }

    /// Why the node could not take the pod even if it were empty.
    pub fn rules_out(&self, pod: &Pod) -> Option<Reason> {
        let facts = self.facts().filter(|facts| !facts.allocatable.is_empty())?;
        let reason = match (check_node(facts, &NodeUsage::default(), &pod.facts), &self.reported) {
            (Err(reason), _) => reason.into(),
            (Ok(()), None) => self.check_unpinned(pod).err()?,
            (Ok(()), Some(_)) => match self.model()? {
                kubelet if kubelet.pins(&pod.facts.shape) => predict(kubelet, pod).err()?,
                _ => self.check_unpinned(pod).err()?,
            },
        };
        Some(reason).filter(|reason: &Reason| reason.outlook() == Outlook::Never)
    }

    fn usage_beside(&self, pod: &Pod, context: Context<'_>) -> Cow<'_, NodeUsage> {
        let mut usage = Cow::Borrowed(&self.usage);
        if let Some(own) = self.seat(pod.uid()) {
            usage.to_mut().remove(&own.pod.facts);
        }
        // The scheduler counts what it was advised, but knows nothing of pods that we have only woken.
        let woken = self.line_ahead(pod, context).filter(|_| context.counting == Some(Certainty::Woken));
        for other in woken.chain(self.nominees_ahead(pod, context)) {
            usage.to_mut().add(&other.facts);
        }
        usage
    }

    /// The model, if the kubelet would pin the pod. Where that cannot be known, an error: we never guess.
    fn model_for(&self, pod: &Pod, context: Context<'_>) -> Result<Option<&Kubelet>, Reason> {
        if let Some(Reported { model: Ok(kubelet), .. }) = &self.reported
            && let Err(forbidden) = kubelet.check_settings(&pod.facts.shape)
            && self.report_is_current()
        {
            return Err(forbidden.into());
        }
        if !pod.pinnable {
            return Ok(None);
        }
        let Some(Reported { report, model, .. }) = &self.reported else {
            return self.missing_report(context).map_or(Ok(None), |reason| Err(reason.into()));
        };
        let problem = report.problems.first().map(|it| PlacementReason::ReportProblem { message: it.message.clone() });
        if !self.report_is_current() {
            return Err(problem.unwrap_or(PlacementReason::StaleReport).into());
        }
        let shape = &pod.facts.shape;
        let doubt = match (self.silence(context).or(problem), model) {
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
    pub fn missing_report(&self, context: Context<'_>) -> Option<PlacementReason> {
        let selects = |selector: &Selector| self.facts().is_none_or(|facts| selector.matches(&facts.labels));
        let required = context.rules.require_report.as_ref().is_some_and(selects);
        let had_one = self.marking || self.object.as_ref().is_some_and(|object| object.marked);
        (required || had_one).then_some(PlacementReason::NoReport { required })
    }

    pub fn silence(&self, context: Context<'_>) -> Option<PlacementReason> {
        let seconds = || self.heard_at.map(|heard| context.now.saturating_sub(heard).as_secs());
        context.is_silent(self.heard_at).then(|| PlacementReason::AgentSilent { seconds: seconds() })
    }

    /// The time since the agent last wrote its report or vouched for it.
    pub fn report_age(&self, now: Moment) -> Duration {
        now.saturating_sub(self.heard_at.max(self.reported.as_ref().map(|reported| reported.at)).unwrap_or(now))
    }

    fn check_unpinned(&self, pod: &Pod) -> Result<(), Reason> {
        let only_one = self.reported.as_ref().is_some_and(|reported| reported.report.numa_nodes.len() == 1);
        if pod.wants_one_numa_node && !only_one { Err(PlacementReason::NotPinned.into()) } else { Ok(()) }
    }

    /// One pinning pod in flight at a time makes the kubelet's order of admission irrelevant.
    fn check_turn(&self, pod: &Pod, context: Context<'_>) -> Result<(), Reason> {
        let mut arriving = self.transit.arriving.iter().filter(|(_, other)| other.uid() != pod.uid());
        let in_flight = arriving.clone().count() + self.transit.unknown_arrivals;
        let (pods, blocked) = if context.counting.is_some() {
            let stuck = arriving.next().is_some_and(|(since, _)| context.now.saturating_sub(*since) > STUCK_AFTER);
            let pods = in_flight + self.line_ahead(pod, context).filter(|other| other.pinnable).count();
            (pods, stuck || self.transit.unknown_arrivals > 0 || pods >= LONGEST_LINE)
        } else if self.seat(pod.uid()).is_some() {
            (in_flight, in_flight > 0)
        } else {
            let held_longer = self.line_ahead(pod, Context { counting: Some(Certainty::Held), ..context }).count();
            (in_flight + held_longer, in_flight + held_longer > 0)
        };
        let report_age_seconds = self.report_age(context.now).as_secs();
        if blocked { Err(PlacementReason::InFlight { pods, report_age_seconds }.into()) } else { Ok(()) }
    }

    /// The kubelet once these pods have let go, and those ahead of `pod` have been admitted.
    pub fn project<'a>(
        &self,
        kubelet: &'a Kubelet,
        released: &[&Name],
        pod: &Pod,
        context: Context<'_>,
    ) -> Cow<'a, Kubelet> {
        let mut kubelet = Cow::Borrowed(kubelet);
        released.iter().for_each(|uid| kubelet.to_mut().release(uid));
        let arriving = self.transit.arriving.iter().map(|(_, other)| &**other).filter(|it| it.uid() != pod.uid());
        for other in arriving.chain(self.line_ahead(pod, context)) {
            admit(&mut kubelet, other);
        }
        kubelet
    }

    /// A nominated pod that will fit once the ending pods are gone must still fit with `pod` there.
    fn check_nominees(&self, kubelet: &Kubelet, pod: &Pod, grant: &Grant, context: Context<'_>) -> Result<(), Reason> {
        let mut nominees = self.nominees_ahead(pod, context).peekable();
        if nominees.peek().is_none() {
            return Ok(());
        }
        let mut without = self.project(kubelet, &[], pod, context).into_owned();
        let mut with = without.clone();
        with.hold(pod.uid().clone(), grant);
        for uid in &self.transit.ending {
            without.release(uid);
            with.release(uid);
        }
        let (mut without, mut with) = (Cow::Owned(without), Cow::Owned(with));
        if nominees.any(|nominee| admit(&mut without, nominee) && !admit(&mut with, nominee)) {
            return Err(PlacementReason::RoomNominated.into());
        }
        Ok(())
    }

    fn line_ahead(&self, pod: &Pod, context: Context<'_>) -> impl Iterator<Item = &Pod> {
        let ahead = self.line.iter().take_while(|expected| expected.pod.uid() != pod.uid());
        let counted = ahead.filter(move |it| context.counting.is_some_and(|least| it.certainty >= least));
        counted.map(|expected| &*expected.pod)
    }

    /// Those that outrank `pod` and are not counted already. Two nominees of equal priority never block each other.
    pub fn nominees_ahead(&self, pod: &Pod, context: Context<'_>) -> impl Iterator<Item = &Pod> {
        let least_priority = i64::from(pod.priority) + i64::from(self.nominees.contains_key(pod.uid()));
        self.nominees.values().map(|nominee| &**nominee).filter(move |nominee| {
            i64::from(nominee.priority) >= least_priority
                && self.seat(nominee.uid()).is_none()
                && self.line_ahead(pod, context).all(|other| other.uid() != nominee.uid())
        })
    }
}

pub(super) fn predict(kubelet: &Kubelet, pod: &Pod) -> Result<Pinning, Reason> {
    predict_shape(kubelet, &pod.facts.shape, pod.wants_one_numa_node)
}

pub(super) fn predict_shape(kubelet: &Kubelet, shape: &PodShape, wants_one_numa_node: bool) -> Result<Pinning, Reason> {
    let grant = match kubelet.predict(shape) {
        Verdict::Admit(grant) => grant,
        Verdict::Reject(reason) | Verdict::Uncertain(reason) => return Err(reason.into()),
    };
    let numa_nodes = grant.numa_nodes();
    if !wants_one_numa_node || numa_nodes.count() == 1 {
        return Ok(Pinning { numa_nodes, grant });
    }
    if numa_nodes.count() == 0 {
        return Err(PlacementReason::NotPinned.into());
    }
    let alone = kubelet.emptied().predict(shape);
    let ever = matches!(alone, Verdict::Admit(grant) if grant.numa_nodes().count() == 1);
    Err(PlacementReason::NotAligned { numa_nodes: numa_nodes.to_string(), ever }.into())
}

/// Adds the pod to the model if it fits.
pub(super) fn admit(kubelet: &mut Cow<'_, Kubelet>, pod: &Pod) -> bool {
    let Verdict::Admit(grant) = kubelet.predict(&pod.facts.shape) else { return false };
    kubelet.to_mut().hold(pod.uid().clone(), &grant);
    true
}

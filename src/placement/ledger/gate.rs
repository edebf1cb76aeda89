//! The commit point: the last check of a Binding, and the reservation that covers it until the kubelet has spoken.

use std::sync::Arc;
use std::time::Duration;

use super::advice::ADVICE_LIFETIME;
use super::{Effect, Ledger, Reservation, Slot};
use crate::model::reason::PlacementReason;
use crate::model::{Name, ObjectId, Reason};
use crate::placement::audit::{Forecast, Prediction};
use crate::placement::fit::Pinning;
use crate::placement::node::{Certainty, Seat};
use crate::placement::{Moment, Pod};

/// Open reservations for pods that one user creates with a nodeName. Each normally lasts milliseconds.
const MOST_DIRECT_PODS: usize = 64;
/// How soon an overdue reservation is checked again, if the read failed or showed the pod bound.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a pod whose Bindings keep failing sits out, in bind deadlines. The first lets its reservations end.
const BENCHED_DEADLINES: u32 = 5;

pub struct Attempt {
    pub applicant: Applicant,
    pub node: Name,
    pub dry_run: bool,
    /// The API server goes ahead whatever we say.
    pub observe_only: bool,
}

pub enum Applicant {
    /// A Binding, whose UID may be empty.
    Existing(ObjectId),
    /// A pod that is being created with a nodeName.
    New { pod: Arc<Pod>, creator: Name },
}

impl Applicant {
    pub fn id(&self) -> &ObjectId {
        match self {
            Self::Existing(id) => id,
            Self::New { pod, .. } => &pod.id,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Ruling {
    /// With the predicted NUMA nodes, for a pod that pins.
    Allow(Option<String>),
    /// Ask again after the next change, and call [`Ledger::withdraw`] when giving up.
    Hold(Reason),
    Refuse(Reason),
    /// Shadow mode allows what would have been held or refused.
    Overlook(Reason),
}

impl Ledger {
    pub fn gate(&mut self, attempt: &Attempt, now: Moment) -> Ruling {
        let pod = match self.applicant(attempt) {
            Ok(pod) => pod,
            // The watch will count it once it is bound.
            Err(_) if self.rules.shadow || self.rules.excuses(attempt) => return Ruling::Allow(None),
            Err(id) => {
                return Ruling::Hold(PlacementReason::NotSeen { kind: "unbound Pod", name: id.name.clone() }.into());
            }
        };
        let slot = self.slot_for(&attempt.node);
        self.bench_if_failing(pod.uid(), now);
        self.refresh_gangs(now);
        let (ruling, forecast) = if attempt.observe_only || self.rules.exempts(&pod) {
            (Ruling::Allow(None), Some(Forecast::Unchecked))
        } else {
            self.rule(attempt, &pod, slot, now)
        };
        if attempt.dry_run {
            return ruling;
        }
        let place_in_line = self.expected.get(pod.uid()).is_some_and(|(expected, _)| *expected == slot);
        match (&ruling, forecast) {
            (_, Some(forecast)) => self.reserve(attempt, pod, slot, forecast, now),
            (Ruling::Hold(Reason::Placement(PlacementReason::InFlight { .. })), _) => {
                self.undecided.take_if(|(uid, _)| uid == pod.uid());
                self.expect(&pod, slot, Certainty::Held, now + ADVICE_LIFETIME);
            }
            // It waits for something of its own, so it must not block those behind it.
            (Ruling::Hold(_), _) if place_in_line => {
                self.undecided.take_if(|(uid, _)| uid == pod.uid());
                self.expect(&pod, slot, Certainty::Advised, now + ADVICE_LIFETIME);
            }
            _ => self.forget_advice(&pod),
        }
        ruling
    }

    /// Ends a hold that ran out of time, or whose caller has left.
    pub fn withdraw(&mut self, attempt: &Attempt) {
        if let Some(pod) = self.applicant(attempt).ok().filter(|_| !attempt.dry_run) {
            self.unexpect(pod.uid());
        }
    }

    /// A read that began at `asked_at` showed the pod unbound or gone, which ends the reservations due by then.
    pub fn found_unbound(&mut self, uid: &Name, asked_at: Moment) {
        let own = self.reservations.range((uid.clone(), 0)..=(uid.clone(), Slot::MAX));
        let due: Vec<Slot> = own.filter(|(_, it)| it.deadline <= asked_at).map(|((_, slot), _)| *slot).collect();
        for slot in due {
            self.leave_seat(uid, slot);
        }
    }

    pub(super) fn verify_overdue(&mut self, now: Moment) {
        for ((uid, _), reservation) in self.reservations.iter_mut().filter(|(_, it)| it.check_at <= now) {
            reservation.check_at = now + CHECK_INTERVAL;
            self.effects.extend(self.pods.get(uid).map(|tracked| Effect::Verify(tracked.pod.id.clone())));
        }
    }

    /// Each retry renews a reservation, so a pod whose Bindings something else denies would block a node for good.
    fn bench_if_failing(&mut self, uid: &Name, now: Moment) {
        let deadline = self.rules.bind_deadline;
        if let Some(tracked) = self.pods.get_mut(uid)
            && tracked.allowed_since.take_if(|since| now > *since + deadline).is_some()
        {
            tracked.benched_until = now + deadline * BENCHED_DEADLINES;
        }
    }

    /// By name, since that is all that the API server is sure to go by.
    fn applicant<'a>(&self, attempt: &'a Attempt) -> Result<Arc<Pod>, &'a ObjectId> {
        let id = match &attempt.applicant {
            Applicant::New { pod, .. } => return Ok(pod.clone()),
            Applicant::Existing(id) => id,
        };
        let uid = self.unbound.get(&(id.namespace.clone(), id.name.clone()));
        let tracked = uid.filter(|uid| id.uid.is_empty() || id.uid == **uid).and_then(|uid| self.pods.get(uid));
        tracked.map(|tracked| tracked.pod.clone()).ok_or(id)
    }

    /// The forecast is there if the pod goes ahead.
    fn rule(&self, attempt: &Attempt, pod: &Pod, slot: Slot, now: Moment) -> (Ruling, Option<Forecast>) {
        match self.check(attempt, pod, slot, now) {
            Ok(pinning) => {
                let forecast = self.forecast(slot, pinning);
                (Ruling::Allow(forecast.numa_nodes()), Some(forecast))
            }
            Err(reason) if self.rules.shadow => (Ruling::Overlook(reason), Some(Forecast::Doubted)),
            Err(Reason::Placement(reason)) if reason.is_brief() => (Ruling::Hold(reason.into()), None),
            Err(reason) => (Ruling::Refuse(reason), None),
        }
    }

    fn check(&self, attempt: &Attempt, pod: &Pod, slot: Slot, now: Moment) -> Result<Option<Pinning>, Reason> {
        if let Applicant::New { creator, .. } = &attempt.applicant
            && self.reservations.values().filter(|it| it.creator.as_ref() == Some(creator)).count() >= MOST_DIRECT_PODS
        {
            return Err(PlacementReason::TooManyDirectPods { limit: MOST_DIRECT_PODS }.into());
        }
        if let Some(tracked) = self.pods.get(pod.uid()).filter(|tracked| now < tracked.benched_until) {
            return Err(PlacementReason::BindingsFail { seconds: (tracked.benched_until - now).as_secs() }.into());
        }
        self.standing(pod)?.judge(&self.nodes[slot], pod, self.context(now, None))
    }

    fn forecast(&self, slot: Slot, pinning: Option<Pinning>) -> Forecast {
        let node = &self.nodes[slot];
        let prediction = pinning.as_ref().and_then(|_| {
            Some(Box::new(Prediction {
                report: node.reported.as_ref()?.report.clone(),
                kubelet: node.model()?.clone(),
                allocatable: node.facts()?.allocatable.clone(),
            }))
        });
        Forecast::Passed { numa_nodes: pinning.map(|pinning| pinning.numa_nodes).unwrap_or_default(), prediction }
    }

    fn reserve(&mut self, attempt: &Attempt, pod: Arc<Pod>, slot: Slot, forecast: Forecast, now: Moment) {
        self.forget_advice(&pod);
        let creator = match &attempt.applicant {
            Applicant::New { creator, .. } => Some(creator.clone()),
            Applicant::Existing(_) => None,
        };
        let deadline = now + self.rules.bind_deadline;
        self.reservations.insert((pod.uid().clone(), slot), Reservation { deadline, check_at: deadline, creator });
        match (&forecast, self.pods.get_mut(pod.uid())) {
            (Forecast::Passed { prediction: Some(_), .. }, Some(tracked)) => {
                _ = tracked.allowed_since.get_or_insert(now)
            }
            (Forecast::Passed { .. }, _) => {}
            (Forecast::Doubted, _) => self.nodes[slot].void_forecasts(|| Forecast::Doubted),
            (Forecast::Unchecked, _) => self.nodes[slot].void_forecasts(|| Forecast::Unchecked),
        }
        self.take_seat(slot, Seat { pod, since: now, reported: false, forecast });
    }
}

//! What the extender tells the scheduler. It is advice: only the gate reserves.

use std::sync::Arc;
use std::time::Duration;

use super::{Ledger, Refusal, Slot};
use crate::model::{Name, Reason};
use crate::placement::fit::Pinning;
use crate::placement::kubelet::goes_by_counts;
use crate::placement::node::{Certainty, Node, NodeUpdate};
use crate::placement::score::{Quality, scores};
use crate::placement::{Moment, Pod};

/// How long a passed pod counts on a node without reaching the gate. It covers the scheduler's longest back-off.
pub(super) const ADVICE_LIFETIME: Duration = Duration::from_secs(11);
/// How long the next pinning pod waits to learn where the scheduler put the last one.
const DECISION_WAIT: Duration = Duration::from_millis(100);

/// A node that the scheduler offers.
pub struct Offer {
    pub name: Name,
    /// Where the scheduler sends whole Nodes. It stands in for one that our watch has not shown.
    pub object: Option<Box<NodeUpdate>>,
}

impl Ledger {
    /// For each offer, why it is refused. Counts the pod on a node that passes, or remembers that it waits.
    pub fn filter(&mut self, pod: &Arc<Pod>, offers: &[Offer], now: Moment) -> Vec<Option<Refusal>> {
        if self.rules.waves_through(pod) {
            return vec![None; offers.len()];
        }
        self.unexpect(pod.uid());
        self.refresh_gangs(now);
        let verdicts = self.judge_offers(pod, offers, now);
        let entitled = verdicts.is_ok();
        let (refusals, pins) = verdicts.unwrap_or_else(|refusal| (vec![Some(refusal); offers.len()], false));

        if self.pods.get(pod.uid()).is_some_and(|tracked| tracked.pod.node.is_some()) {
            return refusals;
        }
        let mut passed = offers.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none()).map(|(offer, _)| offer);
        match passed.next() {
            None => self.start_waiting(pod, entitled, offers, &refusals, now),
            Some(first) => {
                self.forget_advice(pod);
                if pins {
                    self.advise(pod, &first.name, now);
                    self.undecided = passed.next().map(|_| (pod.uid().clone(), now + DECISION_WAIT));
                }
            }
        }
        refusals
    }

    /// A score from 0 to 10 for each node.
    pub fn prioritize(&mut self, pod: &Arc<Pod>, offers: &[Offer], now: Moment) -> Vec<u8> {
        if self.rules.waves_through(pod) || !pod.pinnable {
            return vec![0; offers.len()];
        }
        let mut known = self.qualities.take(pod.kind());
        let (context, unseated) = (self.context(now, Some(Certainty::Advised)), self.is_unseated(pod));
        let quality = |slot: Option<Slot>| {
            let Some((slot, node)) = slot.map(|slot| (slot, &self.nodes[slot])) else { return Quality::Unpinned };
            let Some(version) = self.glances[slot].settled_version(context).filter(|_| unseated) else {
                return node.quality(pod, context);
            };
            let quality = known.get(slot, version, |alike| {
                // With several containers, it also matters which pod holds what.
                let likeness = node.likeness.filter(|_| pod.facts.shape.containers.len() == 1).map(|it| it.outline);
                let weigh = |()| alike.get(likeness, || node.quality(pod, context));
                node.check_totals(pod, &node.usage).map_or(Quality::Poor, weigh)
            });
            debug_assert_eq!(quality, node.quality(pod, context), "a remembered score is wrong");
            quality
        };
        let scores = scores(&self.slots_of(offers).into_iter().map(quality).collect::<Vec<_>>());
        self.qualities.put_back(known);
        let best = offers.iter().zip(&scores).min_by_key(|(_, score)| std::cmp::Reverse(**score));
        if let Some((offer, _)) = best.filter(|_| self.expected.contains_key(pod.uid())) {
            self.advise(pod, &offer.name, now);
        }
        scores
    }

    /// The scheduler asks about the next pod before it binds the last, and never says which node it chose. Waiting
    /// until this time for that Binding makes the advice for `pod` exact instead of a guess.
    pub fn undecided_until(&self, pod: &Pod, now: Moment) -> Option<Moment> {
        let (uid, until) = self.undecided.as_ref()?;
        (pod.pinnable && uid != pod.uid() && now < *until).then_some(*until)
    }

    /// Whether the pod's nominated node is offered, and is held back only by victims that we have yet to see let go.
    /// A refusal then would make the scheduler drop the nomination and preempt a second time.
    pub fn awaits_victims(&self, pod: &Pod, offers: &[Offer], now: Moment) -> bool {
        let offered = pod.nominated_node.as_ref().filter(|name| offers.iter().any(|offer| offer.name == **name));
        offered.and_then(|name| self.node(name)).is_some_and(|node| {
            !self.rules.waves_through(pod)
                && !node.transit.ending.is_empty()
                && node.judge(pod, self.context(now, Some(Certainty::Advised))).is_err()
        })
    }

    /// Why no node that is present could take the pod, even if it were empty.
    pub fn warning(&self, pod: &Pod) -> Option<String> {
        if self.rules.exempts(pod) {
            return None;
        }
        if let Some(flaw) = &pod.flaw {
            return Some(flaw.to_string());
        }
        let nodes = self.nodes.iter().filter(|node| node.object.is_some());
        let candidates = nodes.filter(|node| pod.node.as_ref().is_none_or(|name| *name == node.name));
        let reasons: Vec<_> = candidates.map(|node| Some((node, node.rules_out(pod)?))).collect::<Option<_>>()?;
        // A node that the pod selects says more than one that it does not.
        let selected =
            |node: &Node| node.facts().is_some_and(|it| pod.facts.node_requirement.matches_node(&it.name, &it.labels));
        let (node, reason) =
            reasons.iter().min_by_key(|(node, _)| (!selected(node), node.reported.is_none(), &node.name))?;
        Some(format!(
            "no present node can ever hold this pod; on {}, {}",
            node.name,
            reason.seen_from(&pod.id.namespace)
        ))
    }

    fn advise(&mut self, pod: &Arc<Pod>, node: &Name, now: Moment) {
        match self.slots.get(node) {
            Some(slot) => self.expect(pod, *slot, Certainty::Advised, now + ADVICE_LIFETIME),
            None => self.unexpect(pod.uid()),
        }
    }

    /// In a pass of its own, so that the processor can wait for many lookups at once.
    fn slots_of(&self, offers: &[Offer]) -> Vec<Option<Slot>> {
        offers.iter().map(|offer| self.slots.get(&offer.name).copied()).collect()
    }

    fn is_unseated(&self, pod: &Pod) -> bool {
        self.pods.get(pod.uid()).is_none_or(|tracked| tracked.seats.is_empty())
    }

    /// Each offer's refusal, and whether any node pins the pod; or what keeps it off every node.
    fn judge_offers(
        &mut self,
        pod: &Pod,
        offers: &[Offer],
        now: Moment,
    ) -> Result<(Vec<Option<Refusal>>, bool), Refusal> {
        let (mut memo, mut numbers) = (std::mem::take(&mut self.verdicts), std::mem::take(&mut self.refusals));
        let (context, unseated, mut pins) = (self.context(now, Some(Certainty::Advised)), self.is_unseated(pod), false);
        let by_counts = goes_by_counts(&pod.facts.shape);
        let refusals = self.standing(pod).map(|standing| {
            let mut known = memo.take(standing.kind(pod));
            let refusal = |(offer, slot): (&Offer, Option<Slot>)| {
                let mut brief = |verdict: Result<Option<Pinning>, Reason>| {
                    verdict.map(|pinning| pinning.is_some()).map_err(|reason| numbers.number(reason.into()))
                };
                let verdict = match slot.map(|slot| (slot, &self.nodes[slot])) {
                    Some((slot, node))
                        if let Some(version) = self.glances[slot].settled_version(context)
                            && unseated
                            && !standing.turns_on_gangs(node) =>
                    {
                        let verdict = known.get(slot, version, |alike| {
                            let checked = standing.entitlement.check_labels(node);
                            brief(checked.and_then(|()| node.check_totals(pod, &node.usage)).map(|()| None))?;
                            let likeness = node.likeness.map(|likeness| likeness.get(by_counts));
                            alike.get(likeness, || brief(node.judge_pinning(pod, context)))
                        });
                        debug_assert_eq!(verdict, brief(standing.judge(node, pod, context)), "the memo is wrong");
                        verdict
                    }
                    Some((_, node)) if node.object.is_some() || node.reported.is_some() => {
                        brief(standing.judge(node, pod, context))
                    }
                    _ => {
                        let node = Node::unseen(offer.name.clone(), offer.object.as_deref().cloned());
                        brief(standing.judge(&node, pod, context))
                    }
                };
                pins |= verdict == Ok(true);
                verdict.err().map(|number| numbers.get(number))
            };
            let refusals = offers.iter().zip(self.slots_of(offers)).map(refusal).collect();
            memo.put_back(known);
            refusals
        });
        (self.verdicts, self.refusals) = (memo, numbers);
        Ok((refusals.map_err(Reason::from)?, pins))
    }
}

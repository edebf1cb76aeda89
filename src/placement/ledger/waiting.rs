//! Pods that the extender refused everywhere: saying why, and waking each one when it would fit.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::advice::ADVICE_LIFETIME;
use super::preemption::PREEMPTION_DELAY;
use super::{Effect, Ledger, Offer, Refusal, Slot};
use crate::model::{Name, Outlook, Reason};
use crate::placement::node::Certainty;
use crate::placement::{Moment, Pod};

/// The scheduler retries on every change in the cluster; a pod's events come no faster than this.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(5);
/// The API server drops events after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// How long to remember a pod that only the scheduler has shown us.
const UNSEEN_LIFETIME: Duration = Duration::from_secs(60);
/// An event has room for this many nodes' numbers.
const NODES_IN_FULL: usize = 3;

pub(super) struct Waiting {
    pub pod: Arc<Pod>,
    /// False if its Workload, and not the nodes, kept it out.
    entitled: bool,
    /// The nodes that the scheduler offered; `None` where we cannot tell which.
    pub offered: Option<FixedBitSet>,
    /// Those among them whose kubelet has the room in total, but would not grant it.
    pub fragmented: FixedBitSet,
    refused_at: Moment,
    /// When to look for victims; `None` until something changes that could help.
    pub preempt_at: Option<Moment>,
    explained: Option<Explained>,
    /// Something has changed since the last explanation was worked out.
    stale: bool,
}

struct Explained {
    message: String,
    published_at: Moment,
    checked_at: Moment,
}

impl Waiting {
    fn was_offered(&self, slot: Slot) -> bool {
        self.offered.as_ref().is_none_or(|offered| offered.contains(slot))
    }

    fn is_due(&self, now: Moment) -> bool {
        self.explained.as_ref().map_or(self.stale, |last| {
            (self.stale && now >= last.checked_at + EXPLAIN_INTERVAL) || now >= last.published_at + REPEAT_INTERVAL
        })
    }
}

impl Ledger {
    pub(super) fn start_waiting(
        &mut self,
        pod: &Arc<Pod>,
        entitled: bool,
        offers: &[Offer],
        refusals: &[Option<Refusal>],
        now: Moment,
    ) {
        let slots = || offers.iter().map(|offer| self.slots.get(&offer.name).copied());
        let by_numa = |refusal: &Option<Refusal>| refusal.is_some_and(|it| it.is_about_numa_room);
        let before = self.waiting.remove(&pod.rank());
        let waiting = Waiting {
            pod: pod.clone(),
            entitled,
            offered: slots().collect(),
            fragmented: slots().zip(refusals).filter(|(_, reason)| by_numa(reason)).filter_map(|it| it.0).collect(),
            refused_at: now,
            preempt_at: before.as_ref().and_then(|before| before.preempt_at).or(Some(now + PREEMPTION_DELAY)),
            explained: before.and_then(|before| before.explained),
            stale: true,
        };
        self.waiting.insert(pod.rank(), waiting);
    }

    /// For a pod that an earlier process refused. The scheduler will not ask about it again by itself.
    pub(super) fn resume_waiting(&mut self, pod: &Arc<Pod>) {
        self.claims_changed = true;
        self.waiting.entry(pod.rank()).or_insert_with(|| Waiting {
            pod: pod.clone(),
            entitled: false,
            offered: None,
            fragmented: FixedBitSet::new(),
            refused_at: Moment::ZERO,
            preempt_at: None,
            explained: None,
            stale: false,
        });
    }

    /// In the scheduler's order, and only as many as fit together.
    pub(super) fn wake_fitting(&mut self, now: Moment) {
        let changed: Vec<Slot> = self.changed_nodes.ones().collect();
        if changed.is_empty() && !self.claims_changed {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|_, waiting| {
            let Some(slot) = self.reconsider(waiting, &changed, now) else { return true };
            self.expect(&waiting.pod, slot, Certainty::Woken, now + ADVICE_LIFETIME);
            self.effects.push(Effect::Wake(waiting.pod.id.clone()));
            false
        });
        self.waiting = waiting;
    }

    /// A node that would take the pod now.
    fn reconsider(&self, waiting: &mut Waiting, changed: &[Slot], now: Moment) -> Option<Slot> {
        let affected =
            if waiting.entitled { changed.iter().any(|it| waiting.was_offered(*it)) } else { self.claims_changed };
        if !affected {
            return None;
        }
        waiting.preempt_at.get_or_insert(now + PREEMPTION_DELAY);
        // Its annotation or its owner may have changed since the scheduler showed it.
        if let Some(tracked) = self.pods.get(waiting.pod.uid()) {
            waiting.pod = tracked.pod.clone();
        }
        let standing = self.standing(&waiting.pod);
        let was_entitled = std::mem::replace(&mut waiting.entitled, standing.is_ok());
        waiting.stale |= waiting.explained.is_some();
        let (standing, context) = (standing.ok()?, self.context(now, Some(Certainty::Woken)));
        let fits = |slot: &Slot| {
            let node = &self.nodes[*slot];
            waiting.was_offered(*slot) && node.object.is_some() && standing.judge(node, &waiting.pod, context).is_ok()
        };
        if was_entitled { changed.iter().copied().find(fits) } else { (0..self.nodes.len()).find(fits) }
    }

    pub(super) fn explain_waiting(&mut self, now: Moment) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|(.., uid), it| self.pods.contains_key(uid) || now < it.refused_at + UNSEEN_LIFETIME);
        for waiting in waiting.values_mut().filter(|waiting| waiting.is_due(now)) {
            waiting.stale = false;
            let last = waiting.explained.take();
            let Some(message) = self.explanation(waiting, now) else { continue };
            let standing = last.filter(|last| last.message == message && now < last.published_at + REPEAT_INTERVAL);
            if standing.is_none() {
                self.effects.push(Effect::Explain(waiting.pod.id.clone(), message.clone()));
            }
            let published_at = standing.map_or(now, |last| last.published_at);
            waiting.explained = Some(Explained { message, published_at, checked_at: now });
        }
        self.waiting = waiting;
    }

    fn explanation(&self, waiting: &Waiting, now: Moment) -> Option<String> {
        let (pod, context) = (&waiting.pod, self.context(now, Some(Certainty::Advised)));
        let standing = match self.standing(pod) {
            Ok(standing) => standing,
            Err(reason) => return Some(format!("No node can take this pod: {reason}.")),
        };
        if let Some((node, victims)) = self.awaits_own_victims(pod) {
            return Some(format!(
                "This pod has preempted {victims} on {node}, and starts once the room there is free."
            ));
        }
        let offered =
            self.nodes.iter().enumerate().filter(|(slot, it)| waiting.was_offered(*slot) && it.object.is_some());
        let refusals = offered.filter_map(|(_, node)| Some((&node.name, standing.judge(node, pod, context).err()?)));
        describe(refusals.collect(), &pod.id.namespace)
    }
}

/// The nodes that could come to take the pod go first, with their numbers; the rest are counted by cause.
fn describe(mut refusals: Vec<(&Name, Reason)>, namespace: &str) -> Option<String> {
    refusals.sort_by_cached_key(|(node, reason)| (reason.outlook(), *node));
    let when = match refusals.first()?.1.outlook() {
        Outlook::NotNow => "now",
        Outlook::Never => "as it is",
    };
    let mut message = format!("No node can take this pod {when}.");
    let (in_full, rest) = refusals.split_at(refusals.len().min(NODES_IN_FULL));
    for alike in in_full.chunk_by(|(_, one), (_, next)| one == next) {
        let nodes: Vec<_> = alike.iter().map(|(node, _)| node.as_str()).collect();
        let _ = write!(message, " On {}: {}.", nodes.join(", "), alike[0].1.seen_from(namespace));
    }
    let mut causes = BTreeMap::<&str, usize>::new();
    rest.iter().for_each(|(_, reason)| *causes.entry(reason.summary()).or_default() += 1);
    for (cause, nodes) in causes {
        let _ = write!(message, " On {nodes} more: {cause}.");
    }
    Some(message)
}

//! Placement's actions that wait to be sent. Each namespace has one queue for urgent actions and one for the rest, so
//! a namespace whose requests are slow or refused delays no other.

use std::collections::{BTreeMap, VecDeque};
use std::mem::{Discriminant, discriminant};

use foldhash::HashMap;

use crate::k8s::Backoff;
use crate::model::{Name, Uid};
use crate::placement::PlacementAction;

const MAX_IN_FLIGHT_PER_QUEUE: usize = 32;
/// Beyond this, only a queue with nothing in flight may start a request.
const MAX_IN_FLIGHT: usize = 96;

#[derive(Debug)]
pub(super) struct QueuedAction {
    pub action: PlacementAction,
    /// `None` until a request has failed.
    pub backoff: Option<Backoff>,
}

/// Urgent queues sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey {
    can_wait: bool,
    namespace: Name,
}

/// Of two actions of one kind for one object, only the newer is sent.
type ActionKey = (Discriminant<PlacementAction>, Uid);

#[derive(Default)]
pub(super) struct ActionQueue {
    queues: BTreeMap<QueueKey, NamespaceQueue>,
    actions: HashMap<ActionKey, QueuedAction>,
    in_flight: usize,
}

#[derive(Default)]
struct NamespaceQueue {
    order: VecDeque<ActionKey>,
    in_flight: usize,
}

impl QueueKey {
    pub fn of(action: &PlacementAction) -> Self {
        let can_wait = matches!(
            action,
            PlacementAction::Annotate(..) | PlacementAction::RecordCharge(..) | PlacementAction::MarkReported(_)
        );
        Self { can_wait, namespace: action.object().namespace.clone() }
    }
}

impl ActionQueue {
    pub fn add(&mut self, queued: QueuedAction) {
        let key = (discriminant(&queued.action), queued.action.object().uid.clone());
        let is_waiting = self.actions.contains_key(&key);
        if !is_waiting {
            self.queues.entry(QueueKey::of(&queued.action)).or_default().order.push_back(key.clone());
        }
        let is_retry = queued.backoff.is_some();
        if !(is_waiting && is_retry) {
            self.actions.insert(key, queued);
        }
    }

    pub fn depth(&self) -> usize {
        self.actions.len()
    }

    /// The actions that may be sent now. Each counts as in flight until [`Self::done`].
    pub fn start(&mut self) -> Vec<QueuedAction> {
        let mut started = Vec::new();
        for queue in self.queues.values_mut() {
            while (queue.in_flight == 0
                || (queue.in_flight < MAX_IN_FLIGHT_PER_QUEUE && self.in_flight < MAX_IN_FLIGHT))
                && let Some(key) = queue.order.pop_front()
            {
                queue.in_flight += 1;
                self.in_flight += 1;
                started.extend(self.actions.remove(&key));
            }
        }
        started
    }

    pub fn done(&mut self, key: &QueueKey) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        queue.in_flight -= 1;
        self.in_flight -= 1;
        if queue.in_flight == 0 && queue.order.is_empty() {
            self.queues.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::ObjectId;

    fn pod(namespace: &str, number: usize) -> ObjectId {
        let name = format!("{namespace}-{number}");
        ObjectId { namespace: namespace.into(), name: name.as_str().into(), uid: name.as_str().into() }
    }

    fn new(action: PlacementAction) -> QueuedAction {
        QueuedAction { action, backoff: None }
    }

    fn start(queue: &mut ActionQueue) -> Vec<PlacementAction> {
        queue.start().into_iter().map(|queued| queued.action).collect()
    }

    #[test]
    fn requests_that_hang_hold_up_neither_another_namespace_nor_an_urgent_action() {
        let mut queue = ActionQueue::default();
        for namespace in ["a", "b", "c"] {
            for number in 0..100 {
                queue.add(new(PlacementAction::Annotate(pod(namespace, number), "0".into())));
            }
        }
        assert_eq!(start(&mut queue).len(), MAX_IN_FLIGHT);
        let urgent = PlacementAction::Verify(pod("a", 0));
        let elsewhere = PlacementAction::Annotate(pod("d", 0), "0".into());
        for action in [elsewhere.clone(), urgent.clone(), PlacementAction::Verify(pod("a", 1))] {
            queue.add(new(action));
        }
        assert_eq!(start(&mut queue), [urgent.clone(), elsewhere]);
        queue.done(&QueueKey::of(&urgent));
        assert_eq!(start(&mut queue), [PlacementAction::Verify(pod("a", 1))]);
    }

    #[test]
    fn a_newer_action_replaces_one_that_waits_and_a_retry_does_not() {
        let annotate = |value: &str| PlacementAction::Annotate(pod("a", 0), value.into());
        let mut queue = ActionQueue::default();
        queue.add(new(annotate("old")));
        queue.add(new(annotate("new")));
        queue.add(QueuedAction {
            action: annotate("older"),
            backoff: Some(Backoff::new(Duration::ZERO, Duration::ZERO)),
        });
        assert_eq!(start(&mut queue), [annotate("new")]);
        queue.done(&QueueKey::of(&annotate("new")));
        assert!(queue.queues.is_empty() && queue.actions.is_empty());
    }
}

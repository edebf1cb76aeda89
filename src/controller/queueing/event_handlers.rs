//! The informers of the queueing controller.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::QueueingInput;
use crate::controller::Manager;
use crate::controller::object_change::ObjectChange;
use crate::controller::run::InputSender;
use crate::k8s::informer::{WatchEvent, Watchable};

struct Handlers<'a> {
    manager: &'a mut Manager,
    inputs: InputSender<QueueingInput>,
    unsynced: Arc<AtomicUsize>,
}

/// Returns the count of these informers that have yet to send their first list. Queueing waits for no others.
pub(super) fn subscribe(manager: &mut Manager, inputs: InputSender<QueueingInput>) -> Arc<AtomicUsize> {
    let mut handlers = Handlers { manager, inputs, unsynced: Arc::default() };
    handlers.add(QueueingInput::Workload);
    handlers.add(QueueingInput::ClusterQueue);
    handlers.add(QueueingInput::LocalQueue);
    handlers.add(QueueingInput::Cohort);
    handlers.add(QueueingInput::ResourceFlavor);
    handlers.add(QueueingInput::Topology);
    handlers.add(QueueingInput::AdmissionCheck);
    handlers.add(QueueingInput::Namespace);
    handlers.add(QueueingInput::LimitRange);
    handlers.add(QueueingInput::RuntimeClass);
    handlers.add(QueueingInput::PriorityClass);
    handlers.add_optional(QueueingInput::QueuePolicy);
    handlers.add_optional(QueueingInput::Reservation);
    handlers.unsynced
}

impl Handlers<'_> {
    fn add<T: Watchable>(&mut self, input: fn(ObjectChange<T>) -> QueueingInput) {
        let handler = self.handler(input);
        self.manager.informers.add_handler(handler);
    }

    /// For a kind that the manifests of an earlier version lack.
    fn add_optional<T: Watchable>(&mut self, input: fn(ObjectChange<T>) -> QueueingInput) {
        let handler = self.handler(input);
        self.manager.informers.add_optional_handler(handler);
    }

    fn handler<T: Watchable>(
        &self,
        input: fn(ObjectChange<T>) -> QueueingInput,
    ) -> impl FnMut(WatchEvent<T>) + Send + use<T> {
        let (inputs, events, unsynced) = (self.inputs.clone(), self.manager.events.clone(), self.unsynced.clone());
        unsynced.fetch_add(1, Ordering::AcqRel);
        move |event| {
            let Some(change) = ObjectChange::of(event) else {
                unsynced.fetch_sub(1, Ordering::AcqRel);
                return;
            };
            if let Some(unreadable) = &change.unreadable {
                let message = format!("berth cannot read this object: {}. Fix or delete it.", unreadable.error);
                events.warning::<T>(&change.id, "Unreadable", message);
            }
            inputs.send(input(change));
        }
    }
}

//! Classes that a QueuePolicy holds back. They are kept out of the order, so that they are in nobody's way.

use std::sync::Arc;

use super::class_members::ClassMembers;
use super::{EquivalenceClass, PendingQueue};

impl PendingQueue {
    pub fn is_parked(&self, class: &EquivalenceClass) -> bool {
        !self.parked.is_empty() && self.parked.contains_key(class)
    }

    /// Each with its size, in no order.
    pub fn parked_classes(&self) -> impl Iterator<Item = (&EquivalenceClass, usize)> {
        self.parked.iter().map(|(class, members)| (&**class, members.len()))
    }

    /// Parks and unparks classes as `is_held` says; `None` leaves one as it is. Returns whether any has moved.
    pub fn update_parking(&mut self, is_held: impl Fn(&EquivalenceClass) -> Option<bool>) -> bool {
        let to_park: Vec<_> = self.classes.keys().filter(|class| is_held(class) == Some(true)).cloned().collect();
        let to_unpark: Vec<_> = self.parked.extract_if(|class, _| is_held(class) == Some(false)).collect();
        let has_moved = !(to_park.is_empty() && to_unpark.is_empty());
        for class in to_park {
            let members = self.take_class(&class);
            self.parked.insert(class, members);
        }
        for (class, members) in to_unpark {
            self.put_class(class, members);
        }
        has_moved
    }

    /// Only the first member is in the order, so the cost does not depend on the size of the class.
    fn take_class(&mut self, class: &Arc<EquivalenceClass>) -> ClassMembers {
        let members = self.classes.get_mut(class).map(std::mem::take).unwrap_or_default();
        self.forget_preemptor_of(class);
        if let Some(&order) = members.first() {
            self.remove(&super::QueueEntry { order, class: class.clone() });
        }
        members
    }

    fn put_class(&mut self, class: Arc<EquivalenceClass>, members: ClassMembers) {
        if let Some(&first) = members.first() {
            self.push_shared(first, class.clone());
            self.classes.insert(class, members);
        }
    }
}

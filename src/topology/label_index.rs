//! Nodes or reservations by the value of one label.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::model::Name;

#[derive(Clone, Default)]
pub(super) struct LabelIndex<T>(HashMap<Name, BTreeSet<T>>);

impl<T: Copy + Ord> LabelIndex<T> {
    pub fn get(&self, value: &str) -> Option<&BTreeSet<T>> {
        self.0.get(value)
    }

    pub fn insert(&mut self, value: &str, item: T) {
        self.0.entry(value.into()).or_default().insert(item);
    }

    pub fn remove(&mut self, value: &str, item: T) {
        let Some(items) = self.0.get_mut(value) else { return };
        items.remove(&item);
        if items.is_empty() {
            self.0.remove(value);
        }
    }
}

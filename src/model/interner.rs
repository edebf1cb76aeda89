//! Lets equal values share one allocation: a controller's pods all have the same labels and the same shape.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;

/// Unused values stay until there are this many values. Each Job brings some of its own, such as its pods' labels.
const FIRST_SWEEP: usize = 64;

#[derive(Debug)]
pub(crate) struct Interner<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), sweep_at: FIRST_SWEEP }
    }
}

impl<T: ?Sized> Clone for Interner<T> {
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), sweep_at: self.sweep_at }
    }
}

impl<T: Eq + Hash + ?Sized> Interner<T> {
    pub fn intern(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(&**value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = FIRST_SWEEP.max(2 * self.values.len());
            // A sweep walks the whole table, however little is left in it.
            self.values.shrink_to(self.sweep_at);
        }
        self.values.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_shared_and_unused_ones_are_forgotten() {
        let (mut interner, mut first, mut second) = (Interner::default(), Arc::new(0), Arc::new(0));
        interner.intern(&mut first);
        for number in 1..10 * FIRST_SWEEP {
            interner.intern(&mut Arc::new(number));
        }
        interner.intern(&mut second);
        assert!(Arc::ptr_eq(&first, &second));
        assert!(interner.values.len() <= FIRST_SWEEP);
    }

    #[test]
    fn little_is_left_of_a_backlog_once_as_many_other_values_have_passed() {
        let (mut interner, mut backlog) = (Interner::default(), Vec::from_iter((0..5000).map(Arc::new)));
        backlog.iter_mut().for_each(|value| interner.intern(value));
        drop(backlog);
        (5000..10_000).for_each(|number| interner.intern(&mut Arc::new(number)));
        assert!(interner.values.len() <= 64 && interner.values.capacity() <= 256, "{}", interner.values.capacity());
    }
}

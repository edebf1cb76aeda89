//! Lets equal values share one allocation: a controller's pods all have the same labels and the same shape.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;

const FIRST_SWEEP: usize = 1024;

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
}

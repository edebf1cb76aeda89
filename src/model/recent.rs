//! Lets a value share the allocation of an equal one that was seen lately.
//!
//! An `Interner` finds every equal value, but costs memory for each distinct one. This
//! costs a fixed amount, and so suits values that may well all differ.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;

const SLOTS: usize = 256;

pub(crate) struct RecentValues<T: ?Sized>(Vec<Option<Weak<T>>>);

impl<T: ?Sized> Default for RecentValues<T> {
    fn default() -> Self {
        Self(vec![None; SLOTS])
    }
}

impl<T: ?Sized> Clone for RecentValues<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: PartialEq + ?Sized> RecentValues<T> {
    /// `key` is a part of the value that tells most values apart.
    pub fn shared(&mut self, key: impl Hash, value: &Arc<T>) -> Arc<T> {
        let slot = &mut self.0[FixedState::default().hash_one(key) as usize % SLOTS];
        slot.as_ref().and_then(Weak::upgrade).filter(|known| known == value).unwrap_or_else(|| {
            *slot = Some(Arc::downgrade(value));
            value.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_values_are_shared_and_none_is_kept_alive() {
        let (mut recent, first) = (RecentValues::default(), Arc::new("first"));
        recent.shared("key", &first);
        assert!(Arc::ptr_eq(&recent.shared("key", &Arc::new("first")), &first));
        assert_eq!(Arc::strong_count(&first), 1);
        assert_eq!(*recent.shared("key", &Arc::new("second")), "second");
    }
}

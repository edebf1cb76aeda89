//! Sorted maps whose clones share keys and values, so that a trial's copy of the store takes a pointer for each entry.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::{Index, RangeFrom};
use std::sync::Arc;

use crate::analysis::{ManifestKey, RawManifest};
use crate::model::NamespacedName;

pub type ObjectMap = SharedMap<RawManifest>;
pub type SummaryMap<V> = SharedMap<Arc<(NamespacedName, V)>>;

/// A pointer to a key and its value.
pub trait SharedEntry: Clone {
    type Key: Ord;
    type Value;

    fn parts(&self) -> (&Self::Key, &Self::Value);
}

impl SharedEntry for RawManifest {
    type Key = ManifestKey;
    type Value = Self;

    fn parts(&self) -> (&ManifestKey, &Self) {
        (&self.key, self)
    }
}

impl<K: Ord, V> SharedEntry for Arc<(K, V)> {
    type Key = K;
    type Value = V;

    fn parts(&self) -> (&K, &V) {
        (&self.0, &self.1)
    }
}

pub struct SharedMap<E: SharedEntry>(BTreeSet<ByKey<E::Key, E>>);

/// `K` is a parameter of its own so that `Borrow<K>` cannot be mistaken for `Borrow<Self>`.
struct ByKey<K, E>(E, std::marker::PhantomData<K>);

impl<K, E: Clone> Clone for ByKey<K, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1)
    }
}

impl<K: Ord, E: SharedEntry<Key = K>> Borrow<K> for ByKey<K, E> {
    fn borrow(&self) -> &K {
        self.0.parts().0
    }
}

impl<K: Ord, E: SharedEntry<Key = K>> Ord for ByKey<K, E> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.parts().0.cmp(other.0.parts().0)
    }
}

impl<K: Ord, E: SharedEntry<Key = K>> PartialOrd for ByKey<K, E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: Ord, E: SharedEntry<Key = K>> PartialEq for ByKey<K, E> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<K: Ord, E: SharedEntry<Key = K>> Eq for ByKey<K, E> {}

impl<E: SharedEntry> Clone for SharedMap<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E: SharedEntry> Default for SharedMap<E> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<E: SharedEntry> SharedMap<E> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get_key_value(&self, key: &E::Key) -> Option<(&E::Key, &E::Value)> {
        self.0.get::<E::Key>(key).map(|entry| entry.0.parts())
    }

    pub fn get(&self, key: &E::Key) -> Option<&E::Value> {
        self.get_key_value(key).map(|(_, value)| value)
    }

    pub fn contains_key(&self, key: &E::Key) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&E::Key, &E::Value)> + Clone {
        self.0.iter().map(|entry| entry.0.parts())
    }

    pub fn range(&self, keys: RangeFrom<E::Key>) -> impl Iterator<Item = (&E::Key, &E::Value)> {
        self.0.range::<E::Key, _>(keys).map(|entry| entry.0.parts())
    }

    pub fn keys(&self) -> impl Iterator<Item = &E::Key> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &E::Value> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// Replaces an entry with the same key.
    pub fn insert(&mut self, entry: E) {
        self.0.replace(ByKey(entry, std::marker::PhantomData));
    }

    pub fn remove(&mut self, key: &E::Key) {
        self.0.remove::<E::Key>(key);
    }
}

impl<V> SummaryMap<V> {
    pub(super) fn set(&mut self, key: NamespacedName, value: Option<V>) {
        match value {
            Some(value) => self.insert(Arc::new((key, value))),
            None => self.remove(&key),
        }
    }
}

impl<V> Index<&NamespacedName> for SummaryMap<V> {
    type Output = V;

    fn index(&self, key: &NamespacedName) -> &V {
        self.get(key).expect("the key comes from the store")
    }
}

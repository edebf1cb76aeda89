//! Amounts by resource name.

use super::{Amount, Name};
use crate::api::quantity::{Quantity, QuantityError, ResourceList};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
/// Counts 1 for each Workload, in a queue that covers it, however many of its pods are left.
pub const JOBS: &str = "jobs";

pub fn is_hugepages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

/// Sorted by name. An explicit zero is kept, since Kubernetes tells it from an absent entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Name, Amount)>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{resource}: {source}")]
pub struct BadAmount {
    pub resource: Name,
    pub source: QuantityError,
}

impl Resources {
    pub fn parse(list: &ResourceList) -> Result<Self, BadAmount> {
        Self::parse_sorted(list.iter())
    }

    /// The names must be in order, each once.
    pub fn parse_sorted<'a>(list: impl Iterator<Item = (&'a Name, &'a Quantity)>) -> Result<Self, BadAmount> {
        let mut entries = Vec::with_capacity(list.size_hint().0);
        for (name, quantity) in list {
            let amount = Amount::parse(quantity).map_err(|source| BadAmount { resource: name.clone(), source })?;
            entries.push((name.clone(), amount));
        }
        Ok(Self(entries))
    }

    pub fn to_list(&self) -> ResourceList {
        self.iter().map(|(name, amount)| (name.clone(), amount.to_quantity(name))).collect()
    }

    /// Zero if absent.
    pub fn get(&self, resource: &str) -> Amount {
        self.find(resource).unwrap_or_default()
    }

    pub fn find(&self, resource: &str) -> Option<Amount> {
        self.0.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount)
    }

    /// The amount to change, added as zero if absent.
    pub fn entry(&mut self, resource: &Name) -> &mut Amount {
        let index = self.0.binary_search_by(|(name, _)| name.cmp(resource)).unwrap_or_else(|index| {
            self.0.insert(index, (resource.clone(), Amount::ZERO));
            index
        });
        &mut self.0[index].1
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, Amount) -> bool) {
        self.0.retain(|(name, amount)| keep(name, *amount));
    }

    pub fn add(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            *self.entry(name) += amount;
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            *self.entry(name) -= amount;
        }
    }

    /// Each amount becomes the larger of the two.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            let own = self.entry(name);
            *own = amount.max(*own);
        }
    }

    /// Takes over the entries that are absent here.
    pub fn fill_from(&mut self, defaults: &Self) {
        for (name, amount) in defaults.iter() {
            if self.find(name).is_none() {
                *self.entry(name) = amount;
            }
        }
    }
}

/// Amounts of the same name add up.
impl FromIterator<(Name, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, Amount)>>(entries: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in entries {
            *resources.entry(&name) += amount;
        }
        resources
    }
}

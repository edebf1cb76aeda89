//! Exact amounts of a resource.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use super::resources::JOBS;
use crate::api::quantity::{Quantity, QuantityError};

/// Thousandths of a unit: millicores, or thousandths of a byte or device. Arithmetic saturates, never wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(i128);

impl Amount {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i128::MAX);

    pub fn parse(quantity: &Quantity) -> Result<Self, QuantityError> {
        quantity.millis().map(Self)
    }

    pub const fn from_millis(millis: i128) -> Self {
        Self(millis)
    }

    pub fn from_units(units: impl Into<i128>) -> Self {
        Self(units.into().saturating_mul(1000))
    }

    pub const fn millis(self) -> i128 {
        self.0
    }

    /// Whole units, rounded up.
    pub const fn units(self) -> i128 {
        self.0.saturating_add(999).div_euclid(1000)
    }

    pub const fn is_whole(self) -> bool {
        self.0 % 1000 == 0
    }

    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn times(self, count: impl Into<i128>) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// What is left after taking `other`, or zero.
    pub fn less(self, other: Self) -> Self {
        (self - other).max(Self::ZERO)
    }

    /// In units, for metrics.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// Spelt as people write this resource: bytes take binary suffixes.
    pub fn to_quantity(self, resource: &str) -> Quantity {
        let bytes =
            resource.ends_with("memory") || resource == "ephemeral-storage" || resource.starts_with("hugepages-");
        Quantity::from_millis(self.0, bytes)
    }

    /// For messages: `4 cpu`, `16Gi memory` or `1 job`.
    pub(crate) fn format_with(self, resource: &str) -> String {
        let noun = if resource == JOBS && self == Self::from_units(1) { "job" } else { resource };
        format!("{} {noun}", self.to_quantity(resource))
    }
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_amounts_stay_exact_then_saturate() {
        let gang = Amount::parse(&"8P".into()).unwrap().times(2000);
        assert_eq!(gang.to_quantity("cpu").as_str(), "16E");
        assert_eq!(gang.times(i64::MAX).times(i64::MAX) + gang, Amount::MAX);
        assert!(Amount::MAX.units() > 0);
    }

    #[test]
    fn only_a_single_job_changes_the_name_of_its_resource() {
        for (units, resource, text) in
            [(1, "jobs", "1 job"), (2, "jobs", "2 jobs"), (1, "cpu", "1 cpu"), (1024, "memory", "1Ki memory")]
        {
            assert_eq!(Amount::from_units(units).format_with(resource), text);
        }
    }

    #[test]
    fn units_round_up() {
        assert_eq!([1, 1000, 1001].map(|millis| Amount::from_millis(millis).units()), [1, 1, 2]);
    }
}

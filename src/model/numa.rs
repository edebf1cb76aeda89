//! Sets of NUMA nodes.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign};

use crate::api::cpu_set::set_bits;

/// NUMA nodes by id. Masks are ordered as integers, which is how the kubelet breaks ties.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NumaMask(u64);

impl NumaMask {
    pub const EMPTY: Self = Self(0);

    /// Empty for an id above 63, as the kubelet has no mask for one.
    pub fn single(id: u32) -> Self {
        Self(1u64.checked_shl(id).unwrap_or(0))
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, id: u32) -> bool {
        self.touches(Self::single(id))
    }

    pub fn covers(self, other: Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn touches(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The ids, in ascending order.
    pub fn iter(self) -> impl Iterator<Item = u32> + Clone {
        set_bits(self.0)
    }

    /// Every subset in ascending order, from the empty one on.
    pub fn subsets(self) -> impl Iterator<Item = Self> {
        let next = move |last: &u64| (*last != self.0).then(|| last.wrapping_sub(self.0) & self.0);
        std::iter::successors(Some(0), next).map(Self)
    }

    /// Every subset of `size` nodes, in ascending order.
    pub fn subsets_of(self, size: u32) -> impl Iterator<Item = Self> {
        let next = move |last: &u64| {
            let lowest = last & last.wrapping_neg();
            // With the gaps filled, the carry runs through the lowest block of members to the next id.
            let carried = (last | !self.0).checked_add(lowest).filter(|_| lowest != 0)? & self.0;
            Some(carried | self.lowest(size - carried.count_ones()))
        };
        std::iter::successors((size <= self.count()).then(|| self.lowest(size)), next).map(Self)
    }

    fn lowest(self, count: u32) -> u64 {
        self.0 ^ (0..count).fold(self.0, |rest, _| rest & rest.wrapping_sub(1))
    }
}

impl BitAnd for NumaMask {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for NumaMask {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for NumaMask {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl FromIterator<u32> for NumaMask {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        ids.into_iter().map(Self::single).collect()
    }
}

/// The union.
impl FromIterator<NumaMask> for NumaMask {
    fn from_iter<I: IntoIterator<Item = Self>>(masks: I) -> Self {
        masks.into_iter().fold(Self::EMPTY, BitOr::bitor)
    }
}

impl fmt::Display for NumaMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&NumaIds([self.0, 0, 0, 0]), f)
    }
}

/// NUMA nodes by the machine's own ids, which can be too high for a [`NumaMask`].
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NumaIds([u64; 4]);

impl NumaIds {
    pub const MAX: u32 = 255;

    pub fn count(self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// In ascending order.
    pub fn iter(self) -> impl Iterator<Item = u32> + Clone {
        self.0.into_iter().zip(0..).flat_map(|(word, index)| set_bits(word).map(move |bit| index * u64::BITS + bit))
    }
}

impl BitOrAssign for NumaIds {
    fn bitor_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own |= other);
    }
}

/// Leaves out ids above [`NumaIds::MAX`].
impl FromIterator<u32> for NumaIds {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        let mut words = [0; 4];
        for id in ids.into_iter().filter(|id| *id <= Self::MAX) {
            words[(id / u64::BITS) as usize] |= 1 << (id % u64::BITS);
        }
        Self(words)
    }
}

impl fmt::Debug for NumaIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

/// As `0,1`.
impl fmt::Display for NumaIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().enumerate().try_for_each(|(index, id)| write!(f, "{}{id}", if index == 0 { "" } else { "," }))
    }
}

impl fmt::Debug for NumaMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subsets_of_a_size_are_those_of_all_subsets() {
        for ids in [&[][..], &[0], &[0, 1, 2, 3, 4], &[1, 4, 5, 9, 62, 63]] {
            let nodes: NumaMask = ids.iter().copied().collect();
            let all: Vec<_> = nodes.subsets().collect();
            assert!(all.len() == 1 << ids.len() && all.is_sorted_by(|a, b| a < b), "{nodes}");
            for size in 0..8 {
                let expected: Vec<_> = all.iter().copied().filter(|mask| mask.count() == size).collect();
                assert_eq!(nodes.subsets_of(size).collect::<Vec<_>>(), expected, "{size} of {nodes}");
            }
        }
    }
}

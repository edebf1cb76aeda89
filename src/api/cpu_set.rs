//! Sets of CPU ids, written in the kernel's list format (`0-3,8`).

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

/// The most CPUs that Linux can be built for.
pub const MAX_CPUS: u32 = 8192;

pub type CpuSet = IdSet<MAX_CPUS>;

/// A bit set of ids below `LIMIT`. Its last word is never zero, so that equal sets compare equal.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct IdSet<const LIMIT: u32>(SmallVec<[u64; 4]>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a CPU list such as 0-3,8 with ids below {MAX_CPUS}")]
pub struct CpuSetError(String);

impl<const LIMIT: u32> IdSet<LIMIT> {
    /// Ids of `LIMIT` and above do not exist, and are left out.
    pub fn insert(&mut self, id: u32) {
        if id < LIMIT {
            let word = id as usize / 64;
            self.grow(word + 1);
            self.0[word] |= 1 << (id % 64);
        }
    }

    pub fn contains(&self, id: u32) -> bool {
        self.0.get(id as usize / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ids in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..).zip(&self.0).flat_map(|(index, word)| set_bits(*word).map(move |bit| index * 64 + bit))
    }

    /// How many ids are in both sets.
    pub fn shared_with(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).map(|(own, other)| (own & other).count_ones() as usize).sum()
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own & other != 0)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.0.truncate(other.0.len());
        for (own, other) in both.0.iter_mut().zip(&other.0) {
            *own &= other;
        }
        both.trim();
        both
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.subtract(other);
        rest
    }

    pub fn add(&mut self, other: &Self) {
        self.grow(other.0.len());
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own |= other;
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own &= !other;
        }
        self.trim();
    }

    /// The `count` lowest ids, or all if there are fewer.
    pub fn lowest(&self, count: usize) -> Self {
        self.iter().take(count).collect()
    }

    fn grow(&mut self, words: usize) {
        while self.0.len() < words {
            self.0.push(0);
        }
    }

    fn trim(&mut self) {
        while self.0.last() == Some(&0) {
            self.0.pop();
        }
    }
}

/// The positions of the ones, lowest first.
pub fn set_bits(mut word: u64) -> impl Iterator<Item = u32> + Clone {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}

// A derived clone would copy word by word through an iterator.
impl<const LIMIT: u32> Clone for IdSet<LIMIT> {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl<const LIMIT: u32> FromIterator<u32> for IdSet<LIMIT> {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        let mut set = Self::default();
        for id in ids {
            set.insert(id);
        }
        set
    }
}

impl FromStr for CpuSet {
    type Err = CpuSetError;

    fn from_str(text: &str) -> Result<Self, CpuSetError> {
        let mut set = Self::default();
        for run in text.split(',').map(str::trim).filter(|run| !run.is_empty()) {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => {
                    for cpu in first..=last {
                        set.insert(cpu);
                    }
                }
                _ => return Err(CpuSetError(text.chars().take(60).collect())),
            }
        }
        Ok(set)
    }
}

impl<const LIMIT: u32> fmt::Display for IdSet<LIMIT> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cpus = self.iter().peekable();
        while let Some(first) = cpus.next() {
            let mut last = first;
            while let Some(next) = cpus.next_if_eq(&(last + 1)) {
                last = next;
            }
            if first == last { write!(f, "{first}") } else { write!(f, "{first}-{last}") }?;
            if cpus.peek().is_some() {
                f.write_str(",")?;
            }
        }
        Ok(())
    }
}

impl<const LIMIT: u32> fmt::Debug for IdSet<LIMIT> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CpuSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> CpuSet {
        text.parse().unwrap()
    }

    #[test]
    fn lists_are_read_and_written_as_the_kernel_does() {
        for (text, canonical) in [("", ""), ("3,1,2\n", "1-3"), ("0-3, 8,63-64,8191", "0-3,8,63-64,8191")] {
            assert_eq!(set(text).to_string(), canonical);
        }
        for text in ["3-1", "-1", "a", "0-8192", "1-2-3", "99999999999"] {
            assert!(text.parse::<CpuSet>().is_err(), "{text}");
        }
    }

    #[test]
    fn results_equal_sets_of_any_other_origin() {
        let (wide, narrow) = (set("0-3,700"), set("2-5"));
        assert_eq!(wide.intersection(&narrow), set("2-3"));
        assert_eq!(wide.intersection(&set("9,701")), set(""));
        assert_eq!(wide.without(&set("1,700")), set("0,2-3"));
        assert_eq!((wide.shared_with(&narrow), wide.lowest(2)), (2, set("0-1")));
        let mut union = narrow;
        union.add(&wide);
        assert_eq!(union, set("0-5,700"));
    }
}

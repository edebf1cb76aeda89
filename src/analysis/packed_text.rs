//! Keeps an object's JSON as its differences from earlier objects, which takes a fraction of the room.
//!
//! Each object must be readable alone, in any order, and is too short for a compressor that starts from nothing. Our
//! deflate takes no dictionary, and unpacking a block of objects for each read would be slower than parsing the object.

use std::borrow::Cow;
use std::sync::Arc;

/// The shortest text that is looked up in the samples.
const WORD: usize = size_of::<u64>();
const INDEX_BITS: u32 = 14;
const MAX_SAMPLES: usize = u16::MAX as usize;
const MAX_SAMPLE: usize = MAX_SAMPLES / 4;
/// `lint` unpacks an object for each of its faults, and a huge one can have very many.
const MAX_PACKED: usize = 64 << 10;
const MAX_RUN: usize = u8::MAX as usize;
/// Objects keep their version of the samples alive, so a new version must be paid for by this many times its size in input.
const INPUT_PER_SAMPLE_BYTE: usize = 32;

#[derive(Debug)]
pub enum PackedText {
    Plain(Box<str>),
    /// A step is a count, that many bytes of text, and then the length and the two-byte offset of a part of the samples.
    Packed {
        samples: Arc<Vec<u8>>,
        steps: Box<[u8]>,
    },
}

/// Takes a text as a further sample when the samples so far do not serve it well.
#[derive(Debug, Default)]
pub struct Packer {
    samples: Arc<Vec<u8>>,
    /// By the hash of a word, where it last occurs in the samples.
    index: Vec<u16>,
    /// Bytes of input since the samples last changed.
    credit: usize,
    steps: Vec<u8>,
}

impl PackedText {
    pub fn get(&self) -> Cow<'_, str> {
        let (samples, mut rest) = match self {
            Self::Plain(text) => return Cow::Borrowed(text),
            Self::Packed { samples, steps } => (samples, &steps[..]),
        };
        let mut text = Vec::with_capacity(8 * rest.len());
        while let [count, tail @ ..] = rest
            && let Some((own, [length, low, high, tail @ ..])) = tail.split_at_checked(usize::from(*count))
        {
            let from = usize::from(u16::from_le_bytes([*low, *high]));
            text.extend_from_slice(own);
            text.extend_from_slice(&samples[from..from + usize::from(*length)]);
            rest = tail;
        }
        Cow::Owned(String::from_utf8(text).unwrap_or_default())
    }
}

impl Packer {
    pub fn pack(&mut self, text: &str) -> PackedText {
        let stays_plain = self.samples.is_empty() || text.len() > MAX_PACKED;
        let size = if stays_plain { text.len() } else { self.write_steps(text.as_bytes()) };
        let packed = match size < text.len() {
            true => PackedText::Packed { samples: self.samples.clone(), steps: self.steps[..].into() },
            false => PackedText::Plain(text.into()),
        };
        self.credit += text.len();
        let is_paid_for = self.credit >= INPUT_PER_SAMPLE_BYTE * (self.samples.len() + text.len());
        if size > text.len() / 4 && text.len() <= MAX_SAMPLE && is_paid_for {
            self.add_sample(text.as_bytes());
        }
        packed
    }

    fn add_sample(&mut self, text: &[u8]) {
        let kept = &self.samples[(self.samples.len() + text.len()).saturating_sub(MAX_SAMPLES)..];
        self.samples = Arc::new([kept, text].concat());
        self.index = vec![0; 1 << INDEX_BITS];
        for offset in 0..self.samples.len() {
            if let Some(word) = word_at(&self.samples, offset) {
                self.index[slot(word)] = offset as u16;
            }
        }
        self.credit = 0;
    }

    /// Returns their size.
    fn write_steps(&mut self, text: &[u8]) -> usize {
        let (samples, steps) = (&self.samples[..], &mut self.steps);
        steps.clear();
        let (mut written, mut at) = (0, 0);
        while let Some(word) = word_at(text, at) {
            let mut from = usize::from(self.index[slot(word)]);
            if word_at(samples, from) != Some(word) {
                at += 1;
                continue;
            }
            while at > written && from > 0 && text[at - 1] == samples[from - 1] {
                (at, from) = (at - 1, from - 1);
            }
            let mut length = WORD;
            while length + WORD <= MAX_RUN
                && word_at(text, at + length).is_some_and(|word| word_at(samples, from + length) == Some(word))
            {
                length += WORD;
            }
            while length < MAX_RUN && text.get(at + length).is_some_and(|it| samples.get(from + length) == Some(it)) {
                length += 1;
            }
            write_step(steps, &text[written..at], from, length);
            at += length;
            written = at;
        }
        if written < text.len() {
            write_step(steps, &text[written..], 0, 0);
        }
        steps.len()
    }
}

fn write_step(steps: &mut Vec<u8>, mut own: &[u8], from: usize, length: usize) {
    while own.len() > MAX_RUN {
        write_step(steps, &own[..MAX_RUN], 0, 0);
        own = &own[MAX_RUN..];
    }
    let [low, high] = (from as u16).to_le_bytes();
    steps.push(own.len() as u8);
    steps.extend_from_slice(own);
    steps.extend_from_slice(&[length as u8, low, high]);
}

fn word_at(text: &[u8], offset: usize) -> Option<u64> {
    text.get(offset..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
}

/// Fibonacci hashing.
fn slot(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - INDEX_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(text: &PackedText) -> usize {
        match text {
            PackedText::Plain(text) => text.len(),
            PackedText::Packed { steps, .. } => steps.len(),
        }
    }

    #[test]
    fn every_text_comes_back_as_it_was() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise =
            |length| String::from_iter((0..length).map(|_| ['a', 'é', '"', '語', '0', '\0'][random.usize(..6)]));
        let parts = Vec::from_iter([0, 1, 7, 8, 9, 100, 254, 255, 256, 700, 3000].map(&mut noise));
        let (mut packer, mut all) = (Packer::default(), Vec::new());
        for round in 0..1500 {
            let text = String::from_iter((0..round % 5).map(|_| parts[random.usize(..parts.len())].as_str()));
            let text = format!("{}{text}{}", random.u64(..), "x".repeat(round % 300));
            // As after a long input, so that the samples fill up and the oldest are dropped.
            if round % 20 == 0 {
                packer.add_sample(&text.as_bytes()[..text.len().min(MAX_SAMPLE)].repeat(2));
                packer.add_sample(parts[round % parts.len()].as_bytes());
            }
            all.push((packer.pack(&text), text));
        }
        assert_eq!(packer.samples.len(), MAX_SAMPLES);
        assert!(all.iter().filter(|(packed, text)| size(packed) < text.len() / 2).count() > 500);
        for (packed, text) in all.into_iter().chain([(packer.pack(""), String::new())]) {
            assert!(packed.get() == text && size(&packed) <= text.len(), "{text}");
        }
    }

    #[test]
    fn objects_of_several_kinds_take_a_fraction_of_their_size_with_their_samples() {
        let (mut packer, mut samples) = (Packer::default(), std::collections::BTreeMap::new());
        let (mut plain, mut all) = (0, Vec::new());
        for number in 0..3000 {
            let fields = (0..30).map(|field| format!("\"field{}\":\"value\",", field * 7919 + number % 3 * 104_729));
            let text = format!("{{{}\"name\":\"job-{number}\"}}", String::from_iter(fields));
            plain += text.len();
            all.push(packer.pack(&text));
            samples.insert(Arc::as_ptr(&packer.samples), packer.samples.len());
        }
        let packed = all.iter().map(size).chain(samples.into_values()).sum::<usize>();
        assert!(packed < plain / 3, "{packed} of {plain}");
        let huge = all[0].get().repeat(200);
        assert!(matches!(packer.pack(&huge), PackedText::Plain(_)));
    }
}

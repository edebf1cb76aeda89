//! Keeps an object's JSON compressed, with earlier objects as the dictionary.
//!
//! Each object must be readable alone, in any order, and is too short for a compressor that starts from nothing.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use zstd_safe::{CCtx, CDict, DCtx};

const LEVEL: i32 = 1;
const MAX_SAMPLES: usize = 64 << 10;
const MAX_SAMPLE: usize = MAX_SAMPLES / 4;
/// `lint` unpacks an object for each of its faults, and a huge one can have very many.
const MAX_PACKED: usize = 64 << 10;
/// Objects keep their version of the samples alive, so a new version must be paid for by this many times its size in input.
const INPUT_PER_SAMPLE_BYTE: usize = 32;

thread_local! {
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

#[derive(Debug)]
pub enum PackedText {
    Plain(Box<str>),
    Packed { samples: Arc<Vec<u8>>, frame: Box<[u8]> },
}

/// Takes a text as a further sample when the samples so far do not serve it well.
#[derive(Default)]
pub struct Packer {
    samples: Arc<Vec<u8>>,
    /// For the samples, if there are any.
    compressor: Option<(CCtx<'static>, CDict<'static>)>,
    /// Bytes of input since the samples last changed.
    credit: usize,
}

impl PackedText {
    pub fn get(&self) -> Cow<'_, str> {
        let (samples, frame) = match self {
            Self::Plain(text) => return Cow::Borrowed(text),
            Self::Packed { samples, frame } => (samples, frame),
        };
        // None of this can fail for a frame that `Packer` has made.
        let length = zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or_default();
        let mut text = Vec::with_capacity(length as usize);
        _ = DECOMPRESSOR.with_borrow_mut(|context| context.decompress_using_dict(&mut text, frame, samples));
        Cow::Owned(String::from_utf8(text).unwrap_or_default())
    }
}

impl Packer {
    pub fn pack(&mut self, text: &str) -> PackedText {
        let frame = self.compress(text).filter(|frame| frame.len() < text.len());
        let size = frame.as_ref().map_or(text.len(), |frame| frame.len());
        let packed = match frame {
            Some(frame) => PackedText::Packed { samples: self.samples.clone(), frame },
            None => PackedText::Plain(text.into()),
        };
        self.credit += text.len();
        let is_paid_for = self.credit >= INPUT_PER_SAMPLE_BYTE * (self.samples.len() + text.len());
        if size > text.len() / 4 && text.len() <= MAX_SAMPLE && is_paid_for {
            self.add_sample(text.as_bytes());
        }
        packed
    }

    fn compress(&mut self, text: &str) -> Option<Box<[u8]>> {
        let (context, dictionary) = self.compressor.as_mut().filter(|_| text.len() <= MAX_PACKED)?;
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(text.len()));
        context.compress_using_cdict(&mut frame, text.as_bytes(), dictionary).ok()?;
        Some(frame[..].into())
    }

    /// The samples are text, so they never start with the bytes that mark a trained dictionary.
    fn add_sample(&mut self, text: &[u8]) {
        let kept = &self.samples[(self.samples.len() + text.len()).saturating_sub(MAX_SAMPLES)..];
        self.samples = Arc::new([kept, text].concat());
        self.compressor = Some((CCtx::create(), CDict::create(&self.samples, LEVEL)));
        self.credit = 0;
    }
}

impl fmt::Debug for Packer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Packer")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(text: &PackedText) -> usize {
        match text {
            PackedText::Plain(text) => text.len(),
            PackedText::Packed { frame, .. } => frame.len(),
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

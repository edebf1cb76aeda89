//! Names and UIDs. Several controllers keep those of each object, and so share one copy.

use std::borrow::Borrow;
use std::fmt;
use std::hash::BuildHasher;
use std::ops::Deref;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A short, immutable string that is cheap to clone: inline up to 23 bytes, shared beyond.
pub type Name = smol_str::SmolStr;

/// The UID of an object. It is a type of its own so that it cannot be mistaken for the object's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Uid(Name);

impl Uid {
    pub fn new(text: &str) -> Self {
        Self(interned(text))
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl Deref for Uid {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Uid {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

const MAX_INLINE: usize = 23;
/// Several pages of a list, since one controller may be that far behind another.
const REMEMBERED: usize = 4096;

static RECENT: [Mutex<Name>; REMEMBERED] = [const { Mutex::new(Name::new_static("")) }; REMEMBERED];

/// As `Name::new`, but without a new allocation if the text was asked for lately.
pub fn interned(text: &str) -> Name {
    if text.len() <= MAX_INLINE {
        return Name::new(text);
    }
    let mut recent = RECENT[FixedState::default().hash_one(text) as usize % REMEMBERED].lock();
    if *recent != text {
        *recent = Name::new(text);
    }
    recent.clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_share_a_slot_stay_apart_and_equal_ones_share_memory() {
        let mut shared = 0;
        for text in (0..2 * REMEMBERED).map(|number| format!("{number:036}")) {
            let [first, second] = [interned(&text), interned(&text)];
            assert_eq!([first.as_str(), second.as_str()], [&text, &text]);
            shared += usize::from(first.as_ptr() == second.as_ptr());
        }
        // Other tests use the same slots meanwhile.
        assert!(shared > REMEMBERED);
    }
}

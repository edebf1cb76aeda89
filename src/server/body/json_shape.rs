//! Estimates from JSON text, without allocating, how much memory it takes once it is parsed and worked on.
//!
//! Size alone says little: `{"a":0},` has 8 bytes and becomes a map of 600, and a handler may hold five copies.
//! `cargo bench --bench requests` checks the weights against the real process.

/// Real objects stay under 30 levels; `managedFields` and the review around them add a few.
pub const MAX_DEPTH: usize = 100;

/// A map's first node in each copy, or a struct as large as a container's.
const PER_OBJECT: usize = 2560;
const PER_ARRAY: usize = 512;
const PER_VALUE: usize = 320;
const PER_BYTE: usize = 6;
/// A parse error quotes a misplaced string in full, with escapes, and is then copied.
const PER_BYTE_IN_AN_ERROR: usize = 16;
/// Up to this size, what an error could quote is too little to count.
const SHORT: usize = 256 << 10;

#[derive(Debug, Default)]
pub struct JsonShape {
    /// serde_json's own limit does not cover the fields that it skips or keeps raw.
    pub too_deep: bool,
    bytes: usize,
    objects: usize,
    arrays: usize,
    commas: usize,
    longest_string: usize,
}

impl JsonShape {
    /// The text need not be valid.
    pub fn of(json: &[u8]) -> Self {
        // Counting is many times quicker than following the strings, and is close enough for a list of node names.
        if json.len() <= SHORT {
            let count = |wanted| memchr::memchr_iter(wanted, json).count();
            let (objects, arrays) = (count(b'{'), count(b'['));
            if objects + arrays <= MAX_DEPTH {
                return Self { bytes: json.len(), objects, arrays, commas: count(b','), ..Self::default() };
            }
        }
        super::off_the_workers(json.len(), || Self::scan(json))
    }

    fn scan(json: &[u8]) -> Self {
        let mut shape = Self { bytes: json.len(), ..Self::default() };
        let (mut depth, mut index, mut previous) = (0_usize, 0, b' ');
        while index < json.len() {
            let byte = json[index];
            index += 1;
            match byte {
                b'"' => {
                    let start = index;
                    while index < json.len() && json[index] != b'"' {
                        index += if json[index] == b'\\' { 2 } else { 1 };
                    }
                    shape.longest_string = shape.longest_string.max(index - start);
                    index += 1;
                }
                // An empty object as a field allocates nothing, and `managedFields` are made of those.
                b'{' if previous == b':' && json.get(index) == Some(&b'}') => {
                    shape.too_deep |= depth >= MAX_DEPTH;
                    index += 1;
                }
                b'{' | b'[' => {
                    *(if byte == b'{' { &mut shape.objects } else { &mut shape.arrays }) += 1;
                    depth += 1;
                    shape.too_deep |= depth > MAX_DEPTH;
                }
                b'}' | b']' => depth = depth.saturating_sub(1),
                b',' => shape.commas += 1,
                _ => {}
            }
            previous = byte;
        }
        shape
    }

    /// For a text that is parsed as a whole.
    pub fn parsed_size(&self) -> usize {
        let weighted =
            [(self.objects, PER_OBJECT), (self.arrays, PER_ARRAY), (self.commas, PER_VALUE), (self.bytes, PER_BYTE)];
        weighted.into_iter().fold(0, |sum: usize, (count, weight)| sum.saturating_add(count.saturating_mul(weight)))
    }

    /// For a text of which only some strings are kept, the rest being skipped or borrowed.
    pub fn skimmed_size(&self) -> usize {
        self.longest_string.saturating_mul(PER_BYTE_IN_AN_ERROR)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn too_deep(json: &str) -> bool {
        JsonShape::of(json.as_bytes()).too_deep
    }

    #[test]
    fn the_depth_is_that_of_the_parsed_value_whatever_its_strings_hold() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let depth = rng.usize(MAX_DEPTH - 3..MAX_DEPTH + 4);
            let mut noise =
                || (0..rng.usize(..6)).filter_map(|_| rng.choice(['"', '\\', '[', '{', '}', 'é'])).collect::<String>();
            let value = (1..depth).fold(json!({}), |inner, level| match level % 2 {
                0 => json!([noise(), inner]),
                _ => json!({noise(): inner}),
            });
            assert_eq!(too_deep(&value.to_string()), depth > MAX_DEPTH, "{value}");
        }
    }

    #[test]
    fn brackets_count_only_outside_strings() {
        let deep = "[".repeat(MAX_DEPTH + 1);
        assert!(too_deep(&deep));
        assert!(too_deep(&format!(r#"{{"a\\": {deep}"#)));
        assert!(!too_deep(&format!(r#"{{"a\"{deep}": 1}}"#)));
        assert!(!too_deep(&format!(r#""{deep}\"#)));
        assert!(!too_deep(&"[]".repeat(MAX_DEPTH + 1)));
    }

    #[test]
    fn an_update_of_a_job_as_large_as_etcd_allows_fits_the_budget() {
        let names = || (0..10_000).map(|index| format!("VARIABLE_{index}"));
        let env: Value = names().map(|name| json!({"name": name, "value": "some-value-of-a-usual-length"})).collect();
        let owned = json!({".": {}, "f:name": {}, "f:value": {}});
        let fields: Value = names().map(|name| (format!(r#"k:{{"name":"{name}"}}"#), owned.clone())).collect();
        let job = json!({"env": env, "managedFields": fields});
        let review = json!({"object": job, "oldObject": job}).to_string();
        assert!(review.len() > 2 * 1_300_000);
        assert!(review.len() + JsonShape::of(review.as_bytes()).parsed_size() < 160 << 20);
    }
}

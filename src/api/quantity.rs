//! Kubernetes quantities, read exactly and kept as they were spelt.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::Name;

pub type ResourceList = BTreeMap<Name, Quantity>;

/// 1000000E, in billionths. Multiplying that by a pod count, or adding up a cluster, does not overflow.
const MAX_NANOS: i128 = 10_i128.pow(33);
/// Kubernetes caps quantities with a binary suffix here.
const MAX_BINARY_NANOS: i128 = i64::MAX as i128 * 1_000_000_000;
const MAX_LENGTH: usize = 128;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// The text of a quantity. Equality compares spellings; compare [`Quantity::millis`] for values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Quantity(Name);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity; write a number with an optional suffix, such as 2, 500m or 16Gi")]
    Malformed(Name),
    #[error("{0:?} is too large; the limit is 1000000E")]
    TooLarge(Name),
}

impl Quantity {
    pub fn new(text: &str) -> Self {
        Self(text.trim().into())
    }

    /// The canonical spelling, with a binary suffix if one is wanted and exact.
    pub fn from_millis(millis: i128, binary: bool) -> Self {
        let in_steps_of = |mut value: i128, step: i128, max_steps: usize| {
            let mut steps = 0;
            while value != 0 && value % step == 0 && steps < max_steps {
                value /= step;
                steps += 1;
            }
            (value, steps)
        };
        if millis == 0 {
            return Self::default();
        }
        if binary && millis % 1_024_000 == 0 && millis.unsigned_abs() / 1000 <= i64::MAX as u128 {
            let (value, steps) = in_steps_of(millis / 1_024_000, 1024, BINARY_SUFFIXES.len() - 1);
            return Self(smol_str::format_smolstr!("{value}{}", BINARY_SUFFIXES[steps]));
        }
        let (value, steps) = in_steps_of(millis, 1000, DECIMAL_SUFFIXES.len() - 3);
        Self(smol_str::format_smolstr!("{value}{}", DECIMAL_SUFFIXES[steps + 2]))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The value in thousandths, rounded away from zero as the API server rounds resource lists.
    pub fn millis(&self) -> Result<i128, QuantityError> {
        self.nanos().map(|nanos| nanos.signum() * ((nanos.abs() + 999_999) / 1_000_000))
    }

    /// The value in billionths, rounded away from zero.
    pub fn nanos(&self) -> Result<i128, QuantityError> {
        let malformed = || QuantityError::Malformed(self.0.chars().take(40).collect());
        if self.0.is_empty() || self.0.len() > MAX_LENGTH {
            return Err(malformed());
        }
        let (sign, unsigned) = match self.0.strip_prefix('-') {
            Some(rest) => (-1, rest),
            None => (1, self.0.strip_prefix('+').unwrap_or(&self.0)),
        };
        let (whole, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let (twos, tens) = scale_of(suffix).ok_or_else(malformed)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0').collect();
        match scaled(digits, twos, tens + 9 - fraction.len() as i64) {
            value if twos > 0 => Ok(sign * value.unwrap_or(i128::MAX).min(MAX_BINARY_NANOS)),
            Some(value) if value <= MAX_NANOS => Ok(sign * value),
            _ => Err(QuantityError::TooLarge(self.0.clone())),
        }
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The powers of two and of ten that a suffix stands for.
fn scale_of(suffix: &str) -> Option<(u32, i64)> {
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, 3 * index as i64 - 9));
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((10 * (index as u32 + 1), 0));
    }
    suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok().map(|exponent| (0, exponent.into()))
}

/// `digits × 2^twos × 10^tens`, rounded up; `None` on overflow. Works on digits, so that no precision is lost.
fn scaled(mut digits: smallvec::SmallVec<[u8; 48]>, twos: u32, tens: i64) -> Option<i128> {
    let mut carry = 0_u128;
    for digit in digits.iter_mut().rev() {
        carry += u128::from(*digit) << twos;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
    while carry > 0 {
        digits.insert(0, (carry % 10) as u8);
        carry /= 10;
    }
    let dropped = usize::try_from(-tens).unwrap_or(0).min(digits.len());
    let (kept, rest) = digits.split_at(digits.len() - dropped);
    let value = kept.iter().try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add((*digit).into()))?;
    if value == 0 || tens <= 0 {
        return value.checked_add(rest.iter().any(|digit| *digit != 0).into());
    }
    value.checked_mul(10_i128.checked_pow(tens.try_into().ok()?)?)
}

impl Default for Quantity {
    fn default() -> Self {
        Self(Name::new_inline("0"))
    }
}

impl From<&str> for Quantity {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrNumber;
        impl de::Visitor<'_> for TextOrNumber {
            type Value = Quantity;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity, such as 2, \"500m\" or \"16Gi\"")
            }
            fn visit_str<E>(self, text: &str) -> Result<Quantity, E> {
                Ok(Quantity::new(text))
            }
            fn visit_i64<E>(self, number: i64) -> Result<Quantity, E> {
                Ok(Quantity::new(&number.to_string()))
            }
            fn visit_u64<E>(self, number: u64) -> Result<Quantity, E> {
                Ok(Quantity::new(&number.to_string()))
            }
            fn visit_f64<E>(self, number: f64) -> Result<Quantity, E> {
                Ok(Quantity::new(&format!("{number:?}")))
            }
            fn visit_unit<E>(self) -> Result<Quantity, E> {
                Ok(Quantity::default())
            }
        }
        deserializer.deserialize_any(TextOrNumber)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_exact() {
        let cases: &[(&str, i128)] = &[
            ("1", 1000),
            ("+1.500", 1500),
            ("-0.0001", -1),
            ("500m", 500),
            (".5", 500),
            ("5.", 5000),
            (".", 0),
            ("Ki", 0),
            ("1n", 1),
            ("1E3", 1_000_000),
            ("1e-2", 10),
            ("2E", 2 * 10_i128.pow(21)),
            ("1536Mi", 1_610_612_736_000),
            ("1.1Gi", 1_181_116_006_400),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("0e2000000000", 0),
            ("1e-2000000000", 1),
            ("1.0000000000000000000000000000000000000000000001", 1001),
            ("999999999999999999999999999999999999999999Ei", i128::from(i64::MAX) * 1000),
        ];
        for (text, millis) in cases {
            assert_eq!(Quantity::new(text).millis(), Ok(*millis), "{text}");
        }
    }

    #[test]
    fn bad_text_is_named() {
        for text in ["", "1K", "1ki", "1e1.5", "1 Gi", "1..2", "--1", "1e", "½", "1e99999999999", &"9".repeat(200)] {
            assert!(matches!(Quantity::new(text).millis(), Err(QuantityError::Malformed(_))), "{text}");
        }
        for text in ["1000001E", "1e25", "-1e2000000000", &"9".repeat(100)] {
            assert_eq!(Quantity::new(text).millis(), Err(QuantityError::TooLarge(text.into())), "{text}");
        }
    }

    #[test]
    fn canonical_spelling() {
        let cases = [("1.5", "1500m"), ("1000m", "1"), ("0Gi", "0"), ("2000", "2k"), ("4000E", "4000E")];
        for (text, canonical) in cases {
            assert_eq!(Quantity::from_millis(Quantity::new(text).millis().unwrap(), false).as_str(), canonical);
        }
        for (text, canonical) in [("1.5Gi", "1536Mi"), ("1.1Gi", "1181116006400m"), ("1000", "1k"), ("512", "512")] {
            assert_eq!(Quantity::from_millis(Quantity::new(text).millis().unwrap(), true).as_str(), canonical);
        }
    }

    #[test]
    fn json_forms() {
        let read: Vec<Quantity> = serde_json::from_str(r#"[" 1Gi ", 3, 0.25, 1e21, null]"#).unwrap();
        let values: Vec<i128> = read.iter().map(|quantity| quantity.millis().unwrap()).collect();
        assert_eq!(values, [1000 << 30, 3000, 250, 10_i128.pow(24), 0]);
    }

    #[test]
    fn spelling_round_trips_and_noise_never_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let millis = (rng.i128(-5000..5000) << rng.u32(0..45)) * 10_i128.pow(rng.u32(0..9));
            assert_eq!(Quantity::from_millis(millis, rng.bool()).millis(), Ok(millis));
            let noise: String = (0..rng.usize(0..12))
                .filter_map(|_| rng.choice("0199.+-eEKiGm é".chars().collect::<Vec<_>>()))
                .collect();
            assert!(Quantity::new(&noise).nanos().map_or(true, |nanos| nanos.abs() <= MAX_NANOS), "{noise}");
        }
    }
}

//! Durations as Go programs write them: `90s`, `1h30m`, `1.5h`.

use std::time::Duration;

use jiff::SignedDuration;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// About Go's limit, and far from overflowing when added to a date.
const MAX_DURATION: Duration = Duration::from_hours(290 * 365 * 24);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // jiff also reads ISO 8601 and words, which Kueue would refuse.
    let go_like = text.chars().all(|c| c.is_ascii_digit() || ".+hmsunµ".contains(c));
    let parsed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok().filter(|_| go_like) };
    match parsed.and_then(|duration| Duration::try_from(duration).ok()) {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err(format!("{text:?} is longer than 290 years; use a shorter duration")),
        None => Err(format!("{text:?} is not a duration; write it like 90s, 10m or 1h30m")),
    }
}

pub(super) fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => parse_duration(&text),
        other => parse_duration(&other.to_string()),
    }
    .map_err(D::Error::custom)
}

pub(super) fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    required(deserializer).map(Some)
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match u32::deserialize(deserializer)? {
        0 => Err(D::Error::custom("must be 1 or more")),
        seconds => Ok(Duration::from_secs(seconds.into())),
    }
}

//! How long the API server waits for a webhook's answer, which it sends as `?timeout=`.

use std::time::Duration;

use axum::http::Uri;

use crate::api::install_names::BINDING_TIMEOUT_SECONDS;

const FULL: Duration = Duration::from_secs(BINDING_TIMEOUT_SECONDS as u64);

/// At most the binding webhook's full timeout, which also stands in for one that is missing or cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallTimeout(Duration);

impl CallTimeout {
    /// The API server rounds up to whole seconds, and allows a webhook 30 at most.
    pub fn of(uri: &Uri) -> Self {
        let given = uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("timeout="));
        let seconds = given.and_then(|text| text.strip_suffix('s')?.parse().ok());
        Self(seconds.map_or(FULL, Duration::from_secs).min(FULL))
    }

    /// The longest that an answer may be held back. An answer that comes too late lets the pod through unchecked.
    pub fn hold_limit(self) -> Duration {
        self.0 / 2
    }

    /// A short call is the only one for its Binding, unless the answer asks for a second.
    pub fn is_short(self) -> bool {
        self.0 < FULL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_held_for_half_of_the_callers_timeout() {
        let cases = [
            ("/?timeout=2s", 1000, true),
            ("/?a=b&timeout=1s", 500, true),
            ("/?timeout=10s", 5000, false),
            ("/?timeout=30s", 5000, false),
            ("/?timeout=18446744073709551615s", 5000, false),
            ("/?timeout=-2s", 5000, false),
            ("/?timeout=", 5000, false),
            ("/", 5000, false),
        ];
        for (uri, milliseconds, is_short) in cases {
            let timeout = CallTimeout::of(&Uri::from_static(uri));
            assert_eq!((timeout.hold_limit().as_millis(), timeout.is_short()), (milliseconds, is_short), "{uri}");
        }
    }
}

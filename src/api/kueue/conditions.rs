//! Reading and setting status conditions.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// The API server refuses a longer message.
const MAX_MESSAGE_BYTES: usize = 32_768;

/// A condition that changed at `now`. The time is cut to whole seconds, as the API server stores it.
pub fn new_condition(kind: &str, is_true: bool, reason: &str, message: &str, now: Timestamp) -> Condition {
    Condition {
        type_: kind.into(),
        status: if is_true { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
        last_transition_time: whole_seconds(now),
        observed_generation: None,
    }
}

pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// A list of conditions with one entry per type.
pub trait Conditions {
    fn of_type(&self, kind: &str) -> Option<&Condition>;

    /// Adds or replaces a condition, keeping the old transition time if the status is the same.
    /// Returns whether anything changed.
    fn set(&mut self, condition: Condition) -> bool;

    /// The condition, if its status is `True`.
    fn find_true(&self, kind: &str) -> Option<&Condition> {
        self.of_type(kind).filter(|condition| condition.status == "True")
    }

    fn is_true(&self, kind: &str) -> bool {
        self.find_true(kind).is_some()
    }
}

impl Conditions for Vec<Condition> {
    fn of_type(&self, kind: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.type_ == kind)
    }

    fn set(&mut self, mut condition: Condition) -> bool {
        let Some(old) = self.iter_mut().find(|old| old.type_ == condition.type_) else {
            self.push(condition);
            return true;
        };
        if old.status == condition.status {
            condition.last_transition_time = old.last_transition_time.clone();
        }
        let changed = *old != condition;
        *old = condition;
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64, is_true: bool, message: &str) -> Condition {
        new_condition("Active", is_true, "Ready", message, Timestamp::new(second, 5).unwrap())
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = vec![at(1, true, "a")];
        assert!(!conditions.set(at(2, true, "a")));
        assert!(conditions.set(at(3, true, "b")));
        assert_eq!(conditions, [at(1, true, "b")]);
        assert!(conditions.set(at(4, false, "b")));
        assert_eq!(conditions, [at(4, false, "b")]);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(at(1, true, &"€".repeat(20_000)).message.len(), 32_766);
    }
}

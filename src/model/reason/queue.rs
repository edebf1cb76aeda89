//! Why a Workload waits.

use std::fmt;

use super::Outlook;

#[derive(Clone, Debug, PartialEq)]
pub enum QueueReason {}

impl QueueReason {
    pub fn code(&self) -> &'static str {
        match *self {}
    }

    pub fn outlook(&self) -> Outlook {
        match *self {}
    }
}

impl fmt::Display for QueueReason {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

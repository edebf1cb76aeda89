//! Why something waits or is refused: the numbers, the way out, and whether waiting can help.

mod kubelet;
mod queue;

use std::fmt;

pub use kubelet::*;
pub use queue::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// It can pass as other work ends or a component catches up.
    NotNow,
    /// Somebody has to change the request or the set-up.
    Never,
}

/// `Display` gives the message, with its numbers and the way out.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Queue(QueueReason),
    Kubelet(KubeletReason),
}

impl Reason {
    /// A CamelCase word from a small fixed set, fit for a metric label or an event reason.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Queue(reason) => reason.code(),
            Self::Kubelet(reason) => reason.code(),
        }
    }

    pub fn outlook(&self) -> Outlook {
        match self {
            Self::Queue(reason) => reason.outlook(),
            Self::Kubelet(reason) => reason.outlook(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(reason) => reason.fmt(f),
            Self::Kubelet(reason) => reason.fmt(f),
        }
    }
}

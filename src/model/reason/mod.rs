//! Why something waits or is refused: the numbers, the way out, and whether waiting can help.

mod alignment;
mod devices;
mod kubelet;
mod placement;
mod queue;

use std::fmt;

pub use alignment::*;
pub use devices::*;
pub use kubelet::*;
pub use placement::*;
pub use queue::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resolvability {
    /// It can pass as other work ends or a component catches up.
    NotNow,
    /// Somebody has to change the request or the set-up.
    Never,
}

/// `Display` gives the message, with its numbers and the way out.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Queue(Box<QueueReason>),
    Placement(PlacementReason),
    Kubelet(KubeletReason),
}

impl Reason {
    /// A CamelCase word from a small fixed set, fit for a metric label or an event reason.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Queue(reason) => reason.code(),
            Self::Placement(reason) => reason.code(),
            Self::Kubelet(reason) => reason.code(),
        }
    }

    /// A phrase from a small fixed set, without numbers.
    pub fn summary(&self) -> &'static str {
        match self {
            Self::Queue(_) => "the Workload waits in its queue",
            Self::Placement(reason) => reason.summary(),
            Self::Kubelet(reason) => reason.summary(),
        }
    }

    pub fn resolvability(&self) -> Resolvability {
        match self {
            Self::Queue(reason) => reason.resolvability(),
            Self::Placement(reason) => reason.resolvability(),
            Self::Kubelet(reason) => reason.resolvability(),
        }
    }

    /// Whether the node has the capacity in total, but not where the pod needs it.
    pub fn is_about_numa_capacity(&self) -> bool {
        match self {
            Self::Placement(reason) => matches!(reason, PlacementReason::NotAligned { ever: true, .. }),
            Self::Kubelet(reason) if reason.resolvability() == Resolvability::NotNow => {
                matches!(reason.cause(), KubeletCause::NoNumaRoom { .. } | KubeletCause::MemoryGroups { .. })
            }
            _ => false,
        }
    }

    /// The message, without the names of other namespaces' objects.
    pub fn redacted_for(&self, namespace: &str) -> String {
        match self {
            Self::Kubelet(reason) => reason.redacted_for(namespace).to_string(),
            _ => self.to_string(),
        }
    }
}

impl From<PlacementReason> for Reason {
    fn from(reason: PlacementReason) -> Self {
        Self::Placement(reason)
    }
}

impl From<KubeletReason> for Reason {
    fn from(reason: KubeletReason) -> Self {
        Self::Kubelet(reason)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(reason) => reason.fmt(f),
            Self::Placement(reason) => reason.fmt(f),
            Self::Kubelet(reason) => reason.fmt(f),
        }
    }
}

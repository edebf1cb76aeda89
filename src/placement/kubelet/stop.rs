//! The ways in which an admission ends early, before they are put into words.

use super::effort::Spent;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    Rejected(Failure),
    KubeletHangs,
    TooManyCases,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Topology,
    /// By position in the container's device requests.
    Devices {
        request: usize,
    },
    PartialCore {
        threads: u64,
    },
    TooFewCores {
        free: u64,
    },
    TooFewCpus {
        free: u64,
    },
    Spread,
    FractionalBytes {
        kind: usize,
    },
    Memory,
}

impl Failure {
    pub fn kubelet_reason(self) -> &'static str {
        match self {
            Self::Topology => "TopologyAffinityError",
            Self::PartialCore { .. } | Self::TooFewCores { .. } => "SMTAlignmentError",
            _ => "UnexpectedAdmissionError",
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Rejected(failure)
    }
}

impl From<Spent> for Stop {
    fn from(_: Spent) -> Self {
        Self::TooManyCases
    }
}

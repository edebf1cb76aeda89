//! The ways in which an admission ends early, before they are put into words.

use super::budget::BudgetExhausted;

#[derive(Clone, Copy, Debug)]
pub(super) enum AdmissionAbort {
    Rejected(AdmissionError),
    KubeletHangs,
    TooManyCases,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AdmissionError {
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

impl AdmissionError {
    /// As `pkg/kubelet/cm/admission` reports it.
    pub fn kubelet_reason(self) -> &'static str {
        match self {
            Self::Topology => "TopologyAffinityError",
            Self::PartialCore { .. } | Self::TooFewCores { .. } => "SMTAlignmentError",
            _ => "UnexpectedAdmissionError",
        }
    }
}

impl From<AdmissionError> for AdmissionAbort {
    fn from(error: AdmissionError) -> Self {
        Self::Rejected(error)
    }
}

impl From<BudgetExhausted> for AdmissionAbort {
    fn from(_: BudgetExhausted) -> Self {
        Self::TooManyCases
    }
}

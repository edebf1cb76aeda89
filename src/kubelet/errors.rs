//! The ways in which an admission ends early, before they are put into words.

use super::budget::BudgetExhausted;

#[derive(Clone, Copy, Debug)]
pub(super) enum AdmissionAbort {
    Rejected(AdmissionError),
    KubeletHangs,
    SlowHintSearch,
    TooManyCases,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AdmissionError {
    /// The policy rejects every merged hint.
    Topology,
    /// Too few for one of the container's device requests, given by position.
    Devices { request: usize },
    /// Under `full-pcpus-only`, the request is no multiple of the threads in a core.
    PartialCore { threads: u64 },
    /// Under `full-pcpus-only`; `free` counts CPUs.
    TooFewCores { free: u64 },
    /// On the whole node.
    TooFewCpus { free: u64 },
    /// Under `distribute-cpus-across-numa`, the chosen NUMA nodes cannot give their share.
    Spread,
    /// The Memory Manager takes only whole bytes.
    FractionalBytes { kind: usize },
    /// The Memory Manager finds no NUMA nodes that agree with the hint.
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

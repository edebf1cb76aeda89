//! Why a Workload slice is kept out of its queue.

use std::fmt::{self, Formatter};

use crate::api::kueue::annotation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SliceObstacle {
    /// The slice that it replaces is pending, stopping, or still replacing another.
    NotRunning,
    /// Another slice replaces the same one, and goes first.
    Rival,
    /// The two are not slices of one job.
    Unrelated,
    /// The queue would no longer give it the same flavors for the same resources.
    OtherFlavors,
}

impl SliceObstacle {
    pub(super) fn passes(self) -> bool {
        matches!(self, Self::NotRunning | Self::Rival)
    }

    pub(super) fn write(self, f: &mut Formatter<'_>, replaced: &str) -> fmt::Result {
        match self {
            Self::NotRunning => {
                write!(f, "It waits to replace Workload {replaced}, until that one runs or has finished.")
            }
            Self::Rival => write!(f, "It waits to replace Workload {replaced}, for which another slice goes first."),
            Self::Unrelated => write!(
                f,
                "It cannot replace Workload {replaced}: slices need the same owner, slice name, queue and pod sizes. \
                 Delete it, and create it without the annotation {}.",
                annotation::WORKLOAD_SLICE_REPLACEMENT_FOR
            ),
            Self::OtherFlavors => write!(
                f,
                "It cannot replace Workload {replaced}: the queue would now give it other flavors or resources than the \
                 running pods have. Undo that change, or restart the job by deactivating and activating {replaced}."
            ),
        }
    }
}

//! The reasons of a false QuotaReserved condition, which are Kueue's.

use super::{FlavorMismatch, QueueReason};
use crate::api::kueue::reason;

impl QueueReason {
    /// As Kueue 0.20 has it.
    pub fn finer_condition_reason(&self) -> &'static str {
        match self {
            Self::Deactivated => reason::DEACTIVATED,
            Self::Gated { .. } | Self::Held | Self::PreemptionGated { .. } => reason::ADMISSION_GATED,
            Self::Policy { obstacle, .. } if obstacle.passes() => reason::WAITING_FOR_QUOTA,
            Self::Policy { .. } => reason::MISCONFIGURED,
            Self::Unreadable { .. }
            | Self::NoQueueName
            | Self::LocalQueueMissing { .. }
            | Self::ClusterQueueMissing { .. }
            | Self::NamespaceNotSelected { .. }
            | Self::Devices(_)
            | Self::OutOfBounds(_) => reason::MISCONFIGURED,
            Self::LocalQueueStopped { .. } | Self::ClusterQueueInactive { .. } => reason::SUSPENDED,
            Self::NeverFits { flavors, .. }
                if flavors.iter().any(|(_, why)| matches!(why, FlavorMismatch::TooLarge { .. })) =>
            {
                reason::EXCEEDS_MAX_QUOTA
            }
            Self::NeverFits { .. } | Self::Uncovered { .. } => reason::NO_MATCHING_FLAVOR,
            Self::Shortage { .. } | Self::Guarded { .. } | Self::WouldDelay { .. } | Self::AwaitingMinRunTime => {
                reason::WAITING_FOR_QUOTA
            }
            Self::Slice { obstacle, .. } if !obstacle.passes() => reason::MISCONFIGURED,
            Self::Booking { obstacle, .. } if !obstacle.passes() => reason::MISCONFIGURED,
            Self::Booking { .. } | Self::BookedAway(_) => reason::WAITING_FOR_QUOTA,
            Self::NoRoom { .. } => reason::TOPOLOGY_PLACEMENT_FAILED,
            Self::AwaitingVictims { .. } => reason::WAITING_FOR_PREEMPTED_WORKLOADS,
            Self::AwaitingReadyPods => reason::WAITING_FOR_PODS_READY,
            // It has not had its turn.
            _ => reason::PENDING_EVALUATION,
        }
    }
}

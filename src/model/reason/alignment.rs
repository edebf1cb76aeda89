//! Why a pod's DRA devices are not to be had beside its CPUs.

use std::fmt::{self, Display, Formatter};

use super::{PlacementReason, Reason, Resolvability};
use crate::api::pod::NUMA_ANNOTATION;
use crate::model::Name;
use crate::model::numa::NumaIds;

#[derive(Clone, Debug, PartialEq)]
pub enum AlignmentReason {
    /// The NUMA nodes that have its devices are not the kubelet's choice. `None` if the kubelet can be steered.
    DevicesElsewhere { pinned_to: Option<u32>, devices_on: NumaIds },
    /// The node has the devices, but no one NUMA node does. `ever` if an empty one would.
    DevicesScattered { ever: bool },
    /// The devices would do, if berth knew where this one is.
    DeviceNotLocated { device: Name },
    /// The allocation has a device that other claims leave no room for.
    DeviceTaken { device: Name },
    /// The right devices differ from the scheduler's in more than their names.
    NotCorrectable,
    /// The agent has yet to confirm that the anchor is on this NUMA node, or on none.
    Steering { numa_node: Option<u32> },
}

impl AlignmentReason {
    /// The code, and a phrase without numbers.
    pub(super) fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::DevicesElsewhere { .. } => ("DevicesElsewhere", "the free devices are not beside the pod's CPUs"),
            Self::DevicesScattered { .. } => ("DevicesScattered", "no NUMA node has all of the pod's devices"),
            Self::DeviceNotLocated { .. } => ("DeviceNotLocated", "the NUMA node of a device is unknown"),
            Self::DeviceTaken { .. } => ("DeviceTaken", "another claim has one of the pod's devices"),
            Self::NotCorrectable => ("NotCorrectable", "the scheduler's devices cannot be replaced"),
            Self::Steering { .. } => ("Steering", "still steering the kubelet"),
        }
    }

    pub fn resolvability(&self) -> Resolvability {
        match self {
            Self::DevicesScattered { ever: false } | Self::DeviceNotLocated { .. } => Resolvability::Never,
            _ => Resolvability::NotNow,
        }
    }
}

impl From<AlignmentReason> for PlacementReason {
    fn from(reason: AlignmentReason) -> Self {
        Self::Alignment(Box::new(reason))
    }
}

impl From<AlignmentReason> for Reason {
    fn from(reason: AlignmentReason) -> Self {
        Self::Placement(reason.into())
    }
}

impl Display for AlignmentReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let single = format!("it has {NUMA_ANNOTATION}: single");
        match self {
            Self::DevicesElsewhere { pinned_to: Some(id), devices_on } => write!(
                f,
                "{single}, and the kubelet would pin it to NUMA node {id}, while its devices are to be had only on NUMA \
                 node {devices_on}; wait for other pods to end, or have berth.steerKubelet turned on and create it anew"
            ),
            Self::DevicesElsewhere { pinned_to: None, devices_on } => write!(
                f,
                "{single}, and its devices are to be had only on NUMA node {devices_on}, where the kubelet would not pin \
                 all of it; wait for a pod there to end, or ask for less"
            ),
            Self::DevicesScattered { ever: true } => {
                write!(f, "{single}, and no NUMA node has all of its devices free; wait for other pods to end")
            }
            Self::DevicesScattered { ever: false } => write!(
                f,
                "{single}, and no NUMA node has all of its devices, even when empty; ask for fewer, or remove the annotation"
            ),
            Self::DeviceNotLocated { device } => write!(
                f,
                "{single}, and berth cannot tell the NUMA node of the device {device}; have its driver publish numaNode, \
                 or a PCI address for berth's agent to look up, or list its class in berth.deviceClassesWithoutNuma"
            ),
            Self::DeviceTaken { device } => {
                write!(f, "its claim was given the device {device}, which another claim is using; it gets a new allocation")
            }
            Self::NotCorrectable => write!(
                f,
                "{single}, and the devices beside its CPUs are of another driver or size than those that the scheduler \
                 picked; narrow the claim's selectors to one kind of device"
            ),
            Self::Steering { .. } => f.write_str(
                "berth's agent has yet to confirm that it steers the kubelet; if this lasts, check that it runs there with \
                 --steer-kubelet, and that berth may patch the Node",
            ),
        }
    }
}

//! Kubernetes versions, and all that berth knows to differ between them. Code elsewhere names a row, never a number.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Name;

/// The oldest control plane that berth can be installed on.
pub const OLDEST_MINOR: u32 = 33;
/// The newest Kubernetes on which berth has been tested.
pub const TESTED_MINOR: u32 = 36;
/// The version that the sandbox installs, and that is assumed where none is given.
pub const TESTED_KUBERNETES: &str = "v1.34.3";
const ASSUMED_MINOR: u32 = 34;
/// The end of a range that no known release ends.
const LATER: u32 = u32::MAX;

/// What only some versions do, whatever their feature gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behavior {
    /// The Memory Manager's rule for groups of NUMA nodes, as berth models it.
    MemoryGroupRule,
    /// `prefer-align-cpus-by-uncorecache`, as berth models it.
    UncoreCacheAlignment,
    /// The CPU and memory managers pass over a pod that has pod-level resources.
    ManagersSkipPodLevelResources,
    /// They do so even with the gate for those off, and the kubelet then rejects the pod for that gate.
    ManagersAlwaysSkipPodLevelResources,
    /// `spec.resources: {}` makes a pod BestEffort, whatever its containers ask for.
    EmptyResourcesMeanBestEffort,
    /// Device hints leave out NUMA nodes that have no such device.
    HintsOnlyDeviceNodes,
    /// OpenShift's kubelet has [`Self::HintsOnlyDeviceNodes`] and others do not. Their versions look the same.
    SomeHintOnlyDeviceNodes,
    /// The kubelet leaves a resource that a DRA claim serves out of the node's totals. Before, it does so only for a
    /// resource that the Node does not list.
    TotalsSkipDraResources,
    /// berth knows which pods need each feature that a node declares. A node stops declaring a feature some releases
    /// after it has become stable, so the range must end.
    KnownDeclaredFeatures,
    /// `net.ipv4.tcp_slow_start_after_idle` and `net.ipv4.tcp_notsent_lowat` are safe sysctls.
    MoreSafeTcpSysctls,
    /// `distribute-cpus-across-numa` with `align-by-socket` prefers one socket. Not modelled.
    NumaSpreadPrefersOneSocket,
    /// With [`FeatureGate::InPlacePodVerticalScalingExclusiveCPUs`], a running pod's CPUs can change. Not modelled.
    ExclusiveCpusResize,
    /// `distribute-cpus-across-numa` and `distribute-cpus-across-cores` pick other CPUs. Not modelled.
    ReworkedCpuDistribution,
}

impl Behavior {
    fn minors(self) -> RangeInclusive<u32> {
        match self {
            Self::MemoryGroupRule => 32..=LATER,
            Self::UncoreCacheAlignment | Self::ManagersSkipPodLevelResources => 34..=LATER,
            Self::EmptyResourcesMeanBestEffort => 34..=36,
            Self::KnownDeclaredFeatures => 0..=38,
            Self::SomeHintOnlyDeviceNodes => 35..=35,
            Self::HintsOnlyDeviceNodes | Self::TotalsSkipDraResources => 36..=LATER,
            Self::MoreSafeTcpSysctls | Self::NumaSpreadPrefersOneSocket | Self::ExclusiveCpusResize => 37..=LATER,
            Self::ManagersAlwaysSkipPodLevelResources => 36..=LATER,
            Self::ReworkedCpuDistribution => 38..=LATER,
        }
    }

    pub fn is_in(self, minor: u32) -> bool {
        self.minors().contains(&minor)
    }

    /// The first minor version that has it, for messages.
    pub fn since(self) -> u32 {
        *self.minors().start()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Alpha,
    BetaOff,
    Beta,
    /// By default, and in neither `AllAlpha` nor `AllBeta`.
    Off,
    On,
    /// On for good. A program that is told to turn it off does not start.
    Locked,
    /// berth has not been checked against that release, which may turn it on.
    Unknown,
}

macro_rules! feature_gates {
    ($($gate:ident: $($minor:literal $stage:ident),*;)*) => {
        /// Named as in Kubernetes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum FeatureGate { $($gate),* }

        impl FeatureGate {
            pub const ALL: &[Self] = &[$(Self::$gate),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$gate => stringify!($gate)),* }
            }

            /// Each stage, with the minor version that it began in.
            fn stages(self) -> &'static [(u32, Stage)] {
                match self { $(Self::$gate => &[$(($minor, Stage::$stage)),*]),* }
            }
        }
    };
}

feature_gates! {
    DRAExtendedResource: 34 Alpha, 36 Beta, 37 On;
    InPlacePodLevelResourcesVerticalScaling: 35 Alpha, 36 Beta;
    InPlacePodVerticalScaling: 27 Alpha, 33 Beta, 35 Locked;
    InPlacePodVerticalScalingExclusiveCPUs: 32 Alpha;
    KubeletPodResourcesListUseActivePods: 0 Off, 34 On;
    NodeDeclaredFeatures: 35 Alpha, 36 Beta, 37 On;
    PodLevelResourceManagers: 36 Alpha, 37 BetaOff, 38 Unknown;
    PodLevelResources: 32 Alpha, 34 Beta;
    TaintTolerationComparisonOperators: 35 Alpha, 37 Unknown;
}

impl FeatureGate {
    fn stage(self, minor: u32) -> Option<Stage> {
        self.stages().iter().rfind(|(since, _)| minor >= *since).map(|(_, stage)| *stage)
    }

    pub fn exists_in(self, minor: u32) -> bool {
        self.stage(minor).is_some()
    }

    pub fn is_locked_in(self, minor: u32) -> bool {
        self.stage(minor) == Some(Stage::Locked)
    }

    /// Whether it is on in a program with these `featureGates`. `None` if they leave it to a default that is not known.
    pub fn is_on(self, minor: u32, set: &BTreeMap<Name, bool>) -> Option<bool> {
        let (group, default) = match self.stage(minor) {
            None => return Some(false),
            Some(Stage::Locked) => return Some(true),
            Some(Stage::Alpha) => (set.get("AllAlpha"), Some(false)),
            Some(Stage::BetaOff) => (set.get("AllBeta"), Some(false)),
            Some(Stage::Beta) => (set.get("AllBeta"), Some(true)),
            Some(Stage::Off) => (None, Some(false)),
            Some(Stage::On) => (None, Some(true)),
            Some(Stage::Unknown) => (None, None),
        };
        set.get(self.name()).or(group).copied().or(default)
    }
}

/// The minor version of a `gitVersion` such as `v1.34.3-eks-113cf36`.
pub fn minor_version(git_version: &str) -> Option<u32> {
    let rest = git_version.trim_start_matches('v').strip_prefix("1.")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// By the tag of an image such as `registry.k8s.io/kube-scheduler:v1.34.3`.
pub fn minor_of_image(image: &str) -> Option<u32> {
    let name = image.split('@').next()?.rsplit('/').next()?;
    minor_version(name.split_once(':')?.1)
}

/// That of [`TESTED_KUBERNETES`] if the version is missing or unreadable.
pub fn minor_or_assumed(git_version: &str) -> u32 {
    minor_version(git_version).unwrap_or(ASSUMED_MINOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minor_version_is_read_past_any_suffix() {
        for (text, minor) in [
            ("v1.34.3", Some(34)),
            (TESTED_KUBERNETES, Some(ASSUMED_MINOR)),
            ("1.33", Some(33)),
            ("v1.36.2+k3s1", Some(36)),
            ("v1.35+", Some(35)),
            ("v1.34.1-eks-113cf36", Some(34)),
            ("v2.0.0", None),
            ("v1.", None),
            ("", None),
        ] {
            assert_eq!(minor_version(text), minor, "{text}");
        }
    }

    #[test]
    fn an_image_has_a_version_only_by_its_tag() {
        for (image, minor) in [
            ("example.com:5000/kube-scheduler:v1.35.2-eks-1", Some(35)),
            ("kube-scheduler:v1.33.0@sha256:1f", Some(33)),
            ("example.com:1.34/kube-scheduler", None),
            ("kube-scheduler@sha256:1.34", None),
            ("kube-scheduler:latest", None),
        ] {
            assert_eq!(minor_of_image(image), minor, "{image}");
        }
    }

    #[test]
    fn a_gate_follows_its_own_setting_then_the_group_of_its_stage_then_its_default() {
        use FeatureGate::*;
        let cases: [(_, _, &[(&str, bool)], _); 12] = [
            (PodLevelResourceManagers, 35, &[("AllAlpha", true)], Some(false)),
            (PodLevelResourceManagers, 36, &[], Some(false)),
            (PodLevelResourceManagers, 36, &[("AllAlpha", true)], Some(true)),
            (PodLevelResourceManagers, 36, &[("AllBeta", true)], Some(false)),
            (PodLevelResourceManagers, 37, &[], Some(false)),
            (PodLevelResourceManagers, 37, &[("AllAlpha", true)], Some(false)),
            (PodLevelResourceManagers, 37, &[("AllAlpha", false), ("AllBeta", true)], Some(true)),
            (PodLevelResourceManagers, 37, &[("AllBeta", true), ("PodLevelResourceManagers", false)], Some(false)),
            (PodLevelResourceManagers, 38, &[], None),
            (PodLevelResourceManagers, 38, &[("PodLevelResourceManagers", false)], Some(false)),
            (DRAExtendedResource, 37, &[("AllBeta", false)], Some(true)),
            (InPlacePodVerticalScaling, 35, &[("InPlacePodVerticalScaling", false)], Some(true)),
        ];
        for (gate, minor, set, expected) in cases {
            let set = set.iter().map(|(name, on)| (Name::new(name), *on)).collect();
            assert_eq!(gate.is_on(minor, &set), expected, "{gate:?} in 1.{minor} with {set:?}");
        }
    }
}

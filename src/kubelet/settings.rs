//! The kubelet settings that bear on admission, and the refusal of those that are not modelled.

use std::fmt;

use crate::api::node_report::Report;
use crate::api::version::{Behavior, FeatureGate, minor_or_assumed};
use crate::model::Name;
use crate::model::reason::KubeletCause;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TopologyPolicy {
    #[default]
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}

const POLICIES: [(&str, TopologyPolicy); 4] = [
    ("none", TopologyPolicy::None),
    ("best-effort", TopologyPolicy::BestEffort),
    ("restricted", TopologyPolicy::Restricted),
    ("single-numa-node", TopologyPolicy::SingleNumaNode),
];

impl fmt::Display for TopologyPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(POLICIES.iter().find(|(_, policy)| policy == self).map_or("", |(name, _)| name))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct CpuOptions {
    pub full_pcpus_only: bool,
    pub across_numa: bool,
    pub across_cores: bool,
    pub by_socket: bool,
    pub by_cache: bool,
}

/// What a kubelet does with a pod that has `spec.resources`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum PodLevelResources {
    /// But only after every other check has passed.
    Rejects,
    #[default]
    PinsOnlyDevices,
    /// Names the setting.
    Unmodelled(&'static str),
}

#[derive(Clone, Debug, Default)]
pub(super) struct ManagerSettings {
    pub policy: TopologyPolicy,
    pub pod_scope: bool,
    pub prefer_closest: bool,
    /// `None` under the CPU policy `none`.
    pub cpu: Option<CpuOptions>,
    pub static_memory: bool,
    pub pod_level: PodLevelResources,
    /// `None` if unknown.
    pub unsafe_sysctls: Option<Vec<Name>>,
    /// Whether device hints are sure to leave out NUMA nodes that have no such device.
    pub hints_only_device_nodes: bool,
    /// The kubelet's minor version, to look a [`Behavior`] up by.
    pub minor: u32,
}

impl ManagerSettings {
    pub fn parse(report: &Report) -> Result<Self, KubeletCause> {
        let given = &report.settings;
        let minor = kubelet_minor(report);
        if !Behavior::MemoryGroupRule.is_in(minor) {
            return Err(unmodelled(format_args!("version {}", report.kubelet_version)));
        }
        let static_cpu = choose("cpuManagerPolicy", &given.cpu_policy, &[("none", false), ("static", true)])?;
        Ok(Self {
            policy: choose("topologyManagerPolicy", &given.topology_policy, &POLICIES)?,
            pod_scope: choose("topologyManagerScope", &given.topology_scope, &[("container", false), ("pod", true)])?,
            prefer_closest: prefers_closest(report)?,
            cpu: static_cpu.then(|| CpuOptions::parse(report, minor)).transpose()?,
            static_memory: choose("memoryManagerPolicy", &given.memory_policy, &[("None", false), ("Static", true)])?,
            pod_level: PodLevelResources::of(report),
            unsafe_sysctls: given.allowed_unsafe_sysctls.clone(),
            hints_only_device_nodes: Behavior::HintsOnlyDeviceNodes.is_in(minor),
            minor,
        })
    }
}

impl CpuOptions {
    fn parse(report: &Report, minor: u32) -> Result<Self, KubeletCause> {
        let mut options = Self::default();
        for (name, value) in &report.settings.cpu_options {
            let on = || flag("CPU Manager", name, value);
            match name.as_str() {
                "full-pcpus-only" => options.full_pcpus_only = on()?,
                "distribute-cpus-across-numa" => options.across_numa = on()?,
                "distribute-cpus-across-cores" => options.across_cores = on()?,
                "align-by-socket" => options.by_socket = on()?,
                "prefer-align-cpus-by-uncorecache" => options.by_cache = on()?,
                // It changes only where the other pods run.
                "strict-cpu-reservation" => {}
                _ => return Err(unmodelled(format_args!("the CPU Manager option {name}"))),
            }
        }
        options.check_version(report, minor)?;
        Ok(options)
    }

    /// Refuses the options that this version carries out by other rules than the model's.
    fn check_version(self, report: &Report, minor: u32) -> Result<(), KubeletCause> {
        use Behavior::*;
        if self.by_cache && !UncoreCacheAlignment.is_in(minor) {
            let since = UncoreCacheAlignment.since();
            return Err(unmodelled(format_args!("prefer-align-cpus-by-uncorecache before version 1.{since}")));
        }
        let resizes = FeatureGate::InPlacePodVerticalScalingExclusiveCPUs.is_on(minor, &report.settings.feature_gates);
        let changed = [
            (self.across_numa, ReworkedCpuDistribution, "distribute-cpus-across-numa"),
            (self.across_cores, ReworkedCpuDistribution, "distribute-cpus-across-cores"),
            (
                self.by_socket && self.across_numa,
                NumaSpreadPrefersOneSocket,
                "both align-by-socket and distribute-cpus-across-numa",
            ),
            (resizes == Some(true), ExclusiveCpusResize, "the feature gate InPlacePodVerticalScalingExclusiveCPUs"),
        ];
        match changed.into_iter().find(|(is_set, change, _)| *is_set && change.is_in(minor)) {
            Some((_, change, setting)) => Err(unmodelled(format_args!("{setting} from version 1.{}", change.since()))),
            None => Ok(()),
        }
    }
}

impl PodLevelResources {
    pub fn of(report: &Report) -> Self {
        let minor = kubelet_minor(report);
        let is_on = |gate: FeatureGate| gate.is_on(minor, &report.settings.feature_gates);
        if !Behavior::ManagersSkipPodLevelResources.is_in(minor) {
            return Self::Unmodelled("pod-level resources before version 1.34");
        }
        match (is_on(FeatureGate::PodLevelResources), is_on(FeatureGate::PodLevelResourceManagers)) {
            (Some(false), _) => Self::Rejects,
            (_, Some(false)) => Self::PinsOnlyDevices,
            (_, Some(true)) => Self::Unmodelled("the feature gate PodLevelResourceManagers"),
            (_, None) => Self::Unmodelled("a newer version that does not set PodLevelResourceManagers to false"),
        }
    }
}

fn prefers_closest(report: &Report) -> Result<bool, KubeletCause> {
    let mut closest = false;
    for (name, value) in &report.settings.topology_options {
        match name.as_str() {
            "prefer-closest-numa-nodes" => closest = flag("Topology Manager", name, value)?,
            // It decides only whether the kubelet starts.
            "max-allowable-numa-nodes" => {}
            _ => return Err(unmodelled(format_args!("the Topology Manager option {name}"))),
        }
    }
    Ok(closest)
}

fn kubelet_minor(report: &Report) -> u32 {
    minor_or_assumed(&report.kubelet_version)
}

fn choose<T: Copy>(field: &str, value: &Name, known: &[(&str, T)]) -> Result<T, KubeletCause> {
    match known.iter().find(|(name, _)| name == value) {
        Some((_, choice)) => Ok(*choice),
        None if value.is_empty() => Err(KubeletCause::BadReport(format!(
            "it does not give the kubelet's {field}; point the agent's --kubelet-config at the kubelet's file"
        ))),
        None => Err(unmodelled(format_args!("the {field} {value:?}"))),
    }
}

/// In the spellings that Go reads as a boolean.
fn flag(manager: &str, name: &str, value: &str) -> Result<bool, KubeletCause> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(unmodelled(format_args!("the {manager} option {name} set to {value:?}"))),
    }
}

pub(super) fn unmodelled(setting: impl fmt::Display) -> KubeletCause {
    KubeletCause::Unmodelled(setting.to_string())
}

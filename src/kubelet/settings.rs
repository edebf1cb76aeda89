//! The kubelet settings that bear on admission, and the refusal of those that are not modelled.

use std::fmt;

use crate::api::node_report::Report;
use crate::api::version::minor_version;
use crate::model::Name;
use crate::model::reason::KubeletCause;

/// The Memory Manager's group rule changed in 1.32.
const OLDEST_MINOR: u32 = 32;
/// Assumed where the version is unknown.
const ASSUMED_MINOR: u32 = 34;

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
    /// From 1.36, device hints leave out NUMA nodes that have no such device.
    pub hints_only_device_nodes: bool,
}

impl ManagerSettings {
    pub fn parse(report: &Report) -> Result<Self, KubeletCause> {
        let given = &report.settings;
        let minor = kubelet_minor(report);
        if minor < OLDEST_MINOR {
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
            hints_only_device_nodes: minor >= 36,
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
        if options.by_cache && minor < 34 {
            return Err(unmodelled("prefer-align-cpus-by-uncorecache before version 1.34"));
        }
        if options.by_socket && options.across_numa && minor > 35 {
            return Err(unmodelled("both align-by-socket and distribute-cpus-across-numa after version 1.35"));
        }
        Ok(options)
    }
}

impl PodLevelResources {
    pub fn of(report: &Report) -> Self {
        let gates = &report.settings.feature_gates;
        let enabled = |name: &str, group: &str| gates.get(name).or(gates.get(group)).copied();
        let minor = kubelet_minor(report);
        if minor < 34 {
            Self::Unmodelled("pod-level resources before version 1.34")
        } else if enabled("PodLevelResources", "AllBeta") == Some(false) {
            Self::Rejects
        } else if minor >= 36 && enabled("PodLevelResourceManagers", "AllAlpha").unwrap_or(minor > 36) {
            Self::Unmodelled("the feature gate PodLevelResourceManagers")
        } else {
            Self::PinsOnlyDevices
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
    minor_version(&report.kubelet_version).unwrap_or(ASSUMED_MINOR)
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

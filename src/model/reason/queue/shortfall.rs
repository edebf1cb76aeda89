//! Why a gang does not fit in its flavor's topology.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Joined, ResourceNeed};
use crate::model::Name;
use crate::model::booking::Window;
use crate::model::reason::DeviceShortage;

/// Why a node takes none of a pod set's pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    NotReady,
    Cordoned,
    /// With the Reservation whose window the job could run into.
    Maintenance(Name, Window),
    Taint(Name),
    Selector,
    Short(Name),
    /// The node gets this resource from DRA, and its devices are not known.
    Dra(Name),
    Devices(Arc<DeviceShortage>),
    /// With the name of a feature that the node does not declare.
    Feature(&'static str),
    /// With the summary of the kubelet's reason.
    Kubelet(&'static str),
    UnreliableReport,
    Unpinned,
    /// With the name of the claim.
    Volume(Name),
    PodAffinity,
    PodAntiAffinity,
    /// The node lacks this topology key of a spread constraint.
    SpreadLabel(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub flavor: Name,
    /// The flavor's `nodeLabels`, as `key=value`.
    pub node_labels: Vec<String>,
    pub topology: Name,
    /// If the Workload has several.
    pub pod_set: Option<Name>,
    pub pods: u32,
    /// Of each pod. What most nodes lack comes first, and then devices.
    pub requests: Vec<ResourceNeed>,
    /// How many of them have their places from the slice that the Workload replaces.
    pub kept: u32,
    pub with_leader: bool,
    /// The required level.
    pub within: Option<Name>,
    pub slices: Vec<(Name, u32)>,
    pub spread: Option<Name>,
    /// The kinds of the pods' own rules that can keep them out of a domain with enough room.
    pub rules: Vec<&'static str>,
    /// Even empty nodes would not do, and the figures are theirs.
    pub never: bool,
    /// How many nodes the flavor has.
    pub nodes: u32,
    /// Levels, with the number of nodes that lack that label.
    pub unlabelled: Vec<(Name, u32)>,
    /// The domain of the required level that holds the most pods, or no name for all nodes together; and that number.
    pub best: (String, u64),
    /// The commonest cause first.
    pub excluded: Vec<(Exclusion, u32)>,
}

/// What is wrong with some of a flavor's nodes, and the way out.
pub struct MissingLevel<'a> {
    pub label: &'a str,
    pub topology: &'a str,
    pub lacking: usize,
    pub nodes: usize,
}

impl Display for MissingLevel<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { label, topology, lacking, nodes } = self;
        write!(
            f,
            "the label {label}, a level of Topology {topology}, is missing on {lacking} of {nodes} nodes, \
             so no job is placed there; label them, or use a Topology without that level"
        )
    }
}

impl Exclusion {
    fn depends_on_other_pods(&self) -> bool {
        matches!(self, Self::Short(_) | Self::Kubelet(_) | Self::PodAffinity | Self::PodAntiAffinity)
            || matches!(self, Self::Devices(shortage) if shortage.depends_on_other_pods())
    }
}

impl Display for Exclusion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotReady => f.write_str("not ready"),
            Self::Cordoned => f.write_str("cordoned"),
            Self::Maintenance(name, window) => {
                write!(f, "maintenance {window} (Reservation {name}), and no time limit ends it before")
            }
            Self::Taint(key) => write!(f, "untolerated taint {key}"),
            Self::Selector => f.write_str("ruled out by the node selector or affinity"),
            Self::Short(resource) => write!(f, "too little {resource}"),
            Self::Dra(resource) => {
                write!(f, "{resource} comes from DRA, and berth cannot list its class, slices or claims")
            }
            Self::Devices(shortage) => write!(f, "{shortage}"),
            Self::Feature(name) => write!(f, "does not declare the feature {name}"),
            Self::Kubelet(summary) => f.write_str(summary),
            Self::UnreliableReport => f.write_str("no usable NodeReport"),
            Self::Unpinned => f.write_str("would not pin the pod to a NUMA node"),
            Self::Volume(claim) => write!(f, "cannot reach the volume of claim {claim}"),
            Self::PodAffinity => f.write_str("ruled out by pod affinity"),
            Self::PodAntiAffinity => f.write_str("ruled out by pod anti-affinity"),
            Self::SpreadLabel(key) => write!(f, "no label {key}, which a spread constraint needs"),
        }
    }
}

impl Shortfall {
    /// The part that changes only when the reason does.
    pub(super) fn write_cause(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let flavor = &self.flavor;
        match (self.never, self.nodes) {
            (_, 0) => {
                return write!(
                    f,
                    "Waiting for nodes: flavor {flavor} has none now, as no node is labelled {}. It starts when some \
                     join. Under a Topology, an autoscaler adds them only if a provisioning check asks it to.",
                    Joined(&self.node_labels, ",")
                );
            }
            (true, _) => write!(f, "It can never fit on the present nodes of flavor {flavor}: ")?,
            (false, _) => write!(f, "Waiting for room on the nodes of flavor {flavor}: ")?,
        }
        self.write_need(f)?;
        for (label, lacking) in &self.unlabelled {
            let (lacking, nodes) = (*lacking as usize, self.nodes as usize);
            write!(f, " In this flavor, {}.", MissingLevel { label, topology: &self.topology, lacking, nodes })?;
        }
        // Named here too, and without their counts, so that the message is rewritten when one comes or goes.
        let closed = || self.excluded.iter().filter(|(cause, _)| !cause.depends_on_other_pods());
        let causes = Vec::from_iter(closed().map(|(cause, _)| cause).collect::<BTreeSet<_>>());
        let all_are_closed = closed().map(|(_, nodes)| nodes).sum::<u32>() == self.nodes;
        if !causes.is_empty() {
            write!(
                f,
                " {} nodes are closed to it: {}.",
                if all_are_closed { "All" } else { "Some" },
                Joined(&causes, "; ")
            )?;
        }
        f.write_str(match self.never {
            true if self.unlabelled.iter().any(|(_, lacking)| *lacking == self.nodes) => "",
            true if all_are_closed => " Change that on the job or on the nodes.",
            true => " Ask for less, loosen the topology request, or add nodes.",
            false if all_are_closed => " It starts when that changes.",
            false if causes.is_empty() => " It starts when enough is freed.",
            false => " It starts when that changes, or enough is freed on the others.",
        })
    }

    fn write_need(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let subject = self.pod_set.as_ref().map_or("it".into(), |name| format!("pod set {name}"));
        write!(f, "{subject} needs {} pod{}", self.pods, if self.pods == 1 { "" } else { "s" })?;
        f.write_str(if self.with_leader { " and their leader" } else { "" })?;
        if let Some(level) = &self.within {
            write!(f, " in one {level}")?;
        }
        for (level, size) in &self.slices {
            write!(f, ", in slices of {size} per {level}")?;
        }
        if let Some(level) = &self.spread {
            write!(f, ", spread over more than one {level}")?;
        }
        if let Some((last, others)) = self.requests.split_last() {
            let and = if others.is_empty() { "" } else { " and " };
            write!(f, ", {}with {}{and}{last}", if self.pods == 1 { "" } else { "each " }, Joined(others, ", "))?;
        }
        if !self.rules.is_empty() {
            write!(f, ", within the limits of its {}", self.rules.join(" and "))?;
        }
        f.write_str(if self.kept > 0 { ", and the pods that it has keep their places." } else { "." })
    }

    pub(super) fn write_figures(&self, f: &mut Formatter<'_>, at: Timestamp) -> fmt::Result {
        let (domain, pods) = &self.best;
        if *pods == 0 && self.excluded.is_empty() && self.slices.is_empty() {
            return Ok(());
        }
        write!(f, " As of {at:.0}, {}", if self.never { "with nothing running, " } else { "" })?;
        let beside =
            if self.kept > 0 && !self.never { format!(" beside its {}", self.kept) } else { " of its pods".into() };
        match domain.as_str() {
            "" => write!(f, "all nodes together had room for {pods}{beside}.")?,
            _ if self.kept > 0 => write!(f, "its domain, {domain}, had room for {pods}{beside}.")?,
            _ => write!(f, "the best domain, {domain}, had room for {pods} of its pods.")?,
        }
        let causes: Vec<_> = self.excluded.iter().map(|(cause, nodes)| format!("{cause} ({nodes})")).collect();
        let excluded: u32 = self.excluded.iter().map(|(_, nodes)| nodes).sum();
        match excluded {
            0 => Ok(()),
            _ => write!(f, " {excluded} of {} nodes were excluded: {}.", self.nodes, Joined(&causes, "; ")),
        }
    }
}

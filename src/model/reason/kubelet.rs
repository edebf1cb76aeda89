//! Why a kubelet would reject a pod, or why that cannot be told.

mod text;

use super::Outlook;
use crate::model::numa::NumaMask;
use crate::model::{Amount, Name, ObjectId};

/// `Display` gives the numbers and the way out. It names other pods: see [`Self::seen_from`].
#[derive(Clone, Debug, PartialEq)]
pub struct KubeletReason(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
struct Details {
    cause: KubeletCause,
    /// The container that the cause is about, in a pod that has several.
    container: Option<Name>,
    /// Whether free amounts are those left by the pod's own earlier containers.
    after_others: bool,
    outlook: Outlook,
    /// Where it does not follow from the cause.
    kubelet_reason: Option<&'static str>,
    chance: Option<KubeletChance>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KubeletCause {
    /// No `span` NUMA nodes have all of this free.
    NoNumaRoom {
        span: u32,
        needs: Vec<NumaNeed>,
        tie: Option<InitTie>,
    },
    /// Under `restricted`, two resources need different numbers of NUMA nodes.
    UnequalSpans {
        narrow: (Vec<NumaNeed>, u32),
        wide: (Vec<NumaNeed>, u32),
    },
    /// The memory is free, but on NUMA nodes that are in use in other groupings.
    MemoryGroups {
        span: u32,
        needs: Vec<NumaNeed>,
        groups: Vec<MemoryGroup>,
    },
    /// A manager has too little left on the whole node.
    Exhausted {
        resource: Name,
        amount: Amount,
        free: Amount,
    },
    NoHealthyDevice {
        resource: Name,
    },
    PartialCore {
        cpus: u64,
        threads: u64,
    },
    TooFewCores {
        cpus: u64,
        free: u64,
    },
    /// `distribute-cpus-across-numa` picks NUMA nodes that cannot give their share.
    SpreadFails {
        cpus: u64,
    },
    /// As `SpreadFails`, but the kubelet would go on trying for ever.
    SpreadHangs {
        cpus: u64,
    },
    FractionalBytes {
        resource: Name,
    },
    UnknownPageSize {
        resource: Name,
    },
    PodLevelResourcesOff,
    /// Requests exceed what the node has left in total.
    OutOf {
        resource: Name,
        amount: Amount,
        free: Amount,
        allocatable: Amount,
    },
    OsLabel {
        wanted: Name,
        actual: Name,
    },
    Os {
        wanted: Name,
        actual: Name,
    },
    NodeAffinity,
    HostPort {
        port: i32,
        protocol: Name,
    },
    Taint {
        key: Name,
    },
    /// Names a kubelet setting.
    Unmodelled(String),
    /// What the node's report says is wrong, or what is wrong with it.
    BadReport(String),
    TooManyCases,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NumaNeed {
    pub resource: Name,
    pub amount: Amount,
    /// On each NUMA node, in order of id.
    pub free: Vec<Amount>,
}

/// A later container must be placed where it can reuse what an init container got.
#[derive(Clone, Debug, PartialEq)]
pub struct InitTie {
    pub container: Name,
    pub resource: Name,
    pub nodes: NumaMask,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemoryGroup {
    pub nodes: NumaMask,
    /// A holder with an empty name is counted, not named.
    pub holders: Vec<ObjectId>,
}

/// What decides a verdict that can go either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeletChance {
    DevicePick,
    InitMemory,
    UnseenDevices,
}

impl From<KubeletCause> for KubeletReason {
    fn from(cause: KubeletCause) -> Self {
        use KubeletCause::*;
        let outlook = match &cause {
            OutOf { amount, allocatable, resource, .. } => {
                // A device plugin that restarts leaves its resource at zero for a while.
                let may_return = allocatable.is_zero() && resource.contains('/');
                if amount > allocatable && !may_return { Outlook::Never } else { Outlook::NotNow }
            }
            UnequalSpans { .. } | PartialCore { .. } | FractionalBytes { .. } | UnknownPageSize { .. } => {
                Outlook::Never
            }
            PodLevelResourcesOff | OsLabel { .. } | Os { .. } | NodeAffinity | Unmodelled(_) => Outlook::Never,
            _ => Outlook::NotNow,
        };
        let (container, chance) = (None, None);
        Self(Box::new(Details { cause, container, after_others: false, outlook, kubelet_reason: None, chance }))
    }
}

impl KubeletReason {
    pub fn of_container(mut self, name: &Name, after_others: bool) -> Self {
        (self.0.container, self.0.after_others) = (Some(name.clone()), after_others);
        self
    }

    /// The numbers are those of a node without other pods.
    pub fn even_when_empty(mut self) -> Self {
        self.0.outlook = Outlook::Never;
        self
    }

    pub fn rejected_as(mut self, kubelet_reason: &'static str) -> Self {
        self.0.kubelet_reason = Some(kubelet_reason);
        self
    }

    pub fn by_chance(mut self, chance: KubeletChance) -> Self {
        (self.0.chance, self.0.outlook) = (Some(chance), Outlook::NotNow);
        self
    }

    /// The same reason, without the names of pods in other namespaces.
    pub fn seen_from(&self, namespace: &str) -> Self {
        let mut reason = self.clone();
        if let KubeletCause::MemoryGroups { groups, .. } = &mut reason.0.cause {
            let holders = groups.iter_mut().flat_map(|group| &mut group.holders);
            holders.filter(|pod| pod.namespace != namespace).for_each(|pod| *pod = ObjectId::default());
        }
        reason
    }

    pub fn cause(&self) -> &KubeletCause {
        &self.0.cause
    }

    pub fn code(&self) -> &'static str {
        use KubeletCause::*;
        match &self.0.cause {
            _ if self.0.chance.is_some() => "UncertainFit",
            NoNumaRoom { tie: None, .. } => "NoNumaRoom",
            NoNumaRoom { .. } => "TiedByInitContainer",
            UnequalSpans { .. } => "UnequalNumaSpans",
            MemoryGroups { .. } => "MemoryGroupInUse",
            Exhausted { .. } | OutOf { .. } | UnknownPageSize { .. } => "NodeFull",
            NoHealthyDevice { .. } => "NoHealthyDevice",
            PartialCore { .. } | TooFewCores { .. } => "WholeCoresOnly",
            SpreadFails { .. } | SpreadHangs { .. } => "CpuSpreadFails",
            FractionalBytes { .. } => "FractionalBytes",
            PodLevelResourcesOff | OsLabel { .. } | Os { .. } => "UnsupportedPod",
            NodeAffinity => "NodeAffinity",
            HostPort { .. } => "HostPortInUse",
            Taint { .. } => "UntoleratedTaint",
            Unmodelled(_) => "UnmodelledSetting",
            BadReport(_) => "UnusableReport",
            TooManyCases => "UncertainFit",
        }
    }

    pub fn outlook(&self) -> Outlook {
        self.0.outlook
    }

    /// What the kubelet would write into the pod's `status.reason`; `None` where berth cannot tell its verdict.
    pub fn kubelet_reason(&self) -> Option<Name> {
        use KubeletCause::*;
        Some(Name::new_static(match &self.0.cause {
            OutOf { resource, .. } | UnknownPageSize { resource } => return Some(format!("OutOf{resource}").into()),
            PodLevelResourcesOff => "PodLevelResourcesNotSupported",
            OsLabel { .. } => "PodOSSelectorNodeLabelDoesNotMatch",
            Os { .. } => "PodOSNotSupported",
            NodeAffinity => "NodeAffinity",
            HostPort { .. } => "NodePorts",
            Taint { .. } => "TaintToleration",
            _ => self.0.kubelet_reason?,
        }))
    }
}

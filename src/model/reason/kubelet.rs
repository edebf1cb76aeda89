//! Why a kubelet would reject a pod, or why that cannot be told.

mod text;

use super::Resolvability;
use crate::model::node_features::DeclaredFeature;
use crate::model::numa::NumaMask;
use crate::model::{Amount, Name, ObjectId};

/// `Display` gives the numbers and the way out. It names other pods: see [`Self::redacted_for`].
#[derive(Clone, Debug, PartialEq)]
pub struct KubeletReason(Box<KubeletReasonDetails>);

#[derive(Clone, Debug, PartialEq)]
struct KubeletReasonDetails {
    cause: KubeletCause,
    /// The container that the cause is about, in a pod that has several.
    container: Option<Name>,
    /// Whether free amounts are those left by the pod's own earlier containers.
    after_others: bool,
    resolvability: Resolvability,
    /// Where it does not follow from the cause.
    kubelet_reason: Option<&'static str>,
    /// Whether other outcomes are rejected under another `kubelet_reason`.
    has_other_reasons: bool,
    nondeterminism: Option<Nondeterminism>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KubeletCause {
    /// No `span` NUMA nodes have all of this free.
    NoNumaRoom { span: u32, needs: Vec<NumaNeed>, tie: Option<InitTie> },
    /// Under `restricted`, two resources need different numbers of NUMA nodes.
    UnequalSpans { narrow: (Vec<NumaNeed>, u32), wide: (Vec<NumaNeed>, u32) },
    /// The memory is free, but on NUMA nodes that are in use in other groupings.
    MemoryGroups { span: u32, needs: Vec<NumaNeed>, groups: Vec<MemoryGroup> },
    /// A manager has too little left on the whole node.
    Exhausted { resource: Name, amount: Amount, free: Amount },
    /// The kubelet rejects even a limit of zero for such a resource.
    NoHealthyDevice { resource: Name },
    /// Under `full-pcpus-only`, the request is no multiple of the threads in a core.
    PartialCore { cpus: u64, threads: u64 },
    /// Under `full-pcpus-only`; `free` counts CPUs.
    TooFewCores { cpus: u64, free: u64 },
    /// `distribute-cpus-across-numa` picks NUMA nodes that cannot give their share.
    SpreadFails { cpus: u64 },
    /// As `SpreadFails`, but the kubelet would go on trying for ever.
    SpreadHangs { cpus: u64 },
    /// The kubelet would spend this long on topology hints, and on no other pod.
    SlowHintSearch { seconds: u64, search: HintSearch },
    /// The Memory Manager takes only whole bytes.
    FractionalBytes { resource: Name },
    /// The Memory Manager has no table for this size of huge page.
    UnknownPageSize { resource: Name },
    /// The pod has `spec.resources`, and the feature gate is off.
    PodLevelResourcesOff,
    /// The sysctl is neither safe nor in `allowedUnsafeSysctls`.
    Sysctl { name: Name },
    /// The container runtime lacks `supplementalGroupsPolicy: Strict`.
    StrictGroups,
    /// The pod needs a feature that the node does not declare.
    UndeclaredFeature { feature: DeclaredFeature },
    /// The pod asks for a DeviceClass as a resource, which this kubelet takes for one that the node lacks.
    DeviceClassUnsupported { resource: Name },
    /// The resource comes from DRA, and no scheduler has made a claim for it.
    NoDraClaim { resource: Name },
    /// The resource comes from DRA, and the Topology Manager still asks about the devices of its stopped plugin.
    StoppedPlugin { resource: Name },
    /// Requests exceed what the node has left in total.
    OutOf { resource: Name, amount: Amount, free: Amount, allocatable: Amount },
    /// The pod's own `kubernetes.io/os` label is not the node's.
    OsLabel { wanted: Name, actual: Name },
    /// The pod's `spec.os.name` is not the node's.
    Os { wanted: Name, actual: Name },
    /// Stands for the `nodeSelector` too.
    NodeAffinity,
    /// Another pod on the node has the port.
    HostPort { port: i32, protocol: Name },
    /// A `NoExecute` taint, the only effect that the kubelet checks.
    Taint { key: Name },
    /// Names a kubelet setting.
    Unmodelled(String),
    /// What the node's report says is wrong, or what is wrong with it.
    BadReport(String),
    /// The prediction ran out of its budget of steps.
    TooManyCases,
}

/// The step that takes the kubelet longest. It tries every set of `nodes` NUMA nodes.
#[derive(Clone, Debug, PartialEq)]
pub enum HintSearch {
    Cpus {
        nodes: u32,
    },
    Memory {
        nodes: u32,
    },
    /// `with_devices` of the NUMA nodes have such a device.
    Devices {
        resource: Name,
        nodes: u32,
        with_devices: u32,
    },
    /// Every combination of one hint for each resource.
    Merge {
        resources: Vec<Name>,
        is_single_numa_node: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct NumaNeed {
    pub resource: Name,
    pub amount: Amount,
    pub numa_nodes: NumaMask,
    /// On each of them, in order of id.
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
    /// The pods with memory there. One with an empty name is counted, not named.
    pub pods: Vec<ObjectId>,
}

/// What decides a verdict that can go either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nondeterminism {
    DevicePick,
    InitMemory,
    /// The order in which the Memory Manager frees ended pods' memory.
    ReleaseOrder,
    UnseenDevices,
    /// Kubelets of one version make device hints by two rules.
    DeviceHintRule,
}

impl From<KubeletCause> for KubeletReason {
    fn from(cause: KubeletCause) -> Self {
        use KubeletCause::*;
        let resolvability = match &cause {
            OutOf { amount, allocatable, resource, .. } => {
                // A device plugin that restarts leaves its resource at zero for a while.
                let may_return = allocatable.is_zero() && resource.contains('/');
                if amount > allocatable && !may_return { Resolvability::Never } else { Resolvability::NotNow }
            }
            UnequalSpans { .. } | PartialCore { .. } | FractionalBytes { .. } | UnknownPageSize { .. } => {
                Resolvability::Never
            }
            PodLevelResourcesOff | Sysctl { .. } | StrictGroups => Resolvability::Never,
            UndeclaredFeature { .. } | DeviceClassUnsupported { .. } | NoDraClaim { .. } => Resolvability::Never,
            OsLabel { .. } | Os { .. } | NodeAffinity | Unmodelled(_) => Resolvability::Never,
            SlowHintSearch { .. } => Resolvability::Never,
            _ => Resolvability::NotNow,
        };
        Self(Box::new(KubeletReasonDetails {
            cause,
            container: None,
            after_others: false,
            resolvability,
            kubelet_reason: None,
            has_other_reasons: false,
            nondeterminism: None,
        }))
    }
}

impl KubeletReason {
    pub fn of_container(mut self, name: &Name, after_others: bool) -> Self {
        self.0.container = Some(name.clone());
        self.0.after_others = after_others;
        self
    }

    /// The numbers are those of a node without other pods.
    pub fn even_when_empty(mut self) -> Self {
        self.0.resolvability = Resolvability::Never;
        self
    }

    /// What a manager would say. Only a forbidden sysctl is found before that.
    pub fn rejected_as(mut self, kubelet_reason: &'static str) -> Self {
        self.0.kubelet_reason = Some(kubelet_reason);
        self
    }

    pub fn with_other_reasons(mut self, has_other_reasons: bool) -> Self {
        self.0.has_other_reasons = has_other_reasons;
        self
    }

    /// False where every outcome is a rejection, but `kubelet_reason` is that of only some.
    pub fn is_kubelet_reason_sure(&self) -> bool {
        !self.0.has_other_reasons
    }

    pub fn with_nondeterminism(mut self, nondeterminism: Nondeterminism) -> Self {
        self.0.nondeterminism = Some(nondeterminism);
        self.0.resolvability = Resolvability::NotNow;
        self
    }

    /// The same reason, without the names of pods in other namespaces.
    pub fn redacted_for(&self, namespace: &str) -> Self {
        let mut reason = self.clone();
        if let KubeletCause::MemoryGroups { groups, .. } = &mut reason.0.cause {
            for pod in groups.iter_mut().flat_map(|group| &mut group.pods).filter(|pod| pod.namespace != namespace) {
                *pod = ObjectId::default();
            }
        }
        reason
    }

    pub fn cause(&self) -> &KubeletCause {
        &self.0.cause
    }

    pub fn code(&self) -> &'static str {
        self.labels().0
    }

    /// A phrase without numbers or names, the same for every reason with this code.
    pub fn summary(&self) -> &'static str {
        self.labels().1
    }

    fn labels(&self) -> (&'static str, &'static str) {
        use KubeletCause::*;
        const UNCERTAIN: (&str, &str) = ("UncertainFit", "the kubelet might reject the pod");
        match &self.0.cause {
            _ if self.0.nondeterminism.is_some() => UNCERTAIN,
            TooManyCases => UNCERTAIN,
            NoNumaRoom { tie: None, .. } => ("NoNumaRoom", "not enough room on the same NUMA nodes"),
            NoNumaRoom { .. } => ("TiedByInitContainer", "an init container ties the pod to a NUMA node without room"),
            UnequalSpans { .. } => ("UnequalNumaSpans", "the requests need different numbers of NUMA nodes"),
            MemoryGroups { .. } => ("MemoryGroupInUse", "the NUMA nodes are in use by another memory group"),
            Exhausted { .. } | OutOf { .. } | UnknownPageSize { .. } => ("NodeFull", "not enough room on the node"),
            NoHealthyDevice { .. } => ("NoHealthyDevice", "no healthy device"),
            PartialCore { .. } | TooFewCores { .. } => ("WholeCoresOnly", "the CPUs cannot be given as whole cores"),
            SpreadFails { .. } | SpreadHangs { .. } => ("CpuSpreadFails", "the CPUs cannot be spread over NUMA nodes"),
            SlowHintSearch { .. } => ("KubeletWouldHang", "the pod would hang the kubelet's search for NUMA nodes"),
            FractionalBytes { .. } => ("FractionalBytes", "memory is not a whole number of bytes"),
            PodLevelResourcesOff
            | Sysctl { .. }
            | StrictGroups
            | OsLabel { .. }
            | Os { .. }
            | UndeclaredFeature { .. }
            | DeviceClassUnsupported { .. } => ("UnsupportedPod", "the kubelet does not support the pod"),
            NoDraClaim { .. } => ("NoDraClaim", "only a scheduler can give the pod its DRA devices"),
            StoppedPlugin { .. } => ("StoppedDevicePlugin", "the kubelet has yet to forget a stopped device plugin"),
            NodeAffinity => ("NodeAffinity", "the node does not match the pod's selector or affinity"),
            HostPort { .. } => ("HostPortInUse", "a host port is in use"),
            Taint { .. } => ("UntoleratedTaint", "a taint is not tolerated"),
            Unmodelled(_) => ("UnmodelledSetting", "berth does not model a setting of the kubelet"),
            BadReport(_) => ("UnusableReport", "the node's report cannot be used"),
        }
    }

    pub fn resolvability(&self) -> Resolvability {
        self.0.resolvability
    }

    /// What the kubelet would write into the pod's `status.reason`; `None` where berth cannot tell its verdict.
    pub fn kubelet_reason(&self) -> Option<Name> {
        use KubeletCause::*;
        Some(Name::new_static(match &self.0.cause {
            OutOf { resource, .. }
            | UnknownPageSize { resource }
            | DeviceClassUnsupported { resource }
            | NoDraClaim { resource } => return Some(format!("OutOf{resource}").into()),
            OsLabel { .. } => "PodOSSelectorNodeLabelDoesNotMatch",
            Os { .. } => "PodOSNotSupported",
            Sysctl { .. } => "SysctlForbidden",
            UndeclaredFeature { .. } => "PodFeatureUnsupported",
            StrictGroups => "SupplementalGroupsPolicyNotSupported",
            PodLevelResourcesOff => self.0.kubelet_reason.unwrap_or("PodLevelResourcesNotSupported"),
            NodeAffinity => "NodeAffinity",
            HostPort { .. } => "NodePorts",
            Taint { .. } => "TaintToleration",
            _ => self.0.kubelet_reason?,
        }))
    }
}

//! Why DRA devices cannot be counted, or are not to be had on a node.

use std::fmt::{self, Display, Formatter};

use super::Resolvability;
use crate::model::Name;

/// What is wrong with a pod's claims, whatever the node. `Display` gives a clause, with the way out.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceProblem {
    /// The kind and the name of the claim or template in which it lies.
    pub within: Option<(&'static str, Name)>,
    pub cause: DeviceCause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeviceCause {
    /// With the plural of a kind that the API server does not serve, or does not let berth list.
    NotListed(&'static str),
    TemplateMissing(Name),
    ClaimMissing(Name),
    ClassMissing(Name),
    /// A pod set names this ResourceClaim, and not a template.
    SharedClaim(Name),
    /// The request has a field that leaves open what it takes of a quota.
    Uncountable {
        request: Name,
        field: &'static str,
    },
    /// With what the object has that berth does not know.
    Unsupported(String),
    /// The pod is created with a `nodeName`.
    NoScheduler,
    NoMappings,
    Unmapped(Name),
    /// The error reads on from the selector.
    BadSelector {
        expression: Name,
        error: Name,
    },
    /// The whole cluster has fewer such devices than one pod asks for.
    TooFew {
        class: Name,
        wanted: u32,
        matching: u32,
    },
    /// No matching device has the counter or the capacity that the mapping counts, or enough of it.
    NoSource {
        class: Name,
        source: Name,
    },
    /// An extended resource stands for a class whose quota is not a number of devices.
    NeedsTemplate {
        resource: Name,
        class: Name,
    },
}

impl From<DeviceCause> for DeviceProblem {
    fn from(cause: DeviceCause) -> Self {
        Self { within: None, cause }
    }
}

impl DeviceProblem {
    /// The code, and a phrase without numbers.
    pub(super) fn names(&self) -> (&'static str, &'static str) {
        use DeviceCause::*;
        match self.cause {
            NotListed(_) => ("DraNotListed", "berth cannot list the objects of DRA"),
            TemplateMissing(_) => ("ClaimTemplateMissing", "a ResourceClaimTemplate of the pod does not exist"),
            ClaimMissing(_) => ("ClaimMissing", "a ResourceClaim of the pod does not exist"),
            ClassMissing(_) => ("DeviceClassMissing", "a DeviceClass of the pod does not exist"),
            NoMappings | Unmapped(_) => ("DeviceClassNotMapped", "a DeviceClass of the pod has no quota"),
            BadSelector { .. } => ("BadDeviceSelector", "a device selector cannot be evaluated"),
            TooFew { .. } | NoSource { .. } => ("TooFewDevices", "the cluster has too few such devices"),
            NoScheduler | SharedClaim(_) | Uncountable { .. } | Unsupported(_) | NeedsTemplate { .. } => {
                ("UnsupportedClaim", "the pod's devices cannot be counted")
            }
        }
    }

    pub fn resolvability(&self) -> Resolvability {
        use DeviceCause::*;
        match self.cause {
            // Controllers and drivers create these, often after the job.
            TemplateMissing(_) | ClaimMissing(_) | TooFew { .. } | NoSource { .. } => Resolvability::NotNow,
            _ => Resolvability::Never,
        }
    }
}

impl Display for DeviceProblem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use DeviceCause::*;
        if let Some((kind, name)) = &self.within {
            write!(f, "in {kind} {name}, ")?;
        }
        match &self.cause {
            NotListed(plural) => write!(
                f,
                "berth cannot list {plural} in resource.k8s.io/v1; that needs Kubernetes 1.34 or later, and the \
                 ClusterRole of this version of berth"
            ),
            TemplateMissing(name) => {
                write!(f, "ResourceClaimTemplate {name} does not exist in this namespace; create it, or name another")
            }
            ClaimMissing(name) => write!(f, "the ResourceClaim {name} does not exist yet; the pod waits for it"),
            ClassMissing(name) => write!(f, "DeviceClass {name} does not exist; install its driver, or name another"),
            SharedClaim(name) => write!(
                f,
                "the pod names ResourceClaim {name}, which other jobs may share; use a resourceClaimTemplateName"
            ),
            Uncountable { request, field } => write!(
                f,
                "request {request} has {field}, which quota cannot count; ask for an exact count of one class"
            ),
            Unsupported(what) => write!(f, "berth cannot evaluate {what}; remove it"),
            NoScheduler => f.write_str(
                "it has DRA claims and a nodeName, and only a scheduler allocates devices; use a nodeSelector instead",
            ),
            NoMappings => f.write_str(
                "berth's configuration has no resources.deviceClassMappings; have the DeviceClasses of its claims \
                 added there, and covered by its ClusterQueue",
            ),
            Unmapped(class) => write!(
                f,
                "DeviceClass {class} counts against no quota; have it added to resources.deviceClassMappings in \
                 berth's configuration"
            ),
            BadSelector { expression, error } => write!(f, "the selector `{expression}` {error}; change it"),
            TooFew { class, wanted, matching } => write!(
                f,
                "one pod needs {wanted} of DeviceClass {class}, and the cluster's ResourceSlices have {matching} that \
                 match; check the driver and the selectors, or ask for fewer"
            ),
            NoSource { class, source } => write!(
                f,
                "no matching device of DeviceClass {class} offers the {source} that its quota counts; check the \
                 request, and the sources in resources.deviceClassMappings"
            ),
            NeedsTemplate { resource, class } => write!(
                f,
                "{resource} stands for DeviceClass {class}, whose quota is a counter or a capacity; ask for it with a \
                 ResourceClaimTemplate"
            ),
        }
    }
}

/// Why one node cannot give a pod its devices. It has no figures of the node, so that nodes can be counted by it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceShortage {
    /// No usable ResourceSlice offers the node a device that passes the selectors.
    NoneMatch {
        class: Name,
    },
    TooFewFree {
        class: Name,
    },
    /// Each request alone has enough free devices.
    NotTogether,
    /// There are enough, but not on the NUMA node that was asked for.
    NotOnNumaNode,
    /// Other nodes reach the same devices, and pods there use them or will.
    TakenElsewhere,
    /// The error reads on from the selector.
    BadSelector {
        expression: Name,
        error: Name,
    },
    /// The search for an allocation ran out of steps.
    TooComplex,
}

impl DeviceShortage {
    /// Whether it can pass as other pods end.
    pub fn depends_on_other_pods(&self) -> bool {
        !matches!(self, Self::NoneMatch { .. } | Self::BadSelector { .. })
    }
}

impl Display for DeviceShortage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoneMatch { class } => write!(f, "no ResourceSlice offers a matching device of class {class}"),
            Self::TooFewFree { class } => write!(f, "too few free devices of class {class}"),
            Self::NotTogether => f.write_str("no set of free devices meets all requests, constraints and counters"),
            Self::NotOnNumaNode => f.write_str("too few free devices on the NUMA node of the pod's CPUs"),
            Self::TakenElsewhere => f.write_str("the devices that it shares with other nodes are taken"),
            Self::BadSelector { expression, error } => write!(f, "the selector `{expression}` {error}"),
            Self::TooComplex => f.write_str("the claims allow more combinations of devices than berth tries"),
        }
    }
}

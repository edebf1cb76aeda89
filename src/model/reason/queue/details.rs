//! The parts that reasons for waiting are made of. Each reads as a clause.

use std::fmt::{self, Display, Formatter};

use crate::api::kueue::annotation::PREFERRED_TOPOLOGY;
use crate::api::kueue::reason;
use crate::api::pod::is_extended_resource;
use crate::model::taint::Taint;
use crate::model::{Amount, Name};

/// Why a ClusterQueue admits nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum InactiveReason {
    Terminating,
    Stopped,
    FlavorMissing(Name),
    CheckMissing(Name),
    CheckInactive(Name),
    TopologyMissing(Name),
    CohortCycle(Name),
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceNeed {
    pub resource: Name,
    pub amount: Amount,
    pub origin: Option<RequestOrigin>,
}

/// Where a request comes from, if not from the job's own requests.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestOrigin {
    Limit,
    LimitRange(Name),
    RuntimeClass(Name),
    Transformation(Name),
}

/// Why a flavor can never take a pod set.
#[derive(Clone, Debug, PartialEq)]
pub enum FlavorMismatch {
    /// One of its `nodeTaints` is not tolerated.
    Taint(Taint),
    /// The pod's `nodeSelector` or affinity rules out its `nodeLabels`.
    NodeLabels,
    /// The pod set has a topology request, and the flavor no `topologyName`.
    NoTopology,
    /// In a queue that also has flavors without a Topology.
    NeedsTopologyRequest,
    /// The topology request names a level that the Topology lacks.
    NoLevel { level: Name, has: Vec<Name> },
    /// A slice layer does not nest in the level above it.
    SliceOrder { slice: Name, above: Name },
    /// The request exceeds the most that the queue can get of the flavor. The limit is given if it sets that ceiling.
    TooLarge { need: Box<ResourceNeed>, ceiling: Amount, borrowing_limit: Option<Amount> },
}

/// What a flavor lacks at the moment.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaShortage {
    pub flavor: Name,
    pub resource: Name,
    pub free: Amount,
    pub needed: Amount,
    pub cause: Option<QuotaCause>,
}

/// Why quota is short, where it is more than that all of it is in use.
#[derive(Clone, Debug, PartialEq)]
pub enum QuotaCause {
    /// That of the queue itself, or of a cohort above it.
    BorrowingLimit { cohort: Option<Name>, limit: Amount },
    /// The queue's own quota would do, but others borrow it. With the value of its `reclaimWithinCohort`.
    Lent { reclaims: &'static str },
}

/// A request or limit beyond a bound, so that the API server would refuse the pods.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitViolation {
    /// `None` for the pod as a whole.
    pub container: Option<Name>,
    pub need: ResourceNeed,
    pub bound: Amount,
    /// `None` if the bound is the container's own limit.
    pub limit_range: Option<Name>,
}

impl InactiveReason {
    /// The reason of a false Active condition.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Terminating => reason::TERMINATING,
            Self::Stopped => reason::STOPPED,
            Self::FlavorMissing(_) => reason::FLAVOR_NOT_FOUND,
            Self::CheckMissing(_) => reason::ADMISSION_CHECK_NOT_FOUND,
            Self::CheckInactive(_) => reason::ADMISSION_CHECK_INACTIVE,
            Self::CohortCycle(_) => "CohortCycle",
            Self::TopologyMissing(_) => reason::TOPOLOGY_NOT_FOUND,
            Self::Invalid(_) => "Invalid",
        }
    }
}

impl Display for InactiveReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminating => write!(f, "it is being deleted; use another queue"),
            Self::Stopped => write!(f, "it is stopped; set its spec.stopPolicy to None to resume"),
            Self::FlavorMissing(name) => write!(f, "ResourceFlavor {name} does not exist; create it or unlist it"),
            Self::CheckMissing(name) => write!(f, "AdmissionCheck {name} does not exist; create it or unlist it"),
            Self::CheckInactive(name) => write!(f, "AdmissionCheck {name} is not active; see that its controller runs"),
            Self::TopologyMissing(name) => {
                write!(f, "Topology {name}, which a flavor names, does not exist; create it")
            }
            Self::CohortCycle(name) => {
                write!(f, "the parents of Cohort {name} form a cycle or more than 64 levels; change a spec.parentName")
            }
            Self::Invalid(error) => write!(f, "{error}"),
        }
    }
}

impl Display for ResourceNeed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.amount.format_with(&self.resource))?;
        match &self.origin {
            None => Ok(()),
            // That is the usual way to ask for devices.
            Some(RequestOrigin::Limit) if is_extended_resource(&self.resource) => Ok(()),
            Some(RequestOrigin::Limit) => write!(f, " (taken from resources.limits)"),
            Some(RequestOrigin::LimitRange(name)) => write!(f, " (with the default from LimitRange {name})"),
            Some(RequestOrigin::RuntimeClass(name)) => write!(f, " (with the overhead of RuntimeClass {name})"),
            Some(RequestOrigin::Transformation(input)) => {
                write!(f, " (derived from {input} by a resource transformation)")
            }
        }
    }
}

impl Display for FlavorMismatch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "has the taint {taint}, so add a toleration"),
            Self::NodeLabels => write!(f, "has nodeLabels that the nodeSelector or affinity rules out, so relax those"),
            Self::NoTopology => write!(f, "has no topologyName, so drop the topology annotations or give it one"),
            Self::NeedsTopologyRequest => {
                write!(f, "has a topologyName, so ask for it with an annotation such as {PREFERRED_TOPOLOGY}")
            }
            Self::NoLevel { level, has } => write!(f, "has no level {level}, so use one of {}", has.join(", ")),
            Self::SliceOrder { slice, above } => {
                write!(f, "has {slice} no lower than {above}, so slice by a lower level")
            }
            Self::TooLarge { need, ceiling, borrowing_limit } => {
                let ceiling = ceiling.to_quantity(&need.resource);
                write!(f, "gives at most {ceiling} and it needs {need}, so ask for less or raise the quota")?;
                let limit = borrowing_limit.map(|limit| limit.to_quantity(&need.resource));
                limit.map_or(Ok(()), |limit| write!(f, ", or the queue's borrowingLimit of {limit}"))
            }
        }
    }
}

impl QuotaShortage {
    /// The cause and the way out, as sentences that hold for as long as the cause does.
    pub(super) fn explain_cause(&self) -> Option<String> {
        let Self { flavor, resource, .. } = self;
        Some(match self.cause.as_ref()? {
            QuotaCause::BorrowingLimit { cohort, limit } => format!(
                "That would take {} past its borrowingLimit of {} {resource} in flavor {flavor}. It starts when enough \
                 of its jobs have ended; to borrow more, that limit must be raised.",
                cohort.as_ref().map_or("the queue".into(), |name| format!("Cohort {name}")),
                limit.to_quantity(resource),
            ),
            QuotaCause::Lent { reclaims } => format!(
                "The queue has enough quota of flavor {flavor}, but has lent it to other queues. Its \
                 spec.preemption.reclaimWithinCohort is {reclaims}, so {}.",
                match *reclaims {
                    "Never" => "the job starts when the borrowers end; Any would preempt them",
                    "Any" => "the job starts as soon as enough borrowers can be preempted",
                    _ => "only borrowers of a lower priority are preempted; Any would preempt the others too",
                }
            ),
        })
    }
}

impl Display for QuotaShortage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [free, needed] = [self.free, self.needed].map(|amount| amount.to_quantity(&self.resource));
        write!(f, "flavor {} had {free} of the {needed} {} free", self.flavor, self.resource)
    }
}

impl Display for LimitViolation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { container, need, bound, limit_range } = self;
        let subject = container.as_ref().map_or("the pod".into(), |name| format!("container {name}"));
        write!(f, "{subject} asks for {need}, ")?;
        let (too_much, bound) = (need.amount > *bound, bound.to_quantity(&need.resource));
        match limit_range {
            None => write!(f, "above its own limit of {bound}; lower the request or raise the limit"),
            Some(name) if too_much => write!(f, "above the {bound} that LimitRange {name} allows; ask for less"),
            Some(name) => write!(f, "below the {bound} that LimitRange {name} demands; ask for more"),
        }
    }
}

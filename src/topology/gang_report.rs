//! What placement, which sees the pods, tells queueing about an admitted gang.

use std::sync::Arc;

use super::{DomainPath, GangAdmission, PodRequirements};
use crate::model::Name;
use crate::model::reason::Exclusion;

#[derive(Clone, Debug)]
pub struct GangReport {
    /// The assignment that it is about.
    pub admission: Arc<GangAdmission>,
    /// Whether it has a pod without a node.
    pub is_awaited: bool,
    /// Whether a pod has been given its domain, and so can no longer be moved.
    pub has_ungated: bool,
    /// By pod set: what a real pod needs, without what its admission and its domain have added.
    pub requirements: Vec<(Name, Arc<PodRequirements>)>,
    pub review: Arc<GangReview>,
}

/// What the pods that have no node yet show about the assignment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GangReview {
    pub claims: Vec<PodClaims>,
    pub misplaced: Vec<Misplaced>,
}

/// The claims of one pod that the others of its pod set need not have.
#[derive(Clone, Debug, PartialEq)]
pub struct PodClaims {
    pub set: Name,
    pub pod: Name,
    pub claims: Vec<Name>,
}

/// Pods that the assignment has in a domain where they cannot run, though there is room.
#[derive(Clone, Debug, PartialEq)]
pub struct Misplaced {
    pub set: Name,
    pub path: DomainPath,
    pub pods: u32,
    /// The name of the pod, if it is about a certain one.
    pub pod: Option<Name>,
    pub cause: MisplacedCause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MisplacedCause {
    /// Found while the pods were still gated.
    Rule(Exclusion),
    /// The pod was sent there, and the scheduler has kept refusing it.
    Refused {
        message: String,
        /// Whether its job stops by having its pods deleted, as against being suspended.
        is_managed: bool,
    },
}

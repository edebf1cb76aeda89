//! Which job runs next. Pure: no I/O, async or clock.
//!
//! Tell [`Queues`] about objects with its `set_*` methods, then call [`Queues::decide`] and
//! [`Queues::next_explanation`], and carry out the [`Write`]s. Call them again after each change, and at
//! [`Queues::next_deadline`].
//!
//! A waiting Workload goes from `request` (what it counts for) and `ask` (the same in its queue's terms) into a line
//! (`order`). A `cycle` takes the head of each line in a `tree`, picks a `flavor` against `quota`, and looks for
//! victims (`preempt`). `lifecycle` changes a Workload's status, and `filing` derives everything else from that.

mod advisor;
mod ask;
mod books;
mod catalog;
mod checks;
mod cycle;
mod decide;
mod explain;
mod filing;
mod flavor;
mod forest;
mod gangs;
mod guard;
mod input;
pub mod inspect;
mod lifecycle;
mod order;
mod past_usage;
mod pending;
mod preempt;
mod prospect;
mod quota;
mod report;
mod request;
mod siting;
mod spec;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod turns;
mod workload;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

pub use self::advisor::Advisor;
pub use self::books::{Stage, Tally};
use self::catalog::NodeKey;
pub use self::pending::{Waiting, Whose};
pub use self::report::{Changed, CohortReport, LocalReport, QueueReport};
pub use self::write::{Change, Happening, Notice, Write};
use crate::api::config::Config;
use crate::model::{Name, ObjectId};

/// Numbers Workloads in the order in which they were first seen, which settles ties in age.
pub type WorkloadId = u64;

/// Names a LocalQueue, or any other object in a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalKey {
    pub namespace: Name,
    pub name: Name,
}

impl From<&ObjectId> for LocalKey {
    fn from(object: &ObjectId) -> Self {
        Self { namespace: object.namespace.clone(), name: object.name.clone() }
    }
}

/// The queues of one cluster.
#[derive(Default)]
pub struct Queues {
    config: Arc<Config>,
    catalog: catalog::Catalog,
    forest: forest::Forest,
    books: books::Books,
    gangs: gangs::Gangs,
    past: past_usage::PastUsage,
    workloads: HashMap<WorkloadId, Box<workload::Workload>>,
    ids: HashMap<LocalKey, WorkloadId>,
    shapes: HashSet<Arc<[template::PodSet]>>,
    /// The last number given to a Workload or a reservation.
    sequence: u64,
    timers: BTreeSet<(Timestamp, WorkloadId)>,

    // What the next `decide` has to look at.
    changed_nodes: BTreeSet<NodeKey>,
    to_review: BTreeSet<WorkloadId>,
    to_write: Vec<WorkloadId>,

    explanations: explain::Backlog,
    changed: Changed,
    notices: Vec<Notice>,
}

/// What one call of [`Queues::decide`] came to.
#[derive(Debug, Default)]
pub struct Decisions {
    pub writes: Vec<Write>,
    /// What others did, as seen since the last call.
    pub notices: Vec<Notice>,
    /// Whether any Workload was tried, and whether any got quota.
    pub tried: bool,
    pub granted: bool,
    /// Queues whose head lost its victims, or their room, to another queue's.
    pub skipped_preemptors: Vec<Name>,
}

impl Queues {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, ..Self::default() }
    }
}

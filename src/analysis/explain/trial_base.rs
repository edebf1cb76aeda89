//! The state that each trial starts from, and how many trials it may have.

use std::cell::Cell;
use std::rc::Rc;

use super::suggestion::SuggestedChange;
use crate::analysis::cluster::Simulation;
use crate::analysis::{ClusterModel, ManifestKey, ObjectStore, RawManifest, ResourceKind};
use crate::model::NamespacedName;

/// The trials on one base together cover this many objects. A search then ends with what it has.
const MAX_OBJECTS: usize = 400_000;
const MAX_TRIALS: usize = 200;
/// With more nodes and pods than this, a change is first tried without placing pods.
const MANY_ON_NODES: usize = 2000;

/// What is taken from the cluster while it is locked.
pub(super) enum TrialStart {
    /// The cores are filled anew, with only the objects that bear on the job.
    Objects { empty: ClusterModel, objects: Vec<RawManifest> },
    /// For many Workloads: a clone shares them with the cluster, and a trial copies only those that it reconciles.
    Clone { cluster: ClusterModel, left_out: Vec<RawManifest> },
}

/// In a trial's first state, nothing has been acted on that a change may undo, such as a stop policy.
enum Origin {
    /// Never reconciled.
    Parsed(Box<Simulation>),
    /// It shares the cluster's cores while neither changes them, so each trial prepares its own copy.
    Shared { cluster: Box<ClusterModel>, left_out: Vec<RawManifest> },
}

pub(super) struct TrialBase {
    origin: Rc<Origin>,
    /// Both in objects.
    cost: usize,
    budget: Cell<usize>,
}

fn is_on_nodes(key: &ManifestKey) -> bool {
    use ResourceKind::{Lease, Node, NodeReport, Pod};
    matches!(key.resource_kind(), Some(Node | Pod | NodeReport | Lease))
}

impl Origin {
    fn parsed(mut cluster: ClusterModel, objects: Vec<RawManifest>) -> Rc<Self> {
        cluster.put_all(objects);
        Rc::new(Self::Parsed(Box::new(Simulation::new(cluster))))
    }

    fn store(&self) -> &ObjectStore {
        match self {
            Self::Parsed(simulation) => simulation.cluster.store(),
            Self::Shared { cluster, .. } => cluster.store(),
        }
    }

    fn start_trial(&self) -> Simulation {
        match self {
            Self::Parsed(simulation) => Simulation::clone(simulation),
            Self::Shared { cluster, left_out } => {
                let mut cluster = ClusterModel::clone(cluster);
                cluster.discard_writes();
                left_out.iter().for_each(|object| cluster.remove(&object.key));
                Simulation::new(cluster)
            }
        }
    }
}

impl TrialStart {
    pub fn add(&mut self, object: RawManifest) {
        match self {
            Self::Objects { objects, .. } => objects.push(object),
            Self::Clone { cluster, .. } => cluster.put(object),
        }
    }

    /// The whole, and where it pays, one that rules out cheaply what does not even get the job admitted.
    pub fn into_bases(self) -> (TrialBase, Option<TrialBase>) {
        let (whole, empty, left_out) = match self {
            Self::Objects { empty, objects } => (Origin::parsed(empty.clone(), objects), Some(empty), 0),
            Self::Clone { cluster, left_out } => {
                let count = left_out.len();
                (Rc::new(Origin::Shared { cluster: Box::new(cluster), left_out }), None, count)
            }
        };
        let store = whole.store();
        let of_queues = || store.objects().values().filter(|it| !is_on_nodes(&it.key));
        let (all, few) = (store.objects().len() - left_out, of_queues().count() - left_out);
        let is_worth_it = !store.has(ResourceKind::Topology) && all - few > MANY_ON_NODES;
        let quota_only = is_worth_it.then(|| match empty {
            Some(empty) => TrialBase::new(Origin::parsed(empty, of_queues().cloned().collect()), few, 3),
            None => TrialBase::new(whole.clone(), few, 3),
        });
        (TrialBase::new(whole, all, if is_worth_it { 8 } else { 3 }), quota_only)
    }
}

impl TrialBase {
    fn new(origin: Rc<Origin>, objects: usize, least_trials: usize) -> Self {
        let cost = objects.max(1);
        // Small clusters are cheap, and are given enough to place their pods too.
        let trials = (MAX_OBJECTS / cost).clamp(least_trials, MAX_TRIALS);
        Self { origin, cost, budget: Cell::new(cost * trials) }
    }

    pub fn store(&self) -> &ObjectStore {
        self.origin.store()
    }

    /// `None` once the budget is spent.
    pub fn run(&self, changes: &[SuggestedChange], key: &NamespacedName) -> Option<Simulation> {
        self.budget.set(self.budget.get().checked_sub(self.cost)?);
        Some(self.run_unbudgeted(changes, key))
    }

    pub fn run_unbudgeted(&self, changes: &[SuggestedChange], key: &NamespacedName) -> Simulation {
        let mut trial = self.origin.start_trial();
        for step in SuggestedChange::steps(changes) {
            step.iter().for_each(|change| change.apply(&mut trial, key));
            trial.run_until_stable();
        }
        if changes.is_empty() {
            trial.run_until_stable();
        }
        trial
    }

    pub fn charge(&self, objects: usize) {
        self.budget.set(self.budget.get().saturating_sub(objects));
    }
}

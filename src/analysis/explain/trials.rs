//! Tries changes on clones of the cluster, as far as the job's pods having their nodes.

use std::collections::BTreeSet;

use super::pod_reasons::node_outlook;
use super::suggestion::SuggestedChange;
use super::trial_base::{TrialBase, TrialStart};
use crate::analysis::cluster::{NOT_SIMULATED, Placements, Simulation};
use crate::analysis::pods::pod_for;
use crate::analysis::{ClusterSnapshot, ObjectStore, ResourceKind, WorkloadPhase, count};
use crate::api::json::{items, text};
use crate::api::kueue::Workload;
use crate::model::{NamespacedName, Resolvability};
use crate::placement::inspect::NodeChoice;

/// Trying a pod on so many nodes costs as much as one object.
const FIT_CHECKS_PER_OBJECT: usize = 20;

pub(super) struct Trials<'a> {
    pub key: &'a NamespacedName,
    whole: TrialBase,
    queues_only: Option<TrialBase>,
    /// Whether a trial that is needed twice is run twice, so that only one is in memory at a time.
    repeats: bool,
}

pub(super) enum Outcome {
    Waits,
    /// It gets its quota, and some pod gets no node.
    Unplaced,
    Admitted(Success),
}

pub(super) struct Success {
    /// Sentences on what else happens.
    pub effects: String,
    /// A sentence on why it is not sure that its pods get nodes.
    pub doubt: Option<String>,
}

impl<'a> Trials<'a> {
    pub fn new(key: &'a NamespacedName, start: TrialStart) -> Self {
        let repeats = matches!(start, TrialStart::Clone { .. });
        let (whole, queues_only) = start.into_bases();
        Self { key, whole, queues_only, repeats }
    }

    pub fn store(&self) -> &ObjectStore {
        self.whole.store()
    }

    /// The cluster once the queues have come to rest. `None` once the budget is spent.
    pub fn run(&self, changes: &[SuggestedChange]) -> Option<Simulation> {
        self.whole.run(changes, self.key)
    }

    /// Whether the job gets its quota, wherever its pods may go.
    pub fn admits(&self, changes: &[SuggestedChange]) -> bool {
        let trial = self.queues_only.as_ref().unwrap_or(&self.whole).run(changes, self.key);
        trial.is_some_and(|trial| has_quota(&trial, self.key))
    }

    pub fn outcome(&self, changes: &[SuggestedChange]) -> Outcome {
        let is_hopeless = self.queues_only.is_some() && !self.admits(changes);
        if is_hopeless { None } else { self.run(changes) }.map_or(Outcome::Waits, |trial| self.judge(trial, changes))
    }

    /// Where other pods go decides what is left, so both of the scheduler's leanings must leave enough.
    /// `trial` is what [`Self::run`] gave for `changes`.
    pub fn judge(&self, mut trial: Simulation, changes: &[SuggestedChange]) -> Outcome {
        let key = self.key;
        let Some(workload) = trial.cluster.store().workload(key).filter(|_| has_quota(&trial, key)) else {
            return Outcome::Waits;
        };
        let effects = victims(&trial, key);
        let with_doubt = |doubt| Outcome::Admitted(Success { effects: effects.clone(), doubt });
        if WorkloadPhase::of(&workload) == WorkloadPhase::Reserved {
            return with_doubt(Some("It then waits for its admission checks.".into()));
        }
        if !trial.cluster.knows_nodes() {
            return with_doubt(Some("That admits it; without the nodes, it is unknown whether its pods fit.".into()));
        }
        let snapshot = trial.cluster.snapshot();
        match node_outlook(&snapshot, &workload) {
            Some(never) if never.resolvability == Resolvability::Never => return Outcome::Unplaced,
            Some(empty_pool) => return with_doubt(Some(empty_pool.message)),
            None => {}
        }
        let mut doubt = unjudged(&snapshot, &workload);
        let is_twice = trial.has_pods_to_start_besides(key) || workload.spec.pod_sets.len() > 1;
        let second = (is_twice && !self.repeats).then(|| trial.clone());
        let runs = [(Some(trial), NodeChoice::BestScore), (second, NodeChoice::Emptiest)];
        for (trial, choice) in runs.into_iter().take(1 + usize::from(is_twice)) {
            let mut trial = trial.unwrap_or_else(|| self.whole.run_unbudgeted(changes, key));
            let placements = self.start_pods(&mut trial, choice);
            match placements.get(key).into_iter().flatten().find(|pods| pods.node.is_none()) {
                Some(pods) if pods.why.as_deref() == Some(NOT_SIMULATED) => {
                    doubt = Some("That admits it; there are too many pods to try them all on the nodes.".into());
                }
                Some(_) => return Outcome::Unplaced,
                None => {}
            }
        }
        with_doubt(doubt)
    }

    /// With the job's own pods last.
    pub fn start_pods(&self, trial: &mut Simulation, choice: NodeChoice) -> Placements {
        let placements = trial.start_pods(choice, Some(self.key));
        let cost = std::mem::take(&mut trial.fit_checks) / FIT_CHECKS_PER_OBJECT;
        self.whole.charge(cost);
        placements
    }
}

fn has_quota(trial: &Simulation, key: &NamespacedName) -> bool {
    let phase = trial.cluster.store().workloads().get(key).map(|it| it.phase);
    matches!(phase, Some(WorkloadPhase::Reserved | WorkloadPhase::Admitted))
}

/// A sentence on whom the Workload has preempted, or an empty text.
pub(super) fn victims(trial: &Simulation, key: &NamespacedName) -> String {
    let victims = trial.log.evictions.iter().filter(|(_, eviction)| eviction.preemptor.as_ref() == Some(key));
    let names: Vec<_> = victims.filter_map(|(victim, _)| trial.cluster.store().describe_job(victim)).collect();
    match names.len() {
        0 => String::new(),
        1..=3 => format!(" It preempts {}.", names.join(" and ")),
        many => format!(" It preempts {}.", count(many, "job")),
    }
}

/// What the scheduler would also look at, and a simulation does not.
pub(super) fn unjudged(snapshot: &ClusterSnapshot, workload: &Workload) -> Option<String> {
    let namespace = workload.metadata.namespace.as_deref().unwrap_or_default();
    let assignments = workload.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
    let planned: BTreeSet<_> = assignments.filter(|it| it.topology_assignment.is_some()).map(|it| &it.name).collect();
    workload.spec.pod_sets.iter().find_map(|set| {
        let spec = &pod_for(snapshot, workload, set)["spec"];
        let is_hard =
            items(&spec["topologySpreadConstraints"]).iter().any(|it| it["whenUnsatisfiable"] == "DoNotSchedule");
        if is_hard && !planned.contains(&set.name) {
            return Some("Its pods' topologySpreadConstraints were not tried.".into());
        }
        let mut claims = items(&spec["volumes"]).iter().map(|it| text(&it["persistentVolumeClaim"]["claimName"]));
        let is_known =
            |claim: &str| snapshot.store().get(ResourceKind::PersistentVolumeClaim, namespace, claim).is_some();
        let claim = claims.find(|claim| !claim.is_empty() && !is_known(claim))?;
        Some(format!("Its pods also need the PersistentVolumeClaim {claim}, which was not found."))
    })
}

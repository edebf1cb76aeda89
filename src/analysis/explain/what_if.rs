//! Finds the smallest changes after which a job runs, by trying each on a clone of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::search::{ChangeSearch, Solution};
use super::suggestion::{CommandTarget, SuggestedChange, Suggestion, largest_request};
use super::trial_base::TrialStart;
use super::trials::{Outcome, Trials};
use crate::analysis::{ClusterModel, ClusterSnapshot, JobStatus, RawManifest, ResourceKind, WorkloadPhase};
use crate::api::kueue::Workload;
use crate::model::reason::{FlavorMismatch, InactiveReason, QueueReason};
use crate::model::{Amount, Name, NamespacedName};

const MAX_STEPS: usize = 5;
/// With more Workloads, those that share no quota with the job are left out, and cannot be moved for it.
const MAX_BYSTANDERS: usize = 5000;
/// With more Workloads that bear on the job, trials start from a clone of the cluster.
const MAX_PARSED_AGAIN: usize = 5000;

/// The objects that bear on one Workload. It borrows nothing, so the cluster's state can move on during the trials.
pub struct WhatIf {
    key: NamespacedName,
    start: TrialStart,
}

#[derive(Debug, Default, Serialize)]
pub struct Suggestions {
    /// Set if the Workload is admitted without a change.
    pub imminent: Option<String>,
    pub remedies: Vec<Suggestion>,
    /// On what would not help.
    pub notes: Vec<String>,
}

impl WhatIf {
    /// `None` unless the Workload waits for quota or its pods wait for nodes, and enough is known.
    pub fn new(snapshot: &ClusterSnapshot, key: &NamespacedName) -> Option<Self> {
        Self::cloning_above(MAX_PARSED_AGAIN, snapshot, key)
    }

    pub(in crate::analysis) fn cloning_above(
        workloads: usize,
        snapshot: &ClusterSnapshot,
        key: &NamespacedName,
    ) -> Option<Self> {
        let store = snapshot.store();
        let own = store.workloads().get(key)?;
        let awaits_nodes = JobStatus::of(snapshot, key, own) == JobStatus::NotRunning
            && snapshot.knows_nodes()
            && store.pods_of(key).any(|(_, pod)| pod.awaits_node());
        if !(own.phase < WorkloadPhase::Reserved || awaits_nodes) || !snapshot.is_complete() {
            return None;
        }
        let root_of = |queue: &Name| {
            snapshot.queueing().queue_report(queue).and_then(|report| report.cohorts().last()).unwrap_or(queue).clone()
        };
        let roots: BTreeMap<_, _> = snapshot.local_queues().map(|(local, queue)| (local, root_of(queue))).collect();
        let in_namespace = roots.iter().filter(|(local, _)| local.namespace == key.namespace);
        let reachable: BTreeSet<_> = in_namespace.map(|(_, root)| root).collect();
        let all_matter =
            snapshot.config().wait_for_pods_ready.block_admission || store.workloads().len() <= MAX_BYSTANDERS;
        let matters = |other: &NamespacedName| {
            let Some(summary) = store.workloads().get(other) else { return false };
            let reserved_in = summary.reserved_in.as_ref().map(root_of);
            let root = reserved_in.as_ref().or(roots.get(&summary.local_queue_key(other)));
            let shares_quota = root.is_some_and(|root| reachable.contains(root));
            let competes = shares_quota || summary.has_topology || all_matter;
            other == key || (competes && summary.phase != WorkloadPhase::Finished)
        };
        let (objects, left_out): (Vec<_>, Vec<_>) = store.objects().values().cloned().partition(|object| {
            object.key.resource_kind() != Some(ResourceKind::Workload) || matters(&object.key.namespaced_name())
        });
        let start = match store.workloads().len() - left_out.len() > workloads {
            true => TrialStart::Clone { cluster: ClusterModel::clone(snapshot), left_out },
            false => TrialStart::Objects { empty: snapshot.emptied(), objects },
        };
        Some(Self { key: key.clone(), start })
    }

    /// Adds the job itself, where the cluster's state does not have it.
    pub fn knowing(mut self, job: Option<RawManifest>) -> Self {
        job.into_iter().for_each(|job| self.start.add(job));
        self
    }

    /// First the plain obstacles are cleared, one by one. Each way past the shortage that is left is a suggestion.
    pub fn suggest(self) -> Suggestions {
        let Self { key, start } = self;
        let trials = Trials::new(&key, start);
        let target = CommandTarget::of(trials.store(), &key);
        let suggestion = |Solution { changes, success }| {
            let doubt = success.doubt.as_ref().map(|doubt| format!(" {doubt}")).unwrap_or_default();
            Suggestion::new(changes, Some(&target), success.doubt.is_none(), success.effects + &doubt)
        };
        let was_admitted = trials.store().workloads().get(&key).is_some_and(|it| it.phase.holds_quota());
        let mut steps = Vec::new();
        while let Some(mut trial) = trials.run(&steps) {
            let snapshot = trial.cluster.snapshot();
            let why = snapshot.queueing().why(&key, snapshot.now());
            let Some(search) = ChangeSearch::new(&trials, steps.clone(), &snapshot) else { break };
            let is_turn = steps.is_empty() && !was_admitted;
            // Judging uses the trial up, so it is not in memory during the search.
            let mut found = match trials.judge(trial, &steps) {
                Outcome::Admitted(success) if steps.is_empty() => {
                    let check = "If it does not start in a moment, check that berth runs.";
                    let imminent = is_turn.then(|| format!("Its turn has come.{} {check}", success.effects));
                    return Suggestions { imminent, ..Suggestions::default() };
                }
                Outcome::Admitted(success) => {
                    let remedies = vec![suggestion(Solution { changes: steps, success })];
                    return Suggestions { remedies, ..Suggestions::default() };
                }
                Outcome::Unplaced => {
                    let imminent =
                        is_turn.then(|| "Its turn has come, but not all of its pods will find a node.".into());
                    Suggestions { imminent, ..Suggestions::default() }
                }
                Outcome::Waits => Suggestions::default(),
            };
            let step = why.as_ref().and_then(|why| plain_step(why, &search.workload));
            if let Some(step) = step.filter(|it| !steps.contains(it) && steps.len() < MAX_STEPS) {
                steps.push(step);
                continue;
            }
            let (solutions, notes) = search.all();
            (found.remedies, found.notes) = (solutions.into_iter().map(suggestion).collect(), notes);
            if found.remedies.is_empty() && !steps.is_empty() {
                let rest = why.map_or("Not all of its pods would find a node.".into(), |why| format!("{why:#}"));
                found.remedies.push(Suggestion::new(
                    steps,
                    Some(&target),
                    false,
                    format!(" That is not enough: {rest}"),
                ));
            }
            return found;
        }
        Suggestions::default()
    }
}

fn plain_step(why: &QueueReason, workload: &Workload) -> Option<SuggestedChange> {
    let largest = |resource: &Name| {
        workload.spec.pod_sets.iter().find_map(|set| largest_request(&set.template.parse().ok()?, resource))
    };
    Some(match why {
        QueueReason::Deactivated => SuggestedChange::Activate,
        QueueReason::Held => SuggestedChange::Release,
        QueueReason::Gated { .. } => SuggestedChange::Ungate,
        QueueReason::LocalQueueStopped { queue } => SuggestedChange::ResumeLocalQueue { name: queue.clone() },
        QueueReason::ClusterQueueInactive { queue, cause: InactiveReason::Stopped } => {
            SuggestedChange::ResumeClusterQueue { name: queue.clone() }
        }
        QueueReason::ClusterQueueInactive { cause: InactiveReason::FlavorMissing(name), .. } => {
            SuggestedChange::CreateFlavor { name: name.clone() }
        }
        QueueReason::NamespaceNotSelected { queue, has_selector: false, .. } => {
            SuggestedChange::OpenToAllNamespaces { cluster_queue: queue.clone() }
        }
        QueueReason::Uncovered { need, .. } => {
            SuggestedChange::request(&largest(&need.resource)?.0, &need.resource, Amount::ZERO)
        }
        QueueReason::OutOfBounds(violation) => {
            SuggestedChange::request(violation.container.as_ref()?, &violation.need.resource, violation.bound)
        }
        QueueReason::NeverFits { flavors, .. }
            if !flavors.iter().any(|(_, it)| matches!(it, FlavorMismatch::TooLarge { .. })) =>
        {
            flavors.iter().find_map(|(_, mismatch)| match mismatch {
                FlavorMismatch::Taint(taint) => {
                    Some(SuggestedChange::Tolerate { key: taint.key.clone(), effect: taint.effect.clone() })
                }
                _ => None,
            })?
        }
        _ => return None,
    })
}

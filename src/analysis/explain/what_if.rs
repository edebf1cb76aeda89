//! Finds the smallest changes that admit a Workload, by trying each on a clone of the cluster.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::suggestion::{CommandTarget, SuggestedChange, Suggestion, largest_request, other_queues, steps_of};
use crate::analysis::cluster::Simulation;
use crate::analysis::{ClusterModel, ClusterSnapshot, ObjectStore, RawManifest, ResourceKind, WorkloadPhase, count};
use crate::api::kueue::{ClusterQueue, PriorityClassKind, Workload};
use crate::jobs::reconcile::Definitions;
use crate::model::reason::{FlavorMismatch, InactiveReason, QueueReason};
use crate::model::{Amount, Name, NamespacedName, Resources};

/// All trials together clone and reconcile this many objects. A search then ends with what it has.
const MAX_OBJECTS: usize = 400_000;
const MAX_TRIALS: usize = 200;
const MAX_STEPS: usize = 5;
const MAX_CHOICES: usize = 4;

/// The objects that bear on one Workload. It borrows nothing, so the cluster's state can move on during the trials.
pub struct WhatIf {
    key: NamespacedName,
    empty: ClusterModel,
    objects: Vec<RawManifest>,
}

#[derive(Debug, Default, Serialize)]
pub struct Suggestions {
    /// Set if the Workload needs no change.
    pub imminent: Option<String>,
    pub remedies: Vec<Suggestion>,
}

impl WhatIf {
    /// `None` unless the Workload waits for quota, and enough is known. It leaves out the cohort trees that the
    /// Workload's namespace has no LocalQueue for; and nodes and pods, unless there is a Topology.
    pub fn new(snapshot: &ClusterSnapshot, key: &NamespacedName) -> Option<Self> {
        use ResourceKind::{Lease, Node, NodeReport, Pod};
        let store = snapshot.store();
        if store.workloads().get(key)?.phase >= WorkloadPhase::Reserved || !snapshot.is_complete() {
            return None;
        }
        let root_of = |queue: &Name| {
            snapshot.queueing().queue_report(queue).and_then(|report| report.cohorts().last()).unwrap_or(queue).clone()
        };
        let roots: BTreeMap<_, _> = snapshot.local_queues().map(|(local, queue)| (local, root_of(queue))).collect();
        let in_namespace = roots.iter().filter(|(local, _)| local.namespace == key.namespace);
        let reachable: BTreeSet<_> = in_namespace.map(|(_, root)| root).collect();
        let blocks_admission = snapshot.config().wait_for_pods_ready.block_admission;
        let matters = |other: &NamespacedName| {
            let Some(summary) = store.workloads().get(other) else { return false };
            let reserved_in = summary.reserved_in.as_ref().map(root_of);
            let root = reserved_in.as_ref().or(roots.get(&summary.local_queue_key(other)));
            let shares_quota = root.is_some_and(|root| reachable.contains(root));
            let competes = shares_quota || summary.has_topology || blocks_admission;
            other == key || (competes && summary.phase != WorkloadPhase::Finished)
        };
        let has_topology = store.has(ResourceKind::Topology);
        let objects = store.objects().values().filter(|object| match object.key.resource_kind() {
            Some(ResourceKind::Workload) => matters(&object.key.namespaced_name()),
            Some(Node | Pod | NodeReport | Lease) => has_topology,
            _ => true,
        });
        Some(Self { key: key.clone(), empty: snapshot.emptied(), objects: objects.cloned().collect() })
    }

    /// First the plain obstacles are cleared, one by one. Each way past the shortage that is left is a suggestion.
    pub fn suggest(self) -> Suggestions {
        let Self { key, empty: mut cluster, objects } = self;
        let left = Cell::new((MAX_OBJECTS / objects.len().max(1)).clamp(3, MAX_TRIALS));
        cluster.put_all(objects);
        let trials = Trials { key: &key, base: Simulation::new(cluster), left };
        let target = CommandTarget::of(trials.store(), &key);
        let suggestion = |changes, ending| Suggestion::new(changes, Some(&target), true, ending);
        let mut steps = Vec::new();
        while let Some(mut trial) = trials.run(&steps) {
            if let Some(victims) = victims_if_admitted(&trial, &key) {
                if !steps.is_empty() {
                    return Suggestions { imminent: None, remedies: vec![suggestion(steps, victims)] };
                }
                let message =
                    format!("Its turn has come.{victims} If it does not start in a moment, check that berth runs.");
                return Suggestions { imminent: Some(message), remedies: Vec::new() };
            }
            let snapshot = trial.cluster.snapshot();
            let why = snapshot.queueing().why(&key, snapshot.now());
            let Some((why, workload)) = why.zip(snapshot.store().workload(&key)) else { break };
            if let Some(step) = plain_step(&why, &workload).filter(|it| !steps.contains(it) && steps.len() < MAX_STEPS)
            {
                steps.push(step);
                continue;
            }
            let needs = snapshot.queueing().total_requests(&key).unwrap_or_default();
            let queue = snapshot.queue_of(&key);
            let free_quota = queue.as_ref().map(|queue| snapshot.queueing().free_quota(queue)).unwrap_or_default();
            // Only the base and one clone are in memory at a time.
            drop(trial);
            let search = ChangeSearch { trials: &trials, steps: &steps, workload, needs, queue, free_quota };
            let mut remedies: Vec<_> = search.all().map(|it| suggestion(it.changes, it.victims)).collect();
            if remedies.is_empty() && !steps.is_empty() {
                let ending = format!(" That is not enough: {why:#}");
                remedies.push(Suggestion { tried: false, ..suggestion(steps, ending) });
            }
            return Suggestions { imminent: None, remedies };
        }
        Suggestions::default()
    }
}

struct Trials<'a> {
    key: &'a NamespacedName,
    /// Parsed once, and never reconciled. Reconciling would act on what a change may undo, such as a stop policy.
    base: Simulation,
    left: Cell<usize>,
}

impl Trials<'_> {
    fn store(&self) -> &ObjectStore {
        self.base.cluster.store()
    }

    /// `None` once the budget is spent.
    fn run(&self, changes: &[SuggestedChange]) -> Option<Simulation> {
        self.left.set(self.left.get().checked_sub(1)?);
        let mut trial = self.base.clone();
        for change in changes {
            trial.cluster.put(change.edited(trial.cluster.store(), self.key, trial.cluster.now()));
        }
        trial.run_until_stable();
        Some(trial)
    }
}

/// If the Workload got its quota: a sentence on whom it preempted, or an empty text.
fn victims_if_admitted(trial: &Simulation, key: &NamespacedName) -> Option<String> {
    let store = trial.cluster.store();
    if !matches!(store.workloads().get(key)?.phase, WorkloadPhase::Reserved | WorkloadPhase::Admitted) {
        return None;
    }
    let victims = trial.log.evictions.iter().filter(|(_, eviction)| eviction.preemptor.as_ref() == Some(key));
    let names: Vec<_> = victims.filter_map(|(victim, _)| store.describe_job(victim)).collect();
    Some(match names.len() {
        0 => String::new(),
        1..=3 => format!(" It preempts {}.", names.join(" and ")),
        many => format!(" It preempts {}.", count(many, "job")),
    })
}

/// What `attempt` gives for the largest number that works. It bisects, so all smaller numbers must work too.
pub(super) fn largest_that_works<T>(mut low: i64, mut high: i64, attempt: impl Fn(i64) -> Option<T>) -> Option<T> {
    let mut best = if low <= high { attempt(low)? } else { return None };
    while low < high {
        let middle = high - (high - low) / 2;
        match attempt(middle) {
            Some(better) => (low, best) = (middle, better),
            None => high = middle - 1,
        }
    }
    Some(best)
}

fn plain_step(why: &QueueReason, workload: &Workload) -> Option<SuggestedChange> {
    let largest = |resource: &Name| {
        workload.spec.pod_sets.iter().find_map(|set| largest_request(&set.template.parse().ok()?, resource))
    };
    Some(match why {
        QueueReason::Deactivated => SuggestedChange::Activate,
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

/// Changes after which the Workload is admitted.
struct Solution {
    changes: Vec<SuggestedChange>,
    victims: String,
}

/// The fields after `steps` describe the Workload and its ClusterQueue once those steps are taken.
struct ChangeSearch<'a> {
    trials: &'a Trials<'a>,
    steps: &'a [SuggestedChange],
    workload: Workload,
    needs: Resources,
    queue: Option<Name>,
    /// By resource group and flavor.
    free_quota: Vec<Vec<(Name, Resources)>>,
}

impl ChangeSearch<'_> {
    fn attempt(&self, more: impl IntoIterator<Item = SuggestedChange>) -> Option<Solution> {
        let changes: Vec<_> = self.steps.iter().cloned().chain(more).collect();
        let victims = victims_if_admitted(&self.trials.run(&changes)?, self.trials.key)?;
        Some(Solution { changes, victims })
    }

    /// What the job's owner can do comes first.
    fn all(&self) -> impl Iterator<Item = Solution> {
        let to_the_pods = [self.fewer_pods(), self.smaller_pods(), self.preferred_topology()];
        to_the_pods.into_iter().chain([self.higher_priority(), self.other_queue(), self.more_quota()]).flatten()
    }

    fn fewer_pods(&self) -> Option<Solution> {
        let set = self.workload.spec.pod_sets.iter().max_by_key(|set| set.count)?;
        let fewer = |count: i64| SuggestedChange::Pods { pod_set: Name::new(&set.name), count: count as i32 };
        largest_that_works(1, i64::from(set.count) - 1, |count| self.attempt([fewer(count)]))
    }

    fn smaller_pods(&self) -> Option<Solution> {
        let templates: Vec<_> = self.workload.spec.pod_sets.iter().filter_map(|it| it.template.parse().ok()).collect();
        self.needs.iter().take(MAX_CHOICES).find_map(|(resource, _)| {
            let requests = templates.iter().filter_map(|template| largest_request(template, resource));
            let (container, amount) = requests.max_by_key(|(_, amount)| *amount)?;
            let (step, steps) = steps_of(resource, amount);
            let lower = |steps| SuggestedChange::request(&container, resource, step.times(steps));
            largest_that_works(1, steps - 1, |steps| self.attempt([lower(steps)]))
        })
    }

    fn preferred_topology(&self) -> Option<Solution> {
        let mut requests = self.workload.spec.pod_sets.iter().filter_map(|set| set.topology_request.as_ref());
        if requests.any(|it| it.required.is_some()) { self.attempt([SuggestedChange::PreferTopology]) } else { None }
    }

    fn higher_priority(&self) -> Option<Solution> {
        let store = self.trials.store();
        let names = store.all(ResourceKind::WorkloadPriorityClass).map(|class| &class.key.name);
        let classes = names.filter_map(|it| Some((store.priority(PriorityClassKind::WorkloadPriorityClass, it)?, it)));
        let own = self.workload.spec.priority.unwrap_or(0);
        let mut higher: Vec<_> = classes.filter(|(value, _)| *value > own).collect();
        higher.sort_by(|a, b| b.cmp(a));
        largest_that_works(0, higher.len() as i64 - 1, |index| {
            let (value, class) = higher[index as usize];
            self.attempt([SuggestedChange::Priority { class: class.clone(), value }])
        })
    }

    fn other_queue(&self) -> Option<Solution> {
        let mut queues = other_queues(self.trials.store(), self.trials.key).into_iter().take(MAX_CHOICES);
        queues.find_map(|local_queue| self.attempt([SuggestedChange::Requeue { local_queue }]))
    }

    /// Workloads ahead in the queue take new quota first, so it grows by the job's needs until they have enough too.
    fn more_quota(&self) -> Option<Solution> {
        let queue: ClusterQueue = self.trials.store().read(ResourceKind::ClusterQueue, "", self.queue.as_ref()?)?;
        (0..self.free_quota.iter().map(Vec::len).max()?.min(MAX_CHOICES)).find_map(|choice| {
            let attempt = |extra| self.attempt(self.raised_quotas(&queue, choice, extra)?);
            let mut extras = (0..8).map(|power| 4_i64.pow(power) - 1);
            let (most, enough) = extras.find_map(|extra| Some((extra, attempt(extra)?)))?;
            // Counted downwards, so that the largest is the least quota. `most` needs no second trial.
            let less = |extra: i64| if extra == -most { Some(None) } else { attempt(-extra).map(Some) };
            largest_that_works(-most, -(most + 1) / 4, less).flatten().or(Some(enough))
        })
    }

    /// Quota for the Workload and `extra` more like it. `choice` picks each group's flavor, from the least lacking.
    fn raised_quotas(&self, queue: &ClusterQueue, choice: usize, extra: i64) -> Option<Vec<SuggestedChange>> {
        let lacking = |(resource, free): (&Name, Amount)| {
            self.needs.get(resource).less(free).as_f64() / self.needs.get(resource).as_f64().max(0.001)
        };
        let lack = |free: &Resources| free.iter().map(lacking).sum::<f64>();
        let mut changes = Vec::new();
        for (group, flavors) in self.free_quota.iter().enumerate() {
            let mut ranked: Vec<_> = flavors.iter().enumerate().collect();
            ranked.sort_by(|(_, (_, a)), (_, (_, b))| lack(a).total_cmp(&lack(b)));
            let (index, (flavor, free)) = *ranked.get(choice).or(ranked.first())?;
            let quotas = &queue.spec.resource_groups.get(group)?.flavors.get(index)?.resources;
            for (position, quota) in quotas.iter().enumerate() {
                let resource = Name::new(&quota.name);
                let more = self.needs.get(&resource).times(extra + 1).less(free.get(&resource));
                let nominal = (Amount::parse(&quota.nominal_quota).ok()? + more).to_quantity(&resource);
                let path = format!("/spec/resourceGroups/{group}/flavors/{index}/resources/{position}/nominalQuota");
                if !more.is_zero() {
                    let (cluster_queue, flavor) = (self.queue.clone()?, flavor.clone());
                    changes.push(SuggestedChange::Quota { cluster_queue, flavor, resource, nominal, path });
                }
            }
        }
        Some(changes).filter(|changes| !changes.is_empty())
    }
}

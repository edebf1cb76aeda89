//! Finds the smallest changes that admit a Workload, by trying each on a copy of the cluster.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::suggestion::{SuggestedChange, Suggestion, largest_request, other_queues, steps_of};
use crate::analysis::overview::title;
use crate::analysis::{ClusterSnapshot, ManifestKey, RawManifest, ResourceKind, Simulation, WorkloadPhase, count};
use crate::api::kueue::{ClusterQueue, PriorityClassKind, Workload};
use crate::jobs::reconcile::Definitions;
use crate::model::reason::{FlavorMismatch, InactiveReason, QueueReason};
use crate::model::{Amount, Name, NamespacedName, Resources};

/// All trials together load this many objects, which takes a few seconds. A search then ends with what it has.
const MAX_OBJECTS: usize = 400_000;
const MAX_WHAT_IFS: usize = 200;
const MAX_STEPS: usize = 5;
const MAX_CHOICES: usize = 4;

/// What it takes to try changes, apart from the picture, so that the picture can move on meanwhile.
pub struct WhatIf {
    key: NamespacedName,
    empty: ClusterSnapshot,
    objects: BTreeMap<ManifestKey, RawManifest>,
    left: Cell<usize>,
}

#[derive(Debug, Default, Serialize)]
pub struct Suggestions {
    /// Set if it needs no change.
    pub imminent: Option<String>,
    pub remedies: Vec<Suggestion>,
}

impl ClusterSnapshot {
    /// `None` unless the Workload waits for quota, and enough is known.
    pub fn what_if(&self, key: &NamespacedName) -> Option<WhatIf> {
        self.workloads.get(key).filter(|it| it.phase < WorkloadPhase::Reserved && self.is_complete())?;
        let root =
            |queue: &Name| self.queues.queue_report(queue).and_then(|it| it.cohorts().last()).unwrap_or(queue).clone();
        let locals = self.all(ResourceKind::LocalQueue).map(|it| it.key.namespaced_name());
        let roots: BTreeMap<_, _> = locals
            .filter_map(|key| Some((root(self.queues.local_report(&key)?.queue), key)))
            .map(|(root, key)| (key, root))
            .collect();
        let reachable: BTreeSet<_> =
            roots.iter().filter(|(local, _)| local.namespace == key.namespace).map(|(_, root)| root).collect();
        let (has_topology, blocks) =
            (self.has(ResourceKind::Topology), self.config.wait_for_pods_ready.block_admission);
        let matters = |other: &ManifestKey| match other.resource_kind() {
            Some(ResourceKind::Workload) => self.workloads.get(&other.namespaced_name()).is_some_and(|it| {
                let local = NamespacedName { namespace: other.namespace.clone(), name: it.local_queue.clone() };
                let shares_quota = it
                    .reserved_in
                    .as_ref()
                    .map(root)
                    .as_ref()
                    .or(roots.get(&local))
                    .is_some_and(|it| reachable.contains(it));
                other.namespaced_name() == *key
                    || (it.phase != WorkloadPhase::Finished && (shares_quota || it.has_topology || blocks))
            }),
            Some(ResourceKind::Node | ResourceKind::Pod | ResourceKind::NodeReport | ResourceKind::Lease) => {
                has_topology
            }
            _ => true,
        };
        let objects: BTreeMap<_, _> =
            self.objects.iter().filter(|(key, _)| matters(key)).map(|(key, it)| (key.clone(), it.clone())).collect();
        let left = Cell::new((MAX_OBJECTS / objects.len().max(1)).clamp(3, MAX_WHAT_IFS));
        Some(WhatIf { key: key.clone(), empty: self.emptied(), objects, left })
    }
}

/// By halving, so `works` must hold for all numbers below one for which it holds.
pub(super) fn largest_that_works(mut low: i64, mut high: i64, mut works: impl FnMut(i64) -> bool) -> Option<i64> {
    (low <= high && works(low)).then_some(())?;
    while low < high {
        let middle = high - (high - low) / 2;
        if works(middle) { low = middle } else { high = middle - 1 }
    }
    Some(low)
}

impl WhatIf {
    /// First the plain obstacles are cleared, one by one. Each way past the shortage that is left is a remedy.
    pub fn suggest(self) -> Suggestions {
        let mut steps = Vec::new();
        while let Some(trial) = self.run(&steps) {
            let snapshot = &trial.snapshot;
            let suggestion =
                |changes, ending| Suggestion::new(changes, Some(&snapshot.target(&self.key)), true, ending);
            match (self.victims(&trial), steps.is_empty()) {
                (Some(victims), true) => {
                    let message =
                        format!("Its turn has come.{victims} If it does not start in a moment, check that berth runs.");
                    return Suggestions { imminent: Some(message), remedies: Vec::new() };
                }
                (Some(victims), false) => {
                    return Suggestions { imminent: None, remedies: vec![suggestion(steps, victims)] };
                }
                (None, _) => {}
            }
            let Some((why, workload)) = snapshot.queues.why(&self.key, snapshot.now).zip(snapshot.workload(&self.key))
            else {
                break;
            };
            if let Some(step) =
                plain_step(&why, &workload).filter(|step| !steps.contains(step) && steps.len() < MAX_STEPS)
            {
                steps.push(step);
                continue;
            }
            let search = ChangeSearch {
                what_if: &self,
                steps: &steps,
                snapshot,
                workload: &workload,
                found: Default::default(),
            };
            let mut suggestions: Vec<_> =
                search.all().into_iter().map(|(changes, victims)| suggestion(changes, victims)).collect();
            if suggestions.is_empty() && !steps.is_empty() {
                suggestions
                    .push(Suggestion { tried: false, ..suggestion(steps, format!(" That is not enough: {why:#}")) });
            }
            return Suggestions { imminent: None, remedies: suggestions };
        }
        Suggestions::default()
    }

    fn run(&self, changes: &[SuggestedChange]) -> Option<Simulation> {
        self.left.set(self.left.get().checked_sub(1)?);
        let mut objects = self.objects.clone();
        changes.iter().for_each(|change| change.apply(&mut objects, &self.key, self.empty.now));
        let mut simulation = Simulation::of(self.empty.emptied(), objects.into_values().collect());
        simulation.run_until_stable();
        Some(simulation)
    }

    /// If the Workload got its quota: a sentence on whom it preempted, or an empty text.
    fn victims(&self, trial: &Simulation) -> Option<String> {
        trial
            .snapshot
            .workloads
            .get(&self.key)
            .filter(|it| matches!(it.phase, WorkloadPhase::Reserved | WorkloadPhase::Admitted))?;
        let victims = trial.evictions.iter().filter(|(_, it)| it.preemptor.as_ref() == Some(&self.key));
        let names: Vec<_> = victims
            .filter_map(|(key, _)| {
                Some(format!("{} in {}", title(key, trial.snapshot.workloads.get(key)?), key.namespace))
            })
            .collect();
        Some(match names.len() {
            0 => String::new(),
            1..=3 => format!(" It preempts {}.", names.join(" and ")),
            many => format!(" It preempts {}.", count(many, "job")),
        })
    }
}

fn plain_step(why: &QueueReason, workload: &Workload) -> Option<SuggestedChange> {
    let holder = |resource: &Name| {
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
            SuggestedChange::request(&holder(&need.resource)?.0, &need.resource, Amount::ZERO)
        }
        QueueReason::OutOfBounds(breach) => {
            SuggestedChange::request(breach.container.as_ref()?, &breach.need.resource, breach.bound)
        }
        QueueReason::NeverFits { flavors, .. }
            if !flavors.iter().any(|(_, it)| matches!(it, FlavorMismatch::TooLarge { .. })) =>
        {
            let taint = flavors
                .iter()
                .find_map(|(_, misfit)| if let FlavorMismatch::Taint(taint) = misfit { Some(taint) } else { None })?;
            SuggestedChange::Tolerate { key: taint.key.clone(), effect: taint.effect.clone() }
        }
        _ => return None,
    })
}

type WorkingChange = (Vec<SuggestedChange>, String);

struct ChangeSearch<'a> {
    what_if: &'a WhatIf,
    steps: &'a [SuggestedChange],
    /// After the steps.
    snapshot: &'a ClusterSnapshot,
    workload: &'a Workload,
    /// The last that worked, which in each search is the best.
    found: Cell<Option<WorkingChange>>,
}

impl ChangeSearch<'_> {
    fn works(&self, more: impl IntoIterator<Item = SuggestedChange>) -> bool {
        let changes: Vec<_> = self.steps.iter().cloned().chain(more).collect();
        let victims = self.what_if.run(&changes).and_then(|trial| self.what_if.victims(&trial));
        victims.map(|victims| self.found.set(Some((changes, victims)))).is_some()
    }

    /// What the job's owner can do comes first.
    fn all(&self) -> Vec<WorkingChange> {
        let (snapshot, key) = (self.snapshot, &self.what_if.key);
        let needs = snapshot.queues.needs(key).unwrap_or_default();
        let searches: [&dyn Fn(); 6] = [
            &|| self.fewer_pods(),
            &|| self.smaller_pods(&needs),
            &|| {
                let is_strict = self
                    .workload
                    .spec
                    .pod_sets
                    .iter()
                    .any(|set| set.topology_request.as_ref().is_some_and(|it| it.required.is_some()));
                _ = is_strict && self.works([SuggestedChange::PreferTopology]);
            },
            &|| self.higher_priority(),
            &|| {
                _ = other_queues(snapshot, key)
                    .into_iter()
                    .take(MAX_CHOICES)
                    .any(|local_queue| self.works([SuggestedChange::Requeue { local_queue }]))
            },
            &|| _ = self.more_quota(&needs),
        ];
        let outcome = |search: &dyn Fn()| {
            search();
            self.found.take()
        };
        searches.into_iter().filter_map(outcome).collect()
    }

    fn fewer_pods(&self) {
        let Some(set) = self.workload.spec.pod_sets.iter().max_by_key(|set| set.count) else { return };
        let fewer = |count: i64| SuggestedChange::Pods { pod_set: Name::new(&set.name), count: count as i32 };
        largest_that_works(1, i64::from(set.count) - 1, |count| self.works([fewer(count)]));
    }

    fn smaller_pods(&self, needs: &Resources) {
        let templates: Vec<_> =
            self.workload.spec.pod_sets.iter().filter_map(|set| set.template.parse().ok()).collect();
        let lower = |resource: &Name| {
            let (container, amount) =
                templates.iter().filter_map(|it| largest_request(it, resource)).max_by_key(|it| it.1)?;
            let (step, steps) = steps_of(resource, amount);
            largest_that_works(1, steps - 1, |steps| {
                self.works([SuggestedChange::request(&container, resource, step.times(steps))])
            })
        };
        needs.iter().take(MAX_CHOICES).find_map(|(resource, _)| lower(resource));
    }

    fn higher_priority(&self) {
        let value = |name: &Name| self.snapshot.priority(PriorityClassKind::WorkloadPriorityClass, name);
        let classes = self
            .snapshot
            .all(ResourceKind::WorkloadPriorityClass)
            .filter_map(|it| Some((value(&it.key.name)?, it.key.name.clone())));
        let mut higher: Vec<_> =
            classes.filter(|(value, _)| *value > self.workload.spec.priority.unwrap_or(0)).collect();
        higher.sort_by(|a, b| b.cmp(a));
        largest_that_works(0, higher.len() as i64 - 1, |index| {
            let (value, class) = higher[index as usize].clone();
            self.works([SuggestedChange::Priority { class, value }])
        });
    }

    /// Jobs ahead in line take new quota first, so it grows by the job's needs until there is enough for them too.
    fn more_quota(&self, needs: &Resources) -> Option<()> {
        let name = self.snapshot.queue_of(&self.what_if.key)?;
        let (queue, free) = (
            self.snapshot.read::<ClusterQueue>(ResourceKind::ClusterQueue, "", &name)?,
            self.snapshot.queues.free_quota(&name),
        );
        let raise = |choice: usize, extra: i64| {
            let mut changes = Vec::new();
            for (group, flavors) in free.iter().enumerate() {
                let lack = |free: &Resources| {
                    free.iter()
                        .map(|(it, free)| needs.get(it).less(free).as_f64() / needs.get(it).as_f64().max(0.001))
                        .sum::<f64>()
                };
                let mut ranked: Vec<_> = flavors.iter().enumerate().collect();
                ranked.sort_by(|a, b| lack(&a.1.1).total_cmp(&lack(&b.1.1)));
                let (index, (flavor, free)) = *ranked.get(choice).or(ranked.first())?;
                for (position, quota) in
                    queue.spec.resource_groups.get(group)?.flavors.get(index)?.resources.iter().enumerate()
                {
                    let (resource, more) =
                        (Name::new(&quota.name), needs.get(&quota.name).times(extra + 1).less(free.get(&quota.name)));
                    let nominal = (Amount::parse(&quota.nominal_quota).ok()? + more).to_quantity(&resource);
                    let path =
                        format!("/spec/resourceGroups/{group}/flavors/{index}/resources/{position}/nominalQuota");
                    changes.extend((!more.is_zero()).then(|| SuggestedChange::Quota {
                        cluster_queue: name.clone(),
                        flavor: flavor.clone(),
                        resource,
                        nominal,
                        path,
                    }));
                }
            }
            Some(changes).filter(|changes| !changes.is_empty())
        };
        let enough = |choice, extra| raise(choice, extra).is_some_and(|changes| self.works(changes));
        let choices = 0..free.iter().map(Vec::len).max()?.min(MAX_CHOICES);
        let least = |choice| {
            let most = (0..8).map(|power| 4_i64.pow(power) - 1).find(|extra| enough(choice, *extra))?;
            // Counted downwards, so that the largest is the least quota.
            largest_that_works(-most, -(most + 1) / 4, |extra| extra == -most || enough(choice, -extra))
        };
        choices.into_iter().find_map(least).map(drop)
    }
}

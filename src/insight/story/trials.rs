//! Finds the smallest changes that admit a Workload, by trying each on a copy of the cluster.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::change::{Change, Remedy, largest_request, other_queues, steps_of};
use crate::api::kueue::{ClusterQueue, PriorityClassKind, Workload};
use crate::insight::overview::title;
use crate::insight::{Key, Object, Phase, Picture, Simulation, Sort, count};
use crate::kinds::plan::Definitions;
use crate::model::reason::{Inactivity, Misfit, QueueReason};
use crate::model::{Amount, Name, Resources};
use crate::queueing::LocalKey;

/// All trials together load this many objects, which takes a few seconds. A search then ends with what it has.
const MOST_OBJECTS: usize = 400_000;
const MOST_TRIALS: usize = 200;
const MOST_STEPS: usize = 5;
const MOST_CHOICES: usize = 4;

/// What it takes to try changes, apart from the picture, so that the picture can move on meanwhile.
pub struct Trials {
    key: LocalKey,
    empty: Picture,
    objects: BTreeMap<Key, Object>,
    left: Cell<usize>,
}

#[derive(Debug, Default, Serialize)]
pub struct Advice {
    /// Set if it needs no change.
    pub imminent: Option<String>,
    pub remedies: Vec<Remedy>,
}

impl Picture {
    /// `None` unless the Workload waits for quota, and enough is known.
    pub fn trials(&self, key: &LocalKey) -> Option<Trials> {
        self.workloads.get(key).filter(|it| it.phase < Phase::Reserved && self.is_whole())?;
        let root =
            |queue: &Name| self.queues.queue_report(queue).and_then(|it| it.cohorts().last()).unwrap_or(queue).clone();
        let locals = self.all(Sort::LocalQueue).map(|it| it.key.local());
        let roots: BTreeMap<_, _> = locals
            .filter_map(|key| Some((root(self.queues.local_report(&key)?.queue), key)))
            .map(|(root, key)| (key, root))
            .collect();
        let reachable: BTreeSet<_> =
            roots.iter().filter(|(local, _)| local.namespace == key.namespace).map(|(_, root)| root).collect();
        let (has_topology, blocks) = (self.has(Sort::Topology), self.config.wait_for_pods_ready.block_admission);
        let matters = |other: &Key| match other.sort() {
            Some(Sort::Workload) => self.workloads.get(&other.local()).is_some_and(|it| {
                let local = LocalKey { namespace: other.namespace.clone(), name: it.local_queue.clone() };
                let shares_quota = it
                    .reserved_in
                    .as_ref()
                    .map(root)
                    .as_ref()
                    .or(roots.get(&local))
                    .is_some_and(|it| reachable.contains(it));
                other.local() == *key || (it.phase != Phase::Finished && (shares_quota || it.has_topology || blocks))
            }),
            Some(Sort::Node | Sort::Pod | Sort::NodeReport | Sort::Lease) => has_topology,
            _ => true,
        };
        let objects: BTreeMap<_, _> =
            self.objects.iter().filter(|(key, _)| matters(key)).map(|(key, it)| (key.clone(), it.clone())).collect();
        let left = Cell::new((MOST_OBJECTS / objects.len().max(1)).clamp(3, MOST_TRIALS));
        Some(Trials { key: key.clone(), empty: self.emptied(), objects, left })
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

impl Trials {
    /// First the plain obstacles are cleared, one by one. Each way past the shortage that is left is a remedy.
    pub fn advise(self) -> Advice {
        let mut steps = Vec::new();
        while let Some(trial) = self.run(&steps) {
            let picture = &trial.picture;
            let remedy = |changes, ending| Remedy::new(changes, Some(&picture.target(&self.key)), true, ending);
            match (self.victims(&trial), steps.is_empty()) {
                (Some(victims), true) => {
                    let message =
                        format!("Its turn has come.{victims} If it does not start in a moment, check that berth runs.");
                    return Advice { imminent: Some(message), remedies: Vec::new() };
                }
                (Some(victims), false) => return Advice { imminent: None, remedies: vec![remedy(steps, victims)] },
                (None, _) => {}
            }
            let Some((why, workload)) = picture.queues.why(&self.key, picture.now).zip(picture.workload(&self.key))
            else {
                break;
            };
            if let Some(step) =
                plain_step(&why, &workload).filter(|step| !steps.contains(step) && steps.len() < MOST_STEPS)
            {
                steps.push(step);
                continue;
            }
            let search =
                Search { trials: &self, steps: &steps, picture, workload: &workload, found: Default::default() };
            let mut remedies: Vec<_> =
                search.all().into_iter().map(|(changes, victims)| remedy(changes, victims)).collect();
            if remedies.is_empty() && !steps.is_empty() {
                remedies.push(Remedy { tried: false, ..remedy(steps, format!(" That is not enough: {why:#}")) });
            }
            return Advice { imminent: None, remedies };
        }
        Advice::default()
    }

    fn run(&self, changes: &[Change]) -> Option<Simulation> {
        self.left.set(self.left.get().checked_sub(1)?);
        let mut objects = self.objects.clone();
        changes.iter().for_each(|change| change.apply(&mut objects, &self.key, self.empty.now));
        let mut simulation = Simulation::of(self.empty.emptied(), objects.into_values().collect());
        simulation.settle();
        Some(simulation)
    }

    /// If the Workload got its quota: a sentence on whom it preempted, or an empty text.
    fn victims(&self, trial: &Simulation) -> Option<String> {
        trial.picture.workloads.get(&self.key).filter(|it| matches!(it.phase, Phase::Reserved | Phase::Admitted))?;
        let victims = trial.evictions.iter().filter(|(_, it)| it.preemptor.as_ref() == Some(&self.key));
        let names: Vec<_> = victims
            .filter_map(|(key, _)| {
                Some(format!("{} in {}", title(key, trial.picture.workloads.get(key)?), key.namespace))
            })
            .collect();
        Some(match names.len() {
            0 => String::new(),
            1..=3 => format!(" It preempts {}.", names.join(" and ")),
            many => format!(" It preempts {}.", count(many, "job")),
        })
    }
}

fn plain_step(why: &QueueReason, workload: &Workload) -> Option<Change> {
    let holder = |resource: &Name| {
        workload.spec.pod_sets.iter().find_map(|set| largest_request(&set.template.parse().ok()?, resource))
    };
    Some(match why {
        QueueReason::Deactivated => Change::Activate,
        QueueReason::Gated { .. } => Change::Ungate,
        QueueReason::LocalQueueStopped { queue } => Change::ResumeLocalQueue { name: queue.clone() },
        QueueReason::ClusterQueueInactive { queue, cause: Inactivity::Stopped } => {
            Change::ResumeClusterQueue { name: queue.clone() }
        }
        QueueReason::ClusterQueueInactive { cause: Inactivity::FlavorMissing(name), .. } => {
            Change::CreateFlavor { name: name.clone() }
        }
        QueueReason::NamespaceNotSelected { queue, has_selector: false, .. } => {
            Change::OpenToAllNamespaces { cluster_queue: queue.clone() }
        }
        QueueReason::Uncovered { need, .. } => {
            Change::request(&holder(&need.resource)?.0, &need.resource, Amount::ZERO)
        }
        QueueReason::OutOfBounds(breach) => {
            Change::request(breach.container.as_ref()?, &breach.need.resource, breach.bound)
        }
        QueueReason::NeverFits { flavors, .. }
            if !flavors.iter().any(|(_, it)| matches!(it, Misfit::TooLarge { .. })) =>
        {
            let taint = flavors
                .iter()
                .find_map(|(_, misfit)| if let Misfit::Taint(taint) = misfit { Some(taint) } else { None })?;
            Change::Tolerate { key: taint.key.clone(), effect: taint.effect.clone() }
        }
        _ => return None,
    })
}

type Found = (Vec<Change>, String);

struct Search<'a> {
    trials: &'a Trials,
    steps: &'a [Change],
    /// After the steps.
    picture: &'a Picture,
    workload: &'a Workload,
    /// The last that worked, which in each search is the best.
    found: Cell<Option<Found>>,
}

impl Search<'_> {
    fn works(&self, more: impl IntoIterator<Item = Change>) -> bool {
        let changes: Vec<_> = self.steps.iter().cloned().chain(more).collect();
        let victims = self.trials.run(&changes).and_then(|trial| self.trials.victims(&trial));
        victims.map(|victims| self.found.set(Some((changes, victims)))).is_some()
    }

    /// What the job's owner can do comes first.
    fn all(&self) -> Vec<Found> {
        let (picture, key) = (self.picture, &self.trials.key);
        let needs = picture.queues.needs(key).unwrap_or_default();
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
                _ = is_strict && self.works([Change::PreferTopology]);
            },
            &|| self.higher_priority(),
            &|| {
                _ = other_queues(picture, key)
                    .into_iter()
                    .take(MOST_CHOICES)
                    .any(|local_queue| self.works([Change::Requeue { local_queue }]))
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
        let fewer = |count: i64| Change::Pods { pod_set: Name::new(&set.name), count: count as i32 };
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
                self.works([Change::request(&container, resource, step.times(steps))])
            })
        };
        needs.iter().take(MOST_CHOICES).find_map(|(resource, _)| lower(resource));
    }

    fn higher_priority(&self) {
        let value = |name: &Name| self.picture.priority(PriorityClassKind::WorkloadPriorityClass, name);
        let classes = self
            .picture
            .all(Sort::WorkloadPriorityClass)
            .filter_map(|it| Some((value(&it.key.name)?, it.key.name.clone())));
        let mut higher: Vec<_> =
            classes.filter(|(value, _)| *value > self.workload.spec.priority.unwrap_or(0)).collect();
        higher.sort_by(|a, b| b.cmp(a));
        largest_that_works(0, higher.len() as i64 - 1, |index| {
            let (value, class) = higher[index as usize].clone();
            self.works([Change::Priority { class, value }])
        });
    }

    /// Jobs ahead in line take new quota first, so it grows by the job's needs until there is enough for them too.
    fn more_quota(&self, needs: &Resources) -> Option<()> {
        let name = self.picture.queue_of(&self.trials.key)?;
        let (queue, free) =
            (self.picture.read::<ClusterQueue>(Sort::ClusterQueue, "", &name)?, self.picture.queues.free_quota(&name));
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
                    changes.extend((!more.is_zero()).then(|| Change::Quota {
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
        let choices = 0..free.iter().map(Vec::len).max()?.min(MOST_CHOICES);
        let least = |choice| {
            let most = (0..8).map(|power| 4_i64.pow(power) - 1).find(|extra| enough(choice, *extra))?;
            // Counted downwards, so that the largest is the least quota.
            largest_that_works(-most, -(most + 1) / 4, |extra| extra == -most || enough(choice, -extra))
        };
        choices.into_iter().find_map(least).map(drop)
    }
}

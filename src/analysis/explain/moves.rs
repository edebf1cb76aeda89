//! Where the free capacity is enough but lies in pieces: the fewest jobs to move, so that they and the waiting job all run.
//!
//! A move is a stop and a new start. [`Obstacles`] proposes sets of jobs by what their nodes would then hold, and a
//! trial goes through each proposal as its commands would.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::search::Solution;
use super::suggestion::{MovedJob, SuggestedChange};
use super::trials::{Success, Trials, unjudged, victims};
use crate::analysis::cluster::{Eviction, Placements, Simulation};
use crate::analysis::flavors::FlavorChoices;
use crate::analysis::pods::{fits_of, pod_for, pod_info};
use crate::analysis::{ClusterSnapshot, RawManifest, ResourceKind, WorkloadPhase};
use crate::model::pod_info::PodInfo;
use crate::model::reason::QueueReason;
use crate::model::workload::pod_count;
use crate::model::{Amount, Name, NamespacedName};
use crate::placement::NodeRoom;
use crate::placement::inspect::NodeChoice;

/// Pods are looked at on this many nodes, from the nearest.
const MAX_NODES: usize = 256;
/// After trying so many nodes without a set of jobs, the search settles for sets in which no job is needless.
const MAX_TRIES: usize = 400_000;
const MAX_PROPOSALS: usize = 64;
const MAX_JOBS: usize = 16;

/// A job, or a pod that has none.
#[derive(Clone)]
struct Obstacle {
    key: NamespacedName,
    is_workload: bool,
    /// Whether `berth drain` and `berth resume` start it anew. Of a pod, they would only delete it.
    restarts: bool,
    /// Its pods on the nodes in question, as `train-0 on node-a`.
    pods: Vec<String>,
}

struct Obstacles<'a> {
    all: Vec<Obstacle>,
    indexes: BTreeMap<(NamespacedName, bool), usize>,
    nodes: Vec<(NodeRoom<'a>, Vec<(usize, &'a PodInfo)>)>,
    /// The sets of nodes of which one must hold `need` pods.
    domains: Vec<Vec<usize>>,
    need: u32,
    /// By node, and the obstacles that are gone from it.
    room: RefCell<BTreeMap<(usize, Vec<usize>), u32>>,
}

/// `changes` come before the moves.
pub(super) fn fewest_moves(trials: &Trials, changes: Vec<SuggestedChange>) -> Option<Solution> {
    let mut start = trials.run(&changes).filter(|trial| trial.cluster.knows_nodes())?;
    let placements = trials.start_pods(&mut start, NodeChoice::BestScore);
    let unplaced = placements.get(trials.key).into_iter().flatten().filter(|pods| pods.node.is_none());
    let unplaced = unplaced.map(|pods| pods.count).sum::<usize>().try_into().ok()?;
    let snapshot = start.cluster.snapshot();
    let obstacles = Obstacles::find(trials, &snapshot, unplaced)?;
    let mut proposals = obstacles.proposals(|it| it.restarts);
    if obstacles.all.iter().any(|it| !it.restarts) {
        proposals.extend(obstacles.proposals(|_| true).into_iter().filter(|set| set.iter().any(|it| !it.restarts)));
    }
    drop(obstacles);
    drop(start);
    proposals.into_iter().find_map(|set| {
        let (jobs, success) = try_moves(trials, &changes, &set, NodeChoice::BestScore)?;
        try_moves(trials, &changes, &set, NodeChoice::Emptiest)?;
        let changes = changes.iter().cloned().chain([SuggestedChange::Move { jobs }]).collect();
        Some(Solution { changes, success })
    })
}

impl<'a> Obstacles<'a> {
    /// `None` unless the job waits for room, and the nodes have enough in total.
    fn find(trials: &Trials, snapshot: &'a ClusterSnapshot, unplaced: u32) -> Option<Self> {
        let (key, store, now) = (trials.key, snapshot.store(), snapshot.monotonic_now());
        let workload = store.workload(key)?;
        let (name, need, level) = match snapshot.queueing().why(key, snapshot.now()) {
            Some(QueueReason::NoRoom { shortfall: it, .. }) if !it.never => (it.pod_set, it.pods, it.within),
            None if unplaced > 0 => (None, unplaced, None),
            _ => return None,
        };
        let sets = workload.spec.pod_sets.iter().filter(|set| name.as_ref().is_none_or(|name| *name == set.name));
        let pending = store.pods_of(key).find(|(_, pod)| pod.awaits_node()).and_then(|(pod, _)| store.pod(pod));
        let set = sets.max_by_key(|set| pod_count(set.count))?;
        let pod = pod_info(&pending.unwrap_or_else(|| pod_for(snapshot, &workload, set)))?;
        for (resource, amount) in pod.facts.shape.total.iter() {
            let nodes = snapshot.placement().node_summaries(now).filter(|it| it.facts.ready && !it.facts.cordoned);
            let free = nodes.map(|it| it.facts.allocatable.get(resource).less(it.usage.requests.get(resource)));
            if free.sum::<Amount>() < amount.times(need) {
                return None;
            }
        }
        let flavors = FlavorChoices::of(snapshot, &workload, &pod);
        let nearest = fits_of(snapshot, key).into_iter().filter(|fit| flavors.lead_to(snapshot, &fit.node));
        let rooms = nearest.filter_map(|fit| snapshot.placement().room_on(&fit.node, &pod, now));
        let (all, indexes, nodes, domains, room) = Default::default();
        let mut found = Self { all, indexes, nodes, domains, need, room };
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for (index, room) in rooms.take(MAX_NODES.saturating_add(need as usize)).enumerate() {
            let domain = match &level {
                _ if need == 1 => Some(room.facts.name.as_str()),
                Some(level) => room.facts.labels.get(level),
                None => Some(""),
            };
            domains.entry(domain).or_default().push(index);
            let mut pods: Vec<_> = room.movable_pods().collect();
            pods.sort_by_key(|it| NamespacedName::from(&it.id));
            let pods = pods.into_iter().filter_map(|it| Some((found.note(trials, snapshot, it)?, &**it))).collect();
            found.nodes.push((room, pods));
        }
        found.domains = domains.into_iter().filter_map(|(name, nodes)| name.and(Some(nodes))).collect();
        found.domains.sort();
        Some(found)
    }

    /// Gives the obstacle that the pod is part of, unless that is the job itself or is yet to be started.
    fn note(&mut self, trials: &Trials, snapshot: &ClusterSnapshot, pod: &PodInfo) -> Option<usize> {
        let name = NamespacedName::from(&pod.id);
        trials.store().pods().get(&name).filter(|it| it.node.is_some())?;
        let workload = snapshot.store().workload_of_pod(&name);
        let summary = workload.as_ref().and_then(|key| snapshot.store().workloads().get(key));
        if workload.as_ref() == Some(trials.key) || summary.is_some_and(|it| it.phase != WorkloadPhase::Admitted) {
            return None;
        }
        let restarts = summary.and_then(|it| it.job()).is_some_and(|job| job.kind != "Pod");
        let (is_workload, key) = (workload.is_some(), workload.unwrap_or(name));
        let index = *self.indexes.entry((key.clone(), is_workload)).or_insert_with(|| {
            self.all.push(Obstacle { key, is_workload, restarts, pods: Vec::new() });
            self.all.len() - 1
        });
        self.all[index].pods.push(format!("{} on {}", pod.id.name, pod.node.as_deref().unwrap_or_default()));
        Some(index)
    }

    /// `gone` is sorted.
    fn is_enough(&self, domain: &[usize], gone: &[usize]) -> bool {
        let room_on = |&index: &usize| {
            let (room, pods) = &self.nodes[index];
            let here = || pods.iter().filter(|(obstacle, _)| gone.binary_search(obstacle).is_ok());
            let key = (index, here().map(|(obstacle, _)| *obstacle).collect());
            *self.room.borrow_mut().entry(key).or_insert_with(|| room.without(here().map(|(_, pod)| *pod), self.need))
        };
        domain.iter().map(room_on).map(u64::from).sum::<u64>() >= self.need.into()
    }

    /// Sets without which the job's pods would fit, the smallest first.
    fn proposals(&self, may_move: impl Fn(&Obstacle) -> bool) -> Vec<Vec<Obstacle>> {
        let movable_in = |domain: &Vec<usize>| {
            let all = domain.iter().flat_map(|node| &self.nodes[*node].1).map(|(obstacle, _)| *obstacle);
            Vec::from_iter(all.filter(|it| may_move(&self.all[*it])).collect::<BTreeSet<_>>())
        };
        let domains = self.domains.iter().map(|domain| (domain, movable_in(domain)));
        let domains: Vec<_> = domains.filter(|(domain, all)| self.is_enough(domain, all)).collect();
        let (mut found, mut left) = (Vec::new(), MAX_TRIES);
        for size in 1..=MAX_JOBS {
            for (domain, all) in &domains {
                let sets = subsets(all, size).take(if found.len() < MAX_PROPOSALS { left / domain.len() } else { 0 });
                let tried = sets.inspect(|_| left -= domain.len());
                found.extend(tried.filter(|set| self.is_enough(domain, set)).take(MAX_PROPOSALS));
            }
        }
        if found.len() < MAX_PROPOSALS && domains.iter().any(|(domain, _)| left < domain.len()) {
            for (domain, all) in &domains {
                // Those of the nearest nodes come first.
                let lengths = Vec::from_iter(0..all.len());
                let all = &all[..lengths.partition_point(|length| !self.is_enough(domain, &all[..*length]))];
                let mut set = all.to_vec();
                for needless in all.iter().take(MAX_NODES) {
                    let rest: Vec<_> = set.iter().copied().filter(|it| it != needless).collect();
                    set = if self.is_enough(domain, &rest) { rest } else { set };
                }
                found.extend((set.len() <= MAX_JOBS && !found.contains(&set)).then_some(set));
            }
            found.sort_by_key(Vec::len);
        }
        let sets = found.into_iter().take(MAX_PROPOSALS);
        sets.map(|set| set.into_iter().map(|index| self.all[index].clone()).collect()).collect()
    }
}

/// In lexicographic order.
fn subsets(all: &[usize], size: usize) -> impl Iterator<Item = Vec<usize>> {
    let first = (size <= all.len()).then(|| Vec::from_iter(0..size));
    let positions = std::iter::successors(first, move |last: &Vec<usize>| {
        let moving = (0..size).rfind(|index| last[*index] < all.len() - size + index)?;
        Some(last[..moving].iter().copied().chain(last[moving] + 1..).take(size).collect())
    });
    positions.map(|positions| positions.into_iter().map(|position| all[position]).collect())
}

/// Stops each, waits for the job's pods, and starts each again. `None` unless all of them then have their nodes.
fn try_moves(
    trials: &Trials,
    changes: &[SuggestedChange],
    set: &[Obstacle],
    choice: NodeChoice,
) -> Option<(Vec<MovedJob>, Success)> {
    let mut trial = trials.run(changes)?;
    let mut placed = trials.start_pods(&mut trial, choice);
    let evictions_before = trial.log.evictions.clone();
    let mut settle = |trial: &mut Simulation, object: Option<RawManifest>| {
        object.into_iter().for_each(|object| trial.cluster.put(object));
        trial.run_until_stable();
        // Pods that had no node are tried again, so what is said of them now replaces what was.
        for (owner, pods) in trials.start_pods(trial, choice) {
            let known = placed.entry(owner).or_default();
            known.retain(|it| it.node.is_some());
            known.extend(pods);
        }
        nodes_of(&placed)
    };
    let mut nodes = BTreeMap::new();
    for obstacle in set {
        let stopped = obstacle.object(trials, &trial, false);
        if !obstacle.is_workload {
            trial.delete_pod(&obstacle.key);
        }
        nodes = settle(&mut trial, stopped);
    }
    nodes.remove(trials.key).flatten()?;
    for obstacle in set {
        let started = obstacle.object(trials, &trial, true);
        nodes = settle(&mut trial, started);
    }
    let is_expected = |(key, by): (&NamespacedName, &Eviction)| {
        evictions_before.contains_key(key)
            || by.preemptor.as_ref() == Some(trials.key)
            || set.iter().any(|it| it.key == *key)
    };
    let runs = |key| trial.cluster.store().workloads().get(key).is_some_and(|it| it.phase == WorkloadPhase::Admitted);
    if !trial.log.evictions.iter().all(is_expected) || !runs(trials.key) {
        return None;
    }
    let moved = set.iter().map(|Obstacle { key, is_workload, restarts, pods }| {
        let job = trials.store().describe_job(key).filter(|_| *is_workload);
        let to = nodes.remove(key).flatten().filter(|_| !is_workload || runs(key))?;
        Some(MovedJob {
            namespace: key.namespace.clone(),
            workload: restarts.then(|| key.name.clone()),
            job: job.unwrap_or_else(|| format!("Pod/{} in {}", key.name, key.namespace)),
            pods: pods.clone(),
            to: to.into_iter().collect(),
        })
    });
    let moved = moved.collect::<Option<Vec<_>>>()?;
    let (workload, effects) = (trial.cluster.store().workload(trials.key)?, victims(&trial, trials.key));
    let by_hand = "berth cannot restart a single pod: delete it, and have it made anew once this job has its nodes.";
    let doubt = set.iter().any(|it| !it.restarts).then(|| by_hand.into());
    Some((moved, Success { effects, doubt: doubt.or_else(|| unjudged(&trial.cluster.snapshot(), &workload)) }))
}

/// `None` for an owner of which some pod has no node.
fn nodes_of(placements: &Placements) -> BTreeMap<NamespacedName, Option<BTreeSet<Name>>> {
    placements.iter().map(|(owner, pods)| (owner.clone(), pods.iter().map(|it| it.node.clone()).collect())).collect()
}

impl Obstacle {
    /// What to store in order to stop it, or to start it again.
    fn object(&self, trials: &Trials, trial: &Simulation, is_active: bool) -> Option<RawManifest> {
        let NamespacedName { namespace, name } = &self.key;
        let (mut value, patch) = match self.is_workload {
            true => (
                trial.cluster.store().get(ResourceKind::Workload, namespace, name)?.value(),
                json!({"spec": {"active": is_active}}),
            ),
            false => (
                trials.store().pod(&self.key).filter(|_| is_active)?,
                json!({"metadata": {"uid": format!("{namespace}/{name}")}, "spec": {"nodeName": null}, "status": null}),
            ),
        };
        json_patch::merge(&mut value, &patch);
        Some(RawManifest::of(&value))
    }
}

#[cfg(test)]
mod tests {
    use super::subsets;

    #[test]
    fn every_subset_comes_once() {
        assert_eq!(subsets(&[3, 5, 8], 2).collect::<Vec<_>>(), [[3, 5], [3, 8], [5, 8]]);
        assert_eq!([1, 3, 6, 7].map(|size| subsets(&[0, 1, 2, 3, 4, 5], size).count()), [6, 20, 1, 0]);
    }
}

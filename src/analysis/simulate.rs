//! What `simulate` reports: what is admitted, where its pods go, and who makes way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::jobs::{SubmitResult, key_of, submissions};
use super::manifest::{Diagnostic, Severity};
use super::overview::{QueueRow, title};
use super::pods::placeable;
use super::{RawManifest, ResourceKind, Simulation, SimulationInput, WorkloadPhase};
use crate::api::kueue::Workload;
use crate::model::{Name, NamespacedName, Resolvability};

/// Each pod is judged on every node. Beyond this many verdicts, pods are counted and not placed.
const MAX_VERDICTS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SimulatedState {
    Admitted,
    /// It has quota, and waits for admission checks.
    Reserved,
    Preempted,
    Evicted,
    Waiting,
    Never,
    /// No queue manages it.
    Unqueued,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SimulatedJob {
    pub namespace: Name,
    /// As `Job/train`.
    pub job: String,
    pub workload: Option<Name>,
    /// Whether the files submit it, as against a Workload that was there.
    pub is_new: bool,
    pub verdict: SimulatedState,
    pub cluster_queue: Option<Name>,
    pub flavors: BTreeSet<String>,
    pub preempted_by: Option<String>,
    pub message: String,
    pub pods: Vec<SimulatedPods>,
}

/// Some pods that fare alike.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SimulatedPods {
    pub count: usize,
    pub node: Option<Name>,
    pub numa_nodes: Vec<u32>,
    /// Why they have no node.
    pub why: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SimulationReport {
    /// The new jobs in the order of the files, then what changes for the others.
    pub jobs: Vec<SimulatedJob>,
    pub still_running: usize,
    pub still_waiting: usize,
    pub tree: Vec<QueueRow>,
    pub complaints: Vec<Diagnostic>,
    pub notes: Vec<String>,
}

/// A job of the files, with its Workload or else what became of it.
type Submitted<'a> = (&'a RawManifest, Result<NamespacedName, (SimulatedState, String)>);

struct PodPlacer {
    verdicts_left: usize,
    /// By the Workload, or by the Pod if it has none.
    spots: BTreeMap<NamespacedName, Vec<SimulatedPods>>,
}

/// First the cluster as the files leave it, then each job in turn, as `kubectl apply` would create them.
pub fn simulate(SimulationInput { snapshot, jobs, mut diagnostics, .. }: SimulationInput) -> SimulationReport {
    for (key, problem) in &snapshot.unreadable {
        diagnostics.push(Diagnostic::about(&snapshot.objects[key], Severity::Error, &problem.field, &problem.message));
    }
    let submitted = submissions(&snapshot, &jobs);
    let (empty, objects) = (snapshot.emptied(), { snapshot }.objects);
    let mut simulation = Simulation::of(empty, objects.into_values().collect());
    simulation.run_until_stable();
    let (mut new, mut created) = (Vec::new(), BTreeSet::new());
    for (job, fate) in submitted {
        match fate {
            SubmitResult::Refused(problems) => {
                diagnostics
                    .extend(problems.iter().map(|it| Diagnostic::about(job, Severity::Error, &it.field, &it.message)));
            }
            SubmitResult::Stuck(why) => {
                new.push((job, Err((SimulatedState::Never, format!("It cannot be queued: {why}.")))))
            }
            SubmitResult::Unqueued(why) => {
                if job.key.resource_kind() == Some(ResourceKind::Pod) {
                    simulation.snapshot.put(job.clone());
                }
                new.push((job, Err((SimulatedState::Unqueued, why))));
            }
            // Every pod of a group gives the group's Workload.
            SubmitResult::Queued(workloads) if workloads.iter().all(|it| created.contains(&key_of(it))) => {}
            SubmitResult::Queued(workloads) => {
                simulation.delete_job(job);
                for workload in workloads {
                    created.insert(key_of(&workload));
                    new.push((job, Ok(key_of(&workload))));
                    simulation.submit(workload);
                }
            }
        }
    }
    let mut placer = PodPlacer { verdicts_left: MAX_VERDICTS, spots: BTreeMap::new() };
    let has_nodes = simulation.snapshot.has(ResourceKind::Node);
    if has_nodes {
        simulation.snapshot.sync_topology_nodes();
        placer.place_all(&mut simulation);
    }
    let mut outcome = simulation.report(&new, placer.spots);
    outcome.complaints = diagnostics;
    outcome.notes.extend((!has_nodes).then(|| "The files have no Nodes, so no pod was placed.".into()));
    outcome.notes.extend(
        simulation.did_not_converge.then(|| "The queues did not come to rest: they keep preempting each other.".into()),
    );
    outcome
}

impl Simulation {
    /// A manifest takes the place of a job of its name.
    fn delete_job(&mut self, job: &RawManifest) {
        let own = self
            .snapshot
            .workloads_in(&job.key.namespace)
            .filter(|(_, it)| it.owners.iter().any(|(key, _)| *key == job.key));
        own.map(|(key, _)| key.clone()).collect::<Vec<_>>().iter().for_each(|key| self.delete(key));
    }

    fn report(&self, new: &[Submitted], mut spots: BTreeMap<NamespacedName, Vec<SimulatedPods>>) -> SimulationReport {
        let (snapshot, mut jobs, mut told) = (&self.snapshot, Vec::new(), BTreeSet::new());
        for (job, fate) in new {
            let row = match fate {
                Ok(key) if told.insert(key.clone()) => self.row(key, spots.remove(key)),
                Ok(_) => None,
                Err((verdict, why)) => Some(SimulatedJob {
                    verdict: *verdict,
                    message: why.clone(),
                    ..unqueued(&job.key.namespaced_name(), spots.remove(&job.key.namespaced_name()))
                }),
            };
            let title = format!("{}/{}", job.key.kind, job.key.name);
            jobs.extend(row.map(|row| SimulatedJob { is_new: true, job: title, ..row }));
        }
        let has_changed = |(key, before): &&(NamespacedName, WorkloadPhase)| {
            self.evictions.contains_key(key) || snapshot.workloads.get(key).is_some_and(|now| now.phase != *before)
        };
        let is_placed = |spots: &Vec<SimulatedPods>| spots.iter().any(|spot| spot.node.is_some());
        let placed: Vec<_> = spots.iter().filter(|(_, spots)| is_placed(spots)).map(|(key, _)| key.clone()).collect();
        for key in self.touched.iter().filter(has_changed).map(|(key, _)| key).chain(&placed) {
            if told.insert(key.clone()) {
                let spots = spots.remove(key);
                jobs.extend(self.row(key, spots.clone()).or(spots.map(|spots| unqueued(key, Some(spots)))));
            }
        }
        let rest = |wanted: fn(WorkloadPhase) -> bool| {
            snapshot.workloads.iter().filter(|(key, it)| wanted(it.phase) && !told.contains(*key)).count()
        };
        let (still_running, still_waiting) =
            (rest(WorkloadPhase::holds_quota), rest(|phase| phase < WorkloadPhase::Reserved));
        SimulationReport {
            jobs,
            still_running,
            still_waiting,
            tree: snapshot.tree(),
            complaints: Vec::new(),
            notes: Vec::new(),
        }
    }

    fn row(&self, key: &NamespacedName, spots: Option<Vec<SimulatedPods>>) -> Option<SimulatedJob> {
        let snapshot = &self.snapshot;
        let (workload, summary, eviction) =
            (snapshot.workload(key)?, snapshot.workloads.get(key)?, self.evictions.get(key));
        let why = snapshot.queues.why(key, snapshot.now);
        let verdict = match (summary.phase, eviction) {
            (WorkloadPhase::Admitted | WorkloadPhase::Finished, _) => SimulatedState::Admitted,
            (WorkloadPhase::Reserved, _) => SimulatedState::Reserved,
            (_, Some(eviction)) if eviction.preemptor.is_some() => SimulatedState::Preempted,
            (_, Some(_)) => SimulatedState::Evicted,
            _ if why.as_ref().is_some_and(|why| why.resolvability() == Resolvability::Never) => SimulatedState::Never,
            _ => SimulatedState::Waiting,
        };
        let preemptor = eviction.and_then(|it| it.preemptor.as_ref());
        let assignments = workload.status.admission.iter().flat_map(|it| &it.pod_set_assignments);
        let message = eviction.map(|it| format!("{}.", it.message)).or(why.map(|why| why.to_string()));
        Some(SimulatedJob {
            job: title(key, summary),
            workload: Some(key.name.clone()),
            verdict,
            cluster_queue: snapshot.queue_of(key),
            flavors: assignments.flat_map(|it| it.flavors.values().cloned()).collect(),
            preempted_by: preemptor
                .and_then(|key| Some(format!("{} in {}", title(key, snapshot.workloads.get(key)?), key.namespace))),
            message: message.unwrap_or_default(),
            ..unqueued(key, spots)
        })
    }
}

fn unqueued(pod: &NamespacedName, spots: Option<Vec<SimulatedPods>>) -> SimulatedJob {
    let (workload, cluster_queue, flavors, preempted_by, message) = Default::default();
    let (namespace, job, pods) = (pod.namespace.clone(), format!("Pod/{}", pod.name), spots.unwrap_or_default());
    SimulatedJob {
        namespace,
        job,
        workload,
        is_new: false,
        verdict: SimulatedState::Unqueued,
        cluster_queue,
        flavors,
        preempted_by,
        message,
        pods,
    }
}

impl PodPlacer {
    /// Pods that were waiting go first, in the scheduler's order, then those of each Workload as it was admitted.
    fn place_all(&mut self, simulation: &mut Simulation) {
        let snapshot = &simulation.snapshot;
        let mut waiting: Vec<_> = snapshot.pods.iter().filter(|(_, pod)| pod.awaits_node()).collect();
        waiting.sort_by_key(|(_, pod)| (Reverse(pod.priority), pod.created));
        let real = waiting.into_iter().filter_map(|(key, pod)| {
            let (owner, mut value) =
                (snapshot.workload_of_pod(key), snapshot.get(ResourceKind::Pod, &key.namespace, &key.name)?.value());
            value["metadata"]["uid"] = pod.uid.as_str().into();
            let may_run = owner.as_ref().is_none_or(|owner| snapshot.workloads[owner].phase == WorkloadPhase::Admitted);
            may_run.then(|| (owner.unwrap_or(key.clone()), value, 1))
        });
        let mut batches: Vec<_> = real.collect();
        for (key, before) in &simulation.touched {
            let is_fresh = *before != WorkloadPhase::Admitted || simulation.evictions.contains_key(key);
            if let Some(workload) =
                snapshot.workload(key).filter(|it| is_fresh && WorkloadPhase::of(it) == WorkloadPhase::Admitted)
            {
                batches.extend(
                    pods_to_come(simulation, &workload).into_iter().map(|(pod, count)| (key.clone(), pod, count)),
                );
            }
        }
        batches
            .into_iter()
            .enumerate()
            .for_each(|(batch, (owner, pod, count))| self.place(simulation, batch, owner, &pod, count));
    }

    fn place(&mut self, simulation: &mut Simulation, batch: usize, owner: NamespacedName, value: &Value, count: usize) {
        let (snapshot, spots) = (&mut simulation.snapshot, self.spots.entry(owner).or_default());
        let (Some(pod), now, nodes) =
            (placeable(value), snapshot.monotonic_now(), snapshot.all(ResourceKind::Node).count())
        else {
            return;
        };
        let mut add = |spot: SimulatedPods| match spots
            .iter_mut()
            .find(|it| SimulatedPods { count: spot.count, ..(*it).clone() } == spot)
        {
            Some(alike) => alike.count += spot.count,
            None => spots.push(spot),
        };
        for index in 0..count {
            let unplaced =
                |why| SimulatedPods { count: count - index, node: None, numa_nodes: Vec::new(), why: Some(why) };
            let Some(left) = self.verdicts_left.checked_sub(nodes.max(20)) else {
                return add(unplaced("not simulated: there are too many pods for this many nodes".into()));
            };
            self.verdicts_left = left;
            let Some((node, numa)) = snapshot.placement.best_node(&pod, now) else {
                let nearest = snapshot.node_fits(value).into_iter().next();
                return add(unplaced(nearest.map(|fit| format!("on {}, {}", fit.node, fit.text)).unwrap_or_default()));
            };
            let mut own = pod.clone();
            if !snapshot.pods.contains_key(&NamespacedName::from(&pod.id)) {
                own.id.uid = format!("simulated-{batch}-{index}").into();
            }
            snapshot.placement.assume_bound(own, &node, now);
            add(SimulatedPods { count: 1, node: Some(node), numa_nodes: numa.iter().collect(), why: None });
        }
    }
}

/// Each kind of pod with its number: one for each pod set, or for each domain of its topology assignment.
fn pods_to_come(simulation: &Simulation, workload: &Workload) -> Vec<(Value, usize)> {
    let mut pods = Vec::new();
    for assignment in workload.status.admission.iter().flat_map(|it| &it.pod_set_assignments) {
        let Some(set) = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name) else { continue };
        let (pod, size) = (simulation.snapshot.pod_for(workload, set), |count: i32| count.try_into().unwrap_or(0));
        let Some(topology) = &assignment.topology_assignment else {
            pods.push((pod, size(assignment.count.unwrap_or(set.count))));
            continue;
        };
        for domain in topology.domains() {
            let (mut pod, labels) =
                (pod.clone(), topology.levels.iter().zip(&domain.values).collect::<BTreeMap<_, _>>());
            json_patch::merge(&mut pod, &json!({"spec": {"nodeSelector": labels}}));
            pods.push((pod, size(domain.count)));
        }
    }
    pods
}

//! What `simulate` reports: what is admitted, where its pods go, and what is preempted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::cluster::{Simulation, SimulationLog};
use super::jobs::{SubmitResult, submissions};
use super::manifest::Diagnostic;
use super::overview::{QueueRow, queue_tree};
use super::pods::{node_fits, pod_for, pod_info};
use super::{ClusterSnapshot, ManifestKey, ObjectStore, ResourceKind, SimulationInput, WorkloadPhase};
use crate::api::kueue::Workload;
use crate::model::reason::QueueReason;
use crate::model::workload::pod_count;
use crate::model::{Name, NamespacedName, ObjectId, Resolvability, Uid};

/// Each pod is checked on every node. Beyond this many checks, pods are counted and not placed.
const MAX_FIT_CHECKS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SimulatedState {
    Admitted,
    /// It has quota, and waits for admission checks.
    Reserved,
    Preempted,
    Evicted,
    Waiting,
    Never,
    /// The files lack what the answer depends on.
    Unknown,
    /// No queue manages it.
    #[default]
    Unqueued,
}

#[derive(Debug, Default, Serialize)]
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
#[derive(Debug, Serialize)]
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

/// What became of a job of the files.
enum NewJob {
    Queued(NamespacedName),
    WithoutWorkload(SimulatedState, String),
}

/// By the Workload, or by the Pod if it has none.
type Placements = BTreeMap<NamespacedName, Vec<SimulatedPods>>;

/// Pods to place that are all alike.
struct PodBatch {
    owner: NamespacedName,
    pod: Value,
    count: usize,
}

/// First the cluster as the files leave it, then each job in turn, as `kubectl apply` would create them.
pub fn simulate(SimulationInput { cluster, jobs, mut diagnostics, .. }: SimulationInput) -> SimulationReport {
    diagnostics.extend(cluster.store().unreadable().map(|(object, problem)| Diagnostic::of_problem(object, problem)));
    let submitted = submissions(&cluster, &jobs);
    let mut simulation = Simulation::new(cluster);
    simulation.run_until_stable();
    let key_of = |workload: &Workload| NamespacedName::from(&ObjectId::of(&workload.metadata));
    let (mut new_jobs, mut created) = (Vec::new(), BTreeSet::new());
    for (job, result) in submitted {
        match result {
            SubmitResult::Refused(problems) => {
                diagnostics.extend(problems.iter().map(|it| Diagnostic::of_problem(job, it)))
            }
            SubmitResult::Stuck(why) => {
                let message = format!("It cannot be queued: {why}.");
                new_jobs.push((&job.key, NewJob::WithoutWorkload(SimulatedState::Never, message)));
            }
            SubmitResult::Unqueued(why) => {
                if job.key.resource_kind() == Some(ResourceKind::Pod) {
                    simulation.cluster.put(job.clone());
                }
                new_jobs.push((&job.key, NewJob::WithoutWorkload(SimulatedState::Unqueued, why)));
            }
            // Every pod of a group gives the group's Workload.
            SubmitResult::Queued(workloads) if workloads.iter().all(|it| created.contains(&key_of(it))) => {}
            SubmitResult::Queued(workloads) => {
                // A manifest takes the place of a job of its name.
                simulation.delete_job(&job.key);
                for workload in workloads {
                    created.insert(key_of(&workload));
                    new_jobs.push((&job.key, NewJob::Queued(key_of(&workload))));
                    simulation.submit(workload);
                }
            }
        }
    }
    let has_nodes = simulation.cluster.store().has(ResourceKind::Node);
    let placements = if has_nodes { place_pods(&mut simulation) } else { Placements::new() };
    let mut notes = Vec::new();
    if !has_nodes {
        notes.push("The files have no Nodes, so no pod was placed.".into());
    }
    if simulation.log.did_not_converge {
        notes.push("The queues did not come to rest: they keep preempting each other.".into());
    }
    let snapshot = simulation.cluster.snapshot();
    let (jobs, reported) = job_rows(&snapshot, &simulation.log, new_jobs, placements);
    let others = || snapshot.store().workloads().iter().filter(|(key, _)| !reported.contains(*key));
    let still_running = others().filter(|(_, workload)| workload.phase.holds_quota()).count();
    let still_waiting = others().filter(|(_, workload)| workload.phase < WorkloadPhase::Reserved).count();
    SimulationReport { jobs, still_running, still_waiting, tree: queue_tree(&snapshot), complaints: diagnostics, notes }
}

/// Also gives the Workloads and Pods that the rows are about.
fn job_rows(
    snapshot: &ClusterSnapshot,
    log: &SimulationLog,
    new_jobs: Vec<(&ManifestKey, NewJob)>,
    mut placements: Placements,
) -> (Vec<SimulatedJob>, BTreeSet<NamespacedName>) {
    let (mut rows, mut reported) = (Vec::new(), BTreeSet::new());
    for (job, outcome) in new_jobs {
        let (key, row) = match outcome {
            NewJob::Queued(key) if reported.insert(key.clone()) => (key.clone(), workload_row(snapshot, log, &key)),
            NewJob::Queued(_) => continue,
            NewJob::WithoutWorkload(verdict, message) => {
                (job.namespaced_name(), Some(SimulatedJob { verdict, message, ..SimulatedJob::default() }))
            }
        };
        let pods = placements.remove(&key).unwrap_or_default();
        let title = format!("{}/{}", job.kind, job.name);
        rows.extend(row.map(|row| SimulatedJob { namespace: key.namespace, job: title, is_new: true, pods, ..row }));
    }
    let changed = log.written.iter().filter(|(key, before)| {
        log.evictions.contains_key(key) || snapshot.store().workloads().get(key).is_some_and(|now| now.phase != *before)
    });
    let placed = placements.iter().filter(|(_, pods)| pods.iter().any(|pods| pods.node.is_some()));
    let keys: Vec<_> = changed.map(|(key, _)| key).chain(placed.map(|(key, _)| key)).cloned().collect();
    for key in keys.into_iter().filter(|key| reported.insert(key.clone())) {
        let pods = placements.remove(&key);
        let bare_pod = pods.as_ref().map(|_| SimulatedJob { job: format!("Pod/{}", key.name), ..Default::default() });
        if let Some(row) = workload_row(snapshot, log, &key).or(bare_pod) {
            rows.push(SimulatedJob { namespace: key.namespace, pods: pods.unwrap_or_default(), ..row });
        }
    }
    (rows, reported)
}

fn workload_row(snapshot: &ClusterSnapshot, log: &SimulationLog, key: &NamespacedName) -> Option<SimulatedJob> {
    let store = snapshot.store();
    let (workload, summary) = (store.workload(key)?, store.workloads().get(key)?);
    let eviction = log.evictions.get(key);
    let why = snapshot.queueing().why(key, snapshot.now());
    let lacking = why.as_ref().and_then(|why| lacking_objects(store, why));
    let verdict = match (summary.phase, eviction) {
        (WorkloadPhase::Admitted | WorkloadPhase::Finished, _) => SimulatedState::Admitted,
        (WorkloadPhase::Reserved, _) => SimulatedState::Reserved,
        (_, Some(eviction)) if eviction.preemptor.is_some() => SimulatedState::Preempted,
        (_, Some(_)) => SimulatedState::Evicted,
        _ if lacking.is_some() => SimulatedState::Unknown,
        _ if why.as_ref().is_some_and(|why| why.resolvability() == Resolvability::Never) => SimulatedState::Never,
        _ => SimulatedState::Waiting,
    };
    let assignments = workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    Some(SimulatedJob {
        job: summary.title(key),
        workload: Some(key.name.clone()),
        verdict,
        cluster_queue: snapshot.queue_of(key),
        flavors: assignments.flat_map(|assignment| assignment.flavors.values().cloned()).collect(),
        preempted_by: eviction.and_then(|eviction| store.describe_job(eviction.preemptor.as_ref()?)),
        message: eviction
            .map(|it| format!("{}.", it.message))
            .or(lacking)
            .or(why.map(|why| why.to_string()))
            .unwrap_or_default(),
        ..SimulatedJob::default()
    })
}

/// What to add to the files, if the job waits only because they describe no whole cluster.
fn lacking_objects(store: &ObjectStore, why: &QueueReason) -> Option<String> {
    let lack = match why {
        QueueReason::NoRoom { .. } if !store.has(ResourceKind::Node) => {
            "Its flavor has a Topology, and the files have no Nodes".into()
        }
        QueueReason::NamespaceNotSelected { queue, namespace, has_selector: true }
            if store.get(ResourceKind::Namespace, "", namespace).is_none() =>
        {
            format!(
                "ClusterQueue {queue} selects namespaces by their labels, and the files have no Namespace {namespace}"
            )
        }
        _ => return None,
    };
    Some(format!("{lack}. Add what is missing, or the output of `berth snapshot`."))
}

fn place_pods(simulation: &mut Simulation) -> Placements {
    let now = simulation.cluster.monotonic_now();
    let checks_per_pod = simulation.cluster.store().all(ResourceKind::Node).count().max(20);
    let mut pods_left = MAX_FIT_CHECKS / checks_per_pod;
    let mut placements = Placements::new();
    for (number, batch) in pods_to_place(&simulation.cluster.snapshot(), &simulation.log).into_iter().enumerate() {
        let groups = placements.entry(batch.owner).or_default();
        let Some(pod) = pod_info(&batch.pod) else { continue };
        for index in 0..batch.count {
            let unplaced = |why| SimulatedPods { count: batch.count - index, node: None, numa_nodes: Vec::new(), why };
            if pods_left == 0 {
                add_pods(groups, unplaced(Some("not simulated: there are too many pods for this many nodes".into())));
                break;
            }
            pods_left -= 1;
            let snapshot = simulation.cluster.snapshot();
            let Some((node, numa)) = snapshot.placement().best_node(&pod, now) else {
                let why = node_fits(&snapshot, &batch.pod).first().map(|fit| format!("on {}, {}", fit.node, fit.text));
                add_pods(groups, unplaced(Some(why.unwrap_or_default())));
                break;
            };
            let mut pod = pod.clone();
            if !snapshot.store().pods().contains_key(&NamespacedName::from(&pod.id)) {
                pod.id.uid = Uid::new(&format!("simulated-{number}-{index}"));
            }
            simulation.bind(pod, &node);
            let numa_nodes = numa.iter().collect();
            add_pods(groups, SimulatedPods { count: 1, node: Some(node), numa_nodes, why: None });
        }
    }
    placements
}

fn add_pods(groups: &mut Vec<SimulatedPods>, pods: SimulatedPods) {
    match groups.iter_mut().find(|it| it.node == pods.node && it.numa_nodes == pods.numa_nodes && it.why == pods.why) {
        Some(alike) => alike.count += pods.count,
        None => groups.push(pods),
    }
}

/// Pods that were pending go first, in the scheduler's order. Then come those of each Workload as it was admitted: a
/// batch for each pod set, or for each domain of its topology assignment.
fn pods_to_place(snapshot: &ClusterSnapshot, log: &SimulationLog) -> Vec<PodBatch> {
    let store = snapshot.store();
    let is_admitted = |key: &NamespacedName| store.workloads()[key].phase == WorkloadPhase::Admitted;
    let mut batches = Vec::new();
    let mut pending: Vec<_> = store.pods().iter().filter(|(_, pod)| pod.awaits_node()).collect();
    pending.sort_by_key(|(_, pod)| (Reverse(pod.priority), pod.created));
    for (key, summary) in pending {
        let (Some(mut pod), workload) = (store.pod(key), store.workload_of_pod(key)) else { continue };
        pod["metadata"]["uid"] = json!(summary.uid);
        if workload.as_ref().is_none_or(is_admitted) {
            batches.push(PodBatch { owner: workload.unwrap_or(key.clone()), pod, count: 1 });
        }
    }
    for (key, before) in &log.written {
        let is_new = *before != WorkloadPhase::Admitted || log.evictions.contains_key(key);
        let Some(workload) = store.workload(key).filter(|_| is_new && is_admitted(key)) else { continue };
        let mut add = |pod, count| batches.push(PodBatch { owner: key.clone(), pod, count: pod_count(count) as usize });
        for assignment in workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments) {
            let Some(set) = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name) else { continue };
            let pod = pod_for(snapshot, &workload, set);
            let Some(topology) = &assignment.topology_assignment else {
                add(pod, assignment.count.unwrap_or(set.count));
                continue;
            };
            for domain in topology.domains() {
                let labels: BTreeMap<_, _> = topology.levels.iter().zip(&domain.values).collect();
                let mut pod = pod.clone();
                json_patch::merge(&mut pod, &json!({"spec": {"nodeSelector": labels}}));
                add(pod, domain.count);
            }
        }
    }
    batches
}

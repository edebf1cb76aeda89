//! What `simulate` reports: what is admitted, where its pods go, and what is preempted.

use std::collections::BTreeSet;

use serde::Serialize;

pub use super::cluster::SimulatedPods;
use super::cluster::{Placements, Simulation, SimulationLog};
use super::explain::pod_reasons::{node_outlook, with_node_outlook};
use super::jobs::{SubmitResult, submissions};
use super::manifest::Diagnostic;
use super::overview::{QueueRow, queue_tree};
use super::reservations::{ReservationRow, reservation_rows};
use super::{ClusterModel, ClusterSnapshot, JobStatus, ManifestKey, ResourceKind, SimulationInput, WorkloadPhase};
use crate::api::kueue::Workload;
use crate::model::reason::{DeviceCause, QueueReason};
use crate::model::start::StartTimes;
use crate::model::{Name, NamespacedName, ObjectId, Resolvability};
use crate::placement::inspect::NodeChoice;
use crate::queueing::StartForecast;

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
    /// For a job that has a Workload. One that is admitted runs only if its pods get nodes.
    pub status: Option<JobStatus>,
    /// Whether no waiting would let it run, be it admitted or not.
    pub never: bool,
    pub cluster_queue: Option<Name>,
    pub flavors: BTreeSet<String>,
    pub preempted_by: Option<String>,
    pub message: String,
    /// For a job that would wait.
    pub start: StartTimes,
    pub start_message: Option<String>,
    pub pods: Vec<SimulatedPods>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SimulationReport {
    /// The new jobs in the order of the files, then what changes for the others.
    pub jobs: Vec<SimulatedJob>,
    pub still_running: usize,
    /// They hold quota, and do not run.
    pub still_not_running: usize,
    pub still_waiting: usize,
    pub tree: Vec<QueueRow>,
    pub reservations: Vec<ReservationRow>,
    pub complaints: Vec<Diagnostic>,
    pub notes: Vec<String>,
}

/// What became of a job of the files.
enum NewJob {
    Queued(NamespacedName),
    WithoutWorkload(SimulatedState, String),
}

/// First the cluster as the files leave it, then each job in turn, as `kubectl apply` would create them.
pub fn simulate(input: SimulationInput) -> SimulationReport {
    simulate_with_cluster(input).0
}

/// Also gives the cluster as it is afterwards.
pub fn simulate_with_cluster(
    SimulationInput { cluster, jobs, mut diagnostics, node_warnings, .. }: SimulationInput,
) -> (SimulationReport, ClusterModel) {
    diagnostics.extend(node_warnings);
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
                if let Some(slice) = workloads.first().and_then(|wanted| simulation.resize_job(&job.key, wanted)) {
                    new_jobs.push((&job.key, NewJob::Queued(slice)));
                    continue;
                }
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
    let placements = if has_nodes { simulation.start_pods(NodeChoice::BestScore, None) } else { Placements::new() };
    let mut notes = Vec::new();
    if !has_nodes {
        notes.push("The files have no Nodes, so no pod was placed, and admitted jobs count as running.".into());
    }
    if simulation.log.did_not_converge {
        notes.push("The queues did not come to rest: they keep preempting each other.".into());
    }
    let snapshot = simulation.cluster.snapshot();
    let (jobs, reported) = job_rows(&snapshot, &simulation.log, new_jobs, placements);
    let others = || snapshot.store().workloads().iter().filter(|(key, _)| !reported.contains(*key));
    let still_running = others().filter(|(key, it)| JobStatus::of(&snapshot, key, it) == JobStatus::Running).count();
    let still_not_running = others().filter(|(_, workload)| workload.phase.holds_quota()).count() - still_running;
    let still_waiting = others().filter(|(_, workload)| workload.phase < WorkloadPhase::Reserved).count();
    let tree = queue_tree(&snapshot);
    let report = SimulationReport {
        jobs,
        still_running,
        still_not_running,
        still_waiting,
        tree,
        reservations: reservation_rows(&snapshot),
        complaints: diagnostics,
        notes,
    };
    (report, simulation.cluster)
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
                let never = verdict == SimulatedState::Never;
                (job.namespaced_name(), Some(SimulatedJob { verdict, never, message, ..SimulatedJob::default() }))
            }
        };
        let pods = placements.remove(&key).unwrap_or_default();
        let title = format!("{}/{}", job.kind, job.name);
        rows.extend(row.map(|row| SimulatedJob { namespace: key.namespace, job: title, is_new: true, pods, ..row }));
    }
    let changed = log.written.iter().filter(|(key, before)| {
        log.evictions.contains_key(key)
            || snapshot.store().workloads().get(key).is_some_and(|now| now.phase != *before && !now.is_past_slice)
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
    let mut starts = StartForecast::default();
    for row in rows.iter_mut().filter(|row| !row.never && row.verdict != SimulatedState::Unknown) {
        let Some(name) = row.workload.clone() else { continue };
        row.start = snapshot.start_of(&NamespacedName { namespace: row.namespace.clone(), name }, &mut starts);
        row.start_message = row.start.describe(snapshot.now());
    }
    (rows, reported)
}

fn workload_row(snapshot: &ClusterSnapshot, log: &SimulationLog, key: &NamespacedName) -> Option<SimulatedJob> {
    let store = snapshot.store();
    let (workload, summary) = (store.workload(key)?, store.workloads().get(key)?);
    let eviction = log.evictions.get(key);
    let why = snapshot.queueing().why(key, snapshot.now());
    let lacking = why.as_ref().and_then(|why| lacking_objects(snapshot, why));
    let status = JobStatus::of(snapshot, key, summary);
    let why = match why {
        Some(why) => Some(with_node_outlook(snapshot, &workload, why.into())),
        None if status == JobStatus::NotRunning => node_outlook(snapshot, &workload),
        None => None,
    };
    let never = lacking.is_none() && why.as_ref().is_some_and(|why| why.resolvability == Resolvability::Never);
    let verdict = match (summary.phase, eviction) {
        (WorkloadPhase::Admitted | WorkloadPhase::Finished, _) => SimulatedState::Admitted,
        (WorkloadPhase::Reserved, _) => SimulatedState::Reserved,
        (_, Some(eviction)) if eviction.preemptor.is_some() => SimulatedState::Preempted,
        (_, Some(_)) => SimulatedState::Evicted,
        _ if lacking.is_some() => SimulatedState::Unknown,
        _ if never => SimulatedState::Never,
        _ => SimulatedState::Waiting,
    };
    let assignments = workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    Some(SimulatedJob {
        job: summary.title(key),
        workload: Some(key.name.clone()),
        verdict,
        status: Some(status),
        never,
        cluster_queue: snapshot.queue_of(key),
        flavors: assignments.flat_map(|assignment| assignment.flavors.values().cloned()).collect(),
        preempted_by: eviction.and_then(|eviction| store.describe_job(eviction.preemptor.as_ref()?)),
        message: eviction
            .map(|it| format!("{}.", without_uid(&it.message).trim_end_matches('.')))
            .or(lacking)
            .or(why.map(|why| why.message))
            .unwrap_or_default(),
        ..SimulatedJob::default()
    })
}

/// The row names the preemptor, whose UID may be made up.
fn without_uid(message: &str) -> String {
    let parts = message.split_once(" (UID: ").and_then(|(before, rest)| Some((before, rest.split_once(')')?.1)));
    parts.map_or(message.into(), |(before, after)| format!("{before}{after}"))
}

/// What to add to the files, if the job waits only because they describe no whole cluster.
fn lacking_objects(cluster: &ClusterModel, why: &QueueReason) -> Option<String> {
    let store = cluster.store();
    let lack = match why {
        QueueReason::Devices(problem) => match problem.cause {
            DeviceCause::NoMappings if !cluster.permissions().knows_config => {
                "It has DRA claims, and the files have no Configuration with resources.deviceClassMappings".into()
            }
            DeviceCause::ClassMissing(_) | DeviceCause::TooFew { .. } if !store.has(ResourceKind::ResourceSlice) => {
                "Its claims depend on DeviceClasses and ResourceSlices that the files do not have".into()
            }
            _ => return None,
        },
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

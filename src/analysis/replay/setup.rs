//! The cluster of the files as it would be with no job in it, and the LocalQueue of each job.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::trace::TraceQueue;
use crate::analysis::{ClusterModel, ClusterSnapshot, ObjectStore, RawManifest, ResourceKind};
use crate::api::json::items;
use crate::model::{Name, NamespacedName};

/// Also gives notes on what was left out or assumed.
pub fn empty_cluster(files: &ClusterModel, now: Timestamp) -> (ClusterModel, Vec<String>) {
    let store = files.store();
    let has_nodes = store.has(ResourceKind::Node);
    let has_topology = has_topology(store);
    let notes = [
        (store.has(ResourceKind::Workload), "The jobs in the files were left out: the cluster starts empty."),
        (has_topology && !has_nodes, "The files have no Nodes, so Topologies were ignored and quota alone decided."),
        (has_nodes && !has_topology, "No flavor has a Topology, so quota alone decided, as it does in the server."),
        (store.has(ResourceKind::AdmissionCheck), "Admission checks were taken to pass at once."),
    ];
    let mut cluster = files.emptied().reading_leases(false);
    cluster.set_time(now);
    cluster.put_all(store.objects().values().filter_map(|object| without_jobs(object, has_nodes)).collect());
    (cluster, notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect())
}

fn has_topology(store: &ObjectStore) -> bool {
    store.all(ResourceKind::ResourceFlavor).any(|it| it.value()["spec"]["topologyName"].is_string())
}

/// On the parts of QueuePolicies that have no effect.
pub fn policy_notes(snapshot: &ClusterSnapshot) -> Vec<String> {
    let mut notes = Vec::new();
    for policy in snapshot.store().all(ResourceKind::QueuePolicy) {
        let name = &policy.key.name;
        notes.extend(snapshot.queueing().policy_problem(name).map(|(_, why)| format!("QueuePolicy {name}: {why}.")));
        if policy.value().pointer("/spec/perUser/maxPending").is_some() {
            let why = "a trace does not say when a job that was refused at apply would have been submitted again";
            notes.push(format!("QueuePolicy {name}: perUser.maxPending was ignored, since {why}."));
        }
    }
    notes
}

/// On the Reservations that will not do what their author expects. The snapshot is of the first submission.
pub fn reservation_notes(snapshot: &ClusterSnapshot, last_submission: i64) -> Vec<String> {
    let notes = snapshot.queueing().reservation_reports().filter_map(|report| {
        let what = match report.booking {
            _ if report.conflict.is_some() => format!("was refused: {}", report.message()),
            Some(it) if it.window.end <= snapshot.now().as_second() || it.window.start > last_submission => {
                "lies outside the time of the submissions; --start moves the trace".into()
            }
            Some(it) if it.maintenance().is_some() && !has_topology(snapshot.store()) => {
                "had no effect: closed nodes count only with Nodes and a flavor with a Topology".into()
            }
            _ => return None,
        };
        Some(format!("Reservation {} {}.", report.name, what.trim_end_matches('.')))
    });
    notes.collect()
}

/// A snapshot holds the jobs and the usage of a later time than the trace's, which decisions must not see.
fn without_jobs(object: &RawManifest, has_nodes: bool) -> Option<RawManifest> {
    let patch = match object.key.resource_kind()? {
        ResourceKind::Workload | ResourceKind::ResourceClaim | ResourceKind::Lease => return None,
        ResourceKind::Pod if !stays_on_its_node(&object.value()) => return None,
        ResourceKind::LocalQueue | ResourceKind::QueuePolicy | ResourceKind::Reservation => json!({"status": null}),
        ResourceKind::NodeReport => json!({"spec": {"pods": null}}),
        ResourceKind::ResourceFlavor if !has_nodes => json!({"spec": {"topologyName": null}}),
        _ => return Some(object.clone()),
    };
    let mut value = object.value();
    json_patch::merge(&mut value, &patch);
    Some(RawManifest::of(&value))
}

/// The pods of DaemonSets, and static pods.
fn stays_on_its_node(pod: &Value) -> bool {
    items(&pod["metadata"]["ownerReferences"]).iter().any(|it| it["kind"] == "DaemonSet" || it["kind"] == "Node")
}

#[derive(Clone, Debug)]
pub struct LocalQueueRef {
    pub key: NamespacedName,
    pub cluster_queue: Name,
}

/// An index into `locals`, which is in the order of namespace and name, and is not empty.
pub fn choose_queue(locals: &[LocalQueueRef], queue: &TraceQueue) -> Option<usize> {
    match queue {
        _ if locals.len() == 1 => Some(0),
        TraceQueue::Numbered(None) => Some(0),
        TraceQueue::Numbered(Some(number)) => {
            let count = locals.len() as u64;
            Some(((number % count + count - 1) % count) as usize)
        }
        TraceQueue::Named { namespace, local, cluster } => {
            let rank = |it: &LocalQueueRef| match (
                it.key.namespace == *namespace,
                it.key.name == *local,
                it.cluster_queue == *cluster,
            ) {
                (true, true, _) => Some(0),
                (true, false, true) => Some(1),
                (false, _, true) => Some(2),
                (true, false, false) => Some(3),
                (false, _, false) => None,
            };
            locals.iter().enumerate().filter_map(|(index, it)| Some((rank(it)?, index))).min().map(|(_, index)| index)
        }
    }
}

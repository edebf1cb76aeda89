//! The open reservations as a leader sends them to its standbys, and as the next leader adopts them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::MonotonicTime;
use super::audit::{PredictedOutcome, spec_of};
use super::binding::BindReservation;
use super::cluster_state::ClusterState;
use super::node_info::AssignedPod;
use crate::api::pod::PodView;
use crate::model::pod::HostPort;
use crate::model::pod_info::{ControllerRef, PodInfo};
use crate::model::{Name, ObjectId, Resources, Uid};

/// Replicas of different versions exchange this, so fields may only be added. Times count from the export, because the
/// replicas share no clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenReservations {
    /// What is left of the leader's own wait for an earlier leader's Bindings.
    takeover_ends_in: Duration,
    reservations: Vec<OpenReservation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OpenReservation {
    uid: Uid,
    node: Name,
    deadline_in: Duration,
    creator: Option<Name>,
    /// For a pod that is being created with a nodeName, which no informer can show yet.
    new_pod: Option<NewPod>,
}

/// What decides the capacity and the quota that a pod takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewPod {
    namespace: Name,
    name: Name,
    /// Only the containers' resources.
    spec: Value,
    requests: Value,
    /// Port, protocol and address.
    host_ports: Vec<(i32, Name, Option<Name>)>,
    priority: i32,
    pinnable: bool,
    /// UID, kind and name.
    owner: Option<(Uid, Name, Name)>,
    pod_set: Option<Name>,
    workload: Option<Name>,
}

impl OpenReservations {
    pub fn count(&self) -> usize {
        self.reservations.len()
    }
}

pub(super) fn export(cluster: &ClusterState, now: MonotonicTime) -> OpenReservations {
    let reservations = cluster.pods.reservations().map(|(pod, index, reservation)| OpenReservation {
        uid: pod.uid().clone(),
        node: cluster.nodes[index].name.clone(),
        deadline_in: reservation.deadline.saturating_sub(now),
        creator: reservation.creator.clone(),
        new_pod: reservation.creator.is_some().then(|| NewPod::of(pod)),
    });
    OpenReservations {
        takeover_ends_in: cluster.takeover_ends.saturating_sub(now),
        reservations: reservations.collect(),
    }
}

/// The pods must be at least as current as the exporter's were: one that is unknown here counts as deleted.
pub(super) fn adopt(cluster: &mut ClusterState, open: &OpenReservations, received_at: MonotonicTime) {
    if !open.takeover_ends_in.is_zero() {
        cluster.takeover_ends = cluster.takeover_ends.max(received_at.saturating_add(open.takeover_ends_in));
    }
    for OpenReservation { uid, node, deadline_in, creator, new_pod } in &open.reservations {
        let deadline = received_at.saturating_add(*deadline_in);
        let pod = match (cluster.pods.get(uid), new_pod) {
            (Some(known), _) if known.node.is_none() => known.clone(),
            (Some(_), _) | (None, None) => continue,
            (None, Some(new_pod)) => {
                let Some(pod) = new_pod.to_pod(uid, node) else {
                    // Unreadable, so no pinning pod is safe until the creation can no longer land.
                    cluster.takeover_ends = cluster.takeover_ends.max(deadline);
                    continue;
                };
                Arc::new(pod)
            }
        };
        let ClusterState { nodes, pods, admitted, .. } = cluster;
        let assigned = AssignedPod::new(&pod, PredictedOutcome::Unchecked, received_at);
        let reservation = BindReservation { deadline, verify_at: deadline, creator: creator.clone() };
        pods.reserve(nodes.index_for(node), assigned, reservation, nodes, admitted);
    }
}

/// Whether the next leader could break the promise, or exceed a Workload's count, by not knowing of the pod.
pub(super) fn must_reach_standbys(pod: &PodInfo) -> bool {
    pod.pinnable || pod.managed || pod.pod_set.is_some() || pod.workload.is_some()
}

impl NewPod {
    fn of(pod: &PodInfo) -> Self {
        let ports = pod.facts.host_ports.iter();
        Self {
            namespace: pod.id.namespace.clone(),
            name: pod.id.name.clone(),
            spec: spec_of(&pod.facts.shape),
            requests: json!(pod.facts.shape.total.to_list()),
            host_ports: ports.map(|port| (port.port, port.protocol.clone(), port.ip.clone())).collect(),
            priority: pod.priority,
            pinnable: pod.pinnable,
            owner: pod.owner.as_ref().map(|owner| (owner.uid.clone(), owner.kind.clone(), owner.name.clone())),
            pod_set: pod.pod_set.clone(),
            workload: pod.workload.clone(),
        }
    }

    fn to_pod(&self, uid: &Uid, node: &Name) -> Option<PodInfo> {
        let view = PodView { spec: serde_json::from_value(self.spec.clone()).ok()?, ..PodView::default() };
        let mut pod = PodInfo::of(&view);
        pod.id = ObjectId { namespace: self.namespace.clone(), name: self.name.clone(), uid: uid.clone() };
        pod.node = Some(node.clone());
        pod.priority = self.priority;
        pod.pinnable = self.pinnable;
        pod.owner = self.owner.clone().map(|(uid, kind, name)| Arc::new(ControllerRef { uid, kind, name }));
        pod.pod_set = self.pod_set.clone();
        pod.workload = self.workload.clone();
        let facts = Arc::make_mut(&mut pod.facts);
        facts.shape.total = Resources::parse(&serde_json::from_value(self.requests.clone()).ok()?).ok()?;
        let ports = self.host_ports.iter().cloned();
        facts.host_ports = ports.map(|(port, protocol, ip)| HostPort { port, protocol, ip }).collect();
        Some(pod)
    }
}

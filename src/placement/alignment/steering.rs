//! The server's side of the [NUMA anchor](crate::api::anchor). A steered pod is in flight alone on its node, so the
//! tokens can be that pod's alone.

use std::time::Duration;

use crate::api::anchor::anchor_request;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{AlignmentReason, PlacementReason};
use crate::model::{Name, Reason};
use crate::placement::cluster_state::ClusterState;
use crate::placement::node_cache::NodeIndex;
use crate::placement::node_info::NodeInfo;
use crate::placement::{BindDecision, MonotonicTime, PlacementAction, PlacementCore};

/// An agent that was heard this recently is taken to be serving the tokens. After that, a new request has to show it.
const HEARD_WITHIN: Duration = Duration::from_secs(1);
/// How long a request waits for its echo before it is made anew.
const ECHO_TIME: Duration = Duration::from_secs(10);
/// Longer than the two calls for one Binding can lie apart.
const KEPT_FOR: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub(super) struct AnchorRequest {
    numa_node: Option<u32>,
    value: Name,
    made_at: MonotonicTime,
}

impl AnchorRequest {
    fn is_echoed_by(&self, node: &NodeInfo) -> bool {
        node.report().is_some_and(|report| report.anchor_request == self.value)
    }
}

/// The node's last request, if it is for this NUMA node.
fn request_for<'a>(cluster: &'a ClusterState, node: &NodeInfo, numa_node: Option<u32>) -> Option<&'a AnchorRequest> {
    cluster.alignment.anchors.get(&node.name).filter(|request| request.numa_node == numa_node)
}

/// For a pod that the kubelet steers: whether its tokens are where the prediction has them.
pub(in crate::placement) fn check_anchor(
    cluster: &ClusterState,
    pod: &PodInfo,
    node: &NodeInfo,
    numa_node: Option<u32>,
    now: MonotonicTime,
) -> Result<(), Reason> {
    let is_serving = node.report_age(now) < HEARD_WITHIN || node.assigned_pod(pod.uid()).is_some();
    let is_there = request_for(cluster, node, numa_node).is_some_and(|request| request.is_echoed_by(node));
    if is_there && is_serving { Ok(()) } else { Err(AlignmentReason::Steering { numa_node }.into()) }
}

impl PlacementCore {
    /// Makes the request that a held Binding waits for, unless that has been made.
    pub(in crate::placement) fn steer(
        &mut self,
        decision: &BindDecision,
        pod: &PodInfo,
        index: NodeIndex,
        now: MonotonicTime,
    ) {
        let BindDecision::Hold(Reason::Placement(PlacementReason::Alignment(reason))) = decision else { return };
        let node = &self.cluster.nodes[index];
        let is_under_way = |request: &AnchorRequest| !request.is_echoed_by(node) && now < request.made_at + ECHO_TIME;
        if let AlignmentReason::Steering { numa_node } = **reason
            && !request_for(&self.cluster, node, numa_node).is_some_and(is_under_way)
        {
            let value = anchor_request(numa_node, pod.uid(), now);
            self.actions.push(PlacementAction::MoveAnchor(node.reported_id(), value.clone()));
            let request = AnchorRequest { numa_node, value, made_at: now };
            self.cluster.alignment.anchors.insert(node.name.clone(), request);
        }
    }

    /// Whether this is still the node's last request.
    pub fn wants_anchor(&self, node: &str, value: &str) -> bool {
        self.cluster.alignment.anchors.get(node).is_some_and(|request| request.value == value)
    }

    /// Whether the next poll should not wait for another change.
    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub(super) fn forget_old_anchor_requests(&mut self, now: MonotonicTime) {
        self.cluster.alignment.anchors.retain(|_, request| now < request.made_at + KEPT_FOR);
    }
}

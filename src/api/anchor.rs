//! The NUMA anchor: a device plugin resource by which berth steers a kubelet to the NUMA node of a pod's DRA devices.
//!
//! The server writes a request on the Node. The agent lists every token on that NUMA node, and repeats the request in
//! its report once the kubelet shows them there. The Topology Manager then has no other choice for a pod with a token.

use std::time::Duration;

use super::{Name, Uid};

/// The resource. It counts for no quota.
pub const NUMA_ANCHOR: &str = "berth.dev/numa-anchor";
/// On a Node: the server's last request.
pub const ANCHOR_ANNOTATION: &str = "berth.dev/anchor";
/// Of the webhook that gives pods their tokens.
pub const ANCHOR_PATH: &str = "/anchor";
/// Each container of a steered pod holds one.
pub const ANCHOR_TOKENS: u32 = 128;

/// The pod and the time make each request unlike any other, so that its echo shows that the agent was alive after it.
pub fn anchor_request(numa_node: Option<u32>, pod: &Uid, now: Duration) -> Name {
    let numa_node = numa_node.map_or("any".into(), |id| id.to_string());
    format!("{numa_node}/{pod}/{}", now.as_millis()).into()
}

/// `None` leaves the choice to the kubelet.
pub fn requested_numa_node(request: &str) -> Option<u32> {
    request.split('/').next()?.parse().ok()
}

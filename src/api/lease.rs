//! What the leader writes on its Lease.

use serde::{Deserialize, Serialize};

/// Where the other replicas reach the leader, as `HOST:PORT`.
pub const ADDRESS: &str = "berth.dev/address";
/// The pod of the last leader that lost the Lease without handing over, until it leads again.
pub const PREVIOUS_LEADER: &str = "berth.dev/deposed";
/// When a scheduler last called the extender.
pub const LAST_EXTENDER_CALL: &str = "berth.dev/last-extender-call";
/// On a released Lease: the last leader left Bindings that it had allowed but not yet seen committed.
pub const OPEN_BINDINGS: &str = "berth.dev/open-bindings";
/// A [`Succession`], as JSON.
pub const SUCCESSION: &str = "berth.dev/succession";

/// What the next leader needs to take over without waiting.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Succession {
    /// The holder that wrote this.
    pub leader: String,
    /// It counts only while the Lease has as many. A leader of an older version leaves the annotation in place.
    pub lease_transitions: i32,
    /// The standbys that know every open reservation.
    pub standbys: Vec<String>,
    /// On a released Lease.
    pub resource_versions: ResourceVersions,
}

/// How far the next leader's informers must have come, where that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceVersions {
    pub pods: Option<u64>,
    pub workloads: Option<u64>,
}

/// The message with which the admission policy refuses a write from the pod in [`PREVIOUS_LEADER`].
pub const NOT_THE_HOLDER: &str = "this replica of berth does not hold the Lease";

/// A second Lease, which nobody holds. It shows that berth has led here, should the first one be deleted.
pub fn has_led_lease_name(lease: &str) -> String {
    format!("{}.has-led", lease[..lease.floor_char_boundary(240)].trim_end_matches(['.', '-']))
}

//! What the leader writes on its Lease.

/// Where the other replicas reach the leader, as `HOST:PORT`.
pub const ADDRESS: &str = "berth.dev/address";
/// The pod of the last leader that lost the Lease without handing over, until it leads again.
pub const PREVIOUS_LEADER: &str = "berth.dev/deposed";
/// When a scheduler last called the extender.
pub const LAST_EXTENDER_CALL: &str = "berth.dev/last-extender-call";
/// On a released Lease: the last leader left Bindings that it had allowed but not yet seen committed.
pub const OPEN_BINDINGS: &str = "berth.dev/open-bindings";

/// The message with which the admission policy refuses a write from the pod in [`PREVIOUS_LEADER`].
pub const NOT_THE_HOLDER: &str = "this replica of berth does not hold the Lease";

/// A second Lease, which nobody holds. It shows that berth has led here, should the first one be deleted.
pub fn has_led_lease_name(lease: &str) -> String {
    format!("{}.has-led", lease[..lease.floor_char_boundary(240)].trim_end_matches(['.', '-']))
}

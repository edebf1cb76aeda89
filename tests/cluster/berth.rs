//! The server as a process: its commands, its port and its Lease.

use crate::harness::{self, *};

#[test]
fn serves_and_hands_over() -> Result<()> {
    let cluster = harness::control_plane()?;
    let berth = cluster.start_berth("")?;
    cluster.start_scheduler(&berth.scheduler_config()?)?;
    berth.restart()?;
    assert_eq!(berth.api.text("/readyz")?, "ok");
    Ok(())
}

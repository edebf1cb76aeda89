//! What a new process makes of the stored objects.

use super::{Tenant, await_condition};
use crate::harness::objects::condition;
use crate::harness::{self, *};

#[test]
fn usage_is_rebuilt_from_the_workloads() -> Result<()> {
    let cluster = harness::control_plane()?;
    let berth = cluster.start_berth("")?;
    let tenant = Tenant::new(&cluster, "team", "6", json!({}))?;
    for name in ["succeeds", "fails"] {
        tenant.submit(name, 1, "3")?;
        tenant.await_start(name)?;
    }
    tenant.await_queue(2, 0, "6")?;
    tenant.end("succeeds", true)?;
    berth.kill();
    tenant.end("fails", false)?;
    berth.start()?;
    tenant.await_queue(0, 0, "0")?;
    let workloads = cluster.list(&format!("{KUEUE}/workloads"))?;
    assert!(workloads.len() == 2 && workloads.iter().all(|it| condition(it, "Finished").is_some()));

    tenant.submit("six", 1, "6")?;
    tenant.await_start("six")?;
    berth.stop()?;
    berth.start()?;
    tenant.submit("one", 1, "1")?;
    tenant.await_message("one", "had 0 of the 1 cpu free")?;
    tenant.await_queue(1, 1, "6")?;

    // A Workload whose template cannot be read keeps its quota, and holds up no other.
    let broken = tenant.create_workload("broken", "0", 0)?;
    await_condition(&cluster, &broken, "Admitted", "True Admitted")?;
    cluster.kubectl(&["delete", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "--all"])?;
    let template = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1e30"}}}]}});
    cluster.wait_until("the webhooks to go", || {
        Ok(cluster.patch(&broken, &json!({"spec": {"podSets": [{"template": template}]}})).is_ok())
    })?;
    berth.stop()?;
    berth.start()?;
    tenant.await_queue(2, 1, "6")?;
    tenant.end("six", true)?;
    tenant.await_start("one")
}

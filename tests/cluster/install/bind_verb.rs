//! Bindings that berth sends for its own scheduler, in an install that another test has made.

use super::fixture::*;
use super::webhooks::binding_calls;
use crate::harness::*;

/// The calls of the binding webhooks that a new pinning pod cost, and its NUMA annotation.
fn schedule(fixture: &InstallFixture) -> Result<([u64; 4], Value)> {
    let before = binding_calls(fixture)?;
    let pod = objects::pod(&format!("routed-{}", fastrand::u32(..)), unmounted(objects::guaranteed(1)));
    let path = objects::pod_path(&fixture.create(&objects::pods("team"), &pod)?);
    let mut pod = fixture.wait_for("the pod to run", || {
        Ok(Some(fixture.get(&path)?).filter(|pod| pod["status"]["phase"] == "Running"))
    })?;
    let after = binding_calls(fixture)?;
    fixture.nodes[0].delete_pod(&pod)?;
    let calls = std::array::from_fn(|hook| after[hook] - before[hook]);
    Ok((calls, pod["metadata"]["annotations"]["berth.dev/numa-nodes"].take()))
}

pub fn only_berths_own_binding_for_its_node_skips_the_gate(fixture: &InstallFixture) -> Result<()> {
    // On a slow machine, berth may leave a pod to the scheduler.
    fixture.wait_until("a Binding without a webhook call", || Ok(schedule(fixture)? == ([0; 4], json!("0"))))?;

    let spec = unmounted(with(objects::guaranteed(9), json!({"schedulerName": "another"})));
    let pod = fixture.create(&objects::pods("team"), &objects::pod("fits-nowhere", spec))?;
    let send = |api: &Api, query: &str, version: &str| {
        let binding = with(objects::binding("fits-nowhere", "n0"), json!({"metadata": {"resourceVersion": version}}));
        api.create(&format!("{}/binding?{query}", objects::pod_path(&pod)), &binding)
    };
    let (server, scheduler) = (fixture.acting_as("berth", None)?, fixture.acting_as("berth-scheduler", None)?);
    let administrator: &Api = fixture;
    for (api, query) in [
        (administrator, "fieldManager=berth:n0"),
        (&scheduler, "fieldManager=berth:n0"),
        (&server, "fieldManager=berth:n1"),
        (&server, ""),
    ] {
        assert_fails(send(api, query, ""), "cannot go to node n0");
    }
    let late = send(&server, "fieldManager=berth:n0", "1").expect_err("a Binding for an old version was stored");
    assert_eq!(late.downcast_ref::<ApiError>().map(|error| error.status), Some(409), "{late:#}");

    fixture.kubectl(&["delete", "clusterrolebinding", "berth-bindings"])?;
    fixture.wait_until("the scheduler to bind by itself", || Ok(schedule(fixture)? == ([1, 1, 0, 0], json!("0"))))
}

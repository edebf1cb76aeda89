//! Agents, device plugins and kubelets that go away and come back.

use super::fixture::{ClusterFixture, metric};
use crate::harness::*;

const DEVICE: &str = "example.com/gpu";

#[test]
fn finished_pods_free_their_resources_but_never_on_a_guess() -> Result<()> {
    let fixture = ClusterFixture::shared("finished", [NodeSpec::small("finished")])?;
    let (node, agent) = (&fixture.nodes[0], &fixture.agents[0]);
    let mut job = objects::job("pair", "", fixture.on_own_nodes(objects::guaranteed(6)));
    json_patch::merge(&mut job, &json!({"spec": {"parallelism": 2, "completions": 2}}));
    fixture.create(&objects::jobs("finished"), &job)?;
    fixture.await_counts(2, 0, "")?;
    fixture.in_phase("Running")?.iter().try_for_each(|pod| node.finish_pod(pod, 0))?;
    let first = fixture.run("first", objects::guaranteed(7))?;
    let second = fixture.run("second", objects::guaranteed(6))?;

    agent.kill();
    [&first, &second].into_iter().try_for_each(|pod| node.finish_pod(pod, 0))?;
    fixture.wait_until("all to succeed", || Ok(fixture.in_phase("Succeeded")?.len() == 4))?;
    let third = fixture.submit("third", objects::guaranteed(7))?;
    let message = fixture.await_event(&third, "On finished: ")?;
    assert!(message.contains("NodeReport") && (message.contains(" s ago") || message.contains(" s old")), "{message}");
    agent.start()?;
    fixture.running(&third).map(drop)
}

#[test]
fn a_node_without_its_agent_or_its_report_takes_only_what_it_does_not_pin() -> Result<()> {
    let fixture = ClusterFixture::shared("silent", [NodeSpec::small("silent")])?;
    let marked = || Ok(fixture.nodes[0].object()?["metadata"]["annotations"]["berth.dev/reported"].is_string());
    fixture.wait_until("the node to be marked", marked)?;
    fixture.agents[0].stop()?;
    fixture.delete(&objects::node_report("silent"))?;
    fixture.wait_until("berth to miss the report", || {
        Ok(!fixture.berth().api.text("/metrics")?.contains("node=\"silent\""))
    })?;
    let pinned = fixture.submit("pinned", objects::guaranteed(2))?;
    fixture.await_event(&pinned, "NodeReport is gone")?;
    fixture.run("unpinned", json!({"containers": [{"name": "app"}]}))?;
    fixture.agents[0].start()?;
    fixture.running(&pinned).map(drop)
}

#[test]
fn a_device_pod_waits_out_restarts_of_its_plugin_and_its_kubelet() -> Result<()> {
    let machine = Machine::builder().sockets(2).cores_per_numa(8).threads_per_core(1).devices(DEVICE, &[1, 1]).build();
    let fixture = ClusterFixture::shared("devices", [NodeSpec::small("devices").machine(machine)])?;
    let node = &fixture.nodes[0];
    let with_device =
        json!({"containers": [objects::container("app", json!({"cpu": "1", "memory": "64Mi", DEVICE: "1"}))]});
    let held =
        |name: &str| Ok::<_, anyhow::Error>(node.pod_resources()?[format!("devices/{name}")]["app"]["devices"].take());
    fixture.run("holder", with_device.clone())?;
    let first_device = held("holder")?;

    type Outage = fn(&Node) -> Result<()>;
    let outages: [(&str, Outage); 2] = [
        ("plugin", |node| node.stop_plugin(DEVICE)),
        ("kubelet", |node| {
            node.kill_kubelet();
            node.start_kubelet_without_plugins()
        }),
    ];
    for (name, outage) in outages {
        outage(node)?;
        let unhealthy = |report: Value| report["spec"]["devices"][DEVICE].to_string().contains("\"healthy\":false");
        fixture.wait_until("the agent to notice", || fixture.agents[0].report().map(unhealthy))?;
        let waiting = fixture.submit(&format!("after-{name}"), with_device.clone())?;
        fixture.run(&format!("cpus-during-{name}"), objects::guaranteed(1))?;
        // Whichever of the scheduler and berth hears of it first says so.
        fixture.wait_until("a reason that names the device", || {
            let pod = fixture.get(&objects::pod_path(&waiting))?;
            anyhow::ensure!(pod["spec"]["nodeName"].is_null(), "bound without its device");
            Ok(format!("{} {:?}", pod["status"]["conditions"], fixture.events(&waiting)?).contains(DEVICE))
        })?;
        node.start_plugin(DEVICE)?;
        fixture.running(&waiting)?;
        assert_ne!(held(&format!("after-{name}"))?, first_device);
        node.delete_pod(&waiting)?;
    }
    Ok(())
}

#[test]
fn a_pod_that_a_restarted_kubelet_fails_is_no_wrong_prediction_and_returns_its_quota() -> Result<()> {
    let fixture = ClusterFixture::shared("readmission", [NodeSpec::small("readmission")])?;
    fixture.create_queue(4)?;
    fixture.patch(&objects::node("readmission"), &json!({"metadata": {"labels": {"passing": "yes"}}}))?;
    let mut job = objects::job("job", "main", objects::guaranteed(4));
    json_patch::merge(
        &mut job,
        &json!({"spec": {"backoffLimit": 0, "template": {"spec": {"nodeSelector": {"passing": "yes"}}}}}),
    );
    job["spec"]["template"]["metadata"] = json!({"annotations": {objects::STOP_SECONDS: "20"}});
    fixture.create(&objects::jobs("readmission"), &job)?;
    fixture.await_counts(1, 0, "")?;

    fixture.patch(&objects::node("readmission"), &json!({"metadata": {"labels": {"passing": null}}}))?;
    fixture.nodes[0].restart_kubelet()?;
    // As a process does on SIGTERM. One that exits with 0 would turn the rejection into a success.
    fixture.nodes[0].finish_pod(&fixture.list(&objects::pods("readmission"))?[0], 143)?;
    let rejections = |cause| metric(fixture.berth(), "berth_kubelet_rejections_total", cause);
    fixture.wait_until("the rejection to be counted", || Ok(rejections("readmission")? == 1.0)).with_context(|| {
        format!("{:?}", fixture.list(&objects::pods("readmission")).map(|p| p[0]["status"].to_string()))
    })?;
    assert_eq!(metric(fixture.berth(), "berth_predictions_total", "wrong")?, 0.0);
    fixture.wait_until("the quota to return", || {
        let status = fixture.get("/apis/kueue.x-k8s.io/v1beta2/clusterqueues/readmission")?["status"].take();
        let finished =
            objects::condition(&fixture.get(&format!("{}/job", objects::jobs("readmission")))?, "Failed").is_some();
        Ok(finished && status["reservingWorkloads"].as_u64().unwrap_or(0) == 0)
    })
}

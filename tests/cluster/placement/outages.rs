//! Agents, device plugins and kubelets that go away and come back.

use super::site::{Site, metric};
use crate::harness::*;

const DEVICE: &str = "example.com/gpu";

#[test]
fn finished_pods_free_their_room_but_never_on_a_guess() -> Result<()> {
    let site = Site::shared("finished", [NodeSpec::small("finished")])?;
    let (node, agent) = (&site.nodes[0], &site.agents[0]);
    let mut job = objects::job("pair", "", site.here(objects::guaranteed(6)));
    json_patch::merge(&mut job, &json!({"spec": {"parallelism": 2, "completions": 2}}));
    site.create(&objects::jobs("finished"), &job)?;
    site.settles_at(2, 0, "")?;
    site.in_phase("Running")?.iter().try_for_each(|pod| node.finish_pod(pod, 0))?;
    let first = site.run("first", objects::guaranteed(7))?;
    let second = site.run("second", objects::guaranteed(6))?;

    agent.kill();
    [&first, &second].into_iter().try_for_each(|pod| node.finish_pod(pod, 0))?;
    site.wait_until("all to succeed", || Ok(site.in_phase("Succeeded")?.len() == 4))?;
    let third = site.submit("third", objects::guaranteed(7))?;
    let message = site.waits_saying(&third, "On finished: ")?;
    assert!(message.contains("NodeReport") && (message.contains(" s ago") || message.contains(" s old")), "{message}");
    agent.start()?;
    site.running(&third).map(drop)
}

#[test]
fn a_node_without_its_agent_or_its_report_takes_only_what_it_does_not_pin() -> Result<()> {
    let site = Site::shared("silent", [NodeSpec::small("silent")])?;
    let marked = || Ok(site.nodes[0].object()?["metadata"]["annotations"]["berth.dev/reported"].is_string());
    site.wait_until("the node to be marked", marked)?;
    site.agents[0].stop()?;
    site.delete(&objects::node_report("silent"))?;
    site.wait_until("berth to miss the report", || {
        Ok(!site.berth().api.text("/metrics")?.contains("node=\"silent\""))
    })?;
    let pinned = site.submit("pinned", objects::guaranteed(2))?;
    site.waits_saying(&pinned, "NodeReport is gone")?;
    site.run("unpinned", json!({"containers": [{"name": "app"}]}))?;
    site.agents[0].start()?;
    site.running(&pinned).map(drop)
}

#[test]
fn a_device_pod_waits_out_restarts_of_its_plugin_and_its_kubelet() -> Result<()> {
    let machine = Machine::builder().sockets(2).cores_per_numa(8).threads_per_core(1).devices(DEVICE, &[1, 1]).build();
    let site = Site::shared("devices", [NodeSpec::small("devices").machine(machine)])?;
    let node = &site.nodes[0];
    let with_device =
        json!({"containers": [objects::container("app", json!({"cpu": "1", "memory": "64Mi", DEVICE: "1"}))]});
    let held =
        |name: &str| Ok::<_, anyhow::Error>(node.pod_resources()?[format!("devices/{name}")]["app"]["devices"].take());
    site.run("holder", with_device.clone())?;
    let holders_device = held("holder")?;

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
        site.wait_until("the agent to notice", || site.agents[0].report().map(unhealthy))?;
        let waiting = site.submit(&format!("after-{name}"), with_device.clone())?;
        site.run(&format!("cpus-during-{name}"), objects::guaranteed(1))?;
        // Whichever of the scheduler and berth hears of it first says so.
        site.wait_until("a reason that names the device", || {
            let pod = site.get(&objects::pod_path(&waiting))?;
            anyhow::ensure!(pod["spec"]["nodeName"].is_null(), "bound without its device");
            Ok(format!("{} {:?}", pod["status"]["conditions"], site.events(&waiting)?).contains(DEVICE))
        })?;
        node.start_plugin(DEVICE)?;
        site.running(&waiting)?;
        assert_ne!(held(&format!("after-{name}"))?, holders_device);
        node.delete_pod(&waiting)?;
    }
    Ok(())
}

#[test]
fn a_pod_that_a_restarted_kubelet_fails_is_no_wrong_prediction_and_returns_its_quota() -> Result<()> {
    let site = Site::shared("readmission", [NodeSpec::small("readmission")])?;
    site.create_queue(4)?;
    site.patch(&objects::node("readmission"), &json!({"metadata": {"labels": {"passing": "yes"}}}))?;
    let mut job = objects::job("job", "main", objects::guaranteed(4));
    json_patch::merge(
        &mut job,
        &json!({"spec": {"backoffLimit": 0, "template": {"spec": {"nodeSelector": {"passing": "yes"}}}}}),
    );
    job["spec"]["template"]["metadata"] = json!({"annotations": {objects::STOP_SECONDS: "20"}});
    site.create(&objects::jobs("readmission"), &job)?;
    site.settles_at(1, 0, "")?;

    site.patch(&objects::node("readmission"), &json!({"metadata": {"labels": {"passing": null}}}))?;
    site.nodes[0].restart_kubelet()?;
    // As a process does on SIGTERM. One that exits with 0 would turn the rejection into a success.
    site.nodes[0].finish_pod(&site.list(&objects::pods("readmission"))?[0], 143)?;
    let rejections = |cause| metric(site.berth(), "berth_kubelet_rejections_total", cause);
    site.wait_until("the rejection to be counted", || Ok(rejections("readmission")? == 1.0)).with_context(|| {
        format!("{:?}", site.list(&objects::pods("readmission")).map(|p| p[0]["status"].to_string()))
    })?;
    assert_eq!(metric(site.berth(), "berth_predictions_total", "wrong")?, 0.0);
    site.wait_until("the quota to return", || {
        let status = site.get("/apis/kueue.x-k8s.io/v1beta2/clusterqueues/readmission")?["status"].take();
        let finished =
            objects::condition(&site.get(&format!("{}/job", objects::jobs("readmission")))?, "Failed").is_some();
        Ok(finished && status["reservingWorkloads"].as_u64().unwrap_or(0) == 0)
    })
}

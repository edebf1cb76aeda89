//! What berth tells users and operators: warnings, metrics, shadow mode and wrong predictions.

use std::process::Command;

use super::fixture::{ClusterFixture, Stack, metric};
use crate::harness::*;

#[test]
fn kubectl_warns_of_a_pod_or_job_that_no_node_could_ever_hold() -> Result<()> {
    let fixture = ClusterFixture::shared("warned", [NodeSpec::small("warned")])?;
    let file = fixture.workspace().directory().join("warned.json");
    let warnings = |object: Value| -> Result<String> {
        std::fs::write(&file, object.to_string())?;
        let output =
            fixture.kubectl_command().args(["create", "--dry-run=server", "-n", "warned", "-f"]).arg(&file).output()?;
        anyhow::ensure!(output.status.success(), "{output:?}");
        Ok(String::from_utf8(output.stderr)?)
    };
    let spec = |cpus| fixture.on_own_nodes(objects::guaranteed(cpus));
    for object in [objects::pod("large", spec(9)), objects::job("large", "", spec(9))] {
        let warning =
            fixture.wait_for("a warning", || Ok(Some(warnings(object.clone())?).filter(|text| !text.is_empty())))?;
        assert!(warning.starts_with("Warning: berth: no present node can ever hold this pod; on warned"), "{warning}");
        assert!(warning.contains("9 CPUs on one NUMA node") && warning.contains("ask for less"), "{warning}");
    }
    assert_eq!(warnings(objects::job("fitting", "", spec(8)))?, "");
    Ok(())
}

#[test]
fn metrics_show_free_and_stranded_capacity_and_why_pods_are_refused() -> Result<()> {
    let fixture = ClusterFixture::shared("measured", [NodeSpec::small("measured")])?;
    (0..3).try_for_each(|index| fixture.submit(&format!("pod-{index}"), objects::guaranteed(5)).map(drop))?;
    fixture.await_counts(2, 1, "2 and 3 are free")?;
    let read = |name, labels| metric(fixture.berth(), name, labels);
    let on_numa_node_1 = r#"node="measured",numa_node="1",resource="cpu""#;
    fixture.wait_until("the gauges", || {
        Ok((read("berth_numa_free", on_numa_node_1)?, read("berth_numa_stranded", "\"measured\"")?) == (3.0, 5.0))
    })?;
    assert!(read("berth_placement_refusals_total", r#"stage="filter",reason="NoNumaRoom""#)? >= 1.0);
    assert!(read("berth_predictions_total", "confirmed")? >= 2.0);
    assert!(read("berth_node_report_age_seconds", "\"measured\"")? > 0.0);
    assert!(read("berth_waiting_pods", "")? >= 1.0);
    Ok(())
}

#[test]
fn shadow_mode_counts_what_it_would_prevent_and_a_miss_leaves_a_snapshot() -> Result<()> {
    let fixture = ClusterFixture::on(Stack::start("berth: {shadow: true}")?, "shadow", [NodeSpec::small("node")])?;
    let (node, agent, berth) = (&fixture.nodes[0], &fixture.agents[0], fixture.berth());
    let rejections = |cause| metric(berth, "berth_kubelet_rejections_total", cause);
    let too_large = fixture.submit("too-large", objects::guaranteed(9))?;
    assert!(matches!(node.await_verdict(&too_large)?, KubeletVerdict::Rejected { .. }));
    fixture.wait_until("a preventable rejection", || Ok(rejections("preventable")? == 1.0))?;
    assert_eq!(metric(berth, "berth_placement_refusals_total", r#"stage="shadow",reason="NoNumaRoom""#)?, 1.0);

    berth.stop()?;
    berth.set_config("")?;
    berth.start()?;
    // A report that hides the kubelet's policy stands in for a fault in the model.
    agent.kill();
    fixture.patch(&objects::node_report("node"), &json!({"spec": {"settings": {"topologyPolicy": "none"}}}))?;
    let misjudged = fixture.submit("misjudged", objects::guaranteed(9))?;
    fixture.wait_until("the miss to be counted", || Ok(rejections("wrong_prediction")? == 1.0))?;
    assert_eq!(metric(berth, "berth_predictions_total", "wrong")?, 1.0);
    let event = fixture.wait_for("an event", || {
        Ok(fixture.events(&misjudged)?.into_iter().find(|it| it.contains("fault in berth")))
    })?;
    assert!(event.contains("TopologyAffinityError") && event.contains("berth-system/miss.node"), "{event}");

    let snapshot =
        fixture.get("/api/v1/namespaces/berth-system/configmaps/miss.node")?["data"]["snapshot.jsonl"].take();
    let file = fixture.workspace().directory().join("snapshot.jsonl");
    std::fs::write(&file, snapshot.as_str().unwrap())?;
    let answer: Value = serde_json::from_slice(&Command::new(BERTH).arg("predict").arg(file).output()?.stdout)?;
    assert_eq!(answer["verdict"], "admit");
    assert_eq!(answer["assigned"]["app"]["cpus"].as_array().map(Vec::len), Some(9));
    Ok(())
}

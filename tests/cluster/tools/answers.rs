//! Suggestions that the real scheduler and kubelet judge, and answers that depend on what the server stores.

use super::why::{run_suggestion, tenant};
use super::*;
use crate::harness::objects::{condition, text};
use crate::placement::fixture::metric;

fn await_running(fixture: &ClusterFixture, jobs: &[&str]) -> Result<()> {
    let mut running = Vec::new();
    let outcome = fixture.wait_until(&format!("{jobs:?} to run"), || {
        let pods = fixture.list(&objects::pods(&fixture.name))?;
        let live = pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null());
        running = live.map(|pod| text(&pod["metadata"]["labels"]["job-name"]).to_owned()).collect();
        running.sort();
        Ok(running == jobs)
    });
    outcome.with_context(|| format!("{running:?} run"))
}

/// Leaves 5 and 6 of the 7 and 8 CPUs free, with a job of 2 on each NUMA node.
fn fragment(fixture: &ClusterFixture) -> Result<()> {
    for (name, size, running) in [("a", 2, &["a"][..]), ("ends", 5, &["a", "ends"]), ("b", 2, &["a", "b", "ends"])] {
        fixture.apply(&job(fixture, name, &fixture.name, 1, size).to_string())?;
        await_running(fixture, running)?;
    }
    fixture.kubectl(&["-n", &fixture.name, "delete", "job", "ends", "--cascade=foreground"]).map(drop)
}

#[test]
fn the_printed_commands_raise_the_quota_and_move_a_job_until_all_run() -> Result<()> {
    let fixture = new_fixture("moves", [NodeSpec::small("moves-1")])?;
    fixture.apply(&list(&queue(&fixture, "moves", 9, json!({}))))?;
    fragment(&fixture)?;
    fixture.apply(&job(&fixture, "mine", "moves", 1, 7).to_string())?;
    let explanation = fixture.wait_for("a move to be suggested", || {
        let explanation = await_why(&fixture, fixture.kubeconfig(), "job/mine", "Waiting for quota")?;
        Ok(Some(explanation).filter(|it| it["remedies"].to_string().contains("out of the way")))
    })?;
    run_suggestion(
        &fixture,
        &explanation,
        "Raise the cpu quota of flavor moves in ClusterQueue moves to 11, and move Job/a",
    )?;
    await_running(&fixture, &["a", "b", "mine"])
}

#[test]
fn a_gang_strands_cpus_and_its_stored_message_follows_a_cordon() -> Result<()> {
    let fixture = new_fixture("strands", [NodeSpec::small("strands-1")])?;
    let mut objects = queue(&fixture, "strands", 30, json!({}));
    objects[0]["spec"]["topologyName"] = json!("strands");
    objects.push(kueue_object("Topology", "strands", json!({"levels": [{"nodeLabel": "kubernetes.io/hostname"}]})));
    fixture.apply(&list(&objects))?;
    fragment(&fixture)?;
    fixture.apply(&job(&fixture, "mine", "strands", 1, 7).to_string())?;
    let await_stranded = |cpus: f64| {
        fixture.wait_until(&format!("{cpus} CPUs to be stranded"), || {
            Ok(metric(fixture.berth(), "berth_numa_stranded", "\"strands-1\"")? == cpus)
        })
    };
    await_stranded(11.0)?;
    let status = run(&fixture, &["status", "--limit", "0"])?;
    assert!(status.contains("stranded: 5 cpu") && status.contains("stranded: 6 cpu"), "{status}");

    let tenant = &tenant(&fixture)?;
    fixture.kubectl(&["taint", "node", "strands-1", "repair:NoSchedule"])?;
    await_why(&fixture, tenant, "job/mine", "untolerated taint repair")?;
    fixture.patch("/api/v1/nodes/strands-1", &json!({"spec": {"taints": null, "unschedulable": true}}))?;
    for kubeconfig in [tenant, fixture.kubeconfig()] {
        let explanation = await_why(&fixture, kubeconfig, "job/mine", "All nodes are closed to it: cordoned.")?;
        assert!(explanation["remedies"] == json!([]) && !explanation["nodes"].to_string().contains("\"fits\":true"));
    }
    await_stranded(0.0)?;
    assert!(run(&fixture, &["status", "--limit", "0"])?.contains("it is cordoned"));

    fixture.kubectl(&["uncordon", "strands-1"])?;
    let explanation = await_why(&fixture, fixture.kubeconfig(), "job/mine", "It starts when enough is freed.")?;
    run_suggestion(&fixture, &explanation, "Move Job/a")?;
    await_running(&fixture, &["a", "b", "mine"])
}

#[test]
fn a_cron_job_with_its_label_on_top_is_warned_and_explained() -> Result<()> {
    let fixture = new_fixture("cron", [])?;
    fixture.apply(&list(&queue(&fixture, "cron", 4, json!({}))))?;
    let job = job(&fixture, "nightly", "cron", 1, 1);
    let spec = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job["spec"]}});
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": job["metadata"], "spec": spec});
    let file = fixture.workspace().directory().join("cron.json");
    std::fs::write(&file, cron_job.to_string())?;
    let applied = fixture.kubectl_command().args(["apply", "-f"]).arg(file).output()?;
    let warning = String::from_utf8(applied.stderr)?;
    assert!(applied.status.success() && warning.contains("put it under spec.jobTemplate.metadata.labels"), "{warning}");

    let admin = fixture.kubeconfig();
    run_suggestion(&fixture, &await_why(&fixture, admin, "cronjob/nightly", "outside any quota")?, "Put the label")?;
    assert_eq!(await_why(&fixture, admin, "cj/nightly", "Its next Job goes to LocalQueue cron")?["notes"], json!([]));

    fixture.kubectl(&["-n", "cron", "create", "quota", "no-pods", "--hard=pods=0"])?;
    fixture.wait_until("the ResourceQuota to count", || {
        Ok(fixture.get("/api/v1/namespaces/cron/resourcequotas/no-pods")?["status"]["hard"].is_object())
    })?;
    fixture.kubectl(&["-n", "cron", "create", "job", "by-hand", "--from=cronjob/nightly"])?;
    let explanation = await_why(&fixture, admin, "cronjob/nightly", "exceeded quota: no-pods")?;
    let workload = fixture.get(&format!("{KUEUE}/namespaces/cron/workloads/{}", text(&explanation["workload"])))?;
    assert!(explanation["status"] == "notRunning" && condition(&workload, "Admitted").is_some(), "{explanation:#}");
    assert!(run(&fixture, &["status"])?.contains("admitted, not running; PodsMissing"));
    Ok(())
}

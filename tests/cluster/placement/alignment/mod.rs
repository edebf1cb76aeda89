//! DRA devices beside their CPUs, as real kubelets and the sandbox's driver report them.

mod safety;
mod soak;
mod steering;

use std::process::Command;

use berth::sandbox::PreparedPod;
use berth::sandbox::dra::{self, DraDevice, LocatedBy};

use super::fixture::{ClusterFixture, metric};
use crate::harness::{self, *};
use crate::install::fixture::output;

const GPU: &str = "gpu.example.com";
const NIC: &str = "nic.example.com";

fn single() -> Value {
    json!({"berth.dev/numa": "single"})
}

fn asking(cpus: u32, templates: &[&str]) -> Value {
    dra::with_claims(objects::guaranteed(cpus), templates)
}

/// Such as `gpu-2 beside CPUs on 1`.
fn describe(pod: &PreparedPod) -> String {
    let devices: Vec<_> = pod.devices.iter().map(String::as_str).collect();
    let cpus: Vec<_> = pod.cpu_numa_nodes.iter().map(u32::to_string).collect();
    let cpus = if cpus.is_empty() { "no CPUs".into() } else { format!("CPUs on {}", cpus.join(",")) };
    format!("{} {} {cpus}", devices.join(" "), if pod.is_aligned() { "beside" } else { "away from" })
}

/// What the pod got, once it runs.
fn outcome(node: &Node, pod: &Value) -> Result<String> {
    let (cluster, path) = (node.cluster(), objects::pod_path(pod));
    let runs = cluster.wait_until(&format!("{path} to run"), || {
        let pod = cluster.get(&path)?;
        anyhow::ensure!(!objects::has_failed(&pod), "it failed: {}", pod["status"]["message"]);
        Ok(pod["status"]["phase"] == "Running")
    });
    let namespace = objects::text(&pod["metadata"]["namespace"]);
    runs.with_context(|| cluster.kubectl(&["events", "-n", namespace]).unwrap_or_default())?;
    let records = node.dra_records();
    anyhow::ensure!(records.given_twice.is_empty(), "{:?}", records.given_twice);
    records.pods.get(&format!("{namespace}/{}", name_of(pod))).map(describe).context("nothing was prepared for it")
}

fn why(cluster: &Cluster, pod: &Value) -> Result<String> {
    let mut command = Command::new(BERTH);
    command.args(["why", &format!("pod/{}", name_of(pod)), "-n", objects::text(&pod["metadata"]["namespace"])]);
    let ran = command.env("KUBECONFIG", cluster.kubeconfig()).output()?;
    Ok(format!("{}{}", String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr)))
}

#[test]
fn gpus_and_nics_of_separate_claims_join_the_cpus_however_their_drivers_locate_them() -> Result<()> {
    let spec = NodeSpec::small("aligned")
        .dra(DraDevice::located_by(LocatedBy::PciAddress, GPU, &[2, 2]))
        .dra(DraDevice::located_by(LocatedBy::VendorAttribute, NIC, &[1, 1]))
        .dra(DraDevice::located_by(LocatedBy::PciRoot, "fpga.example.com", &[1, 1]))
        .dra(DraDevice::located_by(LocatedBy::Nothing, "lost.example.com", &[1]));
    let fixture = ClusterFixture::shared("aligned", [spec])?;
    let node = &fixture.nodes[0];
    let classes = [("gpu", GPU, 1), ("nic", NIC, 1), ("fpga", "fpga.example.com", 1), ("three", GPU, 3)];
    for (name, class, count) in classes.into_iter().chain([("lost", "lost.example.com", 1)]) {
        fixture.create(&dra::templates("aligned"), &dra::claim_template(name, &[(class, count)]))?;
    }
    let submit = |name: &str, spec: Value| fixture.submit_with(name, spec, single());

    // NUMA node 0 has only 7 CPUs, and the scheduler picks the first of each device.
    let all = submit("all", asking(8, &["gpu", "nic", "fpga"]))?;
    assert_eq!(outcome(node, &all)?, "fpga-1 gpu-2 nic-1 beside CPUs on 1");
    assert!(metric(fixture.berth(), "berth_claim_allocations_total", "corrected")? >= 3.0);
    fixture.wait_until("the audit", || Ok(metric(fixture.berth(), "berth_alignments_total", "\"aligned")? >= 1.0))?;

    let never = submit("never", asking(1, &["three"]))?;
    let said = fixture.await_event(&never, "as it is")?;
    assert!(said.contains("no NUMA node has all of its devices"), "{said}");
    let lost = submit("lost", asking(1, &["lost"]))?;
    let said = fixture.await_event(&lost, "cannot tell the NUMA node")?;
    assert!(said.contains("lost-0") && said.contains("berth.deviceClassesWithoutNuma"), "{said}");
    [never, lost].iter().try_for_each(|pod| fixture.delete(&objects::pod_path(pod)).map(drop))?;

    node.delete_pod(&all)?;
    fixture.wait_until("the claims to go", || Ok(fixture.list(&dra::claims("aligned"))?.is_empty()))?;
    let unasked = fixture.submit("unasked", asking(8, &["gpu"]))?;
    assert_eq!(outcome(node, &unasked)?, "gpu-2 beside CPUs on 1", "other pods get a preference");

    let unpinned = |templates: &[&str]| dra::with_claims(json!({"containers": [{"name": "app"}]}), templates);
    assert_eq!(outcome(node, &fixture.submit("ordinary", unpinned(&["nic"]))?)?, "nic-0 beside no CPUs");
    assert_eq!(outcome(node, &submit("devices-only", unpinned(&["gpu", "nic"]))?)?, "gpu-3 nic-1 beside no CPUs");
    Ok(())
}

#[test]
fn berth_dev_shows_four_aligned_pods() -> Result<()> {
    let mut command = Command::new(BERTH);
    let shown =
        output(command.args(["dev", "--profile", "dra", "--once", "--logs"]).arg(harness::new_log_directory()))?;
    assert!(shown.contains("gpu-3") && shown.contains("not beside their CPUs: 0,"), "{shown}");
    Ok(())
}

#[test]
fn a_short_soak_with_steering_misaligns_rejects_and_leaves_nothing() -> Result<()> {
    let options = ClusterOptions { logs: Some(harness::new_log_directory()), ..ClusterOptions::new(BERTH) };
    let plan = soak::Plan { mode: soak::Mode::Steered, seed: 1, pods: 18, nodes: 1, kills: true };
    let tally = soak::run(&plan, options)?;
    assert!(tally.faults(plan.mode).is_empty() && tally.started >= 9 && tally.berth_kills == 1, "{tally:#?}");
    Ok(())
}

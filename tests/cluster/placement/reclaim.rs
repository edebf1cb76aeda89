//! A queue takes back lent GPUs from real kubelets.

use std::collections::BTreeSet;

use super::fixture::ClusterFixture;
use crate::harness::objects::{items, text};
use crate::harness::*;

const NAME: &str = "reclaim";
const GPU: &str = "example.com/gpu";

fn submit(fixture: &ClusterFixture, name: &str, queue: &str, gpus: u32) -> Result<()> {
    let spec =
        json!({"containers": [objects::container("app", json!({GPU: gpus}))], "terminationGracePeriodSeconds": 1});
    fixture.create(&objects::jobs(NAME), &objects::job(name, queue, spec)).map(drop)
}

/// The jobs that have a running pod, with its node and its GPUs.
fn running(fixture: &ClusterFixture) -> Result<Vec<(String, String, Vec<String>)>> {
    let mut jobs = Vec::new();
    let pods = fixture.list(&objects::pods(NAME))?;
    for node in &fixture.nodes {
        let held = node.pod_resources()?;
        for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"] == node.name()) {
            let gpus = items(&held[format!("{NAME}/{}", name_of(pod))]["app"]["devices"][GPU]);
            if pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null() && !gpus.is_empty()
            {
                let gpus = gpus.iter().map(|gpu| text(gpu).to_owned()).collect();
                jobs.push((text(&pod["metadata"]["labels"]["job-name"]).to_owned(), node.name().to_owned(), gpus));
            }
        }
    }
    Ok(jobs)
}

#[test]
fn a_lender_gets_a_numa_node_back_from_jobs_that_are_scattered_by_age() -> Result<()> {
    let machine = Machine::builder().sockets(2).cores_per_numa(4).threads_per_core(1).devices(GPU, &[4, 4]).build();
    let nodes = ["a", "b"].map(|node| NodeSpec::small(&format!("{NAME}-{node}")).machine(machine.clone()));
    let fixture = ClusterFixture::shared(NAME, nodes)?;
    let create = |path: &str, kind: &str, name: &str, spec: Value| {
        fixture.create(&format!("{KUEUE}/{path}"), &kueue_object(kind, name, spec))
    };
    create("topologies", "Topology", NAME, json!({"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}))?;
    create("resourceflavors", "ResourceFlavor", NAME, json!({"nodeLabels": {"site": NAME}, "topologyName": NAME}))?;
    for queue in ["lender", "borrower"] {
        let flavors = json!([{"name": NAME, "resources": [{"name": GPU, "nominalQuota": 8}]}]);
        let spec = json!({
            "cohortName": NAME, "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
        });
        create("clusterqueues", "ClusterQueue", queue, spec)?;
        create(&format!("namespaces/{NAME}/localqueues"), "LocalQueue", queue, json!({"clusterQueue": queue}))?;
    }
    let await_jobs = |count: usize| {
        fixture
            .wait_for(&format!("{count} jobs to run"), || Ok(Some(running(&fixture)?).filter(|it| it.len() == count)))
    };

    // Fillers take three GPUs of each NUMA node, so that the four oldest jobs get one NUMA node each.
    (0..4).try_for_each(|index| submit(&fixture, &format!("filler-{index}"), "borrower", 3))?;
    await_jobs(4)?;
    (0..4).try_for_each(|index| submit(&fixture, &format!("old-{index}"), "borrower", 1))?;
    await_jobs(8)?;
    fixture.kubectl(&["-n", NAME, "delete", "job", "filler-0", "filler-1", "filler-2", "filler-3"])?;
    (0..12).try_for_each(|index| submit(&fixture, &format!("new-{index}"), "borrower", 1))?;
    let before = await_jobs(16)?;

    let workloads = format!("{KUEUE}/namespaces/{NAME}/workloads");
    submit(&fixture, "large", "lender", 4)?;
    fixture.wait_until("the job to wait for room", || {
        Ok(fixture.list(&workloads)?.iter().any(|workload| workload["status"].to_string().contains("has lent it out")))
    })?;
    let mut why = fixture.workspace().local_command(BERTH);
    why.args(["why", "job/large", "-n", NAME]).env("KUBECONFIG", fixture.kubeconfig());
    let why = String::from_utf8(why.output()?.stdout)?;
    assert!(why.contains("Waiting for room") && !why.to_lowercase().contains("raise"), "{why}");

    let reclaims = json!({"spec": {"preemption": {"reclaimWithinCohort": "Any"}}});
    fixture.patch(&format!("{KUEUE}/clusterqueues/lender"), &reclaims)?;
    let (_, node, gpus) = fixture
        .wait_for("the lender's job to run", || Ok(running(&fixture)?.into_iter().find(|it| it.0 == "large")))?;
    let displaced = before.iter().filter(|it| it.1 == node && gpus.contains(&it.2[0]));
    let displaced: BTreeSet<_> = displaced.map(|it| it.0.as_str()).collect();
    let workloads = fixture.list(&workloads)?;
    let preempted = workloads.iter().filter(|it| objects::condition(it, "Preempted").is_some());
    let preempted: BTreeSet<_> = preempted.map(|it| text(&it["metadata"]["ownerReferences"][0]["name"])).collect();
    assert_eq!(preempted, displaced);
    assert_eq!(displaced.iter().map(|name| &name[..3]).collect::<Vec<_>>(), ["new", "new", "new", "old"]);
    assert_eq!(running(&fixture)?.len(), 13);
    Ok(())
}

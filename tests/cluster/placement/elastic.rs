//! Elastic Jobs under the real Job controller, scheduler and kubelets.

use std::collections::BTreeSet;

use super::fixture::{ClusterFixture, create_queue, metric};
use crate::harness::objects::text;
use crate::harness::*;

impl ClusterFixture {
    /// Resizes the Job, and waits until that many of its pods run and the rest are gated. Returns those that run.
    fn resize(&self, job: &str, pods: usize, running: usize) -> Result<BTreeSet<(String, String)>> {
        self.patch(&format!("{}/{job}", objects::jobs(&self.name)), &json!({"spec": {"parallelism": pods}}))?;
        let own = format!("{}?labelSelector=job-name={job}", objects::pods(&self.name));
        let found = self.wait_for(&format!("{running} of {pods} pods of {job} to run"), || {
            let all = self.list(&own)?;
            anyhow::ensure!(!all.iter().any(objects::has_failed), "a kubelet rejected a pod");
            let gated = all.iter().filter(|pod| pod["spec"]["schedulingGates"].is_array()).count();
            let run = all.iter().filter(|pod| pod["status"]["phase"] == "Running");
            let run: BTreeSet<_> =
                run.map(|pod| (name_of(pod).into(), text(&pod["spec"]["nodeName"]).into())).collect();
            Ok(((run.len(), gated, all.len()) == (running, pods - running, pods)).then_some(run))
        });
        found.with_context(|| format!("{:?}", self.kubectl(&["-n", &self.name, "get", "pods,workloads", "-o", "wide"])))
    }

    fn await_slice(&self, words: &str) -> Result<()> {
        let says =
            |it: &Value| objects::condition(it, "QuotaReserved").is_some_and(|it| text(&it["message"]).contains(words));
        let path = format!("{KUEUE}/namespaces/{}/workloads", self.name);
        self.wait_until(&format!("a slice to say {words:?}"), || Ok(self.list(&path)?.iter().any(says)))
    }

    fn await_usage(&self, queue: &str, cpus: &str) -> Result<()> {
        self.wait_until(&format!("{queue} to use {cpus} CPUs"), || {
            let queue = self.get(&format!("{KUEUE}/clusterqueues/{queue}"))?;
            Ok(queue["status"]["flavorsUsage"][0]["resources"][0]["total"] == cpus)
        })
    }
}

#[test]
fn a_job_grows_and_shrinks_without_a_restart_and_keeps_to_its_rack() -> Result<()> {
    let nodes = ["a1", "b1"].map(|node| NodeSpec::small(&format!("growth-{node}")).label("rack", &node[..1]));
    let fixture = ClusterFixture::shared("growth", nodes)?;
    let example = |file| format!("{}/examples/elastic/{file}.yaml", env!("CARGO_MANIFEST_DIR"));
    fixture.kubectl(&["-n", "growth", "create", "-f", &example("queues")])?;
    // Other tests' nodes are in the same cluster.
    fixture.patch(&format!("{KUEUE}/resourceflavors/elastic"), &json!({"spec": {"nodeLabels": {"site": "growth"}}}))?;
    fixture.kubectl(&["-n", "growth", "create", "-f", &example("job")])?;
    let first = fixture.resize("workers", 3, 3)?;
    assert_eq!(fixture.resize("workers", 12, 3)?, first);
    fixture.await_slice("It can never fit in ClusterQueue elastic")?;
    fixture.await_usage("elastic", "300m")?;
    assert!(fixture.resize("workers", 8, 8)?.is_superset(&first));
    fixture.await_usage("elastic", "800m")?;
    fixture.resize("workers", 2, 2)?;
    fixture.await_usage("elastic", "200m")?;
    assert_eq!(metric(fixture.berth(), "kueue_replaced_workload_slices_total", "\"elastic\"")?, 1.0);

    // A node has 15 CPUs, but on two NUMA nodes, so it takes two of these pods and not three.
    let levels = json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]});
    fixture.create(&format!("{KUEUE}/topologies"), &kueue_object("Topology", "growth", levels))?;
    create_queue(&fixture, "growth", 100, json!({"nodeLabels": {"site": "growth"}, "topologyName": "growth"}))?;
    fixture.resize("workers", 0, 0)?;
    let template = json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}});
    let elastic = json!({
        "metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}},
        "spec": {"parallelism": 1, "completions": 9, "template": template},
    });
    fixture.create(&objects::jobs("growth"), &with(objects::job("gang", "main", objects::guaranteed(5)), elastic))?;
    let first = fixture.resize("gang", 1, 1)?;
    let grown = fixture.resize("gang", 2, 2)?;
    assert!(
        grown.is_superset(&first) && BTreeSet::from_iter(grown.iter().map(|(_, node)| node)).len() == 1,
        "{grown:?}"
    );
    assert_eq!(fixture.resize("gang", 3, 2)?, grown);
    fixture.await_slice("the pods that it has keep their places")?;
    fixture.await_usage("growth", "10")
}

//! Gangs on real kubelets: admitted means placeable.

use std::collections::BTreeMap;

use super::fixture::{ClusterFixture, create_queue};
use crate::harness::objects::text;
use crate::harness::*;

const HOST: &str = "kubernetes.io/hostname";

/// Small nodes whose rack is the letter before their number, and a queue whose Topology has these levels.
fn racks(name: &str, nodes: &[&str], levels: &[&str]) -> Result<ClusterFixture> {
    let specs = nodes.iter().map(|node| NodeSpec::small(&format!("{name}-{node}")).label("rack", &node[..1]));
    let fixture = ClusterFixture::shared(name, specs)?;
    fixture.create(&format!("{KUEUE}/topologies"), &topology(name, levels))?;
    create_queue(&fixture, name, 100, json!({"nodeLabels": {"site": name}, "topologyName": name}))?;
    Ok(fixture)
}

fn topology(name: &str, levels: &[&str]) -> Value {
    let levels: Vec<_> = levels.iter().map(|level| json!({"nodeLabel": level})).collect();
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Topology", "metadata": {"name": name}, "spec": {"levels": levels}})
}

impl ClusterFixture {
    fn submit_gang(&self, name: &str, pods: u32, cpus: u32) -> Result<()> {
        let template = json!({"metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}});
        let spec = json!({"parallelism": pods, "completions": pods, "completionMode": "Indexed", "template": template});
        let job = with(objects::job(name, "main", objects::guaranteed(cpus)), json!({"spec": spec}));
        self.create(&objects::jobs(&self.name), &job).map(drop)
    }

    /// Waits for that many of the Job's pods to run, and returns them by rank.
    fn gang_runs(&self, job: &str, count: usize) -> Result<Vec<Value>> {
        self.wait_for(&format!("{count} pods of {job} to run"), || {
            let mut pods = self.in_phase("Running")?;
            pods.retain(|pod| {
                pod["metadata"]["labels"]["job-name"] == job && pod["metadata"]["deletionTimestamp"].is_null()
            });
            Ok((pods.len() == count).then_some(pods))
        })
    }

    fn workload_of(&self, job: &str, is_ready: impl Fn(&Value) -> bool) -> Result<Value> {
        self.wait_for(&format!("the Workload of {job}"), || {
            let workloads = self.list(&format!("{KUEUE}/namespaces/{}/workloads", self.name))?;
            Ok(workloads.into_iter().find(|it| it["metadata"]["ownerReferences"][0]["name"] == job && is_ready(it)))
        })
    }

    fn gang_waits(&self, job: &str, words: &str) -> Result<Value> {
        let says =
            |it: &Value| objects::condition(it, "QuotaReserved").is_some_and(|it| text(&it["message"]).contains(words));
        self.workload_of(job, says)
    }
}

/// The last two characters of each pod's node.
fn hosts(pods: &[Value]) -> Vec<String> {
    pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).map(|node| node[node.len() - 2..].to_owned()).collect()
}

#[test]
fn a_gang_skips_the_rack_that_fits_only_by_totals_and_other_pods_cannot_take_its_reservation() -> Result<()> {
    let fixture = racks("racks", &["a1", "b1", "b2"], &["rack", HOST])?;
    fixture.submit_gang("first", 3, 5)?;
    fixture.workload_of("first", |it| it["status"]["admission"].is_object())?;
    // With the gang's three, these fill both racks.
    let unqueued = (0..6).map(|index| fixture.submit(&format!("stranger-{index}"), objects::guaranteed(5)));
    let unqueued = unqueued.collect::<Result<Vec<_>>>()?;
    assert_eq!(hosts(&fixture.gang_runs("first", 3)?), ["b1", "b1", "b2"]);
    fixture.wait_until("three strangers to run", || Ok(fixture.in_phase("Running")?.len() == 6))?;

    fixture.submit_gang("second", 2, 3)?;
    let second = fixture.gang_runs("second", 2)?;
    fixture.submit_gang("third", 2, 4)?;
    let waiting = fixture.gang_waits("third", "needs 2 pods in one rack")?;
    assert!(waiting.to_string().contains("not enough room on the same NUMA nodes"), "{waiting}");
    assert!(waiting["status"]["admission"].is_null() && hosts(&second) == ["b1", "b2"]);

    unqueued.iter().try_for_each(|pod| fixture.force_delete(&objects::pod_path(pod)).map(drop))?;
    fixture.wait_until("the third to start", || {
        Ok(fixture.get(&format!("{}/third", objects::jobs("racks")))?["status"]["ready"] == 2)
    })
}

#[test]
fn a_failed_node_is_replaced_inside_the_rack_until_none_is_left() -> Result<()> {
    let fixture = racks("repair", &["a1", "a2"], &["rack", HOST])?;
    fixture.submit_gang("gang", 1, 8)?;
    for (failed, next) in [(0, Some("a2")), (1, None)] {
        let pod = fixture.gang_runs("gang", 1)?.remove(0);
        fixture.patch(&objects::node(fixture.nodes[failed].name()), &json!({"spec": {"unschedulable": true}}))?;
        // A live kubelet could still report the stopped pod as a success, which would end the Job.
        fixture.nodes[failed].pause()?;
        fixture.force_delete(&objects::pod_path(&pod))?;
        fixture.wait_until("the pod to go", || Ok(fixture.find(&objects::pod_path(&pod))?.is_none()))?;
        match next {
            Some(host) => assert_eq!(hosts(&fixture.gang_runs("gang", 1)?), [host]),
            None => {
                let waiting = fixture.gang_waits("gang", "cordoned (2)")?;
                assert_eq!(objects::condition(&waiting, "Evicted").unwrap()["reason"], "NodeFailures");
            }
        }
    }
    Ok(())
}

#[test]
fn without_a_host_level_pods_get_their_rack_and_a_missing_level_is_named() -> Result<()> {
    let fixture = racks("island", &["a1"], &["rack"])?;
    fixture.submit_gang("gang", 2, 5)?;
    assert_eq!(fixture.gang_runs("gang", 2)?[0]["spec"]["nodeSelector"], json!({"rack": "a", "site": "island"}));

    let trap = "the label example.com/rdma, a level of Topology rdma, is missing on";
    let flavor = json!({"nodeLabels": {"site": "island"}, "topologyName": "rdma"});
    let object = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "x"}, "spec": flavor});
    for (object, flag) in [(topology("rdma", &["example.com/rdma", "rack"]), "--wait"), (object, "--dry-run=server")] {
        let file = fixture.workspace().directory().join("rdma.json");
        std::fs::write(&file, object.to_string())?;
        let output = fixture.kubectl_command().args(["apply", flag, "-f"]).arg(file).output()?;
        assert!(String::from_utf8(output.stderr.clone())?.contains(trap), "{output:?}");
    }
    let trapped = ClusterFixture::shared("rdma", [])?;
    create_queue(&trapped, "rdma", 100, flavor)?;
    trapped.submit_gang("gang", 1, 1)?;
    trapped.gang_waits("gang", &format!("{trap} 1 of 1 nodes")).map(drop)
}

#[test]
fn the_examples_pack_spread_and_align() -> Result<()> {
    let machine =
        Machine::builder().sockets(2).cores_per_numa(8).threads_per_core(1).devices("nvidia.com/gpu", &[1, 1]);
    let gpus = NodeSpec::small("example-b1")
        .machine(machine.build())
        .settings(json!({"topologyManagerPolicy": "best-effort"}));
    let nodes = [(NodeSpec::small("example-a1"), "a"), (NodeSpec::small("example-a2"), "a"), (gpus, "b")].map(
        |(node, zone)| {
            node.label("example.com/pool", "training")
                .label("topology.kubernetes.io/zone", zone)
                .label("example.com/block", zone)
        },
    );
    let fixture = ClusterFixture::shared("example", nodes)?;
    for file in ["queues", "one-block", "over-zones", "aligned-gpus"] {
        fixture.kubectl(&[
            "-n",
            "example",
            "create",
            "-f",
            &format!("{}/examples/topology/{file}.yaml", env!("CARGO_MANIFEST_DIR")),
        ])?;
    }
    assert_eq!(hosts(&fixture.gang_runs("one-block", 4)?), ["a1", "a1", "a2", "a2"]);
    assert_eq!(hosts(&fixture.gang_runs("over-zones", 4)?), ["a1", "a1", "b1", "b1"]);
    let aligned = fixture.gang_runs("aligned-gpus", 2)?;
    let (held, mut by_gpu) = (fixture.nodes[2].pod_resources()?, BTreeMap::new());
    for pod in &aligned {
        let own = &held[format!("example/{}", name_of(pod))]["main"];
        let numa_nodes: Vec<_> = own["cpus"].as_array().unwrap().iter().map(|cpu| cpu.as_u64().unwrap() / 8).collect();
        by_gpu.insert(own["devices"]["nvidia.com/gpu"][0].to_string(), numa_nodes);
    }
    assert_eq!(by_gpu.into_values().collect::<Vec<_>>(), [[0; 4], [1; 4]], "{held}");
    Ok(())
}

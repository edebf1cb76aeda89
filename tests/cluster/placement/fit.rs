//! Pods that fit a node by its totals, and that its kubelet would reject all the same.

use super::fixture::{ClusterFixture, cpus};
use crate::harness::*;

const GIB: u64 = 1 << 30;

#[test]
fn a_deployment_that_fits_only_by_totals_leaves_one_pod_waiting_and_none_failed() -> Result<()> {
    let fixture = ClusterFixture::shared("totals", [NodeSpec::small("totals")])?;
    let spec = with(
        objects::pod("", fixture.on_own_nodes(objects::guaranteed(5)))["spec"].take(),
        json!({"restartPolicy": "Always"}),
    );
    let labels = json!({"app": "totals"});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let deployment = json!({
        "metadata": {"name": "three"},
        "spec": {"replicas": 3, "selector": {"matchLabels": labels}, "template": template},
    });
    fixture.create("/apis/apps/v1/namespaces/totals/deployments", &deployment)?;
    let waiting = fixture.await_counts(2, 1, "needs 5 CPUs on one NUMA node, and 2 and 3 are free")?.remove(0);
    assert_eq!(fixture.kubelet_rejects(&fixture.nodes[0], &waiting)?, "TopologyAffinityError");

    let running = fixture.in_phase("Running")?;
    let mut numa_nodes: Vec<_> =
        running.iter().map(|pod| &pod["metadata"]["annotations"]["berth.dev/numa-nodes"]).collect();
    numa_nodes.sort_by_key(|value| value.to_string());
    assert_eq!(numa_nodes, ["0", "1"]);
    fixture.delete(&objects::pod_path(&running[0]))?;
    // The freed CPUs go to the waiting pod or to the Deployment's replacement, whichever the scheduler tries first.
    fixture.wait_until("the deleted pod to go", || Ok(fixture.find(&objects::pod_path(&running[0]))?.is_none()))?;
    fixture.await_counts(2, 1, "needs 5 CPUs on one NUMA node").map(drop)
}

#[test]
fn an_init_container_ties_the_pod_to_its_numa_node() -> Result<()> {
    let pod_scope = NodeSpec::small("init-pod-scope").settings(json!({"topologyManagerScope": "pod"}));
    let fixture = ClusterFixture::shared("init", [NodeSpec::small("init-container-scope"), pod_scope])?;
    let on = |node: &Node, init: Option<&str>, app: &str| {
        let (init, host) =
            (init.map(|amount| [cpus("prepare", amount)]), json!({"kubernetes.io/hostname": node.name()}));
        json!({"nodeSelector": host, "initContainers": init, "containers": [cpus("app", app)]})
    };
    let [by_container, by_pod] = [&fixture.nodes[0], &fixture.nodes[1]];
    fixture.run("holder-a", on(by_container, None, "5"))?;
    fixture.run("holder-b", on(by_pod, None, "5"))?;

    let tied = fixture.submit("tied", on(by_container, Some("1"), "6"))?;
    fixture.await_event(&tied, "init container \"prepare\"")?;
    assert_eq!(fixture.kubelet_rejects(by_container, &tied)?, "TopologyAffinityError");

    fixture.run("pod-scope", on(by_pod, Some("1"), "6"))?;
    by_container.delete_pod(&fixture.run("no-init", on(by_container, None, "6"))?)?;
    fixture.run("shared-init", on(by_container, Some("500m"), "6")).map(drop)
}

#[test]
fn a_memory_group_keeps_out_pods_of_another_width() -> Result<()> {
    let reserved: Vec<_> = [0, 1].iter().map(|id| json!({"numaNode": id, "limits": {"memory": "1Gi"}})).collect();
    let settings = json!({
        "topologyManagerPolicy": "restricted",
        "memoryManagerPolicy": "Static",
        "kubeReserved": {"memory": "2Gi"},
        "reservedMemory": reserved,
    });
    let machine = Machine::builder().sockets(2).cores_per_numa(8).threads_per_core(1).memory_per_numa(17 * GIB).build();
    let fixture = ClusterFixture::shared("groups", [NodeSpec::small("groups").machine(machine).settings(settings)])?;
    let node = &fixture.nodes[0];
    let requesting =
        |memory| json!({"containers": [objects::container("app", json!({"cpu": "500m", "memory": memory}))]});

    let mut running_pod = fixture.run("narrow", requesting("2Gi"))?;
    let turns = [("wide", "20Gi", "UnexpectedAdmissionError"), ("narrow-again", "2Gi", "TopologyAffinityError")];
    for (name, memory, rejection) in turns {
        let next = fixture.submit(name, requesting(memory))?;
        let message = fixture.await_event(&next, "memory group")?;
        assert!(message.contains(name_of(&running_pod)), "{message}");
        assert_eq!(fixture.kubelet_rejects(node, &next)?, rejection);
        node.delete_pod(&running_pod)?;
        running_pod = fixture.running(&next)?;
    }
    Ok(())
}

#[test]
fn an_odd_count_never_fits_whole_cores() -> Result<()> {
    let settings = json!({
        "topologyManagerPolicy": "none",
        "reservedSystemCPUs": "0,16",
        "cpuManagerPolicyOptions": {"full-pcpus-only": "true"},
    });
    let machine = Machine::builder().sockets(2).cores_per_numa(8).threads_per_core(2).build();
    let fixture = ClusterFixture::shared("smt", [NodeSpec::small("smt").machine(machine).settings(settings)])?;
    fixture.run("even", objects::guaranteed(4))?;
    fixture.run("fractional", json!({"containers": [cpus("app", "2500m")]}))?;
    fixture.run("burstable", json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "3"}}}]}))?;

    let class = json!({"metadata": {"name": "smt-urgent"}, "value": 1000});
    fixture.create("/apis/scheduling.k8s.io/v1/priorityclasses", &class)?;
    let urgent = with(objects::guaranteed(3), json!({"priorityClassName": "smt-urgent"}));
    let odd = fixture.wait_for("the priority class", || Ok(fixture.submit("odd", urgent.clone()).ok()))?;
    let message = fixture.await_event(&odd, "ask for 2 or 4")?;
    assert!(message.starts_with("No node can take this pod as it is."), "{message}");
    assert_eq!(fixture.kubelet_rejects(&fixture.nodes[0], &odd)?, "SMTAlignmentError");

    let plain = fixture.start_node(NodeSpec::small("smt-off").label("site", "smt"))?;
    let _agent = plain.start_agent()?;
    assert_eq!(fixture.running(&odd)?["spec"]["nodeName"], "smt-off");
    assert_eq!(fixture.in_phase("Running")?.len(), 4, "nobody was preempted");
    Ok(())
}

#[test]
fn a_pod_that_asks_for_one_numa_node_waits_for_it_on_a_best_effort_node() -> Result<()> {
    let best_effort = NodeSpec::small("single").settings(json!({"topologyManagerPolicy": "best-effort"}));
    let fixture = ClusterFixture::shared("single", [best_effort])?;
    let first = fixture.run("first", objects::guaranteed(5))?;
    fixture.run("second", objects::guaranteed(5))?;
    let aligned = fixture.submit_with("aligned", objects::guaranteed(4), json!({"berth.dev/numa": "single"}))?;
    fixture.await_event(&aligned, "could give it NUMA nodes 0,1")?;
    let split = fixture.run("split", objects::guaranteed(4))?;
    assert_eq!(split["metadata"]["annotations"]["berth.dev/numa-nodes"], "0,1");

    fixture.nodes[0].delete_pod(&first)?;
    assert_eq!(fixture.running(&aligned)?["metadata"]["annotations"]["berth.dev/numa-nodes"], "0");
    let held = &fixture.nodes[0].pod_resources()?["single/aligned"]["app"]["cpus"];
    assert!(held.as_array().unwrap().iter().all(|cpu| cpu.as_u64() < Some(8)), "{held}");
    Ok(())
}

#[test]
fn the_scheduler_follows_berth_to_the_tightest_fit() -> Result<()> {
    let fixture = ClusterFixture::shared("tight", ["tight-empty", "tight-used"].map(NodeSpec::small))?;
    let host = json!({"nodeSelector": {"kubernetes.io/hostname": "tight-used"}});
    fixture.run("first", with(objects::guaranteed(3), host))?;
    assert_eq!(fixture.run("second", objects::guaranteed(4))?["spec"]["nodeName"], "tight-used");
    Ok(())
}

#[test]
fn a_resize_that_the_kubelet_finds_infeasible_takes_nothing_from_other_pods() -> Result<()> {
    let node = NodeSpec::small("resized").settings(json!({"featureGates": {"InPlacePodVerticalScaling": true}}));
    let fixture = ClusterFixture::shared("resized", [node])?;
    let burstable = |cpus: &str| json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": cpus}}}]});
    // The static policy resizes no Guaranteed pod. A newer API server itself refuses more than the node's 15 CPUs.
    let pod = fixture.run("growing", json!({"containers": [cpus("app", "1")]}))?;
    let resize =
        json!([{"op": "replace", "path": "/spec/containers/0/resources", "value": cpus("app", "15")["resources"]}]);
    fixture.patch(&format!("{}/resize", objects::pod_path(&pod)), &resize)?;
    fixture.wait_until("the kubelet to decline the resize", || {
        let pod = fixture.get(&objects::pod_path(&pod))?;
        Ok(objects::condition(&pod, "PodResizePending").is_some_and(|pending| pending["reason"] == "Infeasible"))
    })?;

    fixture.run("ordinary", burstable("10"))?;
    fixture.run("pinned", json!({"containers": [cpus("app", "4")]}))?;
    // The resized pod still counts for the CPU that it has, which is the node's last.
    let too_many = fixture.nodes[0].create_pod("resized", objects::pod("too-many", burstable("1")));
    assert!(format!("{:#}", too_many.expect_err("berth allowed it")).contains("cannot go to node resized"));
    Ok(())
}

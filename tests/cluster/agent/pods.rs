//! What the report says about the machine and about pods.

use super::*;

#[test]
fn reports_the_machine_and_what_init_containers_leave_behind() -> Result<()> {
    let machine = Machine::builder().cores_per_numa(4).threads_per_core(2).cores_per_l3(2).memory_per_numa(8 << 30);
    let machine = machine.hugepages_per_numa("hugepages-1Gi", 2).devices(GPU, &[3, 1]).build();
    let (node, agent) = start(NodeSpec::small("full").machine(machine).settings(json!({
        "memoryManagerPolicy": "Static",
        "systemReserved": {"memory": "1Gi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
    })))?;
    let init = objects::container("init", json!({"cpu": "4", "memory": "1Gi", GPU: "3"}));
    let app = objects::container("app", json!({"cpu": "2", "memory": "2Gi", GPU: "1"}));
    let (pod, report) =
        admit(&node, &agent, objects::pod("leftovers", json!({"initContainers": [init], "containers": [app]})))?;

    let object = node.object()?;
    assert_eq!(report["nodeUid"], object["metadata"]["uid"]);
    assert_eq!(report["bootId"], object["status"]["nodeInfo"]["bootID"]);
    assert_eq!(report["reservedCpus"], "0");
    assert_eq!(report["numaNodes"][1]["distances"], json!([32, 10]));
    assert_eq!(report["numaNodes"][1]["cores"][2], json!({"cpus": "6,14", "socket": 1, "l3": 3}));
    assert_eq!(report["numaNodes"][0]["memory"]["memory"], json!({"allocatable": 5u64 << 30, "free": 3u64 << 30}));
    assert_eq!(report["devices"][GPU]["devices"][3], json!({"id": "gpu-1-0", "numa": [1], "healthy": true}));

    let containers = &entry(&report, &pod)["containers"];
    assert_eq!((&containers["init"]["init"], &containers["init"]["cpus"]), (&json!(true), &json!("1-2,9-10")));
    assert_eq!(containers["init"]["devices"][GPU], json!(["gpu-0-0", "gpu-0-1", "gpu-0-2"]));
    assert_eq!(containers["app"]["cpus"], "1,9");
    assert_eq!(containers["app"]["memory"], json!([{"type": "memory", "bytes": 2u64 << 30, "numa": [0]}]));
    let idle = "1: 8 cpu, 2Gi hugepages-1Gi, 6Gi memory, 1 gpu";
    assert_eq!(report["freeSummary"], format!("0: 3 cpu, 2Gi hugepages-1Gi, 3Gi memory, 0 gpu; {idle}"));
    let table = CLUSTER.kubectl(&["get", "nodereports", "full"])?;
    assert!(["single-numa-node", "container", idle].iter().all(|cell| table.contains(cell)), "{table}");

    // The memory checkpoint keeps a finished pod until the next admission, and a new agent must see through that.
    assert_eq!(node.await_verdict(&pod)?, KubeletVerdict::Admitted);
    node.finish_pod(&pod, 0)?;
    assert_eq!(entry(&await_release(&agent, &pod)?, &pod)["state"], "Ended");
    agent.kill();
    CLUSTER.force_delete(&objects::pod_path(&pod))?;
    agent.start()?;
    let report = &agent.report()?["spec"];
    assert_eq!(entry(report, &pod)["state"], "Ended");
    assert_eq!(report["freeSummary"], format!("0: 7 cpu, 2Gi hugepages-1Gi, 5Gi memory, 3 gpu; {idle}"));

    // Nor may it take such a leftover for a replica that still runs and holds the like.
    let replica = json!({"containers": [objects::container("app", json!({"cpu": "500m", "memory": "1Gi"}))]});
    let (kept, _) = admit(&node, &agent, objects::pod("kept", replica.clone()))?;
    let (deleted, _) = admit(&node, &agent, objects::pod("deleted", replica))?;
    agent.kill();
    node.delete_pod(&deleted)?;
    agent.start()?;
    let report = &agent.report()?["spec"];
    assert_eq!([&entry(report, &kept)["state"], &entry(report, &deleted)["state"]], ["Admitted", "Ended"]);
    Ok(())
}

#[test]
fn follows_pods_that_are_rejected_recreated_slow_to_stop_or_static() -> Result<()> {
    let (node, agent) = start(NodeSpec::small("churn"))?;
    let burstable = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "100m"}}}]});
    let burstable = node.create_pod("default", objects::pod("burstable", burstable))?;
    let shared = json!({"containers": [objects::container("app", json!({"cpu": "500m", "memory": "1Gi"}))]});
    let (shared, report) = admit(&node, &agent, objects::pod("shared", shared))?;
    assert_eq!(*entry(&report, &shared), json!({"namespace": "default", "name": "shared", "state": "Admitted"}));
    assert!(entry(&report, &burstable).is_null());

    let halves = [("small", "2"), ("large", "9")]
        .map(|(name, cpu)| objects::container(name, json!({"cpu": cpu, "memory": "1Gi"})));
    let rejected = node.create_pod("default", objects::pod("rejected", json!({"containers": halves})))?;
    assert_ne!(node.await_verdict(&rejected)?, KubeletVerdict::Admitted);
    assert_eq!(await_release(&agent, &rejected)?["freeSummary"], "0: 7 cpu; 1: 8 cpu");

    let mut slow = objects::guaranteed_pod("twin", 5);
    slow["metadata"]["annotations"] = json!({objects::STOP_SECONDS: "600"});
    let (first, _) = admit(&node, &agent, slow)?;
    node.await_verdict(&first)?;
    CLUSTER.delete(&objects::pod_path(&first))?;
    let (_, report) = admit(&node, &agent, objects::guaranteed_pod("later", 1))?;
    assert_eq!(entry(&report, &first)["state"], "Admitted", "a pod that is still stopping holds its CPUs");

    CLUSTER.force_delete(&objects::pod_path(&first))?;
    let (second, report) = admit(&node, &agent, objects::guaranteed_pod("twin", 8))?;
    assert_eq!(entry(&report, &second)["containers"]["app"]["cpus"], "8-15");
    assert_eq!(report["freeSummary"], "0: 6 cpu; 1: 0 cpu");

    let mut manifest = objects::guaranteed_pod("static", 2);
    manifest["spec"]["restartPolicy"] = json!("Always");
    std::fs::write(node.paths.static_pods.join("static.json"), manifest.to_string())?;
    let mirror =
        CLUSTER.wait_for("the mirror pod", || CLUSTER.find(&format!("{}/static-churn", objects::pods("default"))))?;
    let uid = mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"].as_str().context("no mirror")?;
    let report = await_report(&agent, "the static pod", |report| report["pods"][uid]["state"] == "Admitted")?;
    assert_eq!(report["freeSummary"], "0: 4 cpu; 1: 0 cpu");
    assert!(!agent.log_text().contains("Checkpoint"), "{}", agent.log_text());
    Ok(())
}

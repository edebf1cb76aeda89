//! Real kubelets on made-up machines.

use std::path::Path;
use std::sync::LazyLock;

use crate::harness::{self, *};

const GPU: &str = "example.com/gpu";

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| harness::control_plane().unwrap());

#[test]
fn a_kubelet_pins_rejects_and_survives_a_restart() -> Result<()> {
    let machine = Machine::builder().devices(GPU, &[1, 2]).build();
    let node = CLUSTER.start_node(NodeSpec::small("pins").machine(machine).label("node-role.kubernetes.io/gpu", ""))?;
    assert_eq!(node.object()?["metadata"]["labels"]["node-role.kubernetes.io/gpu"], "");

    let app = objects::container("app", json!({"cpu": "5", "memory": "1Gi", GPU: "2"}));
    let init = objects::container("init", json!({"cpu": "500m", "memory": "1Gi"}));
    let first =
        node.create_pod("default", objects::pod("first", json!({"initContainers": [init], "containers": [app]})))?;
    assert_eq!(node.await_verdict(&first)?, KubeletVerdict::Admitted);
    let held = json!({"app": {"cpus": [8, 9, 10, 11, 12], "devices": {GPU: ["gpu-1-0", "gpu-1-1"]}}});
    assert_eq!(node.pod_resources()?["default/first"], held);

    node.set_healthy("gpu-0-0", false)?;
    node.restart_kubelet()?;
    assert_eq!(node.allocatable()?["devices"][GPU], json!(["gpu-1-0", "gpu-1-1"]));
    let second = node.create_pod("default", objects::guaranteed_pod("second", 8))?;
    assert!(
        matches!(node.await_verdict(&second)?, KubeletVerdict::Rejected { reason, .. } if reason == "TopologyAffinityError")
    );
    node.delete_pod(&first)?;
    assert_eq!(node.pod_resources()?, json!({}));

    let (directory, pid) = (node.paths.directory.clone(), node.kubelet().pid()?);
    drop(node);
    assert!(!directory.exists() && !Path::new(&format!("/proc/{pid}")).exists());
    assert_eq!(CLUSTER.find(&objects::node("pins"))?, None);
    Ok(())
}

#[test]
fn a_kubelet_sees_caches_and_cannot_change_the_host() -> Result<()> {
    let options = json!({"cpuManagerPolicyOptions": {"prefer-align-cpus-by-uncorecache": "true"}});
    let spec = NodeSpec::small("caches").machine(Machine::builder().cores_per_l3(4).build()).settings(options);
    let node = CLUSTER.start_node(spec)?;
    let pod = node.create_pod("default", objects::guaranteed_pod("aligned", 4))?;
    assert_eq!(node.await_verdict(&pod)?, KubeletVerdict::Admitted);
    assert_eq!(node.pod_resources()?["default/aligned"]["app"]["cpus"], json!([4, 5, 6, 7]));

    let process = format!("/proc/{}", node.kubelet().pid()?);
    assert_ne!(std::fs::read_link(format!("{process}/ns/net"))?, std::fs::read_link("/proc/self/ns/net")?);
    let mounts = std::fs::read_to_string(format!("{process}/mounts"))?;
    let mounts: Vec<Vec<&str>> = mounts.lines().map(|line| line.split(' ').collect()).collect();
    let kernel = mounts.iter().filter(|mount| mount[1] == "/proc/sys" || mount[1].starts_with("/sys/fs/cgroup"));
    assert!(kernel.clone().count() >= 2 && kernel.clone().all(|mount| mount[3].starts_with("ro")), "{mounts:?}");
    assert!(mounts.iter().any(|mount| mount[1..3] == ["/var/lib", "tmpfs"]));
    Ok(())
}

#[test]
fn scheduled_jobs_end_as_their_annotations_say() -> Result<()> {
    CLUSTER.start_controller_manager()?;
    CLUSTER.start_scheduler("")?;
    let _node = CLUSTER.start_node(NodeSpec::small("jobs").label("pool", "jobs"))?;
    let cases = [("good", objects::RUN_SECONDS, "0.1", "Complete"), ("bad", objects::EXIT_CODE, "3", "Failed")];
    for (name, annotation, value, _) in cases {
        let mut job = objects::job(name, "", objects::guaranteed(1));
        job["spec"]["backoffLimit"] = json!(0);
        job["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "jobs"});
        job["spec"]["template"]["metadata"] = json!({"annotations": {annotation: value}});
        CLUSTER.create(&objects::jobs("default"), &job)?;
    }
    for (name, _, _, outcome) in cases {
        let path = format!("{}/{name}", objects::jobs("default"));
        CLUSTER.wait_until(outcome, || Ok(objects::condition(&CLUSTER.get(&path)?, outcome).is_some()))?;
    }
    let codes = "-o=jsonpath={.items[*].status.containerStatuses[0].state.terminated.exitCode}";
    assert_eq!(CLUSTER.kubectl(&["get", "pods", "-l=job-name=bad", codes])?, "3");
    Ok(())
}

#[test]
fn another_user_has_only_its_own_rights() -> Result<()> {
    let user = Api::from_kubeconfig(&CLUSTER.kubeconfig_for_user("ada", &["team"])?)?;
    let error = user.list(&objects::pods("default")).unwrap_err().downcast::<ApiError>()?;
    assert!(error.status == 403 && error.message.contains("\"ada\""), "{error}");
    Ok(())
}

//! Kubelets and device plugins that stop, and what they leave on disk.

use std::fs;

use super::*;

fn await_health(agent: &Agent, expected: [bool; 2]) -> Result<Value> {
    await_report(agent, &format!("the health {expected:?}"), |report| {
        report["devices"][GPU]["devices"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|device| &device["healthy"])
            .eq(&expected)
    })
}

#[test]
fn follows_a_device_plugin_and_a_kubelet_through_restarts() -> Result<()> {
    let (node, agent) = start(NodeSpec::small("restarts").machine(Machine::builder().devices(GPU, &[1, 1]).build()))?;
    let app = objects::container("app", json!({"cpu": "2", "memory": "1Gi", GPU: "1"}));
    let (pod, before) = admit(&node, &agent, objects::pod("user", json!({"containers": [app]})))?;
    node.await_verdict(&pod)?;

    node.set_healthy("gpu-1-0", false)?;
    await_health(&agent, [true, false])?;
    agent.restart()?;
    assert_eq!(
        agent.report()?["spec"]["devices"][GPU]["devices"][1],
        json!({"id": "gpu-1-0", "numa": [1], "healthy": false})
    );
    node.set_healthy("gpu-1-0", true)?;
    node.stop_plugin(GPU)?;
    let report = await_health(&agent, [false, false])?;
    assert_eq!((entry(&report, &pod), &report["problems"]), (entry(&before, &pod), &Value::Null));
    node.start_plugin(GPU)?;
    await_health(&agent, [true, true])?;

    node.kill_kubelet();
    assert_eq!(entry(&await_problems(&agent, &["KubeletDown"])?, &pod), entry(&before, &pod));
    node.start_kubelet_without_plugins()?;
    assert_eq!(entry(&await_problems(&agent, &[])?, &pod), entry(&before, &pod));
    await_health(&agent, [false, false])?;
    node.start_plugin(GPU)?;
    await_report(&agent, "the report as it was", |report| *report == before).map(drop)
}

#[test]
fn reports_the_settings_that_the_kubelet_runs() -> Result<()> {
    let spec =
        NodeSpec::small("settings").flag("--config-dir=/var/lib/kubelet/config.d").flag("--topology-manager-scope=pod");
    let spec = spec.settings(json!({"allowedUnsafeSysctls": ["net.core.*"]}));
    let (node, agent) = start(spec.flag("--allowed-unsafe-sysctls=kernel.msg*,kernel.sem"))?;
    let running = agent.report()?["spec"]["settings"].take();
    assert_eq!((&running["topologyPolicy"], &running["topologyScope"]), (&json!("single-numa-node"), &json!("pod")));
    assert_eq!(running["allowedUnsafeSysctls"], json!(["kernel.msg*", "kernel.sem"]));

    let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    fs::write(node.paths.drop_ins.join("10-policy.conf"), format!("{header}\ntopologyManagerPolicy: restricted\n"))?;
    agent.restart()?;
    assert_eq!(await_problems(&agent, &[])?["settings"], running, "its last report tells a new agent what runs");
    agent.kill();
    CLUSTER.delete(&objects::node_report("settings"))?;
    agent.start()?;
    assert_eq!(await_problems(&agent, &["SettingsChanged"])?["settings"]["topologyPolicy"], "");

    node.restart_kubelet()?;
    assert_eq!(await_problems(&agent, &[])?["settings"]["topologyPolicy"], "restricted");
    let split = node.create_pod("default", objects::guaranteed_pod("split", 10))?;
    assert_eq!(node.await_verdict(&split)?, KubeletVerdict::Admitted, "only the new policy admits this pod");
    Ok(())
}

#[test]
fn names_bad_checkpoints_and_leaves_them_alone() -> Result<()> {
    let (node, agent) = start(NodeSpec::small("checkpoints"))?;
    let file = node.paths.kubelet_dir.join("cpu_manager_state");
    let empty = fs::read(&file)?;
    let (pod, _) = admit(&node, &agent, objects::guaranteed_pod("holder", 2))?;
    node.await_verdict(&pod)?;
    let whole = fs::read(&file)?;

    fs::write(&file, empty)?;
    await_problems(&agent, &["IncompleteCheckpoint"])?;
    fs::write(&file, &whole[..20])?;
    let message = await_problems(&agent, &["CorruptCheckpoint"])?["problems"][0]["message"].to_string();
    assert!(message.contains("stop the kubelet, delete cpu_manager_state"), "{message}");
    assert_eq!(fs::read(&file)?, whole[..20]);
    fs::remove_file(&file)?;
    await_problems(&agent, &["MissingCheckpoint"])?;
    fs::write(&file, &whole)?;
    await_problems(&agent, &[])?;

    node.kill_kubelet();
    node.edit_settings(&json!({"cpuManagerPolicy": "none"}))?;
    let report = await_problems(&agent, &["CheckpointOfOtherPolicy", "KubeletDown"])?;
    let message = report["problems"][0]["message"].to_string();
    assert!(message.contains("left by the policy static, and the kubelet is set to none"), "{message}");
    fs::remove_file(&file)?;
    node.start_kubelet()?;
    let report = await_problems(&agent, &[])?;
    assert_eq!((&report["settings"]["cpuPolicy"], &report["reservedCpus"]), (&json!("none"), &Value::Null));
    Ok(())
}

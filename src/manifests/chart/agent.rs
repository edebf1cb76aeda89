//! The agent's DaemonSet.

mod mounts;

use serde_json::{Value, json};

use self::mounts::{AgentMounts, HOST_ROOT, STEERS, agent_mounts};
use super::pods::{self, field, labels};
use super::{ValueSource, object};
use crate::api::install_names::AGENT;

pub(super) fn daemon_set(source: &dyn ValueSource) -> Value {
    let namespace = &source.text("namespace");
    let AgentMounts { volumes, volume_mounts, arguments: of_mounts } = agent_mounts(source);
    let mut arguments: Vec<Value> = vec![
        "agent".into(),
        "--node-name=$(NODE_NAME)".into(),
        format!("--namespace={namespace}").into(),
        format!("--host-root={HOST_ROOT}").into(),
        format!("--sysfs={HOST_ROOT}/sys").into(),
        // Every container's own sysfs shows the node's PCI devices, so they need no mount.
        "--pci-sysfs=/sys".into(),
    ];
    arguments.extend(source.when(source.get(STEERS), vec!["--steer-kubelet".into()]));
    arguments.extend(of_mounts);
    let container = json!({
        "image": source.get("image"),
        "args": arguments,
        "env": [field("NODE_NAME", "spec.nodeName")],
        "volumeMounts": volume_mounts,
    });
    let pod = json!({
        "serviceAccountName": AGENT,
        // To see the kubelet's command line.
        "hostPID": true,
        "volumes": volumes,
    });
    let spec = json!({
        "selector": {"matchLabels": labels("agent")},
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}},
        "template": pods::template(source, "agent", json!({"spec": pod}), container),
    });
    object("apps/v1", "DaemonSet", namespace, AGENT, json!({"spec": spec}))
}

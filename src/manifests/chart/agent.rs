//! The agent's DaemonSet.

use serde_json::{Value, json};

use super::pods::{self, field, labels};
use super::source::Function;
use super::{ValueSource, object};
use crate::api::install_names::AGENT;

pub(super) fn daemon_set(source: &dyn ValueSource) -> Value {
    let namespace = &source.text("namespace");
    let path_flag =
        |flag: &str, key| source.call(Function::Print, &[format!("--{flag}=/host").into(), source.get(key)]);
    let mut arguments = vec![
        "agent".into(),
        "--node-name=$(NODE_NAME)".into(),
        format!("--namespace={namespace}").into(),
        "--host-root=/host".into(),
        "--sysfs=/host/sys".into(),
        path_flag("kubelet-dir", "agent.kubeletDir"),
    ];
    for (flag, key) in [("kubelet-config", "agent.kubeletConfig"), ("kubelet-config-dir", "agent.kubeletConfigDir")] {
        arguments.extend(source.when(source.get(key), vec![path_flag(flag, key)]));
    }
    let container = json!({
        "image": source.get("image"),
        "args": arguments,
        "env": [field("NODE_NAME", "spec.nodeName")],
        // The kubelet's config may be anywhere. Without propagation, this mount would keep pods' volumes busy.
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": true, "mountPropagation": "HostToContainer"}],
    });
    let pod = json!({
        "serviceAccountName": AGENT,
        // To see the kubelet's command line.
        "hostPID": true,
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    let spec = json!({
        "selector": {"matchLabels": labels("agent")},
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}},
        "template": pods::template(source, "agent", json!({"spec": pod}), container),
    });
    object("apps/v1", "DaemonSet", namespace, AGENT, json!({"spec": spec}))
}

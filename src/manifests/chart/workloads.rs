//! The server, the agent and the scheduler, with their Services and configuration.

use serde_json::{Value, json};

use super::{ValueSource, object};
use crate::api::install_names::{
    AGENT, APP_LABEL, COMPONENT_LABEL, CONVERSION_SERVICE, PORT, SCHEDULER, SCHEDULER_SECRET, SERVER,
};
use crate::api::pod::CRITICAL_PRIORITY_CLASSES;
use crate::manifests::scheduler_config::own_configuration;

const NOT_ROOT: u32 = 65532;
const SCHEDULER_PORT: u16 = 10259;
/// Time for a Service to stop sending requests to a terminating pod.
const PRE_STOP_SECONDS: u32 = 3;

pub(super) fn server(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let container = json!({
        "image": source.get("image"),
        "args": [
            "serve",
            format!("--listen=[$(POD_IP)]:{PORT}"),
            format!("--namespace={namespace}"),
            format!("--certificates={}", source.text("certificates")),
            format!("--wiring={}", source.text("wiring")),
            "--config=/etc/berth/config.json",
        ],
        "env": [field("POD_IP", "status.podIP"), field("HOSTNAME", "metadata.name")],
        "ports": [{"name": "https", "containerPort": PORT, "protocol": "TCP"}],
        "readinessProbe": probe("/readyz", PORT, 2, 5),
        "livenessProbe": probe("/healthz", PORT, 10, 6),
        "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/berth", "readOnly": true}],
    });
    let service = |name, component, unready: bool| {
        let ports = [json!({"name": "https", "port": PORT, "targetPort": "https", "protocol": "TCP"})];
        let mut spec = json!({"selector": labels("server"), "ports": ports});
        if unready {
            spec["publishNotReadyAddresses"] = true.into();
        }
        object("v1", "Service", namespace, name, json!({"metadata": {"labels": labels(component)}, "spec": spec}))
    };
    // Some clusters allow critical pods only where a quota mentions them.
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": CRITICAL_PRIORITY_CLASSES});
    let quota = json!({"hard": {"pods": "100k"}, "scopeSelector": {"matchExpressions": [critical]}});
    let mut objects = vec![
        object("v1", "ResourceQuota", namespace, "berth-critical-pods", json!({"spec": quota})),
        object("v1", "ConfigMap", namespace, SERVER, json!({"data": {"config.json": source.get("configText")}})),
        service(SERVER, "server", false),
        service(CONVERSION_SERVICE, "conversion", true),
    ];
    let volumes = json!([{"name": "config", "configMap": {"name": SERVER}}]);
    objects.extend(deployment(source, SERVER, "server", container, volumes));
    objects
}

pub(super) fn scheduler(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let directory = "/etc/berth-tls";
    let configuration = own_configuration(namespace, directory, source.get("failsOpen"));
    let configuration = serde_saphyr::to_string(&configuration).unwrap_or_default();
    let container = json!({
        "image": source.get("scheduler.image"),
        "command": ["kube-scheduler", "--config=/etc/berth/scheduler.yaml", "--bind-address=$(POD_IP)"],
        "env": [field("POD_IP", "status.podIP")],
        "readinessProbe": probe("/readyz", SCHEDULER_PORT, 2, 5),
        "livenessProbe": probe("/livez", SCHEDULER_PORT, 10, 6),
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/berth", "readOnly": true},
            {"name": "tls", "mountPath": directory, "readOnly": true},
        ],
    });
    let volumes = json!([
        {"name": "config", "configMap": {"name": SCHEDULER}},
        {"name": "tls", "secret": {"secretName": SCHEDULER_SECRET}},
    ]);
    let mut objects =
        vec![object("v1", "ConfigMap", namespace, SCHEDULER, json!({"data": {"scheduler.yaml": configuration}}))];
    objects.extend(deployment(source, SCHEDULER, "scheduler", container, volumes));
    objects
}

pub(super) fn agent(source: &dyn ValueSource) -> Value {
    let namespace = &source.text("namespace");
    let container = json!({
        "image": source.get("image"),
        "args": [
            "agent",
            "--node-name=$(NODE_NAME)",
            format!("--namespace={namespace}"),
            "--host-root=/host",
            "--sysfs=/host/sys",
            format!("--kubelet-dir=/host{}", source.text("agent.kubeletDir")),
        ],
        "env": [field("NODE_NAME", "spec.nodeName")],
        // The kubelet's config may be anywhere. Without propagation, this mount would keep pods' volumes busy.
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": true, "mountPropagation": "HostToContainer"}],
    });
    let spec = json!({
        // To see the kubelet's command line.
        "hostPID": true,
        "priorityClassName": "system-node-critical",
        "nodeSelector": source.get("agent.nodeSelector"),
        "tolerations": [{"operator": "Exists"}],
        // Only root may open the kubelet's files, and it needs no capability for that.
        "securityContext": {"runAsUser": 0, "seLinuxOptions": {"type": "spc_t"}},
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    let spec = json!({
        "selector": {"matchLabels": labels("agent")},
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}},
        "template": template(source, AGENT, "agent", container, spec),
    });
    object("apps/v1", "DaemonSet", namespace, AGENT, json!({"spec": spec}))
}

/// A Deployment and its PodDisruptionBudget.
fn deployment(source: &dyn ValueSource, name: &str, component: &str, container: Value, volumes: Value) -> [Value; 2] {
    let namespace = &source.text("namespace");
    let selector = json!({"matchLabels": labels(component)});
    let apart =
        json!({"weight": 100, "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}});
    let spec = json!({
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": source.get("server.nodeSelector"),
        "tolerations": source.get("server.tolerations"),
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "securityContext": {"runAsNonRoot": true, "runAsUser": NOT_ROOT, "runAsGroup": NOT_ROOT},
        "volumes": volumes,
    });
    let mut template = template(source, name, component, container, spec);
    // Both programs read their configuration once, so a change must replace the pods.
    template["metadata"]["annotations"] = json!({"berth.dev/config-digest": source.get("configDigest")});
    let spec = json!({
        "replicas": source.get(&format!("{component}.replicas")),
        "selector": selector,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": template,
    });
    let budget = json!({"maxUnavailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    [
        object("apps/v1", "Deployment", namespace, name, json!({"spec": spec})),
        object("policy/v1", "PodDisruptionBudget", namespace, name, json!({"spec": budget})),
    ]
}

fn template(source: &dyn ValueSource, account: &str, component: &str, mut container: Value, mut spec: Value) -> Value {
    container["name"] = component.into();
    container["imagePullPolicy"] = source.get("imagePullPolicy");
    container["resources"] = source.get(&format!("{component}.resources"));
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    spec["containers"] = json!([container]);
    spec["serviceAccountName"] = account.into();
    spec["imagePullSecrets"] = source.get("imagePullSecrets");
    spec["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
    json!({"metadata": {"labels": labels(component)}, "spec": spec})
}

pub(super) fn labels(component: &str) -> Value {
    json!({APP_LABEL: SERVER, COMPONENT_LABEL: component})
}

fn field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}})
}

fn probe(path: &str, port: u16, period_seconds: u32, failures: u32) -> Value {
    let get = json!({"scheme": "HTTPS", "path": path, "port": port});
    json!({"httpGet": get, "periodSeconds": period_seconds, "timeoutSeconds": 5, "failureThreshold": failures})
}

//! The server and the scheduler, with their Services and configuration.

use serde_json::{Value, json};

pub(super) use super::pods::labels;
use super::pods::{self, field};
use super::source::Function::{Merge, Not, Omit, Or, Print, Ternary, ToPrettyJson};
use super::{ValueSource, object};
use crate::api::install_names::{CONVERSION_SERVICE, PORT, SCHEDULER, SCHEDULER_NAME, SCHEDULER_SECRET, SERVER};
use crate::api::json::items;
use crate::api::pod::CRITICAL_PRIORITY_CLASSES;
use crate::manifests::scheduler_config::{binder, own_configuration};
use crate::manifests::with;

pub(super) const SCHEDULER_PORT: u16 = 10259;
const SCHEDULER_REPOSITORY: &str = "registry.k8s.io/kube-scheduler";
/// Time for a Service to stop sending requests to a terminating pod.
const PRE_STOP_SECONDS: u32 = 3;

pub(super) fn server(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let (port, host_network) = (source.get("server.port"), source.get("server.hostNetwork"));
    let container = json!({
        "image": source.get("image"),
        "args": [
            "serve",
            source.call(Print, &["--listen=[$(POD_IP)]:".into(), port.clone()]),
            format!("--namespace={namespace}"),
            format!("--certificates={}", source.text("certificates")),
            format!("--wiring={}", source.text("wiring")),
            "--config=/etc/berth/config.json",
        ],
        "env": [field("POD_IP", "status.podIP"), field("HOSTNAME", "metadata.name")],
        "ports": [{"name": "https", "containerPort": port, "protocol": "TCP"}],
        "readinessProbe": probe("/readyz", &port, 2, 5),
        "livenessProbe": probe("/healthz", &port, 10, 6),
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
    let config = source.call(ToPrettyJson, &[source.get("config")]);
    let mut objects = vec![
        object("v1", "ResourceQuota", namespace, "berth-critical-pods", json!({"spec": quota})),
        object("v1", "ConfigMap", namespace, SERVER, json!({"data": {"config.json": config}})),
        service(SERVER, "server", false),
        service(CONVERSION_SERVICE, "conversion", true),
    ];
    let mut security = source.get("server.podSecurityContext");
    // OpenShift's hostnetwork-v2 allows only the users of the namespace's range, and picks one.
    let any_user = source.call(Omit, &[security.clone(), "runAsUser".into(), "runAsGroup".into()]);
    let on_openshift = source.call(Ternary, &[any_user, security.clone(), host_network.clone()]);
    security = source.call(Ternary, &[on_openshift, security, source.get("openshift.enabled")]);
    let pod = json!({"spec": {
        "hostNetwork": source.optional(host_network.clone()),
        "securityContext": security,
        "volumes": [{"name": "config", "configMap": {"name": SERVER}}],
    }});
    // On the host's network, a new replica may have no node until an old one has given up the port.
    let unavailable = source.call(Ternary, &[1.into(), 0.into(), host_network]);
    objects.extend(deployment(source, SERVER, "server", pod, container, unavailable));
    objects
}

pub(super) fn scheduler(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let directory = "/etc/berth-tls";
    let either = |first, second| source.call(Or, &[source.get(first), source.get(second)]);
    let image = [format!("{SCHEDULER_REPOSITORY}:").into(), either("scheduler.version", "kubernetesVersion")];
    let gate = |name, is_on| source.call(Print, &["--feature-gates=".into(), name, "=".into(), is_on]);
    let mut arguments = vec!["--config=/etc/berth/scheduler.yaml".into(), "--bind-address=$(POD_IP)".into()];
    arguments.extend(source.each(source.get("scheduler.config.featureGates"), &gate));
    let container = json!({
        "image": source.call(Or, &[source.get("scheduler.image"), source.call(Print, &image)]),
        "command": ["kube-scheduler"],
        "args": arguments,
        "env": [field("POD_IP", "status.podIP")],
        "readinessProbe": probe("/readyz", &SCHEDULER_PORT.into(), 2, 5),
        "livenessProbe": probe("/livez", &SCHEDULER_PORT.into(), 10, 6),
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/berth", "readOnly": true},
            {"name": "tls", "mountPath": directory, "readOnly": true},
        ],
    });
    let pod = json!({
        "metadata": {"annotations": {"berth.dev/scheduler-config-digest": source.digest("scheduler.config")}},
        "spec": {
            "nodeSelector": source.optional(either("scheduler.nodeSelector", "server.nodeSelector")),
            "tolerations": source.optional(either("scheduler.tolerations", "server.tolerations")),
            "volumes": [
                {"name": "config", "configMap": {"name": SCHEDULER}},
                {"name": "tls", "secret": {"secretName": SCHEDULER_SECRET}},
            ],
        },
    });
    let configuration = serde_saphyr::to_string(&scheduler_configuration(source, directory)).unwrap_or_default();
    let mut objects =
        vec![object("v1", "ConfigMap", namespace, SCHEDULER, json!({"data": {"scheduler.yaml": configuration}}))];
    objects.extend(deployment(source, SCHEDULER, "scheduler", pod, container, 0.into()));
    objects
}

/// `scheduler.config`, with what berth depends on laid over it.
fn scheduler_configuration(source: &dyn ValueSource, directory: &str) -> Value {
    let given = |field: &str, default| source.call(Or, &[source.get(&format!("scheduler.config.{field}")), default]);
    let fails_open = [source.get("config.berth.shadow"), source.get("config.berth.gateFailOpen"), false.into()];
    let fails_open = source.call(Or, &fails_open);
    let mut own = own_configuration(&source.text("namespace"), directory, fails_open.clone());
    // Only one extender may bind, and it would take the place of a Bind plugin, which needs both an image and a profile.
    let not = |value| source.call(Not, &[value]);
    let is_stock = source.call(Or, &["scheduler.image", "scheduler.config.profiles"].map(|key| not(source.get(key))));
    let binds_itself = source.call(Or, &[fails_open, source.get("scheduler.config.extenders"), not(is_stock)]);
    let binder = source.when(not(binds_itself), vec![binder(&own["extenders"][0])]);
    // Last, since berth expects a pod on the nodes that it has passed.
    own["extenders"] = [&source.items("scheduler.config.extenders"), items(&own["extenders"]), &binder].concat().into();
    let renamed = |_, profile| source.call(Merge, &[profile, json!({"schedulerName": SCHEDULER_NAME})]);
    own["profiles"] = source.each(given("profiles", json!([{}])), &renamed).into();
    own["leaderElection"] = with(source.entries(given("leaderElection", json!({}))), own["leaderElection"].take());
    let mut rest = vec![source.get("scheduler.config"), "featureGates".into()];
    rest.extend(own.as_object().into_iter().flatten().map(|(key, _)| key.as_str().into()));
    with(source.entries(source.call(Omit, &rest)), own)
}

/// A Deployment and its PodDisruptionBudget.
fn deployment(
    source: &dyn ValueSource,
    name: &str,
    component: &str,
    mut pod: Value,
    container: Value,
    max_unavailable: Value,
) -> [Value; 2] {
    let namespace = &source.text("namespace");
    let get = |name: &str| source.get(&format!("{component}.{name}"));
    let selector = json!({"matchLabels": labels(component)});
    // Both programs read their configuration once, so a change must replace the pods.
    pod["metadata"]["annotations"]["berth.dev/config-digest"] = source.digest("config");
    pod["spec"]["serviceAccountName"] = name.into();
    pod["spec"]["topologySpreadConstraints"] = source.optional(get("topologySpreadConstraints"));
    let spec = json!({
        "replicas": get("replicas"),
        "selector": selector,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": max_unavailable}},
        "template": pods::template(source, component, pod, container),
    });
    let budget = json!({"maxUnavailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    [
        object("apps/v1", "Deployment", namespace, name, json!({"spec": spec})),
        object("policy/v1", "PodDisruptionBudget", namespace, name, json!({"spec": budget})),
    ]
}

fn probe(path: &str, port: &Value, period_seconds: u32, failures: u32) -> Value {
    let get = json!({"scheme": "HTTPS", "path": path, "port": port});
    json!({"httpGet": get, "periodSeconds": period_seconds, "timeoutSeconds": 5, "failureThreshold": failures})
}

//! The webhook configurations of the gate, in either wiring.

use serde_json::{Value, json};

use super::{Endpoint, Wiring};
use crate::api::config::Config;
use crate::api::install_names::{PLACEMENT_WEBHOOKS, PROBE_LABEL, PROBE_PATH, ROUTE_PATH, SCHEDULER, account_user};
use crate::api::kueue::label;
use crate::api::pod::{CRITICAL_PRIORITY_CLASSES, MIRROR_ANNOTATION, NUMA_ANNOTATION};

/// Twice the longest that the gate holds an answer.
const GATE_TIMEOUT_SECONDS: u32 = 10;
/// For calls whose failure must cost little.
const SIDE_TIMEOUT_SECONDS: u32 = 2;

pub fn placement_webhooks(endpoint: &Endpoint, config: &Config, wiring: Wiring, gate_token: &str) -> Vec<Value> {
    let exempt: Vec<_> = config.exempt_namespaces().collect();
    let namespaces = |operator| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": exempt}]});
    // By default a webhook here fails open, and covers the namespaces that are not exempt.
    let hook = |name: &str, path: &str, rules: Value, fields: Value| {
        let mut hook = json!({
            "name": format!("{name}.berth.dev"),
            "clientConfig": endpoint.client_config(path),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "failurePolicy": "Ignore",
            "timeoutSeconds": SIDE_TIMEOUT_SECONDS,
            "namespaceSelector": namespaces("NotIn"),
            "rules": rules,
        });
        json_patch::merge(&mut hook, &fields);
        hook
    };
    let path = |stage| format!("/gate/{gate_token}/{stage}");
    let bindings = json!([creations("", &["pods/binding", "bindings"])]);
    let pods = json!([creations("", &["pods"])]);
    let workloads = json!([
        creations("", &["pods"]),
        creations("batch", &["jobs"]),
        creations("apps", &["deployments", "statefulsets"])
    ]);

    let closed = if config.berth.fails_open() { "Ignore" } else { "Fail" };
    let gate = |policy: &str, conditions: &[Value]| json!({"failurePolicy": policy, "timeoutSeconds": GATE_TIMEOUT_SECONDS, "matchConditions": conditions});
    let in_exempt_namespaces =
        |conditions: &[Value]| json!({"namespaceSelector": namespaces("In"), "matchConditions": conditions});
    let critical = format!("object.spec.?priorityClassName.orValue('') in {}", json!(CRITICAL_PRIORITY_CLASSES));
    let not_critical = condition("not-critical", format!("!({critical})"));
    let critical_pods = [names_its_node(), condition("critical", critical)];
    let check = |name, rules: &Value, fields| hook(name, &path("check"), rules.clone(), fields);

    let annotate = json!({"timeoutSeconds": GATE_TIMEOUT_SECONDS});
    let mut mutating = vec![hook("annotate", &path("annotate"), bindings.clone(), annotate)];
    let mut validating = match wiring {
        Wiring::ClusterScheduler => vec![
            check("gate", &bindings, gate(closed, &[])),
            check("pods.gate", &pods, gate(closed, &[names_its_node(), not_critical])),
        ],
        Wiring::OwnScheduler => {
            let unplaced = "object.spec.?nodeName.orValue('') == '' && object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']";
            let routed = [condition("unplaced", unplaced.into()), not_critical.clone(), concerns_berth("")];
            let route = json!({
                "failurePolicy": closed,
                "timeoutSeconds": GATE_TIMEOUT_SECONDS,
                "sideEffects": "None",
                "matchConditions": routed,
            });
            mutating.push(hook("route", ROUTE_PATH, pods.clone(), route));
            let scheduler = account_user(&config.namespace, SCHEDULER);
            let bound_by =
                |operator| [condition("scheduler", format!("request.userInfo.username {operator} '{scheduler}'"))];
            let direct = |not| [names_its_node(), not_critical.clone(), concerns_berth(not)];
            vec![
                check("gate", &bindings, gate(closed, &bound_by("=="))),
                check("others.gate", &bindings, gate("Ignore", &bound_by("!="))),
                check("pods.gate", &pods, gate(closed, &direct(""))),
                check("other-pods.gate", &pods, gate("Ignore", &direct("!"))),
            ]
        }
    };
    let probe = json!({
        "failurePolicy": "Fail",
        "timeoutSeconds": GATE_TIMEOUT_SECONDS,
        "namespaceSelector": {"matchExpressions": null, "matchLabels": {"kubernetes.io/metadata.name": config.namespace}},
        "objectSelector": {"matchLabels": {PROBE_LABEL: "true"}},
    });
    validating.extend([
        hook("observe", &path("observe"), bindings, in_exempt_namespaces(&[])),
        hook("pods.observe", &path("observe"), pods.clone(), in_exempt_namespaces(&[names_its_node()])),
        hook("critical.observe", &path("observe"), pods, json!({"matchConditions": critical_pods})),
        hook("warn", &path("warn"), workloads, json!({"sideEffects": "None", "matchConditions": [not_a_controller()]})),
        hook("probe", PROBE_PATH, json!([creations("", &["configmaps"])]), probe),
    ]);
    vec![configuration("Mutating", &mutating), configuration("Validating", &validating)]
}

/// Holds for a pod that is queued, or that some kubelet might pin. `not` is `!` or empty.
fn concerns_berth(not: &str) -> Value {
    let queued = format!(
        "{}.exists(key, key in object.metadata.?labels.orValue({{}})) || '{NUMA_ANNOTATION}' in object.metadata.?annotations.orValue({{}})",
        json!([label::POD_SET, label::QUEUE_NAME])
    );
    let containers = "(object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))";
    // A missing request has been given its limit by now.
    let guaranteed = "has(c.resources) && has(c.resources.limits) && has(c.resources.requests) && ['cpu', 'memory'].all(r, \
        r in c.resources.limits && r in c.resources.requests && \
        quantity(string(c.resources.limits[r])).compareTo(quantity(string(c.resources.requests[r]))) == 0)";
    let devices = "c.?resources.?limits.orValue({}).exists(r, r.contains('/') && !r.contains('kubernetes.io/'))";
    let pinned = format!(
        "{containers}.all(c, {guaranteed}) || [object.spec].all(c, {guaranteed}) || {containers}.exists(c, {devices})"
    );
    condition("queued-or-pinned", format!("{not}({queued} || {pinned})"))
}

fn creations(group: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources})
}

fn condition(name: &str, expression: String) -> Value {
    json!({"name": name, "expression": expression})
}

/// The mirror of a static pod only records what the kubelet has done already.
fn names_its_node() -> Value {
    let mirror = format!("'{MIRROR_ANNOTATION}' in object.metadata.?annotations.orValue({{}})");
    condition("names-its-node", format!("object.spec.?nodeName.orValue('') != '' && !({mirror})"))
}

/// Nobody reads the warnings that a built-in controller gets.
fn not_a_controller() -> Value {
    let user = "request.userInfo.username";
    let expression = format!(
        "{user} != 'system:kube-controller-manager' && !{user}.startsWith('system:serviceaccount:kube-system:')"
    );
    condition("not-a-controller", expression)
}

fn configuration(kind: &str, webhooks: &[Value]) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": format!("{kind}WebhookConfiguration"),
        "metadata": {"name": PLACEMENT_WEBHOOKS},
        "webhooks": webhooks,
    })
}

//! The webhook configurations of the gate, for a cluster whose own scheduler asks berth.

use serde_json::{Value, json};

use super::Endpoint;
use crate::api::config::Config;
use crate::api::pod::{CRITICAL_PRIORITY_CLASSES, MIRROR_ANNOTATION};

/// Twice the longest that the gate holds an answer.
const GATE_TIMEOUT_SECONDS: u32 = 10;
/// For calls whose failure must cost little.
const SIDE_TIMEOUT_SECONDS: u32 = 2;

pub fn placement_webhooks(endpoint: &Endpoint, config: &Config, gate_token: &str) -> Vec<Value> {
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

    let failure_policy = if config.berth.gate_fail_open || config.berth.shadow { "Ignore" } else { "Fail" };
    let gate = |conditions: &[Value]| json!({"failurePolicy": failure_policy, "timeoutSeconds": GATE_TIMEOUT_SECONDS, "matchConditions": conditions});
    let in_exempt_namespaces =
        |conditions: &[Value]| json!({"namespaceSelector": namespaces("In"), "matchConditions": conditions});
    let critical = format!("object.spec.?priorityClassName.orValue('') in {}", json!(CRITICAL_PRIORITY_CLASSES));
    let ordinary_pods = [names_its_node(), condition("not-critical", format!("!({critical})"))];
    let critical_pods = [names_its_node(), condition("critical", critical)];

    let validating = [
        hook("gate", &path("check"), bindings.clone(), gate(&[])),
        hook("pods.gate", &path("check"), pods.clone(), gate(&ordinary_pods)),
        hook("observe", &path("observe"), bindings.clone(), in_exempt_namespaces(&[])),
        hook("pods.observe", &path("observe"), pods.clone(), in_exempt_namespaces(&[names_its_node()])),
        hook("critical.observe", &path("observe"), pods, json!({"matchConditions": critical_pods})),
        hook("warn", &path("warn"), workloads, json!({"sideEffects": "None", "matchConditions": [not_a_controller()]})),
    ];
    let mutating = [hook("annotate", &path("annotate"), bindings, json!({"timeoutSeconds": GATE_TIMEOUT_SECONDS}))];
    vec![configuration("Mutating", &mutating), configuration("Validating", &validating)]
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
        "metadata": {"name": "berth-placement"},
        "webhooks": webhooks,
    })
}

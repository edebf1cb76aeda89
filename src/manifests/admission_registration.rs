//! Builders for webhook configurations and admission policies, and the CEL expressions that they share.

use serde_json::{Value, json};

use super::{Endpoint, with};
use crate::api::pod::CRITICAL_PRIORITY_CLASSES;
use crate::api::{COMPONENT, kueue};

pub const CREATE: &[&str] = &["CREATE"];
pub const WRITE: &[&str] = &["CREATE", "UPDATE"];

pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    with(fields, json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}}))
}

/// One without webhooks. Without the annotation, AKS would change each webhook's selector after every write of
/// berth's, and berth would write again.
pub fn webhook_configuration(kind: &str, name: &str) -> Value {
    object(kind, name, json!({"metadata": {"annotations": {"admissions.enforcer/disabled": "true"}}}))
}

pub fn webhook_configurations(name: &str, mutating: &[Value], validating: &[Value]) -> Vec<Value> {
    vec![
        with(webhook_configuration("MutatingWebhookConfiguration", name), json!({"webhooks": mutating})),
        with(webhook_configuration("ValidatingWebhookConfiguration", name), json!({"webhooks": validating})),
    ]
}

/// A ValidatingAdmissionPolicy, and a binding of the same name that denies.
pub fn denying_policy(name: &str, spec: Value, binding: Value) -> [Value; 2] {
    let binding = with(binding, json!({"policyName": name, "validationActions": ["Deny"]}));
    [
        object("ValidatingAdmissionPolicy", name, json!({"spec": spec})),
        object("ValidatingAdmissionPolicyBinding", name, json!({"spec": binding})),
    ]
}

/// A webhook that fails closed.
pub fn hook(endpoint: &Endpoint, name: &str, path: &str, rules: Vec<Value>) -> Value {
    json!({
        "name": name,
        "clientConfig": endpoint.client_config(path),
        "rules": rules,
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}

pub fn rule(group: &str, version: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": [version], "resources": resources, "operations": operations, "scope": "*"})
}

/// One entry of `matchConditions`.
pub fn condition(name: &str, expression: &str) -> Value {
    json!({"name": name, "expression": expression})
}

pub fn has_annotation(key: &str) -> String {
    format!("'{key}' in object.metadata.?annotations.orValue({{}})")
}

pub fn is_critical_pod() -> String {
    format!("object.spec.?priorityClassName.orValue('') in {}", json!(CRITICAL_PRIORITY_CLASSES))
}

/// Anyone can use the name of berth's field manager, so this also checks the permission to admit Workloads.
pub fn not_from_berth() -> String {
    format!("request.options.?fieldManager.orValue('') != '{COMPONENT}' || !{}", may_admit_workloads())
}

pub fn may_admit_workloads() -> String {
    format!(
        "authorizer.group('{}').resource('workloads').subresource('status').namespace(request.namespace)\
         .check('patch').allowed()",
        kueue::GROUP
    )
}

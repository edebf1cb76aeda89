//! The webhook configurations for Kueue's kinds and for jobs.

use serde_json::{Value, json};

use super::Endpoint;
use super::job_webhooks::JobWebhooks;
use crate::api::config::Config;
use crate::api::{COMPONENT, kueue};

const NAME: &str = "berth-queueing";
pub(super) const CREATE: &[&str] = &["CREATE"];
pub(super) const WRITE: &[&str] = &["CREATE", "UPDATE"];

/// The two webhook configurations, and the policy that covers default queues while berth is down.
pub fn kueue_webhooks(endpoint: &Endpoint, config: &Config) -> Vec<Value> {
    let own = |verb, kind, plural| own_hook(endpoint, verb, kind, plural);
    let mut mutating =
        vec![own("mutate", "clusterqueue", "clusterqueues"), own("mutate", "resourceflavor", "resourceflavors")];
    let jobs = JobWebhooks { endpoint, config };
    mutating.extend(jobs.mutating());
    let mut validating = vec![
        own("validate", "admissioncheck", "admissionchecks"),
        own("validate", "clusterqueue", "clusterqueues"),
        own("validate", "cohort", "cohorts"),
        // It mostly warns, and tenants should get their queues during an outage too.
        with(own("validate", "localqueue", "localqueues"), json!({"failurePolicy": "Ignore"})),
        own("validate", "resourceflavor", "resourceflavors"),
        own("validate", "topology", "topologies"),
        workload_validation(endpoint),
    ];
    validating.extend(jobs.validating());
    let mut objects = vec![
        object("MutatingWebhookConfiguration", NAME, json!({"webhooks": mutating})),
        object("ValidatingWebhookConfiguration", NAME, json!({"webhooks": validating})),
    ];
    objects.extend(jobs.default_queue_policy());
    objects
}

pub(super) fn object(kind: &str, name: &str, body: Value) -> Value {
    with(body, json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}}))
}

pub(super) fn with(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

pub(super) fn rule(group: &str, version: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": [version], "resources": resources, "operations": operations, "scope": "*"})
}

pub(super) fn hook(endpoint: &Endpoint, name: &str, path: &str, rules: Vec<Value>) -> Value {
    json!({
        "name": name,
        "clientConfig": endpoint.client_config(path),
        "rules": rules,
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}

fn own_hook(endpoint: &Endpoint, verb: &str, kind: &str, plural: &str) -> Value {
    let (initial, operations) = if verb == "mutate" { ('m', CREATE) } else { ('v', WRITE) };
    let rules = vec![rule(kueue::GROUP, kueue::VERSION, &[plural], operations)];
    hook(endpoint, &format!("{initial}{kind}.kb.io"), &format!("/{verb}-kueue-x-k8s-io-v1beta2-{kind}"), rules)
}

/// Anyone can borrow the name of berth's field manager, so the right to admit is asked for too.
pub(super) fn not_from_berth() -> String {
    format!(
        "request.options.?fieldManager.orValue('') != '{COMPONENT}' || !authorizer.group('{}').resource('workloads')\
         .subresource('status').namespace(request.namespace).check('patch').allowed()",
        kueue::GROUP
    )
}

fn workload_validation(endpoint: &Endpoint) -> Value {
    // Most writes are berth's own.
    let from_others = not_from_berth();
    // The garbage collector and people must be able to take owners and finalizers off while berth is down.
    let matters = "request.operation != 'UPDATE' || object.?spec != oldObject.?spec || object.?status != oldObject.?status \
                   || object.metadata.?annotations != oldObject.metadata.?annotations";
    let changes = json!({
        "rules": [rule(kueue::GROUP, kueue::VERSION, &["workloads", "workloads/status"], WRITE)],
        "matchConditions": [{"name": "not-from-berth", "expression": from_others}, {"name": "matters", "expression": matters}],
    });
    with(own_hook(endpoint, "validate", "workload", "workloads"), changes)
}

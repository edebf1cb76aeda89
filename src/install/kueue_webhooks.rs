//! The webhook configurations for Kueue's kinds and for Jobs.
//!
//! They select narrowly: while berth is down, only what a queue manages has to wait.

use serde_json::{Value, json};

use super::Endpoint;
use crate::api::COMPONENT;
use crate::api::config::Config;
use crate::api::kueue::{self, DEFAULT_LOCAL_QUEUE, UNQUEUED_KINDS, annotation, label};

/// Where kinds that berth does not queue are sent.
pub const UNQUEUED_KINDS_PATH: &str = "/validate-unqueued-kinds";

const NAME: &str = "berth-queueing";
const DEFAULT_QUEUE_POLICY: &str = "berth-default-queue";
const CREATE: &[&str] = &["CREATE"];
const WRITE: &[&str] = &["CREATE", "UPDATE"];
/// For hooks that see unqueued objects, so that a berth that hangs delays them little.
const SHORT_TIMEOUT_SECONDS: u8 = 3;

/// The two webhook configurations, and the policy that covers default queues while berth is down.
pub fn kueue_webhooks(endpoint: &Endpoint, config: &Config) -> Vec<Value> {
    let own = |verb, kind, plural| own_hook(endpoint, verb, kind, plural);
    let mut mutating =
        vec![own("mutate", "clusterqueue", "clusterqueues"), own("mutate", "resourceflavor", "resourceflavors")];
    mutating.extend(job_defaults(endpoint, config));
    let validating = [
        own("validate", "admissioncheck", "admissionchecks"),
        own("validate", "clusterqueue", "clusterqueues"),
        own("validate", "cohort", "cohorts"),
        // It mostly warns, and tenants should get their queues during an outage too.
        with(own("validate", "localqueue", "localqueues"), json!({"failurePolicy": "Ignore"})),
        own("validate", "resourceflavor", "resourceflavors"),
        own("validate", "topology", "topologies"),
        workload_validation(endpoint),
        job_validation(endpoint, config),
        unqueued_kinds(endpoint, config),
    ];
    let mut objects = vec![
        object("MutatingWebhookConfiguration", NAME, json!({"webhooks": mutating})),
        object("ValidatingWebhookConfiguration", NAME, json!({"webhooks": validating})),
    ];
    objects.extend(default_queue_policy(config));
    objects
}

fn object(kind: &str, name: &str, body: Value) -> Value {
    with(body, json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}}))
}

fn with(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

fn rule(group: &str, version: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": [version], "resources": resources, "operations": operations, "scope": "*"})
}

fn hook(endpoint: &Endpoint, name: &str, path: &str, rules: Vec<Value>) -> Value {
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

fn only_if(name: &str, expression: &str) -> Value {
    json!([{"name": name, "expression": expression}])
}

fn queue_label(operator: &str) -> Value {
    json!({"matchExpressions": [{"key": label::QUEUE_NAME, "operator": operator}]})
}

fn is_labelled(object: &str) -> String {
    format!("('{}' in {object}.metadata.?labels.orValue({{}}))", label::QUEUE_NAME)
}

fn managed_namespaces(config: &Config) -> Value {
    let selector = config.managed_jobs_namespace_selector.clone().unwrap_or_default();
    let mut terms = vec![
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": config.unmanaged_namespaces()}),
    ];
    terms.extend(selector.match_expressions.iter().flatten().map(|term| json!(term)));
    with(json!(selector), json!({"matchExpressions": terms}))
}

fn workload_validation(endpoint: &Endpoint) -> Value {
    // Most writes are berth's own. Anyone can borrow its field manager's name, so the right to admit is asked for too.
    let from_others = format!(
        "request.options.?fieldManager.orValue('') != '{COMPONENT}' || !authorizer.group('{}').resource('workloads')\
         .subresource('status').namespace(request.namespace).check('patch').allowed()",
        kueue::GROUP
    );
    // The garbage collector and people must be able to take owners and finalizers off while berth is down.
    let matters = "request.operation != 'UPDATE' || object.?spec != oldObject.?spec || object.?status != oldObject.?status \
                   || object.metadata.?annotations != oldObject.metadata.?annotations";
    let changes = json!({
        "rules": [rule(kueue::GROUP, kueue::VERSION, &["workloads", "workloads/status"], WRITE)],
        "matchConditions": [{"name": "not-from-berth", "expression": from_others}, {"name": "matters", "expression": matters}],
    });
    with(own_hook(endpoint, "validate", "workload", "workloads"), changes)
}

fn job_hook(endpoint: &Endpoint, config: &Config, name: &str, verb: &str, operations: &[&str]) -> Value {
    let rules = vec![rule("batch", "v1", &["jobs"], operations)];
    let mut hook = hook(endpoint, name, &format!("/{verb}-batch-v1-job"), rules);
    hook["namespaceSelector"] = managed_namespaces(config);
    if !config.manage_jobs_without_queue_name {
        hook["objectSelector"] = queue_label("Exists");
    }
    hook
}

fn job_defaults(endpoint: &Endpoint, config: &Config) -> Vec<Value> {
    let again = json!({"reinvocationPolicy": "IfNeeded"});
    let labelled = with(job_hook(endpoint, config, "mjob.kb.io", "mutate", CREATE), again);
    if config.manage_jobs_without_queue_name {
        return vec![labelled];
    }
    // Only a hook that was called once is called again, so this one also catches a label that a later webhook adds.
    let changes = json!({
        "name": "unlabelled-jobs.berth.dev",
        "objectSelector": null,
        "matchConditions": only_if("not-held-yet", &format!("!{} || !object.spec.?suspend.orValue(false)", is_labelled("object"))),
        "failurePolicy": "Ignore",
        "timeoutSeconds": SHORT_TIMEOUT_SECONDS,
    });
    vec![labelled.clone(), with(labelled, changes)]
}

fn job_validation(endpoint: &Endpoint, config: &Config) -> Value {
    let changed = ["metadata.?labels", "metadata.?annotations", "spec.?parallelism", "spec.?completions"]
        .map(|field| format!("object.{field} != oldObject.{field}"))
        .join(" || ");
    let matters = format!(
        "request.operation != 'UPDATE' || {changed} || object.spec.template.?metadata.?annotations.orValue({{}})\
         .exists(key, key.startsWith('{}'))",
        annotation::TOPOLOGY_PREFIX
    );
    with(
        job_hook(endpoint, config, "vjob.kb.io", "validate", WRITE),
        json!({"matchConditions": only_if("matters", &matters)}),
    )
}

fn unqueued_kinds(endpoint: &Endpoint, config: &Config) -> Value {
    let rules = UNQUEUED_KINDS.iter().map(|kind| rule(kind.group, "*", &[kind.plural], WRITE)).collect();
    // A controller copies its labels to what it makes. Only the topmost object speaks for its user.
    let asks = format!(
        "!has(object.metadata.ownerReferences) && (request.operation == 'CREATE' || !{})",
        is_labelled("oldObject")
    );
    let listed = UNQUEUED_KINDS.iter().any(|kind| config.integrations.enables(kind.framework));
    let changes = json!({
        "namespaceSelector": managed_namespaces(config),
        "objectSelector": queue_label("Exists"),
        "matchConditions": only_if("newly-labelled", &asks),
        "failurePolicy": if listed { "Fail" } else { "Ignore" },
        "timeoutSeconds": SHORT_TIMEOUT_SECONDS,
    });
    with(hook(endpoint, "unqueued-kinds.berth.dev", UNQUEUED_KINDS_PATH, rules), changes)
}

/// The hook for unlabelled Jobs fails open. Where a namespace has a default queue, the API server itself refuses a
/// Job that berth has not seen, so that an outage is no way around the quota.
fn default_queue_policy(config: &Config) -> [Value; 2] {
    let policy = json!({
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": kueue::API_VERSION, "kind": "LocalQueue"},
        "matchConstraints": {
            "resourceRules": [rule("batch", "v1", &["jobs"], CREATE)],
            "namespaceSelector": managed_namespaces(config),
            "objectSelector": queue_label("DoesNotExist"),
        },
        "validations": [{
            "expression": format!("has(object.metadata.annotations) && '{}' in object.metadata.annotations", annotation::UNQUEUED),
            "reason": "Forbidden",
            "message": "this namespace has a default LocalQueue, and berth could not be reached to queue the Job; try again",
        }],
    });
    let binding = json!({
        "policyName": DEFAULT_QUEUE_POLICY,
        "paramRef": {"name": DEFAULT_LOCAL_QUEUE, "parameterNotFoundAction": "Allow"},
        "validationActions": ["Deny"],
    });
    [
        object("ValidatingAdmissionPolicy", DEFAULT_QUEUE_POLICY, json!({"spec": policy})),
        object("ValidatingAdmissionPolicyBinding", DEFAULT_QUEUE_POLICY, json!({"spec": binding})),
    ]
}

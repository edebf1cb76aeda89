//! The webhook configurations for Kueue's kinds and for jobs.

use serde_json::{Value, json};

use super::admission_registration::{
    CREATE, WRITE, condition, hook, may_admit_workloads, not_from_berth, rule, webhook_configurations,
};
use super::job_webhooks::JobWebhooks;
use super::policies::policy;
use super::{Endpoint, with};
use crate::api::COMPONENT;
use crate::api::config::Config;
use crate::api::install_names::QUEUEING_WEBHOOKS;
use crate::api::kueue::{self, CHARGED_TO_ANNOTATION};

pub const MANAGED_FIELDS_PATH: &str = "/mutate-managed-fields";
pub const RESERVATION_PATH: &str = "/validate-reservation";

/// The two webhook configurations, the policy that covers default queues while berth is down, and the one that
/// protects the record of a pod's charge.
pub fn kueue_webhooks(endpoint: &Endpoint, config: &Config) -> Vec<Value> {
    let for_kind = |verb, kind, plural| kueue_hook(endpoint, verb, kind, plural);
    let mut mutating = vec![
        for_kind("mutate", "clusterqueue", "clusterqueues"),
        for_kind("mutate", "resourceflavor", "resourceflavors"),
    ];
    let jobs = JobWebhooks { endpoint, config };
    mutating.extend(jobs.mutating());
    mutating.push(managed_fields_hook(endpoint));
    let mut validating = vec![
        for_kind("validate", "admissioncheck", "admissionchecks"),
        for_kind("validate", "clusterqueue", "clusterqueues"),
        for_kind("validate", "cohort", "cohorts"),
        // This webhook mostly warns, and tenants should get their queues during an outage too.
        with(for_kind("validate", "localqueue", "localqueues"), json!({"failurePolicy": "Ignore"})),
        for_kind("validate", "resourceflavor", "resourceflavors"),
        for_kind("validate", "topology", "topologies"),
        workload_validation(endpoint),
    ];
    // Queueing judges every Reservation again, so one may be made during an outage too.
    let reservations = vec![rule("berth.dev", "v1", &["reservations"], WRITE)];
    let reservation = hook(endpoint, "vreservation.berth.dev", RESERVATION_PATH, reservations);
    validating.push(with(reservation, json!({"failurePolicy": "Ignore"})));
    validating.extend(jobs.validating());
    let mut objects = webhook_configurations(QUEUEING_WEBHOOKS, &mutating, &validating);
    objects.extend(jobs.default_queue_policy());
    objects.extend(charge_policy());
    objects
}

/// A pod's record is all that a restarted berth has to go by. Those who may admit Workloads may change it.
fn charge_policy() -> [Value; 2] {
    let record = |object| format!("{object}.metadata.?annotations[?'{CHARGED_TO_ANNOTATION}']");
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule("", "v1", &["pods"], &["UPDATE"])]},
        "matchConditions": [condition("changed", &format!("{} != {}", record("object"), record("oldObject")))],
        "validations": [{
            "expression": may_admit_workloads(),
            "reason": "Forbidden",
            "message": format!("berth sets the annotation {CHARGED_TO_ANNOTATION}; leave it as it is"),
        }],
    });
    policy("berth-charged-to", spec, json!({}))
}

fn kueue_hook(endpoint: &Endpoint, verb: &str, kind: &str, plural: &str) -> Value {
    let (initial, operations) = if verb == "mutate" { ('m', CREATE) } else { ('v', WRITE) };
    let rules = vec![rule(kueue::GROUP, kueue::VERSION, &[plural], operations)];
    hook(endpoint, &format!("{initial}{kind}.kb.io"), &format!("/{verb}-kueue-x-k8s-io-v1beta2-{kind}"), rules)
}

/// It only makes later writes cheaper, so no Workload waits long for it.
fn managed_fields_hook(endpoint: &Endpoint) -> Value {
    let rules = vec![rule(kueue::GROUP, kueue::VERSION, &["workloads"], CREATE)];
    let from_berth = condition("from-berth", &format!("request.options.?fieldManager.orValue('') == '{COMPONENT}'"));
    let changes = json!({"failurePolicy": "Ignore", "timeoutSeconds": 1, "matchConditions": [from_berth]});
    with(hook(endpoint, "managed-fields.berth.dev", MANAGED_FIELDS_PATH, rules), changes)
}

fn workload_validation(endpoint: &Endpoint) -> Value {
    // Most writes are berth's own.
    let from_others = not_from_berth();
    // The garbage collector and people must be able to take owners and finalizers off while berth is down.
    let matters = "request.operation != 'UPDATE' || object.?spec != oldObject.?spec || object.?status != oldObject.?status \
                   || object.metadata.?annotations != oldObject.metadata.?annotations";
    let changes = json!({
        "rules": [rule(kueue::GROUP, kueue::VERSION, &["workloads", "workloads/status"], WRITE)],
        // In one condition, as the API server evaluates them all, and would compare each of berth's writes in full.
        "matchConditions": [condition("matters", &format!("({from_others}) && ({matters})"))],
    });
    with(kueue_hook(endpoint, "validate", "workload", "workloads"), changes)
}

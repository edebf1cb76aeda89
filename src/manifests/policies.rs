//! The ValidatingAdmissionPolicies that the API server enforces on berth's own programs.

use serde_json::{Value, json};

use super::admission_registration::{self, condition, denying_policy};
use crate::api::install_names::{AGENT, SERVER, account_user};
use crate::api::kueue;
use crate::api::lease::NOT_THE_HOLDER;

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

/// A policy and its binding, which denies.
pub fn policy(name: &str, mut spec: Value, binding: Value) -> [Value; 2] {
    // The defaults. The field is applied as a whole, so without them a second applier would meet a conflict.
    let defaults = json!({"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}});
    json_patch::merge(&mut spec["matchConstraints"], &defaults);
    denying_policy(name, spec, binding)
}

/// Matches every version of the resources.
pub fn rule(group: &str, resources: &[&str], operations: &[&str]) -> Value {
    admission_registration::rule(group, "*", resources, operations)
}

fn made_by(namespace: &str, account: &str) -> Value {
    condition("account", &format!("request.userInfo.username == '{}'", account_user(namespace, account)))
}

/// A pod's token names its node, so the agent of a compromised node cannot write for the others.
pub fn own_node_only(namespace: &str) -> [Value; 2] {
    let writes = ["CREATE", "UPDATE", "DELETE"];
    let rules = [rule("berth.dev", &["nodereports"], &writes), rule("coordination.k8s.io", &["leases"], &writes)];
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules},
        "matchConditions": [made_by(namespace, AGENT)],
        "variables": [
            {"name": "node", "expression": format!("request.userInfo.?extra[?'{NODE_NAME}'].orValue([''])[0]")},
            {"name": "name", "expression": "(object == null ? oldObject : object).metadata.name"},
            {"name": "lease", "expression": "size(variables.node) > 247 ? variables.node : 'agent.' + variables.node"},
        ],
        "validations": [{
            "expression": "variables.node != '' && variables.name == (request.resource.resource == 'leases' ? variables.lease : variables.node)",
            "reason": "Forbidden",
            "message": "an agent may write only the NodeReport and the Lease of the node that its pod runs on",
        }],
    });
    policy("berth-agent-own-node", spec, json!({}))
}

/// A process can be frozen between its last look at the clock and the write that it then sends. Only the API server
/// can stop that write. `pod` is the last one that lost the Lease without handing over, or empty.
///
/// The Lease cannot be the policy's parameter: once such a policy has been deleted, the API server no longer follows
/// that built-in kind for the next one, which would refuse every leader.
pub fn previous_leader_fence(namespace: &str, pod: &str) -> [Value; 2] {
    let spec = json!({
        "failurePolicy": "Ignore",
        "matchConstraints": {"resourceRules": [rule(kueue::GROUP, &["workloads/status"], &["UPDATE"])]},
        "matchConditions": [made_by(namespace, SERVER)],
        "validations": [{
            "expression": format!("!({} in request.userInfo.?extra[?'{POD_NAME}'].orValue([]))", json!(pod)),
            "reason": "Forbidden",
            "message": NOT_THE_HOLDER,
        }],
    });
    policy("berth-deposed-leader", spec, json!({})).map(super::labelled)
}

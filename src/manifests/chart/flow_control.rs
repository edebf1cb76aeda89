//! API Priority and Fairness. A Binding keeps its APF seat while the binding webhook waits for a NodeReport, so neither
//! NodeReports nor Lease renewals may need a seat of the same priority level.

use serde_json::{Value, json};

use super::object;
use crate::api::install_names::{AGENT, SCHEDULER, SERVER};

const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io/v1";

pub(super) fn objects(namespace: &str) -> Vec<Value> {
    let level = |name, shares: u32| {
        let queuing = json!({"queues": 16, "handSize": 4, "queueLengthLimit": 200});
        let limited = json!({"nominalConcurrencyShares": shares, "lendablePercent": 75, "limitResponse": {"type": "Queue", "queuing": queuing}});
        let spec = json!({"type": "Limited", "limited": limited});
        object(FLOW_CONTROL, "PriorityLevelConfiguration", "", name, json!({"spec": spec}))
    };
    let schema = |name, level, precedence: u32, accounts: &[&str], (group, resource)| {
        let subject =
            |name| json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": name}});
        let requests = json!({"verbs": ["*"], "apiGroups": [group], "resources": [resource], "namespaces": ["*"], "clusterScope": true});
        let spec = json!({
            "priorityLevelConfiguration": {"name": level},
            "matchingPrecedence": precedence,
            "distinguisherMethod": {"type": "ByUser"},
            "rules": [{"subjects": accounts.iter().map(subject).collect::<Value>(), "resourceRules": [requests]}],
        });
        object(FLOW_CONTROL, "FlowSchema", "", name, json!({"spec": spec}))
    };
    let everything = ("*", "*");
    vec![
        level(SERVER, 60),
        level(SCHEDULER, 60),
        schema("berth-leases", "leader-election", 150, &[SERVER, SCHEDULER], ("coordination.k8s.io", "leases")),
        schema(AGENT, "node-high", 450, &[AGENT], everything),
        // A Binding must not wait behind the writes of queueing.
        schema("berth-bindings", SCHEDULER, 840, &[SERVER], ("", "pods/binding")),
        schema(SERVER, SERVER, 850, &[SERVER], everything),
        schema(SCHEDULER, SCHEDULER, 850, &[SCHEDULER], everything),
    ]
}

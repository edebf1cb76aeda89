//! NetworkPolicies that allow the flows of docs/security.md, and no others.

use serde_json::{Value, json};

use super::pods::labels;
use super::workloads::SCHEDULER_PORT;
use super::{ValueSource, object};
use crate::api::install_names::{AGENT, PORT, SCHEDULER, SERVER};
use crate::api::meta::drop_nulls;

/// The second is where OpenShift's DNS pods listen.
const DNS_PORTS: [u16; 2] = [53, 5353];

pub(super) fn objects(source: &dyn ValueSource) -> Vec<Value> {
    let policy = |name, component, ingress: Value, egress: Value| {
        let mut spec = json!({
            "podSelector": {"matchLabels": labels(component)},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": ingress,
            "egress": egress,
        });
        drop_nulls(&mut spec);
        object("networking.k8s.io/v1", "NetworkPolicy", &source.text("namespace"), name, json!({"spec": spec}))
    };
    let tcp = |port: Value| json!({"protocol": "TCP", "port": port});
    let pods = |component| json!({"podSelector": {"matchLabels": labels(component)}});
    let server = tcp(source.get("server.port"));
    // No selector can name the control plane, so a rule without peers is the only default that works everywhere.
    let from_outside =
        |port: &Value| json!({"from": source.optional(source.get("networkPolicy.from")), "ports": [port]});
    let to_api_server = json!({
        "to": source.optional(source.get("networkPolicy.apiServer")),
        "ports": source.each(source.get("networkPolicy.apiServerPorts"), &|_, port| tcp(port)),
    });
    // A selector matches no pod on the host's network. Some plugins see the Service's port, and others the pod's.
    let to_server = json!({"ports": [tcp(PORT.into()), server]});
    let to_server = [
        vec![json!({"to": [pods("server")], "ports": to_server["ports"]})],
        source.when(source.get("server.hostNetwork"), vec![to_server]),
    ]
    .concat();
    let dns = DNS_PORTS.map(|port| ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": port})));
    vec![
        policy(
            SERVER,
            "server",
            json!([from_outside(&server), {"from": [pods("server"), pods("scheduler")], "ports": [server]}]),
            json!([to_api_server, {"to": [pods("server")], "ports": [server]}]),
        ),
        policy(
            SCHEDULER,
            "scheduler",
            json!([from_outside(&tcp(SCHEDULER_PORT.into()))]),
            [vec![to_api_server.clone(), json!({"ports": dns.concat()})], to_server].concat().into(),
        ),
        policy(AGENT, "agent", Value::Null, json!([to_api_server])),
    ]
}

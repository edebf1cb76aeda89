//! Objects for other programs: cert-manager and the Prometheus operator.

use serde_json::{Value, json};

use super::{ValueSource, object, workloads};
use crate::api::install_names::{SCHEDULER_SECRET, SERVER, SERVER_SECRET, host, hosts};
use crate::pki::cert_dir::CA_CERTIFICATE;

/// A CA that signs only for berth, and the two certificates.
pub(super) fn cert_manager(namespace: &str) -> Vec<Value> {
    let make = |kind, name, spec| object("cert-manager.io/v1", kind, namespace, name, json!({"spec": spec}));
    let certificate = |name, issuer, mut spec: Value| {
        let common = json!({"secretName": name, "commonName": name, "issuerRef": {"name": issuer}, "privateKey": {"algorithm": "ECDSA"}});
        json_patch::merge(&mut spec, &common);
        make("Certificate", name, spec)
    };
    // kube-scheduler reads its CA file only at start, so the CA keeps its key when it is renewed.
    let authority = json!({"isCA": true, "duration": "87600h", "privateKey": {"rotationPolicy": "Never"}});
    let server = json!({"dnsNames": hosts(namespace), "usages": ["digital signature", "server auth", "client auth"]});
    vec![
        make("Issuer", "berth-self-signed", json!({"selfSigned": {}})),
        certificate("berth-ca", "berth-self-signed", authority),
        make("Issuer", "berth-ca", json!({"ca": {"secretName": "berth-ca"}})),
        certificate(SERVER_SECRET, "berth-ca", server),
        certificate(SCHEDULER_SECRET, "berth-ca", json!({"usages": ["digital signature", "client auth"]})),
    ]
}

/// The name, how long it must last, the severity, the condition, and what to do.
const ALERTS: [[&str; 5]; 8] = [
    [
        "BerthHasNoLeader",
        "2m",
        "critical",
        "absent(berth_leader == 1)",
        "No replica leads, so queued jobs and pinned pods wait. Run berth doctor.",
    ],
    [
        "BerthHasNoStandby",
        "30m",
        "warning",
        "count(berth_leader) < 2",
        "Only one replica runs. See why the other pod does not.",
    ],
    [
        "BerthPredictedWrongly",
        "0m",
        "warning",
        r#"increase(berth_predictions_total{result="wrong"}[1h]) > 0"#,
        "A kubelet did not do what berth predicted. The WrongPrediction event on the pod names a snapshot to report.",
    ],
    [
        "BerthAgentSilent",
        "5m",
        "warning",
        "berth_node_report_age_seconds > 60",
        "The agent on {{ $labels.node }} is silent, so the node takes no pod that it might pin. See its pod.",
    ],
    [
        "BerthGateRefusesOften",
        "15m",
        "warning",
        r#"sum(rate(berth_gate_decisions_total{result="refused"}[5m])) > sum(rate(berth_gate_decisions_total{result="allowed"}[5m]))"#,
        "The gate refuses most Bindings, so some scheduler does not ask the extender. Run berth doctor.",
    ],
    [
        "BerthCertificateExpires",
        "1h",
        "warning",
        "berth_certificate_expiry_timestamp_seconds - time() < 14 * 86400",
        "The serving certificate ends within two weeks. Renew it, or see why its issuer does not.",
    ],
    [
        "BerthCertificateNotTrusted",
        "5m",
        "critical",
        "berth_certificate_untrusted > 0",
        "{{ $labels.object }} does not trust the certificate that berth serves. Run berth doctor.",
    ],
    [
        "BerthQueueInactive",
        "30m",
        "warning",
        r#"kueue_cluster_queue_status{status="pending"} == 1"#,
        "The ClusterQueue {{ $labels.cluster_queue }} admits nothing. Its Active condition says why.",
    ],
];

pub(super) fn monitoring(source: &dyn ValueSource) -> Vec<Value> {
    let namespace = &source.text("namespace");
    let metadata = json!({"labels": source.get("monitoring.labels")});
    let make = |kind, spec| {
        object("monitoring.coreos.com/v1", kind, namespace, SERVER, json!({"metadata": metadata, "spec": spec}))
    };
    let endpoint = json!({
        "port": "https",
        "scheme": "https",
        "path": "/metrics",
        "honorLabels": true,
        "bearerTokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token",
        "tlsConfig": {"serverName": host(SERVER, namespace), "ca": {"secret": {"name": SERVER_SECRET, "key": CA_CERTIFICATE}}},
    });
    let rules = ALERTS.map(|[name, lasting, severity, condition, advice]| {
        json!({"alert": name, "expr": condition, "for": lasting, "labels": {"severity": severity}, "annotations": {"description": advice}})
    });
    vec![
        make(
            "ServiceMonitor",
            json!({"selector": {"matchLabels": workloads::labels("server")}, "endpoints": [endpoint]}),
        ),
        make("PrometheusRule", json!({"groups": [{"name": SERVER, "rules": rules}]})),
    ]
}

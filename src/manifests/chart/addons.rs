//! Objects for other programs: cert-manager and the Prometheus operator.

use serde_json::{Value, json};

use super::{ValueSource, object, workloads};
use crate::api::install_names::{SCHEDULER_SECRET, SERVER, SERVER_SECRET, host, hosts};
use crate::manifests::with;
use crate::pki::cert_dir::CA_CERTIFICATE;

/// A CA that signs only for berth, and the two certificates.
pub(super) fn cert_manager(namespace: &str) -> Vec<Value> {
    let make = |kind, name, spec| object("cert-manager.io/v1", kind, namespace, name, json!({"spec": spec}));
    let certificate = |name, issuer, spec| {
        let common = json!({"secretName": name, "commonName": name, "issuerRef": {"name": issuer}, "privateKey": {"algorithm": "ECDSA"}});
        make("Certificate", name, with(spec, common))
    };
    // kube-scheduler reads its CA file only at start, so the CA keeps its key when it is renewed.
    let ca = json!({"isCA": true, "duration": "87600h", "privateKey": {"rotationPolicy": "Never"}});
    let server = json!({"dnsNames": hosts(namespace), "usages": ["digital signature", "server auth", "client auth"]});
    vec![
        make("Issuer", "berth-self-signed", json!({"selfSigned": {}})),
        certificate("berth-ca", "berth-self-signed", ca),
        make("Issuer", "berth-ca", json!({"ca": {"secretName": "berth-ca"}})),
        certificate(SERVER_SECRET, "berth-ca", server),
        certificate(SCHEDULER_SECRET, "berth-ca", json!({"usages": ["digital signature", "client auth"]})),
    ]
}

struct Alert {
    name: &'static str,
    /// How long `expr` must hold before the alert fires.
    duration: &'static str,
    severity: &'static str,
    expr: &'static str,
    description: &'static str,
}

const ALERTS: [Alert; 15] = [
    Alert {
        name: "BerthHasNoLeader",
        duration: "2m",
        severity: "critical",
        expr: "absent(berth_leader == 1)",
        description: "No replica leads, so queued jobs and pinned pods wait. Run berth doctor.",
    },
    Alert {
        name: "BerthHasNoStandby",
        duration: "30m",
        severity: "warning",
        expr: "count(berth_leader) < 2",
        description: "Only one replica runs. See why the other pod does not.",
    },
    Alert {
        name: "BerthPredictedWrongly",
        duration: "0m",
        severity: "warning",
        expr: r#"increase(berth_predictions_total{result="wrong"}[1h]) > 0"#,
        description: "A kubelet did not do what berth predicted. The WrongPrediction event on the pod names a snapshot to report.",
    },
    Alert {
        name: "BerthAgentSilent",
        duration: "5m",
        severity: "warning",
        expr: "berth_node_report_age_seconds > 60",
        description: "The agent on {{ $labels.node }} is silent, so the node takes no pod that it might pin. See its pod.",
    },
    Alert {
        name: "BerthGateRefusesOften",
        duration: "15m",
        severity: "warning",
        expr: r#"sum(rate(berth_gate_decisions_total{result="refused"}[5m])) > sum(rate(berth_gate_decisions_total{result="allowed"}[5m]))"#,
        description: "The gate refuses most Bindings, so some scheduler does not ask the extender. Run berth doctor.",
    },
    Alert {
        name: "BerthCertificateExpires",
        duration: "1h",
        severity: "warning",
        expr: "berth_certificate_expiry_timestamp_seconds - time() < 14 * 86400",
        description: "The serving certificate ends within two weeks. Renew it, or see why its issuer does not.",
    },
    Alert {
        name: "BerthCertificateNotTrusted",
        duration: "5m",
        severity: "critical",
        expr: "berth_certificate_untrusted > 0",
        description: "{{ $labels.object }} does not trust the certificate that berth serves. Run berth doctor.",
    },
    Alert {
        name: "BerthSchedulerVersionSkew",
        duration: "15m",
        severity: "warning",
        expr: r#"min(berth_kubernetes_minor_version{component="scheduler"}) != max(berth_kubernetes_minor_version{component="apiserver"})"#,
        description: "berth's own scheduler is for Kubernetes 1.{{ $value }}, which the cluster does not run. Install or upgrade berth again.",
    },
    Alert {
        name: "BerthQueueInactive",
        duration: "30m",
        severity: "warning",
        expr: r#"kueue_cluster_queue_status{status="pending"} == 1"#,
        description: "The ClusterQueue {{ $labels.cluster_queue }} admits nothing. Its Active condition says why.",
    },
    Alert {
        name: "BerthWatchStale",
        duration: "1m",
        severity: "critical",
        expr: "berth_watch_stale_seconds > 60",
        description: "The {{ $labels.kind }} watch of {{ $labels.instance }} is stale, so queued and pinning pods may wait. Its log has the error.",
    },
    Alert {
        name: "BerthWatchStalled",
        duration: "0m",
        severity: "warning",
        expr: r#"sum by (instance) (increase(berth_watch_failures_total{reason="stalled"}[15m])) > 0"#,
        description: "A watch of {{ $labels.instance }} went silent and had to be reopened. Check the API server, and any proxy or load balancer before it.",
    },
    Alert {
        name: "BerthApiRequestsFail",
        duration: "10m",
        severity: "warning",
        expr: r#"sum by (instance) (rate(berth_api_requests_total{code=~"5..|401|429|error|timeout"}[5m])) > 0.1 * sum by (instance) (rate(berth_api_requests_total[5m]))"#,
        description: "Over a tenth of the requests of {{ $labels.instance }} to the API server fail. The code label of berth_api_requests_total says how.",
    },
    Alert {
        name: "BerthWorkQueueBacklog",
        duration: "15m",
        severity: "warning",
        expr: "berth_workqueue_depth > 100",
        description: "The {{ $labels.name }} work queue has not drained. See whether the API server throttles berth, or berth lacks CPU.",
    },
    Alert {
        name: "BerthPlacementLockHeldLong",
        duration: "10m",
        severity: "warning",
        expr: r#"increase(berth_lock_held_seconds_count{lock="placement"}[5m]) - ignoring (le) increase(berth_lock_held_seconds_bucket{lock="placement",le="0.1"}[5m]) > 5"#,
        description: "The placement lock is often held for over 100 ms, and Bindings wait for it. Give berth more CPU, or remove its CPU limit.",
    },
    Alert {
        name: "BerthLockSaturated",
        duration: "15m",
        severity: "warning",
        expr: "rate(berth_lock_held_seconds_sum[5m]) > 0.9",
        description: "The {{ $labels.lock }} lock is held nearly all the time, so that controller falls behind. Give berth more CPU.",
    },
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
    let rules = ALERTS.map(|Alert { name, duration, severity, expr, description }| {
        json!({"alert": name, "expr": expr, "for": duration, "labels": {"severity": severity}, "annotations": {"description": description}})
    });
    let monitor = json!({"selector": {"matchLabels": workloads::labels("server")}, "endpoints": [endpoint]});
    vec![make("ServiceMonitor", monitor), make("PrometheusRule", json!({"groups": [{"name": SERVER, "rules": rules}]}))]
}

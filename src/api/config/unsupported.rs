//! The settings of Kueue's file that berth does not act on. Each is removed with a notice, or refused.

use serde_json::Value;

use super::read::take;
use crate::api::validate::Problems;

const ONE_PORT: &str = "berth serves everything on the address given by --listen";

/// Settings about how Kueue's own process runs: the path, the keys it may have, and why berth ignores it.
pub(super) const IGNORED: &[(&str, &[&str], &str)] = &[
    ("webhook", &["port", "host", "certDir"], "berth takes its address and its keys from flags"),
    ("health", &["healthProbeBindAddress", "readinessEndpointName", "livenessEndpointName"], ONE_PORT),
    ("metrics.bindAddress", &[], ONE_PORT),
    ("pprofBindAddress", &[], "berth has no Go profiler"),
    ("controller", &["groupKindConcurrency", "cacheSyncTimeout"], "berth sets its own concurrency"),
    ("clientConnection", &["qps", "burst"], "berth limits its requests in flight, and the API server paces them"),
    ("leaderElection.resourceLock", &[], "berth always uses a Lease"),
    ("leaderElection.resourceNamespace", &[], "berth keeps its Lease in its own namespace"),
    (
        "internalCertManagement",
        &["enable", "webhookServiceName", "webhookSecretName"],
        "--certificates or --cert-dir says where the certificates come from",
    ),
    ("visibilityServer", &["bindAddress", "bindPort"], ONE_PORT),
];

pub(super) const IGNORED_IN_V1BETA1: &[(&str, &[&str], &str)] =
    &[("queueVisibility", &["clusterQueues", "updateIntervalSeconds"], "the visibility API lists pending Workloads")];

/// Settings that would change behaviour in a way berth cannot follow. Empty ones are let through.
pub(super) const REFUSED: &[(&str, &str)] = &[
    ("multiKueue", "berth does not offer MultiKueue as a manager, and a worker needs no settings"),
    ("metrics.customLabels", "berth does not offer custom metric labels"),
    ("integrations.podOptions", "managedJobsNamespaceSelector chooses the namespaces for every kind"),
    ("waitForPodsReady.unscheduledTimeout", "berth has one timeout for all pods that are not ready"),
];

/// Removes these settings from `file`, and returns the notices.
pub(super) fn remove_unsupported(file: &mut Value, v1beta1: bool, problems: &mut Problems) -> Vec<String> {
    let mut notices = Vec::new();
    let only_in_v1beta1 = if v1beta1 { IGNORED_IN_V1BETA1 } else { &[] };
    for (path, keys, why) in IGNORED.iter().chain(only_in_v1beta1) {
        let Some(setting) = take(file, path) else { continue };
        let given = setting.as_object().into_iter().flat_map(|map| map.keys());
        for unknown in given.filter(|key| !keys.contains(&key.as_str())) {
            problems.add(format!("{path}.{unknown}"), "unknown field; check its spelling and indentation");
        }
        notices.push(format!("{path} has no effect: {why}"));
    }
    for (path, why) in REFUSED {
        if take(file, path).is_some_and(|setting| !is_empty(&setting)) {
            problems.add(path, format!("{why}; remove this setting"));
        }
    }
    if take(file, "leaderElection.leaderElect").is_some_and(|elect| elect != true) {
        notices.push("leaderElection.leaderElect has no effect: berth always takes its Lease".into());
    }
    notices
}

fn is_empty(setting: &Value) -> bool {
    setting.as_array().is_some_and(Vec::is_empty) || setting.as_object().is_some_and(|map| map.is_empty())
}

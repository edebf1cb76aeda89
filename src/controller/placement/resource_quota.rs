//! Whether a namespace's ResourceQuota, which the API server checks after every webhook, turns a new pod down.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::ListParams;
use serde_json::Value;

use crate::k8s::ApiClient;
use crate::model::pod_info::PodInfo;
use crate::model::{Amount, Resources};

/// False if the quotas cannot be read.
pub(super) async fn denies(client: &ApiClient, pod: &PodInfo) -> bool {
    let quotas = client.of::<ResourceQuota>(&pod.id.namespace);
    let is_exceeded = |quota: Value| is_exceeded(&quota, &pod.facts.shape.total).filter(|exceeded| *exceeded);
    quotas.list(ListParams::default(), is_exceeded).await.is_ok_and(|exceeded| !exceeded.is_empty())
}

/// `None` for a quota that is unreadable, or whose scopes may leave the pod out.
fn is_exceeded(quota: &Value, requests: &Resources) -> Option<bool> {
    if !quota["spec"]["scopes"].is_null() || !quota["spec"]["scopeSelector"].is_null() {
        return None;
    }
    let amounts = |field: &str| Resources::parse(&serde_json::from_value(quota["status"][field].clone()).ok()?).ok();
    let (hard, used) = (amounts("hard")?, amounts("used")?);
    let wanted = |name: &str| match name {
        "pods" | "count/pods" => Amount::from_units(1),
        // A quota on these limits admits no pod without them, and a limit is at least the request.
        "limits.cpu" | "limits.memory" => requests.get(name.trim_start_matches("limits.")),
        _ => requests.get(name.trim_start_matches("requests.")),
    };
    Some(hard.iter().any(|(name, limit)| wanted(name) > limit.less(used.get(name))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quota_is_exceeded_only_by_what_the_pod_asks_for() {
        let requests =
            Resources::parse(&serde_json::from_value(json!({"cpu": "2", "x.io/gpu": "1"})).unwrap()).unwrap();
        for (name, hard, used, expected) in [
            ("pods", "3", "3", true),
            ("count/pods", "3", "2", false),
            ("cpu", "3", "1500m", true),
            ("requests.cpu", "3", "1", false),
            ("limits.cpu", "3", "2", true),
            ("requests.x.io/gpu", "0", "0", true),
            ("requests.memory", "1Gi", "2Gi", false),
            ("services", "0", "0", false),
        ] {
            let mut quota = json!({"status": {"hard": {name: hard}, "used": {name: used}}});
            assert_eq!(is_exceeded(&quota, &requests), Some(expected), "{name}");
            quota["spec"] = json!({"scopes": ["BestEffort"]});
            assert_eq!(is_exceeded(&quota, &requests), None);
        }
    }
}

//! Checks that berth's own scheduler has Kubernetes' gang scheduling on, if the cluster has.

use anyhow::Result;
use serde_json::Value;

use super::CheckResults;
use crate::api::json::{items, text};
use crate::k8s::ApiClient;

/// `scheduler` is the container of berth's own.
pub(super) async fn check(client: &ApiClient, scheduler: &Value, results: &mut CheckResults) -> Result<()> {
    let mut arguments = items(&scheduler["command"]).iter().chain(items(&scheduler["args"]));
    if !arguments.any(|argument| text(argument).contains("GenericWorkload=true")) && serves_workloads(client).await? {
        results.warn(
            "the cluster has Kubernetes' gang scheduling on, and berth's scheduler would place a PodGroup pod by pod",
            "Give it the cluster's feature gates, GenericWorkload among them, in the value scheduler.config.featureGates",
        );
    }
    Ok(())
}

/// The kind has moved between API versions with each release.
async fn serves_workloads(client: &ApiClient) -> Result<bool> {
    let group = client.find("/apis/scheduling.k8s.io").await?.unwrap_or_default();
    for version in items(&group["versions"]) {
        let served = client.find(&format!("/apis/{}", text(&version["groupVersion"]))).await?.unwrap_or_default();
        if items(&served["resources"]).iter().any(|resource| resource["name"] == "workloads") {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::fake_api_server::FakeApiServer;

    #[tokio::test]
    async fn it_warns_only_if_the_cluster_has_the_api_and_the_scheduler_lacks_the_gate() {
        for (plural, flag, warnings) in [
            ("priorityclasses", "--v=0", 0),
            ("workloads", "--feature-gates=GenericWorkload=false", 1),
            ("workloads", "--feature-gates=GangScheduling=true,GenericWorkload=true", 0),
        ] {
            let (client, server) = FakeApiServer::new();
            let versions = json!({"versions": [{"groupVersion": "scheduling.k8s.io/v1alpha2"}]});
            server.serve("GET", "/apis/scheduling.k8s.io", 200, versions);
            server.serve("GET", "/apis/scheduling.k8s.io/v1alpha2", 200, json!({"resources": [{"name": plural}]}));
            let mut results = CheckResults::default();
            check(&ApiClient::new(client), &json!({"command": ["kube-scheduler", flag]}), &mut results).await.unwrap();
            assert_eq!(results.0.len(), warnings, "{plural} {flag}");
        }
    }
}

use super::*;

const REQUEST: &str = "a-nodes-1";

/// A provisioning check, and the Workload `a`, which holds quota and waits for that check.
async fn cluster_with_check() -> Cluster {
    let (mut cluster, mut manager) = Cluster::new();
    crate::controller::provisioning::start(&mut manager);
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "queued"});
    let spec = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    cluster.apply("admissionchecks", object("nodes", json!({"spec": spec})));
    cluster.apply("provisioningrequestconfigs", object("queued", json!({"spec": {"provisioningClassName": "queued"}})));
    let status = json!({
        "conditions": [condition("QuotaReserved")],
        "admission": {"clusterQueue": "main", "podSetAssignments": [{"name": "main"}]},
        "admissionChecks": [{"name": "nodes", "state": "Pending", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}],
    });
    cluster.apply("workloads", with(workload("a"), json!({"status": status})));
    cluster.run(manager).await;
    cluster
}

fn check_state(cluster: &Cluster) -> &Value {
    &cluster.get("workloads", "a")["status"]["admissionChecks"][0]
}

#[tokio::test(start_paused = true)]
async fn a_check_waits_for_the_crd_and_is_ready_once_its_request_is_provisioned() {
    let mut cluster = cluster_with_check().await;
    assert!(cluster.serve_until(MINUTE, |request| request.method == "POST").await.is_none());
    let check = cluster.get("admissionchecks", "nodes");
    assert_eq!(check["status"]["conditions"][0]["reason"], "ProvisioningRequestNotServed");

    cluster.install_crd("autoscaling.x-k8s.io", "ProvisioningRequest");
    cluster.settle().await;
    assert!(is_true(cluster.get("admissionchecks", "nodes"), "Active"));
    let template = &cluster.get("provisioningrequests", REQUEST)["spec"]["podSets"][0]["podTemplateRef"]["name"];
    assert!(cluster.get("podtemplates", template.as_str().unwrap())["template"].is_object());
    assert_eq!(check_state(&cluster)["state"], "Pending");

    cluster.patch("provisioningrequests", REQUEST, &json!({"status": {"conditions": [condition("Provisioned")]}}));
    cluster.settle().await;
    assert_eq!(check_state(&cluster)["state"], "Ready");
    assert_eq!(cluster.events("ProvisioningRequestCreated"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_creation_is_reported_and_retried() {
    let mut cluster = cluster_with_check().await;
    cluster.install_crd("autoscaling.x-k8s.io", "ProvisioningRequest");
    // A repeated failure leaves the Workload as it is, so only the back-off brings the later attempts.
    for _ in 0..4 {
        cluster.next("POST", "/provisioningrequests").await.fail(500, "etcd is down");
    }
    let retry = cluster.next("POST", "/provisioningrequests").await;
    assert_eq!(check_state(&cluster)["message"], "berth will retry a request that failed: etcd is down");
    cluster.serve(retry);
    cluster.settle().await;
    assert!(check_state(&cluster)["message"].as_str().unwrap().ends_with(REQUEST));
}

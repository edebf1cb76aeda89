//! The ProvisioningRequest admission check, with the test as the autoscaler.

use super::namespace::*;
use crate::harness::*;

const REQUESTS: &str = "/apis/autoscaling.x-k8s.io/v1/namespaces/provision/provisioningrequests";
const TEMPLATES: &str = "/api/v1/namespaces/provision/podtemplates";

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: provisioningrequests.autoscaling.x-k8s.io}
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names: {kind: ProvisioningRequest, plural: provisioningrequests}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

fn set_condition(cluster: &Cluster, request: &str, condition: &str) -> Result<Value> {
    let path = format!("{REQUESTS}/{request}");
    cluster.wait_for(request, || cluster.find(&path))?;
    let condition = json!({
        "type": condition, "status": "True", "reason": condition, "message": "said the autoscaler",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let status = json!({"conditions": [condition], "provisioningClassDetails": {"group": "g7"}});
    cluster.patch(&format!("{path}/status"), &json!({"status": status}))
}

#[test]
fn a_job_starts_once_the_autoscaler_has_provided_its_nodes() -> Result<()> {
    let namespace = shared_namespace("provision", 9)?;
    let cluster = namespace.cluster;
    let active = |reason: &str| {
        let check = || cluster.get(&format!("{KUEUE}/admissionchecks/nodes"));
        cluster
            .wait_until(reason, || Ok(objects::condition(&check()?, "Active").is_some_and(|c| c["reason"] == reason)))
    };
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "nodes"});
    let check = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    cluster.create(&format!("{KUEUE}/admissionchecks"), &kueue_object("AdmissionCheck", "nodes", check))?;
    active("BadParametersRef")?;
    let config = json!({
        "provisioningClassName": "queued.example.com",
        "managedResources": ["cpu"],
        "retryStrategy": {"backoffLimitCount": 1, "backoffBaseSeconds": 1},
        "podSetUpdates": {"nodeSelector": [{"key": "group", "valueFromProvisioningClassDetail": "group"}]},
    });
    cluster.create(
        &format!("{KUEUE}/provisioningrequestconfigs"),
        &kueue_object("ProvisioningRequestConfig", "nodes", config),
    )?;
    active("ProvisioningRequestNotServed")?;
    cluster.apply(CRD)?;
    active("Active")?;
    namespace.edit_queue(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}}))?;

    let annotations = json!({"provreq.kueue.x-k8s.io/ttl": "60"});
    namespace.submit(&job("job", json!({"metadata": {"annotations": annotations}, "spec": {"parallelism": 2}})))?;
    let workload = text(&namespace.workload("job", "to exist", |_| true)?, "/metadata/name").to_owned();
    assert!(namespace.event("job", "UpdatedAdmissionCheck")?.contains(&format!("{workload}-nodes-1")));
    set_condition(cluster, &format!("{workload}-nodes-1"), "Failed")?;
    let second = format!("{workload}-nodes-2");
    let request = set_condition(cluster, &second, "Provisioned")?;
    let template = format!("ppt-{second}-main");
    let expected = json!({
        "provisioningClassName": "queued.example.com",
        "parameters": {"ttl": "60"},
        "podSets": [{"count": 2, "podTemplateRef": {"name": template}}],
    });
    assert_eq!(request["spec"], expected);
    assert_eq!(
        cluster.get(&format!("{TEMPLATES}/{template}"))?["template"]["spec"]["nodeSelector"],
        json!({"pool": "provision"})
    );
    let pods = &namespace.started("job")?["spec"]["template"];
    assert_eq!(pods["metadata"]["annotations"]["autoscaling.x-k8s.io/consume-provisioning-request"], second);
    assert_eq!(pods["spec"]["nodeSelector"], json!({"pool": "provision", "group": "g7"}));

    set_condition(cluster, &second, "CapacityRevoked")?;
    namespace.workload("job", "to be deactivated", |workload| workload["spec"]["active"] == false)?;
    cluster.wait_until("the requests to go", || {
        Ok(cluster.list(REQUESTS)?.is_empty() && cluster.list(TEMPLATES)?.is_empty())
    })?;

    let light = json!({"containers": [objects::container("app", json!({"memory": "1Gi"}))]});
    namespace.submit(&objects::job("light", "main", light))?;
    namespace.started("light")?;
    assert!(cluster.list(REQUESTS)?.is_empty());

    namespace.submit(&job("late", json!({})))?;
    cluster.wait_until("a request for the last job", || Ok(!cluster.list(REQUESTS)?.is_empty()))?;
    cluster.delete(&format!("{KUEUE}/provisioningrequestconfigs/nodes"))?;
    namespace.workload("late", "to hear that its check is inactive", |workload| {
        text(workload, "/status/admissionChecks/0/message").contains("inactive. The ProvisioningRequestConfig")
    })?;
    cluster.wait_until("the request of an inactive check to go", || Ok(cluster.list(REQUESTS)?.is_empty()))
}

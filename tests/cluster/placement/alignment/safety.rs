//! The test plays a second scheduler, which knows nothing of the first one's picks.

use super::*;
use crate::placement::fixture::Stack;

const NAME: &str = "twice";

struct OtherScheduler<'a>(&'a ClusterFixture);

impl OtherScheduler<'_> {
    /// Returns the pod, and the path of its claim.
    fn submit(&self, name: &str, spec: Value, annotations: Value) -> Result<(Value, String)> {
        let pod = self.0.submit_with(name, with(spec, json!({"schedulerName": "other"})), annotations)?;
        let claim = self.0.wait_for("the pod's claim", || {
            let status = &self.0.get(&objects::pod_path(&pod))?["status"];
            Ok(status["resourceClaimStatuses"][0]["resourceClaimName"].as_str().map(str::to_owned))
        })?;
        Ok((pod, format!("{}/{claim}", dra::claims(NAME))))
    }

    /// As kube-scheduler's PreBind. Returns the device that was stored.
    fn allocate(&self, (pod, claim): &(Value, String), device: &str) -> Result<Value> {
        let finalizers = json!({"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}});
        let on_node = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [NAME]}]}]);
        let results = json!([{"request": "r0", "driver": GPU, "pool": NAME, "device": device}]);
        let status = json!({
            "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": on_node}},
            "reservedFor": [{"resource": "pods", "name": name_of(pod), "uid": pod["metadata"]["uid"]}],
        });
        let allocated = with(self.0.patch(claim, &finalizers)?, json!({"status": status}));
        let stored = self.0.replace(&format!("{claim}/status"), &allocated)?;
        Ok(stored["status"]["allocation"]["devices"]["results"][0]["device"].clone())
    }

    fn bind(&self, (pod, _): &(Value, String)) -> Result<Value> {
        self.0.create(&format!("{}/binding", objects::pod_path(pod)), &objects::binding(name_of(pod), NAME))
    }

    /// As kube-scheduler's Unreserve, which leaves the allocation. Returns the refusal once berth has cleared that.
    fn be_refused(&self, attempt: &(Value, String)) -> Result<String> {
        let refusal = self.bind(attempt).err().context("the Binding was allowed")?;
        self.0.patch(&format!("{}/status", attempt.1), &json!({"status": {"reservedFor": null}}))?;
        let is_cleared = || Ok(self.0.get(&attempt.1)?["status"]["allocation"].is_null());
        self.0.wait_until("the claim to be cleared", is_cleared).with_context(|| format!("after {refusal:#}"))?;
        Ok(format!("{refusal:#}"))
    }
}

#[test]
fn no_device_goes_to_two_pods_and_a_refused_binding_leaves_no_allocation() -> Result<()> {
    let spec = NodeSpec::small(NAME).dra(DraDevice::on_numa(GPU, &[2, 2]));
    let fixture = ClusterFixture::on(Stack::start("")?, NAME, [spec])?;
    let (node, other) = (&fixture.nodes[0], OtherScheduler(&fixture));
    fixture.create(&dra::templates(NAME), &dra::claim_template("gpu", &[(GPU, 1)]))?;
    let ordinary = || dra::with_claims(json!({"containers": [{"name": "app"}]}), &["gpu"]);
    assert_eq!(outcome(node, &fixture.submit_with("first", asking(2, &["gpu"]), single())?)?, "gpu-0 beside CPUs on 0");

    // The CRD as it was released.
    let pci_buses = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/pciBuses";
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodereports.berth.dev";
    fixture.patch(crd, &json!([{"op": "remove", "path": pci_buses}]))?;

    let second = other.submit("second", ordinary(), json!({}))?;
    assert_eq!(other.allocate(&second, "gpu-0")?, "gpu-1", "a taken device is replaced");
    other.bind(&second)?;
    assert_eq!(outcome(node, &second.0)?, "gpu-1 beside no CPUs");

    // While berth is down, allocations are stored as they come.
    fixture.berth().stop()?;
    let taken = other.submit("taken", ordinary(), json!({}))?;
    let far = other.submit("far", asking(2, &["gpu"]), single())?;
    let free = other.submit("free", ordinary(), json!({}))?;
    for (attempt, device) in [(&taken, "gpu-0"), (&far, "gpu-2"), (&free, "gpu-3")] {
        assert_eq!(other.allocate(attempt, device)?, device);
    }
    fixture.berth().start()?;
    let refusal = other.be_refused(&far)?;
    assert!(refusal.contains("the kubelet would pin it to NUMA node 0"), "{refusal}");
    let refusal = other.be_refused(&taken)?;
    assert!(refusal.contains("gpu-0") && refusal.contains("another claim"), "{refusal}");
    other.bind(&free)?;
    assert_eq!(outcome(node, &free.0)?, "gpu-3 beside no CPUs");

    let refusal = other.allocate(&far, "gpu-2").err().context("a device far from the CPUs was stored")?;
    assert!(format!("{refusal:#}").contains("the kubelet would pin it to NUMA node 0"), "{refusal:#}");

    // With the released CRD and rights, the agent goes on, and a pod's claims are left to the scheduler as they were.
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/berth";
    let mut rules = objects::items(&fixture.get(role)?["rules"]).to_vec();
    rules.retain(|rule| rule["apiGroups"][0] != "resource.k8s.io");
    fixture.patch(role, &json!({"rules": rules}))?;
    fixture.agents[0].restart()?;
    assert!(fixture.agents[0].log_text().contains("the NodeReport CRD drops pciBuses"));
    fixture.berth().stop()?;
    fixture.berth().start()?;
    fixture.wait_until("the log line", || {
        Ok(fixture.berth().log_text().contains("resourceclaims.resource.k8s.io is forbidden"))
    })?;
    assert_eq!(other.allocate(&far, "gpu-2")?, "gpu-2");
    other.bind(&far)?;
    assert_eq!(outcome(node, &far.0)?, "gpu-2 away from CPUs on 0");

    // A berth that hangs holds up no allocation. Without its gate nothing objects, and the driver notices.
    fixture.berth().pause()?;
    assert_eq!(other.allocate(&taken, "gpu-0")?, "gpu-0");
    fixture.delete("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/berth-placement")?;
    fixture.wait_until("a Binding without the gate", || Ok(other.bind(&taken).is_ok()))?;
    fixture.berth().kill();
    fixture.running(&taken.0)?;
    assert_eq!(node.dra_records().given_twice.len(), 1);
    Ok(())
}

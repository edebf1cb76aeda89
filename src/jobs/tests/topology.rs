//! The topology request and its scheduling gate.

use serde_json::json;

use super::JobsFixture;

#[test]
fn a_job_with_a_topology_assignment_starts_gated() {
    let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
    let template = json!({"metadata": {"annotations": annotations}, "spec": {"schedulingGates": [{"name": "own"}]}});
    let mut fixture = JobsFixture::new(json!({"spec": {"template": template}}));
    fixture.settle();
    let request = json!({"required": "rack", "podIndexLabel": "batch.kubernetes.io/job-completion-index"});
    assert_eq!(fixture.at("/spec/podSets/0/topologyRequest"), request);
    fixture.admit(1);
    fixture.workload.as_mut().unwrap()["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
        json!({"levels": ["rack"], "slices": []});
    assert_eq!(fixture.settle(), ["start"]);
    let gates = |fixture: &JobsFixture| fixture.job["spec"]["template"]["spec"]["schedulingGates"].clone();
    assert_eq!(gates(&fixture), json!([{"name": "own"}, {"name": "kueue.x-k8s.io/topology"}]));
    fixture.evict("Preempted");
    fixture.settle();
    assert_eq!(gates(&fixture), json!([{"name": "own"}]));
}

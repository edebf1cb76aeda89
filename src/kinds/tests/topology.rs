//! The topology request and gate.

use serde_json::json;

use super::World;

#[test]
fn a_job_with_a_topology_assignment_starts_gated() {
    let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
    let template = json!({"metadata": {"annotations": annotations}, "spec": {"schedulingGates": [{"name": "own"}]}});
    let mut world = World::new(json!({"spec": {"template": template}}));
    world.settle();
    let request = json!({"required": "rack", "podIndexLabel": "batch.kubernetes.io/job-completion-index"});
    assert_eq!(world.at("/spec/podSets/0/topologyRequest"), request);
    world.admit(1);
    world.workload.as_mut().unwrap()["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
        json!({"levels": ["rack"], "slices": []});
    assert_eq!(world.settle(), ["start"]);
    let gates = |world: &World| world.job["spec"]["template"]["spec"]["schedulingGates"].clone();
    assert_eq!(gates(&world), json!([{"name": "own"}, {"name": "kueue.x-k8s.io/topology"}]));
    world.evict("Preempted");
    world.settle();
    assert_eq!(gates(&world), json!([{"name": "own"}]));
}

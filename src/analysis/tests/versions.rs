//! The tools judge DRA-backed resources and declared features as the server does.

use serde_json::{Value, json};

use super::{gang, input, job, kueue, node, queue, racks, settled, with, workload_of};
use crate::analysis::explain::explain;
use crate::analysis::simulate::simulate;
use crate::analysis::{ResourceKind, slim};

const GPU: &str = "example.com/gpu";

/// Each Node runs 1.36 and has the status, as the tools read it. The queue has GPUs, and a DeviceClass stands for them.
fn on_1_36(objects: Vec<Value>, status: impl Fn(&str) -> Value) -> Vec<Value> {
    let upgrade = |mut object: Value| match object["kind"].as_str() {
        Some("Node") => {
            let status = with(
                status(object["metadata"]["name"].as_str().unwrap()),
                json!({"nodeInfo": {"kubeletVersion": "v1.36.3"}}),
            );
            slim(ResourceKind::Node, with(object, json!({"status": status}))).value()
        }
        Some("ClusterQueue") => {
            let group = &mut object["spec"]["resourceGroups"][0];
            group["coveredResources"].as_array_mut().unwrap().push(GPU.into());
            group["flavors"][0]["resources"].as_array_mut().unwrap().push(json!({"name": GPU, "nominalQuota": 8}));
            object
        }
        _ => object,
    };
    let spec = json!({"extendedResourceName": GPU, "config": [{"opaque": {"parameters": "secret"}}]});
    let class = slim(ResourceKind::DeviceClass, json!({"metadata": {"name": "gpu"}, "spec": spec}));
    assert!(!class.json().contains("secret"));
    objects.into_iter().map(upgrade).chain([class.value()]).collect()
}

fn with_container(mut job: Value, fields: Value) -> Value {
    json_patch::merge(&mut job["spec"]["template"]["spec"]["containers"][0], &fields);
    job
}

fn nodes_of(objects: Vec<Value>, job: Value) -> Vec<String> {
    let report = simulate(input(&[objects, vec![job]].concat()));
    report.jobs[0].pods.iter().map(|pods| pods.node.as_deref().unwrap_or("nowhere").to_owned()).collect()
}

#[test]
fn a_resource_from_dra_needs_no_allocatable_amount_and_a_gang_gets_it_by_the_slices() {
    let gpu = json!({"resources": {"limits": {GPU: 1}}});
    for status in [json!({}), json!({"allocatable": {GPU: 0}})] {
        let plain = on_1_36([queue("main", 10, json!({})), node("a1", "a")].concat(), |_| status.clone());
        assert_eq!(nodes_of(plain, with_container(job("train", "main", 1, 5), gpu.clone())), ["a1"], "{status}");

        let objects = [on_1_36(racks(), |_| status.clone()), vec![with_container(gang("train", 1), gpu.clone())]];
        let slice = crate::dra::tests::slice("b2", "any", vec![json!({"name": "gpu-0"})]);
        assert_eq!(nodes_of([objects[0].clone(), vec![slice]].concat(), objects[1][0].clone()), ["b2"], "{status}");
        let mut cluster = settled(&objects.concat());
        let key = workload_of(&cluster, "train");
        let message = explain(&cluster.snapshot(), &key, None).unwrap().message;
        assert!(message.contains("no ResourceSlice offers a matching device of class gpu"), "{message}");
    }
}

#[test]
fn a_job_goes_only_to_nodes_that_declare_the_features_of_its_pods() {
    let rule = json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}});
    let restarting = json!({"restartPolicy": "Never", "restartPolicyRules": [rule]});
    let declares =
        |name: &str| json!({"declaredFeatures": (name == "b2").then_some(["RestartAllContainersOnContainerExits"])});
    assert_eq!(nodes_of(on_1_36(racks(), declares), with_container(gang("train", 1), restarting.clone())), ["b2"]);
    let without_topology = [racks(), vec![kueue("ResourceFlavor", "standard", json!({}))]].concat();
    assert_eq!(
        nodes_of(on_1_36(without_topology, declares), with_container(job("train", "main", 1, 5), restarting)),
        ["b2"]
    );
}

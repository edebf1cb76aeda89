//! What a newer scheduler does with berth's help, and which pods berth's own scheduler gets.

use berth::api::json::items;

use super::*;
use crate::placement::fixture::{ClusterFixture, Stack, cpus, metric};

/// An older API server drops the newer fields of a Pod, so the webhook's match conditions are tried on a kind that keeps
/// every field, in a policy that denies what they match.
#[test]
fn the_pods_of_a_pod_group_stay_with_one_scheduler() -> Result<()> {
    use berth::manifests::{Endpoint, Wiring, admission};
    let objects =
        admission(&Endpoint::Service { namespace: "berth".into() }, &Default::default(), Wiring::OwnScheduler, "")
            .concat();
    let mut hooks = objects.iter().flat_map(|object| items(&object["webhooks"]));
    let route = hooks.find(|hook| hook["name"] == "route.berth.dev").context("no webhook routes pods")?;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({"metadata": {"name": "podlikes.example.com"}, "spec": {
        "group": "example.com", "scope": "Cluster", "names": {"plural": "podlikes", "kind": "PodLike"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    CLUSTER.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd)?;
    let rule = json!({"apiGroups": ["example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["podlikes"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": route["matchConditions"],
        "validations": [{"expression": "false", "message": "it is routed"}],
    });
    let binding = json!({"policyName": "route", "validationActions": ["Deny"]});
    for (plural, spec) in [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)] {
        let object = json!({"metadata": {"name": "route"}, "spec": spec});
        CLUSTER.create(&format!("/apis/admissionregistration.k8s.io/v1/{plural}"), &object)?;
    }
    let outcome = |labels: Value, fields: &Value| {
        let spec = with(asking(GPU, "1"), fields.clone());
        let pod = json!({"apiVersion": "example.com/v1", "kind": "PodLike", "metadata": {"name": "p", "labels": labels}, "spec": spec});
        match CLUSTER.create("/apis/example.com/v1/podlikes?dryRun=All", &pod).map_err(|error| format!("{error:#}")) {
            Ok(_) => "stays".to_owned(),
            Err(error) if error.contains("it is routed") => "routed".to_owned(),
            Err(error) => error,
        }
    };
    CLUSTER.wait_until("a pod with a GPU to be routed", || Ok(outcome(json!({}), &json!({})) == "routed"))?;
    for group in
        [json!({"schedulingGroup": {"podGroupName": "g"}}), json!({"workloadRef": {"name": "w", "podGroup": "g"}})]
    {
        assert_eq!(outcome(json!({}), &group), "stays", "{group}");
        assert_eq!(outcome(json!({"kueue.x-k8s.io/podset": "main"}), &group), "routed", "{group}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the programs of Kubernetes 1.36 on PATH"]
fn on_1_36_dra_resources_and_pod_groups_are_scheduled_through_berth() -> Result<()> {
    let flags = [
        "--feature-gates=GenericWorkload=true,GangScheduling=true",
        "--runtime-config=scheduling.k8s.io/v1alpha2=true",
    ];
    let stack = Stack::start_on(harness::control_plane_with(&flags)?, "")?;
    let fixture = ClusterFixture::on(stack, "newer", [NodeSpec::small("newer-1")])?;
    list_no_gpus(&fixture.nodes[0])?;
    let class = json!({"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": GPU}});
    fixture.create("/apis/resource.k8s.io/v1/deviceclasses", &class)?;
    let slice = json!({"metadata": {"name": "gpus"}, "spec": {
        "driver": "gpu.example.com", "nodeName": "newer-1", "devices": [{"name": "a"}, {"name": "b"}],
        "pool": {"name": "newer-1", "generation": 1, "resourceSliceCount": 1},
    }});
    fixture.create("/apis/resource.k8s.io/v1/resourceslices", &slice)?;
    for (name, resource) in [("by-name", GPU), ("by-class", BY_CLASS)] {
        let path = objects::pod_path(&fixture.submit(name, asking(resource, "100m"))?);
        let status = fixture.wait_for(&format!("the kubelet to admit {name}"), || {
            let status = fixture.get(&path)?["status"].take();
            Ok((status["phase"] == "Failed" || !items(&status["containerStatuses"]).is_empty()).then_some(status))
        })?;
        assert!(status["phase"] == "Pending" && status["extendedResourceClaimStatus"].is_object(), "{status}");
    }
    let direct = fixture.nodes[0].create_pod("newer", objects::pod("direct", asking(GPU, "100m")));
    assert!(format!("{:#}", direct.unwrap_err()).contains("only a scheduler allocates"));

    // More pinning pods than the extender otherwise passes to one node at a time.
    let group = json!({"metadata": {"name": "all"}, "spec": {"schedulingPolicy": {"gang": {"minCount": 14}}}});
    fixture.create("/apis/scheduling.k8s.io/v1alpha2/namespaces/newer/podgroups", &group)?;
    let member = json!({"containers": [cpus("app", "1")], "schedulingGroup": {"podGroupName": "all"}});
    for number in 0..14 {
        fixture.submit(&format!("member-{number}"), member.clone())?;
    }
    fixture.wait_until("the whole group to run", || Ok(fixture.in_phase("Running")?.len() == 14))?;
    assert_eq!(metric(fixture.berth(), "berth_predictions_total", "wrong")?, 0.0);
    Ok(())
}

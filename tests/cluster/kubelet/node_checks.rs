//! `check_node` gives the real kubelet's reason.

use super::CLUSTER;
use crate::harness::*;
use berth::kubelet::check_node;
use berth::model::node::{NodeFacts, NodeUsage};
use berth::model::pod::PodFacts;
use serde::Deserialize;

#[test]
fn checks_beyond_the_managers_go_as_predicted() -> Result<()> {
    let settings = json!({"maxPods": 3, "registerWithTaints": [{"key": "drain", "effect": "NoExecute"}]});
    let node = CLUSTER.start_node(NodeSpec::new("checks", Machine::small()).settings(settings))?;
    let (facts, mut used) = (NodeFacts::parse(&Deserialize::deserialize(node.object()?)?)?, NodeUsage::default());

    let requesting = |limits| json!({"spec": {"containers": [objects::container("app", limits)]}});
    let listening = |ip| json!({"spec": {"containers": [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 80, "hostIP": ip}]}]}});
    let cases = [
        (json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}), "PodOSSelectorNodeLabelDoesNotMatch"),
        (json!({"spec": {"os": {"name": "windows"}}}), "PodOSNotSupported"),
        (
            json!({"spec": {"securityContext": {"supplementalGroupsPolicy": "Strict"}}}),
            "SupplementalGroupsPolicyNotSupported",
        ),
        (json!({"spec": {"nodeSelector": {"pool": "other"}}}), "NodeAffinity"),
        (json!({"spec": {"tolerations": null}}), "TaintToleration"),
        (requesting(json!({"cpu": "17", "memory": "1Ti"})), "OutOfcpu"),
        (requesting(json!({"memory": "1Ti", "hugepages-2Mi": "2Mi"})), "OutOfmemory"),
        (requesting(json!({"memory": "1Gi", "hugepages-2Mi": "2Mi"})), "OutOfhugepages-2Mi"),
        (requesting(json!({"ephemeral-storage": "1Gi"})), "OutOfephemeral-storage"),
        (requesting(json!({"cpu": "16", "example.com/licence": "1"})), ""),
        (requesting(json!({"cpu": "1m"})), "OutOfcpu"),
        (listening("10.0.0.1"), ""),
        (listening(""), "NodePorts"),
        (listening("10.0.0.2"), ""),
        (json!({}), "OutOfpods"),
    ];
    for (index, (patch, expected)) in cases.into_iter().enumerate() {
        let mut pod = json!({"spec": {"containers": [{"name": "app"}], "tolerations": [{"operator": "Exists"}]}});
        json_patch::merge(&mut pod, &patch);
        let mut complete = objects::pod(&format!("checks-{index}"), pod["spec"].take());
        complete["metadata"]["labels"] = pod["metadata"]["labels"].take();
        let stored = node.create_pod("default", complete)?;
        let os_label = stored["metadata"]["labels"]["kubernetes.io/os"].as_str();
        let pod = PodFacts::parse(&Deserialize::deserialize(&stored["spec"])?, os_label)?;

        let predicted = check_node(&facts, &used, &pod).err().and_then(|reason| reason.kubelet_reason());
        let actual = match node.await_verdict(&stored)? {
            KubeletVerdict::Admitted => String::new(),
            KubeletVerdict::Rejected { reason, .. } => reason,
        };
        assert_eq!([actual.as_str(), predicted.as_deref().unwrap_or("")], [expected; 2], "{patch}");
        if actual.is_empty() {
            used.add(&pod);
        }
    }
    Ok(())
}

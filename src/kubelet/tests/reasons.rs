use serde_json::json;

use super::*;
use crate::kubelet::check_node;
use crate::model::Resolvability::{self, Never, NotNow};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::PodFacts;

const TOPOLOGY: &str = "TopologyAffinityError";
const UNEXPECTED: &str = "UnexpectedAdmissionError";

#[track_caller]
fn check(reason: &KubeletReason, kubelet_reason: &str, resolvability: Resolvability, text: &str) {
    assert_eq!(reason.to_string(), text);
    assert_eq!((reason.kubelet_reason().unwrap().as_str(), reason.resolvability()), (kubelet_reason, resolvability));
}

#[test]
fn enough_cpus_in_total_but_not_on_one_numa_node() {
    let mut kubelet = Node::small().running(&[cpus(5), cpus(5)]);
    let text = "the pod needs 5 CPUs on one NUMA node, and 2 and 3 are free on NUMA nodes 0 and 1; wait for a pod there to end, or ask for less";
    check(&rejection(&kubelet, &cpus(5)), TOPOLOGY, NotNow, text);
    let text = "the pod needs 9 CPUs on one NUMA node, and even with no other pod 7 and 8 are free on NUMA nodes 0 and 1; ask for less, or use \
                a larger node";
    check(&rejection(&kubelet, &cpus(9)), TOPOLOGY, Never, text);

    kubelet.remove_pod(&"p1".into());
    assert_eq!(admitted(&kubelet, &cpus(5)).holdings().next().unwrap().1.cpus.to_string(), "8-12");
}

#[test]
fn an_init_container_ties_later_ones_to_its_numa_node() {
    let kubelet = Node::small().running(&[cpus(5)]);
    let tied = with_init(json!({"cpu": 1}), json!({"cpu": 6}));
    let text = "container \"app\" needs 6 CPUs on one NUMA node, and 2 and 8 are free on NUMA nodes 0 and 1, but init container \"setup\" gets \
                its CPUs on NUMA node 0, and the kubelet ties later containers to that; give the init container a \
                fractional CPU request such as 500m, or the same requests as the rest of the pod";
    check(&rejection(&kubelet, &tied), TOPOLOGY, NotNow, text);

    admitted(&kubelet, &with_init(json!({"cpu": "500m"}), json!({"cpu": 6})));
    admitted(&Node::small().with(json!({"settings": {"topologyScope": "pod"}})).running(&[cpus(5)]), &tied);
}

#[test]
fn a_pod_that_only_a_fuller_node_takes_is_not_hopeless() {
    let tied = with_init(json!({"cpu": 1}), json!({"cpu": 8}));
    assert_eq!(rejection(&Node::small().running(&[]), &tied).resolvability(), NotNow);
    admitted(&Node::small().running(&[cpus(7)]), &tied);
}

#[test]
fn a_memory_group_names_its_pods_to_their_own_namespace() {
    let (small, large) = (pod(json!({"memory": "2Gi"})), pod(json!({"memory": "20Gi"})));
    let node = Node::new("restricted", 2, 8, 1).memory(16);
    let block = json!({"type": "memory", "bytes": 2u64 << 30, "numa": [0]});
    let held =
        json!({"namespace": "lab", "name": "a", "state": "Admitted", "containers": {"app": {"memory": [block]}}});
    let reason = rejection(&node.clone().with(json!({"pods": {"u": held}})).running(&[]), &large);
    let text = |held| {
        format!(
            "the pod needs 20Gi of memory on 2 NUMA nodes, but a NUMA node serves one memory group at a time, and the \
             group of NUMA node 0 is held by {held}; wait for the holders to end"
        )
    };
    check(&reason.redacted_for("lab"), UNEXPECTED, NotNow, &text("pod lab/a"));
    check(&reason.redacted_for("other"), UNEXPECTED, NotNow, &text("another pod"));

    let mut kubelet = node.running(&[large]);
    let reason = rejection(&kubelet, &small);
    assert_eq!((reason.code(), reason.kubelet_reason().unwrap().as_str()), ("MemoryGroupInUse", TOPOLOGY));
    kubelet.remove_pod(&"p0".into());
    admitted(&kubelet, &small);
}

#[test]
fn whole_cores_only() {
    let kubelet = Node::new("none", 2, 4, 2).cpu_option("full-pcpus-only").running(&[]);
    let text =
        "the pod asks for 3 CPUs, and the node hands out only whole cores of 2 CPUs (full-pcpus-only); ask for 2 or 4";
    check(&rejection(&kubelet, &cpus(3)), "SMTAlignmentError", Never, text);
    let burstable = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": 3}}}]});
    for control in [cpus(4), pod(json!({"cpu": "2500m"})), burstable] {
        admitted(&kubelet, &control);
    }
}

#[test]
fn restricted_wants_one_span_for_all_resources() {
    let kubelet = Node::new("restricted", 2, 8, 1).gpus(&[2, 2]).running(&[]);
    let text = "the pod needs 2 NUMA nodes for 10 CPUs but one NUMA node for 1 example.com/gpu, and the restricted policy \
                wants the same number for both; change one of the two requests to match";
    check(&rejection(&kubelet, &pod(json!({"cpu": 10, GPU: 1}))), TOPOLOGY, Never, text);
    assert_eq!(admitted(&kubelet, &pod(json!({"cpu": 10, GPU: 3}))).numa_nodes().to_string(), "0,1");
}

#[test]
fn resources_that_are_free_on_different_numa_nodes() {
    let kubelet = Node::small().gpus(&[1, 1]).running(&[pod(json!({GPU: 1})), cpus(8)]);
    let text = "the pod needs 2 CPUs and 1 example.com/gpu on one NUMA node, and that is not free together (on NUMA nodes 0 and 1, \
                cpu: 7 and 0; example.com/gpu: 0 and 1); wait for a pod there to end, or ask for less";
    check(&rejection(&kubelet, &pod(json!({"cpu": 2, GPU: 1}))), TOPOLOGY, NotNow, text);
}

#[test]
fn a_stopped_device_plugin_holds_up_only_its_own_pods_and_only_for_now() {
    let mut listed = Node::small().gpus(&[1, 1]);
    for device in listed.0.devices.values_mut().flat_map(|pool| &mut pool.devices) {
        device.healthy = false;
    }
    let text = "the pod names example.com/gpu, and the node has no healthy one; check its device plugin";
    for (node, kubelet_reason) in [(listed, TOPOLOGY), (Node::small().gpus(&[]), UNEXPECTED)] {
        check(&rejection(&node.running(&[]), &pod(json!({GPU: 1}))), kubelet_reason, NotNow, text);
        admitted(&node.running(&[]), &cpus(2));
    }
}

#[test]
fn requests_that_no_state_of_the_node_can_meet() {
    let kubelet = Node::new("best-effort", 2, 8, 1).memory(16).gpus(&[1, 1]).running(&[cpus(1)]);
    let cases = [
        (json!({"memory": "1.1Gi"}), "FractionalBytes"),
        (json!({"hugepages-16Gi": "16Gi"}), "NodeFull"),
        (json!({"cpu": "1000E"}), "NodeFull"),
        (json!({"memory": "1000E"}), "NodeFull"),
        (json!({GPU: "1000E"}), "NodeFull"),
    ];
    for (limits, code) in cases {
        let reason = rejection(&kubelet, &pod(limits));
        assert_eq!((reason.code(), reason.resolvability()), (code, Never), "{reason}");
    }
}

#[test]
fn node_totals_give_their_numbers() {
    let facts = |limits| PodFacts::parse(&serde_json::from_value(pod(limits)).unwrap(), None).unwrap();
    let allocatable = facts(json!({"cpu": 4, "memory": "8Gi", "pods": 2, GPU: 0})).shape.total;
    let (node, mut used) = (NodeFacts { allocatable, ..NodeFacts::default() }, NodeUsage::default());
    used.add(&facts(json!({"cpu": "2500m"})));
    let rejection_for = |used: &NodeUsage, limits| check_node(&node, used, &facts(limits)).unwrap_err();

    let text = "the pod needs 2 CPUs, and the node has 1500m of 4 left; wait for a pod there to end, or ask for less";
    check(&rejection_for(&used, json!({"cpu": 2})), "OutOfcpu", NotNow, text);
    let text = "the pod needs 9Gi of memory, and the node has only 8Gi; ask for less, or use a larger node";
    check(&rejection_for(&used, json!({"memory": "9Gi"})), "OutOfmemory", Never, text);
    assert_eq!(rejection_for(&used, json!({GPU: 1})).resolvability(), NotNow);
    assert_eq!(check_node(&node, &used, &facts(json!({"cpu": "1500m", "example.com/licence": 1}))), Ok(()));
    used.add(&facts(json!({})));
    check(
        &rejection_for(&used, json!({})),
        "OutOfpods",
        NotNow,
        "the node is at its limit of 2 pods; wait for one to end",
    );
}

#[test]
fn a_sysctl_is_refused_only_where_the_kubelet_is_known_to_forbid_it() {
    let spec =
        json!({"containers": [{"name": "app"}], "securityContext": {"sysctls": [{"name": "net.core.somaxconn"}]}});
    let allowing = |list: Value| Node::small().with(json!({"settings": {"allowedUnsafeSysctls": list}})).running(&[]);
    let text = "the kubelet forbids the sysctl \"net.core.somaxconn\"; drop it, or add it to the kubelet's \
                allowedUnsafeSysctls";
    check(&rejection(&allowing(json!([])), &spec), "SysctlForbidden", Never, text);
    admitted(&allowing(json!(["net.core.*"])), &spec);
    admitted(&allowing(Value::Null), &spec);
}

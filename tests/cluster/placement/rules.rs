//! Each rule of the extender and the binding webhook, with the test in the scheduler's place.

use std::sync::LazyLock;

use super::fixture::{Stack, create_queue};
use crate::harness::{self, *};

/// No controller manager and no scheduler, so pods stay as the tests make them.
fn stack() -> &'static Stack {
    static STACK: LazyLock<Stack> = LazyLock::new(|| {
        let cluster = harness::control_plane().unwrap();
        Stack { berth: cluster.start_berth("berth: {bindDeadlineSeconds: 2}").unwrap(), cluster }
    });
    &STACK
}

/// The filter's refusal for each node, which must be the same in both wire forms.
fn filter(pod: &Value, nodes: &[&str]) -> Result<Vec<Option<String>>> {
    let Stack { cluster, berth } = stack();
    let objects = nodes.iter().map(|name| cluster.get(&objects::node(name))).collect::<Result<Vec<_>>>()?;
    let by_name = berth.api.create("/extender/filter", &json!({"Pod": pod, "Nodes": null, "NodeNames": nodes}))?;
    let whole =
        berth.api.create("/extender/filter", &json!({"Pod": pod, "Nodes": {"items": objects}, "NodeNames": null}))?;
    let refusals = |answer: &Value| -> Vec<_> {
        nodes.iter().map(|node| answer["FailedAndUnresolvableNodes"][node].as_str().map(str::to_owned)).collect()
    };
    let passing = |answer| -> Vec<_> {
        objects.iter().zip(refusals(answer)).filter(|it| it.1.is_none()).map(|it| it.0).collect()
    };
    assert_eq!(whole["Nodes"]["items"], json!(passing(&whole)));
    assert_eq!(by_name["NodeNames"], json!(passing(&by_name).into_iter().map(name_of).collect::<Vec<_>>()));
    Ok(if refusals(&whole) == refusals(&by_name) { refusals(&whole) } else { Vec::new() })
}

/// berth's watches lag behind the test's writes, so this waits for the answer.
fn filter_gives(pod: &Value, expected: &[(&str, Option<&str>)]) -> Result<()> {
    let nodes: Vec<_> = expected.iter().map(|(node, _)| *node).collect();
    let wanted: Vec<_> = expected.iter().map(|(_, why)| why.map(|why| format!("refused by berth: {why}"))).collect();
    let waited = stack().cluster.wait_until(&format!("{wanted:?}"), || Ok(filter(pod, &nodes)? == wanted));
    waited.with_context(|| format!("the filter says {:?}", filter(pod, &nodes)))
}

fn bind(pod: &Value, node: &str) -> Result<Value> {
    stack().cluster.create(&format!("{}/binding", objects::pod_path(pod)), &objects::binding(name_of(pod), node))
}

fn refusal(outcome: Result<Value>) -> String {
    format!("{:#}", outcome.expect_err("the gate allowed it"))
}

/// A namespace with a queue, and a Node without a kubelet for each set of labels.
fn set_up(name: &str, quota: u32, flavor: Value, nodes: &[(&str, Value)]) -> Result<()> {
    let cluster = &stack().cluster;
    cluster.create("/api/v1/namespaces", &objects::namespace(name))?;
    for (node, labels) in nodes {
        cluster.create("/api/v1/nodes", &json!({"metadata": {"name": node, "labels": labels}}))?;
    }
    create_queue(cluster, name, quota, flavor)
}

/// Creates a queued Job of one 1-CPU pod, and returns a way to make pods that it owns.
fn pods_of_job(namespace: &'static str) -> Result<impl Fn(&str) -> Result<Value>> {
    let job =
        stack().cluster.create(&objects::jobs(namespace), &objects::job("job", "main", objects::guaranteed(1)))?;
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": job["metadata"]["uid"], "controller": true});
    Ok(move |name: &str| {
        let pod = with(objects::guaranteed_pod(name, 1), json!({"metadata": {"ownerReferences": [owner]}}));
        stack().cluster.create(&objects::pods(namespace), &pod)
    })
}

#[test]
fn a_queued_pod_goes_nowhere_beyond_what_is_admitted() -> Result<()> {
    set_up("quota", 0, json!({}), &[("quota", json!({}))])?;
    let pod_of_job = pods_of_job("quota")?;
    let (first, second) = (pod_of_job("first")?, pod_of_job("second")?);
    filter_gives(&first, &[("quota", Some("the pod's Workload is not admitted"))])?;
    assert!(refusal(bind(&first, "quota")).contains("admitted"));

    let quota =
        json!([{"op": "replace", "path": "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota", "value": 1}]);
    stack().cluster.patch("/apis/kueue.x-k8s.io/v1beta2/clusterqueues/quota", &quota)?;
    filter_gives(&first, &[("quota", None)])?;
    bind(&first, "quota")?;
    filter_gives(&second, &[("quota", Some("the pod is beyond its Workload's admitted count"))])?;
    assert!(refusal(bind(&second, "quota")).contains("holds quota for 1 pod"));
    Ok(())
}

#[test]
fn a_queued_pod_keeps_to_the_labels_and_taints_of_its_flavor() -> Result<()> {
    let nodes = [("flavor-gpu", json!({"pool": "gpu"})), ("flavor-cpu", json!({"pool": "cpu"}))];
    set_up("flavor", 1, json!({"nodeLabels": {"pool": "gpu"}}), &nodes)?;
    let pod = pods_of_job("flavor")?("pod")?;
    filter_gives(&pod, &[("flavor-gpu", None), ("flavor-cpu", Some("the node is not of the assigned flavor"))])?;
    assert!(refusal(bind(&pod, "flavor-cpu")).contains("for nodes labelled pool=gpu"));

    let tainted = json!({"spec": {"nodeTaints": [{"key": "spot", "value": "true", "effect": "NoSchedule"}]}});
    stack().cluster.patch("/apis/kueue.x-k8s.io/v1beta2/resourceflavors/flavor", &tainted)?;
    filter_gives(&pod, &[("flavor-gpu", Some("the pod does not tolerate the assigned flavor"))])?;
    assert!(refusal(bind(&pod, "flavor-gpu")).contains("spot=true:NoSchedule"));
    let toleration =
        json!([{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "spot", "operator": "Exists"}}]);
    filter_gives(&stack().cluster.patch(&objects::pod_path(&pod), &toleration)?, &[("flavor-gpu", None)])
}

#[test]
fn no_way_onto_a_node_gets_round_its_numa_fit() -> Result<()> {
    let cluster = &stack().cluster;
    set_up("numa", 0, json!({}), &[("numa-ordinary", json!({}))])?;
    let node = cluster.start_node(NodeSpec::small("numa"))?;
    let _agent = node.start_agent()?;
    let create = |name, cpus| cluster.create(&objects::pods("numa"), &objects::guaranteed_pod(name, cpus));
    let large = create("large", 9)?;
    cluster
        .wait_until("a refusal", || Ok(matches!(&filter(&large, &["numa", "numa-ordinary"])?[..], [Some(_), None])))?;
    let ways = [
        bind(&large, "numa"),
        cluster.create("/api/v1/namespaces/numa/bindings", &objects::binding("large", "numa")),
        node.create_pod("numa", objects::guaranteed_pod("direct", 9)),
    ];
    for message in ways.map(refusal) {
        assert!(message.contains("cannot go to node numa: the pod needs 9 CPUs on one NUMA node"), "{message}");
    }

    // Neither a dry run nor a Binding that fails after the binding webhook keeps its reservation for good.
    let (failing, fitting) = (create("failing", 8)?, create("fitting", 8)?);
    let binding = objects::binding("failing", "numa");
    cluster.create(&format!("{}/binding?dryRun=All", objects::pod_path(&failing)), &binding)?;
    let stale = with(binding, json!({"metadata": {"resourceVersion": "1"}}));
    let conflict = refusal(cluster.create(&format!("{}/binding", objects::pod_path(&failing)), &stale));
    assert!(conflict.contains("409"), "{conflict}");
    cluster.wait_for("the reservation to end", || Ok(bind(&fitting, "numa").ok()))?;
    assert_eq!(node.await_verdict(&fitting)?, KubeletVerdict::Admitted);

    let direct = node.create_pod("numa", objects::guaranteed_pod("direct", 7))?;
    cluster.wait_until("the annotation", || {
        Ok(cluster.get(&objects::pod_path(&direct))?["metadata"]["annotations"]["berth.dev/numa-nodes"] == "0")
    })
}

#[test]
fn an_unreadable_report_closes_only_its_own_node() -> Result<()> {
    let Stack { cluster, berth } = stack();
    set_up("unreadable", 0, json!({}), &[("unreadable", json!({})), ("unreadable-not", json!({}))])?;
    let report = json!({"apiVersion": "berth.dev/v1", "kind": "NodeReport", "metadata": {"name": "unreadable"}});
    cluster.create("/apis/berth.dev/v1/nodereports", &with(report, json!({"spec": {"reservedCpus": "seven"}})))?;
    let pod = cluster.create(&objects::pods("unreadable"), &objects::guaranteed_pod("pod", 1))?;
    filter_gives(&pod, &[("unreadable", Some("the node's agent reports a problem")), ("unreadable-not", None)])?;
    assert!(refusal(bind(&pod, "unreadable")).contains("spec.reservedCpus"));
    assert!(berth.log_text().contains("cannot read a stored object"));
    Ok(())
}

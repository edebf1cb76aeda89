//! The agent, on real kubelets.

mod pods;
mod publishing;
mod restarts;
mod settings;

use std::sync::LazyLock;

use crate::harness::{self, *};

const GPU: &str = "example.com/gpu";

/// All that an agent may do in these tests.
const RBAC: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: agent}
rules:
- {apiGroups: [''], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [nodereports], verbs: [get, list, watch, create, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agent}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: agents}]
";

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let cluster = harness::control_plane().unwrap();
    install_node_reports(&cluster).unwrap();
    cluster.apply(RBAC).unwrap();
    cluster
});

fn start(spec: NodeSpec) -> Result<(Node, Agent)> {
    let node = CLUSTER.start_node(spec)?;
    let agent = node.prepare_agent();
    agent.set_kubeconfig(CLUSTER.kubeconfig_for_user(node.name(), &["agents"])?);
    agent.start()?;
    await_problems(&agent, &[])?;
    Ok((node, agent))
}

/// Waits until the report's spec passes the check, and returns it.
fn await_report(agent: &Agent, what: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
    let mut last = Value::Null;
    let passed = CLUSTER.wait_until(what, || {
        last = agent.report().map(|mut report| report["spec"].take()).unwrap_or_default();
        Ok(!last.is_null() && check(&last))
    });
    passed.with_context(|| format!("the report is {last}")).map(|()| last)
}

fn await_problems(agent: &Agent, reasons: &[&str]) -> Result<Value> {
    await_report(agent, &format!("the problems {reasons:?}"), |report| {
        report["problems"].as_array().into_iter().flatten().map(|problem| &problem["reason"]).eq(reasons)
    })
}

/// Runs a pod, and returns it with the first report seen that calls it admitted.
fn admit(node: &Node, agent: &Agent, pod: Value) -> Result<(Value, Value)> {
    let pod = node.create_pod("default", pod)?;
    let report = await_report(agent, "an admitted pod", |report| entry(report, &pod)["state"] == "Admitted")?;
    Ok((pod, report))
}

fn entry<'a>(report: &'a Value, pod: &Value) -> &'a Value {
    &report["pods"][pod["metadata"]["uid"].as_str().unwrap()]
}

fn await_release(agent: &Agent, pod: &Value) -> Result<Value> {
    await_report(agent, "an ended pod", |report| entry(report, pod).is_null() || entry(report, pod)["state"] == "Ended")
}

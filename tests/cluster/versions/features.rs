//! DRA-backed extended resources and declared features: the gate allows just the pods that the kubelet admits.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth::analysis::{ResourceKind, slim};
use berth::api::config::Config;
use berth::api::json::{items, text};
use berth::model::pod_info::PodInfo;
use berth::placement::{BindDecision, BindPod, BindRequest, NodeObject, PlacementCore, PlacementSettings};
use flate2::read::GzDecoder;
use serde::Deserialize;

use super::*;

/// A resource that a DeviceClass stands for, and that no Node lists.
const UNLISTED: &str = "example.com/fpga";

/// What the gate says to a case, in a cluster with a DeviceClass each for `GPU` and `UNLISTED`.
fn decision(case: &Value) -> Result<BindDecision> {
    let (mut core, now) = (PlacementCore::new(PlacementSettings::new(&Config::default())), Duration::from_secs(1000));
    let node = name_of(&case["node"]).into();
    core.set_node(&node, Some(NodeObject::of(&Deserialize::deserialize(&case["node"])?)?));
    core.set_report(&node, Some(Arc::new(Deserialize::deserialize(&case["report"])?)), now);
    core.set_heartbeat(&node, Some(now), now);
    for resource in [GPU, UNLISTED] {
        let class = serde_json::from_value(
            json!({"metadata": {"name": resource}, "spec": {"extendedResourceName": resource}}),
        )?;
        core.apply_dra(berth::dra::DraEvent::class(&class), now);
    }
    let pod = Arc::new(PodInfo::of(&Deserialize::deserialize(&case["pod"])?));
    let pod = if pod.node.is_some() { BindPod::New { pod, creator: "user".into() } } else { BindPod::Read(pod) };
    Ok(core.decide_binding(&BindRequest { pod, node, dry_run: false, observe_only: false }, now))
}

/// Returns how many of the cases the kubelet rejected.
fn compare(cases: &[Value]) -> Result<usize> {
    let mut faults = Vec::new();
    for case in cases {
        let (decision, rejection) = (decision(case)?, &case["rejection"]);
        if matches!(decision, BindDecision::Allow(_)) != rejection.is_null() {
            faults
                .push(format!("{}: the kubelet's rejection was {rejection}, but {decision:?}", name_of(&case["pod"])));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(cases.iter().filter(|case| !case["rejection"].is_null()).count())
}

fn start_nodes() -> Result<Vec<Node>> {
    let gated = |spec: NodeSpec, is_on: bool| {
        let mut gates = json!({"DRAExtendedResource": is_on});
        if has_declared_features() {
            gates = with(gates, json!({"NodeDeclaredFeatures": true, RESTART_ALL: is_on}));
        }
        spec.settings(json!({"featureGates": gates}))
    };
    let with_gpus = || Machine::builder().sockets(2).cores_per_numa(8).devices(GPU, &[1, 1]).build();
    CLUSTER.start_nodes([
        gated(NodeSpec::small("gates-on"), true),
        gated(NodeSpec::small("gates-off"), false),
        gated(NodeSpec::small("stopped-plugin").machine(with_gpus()), true),
        gated(NodeSpec::new("stopped-plugin-no-policy", with_gpus()), true),
    ])
}

/// Each pod's name, its spec, and the resource for which it gets a claim, if it is bound as a scheduler would.
fn pods() -> Vec<(String, Value, Option<&'static str>)> {
    let mut pods = Vec::new();
    for (name, resource) in [("zero", GPU), ("unlisted", UNLISTED), ("class", BY_CLASS)] {
        pods.push((format!("{name}-claimed"), asking(resource, "100m"), Some(resource)));
        pods.push((format!("{name}-direct"), asking(resource, "100m"), None));
    }
    // Too wide to be pinned on one NUMA node.
    pods.push(("empty-resources".into(), with(asking(UNLISTED, "9"), json!({"resources": {}})), None));
    if has_declared_features() {
        let rule = json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}});
        let container = json!({"name": "app", "restartPolicy": "Never", "restartPolicyRules": [rule]});
        pods.push(("restart-all".into(), json!({"containers": [container]}), None));
        let host_network = json!({"containers": [{"name": "app"}], "hostNetwork": true, "hostUsers": false});
        pods.push(("host-network".into(), host_network, None));
    }
    pods
}

/// Returns the pod as the gate would have seen it.
fn place(node: &Node, pod: Value, claimed: Option<&str>) -> Result<Value> {
    let Some(resource) = claimed else { return node.create_pod("default", pod) };
    let path = objects::pod_path(&CLUSTER.create(&objects::pods("default"), &pod)?);
    let mapping = json!({"containerName": "app", "resourceName": resource, "requestName": "request"});
    let status = json!({"extendedResourceClaimStatus": {"resourceClaimName": "claim", "requestMappings": [mapping]}});
    let stored = CLUSTER.patch(&format!("{path}/status"), &json!({"status": status}))?;
    CLUSTER.create(&format!("{path}/binding"), &objects::binding(name_of(&pod), node.name()))?;
    Ok(stored)
}

/// With no DRA driver, an admitted pod's containers never start, but they get a status.
fn await_rejection(pod: &Value) -> Result<Value> {
    CLUSTER.wait_for(&format!("a verdict on {}", name_of(pod)), || {
        let status = CLUSTER.get(&objects::pod_path(pod))?["status"].take();
        let is_rejected = status["phase"] == "Failed" && text(&status["message"]).starts_with("Pod was rejected");
        let is_admitted = !items(&status["containerStatuses"]).is_empty();
        Ok(if is_rejected { Some(status["reason"].clone()) } else { is_admitted.then_some(Value::Null) })
    })
}

#[test]
fn the_gate_agrees_with_this_kubelet() -> Result<()> {
    harness::install_node_reports(&CLUSTER)?;
    let (nodes, mut cases) = (start_nodes()?, Vec::new());
    let agents = nodes.iter().map(Node::start_agent).collect::<Result<Vec<_>>>()?;
    for node in &nodes {
        if node.machine().devices.is_empty() { list_no_gpus(node)? } else { node.stop_plugin(GPU)? }
    }
    for (node, agent) in nodes.iter().zip(&agents) {
        await_no_gpus(node)?;
        let report = CLUSTER.wait_for("a report without a healthy GPU", || {
            let report = agent.report()?["spec"].take();
            let is_stopped = items(&report["devices"][GPU]["devices"]).iter().all(|device| device["healthy"] != true);
            Ok((is_stopped && items(&report["problems"]).is_empty()).then_some(report))
        })?;
        let object = slim(ResourceKind::Node, node.object()?).value();
        for (name, spec, claimed) in pods() {
            let pod = place(node, objects::pod(&format!("{}.{name}", node.name()), spec), claimed)?;
            cases.push(json!({"node": object, "report": report, "pod": slim(ResourceKind::Pod, pod).value()}));
        }
    }
    for case in &mut cases {
        case["rejection"] = await_rejection(&case["pod"])?;
    }
    let lines: Vec<_> = cases.iter().map(|case| format!("{case}\n")).collect();
    std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("kubelet-features.jsonl"), lines.concat())?;
    let rejected = compare(&cases)?;
    assert!(rejected >= 8 && cases.len() - rejected >= 8, "{rejected} of {} were rejected", cases.len());
    Ok(())
}

#[test]
fn the_gate_agrees_with_a_recording_of_kubelet_1_36() -> Result<()> {
    let recording = include_bytes!("../../data/kubelet-features/1.36.3.jsonl.gz");
    let lines = BufReader::new(GzDecoder::new(&recording[..])).lines();
    let cases = lines.map(|line| Ok(serde_json::from_str(&line?)?)).collect::<Result<Vec<Value>>>()?;
    assert_eq!((cases.len(), compare(&cases)?), (36, 16));
    Ok(())
}

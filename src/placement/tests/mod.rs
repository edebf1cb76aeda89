//! The placement core, given its events by hand. Whether the kubelet model is right is for real kubelets to say.

mod alignment;
mod audit;
mod batch;
mod charges;
mod gangs;
mod handover;
mod in_flight;
mod interleavings;
mod node_classes;
mod ordinary;
mod preemption;
mod quota;
mod reports;
mod unschedulable;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{NodeObject, *};
use crate::api::config::Config;
use crate::api::node_report::Report;
use crate::model::{NamespacedName, ObjectId, Uid};

/// A placement core, with a clock and the reports that it was last given.
struct PlacementFixture {
    core: PlacementCore,
    now: MonotonicTime,
    reports: BTreeMap<String, Value>,
}

/// Two NUMA nodes with 7 and 8 free CPUs, under `single-numa-node`.
fn small_report(node: &str) -> Value {
    let numa_node = |id: u32| {
        let cores: Vec<_> = (id * 8..id * 8 + 8).map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect();
        json!({"id": id, "distances": if id == 0 { [10, 20] } else { [20, 10] }, "cores": cores})
    };
    json!({
        "nodeUid": node,
        "bootId": "first",
        "kubeletVersion": "v1.34.3",
        "settings": {
            "topologyPolicy": "single-numa-node", "topologyScope": "container",
            "cpuPolicy": "static", "memoryPolicy": "None",
        },
        "numaNodes": [numa_node(0), numa_node(1)],
        "reservedCpus": "0",
    })
}

fn node(name: &str) -> Value {
    let allocatable = json!({"cpu": "15", "memory": "99Gi", "pods": "110"});
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let status = json!({"allocatable": allocatable, "nodeInfo": {"bootID": "first"}, "conditions": ready});
    let labels = json!({"kubernetes.io/hostname": name, "rack": &name[..1]});
    json!({"metadata": {"name": name, "uid": name, "labels": labels}, "status": status})
}

fn container(name: &str, cpus: impl ToString) -> Value {
    json!({"name": name, "resources": {"limits": {"cpu": cpus.to_string(), "memory": "1Gi"}}})
}

/// A Guaranteed pod, whose UID is its name.
fn pod(name: &str, cpus: impl ToString) -> Value {
    json!({
        "metadata": {"namespace": "team", "name": name, "uid": name},
        "spec": {"containers": [container("app", cpus)]},
        "status": {"qosClass": "Guaranteed"},
    })
}

fn with(mut object: Value, fields: Value) -> Value {
    json_patch::merge(&mut object, &fields);
    object
}

fn on(node: &str, pod: &Value) -> Value {
    with(pod.clone(), json!({"spec": {"nodeName": node}}))
}

fn parse(pod: &Value) -> PodInfo {
    PodInfo::of(&serde_json::from_value(pod.clone()).unwrap())
}

fn candidates(nodes: &[&str]) -> Vec<CandidateNode> {
    nodes.iter().map(|name| CandidateNode { name: (*name).into(), object: None }).collect()
}

fn binding(pod: &Value, node: &str) -> BindRequest {
    BindRequest { pod: BindPod::Existing(parse(pod).id), node: node.into(), dry_run: false, observe_only: false }
}

impl PlacementFixture {
    fn new(nodes: &[&str]) -> Self {
        Self::configured(nodes, |_| ())
    }

    fn configured(nodes: &[&str], configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.berth.report_timeout = Duration::from_secs(3600);
        configure(&mut config);
        let core = PlacementCore::new(PlacementSettings::new(&config));
        let mut fixture = Self { core, now: Duration::from_secs(100_000), reports: BTreeMap::new() };
        for name in nodes {
            fixture.set_node(&node(name));
            fixture.report(name, small_report(name));
            fixture.heartbeat(name);
        }
        fixture.poll();
        fixture
    }

    fn set_node(&mut self, node: &Value) {
        let update = NodeObject::of(&serde_json::from_value(node.clone()).unwrap()).unwrap();
        self.core.set_node(&update.facts.name.clone(), Some(update));
    }

    fn heartbeat(&mut self, node: &str) {
        self.core.set_heartbeat(&node.into(), Some(self.now), self.now);
    }

    /// Lays fields over the node's report.
    fn report(&mut self, node: &str, fields: Value) {
        let report = self.reports.entry(node.into()).or_default();
        json_patch::merge(report, &fields);
        let report: Report = serde_json::from_value(report.clone()).unwrap();
        self.core.set_report(&node.into(), Some(Arc::new(report)), self.now);
    }

    fn report_holding(&mut self, node: &str, pod: &str, cpus: &str) {
        self.report(node, json!({"pods": {pod: {"state": "Admitted", "containers": {"app": {"cpus": cpus}}}}}));
    }

    fn report_gone(&mut self, node: &str, pod: &str) {
        self.report(node, json!({"pods": {pod: null}}));
    }

    fn set_pod(&mut self, pod: &Value) -> Value {
        self.core.set_pod(parse(pod), self.now);
        pod.clone()
    }

    /// A pod that is bound, admitted and reported.
    fn run(&mut self, name: &str, node: &str, cpus: &str) -> Value {
        let count = cpus.parse::<crate::api::cpu_set::CpuSet>().unwrap().len();
        let started = with(on(node, &pod(name, count)), json!({"status": {"containerStatuses": [{"name": "app"}]}}));
        self.set_pod(&started);
        self.report_holding(node, name, cpus);
        started
    }

    /// The code of each node's refusal, or "ok".
    fn filter(&mut self, pod: &Value, nodes: &[&str]) -> Vec<&'static str> {
        let refusals = self.core.filter(&Arc::new(parse(pod)), &candidates(nodes), self.now);
        refusals.iter().map(|refusal| refusal.map_or("ok", |refusal| refusal.code)).collect()
    }

    fn bind(&mut self, pod: &Value, node: &str) -> String {
        self.decide(&binding(pod, node))
    }

    fn decide(&mut self, request: &BindRequest) -> String {
        match self.core.decide_binding(request, self.now) {
            BindDecision::Allow(None) => "allow".into(),
            BindDecision::Allow(Some(numa_nodes)) => format!("allow on {numa_nodes}"),
            BindDecision::Hold(reason) => format!("hold {}", reason.code()),
            BindDecision::Refuse(reason) => format!("refuse {}", reason.code()),
            BindDecision::ShadowAllow(reason) => format!("overlook {}", reason.code()),
        }
    }

    fn advance(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    fn poll(&mut self) -> Vec<PlacementAction> {
        self.core.poll(self.now)
    }

    fn activated(&mut self) -> Vec<String> {
        let name = |action| if let PlacementAction::Activate(pod) = action { Some(pod.name.to_string()) } else { None };
        self.poll().into_iter().filter_map(name).collect()
    }

    fn explanations(&mut self) -> Vec<String> {
        let message = |action| if let PlacementAction::Explain(_, message) = action { Some(message) } else { None };
        self.poll().into_iter().filter_map(message).collect()
    }

    fn findings(&mut self) -> Vec<AuditResult> {
        let finding = |action| if let PlacementAction::Audited { finding, .. } = action { Some(finding) } else { None };
        self.poll().into_iter().filter_map(finding).collect()
    }
}

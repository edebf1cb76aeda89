//! A stand-in for a kubelet and its agent, for machines where no kubelet can run.
//!
//! Its verdicts come from berth's own model, so no test of that model may use it. It pins only CPUs.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use super::objects::{self, EXIT_CODE, RUN_SECONDS, text};
use super::{Cluster, NodeSpec, runtime};
use crate::agent::publish::{ObservedReport, ReportPublisher};
use crate::agent::summary::free_capacity;
use crate::api::cpu_set::CpuSet;
use crate::api::meta::{ObjectId, annotation, label};
use crate::api::node::NodeView;
use crate::api::node_report::{Report, ReportedPod, ReportedPodState};
use crate::api::pod::PodView;
use crate::api::{DEFAULT_NAMESPACE, Name, Uid};
use crate::kubelet::scenario::Scenario;
use crate::kubelet::{AdmitResult, Kubelet, check_node};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::PodFacts;

const PERIOD: Duration = Duration::from_millis(200);

/// Runs until dropped.
pub(super) struct SimulatedNode {
    _stop: Sender<()>,
}

struct SimulatedKubelet {
    cluster: Cluster,
    node: NodeFacts,
    report: Report,
    running: BTreeMap<Uid, (PodFacts, Instant)>,
    publisher: Option<ReportPublisher>,
}

impl SimulatedNode {
    pub fn start(cluster: &Cluster, spec: &NodeSpec, with_report: bool) -> Result<Self> {
        let mut report = empty_report(spec, text(&cluster.get("/version")?["gitVersion"]))?;
        let node = NodeView::deserialize(&cluster.create("/api/v1/nodes", &node_object(spec, &report))?)?;
        report.node_uid = ObjectId::of(&node.metadata).uid;
        let mut simulation = SimulatedKubelet {
            cluster: cluster.clone(),
            node: NodeFacts::parse(&node)?,
            report,
            running: BTreeMap::new(),
            publisher: with_report.then(|| ReportPublisher::new(cluster.client(), &spec.name, DEFAULT_NAMESPACE)),
        };
        simulation.step()?;
        let (stop, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                // What failed is still to do at the next step.
                let _ = simulation.step();
            }
        });
        Ok(Self { _stop: stop })
    }
}

impl SimulatedKubelet {
    fn step(&mut self) -> Result<()> {
        let listed = self.cluster.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", self.node.name))?;
        let mut pods: Vec<_> = listed.iter().filter_map(|pod| Some((PodView::deserialize(pod).ok()?, pod))).collect();
        pods.sort_by_key(|(pod, _)| pod.metadata.creation_timestamp.clone());
        let is_live =
            |uid: &str| pods.iter().any(|(pod, _)| pod.metadata.uid.as_deref() == Some(uid) && !pod.is_terminal());
        self.running.retain(|uid, _| is_live(uid));
        self.report.pods.retain(|uid, _| is_live(uid));
        for (pod, object) in &pods {
            // One pod's trouble must not hold up the rest.
            let _ = self.advance(pod, &objects::pod_path(object));
        }
        self.report.free_summary = free_capacity(&self.report);
        let observed = ObservedReport { report: self.report.clone(), ..ObservedReport::default() };
        self.publisher.as_mut().map_or(Ok(()), |publisher| runtime().block_on(publisher.publish(observed)))
    }

    fn advance(&mut self, pod: &PodView, path: &str) -> Result<()> {
        let uid = ObjectId::of(&pod.metadata).uid;
        let deleted = pod.metadata.deletion_timestamp.is_some();
        let now = Time(jiff::Timestamp::now());
        let status = if pod.is_terminal() {
            return if deleted { self.cluster.force_delete(path).map(drop) } else { Ok(()) };
        } else if deleted {
            json!({"phase": "Failed"})
        } else if pod.status.start_time.is_none() {
            match if self.running.contains_key(&uid) { Ok(()) } else { self.admit(pod) } {
                Ok(()) => running_status(pod, json!(now)),
                Err((reason, why)) => {
                    json!({"phase": "Failed", "reason": reason, "message": format!("Pod was rejected: {why}"), "startTime": now})
                }
            }
        } else if let Some(phase) = self.running.get(&uid).and_then(|(_, since)| scripted_end(pod, since.elapsed())) {
            json!({"phase": phase, "containerStatuses": null, "conditions": null})
        } else {
            return Ok(());
        };
        self.cluster.patch(&format!("{path}/status"), &json!({"metadata": {"uid": uid}, "status": status})).map(drop)
    }

    /// The error is the kubelet's reason for the rejection, and berth's message.
    fn admit(&mut self, pod: &PodView) -> Result<(), (Name, String)> {
        let unexpected = || Name::new_static("UnexpectedAdmissionError");
        let facts = PodFacts::parse(&pod.spec, label(&pod.metadata, "kubernetes.io/os"));
        let facts = facts.map_err(|error| (unexpected(), error.to_string()))?;
        let mut used = NodeUsage::default();
        for (other, _) in self.running.values() {
            used.add(other);
        }
        let allocation = Kubelet::from_report(&self.report).and_then(|kubelet| match kubelet.predict(&facts.shape) {
            AdmitResult::Admit(allocation) => check_node(&self.node, &used, &facts).map(|()| allocation),
            AdmitResult::Reject(reason) | AdmitResult::Uncertain(reason) => Err(reason),
        });
        let allocation =
            allocation.map_err(|reason| (reason.kubelet_reason().unwrap_or_else(unexpected), reason.to_string()))?;
        let ObjectId { namespace, name, uid } = ObjectId::of(&pod.metadata);
        if pod.is_always_reported() {
            let containers = allocation.holdings().map(|(name, holding)| (name.clone(), holding)).collect();
            self.report
                .pods
                .insert(uid.clone(), ReportedPod { namespace, name, state: ReportedPodState::Admitted, containers });
        }
        self.running.insert(uid, (facts, Instant::now()));
        Ok(())
    }
}

fn running_status(pod: &PodView, now: Value) -> Value {
    let containers = pod.spec.containers.iter().map(|container| {
        let state = json!({"running": {"startedAt": now}});
        json!({"name": container.name, "ready": true, "restartCount": 0, "image": "", "imageID": "", "state": state})
    });
    let conditions =
        ["PodScheduled", "Ready"].map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    json!({"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": containers.collect::<Value>()})
}

/// The phase that the pod's annotations ask for after it has run this long.
fn scripted_end(pod: &PodView, elapsed: Duration) -> Option<&'static str> {
    let (seconds, code) = (annotation(&pod.metadata, RUN_SECONDS), annotation(&pod.metadata, EXIT_CODE));
    let seconds: f64 = seconds.or(code.map(|_| "0"))?.parse().ok()?;
    let phase = if code.is_none_or(|code| code == "0") { "Succeeded" } else { "Failed" };
    (elapsed.as_secs_f64() >= seconds).then_some(phase)
}

fn empty_report(spec: &NodeSpec, version: &str) -> Result<Report> {
    let reserved: CpuSet = text(&spec.settings["reservedSystemCPUs"]).parse()?;
    let cpus: Vec<u32> = spec.machine.cpus.iter().map(|cpu| cpu.id).filter(|cpu| !reserved.contains(*cpu)).collect();
    let scenario = json!({
        "kubelet_version": version,
        "machine": spec.machine,
        "kubelet": spec.settings,
        "allocatable": {"cpus": cpus},
        "node_allocatable": {},
        "steps": [],
    });
    Ok(Scenario::deserialize(&scenario)?.to_report()?)
}

fn node_object(spec: &NodeSpec, report: &Report) -> Value {
    let memory: u64 = spec.machine.numa_nodes.iter().map(|node| node.memory).sum();
    let amounts = |cpus: usize| json!({"cpu": cpus.to_string(), "memory": memory.to_string(), "pods": "110"});
    let labels = json!({"kubernetes.io/hostname": spec.name, "kubernetes.io/os": "linux", "sandbox.berth.dev/simulated": "true"});
    json!({
        "metadata": {"name": spec.name, "labels": labels},
        "status": {
            "capacity": amounts(spec.machine.cpus.len()),
            "allocatable": amounts(spec.machine.cpus.len().saturating_sub(report.reserved_cpus.len())),
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
            "nodeInfo": {"kubeletVersion": report.kubelet_version, "bootID": report.boot_id, "operatingSystem": "linux"},
        },
    })
}

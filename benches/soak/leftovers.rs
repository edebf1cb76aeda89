//! Asks the real kubelets about the pods that berth leaves waiting.

use std::time::{Duration, Instant};

use anyhow::Result;
use berth::model::Resources;
use berth::model::pod::PodShape;
use berth::sandbox::{Cluster, KubeletVerdict, Node, objects};
use serde_json::{Value, json};

/// Longer than a takeover and the scheduler's back-off together.
const TIMEOUT: Duration = Duration::from_secs(45);
/// Words in the binding webhook's messages that mark a refusal as transient.
const TRANSIENT: [&str; 5] = ["restarted without", "has yet to admit", "ending pod", "try again", "failed calling"];

#[derive(Debug, Default)]
pub struct Leftovers {
    /// Pods that waited at the end of a round, counted once for each round.
    waiting: usize,
    /// Pairs of such a pod and a node that fits it by totals, where the kubelet rejected a copy of the pod.
    kubelet_agreed: usize,
    /// Pairs where berth said that the kubelet's random choice decides, and the copy was lucky.
    lucky: usize,
    pub wrongly_waiting: Vec<String>,
    unsettled_since: Option<Instant>,
}

impl Leftovers {
    /// False while berth may still place one of the pods.
    pub fn check(&mut self, cluster: &Cluster, nodes: &[Node], pods: &[Value]) -> Result<bool> {
        let waiting: Vec<_> = pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null()).collect();
        let mut refused = Vec::new();
        for node in nodes {
            let free = free_in_total(node, pods)?;
            let policy = node.object()?["metadata"]["labels"]["policy"].take();
            let selects = |pod: &Value| [&Value::Null, &policy].contains(&&pod["spec"]["nodeSelector"]["policy"]);
            for pod in waiting.iter().filter(|pod| selects(pod)) {
                if total(pod)?.iter().any(|(resource, amount)| amount > free.get(resource)) {
                    continue;
                }
                match binding_refusal(cluster, pod, node)
                    .filter(|why| !TRANSIENT.iter().any(|words| why.contains(words)))
                {
                    Some(why) => refused.push((*pod, node, why)),
                    None if self.unsettled_since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT => {
                        return Ok(false);
                    }
                    None => {
                        self.wrongly_waiting.push(format!("{} is not bound to {}", objects::pod_path(pod), node.name()))
                    }
                }
            }
        }
        self.unsettled_since = None;
        self.waiting += waiting.len();
        for (pod, node, why) in refused {
            match try_copy(cluster, pod, node)? {
                KubeletVerdict::Rejected { .. } => self.kubelet_agreed += 1,
                KubeletVerdict::Admitted if why.contains("at random") => self.lucky += 1,
                KubeletVerdict::Admitted => self.wrongly_waiting.push(why),
            }
        }
        Ok(true)
    }
}

/// A dry run changes nothing, and in particular activates no pod.
fn binding_refusal(cluster: &Cluster, pod: &Value, node: &Node) -> Option<String> {
    let binding = objects::binding(pod["metadata"]["name"].as_str().unwrap_or_default(), node.name());
    let answer = cluster.create(&format!("{}/binding?dryRun=All", objects::pod_path(pod)), &binding);
    // A pod that was bound since it was listed is unknown to the binding webhook, which says to try again.
    answer.err().map(|error| format!("{error:#}"))
}

/// Asks the kubelet about a copy of the pod, in an exempt namespace.
fn try_copy(cluster: &Cluster, pod: &Value, node: &Node) -> Result<KubeletVerdict> {
    let spec = json!({"initContainers": pod["spec"]["initContainers"], "containers": pod["spec"]["containers"]});
    let copy = node.create_pod("kube-system", objects::pod("copy", spec))?;
    let verdict = node.await_verdict(&copy)?;
    match verdict {
        KubeletVerdict::Admitted => node.delete_pod(&copy)?,
        KubeletVerdict::Rejected { .. } => drop(cluster.force_delete(&objects::pod_path(&copy))?),
    }
    Ok(verdict)
}

fn total(pod: &Value) -> Result<Resources> {
    Ok(PodShape::parse(&serde_json::from_value(pod["spec"].clone())?)?.total)
}

fn free_in_total(node: &Node, pods: &[Value]) -> Result<Resources> {
    let mut free = Resources::parse(&serde_json::from_value(node.object()?["status"]["allocatable"].take())?)?;
    for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"] == node.name() && pod["status"]["phase"] == "Running") {
        free.subtract(&total(pod)?);
    }
    Ok(free)
}

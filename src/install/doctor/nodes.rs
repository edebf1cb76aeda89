//! Checks of the nodes: their agents, their kubelets' settings and their labels.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{CheckResults, some_of};
use crate::api::json::{items, text};
use crate::api::kueue;
use crate::api::node_report::{AGENT_LEASE_LABEL, REPORTED_ANNOTATION};
use crate::install::installed::{Installed, agent_pods, why_not_running};
use crate::k8s::dynamic_client::DynamicClient;

/// Twice what the server allows by default, as the clock here may differ from a node's.
const SILENT: SignedDuration = SignedDuration::from_secs(60);

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn by<'a>(objects: &'a [Value], pointer: &str) -> BTreeMap<&'a str, &'a Value> {
    objects.iter().filter_map(|object| Some((object.pointer(pointer)?.as_str()?, object))).collect()
}

async fn reports(client: &DynamicClient) -> Result<Vec<Value>> {
    client.list("berth.dev/v1", "NodeReport", "", "").await
}

pub(super) async fn agents(client: &DynamicClient, installed: &Installed) -> Result<CheckResults> {
    let namespace = &installed.namespace;
    let is_linux = |node: &Value| node["metadata"]["labels"]["kubernetes.io/os"] != "windows";
    let (nodes, reports) = (client.list_where("v1", "Node", "", "", is_linux).await?, reports(client).await?);
    let leases = client.list("coordination.k8s.io/v1", "Lease", namespace, AGENT_LEASE_LABEL).await?;
    let pods = agent_pods(client, namespace).await?;
    let (reports, leases, pods) =
        (by(&reports, "/metadata/name"), by(&leases, "/spec/holderIdentity"), by(&pods, "/spec/nodeName"));

    let (mut never, mut silent, mut troubled) = (Vec::new(), Vec::new(), BTreeMap::<_, (_, Vec<_>)>::new());
    for node in &nodes {
        let renewed = leases.get(name(node)).and_then(|lease| text(&lease["spec"]["renewTime"]).parse().ok());
        match reports.get(name(node)) {
            None if node["metadata"]["annotations"][REPORTED_ANNOTATION] != node["metadata"]["uid"] => {
                never.push(name(node))
            }
            Some(report) if renewed.is_some_and(|time| Timestamp::now().duration_since(time) < SILENT) => {
                for problem in items(&report["spec"]["problems"]) {
                    troubled
                        .entry(text(&problem["reason"]))
                        .or_insert((text(&problem["message"]), Vec::new()))
                        .1
                        .push(name(node));
                }
            }
            _ => silent.push(name(node)),
        }
    }
    let fix = |nodes: &[&str]| {
        let cause = nodes.iter().find_map(|node| why_not_running(pods.get(node)?));
        cause.map_or(
            "Start an agent there: check the DaemonSet's nodeSelector, and the log of its pod".into(),
            |cause| format!("See why {cause}"),
        )
    };
    let mut notes = CheckResults::default();
    if !never.is_empty() {
        notes.warn(
            format!(
                "no agent has reported for {}, so berth cannot tell what the kubelet would reject",
                some_of(&never)
            ),
            fix(&never),
        );
    }
    if !silent.is_empty() {
        notes.fail(
            format!("the agent is silent on {}, so no pod that might be pinned goes there", some_of(&silent)),
            fix(&silent),
        );
    }
    for (reason, (message, nodes)) in troubled {
        notes.fail(format!("{reason} on {}, so no pod that might be pinned goes there", some_of(&nodes)), message);
    }
    notes.otherwise(format!("{} of {0} nodes report", nodes.len()))
}

pub(super) async fn kubelets(client: &DynamicClient) -> Result<CheckResults> {
    type Oddity = (fn(aligns: bool, pins: bool, &Value) -> bool, &'static str, &'static str);
    let oddities: [Oddity; 3] = [
        (
            |aligns, _, settings| aligns && settings["cpuPolicy"] == "none",
            "has a Topology Manager policy but gives no pod CPUs of its own, so CPUs are not aligned",
            "Set cpuManagerPolicy: static and reservedSystemCPUs; drain the node and delete cpu_manager_state first",
        ),
        (
            |aligns, pins, _| pins && !aligns,
            "pins CPUs or memory on several NUMA nodes without aligning them",
            "Set topologyManagerPolicy to single-numa-node, restricted or best-effort",
        ),
        (
            |_, _, settings| settings["topologyPolicy"] == "",
            "has settings that its agent could not read",
            "See `kubectl get nodereports`",
        ),
    ];
    let (mut notes, reports) = (CheckResults::default(), reports(client).await?);
    for (applies, message, fix) in oddities {
        let is_odd = |report: &&Value| {
            let settings = &report["spec"]["settings"];
            let aligns = !["none", ""].contains(&text(&settings["topologyPolicy"]));
            let pins = settings["cpuPolicy"] == "static" || settings["memoryPolicy"] == "Static";
            items(&report["spec"]["numaNodes"]).len() != 1 && applies(aligns, pins, settings)
        };
        let nodes: Vec<_> = reports.iter().filter(is_odd).map(name).collect();
        if !nodes.is_empty() {
            notes.warn(format!("the kubelet of {} {message}", some_of(&nodes)), fix);
        }
    }
    notes.otherwise(format!("the settings of {} kubelets fit together", reports.len()))
}

pub(super) async fn topology(client: &DynamicClient) -> Result<CheckResults> {
    let names_one = |flavor: &Value| flavor["spec"]["topologyName"].is_string();
    let flavors = client.list_where(kueue::API_VERSION, "ResourceFlavor", "", "", names_one).await?;
    let (topologies, nodes) =
        (client.list(kueue::API_VERSION, "Topology", "", "").await?, client.list("v1", "Node", "", "").await?);
    let (mut notes, topologies) = (CheckResults::default(), by(&topologies, "/metadata/name"));
    for flavor in &flavors {
        let (own, wanted) = (name(flavor), text(&flavor["spec"]["topologyName"]));
        let Some(topology) = topologies.get(wanted) else {
            notes.fail(
                format!("the ResourceFlavor {own} names the Topology {wanted}, which does not exist"),
                "Create it; queues with this flavor admit nothing until then",
            );
            continue;
        };
        let selector = || flavor["spec"]["nodeLabels"].as_object().into_iter().flatten();
        let members: Vec<_> = nodes
            .iter()
            .filter(|node| selector().all(|(key, value)| node["metadata"]["labels"][key] == *value))
            .collect();
        if members.is_empty() {
            notes.warn(
                format!("no node has the labels of the ResourceFlavor {own}"),
                "Label its nodes, unless an autoscaler has yet to add them",
            );
        }
        for level in items(&topology["spec"]["levels"]).iter().map(|level| text(&level["nodeLabel"])) {
            let lacking: Vec<_> = members
                .iter()
                .filter(|node| node["metadata"]["labels"][level].is_null())
                .map(|node| name(node))
                .collect();
            if let Some(first) = lacking.first() {
                let message =
                    format!("the ResourceFlavor {own} cannot use {}, for lack of the label {level}", some_of(&lacking));
                notes.warn(message, format!("Label each, as in `kubectl label node {first} {level}=VALUE`"));
            }
        }
    }
    notes.otherwise(format!("{} flavors have a topology, and their nodes have its labels", flavors.len()))
}

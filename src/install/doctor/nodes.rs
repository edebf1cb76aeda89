//! Checks of the nodes: their agents, their kubelets' settings and their labels.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::Value;

use super::{CheckResults, hint_search, platforms, some_of};
use crate::api::install_names::COMPONENT_LABEL;
use crate::api::json::{items, text};
use crate::api::node_report::{AGENT_LEASE_LABEL, NEWER_SETTINGS_ANNOTATION, NodeReport, REPORTED_ANNOTATION};
use crate::install::installed::{Installed, kueue_objects, own_labels, why_not_running};
use crate::k8s::{ApiClient, name_of};

/// Twice what the server allows by default, as the clock here may differ from a node's.
const MAX_LEASE_AGE: SignedDuration = SignedDuration::from_secs(60);

fn index_by<'a>(objects: &'a [Value], pointer: &str) -> BTreeMap<&'a str, &'a Value> {
    objects.iter().filter_map(|object| Some((object.pointer(pointer)?.as_str()?, object))).collect()
}

async fn reports(client: &ApiClient) -> Result<Vec<Value>> {
    client.of::<NodeReport>("").manifests("", |_| true).await
}

pub(super) async fn agents(client: &ApiClient, installed: &Installed) -> Result<CheckResults> {
    let namespace = &installed.namespace;
    let is_linux = |node: &Value| node["metadata"]["labels"]["kubernetes.io/os"] != "windows";
    let nodes = client.of::<Node>("").manifests("", is_linux).await?;
    let reports = reports(client).await?;
    let leases = client.of::<Lease>(namespace).manifests(AGENT_LEASE_LABEL, |_| true).await?;
    let agents = format!("{},{COMPONENT_LABEL}=agent", own_labels());
    let pods = client.of::<Pod>(namespace).manifests(&agents, |_| true).await?;
    let reports = index_by(&reports, "/metadata/name");
    let leases = index_by(&leases, "/spec/holderIdentity");
    let pods = index_by(&pods, "/spec/nodeName");

    let (mut never, mut silent) = (Vec::new(), Vec::new());
    let mut by_problem = BTreeMap::new();
    for node in &nodes {
        let name = name_of(node);
        let renewed = leases.get(name).and_then(|lease| text(&lease["spec"]["renewTime"]).parse().ok());
        match reports.get(name) {
            None if node["metadata"]["annotations"][REPORTED_ANNOTATION] != node["metadata"]["uid"] => never.push(name),
            Some(report) if renewed.is_some_and(|time| Timestamp::now().duration_since(time) < MAX_LEASE_AGE) => {
                for problem in items(&report["spec"]["problems"]) {
                    let first = (text(&problem["message"]), Vec::new());
                    by_problem.entry(text(&problem["reason"])).or_insert(first).1.push(name);
                }
            }
            _ => silent.push(name),
        }
    }
    let fix = |nodes: &[&str]| match nodes.iter().find_map(|node| why_not_running(pods.get(node)?)) {
        Some(cause) => format!("See why {cause}"),
        None => "Start an agent there: check the DaemonSet's nodeSelector, and the log of its pod".into(),
    };
    let mut results = CheckResults::default();
    platforms::check(&nodes, &pods, &mut results);
    if !never.is_empty() {
        let effect = "berth cannot tell what the kubelet would reject";
        results.warn(format!("no agent has reported for {}, so {effect}", some_of(&never)), fix(&never));
    }
    let effect = "no pod that might be pinned goes there";
    if !silent.is_empty() {
        results.fail(format!("the agent is silent on {}, so {effect}", some_of(&silent)), fix(&silent));
    }
    for (reason, (message, nodes)) in by_problem {
        results.fail(format!("{reason} on {}, so {effect}", some_of(&nodes)), message);
    }
    results.or_ok(format!("{} of {0} nodes report", nodes.len()))
}

fn aligns(settings: &Value) -> bool {
    !["none", ""].contains(&text(&settings["topologyPolicy"]))
}

pub(super) async fn kubelets(client: &ApiClient) -> Result<CheckResults> {
    let reports = reports(client).await?;
    let mut results = CheckResults::default();
    let mut check = |applies: fn(&Value) -> bool, message: &str, fix: &str| {
        let multi_numa = reports.iter().filter(|report| items(&report["spec"]["numaNodes"]).len() != 1);
        let nodes: Vec<_> = multi_numa.filter(|report| applies(&report["spec"]["settings"])).map(name_of).collect();
        if !nodes.is_empty() {
            results.warn(format!("the kubelet of {} {message}", some_of(&nodes)), fix);
        }
    };
    check(
        |settings| aligns(settings) && settings["cpuPolicy"] == "none",
        "has a Topology Manager policy but gives no pod CPUs of its own, so CPUs are not aligned",
        "Set cpuManagerPolicy: static and reservedSystemCPUs; drain the node and delete cpu_manager_state first",
    );
    check(
        |settings| {
            settings["topologyPolicy"] == "none"
                && (settings["cpuPolicy"] == "static" || settings["memoryPolicy"] == "Static")
        },
        "pins CPUs or memory on several NUMA nodes without aligning them",
        "Set topologyManagerPolicy to single-numa-node, restricted or best-effort",
    );
    let is_unknown = |settings: &Value| settings["topologyPolicy"] == "";
    check(is_unknown, "has settings that its agent could not read", "See `kubectl get nodereports`");
    hint_search::check(&reports, &mut results)?;
    let has_newer_file = |report: &&Value| report["metadata"]["annotations"][NEWER_SETTINGS_ANNOTATION].is_string();
    let newer: Vec<_> = reports.iter().filter(has_newer_file).map(name_of).collect();
    if !newer.is_empty() {
        let message =
            format!("a config file of {} is newer than its kubelet, and is taken to be unchanged", some_of(&newer));
        results.warn(
            message,
            "If a Topology Manager setting, a policy option or a feature gate did change, restart the kubelet",
        );
    }
    results.or_ok(format!("the settings of {} kubelets fit together", reports.len()))
}

pub(super) async fn topology(client: &ApiClient) -> Result<CheckResults> {
    let mut flavors = kueue_objects(client, "ResourceFlavor").await?;
    flavors.retain(|flavor| flavor["spec"]["topologyName"].is_string());
    let topologies = kueue_objects(client, "Topology").await?;
    let topologies = index_by(&topologies, "/metadata/name");
    let nodes = client.of::<Node>("").manifests("", |_| true).await?;
    let mut results = CheckResults::default();
    for flavor in &flavors {
        let (name, wanted) = (name_of(flavor), text(&flavor["spec"]["topologyName"]));
        let Some(topology) = topologies.get(wanted) else {
            let fix = "Create it; queues with this flavor admit nothing until then";
            results.fail(format!("the ResourceFlavor {name} names the Topology {wanted}, which does not exist"), fix);
            continue;
        };
        let selector = || flavor["spec"]["nodeLabels"].as_object().into_iter().flatten();
        let is_member = |node: &&Value| selector().all(|(key, value)| node["metadata"]["labels"][key] == *value);
        let members: Vec<_> = nodes.iter().filter(is_member).collect();
        if members.is_empty() {
            let fix = "Label its nodes, unless an autoscaler has yet to add them";
            results.warn(format!("no node has the labels of the ResourceFlavor {name}"), fix);
        }
        for level in items(&topology["spec"]["levels"]).iter().map(|level| text(&level["nodeLabel"])) {
            let lacking = members.iter().copied().filter(|node| node["metadata"]["labels"][level].is_null());
            let lacking: Vec<_> = lacking.map(name_of).collect();
            if let Some(first) = lacking.first() {
                let message = format!(
                    "the ResourceFlavor {name} cannot use {}, for lack of the label {level}",
                    some_of(&lacking)
                );
                results.warn(message, format!("Label each, as in `kubectl label node {first} {level}=VALUE`"));
            }
        }
    }
    results.or_ok(format!("{} flavors have a topology, and their nodes have its labels", flavors.len()))
}

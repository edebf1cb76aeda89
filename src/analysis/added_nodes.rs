//! Nodes that a simulation is given beyond those of a cluster: copies of one, and ones that are written by hand.

use serde_json::{Value, json};

use super::manifest::{Diagnostic, Severity};
use super::{ClusterModel, RawManifest, ResourceKind, closest};
use crate::api::json::items;
use crate::api::kueue::HOSTNAME_LABEL;
use crate::api::node_report::lease_name;
use crate::model::Name;

/// What Kubernetes and the autoscalers put on a node for a while.
const PASSING_TAINTS: [&str; 4] =
    ["node.kubernetes.io/", "ToBeDeletedBy", "DeletionCandidateOf", "karpenter.sh/disrupted"];

/// Adds ready copies of a node, with its labels, its kubelet and its DaemonSets' pods. Returns a note on them.
pub fn add_nodes_like(cluster: &mut ClusterModel, copies: usize, like: &str) -> Result<String, String> {
    let store = cluster.store();
    let Some(mut node) = store.get(ResourceKind::Node, "", like).map(RawManifest::value) else {
        let meant = closest(like, store.all(ResourceKind::Node).map(|node| node.key.name.as_str()));
        let hint = meant.map_or("`berth snapshot` saves those of a cluster".into(), |it| format!("did you mean {it}?"));
        return Err(format!("the files have no Node {like}; {hint}"));
    };
    let is_lasting =
        |taint: &&Value| !PASSING_TAINTS.iter().any(|it| taint["key"].as_str().unwrap_or_default().starts_with(it));
    let taints: Vec<_> = items(&node["spec"]["taints"]).iter().filter(is_lasting).cloned().collect();
    let ready = json!([{"type": "Ready", "status": "True"}]);
    json_patch::merge(
        &mut node,
        &json!({"spec": {"taints": taints, "unschedulable": null}, "status": {"conditions": ready}}),
    );
    let report = store.get(ResourceKind::NodeReport, "", like).map(RawManifest::value);
    let here = store.pods().iter().filter(|(_, pod)| pod.node.as_deref() == Some(like) && pod.is_live());
    let is_daemon = |pod: &Value| items(&pod["metadata"]["ownerReferences"]).iter().any(|it| it["kind"] == "DaemonSet");
    let daemons: Vec<_> = here.filter_map(|(key, _)| store.pod(key)).filter(is_daemon).collect();

    let stem = like[..like.floor_char_boundary(48)].trim_end_matches('.');
    let names = (1..).map(|number| format!("{stem}-new-{number}"));
    let names: Vec<_> = names.filter(|name| store.get(ResourceKind::Node, "", name).is_none()).take(copies).collect();
    for name in &names {
        let (namespace, now) = (cluster.config().namespace.to_string(), cluster.now());
        let mut add = |original: &Value, patch: Value| {
            let mut copy = original.clone();
            json_patch::merge(&mut copy, &patch);
            cluster.put(RawManifest::of(&copy));
        };
        add(&node, json!({"metadata": {"name": name, "uid": name, "labels": {HOSTNAME_LABEL: name}}}));
        if let Some(report) = &report {
            add(report, json!({"metadata": {"name": name}, "spec": {"nodeUid": name, "pods": null, "problems": null}}));
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"});
            let spec = json!({"holderIdentity": name, "renewTime": format!("{now:.6}")});
            add(
                &lease,
                json!({"metadata": {"namespace": namespace, "name": lease_name(&Name::new(name))}, "spec": spec}),
            );
        }
        for (index, pod) in daemons.iter().enumerate() {
            let own = format!("{name}-daemon-{index}");
            add(pod, json!({"metadata": {"name": own, "uid": own}, "spec": {"nodeName": name, "affinity": null}}));
        }
    }
    let by_totals =
        if report.is_none() { " It has no NodeReport, so they are judged by their totals alone." } else { "" };
    let (added, first) = (super::count(names.len(), "node"), names.first().map_or("", String::as_str));
    Ok(format!("Added {added} like {like}, from {first} on, with the same labels and so in the same rack.{by_totals}"))
}

/// Whether a Node has neither been stored by an API server, nor says if it is ready.
pub(super) fn lacks_readiness(node: &RawManifest) -> bool {
    let is_silent = |node: Value| items(&node["status"]["conditions"]).iter().all(|it| it["type"] != "Ready");
    is_hand_written(node) && is_silent(node.value())
}

fn is_hand_written(node: &RawManifest) -> bool {
    node.server_metadata().resource_version.is_empty()
}

/// On what a simulation has to assume about a hand-written Node.
pub(super) fn warnings(cluster: &ClusterModel, as_written: &RawManifest) -> Vec<Diagnostic> {
    let store = cluster.store();
    let lacks_report =
        is_hand_written(as_written) && store.get(ResourceKind::NodeReport, "", &as_written.key.name).is_none();
    let warnings = [
        (lacks_readiness(as_written), "status.conditions", "it has no Ready condition, and is taken to be ready"),
        (
            lacks_report,
            "",
            "it has no NodeReport, so NUMA is not checked there; --add-nodes copies a node with its report",
        ),
    ];
    let found = warnings.into_iter().filter(|(applies, ..)| *applies);
    found
        .map(|(_, field, message)| Diagnostic::about(as_written, Severity::Warning, field, message.to_owned()))
        .collect()
}

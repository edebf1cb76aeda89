//! Names the platform of nodes whose agent was installed for another.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{CheckResults, some_of};
use crate::api::json::{items, text};
use crate::k8s::name_of;
use crate::manifests::platforms::Platform;

/// `agents` are pods, by their node.
pub(super) fn check(nodes: &[Value], agents: &BTreeMap<&str, &Value>, results: &mut CheckResults) {
    let (mut by_platform, mut without_pki) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for node in nodes {
        let Some(agent) = agents.get(name_of(node)) else { continue };
        match Platform::of_node(node) {
            Some(platform) if !is_mounted(platform, agent) => {
                by_platform.entry(platform.name).or_default().push(name_of(node));
            }
            _ if fails_on_pki(agent) => without_pki.push(name_of(node)),
            _ => {}
        }
    }
    for (platform, nodes) in by_platform {
        let value = if platform == "openshift" {
            "openshift.enabled=true".into()
        } else {
            format!("agent.platform={platform}")
        };
        let message = format!(
            "the platform of {} is {platform}, and the agent does not mount its kubelet's settings",
            some_of(&nodes)
        );
        results.warn(message, format!("Install with the value {value}"));
    }
    if !without_pki.is_empty() {
        let message =
            format!("the agent cannot start on {}, whose kubelet has no pki folder to cover", some_of(&without_pki));
        results.warn(message, "Install with the value agent.platform=generic");
    }
}

/// The status of a healthy container names that folder too, among its mounts.
fn fails_on_pki(agent: &Value) -> bool {
    let status = &agent["status"]["containerStatuses"][0];
    status["state"]["running"].is_null()
        && ["state", "lastState"].iter().any(|it| status[it].to_string().contains("/pki"))
}

fn is_mounted(platform: &Platform, agent: &Value) -> bool {
    let is_given =
        items(&agent["spec"]["containers"][0]["args"]).iter().any(|it| text(it).starts_with("--kubelet-config"));
    let mounted = || items(&agent["spec"]["volumes"]).iter().map(|volume| text(&volume["hostPath"]["path"]));
    is_given || platform.settings_paths().all(|path| mounted().any(|mounted| mounted == path || mounted == "/"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_the_value_that_a_node_needs() {
        let talos = json!({"metadata": {"name": "n"}, "status": {"nodeInfo": {"osImage": "Talos (v1.11.2)"}}});
        let mounting = |path| json!({"spec": {"volumes": [{"hostPath": {"path": path}}]}});
        let failed = json!({"lastState": {"terminated": {"message": "mkdir /host/var/lib/kubelet/pki: read-only"}}});
        let healthy = json!({"state": {"running": {}}, "volumeMounts": [{"mountPath": "/host/var/lib/kubelet/pki"}]});
        let plain = json!({"metadata": {"name": "n"}});
        let cases = [
            (&talos, mounting("/var/lib/kubelet"), Some("agent.platform=talos")),
            (&talos, mounting("/etc/kubernetes/kubelet.yaml"), None),
            (&talos, mounting("/"), None),
            (&talos, json!({"spec": {"containers": [{"args": ["--kubelet-config=/host/k"]}]}}), None),
            (&plain, mounting("/var/lib/kubelet"), None),
            (&plain, json!({"status": {"containerStatuses": [healthy]}}), None),
            (&plain, json!({"status": {"containerStatuses": [failed]}}), Some("agent.platform=generic")),
        ];
        for (node, agent, value) in cases {
            let mut results = CheckResults::default();
            check(std::slice::from_ref(node), &[("n", &agent)].into(), &mut results);
            assert_eq!(results.0.first().and_then(|finding| finding.fix.rsplit(' ').next()), value, "{agent}");
        }
    }
}

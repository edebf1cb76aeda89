//! Finds the nodes whose kubelet a pod could hang.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{CheckResults, some_of};
use crate::api::node_report::Report;
use crate::k8s::name_of;
use crate::kubelet::{AdmitResult, Kubelet};
use crate::model::pod::PodShape;
use crate::model::reason::KubeletCause;
use crate::model::resources::{CPU, MEMORY};

/// `reports` are whole NodeReports.
pub(super) fn check(reports: &[Value], results: &mut CheckResults) -> Result<()> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for object in reports {
        // Another check tells of a report that cannot be used.
        let Ok(report) = Report::deserialize(&object["spec"]) else { continue };
        if let Some(found) = smallest_hanging_pod(&report)? {
            by_reason.entry(found).or_default().push(name_of(object));
        }
    }
    for ((resources, reason), nodes) in by_reason {
        let effect = "berth keeps such pods away, unless they are exempt or it is in shadow mode";
        results.warn(format!("a pod with {resources} would hang the kubelet of {}; {effect}", some_of(&nodes)), reason);
    }
    Ok(())
}

/// Asks for the least of one more resource at a time. Returns the resources, and why the pod is refused.
fn smallest_hanging_pod(report: &Report) -> Result<Option<(String, String)>> {
    let Ok(kubelet) = Kubelet::from_report(report).map(|kubelet| kubelet.without_pods()) else { return Ok(None) };
    let threads = report.numa_nodes.iter().flat_map(|node| &*node.cores).map(|core| core.cpus.len()).max();
    let tables = report.numa_nodes.iter().flat_map(|node| &node.memory).filter(|(_, table)| table.allocatable > 0);
    let pages: BTreeMap<_, _> = tables.filter_map(|(kind, _)| Some((kind, kind.strip_prefix("hugepages-")?))).collect();
    let mut more = report.devices.keys().map(|resource| (resource, "1")).chain(pages);
    let (mut limits, mut names) = (json!({CPU: threads.unwrap_or(1), MEMORY: "1Mi"}), vec!["whole CPUs", MEMORY]);
    loop {
        let spec = json!({"containers": [{"name": "app", "resources": {"limits": limits}}]});
        if let AdmitResult::Uncertain(reason) = kubelet.predict(&PodShape::parse(&Deserialize::deserialize(spec)?)?)
            && matches!(reason.cause(), KubeletCause::SlowHintSearch { .. })
        {
            return Ok(Some((names.join(", "), reason.to_string())));
        }
        let Some((resource, amount)) = more.next() else { return Ok(None) };
        limits[resource.as_str()] = amount.into();
        names.push(resource);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(name: &str, numa_nodes: u32, policy: &str) -> Value {
        let node = |id| json!({"id": id, "cores": if id < 2 { json!([{"cpus": format!("{id}"), "socket": id}]) } else { json!([]) }});
        let settings =
            json!({"topologyPolicy": policy, "topologyScope": "pod", "cpuPolicy": "static", "memoryPolicy": "None"});
        let devices = json!({"a.com/gpu": {"devices": [{"id": "g", "numa": [1], "healthy": true}]}});
        let nodes: Value = (0..numa_nodes).map(node).collect();
        json!({"metadata": {"name": name}, "spec": {"settings": settings, "numaNodes": nodes, "devices": devices}})
    }

    #[test]
    fn names_the_nodes_and_the_smallest_pod_that_would_hang_them() {
        let reports = [
            report("a", 34, "best-effort"),
            report("small", 2, "best-effort"),
            report("b", 34, "restricted"),
            report("unaligned", 34, "none"),
            json!({"metadata": {"name": "damaged"}, "spec": {"numaNodes": 3}}),
        ];
        let mut results = CheckResults::default();
        check(&reports, &mut results).unwrap();
        let [finding] = &results.0[..] else { panic!("{} findings", results.0.len()) };
        let expected = "a pod with whole CPUs, memory, a.com/gpu would hang the kubelet of a, b;";
        assert!(finding.message.starts_with(expected), "{}", finding.message);
        assert!(finding.fix.contains("set its topologyManagerPolicy to none"), "{}", finding.fix);
    }
}

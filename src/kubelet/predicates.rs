//! The kubelet's checks that need no NodeReport: node totals, operating system, labels, ports, taints and features.
//!
//! Models the predicate admit handler of `pkg/kubelet/lifecycle`.

use crate::api::device_class::DEVICE_CLASS_PREFIX;
use crate::api::pod::is_extended_resource;
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::PodFacts;
use crate::model::reason::{KubeletCause, KubeletReason};
use crate::model::resources::{CPU, MEMORY, PODS};
use crate::model::{Amount, Name, Resources};

/// The kubelet names the first of these that is short, and only then any other resource.
const FIRST: [&str; 3] = [CPU, MEMORY, "ephemeral-storage"];

/// In the kubelet's order, which runs them after the checks of [`super::Kubelet::predict`].
pub fn check_node(node: &NodeFacts, used: &NodeUsage, pod: &PodFacts) -> Result<(), KubeletReason> {
    let cause = (other_os(node, pod))
        .or_else(|| (pod.strict_groups && !node.strict_groups).then_some(KubeletCause::StrictGroups))
        .or_else(|| out_of(node, used, &pod.shape.total))
        .or_else(|| {
            (!pod.node_requirement.matches_node(&node.name, &node.labels)).then_some(KubeletCause::NodeAffinity)
        })
        .or_else(|| {
            let port =
                pod.host_ports.iter().find(|port| used.host_ports.iter().any(|used| used.conflicts_with(port)))?;
            Some(KubeletCause::HostPort { port: port.port, protocol: port.protocol.clone() })
        })
        .or_else(|| {
            let heeded = || {
                pod.tolerations.iter().filter(|it| !(it.is_numeric() && node.features.ignores_numeric_tolerations()))
            };
            let taint = node.taints.iter().find(|taint| taint.evicts() && !taint.is_tolerated_by(heeded()))?;
            Some(KubeletCause::Taint { key: taint.key.clone() })
        })
        .or_else(|| {
            let feature = node.features.undeclared(&pod.needed_features)?;
            node.features.is_checked_by_kubelet().then_some(KubeletCause::UndeclaredFeature { feature })
        });
    cause.map_or(Ok(()), |cause| Err(cause.into()))
}

fn other_os(node: &NodeFacts, pod: &PodFacts) -> Option<KubeletCause> {
    let differing = |os: &Option<Name>| os.as_ref().filter(|os| !node.os.is_empty() && **os != node.os).cloned();
    let label = differing(&pod.os_label).map(|wanted| KubeletCause::OsLabel { wanted, actual: node.os.clone() });
    label.or_else(|| differing(&pod.os).map(|wanted| KubeletCause::Os { wanted, actual: node.os.clone() }))
}

/// A resource that comes from DRA is the scheduler's to count.
fn out_of(node: &NodeFacts, used: &NodeUsage, requests: &Resources) -> Option<KubeletCause> {
    let allocatable = &node.allocatable;
    let short = |resource: &str, amount: Amount, used: Amount| {
        // An extended resource that the node does not list may be one of the whole cluster.
        let allocatable = allocatable.find(resource).or((!is_extended_resource(resource)).then_some(Amount::ZERO))?;
        let free = allocatable.less(used);
        (amount > free && !node.is_served_by_dra(resource)).then(|| match Name::new(resource) {
            resource if resource.starts_with(DEVICE_CLASS_PREFIX) => KubeletCause::DeviceClassUnsupported { resource },
            resource => KubeletCause::OutOf { resource, amount, free, allocatable },
        })
    };
    let pods = allocatable.find(PODS).and_then(|_| short(PODS, Amount::from_units(1), Amount::from_units(used.pods)));
    let others = requests.iter().map(|(name, _)| name.as_str()).filter(|name| !FIRST.contains(name));
    let mut in_order = FIRST.into_iter().chain(others);
    pods.or_else(|| in_order.find_map(|name| short(name, requests.get(name), used.requests.get(name))))
}

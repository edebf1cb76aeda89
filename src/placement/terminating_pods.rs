//! The kubelet may release a terminating pod at any moment, even between two containers of another pod's admission.
//! Since more free capacity can turn an admission into a rejection, a pod must pass however that goes.

use super::numa_fit::NumaFit;
use crate::api::node_report::{Core, Report, ReportedAllocation};
use crate::kubelet::{Kubelet, NumaAssignment, NumaIds, PodAllocation};
use crate::model::reason::PlacementReason;
use crate::model::{Reason, Uid};

/// Every combination of this many terminating pods is tried; with more, a pod whose result may depend on them waits.
pub(super) const MAX_TERMINATING_PODS: usize = 8;

pub(super) fn predict_for_every_release(fit: NumaFit<'_>, kubelet: &Kubelet) -> Result<NumaAssignment, Reason> {
    let NumaFit { node, pod, context, .. } = fit;
    let terminating = &node.in_flight.terminating;
    let predict_without = |released: &[&Uid]| fit.predict_without(kubelet, released);
    let as_reported = predict_without(&[]);
    let Some(report) = node.report().filter(|_| !terminating.is_empty()) else { return as_reported };

    let report_age_seconds = node.report_age(context.now).as_secs();
    let undecided = || PlacementReason::PodsEnding { pods: terminating.len(), report_age_seconds }.into();
    let all: Vec<_> = terminating.iter().collect();
    let mut assignment =
        as_reported.map_err(|reason| if predict_without(&all).is_ok() { undecided() } else { reason })?;
    let containers = pod.facts.shape.containers.len();
    let cases = match terminating.len() {
        ..=MAX_TERMINATING_PODS => subsets(terminating).skip(1).collect(),
        // More capacity never hurts the last container, as no later one depends on its choice.
        _ if containers == 1 && !pod.wants_one_numa_node => vec![all],
        _ => return Err(undecided()),
    };
    // Each case releases its pods before the first container. That covers a release in between only if the
    // containers up to there land alike either way. The last one needs no cover, unless its NUMA node matters.
    let compared = containers.saturating_sub(if pod.wants_one_numa_node { 1 } else { 2 });
    let landing = |allocation: &PodAllocation| -> Vec<NumaIds> {
        allocation.holdings().take(compared).map(|(_, holding)| numa_nodes_of(&holding, report)).collect()
    };
    let expected = landing(&assignment.allocation);
    for released in cases {
        let other = predict_without(&released).ok().filter(|other| landing(&other.allocation) == expected);
        assignment.numa_nodes |= other.ok_or_else(undecided)?.numa_nodes;
    }
    Ok(assignment)
}

pub(super) fn numa_nodes_of(holding: &ReportedAllocation, report: &Report) -> NumaIds {
    let has_cpu = |cores: &[Core]| cores.iter().any(|core| core.cpus.iter().any(|cpu| holding.cpus.contains(cpu)));
    let of_cpus = report.numa_nodes.iter().filter(|node| has_cpu(&node.cores)).map(|node| node.id);
    let pools = holding.devices.iter().filter_map(|(resource, ids)| Some((report.devices.get(resource)?, ids)));
    let devices = pools.flat_map(|(pool, ids)| pool.devices.iter().filter(|device| ids.contains(&device.id)));
    let others = devices.flat_map(|device| &device.numa).chain(holding.memory.iter().flat_map(|block| &block.numa));
    of_cpus.chain(others.copied()).collect()
}

/// Every subset, the empty one first. For at most [`MAX_TERMINATING_PODS`] items.
pub(super) fn subsets<T>(items: &[T]) -> impl Iterator<Item = Vec<&T>> {
    let subset =
        |bits: usize| (0..items.len()).filter(|index| bits >> index & 1 == 1).map(|index| &items[index]).collect();
    (0..1 << items.len()).map(subset)
}

//! Pods that are ending may let go at any moment, even between two containers of another pod's admission. Since more
//! free room can turn an admission into a rejection, a pod must pass however that goes.

use super::node_fit::{FilterContext, NumaAssignment, predict};
use super::node_info::NodeInfo;
use crate::api::node_report::{Core, Holding, Report};
use crate::kubelet::{Kubelet, NumaMask, PodAllocation};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::{Name, Reason};

/// Every combination of this many ending pods is tried; with more, a pod whose fate may depend on them waits.
pub(super) const MAX_ENDING_PODS: usize = 8;

impl NodeInfo {
    pub fn predict_with_terminating_pods(
        &self,
        kubelet: &Kubelet,
        pod: &PodInfo,
        context: FilterContext<'_>,
    ) -> Result<NumaAssignment, Reason> {
        let ending = &self.in_flight.terminating;
        let predict_without =
            |released: &[&Name]| predict(&self.projected_kubelet(kubelet, released, pod, context), pod);
        let as_reported = predict_without(&[]);
        let Some(reported) = self.reported.as_ref().filter(|_| !ending.is_empty()) else { return as_reported };

        let report_age_seconds = self.report_age(context.now).as_secs();
        let undecided = || PlacementReason::PodsEnding { pods: ending.len(), report_age_seconds }.into();
        let everyone: Vec<_> = ending.iter().collect();
        let mut pinning = match as_reported {
            Ok(pinning) => pinning,
            Err(reason) => return Err(if predict_without(&everyone).is_ok() { undecided() } else { reason }),
        };
        let containers = pod.facts.shape.containers.len();
        let cases = match ending.len() {
            ..=MAX_ENDING_PODS => subsets(ending).skip(1).collect(),
            // More room never hurts the last container, as no later one can regret its choice.
            _ if containers == 1 && !pod.wants_one_numa_node => vec![everyone],
            _ => return Err(undecided()),
        };
        // Each case releases its pods before the first container. That covers a release in between only if the
        // containers up to there land alike either way. The last one needs no cover, unless its place matters.
        let settled = containers.saturating_sub(if pod.wants_one_numa_node { 1 } else { 2 });
        let landing = |grant: &PodAllocation| -> Vec<NumaMask> {
            grant.holdings().take(settled).map(|(_, holding)| numa_nodes_of(&holding, &reported.report)).collect()
        };
        let expected = landing(&pinning.allocation);
        for released in cases {
            let other = predict_without(&released).ok().filter(|other| landing(&other.allocation) == expected);
            pinning.numa_nodes |= other.ok_or_else(undecided)?.numa_nodes;
        }
        Ok(pinning)
    }
}

fn numa_nodes_of(holding: &Holding, report: &Report) -> NumaMask {
    let has_cpu = |cores: &[Core]| cores.iter().any(|core| core.cpus.iter().any(|cpu| holding.cpus.contains(cpu)));
    let of_cpus = report.numa_nodes.iter().filter(|node| has_cpu(&node.cores)).map(|node| node.id);
    let pools = holding.devices.iter().filter_map(|(resource, ids)| Some((report.devices.get(resource)?, ids)));
    let devices = pools.flat_map(|(pool, ids)| pool.devices.iter().filter(|device| ids.contains(&device.id)));
    let others = devices.flat_map(|device| &device.numa).chain(holding.memory.iter().flat_map(|block| &block.numa));
    of_cpus.chain(others.copied()).collect()
}

/// Every subset, the empty one first. For at most [`MAX_ENDING_PODS`] items.
pub(super) fn subsets<T>(items: &[T]) -> impl Iterator<Item = Vec<&T>> {
    (0..1_usize << items.len())
        .map(|bits| items.iter().enumerate().filter(|(index, _)| bits >> index & 1 == 1).map(|(_, it)| it).collect())
}

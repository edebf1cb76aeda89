//! Ranks the nodes that a pod fits: on one NUMA node first, and among those the tightest that strands the fewest devices.

use smallvec::SmallVec;

use super::alignment::PodClaims;
use super::filter::PodFilter;
use super::node_info::NodeInfo;
use crate::api::anchor::NUMA_ANCHOR;
use crate::api::pod::is_extended_resource;
use crate::kubelet::{Kubelet, NumaIds};
use crate::model::Amount;
use crate::model::pod_info::PodInfo;
use crate::model::resources::{CPU, MEMORY};

/// The scheduler expects 0 to 10. The best class starts well above the rest, so that alignment outweighs its own plugins.
const MOST_WASTEFUL: u8 = 4;
const LEAST_WASTEFUL: u8 = 10;
/// Waste is a whole number, so that no rounding error counts as a difference. This is all of one resource.
const WHOLE: f64 = 65536.0;

/// From the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FitClass {
    /// The pod does not fit, or would be rejected if another pod ended just before its admission.
    Poor,
    /// It spans NUMA nodes, with its DRA devices or without.
    Spanning,
    /// The kubelet pins nothing of it.
    #[default]
    Unpinned,
    Aligned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct FitScore {
    class: FitClass,
    /// Less is better.
    waste: i32,
}

/// The part of a score that the kubelet's state decides.
#[derive(Clone, Copy, Default)]
pub(super) struct KubeletFit {
    score: FitScore,
    /// Those whose free capacity the score depends on.
    pub numa_nodes: NumaIds,
}

/// A resource, and the share of it that is free before and after the pod.
type Shares<'a> = (&'a str, [f64; 2]);

pub(super) fn fit_score(filter: &PodFilter, node: &NodeInfo) -> FitScore {
    KubeletFit::of(filter, node).with_totals(filter.pod, node)
}

impl KubeletFit {
    pub fn of(filter: &PodFilter, node: &NodeInfo) -> Self {
        let poor = Self { score: FitScore { class: FitClass::Poor, waste: 0 }, ..Self::default() };
        let (allocation, kubelet) = match (filter.check(node), node.model()) {
            (Ok(None), _) => return Self::default(),
            (Ok(Some(pinned)), Some(kubelet)) => (pinned.allocation, kubelet),
            _ => return poor,
        };
        let numa_nodes = allocation.numa_nodes();
        let Some(first) = numa_nodes.iter().next() else { return Self::default() };
        let before = filter.numa_fit(node).projected_kubelet(kubelet, &[]);
        if before.rejected_if_terminated(&filter.pod.facts.shape).next().is_some() {
            return poor;
        }
        let has_devices = |claims: &PodClaims| claims.allocate_on(node, &node.devices, first).is_some();
        let is_aligned = match numa_nodes.count() {
            1 => filter.claims().is_none_or(has_devices),
            _ => filter.claims().is_none() && allocation.is_one_device(),
        };
        let mut after = Kubelet::clone(&before);
        after.add_pod(filter.pod.uid().clone(), &allocation);
        let (all, free) = (before.capacity_on(numa_nodes), [before.free_on(numa_nodes), after.free_on(numa_nodes)]);
        let present = all.iter().filter(|(_, all)| !all.is_zero());
        let shares: SmallVec<[Shares; 4]> =
            present.map(|(name, all)| (name.as_str(), free.each_ref().map(|it| share(it.get(name), all)))).collect();
        let left = shares.iter().map(|(_, [_, after])| after).sum::<f64>() / shares.len().max(1) as f64;
        let class = if is_aligned { FitClass::Aligned } else { FitClass::Spanning };
        Self { score: FitScore { class, waste: in_parts(left + newly_stranded(&shares)) }, numa_nodes }
    }

    /// Adds the devices that the pod strands on the node as a whole. Shared CPUs and memory show only there.
    pub fn with_totals(self, pod: &PodInfo, node: &NodeInfo) -> FitScore {
        let counts = pod.pinnable && self.score.class != FitClass::Poor;
        let Some(facts) = node.facts().filter(|_| counts) else { return self.score };
        let mut shares = SmallVec::<[Shares; 4]>::new();
        for (name, all) in facts.allocatable.iter().filter(|(_, all)| !all.is_zero()) {
            if is_host_resource(name) || is_device(name) {
                let free = all.less(node.usage.requests.get(name));
                shares.push((name, [free, free.less(pod.facts.shape.total.get(name))].map(|free| share(free, all))));
            }
        }
        FitScore { waste: self.score.waste.saturating_add(in_parts(newly_stranded(&shares))), ..self.score }
    }
}

fn is_host_resource(name: &str) -> bool {
    name == CPU || name == MEMORY
}

fn is_device(name: &str) -> bool {
    !is_host_resource(name) && is_extended_resource(name) && name != NUMA_ANCHOR
}

fn share(part: Amount, all: Amount) -> f64 {
    part.as_f64() / all.as_f64()
}

fn in_parts(share: f64) -> i32 {
    (share * WHOLE).round() as i32
}

/// Devices are stranded as far as a larger share of them is free than of the CPUs or the memory beside them. A pod that
/// takes such devices gets a negative figure.
fn newly_stranded(shares: &[Shares]) -> f64 {
    let mut host = [1.0_f64; 2];
    for (_, free) in shares.iter().filter(|(name, _)| is_host_resource(name)) {
        host = [host[0].min(free[0]), host[1].min(free[1])];
    }
    let devices = shares.iter().filter(|(name, _)| is_device(name));
    devices.map(|(_, free)| (free[1] - host[1]).max(0.0) - (free[0] - host[0]).max(0.0)).sum()
}

/// Stretches the fits of the best class over their whole range, since a single CPU is a small share of a large node.
pub(super) fn normalize(fits: &[FitScore]) -> Vec<u8> {
    let best = fits.iter().map(|fit| fit.class).max().unwrap_or_default();
    let wastes = fits.iter().filter(|fit| fit.class == best).map(|fit| i64::from(fit.waste));
    let (least, most) = wastes.fold((i64::MAX, i64::MIN), |(least, most), waste| (least.min(waste), most.max(waste)));
    let score = |fit: &FitScore| match (fit.class, i64::from(fit.waste)) {
        (FitClass::Poor, _) => 0,
        (class, waste) if class == best && waste == least => LEAST_WASTEFUL,
        (class, waste) if class == best => {
            MOST_WASTEFUL + ((most - waste) * i64::from(LEAST_WASTEFUL - MOST_WASTEFUL) / (most - least)) as u8
        }
        (FitClass::Unpinned, _) => MOST_WASTEFUL - 1,
        _ => 0,
    };
    fits.iter().map(score).collect()
}

#[cfg(test)]
mod tests {
    use super::FitClass::*;
    use super::*;

    #[test]
    fn only_the_best_class_is_ranked_and_its_least_waste_alone_gets_the_top_score() {
        let scores = |fits: &[(FitClass, i32)]| {
            normalize(&fits.iter().map(|&(class, waste)| FitScore { class, waste }).collect::<Vec<_>>())
        };
        let mixed =
            [(Poor, 0), (Spanning, -9), (Unpinned, -9), (Aligned, 500), (Aligned, 250), (Aligned, 1), (Aligned, 0)];
        assert_eq!(scores(&mixed), [0, 0, 3, 4, 7, 9, 10]);
        assert_eq!(scores(&[(Aligned, 1), (Aligned, 1)]), [10, 10]);
        assert_eq!(scores(&[(Spanning, 0), (Unpinned, 7), (Unpinned, -7)]), [0, 4, 10]);
        assert_eq!(scores(&[(Poor, 0), (Spanning, i32::MAX), (Spanning, i32::MIN)]), [0, 4, 10]);
        assert_eq!(scores(&[(Poor, 0)]), [0]);
    }

    #[test]
    fn devices_are_stranded_by_the_scarcer_of_cpus_and_memory() {
        let stranded = |cpu, memory, gpu| newly_stranded(&[(CPU, cpu), (MEMORY, memory), ("example.com/gpu", gpu)]);
        assert_eq!(stranded([0.5, 0.25], [1.0, 0.75], [1.0, 1.0]), 0.25, "beside free GPUs");
        assert_eq!(stranded([1.0, 0.75], [0.5, 0.125], [0.5, 0.5]), 0.375, "by its memory");
        assert_eq!(stranded([0.75, 0.5], [1.0, 0.75], [0.25, 0.25]), 0.0, "CPUs to spare");
        assert_eq!(stranded([0.25, 0.125], [1.0, 0.75], [1.0, 0.5]), -0.375, "it takes stranded GPUs");
        assert_eq!(newly_stranded(&[(CPU, [0.5, 0.25]), (NUMA_ANCHOR, [1.0, 1.0])]), 0.0);
    }
}

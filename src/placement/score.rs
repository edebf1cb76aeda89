//! Ranks the nodes that a pod fits: on one NUMA node first, and among those the tightest.

use super::alignment::PodClaims;
use super::filter::PodFilter;
use super::node_info::NodeInfo;
use crate::kubelet::Kubelet;

/// The scheduler expects 0 to 10. Aligned fits start well above the rest, so that alignment outweighs its own plugins.
const LOOSEST_ALIGNED: u8 = 4;
const TIGHTEST_ALIGNED: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FitScore {
    /// The pod does not fit, spans NUMA nodes with its DRA devices or without, or would be rejected if another pod ended
    /// just before its admission.
    Poor,
    /// The kubelet pins nothing of the pod.
    Unpinned,
    /// With its [`waste`]; less is better.
    Aligned(f32),
}

pub(super) fn fit_score(filter: &PodFilter, node: &NodeInfo) -> FitScore {
    let (allocation, kubelet) = match (filter.check(node), node.model()) {
        (Ok(None), _) => return FitScore::Unpinned,
        (Ok(Some(pinned)), Some(kubelet)) if pinned.allocation.numa_nodes().count() <= 1 => {
            (pinned.allocation, kubelet)
        }
        _ => return FitScore::Poor,
    };
    let Some(id) = allocation.numa_nodes().iter().next() else { return FitScore::Unpinned };
    let lacks_devices = |claims: &PodClaims| claims.allocate_on(node, &node.devices, id).is_none();
    if filter.claims().is_some_and(lacks_devices) {
        return FitScore::Poor;
    }
    let before = filter.numa_fit(node).projected_kubelet(kubelet, &[]);
    if before.rejected_if_terminated(&filter.pod.facts.shape).next().is_some() {
        return FitScore::Poor;
    }
    let mut after = Kubelet::clone(&before);
    after.add_pod(filter.pod.uid().clone(), &allocation);
    FitScore::Aligned(waste(&before.free_shares(id), &after.free_shares(id)))
}

/// The free capacity, plus how much more lopsided it has become: GPUs are stranded once the CPUs beside them are gone.
fn waste(before: &[f32], after: &[f32]) -> f32 {
    let gap = |shares: &[f32]| shares.iter().copied().fold(0.0, f32::max) - shares.iter().copied().fold(1.0, f32::min);
    after.iter().sum::<f32>() / after.len().max(1) as f32 + gap(after) - gap(before)
}

/// Stretches the aligned fits over their whole range, since a single CPU is a small share of a large NUMA node.
pub(super) fn normalize(fits: &[FitScore]) -> Vec<u8> {
    let leftovers = fits.iter().filter_map(|fit| if let FitScore::Aligned(left) = fit { Some(*left) } else { None });
    let (least, most) = leftovers.fold((f32::MAX, f32::MIN), |(least, most), left| (least.min(left), most.max(left)));
    let score = |fit: &FitScore| match *fit {
        FitScore::Poor => 0,
        FitScore::Unpinned => LOOSEST_ALIGNED - 1,
        FitScore::Aligned(left) if left <= least => TIGHTEST_ALIGNED,
        FitScore::Aligned(left) => {
            let tightness = (most - left) / (most - least);
            LOOSEST_ALIGNED + (tightness * f32::from(TIGHTEST_ALIGNED - LOOSEST_ALIGNED)) as u8
        }
    };
    fits.iter().map(score).collect()
}

#[cfg(test)]
mod tests {
    use super::FitScore::*;
    use super::*;

    #[test]
    fn the_tightest_aligned_fit_alone_gets_the_top_score() {
        let fits = [Poor, Unpinned, Aligned(0.5), Aligned(0.25), Aligned(0.001), Aligned(0.0)];
        assert_eq!(normalize(&fits), [0, 3, 4, 7, 9, 10]);
        assert_eq!(normalize(&[Aligned(1.0), Aligned(1.0)]), [10, 10]);
    }

    #[test]
    fn a_pod_without_gpus_goes_where_it_strands_none() {
        let beside_free_gpus = waste(&[0.5, 1.0], &[0.25, 1.0]);
        let beside_used_gpus = waste(&[0.75, 0.0], &[0.5, 0.0]);
        assert_eq!([beside_free_gpus, beside_used_gpus], [0.875, 0.0]);
    }
}

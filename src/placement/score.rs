//! Ranks the nodes that a pod fits: on one NUMA node first, and among those the tightest.

use super::Pod;
use super::fit::Context;
use super::node::Node;

/// The scheduler expects 0 to 10. Aligned fits start well above the rest, so that alignment outweighs its own plugins.
const LOOSEST_ALIGNED: u8 = 4;
const TIGHTEST_ALIGNED: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quality {
    /// It does not fit, or spans NUMA nodes.
    Poor,
    /// The kubelet pins nothing of it.
    Unpinned,
    /// With the share of its NUMA node that it leaves free, from 0 to 1.
    Aligned(f32),
}

impl Node {
    pub fn quality(&self, pod: &Pod, context: Context<'_>) -> Quality {
        let (pinning, kubelet) = match (self.judge(pod, context), self.model()) {
            (Ok(None), _) => return Quality::Unpinned,
            (Ok(Some(pinning)), Some(kubelet)) if pinning.grant.numa_nodes().count() <= 1 => (pinning, kubelet),
            _ => return Quality::Poor,
        };
        let mut after = self.project(kubelet, &[], pod, context).into_owned();
        after.hold(pod.uid().clone(), &pinning.grant);
        let Some(room) = after.room().into_iter().find(|room| pinning.grant.numa_nodes().contains(room.id)) else {
            return Quality::Unpinned;
        };
        let used =
            room.allocatable.iter().filter(|(name, all)| !all.is_zero() && !pod.facts.shape.total.get(name).is_zero());
        let shares: Vec<f64> = used.map(|(name, all)| room.free.get(name).as_f64() / all.as_f64()).collect();
        Quality::Aligned((shares.iter().sum::<f64>() / shares.len().max(1) as f64) as f32)
    }
}

/// Stretches the aligned fits over their whole range, since a single CPU is a small share of a large NUMA node.
pub(super) fn scores(qualities: &[Quality]) -> Vec<u8> {
    let leftovers = qualities.iter().filter_map(|it| if let Quality::Aligned(left) = it { Some(*left) } else { None });
    let (least, most) = leftovers.fold((1.0_f32, 0.0_f32), |(least, most), left| (least.min(left), most.max(left)));
    let score = |quality: &Quality| match *quality {
        Quality::Poor => 0,
        Quality::Unpinned => LOOSEST_ALIGNED - 1,
        Quality::Aligned(left) if left <= least => TIGHTEST_ALIGNED,
        Quality::Aligned(left) => {
            let tightness = (most - left) / (most - least);
            LOOSEST_ALIGNED + (tightness * f32::from(TIGHTEST_ALIGNED - LOOSEST_ALIGNED)) as u8
        }
    };
    qualities.iter().map(score).collect()
}

#[cfg(test)]
mod tests {
    use super::Quality::*;
    use super::*;

    #[test]
    fn the_tightest_aligned_fit_alone_gets_the_top_score() {
        let qualities = [Poor, Unpinned, Aligned(0.5), Aligned(0.25), Aligned(0.001), Aligned(0.0)];
        assert_eq!(scores(&qualities), [0, 3, 4, 7, 9, 10]);
        assert_eq!(scores(&[Aligned(1.0), Aligned(1.0)]), [10, 10]);
    }
}

//! How kube-scheduler 1.35 ranks nodes with its default plugins, in the configuration that the chart installs.
//!
//! It scores every node that has passed the filters, and picks at random among the highest totals. For pods without
//! affinities, spread constraints or images, only two plugins tell nodes apart. Both have the weight 1, give 0 to 100
//! without normalising, and see CPU and memory but no GPU.

use berth::manifests::scheduler_config::EXTENDER_WEIGHT;

/// From an extender's range of 0 to 10 to that of a plugin.
const EXTENDER_SCALE: u64 = 10;

/// The amounts are CPU and memory, and `requested` includes the pod.
pub fn total_score(requested: [u64; 2], allocatable: [u64; 2], extender: u8) -> u64 {
    let free_percent = |at: usize| allocatable[at].saturating_sub(requested[at]) * 100 / allocatable[at].max(1);
    let least_allocated = (free_percent(0) + free_percent(1)) / 2;
    let used = |at: usize| (requested[at] as f64 / allocatable[at] as f64).min(1.0);
    let balanced_allocation = (100.0 * (1.0 - (used(0) - used(1)).abs() / 2.0)) as u64;
    least_allocated + balanced_allocation + extender_score(extender)
}

pub fn extender_score(score: u8) -> u64 {
    u64::from(score) * u64::from(EXTENDER_WEIGHT) * EXTENDER_SCALE
}

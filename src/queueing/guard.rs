//! The starvation guard: a Workload that has waited long enough is no longer overtaken on the flavor that it needs.

use super::WorkloadId;
use super::order::{Line, Rank};
use super::quota::Quota;
use super::tree::Member;

/// How many classes at the front of a line the guard and the note on overtaking look at.
pub const WATCHED_CLASSES: usize = 64;

/// A flavor, by its resource group and its position there.
pub type Held = (usize, usize);

/// The flavors that a Workload of this rank must leave alone, and for whom.
pub fn holds(line: &Line, rank: Rank, member: &Member, quota: &Quota, now: i64) -> Vec<(WorkloadId, Held)> {
    let Some(patience) = member.spec.starvation_guard.filter(|_| !line.is_in_front(rank.id)) else { return Vec::new() };
    let latest = now.saturating_sub_unsigned(patience.as_secs());
    let starving = line.ahead_of(rank).take(WATCHED_CLASSES).filter(|(ahead, _)| ahead.queued_at <= latest);
    let held = starving.flat_map(|(ahead, class)| {
        class.ask.homes(member, quota).unwrap_or_default().into_iter().map(|flavor| (ahead.id, flavor))
    });
    held.collect()
}

//! When each node's TAS snapshot may stop trusting its report. No event says that an agent has fallen silent.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::node_cache::NodeCache;
use super::node_info::NodeInfo;
use super::{MonotonicTime, PlacementSettings};
use crate::model::Name;

#[derive(Clone, Default)]
pub(super) struct HeartbeatTimers {
    timers: BTreeSet<(MonotonicTime, Name)>,
    /// The nodes in `timers`, each of which is there once.
    timed: HashSet<Name>,
}

impl HeartbeatTimers {
    /// For a node whose snapshot has just been taken.
    pub fn start(&mut self, node: &NodeInfo, settings: &PlacementSettings, now: MonotonicTime) {
        let deadline = node.last_heartbeat.map(|renewed_at| settings.heartbeat_deadline(renewed_at));
        if let Some(deadline) = deadline.filter(|deadline| *deadline >= now && node.reported.is_some())
            && self.timed.insert(node.name.clone())
        {
            self.timers.insert((deadline, node.name.clone()));
        }
    }

    /// Outdates the snapshots of the nodes whose agent has not renewed its Lease since.
    pub fn expire(&mut self, nodes: &mut NodeCache, settings: &PlacementSettings, now: MonotonicTime) {
        while self.timers.first().is_some_and(|(deadline, _)| *deadline < now)
            && let Some((_, name)) = self.timers.pop_first()
        {
            self.timed.remove(&name);
            let Some(index) = nodes.index_of(&name) else { continue };
            if settings.is_heartbeat_overdue(nodes[index].last_heartbeat, now) {
                nodes.mark_snapshot_stale(index);
            } else {
                self.start(&nodes[index], settings, now);
            }
        }
    }
}

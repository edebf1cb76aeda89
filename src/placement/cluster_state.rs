//! Everything that a placement decision reads. Filters, explanations and victim searches only borrow it, so they
//! work on a clone as well as on the original.

use foldhash::HashMap;

use super::admitted_workloads::AdmittedWorkloads;
use super::alignment::AlignmentState;
use super::filter::FilterContext;
use super::gangs::GangTracker;
use super::maintenance::MaintenanceWindows;
use super::node_cache::NodeCache;
use super::node_info::Expectation;
use super::pod_cache::PodCache;
use super::{MonotonicTime, PlacementSettings};
use crate::model::Name;
use crate::model::flavor::FlavorInfo;

#[derive(Clone, Default)]
pub(super) struct ClusterState {
    pub settings: PlacementSettings,
    /// Until when Bindings that an earlier leader allowed may still land. Zero once that has passed.
    pub takeover_ends: MonotonicTime,
    pub nodes: NodeCache,
    pub pods: PodCache,
    pub admitted: AdmittedWorkloads,
    pub flavors: HashMap<Name, FlavorInfo>,
    pub gangs: GangTracker,
    pub alignment: AlignmentState,
    /// Whether queueing has yet to take the DRA catalog as it is now.
    pub has_new_catalog: bool,
    pub maintenance: MaintenanceWindows,
}

impl ClusterState {
    pub fn context(&self, now: MonotonicTime, min_expectation: Option<Expectation>) -> FilterContext<'_> {
        FilterContext {
            settings: &self.settings,
            dra: self.dra(),
            now,
            takeover_ends: self.takeover_ends,
            min_expectation,
        }
    }

    pub fn set_flavor(&mut self, name: Name, flavor: Option<FlavorInfo>) {
        if let Some(flavor) = flavor {
            self.flavors.insert(name, flavor);
            self.gangs.mark_all_stale();
        } else {
            self.flavors.remove(&name);
        }
        self.admitted.mark_changed();
        self.nodes.mark_all_changed();
    }

    /// Applies the changes that come from the passing of time, for which there is no event.
    pub fn advance_to(&mut self, now: MonotonicTime) {
        if !self.takeover_ends.is_zero() && now >= self.takeover_ends {
            self.takeover_ends = MonotonicTime::ZERO;
            self.nodes.mark_all_changed();
        }
        if self.maintenance.expire(now) {
            self.nodes.mark_all_changed();
        }
        self.nodes.expire_expectations(now);
        self.admitted.advance_to(now);
        self.gangs.check_heartbeats(&mut self.nodes, &self.settings, now);
        self.refresh_gangs(now);
    }

    /// Reserving capacity for gangs is costly, so it is done once for each batch of events.
    pub fn refresh_gangs(&mut self, now: MonotonicTime) {
        self.gangs.refresh(&mut self.nodes, &self.pods, &self.admitted, &self.flavors, &self.settings, now);
    }
}

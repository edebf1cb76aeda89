//! Which node takes a pod. Pure: no I/O, async or clock.
//!
//! Informers keep a `ClusterState` current. On that state, `filter` says whether a node takes a pod: as advice to the
//! scheduler (`extender`), as the last word on a Binding (`binding`), and for the tools (`inspect`). Pods that fit
//! nowhere wait in `unschedulable`, and may start a `preemption`. [`PlacementCore`] connects these parts. This
//! file has its background work and its change of leader, and `handlers` all that others call.

mod action;
mod admitted_workloads;
mod alignment;
mod audit;
mod batch;
mod binding;
mod binding_backoff;
mod charges;
mod cluster_state;
mod dra;
mod elastic_ungater;
mod extender;
mod filter;
mod filter_cache;
mod gang_pod_set;
mod gangs;
mod gauges;
mod handlers;
mod handover;
mod heartbeat_timers;
pub mod inspect;
mod inspect_devices;
mod maintenance;
mod node_cache;
mod node_class;
mod node_info;
mod node_snapshot;
mod numa_fit;
mod ordinary;
mod owner_graph;
mod pod_cache;
mod preemption;
mod quota;
mod room;
mod score;
mod settings;
mod slices;
mod stuck_pods;
mod surplus_pods;
mod terminating_pods;
#[cfg(test)]
mod tests;
mod time_slice;
mod ungater;
mod unschedulable;
mod vacancies;
mod volumes;

pub use self::action::PlacementAction;
use self::admitted_workloads::AdmittedWorkloads;
pub use self::alignment::{AllocationDecision, BindingClaims};
pub use self::audit::{AuditResult, RejectionCause};
pub use self::binding::{BindDecision, BindPod, BindRequest};
use self::cluster_state::ClusterState;
use self::elastic_ungater::ElasticUngater;
pub use self::extender::CandidateNode;
use self::extender::Extender;
pub use self::filter_cache::RefusalKind;
pub use self::gauges::{FragmentedNodes, NodeGauges, NumaGauge};
pub use self::handover::OpenReservations;
pub use self::node_info::NodeObject;
pub use self::ordinary::NodeRead;
pub use self::owner_graph::OwnerEvent;
use self::preemption::PodPreemptor;
pub use self::room::NodeRoom;
pub use self::settings::PlacementSettings;
use self::slices::WorkloadSlices;
use self::surplus_pods::SurplusPods;
pub use self::surplus_pods::surplus_message;
use self::time_slice::{Stopwatch, TimeSlice};
use self::ungater::Ungater;
use self::unschedulable::{Activator, Explainer, UnschedulablePods};
use crate::model::Name;
use crate::model::pod_info::PodInfo;
pub use crate::topology::{NodeDelta, StrandedNodes};

/// A point in time, on a clock that never jumps.
pub type MonotonicTime = std::time::Duration;

#[derive(Clone, Default)]
pub struct PlacementCore {
    cluster: ClusterState,
    extender: Extender,
    unschedulable: UnschedulablePods,
    activator: Activator,
    explainer: Explainer,
    preemptor: PodPreemptor,
    ungater: Ungater,
    slices: WorkloadSlices,
    elastic: ElasticUngater,
    surplus: SurplusPods,
    /// As queueing has found it. A gang that waits there has no pods yet.
    stranded_by_gangs: StrandedNodes,
    /// What the next [`Self::poll`] returns.
    actions: Vec<PlacementAction>,
}

impl PlacementCore {
    pub fn new(settings: PlacementSettings) -> Self {
        let admitted = AdmittedWorkloads::new(&settings);
        Self { cluster: ClusterState { settings, admitted, ..ClusterState::default() }, ..Self::default() }
    }

    /// Until then, Bindings that an earlier leader allowed may still land, so no pinning pod is placed.
    pub fn take_over(&mut self, until: MonotonicTime) {
        self.cluster.takeover_ends = until;
    }

    /// Whether the next leader can start without waiting.
    pub fn is_safe_to_hand_over(&self, now: MonotonicTime) -> bool {
        !self.cluster.pods.has_reservations() && now >= self.cluster.takeover_ends
    }

    pub fn export_reservations(&self, now: MonotonicTime) -> OpenReservations {
        handover::export(&self.cluster, now)
    }

    /// In place of [`Self::take_over`], once the pods are as current as the last leader's were.
    pub fn adopt_reservations(&mut self, open: &OpenReservations, received_at: MonotonicTime) {
        handover::adopt(&mut self.cluster, open, received_at);
    }

    /// Whether the standbys must learn of this allowed Binding before the API server does.
    pub fn must_reach_standbys(&self, request: &BindRequest) -> bool {
        let settings = &self.cluster.settings;
        let pod = self.cluster.pods.resolve(&request.pod).filter(|_| !request.dry_run && !request.observe_only);
        let is_charged =
            |pod: &PodInfo| !settings.shadow && self.cluster.admitted.charges.record_of(pod.uid()).is_some();
        pod.is_some_and(|pod| {
            is_charged(&pod) || (!settings.skips_extender(&pod) && handover::must_reach_standbys(&pod))
        })
    }

    /// A standby's [`Self::poll`]. It keeps only the actions that are asked for once and are still needed.
    pub fn stand_by(&mut self, now: MonotonicTime) {
        self.poll_alignment(now);
        let Self { cluster, actions, .. } = self;
        cluster.advance_to(now);
        cluster.nodes.clear_changes();
        let is_unmarked = |name: &Name| cluster.nodes.get(name).is_some_and(|node| node.mark_requested);
        actions.retain(|action| matches!(action, PlacementAction::MarkReported(node) if is_unmarked(&node.name)));
    }

    /// Makes the next [`Self::poll`] look at every pod that an earlier leader refused.
    pub fn promote(&mut self) {
        self.cluster.alignment.has_swept = false;
        for pod in self.cluster.pods.unbound().filter(|pod| pod.refused_before) {
            self.unschedulable.add_refused_earlier(pod);
        }
        self.cluster.nodes.mark_all_changed();
        self.cluster.admitted.mark_changed();
    }

    /// The background work, all at once.
    pub fn poll(&mut self, now: MonotonicTime) -> Vec<PlacementAction> {
        self.poll_slice(now, &|| now)
    }

    /// Whether [`Self::poll_slice`] ran out of time.
    pub fn has_unfinished_poll(&self) -> bool {
        self.activator.is_unfinished() || self.preemptor.is_unfinished() || self.explainer.is_unfinished()
    }

    /// A slice each of activating, preempting and explaining. It is due after changes, and about once a second.
    pub fn poll_slice(&mut self, now: MonotonicTime, stopwatch: Stopwatch) -> Vec<PlacementAction> {
        self.record_charges();
        self.poll_alignment(now);
        let Self { cluster, unschedulable, activator, explainer, preemptor, ungater, surplus, actions, .. } = self;
        cluster.advance_to(now);
        cluster.pods.verify_overdue_reservations(now, actions);
        ungater.ungate(cluster, now, actions);
        if cluster.settings.ungates {
            self.elastic.ungate(&cluster.admitted, now, actions);
        }
        actions.extend(activator.run(unschedulable, cluster, preemptor, now, TimeSlice::start(stopwatch)));
        preemptor.expire_nominations(&mut cluster.nodes, now);
        actions.extend(preemptor.preempt(cluster, unschedulable, now, TimeSlice::start(stopwatch)));
        actions.extend(explainer.run(unschedulable, cluster, preemptor, now, TimeSlice::start(stopwatch)));
        surplus.report(cluster, now, actions);
        cluster.nodes.clear_changes();
        cluster.admitted.clear_changes();
        std::mem::take(actions)
    }
}

//! Which node takes a pod. Pure: no I/O, async or clock.
//!
//! Informers keep a `ClusterState` current. On that state, `filter` says whether a node takes a pod: as advice to the
//! scheduler (`extender`), as the last word on a Binding (`binding`), and for the tools (`inspect`). Pods that fit
//! nowhere wait in `unschedulable`, and may start a `preemption`. [`PlacementCore`] connects these parts.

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

use std::ops::Range;
use std::sync::Arc;

pub use self::action::PlacementAction;
use self::admitted_workloads::AdmittedWorkloads;
pub use self::alignment::{AllocationDecision, BindingClaims};
pub use self::audit::{AuditResult, RejectionCause};
use self::binding::BindEffect;
pub use self::binding::{BindDecision, BindPod, BindRequest};
use self::cluster_state::ClusterState;
use self::elastic_ungater::ElasticUngater;
pub use self::extender::CandidateNode;
use self::extender::Extender;
pub use self::filter_cache::RefusalKind;
pub use self::gauges::{FragmentedNodes, NodeGauges, NumaGauge};
pub use self::handover::OpenReservations;
use self::inspect::{MayFit, NeverFits, NodeSummary};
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
use crate::api::kueue::{ResourceFlavor, Workload};
use crate::api::node_report::Report;
use crate::api::volume::ClaimView;
use crate::model::flavor::FlavorInfo;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::model::{Name, NamespacedName, ObjectId, Uid};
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

    // Events from the informers. `None` stands for an object that is gone.

    pub fn set_pod(&mut self, pod: PodInfo, now: MonotonicTime) {
        let ClusterState { settings, nodes, pods, admitted, gangs, .. } = &mut self.cluster;
        if pods.is_unchanged(&pod) {
            return;
        }
        if pod.is_terminal() {
            self.actions.extend(audit::audit_rejection(nodes, &pod));
            return self.remove_pod(pod.uid());
        }
        let (pod, old) = pods.update(pod, nodes, admitted);
        gangs.update_pod(old.as_deref(), Some(&pod));
        self.elastic.update_pod(old.as_deref(), Some(&pod));
        let Some(node) = &pod.node else {
            self.preemptor.renew_nomination(nodes, &pod);
            pods.note_failed_binding(&pod, old.as_deref(), nodes, now);
            if old.is_none() && pod.refused_before {
                self.unschedulable.add_refused_earlier(&pod);
                admitted.mark_changed();
            }
            return self.note_refusal_in_status(&pod, now);
        };
        if let Some(numa_nodes) = pods.confirm_bound(&pod, nodes.index_for(node), nodes, admitted, now)
            && !settings.shadow
            && pod.annotated_numa_nodes.as_deref() != Some(&numa_nodes)
        {
            self.actions.push(PlacementAction::Annotate(pod.id.clone(), numa_nodes));
        }
        self.preemptor.end_nomination(nodes, pod.uid());
        self.forget_filter_result(&pod);
    }

    pub fn remove_pod(&mut self, uid: &Uid) {
        let ClusterState { nodes, pods, admitted, gangs, .. } = &mut self.cluster;
        let Some(pod) = pods.remove(uid, nodes, admitted) else { return };
        admitted.charges.release(uid);
        gangs.update_pod(Some(&pod), None);
        self.elastic.update_pod(Some(&pod), None);
        self.preemptor.end_nomination(nodes, uid);
        self.forget_filter_result(&pod);
    }

    pub fn set_node(&mut self, name: &Name, object: Option<NodeObject>) {
        self.cluster.nodes.set_object(name, object, &mut self.actions);
        self.cluster.refresh_devices(name);
    }

    pub fn set_report(&mut self, name: &Name, report: Option<Arc<Report>>, now: MonotonicTime) {
        self.cluster.nodes.set_report(name, report, now, &mut self.actions);
        self.cluster.refresh_devices(name);
    }

    /// When the node's agent last renewed its Lease.
    pub fn set_heartbeat(&mut self, name: &Name, renewed_at: Option<MonotonicTime>, now: MonotonicTime) {
        self.cluster.nodes.set_heartbeat(name, renewed_at, &self.cluster.settings, now);
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let uid = Uid::new(workload.metadata.uid.as_deref().unwrap_or_default());
        let (before, now) = (self.slices.remove(&uid), self.slices.insert(workload));
        if let Some(before) = before.filter(|before| Some(before) != now.as_ref()) {
            self.slices_changed(&before);
        }
        let Some(key) = now else { return self.track_workload(workload) };
        self.untrack_workload(&uid);
        self.slices_changed(&key);
    }

    pub fn remove_workload(&mut self, uid: &Uid) {
        match self.slices.remove(uid) {
            Some(key) => self.slices_changed(&key),
            None => self.untrack_workload(uid),
        }
    }

    fn slices_changed(&mut self, key: &NamespacedName) {
        match self.slices.current(key) {
            Some(current) => self.track_workload(&current),
            None => self.untrack_workload(&slices::shared_uid(key)),
        }
        self.elastic.slices_changed(key);
    }

    fn track_workload(&mut self, workload: &Workload) {
        self.cluster.admitted.set_workload(workload);
        self.cluster.gangs.set_workload(workload);
        self.surplus.set_workload(workload);
    }

    fn untrack_workload(&mut self, uid: &Uid) {
        self.cluster.admitted.remove_workload(uid);
        self.cluster.gangs.remove_workload(uid);
        self.surplus.remove_workload(uid);
    }

    pub fn apply_owner_event(&mut self, event: OwnerEvent) {
        self.cluster.admitted.apply_owner_event(event);
    }

    /// Whether the namespace's Jobs can be queued at all; `None` once it is gone.
    pub fn set_namespace(&mut self, name: Name, managed: Option<bool>) {
        self.cluster.admitted.set_namespace(name, managed);
    }

    pub fn set_flavor(&mut self, name: Name, flavor: Option<&ResourceFlavor>) {
        self.cluster.set_flavor(name, flavor.map(FlavorInfo::of));
    }

    pub fn set_claim(&mut self, id: &ObjectId, claim: Option<&ClaimView>) {
        self.cluster.gangs.set_claim(id.into(), claim);
    }

    /// Also `None` for a PersistentVolume that every node can use.
    pub fn set_volume(&mut self, name: &Name, affinity: Option<VolumeAffinity>) {
        self.cluster.gangs.set_volume(name, affinity);
    }

    /// What a PodDisruptionBudget selects, and how many disruptions it allows.
    pub fn set_disruption_budget(&mut self, id: &ObjectId, budget: Option<(Selector, i32)>) {
        self.preemptor.set_budget(id.into(), budget, &mut self.unschedulable);
    }

    /// For queueing, which keeps a `TasCache` of its own. The first delta has every node.
    pub fn take_node_delta(&mut self, now: MonotonicTime) -> NodeDelta {
        self.cluster.gangs.activate();
        self.cluster.refresh_gangs(now);
        self.cluster.gangs.take_node_delta(&self.cluster.nodes)
    }

    /// Whether a poll has found something for the next [`Self::take_node_delta`].
    pub fn has_news_for_queueing(&self) -> bool {
        self.cluster.gangs.has_unsent_review()
    }

    // The scheduler extender.

    /// For each candidate, why it is refused. Expects the pod on a node that passes, or records it as unschedulable.
    pub fn filter(
        &mut self,
        pod: &Arc<PodInfo>,
        candidates: &[CandidateNode],
        now: MonotonicTime,
    ) -> Vec<Option<RefusalKind>> {
        // The scheduler asks about a pod that has a node only to make room for its resize, which is no admission.
        if self.passes_everywhere(pod) || pod.node.is_some() {
            return vec![None; candidates.len()];
        }
        self.forget_assumed_claims(Some(pod.uid()), now);
        self.extender.forget_refused_group(&mut self.cluster.nodes, pod);
        self.cluster.nodes.unexpect(pod.uid());
        self.cluster.refresh_gangs(now);
        let result = self.extender.filter(&self.cluster, pod, candidates, now);
        if !result.refusals.contains(&None) && self.is_ordinary(pod) {
            // Nominations, gangs and the pods that the scheduler does not know of only steer such a pod.
            let refusals = ordinary::filter(&self.cluster.nodes, pod, candidates);
            if refusals.contains(&None) {
                self.forget_filter_result(pod);
                return refusals;
            }
        }
        let is_bound = self.cluster.pods.get(pod.uid()).is_some_and(|known| known.node.is_some());
        if !is_bound && result.refusals.contains(&None) {
            self.forget_filter_result(pod);
            self.extender.expect_passed_pod(&mut self.cluster.nodes, pod, &result, now);
        } else if !is_bound {
            self.unschedulable.add(pod, &result, now);
            self.extender.note_refusal(pod);
            self.note_unschedulable_claims(pod, now);
            if !result.has_quota {
                self.surplus.note_refusal(pod.uid(), now);
            }
        }
        result.refusals
    }

    /// Whether the pod is not queued, and either exempt or of a kind that no kubelet pins.
    pub fn is_ordinary(&self, pod: &PodInfo) -> bool {
        ordinary::is_ordinary(&self.cluster, pod)
    }

    /// A score from 0 to 10 for each candidate.
    pub fn prioritize(&mut self, pod: &Arc<PodInfo>, candidates: &[CandidateNode], now: MonotonicTime) -> Vec<u8> {
        self.extender.prioritize(&mut self.cluster, pod, candidates, now)
    }

    /// The scheduler filters the next pod before it binds the last, and never says which node it chose. Waiting
    /// until this time for that Binding makes the result for `pod` exact instead of a guess.
    pub fn undecided_until(&self, pod: &PodInfo, now: MonotonicTime) -> Option<MonotonicTime> {
        self.extender.undecided_until(pod, now)
    }

    /// Whether the pod's nominated node is a candidate, and is held back only by victims that its report still shows.
    /// A refusal then would make the scheduler drop the nomination and preempt a second time.
    pub fn awaits_victims(&self, pod: &PodInfo, candidates: &[CandidateNode], now: MonotonicTime) -> bool {
        extender::awaits_victims(&self.cluster, pod, candidates, now) && !self.is_ordinary(pod)
    }

    /// For each node on which the scheduler has picked victims: victims that really free enough, or `None`.
    pub fn review_victims(
        &mut self,
        pod: &PodInfo,
        proposals: &[(Name, Vec<Uid>)],
        now: MonotonicTime,
    ) -> Vec<Option<Vec<Uid>>> {
        if self.cluster.settings.skips_extender(pod) || self.is_ordinary(pod) || pod.node.is_some() {
            return proposals.iter().map(|(_, victims)| Some(victims.clone())).collect();
        }
        self.cluster.refresh_gangs(now);
        self.preemptor.review_victims(&self.cluster, pod, proposals, now)
    }

    /// Whether the pod still waits for the victims of its [`PlacementAction::Evict`] on this node.
    pub fn is_preempting(&self, preemptor: &Uid, node: &str) -> bool {
        self.preemptor.nomination_of(preemptor).is_some_and(|(index, _)| self.cluster.nodes[index].name == node)
            && self.cluster.pods.get(preemptor).is_some_and(|pod| !pod.deleting)
    }

    /// The scheduler has moved on from the extender's last result for this pod.
    fn forget_filter_result(&mut self, pod: &PodInfo) {
        self.cluster.nodes.unexpect(pod.uid());
        self.unschedulable.remove(pod);
        self.extender.mark_decided(pod.uid());
    }

    // The binding webhook.

    /// The commit point: a Binding that this allows has its capacity reserved by the time that it returns.
    pub fn decide_binding(&mut self, request: &BindRequest, now: MonotonicTime) -> BindDecision {
        let Some(pod) = self.cluster.pods.resolve(&request.pod) else {
            return binding::decide_unseen_pod(&self.cluster.settings, request);
        };
        if let Some(decision) = self.decide_quota(request, &pod) {
            return decision;
        }
        let index = self.cluster.nodes.index_for(&request.node);
        self.cluster.pods.back_off_if_failing(pod.uid(), self.cluster.settings.bind_deadline, now);
        self.cluster.refresh_gangs(now);
        let (decision, effect) = binding::decide(&self.cluster, request, &pod, index, now);
        match effect {
            _ if request.dry_run => {}
            BindEffect::Reserve(assigned, reservation) => {
                self.forget_filter_result(&pod);
                let ClusterState { nodes, pods, admitted, .. } = &mut self.cluster;
                pods.reserve(index, assigned, reservation, nodes, admitted);
            }
            BindEffect::Expect(expectation) => {
                self.extender.mark_decided(pod.uid());
                self.cluster.nodes.expect(&pod, index, expectation, now);
                self.steer(&decision, &pod, index, now);
            }
            BindEffect::Forget => {
                self.forget_filter_result(&pod);
                self.surplus.note_refusal(pod.uid(), now);
            }
        }
        decision
    }

    /// The Workload that the pod names.
    pub fn workload_named_by(&self, pod: &BindPod) -> Option<Name> {
        self.cluster.pods.resolve(pod)?.workload.clone()
    }

    pub fn knows(&self, pod: &BindPod) -> bool {
        self.cluster.pods.resolve(pod).is_some()
    }

    pub fn binds_ordinary_pod(&self, request: &BindRequest) -> bool {
        self.cluster.pods.resolve(&request.pod).is_some_and(|pod| self.is_ordinary(&pod))
    }

    /// Whether berth may send this Binding in the scheduler's place, once it has allowed it.
    pub fn may_send_binding(&self, request: &BindRequest) -> bool {
        let ClusterState { settings, pods, .. } = &self.cluster;
        let is_checked = !settings.shadow && !settings.is_exempt(request);
        is_checked && pods.resolve(&request.pod).is_some_and(|pod| !self.is_ordinary(&pod) && !pod.has_claims())
    }

    /// For an ordinary pod that [`Self::decide_binding`] refused. The refusal stands only if `read` bears it out.
    pub fn recheck_binding(
        &mut self,
        request: &BindRequest,
        read: Option<&NodeRead>,
        now: MonotonicTime,
    ) -> BindDecision {
        let index = self.cluster.nodes.index_for(&request.node);
        if let Some((pod, read)) = self.cluster.pods.resolve(&request.pod).zip(read)
            && let Err(reason) = ordinary::check_read(&self.cluster.nodes[index], read, &pod, now)
        {
            return BindDecision::Refuse(reason);
        }
        self.decide_binding(&BindRequest { observe_only: true, ..request.clone() }, now)
    }

    /// Ends a hold that ran out of time, or whose caller has left.
    pub fn cancel_hold(&mut self, request: &BindRequest) {
        if let Some(pod) = self.cluster.pods.resolve(&request.pod).filter(|_| !request.dry_run) {
            self.cluster.nodes.unexpect(pod.uid());
        }
    }

    /// A read that began at `read_at` showed the pod unbound or gone, which ends the reservations due by then.
    pub fn found_unbound(&mut self, uid: &Uid, read_at: MonotonicTime) {
        self.cluster.pods.end_due_reservations(uid, read_at, &mut self.cluster.nodes, &mut self.cluster.admitted);
    }

    /// The pod, if the binding webhook allowed it to be created with a nodeName and the informer has not shown it.
    pub fn pod_being_created(&self, uid: &Uid) -> Option<Arc<PodInfo>> {
        self.cluster.pods.being_created(uid).cloned()
    }

    /// A read showed that the API server has turned the creation down.
    pub fn creation_failed(&mut self, uid: &Uid) {
        if self.pod_being_created(uid).is_some() {
            self.found_unbound(uid, MonotonicTime::MAX);
        }
    }

    // Metrics and tools.

    pub fn unschedulable_count(&self) -> usize {
        self.unschedulable.len()
    }

    pub fn gauges(&self, now: MonotonicTime) -> Vec<NodeGauges> {
        gauges::node_gauges(self.cluster.nodes.iter(), &self.fragmented_nodes(), now)
    }

    /// Ranges of at most `size` that cover all nodes, for a caller that lets go of the lock between them.
    pub fn node_ranges(&self, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let end = self.cluster.nodes.indexes().len();
        // With no nodes, there is one empty range.
        (0..end.max(1)).step_by(size).map(move |start| start..end.min(start + size))
    }

    pub fn fragmented_nodes(&self) -> FragmentedNodes {
        FragmentedNodes::of(&self.unschedulable, &self.stranded_by_gangs, &self.cluster.nodes)
    }

    pub fn set_stranded_by_gangs(&mut self, stranded: StrandedNodes) {
        self.stranded_by_gangs = stranded;
    }

    pub fn gauges_of(&self, nodes: Range<usize>, fragmented: &FragmentedNodes, now: MonotonicTime) -> Vec<NodeGauges> {
        gauges::node_gauges(self.cluster.nodes.iter().take(nodes.end).skip(nodes.start), fragmented, now)
    }

    /// Why no node that is present could take the pod, even if it were empty.
    pub fn never_fits_warning(&self, pod: &PodInfo) -> Option<String> {
        Some(self.never_fits_on(0..usize::MAX, pod).ok()??.warning)
    }

    pub fn never_fits_on(&self, nodes: Range<usize>, pod: &PodInfo) -> Result<Option<NeverFits>, MayFit> {
        let nodes = self.cluster.nodes.iter().take(nodes.end).skip(nodes.start).map(|(_, node)| node);
        inspect::never_fits_on(nodes, &self.cluster.settings, pod)
    }

    pub fn node_summaries(&self, now: MonotonicTime) -> impl Iterator<Item = NodeSummary<'_>> {
        self.cluster.nodes.iter().filter_map(move |(_, node)| NodeSummary::of(node, &self.cluster.settings, now))
    }

    pub fn node_summary(&self, name: &str, now: MonotonicTime) -> Option<NodeSummary<'_>> {
        NodeSummary::of(self.cluster.nodes.get(name)?, &self.cluster.settings, now)
    }

    /// Filters a pod, whatever its Workload, so that [`Self::gauges`] shows the capacity that it cannot use.
    pub fn note_refusals(&mut self, mut pod: PodInfo, now: MonotonicTime) {
        pod.owner = None;
        pod.workload = None;
        let pod = Arc::new(pod);
        self.filter(&pod, &inspect::candidates(&self.cluster.nodes, &pod), now);
        self.cluster.nodes.unexpect(pod.uid());
    }

    /// As if every kubelet had released its terminating pods and admitted the arriving ones, and had been reported.
    pub fn assume_in_flight_pods_admitted(&mut self) {
        for index in self.cluster.nodes.indexes() {
            self.cluster.nodes.simulate_kubelet(index);
        }
    }

    /// Binds the pod, and lets the kubelet admit it.
    pub fn assume_bound(&mut self, mut pod: PodInfo, node: &Name, now: MonotonicTime) {
        pod.node = Some(node.clone());
        self.set_pod(pod, now);
        let index = self.cluster.nodes.index_for(node);
        self.cluster.nodes.simulate_kubelet(index);
        self.cluster.refresh_gangs(now);
    }

    /// For a core that is never polled.
    pub fn discard_actions(&mut self) {
        self.actions.clear();
    }
}

//! Bindings, from the binding webhook and the bind verb.

use std::sync::Arc;

use crate::model::pod_info::PodInfo;
use crate::model::{Name, Uid};
use crate::placement::binding::BindEffect;
use crate::placement::cluster_state::ClusterState;
use crate::placement::node_info::Expectation;
use crate::placement::{BindDecision, BindPod, BindRequest, MonotonicTime, NodeRead, PlacementCore, binding, ordinary};

impl PlacementCore {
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

    /// Ends a hold after which the scheduler sends a Binding of its own. The pod keeps its position, as the pods behind it
    /// were filtered in that order, but blocks none of them until that Binding comes.
    pub fn suspend_hold(&mut self, request: &BindRequest, now: MonotonicTime) {
        if let Some(pod) = self.cluster.pods.resolve(&request.pod)
            && let Some(index) = self.cluster.nodes.expected_node(pod.uid())
        {
            self.cluster.nodes.expect(&pod, index, Expectation::PassedFilter, now);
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
}

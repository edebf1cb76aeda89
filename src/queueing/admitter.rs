//! Carries out admissions and preemptions: changes the Workloads, and has everything else follow at once.

use jiff::Timestamp;

use super::cache::TreeId;
use super::policy;
use super::reconciler::Reconciler;
use super::scheduler::{AdmissionDecision, CycleResult, PreemptionDecision};
use super::timeline::StartLog;

pub(super) struct Admitter<'a> {
    pub parts: Reconciler<'a>,
    pub starts: &'a mut StartLog,
}

impl Admitter<'_> {
    pub fn carry_out(&mut self, tree: TreeId, result: &CycleResult, now: Timestamp) {
        for workload in result.new_reasons.iter().filter_map(|id| self.parts.workloads.get(*id)) {
            self.parts.messages.mark_stale(workload);
        }
        for of_preemptor in result.preemptions.chunk_by(|a, b| a.preemptor == b.preemptor) {
            let mut summary = PreemptionDecision::summary(of_preemptor, self.parts.workloads);
            for preemption in of_preemptor {
                self.preempt(tree, preemption, &mut summary, now);
            }
        }
        for admission in &result.admissions {
            if !self.parts.cache.is_admission_blocked() {
                self.admit(admission, now);
            }
        }
    }

    /// The first victim that is a Workload takes the `summary` of them all.
    fn preempt(&mut self, tree: TreeId, decision: &PreemptionDecision, summary: &mut Option<String>, now: Timestamp) {
        let parts = &mut self.parts;
        parts.leftovers.preempt(decision.victim, parts.cache, parts.queues);
        if let [Some(preemptor), Some(victim)] = parts.workloads.get_two_mut(decision.preemptor, decision.victim) {
            decision.evict(preemptor, victim, summary.take(), now);
            parts.messages.mark_stale(preemptor);
            parts.queues.tree_mut(tree).loop_guard.evicting(decision.preemptor, decision.victim);
            parts.reconcile_workload(decision.victim, now);
        }
    }

    pub fn admit(&mut self, decision: &AdmissionDecision, now: Timestamp) {
        let parts = &mut self.parts;
        let id = decision.entry.order.id;
        let Some((tree, queue)) = parts.cache.hierarchy.queue(&decision.queue) else { return };
        if !parts.cache.bookings.still_allow(tree, queue, decision, now) {
            return;
        }
        // An earlier admission of the same cycle may have reached a user's cap, or used up the budget.
        if parts.queues.pending(queue).is_parked(&decision.entry.class) {
            return;
        }
        // The same cycle may have preempted the slice whose quota this one counts on.
        let Some(workload) = parts.workloads.get_mut(id).filter(|it| it.slice_obstacle().is_none()) else { return };
        decision.reserve_quota(workload, queue, now);
        if let (Some(local), Some(settings)) = (&decision.entry.class.sub_queue, &parts.config.admission_fair_sharing) {
            parts.usage_history.charge(local, &workload.added_usage(), settings);
        }
        if !queue.spec.backfills() {
            decision.mark_overtaken(parts.queues.pending(queue), parts.workloads, parts.messages, now);
        }
        self.starts.started(id, &queue.name, now);
        parts.assume(id, decision.topology.as_ref(), now);
        parts.usage_history.update_scores(parts.cache, parts.queues, parts.messages, parts.changed);
        policy::apply(parts, now);
        parts.messages.charge_admission_write(now);
    }
}

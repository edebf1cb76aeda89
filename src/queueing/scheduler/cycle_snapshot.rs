//! The quota and topology of one cycle, with what the entries so far have taken.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::flavor_assigner::{Assignment, AssignmentMode};
use super::{AdmissionDecision, CycleEntry, CycleInput, CycleResult, PreemptionDecision};
use crate::queueing::WorkloadId;
use crate::queueing::cache::{AdmittedWorkload, QuotaSnapshot, QuotaUsage, QuotaView, UsageOverlay};
use crate::queueing::queue::QueueRules;
use crate::queueing::tas::TopologyFitCheck;
use crate::topology::{TasAssignment, TasCache, TasRequest, TasSnapshot};

pub struct CycleSnapshot<'a> {
    /// With the admissions, and with the quota that is kept for the entries that wait.
    quota: QuotaSnapshot<'a>,
    /// With the admissions alone.
    admitted_quota: QuotaSnapshot<'a>,
    tas_cache: &'a TasCache,
    /// `None` until an entry has taken capacity on the nodes.
    topology: Option<TasSnapshot<'a>>,
    /// Their usage is still in both quota snapshots.
    victims: BTreeMap<WorkloadId, &'a AdmittedWorkload>,
}

impl<'a> CycleSnapshot<'a> {
    pub fn new(input: &CycleInput<'a>, overlays: &'a mut [UsageOverlay; 2]) -> Self {
        let [quota, admitted_quota] =
            overlays.each_mut().map(|overlay| QuotaSnapshot::new(input.tree.quota(), overlay));
        Self { quota, admitted_quota, tas_cache: input.topology, topology: None, victims: BTreeMap::new() }
    }

    pub fn trial(&mut self) -> QuotaSnapshot<'_> {
        self.quota.trial()
    }

    /// The quota once the victims so far have gone.
    pub fn without_victims(&mut self) -> QuotaSnapshot<'_> {
        let mut quota = self.quota.trial();
        self.victims.values().for_each(|victim| quota.remove_usage(&victim.usage));
        quota
    }

    /// Returns whether the entry gets its quota, now or once its victims have gone.
    pub(super) fn admit_or_preempt(&mut self, entry: &CycleEntry<'a>, result: &mut CycleResult) -> bool {
        let CycleEntry { queue, head, assignment, .. } = entry;
        if assignment.mode == AssignmentMode::NoVictims {
            // If this ClusterQueue cannot always reclaim, reserve its head's quota, so that no other borrows it now.
            if QueueRules::of(queue).reserves {
                let unused = |&(index, amount)| (index, self.quota.unused(index, assignment.height > 0).min(amount));
                let kept: QuotaUsage = assignment.usage.iter().map(unused).collect();
                self.quota.add_usage(&kept);
            }
            return false;
        }
        let mut fits = self.still_fits(assignment);
        let mut topology = None;
        if fits && let Some((requests, nominated)) = &assignment.topology {
            topology = self.assume_topology(entry, requests, nominated);
            fits = topology.is_some();
        }
        if !fits {
            if assignment.mode == AssignmentMode::Preempt {
                result.skipped_preemptors.push(queue.name.clone());
            }
            return false;
        }

        self.quota.add_usage(&assignment.usage);
        let evicts = !assignment.awaits_min_run_time();
        for victim in &assignment.victims {
            self.victims.insert(victim.workload.id, victim.workload);
            if evicts && !victim.workload.evicted {
                result.preemptions.push(PreemptionDecision {
                    preemptor: head.order.id,
                    by_queue: queue.name.clone(),
                    victim: victim.workload.id,
                    reason: victim.reason,
                });
            }
        }
        if assignment.mode == AssignmentMode::Fit {
            self.admitted_quota.add_usage(&assignment.usage);
            result.admissions.push(AdmissionDecision {
                queue: queue.name.clone(),
                entry: head.clone(),
                counts: assignment.counts.clone(),
                flavors: assignment.flavors.clone(),
                topology,
            });
        }
        true
    }

    fn still_fits(&mut self, assignment: &Assignment) -> bool {
        if assignment.victim_workloads().any(|victim| self.victims.contains_key(&victim.id)) {
            return false;
        }
        let mut without_victims = self.quota.trial();
        for victim in self.victims.values().copied().chain(assignment.victim_workloads()) {
            without_victims.remove_usage(&victim.usage);
        }
        // Victims hold their quota until they have stopped, so an admission must also fit beside them.
        let starts_beside_victims = assignment.mode == AssignmentMode::Fit && !self.victims.is_empty();
        without_victims.fits(&assignment.usage)
            && (!starts_beside_victims || self.admitted_quota.fits(&assignment.usage))
    }

    /// The topology assignment, made anew beside those of earlier entries. `None` if they have taken the capacity.
    fn assume_topology(
        &mut self,
        CycleEntry { assignment, claimed_nodes, .. }: &CycleEntry,
        requests: &[TasRequest],
        nominated: &TasAssignment,
    ) -> Option<TasAssignment> {
        let mut earlier = self.topology.as_ref().map(Cow::Borrowed);
        if let Some(earlier) = &mut earlier {
            claimed_nodes.iter().for_each(|claimed| earlier.to_mut().assume(claimed));
        }
        let found = match earlier {
            None => nominated.clone(),
            Some(topology) if assignment.mode == AssignmentMode::Fit => topology.find_assignment(requests)?,
            Some(topology) => TopologyFitCheck { snapshot: topology.into_owned().after_termination(), requests }
                .assignment_without(self.victims.values().copied().chain(assignment.victim_workloads()))?,
        };
        self.topology.get_or_insert_with(|| self.tas_cache.snapshot()).assume(&found);
        Some(found)
    }
}

//! Finds the Workloads that have to go so that another fits.

mod classic;
mod fair;
mod repeats;

use std::cmp::Reverse;

pub use repeats::Repeats;

use super::order::{Rank, score_of};
use super::quota::{CellId, PairId, Quota};
use super::siting::RoomTest;
use super::spec::Victims;
use super::tree::{Holder, Member, Seniority};
use crate::api::config::PreemptionStrategy;
use crate::api::kueue::reason;
use crate::model::Amount;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    InClusterQueue,
    Reclamation,
    FairSharing,
    ReclaimWhileBorrowing,
}

impl Cause {
    /// The reason of the Preempted condition.
    pub fn code(self) -> &'static str {
        match self {
            Self::InClusterQueue => reason::IN_CLUSTER_QUEUE,
            Self::Reclamation => reason::IN_COHORT_RECLAMATION,
            Self::FairSharing => reason::IN_COHORT_FAIR_SHARING,
            Self::ReclaimWhileBorrowing => reason::IN_COHORT_RECLAIM_WHILE_BORROWING,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Victim<'a> {
    pub holder: &'a Holder,
    pub cause: Cause,
}

/// One waiting Workload against the holders of its tree. Trials change `quota`, and leave it as they found it.
pub struct Contest<'a, 'b> {
    pub quota: &'b mut Quota,
    pub members: &'a [Member],
    pub member: &'a Member,
    pub rank: Rank,
    pub repeats: &'b Repeats,
    /// Whether holders that have not had their minimum run time count, as victims to wait for.
    pub patient: bool,
    /// Empty without fair sharing.
    pub strategies: &'b [PreemptionStrategy],
}

/// Whether the nodes have room for the preemptor without these victims.
type HasRoom<'r> = &'r mut dyn FnMut(&[Victim]) -> bool;

/// A holder that the policies allow to evict.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    holder: &'a Holder,
    /// The past usage of its LocalQueue, which counts inside the preemptor's own queue.
    score: u64,
}

impl Candidate<'_> {
    fn turn(&self) -> (Reverse<u64>, Seniority) {
        (Reverse(self.score), self.holder.seniority)
    }
}

impl<'a> Contest<'a, '_> {
    /// Victims that make room for `usage`, none of them needless; or nobody, if that cannot be done.
    pub fn victims(
        &mut self,
        contested: &[PairId],
        usage: &[(CellId, Amount)],
        mut test: Option<&mut RoomTest>,
    ) -> Vec<Victim<'a>> {
        let needs_room = test.is_some();
        let has_room: HasRoom = &mut |victims| {
            test.as_mut().is_none_or(|test| test.plan_without(victims.iter().map(|victim| victim.holder)).is_some())
        };
        let candidates = self.candidates(contested, usage);
        let everyone = || {
            candidates.iter().map(|it| Victim { holder: it.holder, cause: Cause::InClusterQueue }).collect::<Vec<_>>()
        };
        if candidates.is_empty() || (needs_room && !has_room(&everyone())) {
            Vec::new()
        } else if self.strategies.is_empty() {
            classic::victims(self, candidates, contested, usage, has_room)
        } else {
            fair::victims(self, candidates, contested, usage, has_room)
        }
    }

    fn candidates(&mut self, contested: &[PairId], usage: &[(CellId, Amount)]) -> Vec<Candidate<'a>> {
        let policy = &self.member.spec.preemption;
        let mut candidates = Vec::new();
        for holder in self.allowed_in(self.member, policy.in_queue, contested) {
            candidates.push(Candidate { holder, score: score_of(&holder.lane, &self.member.scores) });
        }
        if policy.in_cohort != Victims::Nobody && self.reaches_other_queues(&candidates, contested, usage) {
            let others = self.members.iter().filter(|other| other.node != self.member.node && other.inactive.is_none());
            for other in others.filter(|other| self.quota.borrows_in(other.node, contested)) {
                let holders = self.allowed_in(other, policy.in_cohort, contested);
                candidates.extend(holders.map(|holder| Candidate { holder, score: 0 }));
            }
        }
        candidates
    }

    /// False only if no holder in another queue could be a victim, which saves looking at them all.
    fn reaches_other_queues(&mut self, own: &[Candidate], contested: &[PairId], usage: &[(CellId, Amount)]) -> bool {
        match self.strategies.is_empty() {
            true => classic::reaches_other_queues(self, !own.is_empty(), contested, usage),
            false => fair::reaches_other_queues(self, own, contested, usage),
        }
    }

    fn allowed_in(
        &self,
        member: &'a Member,
        policy: Victims,
        contested: &[PairId],
    ) -> impl Iterator<Item = &'a Holder> {
        let Rank { priority: Reverse(priority), queued_at, id } = self.rank;
        member.holders.values().take_while(move |holder| policy.reaches(priority, holder.seniority.priority)).filter(
            move |holder| {
                let spared_as_older = policy == Victims::LowerOrNewerEqualPriority
                    && holder.seniority.priority == priority
                    && holder.queued_at <= queued_at;
                let in_the_way = holder.usage.iter().any(|(cell, _)| contested.contains(&self.quota.cell(*cell).pair));
                let immune =
                    holder.unwritable || (holder.protected && !self.patient) || self.repeats.is_spent(id, holder.id);
                in_the_way && !spared_as_older && (holder.evicted || !immune)
            },
        )
    }

    /// Given victims whose usage is out of `quota`, keeps those that `fits` needs, and puts all usage back.
    fn spare_needless(
        &mut self,
        mut victims: Vec<Victim<'a>>,
        fits: impl Fn(&Quota) -> bool,
        has_room: HasRoom,
    ) -> Vec<Victim<'a>> {
        for index in (0..victims.len().saturating_sub(1)).rev() {
            self.quota.take(&victims[index].holder.usage);
            if fits(self.quota) && has_room(&[&victims[..index], &victims[index + 1..]].concat()) {
                victims.swap_remove(index);
            } else {
                self.quota.give_back(&victims[index].holder.usage);
            }
        }
        self.restore(&victims);
        victims
    }

    fn restore(&mut self, victims: &[Victim]) {
        victims.iter().for_each(|victim| self.quota.take(&victim.holder.usage));
    }
}

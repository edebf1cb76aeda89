//! The start times of waiting jobs. They are worked out when asked for, and never stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use smallvec::{SmallVec, smallvec};

use super::forecast::forecast;
use super::hold::may_need_checks;
use super::plan::{Claim, Plan, Planner, Promise};
use super::search::{Search, running};
use super::{ENDLESS, UNKNOWN};
use crate::api::kueue::condition;
use crate::model::start::{StartCaveat, StartTimes};
use crate::model::{Name, NamespacedName, Resolvability};
use crate::queueing::cache::{AdmittedWorkload, ClusterQueueState, CohortTree, QueueIndex, QuotaUsage, TreeId};
use crate::queueing::queue::QueueEntry;
use crate::queueing::{QueueingCore, WorkloadId};

/// Stopping a job and admitting the next take a few writes each.
pub(super) const HANDOVER_SECONDS: i64 = 10;
/// How many ways for the running jobs to end are tried, and how many of them must agree.
const SCENARIOS: usize = 15;
const AGREEING: usize = 6;
/// Each visits all scenarios, in an order of its own, so that the jobs do not all end early in the same one.
const STRIDES: [usize; 8] = [1, 2, 4, 7, 8, 11, 13, 14];
/// Among more running jobs than this, early and late ends cancel out, and one scenario is enough.
const MANY_JOBS: usize = 256;
/// For so many kinds of gang that lack room, it is worked out when they would have it. The others get no likely start.
const MAX_ROOM_SEARCHES: usize = 32;

/// The start times that have been worked out so far, for one instant. One job's take as long as those of its cohort.
#[derive(Default)]
pub struct StartForecast(BTreeMap<TreeId, BTreeMap<WorkloadId, StartTimes>>);

/// `None` for a second beyond any date, as that of a job without a limit.
fn finite_time(second: i64) -> Option<Timestamp> {
    Timestamp::from_second(second).ok()
}

impl QueueingCore {
    /// Neither time is known for a Workload that is not in line, unless it waits for its Reservation.
    pub fn start_of(&self, workload: &NamespacedName, known: &mut StartForecast, now: Timestamp) -> StartTimes {
        let mut find = || {
            let workload = self.workloads.find(workload).filter(|it| it.admission().is_none())?;
            if workload.queue_entry().is_none() {
                let waits = self.why(&NamespacedName::from(&workload.spec.object), now)?.resolvability()
                    == Resolvability::NotNow;
                let likely = self.cache.bookings.opens_for(workload).filter(|_| waits && !workload.spec.held)?;
                return Some(StartTimes {
                    likely: Some(likely),
                    latest: None,
                    could_move: vec![StartCaveat::JobsAhead],
                });
            }
            let queue = &self.cache.objects.local_queues().get(&workload.spec.local)?.queue;
            let (tree, _) = self.cache.hierarchy.queue(queue)?;
            known.0.entry(tree.id()).or_insert_with(|| self.starts_in(tree, now)).get(&workload.id).cloned()
        };
        find().unwrap_or_default()
    }

    /// For the waiting Workloads of a ClusterQueue that have any.
    pub fn start_times(&self, queue: &Name, now: Timestamp) -> BTreeMap<NamespacedName, StartTimes> {
        let mut known = StartForecast::default();
        let workloads = self.cache.usage.queue(queue).workloads().filter_map(|id| self.workloads.get(id));
        let starts = workloads.map(|it| NamespacedName::from(&it.spec.object)).map(|key| {
            let start = self.start_of(&key, &mut known, now);
            (key, start)
        });
        starts.filter(|(_, start)| !start.is_unknown()).collect()
    }

    fn starts_in(&self, tree: &CohortTree, now: Timestamp) -> BTreeMap<WorkloadId, StartTimes> {
        let planner = self.planner(tree, now);
        let strict = planner.plan_for_strict_queue();
        let plan = strict.as_ref().unwrap_or(&planner.queues.plan);
        let mut starts = BTreeMap::new();
        for claim in &plan.claims {
            let Some((queue, job)) = &claim.holder else { continue };
            starts.entry(job.order.id).or_insert_with(|| {
                let bound = planner.bound(plan, claim);
                StartTimes { likely: planner.likely_start(*queue, job, bound.latest), ..bound }
            });
        }
        let mut searched = foldhash::HashMap::default();
        let mut has_room_from = |queue: &ClusterQueueState, job: &QueueEntry| {
            let Ok(flavors) = job.class.requests.preferred_flavors(queue, tree.quota()) else { return ENDLESS };
            let flavors = flavors.iter().map(|it| it.flavor).collect();
            let class = Arc::as_ptr(&job.class);
            match job.class.requests.tas.as_ref().and_then(|_| self.tas.shortfall(queue, &job.class, flavors)) {
                None => planner.now,
                Some(lack) if lack.never || (searched.len() >= MAX_ROOM_SEARCHES && !searched.contains_key(&class)) => {
                    ENDLESS
                }
                Some(_) => *searched.entry(class).or_insert_with(|| {
                    planner.likely_start(queue.index, job, None).map_or(ENDLESS, Timestamp::as_second)
                }),
            }
        };
        let firsts =
            starts.iter().map(|(id, start)| (*id, start.likely.map_or(ENDLESS, Timestamp::as_second))).collect();
        for (id, likely) in forecast(planner, &firsts, &mut has_room_from) {
            let could_move = vec![StartCaveat::JobsAhead, StartCaveat::LaterJobs];
            starts.entry(id).or_insert(StartTimes { likely: finite_time(likely), latest: None, could_move });
        }
        starts
    }
}

impl Planner<'_> {
    /// The head of a StrictFIFO queue needs no claim to have a latest start, if there is no other queue to pass it.
    fn plan_for_strict_queue(&self) -> Option<Plan> {
        let [queue] = self.tree.queues() else { return None };
        let is_by_age = |job: &QueueEntry| job.class.sub_queue.is_none() && job.class.fair_user().is_none();
        let head = self.queues.pending(queue.index).head().filter(|head| queue.spec.strict && is_by_age(head))?;
        let (mut plan, running) = (self.empty_plan(), running(self.tree, self.now, |workload| workload.ends));
        let slot = Search { before: UNKNOWN, ..self.search(&plan.claims, queue.index, &head) }.earliest(|| &running)?;
        plan.add(self.tree, self.claim((queue.index, &head), slot, Promise::Alone, ENDLESS));
        plan.first_end = running.iter().map(|it| it.workload.ends).min().unwrap_or(ENDLESS);
        Some(plan)
    }

    /// The latest start with what could move it, or why there is none.
    pub(super) fn bound(&self, plan: &Plan, claim: &Claim) -> StartTimes {
        use StartCaveat::*;
        let Some((queue, job)) = &claim.holder else { return StartTimes::default() };
        let queue = self.tree.queue(*queue);
        let against = [
            (NoTimeLimit, claim.promise == Promise::OpenEnded),
            (OtherQueues, claim.promise == Promise::Borrowed || self.is_contested(plan, claim)),
            // They go before any reserved start.
            (Reservation, self.cache.bookings.opens_by(self.tree, claim.start.saturating_add(HANDOVER_SECONDS))),
            (OlderJobs, queue.spec.strict && self.has_older_job_aside(queue, job)),
            (AdmissionChecks, may_need_checks(queue, &job.class.requests)),
            (UnreadyPods, self.cache.objects.config().wait_for_pods_ready.block_admission),
            (Overrun, plan.first_end.saturating_add(HANDOVER_SECONDS) < self.now && self.waits_for_overrun(claim)),
        ];
        let mut could_move: Vec<_> =
            against.iter().filter(|(_, applies)| *applies).map(|(caveat, _)| *caveat).collect();
        if !could_move.is_empty() {
            could_move.push(LaterJobs);
            return StartTimes { likely: None, latest: None, could_move };
        }
        could_move = vec![HigherPriority, QuotaChange, Overrun];
        could_move.extend(queue.spec.strict.then_some(OlderJobs));
        could_move.extend(claim.nodes.as_ref().map(|_| Nodes));
        could_move.extend(queue.spec.policy.as_ref().and_then(|policy| policy.budget.as_ref()).map(|_| Budget));
        let victims = claim.victims.iter().map(|id| self.workloads.get(*id).map_or(0, |it| it.grace_seconds()));
        let to_stop = victims.max().map_or(0, |grace| grace.saturating_add(HANDOVER_SECONDS));
        let latest = finite_time(claim.start.max(self.now).saturating_add(to_stop).saturating_add(HANDOVER_SECONDS));
        StartTimes { likely: None, latest, could_move }
    }

    /// Under StrictFIFO, a job that is held or backs off comes back at its old place.
    fn has_older_job_aside(&self, queue: &ClusterQueueState, head: &QueueEntry) -> bool {
        let mut workloads = self.cache.usage.queue(&queue.name).workloads().filter_map(|id| self.workloads.get(id));
        workloads.any(|it| {
            let waits = it.admission().is_none() && it.spec.active && !it.is(condition::FINISHED);
            waits && it.queue_order(self.cache.objects.config()) < head.order
        })
    }

    fn shares_quota(&self, claim: &Claim, usage: &QuotaUsage) -> bool {
        let flavor_of = |index| &self.tree.quota().flavor_resource_of(index).flavor;
        usage.iter().any(|(other, _)| claim.usage.iter().any(|(own, _)| flavor_of(*own) == flavor_of(*other)))
    }

    /// Whether a job that should be gone by now still holds some of the flavors. Nothing says when it will be.
    fn waits_for_overrun(&self, claim: &Claim) -> bool {
        let mut admitted = self.tree.queues().iter().flat_map(|queue| queue.admitted.values());
        admitted.any(|it| it.ends.saturating_add(HANDOVER_SECONDS) < self.now && self.shares_quota(claim, &it.usage))
    }

    /// Whether a job of another queue could take its place: one that was promised a start earlier and can move to other
    /// nodes or flavors, or one of another tree, which heeds no claim of this one, on the same nodes.
    fn is_contested(&self, plan: &Plan, claim: &Claim) -> bool {
        let mut earlier = plan.claims.iter().take_while(|other| other.job() != claim.job());
        let can_move_here = |other: &Claim| {
            let Some((queue, job)) = other.holder.as_ref().filter(|_| other.promise == Promise::WithinNominal) else {
                return false;
            };
            job.class.requests.groups.iter().any(|request| {
                let usage = |it| request.usage(self.tree.queue(*queue), it, job.class.requests.min_counts()).collect();
                (claim.nodes.is_some() || request.allowed_flavors().count() > 1)
                    && request.allowed_flavors().any(|flavor| self.shares_quota(claim, &usage(flavor)))
            })
        };
        let has_strangers = |(index, _): &(_, _)| {
            let mut queues =
                self.cache.objects.queues_with_flavor(&self.tree.quota().flavor_resource_of(*index).flavor);
            queues.any(|name| self.cache.hierarchy.queue(name).is_some_and(|(tree, _)| tree.id() != self.tree.id()))
        };
        earlier.any(can_move_here) || (claim.nodes.is_some() && claim.usage.iter().any(has_strangers))
    }

    /// The times at which a job that holds quota may end, in order.
    pub(super) fn likely_ends(&self, admitted: &AdmittedWorkload) -> SmallVec<[i64; 4]> {
        let Some(workload) = self.workloads.get(admitted.id).filter(|_| !admitted.evicted) else {
            return smallvec![admitted.ends];
        };
        let running = workload.since(condition::ADMITTED).map_or(0, |since| (self.now - since.as_second()).max(0));
        let rests = self.run_times.rest_samples(workload, running + workload.seconds_used());
        rests.iter().map(|rest| self.now.saturating_add(*rest).min(admitted.ends)).collect()
    }

    /// For a job that is first in line: the time on which most scenarios agree.
    pub(super) fn likely_start(
        &self,
        queue: QueueIndex,
        job: &QueueEntry,
        latest: Option<Timestamp>,
    ) -> Option<Timestamp> {
        let admitted = self.tree.queues().iter().flat_map(|queue| queue.admitted.values());
        let samples: Vec<_> = admitted.map(|workload| self.likely_ends(workload)).collect();
        let is_open =
            samples.len() <= MANY_JOBS && job.class.requests.tas.is_none() && samples.iter().any(|it| it.len() > 1);
        let plan = self.empty_plan();
        let search = Search { before: UNKNOWN, ..self.search(&plan.claims, queue, job) };
        let start_in = |scenario: usize| {
            let mut ends = samples.iter().enumerate().map(|(position, ends)| {
                let step = if is_open {
                    (scenario * STRIDES[position % STRIDES.len()] + position) % SCENARIOS
                } else {
                    SCENARIOS / 2
                };
                ends[(2 * step + 1) * ends.len() / (2 * SCENARIOS)]
            });
            let running = running(self.tree, self.now, |_| ends.next().unwrap_or(ENDLESS));
            search.earliest(|| &running).map_or(ENDLESS, |slot| slot.start)
        };
        let mut starts: Vec<_> = (0..if is_open { SCENARIOS } else { 1 }).map(start_in).collect();
        starts.sort_unstable();
        let closest = starts.windows(AGREEING).min_by_key(|starts| starts[AGREEING - 1] - starts[0]);
        let likely = finite_time(closest.map_or(starts[0], |starts| starts[(AGREEING - 1) / 2]));
        likely.into_iter().chain(latest).min()
    }
}

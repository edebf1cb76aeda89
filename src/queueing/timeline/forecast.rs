//! Likely starts for all waiting jobs of a tree: plays the queues forward with likely run times.
//!
//! It leaves out preemption and jobs that are yet to come, and does not place pods, so it only ever gives guesses.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::ENDLESS;
use super::plan::{Claim, Planner};
use super::usage::FutureUsage;
use crate::queueing::WorkloadId;
use crate::queueing::cache::{ClusterQueueState, QuotaTree, QuotaUsage, QuotaView, add_to, amount_in};
use crate::queueing::queue::QueueEntry;

/// How far into a queue it looks for a job that can pass the first.
const LOOKAHEAD: usize = 64;
/// Each is about one test of whether a job fits. The jobs that it does not reach get no likely start.
const MAX_STEPS: usize = 2_000_000;

struct Waiting<'a> {
    entry: &'a QueueEntry,
    runs_for: i64,
    /// For a job that is first in line, whose start is known better.
    starts_at: Option<i64>,
    /// For a gang that lacks room now: when it would have it, were it alone.
    room_from: Option<i64>,
}

struct Line<'a> {
    queue: &'a ClusterQueueState,
    waiting: VecDeque<Waiting<'a>>,
    /// When the first fits, and the usage then, with it.
    shadow: Option<(i64, FutureUsage)>,
    /// Once a gang that lacked room has started, the nodes are taken to hold no more than they did then or do now.
    when_full: Option<FutureUsage>,
}

struct Forecast<'a> {
    quota: &'a QuotaTree,
    reservations: &'a [Claim],
    time: i64,
    usage: FutureUsage,
    /// By time and serial number: usage that ends, or with `true` begins.
    changes: BTreeMap<(i64, usize), (bool, QuotaUsage)>,
    steps: usize,
    starts: Vec<(WorkloadId, i64)>,
}

pub(super) fn forecast(
    planner: Planner,
    firsts: &BTreeMap<WorkloadId, i64>,
    has_room_from: &mut impl FnMut(&ClusterQueueState, &QueueEntry) -> i64,
) -> Vec<(WorkloadId, i64)> {
    let (quota, reservations) = (planner.tree.quota(), planner.empty_plan().claims);
    let mut forecast = Forecast {
        quota,
        reservations: &reservations,
        time: planner.now,
        usage: FutureUsage::as_now(quota),
        changes: BTreeMap::new(),
        steps: 0,
        starts: Vec::new(),
    };
    for workload in planner.tree.queues().iter().flat_map(|queue| queue.admitted.values()) {
        let ends = planner.likely_ends(workload);
        forecast.note(ends[ends.len() / 2], false, &workload.usage);
    }
    for claim in &reservations {
        forecast.note(claim.start, true, &claim.usage);
        forecast.note(claim.end, false, &claim.usage);
    }
    for start in firsts.values() {
        forecast.note(*start, false, &QuotaUsage::new());
    }
    let mut lines: Vec<_> =
        planner.tree.queues().iter().map(|queue| line(planner, queue, firsts, has_room_from)).collect();
    for from in lines.iter().flat_map(|line| &line.waiting).filter_map(|job| job.room_from).collect::<BTreeSet<_>>() {
        forecast.note(from, false, &QuotaUsage::new());
    }
    while forecast.steps < MAX_STEPS {
        lines.retain(|line| !line.waiting.is_empty());
        lines.sort_by_key(|line| line.waiting.front().map(|first| (first.starts_at.is_none(), first.entry.order)));
        lines.iter_mut().for_each(|line| forecast.start_jobs(line));
        let Some(&(next, _)) = forecast.changes.keys().next().filter(|_| !lines.is_empty()) else { break };
        forecast.time = next;
        while let Some(change) = forecast.changes.first_entry().filter(|change| change.key().0 == next) {
            apply(&mut forecast.usage, quota, &change.remove());
        }
    }
    forecast.starts
}

fn line<'a>(
    planner: Planner<'a>,
    queue: &'a ClusterQueueState,
    firsts: &BTreeMap<WorkloadId, i64>,
    has_room_from: &mut impl FnMut(&ClusterQueueState, &QueueEntry) -> i64,
) -> Line<'a> {
    let (pending, overdue) = (planner.queues.pending(queue.index), planner.overdue(queue));
    let workloads = planner.cache.usage.queue(&queue.name).workloads().filter_map(|id| planner.workloads.get(id));
    let waiting = workloads.filter_map(|workload| {
        let entry = workload.queue_entry().filter(|entry| !pending.is_parked(&entry.class))?;
        let starts_at = firsts.get(&workload.id).copied();
        // Under StrictFIFO, such a job stops all behind it.
        let room_from = starts_at.is_none().then(|| has_room_from(queue, entry)).filter(|from| *from > planner.now);
        let starts_at = starts_at.or(room_from.filter(|from| *from == ENDLESS));
        let runs_for = planner.run_times.likely(workload);
        (queue.spec.strict || starts_at != Some(ENDLESS)).then_some(Waiting { entry, runs_for, starts_at, room_from })
    });
    let mut waiting: Vec<_> = waiting.collect();
    waiting.sort_by_cached_key(|Waiting { entry, .. }| {
        // The bits of a cost are beyond any time, so the overdue come first.
        let cost = pending.line.cost(entry.order.id).filter(|_| entry.order.queued_at > overdue);
        (!firsts.contains_key(&entry.order.id), pending.rank(&entry.class, cost.unwrap_or(entry.order)))
    });
    Line { queue, waiting: waiting.into(), shadow: None, when_full: None }
}

fn apply(usage: &mut FutureUsage, quota: &QuotaTree, (begins, change): &(bool, QuotaUsage)) {
    if *begins { usage.add(quota, change) } else { usage.remove(quota, change) }
}

/// In the first flavors that have enough.
fn usage_within(queue: &ClusterQueueState, job: &Waiting, views: &[&dyn QuotaView]) -> Option<QuotaUsage> {
    let (requests, mut usage) = (&job.entry.class.requests, QuotaUsage::new());
    for request in &requests.groups {
        let needs = |flavor| request.usage(queue, flavor, requests.min_counts());
        let fits = |(index, amount)| views.iter().all(|view| view.fits(&[(index, amount + amount_in(&usage, index))]));
        let flavor = request.allowed_flavors().find(|flavor| needs(*flavor).all(fits))?;
        needs(flavor).for_each(|(index, amount)| add_to(&mut usage, index, amount));
    }
    Some(usage)
}

impl Forecast<'_> {
    fn note(&mut self, time: i64, begins: bool, usage: &QuotaUsage) {
        self.steps += 1;
        if time != ENDLESS {
            self.changes.insert((time.max(self.time + 1), self.steps), (begins, usage.clone()));
        }
    }

    fn start_jobs(&mut self, line: &mut Line) {
        let mut position = 0;
        while position < line.waiting.len().min(if line.queue.spec.strict { 1 } else { LOOKAHEAD }) {
            self.steps += 1;
            let Some(usage) = self.usage_now(line, position) else {
                position += 1;
                continue;
            };
            let Some(job) = line.waiting.remove(position) else { return };
            let ends = self.time.saturating_add(job.runs_for);
            match &mut line.shadow {
                shadow if position == 0 => *shadow = None,
                Some((start, total)) if ends > *start => total.add(self.quota, &usage),
                _ => {}
            }
            self.usage.add(self.quota, &usage);
            if line.when_full.is_none()
                && job.entry.class.requests.tas.is_some()
                && job.room_from.or(job.starts_at).is_some()
            {
                line.when_full = Some(self.usage.clone());
            }
            self.note(ends, false, &usage);
            self.starts.push((job.entry.order.id, self.time));
        }
    }

    /// What the job takes, if it can start at this time.
    fn usage_now(&mut self, line: &mut Line, position: usize) -> Option<QuotaUsage> {
        let (quota, job) = (self.quota, &line.waiting[position]);
        let usage = usage_within(line.queue, job, &[&self.usage.of(quota)]);
        if let Some(start) = job.starts_at {
            return (start <= self.time).then(|| usage.or_else(|| usage_within(line.queue, job, &[])))?;
        }
        let (usage, ends) = (usage?, self.time.saturating_add(job.entry.class.holds_for));
        let has_room = |&(index, amount): &(_, _)| {
            let (used, full) =
                (self.usage.of(quota).used(index), line.when_full.as_ref().map(|it| it.of(quota).used(index)));
            used.is_zero() || full.is_none_or(|full| used + amount <= full.max(quota.used(index)))
        };
        if job.room_from.is_some_and(|from| from > self.time || !usage.iter().all(has_room)) {
            return None;
        }
        for claim in self.reservations.iter().filter(|claim| (self.time + 1..ends).contains(&claim.start)) {
            self.steps += LOOKAHEAD;
            let mut total = self.usage.clone();
            self.changes.range(..=(claim.start, usize::MAX)).for_each(|(_, change)| apply(&mut total, quota, change));
            total.of(quota).fits(&usage).then_some(())?;
        }
        if position == 0 || !line.queue.spec.backfills() {
            return Some(usage);
        }
        let (start, total) = line.shadow.get_or_insert_with(|| self.shadow(line.queue, &line.waiting[0]));
        if ends <= *start {
            Some(usage)
        } else {
            usage_within(line.queue, job, &[&self.usage.of(quota), &total.of(quota)])
        }
    }

    fn shadow(&mut self, queue: &ClusterQueueState, first: &Waiting) -> (i64, FutureUsage) {
        let mut total = self.usage.clone();
        for ((time, _), change) in &self.changes {
            self.steps += 1;
            apply(&mut total, self.quota, change);
            let usage = usage_within(queue, first, &[&total.of(self.quota)]);
            if let Some(usage) = usage.filter(|_| first.starts_at.is_none_or(|start| start <= *time)) {
                total.add(self.quota, &usage);
                return (*time, total);
            }
        }
        (ENDLESS, total)
    }
}

//! Runs a trace through the queueing core in virtual time, and plays the API server and the job controller for it.
//!
//! There are no pods: a job is one Workload whatever its size, starts when it is admitted, and stops at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::setup::{LocalQueueRef, empty_cluster, policy_notes, reservation_notes};
use super::trace::{Trace, TraceQueue};
use super::workloads::{Submission, WorkloadTemplate, flavor_tolerations};
use crate::analysis::ClusterModel;
use crate::api::kueue::{CheckState, Conditions, Workload, WorkloadStatus, condition, new_condition, reason};
use crate::model::reason::QueueReason;
use crate::model::{Name, ObjectId, Resolvability, Resources};
use crate::queueing::{QueueingCore, WorkloadChange, WorkloadWrite};

/// Jobs that wait or run at one time. The core needs about 1 GiB for them.
const MAX_LIVE_JOBS: usize = 500_000;
/// The first second of the year 9000. Timestamps end with the year 9999.
const END_OF_TIME: i64 = 221_845_392_000;
/// After this many of the core's timers in a row have changed nothing, time advances by a 64th of the lull at least.
/// Otherwise usage that is sampled every minute would make a gap of years take hours.
const MAX_IDLE_TIMERS: usize = 2000;
/// Queues that write this often for each job, with none arriving or ending, preempt each other for ever.
const MAX_WRITES_PER_JOB: usize = 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct ReplayOptions {
    /// An evicted job goes on where it stopped. Otherwise it starts again.
    pub resume: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub now: Timestamp,
    /// Jobs that have ended, or will never start.
    pub done: usize,
    pub waiting: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReplayError {
    #[error("the files have no LocalQueue; add one, with its ClusterQueue and ResourceFlavor")]
    NoLocalQueue,
    #[error("at {0}, more than {MAX_LIVE_JOBS} jobs wait or run; give the queues more quota, or replay a part")]
    TooManyJobs(Timestamp),
    #[error("at {0}, the queues do not come to rest: they keep preempting each other")]
    NoRest(Timestamp),
}

/// One stretch for which a job ran. Times are in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobRun {
    /// An index into the trace's jobs.
    pub job: u32,
    pub start: i64,
    pub end: i64,
    pub outcome: RunOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOutcome {
    Finished,
    OutOfTime,
    Preempted,
    /// For another cause, such as a Reservation.
    Evicted,
}

/// The jobs that were given up for one reason, with the first of them.
#[derive(Debug)]
pub struct GivenUp {
    pub count: usize,
    pub first: u32,
    pub message: String,
}

/// What happened.
#[derive(Debug, Default)]
pub struct ReplayLog {
    /// In the order of their ends.
    pub runs: Vec<JobRun>,
    /// By reason code.
    pub never_started: BTreeMap<&'static str, GivenUp>,
    pub latest_starts_given: usize,
    pub latest_starts_missed: usize,
    /// For each job that was first in line: how many seconds after its first likely start it started.
    pub start_errors: Vec<i64>,
    pub(super) locals: Vec<LocalQueueRef>,
    /// For each profile of the trace, an index into `locals`.
    pub(super) queues: Vec<Option<usize>>,
    /// The nominal quota of all queues and cohorts.
    pub(super) quota: Resources,
    pub(super) options: ReplayOptions,
    pub(super) notes: Vec<String>,
}

/// A job that waits or runs.
#[derive(Default)]
struct LiveJob {
    status: Arc<WorkloadStatus>,
    is_deactivated: bool,
    started: Option<i64>,
    /// Work that an eviction has not undone.
    seconds_done: i64,
    likely_start: Option<i64>,
    /// The earliest that it was ever given.
    latest_start: Option<i64>,
}

struct Driver<'a> {
    trace: &'a Trace,
    /// By profile.
    templates: Vec<Option<WorkloadTemplate>>,
    core: QueueingCore,
    now: Timestamp,
    version: u64,
    submitted: usize,
    live: HashMap<usize, LiveJob>,
    /// By LocalQueue, then age.
    waiting: BTreeSet<(usize, usize)>,
    ends: BTreeSet<(i64, usize)>,
    /// Finished Workloads, which the core is to see before they are deleted.
    finished: Vec<ObjectId>,
    /// Jobs that may turn out never to be able to start.
    to_check: Vec<usize>,
    writes_since_job_event: usize,
    idle_timers: usize,
    last_change: i64,
    log: ReplayLog,
}

/// `progress` is called after each instant at which something happened.
pub fn replay(
    trace: &Trace,
    files: &ClusterModel,
    options: ReplayOptions,
    mut progress: impl FnMut(Progress),
) -> Result<ReplayLog, ReplayError> {
    let mut driver = Driver::new(trace, files, options)?;
    while driver.advance() {
        driver.end_jobs();
        driver.submit_jobs()?;
        driver.settle()?;
        let done = driver.submitted - driver.live.len();
        progress(Progress { now: driver.now, done, waiting: driver.waiting.len() });
    }
    Ok(driver.finish())
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

impl<'a> Driver<'a> {
    fn new(trace: &'a Trace, files: &ClusterModel, options: ReplayOptions) -> Result<Self, ReplayError> {
        let now = at(trace.jobs.first().map_or(0, |job| job.submitted));
        let (mut cluster, mut notes) = empty_cluster(files, now);
        let snapshot = cluster.snapshot();
        let locals = snapshot.local_queues().map(|(key, queue)| LocalQueueRef { key, cluster_queue: queue.clone() });
        let locals: Vec<_> = locals.collect();
        if locals.is_empty() {
            return Err(ReplayError::NoLocalQueue);
        }
        let (store, core) = (snapshot.store(), snapshot.queueing().clone());
        notes.extend(policy_notes(&snapshot));
        notes.extend(reservation_notes(&snapshot, trace.jobs.last().map_or(0, |job| job.submitted)));
        let tolerations = flavor_tolerations(store);
        let templates: Vec<_> =
            trace.profiles.iter().map(|profile| WorkloadTemplate::new(profile, &locals, &tolerations, store)).collect();
        let queues = templates.iter().map(|template| template.as_ref().map(|it| it.queue)).collect();
        let quotas = core.hierarchy_roots().into_iter().flat_map(|root| root.quotas);
        let quota = quotas.map(|((_, resource), balance)| (resource, balance.nominal)).collect();
        Ok(Self {
            trace,
            templates,
            core,
            now,
            version: 0,
            submitted: 0,
            live: HashMap::default(),
            waiting: BTreeSet::new(),
            ends: BTreeSet::new(),
            finished: Vec::new(),
            to_check: Vec::new(),
            writes_since_job_event: 0,
            idle_timers: 0,
            last_change: now.as_second(),
            log: ReplayLog { locals, queues, quota, options, notes, ..ReplayLog::default() },
        })
    }

    /// Moves the clock to the next arrival, end or timer. False if there is none.
    fn advance(&mut self) -> bool {
        let arrival = self.trace.jobs.get(self.submitted).map(|job| job.submitted);
        if arrival.is_none() && self.live.is_empty() {
            return false;
        }
        let mut timer = self.core.next_deadline();
        self.idle_timers += 1;
        if self.idle_timers > MAX_IDLE_TIMERS {
            let second = self.now.as_second();
            timer = timer.map(|due| due.max(at(second + 1 + (second - self.last_change) / 64)));
        }
        let end = self.ends.first().map(|(end, _)| *end);
        let next = [arrival.map(at), end.map(at), timer].into_iter().flatten().min();
        let Some(next) = next.filter(|next| next.as_second() < END_OF_TIME) else { return false };
        self.now = self.now.max(next);
        true
    }

    fn note_change(&mut self) {
        (self.idle_timers, self.last_change) = (0, self.now.as_second());
    }

    fn note_job_event(&mut self) {
        self.note_change();
        self.writes_since_job_event = 0;
    }

    fn template(&self, job: usize) -> Option<&WorkloadTemplate> {
        self.templates[self.trace.jobs[job].profile as usize].as_ref()
    }

    fn submit_jobs(&mut self) -> Result<(), ReplayError> {
        let trace = self.trace;
        while let Some(next) = trace.jobs.get(self.submitted).filter(|job| job.submitted <= self.now.as_second()) {
            let job = self.submitted;
            self.submitted += 1;
            self.note_job_event();
            let Some(queue) = self.template(job).map(|template| template.queue) else {
                self.give_up(job, "LocalQueueMissing", || no_queue(&trace.profile(next).queue));
                continue;
            };
            if self.live.len() >= MAX_LIVE_JOBS {
                return Err(ReplayError::TooManyJobs(self.now));
            }
            self.live.insert(job, LiveJob::default());
            self.waiting.insert((queue, job));
            self.to_check.push(job);
            self.store(job);
        }
        Ok(())
    }

    fn end_jobs(&mut self) {
        while let Some(&(_, job)) = self.ends.first().filter(|(end, _)| *end <= self.now.as_second()) {
            self.stop(job, RunOutcome::Finished);
            self.retire(job, reason::SUCCEEDED);
        }
    }

    /// Decides and writes until nothing more follows at this instant.
    fn settle(&mut self) -> Result<(), ReplayError> {
        loop {
            let writes = self.core.decide(self.now).writes;
            for object in self.finished.drain(..) {
                self.core.remove_workload(&object);
            }
            self.note_reserved_starts();
            self.writes_since_job_event += writes.len();
            if self.writes_since_job_event > MAX_WRITES_PER_JOB * (self.live.len() + 1) {
                return Err(ReplayError::NoRest(self.now));
            }
            if writes.is_empty() && !self.drop_hopeless_jobs() {
                return Ok(());
            }
            for write in writes {
                self.apply(write);
            }
        }
    }

    fn note_reserved_starts(&mut self) {
        // The core's own account of them is not its judge.
        self.core.take_start_outcomes();
        for reserved in self.core.take_reserved_starts() {
            let Some(live) = reserved.object.uid.parse().ok().and_then(|job: usize| self.live.get_mut(&job)) else {
                continue;
            };
            live.likely_start = live.likely_start.or(reserved.start.likely.map(Timestamp::as_second));
            live.latest_start =
                live.latest_start.into_iter().chain(reserved.start.latest.map(Timestamp::as_second)).min();
        }
    }

    /// A job that no waiting would start is taken out, as its owner would take it out. Under StrictFIFO it would
    /// otherwise end the replay for all behind it.
    fn drop_hopeless_jobs(&mut self) -> bool {
        let before = self.live.len();
        for job in std::mem::take(&mut self.to_check) {
            if let Some(why) = self.why(job).filter(|why| why.resolvability() == Resolvability::Never) {
                self.give_up(job, why.code(), || why.to_string());
            }
        }
        self.live.len() < before
    }

    fn why(&self, job: usize) -> Option<QueueReason> {
        self.live.get(&job).filter(|live| live.started.is_none())?;
        self.core.why(&self.template(job)?.key(job), self.now)
    }

    fn give_up(&mut self, job: usize, code: &'static str, message: impl FnOnce() -> String) {
        let first = || GivenUp { count: 0, first: job as u32, message: message() };
        self.log.never_started.entry(code).or_insert_with(first).count += 1;
        if let Some(workload) = self.workload(job) {
            self.core.remove_workload(&ObjectId::of(&workload.metadata));
        }
        self.leave_line(job);
        if self.live.remove(&job).is_some_and(|live| live.latest_start.is_some()) {
            self.log.latest_starts_given += 1;
            self.log.latest_starts_missed += 1;
        }
    }

    fn leave_line(&mut self, job: usize) {
        let Some(queue) = self.template(job).map(|template| template.queue) else { return };
        // Behind the head of a StrictFIFO queue, the core does not say that the nodes can never hold a job.
        if self.waiting.remove(&(queue, job)) && self.core.needs_nodes() {
            let next = self.waiting.range((queue, 0)..(queue + 1, 0)).next();
            self.to_check.extend(next.map(|(_, next)| *next).filter(|next| *next > job));
        }
    }

    fn apply(&mut self, write: WorkloadWrite) {
        self.note_change();
        let Some(job) = write.object.uid.parse::<usize>().ok().filter(|_| self.core.is_current(&write)) else { return };
        let Some(live) = self.live.get_mut(&job) else { return };
        match write.change {
            WorkloadChange::Status { wanted, .. } => live.status = wanted,
            WorkloadChange::Deactivate => live.is_deactivated = true,
            // Only finished Workloads expire, and those are gone by then.
            WorkloadChange::Delete => return,
        }
        let (status, is_running) = (live.status.clone(), live.started.is_some());
        self.store(job);
        let evicted = status.conditions.find_true(condition::EVICTED).filter(|_| status.admission.is_some());
        if let Some(evicted) = evicted {
            self.evict(job, &evicted.reason, &evicted.message);
        } else if status.conditions.is_true(condition::ADMITTED) && !is_running {
            self.start(job);
        } else if status.admission.is_some() && status.admission_checks.iter().any(|it| it.state != CheckState::Ready) {
            self.edit(job, |status| status.admission_checks.iter_mut().for_each(|it| it.state = CheckState::Ready));
        }
    }

    /// If jobs start again after an eviction, then so did those of the trace, and their earlier runs were wasted.
    fn seconds_of_work(&self, job: usize) -> i64 {
        let job = &self.trace.jobs[job];
        i64::from(job.run_seconds - if self.log.options.resume { 0 } else { job.seconds_before_restart })
    }

    fn start(&mut self, job: usize) {
        let (now, second, work) = (self.now, self.now.as_second(), self.seconds_of_work(job));
        let Some(live) = self.live.get_mut(&job) else { return };
        live.started = Some(second);
        self.ends.insert((second + work - live.seconds_done, job));
        self.log.start_errors.extend(live.likely_start.take().map(|likely| second - likely));
        if let Some(latest) = live.latest_start.take() {
            self.log.latest_starts_given += 1;
            self.log.latest_starts_missed += usize::from(second > latest);
        }
        self.leave_line(job);
        self.edit(job, |status| {
            status.conditions.set(new_condition(condition::PODS_READY, true, reason::STARTED, "", now));
        });
    }

    fn stop(&mut self, job: usize, outcome: RunOutcome) {
        let work = self.seconds_of_work(job);
        let Some(live) = self.live.get_mut(&job) else { return };
        let (Some(start), end) = (live.started.take(), self.now.as_second()) else { return };
        self.ends.remove(&(start + work - live.seconds_done, job));
        self.log.runs.push(JobRun { job: job as u32, start, end, outcome });
        if self.log.options.resume {
            live.seconds_done += end - start;
        }
    }

    /// The second step of an eviction.
    fn evict(&mut self, job: usize, why: &str, message: &str) {
        let (now, is_out_of_time) = (self.now, why.ends_with(reason::MAXIMUM_EXECUTION_TIME_EXCEEDED));
        let outcome = match why {
            _ if is_out_of_time => RunOutcome::OutOfTime,
            reason::PREEMPTED => RunOutcome::Preempted,
            _ => RunOutcome::Evicted,
        };
        let was_running = self.live.get(&job).is_some_and(|live| live.started.is_some());
        self.stop(job, outcome);
        if is_out_of_time && was_running {
            return self.retire(job, reason::FAILED);
        }
        if why.starts_with(reason::DEACTIVATED) {
            return self.give_up(job, "Deactivated", || message.into());
        }
        self.waiting.extend(self.template(job).map(|template| (template.queue, job)));
        self.edit(job, |status| {
            status.release_quota(reason::PENDING, message, None, now);
            status.conditions.set(new_condition(condition::REQUEUED, true, why, message, now));
        });
    }

    fn retire(&mut self, job: usize, why: &str) {
        let now = self.now;
        self.note_job_event();
        let object = self.edit(job, |status| {
            status.conditions.set(new_condition(condition::FINISHED, true, why, "", now));
        });
        self.finished.extend(object);
        self.live.remove(&job);
    }

    fn edit(&mut self, job: usize, change: impl FnOnce(&mut WorkloadStatus)) -> Option<ObjectId> {
        change(Arc::make_mut(&mut self.live.get_mut(&job)?.status));
        self.store(job)
    }

    /// Shows the core a new version of the job's Workload.
    fn store(&mut self, job: usize) -> Option<ObjectId> {
        self.version += 1;
        let workload = self.workload(job)?;
        self.core.set_workload(&workload, self.now);
        Some(ObjectId::of(&workload.metadata))
    }

    /// Made afresh each time, so that a long queue takes little memory.
    fn workload(&self, job: usize) -> Option<Workload> {
        let live = self.live.get(&job)?;
        let mut workload = self.template(job)?.workload(&Submission::of(job, &self.trace.jobs[job]));
        workload.metadata.resource_version = Some(self.version.to_string());
        workload.metadata.generation = Some(1 + i64::from(live.is_deactivated));
        workload.spec.active = !live.is_deactivated;
        workload.status.clone_from(&live.status);
        Some(workload)
    }

    /// Gives up the jobs that nothing is left to start.
    fn finish(mut self) -> ReplayLog {
        let is_cut_short = !self.ends.is_empty();
        let mut left: Vec<_> = self.live.keys().copied().collect();
        left.sort_unstable();
        // All are asked first, since taking one out changes the answer for the next.
        let mut messages = BTreeMap::new();
        let code_of = |job: &usize| match self.why(*job).filter(|_| !is_cut_short) {
            Some(why) => {
                messages.entry(why.code()).or_insert_with(|| why.to_string());
                why.code()
            }
            None => "EndOfReplay",
        };
        let codes: Vec<_> = left.iter().map(code_of).collect();
        for (job, code) in left.into_iter().zip(codes) {
            self.give_up(job, code, || messages.remove(code).unwrap_or("A replay ends with the year 8999.".into()));
        }
        self.log
    }
}

fn no_queue(queue: &TraceQueue) -> String {
    let unknown = Name::default();
    let (namespace, cluster) = match queue {
        TraceQueue::Named { namespace, cluster, .. } => (namespace, cluster),
        TraceQueue::Numbered(_) => (&unknown, &unknown),
    };
    format!("The files have no LocalQueue in the namespace {namespace}, and none for ClusterQueue {cluster}. Add one.")
}

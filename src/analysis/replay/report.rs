//! The figures of a replay.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::driver::{ReplayLog, RunOutcome};
use super::trace::{Trace, TraceJob};
use crate::analysis::{count, percentile};
use crate::model::Name;
use crate::model::resources::CPU;

/// A job that runs for less counts as this long in its slowdown, as in the literature.
const SLOWDOWN_BOUND_SECONDS: f64 = 10.0;
const SERIES_POINTS: i64 = 240;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayReport {
    #[serde(flatten)]
    pub waits: WaitSummary,
    pub first_submitted: Option<Timestamp>,
    pub last_ended: Option<Timestamp>,
    /// By resource: the part of all nominal quota that was used between those two times.
    pub utilization: BTreeMap<Name, f64>,
    pub preemptions: usize,
    pub other_evictions: usize,
    /// Jobs that were stopped at their time limit.
    pub out_of_time: usize,
    pub latest_starts_given: usize,
    pub latest_starts_missed: usize,
    pub likely_starts: Option<StartErrors>,
    /// The resource by which jobs are sized.
    pub size_resource: Name,
    pub by_size: Vec<GroupRow>,
    pub by_queue: Vec<GroupRow>,
    pub skipped: Vec<LeftOut>,
    pub never_started: Vec<LeftOut>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub series: Series,
}

/// Of the jobs that ran to their end or their limit. A job's wait includes that after each eviction.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitSummary {
    pub jobs: usize,
    pub mean_wait_seconds: f64,
    pub median_wait_seconds: i64,
    pub p90_wait_seconds: i64,
    pub p99_wait_seconds: i64,
    pub longest_wait_seconds: i64,
    pub mean_bounded_slowdown: f64,
}

#[derive(Debug, Serialize)]
pub struct GroupRow {
    pub key: String,
    #[serde(flatten)]
    pub waits: WaitSummary,
}

/// How far from their first likely start the jobs that were first in line started.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartErrors {
    pub given: usize,
    pub median_error_seconds: i64,
    pub p90_error_seconds: i64,
    pub mean_error_seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub reason: &'static str,
    pub jobs: usize,
    /// As `line 12` or `job 7`.
    pub first: String,
    pub message: String,
}

/// For plots. The first two are means over equal steps from the first submission on.
#[derive(Debug, Default)]
pub struct Series {
    pub step_seconds: i64,
    /// Of the resource by which jobs are sized.
    pub used: Vec<f64>,
    pub waiting: Vec<f64>,
    pub quota: f64,
    /// The wait at each of 1,001 evenly spaced ranks.
    pub wait_quantiles: Vec<i64>,
}

#[derive(Clone, Copy)]
struct EndedJob {
    job: u32,
    wait: i64,
    slowdown: f64,
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1);
    values.fold(0.0, |sum, value| sum + value) / count as f64
}

fn sorted(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values
}

impl WaitSummary {
    fn of(jobs: &[EndedJob]) -> Self {
        let waits = sorted(jobs.iter().map(|job| job.wait));
        Self {
            jobs: jobs.len(),
            mean_wait_seconds: mean(waits.iter().map(|wait| *wait as f64)),
            median_wait_seconds: percentile(&waits, 500),
            p90_wait_seconds: percentile(&waits, 900),
            p99_wait_seconds: percentile(&waits, 990),
            longest_wait_seconds: percentile(&waits, 1000),
            mean_bounded_slowdown: mean(jobs.iter().map(|job| job.slowdown)),
        }
    }
}

impl StartErrors {
    fn of(errors: &[i64]) -> Option<Self> {
        let errors = sorted(errors.iter().map(|error| error.abs()));
        (!errors.is_empty()).then(|| Self {
            given: errors.len(),
            median_error_seconds: percentile(&errors, 500),
            p90_error_seconds: percentile(&errors, 900),
            mean_error_seconds: mean(errors.iter().map(|error| *error as f64)),
        })
    }
}

impl ReplayReport {
    pub fn new(trace: &Trace, log: &ReplayLog) -> Self {
        let ended = ended_jobs(trace, log);
        let job_of = |index: u32| &trace.jobs[index as usize];
        let first = log.runs.iter().map(|run| job_of(run.job).submitted).min();
        let last = log.runs.last().map(|run| run.end);
        let span = first.zip(last).map_or(0, |(first, last)| last - first).max(1);
        let utilization = log.quota.iter().filter(|(_, quota)| !quota.is_zero()).filter_map(|(resource, quota)| {
            let used = log.runs.iter().map(|it| amount(trace, job_of(it.job), resource) * (it.end - it.start) as f64);
            let used: f64 = used.sum();
            (used > 0.0).then(|| (resource.clone(), used / quota.as_f64() / span as f64))
        });
        let runs = |outcome| log.runs.iter().filter(|run| run.outcome == outcome).count();
        let size_resource = size_resource(trace);
        let by_size = grouped(&ended, |job| size_class(amount(trace, job_of(job), &size_resource)), size_label);
        let queue_name = |queue: Option<usize>| {
            let local = queue.map(|queue| &log.locals[queue].key);
            local.map(|key| format!("{}/{}", key.namespace, key.name)).unwrap_or_default()
        };
        let skipped = trace.skipped.iter().map(|(why, skipped)| {
            let (reason, message) = why.describe();
            LeftOut { reason, jobs: skipped.count, first: skipped.first.clone(), message: message.into() }
        });
        let never_started = log.never_started.iter().map(|(reason, jobs)| {
            let first = format!("job {}", job_of(jobs.first).name);
            LeftOut { reason, jobs: jobs.count, first, message: jobs.message.clone() }
        });
        let mut notes = log.notes.clone();
        if trace.unfinished > 0 {
            let jobs = count(trace.unfinished, "job");
            notes.push(format!("{jobs} had not ended when the trace was made, and ran only for as long as by then."));
        }
        if trace.evicted_without_runs > 0 && !log.options.resume {
            let jobs = count(trace.evicted_without_runs, "evicted job");
            notes.push(format!("{jobs} ran for the sum of all earlier runs; history's JSON tells the runs apart."));
        }
        Self {
            waits: WaitSummary::of(&ended),
            first_submitted: first.and_then(|second| Timestamp::from_second(second).ok()),
            last_ended: last.and_then(|second| Timestamp::from_second(second).ok()),
            utilization: utilization.collect(),
            preemptions: runs(RunOutcome::Preempted),
            other_evictions: runs(RunOutcome::Evicted),
            out_of_time: runs(RunOutcome::OutOfTime),
            latest_starts_given: log.latest_starts_given,
            latest_starts_missed: log.latest_starts_missed,
            likely_starts: StartErrors::of(&log.start_errors),
            by_size,
            by_queue: grouped(&ended, |job| log.queues[job_of(job).profile as usize], queue_name),
            skipped: skipped.collect(),
            never_started: never_started.collect(),
            notes,
            series: Series::new(trace, log, &ended, &size_resource, first.unwrap_or(0), span),
            size_resource,
        }
    }
}

fn amount(trace: &Trace, job: &TraceJob, resource: &str) -> f64 {
    trace.profile(job).requests.get(resource).as_f64() * f64::from(job.pods)
}

fn ended_jobs(trace: &Trace, log: &ReplayLog) -> Vec<EndedJob> {
    let (mut ran_before, mut ended) = (BTreeMap::<u32, i64>::new(), Vec::new());
    for run in &log.runs {
        let length = run.end - run.start;
        if matches!(run.outcome, RunOutcome::Preempted | RunOutcome::Evicted) {
            *ran_before.entry(run.job).or_default() += length;
            continue;
        }
        let ran = length + ran_before.remove(&run.job).unwrap_or(0);
        let (taken, useful) =
            (run.end - trace.jobs[run.job as usize].submitted, if log.options.resume { ran } else { length });
        let slowdown = (taken as f64 / (useful as f64).max(SLOWDOWN_BOUND_SECONDS)).max(1.0);
        ended.push(EndedJob { job: run.job, wait: taken - ran, slowdown });
    }
    ended
}

fn grouped<K: Ord>(jobs: &[EndedJob], key: impl Fn(u32) -> K, label: impl Fn(K) -> String) -> Vec<GroupRow> {
    let mut groups = BTreeMap::<K, Vec<EndedJob>>::new();
    for job in jobs {
        groups.entry(key(job.job)).or_default().push(*job);
    }
    groups.into_iter().map(|(key, jobs)| GroupRow { key: label(key), waits: WaitSummary::of(&jobs) }).collect()
}

/// The device that most jobs ask for, or else CPUs.
fn size_resource(trace: &Trace) -> Name {
    let mut jobs = BTreeMap::<&Name, usize>::new();
    for job in &trace.jobs {
        for (resource, _) in trace.profile(job).requests.iter().filter(|(resource, _)| resource.contains('/')) {
            *jobs.entry(resource).or_default() += 1;
        }
    }
    jobs.into_iter().max_by_key(|(_, jobs)| *jobs).map_or(Name::new_static(CPU), |(resource, _)| resource.clone())
}

/// The power of two that a size does not exceed, or 0.
fn size_class(size: f64) -> u64 {
    if size > 0.0 { (size.ceil() as u64).checked_next_power_of_two().unwrap_or(u64::MAX) } else { 0 }
}

fn size_label(class: u64) -> String {
    if class <= 2 { class.to_string() } else { format!("{}-{class}", class / 2 + 1) }
}

impl Series {
    fn new(trace: &Trace, log: &ReplayLog, ended: &[EndedJob], resource: &str, first: i64, span: i64) -> Self {
        let step_seconds = (span + SERIES_POINTS - 1) / SERIES_POINTS;
        let points = ((span + step_seconds - 1) / step_seconds) as usize;
        let add = |series: &mut [f64], from: i64, to: i64, height: f64| {
            let (from, to) = (from - first, to - first);
            for index in from / step_seconds..(to + step_seconds - 1) / step_seconds {
                let (start, end) = (index * step_seconds, span.min((index + 1) * step_seconds));
                series[index as usize] += height * (to.min(end) - from.max(start)) as f64 / (end - start) as f64;
            }
        };
        let (mut used, mut waiting) = (vec![0.0; points], vec![0.0; points]);
        let mut evicted_at = BTreeMap::new();
        for run in &log.runs {
            let job = &trace.jobs[run.job as usize];
            add(&mut used, run.start, run.end, amount(trace, job, resource));
            add(&mut waiting, evicted_at.remove(&run.job).unwrap_or(job.submitted), run.start, 1.0);
            if matches!(run.outcome, RunOutcome::Preempted | RunOutcome::Evicted) {
                evicted_at.insert(run.job, run.end);
            }
        }
        let waits = sorted(ended.iter().map(|job| job.wait));
        let wait_quantiles = (0..=1000).map(|rank| percentile(&waits, rank)).collect();
        Self { step_seconds, used, waiting, quota: log.quota.get(resource).as_f64(), wait_quantiles }
    }
}

//! Guesses how long a job will run from its user's last jobs. People tend to repeat a job, limit and size included.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use smallvec::SmallVec;

use super::ENDLESS;
use super::hold::seconds;
use crate::api::kueue::{Conditions, condition, reason};
use crate::model::Name;
use crate::queueing::workload::WorkloadState;

const RUNS_PER_USER: usize = 32;
const RUNS_PER_QUEUE: usize = 256;
/// Fewer say too little about how long the jobs of a queue run.
const MIN_RUNS_PER_QUEUE: usize = 64;
/// Beyond this many users or queues, the half that has been idle the longest is forgotten.
const MAX_KEYS: usize = 4096;
/// Older runs say less than the last few.
const SAMPLES: usize = 4;

/// A job that ran to its end.
#[derive(Clone, Debug)]
pub struct PastRun {
    pub workload_uid: Name,
    pub namespace: Name,
    /// Empty if unknown.
    pub user: Name,
    pub queue: Name,
    pub limit_seconds: Option<i64>,
    pub pods: u32,
    pub run_seconds: i64,
    pub ended: Timestamp,
}

#[derive(Clone, Debug)]
struct Run {
    uid: Name,
    ended: i64,
    limit: i64,
    pods: u32,
    seconds: i64,
}

/// Each list has its newest run first.
#[derive(Clone, Debug, Default)]
pub struct RunTimes {
    by_user: BTreeMap<(Name, Name), VecDeque<Run>>,
    by_queue: BTreeMap<Name, VecDeque<Run>>,
}

type Samples = SmallVec<[i64; SAMPLES]>;

fn limit_of(workload: &WorkloadState) -> i64 {
    workload.time_limit().map_or(ENDLESS, seconds)
}

fn pods_of(workload: &WorkloadState) -> u32 {
    workload.spec.sets.iter().flat_map(|sets| sets.iter()).fold(0, |sum, set| sum.saturating_add(set.count))
}

impl PastRun {
    /// For a Workload that has finished or run out of time.
    pub(in crate::queueing) fn of(workload: &WorkloadState) -> Option<Self> {
        let conditions = &workload.status().conditions;
        let finished = conditions.find_true(condition::FINISHED);
        let finished = finished.filter(|it| [reason::SUCCEEDED, reason::FAILED].contains(&it.reason.as_str()));
        let out_of_time = || {
            let target = conditions.find_true(condition::DEACTIVATION_TARGET);
            target.filter(|it| it.reason == reason::MAXIMUM_EXECUTION_TIME_EXCEEDED)
        };
        let ended = finished.or_else(out_of_time)?.last_transition_time.0;
        let last_run = ended.as_second().saturating_sub(workload.since(condition::ADMITTED)?.as_second()).max(0);
        Some(Self {
            workload_uid: Name::new(&*workload.spec.object.uid),
            namespace: workload.spec.object.namespace.clone(),
            user: workload.spec.submitter.clone(),
            queue: Name::new(&workload.status().admission.as_ref()?.cluster_queue),
            limit_seconds: workload.time_limit().map(seconds),
            pods: pods_of(workload),
            run_seconds: last_run.saturating_add(workload.seconds_used()),
            ended,
        })
    }
}

fn remember<K: Ord>(lists: &mut BTreeMap<K, VecDeque<Run>>, key: K, run: Run, keep: usize) -> bool {
    if lists.len() >= MAX_KEYS && !lists.contains_key(&key) {
        let newest = |runs: &VecDeque<Run>| runs.front().map(|run| run.ended);
        let mut times: Vec<_> = lists.values().map(newest).collect();
        let median = *times.select_nth_unstable(MAX_KEYS / 2).1;
        lists.retain(|_, runs| newest(runs) > median);
    }
    let runs = lists.entry(key).or_default();
    let position = runs.partition_point(|known| known.ended > run.ended);
    let is_new = position < keep && runs.iter().all(|known| known.uid != run.uid);
    if is_new {
        runs.truncate(keep - 1);
        runs.insert(position, run);
    }
    is_new
}

impl RunTimes {
    /// Runs may come in any order, and more than once. Returns whether this one is news.
    pub fn learn(&mut self, past: PastRun) -> bool {
        let limit = past.limit_seconds.unwrap_or(ENDLESS);
        let (uid, ended, seconds) = (past.workload_uid, past.ended.as_second(), past.run_seconds.max(0));
        let run = Run { uid, ended, limit, pods: past.pods, seconds };
        remember(&mut self.by_queue, past.queue, run.clone(), RUNS_PER_QUEUE)
            | remember(&mut self.by_user, (past.namespace, past.user), run, RUNS_PER_USER)
    }

    /// Among the queue's last jobs; 0 while there are too few.
    pub(super) fn longest_in(&self, queue: &Name) -> i64 {
        let runs = self.by_queue.get(queue).filter(|runs| runs.len() >= MIN_RUNS_PER_QUEUE);
        runs.into_iter().flatten().map(|run| run.seconds).max().unwrap_or(0)
    }

    fn runs_of(&self, workload: &WorkloadState) -> impl Iterator<Item = &Run> {
        let key = (workload.spec.object.namespace.clone(), workload.spec.submitter.clone());
        self.by_user.get(&key).into_iter().flatten()
    }

    /// The last runs that outlasted `used` with the same limit, and if there are such, with the same size too.
    fn similar(&self, workload: &WorkloadState, used: i64) -> Samples {
        let (limit, pods) = (limit_of(workload), pods_of(workload));
        let [mut same_size, mut same_limit] = [Samples::new(), Samples::new()];
        for run in self.runs_of(workload).filter(|run| run.limit == limit && run.seconds > used) {
            let samples = if run.pods == pods { &mut same_size } else { &mut same_limit };
            samples.extend((samples.len() < SAMPLES).then_some(run.seconds.min(limit)));
        }
        if same_size.is_empty() { same_limit } else { same_size }
    }

    /// Some times for which it may still run, having run for `used`; in order, and at least one.
    pub(super) fn rest_samples(&self, workload: &WorkloadState, used: i64) -> Samples {
        let mut samples = self.similar(workload, used);
        if samples.is_empty() {
            samples.push(limit_of(workload));
        }
        samples.sort_unstable();
        samples.iter().map(|total| rest(*total, used)).collect()
    }

    /// For a waiting job. Without a similar run, it takes as much of its limit as its user's last jobs did.
    pub(super) fn likely(&self, workload: &WorkloadState) -> i64 {
        let (limit, used) = (limit_of(workload), workload.seconds_used());
        let mut samples = self.similar(workload, used);
        if samples.is_empty() && limit != ENDLESS {
            let with_limits = self.runs_of(workload).filter(|run| (1..ENDLESS).contains(&run.limit));
            let scaled = with_limits.map(|run| (run.seconds as f64 / run.limit as f64 * limit as f64) as i64);
            samples.extend(scaled.filter(|seconds| *seconds > used).take(SAMPLES));
        }
        // Three have a median that one odd run does not move.
        samples.truncate(3);
        samples.sort_unstable();
        rest(samples.get(samples.len().saturating_sub(1) / 2).map_or(limit, |median| limit.min(*median)), used)
    }
}

fn rest(total: i64, used: i64) -> i64 {
    if total == ENDLESS { ENDLESS } else { total.saturating_sub(used).max(0) }
}

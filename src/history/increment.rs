//! What a series has counted, and what it has yet to count. This is what makes each job count exactly once.
//!
//! All usage before `counted_until` is in the series. So is all of each job that `recorded` lists, whenever it ran. A job
//! stays on that list for as long as a reader could take its Workload for one that is still due: while the Workload has
//! its finalizer, and until `counted_until` has passed its end.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::borrowing::{BorrowedFraction, QuotaKey};
use super::record::JobRecord;
use super::tracker::{TrackedJob, Tracker};
use super::usage::{ResourceTime, UsageTable};
use super::{Second, Series};
use crate::model::{Name, ObjectId};

/// With this many recorded Workloads waiting to lose their finalizer, a write takes only a few more.
const MAX_KEPT: usize = 5000;
const FEW_JOBS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// When the cluster's history began.
    pub since: Second,
    pub counted_until: Second,
    /// By `short_id`: when the job ended, or later, when its Workload last had its finalizer.
    pub recorded: BTreeMap<u64, Second>,
}

/// What one write adds to a series.
#[derive(Debug, Default)]
pub struct Increment {
    pub ended: Vec<JobRecord>,
    pub usage: UsageTable,
    pub progress: Progress,
    /// Some jobs were due, and beyond the limit.
    pub has_more: bool,
}

/// 48 bits of a hash, which is a quarter of a UID's size when compressed.
pub(super) fn short_id(uid: &str) -> u64 {
    digest(&SHA256, uid.as_bytes()).as_ref().iter().take(6).fold(0, |id, byte| id << 8 | u64::from(*byte))
}

impl Progress {
    pub fn starting(since: Second) -> Self {
        Self { since, counted_until: since, recorded: BTreeMap::new() }
    }
}

fn slot(series: &Series) -> usize {
    usize::from(*series != Series::Cluster)
}

impl TrackedJob {
    /// Whether it has ended, and is not in the series.
    pub(super) fn is_due(&self, series: &Series, progress: &Progress) -> bool {
        let is_new = |at| self.is_kept || self.was_left_out[slot(series)] || at >= progress.counted_until;
        self.ended.is_some_and(is_new) && !progress.recorded.contains_key(&self.short_id)
    }
}

impl Tracker {
    /// Counts up to `max_jobs` ended jobs in full, and all others up to `until`.
    pub fn increment(
        &self,
        series: &Series,
        from: &Progress,
        until: Second,
        max_jobs: usize,
        now: Second,
    ) -> Increment {
        let until = until.max(from.counted_until);
        let (mut recorded, mut kept) = (from.recorded.clone(), 0);
        let (mut due, mut others) = (Vec::new(), Vec::new());
        for job in self.of_series(series) {
            match recorded.get_mut(&job.short_id) {
                Some(last_kept) if job.is_kept => (*last_kept, kept) = (now.max(*last_kept), kept + 1),
                Some(_) => {}
                None if job.is_due(series, from) => due.push(job),
                None => others.push(job),
            }
        }
        due.sort_by_key(|job| (job.ended, job.short_id));
        let room = if max_jobs == usize::MAX { max_jobs } else { MAX_KEPT.saturating_sub(kept).max(FEW_JOBS) };
        let left_out = due.split_off(due.len().min(max_jobs).min(room));
        recorded.retain(|_, last_kept| *last_kept >= until);
        recorded.extend(due.iter().map(|job| (job.short_id, job.ended.unwrap_or(0).max(now))));

        let (mut usage, mut fractions) = (UsageTable::default(), BTreeMap::new());
        for job in &due {
            self.count(&job.record, from, None, now, &mut usage, &mut fractions);
        }
        for job in others.iter().chain(&left_out) {
            self.count(&job.record, from, Some(until), now, &mut usage, &mut fractions);
        }
        Increment {
            ended: due.iter().map(|job| job.record.clone().compacted(Second::MAX)).collect(),
            usage,
            progress: Progress { since: from.since, counted_until: until, recorded },
            has_more: !left_out.is_empty(),
        }
    }

    fn count(
        &self,
        job: &JobRecord,
        from: &Progress,
        until: Option<Second>,
        now: Second,
        usage: &mut UsageTable,
        fractions: &mut BTreeMap<QuotaKey, BorrowedFraction>,
    ) {
        // A time far ahead can come only from a wrong clock or a forged status.
        let limit = until.unwrap_or(now.saturating_add(super::DAY));
        for run in &job.runs {
            usage.add_run((job, run), (from.counted_until, limit), |flavor: &Name, resource: &Name, start, end| {
                let key = (run.queue.clone(), flavor.clone(), resource.clone());
                let fraction = fractions.entry(key).or_insert_with_key(|key| self.borrowing.fraction(key));
                ResourceTime { used: f64::from(end - start), borrowed: fraction.seconds(start, end), preempted: 0.0 }
            });
            if run.was_preempted() && run.end.is_some_and(|end| (from.counted_until..limit).contains(&end)) {
                let lost = |_: &Name, _: &Name, start: Second, end: Second| ResourceTime {
                    preempted: f64::from(end - start),
                    ..ResourceTime::default()
                };
                usage.add_run((job, run), (from.since, limit), lost);
            }
        }
    }

    /// Notes that a series has moved on through this process's own write, or may have.
    pub fn advance(&mut self, series: &Series, from: &Progress, to: &Progress) {
        let jobs =
            self.jobs.iter_mut().filter(|(name, _)| *series == Series::Cluster || series.namespace() == name.as_str());
        for job in jobs.flat_map(|(_, jobs)| jobs.values_mut()) {
            job.was_left_out[slot(series)] = job.is_due(series, from) && !to.recorded.contains_key(&job.short_id);
        }
    }

    pub fn is_due(&self, workload: &ObjectId, series: &Series, progress: &Progress) -> bool {
        let job = self.jobs.get(&workload.namespace).and_then(|jobs| jobs.get(&workload.uid));
        job.is_some_and(|job| job.is_due(series, progress) && (*series == Series::Cluster || !job.has_no_namespace))
    }

    pub fn due<'a>(&'a self, series: &'a Series, progress: &'a Progress) -> impl Iterator<Item = &'a JobRecord> {
        self.of_series(series).filter(|job| job.is_due(series, progress)).map(|job| &job.record)
    }

    /// Whether a write would add usage of a job that has not ended.
    pub fn has_uncounted_usage(&self, series: &Series, progress: &Progress) -> bool {
        let open = self.of_series(series).filter(|job| job.ended.is_none());
        open.filter_map(|job| job.record.runs.last()).any(|run| run.end.is_none_or(|end| end >= progress.counted_until))
    }

    /// What a restart needs besides the Workloads, the records that they tell least about first. Detail from before
    /// `counted` may be dropped.
    pub(super) fn open_records(&self, series: &Series, limit: usize, counted: Second) -> Vec<JobRecord> {
        let is_open = |job: &&TrackedJob| job.ended.is_none() || (job.is_kept && job.record.has_past());
        let mut open: Vec<_> = self.of_series(series).filter(is_open).map(|job| &job.record).collect();
        open.retain(|record| !record.runs.is_empty());
        open.sort_by_key(|record| (!record.has_past(), record.started()));
        let mut open: Vec<_> = open.into_iter().take(limit).map(|record| record.clone().compacted(counted)).collect();
        if *series == Series::Cluster {
            open.iter_mut().for_each(|record| record.nodes.clear());
        }
        open
    }
}

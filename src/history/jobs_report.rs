//! The output of `berth history`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::period::Period;
use super::record::{JobRecord, Outcome, PodSetSize, ResourceAmounts};
use super::store::{Filter, History};
use super::{Second, timestamp_of};
use crate::model::{Name, Uid};

/// When it was submitted, with replaced slices first, and then its namespace, name and UID.
type JobOrder = (Second, bool, Name, Name, Uid);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobsReport<Row = JobRow> {
    pub from: Timestamp,
    pub to: Timestamp,
    /// From when no job is missing.
    pub records_start: Option<Timestamp>,
    pub notes: Vec<String>,
    /// In the order in which they were submitted.
    pub jobs: Vec<Row>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRow {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
    pub workload: Name,
    /// It is a pod that ran on after this Workload had lost its quota.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leftover: bool,
    /// Empty if it is not known.
    pub user: Name,
    pub local_queue: Name,
    pub cluster_queue: Name,
    pub priority: i32,
    pub priority_class: Name,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub submitted: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    /// Until its first start.
    pub wait_seconds: u32,
    /// Of all of its runs.
    pub run_seconds: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_seconds: Option<u32>,
    /// Its queue's, for a job without a limit of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_limit_seconds: Option<u32>,
    pub evictions: u32,
    pub eviction_causes: BTreeMap<Name, u32>,
    pub pods: u32,
    /// Of all of its pods together.
    pub requests: ResourceAmounts,
    pub pod_sets: Vec<PodSetSize>,
    pub resource_seconds: ResourceAmounts,
    pub nodes: BTreeSet<Name>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more_nodes: bool,
    pub runs: Vec<RunRow>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRow {
    pub start: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
    pub cluster_queue: Name,
    pub flavors: BTreeSet<Name>,
    /// The reason of the eviction that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted: Option<Name>,
}

impl JobRow {
    pub fn of(job: JobRecord, now: Second) -> Self {
        let runs = job.runs.iter().map(|run| RunRow {
            start: timestamp_of(run.start),
            end: run.end.map(timestamp_of),
            cluster_queue: run.queue.clone(),
            flavors: run.held.iter().map(|(flavor, ..)| flavor.clone()).filter(|name| !name.is_empty()).collect(),
            evicted: Some(run.evicted.clone()).filter(|cause| !cause.is_empty()),
        });
        Self {
            outcome: job.outcome(),
            submitted: timestamp_of(job.submitted),
            started: job.started().map(timestamp_of),
            ended: job.stopped().filter(|_| job.outcome() != Outcome::Deactivated).map(timestamp_of),
            wait_seconds: job.wait_seconds(now),
            run_seconds: job.run_seconds(now),
            evictions: job.evictions.values().copied().fold(0, u32::saturating_add),
            pods: job.pods(),
            requests: PodSetSize::total(&job.pod_sets),
            resource_seconds: job.resource_seconds(now),
            runs: runs.collect(),
            message: job.end.map(|end| end.message).unwrap_or_default(),
            namespace: job.namespace,
            kind: job.kind,
            name: job.name,
            workload: job.workload,
            leftover: job.is_leftover,
            user: job.user,
            local_queue: job.local_queue,
            cluster_queue: job.cluster_queue,
            priority: job.priority,
            priority_class: job.priority_class,
            limit_seconds: job.limit_seconds,
            default_limit_seconds: job.default_limit_seconds,
            eviction_causes: job.evictions,
            pod_sets: job.pod_sets,
            nodes: job.nodes,
            has_more_nodes: job.has_more_nodes,
        }
    }
}

impl History {
    /// The jobs that waited or ran in the period, except those that are still waiting for their first start.
    pub fn jobs(&self, filter: &Filter, period: Period) -> JobsReport {
        self.jobs_as(filter, period, |row| row)
    }

    /// For a reader that keeps less than a whole row. `keep` is called in no particular order.
    pub fn jobs_as<Row>(
        &self,
        filter: &Filter,
        period: Period,
        mut keep: impl FnMut(JobRow) -> Row,
    ) -> JobsReport<Row> {
        let start = self.jobs_start(filter);
        let mut notes = self.notes_for(period.from, start);
        let (mut rows, mut slices) = (Vec::new(), Vec::new());
        self.for_each_record(period.from, &mut notes, |job| {
            if !filter.admits(&job.namespace, [&job.cluster_queue, &job.local_queue], &job.user)
                || period.to.is_some_and(|to| job.submitted >= to)
            {
                return;
            }
            let is_last = job.outcome() != Outcome::Replaced;
            let order = (job.submitted, is_last, job.namespace.clone(), job.name.clone(), job.uid.clone());
            match job.slice.is_empty() {
                true => rows.push((order, keep(JobRow::of(job, self.now)))),
                false => slices.push((order, job)),
            }
        });
        rows.extend(join_slices(slices).into_iter().map(|(order, job)| (order, keep(JobRow::of(job, self.now)))));
        rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut jobs = Vec::from_iter(rows.into_iter().map(|(_, row)| row));
        jobs.shrink_to_fit();
        notes.dedup();
        JobsReport {
            from: timestamp_of(period.from),
            to: timestamp_of(period.to.unwrap_or(self.now)),
            records_start: start.map(timestamp_of),
            notes,
            jobs,
        }
    }
}

/// Makes one record of the slices of each elastic job. It has the size and the outcome of the last that has run.
fn join_slices(mut slices: Vec<(JobOrder, JobRecord)>) -> Vec<(JobOrder, JobRecord)> {
    slices.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let (mut joined, mut positions) = (Vec::<(JobOrder, JobRecord)>::new(), BTreeMap::new());
    for (order, mut slice) in slices {
        let position = *positions.entry((slice.namespace.clone(), slice.slice.clone())).or_insert(joined.len());
        let Some((_, job)) = joined.get_mut(position) else {
            joined.push((order, slice));
            continue;
        };
        if slice.runs.is_empty() && job.outcome() != Outcome::Replaced {
            continue;
        }
        slice.submitted = job.submitted;
        slice.runs.splice(0..0, std::mem::take(&mut job.runs));
        slice.nodes.append(&mut job.nodes);
        for (cause, count) in std::mem::take(&mut job.evictions) {
            let sum = slice.evictions.entry(cause).or_default();
            *sum = sum.saturating_add(count);
        }
        *job = slice;
    }
    joined
}

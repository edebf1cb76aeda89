//! What the History view shows of the records of one period. Its size follows neither the jobs nor the days.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::past_job::PastJob;
use crate::analysis::{ClusterSnapshot, percentile};
use crate::history::{DAY, JobsReport, Period, ResourceAmounts, Second, UsageReport, second_of, timestamp_of};
use crate::model::Name;
use crate::model::resources::CPU;
use crate::queueing::status::inspect::HierarchyEntry;

const HOUR: Second = 3600;
const PAGE: usize = 50;
const MAX_QUEUES: usize = 20;

/// A choice of period: its name, how many columns its charts have, and how long each is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(&'static str, u32, Second);

const SPANS: [Span; 5] =
    [Span("24h", 24, HOUR), Span("7d", 7, DAY), Span("30d", 30, DAY), Span("90d", 90, DAY), Span("1y", 52, 7 * DAY)];

/// What the address says. An empty or unknown text means the default.
pub struct HistoryChoice {
    pub period: String,
    pub queue: String,
    pub resource: String,
    pub search: String,
    pub page: usize,
}

/// The reports of one period. `usage` is by day and ClusterQueue.
pub struct Records {
    pub span: Span,
    /// Boxed, so that sorting and growing the list moves little.
    pub jobs: JobsReport<Box<PastJob>>,
    pub usage: UsageReport,
}

/// Today's nominal quotas, by resource.
#[derive(Default)]
pub struct Quotas {
    queues: BTreeMap<Name, ResourceAmounts>,
    /// With what the cohorts have of their own.
    all: ResourceAmounts,
}

/// Of one column, one queue or the whole period.
#[derive(Clone, Default)]
struct Sums {
    hours: f64,
    borrowed_hours: f64,
    preempted_hours: f64,
    waits: Vec<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Figures {
    hours: f64,
    borrowed_hours: f64,
    preempted_hours: f64,
    /// What was in use, on average.
    mean: f64,
    started: usize,
    median_wait: i64,
    p90_wait: i64,
}

impl HistoryChoice {
    pub fn span(&self) -> Span {
        SPANS.into_iter().find(|span| span.0 == self.period).unwrap_or(SPANS[0])
    }
}

impl Span {
    /// It starts on the hour or at midnight, since usage is stored by day.
    pub fn period(self, now: Timestamp) -> Period {
        let Self(_, columns, step) = self;
        let (now, unit) = (second_of(now), step.min(DAY));
        Period { from: (now - now % unit).saturating_add(unit).saturating_sub(columns * step), to: None }
    }
}

impl Quotas {
    /// Empty for a user who may not list ClusterQueues.
    pub fn of(snapshot: &ClusterSnapshot) -> Self {
        fn add(sums: &mut ResourceAmounts, entry: &HierarchyEntry) {
            for ((_, resource), quota) in &entry.quotas {
                *sums.entry(resource.clone()).or_default() += quota.nominal.as_f64();
            }
        }
        let (mut quotas, mut entries) = (Self::default(), snapshot.queueing().hierarchy_roots());
        entries.iter().for_each(|root| add(&mut quotas.all, root));
        while let Some(entry) = entries.pop() {
            if entry.is_queue {
                add(quotas.queues.entry(entry.name.clone()).or_default(), &entry);
            }
            entries.extend(entry.children);
        }
        quotas
    }

    fn of_queue(&self, queue: &str, resource: &str) -> Option<f64> {
        self.queues.get(queue)?.get(resource).copied()
    }
}

impl Sums {
    fn figures(mut self, seconds: Second) -> Figures {
        self.waits.sort_unstable();
        Figures {
            hours: self.hours,
            borrowed_hours: self.borrowed_hours,
            preempted_hours: self.preempted_hours,
            mean: self.hours * f64::from(HOUR) / f64::from(seconds.max(1)),
            started: self.waits.len(),
            median_wait: percentile(&self.waits, 500),
            p90_wait: percentile(&self.waits, 900),
        }
    }
}

impl Records {
    /// `namespace` is that to which the records were narrowed, or empty.
    pub fn view(&self, choice: &HistoryChoice, quotas: &Quotas, namespace: &str) -> Value {
        let Span(period, columns, step) = self.span;
        let (from, now) = (second_of(self.jobs.from), second_of(self.jobs.to));
        let is_chosen = |queue: &Name| choice.queue.is_empty() || *queue == choice.queue;
        let jobs: Vec<_> =
            self.jobs.jobs.iter().map(Box::as_ref).filter(|job| is_chosen(&job.origin.cluster_queue)).collect();
        let usage: Vec<_> = self.usage.rows.iter().filter(|row| is_chosen(&row.keys[1])).collect();
        let resources: BTreeSet<_> = usage.iter().flat_map(|row| row.resource_hours.keys().map(Name::as_str)).collect();
        let device = resources.iter().copied().find(|resource| resource.contains('/'));
        let known = [Some(choice.resource.as_str()), device, Some(CPU)].into_iter().flatten();
        let resource = known.chain(resources.first().copied()).find(|it| resources.contains(it)).unwrap_or(CPU);

        let (mut total, mut by_queue) = (Sums::default(), BTreeMap::<&Name, Sums>::new());
        let mut by_column = vec![Sums::default(); columns as usize];
        let column_of = |second: Second| (second.saturating_sub(from) / step).min(columns - 1) as usize;
        for row in usage {
            let day = format!("{}T00:00:00Z", row.keys[0]).parse().map_or(from, second_of);
            let column = Some(&mut by_column[column_of(day)]).filter(|_| step >= DAY);
            let hours = |amounts: &ResourceAmounts| amounts.get(resource).copied().unwrap_or(0.0);
            for sums in [&mut total, by_queue.entry(&row.keys[1]).or_default()].into_iter().chain(column) {
                sums.hours += hours(&row.resource_hours);
                sums.borrowed_hours += hours(&row.borrowed_hours);
                sums.preempted_hours += hours(&row.preempted_hours);
            }
        }
        for job in &jobs {
            if let Some(started) = job.started.filter(|started| *started >= from) {
                let queue = by_queue.entry(&job.origin.cluster_queue).or_default();
                for sums in [&mut total, queue, &mut by_column[column_of(started)]] {
                    sums.waits.push(job.wait_seconds.into());
                }
            }
            if step < DAY {
                add_runs(&mut by_column, job, resource, (from, now));
            }
        }

        let quota = match (choice.queue.as_str(), namespace) {
            ("", "") => quotas.all.get(resource).copied(),
            ("", _) => by_queue.keys().filter_map(|queue| quotas.of_queue(queue, resource)).reduce(|a, b| a + b),
            (queue, _) => quotas.of_queue(queue, resource),
        };
        // The mean of a queue is over the time for which there are records, unless it has some from before that.
        let counted = now.saturating_sub(self.first_usage().max(from));
        let columns = by_column.into_iter().zip(0..).map(|(sums, index): (_, Second)| {
            let start = from.saturating_add(index * step);
            json!({"start": timestamp_of(start), "figures": sums.figures(step.min(now.saturating_sub(start)))})
        });
        let mut queues: Vec<_> = by_queue.into_iter().collect();
        queues.sort_by(|a, b| b.1.hours.total_cmp(&a.1.hours));
        let more_queues = queues.len().saturating_sub(MAX_QUEUES);
        let queues = queues.into_iter().take(MAX_QUEUES).map(|(name, sums)| {
            json!({"name": name, "quota": quotas.of_queue(name, resource), "figures": sums.figures(counted)})
        });
        let (found, rows) = job_page(&jobs, choice);
        json!({
            "period": period, "periods": SPANS.map(|span| span.0), "resource": resource, "resources": resources,
            "at": self.jobs.to, "stepSeconds": step, "quota": quota, "notes": self.notes(),
            "usageStart": if step < DAY { self.jobs.records_start } else { self.usage.records_start },
            "jobsStart": self.jobs.records_start,
            "totals": total.figures(counted), "columns": Vec::from_iter(columns),
            "queues": Vec::from_iter(queues), "moreQueues": more_queues,
            "total": found, "rows": rows, "pageSize": PAGE,
        })
    }

    fn first_usage(&self) -> Second {
        let start = self.usage.records_start.map_or(0, second_of);
        let first_day = self.usage.rows.first().and_then(|row| format!("{}T00:00:00Z", row.keys[0]).parse().ok());
        first_day.map(second_of).filter(|day| day / DAY < start / DAY).unwrap_or(start)
    }

    /// Without those on where the records start, which the page words itself.
    fn notes(&self) -> BTreeSet<&String> {
        let is_about_start =
            |note: &str, start: Option<Timestamp>| start.is_some_and(|it| note.contains(&it.to_string()));
        let reports = [(&self.jobs.notes, self.jobs.records_start), (&self.usage.notes, self.usage.records_start)];
        reports
            .into_iter()
            .flat_map(|(notes, start)| notes.iter().filter(move |it| !is_about_start(it, start)))
            .collect()
    }
}

/// Hours are not stored, so they are worked out from the job's runs and what it held on average.
fn add_runs(hours: &mut [Sums], job: &PastJob, resource: &str, (from, now): (Second, Second)) {
    let Some((_, used)) = job.resource_seconds.iter().find(|(name, _)| name == resource) else { return };
    let amount = used / f64::from(job.run_seconds.max(1));
    for (start, end) in &job.runs {
        let start = start.saturating_sub(from);
        let end = end.unwrap_or(now).min(now).saturating_sub(from);
        for (sums, hour) in hours.iter_mut().zip(0..end.div_ceil(HOUR)).skip((start / HOUR) as usize) {
            let seconds = end.min((hour + 1) * HOUR).saturating_sub(start.max(hour * HOUR));
            sums.hours += amount * f64::from(seconds) / f64::from(HOUR);
        }
    }
}

/// How many jobs the search finds, and a page of them, the latest first.
fn job_page(jobs: &[&PastJob], choice: &HistoryChoice) -> (usize, Vec<Value>) {
    let words: Vec<_> = choice.search.split_whitespace().collect();
    let found: Vec<_> = jobs.iter().rev().filter(|job| words.iter().all(|word| job.matches(word))).collect();
    let rows = found.iter().skip(choice.page.saturating_mul(PAGE)).take(PAGE).map(|job| job.to_json());
    (found.len(), rows.collect())
}

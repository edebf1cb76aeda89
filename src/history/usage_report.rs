//! The output of `berth usage`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::encoding::usage_of;
use super::period::Period;
use super::record::ResourceAmounts;
use super::store::{EXACT_EDGES, Filter, History};
use super::usage::{ResourceTime, UsageKey, UsageRow, UsageTable, add_time};
use super::{DAY, Day, Second, Series, rounded, timestamp_of};
use crate::model::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum GroupBy {
    Queue,
    Namespace,
    User,
    Flavor,
    Day,
    Month,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    pub by: Vec<GroupBy>,
    /// The period that was counted, which may have been widened to whole days.
    pub from: Timestamp,
    pub to: Timestamp,
    /// From when no usage is missing.
    pub records_start: Option<Timestamp>,
    pub notes: Vec<String>,
    pub rows: Vec<UsageReportRow>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReportRow {
    /// `keys`, joined by slashes.
    pub key: String,
    /// One for each of the report's `by`. An unknown user or flavor is empty.
    pub keys: Vec<Name>,
    pub resource_hours: ResourceAmounts,
    pub borrowed_hours: ResourceAmounts,
    pub preempted_hours: ResourceAmounts,
}

/// The sums of a report.
struct Groups<'a> {
    by: &'a [GroupBy],
    dates: BTreeMap<Day, Name>,
    sums: BTreeMap<Vec<Name>, Vec<(Name, ResourceTime)>>,
    /// Reused, as a year has some 100,000 rows.
    keys: Vec<Name>,
}

impl Groups<'_> {
    fn add(&mut self, (key, times): &UsageRow) {
        self.keys.clear();
        for by in self.by {
            let date = || timestamp_of(key.day.saturating_mul(DAY)).strftime("%Y-%m-%d").to_string().into();
            self.keys.push(match by {
                GroupBy::Queue => key.queue.clone(),
                GroupBy::Namespace => key.namespace.clone(),
                GroupBy::User => key.user.clone(),
                GroupBy::Flavor => key.flavor.clone(),
                GroupBy::Day => self.dates.entry(key.day).or_insert_with(date).clone(),
                GroupBy::Month => Name::new(&self.dates.entry(key.day).or_insert_with(date)[..7]),
            });
        }
        if !self.sums.contains_key(&self.keys) {
            self.sums.insert(self.keys.clone(), Vec::new());
        }
        let Some(sums) = self.sums.get_mut(&self.keys) else { return };
        times.iter().for_each(|(resource, time)| add_time(sums, resource, *time));
    }

    fn rows(self) -> Vec<UsageReportRow> {
        let row = |(keys, times): (Vec<Name>, Vec<(Name, ResourceTime)>)| {
            let hours = |part: fn(&ResourceTime) -> f64| {
                times.iter().map(|(resource, time)| (resource.clone(), rounded(part(time) / 3600.0, 9))).collect()
            };
            UsageReportRow {
                key: keys.join("/"),
                resource_hours: hours(|time| time.used),
                borrowed_hours: hours(|time| time.borrowed),
                preempted_hours: hours(|time| time.preempted),
                keys,
            }
        };
        self.sums.into_iter().map(row).collect()
    }
}

impl History {
    pub fn usage(&self, by: &[GroupBy], filter: &Filter, asked: Period) -> UsageReport {
        let start = self.usage_start(filter);
        let (period, partial_days) = self.countable(asked, filter, start);
        let mut notes = self.notes_for(period.from, start);
        let days = period.from / DAY..period.to.map_or(Day::MAX, |to| to.div_ceil(DAY));
        let mut groups = Groups { by, dates: BTreeMap::new(), sums: BTreeMap::new(), keys: Vec::new() };
        let mut whole_days = UsageTable::default();
        self.for_each_row(&mut notes, |row| {
            let UsageKey { day, namespace, queue, user, .. } = &row.0;
            match days.contains(day) && filter.admits(namespace, [queue; 2], user) {
                true if partial_days.contains(day) => whole_days.extend([row]),
                true => groups.add(&row),
                false => {}
            }
        });
        if !partial_days.is_empty() {
            self.within(period, whole_days, &mut notes).iter().for_each(|row| groups.add(row));
        }
        notes.dedup();
        UsageReport {
            by: by.to_vec(),
            from: timestamp_of(period.from),
            to: timestamp_of(period.to.unwrap_or(self.now)),
            records_start: start.map(timestamp_of),
            notes,
            rows: groups.rows(),
        }
    }

    /// Widens an edge to midnight if job records cannot cut its day. Also gives the days that they are to cut.
    fn countable(&self, Period { from, to }: Period, filter: &Filter, start: Option<Second>) -> (Period, Vec<Day>) {
        let first_exact = self.jobs_start(filter).unwrap_or(0);
        let is_recent = |edge: Second| edge.saturating_add(EXACT_EDGES) >= self.now;
        let has_jobs = |from: Second| first_exact <= from.max(start.unwrap_or(0));
        let mut partial_days = Vec::new();
        let from = match from {
            _ if from.is_multiple_of(DAY) || start.is_some_and(|start| from <= start) => from,
            _ if is_recent(from) && has_jobs(from) => {
                partial_days.push(from / DAY);
                from
            }
            _ => from - from % DAY,
        };
        let to = to.map(|to| match to {
            _ if to.is_multiple_of(DAY) => to,
            _ if is_recent(to) && has_jobs(from.max(to - to % DAY)) => {
                partial_days.push(to / DAY);
                to
            }
            _ => (to - to % DAY).saturating_add(DAY),
        });
        (Period { from, to: to.filter(|to| *to < self.now) }, partial_days)
    }

    /// The stored rows, and then what the server has yet to store. The cluster's series has all, if it can be read.
    fn for_each_row(&self, notes: &mut Vec<String>, mut take: impl FnMut(UsageRow)) {
        let is_central = self.has_series(&Series::Cluster);
        for page in self.pages.iter().filter(|page| (page.info.series == Series::Cluster) == is_central) {
            match usage_of(page, self.is_head(page)) {
                Ok(rows) => rows.into_iter().for_each(&mut take),
                Err(error) => notes.push(error.to_string()),
            }
        }
        let own = self.tracker.namespaces().map(|name| Series::Namespace(name.clone()));
        for series in if is_central { vec![Series::Cluster] } else { own.collect() } {
            let increment = self.tracker.increment(&series, &self.progress(&series), self.now, usize::MAX, self.now);
            increment.usage.0.into_iter().for_each(&mut take);
        }
    }

    /// Cuts the rows of whole days down to the period. Each keeps its borrowed fraction.
    fn within(&self, period: Period, whole_days: UsageTable, notes: &mut Vec<String>) -> Vec<UsageRow> {
        let first_day = whole_days.0.keys().next().map_or(0, |key| key.day.saturating_mul(DAY));
        let from = period.from.max(first_day).max(self.progress(&Series::Cluster).since);
        let mut exact = UsageTable::default();
        self.for_each_record(from, notes, |job| {
            for run in &job.runs {
                exact.add_run((&job, run), (from, period.to.unwrap_or(self.now)), |_, _, start, end| {
                    let used = f64::from(end - start);
                    ResourceTime { used, borrowed: 0.0, preempted: if run.was_preempted() { used } else { 0.0 } }
                });
            }
        });
        let (mut rows, mut gone) = (Vec::new(), BTreeSet::new());
        for (key, of_day) in whole_days.0 {
            let series = Series::Namespace(key.namespace.clone());
            match exact.0.remove(&key) {
                Some(mut times) => {
                    for (resource, time) in &mut times {
                        let day = of_day.iter().find(|(name, day)| *name == *resource && day.used > 0.0);
                        time.borrowed = day.map_or(0.0, |(_, day)| time.used * day.borrowed / day.used);
                    }
                    rows.push((key, times));
                }
                None if self.has_series(&series) || self.tracker.of_series(&series).next().is_some() => {}
                None => {
                    gone.insert(key.namespace.clone());
                    rows.push((key, of_day));
                }
            }
        }
        if !gone.is_empty() {
            let names = Vec::from_iter(gone).join(", ");
            notes.push(format!("Whole days are counted for namespaces whose job records are gone: {names}."));
        }
        rows
    }
}

//! The stored pages and the present Workloads together, as the commands and the dashboard query them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use jiff::Timestamp;

use super::encoding::jobs_of;
use super::head::Head;
use super::increment::Progress;
use super::observation::Observation;
use super::period::Period;
use super::record::JobRecord;
use super::retention::{jobs_start, usage_start};
use super::tracker::Tracker;
use super::{DAY, Second, Series, second_of, timestamp_of};
use crate::api::history::{Page, PageInfo, by_series, sort_pages};
use crate::api::kueue::ClusterQueue;
use crate::model::{Name, NamespacedName};

/// Usage is stored by day. A period that begins or ends within a day is worked out from job records, up to this far back.
pub(super) const EXACT_EDGES: Second = 3 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Jobs,
    Usage,
    Both,
}

/// What is to be read.
#[derive(Clone, Debug)]
pub struct HistoryQuery {
    /// `None` for all that the user may see.
    pub namespace: Option<Name>,
    pub period: Period,
    pub needs: Needs,
}

impl HistoryQuery {
    /// Which of the `listed` pages, which are sorted, the query needs. `busy` are the namespaces that have Workloads.
    pub fn select(&self, listed: &[PageInfo], busy: &BTreeSet<Name>, now: Timestamp) -> Vec<PageInfo> {
        let Period { from, to } = self.period;
        let usage_is_central = listed.first().is_some_and(|page| page.series == Series::Cluster);
        let is_recent = |edge: &Second| !edge.is_multiple_of(DAY) && edge.saturating_add(EXACT_EDGES) >= second_of(now);
        let last_day = to.filter(is_recent).map(|to| from.max(to - to % DAY));
        let jobs_from = Some(from).filter(|from| self.needs != Needs::Usage || is_recent(from)).or(last_day);
        let mut selected = Vec::new();
        for series in by_series(listed) {
            let Some(head) = series.last() else { continue };
            let has_usage = self.needs != Needs::Jobs && (head.series == Series::Cluster) == usage_is_central;
            let is_wanted = |page: &&PageInfo| {
                let (index, is_head) = (&page.index, page.number == head.number);
                let for_usage = is_head || (index.keeps_usage() && index.closed_before > Some(from / DAY));
                let for_jobs = jobs_from.is_some_and(|from| is_head || (index.jobs > 0 && index.written >= from));
                let for_running = is_head && busy.contains(page.series.namespace());
                (has_usage && for_usage) || for_jobs || for_running
            };
            selected.extend(series.iter().filter(is_wanted).cloned());
        }
        selected
    }
}

/// An empty field matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub namespace: Option<Name>,
    pub queue: Option<Name>,
    pub user: Option<Name>,
}

impl Filter {
    pub(super) fn admits(&self, namespace: &Name, queues: [&Name; 2], user: &Name) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
            && self.queue.as_ref().is_none_or(|wanted| queues.contains(&wanted))
            && self.user.as_ref().is_none_or(|wanted| wanted == user)
    }
}

#[derive(Default)]
pub struct HistoryInput {
    /// Every page that the user may see, read or not.
    pub listed: Vec<PageInfo>,
    pub pages: Vec<Page>,
    /// `None` if the user may not list Workloads. They must have been read before the pages.
    pub workloads: Option<Vec<Observation>>,
    /// Leave them out unless `workloads` are those of all namespaces.
    pub cluster_queues: Vec<ClusterQueue>,
    pub local_queues: Vec<(NamespacedName, Name)>,
    /// For the reader of the reports.
    pub notes: Vec<String>,
}

pub struct History {
    listed: Vec<PageInfo>,
    pub(super) pages: Vec<Page>,
    heads: BTreeMap<Series, Head>,
    pub(super) tracker: Tracker,
    pub(super) notes: Vec<String>,
    pub(super) now: Second,
}

impl History {
    pub fn new(input: HistoryInput, now: Timestamp) -> Self {
        let HistoryInput { mut listed, pages, workloads, cluster_queues, local_queues, notes } = input;
        sort_pages(&mut listed);
        let (heads, tracker) = Default::default();
        let mut history = Self { listed, pages, heads, tracker, notes, now: second_of(now) };
        for page in history.pages.iter().filter(|page| is_head(&history.listed, &page.info)) {
            let head = match Head::of(page.clone()) {
                Ok((head, open)) => {
                    history.tracker.restore(open, page.info.index.written);
                    head
                }
                Err(error) => {
                    history.notes.push(error.to_string());
                    Head::after_unreadable(page.clone(), history.now)
                }
            };
            history.heads.insert(page.info.series.clone(), head);
        }
        let (tracker, now) = (&mut history.tracker, history.now);
        cluster_queues.iter().for_each(|queue| tracker.set_cluster_queue(queue, now));
        local_queues.into_iter().for_each(|(key, queue)| tracker.set_local_queue(key, queue));
        let lacks_workloads = workloads.is_none();
        for seen in workloads.into_iter().flatten() {
            tracker.observe(&seen, now);
        }
        tracker.keep_unseen(|job| lacks_workloads || job.is_leftover);
        tracker.end_unseen();
        history
    }

    pub fn now(&self) -> Timestamp {
        timestamp_of(self.now)
    }

    pub(super) fn is_head(&self, page: &Page) -> bool {
        is_head(&self.listed, &page.info)
    }

    pub(super) fn has_series(&self, series: &Series) -> bool {
        self.listed.binary_search_by(|page| page.series.cmp(series)).is_ok()
    }

    /// A series that has no page yet will start where the cluster's did.
    pub(super) fn progress(&self, series: &Series) -> Progress {
        let since = self.heads.values().next().map_or(0, |head| head.progress.since);
        self.heads.get(series).map_or(Progress::starting(since), |head| head.progress.clone())
    }

    /// The jobs that have run or ended, without those that had stopped before `from`. Only one page is unpacked at a time.
    pub(super) fn for_each_record(&self, from: Second, notes: &mut Vec<String>, mut take: impl FnMut(JobRecord)) {
        // Of two records of a job, the one that was stored later counts, and one that is yet to be stored counts least.
        let mut seen = HashSet::default();
        let mut offer = |job: JobRecord| {
            if seen.insert(job.uid.clone()) && job.stopped().is_none_or(|at| at >= from) {
                take(job);
            }
        };
        let first_note = notes.len();
        for page in self.pages.iter().rev().filter(|it| it.info.index.written >= from && !it.spec.jobs.is_empty()) {
            let jobs = jobs_of(page).map_err(|error| notes.insert(first_note, error.to_string())).unwrap_or_default();
            jobs.into_iter().rev().for_each(&mut offer);
        }
        for name in self.tracker.namespaces() {
            let series = Series::Namespace(name.clone());
            let progress = self.progress(&series);
            let open = self.tracker.of_series(&series).filter(|job| job.ended.is_none() && !job.record.runs.is_empty());
            open.map(|job| &job.record).chain(self.tracker.due(&series, &progress)).cloned().for_each(&mut offer);
        }
    }

    /// From when the jobs of these namespaces are complete.
    pub(super) fn jobs_start(&self, filter: &Filter) -> Option<Second> {
        let of_namespaces = self.series_for(filter).filter_map(jobs_start).max();
        of_namespaces.or_else(|| self.heads.get(&Series::Cluster).map(|head| head.progress.since))
    }

    pub(super) fn usage_start(&self, filter: &Filter) -> Option<Second> {
        let central = by_series(&self.listed).next().filter(|pages| pages[0].series == Series::Cluster);
        central.and_then(usage_start).or_else(|| self.series_for(filter).filter_map(usage_start).max())
    }

    fn series_for<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = &'a [PageInfo]> {
        by_series(&self.listed).filter(|pages| match &pages[0].series {
            Series::Cluster => false,
            Series::Namespace(name) => filter.namespace.as_ref().is_none_or(|wanted| wanted == name),
        })
    }

    /// The notes that every report has.
    pub(super) fn notes_for(&self, from: Second, start: Option<Second>) -> Vec<String> {
        let about_start = match start {
            None => Some("Nothing is recorded here yet, so only jobs that still exist are counted.".into()),
            Some(start) if start > from => Some(format!(
                "The period reaches before the oldest record: the records are complete only from {}.",
                timestamp_of(start)
            )),
            Some(_) => None,
        };
        self.notes.iter().cloned().chain(about_start).collect()
    }
}

fn is_head(listed: &[PageInfo], page: &PageInfo) -> bool {
    let end = listed.partition_point(|other| other.series <= page.series);
    listed[..end].last().is_some_and(|last| (&last.series, last.number) == (&page.series, page.number))
}

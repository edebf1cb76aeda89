//! The last page of a series, and the one write that adds to it.
//!
//! A head that is full is marked as closed by the write that fills it, and the next write creates its successor. So
//! every writer that has read the same head goes for the same object, and the API server lets only one succeed.

use super::encoding::{UnreadablePage, append_lines, decode, encode, usage_of, values};
use super::increment::{Increment, Progress};
use super::record::JobRecord;
use super::tracker::Tracker;
use super::usage::UsageTable;
use super::{DAY, Day, Second, Series};
use crate::api::history::{FORMAT, Page, PageIndex, PageInfo, PageSpec};

/// Each write sends the whole head, so it is kept small.
const FULL_JOBS: usize = 500;
const FULL_PAST_ROWS: usize = 500;
const FULL_SECTION_BYTES: usize = 400 << 10;
/// Retention goes by whole pages, so a head is closed at these ages too.
const MAX_JOBS_AGE: Second = DAY;
const MAX_USAGE_DAYS: Day = 31;
/// etcd takes 1.5 MiB.
const MAX_PAGE_BYTES: u64 = 1 << 20;
const MAX_JOBS_IN_WRITE: usize = 1000;
const MAX_OPEN_JOBS: usize = 1000;
/// After so many halvings, a write has nothing left to give up.
const MAX_HALVINGS: u32 = 12;

#[derive(Clone, Debug)]
pub struct Head {
    series: Series,
    /// `None` before the first write.
    page: Option<Page>,
    is_readable: bool,
    pub progress: Progress,
}

pub struct NextPage {
    pub page: Page,
    pub increment: Increment,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
struct ProgressSection {
    progress: Progress,
    /// Jobs that have not ended. An eviction takes the admission out of a Workload, so this is all that is left of it.
    open: Vec<JobRecord>,
}

impl Head {
    pub fn empty(series: Series, since: Second) -> Self {
        Self { series, page: None, is_readable: true, progress: Progress::starting(since) }
    }

    /// Also gives the stored records of jobs that had not ended.
    pub fn of(page: Page) -> Result<(Self, Vec<JobRecord>), UnreadablePage> {
        let section = values::<ProgressSection>(&page, &page.spec.progress)?.pop();
        let mut section =
            section.ok_or_else(|| UnreadablePage::new(&page, "it does not say how far it has counted"))?;
        let series = page.info.series.clone();
        section.open.retain(|job| series == Series::Cluster || job.namespace == series.namespace());
        Ok((Self { series, page: Some(page), is_readable: true, progress: section.progress }, section.open))
    }

    /// Leaves a page that cannot be read as it is, and counts on from when it was written.
    pub fn after_unreadable(page: Page, now: Second) -> Self {
        let written = Some(page.info.index.written).filter(|at| (1..now).contains(at)).unwrap_or(now);
        let progress = Progress::starting(written.saturating_add(1));
        Self { series: page.info.series.clone(), page: Some(page), is_readable: false, progress }
    }

    /// The head after this write has succeeded.
    pub fn written(NextPage { mut page, increment }: NextPage, version: &str) -> (Self, Increment) {
        page.info.version = version.into();
        let (series, progress) = (page.info.series.clone(), increment.progress.clone());
        (Self { series, page: Some(page), is_readable: true, progress }, increment)
    }

    pub fn index(&self) -> Option<&PageIndex> {
        self.page.as_ref().map(|page| &page.info.index)
    }

    /// Usage is counted up to `until`. `counted` is how far every series has come.
    pub fn next(&self, tracker: &Tracker, until: Second, counted: Second, now: Second) -> NextPage {
        let (info, jobs, usage) = self.base();
        let attempt = |halvings: u32| {
            let from = self.progress.counted_until;
            let until = from.saturating_add(until.saturating_sub(from) >> halvings);
            let max_jobs = (MAX_JOBS_IN_WRITE >> halvings).max(1);
            let increment = tracker.increment(&self.series, &self.progress, until, max_jobs, now);
            let open = tracker.open_records(&self.series, MAX_OPEN_JOBS >> halvings, counted.min(from));
            let page = filled(info.clone(), jobs.clone(), usage.clone(), &increment, open, now);
            NextPage { page, increment: Increment { has_more: increment.has_more || halvings > 0, ..increment } }
        };
        let fits = |next: &NextPage| next.page.info.index.bytes() <= MAX_PAGE_BYTES;
        (0..MAX_HALVINGS).map(attempt).find(fits).unwrap_or_else(|| attempt(MAX_HALVINGS))
    }

    /// What the next write adds to: this page, or what its successor takes over.
    fn base(&self) -> (PageInfo, Vec<u8>, UsageTable) {
        let new = |number, jobs_from, usage_from| PageInfo {
            series: self.series.clone(),
            number,
            version: Default::default(),
            index: PageIndex { jobs_from, usage_from, ..PageIndex::default() },
        };
        let mut usage = UsageTable::default();
        let Some(page) = &self.page else { return (new(0, self.progress.since, self.progress.since), vec![], usage) };
        let PageInfo { number, index, .. } = &page.info;
        let (next, counted) = (number.saturating_add(1), self.progress.counted_until);
        let contents = decode(page, &page.spec.jobs).ok().zip(usage_of(page, true).ok());
        let Some((jobs, rows)) = contents.filter(|_| self.is_readable) else {
            return (new(next, counted, counted), Vec::new(), usage);
        };
        usage.extend(rows.into_iter().filter(|(key, _)| index.closed_before.is_none_or(|day| key.day >= day)));
        match index.closed_before {
            None => (page.info.clone(), jobs, usage),
            Some(day) => {
                let usage_from = day.saturating_mul(DAY).min(index.written).max(index.usage_from);
                (new(next, index.written, usage_from), Vec::new(), usage)
            }
        }
    }
}

fn filled(
    mut info: PageInfo,
    mut jobs: Vec<u8>,
    mut usage: UsageTable,
    increment: &Increment,
    open: Vec<JobRecord>,
    now: Second,
) -> Page {
    let index = &mut info.index;
    if info.series != Series::Cluster && !increment.ended.is_empty() {
        append_lines(&mut jobs, &increment.ended);
        index.jobs = index.jobs.saturating_add(increment.ended.len());
        index.first_job_written.get_or_insert(now);
    }
    usage.extend(increment.usage.0.clone());
    let (mut rows, mut progress) = (Vec::new(), Vec::new());
    append_lines(&mut rows, &usage.stored());
    append_lines(&mut progress, &[ProgressSection { progress: increment.progress.clone(), open }]);
    let spec = PageSpec { format: FORMAT, jobs: encode(&jobs), usage: encode(&rows), progress: encode(&progress) };
    (index.jobs_bytes, index.usage_bytes, index.progress_bytes) =
        (spec.jobs.len(), spec.usage.len(), spec.progress.len());
    index.written = index.written.max(now);
    index.first_day = usage.0.keys().next().map(|key| key.day);

    let today = increment.progress.counted_until / DAY;
    let past_rows = usage.0.keys().take_while(|key| key.day < today).count();
    index.closed_before = if index.usage_bytes > FULL_SECTION_BYTES {
        usage.0.keys().next_back().map(|key| key.day.saturating_add(1))
    } else if past_rows >= FULL_PAST_ROWS || has_old_usage(index, now) {
        Some(today)
    } else {
        (index.jobs >= FULL_JOBS || index.jobs_bytes > FULL_SECTION_BYTES || has_old_jobs(index, now)).then_some(0)
    };
    Page { info, spec }
}

/// Whether a head needs a write although nothing has happened, so that what it holds can expire.
pub fn is_overdue(index: &PageIndex, now: Second) -> bool {
    index.closed_before.is_some() || has_old_jobs(index, now) || has_old_usage(index, now)
}

fn has_old_jobs(index: &PageIndex, now: Second) -> bool {
    index.first_job_written.is_some_and(|at| now.saturating_sub(at) > MAX_JOBS_AGE)
}

fn has_old_usage(index: &PageIndex, now: Second) -> bool {
    index.first_day.is_some_and(|day| (now / DAY).saturating_sub(day) > MAX_USAGE_DAYS)
}

//! Which pages to cut down or delete, for their age and for the byte budget. A head is never touched.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{DAY, Second};
use crate::api::config::HistorySettings;
use crate::api::history::{PageIndex, PageInfo, by_series};

/// A page as it was listed, and what is to be left of it: `None` for nothing.
#[derive(Debug, PartialEq)]
pub struct Cut {
    pub page: PageInfo,
    pub left: Option<PageIndex>,
}

impl Cut {
    /// A merge patch, or `None` if the page is to be deleted.
    pub fn patch(&self) -> Option<Value> {
        let left = self.left.as_ref()?;
        let sections = [("jobs", left.jobs_bytes), ("usage", left.usage_bytes), ("progress", left.progress_bytes)];
        let emptied = sections.into_iter().filter(|(_, bytes)| *bytes == 0);
        let spec: Value = emptied.map(|(section, _)| (section, Value::Null)).collect();
        Some(
            json!({"metadata": {"resourceVersion": self.page.version, "annotations": left.annotations()}, "spec": spec}),
        )
    }
}

pub struct RetentionPlan {
    /// The oldest of each series first.
    pub cuts: Vec<Cut>,
    /// Of all pages, once the cuts are made.
    pub bytes: u64,
}

/// `pages` are sorted. Over the budget, the namespace with the most bytes of jobs loses its oldest ones first, so that
/// one tenant's flood does not erase the others' records. Usage goes only once no jobs are left to go.
pub fn plan(pages: &[PageInfo], settings: &HistorySettings, now: Second) -> RetentionPlan {
    let jobs_from = now.saturating_sub(settings.job_retention_days.saturating_mul(DAY));
    let first_day = (now / DAY).saturating_sub(settings.usage_retention_days);
    let (mut closed, mut total) = (Vec::new(), 0);
    for series in by_series(pages) {
        let Some((head, earlier)) = series.split_last() else { continue };
        total += head.index.bytes();
        for page in earlier {
            let mut left = PageIndex { progress_bytes: 0, ..page.index.clone() };
            if left.written < jobs_from {
                drop_jobs(&mut left);
            }
            // A page that was never closed is one that could not be read, perhaps of a later format. It keeps all.
            let last_day = left.closed_before.unwrap_or(left.written / DAY + 1);
            if last_day <= first_day || (left.closed_before.is_some() && !left.keeps_usage()) {
                drop_usage(&mut left);
            }
            total += size(&left);
            closed.push((page, left));
        }
    }

    let mut with_jobs = BTreeMap::<_, (usize, Vec<usize>)>::new();
    for (position, (page, left)) in closed.iter().enumerate().rev().filter(|(_, (_, left))| left.jobs_bytes > 0) {
        let (bytes, newest_first) = with_jobs.entry(&page.series).or_default();
        *bytes = bytes.saturating_add(left.jobs_bytes);
        newest_first.push(position);
    }
    let mut with_usage: Vec<_> = (0..closed.len()).filter(|position| closed[*position].1.usage_bytes > 0).collect();
    with_usage.sort_by_key(|position| std::cmp::Reverse((closed[*position].1.written, *position)));
    while total > settings.max_size {
        let largest = with_jobs.values_mut().filter(|(_, pages)| !pages.is_empty()).max_by_key(|(bytes, _)| *bytes);
        let oldest_jobs = largest.and_then(|(bytes, pages)| {
            let position = pages.pop()?;
            *bytes = bytes.saturating_sub(closed[position].1.jobs_bytes);
            Some(position)
        });
        let Some(position) = oldest_jobs.or_else(|| with_usage.pop()) else { break };
        let left = &mut closed[position].1;
        total -= size(left);
        if oldest_jobs.is_some() {
            drop_jobs(left)
        } else {
            drop_usage(left)
        }
        total += size(left);
    }
    let changed = closed.into_iter().filter(|(page, left)| size(left) == 0 || page.index != *left);
    let cuts = changed.map(|(page, left)| Cut { page: page.clone(), left: (size(&left) > 0).then_some(left) });
    RetentionPlan { cuts: cuts.collect(), bytes: total }
}

fn size(index: &PageIndex) -> u64 {
    if index.jobs_bytes == 0 && index.usage_bytes == 0 { 0 } else { index.bytes() }
}

fn drop_jobs(index: &mut PageIndex) {
    index.has_lost_jobs |= index.jobs > 0;
    (index.jobs, index.jobs_bytes) = (0, 0);
}

fn drop_usage(index: &mut PageIndex) {
    (index.first_day, index.usage_bytes) = (None, 0);
}

/// From when one series has every job.
pub(super) fn jobs_start(series: &[PageInfo]) -> Option<Second> {
    let whole = series
        .windows(2)
        .rev()
        .take_while(|pair| pair[0].number.saturating_add(1) == pair[1].number && !pair[0].index.has_lost_jobs);
    Some(whole.last().map_or(series.last()?, |pair| &pair[0]).index.jobs_from)
}

/// From when one series has all usage.
pub(super) fn usage_start(series: &[PageInfo]) -> Option<Second> {
    Some(series.iter().find(|page| page.index.keeps_usage()).or(series.last())?.index.usage_from)
}

//! Keeps each series' head, and writes it when it is due. After any failure it reads the head again.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::pacing::{Credit, Due};
use crate::api::history::{Page, Series};
use crate::history::{Change, Head, Increment, NextPage, Progress, Second, Tracker, is_overdue};
use crate::k8s::{ApiClient, ApiError, Backoff, history};

const PARALLEL_REQUESTS: usize = 8;
/// After a refusal, which somebody has to act on.
const REFUSED_RETRY: Duration = Duration::from_secs(10);
/// How long running jobs go uncounted at most, in the cluster's series and in a namespace's.
const CHECKPOINTS: [Second; 2] = [60, 900];

/// Before which nothing is counted, so that every job is due.
static NOTHING_COUNTED: Progress = Progress { since: 0, counted_until: 0, recorded: BTreeMap::new() };

pub(super) enum Response {
    Read(Series, Result<Option<Page>, ApiError>),
    Written(Box<NextPage>, Result<String, ApiError>),
}

struct SeriesState {
    /// `None` until it has been read.
    head: Option<Head>,
    /// The head may have changed since it was read.
    is_uncertain: bool,
    due: Option<Due>,
    is_busy: bool,
    /// The CRD or a right is missing, or something in the namespace refuses the page.
    is_refused: bool,
    backoff: Backoff,
    not_before: Instant,
}

impl Default for SeriesState {
    fn default() -> Self {
        Self {
            head: None,
            is_uncertain: false,
            due: None,
            is_busy: false,
            is_refused: false,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
            not_before: Instant::now(),
        }
    }
}

/// What a response means for the rest of the controller.
pub(super) enum Outcome {
    /// With what was added.
    Written(Increment),
    Read,
    Failed,
}

pub(super) struct HistoryWriter {
    client: ApiClient,
    series: BTreeMap<Series, SeriesState>,
    /// When the cluster's history began, or will be said to have begun if it has no page yet.
    pub since: Second,
    pub credit: Credit,
    pub requests: FuturesUnordered<BoxFuture<'static, Response>>,
}

impl HistoryWriter {
    pub fn new(client: ApiClient, now: Second) -> Self {
        Self { client, series: BTreeMap::new(), since: now, credit: Credit::new(), requests: FuturesUnordered::new() }
    }

    /// Takes a head that was read at the start, and gives its open jobs to the tracker.
    pub fn restore(&mut self, page: Page, tracker: &mut Tracker) {
        let (series, written) = (page.info.series.clone(), page.info.index.written);
        let Ok((head, open)) = Head::of(page) else { return };
        tracker.restore(open, written);
        if series == Series::Cluster {
            self.since = head.progress.since;
        }
        self.series.entry(series).or_default().head = Some(head);
    }

    /// The last leader may have written any head since it was read.
    pub fn promote(&mut self, earliest_since: Second) {
        if self.head(&Series::Cluster).is_none() {
            self.since = self.since.max(earliest_since);
        }
        self.series.clear();
    }

    pub fn remove(&mut self, series: &Series) {
        if self.series.get(series).is_some_and(|state| !state.is_busy) {
            self.series.remove(series);
        }
    }

    pub fn head(&self, series: &Series) -> Option<&Head> {
        self.series.get(series)?.head.as_ref()
    }

    pub fn progress(&self, series: &Series) -> &Progress {
        self.head(series).map_or(&NOTHING_COUNTED, |head| &head.progress)
    }

    pub fn is_refused(&self, series: &Series) -> bool {
        self.series.get(series).is_some_and(|state| state.is_refused)
    }

    pub fn has_failures(&self) -> bool {
        self.series.values().any(|state| state.backoff.failures() > 0)
    }

    pub fn schedule(&mut self, series: Series, due: Due) {
        let state = self.series.entry(series).or_default();
        state.due = Some(due.or_sooner(state.due));
    }

    pub fn schedule_checkpoints(&mut self, tracker: &Tracker, now: Second) {
        for series in [Series::Cluster].into_iter().chain(tracker.namespaces().cloned().map(Series::Namespace)) {
            let written = self.head(&series).and_then(Head::index).map_or(0, |index| index.written);
            let is_old = now.abs_diff(written) >= CHECKPOINTS[usize::from(series != Series::Cluster)];
            if is_old && tracker.has_uncounted_usage(&series, self.progress(&series)) {
                self.schedule(series, Due::after(Change::Finished));
            }
        }
    }

    /// Starts the requests that are due, and returns when the next one is. Usage is counted up to `until`.
    pub fn send(&mut self, tracker: &Tracker, until: Second, now: Second) -> Option<Instant> {
        // A namespace's first page says when the cluster's history began.
        let knows_since = self.head(&Series::Cluster).is_some() || self.is_refused(&Series::Cluster);
        let counted = self.progress(&Series::Cluster).counted_until;
        let mut waiting: Vec<_> = self
            .series
            .iter_mut()
            .filter(|(series, state)| !state.is_busy && (knows_since || **series == Series::Cluster))
            .filter_map(|(series, state)| Some((self.credit.time_of(state.due?).max(state.not_before), series, state)))
            .collect();
        waiting.sort_by_key(|(time, series, _)| (*time, **series != Series::Cluster));
        for (time, series, state) in waiting {
            if time > Instant::now() {
                return Some(time);
            }
            // Every namespace's finalizers wait for the cluster's series.
            if self.requests.len() >= PARALLEL_REQUESTS && *series != Series::Cluster {
                continue;
            }
            let request = match state.head.as_ref().filter(|_| !state.is_uncertain) {
                None => read(self.client.clone(), series.clone()).boxed(),
                Some(head) => {
                    state.due = None;
                    let has_news = tracker.due(series, &head.progress).next().is_some()
                        || tracker.has_uncounted_usage(series, &head.progress)
                        || head.index().map_or(*series == Series::Cluster, |index| is_overdue(index, now));
                    if !has_news {
                        state.backoff.reset();
                        continue;
                    }
                    self.credit.spend();
                    write(self.client.clone(), Box::new(head.next(tracker, until, counted, now))).boxed()
                }
            };
            state.is_busy = true;
            self.requests.push(request);
        }
        None
    }

    pub fn handle(&mut self, response: Response, tracker: &mut Tracker, now: Second) -> (Series, Outcome) {
        let series = match &response {
            Response::Read(series, _) => series.clone(),
            Response::Written(next, _) => next.page.info.series.clone(),
        };
        let state = self.series.entry(series.clone()).or_default();
        state.is_busy = false;
        let is_update = matches!(&response, Response::Written(next, _) if !next.page.info.version.is_empty());
        let result = match response {
            Response::Read(_, result) => result.map(|page| match page {
                Some(page) => (head_of(page, now), Outcome::Read),
                None => (Head::empty(series.clone(), self.since), Outcome::Read),
            }),
            Response::Written(next, result) => result.map(|version| {
                let (head, increment) = Head::written(*next, &version);
                (head, Outcome::Written(increment))
            }),
        };
        let (head, outcome) = match result {
            Ok(success) => success,
            Err(error) if is_for_lost_namespace(&error) => {
                tracker.remove_namespace(series.namespace());
                self.series.remove(&series);
                return (series, Outcome::Read);
            }
            Err(error) => {
                // The jobs that are due now must stay so, should they lose their finalizers meanwhile.
                let progress = state.head.as_ref().map(|head| &head.progress);
                progress.into_iter().for_each(|progress| tracker.advance(&series, progress, progress));
                state.failed(&series, &error, is_update);
                return (series, Outcome::Failed);
            }
        };
        tracker.advance(&series, state.head.as_ref().map_or(&head.progress, |old| &old.progress), &head.progress);
        if let Outcome::Written(increment) = &outcome {
            state.backoff.reset();
            if std::mem::take(&mut state.is_refused) {
                tracing::info!(namespace = series.namespace(), "history is stored again");
            }
            let is_closed = head.index().is_some_and(|index| index.closed_before.is_some());
            if increment.has_more || is_closed {
                let change = if increment.has_more { Change::Aborted } else { Change::Running };
                state.due = Some(Due::after(change).or_sooner(state.due));
            }
        }
        if series == Series::Cluster {
            self.since = head.progress.since;
        }
        (state.head, state.is_uncertain) = (Some(head), false);
        (series, outcome)
    }
}

impl SeriesState {
    fn failed(&mut self, series: &Series, error: &ApiError, is_update: bool) {
        let is_refused = error.is_rejected() || (matches!(error, ApiError::NotFound(_)) && !is_update);
        let delay = self.backoff.next_delay().max(if is_refused { REFUSED_RETRY } else { Duration::ZERO });
        (self.is_uncertain, self.due, self.not_before) = (true, Some(Due::now()), Instant::now() + delay);
        let namespace = series.namespace();
        if !is_refused {
            tracing::warn!(namespace, %error, "could not store history; retrying");
        } else if !std::mem::replace(&mut self.is_refused, true) {
            let fix = "check that the CRDs and roles are those of this version, with `berth doctor`";
            tracing::warn!(namespace, %error, "history is not being stored, and jobs do not wait for it; {fix}");
        }
    }
}

fn head_of(page: Page, now: Second) -> Head {
    Head::of(page.clone()).map(|(head, _)| head).unwrap_or_else(|error| {
        tracing::warn!(%error, "history goes on with a new page");
        Head::after_unreadable(page, now)
    })
}

fn is_for_lost_namespace(error: &ApiError) -> bool {
    error.status().and_then(|status| status.details.as_ref()).is_some_and(|details| {
        (matches!(error, ApiError::NotFound(_)) && details.kind == "namespaces")
            || details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
    })
}

async fn read(client: ApiClient, series: Series) -> Response {
    let head = history::read_heads(&client, &series).await.map(|mut heads| heads.pop());
    Response::Read(series, head)
}

async fn write(client: ApiClient, next: Box<NextPage>) -> Response {
    let series = next.page.info.series.clone();
    let stored = client.resource(&series.resource(), series.namespace()).create_or_replace(next.page.manifest()).await;
    let version = stored.and_then(|json| match Page::parse(&json) {
        Some(page) if page.spec == next.page.spec => Ok(page.info.version.to_string()),
        _ => {
            Err(ApiError::rejected("the page was changed on its way; check for a mutating webhook or an outdated CRD"))
        }
    });
    Response::Written(next, version)
}

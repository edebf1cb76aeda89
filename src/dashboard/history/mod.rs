//! The History view. Records are not watched, as they can be far larger than the rest of the cluster: those of the
//! chosen period are read when the view is open, and kept for a while.

mod past_job;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use self::past_job::PastJob;
pub use self::view::{HistoryChoice, Quotas};
use self::view::{Records, Span};
use crate::analysis::RawManifest;
use crate::history::{Filter, GroupBy, History, HistoryQuery, Needs, Period};
use crate::loader::{ClusterLoader, history_of_files};
use crate::model::Name;
use crate::model::interner::Interner;

const MIN_LIFETIME: Duration = Duration::from_secs(15);
/// Records are kept this many times as long as they took to read, which bounds the load on the API server.
const LIFETIME_FACTOR: u32 = 20;

/// Where the objects on the page come from.
pub enum Source {
    Cluster(Box<ClusterLoader>),
    Files(Arc<[RawManifest]>),
}

#[derive(Default)]
pub struct HistoryCache(Mutex<Option<Cached>>);

struct Cached {
    span: Span,
    records: Option<Arc<Records>>,
    /// Why the last read failed.
    error: Option<String>,
    /// `None` for files.
    expires: Option<Instant>,
}

impl HistoryCache {
    /// `namespace` narrows the records, unless it is empty. During an outage, nothing is read.
    pub async fn view(
        &self,
        source: &Source,
        outage: Option<&str>,
        namespace: String,
        choice: HistoryChoice,
        quotas: Quotas,
    ) -> Option<Value> {
        let (span, mut cached) = (choice.span(), self.0.lock().await);
        let is_stale = |it: &Cached| it.span != span || it.expires.is_some_and(|at| at <= Instant::now());
        if outage.is_none() && cached.as_ref().is_none_or(is_stale) {
            // Those of the same period stay, in case the read fails.
            cached.take_if(|it| it.span != span);
            let began = Instant::now();
            let (records, error) = match read(source, span, &namespace).await {
                Ok(records) => (Some(Arc::new(records)), None),
                Err(error) => (cached.take().and_then(|it| it.records), Some(error)),
            };
            let lifetime = MIN_LIFETIME.max(began.elapsed() * if error.is_none() { LIFETIME_FACTOR } else { 0 });
            let expires = matches!(source, Source::Cluster(_)).then(|| Instant::now() + lifetime);
            *cached = Some(Cached { span, records, error: error.map(|error| format!("{error:#}")), expires });
        }
        let (records, error) = match cached.as_ref().filter(|it| it.span == span) {
            Some(it) => (it.records.clone(), it.error.clone()),
            None => (None, outage.map(|outage| format!("the cluster is out of reach: {outage}"))),
        };
        drop(cached);
        let Some(records) = records else { return Some(json!({"error": error})) };
        let mut view = spawn_blocking(move || records.view(&choice, &quotas, &namespace)).await.ok()?;
        view["error"] = error.into();
        Some(view)
    }
}

async fn read(source: &Source, span: Span, namespace: &str) -> Result<Records> {
    let namespace = Some(Name::new(namespace)).filter(|name| !name.is_empty());
    let query = |period| HistoryQuery { namespace: namespace.clone(), period, needs: Needs::Both };
    let filter = Filter { namespace: namespace.clone(), ..Filter::default() };
    let reports = move |history: History| {
        let period = span.period(history.now());
        let usage = history.usage(&[GroupBy::Day, GroupBy::Queue], &filter, period);
        let mut origins = Interner::default();
        Records { span, jobs: history.jobs_as(&filter, period, |row| Box::new(PastJob::of(row, &mut origins))), usage }
    };
    let records = match source {
        Source::Cluster(loader) => {
            let input = loader.history_input(&query(span.period(Timestamp::now()))).await?;
            spawn_blocking(move || reports(History::new(input, Timestamp::now())))
        }
        Source::Files(objects) => {
            let (objects, query) = (objects.clone(), query(Period::ALL));
            spawn_blocking(move || reports(history_of_files(&objects, &query)))
        }
    };
    Ok(records.await?)
}

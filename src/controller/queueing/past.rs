//! Gives the core what history knows from before this process: usage for budgets and fair order, and run times.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{QueueingController, QueueingInput};
use crate::api::history::{Series, by_series};
use crate::controller::lock::StateLock;
use crate::controller::run::{self, Controller, InputSender};
use crate::history::{DAY, JobRecord, Outcome, jobs_of, second_of, timestamp_of, usage_of};
use crate::k8s::{ApiClient, ApiError, history};
use crate::model::{Amount, Name};
use crate::queueing::{PastRun, PastUsage};

const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(30);
/// The longest period of a budget.
const USAGE_DAYS: u32 = 366;
/// Of each namespace. The last one may hold a single job.
const PAGES_OF_JOBS: usize = 3;

/// Also runs on a standby. History's own controller reports why it cannot be read.
pub(super) async fn feed(
    client: ApiClient,
    controller: Arc<StateLock<QueueingController>>,
    inputs: InputSender<QueueingInput>,
) {
    // The core must have its running jobs first, or it would count them on top of a record that has them.
    while !controller.lock().has_synced() {
        sleep(POLL / 10).await;
    }
    let mut has_runs = false;
    loop {
        let feed = async {
            let queues = controller.lock().core.queues_wanting_past_usage();
            if !queues.is_empty() {
                for (queue, usage) in past_usage(&client, queues).await? {
                    inputs.send(QueueingInput::PastUsage(queue, usage));
                }
            }
            if !has_runs {
                send_past_runs(&client, &inputs).await?;
                has_runs = true;
            }
            Ok::<(), ApiError>(())
        };
        let result = feed.await.inspect_err(|error| tracing::debug!(%error, "cannot read history for the queues"));
        sleep(if result.is_ok() { POLL } else { RETRY }).await;
    }
}

async fn past_usage(client: &ApiClient, queues: Vec<Name>) -> Result<BTreeMap<Name, Vec<PastUsage>>, ApiError> {
    let first_day = (second_of(run::now()) / DAY).saturating_sub(USAGE_DAYS);
    let mut listed = history::list(client, &Series::Cluster).await?;
    let head = listed.last().map(|page| page.number);
    listed.retain(|page| Some(page.number) == head || page.index.closed_before > Some(first_day));
    let mut usage: BTreeMap<_, _> = queues.into_iter().map(|queue| (queue, Vec::new())).collect();
    for page in history::read(client, listed).await? {
        for (key, times) in usage_of(&page, Some(page.info.number) == head).unwrap_or_default() {
            let Some(rows) = usage.get_mut(&key.queue).filter(|_| key.day >= first_day) else { continue };
            let amounts = times.into_iter().map(|(name, time)| (name, Amount::from_millis((time.used * 1e3) as i128)));
            // Noon, unless that is still to come.
            let at = timestamp_of(key.day.saturating_mul(DAY).saturating_add(DAY / 2)).min(run::now());
            rows.push(PastUsage { user: key.user, namespace: key.namespace, at, resource_seconds: amounts.collect() });
        }
    }
    Ok(usage)
}

async fn send_past_runs(client: &ApiClient, inputs: &InputSender<QueueingInput>) -> Result<(), ApiError> {
    let mut listed = history::list(client, &history::all_namespaces()).await?;
    listed.retain(|page| page.index.jobs > 0);
    let newest: Vec<_> = by_series(&listed).map(|it| it[it.len().saturating_sub(PAGES_OF_JOBS)..].to_vec()).collect();
    for pages in newest {
        for page in history::read(client, pages).await? {
            let runs = jobs_of(&page).unwrap_or_default().into_iter().filter_map(past_run);
            inputs.send(QueueingInput::PastRuns(runs.collect()));
        }
    }
    Ok(())
}

/// `None` unless the job ran to its end.
fn past_run(job: JobRecord) -> Option<PastRun> {
    let is_whole = matches!(job.outcome(), Outcome::Succeeded | Outcome::Failed | Outcome::TimedOut);
    let ended = job.runs.last().filter(|_| is_whole && !job.is_leftover)?.end?;
    Some(PastRun {
        workload_uid: Name::new(&*job.uid),
        limit_seconds: job.limit_seconds.or(job.default_limit_seconds).map(i64::from),
        pods: job.pods(),
        run_seconds: job.run_seconds(ended).into(),
        ended: timestamp_of(ended),
        namespace: job.namespace,
        user: job.user,
        queue: job.cluster_queue,
    })
}

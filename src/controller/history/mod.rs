//! Records the jobs that have run. [`crate::history`] works out what to store; this module watches and writes.
//!
//! A Workload that has ended keeps its finalizer until both its namespace's series and the cluster's have it, so a
//! restart finds whatever was not stored. Unlike the other controllers, this one reads while it stands by.

mod event_handlers;
mod link;
mod metrics;
mod pacing;
mod retention;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, sleep_until};

pub(super) use self::link::HistoryLink;
use self::metrics::HistoryMetrics;
use self::pacing::Due;
use self::writer::{HistoryWriter, Outcome, Response};
use super::decision_log::{self, PodDecision};
use super::{CurrentRole, Manager, Role, run};
use crate::api::config::HistorySettings;
use crate::api::kueue::ClusterQueue;
use crate::history::{Change, ChargedPod, End, Observation, Progress, Second, Series, Tracker, second_of};
use crate::k8s::informer::SyncState;
use crate::k8s::{ApiClient, ApiError, Pacer, history};
use crate::model::{Name, NamespacedName, ObjectId};

/// Running jobs are counted only up to this long ago, by when every admission and every end has been seen.
const SETTLING_SECONDS: Second = 30;
/// A standby keeps an ended job this long, in case the leader stops before it has stored it.
const STANDBY_SECONDS: Second = 120;
/// How long an ended job stays in memory while its record cannot be stored.
const PATIENCE_SECONDS: Second = 900;
/// Longer than any series goes without counting its running jobs.
const BORROWING_SECONDS: Second = 3600;
const TICK: Duration = Duration::from_secs(5);
const RETENTION_PERIOD: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_READ_ATTEMPTS: u32 = 5;
const BATCH: usize = 1024;
/// Under load, inputs gather for this long.
const INPUT_SPACING: Duration = Duration::from_millis(50);

enum HistoryInput {
    ClusterQueue(Arc<ClusterQueue>),
    LocalQueue(NamespacedName, Option<Name>),
    Workload(Box<Observation>),
    WorkloadDeleted(ObjectId),
    /// By the UID of the Job.
    JobEnded(Name, End),
    /// The UIDs of the Jobs in the first list.
    JobsListed(HashSet<Name>),
    /// A pod of this Workload is bound to this node.
    Node(NamespacedName, Name),
    PodCharged(Box<ChargedPod>),
    PodEnded(ObjectId, crate::history::Outcome),
    NamespaceDeleted(Name),
    PodDecision(Box<PodDecision>),
}

impl HistoryInput {
    /// The first lists come in any order, and each of these needs those before it.
    fn phase(&self) -> u8 {
        match self {
            Self::ClusterQueue(_) | Self::LocalQueue(..) => 0,
            Self::Workload(_) | Self::WorkloadDeleted(_) => 1,
            _ => 2,
        }
    }
}

struct HistoryController {
    client: ApiClient,
    settings: HistorySettings,
    informers: SyncState,
    link: HistoryLink,
    metrics: HistoryMetrics,
    tracker: Tracker,
    writer: HistoryWriter,
    started: Second,
    is_leading: bool,
    /// Those in which some Workload may be able to lose its finalizer.
    to_release: BTreeSet<Series>,
    retention: FuturesUnordered<BoxFuture<'static, Result<retention::Pass, ApiError>>>,
    next_retention: Instant,
}

pub fn start(manager: &mut Manager) {
    let (sender, inputs) = run::channel();
    event_handlers::subscribe(manager, &sender);
    let (client, settings) = (manager.api.clone().with_timeout(REQUEST_TIMEOUT), manager.config.berth.history.clone());
    manager.history.connect(sender, settings.enabled);
    let controller = HistoryController {
        writer: HistoryWriter::new(client.clone(), now()),
        client,
        settings,
        informers: manager.informers.sync_state(),
        link: manager.history.clone(),
        metrics: HistoryMetrics::new(&mut manager.metrics),
        tracker: Tracker::default(),
        started: now(),
        is_leading: false,
        to_release: BTreeSet::new(),
        retention: FuturesUnordered::new(),
        next_retention: Instant::now(),
    };
    manager.spawn(run::on_own_thread(controller.run(inputs, manager.role.clone())));
}

fn now() -> Second {
    second_of(run::now())
}

impl HistoryController {
    async fn run(mut self, mut inputs: UnboundedReceiver<HistoryInput>, role: CurrentRole) {
        while !self.informers.is_synced() {
            sleep(run::SYNC_POLL).await;
        }
        self.restore(&mut inputs).await;
        let (mut batch, mut next_tick) = (Vec::new(), Instant::now() + TICK);
        let mut pacer = Pacer::new(INPUT_SPACING);
        loop {
            let next_write = self.send();
            let gathered = async {
                if Instant::now() < pacer.next_round() && inputs.len() < BATCH {
                    sleep_until(pacer.next_round()).await;
                }
                inputs.recv_many(&mut batch, BATCH).await
            };
            tokio::select! {
                1.. = gathered => {
                    batch.drain(..).for_each(|input| self.handle(input));
                    pacer.pause(Instant::now());
                }
                () = role.reaches(Role::Leader), if !self.is_leading => {
                    waiting(&mut inputs).into_iter().for_each(|input| self.handle(input));
                    self.promote();
                }
                Some(response) = self.writer.requests.next() => self.handle_response(response),
                Some(pass) = self.retention.next() => self.retention_ended(pass),
                () = sleep_until(next_write.map_or(next_tick, |time| time.min(next_tick))) => {}
            }
            // Usage must not be counted past an end that has been seen, and still waits here.
            if inputs.len() > BATCH {
                waiting(&mut inputs).into_iter().for_each(|input| self.handle(input));
            }
            if next_tick <= Instant::now() {
                next_tick = Instant::now() + TICK;
                self.tick();
            }
        }
    }

    /// Reads what the last process stored about jobs that had not ended, and then takes in the first lists.
    async fn restore(&mut self, inputs: &mut UnboundedReceiver<HistoryInput>) {
        for series in [Series::Cluster, history::all_namespaces()].into_iter().filter(|_| self.settings.enabled) {
            for _ in 0..FIRST_READ_ATTEMPTS {
                match history::read_heads(&self.client, &series).await {
                    Ok(heads) => heads.into_iter().for_each(|page| self.writer.restore(page, &mut self.tracker)),
                    Err(error) if error.is_rejected() || error.is_outdated() => {}
                    Err(error) => {
                        tracing::warn!(%error, "cannot read history");
                        sleep(Duration::from_secs(1)).await;
                        continue;
                    }
                }
                break;
            }
        }
        let counted = self.writer.head(&Series::Cluster).map_or(self.started, |head| head.progress.counted_until);
        self.tracker.forget_borrowing_before(counted.saturating_sub(BORROWING_SECONDS));
        let (mut first, mut jobs) = (waiting(inputs), HashSet::default());
        first.sort_by_key(HistoryInput::phase);
        for input in first {
            match input {
                HistoryInput::Workload(seen) => _ = self.tracker.observe(&seen, now()),
                // The cluster's series has counted it as running until then.
                HistoryInput::JobEnded(uid, end) => {
                    self.tracker.set_job_end(&uid, End { at: end.at.max(counted), ..end });
                }
                HistoryInput::JobsListed(uids) => jobs = uids,
                other => self.handle(other),
            }
        }
        if self.tracker.lacks_job_ends(|uid| jobs.contains(uid)) {
            for (uid, end) in event_handlers::job_ends_from_events(&self.client, counted).await {
                self.tracker.set_job_end(&uid, end);
            }
        }
        let (writer, unwritten) = (&self.writer, Progress::starting(self.writer.since));
        self.tracker.forget(|series| Some(writer.head(series).map_or(&unwritten, |head| &head.progress)), 0);
    }

    fn promote(&mut self) {
        self.is_leading = true;
        self.tracker.end_unseen();
        // The last leader may have logged some of these.
        let with_finalizer = Progress { counted_until: Second::MAX, ..Progress::default() };
        for job in self.tracker.due(&Series::Cluster, &with_finalizer) {
            decision_log::finish(job);
            self.metrics.job_ended(job);
        }
        self.tracker.running().for_each(|job| self.metrics.job_started(job));
        if self.settings.enabled {
            self.writer.promote(now().saturating_sub(STANDBY_SECONDS));
            self.writer.schedule(Series::Cluster, Due::now());
            for series in self.tracker.namespaces().cloned().map(Series::Namespace) {
                let has_ended = self.tracker.due(&series, self.writer.progress(&series)).next().is_some();
                self.writer.schedule(series, if has_ended { Due::now() } else { Due::after(Change::Running) });
            }
        }
    }

    fn handle(&mut self, input: HistoryInput) {
        match input {
            HistoryInput::ClusterQueue(queue) => self.tracker.set_cluster_queue(&queue, now()),
            HistoryInput::LocalQueue(key, Some(queue)) => self.tracker.set_local_queue(key, queue),
            HistoryInput::LocalQueue(key, None) => self.tracker.remove_local_queue(&key),
            HistoryInput::Workload(seen) => {
                if !seen.has_finalizer() {
                    self.link.forget(seen.uid());
                }
                let id =
                    ObjectId { namespace: seen.namespace().clone(), uid: seen.uid().clone(), name: Name::default() };
                if !self.tracker.has_passed(&seen) {
                    self.edit(&id, seen.has_finalizer(), |tracker| tracker.observe(&seen, now()));
                }
            }
            HistoryInput::WorkloadDeleted(id) => {
                self.link.forget(&id.uid);
                self.edit(&id, false, |tracker| tracker.remove_workload(&id, now()).then_some(Change::Aborted));
            }
            HistoryInput::JobEnded(uid, end) => self.tracker.set_job_end(&uid, end),
            HistoryInput::JobsListed(_) => {}
            HistoryInput::Node(workload, node) => {
                if self.tracker.add_node(&workload, &node) && self.is_writing() {
                    let due = Due::among(self.tracker.namespaces().len(), Change::Running);
                    self.writer.schedule(Series::Namespace(workload.namespace), due);
                }
            }
            HistoryInput::PodCharged(pod) => self.tracker.add_pod(*pod),
            HistoryInput::PodEnded(id, outcome) => {
                self.edit(&id, false, |tracker| tracker.remove_pod(&id, outcome, now()).then_some(Change::Aborted));
            }
            HistoryInput::NamespaceDeleted(name) => {
                self.tracker.remove_namespace(&name);
                self.metrics.set_deleted(&name, Some(Instant::now()));
                self.writer.remove(&Series::Namespace(name));
            }
            HistoryInput::PodDecision(decision) => {
                decision.log(decision.workload.as_ref().and_then(|workload| self.tracker.job_of_pods(workload)));
            }
        }
    }

    fn is_writing(&self) -> bool {
        self.is_leading && self.settings.enabled
    }

    /// Changes one job, and has its series written as soon as that change calls for.
    fn edit(&mut self, id: &ObjectId, is_kept: bool, edit: impl FnOnce(&mut Tracker) -> Option<Change>) {
        let had_ended = self.tracker.get(&id.namespace, &id.uid).is_some_and(|job| job.end.is_some());
        let change = edit(&mut self.tracker).filter(|_| self.is_leading);
        let Some((change, job)) = change.zip(self.tracker.get(&id.namespace, &id.uid)) else { return };
        if change == Change::Running {
            self.metrics.job_started(job);
        } else if job.end.is_some() && !had_ended {
            decision_log::finish(job);
            self.metrics.job_ended(job);
            self.writer.credit.job_ended();
        }
        if !self.settings.enabled {
            return;
        }
        let (own, due) = (Series::Namespace(id.namespace.clone()), Due::among(self.tracker.namespaces().len(), change));
        if job.end.is_none() {
            return self.writer.schedule(own, due);
        }
        for series in [Series::Cluster, own.clone()] {
            let is_due = self.tracker.is_due(id, &series, self.writer.progress(&series));
            if is_kept && (!is_due || self.writer.is_refused(&series)) {
                self.to_release.insert(own.clone());
            }
            if is_due {
                self.writer.schedule(series, due);
            }
        }
    }

    /// Returns when the next write is due.
    fn send(&mut self) -> Option<Instant> {
        let writer = &self.writer;
        for within in std::mem::take(&mut self.to_release) {
            let progress = |series: &Series| (!writer.is_refused(series)).then(|| writer.progress(series));
            self.link.release(self.tracker.recorded(&within, progress));
        }
        let stale_for = self.informers.stale_for().map_or(0, |time| time.as_secs().try_into().unwrap_or(Second::MAX));
        let until = now().saturating_sub(SETTLING_SECONDS).saturating_sub(stale_for);
        self.writer.send(&self.tracker, until, now())
    }

    fn handle_response(&mut self, response: Response) {
        let (series, outcome) = self.writer.handle(response, &mut self.tracker, now());
        match outcome {
            Outcome::Written(increment) if series == Series::Cluster => self.metrics.count_usage(&increment.usage),
            Outcome::Failed => _ = self.metrics.failures.inc(),
            Outcome::Written(_) | Outcome::Read => {}
        }
        if self.writer.head(&series).and_then(|head| head.index()).is_some_and(|index| index.closed_before.is_some()) {
            self.next_retention = self.next_retention.min(Instant::now() + 6 * TICK);
        }
        self.to_release.insert(series);
    }

    fn tick(&mut self) {
        for pod in self.tracker.find_leftover_pods(now()) {
            self.edit(&pod, false, |_| Some(Change::Running));
        }
        let (now, writer) = (now(), &self.writer);
        self.link.forget_old();
        self.metrics.forget_deleted_namespaces();
        if !self.is_writing() {
            if now.abs_diff(self.started) > STANDBY_SECONDS {
                self.tracker.forget(|series| Some(writer.progress(series)), now.saturating_sub(STANDBY_SECONDS));
                self.tracker.forget_borrowing_before(now.saturating_sub(BORROWING_SECONDS));
            }
            return;
        }
        let give_up_before = if writer.has_failures() { now.saturating_sub(PATIENCE_SECONDS) } else { 0 };
        let lost = self.tracker.forget(|series| Some(writer.progress(series)), give_up_before);
        self.metrics.lost_jobs.inc_by(lost as u64);
        let is_refused = writer.is_refused(&Series::Cluster);
        let counted = if is_refused { now } else { writer.progress(&Series::Cluster).counted_until };
        self.tracker.forget_borrowing_before(counted.saturating_sub(BORROWING_SECONDS));
        self.writer.schedule_checkpoints(&self.tracker, now);
        if self.next_retention <= Instant::now() && self.retention.is_empty() && !is_refused {
            self.next_retention = Instant::now() + RETENTION_PERIOD;
            self.retention.push(retention::run(self.client.clone(), self.settings.clone(), now).boxed());
        }
    }

    fn retention_ended(&mut self, pass: Result<retention::Pass, ApiError>) {
        match pass {
            Ok(retention::Pass { bytes, overdue }) => {
                self.metrics.bytes.set(bytes.try_into().unwrap_or(i64::MAX));
                overdue.into_iter().for_each(|series| self.writer.schedule(series, Due::after(Change::Running)));
            }
            Err(error) => {
                self.metrics.failures.inc();
                tracing::warn!(%error, "cannot list history, so none of it expires for now");
            }
        }
    }
}

/// Those that have been sent so far.
fn waiting(inputs: &mut UnboundedReceiver<HistoryInput>) -> Vec<HistoryInput> {
    let count = inputs.len();
    std::iter::from_fn(|| inputs.try_recv().ok()).take(count).collect()
}

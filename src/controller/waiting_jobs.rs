//! Counts the jobs that each user has waiting, for the webhook that enforces `perUser.maxPending`.
//!
//! A job gets its Workload a moment after it is allowed, so it counts from the webhook's answer. Only the replica that
//! answered knows that, so a burst that is spread over several can go past the limit by what arrives in that moment.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Manager;
use super::object_change::ObjectChange;
use crate::api::kueue::{Workload, label};
use crate::api::{interned, job, meta};
use crate::model::interner::Interner;
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName, ObjectId, Uid};

/// An allowed job that has no Workload after this long was refused by something else, or cannot be queued.
const EXPECTED_FOR: Duration = Duration::from_secs(15);
/// A job that is younger than this may wait only for berth to get to it. A refusal waits that long to see.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(25);

#[derive(Clone, Default)]
pub struct WaitingJobs(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    workloads: HashMap<Uid, WaitingJob>,
    /// Allowed, and without a Workload so far.
    expected: HashMap<NamespacedName, WaitingJob>,
    submitters: Interner<(Name, NamespacedName)>,
}

struct WaitingJob {
    /// Its user and its LocalQueue.
    submitter: Arc<(Name, NamespacedName)>,
    since: Instant,
}

pub struct NewJob {
    /// From [`job_key`].
    pub key: NamespacedName,
    /// Empty if it is not known. Such jobs count by namespace.
    pub user: Name,
    pub local: NamespacedName,
}

/// `name` is the job's UID, or the name that its Workload will have.
pub fn job_key(namespace: &Name, name: &str) -> NamespacedName {
    NamespacedName { namespace: namespace.clone(), name: name.into() }
}

impl WaitingJobs {
    /// Shares the controllers' watch of Workloads, which runs on standbys too.
    pub fn subscribe(manager: &mut Manager) -> Self {
        let waiting = Self::default();
        let state = waiting.0.clone();
        manager.informers.add_handler::<Workload>(move |event| {
            if let Some(change) = ObjectChange::of(event) {
                state.lock().observe(&change.id, change.object.as_deref());
            }
        });
        waiting
    }

    /// Returns false if the job's user has `limit` jobs waiting in these LocalQueues.
    pub async fn try_add(&self, job: NewJob, locals: &BTreeSet<NamespacedName>, limit: usize, dry_run: bool) -> bool {
        let deadline = Instant::now() + SETTLING_TIME;
        loop {
            let now = Instant::now();
            {
                let mut state = self.0.lock();
                state.expected.retain(|_, expected| now < expected.since + EXPECTED_FOR);
                let (count, settled) = state.count(&job, locals, now);
                if count < limit || state.expected.contains_key(&job.key) {
                    if !dry_run {
                        state
                            .expected
                            .insert(job.key, WaitingJob { submitter: Arc::new((job.user, job.local)), since: now });
                    }
                    return true;
                }
                if settled >= limit || now >= deadline {
                    return false;
                }
            }
            sleep(POLL).await;
        }
    }
}

impl State {
    fn observe(&mut self, id: &ObjectId, workload: Option<&Workload>) {
        let since = self.workloads.remove(&id.uid).map_or_else(Instant::now, |known| known.since);
        let Some(Workload { metadata, spec, status }) = workload else { return };
        if !self.expected.is_empty() {
            for name in meta::label(metadata, label::JOB_UID).into_iter().chain([id.name.as_str()]) {
                self.expected.remove(&job_key(&id.namespace, name));
            }
        }
        let state = AdmissionState::of(status);
        if spec.active
            && !state.has_quota_reservation()
            && !state.is_finished()
            && metadata.deletion_timestamp.is_none()
        {
            let user = job::submitter(metadata).map(interned).unwrap_or_default();
            let local = NamespacedName { namespace: id.namespace.clone(), name: interned(&spec.queue_name) };
            let mut submitter = Arc::new((user, local));
            self.submitters.intern(&mut submitter);
            self.workloads.insert(id.uid.clone(), WaitingJob { submitter, since });
        }
    }

    /// How many jobs of the same user wait, and how many of those have done so for the settling time.
    fn count(&self, job: &NewJob, locals: &BTreeSet<NamespacedName>, now: Instant) -> (usize, usize) {
        let is_own = |other: &&WaitingJob| {
            let (user, local) = &*other.submitter;
            let is_same_user = *user == job.user && (!user.is_empty() || local.namespace == job.local.namespace);
            is_same_user && locals.contains(local)
        };
        let own = self.workloads.values().chain(self.expected.values()).filter(is_own);
        own.fold((0, 0), |(all, settled), other| (all + 1, settled + usize::from(other.since + SETTLING_TIME <= now)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_job_counts_from_its_answer_until_it_has_quota_and_never_twice() {
        let (waiting, namespace) = (WaitingJobs::default(), Name::new("team"));
        let locals = BTreeSet::from([job_key(&namespace, "main")]);
        let add = async |name: &str, user: &str| {
            let job = NewJob { key: job_key(&namespace, name), user: user.into(), local: job_key(&namespace, "main") };
            waiting.try_add(job, &locals, 2, name == "dry").await
        };
        let observe = |name: &str, active: bool| {
            let metadata = json!({"name": format!("job-{name}"), "namespace": "team", "uid": format!("of-{name}"),
                "labels": {label::JOB_UID: name}, "annotations": {"berth.dev/submitter": "ada"}});
            let spec = json!({"queueName": "main", "active": active, "podSets": []});
            let workload: Workload = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
            waiting.0.lock().observe(&ObjectId::of(&workload.metadata), Some(&workload));
        };
        assert!(add("dry", "ada").await && add("a", "ada").await);
        observe("a", true);
        assert!(add("b", "ada").await, "the Workload has taken the place of its job");
        assert!(!add("c", "ada").await && add("b", "ada").await && add("other", "bob").await);

        // A place that is freed while a refusal waits is taken.
        let freed = async {
            sleep(SETTLING_TIME / 2).await;
            observe("b", false);
        };
        assert!(tokio::join!(add("c", "ada"), freed).0);
        assert!(!add("d", "ada").await);
        sleep(EXPECTED_FOR).await;
        assert!(add("d", "ada").await, "c never got a Workload");
    }
}

//! The records of the jobs that have run or ended, until every series has counted them.

use std::collections::BTreeMap;

use super::borrowing::Borrowing;
use super::increment::{Progress, short_id};
use super::leftover_pods::ChargedPod;
use super::observation::{Observation, end_record};
use super::record::{End, JobRecord, Outcome};
use super::{Second, Series};
use crate::api::kueue::ClusterQueue;
use crate::model::{Name, NamespacedName, ObjectId, Uid};

#[derive(Clone, Debug, Default)]
pub struct Tracker {
    /// By namespace and the UID of the Workload. Boxed, because a tree has room for 11 from the first one on.
    pub(super) jobs: BTreeMap<Name, BTreeMap<Uid, Box<TrackedJob>>>,
    /// Stored records whose Workloads have not been seen yet, each with when it was stored.
    pub(super) restored: BTreeMap<Uid, (JobRecord, Second)>,
    /// Those that have no record of their own.
    pub(super) pods: BTreeMap<Uid, ChargedPod>,
    by_name_on_pods: BTreeMap<NamespacedName, Uid>,
    by_owner: BTreeMap<Name, (Name, Uid)>,
    local_queues: BTreeMap<NamespacedName, Name>,
    pub(super) borrowing: Borrowing,
}

#[derive(Clone, Debug)]
pub(super) struct TrackedJob {
    pub record: JobRecord,
    pub short_id: u64,
    owner_uid: Name,
    /// When its Workload says that it ended. Unlike the record's end, that is the same for every reader.
    pub ended: Option<Second>,
    /// What its Job says, which a Workload misses if the Job is deleted soon enough.
    job_end: Option<End>,
    /// Its Workload exists, and has berth's finalizer.
    pub is_kept: bool,
    is_deleting: bool,
    /// A write to the cluster's series, or to its namespace's, had no room for it.
    pub was_left_out: [bool; 2],
    /// Its namespace is gone. A later one of that name must not get its record.
    pub has_no_namespace: bool,
}

/// What an observation has changed, in rising order of how soon it should be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// It has started, been resized, or got another node.
    Running,
    Evicted,
    Finished,
    /// The deletion of a finished Workload waits for the record.
    Deleting,
    /// The same for one that is not finished, and so may hold quota; or the Workload is gone already.
    Aborted,
}

impl Tracker {
    pub fn set_cluster_queue(&mut self, queue: &ClusterQueue, now: Second) {
        self.borrowing.set_queue(queue, now);
    }

    pub fn set_local_queue(&mut self, key: NamespacedName, cluster_queue: Name) {
        self.local_queues.insert(key, cluster_queue);
    }

    pub fn remove_local_queue(&mut self, key: &NamespacedName) {
        self.local_queues.remove(key);
    }

    /// Call it before the Workloads are observed.
    pub fn restore(&mut self, open: Vec<JobRecord>, stored_at: Second) {
        // A job is in its namespace's series and in the cluster's, which has no nodes. The later record wins.
        let age = |(record, at): &(JobRecord, Second)| {
            (*at, record.end.is_some(), record.past_seconds, record.runs.len(), !record.is_running())
        };
        for record in open {
            let mut later = (record, stored_at);
            if let Some(mut earlier) = self.restored.remove(&later.0.uid) {
                if age(&earlier) > age(&later) {
                    std::mem::swap(&mut earlier, &mut later);
                }
                later.0.nodes.append(&mut earlier.0.nodes);
            }
            self.restored.insert(later.0.uid.clone(), later);
        }
    }

    /// Once all Workloads have been observed: a restored job that has none went unseen, some time after it was stored.
    pub fn end_unseen(&mut self) {
        for (mut record, at) in std::mem::take(&mut self.restored).into_values().filter(|(it, _)| it.end.is_none()) {
            end_record(&mut record, End::new(at, Outcome::Deleted, ""), None);
            self.insert(record).ended = Some(at);
        }
    }

    /// For a reader who cannot tell whether these jobs still exist: they are taken to be as they were stored.
    pub(super) fn keep_unseen(&mut self, is_unknown: impl Fn(&JobRecord) -> bool) {
        let unknown = self.restored.extract_if(.., |_, (record, _)| record.end.is_none() && is_unknown(record));
        for (_, (record, _)) in Vec::from_iter(unknown) {
            self.insert(record);
        }
    }

    pub(super) fn insert(&mut self, record: JobRecord) -> &mut TrackedJob {
        self.borrowing.add(&record.runs, 1.0);
        let (namespace, uid) = (record.namespace.clone(), record.uid.clone());
        let job = TrackedJob {
            short_id: short_id(&uid),
            record,
            owner_uid: Name::default(),
            ended: None,
            job_end: None,
            is_kept: false,
            is_deleting: false,
            was_left_out: [false; 2],
            has_no_namespace: false,
        };
        self.jobs.entry(namespace).or_default().entry(uid).or_insert(Box::new(job))
    }

    pub fn get(&self, namespace: &str, uid: &Uid) -> Option<&JobRecord> {
        Some(&self.jobs.get(namespace)?.get(uid)?.record)
    }

    /// Whether this is a later version of a Workload whose job has been recorded and forgotten.
    pub fn has_passed(&self, seen: &Observation) -> bool {
        seen.end.is_some() && !seen.has_finalizer() && self.get(seen.namespace(), seen.uid()).is_none()
    }

    pub fn observe(&mut self, seen: &Observation, now: Second) -> Option<Change> {
        let (namespace, uid) = (seen.namespace(), seen.uid());
        if self.get(namespace, uid).is_none() {
            let restored = self.restored.remove(uid).map(|(record, _)| record).filter(|it| it.namespace == *namespace);
            let new = || JobRecord { namespace: namespace.clone(), uid: uid.clone(), ..JobRecord::default() };
            self.insert(restored.unwrap_or_else(new));
        }
        let job = self.jobs.get_mut(namespace)?.get_mut(uid)?;
        let (runs, had_ended, was_deleting) = (job.record.runs.clone(), job.ended.is_some(), job.is_deleting);
        if job.record.end.is_none() {
            seen.continue_record(&mut job.record, now);
        }
        job.ended = job.ended.or(seen.end.as_ref().map(|end| end.at));
        (job.is_kept, job.is_deleting) = (seen.has_finalizer(), seen.is_deleting);
        job.follow_job_end();
        let record = &mut job.record;
        let key = |name: &Name| NamespacedName { namespace: namespace.clone(), name: name.clone() };
        if let Some(queue) =
            self.local_queues.get(&key(&record.local_queue)).filter(|_| record.cluster_queue.is_empty())
        {
            record.cluster_queue = queue.clone();
            record.runs.iter_mut().filter(|run| run.queue.is_empty()).for_each(|run| run.queue = queue.clone());
        }
        if record.runs != runs {
            self.borrowing.add(&runs, -1.0);
            self.borrowing.add(&record.runs, 1.0);
        }
        if record.is_running() || !self.by_name_on_pods.contains_key(&key(record.name_on_pods())) {
            self.by_name_on_pods.insert(key(record.name_on_pods()), uid.clone());
        }
        if job.owner_uid.is_empty() && !seen.owner_uid.is_empty() {
            job.owner_uid = seen.owner_uid.clone();
            self.by_owner.insert(seen.owner_uid.clone(), (namespace.clone(), uid.clone()));
        }
        match &seen.end {
            Some(_) if had_ended && was_deleting == seen.is_deleting => None,
            Some(_) if seen.is_deleting && !seen.is_finished => Some(Change::Aborted),
            Some(_) => Some(if seen.is_deleting { Change::Deleting } else { Change::Finished }),
            None if record.runs == runs => None,
            None => Some(if record.is_running() { Change::Running } else { Change::Evicted }),
        }
    }

    /// Returns whether the job is tracked.
    pub fn remove_workload(&mut self, id: &ObjectId, now: Second) -> bool {
        let Some(job) = self.jobs.get_mut(&id.namespace).and_then(|jobs| jobs.get_mut(&id.uid)) else { return false };
        (job.is_kept, job.ended) = (false, job.ended.or(Some(now)));
        if job.record.end.is_none() {
            self.borrowing.add(&job.record.runs, -1.0);
            end_record(&mut job.record, End::new(now, Outcome::Deleted, ""), None);
            job.follow_job_end();
            self.borrowing.add(&job.record.runs, 1.0);
        }
        true
    }

    /// How a Job with this UID ended. If that was before its Workload did, its last run ends then.
    pub fn set_job_end(&mut self, owner_uid: &str, end: End) {
        let Some((namespace, uid)) = self.by_owner.get(owner_uid) else { return };
        let Some(job) = self.jobs.get_mut(namespace).and_then(|jobs| jobs.get_mut(uid)) else { return };
        if job.job_end.is_none() {
            self.borrowing.add(&job.record.runs, -1.0);
            job.job_end = Some(end);
            job.follow_job_end();
            self.borrowing.add(&job.record.runs, 1.0);
        }
    }

    /// Whether some Job has run and is gone, with nothing to say how it ended. `exists` is given its UID.
    pub fn lacks_job_ends(&self, exists: impl Fn(&Name) -> bool) -> bool {
        self.all().any(|TrackedJob { record, owner_uid, is_kept, job_end, .. }| {
            let is_open = *is_kept && matches!(record.outcome(), Outcome::Deleted | Outcome::Running);
            is_open && record.kind == "Job" && !record.runs.is_empty() && job_end.is_none() && !exists(owner_uid)
        })
    }

    /// Returns whether that was news.
    pub fn add_node(&mut self, workload: &NamespacedName, node: &Name) -> bool {
        let jobs = self.by_name_on_pods.get(workload).zip(self.jobs.get_mut(&workload.namespace));
        jobs.and_then(|(uid, jobs)| jobs.get_mut(uid)).is_some_and(|job| job.record.add_node(node))
    }

    /// The job whose pods name this Workload.
    pub fn job_of_pods(&self, workload: &NamespacedName) -> Option<&JobRecord> {
        self.get(&workload.namespace, self.by_name_on_pods.get(workload)?)
    }

    pub fn remove_namespace(&mut self, namespace: &str) {
        self.jobs.get_mut(namespace).into_iter().flatten().for_each(|(_, job)| job.has_no_namespace = true);
    }

    pub fn namespaces(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.jobs.keys()
    }

    pub fn running(&self) -> impl Iterator<Item = &JobRecord> {
        self.all().map(|job| &job.record).filter(|record| record.is_running())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &TrackedJob> {
        self.jobs.values().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    pub(super) fn of_series<'a>(&'a self, series: &'a Series) -> Box<dyn Iterator<Item = &'a TrackedJob> + 'a> {
        match series {
            Series::Cluster => Box::new(self.all()),
            Series::Namespace(name) => {
                let jobs = self.jobs.get(name).into_iter().flat_map(BTreeMap::values).map(Box::as_ref);
                Box::new(jobs.filter(|it| !it.has_no_namespace))
            }
        }
    }

    /// The Workloads that keep their finalizer for nothing. `progress` is `None` for a series that cannot be waited for.
    pub fn recorded<'a>(&self, within: &Series, progress: impl Fn(&Series) -> Option<&'a Progress>) -> Vec<Uid> {
        let jobs =
            self.jobs.iter().filter(|(name, _)| *within == Series::Cluster || within.namespace() == name.as_str());
        let jobs = jobs.flat_map(|(_, jobs)| jobs.values()).filter(|job| job.is_kept && job.ended.is_some());
        jobs.filter(|job| job.is_settled(&progress)).map(|job| job.record.uid.clone()).collect()
    }

    /// Drops the jobs that have ended, have lost their finalizer, and are in every series. Those that ended before
    /// `give_up_before` go in any case; it returns how many of them were still due.
    pub fn forget<'a>(&mut self, progress: impl Fn(&Series) -> Option<&'a Progress>, give_up_before: Second) -> usize {
        let mut lost = 0;
        for jobs in self.jobs.values_mut() {
            let is_over = |_: &Uid, job: &mut Box<TrackedJob>| {
                !job.is_kept && job.ended.is_some_and(|at| at < give_up_before || job.is_settled(&progress))
            };
            for (uid, job) in jobs.extract_if(.., is_over) {
                lost += usize::from(!job.is_settled(&progress));
                let JobRecord { namespace, .. } = &job.record;
                let key = NamespacedName { namespace: namespace.clone(), name: job.record.name_on_pods().clone() };
                if self.by_name_on_pods.get(&key) == Some(&uid) {
                    self.by_name_on_pods.remove(&key);
                }
                if self.by_owner.get(&job.owner_uid).is_some_and(|(_, known)| *known == uid) {
                    self.by_owner.remove(&job.owner_uid);
                }
            }
        }
        self.jobs.retain(|_, jobs| !jobs.is_empty());
        lost
    }

    /// What was borrowed before this time will not be asked for again.
    pub fn forget_borrowing_before(&mut self, time: Second) {
        self.borrowing.forget_before(time);
    }
}

impl TrackedJob {
    fn follow_job_end(&mut self) {
        let Some(job_end) = &self.job_end else { return };
        let last = self.record.runs.last_mut().filter(|run| run.evicted.is_empty());
        let at = job_end.at.max(last.as_ref().map_or(0, |run| run.start));
        // The end of a Job that was seen as it happened has no time of its own: its quota is held until the Workload ends.
        if let Some(last) = last.filter(|_| job_end.at != Second::MAX) {
            last.end = Some(last.end.map_or(at, |end| end.min(at)));
        }
        if let Some(end) = &mut self.record.end {
            end.at = end.at.min(at);
            if end.outcome == Outcome::Deleted {
                (end.outcome, end.message) = (job_end.outcome, job_end.message.clone());
            }
        }
    }

    fn is_settled<'a>(&self, progress: &impl Fn(&Series) -> Option<&'a Progress>) -> bool {
        let own = (!self.has_no_namespace).then(|| Series::Namespace(self.record.namespace.clone()));
        let mut all = [Series::Cluster].into_iter().chain(own);
        all.all(|series| progress(&series).is_none_or(|progress| !self.is_due(&series, progress)))
    }
}

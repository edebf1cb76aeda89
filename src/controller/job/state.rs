//! What the controller knows, and who has to be looked at when that changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::cache::{CopySource, JobCache, JobKey, ObjectKey, POD_GROUP, group_key, object_key, owner_key};
use super::executor::ObjectEvent;
use super::job_kinds;
use super::owner_lookup::Ancestor;
use crate::api::config::Config;
use crate::api::kueue::framework;
use crate::controller::object_cache::{CacheUpdate, ObjectCache};
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{JobAction, ReconcileResult};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, Integration, Integrations};
use crate::k8s::workqueue::WorkQueue;
use crate::model::{Name, ObjectId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ReconcileKey {
    Job(JobKey),
    Workload(ObjectKey),
}

pub(super) struct JobControllerState {
    pub cache: JobCache,
    pub queue: WorkQueue<ReconcileKey>,
    pub config: Arc<Config>,
    pub integrations: Arc<Integrations>,
    pub objects: ObjectCache,
    /// By the UID of a job with a parent that may be queued.
    pub ancestors: HashMap<Name, Option<Ancestor>>,
    /// Workloads whose WorkloadPriorityClass may have a new value.
    pub stale_priorities: HashSet<ObjectKey>,
    /// Jobs to wake when a Workload changes that is not theirs: a prebuilt one, or their ancestor's.
    dependents: HashMap<ReconcileKey, BTreeSet<JobKey>>,
    /// Waiting for a flavor or a priority class.
    blocked: HashSet<ReconcileKey>,
}

impl JobControllerState {
    pub fn new(config: Arc<Config>, objects: ObjectCache) -> Self {
        Self {
            cache: JobCache::default(),
            queue: WorkQueue::new(),
            integrations: Arc::new(Integrations::enabled(&config)),
            config,
            objects,
            ancestors: HashMap::default(),
            dependents: HashMap::default(),
            blocked: HashSet::default(),
            stale_priorities: HashSet::default(),
        }
    }

    pub fn apply(&mut self, event: ObjectEvent, origin: CopySource) {
        match event {
            ObjectEvent::Job(kind, job) => self.learn_job(kind, job, origin),
            ObjectEvent::JobDeleted(kind, id) => {
                let at = (kind, object_key(&id));
                if let Some(job) = self.cache.remove_job(&at, &id) {
                    self.unfollow(&at, &job);
                    self.queue.add(ReconcileKey::Job(at.clone()));
                }
                self.ancestors.remove(&id.uid);
                self.wake_claims_under(&at);
            }
            ObjectEvent::Pod(member) if self.cache.accepts_pod(&member, origin) => {
                let home = group_key(&member);
                match self.cache.workloads_of(&home).next() {
                    Some(_) => self.queue.add(ReconcileKey::Job(home.clone())),
                    None => self.queue.add_low_priority(ReconcileKey::Job(home.clone())),
                }
                let moved = self.cache.put_pod(member).filter(|old| group_key(old) != home);
                moved.into_iter().for_each(|old| self.pod_left(&old));
            }
            ObjectEvent::PodDeleted(id) => self.cache.remove_pod(&id).into_iter().for_each(|old| self.pod_left(&old)),
            ObjectEvent::Workload(mut workload) if self.cache.accepts(&workload, origin) => {
                if origin == CopySource::Watch {
                    workload.drop_full_object();
                }
                self.wake_around(&workload);
                self.cache.put_workload(workload).into_iter().for_each(|old| self.wake_around(&old));
            }
            ObjectEvent::Workload(_) | ObjectEvent::Pod(_) => {}
            ObjectEvent::WorkloadDeleted(id) => {
                self.cache.remove_workload(&id).into_iter().for_each(|old| self.wake_around(&old))
            }
            ObjectEvent::Ancestor(uid, ancestor) => _ = self.ancestors.insert(uid, ancestor),
        }
    }

    fn learn_job(&mut self, kind: Name, job: Box<GenericJob>, origin: CopySource) {
        let (at, deleting) = ((kind, object_key(&job.id)), job.deleting);
        let has_claim = self.cache.workloads_of(&at).next().is_some();
        let held = self.cache.jobs.get(&at);
        let concerns_us = has_claim
            || held.is_some()
            || self.wants_queue(&job)
            || self.may_have_ancestor(&job)
            || self.cache.pods_of(&at).next().is_some();
        if held.is_some_and(|held| held.parent != job.parent) {
            self.ancestors.remove(&job.id.uid);
        }
        if !concerns_us || !self.cache.put_job(at.clone(), job, origin) {
            return;
        }
        if deleting {
            self.wake_claims_under(&at);
        }
        // A flood of new jobs must not hold up starting, stopping and finishing.
        match has_claim {
            true => self.queue.add(ReconcileKey::Job(at)),
            false => self.queue.add_low_priority(ReconcileKey::Job(at)),
        }
    }

    fn pod_left(&mut self, member: &GatedPod) {
        let home = group_key(member);
        self.unfollow(&home, &member.job);
        if self.cache.pods_of(&home).next().is_none() {
            self.wake_claims_under(&home);
        }
        self.queue.add(ReconcileKey::Job(home));
    }

    /// The new watch of a kind that was described anew lists its jobs again.
    pub fn set_integrations(&mut self, kinds: Arc<Integrations>) {
        let changed = job_kinds::differences(&self.integrations, &kinds);
        self.integrations = kinds;
        if changed.is_empty() {
            return;
        }
        self.cache.jobs.retain(|(kind, _), _| !changed.contains(kind));
        self.ancestors.clear();
        let children = self.cache.jobs.iter().filter(|(_, job)| job.parent.is_some());
        children.for_each(|(at, _)| self.queue.add_low_priority(ReconcileKey::Job(at.clone())));
        let workloads =
            self.cache.workloads.values().filter(|it| owner_key(it).is_some_and(|at| changed.contains(&at.0)));
        workloads.for_each(|workload| self.queue.add_low_priority(ReconcileKey::Workload(object_key(&workload.id))));
    }

    pub fn objects_changed(&mut self, update: CacheUpdate) {
        match update {
            CacheUpdate::Namespace(name) => {
                let jobs = self
                    .cache
                    .jobs
                    .keys()
                    .chain(self.cache.pod_groups())
                    .filter(|(_, (namespace, _))| *namespace == name);
                jobs.for_each(|job| self.queue.add_low_priority(ReconcileKey::Job(job.clone())));
            }
            CacheUpdate::WorkloadPriority(name) => self.sync_priorities(|class| *class == name),
            CacheUpdate::Other => {}
        }
        self.blocked.drain().for_each(|key| self.queue.add(key));
    }

    pub fn sync_priorities(&mut self, affected: impl Fn(&Name) -> bool) {
        let workloads =
            self.cache.workloads.iter().filter(|(_, workload)| workload.priority_class.as_ref().is_some_and(&affected));
        for (key, _) in workloads {
            self.stale_priorities.insert(key.clone());
            self.queue.add_low_priority(ReconcileKey::Workload(key.clone()));
        }
    }

    fn wake_claims_under(&mut self, owner: &JobKey) {
        self.cache
            .workloads_of(owner)
            .for_each(|workload| self.queue.add(ReconcileKey::Workload(object_key(&workload.id))));
    }

    fn wake_around(&mut self, workload: &JobWorkload) {
        // A group may be waiting for a Workload of its name to come, or to go.
        let group =
            Some((POD_GROUP, object_key(&workload.id))).filter(|group| self.cache.pods_of(group).next().is_some());
        let jobs = [owner_key(workload), group].into_iter().flatten().map(ReconcileKey::Job);
        for key in [ReconcileKey::Workload(object_key(&workload.id))].into_iter().chain(jobs) {
            self.dependents.remove(&key).into_iter().flatten().for_each(|job| self.queue.add(ReconcileKey::Job(job)));
            self.queue.add(key);
        }
    }

    fn followed_by(&self, job: &GenericJob) -> Option<ReconcileKey> {
        let prebuilt =
            job.prebuilt.as_ref().map(|name| ReconcileKey::Workload((job.id.namespace.clone(), name.clone())));
        self.queued_ancestor(job).map(|(at, _)| ReconcileKey::Job(at)).or(prebuilt)
    }

    fn unfollow(&mut self, at: &JobKey, job: &GenericJob) {
        let Some(followed) = self.followed_by(job) else { return };
        if self.dependents.get_mut(&followed).is_some_and(|jobs| jobs.remove(at) && jobs.is_empty()) {
            self.dependents.remove(&followed);
        }
    }

    pub fn queued_ancestor(&self, job: &GenericJob) -> Option<(JobKey, &ObjectId)> {
        match self.ancestors.get(&job.id.uid)?.as_ref()? {
            Ancestor::Queued { kind, id } => Some(((kind.clone(), object_key(id)), id)),
            Ancestor::Terminating => None,
        }
    }

    pub fn wants_queue(&self, job: &GenericJob) -> bool {
        job.queue.is_some() || self.config.manage_jobs_without_queue_name
    }

    pub fn may_have_ancestor(&self, job: &GenericJob) -> bool {
        job.parent.as_ref().is_some_and(|parent| self.integrations.may_lead_to_cover(parent, &self.config))
    }

    /// Batch Jobs and pods are looked after even where they are not queued.
    pub fn kind(&self, key: &Name) -> Option<Arc<Integration>> {
        self.integrations.get(key).cloned().or_else(|| match key {
            _ if *key == POD_GROUP || *key == framework::POD.key() => Some(Integration::built_in(&framework::POD)),
            _ => (*key == framework::JOB.key()).then(|| Integration::built_in(&framework::JOB)),
        })
    }

    /// The object that stands for an address: its job, or else its first pod.
    pub fn subject(&self, at: &JobKey) -> Option<(Arc<Integration>, &GenericJob)> {
        match self.cache.jobs.get(at) {
            Some(job) => Some((self.kind(&at.0)?, job)),
            None => Some((Integration::built_in(&framework::POD), &self.cache.pods_of(at).next()?.job)),
        }
    }

    pub fn reconcile_step(&mut self, key: &ReconcileKey, fresh: bool) -> ReconcileResult {
        let step = self.reconcile(key, fresh);
        if let ReconcileKey::Job(at) = key
            && let Some(followed) = self.subject(at).and_then(|(_, job)| self.followed_by(job))
        {
            self.dependents.entry(followed).or_default().insert(at.clone());
        }
        match step.action {
            JobAction::Blocked => _ = self.blocked.insert(key.clone()),
            JobAction::Nothing | JobAction::RequeueAt(_) => self.lighten(key),
            _ => {}
        }
        step
    }

    /// Drops what only a write would need.
    fn lighten(&mut self, key: &ReconcileKey) {
        self.blocked.remove(key);
        match key {
            ReconcileKey::Job(at) => self.cache.drop_sources(at),
            ReconcileKey::Workload(address) => {
                self.stale_priorities.remove(address);
                self.cache.workloads.get_mut(address).into_iter().for_each(|workload| workload.drop_full_object());
            }
        }
    }
}

//! Keeps the job cache current, and queues the keys that each change affects.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::cache::{CopySource, JobCache};
use super::dependents::Dependents;
use super::executor::ObjectEvent;
use super::job_kinds;
use super::priorities::StalePriorities;
use crate::api::config::Config;
use crate::api::kueue::framework;
use crate::api::meta::kind_key_of;
use crate::controller::object_cache::{CacheUpdate, ObjectCache};
use crate::controller::run;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{JobAction, JobKey, JobLister, JobScope, POD_GROUP, ReconcileResult, Reconciler};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, IntegrationRegistry};
use crate::k8s::workqueue::WorkQueue;
use crate::model::{Name, NamespacedName};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ReconcileKey {
    Job(JobKey),
    Workload(NamespacedName),
}

pub(super) struct JobControllerState {
    pub cache: JobCache,
    pub queue: WorkQueue<ReconcileKey>,
    pub scope: JobScope,
    objects: ObjectCache,
    stale_priorities: StalePriorities,
    dependents: Dependents,
    /// Keys that wait for a flavor or a priority class.
    blocked: HashSet<ReconcileKey>,
    /// Keys that a change has put outside the queues, with when that was first seen.
    out_of_scope_since: HashMap<ReconcileKey, Timestamp>,
}

impl JobControllerState {
    pub fn new(config: Arc<Config>, objects: ObjectCache) -> Self {
        Self {
            cache: JobCache::default(),
            queue: WorkQueue::new(),
            scope: JobScope::new(config),
            objects,
            stale_priorities: StalePriorities::default(),
            dependents: Dependents::default(),
            blocked: HashSet::default(),
            out_of_scope_since: HashMap::default(),
        }
    }

    pub fn apply(&mut self, event: ObjectEvent, source: CopySource) {
        match event {
            ObjectEvent::Job(kind, job) => {
                self.set_served(kind.clone(), true);
                self.apply_job(JobKey::new(kind, &job.id), job, source);
            }
            ObjectEvent::KindServed(kind, is_served) => self.set_served(kind, is_served),
            ObjectEvent::JobDeleted(kind, id) => {
                let key = JobKey::new(kind, &id);
                if self.cache.remove_job(&key, &id).is_some() {
                    self.queue.add(ReconcileKey::Job(key.clone()));
                }
                self.cache.ancestors.remove(&id.uid);
                self.enqueue_workloads_of(&key);
            }
            ObjectEvent::Pod(pod) if self.cache.accepts_pod(&pod, source) => {
                let key = JobKey::of_pod(&pod);
                self.enqueue_job(key.clone());
                if let Some(old) = self.cache.put_pod(pod).filter(|old| JobKey::of_pod(old) != key) {
                    self.pod_left(&old);
                }
            }
            ObjectEvent::PodDeleted(id) => {
                if let Some(old) = self.cache.remove_pod(&id) {
                    self.pod_left(&old);
                }
            }
            ObjectEvent::Workload(mut workload) if self.cache.accepts_workload(&workload, source) => {
                if source == CopySource::Watch {
                    workload.drop_full_object();
                }
                self.stale_priorities.observe(&workload, self.cache.workload(&(&workload.id).into()));
                self.enqueue_related(&workload);
                if let Some(old) = self.cache.put_workload(workload) {
                    self.enqueue_related(&old);
                }
            }
            ObjectEvent::WorkloadDeleted(id) => {
                if let Some(old) = self.cache.remove_workload(&id) {
                    self.enqueue_related(&old);
                }
            }
            ObjectEvent::Workload(_) | ObjectEvent::Pod(_) => {}
            ObjectEvent::Ancestor { job, parent, ancestor } => {
                // The job may have gone, or changed its parent, during the lookup.
                if let Some(job) = self.cache.jobs.get(&job).filter(|job| job.parent.as_ref() == Some(&parent)) {
                    self.cache.ancestors.insert(job.id.uid.clone(), ancestor);
                }
            }
        }
    }

    fn apply_job(&mut self, key: JobKey, job: Box<GenericJob>, source: CopySource) {
        let cached = self.cache.job(&key);
        let has_custom_parent = job.parent.as_ref().is_some_and(|parent| parent.api_version.contains('.'));
        let is_relevant = cached.is_some()
            || self.scope.wants_queue(&job)
            || self.scope.may_have_ancestor(&job)
            // Batch Jobs are listed at the same time as the JobKinds that may describe their parents.
            || (key.kind == framework::JOB.key() && has_custom_parent)
            || self.cache.workloads_of(&key).next().is_some()
            || self.cache.has_pods(&key);
        if cached.is_some_and(|cached| cached.parent != job.parent) {
            self.cache.ancestors.remove(&job.id.uid);
        }
        let deleting = job.deleting;
        // An elastic job may take its size from its child.
        let parent = job.parent.as_ref().map(|owner| JobKey {
            kind: kind_key_of(&owner.api_version, &owner.kind),
            object: key.sibling(Name::new(&owner.name)),
        });
        let elastic_parent = parent.filter(|parent| self.cache.job(parent).is_some_and(|it| it.elastic.is_some()));
        // Children are filed under their topmost ancestor.
        let above_children = job.recreated_children.as_ref().map(|_| {
            ReconcileKey::Job(self.cache.queued_ancestor(&job).map_or(&key, |(ancestor, _)| ancestor).clone())
        });
        if is_relevant && self.cache.put_job(key.clone(), job, source) {
            for child in above_children.map(|top| self.dependents.take(&top)).unwrap_or_default() {
                self.queue.add(ReconcileKey::Job(child));
            }
            if deleting {
                self.enqueue_workloads_of(&key);
            }
            if let Some(parent) = elastic_parent {
                self.enqueue_job(parent);
            }
            self.enqueue_job(key);
        }
    }

    fn pod_left(&mut self, pod: &GatedPod) {
        let key = JobKey::of_pod(pod);
        if !self.cache.has_pods(&key) {
            self.enqueue_workloads_of(&key);
        }
        self.queue.add(ReconcileKey::Job(key));
    }

    /// Drops the jobs of each kind whose description has changed: its new informer lists them again.
    pub fn set_integrations(&mut self, integrations: Arc<IntegrationRegistry>) {
        if Arc::ptr_eq(&self.scope.integrations, &integrations) {
            return;
        }
        let changed = job_kinds::differences(&self.scope.integrations, &integrations);
        for kind in &changed {
            self.scope.not_served.remove(kind);
            if self.scope.integrations.get(kind).is_some() {
                self.scope.redescribed_at.insert(kind.clone(), run::now());
            }
        }
        self.scope.integrations = integrations;
        if changed.is_empty() {
            return;
        }
        for (key, _) in self.cache.jobs.extract_if(|key, _| changed.contains(&key.kind)) {
            self.queue.add_low_priority(ReconcileKey::Job(key));
        }
        self.kinds_changed(&changed);
    }

    fn set_served(&mut self, kind: Name, is_served: bool) {
        if !is_served {
            self.scope.not_served.insert(kind);
        } else if self.scope.not_served.remove(&kind) {
            for key in self.cache.job_keys().filter(|key| key.kind == kind) {
                self.queue.add_low_priority(ReconcileKey::Job(key.clone()));
            }
            self.kinds_changed(&[kind]);
        }
    }

    fn kinds_changed(&mut self, changed: &[Name]) {
        self.cache.ancestors.clear();
        for (child, _) in self.cache.jobs.iter().filter(|(_, job)| job.parent.is_some()) {
            self.queue.add_low_priority(ReconcileKey::Job(child.clone()));
        }
        for (key, workload) in self.cache.workloads() {
            if JobKey::of_workload(workload).is_some_and(|job| changed.contains(&job.kind)) {
                self.queue.add_low_priority(ReconcileKey::Workload(key.clone()));
            }
        }
    }

    pub fn objects_changed(&mut self, update: CacheUpdate) {
        match update {
            CacheUpdate::Namespace(name) => {
                for key in self.cache.job_keys().filter(|key| key.object.namespace == name) {
                    self.queue.add_low_priority(ReconcileKey::Job(key.clone()));
                }
            }
            CacheUpdate::WorkloadPriority { name, former_value } => {
                self.sync_priorities(|class| *class == name);
                if let Some(value) = former_value {
                    self.stale_priorities.add_former_value(name, value);
                }
            }
            CacheUpdate::Other => {}
        }
        for key in self.blocked.drain() {
            self.queue.add(key);
        }
    }

    pub fn sync_priorities(&mut self, is_affected: impl Fn(&Name) -> bool) {
        for (key, workload) in self.cache.workloads() {
            if workload.priority_class.as_deref().is_some_and(&is_affected) {
                self.stale_priorities.workloads.insert(key.clone());
                self.queue.add_low_priority(ReconcileKey::Workload(key.clone()));
            }
        }
    }

    /// A flood of new jobs must not hold up starting, stopping and finishing.
    pub fn enqueue_job(&mut self, key: JobKey) {
        let has_workload = self.cache.workloads_of(&key).next().is_some();
        let key = ReconcileKey::Job(key);
        if has_workload { self.queue.add(key) } else { self.queue.add_low_priority(key) }
    }

    fn enqueue_workloads_of(&mut self, job: &JobKey) {
        for workload in self.cache.workloads_of(job) {
            self.queue.add(ReconcileKey::Workload((&workload.id).into()));
        }
    }

    fn enqueue_related(&mut self, workload: &JobWorkload) {
        // A pod group may be waiting for a Workload of its name to come, or to go.
        let group = Some(JobKey::new(POD_GROUP, &workload.id)).filter(|group| self.cache.has_pods(group));
        let jobs = [JobKey::of_workload(workload), JobKey::of_named_parent(workload), group]
            .into_iter()
            .flatten()
            .map(ReconcileKey::Job);
        for key in [ReconcileKey::Workload((&workload.id).into())].into_iter().chain(jobs) {
            for dependent in self.dependents.take(&key) {
                self.queue.add(ReconcileKey::Job(dependent));
            }
            self.queue.add(key);
        }
    }

    /// The job's queued ancestor, or else its prebuilt Workload.
    fn dependency(&self, key: &JobKey) -> Option<ReconcileKey> {
        let (_, job) = self.cache.job_or_first_pod(key, &self.scope)?;
        match self.cache.queued_ancestor(job) {
            Some((ancestor, _)) => Some(ReconcileKey::Job(ancestor.clone())),
            None => Some(ReconcileKey::Workload(key.sibling(job.prebuilt.clone()?))),
        }
    }

    /// The next step for a key. Notes what the key now waits for.
    pub fn reconcile(&mut self, key: &ReconcileKey, fresh: bool) -> ReconcileResult {
        let objects = self.objects.read();
        let reconciler = Reconciler {
            lister: &self.cache,
            scope: &self.scope,
            definitions: &*objects,
            namespace_labels: &objects.namespaces,
            now: run::now(),
            fresh,
        };
        let change = match key {
            ReconcileKey::Job(job) => reconciler.scope_change_of_job(job),
            ReconcileKey::Workload(workload) => reconciler.scope_change_of_workload(workload),
        };
        if change.is_none() {
            self.out_of_scope_since.remove(key);
        }
        let delay = change.and_then(|change| {
            let until = self.scope.release_time(*self.out_of_scope_since.entry(key.clone()).or_insert(reconciler.now));
            (reconciler.now < until).then_some((change, until))
        });
        let sync_priority = |workload| self.stale_priorities.workloads.contains(workload);
        let result = match (key, delay) {
            (ReconcileKey::Job(job), None) => reconciler.job(job),
            (ReconcileKey::Job(job), Some((change, until))) => reconciler.job_before_release(job, change, until),
            (ReconcileKey::Workload(key), None) => reconciler.workload(key, sync_priority(key)),
            (ReconcileKey::Workload(key), Some((change, until))) => {
                reconciler.workload_before_release(key, sync_priority(key), change, until)
            }
        };
        if let ReconcileKey::Job(key) = key {
            self.dependents.set(key, self.dependency(key));
        }
        if result.action == JobAction::Blocked {
            self.blocked.insert(key.clone());
        } else if result.action.is_idle() {
            self.blocked.remove(key);
            match key {
                ReconcileKey::Job(job) => self.cache.trim_job(job),
                ReconcileKey::Workload(workload) => {
                    self.stale_priorities.workloads.remove(workload);
                    self.cache.trim_workload(workload);
                }
            }
        }
        result
    }
}

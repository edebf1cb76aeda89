//! The newest known state of each queued job, gated pod and Workload, from informers and from our own requests.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::api::kueue::framework;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{Ancestor, JobKey, JobLister, JobScope};
use crate::jobs::workload::{JobWorkload, WorkloadPodSet};
use crate::jobs::{GenericJob, Integration};
use crate::k8s::REQUEST_TIMEOUT;
use crate::model::recent::RecentValues;
use crate::model::{Name, NamespacedName, ObjectId, Uid};

/// Where a copy of an object came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CopySource {
    Watch,
    Request,
}

#[derive(Default)]
pub(super) struct JobCache {
    // Boxed, because a hash table is up to half empty.
    pub jobs: HashMap<JobKey, Box<GenericJob>>,
    pods: HashMap<NamespacedName, Box<GatedPod>>,
    pod_names: HashMap<JobKey, BTreeSet<Name>>,
    workloads: HashMap<NamespacedName, Box<JobWorkload>>,
    workload_names: HashMap<JobKey, SmallVec<[Name; 1]>>,
    pod_sets: RecentValues<[WorkloadPodSet]>,
    /// By the UID of a job with a parent that may be queued.
    pub ancestors: HashMap<Uid, Option<Ancestor>>,
    /// Objects that were deleted lately. A slow response or a late event must not bring them back.
    tombstones: HashSet<Uid>,
    tombstones_by_age: VecDeque<(Instant, Uid)>,
}

impl JobCache {
    /// Watches and responses race, so a copy is taken only if it is not older than the cached one.
    fn is_current(&self, id: &ObjectId, version: &str, cached: Option<&Name>, source: CopySource) -> bool {
        let is_newer = cached.is_none_or(|cached| match (version.parse::<u64>(), cached.parse::<u64>()) {
            _ if version == cached => source == CopySource::Request,
            (Ok(version), Ok(cached)) => version > cached,
            _ => true,
        });
        is_newer && !self.tombstones.contains(&id.uid)
    }

    /// Returns whether the copy was taken.
    pub fn put_job(&mut self, key: JobKey, job: Box<GenericJob>, source: CopySource) -> bool {
        let taken = self.is_current(
            &job.id,
            &job.resource_version,
            self.job(&key).map(|cached| &cached.resource_version),
            source,
        );
        if taken {
            self.jobs.insert(key, job);
        }
        taken
    }

    pub fn remove_job(&mut self, key: &JobKey, id: &ObjectId) -> Option<Box<GenericJob>> {
        self.add_tombstone(id);
        if self.job(key)?.id.uid == id.uid { self.jobs.remove(key) } else { None }
    }

    pub fn accepts_pod(&self, GatedPod { job, .. }: &GatedPod, source: CopySource) -> bool {
        let cached = self.pods.get(&NamespacedName::from(&job.id));
        self.is_current(&job.id, &job.resource_version, cached.map(|cached| &cached.job.resource_version), source)
    }

    /// Returns the copy that it replaces.
    pub fn put_pod(&mut self, pod: Box<GatedPod>) -> Option<Box<GatedPod>> {
        let key = NamespacedName::from(&pod.job.id);
        let old = self.take_pod(&key);
        self.pod_names.entry(JobKey::of_pod(&pod)).or_default().insert(key.name.clone());
        self.pods.insert(key, pod);
        old
    }

    pub fn remove_pod(&mut self, id: &ObjectId) -> Option<Box<GatedPod>> {
        self.add_tombstone(id);
        let key = NamespacedName::from(id);
        if self.pods.get(&key)?.job.id.uid == id.uid { self.take_pod(&key) } else { None }
    }

    fn take_pod(&mut self, key: &NamespacedName) -> Option<Box<GatedPod>> {
        let pod = self.pods.remove(key)?;
        let job = JobKey::of_pod(&pod);
        if self.pod_names.get_mut(&job).is_some_and(|names| names.remove(&key.name) && names.is_empty()) {
            self.pod_names.remove(&job);
        }
        Some(pod)
    }

    pub fn accepts_workload(&self, workload: &JobWorkload, source: CopySource) -> bool {
        let cached = self.workload(&NamespacedName::from(&workload.id));
        self.is_current(&workload.id, &workload.resource_version, cached.map(|cached| &cached.resource_version), source)
    }

    /// Returns the copy that it replaces.
    pub fn put_workload(&mut self, mut workload: Box<JobWorkload>) -> Option<Box<JobWorkload>> {
        let size =
            workload.pod_sets.first().map(|set| (set.count, set.hash.map(|hash| (hash.requests, hash.placement))));
        workload.pod_sets = self.pod_sets.shared(size, &workload.pod_sets);
        let key = NamespacedName::from(&workload.id);
        let old = self.take_workload(&key);
        if let Some(job) = JobKey::of_workload(&workload) {
            self.workload_names.entry(job).or_default().push(key.name.clone());
        }
        self.workloads.insert(key, workload);
        old
    }

    pub fn remove_workload(&mut self, id: &ObjectId) -> Option<Box<JobWorkload>> {
        self.add_tombstone(id);
        let key = NamespacedName::from(id);
        if self.workload(&key)?.id.uid == id.uid { self.take_workload(&key) } else { None }
    }

    fn take_workload(&mut self, key: &NamespacedName) -> Option<Box<JobWorkload>> {
        let workload = self.workloads.remove(key)?;
        if let Some(job) = JobKey::of_workload(&workload)
            && let Some(names) = self.workload_names.get_mut(&job)
        {
            names.retain(|name| *name != key.name);
            if names.is_empty() {
                self.workload_names.remove(&job);
            }
        }
        Some(workload)
    }

    fn add_tombstone(&mut self, id: &ObjectId) {
        let now = Instant::now();
        while let Some((_, uid)) = self.tombstones_by_age.pop_front_if(|(since, _)| now - *since > REQUEST_TIMEOUT * 4)
        {
            self.tombstones.remove(&uid);
        }
        if self.tombstones.insert(id.uid.clone()) {
            self.tombstones_by_age.push_back((now, id.uid.clone()));
        }
    }

    /// Every key that has a job or pods. A key with both comes twice.
    pub fn job_keys(&self) -> impl Iterator<Item = &JobKey> {
        self.jobs.keys().chain(self.pod_names.keys())
    }

    pub fn workloads(&self) -> impl Iterator<Item = (&NamespacedName, &JobWorkload)> {
        self.workloads.iter().map(|(key, workload)| (key, &**workload))
    }

    /// The object that stands for a key in Events and requests.
    pub fn job_or_first_pod(&self, key: &JobKey, scope: &JobScope) -> Option<(Arc<Integration>, &GenericJob)> {
        match self.job(key) {
            Some(job) => Some((scope.integration(&key.kind)?, job)),
            None => Some((Integration::built_in(&framework::POD), &self.pods_of(key).next()?.job)),
        }
    }

    /// Frees what only a write would need. A parent keeps its source, as it may need another Workload at any time.
    pub fn trim_job(&mut self, key: &JobKey) {
        if let Some(job) = self.jobs.get_mut(key).filter(|job| job.replicas.is_none()) {
            job.source = None;
        }
        for name in self.pod_names.get(key).into_iter().flatten() {
            if let Some(pod) = self.pods.get_mut(&key.sibling(name.clone())) {
                pod.job.source = None;
            }
        }
    }

    pub fn trim_workload(&mut self, key: &NamespacedName) {
        if let Some(workload) = self.workloads.get_mut(key) {
            workload.drop_full_object();
        }
    }
}

impl JobLister for JobCache {
    fn job(&self, key: &JobKey) -> Option<&GenericJob> {
        self.jobs.get(key).map(Box::as_ref)
    }

    fn pods_of(&self, key: &JobKey) -> impl Iterator<Item = &GatedPod> {
        let names = self.pod_names.get(key).into_iter().flatten();
        names.filter_map(|name| self.pods.get(&key.sibling(name.clone())).map(Box::as_ref))
    }

    fn workload(&self, key: &NamespacedName) -> Option<&JobWorkload> {
        self.workloads.get(key).map(Box::as_ref)
    }

    fn workloads_of(&self, key: &JobKey) -> impl Iterator<Item = &JobWorkload> {
        let names = self.workload_names.get(key).into_iter().flatten();
        names.filter_map(|name| self.workload(&key.sibling(name.clone())))
    }

    fn ancestor(&self, job: &GenericJob) -> Option<&Option<Ancestor>> {
        self.ancestors.get(&job.id.uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(uid: &str, version: &str) -> Box<GenericJob> {
        let id = ObjectId { namespace: "team".into(), name: "train".into(), uid: uid.into() };
        Box::new(GenericJob { id, resource_version: version.into(), ..GenericJob::default() })
    }

    #[test]
    fn a_late_copy_never_undoes_a_write_or_a_deletion() {
        let mut cache = JobCache::default();
        let key = JobKey::new(framework::JOB.key(), &job("", "").id);
        assert!(cache.put_job(key.clone(), job("a", "10"), CopySource::Request));
        assert!(!cache.put_job(key.clone(), job("a", "9"), CopySource::Watch));
        assert!(!cache.put_job(key.clone(), job("a", "10"), CopySource::Watch));
        assert!(cache.remove_job(&key, &job("a", "").id).is_some());
        assert!(!cache.put_job(key.clone(), job("a", "11"), CopySource::Request));
        assert!(cache.put_job(key.clone(), job("b", "13"), CopySource::Request));
        assert!(cache.remove_job(&key, &job("a", "").id).is_none());
        assert_eq!(cache.jobs.len(), 1);
    }
}

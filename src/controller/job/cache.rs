//! The newest known state of each queued job, held pod and Workload, from watches and from the answers to our own requests.

use std::collections::{BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::api::kueue::framework;
use crate::jobs::GenericJob;
use crate::jobs::pod::{GatedPod, PodMembership};
use crate::jobs::workload::{JobWorkload, WorkloadOwner};
use crate::k8s::client;
use crate::model::{Name, ObjectId};

/// A namespace and a name.
pub(super) type ObjectKey = (Name, Name);

/// The key of a kind, and an address.
pub(super) type JobKey = (Name, ObjectKey);

/// Stands for a kind in the address of a pod group. No real kind has a space in its key.
pub(super) const POD_GROUP: Name = Name::new_static("pod group");

pub(super) fn object_key(id: &ObjectId) -> ObjectKey {
    (id.namespace.clone(), id.name.clone())
}

pub(super) fn owner_key(workload: &JobWorkload) -> Option<JobKey> {
    match &workload.owner {
        WorkloadOwner::Controller { kind, name, .. } => {
            Some((kind.clone(), (workload.id.namespace.clone(), name.clone())))
        }
        WorkloadOwner::Group(_) => Some((POD_GROUP, object_key(&workload.id))),
        _ => None,
    }
}

/// What a pod waits with.
pub(super) fn group_key(member: &GatedPod) -> JobKey {
    let namespace = member.job.id.namespace.clone();
    match &member.membership {
        PodMembership::Alone => (framework::POD.key(), object_key(&member.job.id)),
        PodMembership::Group { name, .. } => (POD_GROUP, (namespace, name.clone())),
        PodMembership::Parent { kind, name, .. } => (kind.clone(), (namespace, name.clone())),
    }
}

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
    pods: HashMap<ObjectKey, Box<GatedPod>>,
    /// The names of pods, by what they wait with.
    pod_groups: HashMap<JobKey, BTreeSet<Name>>,
    pub workloads: HashMap<ObjectKey, Box<JobWorkload>>,
    /// The names of Workloads, by the address of their job.
    by_owner: HashMap<JobKey, SmallVec<[Name; 1]>>,
    /// The UIDs of objects that went lately. A slow answer or a late event must not bring them back.
    gone: HashSet<Name>,
    gone_since: VecDeque<(Instant, Name)>,
}

/// Watches and answers race, so a copy is taken only if it is not older than the one held.
fn supersedes(version: &str, held: &str, origin: CopySource) -> bool {
    match (version.parse::<u64>(), held.parse::<u64>()) {
        _ if version == held => origin == CopySource::Request,
        (Ok(version), Ok(held)) => version > held,
        _ => true,
    }
}

impl JobCache {
    /// Returns whether the copy was taken.
    pub fn put_job(&mut self, key: JobKey, job: Box<GenericJob>, origin: CopySource) -> bool {
        let newer = self.jobs.get(&key).is_none_or(|held| supersedes(&job.version, &held.version, origin));
        let taken = newer && !self.gone.contains(&job.id.uid);
        if taken {
            self.jobs.insert(key, job);
        }
        taken
    }

    pub fn remove_job(&mut self, key: &JobKey, id: &ObjectId) -> Option<Box<GenericJob>> {
        let held = self.jobs.get(key).is_some_and(|held| held.id.uid == id.uid);
        self.bury(id);
        held.then(|| self.jobs.remove(key)).flatten()
    }

    pub fn accepts_pod(&self, member: &GatedPod, origin: CopySource) -> bool {
        let (GenericJob { id, version, .. }, held) = (&member.job, self.pods.get(&object_key(&member.job.id)));
        held.is_none_or(|held| supersedes(version, &held.job.version, origin)) && !self.gone.contains(&id.uid)
    }

    /// Returns the copy that it replaces.
    pub fn put_pod(&mut self, member: Box<GatedPod>) -> Option<Box<GatedPod>> {
        let key = object_key(&member.job.id);
        let old = self.take_pod(&key);
        self.pod_groups.entry(group_key(&member)).or_default().insert(key.1.clone());
        self.pods.insert(key, member);
        old
    }

    pub fn remove_pod(&mut self, id: &ObjectId) -> Option<Box<GatedPod>> {
        let held = self.pods.get(&object_key(id)).is_some_and(|held| held.job.id.uid == id.uid);
        self.bury(id);
        held.then(|| self.take_pod(&object_key(id))).flatten()
    }

    fn take_pod(&mut self, key: &ObjectKey) -> Option<Box<GatedPod>> {
        let member = self.pods.remove(key)?;
        let home = group_key(&member);
        if self.pod_groups.get_mut(&home).is_some_and(|names| names.remove(&key.1) && names.is_empty()) {
            self.pod_groups.remove(&home);
        }
        Some(member)
    }

    pub fn pod_groups(&self) -> impl Iterator<Item = &JobKey> {
        self.pod_groups.keys()
    }

    pub fn pods_of(&self, home: &JobKey) -> impl Iterator<Item = &GatedPod> + use<'_> {
        let (names, namespace) = (self.pod_groups.get(home).into_iter().flatten(), home.1.0.clone());
        names.filter_map(move |name| self.pods.get(&(namespace.clone(), name.clone())).map(Box::as_ref))
    }

    /// A parent keeps its source, as it may need another Workload at any time.
    pub fn drop_sources(&mut self, at: &JobKey) {
        self.jobs.get_mut(at).into_iter().filter(|job| job.replicas.is_none()).for_each(|job| job.source = None);
        for name in self.pod_groups.get(at).into_iter().flatten() {
            self.pods.get_mut(&(at.1.0.clone(), name.clone())).into_iter().for_each(|pod| pod.job.source = None);
        }
    }

    pub fn accepts(&self, workload: &JobWorkload, origin: CopySource) -> bool {
        let held = self.workloads.get(&object_key(&workload.id));
        held.is_none_or(|held| supersedes(&workload.version, &held.version, origin))
            && !self.gone.contains(&workload.id.uid)
    }

    /// Returns the copy that it replaces.
    pub fn put_workload(&mut self, workload: Box<JobWorkload>) -> Option<Box<JobWorkload>> {
        let key = object_key(&workload.id);
        let old = self.take_claim(&key);
        if let Some(owner) = owner_key(&workload) {
            self.by_owner.entry(owner).or_default().push(workload.id.name.clone());
        }
        self.workloads.insert(key, workload);
        old
    }

    pub fn remove_workload(&mut self, id: &ObjectId) -> Option<Box<JobWorkload>> {
        let key = object_key(id);
        let held = self.workloads.get(&key).is_some_and(|held| held.id.uid == id.uid);
        self.bury(id);
        held.then(|| self.take_claim(&key)).flatten()
    }

    fn take_claim(&mut self, key: &ObjectKey) -> Option<Box<JobWorkload>> {
        let workload = self.workloads.remove(key)?;
        if let Some(owner) = owner_key(&workload)
            && let Some(names) = self.by_owner.get_mut(&owner)
        {
            names.retain(|name| *name != workload.id.name);
            if names.is_empty() {
                self.by_owner.remove(&owner);
            }
        }
        Some(workload)
    }

    /// The Workloads whose job has this address, whatever its UID.
    pub fn workloads_of(&self, owner: &JobKey) -> impl Iterator<Item = &JobWorkload> + use<'_> {
        let (names, namespace) = (self.by_owner.get(owner).into_iter().flatten(), owner.1.0.clone());
        names.filter_map(move |name| self.workloads.get(&(namespace.clone(), name.clone())).map(Box::as_ref))
    }

    fn bury(&mut self, id: &ObjectId) {
        let now = Instant::now();
        while let Some((_, uid)) = self.gone_since.pop_front_if(|(since, _)| now - *since > client::TIMEOUT * 4) {
            self.gone.remove(&uid);
        }
        if self.gone.insert(id.uid.clone()) {
            self.gone_since.push_back((now, id.uid.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(uid: &str, version: &str) -> Box<GenericJob> {
        let id = ObjectId { namespace: "team".into(), name: "train".into(), uid: uid.into() };
        Box::new(GenericJob { id, version: version.into(), ..GenericJob::default() })
    }

    #[test]
    fn a_late_copy_never_undoes_a_write_or_a_deletion() {
        let (mut cache, at) = (JobCache::default(), (framework::JOB.key(), object_key(&job("", "").id)));
        assert!(cache.put_job(at.clone(), job("a", "10"), CopySource::Request));
        assert!(!cache.put_job(at.clone(), job("a", "9"), CopySource::Watch));
        assert!(!cache.put_job(at.clone(), job("a", "10"), CopySource::Watch));
        assert!(cache.remove_job(&at, &job("a", "").id).is_some());
        assert!(!cache.put_job(at.clone(), job("a", "11"), CopySource::Request));
        assert!(cache.put_job(at.clone(), job("b", "13"), CopySource::Request));
        assert!(cache.remove_job(&at, &job("a", "").id).is_none());
        assert_eq!(cache.jobs.len(), 1);
    }
}

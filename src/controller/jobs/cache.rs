//! The newest known state of each queued job, held pod and Workload, from watches and from the answers to our own requests.

use std::collections::{BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::api::kueue::framework;
use crate::controller::requests;
use crate::kinds::Job;
use crate::kinds::claim::{Claim, Owner};
use crate::kinds::pod::{Home, Member};
use crate::model::{Name, ObjectId};

/// A namespace and a name.
pub(super) type Address = (Name, Name);

/// The key of a kind, and an address.
pub(super) type JobAddress = (Name, Address);

/// Stands for a kind in the address of a pod group. No real kind has a space in its key.
pub(super) const POD_GROUP: Name = Name::new_static("pod group");

pub(super) fn address(id: &ObjectId) -> Address {
    (id.namespace.clone(), id.name.clone())
}

pub(super) fn owner_address(claim: &Claim) -> Option<JobAddress> {
    match &claim.owner {
        Owner::Controller { kind, name, .. } => Some((kind.clone(), (claim.id.namespace.clone(), name.clone()))),
        Owner::Group(_) => Some((POD_GROUP, address(&claim.id))),
        _ => None,
    }
}

/// What a pod waits with.
pub(super) fn home_address(member: &Member) -> JobAddress {
    let namespace = member.job.id.namespace.clone();
    match &member.home {
        Home::Alone => (framework::POD.key(), address(&member.job.id)),
        Home::Group { name, .. } => (POD_GROUP, (namespace, name.clone())),
        Home::Parent { kind, name, .. } => (kind.clone(), (namespace, name.clone())),
    }
}

/// Where a copy of an object came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Watch,
    Request,
}

#[derive(Default)]
pub(super) struct Cache {
    // Boxed, because a hash table is up to half empty.
    pub jobs: HashMap<JobAddress, Box<Job>>,
    pods: HashMap<Address, Box<Member>>,
    /// The names of pods, by what they wait with.
    homes: HashMap<JobAddress, BTreeSet<Name>>,
    pub claims: HashMap<Address, Box<Claim>>,
    /// The names of Workloads, by the address of their job.
    by_owner: HashMap<JobAddress, SmallVec<[Name; 1]>>,
    /// The UIDs of objects that went lately. A slow answer or a late event must not bring them back.
    gone: HashSet<Name>,
    gone_since: VecDeque<(Instant, Name)>,
}

/// Watches and answers race, so a copy is taken only if it is not older than the one held.
fn supersedes(version: &str, held: &str, origin: Origin) -> bool {
    match (version.parse::<u64>(), held.parse::<u64>()) {
        _ if version == held => origin == Origin::Request,
        (Ok(version), Ok(held)) => version > held,
        _ => true,
    }
}

impl Cache {
    /// Returns whether the copy was taken.
    pub fn put_job(&mut self, address: JobAddress, job: Box<Job>, origin: Origin) -> bool {
        let newer = self.jobs.get(&address).is_none_or(|held| supersedes(&job.version, &held.version, origin));
        let taken = newer && !self.gone.contains(&job.id.uid);
        if taken {
            self.jobs.insert(address, job);
        }
        taken
    }

    pub fn remove_job(&mut self, address: &JobAddress, id: &ObjectId) -> Option<Box<Job>> {
        let held = self.jobs.get(address).is_some_and(|held| held.id.uid == id.uid);
        self.bury(id);
        held.then(|| self.jobs.remove(address)).flatten()
    }

    pub fn accepts_pod(&self, member: &Member, origin: Origin) -> bool {
        let (Job { id, version, .. }, held) = (&member.job, self.pods.get(&address(&member.job.id)));
        held.is_none_or(|held| supersedes(version, &held.job.version, origin)) && !self.gone.contains(&id.uid)
    }

    /// Returns the copy that it replaces.
    pub fn put_pod(&mut self, member: Box<Member>) -> Option<Box<Member>> {
        let address = address(&member.job.id);
        let old = self.take_pod(&address);
        self.homes.entry(home_address(&member)).or_default().insert(address.1.clone());
        self.pods.insert(address, member);
        old
    }

    pub fn remove_pod(&mut self, id: &ObjectId) -> Option<Box<Member>> {
        let held = self.pods.get(&address(id)).is_some_and(|held| held.job.id.uid == id.uid);
        self.bury(id);
        held.then(|| self.take_pod(&address(id))).flatten()
    }

    fn take_pod(&mut self, address: &Address) -> Option<Box<Member>> {
        let member = self.pods.remove(address)?;
        let home = home_address(&member);
        if self.homes.get_mut(&home).is_some_and(|names| names.remove(&address.1) && names.is_empty()) {
            self.homes.remove(&home);
        }
        Some(member)
    }

    pub fn homes(&self) -> impl Iterator<Item = &JobAddress> {
        self.homes.keys()
    }

    pub fn pods_at(&self, home: &JobAddress) -> impl Iterator<Item = &Member> + use<'_> {
        let (names, namespace) = (self.homes.get(home).into_iter().flatten(), home.1.0.clone());
        names.filter_map(move |name| self.pods.get(&(namespace.clone(), name.clone())).map(Box::as_ref))
    }

    /// A parent keeps its source, as it may need another Workload at any time.
    pub fn drop_sources(&mut self, at: &JobAddress) {
        self.jobs.get_mut(at).into_iter().filter(|job| job.replicas.is_none()).for_each(|job| job.source = None);
        for name in self.homes.get(at).into_iter().flatten() {
            self.pods.get_mut(&(at.1.0.clone(), name.clone())).into_iter().for_each(|pod| pod.job.source = None);
        }
    }

    pub fn accepts(&self, claim: &Claim, origin: Origin) -> bool {
        let held = self.claims.get(&address(&claim.id));
        held.is_none_or(|held| supersedes(&claim.version, &held.version, origin)) && !self.gone.contains(&claim.id.uid)
    }

    /// Returns the copy that it replaces.
    pub fn put_claim(&mut self, claim: Box<Claim>) -> Option<Box<Claim>> {
        let address = address(&claim.id);
        let old = self.take_claim(&address);
        if let Some(owner) = owner_address(&claim) {
            self.by_owner.entry(owner).or_default().push(claim.id.name.clone());
        }
        self.claims.insert(address, claim);
        old
    }

    pub fn remove_claim(&mut self, id: &ObjectId) -> Option<Box<Claim>> {
        let address = address(id);
        let held = self.claims.get(&address).is_some_and(|held| held.id.uid == id.uid);
        self.bury(id);
        held.then(|| self.take_claim(&address)).flatten()
    }

    fn take_claim(&mut self, address: &Address) -> Option<Box<Claim>> {
        let claim = self.claims.remove(address)?;
        if let Some(owner) = owner_address(&claim)
            && let Some(names) = self.by_owner.get_mut(&owner)
        {
            names.retain(|name| *name != claim.id.name);
            if names.is_empty() {
                self.by_owner.remove(&owner);
            }
        }
        Some(claim)
    }

    /// The Workloads whose job has this address, whatever its UID.
    pub fn claims_under(&self, owner: &JobAddress) -> impl Iterator<Item = &Claim> + use<'_> {
        let (names, namespace) = (self.by_owner.get(owner).into_iter().flatten(), owner.1.0.clone());
        names.filter_map(move |name| self.claims.get(&(namespace.clone(), name.clone())).map(Box::as_ref))
    }

    fn bury(&mut self, id: &ObjectId) {
        let now = Instant::now();
        while let Some((_, uid)) = self.gone_since.pop_front_if(|(since, _)| now - *since > requests::TIMEOUT * 4) {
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

    fn job(uid: &str, version: &str) -> Box<Job> {
        let id = ObjectId { namespace: "team".into(), name: "train".into(), uid: uid.into() };
        Box::new(Job { id, version: version.into(), ..Job::default() })
    }

    #[test]
    fn a_late_copy_never_undoes_a_write_or_a_deletion() {
        let (mut cache, at) = (Cache::default(), (framework::JOB.key(), address(&job("", "").id)));
        assert!(cache.put_job(at.clone(), job("a", "10"), Origin::Request));
        assert!(!cache.put_job(at.clone(), job("a", "9"), Origin::Watch));
        assert!(!cache.put_job(at.clone(), job("a", "10"), Origin::Watch));
        assert!(cache.remove_job(&at, &job("a", "").id).is_some());
        assert!(!cache.put_job(at.clone(), job("a", "11"), Origin::Request));
        assert!(cache.put_job(at.clone(), job("b", "13"), Origin::Request));
        assert!(cache.remove_job(&at, &job("a", "").id).is_none());
        assert_eq!(cache.jobs.len(), 1);
    }
}

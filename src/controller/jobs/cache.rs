//! The newest known state of each queued job and each Workload, from watches and from the answers to our own requests.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::controller::requests;
use crate::kinds::Job;
use crate::kinds::claim::{Claim, Owner};
use crate::model::{Name, ObjectId};

/// A namespace and a name.
pub(super) type Address = (Name, Name);

pub(super) fn address(id: &ObjectId) -> Address {
    (id.namespace.clone(), id.name.clone())
}

pub(super) fn owner_address(claim: &Claim) -> Option<Address> {
    match &claim.owner {
        Owner::Controller { name, .. } => Some((claim.id.namespace.clone(), name.clone())),
        _ => None,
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
    pub jobs: HashMap<Address, Box<Job>>,
    pub claims: HashMap<Address, Box<Claim>>,
    /// The names of Workloads, by the address of their controller, whatever its kind.
    by_owner: HashMap<Address, SmallVec<[Name; 1]>>,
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
    pub fn put_job(&mut self, job: Box<Job>, origin: Origin) -> bool {
        let address = address(&job.id);
        let newer = self.jobs.get(&address).is_none_or(|held| supersedes(&job.version, &held.version, origin));
        let taken = newer && !self.gone.contains(&job.id.uid);
        if taken {
            self.jobs.insert(address, job);
        }
        taken
    }

    pub fn remove_job(&mut self, id: &ObjectId) -> Option<Box<Job>> {
        let address = address(id);
        let held = self.jobs.get(&address).is_some_and(|held| held.id.uid == id.uid);
        self.bury(id);
        held.then(|| self.jobs.remove(&address)).flatten()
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

    /// The Workloads whose controller has this address, whatever its UID.
    pub fn claims_under(&self, owner: &Address) -> impl Iterator<Item = &Claim> {
        let names = self.by_owner.get(owner).into_iter().flatten();
        names.filter_map(|name| self.claims.get(&(owner.0.clone(), name.clone())).map(Box::as_ref))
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
        let mut cache = Cache::default();
        assert!(cache.put_job(job("a", "10"), Origin::Request));
        assert!(!cache.put_job(job("a", "9"), Origin::Watch));
        assert!(!cache.put_job(job("a", "10"), Origin::Watch));
        assert!(cache.remove_job(&job("a", "").id).is_some());
        assert!(!cache.put_job(job("a", "11"), Origin::Request));
        assert!(cache.put_job(job("b", "13"), Origin::Request));
        assert!(cache.remove_job(&job("a", "").id).is_none());
        assert_eq!(cache.jobs.len(), 1);
    }
}

//! What the controller knows, and who has to be looked at when that changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::ancestry;
use super::cache::{Address, Cache, Origin, address, owner_address};
use super::executor::{Reading, Sighting};
use crate::api::config::{BATCH_JOB_FRAMEWORK, Config};
use crate::controller::agenda::Agenda;
use crate::controller::catalog::{Catalog, Contents, Update};
use crate::kinds::claim::{Claim, Owner};
use crate::kinds::plan::{self, Action, Standing, Step, Surroundings};
use crate::kinds::{self, Job, Kind, compose};
use crate::model::{Name, ObjectId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key {
    Job(Address),
    Workload(Address),
}

pub(super) struct State {
    pub cache: Cache,
    pub agenda: Agenda<Key>,
    config: Arc<Config>,
    kind: &'static dyn Kind,
    catalog: Catalog,
    /// By the UID of a job with a parent that may be queued.
    ancestors: HashMap<Name, Option<ObjectId>>,
    /// Jobs to wake when a Workload changes that is not theirs: a prebuilt one, or their ancestor's.
    followers: HashMap<Key, BTreeSet<Address>>,
    /// Waiting for a flavor or a priority class.
    blocked: HashSet<Key>,
    /// Workloads whose WorkloadPriorityClass may have a new value.
    to_reprice: HashSet<Address>,
}

impl State {
    pub fn new(config: Arc<Config>, kind: &'static dyn Kind, catalog: Catalog) -> Self {
        Self {
            cache: Cache::default(),
            agenda: Agenda::new(),
            config,
            kind,
            catalog,
            ancestors: HashMap::default(),
            followers: HashMap::default(),
            blocked: HashSet::default(),
            to_reprice: HashSet::default(),
        }
    }

    pub fn learn(&mut self, sighting: Sighting, origin: Origin) {
        match sighting {
            Sighting::Job(job) => self.learn_job(job, origin),
            Sighting::JobGone(id) => {
                if let Some(job) = self.cache.remove_job(&id) {
                    self.unfollow(&job);
                    self.agenda.wake(Key::Job(address(&id)));
                }
                self.ancestors.remove(&id.uid);
                self.wake_claims_under(&address(&id));
            }
            Sighting::Claim(mut claim) if self.cache.accepts(&claim, origin) => {
                if origin == Origin::Watch {
                    claim.shrink();
                }
                self.wake_around(&claim);
                self.cache.put_claim(claim).into_iter().for_each(|old| self.wake_around(&old));
            }
            Sighting::Claim(_) => {}
            Sighting::ClaimGone(id) => self.cache.remove_claim(&id).into_iter().for_each(|old| self.wake_around(&old)),
            Sighting::Ancestor(uid, ancestor) => _ = self.ancestors.insert(uid, ancestor),
        }
    }

    fn learn_job(&mut self, job: Box<Job>, origin: Origin) {
        let (address, deleting) = (address(&job.id), job.deleting);
        let has_claim = self.cache.claims_under(&address).next().is_some();
        let held = self.cache.jobs.get(&address);
        let concerns_us = has_claim || held.is_some() || self.wants_queue(&job) || self.has_queueable_parent(&job);
        if held.is_some_and(|held| held.parent != job.parent) {
            self.ancestors.remove(&job.id.uid);
        }
        if !concerns_us || !self.cache.put_job(job, origin) {
            return;
        }
        if deleting {
            self.wake_claims_under(&address);
        }
        // A flood of new jobs must not hold up starting, stopping and finishing.
        match has_claim {
            true => self.agenda.wake(Key::Job(address)),
            false => self.agenda.wake_patiently(Key::Job(address)),
        }
    }

    pub fn catalog_changed(&mut self, update: Update) {
        match update {
            Update::Namespace(name) => {
                let jobs = self.cache.jobs.keys().filter(|(namespace, _)| *namespace == name);
                jobs.for_each(|job| self.agenda.wake_patiently(Key::Job(job.clone())));
            }
            Update::WorkloadPriority(name) => self.reprice(|class| *class == name),
            Update::Other => {}
        }
        self.blocked.drain().for_each(|key| self.agenda.wake(key));
    }

    pub fn reprice(&mut self, affected: impl Fn(&Name) -> bool) {
        let claims = self.cache.claims.iter().filter(|(_, claim)| claim.priority_class.as_ref().is_some_and(&affected));
        for (address, _) in claims {
            self.to_reprice.insert(address.clone());
            self.agenda.wake_patiently(Key::Workload(address.clone()));
        }
    }

    fn wake_claims_under(&mut self, owner: &Address) {
        self.cache.claims_under(owner).for_each(|claim| self.agenda.wake(Key::Workload(address(&claim.id))));
    }

    fn wake_around(&mut self, claim: &Claim) {
        let keys = [Some(Key::Workload(address(&claim.id))), owner_address(claim).map(Key::Job)];
        for key in keys.into_iter().flatten() {
            self.followers.remove(&key).into_iter().flatten().for_each(|job| self.agenda.wake(Key::Job(job)));
            self.agenda.wake(key);
        }
    }

    fn followed_by(&self, job: &Job) -> Option<Key> {
        let prebuilt = job.prebuilt.as_ref().map(|name| Key::Workload((job.id.namespace.clone(), name.clone())));
        self.ancestor_of(job).map(|ancestor| Key::Job(address(ancestor))).or(prebuilt)
    }

    fn unfollow(&mut self, job: &Job) {
        let Some(followed) = self.followed_by(job) else { return };
        if self.followers.get_mut(&followed).is_some_and(|jobs| jobs.remove(&address(&job.id)) && jobs.is_empty()) {
            self.followers.remove(&followed);
        }
    }

    fn ancestor_of(&self, job: &Job) -> Option<&ObjectId> {
        self.ancestors.get(&job.id.uid)?.as_ref()
    }

    fn wants_queue(&self, job: &Job) -> bool {
        job.queue.is_some() || self.config.manage_jobs_without_queue_name
    }

    fn has_queueable_parent(&self, job: &Job) -> bool {
        job.parent.as_ref().is_some_and(|parent| ancestry::may_be_queued(parent, &self.config))
    }

    /// The error is what to do in order to find out.
    fn standing(&self, job: &Job, catalog: &Contents) -> Result<Standing, Action> {
        let namespace = &job.id.namespace;
        let managed = kinds::manages_namespace(&self.config, namespace, catalog.namespaces.get(namespace));
        if !managed.ok_or(Action::Blocked)? || !self.config.integrations.enables(BATCH_JOB_FRAMEWORK) {
            return Ok(Standing::Unqueued);
        }
        if job.outcome.is_none() && self.has_queueable_parent(job) && !self.ancestors.contains_key(&job.id.uid) {
            return Err(Action::Reread);
        }
        Ok(match self.ancestor_of(job) {
            Some(ancestor) => {
                let parent = address(ancestor);
                let mut claims = self.cache.claims_under(&parent).filter(|claim| claim.is_owned_by(&ancestor.uid));
                Standing::Child { parent_may_run: claims.any(|claim| claim.admitted && !claim.finished) }
            }
            None if self.wants_queue(job) => Standing::Queued,
            None => Standing::Unqueued,
        })
    }

    pub fn plan(&mut self, key: &Key, fresh: bool) -> Step {
        let step = self.decide(key, fresh);
        if let Key::Job(address) = key
            && let Some(followed) = self.cache.jobs.get(address).and_then(|job| self.followed_by(job))
        {
            self.followers.entry(followed).or_default().insert(address.clone());
        }
        match step.action {
            Action::Blocked => _ = self.blocked.insert(key.clone()),
            Action::Rest | Action::RestUntil(_) => self.lighten(key),
            _ => {}
        }
        step
    }

    fn decide(&self, key: &Key, fresh: bool) -> Step {
        let catalog = self.catalog.read();
        let (kind, now) = (self.kind.resource(), Timestamp::now());
        let around = Surroundings { kind, config: &self.config, definitions: &*catalog, now, fresh };
        match key {
            Key::Workload(address) => {
                let Some(claim) = self.cache.claims.get(address) else { return Action::Rest.into() };
                let job = owner_address(claim).and_then(|owner| self.cache.jobs.get(&owner));
                plan::plan_workload(claim, job.map(Box::as_ref), self.to_reprice.contains(address), &around)
            }
            Key::Job(address) => {
                let Some(job) = self.cache.jobs.get(address) else { return Action::Rest.into() };
                let owned: Vec<_> =
                    self.cache.claims_under(address).filter(|claim| claim.is_owned_by(&job.id.uid)).collect();
                let prebuilt =
                    job.prebuilt.as_ref().and_then(|name| self.cache.claims.get(&(address.0.clone(), name.clone())));
                match self.standing(job, &catalog) {
                    Ok(standing) => plan::plan_job(job, standing, &owned, prebuilt.map(Box::as_ref), &around),
                    Err(action) => action.into(),
                }
            }
        }
    }

    /// Drops what only a write would need.
    fn lighten(&mut self, key: &Key) {
        self.blocked.remove(key);
        match key {
            Key::Job(address) => self.cache.jobs.get_mut(address).into_iter().for_each(|job| job.source = None),
            Key::Workload(address) => {
                self.to_reprice.remove(address);
                self.cache.claims.get_mut(address).into_iter().for_each(|claim| claim.shrink());
            }
        }
    }

    /// Everything that the plan for this key is made from, and whether that is certain to be all of it.
    pub fn reading(&self, key: &Key) -> (Reading, bool) {
        let known = |(namespace, name): Address, uid: Option<&Name>| ObjectId {
            namespace,
            name,
            uid: uid.cloned().unwrap_or_default(),
        };
        let job_at = |address: Address| known(address.clone(), self.cache.jobs.get(&address).map(|job| &job.id.uid));
        let claim_at =
            |address: Address| known(address.clone(), self.cache.claims.get(&address).map(|claim| &claim.id.uid));
        match key {
            Key::Workload(address) => {
                let job = self.cache.claims.get(address).and_then(|claim| match &claim.owner {
                    Owner::Controller { kind, .. } if *kind == self.kind.resource().kind => {
                        owner_address(claim).map(job_at)
                    }
                    _ => None,
                });
                (Reading { job, parent: None, workloads: vec![claim_at(address.clone())] }, true)
            }
            Key::Job(at) => {
                let Some(job) = self.cache.jobs.get(at) else { return (Reading::default(), true) };
                let owners = [Some(at.clone()), self.ancestor_of(job).map(address)];
                let owned = owners.iter().flatten().flat_map(|owner| self.cache.claims_under(owner));
                let mut names: BTreeSet<_> = owned.map(|claim| claim.id.name.clone()).collect();
                names.insert(
                    job.prebuilt
                        .clone()
                        .unwrap_or_else(|| compose::workload_name(self.kind.resource(), &job.id).into()),
                );
                let workloads = names.into_iter().map(|name| claim_at((at.0.clone(), name))).collect();
                let parent = job.parent.clone().filter(|_| self.has_queueable_parent(job));
                let complete = parent.is_none() || self.ancestors.contains_key(&job.id.uid);
                (Reading { job: Some(job.id.clone()), parent, workloads }, complete)
            }
        }
    }
}

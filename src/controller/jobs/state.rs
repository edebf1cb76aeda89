//! What the controller knows, and who has to be looked at when that changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::ancestry::Ancestor;
use super::cache::{Address, Cache, JobAddress, Origin, POD_GROUP, address, home_address, owner_address};
use super::executor::Sighting;
use super::job_kinds;
use crate::api::config::Config;
use crate::api::kueue::framework;
use crate::controller::agenda::Agenda;
use crate::controller::catalog::{Catalog, Update};
use crate::kinds::claim::Claim;
use crate::kinds::plan::{Action, Step};
use crate::kinds::pod::Member;
use crate::kinds::{Job, Kind, Kinds};
use crate::model::{Name, ObjectId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key {
    Job(JobAddress),
    Workload(Address),
}

pub(super) struct State {
    pub cache: Cache,
    pub agenda: Agenda<Key>,
    pub config: Arc<Config>,
    pub kinds: Arc<Kinds>,
    pub catalog: Catalog,
    /// By the UID of a job with a parent that may be queued.
    pub ancestors: HashMap<Name, Option<Ancestor>>,
    /// Workloads whose WorkloadPriorityClass may have a new value.
    pub to_reprice: HashSet<Address>,
    /// Jobs to wake when a Workload changes that is not theirs: a prebuilt one, or their ancestor's.
    followers: HashMap<Key, BTreeSet<JobAddress>>,
    /// Waiting for a flavor or a priority class.
    blocked: HashSet<Key>,
}

impl State {
    pub fn new(config: Arc<Config>, catalog: Catalog) -> Self {
        Self {
            cache: Cache::default(),
            agenda: Agenda::new(),
            kinds: Arc::new(Kinds::enabled(&config)),
            config,
            catalog,
            ancestors: HashMap::default(),
            followers: HashMap::default(),
            blocked: HashSet::default(),
            to_reprice: HashSet::default(),
        }
    }

    pub fn learn(&mut self, sighting: Sighting, origin: Origin) {
        match sighting {
            Sighting::Job(kind, job) => self.learn_job(kind, job, origin),
            Sighting::JobGone(kind, id) => {
                let at = (kind, address(&id));
                if let Some(job) = self.cache.remove_job(&at, &id) {
                    self.unfollow(&at, &job);
                    self.agenda.wake(Key::Job(at.clone()));
                }
                self.ancestors.remove(&id.uid);
                self.wake_claims_under(&at);
            }
            Sighting::Pod(member) if self.cache.accepts_pod(&member, origin) => {
                let home = home_address(&member);
                match self.cache.claims_under(&home).next() {
                    Some(_) => self.agenda.wake(Key::Job(home.clone())),
                    None => self.agenda.wake_patiently(Key::Job(home.clone())),
                }
                let moved = self.cache.put_pod(member).filter(|old| home_address(old) != home);
                moved.into_iter().for_each(|old| self.pod_left(&old));
            }
            Sighting::PodGone(id) => self.cache.remove_pod(&id).into_iter().for_each(|old| self.pod_left(&old)),
            Sighting::Claim(mut claim) if self.cache.accepts(&claim, origin) => {
                if origin == Origin::Watch {
                    claim.shrink();
                }
                self.wake_around(&claim);
                self.cache.put_claim(claim).into_iter().for_each(|old| self.wake_around(&old));
            }
            Sighting::Claim(_) | Sighting::Pod(_) => {}
            Sighting::ClaimGone(id) => self.cache.remove_claim(&id).into_iter().for_each(|old| self.wake_around(&old)),
            Sighting::Ancestor(uid, ancestor) => _ = self.ancestors.insert(uid, ancestor),
        }
    }

    fn learn_job(&mut self, kind: Name, job: Box<Job>, origin: Origin) {
        let (at, deleting) = ((kind, address(&job.id)), job.deleting);
        let has_claim = self.cache.claims_under(&at).next().is_some();
        let held = self.cache.jobs.get(&at);
        let concerns_us = has_claim
            || held.is_some()
            || self.wants_queue(&job)
            || self.may_have_ancestor(&job)
            || self.cache.pods_at(&at).next().is_some();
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
            true => self.agenda.wake(Key::Job(at)),
            false => self.agenda.wake_patiently(Key::Job(at)),
        }
    }

    fn pod_left(&mut self, member: &Member) {
        let home = home_address(member);
        self.unfollow(&home, &member.job);
        if self.cache.pods_at(&home).next().is_none() {
            self.wake_claims_under(&home);
        }
        self.agenda.wake(Key::Job(home));
    }

    /// The new watch of a kind that was described anew lists its jobs again.
    pub fn set_kinds(&mut self, kinds: Arc<Kinds>) {
        let changed = job_kinds::differences(&self.kinds, &kinds);
        self.kinds = kinds;
        if changed.is_empty() {
            return;
        }
        self.cache.jobs.retain(|(kind, _), _| !changed.contains(kind));
        self.ancestors.clear();
        let children = self.cache.jobs.iter().filter(|(_, job)| job.parent.is_some());
        children.for_each(|(at, _)| self.agenda.wake_patiently(Key::Job(at.clone())));
        let claims =
            self.cache.claims.values().filter(|it| owner_address(it).is_some_and(|at| changed.contains(&at.0)));
        claims.for_each(|claim| self.agenda.wake_patiently(Key::Workload(address(&claim.id))));
    }

    pub fn catalog_changed(&mut self, update: Update) {
        match update {
            Update::Namespace(name) => {
                let jobs =
                    self.cache.jobs.keys().chain(self.cache.homes()).filter(|(_, (namespace, _))| *namespace == name);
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

    fn wake_claims_under(&mut self, owner: &JobAddress) {
        self.cache.claims_under(owner).for_each(|claim| self.agenda.wake(Key::Workload(address(&claim.id))));
    }

    fn wake_around(&mut self, claim: &Claim) {
        // A group may be waiting for a Workload of its name to come, or to go.
        let group = Some((POD_GROUP, address(&claim.id))).filter(|group| self.cache.pods_at(group).next().is_some());
        let jobs = [owner_address(claim), group].into_iter().flatten().map(Key::Job);
        for key in [Key::Workload(address(&claim.id))].into_iter().chain(jobs) {
            self.followers.remove(&key).into_iter().flatten().for_each(|job| self.agenda.wake(Key::Job(job)));
            self.agenda.wake(key);
        }
    }

    fn followed_by(&self, job: &Job) -> Option<Key> {
        let prebuilt = job.prebuilt.as_ref().map(|name| Key::Workload((job.id.namespace.clone(), name.clone())));
        self.queued_ancestor(job).map(|(at, _)| Key::Job(at)).or(prebuilt)
    }

    fn unfollow(&mut self, at: &JobAddress, job: &Job) {
        let Some(followed) = self.followed_by(job) else { return };
        if self.followers.get_mut(&followed).is_some_and(|jobs| jobs.remove(at) && jobs.is_empty()) {
            self.followers.remove(&followed);
        }
    }

    pub fn queued_ancestor(&self, job: &Job) -> Option<(JobAddress, &ObjectId)> {
        match self.ancestors.get(&job.id.uid)?.as_ref()? {
            Ancestor::Queued { kind, id } => Some(((kind.clone(), address(id)), id)),
            Ancestor::Leaving => None,
        }
    }

    pub fn wants_queue(&self, job: &Job) -> bool {
        job.queue.is_some() || self.config.manage_jobs_without_queue_name
    }

    pub fn may_have_ancestor(&self, job: &Job) -> bool {
        job.parent.as_ref().is_some_and(|parent| self.kinds.may_lead_to_cover(parent, &self.config))
    }

    /// Batch Jobs and pods are looked after even where they are not queued.
    pub fn kind(&self, key: &Name) -> Option<Arc<Kind>> {
        self.kinds.get(key).cloned().or_else(|| match key {
            _ if *key == POD_GROUP || *key == framework::POD.key() => Some(Kind::built_in(&framework::POD)),
            _ => (*key == framework::JOB.key()).then(|| Kind::built_in(&framework::JOB)),
        })
    }

    /// The object that stands for an address: its job, or else its first pod.
    pub fn subject(&self, at: &JobAddress) -> Option<(Arc<Kind>, &Job)> {
        match self.cache.jobs.get(at) {
            Some(job) => Some((self.kind(&at.0)?, job)),
            None => Some((Kind::built_in(&framework::POD), &self.cache.pods_at(at).next()?.job)),
        }
    }

    pub fn plan(&mut self, key: &Key, fresh: bool) -> Step {
        let step = self.decide(key, fresh);
        if let Key::Job(at) = key
            && let Some(followed) = self.subject(at).and_then(|(_, job)| self.followed_by(job))
        {
            self.followers.entry(followed).or_default().insert(at.clone());
        }
        match step.action {
            Action::Blocked => _ = self.blocked.insert(key.clone()),
            Action::Rest | Action::RestUntil(_) => self.lighten(key),
            _ => {}
        }
        step
    }

    /// Drops what only a write would need.
    fn lighten(&mut self, key: &Key) {
        self.blocked.remove(key);
        match key {
            Key::Job(at) => self.cache.drop_sources(at),
            Key::Workload(address) => {
                self.to_reprice.remove(address);
                self.cache.claims.get_mut(address).into_iter().for_each(|claim| claim.shrink());
            }
        }
    }
}

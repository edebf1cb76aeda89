//! Gathers what a plan is made from: out of the cache, or as a list of objects to read again.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::ancestry::Ancestor;
use super::cache::{Address, JobAddress, POD_GROUP, owner_address};
use super::executor::Reading;
use super::state::{Key, State};
use crate::api::kueue::framework;
use crate::controller::catalog::Contents;
use crate::kinds::claim::{Claim, Owner};
use crate::kinds::plan::{self, Action, Keeper, Standing, Step, Surroundings};
use crate::kinds::pod::Member;
use crate::kinds::{self, Form, Job, Kind, compose};
use crate::model::{Name, ObjectId};

/// Objects that jobs refer to are not watched.
const REFERENCE_POLL: SignedDuration = SignedDuration::from_secs(10);
/// One more than a Workload may have roles.
const MOST_SAMPLES: usize = 19;

impl State {
    pub fn decide(&self, key: &Key, fresh: bool) -> Step {
        let catalog = self.catalog.read();
        let kind = if let Key::Job((kind, _)) = key { self.kind(kind) } else { None };
        let any_kind = Kind::built_in(&framework::POD);
        let around = Surroundings {
            kind: kind.as_ref().unwrap_or(&any_kind),
            config: &self.config,
            definitions: &*catalog,
            now: Timestamp::now(),
            fresh,
        };
        let at = match key {
            Key::Job(at) => at,
            Key::Workload(address) => {
                let Some(claim) = self.cache.claims.get(address) else { return Action::Rest.into() };
                return plan::plan_workload(claim, self.keeper(claim), self.to_reprice.contains(address), &around);
            }
        };
        let pods: Vec<_> = self.cache.pods_at(at).collect();
        let step = match kind.as_ref().map(|kind| &kind.form) {
            None => Ok(plan::release_pods(&pods, false)),
            Some(Form::Pod) => self.decide_pods(at, &pods, &catalog, &around),
            Some(_) => self.decide_job(at, &pods, &catalog, &around),
        };
        step.unwrap_or_else(Step::from)
    }

    fn decide_job(
        &self,
        at: &JobAddress,
        pods: &[&Member],
        catalog: &Contents,
        around: &Surroundings,
    ) -> Result<Step, Action> {
        let Some(job) = self.cache.jobs.get(at) else {
            return match pods.is_empty() || around.fresh {
                // Pods go with their StatefulSet, or lose their owner. Those of a LeaderWorkerSet may outlive it.
                true => Ok(plan::release_pods(pods, at.0 == framework::STATEFUL_SET.key())),
                false => Err(Action::Reread),
            };
        };
        let lacks_reference = job.has_reference && job.flaw.is_some() && !job.deleting;
        if lacks_reference && !around.fresh {
            return Err(Action::Reread);
        }
        let standing = self.standing(&at.0, job, catalog)?;
        let owned: Vec<_> = self.cache.claims_under(at).filter(|claim| claim.is_owned_by(&job.id.uid)).collect();
        let mut step = match job.replicas {
            Some(_) => plan::plan_parent(job, standing, pods, &owned, around),
            None => plan::plan_job(job, standing, &owned, self.prebuilt(job), around),
        };
        if lacks_reference && step.action == Action::Blocked {
            step.action = Action::RestUntil(around.now + REFERENCE_POLL);
        }
        Ok(step)
    }

    /// The webhook has asked about their ancestors already.
    fn decide_pods(
        &self,
        at: &JobAddress,
        pods: &[&Member],
        catalog: &Contents,
        around: &Surroundings,
    ) -> Result<Step, Action> {
        let Some(first) = pods.first() else { return Err(Action::Rest) };
        let is_queued = self.manages(&framework::POD.key(), &first.job, catalog)?;
        let (queued, others): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| is_queued && self.wants_queue(&pod.job));
        let release = plan::release_pods(&others, false);
        if release.action != Action::Rest {
            return Ok(release);
        }
        let claim = match at.0 == POD_GROUP {
            true => self.cache.claims.get(&at.1).map(Box::as_ref),
            false => {
                let owned = self.cache.claims_under(at).filter(|claim| claim.is_owned_by(&first.job.id.uid));
                owned.max_by_key(|claim| claim.admitted).or_else(|| self.prebuilt(&first.job))
            }
        };
        Ok(plan::plan_pods(&queued, claim, around))
    }

    fn prebuilt(&self, job: &Job) -> Option<&Claim> {
        self.cache.claims.get(&(job.id.namespace.clone(), job.prebuilt.clone()?)).map(Box::as_ref)
    }

    /// Whether this kind is queued in the job's namespace.
    fn manages(&self, kind: &Name, job: &Job, catalog: &Contents) -> Result<bool, Action> {
        let namespace = &job.id.namespace;
        let managed = kinds::manages_namespace(&self.config, namespace, catalog.namespaces.get(namespace));
        Ok(managed.ok_or(Action::Blocked)? && self.kinds.get(kind).is_some())
    }

    /// The error is what to do in order to find out.
    fn standing(&self, kind: &Name, job: &Job, catalog: &Contents) -> Result<Standing, Action> {
        if !self.manages(kind, job, catalog)? || job.ignored {
            return Ok(Standing::Unqueued);
        }
        let ancestor = self.ancestors.get(&job.id.uid);
        if job.outcome.is_none() && self.may_have_ancestor(job) && ancestor.is_none() {
            return Err(Action::Reread);
        }
        Ok(match self.queued_ancestor(job) {
            Some((at, id)) => {
                let mut claims = self.cache.claims_under(&at).filter(|claim| claim.is_owned_by(&id.uid));
                Standing::Child { parent_may_run: claims.any(|claim| claim.admitted && !claim.finished) }
            }
            None if self.wants_queue(job) && !matches!(ancestor, Some(Some(Ancestor::Leaving))) => Standing::Queued,
            None => Standing::Unqueued,
        })
    }

    fn keeper(&self, claim: &Claim) -> Keeper {
        let present = |is_there| if is_there { Keeper::Present } else { Keeper::Missing };
        let (owner, at) = (&claim.owner, owner_address(claim));
        match (owner, &at) {
            (Owner::Lost, _) => Keeper::Missing,
            // One that was made by hand may be older than its pods.
            (Owner::Group(pods), Some(at)) if !pods.is_empty() || claim.has_finalizer => {
                present(self.cache.pods_at(at).next().is_some())
            }
            (Owner::Controller { kind, .. }, _) if self.config.integrations.external(kind).is_some() => Keeper::Present,
            (Owner::Controller { kind, uid, .. }, Some(at)) => match self.kind(kind).as_ref().map(|kind| &kind.form) {
                Some(Form::Pod) => present(self.cache.pods_at(at).any(|pod| pod.job.id.uid == *uid)),
                Some(_) => present(self.cache.jobs.get(at).is_some_and(|job| job.id.uid == *uid && !job.deleting)),
                None if claim.is_generated => Keeper::Retired,
                None => Keeper::Nobody,
            },
            _ => Keeper::Nobody,
        }
    }

    /// Everything that the plan for this key is made from, and whether that is certain to be all of it.
    pub fn reading(&self, key: &Key) -> (Reading, bool) {
        let at = match key {
            Key::Job(at) => at,
            Key::Workload(address) => {
                let owner = self.cache.claims.get(address).and_then(|claim| owner_address(claim));
                let reading = owner.map(|at| self.reading_of_job(&at)).unwrap_or_default();
                return (Reading { workloads: vec![self.claim_at(address.clone())], ..reading }, true);
            }
        };
        let (mut reading, pods) = (self.reading_of_job(at), self.cache.pods_at(at).collect::<Vec<_>>());
        let Some((kind, job)) = self.subject(at) else { return (Reading::default(), true) };
        let mut names = BTreeSet::new();
        if at.0 == POD_GROUP {
            names.insert(at.1.1.clone());
            reading.pods = plan::samples(&pods).values().take(MOST_SAMPLES).map(|pod| pod.job.id.clone()).collect();
        } else if job.replicas.is_some() {
            // Its Workloads may be many, and only one that is missing could do harm.
            let started = pods.iter().filter_map(|pod| pod.pod_set().directives.started_under()).map(Name::new);
            names.extend(started.filter(|name| !self.cache.claims.contains_key(&(at.1.0.clone(), name.clone()))));
        } else {
            let owners = [Some(at.clone()), self.queued_ancestor(job).map(|(at, _)| at)];
            let owned = owners.iter().flatten().flat_map(|owner| self.cache.claims_under(owner));
            names.extend(owned.map(|claim| claim.id.name.clone()));
            names
                .insert(job.prebuilt.clone().unwrap_or_else(|| compose::workload_name(&kind.resource, &job.id).into()));
        }
        reading.workloads = names.into_iter().map(|name| self.claim_at((at.1.0.clone(), name))).collect();
        let parent = job.parent.clone().filter(|_| !matches!(kind.form, Form::Pod) && self.may_have_ancestor(job));
        let complete = parent.is_none() || self.ancestors.contains_key(&job.id.uid);
        (Reading { parent: parent.map(|parent| (parent, self.kinds.clone())), ..reading }, complete)
    }

    fn reading_of_job(&self, at: &JobAddress) -> Reading {
        let Some(kind) = self.kind(&at.0).filter(|_| at.0 != POD_GROUP) else { return Reading::default() };
        if let Form::Pod = kind.form {
            let uid = self.cache.pods_at(at).next().map(|pod| &pod.job.id.uid);
            return Reading { pods: vec![known(at.1.clone(), uid)], ..Reading::default() };
        }
        let id = known(at.1.clone(), self.cache.jobs.get(at).map(|job| &job.id.uid));
        Reading { job: Some((kind, id)), ..Reading::default() }
    }

    fn claim_at(&self, address: Address) -> ObjectId {
        known(address.clone(), self.cache.claims.get(&address).map(|claim| &claim.id.uid))
    }
}

fn known((namespace, name): Address, uid: Option<&Name>) -> ObjectId {
    ObjectId { namespace, name, uid: uid.cloned().unwrap_or_default() }
}

//! Gathers what a plan is made from: out of the cache, or as a list of objects to read again.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::cache::{JobKey, ObjectKey, POD_GROUP, owner_key};
use super::executor::ObjectsToRead;
use super::owner_lookup::Ancestor;
use super::state::{JobControllerState, ReconcileKey};
use crate::api::kueue::framework;
use crate::controller::object_cache::CachedObjects;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{self, JobAction, OwnerState, QueueMembership, ReconcileContext, ReconcileResult};
use crate::jobs::workload::{JobWorkload, WorkloadOwner};
use crate::jobs::{self, GenericJob, Integration, IntegrationType, construct_workload};
use crate::model::{Name, ObjectId};

/// Objects that jobs refer to are not watched.
const REFERENCE_POLL: SignedDuration = SignedDuration::from_secs(10);
/// One more than a Workload may have roles.
const MAX_SAMPLES: usize = 19;

impl JobControllerState {
    pub fn reconcile(&self, key: &ReconcileKey, fresh: bool) -> ReconcileResult {
        let objects = self.objects.read();
        let kind = if let ReconcileKey::Job((kind, _)) = key { self.kind(kind) } else { None };
        let any_kind = Integration::built_in(&framework::POD);
        let around = ReconcileContext {
            kind: kind.as_ref().unwrap_or(&any_kind),
            config: &self.config,
            definitions: &*objects,
            now: Timestamp::now(),
            fresh,
        };
        let at = match key {
            ReconcileKey::Job(at) => at,
            ReconcileKey::Workload(address) => {
                let Some(workload) = self.cache.workloads.get(address) else { return JobAction::Nothing.into() };
                return reconcile::reconcile_workload(
                    workload,
                    self.owner_state(workload),
                    self.stale_priorities.contains(address),
                    &around,
                );
            }
        };
        let pods: Vec<_> = self.cache.pods_of(at).collect();
        let step = match kind.as_ref().map(|kind| &kind.integration_type) {
            None => Ok(reconcile::release_pods(&pods, false)),
            Some(IntegrationType::Pod) => self.decide_pods(at, &pods, &objects, &around),
            Some(_) => self.decide_job(at, &pods, &objects, &around),
        };
        step.unwrap_or_else(ReconcileResult::from)
    }

    fn decide_job(
        &self,
        at: &JobKey,
        pods: &[&GatedPod],
        objects: &CachedObjects,
        around: &ReconcileContext,
    ) -> Result<ReconcileResult, JobAction> {
        let Some(job) = self.cache.jobs.get(at) else {
            return match pods.is_empty() || around.fresh {
                // Pods go with their StatefulSet, or lose their owner. Those of a LeaderWorkerSet may outlive it.
                true => Ok(reconcile::release_pods(pods, at.0 == framework::STATEFUL_SET.key())),
                false => Err(JobAction::Reread),
            };
        };
        let lacks_reference = job.has_reference && job.error.is_some() && !job.deleting;
        if lacks_reference && !around.fresh {
            return Err(JobAction::Reread);
        }
        let standing = self.queue_membership(&at.0, job, objects)?;
        let owned: Vec<_> = self.cache.workloads_of(at).filter(|workload| workload.is_owned_by(&job.id.uid)).collect();
        let mut step = match job.replicas {
            Some(_) => reconcile::reconcile_parent(job, standing, pods, &owned, around),
            None => reconcile::reconcile_job(job, standing, &owned, self.prebuilt(job), around),
        };
        if lacks_reference && step.action == JobAction::Blocked {
            step.action = JobAction::RequeueAt(around.now + REFERENCE_POLL);
        }
        Ok(step)
    }

    /// The webhook has asked about their ancestors already.
    fn decide_pods(
        &self,
        at: &JobKey,
        pods: &[&GatedPod],
        objects: &CachedObjects,
        around: &ReconcileContext,
    ) -> Result<ReconcileResult, JobAction> {
        let Some(first) = pods.first() else { return Err(JobAction::Nothing) };
        let is_queued = self.manages(&framework::POD.key(), &first.job, objects)?;
        let (queued, others): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| is_queued && self.wants_queue(&pod.job));
        let release = reconcile::release_pods(&others, false);
        if release.action != JobAction::Nothing {
            return Ok(release);
        }
        let workload = match at.0 == POD_GROUP {
            true => self.cache.workloads.get(&at.1).map(Box::as_ref),
            false => {
                let owned = self.cache.workloads_of(at).filter(|workload| workload.is_owned_by(&first.job.id.uid));
                owned.max_by_key(|workload| workload.admitted).or_else(|| self.prebuilt(&first.job))
            }
        };
        Ok(reconcile::reconcile_pods(&queued, workload, around))
    }

    fn prebuilt(&self, job: &GenericJob) -> Option<&JobWorkload> {
        self.cache.workloads.get(&(job.id.namespace.clone(), job.prebuilt.clone()?)).map(Box::as_ref)
    }

    /// Whether this kind is queued in the job's namespace.
    fn manages(&self, kind: &Name, job: &GenericJob, objects: &CachedObjects) -> Result<bool, JobAction> {
        let namespace = &job.id.namespace;
        let managed = jobs::manages_namespace(&self.config, namespace, objects.namespaces.get(namespace));
        Ok(managed.ok_or(JobAction::Blocked)? && self.integrations.get(kind).is_some())
    }

    /// The error is what to do in order to find out.
    fn queue_membership(
        &self,
        kind: &Name,
        job: &GenericJob,
        objects: &CachedObjects,
    ) -> Result<QueueMembership, JobAction> {
        if !self.manages(kind, job, objects)? || job.ignored {
            return Ok(QueueMembership::Unqueued);
        }
        let ancestor = self.ancestors.get(&job.id.uid);
        if job.outcome.is_none() && self.may_have_ancestor(job) && ancestor.is_none() {
            return Err(JobAction::Reread);
        }
        Ok(match self.queued_ancestor(job) {
            Some((at, id)) => {
                let mut workloads = self.cache.workloads_of(&at).filter(|workload| workload.is_owned_by(&id.uid));
                QueueMembership::Child {
                    parent_may_run: workloads.any(|workload| workload.admitted && !workload.finished),
                }
            }
            None if self.wants_queue(job) && !matches!(ancestor, Some(Some(Ancestor::Terminating))) => {
                QueueMembership::Queued
            }
            None => QueueMembership::Unqueued,
        })
    }

    fn owner_state(&self, workload: &JobWorkload) -> OwnerState {
        let present = |is_there| if is_there { OwnerState::Present } else { OwnerState::Missing };
        let (owner, at) = (&workload.owner, owner_key(workload));
        match (owner, &at) {
            (WorkloadOwner::Orphaned, _) => OwnerState::Missing,
            // One that was made by hand may be older than its pods.
            (WorkloadOwner::Group(pods), Some(at)) if !pods.is_empty() || workload.has_finalizer => {
                present(self.cache.pods_of(at).next().is_some())
            }
            (WorkloadOwner::Controller { kind, .. }, _) if self.config.integrations.external(kind).is_some() => {
                OwnerState::Present
            }
            (WorkloadOwner::Controller { kind, uid, .. }, Some(at)) => {
                match self.kind(kind).as_ref().map(|kind| &kind.integration_type) {
                    Some(IntegrationType::Pod) => present(self.cache.pods_of(at).any(|pod| pod.job.id.uid == *uid)),
                    Some(_) => present(self.cache.jobs.get(at).is_some_and(|job| job.id.uid == *uid && !job.deleting)),
                    None if workload.is_generated => OwnerState::Retired,
                    None => OwnerState::Nobody,
                }
            }
            _ => OwnerState::Nobody,
        }
    }

    /// Everything that the plan for this key is made from, and whether that is certain to be all of it.
    pub fn objects_to_read(&self, key: &ReconcileKey) -> (ObjectsToRead, bool) {
        let at = match key {
            ReconcileKey::Job(at) => at,
            ReconcileKey::Workload(address) => {
                let owner = self.cache.workloads.get(address).and_then(|workload| owner_key(workload));
                let reading = owner.map(|at| self.reading_of_job(&at)).unwrap_or_default();
                return (ObjectsToRead { workloads: vec![self.claim_at(address.clone())], ..reading }, true);
            }
        };
        let (mut reading, pods) = (self.reading_of_job(at), self.cache.pods_of(at).collect::<Vec<_>>());
        let Some((kind, job)) = self.subject(at) else { return (ObjectsToRead::default(), true) };
        let mut names = BTreeSet::new();
        if at.0 == POD_GROUP {
            names.insert(at.1.1.clone());
            reading.pods = reconcile::samples(&pods).values().take(MAX_SAMPLES).map(|pod| pod.job.id.clone()).collect();
        } else if job.replicas.is_some() {
            // Its Workloads may be many, and only one that is missing could do harm.
            let started = pods.iter().filter_map(|pod| pod.pod_set().info.started_under()).map(Name::new);
            names.extend(started.filter(|name| !self.cache.workloads.contains_key(&(at.1.0.clone(), name.clone()))));
        } else {
            let owners = [Some(at.clone()), self.queued_ancestor(job).map(|(at, _)| at)];
            let owned = owners.iter().flatten().flat_map(|owner| self.cache.workloads_of(owner));
            names.extend(owned.map(|workload| workload.id.name.clone()));
            names.insert(
                job.prebuilt
                    .clone()
                    .unwrap_or_else(|| construct_workload::workload_name(&kind.resource, &job.id).into()),
            );
        }
        reading.workloads = names.into_iter().map(|name| self.claim_at((at.1.0.clone(), name))).collect();
        let parent = job
            .parent
            .clone()
            .filter(|_| !matches!(kind.integration_type, IntegrationType::Pod) && self.may_have_ancestor(job));
        let complete = parent.is_none() || self.ancestors.contains_key(&job.id.uid);
        (ObjectsToRead { parent: parent.map(|parent| (parent, self.integrations.clone())), ..reading }, complete)
    }

    fn reading_of_job(&self, at: &JobKey) -> ObjectsToRead {
        let Some(kind) = self.kind(&at.0).filter(|_| at.0 != POD_GROUP) else { return ObjectsToRead::default() };
        if let IntegrationType::Pod = kind.integration_type {
            let uid = self.cache.pods_of(at).next().map(|pod| &pod.job.id.uid);
            return ObjectsToRead { pods: vec![known(at.1.clone(), uid)], ..ObjectsToRead::default() };
        }
        let id = known(at.1.clone(), self.cache.jobs.get(at).map(|job| &job.id.uid));
        ObjectsToRead { job: Some((kind, id)), ..ObjectsToRead::default() }
    }

    fn claim_at(&self, key: ObjectKey) -> ObjectId {
        known(key.clone(), self.cache.workloads.get(&key).map(|workload| &workload.id.uid))
    }
}

fn known((namespace, name): ObjectKey, uid: Option<&Name>) -> ObjectId {
    ObjectId { namespace, name, uid: uid.cloned().unwrap_or_default() }
}

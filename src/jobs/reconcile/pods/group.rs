//! The pods that share one Workload, seen as one job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::roles::renamed_roles;
use crate::api::kueue::{Workload, annotation, label};
use crate::jobs::pod::{GatedPod, PodMembership};
use crate::jobs::reconcile::{JobAction, ReconcileContext, ReconcileResult};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, JobOutcome, JobPodSet, JobSource, MAX_POD_SETS, construct_workload};
use crate::model::{Name, Uid};

pub(super) struct PodGroup<'a> {
    /// The job that the group's Workload should describe.
    pub job: GenericJob,
    /// The name for a new Workload.
    pub name: Name,
    /// In the order in which they are counted, so that the last ones are the excess.
    pub pods: Vec<&'a GatedPod>,
    pub kind: GroupKind,
    /// Why it is too early for a Workload.
    pub shortfall: Option<String>,
    /// The pod set of each pod whose role does not name it.
    renamed: BTreeMap<Uid, Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupKind {
    /// A pod outside any group.
    Single,
    /// Pods that name a group.
    Named { total: i32, fast: bool, serving: bool },
    /// One group of a LeaderWorkerSet, or a StatefulSet's pods from this index on.
    Component(i32),
}

/// The active pods of a group, by whether the Workload has quota for them.
#[derive(Default)]
pub(super) struct PodPartition<'a> {
    /// Each with the index of its pod set.
    pub counted: Vec<(&'a GatedPod, usize)>,
    pub excess: Vec<&'a GatedPod>,
    /// Not what the Workload describes.
    pub mismatched: Vec<&'a GatedPod>,
}

/// A pod that was started may be resized in place. That is no reason to stop it: placement charges what it asks for.
fn is_started(pod: &GenericJob) -> bool {
    !pod.suspended && pod.pod_sets.iter().all(|set| set.info.started_under().is_some())
}

pub(super) fn in_order<'a>(pods: &[&'a GatedPod]) -> Vec<&'a GatedPod> {
    let mut pods = pods.to_vec();
    pods.sort_by_key(|&pod| (!pod.has_succeeded(), !pod.is_active(), pod.job.suspended, pod.created, &pod.job.id.name));
    pods
}

/// For each role, the pod that its template is taken from. A gated one has nothing from an earlier admission.
pub fn template_pods<'a>(pods: &[&'a GatedPod]) -> BTreeMap<&'a Name, &'a GatedPod> {
    let mut usable = in_order(pods);
    usable.retain(|pod| pod.is_active() || pod.has_succeeded());
    usable.sort_by_key(|pod| !pod.job.suspended);
    usable.into_iter().rev().map(|pod| (&pod.role, pod)).collect()
}

impl<'a> PodGroup<'a> {
    pub fn new(job: GenericJob, name: Name, pods: Vec<&'a GatedPod>, kind: GroupKind) -> Self {
        Self { job, name, pods, kind, shortfall: None, renamed: BTreeMap::new() }
    }

    pub fn of(pods: &[&'a GatedPod], workload: Option<&JobWorkload>, context: &ReconcileContext) -> Option<Self> {
        let pods = in_order(pods);
        let first = *pods.iter().find(|pod| pod.is_active()).or(pods.first())?;
        let mut job = first.job.clone();
        let PodMembership::Group { name, total, fast, serving } = first.membership.clone() else {
            if job.deleting && job.outcome.is_none() && !first.occupies(context.now) {
                job.outcome = Some(JobOutcome { succeeded: false, message: "The pod was deleted".into() });
            }
            let name = construct_workload::workload_name(&context.integration.resource, &job.id).into();
            return Some(Self::new(job, name, pods, GroupKind::Single));
        };
        job.held = pods.iter().any(|pod| pod.is_active() && pod.job.held);
        let mut group = Self::new(job, name, pods, GroupKind::Named { total, fast, serving });
        group.count_roles(total, fast);
        group.renamed = workload.map(|workload| renamed_roles(&group.pods, workload)).unwrap_or_default();
        // In these cases the Workload says what the pod sets are, and the pods have to fit it.
        let keeps_pod_sets = group.shortfall.is_some() || group.job.prebuilt.is_some() || !group.renamed.is_empty();
        if let Some(workload) = workload.filter(|workload| keeps_pod_sets || workload.state.has_quota_reservation()) {
            let sets = workload.pod_sets.iter().map(|set| JobPodSet {
                name: set.name.clone(),
                count: set.count,
                hash: set.hash.unwrap_or_default(),
                ..JobPodSet::default()
            });
            group.job.pod_sets = sets.collect();
            group.job.source = None;
        }
        group.count_progress(total, serving, context.now);
        Some(group)
    }

    pub fn role_of<'b>(&'b self, pod: &'b GatedPod) -> &'b Name {
        self.renamed.get(&pod.job.id.uid).unwrap_or(&pod.role)
    }

    pub fn can_finish(&self) -> bool {
        matches!(self.kind, GroupKind::Named { serving: false, .. })
    }

    fn succeeded(&self) -> impl Iterator<Item = &'a GatedPod> {
        self.pods.iter().copied().filter(|pod| self.can_finish() && pod.has_succeeded())
    }

    /// Whether the pod names the group's queue and total count.
    fn agrees(&self, pod: &GatedPod) -> bool {
        let PodMembership::Group { total: of_pod, .. } = pod.membership else { return false };
        pod.job.queue == self.job.queue && matches!(self.kind, GroupKind::Named { total, .. } if total == of_pod)
    }

    /// Makes one pod set of each role among the pods.
    fn count_roles(&mut self, total: i32, fast: bool) {
        let active = self.pods.iter().copied().filter(|pod| pod.is_active());
        let present: Vec<_> = self.succeeded().chain(active.clone().filter(|pod| self.agrees(pod))).collect();
        let mut counts = BTreeMap::new();
        for pod in present.iter().take(if fast { 1 } else { total as usize }) {
            *counts.entry(&pod.role).or_insert(0) += if fast { total } else { 1 };
        }
        if counts.values().sum::<i32>() < total {
            let odd = active.filter(|pod| !self.agrees(pod)).map(|pod| &pod.job.id.name).next();
            let odd = odd.map(|name| format!(", and {name} names another queue or total count")).unwrap_or_default();
            self.shortfall = Some(format!("its group has {} of its {total} pods{odd}", present.len()));
        }
        let samples = template_pods(&self.pods);
        let roles = counts.iter().take(MAX_POD_SETS + 1).filter_map(|(role, n)| Some((*samples.get(role)?, *n)));
        let pod_set = |pod: &GatedPod, count| JobPodSet { name: pod.role.clone(), count, ..pod.pod_set().clone() };
        self.job.pod_sets = roles.clone().map(|(sample, count)| pod_set(sample, count)).collect();
        let sources: Option<Vec<_>> = roles.map(|(sample, _)| sample.job.source.as_deref()).collect();
        self.job.source = sources.and_then(|sources| {
            let templates = sources.iter().flat_map(|source| source.templates.clone()).collect();
            Some(Box::new(JobSource { templates, ..JobSource::clone(sources.first()?) }))
        });
    }

    fn count_progress(&mut self, total: i32, serving: bool, now: Timestamp) {
        let done: Vec<_> = self.succeeded().map(|pod| self.role_of(pod).clone()).collect();
        for set in &mut self.job.pod_sets {
            let finished = done.iter().filter(|role| **role == set.name).count() as i32;
            set.still_needed = (finished > 0).then(|| (set.count - finished).max(0));
        }
        let ready = self.running().filter(|pod| pod.job.pods_ready).count();
        let is_last_try = self.pods.iter().any(|pod| pod.not_retriable && !pod.job.suspended);
        // Such a group gets no replacements, so only the pods that it still has are awaited.
        let left = self.pods.iter().filter(|pod| pod.is_active()).count();
        self.job.pods_ready = ready + done.len() >= total as usize || (is_last_try && ready > 0 && ready == left);
        let given_up = is_last_try && self.pods.iter().all(|pod| !pod.is_active() && !pod.occupies(now));
        self.job.outcome = (!serving && (done.len() >= total as usize || given_up)).then(|| JobOutcome {
            succeeded: true,
            message: format!("{} of {total} pods succeeded", done.len()).into(),
        });
    }

    pub fn running(&self) -> impl Iterator<Item = &'a GatedPod> {
        self.pods.iter().copied().filter(|pod| pod.is_running())
    }

    /// Requeues for when to give up on the first of the terminating pods, if there are any.
    pub fn await_termination(&self, now: Timestamp) -> Option<ReconcileResult> {
        let terminating = self.pods.iter().filter(|pod| pod.occupies(now));
        Some(JobAction::RequeueAt(terminating.filter_map(|pod| pod.given_up_at).min()?).into())
    }

    pub fn partition(&self) -> PodPartition<'a> {
        let sets = &self.job.pod_sets;
        let mut partition = PodPartition::default();
        let mut free: Vec<_> = sets.iter().map(JobPodSet::remaining).collect();
        for pod in self.pods.iter().copied().filter(|pod| pod.is_active()) {
            let is_own = |set: &JobPodSet| match self.kind {
                // Anyone can copy a role's name.
                GroupKind::Named { .. } => {
                    let has_size = is_started(&pod.job) || set.hash.quota == pod.pod_set().hash.quota;
                    set.name == *self.role_of(pod) && has_size && self.agrees(pod)
                }
                GroupKind::Single | GroupKind::Component(_) => sets.len() == 1 || set.name == pod.role,
            };
            match sets.iter().position(is_own) {
                Some(index) if free[index] > 0 => {
                    free[index] -= 1;
                    partition.counted.push((pod, index));
                }
                Some(_) => partition.excess.push(pod),
                None => partition.mismatched.push(pod),
            }
        }
        partition
    }

    /// How many more pods it takes before the group is worth its quota.
    pub fn missing(&self, partition: &PodPartition) -> usize {
        let needed = self.job.pod_sets.iter().map(JobPodSet::remaining).fold(0, i32::saturating_add);
        let needed = if matches!(self.kind, GroupKind::Named { fast: true, .. }) { needed.min(1) } else { needed };
        (needed.max(0) as usize).saturating_sub(partition.counted.len())
    }

    /// Whether the Workload still describes the group.
    pub fn matches(&self, workload: &JobWorkload) -> bool {
        let job = &self.job;
        let reserved = workload.state.has_quota_reservation();
        // Pods that run carry what admission added, and which pod stands for its role changes.
        let compare_placement = job.prebuilt.is_none() && !reserved && !matches!(self.kind, GroupKind::Named { .. });
        let may_shrink = reserved && job.replicas.is_some() && job.pod_sets.len() == 1;
        let may_be_resized = reserved && self.kind == GroupKind::Single && is_started(job);
        let sets_match = job.pod_sets.iter().zip(workload.pod_sets.iter()).all(|(set, queued)| {
            (set.name == queued.name || job.prebuilt.is_some())
                && (set.count == queued.count || (may_shrink && set.count < queued.count))
                && (may_be_resized || queued.has_template_of(set, compare_placement))
        });
        sets_match && job.pod_sets.len() == workload.pod_sets.len() && workload.matches_labels_of(job)
    }

    /// The pods that own a group's Workload. None is its controller.
    pub fn owners(&self, partition: &PodPartition, context: &ReconcileContext) -> Vec<OwnerReference> {
        let pods = self.succeeded().chain(partition.counted.iter().map(|(pod, _)| *pod));
        let owners = pods.map(|pod| construct_workload::owner_reference(&context.integration.resource, &pod.job.id));
        owners.map(|owner| OwnerReference { controller: None, block_owner_deletion: None, ..owner }).collect()
    }

    /// `Ok(None)` until the pods have been read whole.
    pub fn workload(&self, context: &ReconcileContext) -> Result<Option<Workload>, String> {
        let Some(source) = &self.job.source else { return Ok(None) };
        let mut workload = construct_workload::workload(&self.job, source, context)?;
        let metadata = &mut workload.metadata;
        metadata.name = Some(self.name.to_string());
        if self.kind == GroupKind::Single {
            return Ok(Some(workload));
        }
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(annotation::IS_GROUP_WORKLOAD.into(), "true".into());
        if let GroupKind::Component(index) = self.kind {
            annotations.insert(annotation::COMPONENT_WORKLOAD_INDEX.into(), index.to_string());
        } else {
            let labels = metadata.labels.get_or_insert_default();
            labels.remove(label::JOB_UID);
            for key in &context.config.integrations.label_keys_to_copy {
                let value = self.pods.iter().find_map(|pod| pod.pod_set().info.labels.get(key));
                labels.extend(value.map(|value| (key.clone(), value.to_owned())));
            }
            metadata.owner_references = Some(self.owners(&self.partition(), context));
        }
        Ok(Some(workload))
    }
}

//! The pods that share one Workload, seen as one job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::api::kueue::{Workload, annotation, label};
use crate::jobs::pod::{GatedPod, PodMembership};
use crate::jobs::reconcile::{JobAction, ReconcileContext, ReconcileResult};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, JobOutcome, JobPodSet, JobSource, MAX_POD_SETS, construct_workload};
use crate::model::Name;

pub(super) struct PodGroup<'a> {
    /// What its Workload should say.
    pub job: GenericJob,
    /// For a new Workload.
    pub name: Name,
    /// In the order in which they get places.
    pub pods: Vec<&'a GatedPod>,
    pub kind: GroupKind,
    /// Why it is too early for a Workload.
    pub shortfall: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupKind {
    Lone,
    /// Pods that name a group.
    Named {
        total: i32,
        fast: bool,
        serving: bool,
    },
    /// A part of a parent: one group of a LeaderWorkerSet, or a StatefulSet's pods from this one on.
    Part(i32),
}

/// What becomes of each active pod.
#[derive(Default)]
pub(super) struct PodPartition<'a> {
    /// With the index of its pod set.
    pub counted: Vec<(&'a GatedPod, usize)>,
    pub excess: Vec<&'a GatedPod>,
    /// Not what the Workload describes.
    pub mismatched: Vec<&'a GatedPod>,
}

pub(super) fn in_order<'a>(members: &[&'a GatedPod]) -> Vec<&'a GatedPod> {
    let mut members = members.to_vec();
    members
        .sort_by_key(|it| (!it.has_succeeded(), !it.is_active(), it.job.suspended, it.created, it.job.id.name.clone()));
    members
}

/// For each role, the pod that its template is taken from. A gated one has nothing from an earlier admission.
pub fn samples<'a>(members: &[&'a GatedPod]) -> BTreeMap<&'a Name, &'a GatedPod> {
    let mut usable = in_order(members);
    usable.retain(|member| member.is_active() || member.has_succeeded());
    usable.sort_by_key(|member| !member.job.suspended);
    usable.into_iter().rev().map(|member| (&member.role, member)).collect()
}

impl<'a> PodGroup<'a> {
    pub fn of(members: &[&'a GatedPod], workload: Option<&JobWorkload>, around: &ReconcileContext) -> Option<Self> {
        let members = in_order(members);
        let lead = *members.iter().find(|member| member.is_active()).or(members.first())?;
        let mut job = lead.job.clone();
        let PodMembership::Group { name, total, fast, serving } = lead.membership.clone() else {
            if job.deleting && job.outcome.is_none() && !lead.occupies(around.now) {
                job.outcome = Some(JobOutcome { succeeded: false, message: "The pod was deleted".into() });
            }
            let name = construct_workload::workload_name(&around.kind.resource, &job.id).into();
            return Some(Self { job, name, pods: members, kind: GroupKind::Lone, shortfall: None });
        };
        let mut group =
            Self { job, name, pods: members, kind: GroupKind::Named { total, fast, serving }, shortfall: None };
        group.describe_roles(total, fast);
        let is_settled =
            |workload: &&JobWorkload| workload.reserved || group.shortfall.is_some() || group.job.prebuilt.is_some();
        if let Some(workload) = workload.filter(is_settled) {
            let sets = workload.pod_sets.iter().map(|set| JobPodSet {
                name: set.name.clone(),
                count: set.count,
                fingerprint: set.fingerprint.unwrap_or_default(),
                ..JobPodSet::default()
            });
            (group.job.pod_sets, group.job.source) = (sets.collect(), None);
        }
        group.count_progress(total, serving, around.now);
        Some(group)
    }

    fn done(&self) -> impl Iterator<Item = &'a GatedPod> {
        let can_finish = matches!(self.kind, GroupKind::Named { serving: false, .. });
        self.pods.iter().copied().filter(move |member| can_finish && member.has_succeeded())
    }

    fn agrees(&self, member: &GatedPod) -> bool {
        let same_total =
            |total| matches!(member.membership, PodMembership::Group { total: theirs, .. } if theirs == total);
        member.job.queue == self.job.queue && matches!(self.kind, GroupKind::Named { total, .. } if same_total(total))
    }

    /// The pod sets that the pods themselves call for.
    fn describe_roles(&mut self, total: i32, fast: bool) {
        let active = self.pods.iter().copied().filter(|member| member.is_active());
        let present: Vec<_> = self.done().chain(active.clone().filter(|member| self.agrees(member))).collect();
        let mut counts = BTreeMap::new();
        for member in present.iter().take(if fast { 1 } else { total as usize }) {
            *counts.entry(&member.role).or_insert(0) += if fast { total } else { 1 };
        }
        if counts.values().sum::<i32>() < total {
            let odd = active.filter(|member| !self.agrees(member)).map(|member| &member.job.id.name).next();
            let odd = odd.map(|name| format!(", and {name} names another queue or total count")).unwrap_or_default();
            self.shortfall = Some(format!("its group has {} of its {total} pods{odd}", present.len()));
        }
        let samples = samples(&self.pods);
        let roles =
            counts.iter().take(MAX_POD_SETS + 1).filter_map(|(role, count)| Some((*samples.get(role)?, *count)));
        let sets = roles.clone().map(|(it, count)| JobPodSet { name: it.role.clone(), count, ..it.pod_set().clone() });
        self.job.pod_sets = sets.collect();
        let sources: Option<Vec<_>> = roles.map(|(sample, _)| sample.job.source.as_deref()).collect();
        self.job.source = sources.and_then(|sources| {
            let templates = sources.iter().flat_map(|source| source.templates.clone()).collect();
            Some(Box::new(JobSource { templates, ..JobSource::clone(sources.first()?) }))
        });
    }

    fn count_progress(&mut self, total: i32, serving: bool, now: Timestamp) {
        let done: Vec<_> = self.done().collect();
        for set in &mut self.job.pod_sets {
            let finished = done.iter().filter(|member| member.role == set.name).count() as i32;
            set.still_needed = (finished > 0).then(|| (set.count - finished).max(0));
        }
        let ready = self.running().filter(|member| member.job.pods_ready).count();
        self.job.pods_ready = ready + done.len() >= total as usize;
        let given_up = self.pods.iter().any(|member| member.not_retriable && !member.job.suspended)
            && self.pods.iter().all(|member| !member.is_active() && !member.occupies(now));
        self.job.outcome = (!serving && (done.len() >= total as usize || given_up)).then(|| JobOutcome {
            succeeded: true,
            message: format!("{} of {total} pods succeeded", done.len()).into(),
        });
    }

    pub fn running(&self) -> impl Iterator<Item = &'a GatedPod> {
        self.pods.iter().copied().filter(|member| member.is_running())
    }

    /// A rest until the pods that are being deleted have gone, if there are any.
    pub fn await_termination(&self, now: Timestamp) -> Option<ReconcileResult> {
        let ending = self.pods.iter().filter(|member| member.occupies(now));
        Some(JobAction::RequeueAt(ending.filter_map(|member| member.given_up_at).min()?).into())
    }

    pub fn partition(&self) -> PodPartition<'a> {
        let (sets, mut partition) = (&self.job.pod_sets, PodPartition::default());
        let mut free: Vec<_> = sets.iter().map(|set| set.still_needed.unwrap_or(set.count)).collect();
        for member in self.pods.iter().copied().filter(|member| member.is_active()) {
            let is_own = |set: &JobPodSet| match self.kind {
                // Anyone can copy a role's name.
                GroupKind::Named { .. } => {
                    set.name == member.role
                        && set.fingerprint.requests == member.pod_set().fingerprint.requests
                        && self.agrees(member)
                }
                GroupKind::Lone | GroupKind::Part(_) => sets.len() == 1 || set.name == member.role,
            };
            match sets.iter().position(is_own) {
                Some(index) if free[index] > 0 => {
                    free[index] -= 1;
                    partition.counted.push((member, index));
                }
                Some(_) => partition.excess.push(member),
                None => partition.mismatched.push(member),
            }
        }
        partition
    }

    /// How many more pods it takes before the group is worth its quota.
    pub fn missing(&self, partition: &PodPartition) -> usize {
        let needed: i32 =
            self.job.pod_sets.iter().map(|set| set.still_needed.unwrap_or(set.count)).fold(0, i32::saturating_add);
        let needed = if matches!(self.kind, GroupKind::Named { fast: true, .. }) { needed.min(1) } else { needed };
        (needed.max(0) as usize).saturating_sub(partition.counted.len())
    }

    /// Whether the Workload still describes the group.
    pub fn matches(&self, workload: &JobWorkload) -> bool {
        let (job, is_own) = (&self.job, self.job.prebuilt.is_none());
        // Pods that run carry what admission added, and which pod stands for its role changes.
        let compare_placement = is_own && !workload.reserved && !matches!(self.kind, GroupKind::Named { .. });
        let may_shrink = workload.reserved && job.replicas.is_some();
        let sets_match = job.pod_sets.iter().zip(&workload.pod_sets).all(|(set, claimed)| {
            (set.name == claimed.name || !is_own)
                && (set.count == claimed.count || (may_shrink && set.count < claimed.count && job.pod_sets.len() == 1))
                && claimed.fingerprint.is_some_and(|claimed| {
                    claimed.requests == set.fingerprint.requests
                        && (!compare_placement || claimed.placement == set.fingerprint.placement)
                })
        });
        sets_match && job.pod_sets.len() == workload.pod_sets.len() && workload.matches_labels_of(job)
    }

    /// The pods that own a group's Workload. None is its controller.
    pub fn owners(&self, partition: &PodPartition, around: &ReconcileContext) -> Vec<OwnerReference> {
        let pods = self.done().map(|member| &member.job.id).chain(partition.counted.iter().map(|(it, _)| &it.job.id));
        let owners = pods.map(|id| construct_workload::owner_reference(&around.kind.resource, id));
        owners.map(|owner| OwnerReference { controller: None, block_owner_deletion: None, ..owner }).collect()
    }

    /// `None` until the pods have been read whole.
    pub fn workload(&self, around: &ReconcileContext) -> Option<Result<Workload, String>> {
        let composed = construct_workload::workload(&self.job, self.job.source.as_ref()?, around);
        Some(composed.map(|mut workload| {
            let metadata = &mut workload.metadata;
            metadata.name = Some(self.name.to_string());
            let mut note =
                |key: &str, value: String| metadata.annotations.get_or_insert_default().insert(key.into(), value);
            if self.kind != GroupKind::Lone {
                note(annotation::IS_GROUP_WORKLOAD, "true".into());
            }
            match self.kind {
                GroupKind::Lone => {}
                GroupKind::Part(index) => _ = note(annotation::COMPONENT_WORKLOAD_INDEX, index.to_string()),
                GroupKind::Named { .. } => {
                    metadata.labels.iter_mut().for_each(|labels| _ = labels.remove(label::JOB_UID));
                    metadata.owner_references = Some(self.owners(&self.partition(), around));
                }
            }
            workload
        }))
    }
}

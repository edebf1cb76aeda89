//! The Workloads that have a topology assignment, and the capacity that is reserved for them on the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::admitted_workloads::AdmittedWorkloads;
use super::gang_pod_set::AssignedPodSet;
use super::heartbeat_timers::HeartbeatTimers;
use super::node_cache::NodeCache;
use super::node_snapshot::snapshot;
use super::pod_cache::PodCache;
use super::ungater::GangProgress;
use super::volumes::VolumeCache;
use super::{MonotonicTime, PlacementSettings};
use crate::api::kueue::Workload;
use crate::api::volume::ClaimView;
use crate::model::flavor::FlavorInfo;
use crate::model::node::NodeFacts;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName, ObjectId, Uid};
use crate::topology::{DomainPath, GangAdmission, GangReport, NodeDelta, TasCache, TasUpdate};

/// A pod's gang, and its pod set.
pub(super) type GangMember<'a> = (&'a NamespacedName, &'a Name);

#[derive(Clone, Default)]
pub(super) struct GangTracker {
    tas_cache: TasCache,
    workloads: BTreeMap<NamespacedName, GangWorkload>,
    names: HashMap<Uid, NamespacedName>,
    /// The pods that have no node, by the Workload that they name.
    unbound: BTreeMap<NamespacedName, UnboundPods>,
    /// The nodes that have a pod which may be that of a [bare](GangWorkload::is_bare) Workload, and whether one of
    /// those Workloads has changed since their snapshots.
    with_unlabelled: BTreeSet<Name>,
    bare_changed: bool,
    volumes: VolumeCache,
    heartbeats: HeartbeatTimers,
    /// False until there is a gang or a [`NodeDelta`], so that a cluster without TAS pays nothing.
    is_active: bool,
    /// The gangs and the claims that `tas_cache` does not have as they are now.
    stale: BTreeSet<NamespacedName>,
    stale_claims: BTreeSet<NamespacedName>,
    /// For the ungater: the gangs that need a pass, and the pods that the scheduler has refused. Both name only what
    /// exists, so they stay small on a standby, which never takes them.
    changed: BTreeSet<NamespacedName>,
    refused_pods: BTreeSet<Uid>,
    /// Likewise, the unbound pods that ask for a topology and name a Workload which is no gang.
    without_gang: BTreeSet<Uid>,
    /// `None` until the first [`NodeDelta`].
    unsent: Option<UnsentChanges>,
}

#[derive(Clone, Default)]
struct UnboundPods {
    pods: BTreeMap<Uid, Arc<PodInfo>>,
    gated: usize,
}

/// What goes into the next [`NodeDelta`].
#[derive(Clone, Default)]
struct UnsentChanges {
    nodes: BTreeSet<Name>,
    claims: BTreeSet<NamespacedName>,
    gangs: BTreeSet<NamespacedName>,
    /// Whether the ungater has found something, for which no informer event wakes queueing.
    has_review: bool,
}

#[derive(Clone)]
pub(super) struct GangWorkload {
    uid: Uid,
    is_admitted: bool,
    /// Whether its owners are of kinds whose pods can always be traced back to them.
    traceable: bool,
    /// Whether it has no owner and one pod set. Its pods are made by hand, and need no label for that pod set.
    is_bare: bool,
    admission: Arc<GangAdmission>,
    pub pod_sets: Vec<AssignedPodSet>,
    pub progress: GangProgress,
}

impl GangWorkload {
    fn bare_pod_set(&self) -> Option<&AssignedPodSet> {
        self.pod_sets.first().filter(|_| self.is_bare)
    }
}

/// Whether only its annotations could tie it to a gang. No pod of a job that berth has started is so.
fn is_unlabelled(pod: &PodInfo) -> bool {
    pod.pod_set.is_none() && !pod.managed && (pod.workload.is_some() || (pod.asks_for_topology && pod.owner.is_none()))
}

impl GangTracker {
    pub fn tas_cache(&self) -> &TasCache {
        &self.tas_cache
    }

    pub fn volumes(&self) -> &VolumeCache {
        &self.volumes
    }

    pub fn names_a_gang(&self, pod: &PodInfo) -> bool {
        pod.gang().is_some_and(|gang| self.workloads.contains_key(&gang))
    }

    pub fn admitted_workload(&self, gang: &NamespacedName) -> Option<&GangWorkload> {
        self.workloads.get(gang).filter(|workload| workload.is_admitted)
    }

    /// The pods without a node that name the gang, be they its own or not.
    pub fn unbound_pods(&self, gang: &NamespacedName) -> impl Iterator<Item = &Arc<PodInfo>> + use<'_> {
        self.unbound.get(gang).into_iter().flat_map(|unbound| unbound.pods.values())
    }

    /// The domain that an ungated pod's node selector has.
    pub fn domain_of(&self, (gang, set): GangMember, pod: &PodInfo) -> Option<DomainPath> {
        let (levels, _) = self.workloads.get(gang)?.admission.domains(set)?.first()?;
        let selected = |level: &Name| Some((level.clone(), pod.facts.node_requirement.selects(level)?.into()));
        levels.0.iter().map(|(level, _)| selected(level)).collect::<Option<_>>().map(DomainPath)
    }

    /// Goes by the pod's owners. Only where those cannot be traced does its annotation count, and then only for
    /// capacity that is reserved for its namespace anyway.
    pub fn membership(
        &self,
        admitted: &AdmittedWorkloads,
        pod: &PodInfo,
    ) -> Result<Option<GangMember<'_>>, PlacementReason> {
        if self.workloads.is_empty() {
            return Ok(None);
        }
        let named = pod.gang().and_then(|name| self.workloads.get_key_value(&name));
        let (gang, pod_set) = match admitted.workload_of(pod) {
            Some((uid, set)) => (self.names.get(uid).and_then(|name| self.workloads.get_key_value(name)), Some(set)),
            None => {
                let only_set = named.and_then(|(_, workload)| workload.bare_pod_set()).filter(|_| is_unlabelled(pod));
                let pod_set = pod.pod_set.as_ref().or(only_set.map(|set| &set.template.name));
                (named.filter(|(_, workload)| !workload.traceable), pod_set)
            }
        };
        if let Some((named, _)) = named
            && pod.pod_set.is_some()
            && gang.is_none_or(|(name, _)| name != named)
        {
            return Err(PlacementReason::NotOfGang { workload: named.name.clone() });
        }
        let Some((name, workload)) = gang else { return Ok(None) };
        let mut pod_sets = workload.pod_sets.iter().map(|set| &set.template.name);
        Ok(pod_sets.find(|set| Some(*set) == pod_set).map(|set| (name, set)))
    }

    /// A pod on a node, as gangs count it. One that names no Workload stands for a pod of a bare one only if it is
    /// of that namespace, size and domain. That gives it no right to the room: it was let in as a stranger.
    fn as_member(&self, pod: &Arc<PodInfo>, node: &NodeFacts) -> Arc<PodInfo> {
        if !is_unlabelled(pod) {
            return pod.clone();
        }
        let first = pod.gang().unwrap_or(NamespacedName { namespace: pod.id.namespace.clone(), name: Name::default() });
        let may_be_its = |gang: &NamespacedName| {
            gang.namespace == pod.id.namespace && pod.workload.as_ref().is_none_or(|name| *name == gang.name)
        };
        let mut gangs = self.workloads.range(first..).take_while(|(gang, _)| may_be_its(gang));
        let member = gangs.find_map(|(gang, workload)| {
            let set = &workload.bare_pod_set()?.template;
            let is_alike = set.requirements.facts.shape.total == pod.facts.shape.total
                && workload.admission.domains(&set.name)?.iter().any(|(path, _)| path.covers(&node.labels));
            (pod.workload.is_some() || is_alike).then(|| {
                let mut member = PodInfo::clone(pod);
                (member.workload, member.pod_set) = (Some(gang.name.clone()), Some(set.name.clone()));
                member
            })
        });
        member.map_or_else(|| pod.clone(), Arc::new)
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let ObjectId { namespace, name, uid } = ObjectId::of(&workload.metadata);
        let state = AdmissionState::of(&workload.status);
        let Some(admission) = GangAdmission::of(&workload.status).filter(|_| state.expects_pods()) else {
            return self.remove_workload(&uid);
        };
        let assigned = workload.spec.pod_sets.iter().filter(|set| admission.domains(&set.name).is_some());
        let mut pod_sets: Vec<_> = assigned.filter_map(|set| AssignedPodSet::of(workload, set)).collect();
        if pod_sets.is_empty() {
            return self.remove_workload(&uid);
        }
        let name = NamespacedName { namespace, name };
        let mut progress = GangProgress::default();
        if let Some(old) = self.workloads.remove(&name).filter(|old| old.uid == uid) {
            self.bare_changed |= old.is_bare;
            for (set, old) in pod_sets.iter_mut().zip(old.pod_sets) {
                (set.sample, set.devices) = (old.sample, old.devices);
            }
            progress.has_ungated = old.progress.has_ungated;
            if admission.has_domains_of(&old.admission) {
                progress = old.progress;
            }
        } else {
            let refused = self.unbound.get(&name).into_iter().flat_map(|unbound| unbound.pods.values());
            self.refused_pods.extend(refused.filter(|pod| pod.refusal.is_some()).map(|pod| pod.uid().clone()));
        }
        let owners = workload.metadata.owner_references.as_deref().unwrap_or_default();
        let traceable = !owners.is_empty() && owners.iter().all(|owner| ["Job", "Pod"].contains(&owner.kind.as_str()));
        let is_bare = owners.is_empty() && workload.spec.pod_sets.len() == 1;
        self.bare_changed |= is_bare;
        let (is_admitted, admission) = (state.is_admitted(), Arc::new(admission));
        self.names.insert(uid.clone(), name.clone());
        self.workloads
            .insert(name.clone(), GangWorkload { uid, is_admitted, traceable, is_bare, admission, pod_sets, progress });
        self.resample(name);
        self.activate();
    }

    pub fn remove_workload(&mut self, uid: &Uid) {
        if let Some(name) = self.names.remove(uid) {
            self.bare_changed |= self.workloads.remove(&name).is_some_and(|old| old.is_bare);
            self.changed.remove(&name);
            self.stale.insert(name);
        }
    }

    pub fn activate(&mut self) {
        if !std::mem::replace(&mut self.is_active, true) {
            self.stale_claims.extend(self.volumes.restricted_claims().cloned());
        }
    }

    pub fn mark_all_stale(&mut self) {
        self.stale.extend(self.workloads.keys().cloned());
    }

    /// For a change to one of the namespace's ResourceClaimTemplates.
    pub fn templates_changed(&mut self, namespace: &Name) {
        let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
        let gangs = self.workloads.range(first..).take_while(|(gang, _)| gang.namespace == *namespace);
        let with_claims = gangs.filter(|(_, workload)| workload.pod_sets.iter().any(AssignedPodSet::has_claims));
        self.stale.extend(with_claims.map(|(gang, _)| gang.clone()));
    }

    /// Has the gang's pods looked at anew, by the next refresh and then by the ungater.
    pub fn resample(&mut self, gang: NamespacedName) {
        if self.workloads.contains_key(&gang) {
            self.stale.insert(gang.clone());
            self.changed.insert(gang);
        }
    }

    /// For a change that matters to the ungater only while it holds pods or has reported some.
    fn touch(&mut self, gang: NamespacedName) {
        let Some(workload) = self.workloads.get(&gang) else { return };
        let has_gated_pods = self.unbound.get(&gang).is_some_and(|unbound| unbound.gated > 0);
        if has_gated_pods || workload.progress.held_since.is_some() || *workload.progress.review != Default::default() {
            self.changed.insert(gang);
        }
    }

    pub fn take_changed(&mut self) -> BTreeSet<NamespacedName> {
        std::mem::take(&mut self.changed)
    }

    pub fn take_refused_pods(&mut self) -> BTreeSet<Uid> {
        std::mem::take(&mut self.refused_pods)
    }

    pub fn take_without_gang(&mut self) -> BTreeSet<Uid> {
        std::mem::take(&mut self.without_gang)
    }

    pub fn set_progress(&mut self, gang: NamespacedName, progress: GangProgress) {
        let Some(workload) = self.workloads.get_mut(&gang) else { return };
        let old = std::mem::replace(&mut workload.progress, progress);
        if let Some(unsent) = &mut self.unsent
            && (old.has_ungated, &old.review) != (workload.progress.has_ungated, &workload.progress.review)
        {
            unsent.has_review = true;
            unsent.gangs.insert(gang);
        }
    }

    pub fn has_unsent_review(&self) -> bool {
        self.unsent.as_ref().is_some_and(|unsent| unsent.has_review)
    }

    /// `old` is `None` for a new pod, and `new` for one that is gone.
    pub fn update_pod(&mut self, old: Option<&PodInfo>, new: Option<&Arc<PodInfo>>) {
        if let Some(old) = old.filter(|pod| pod.node.is_none()) {
            self.remove_unbound(old);
        }
        if let Some(new) = new.filter(|pod| pod.node.is_none() && !pod.deleting) {
            self.add_unbound(new);
        }
    }

    fn remove_unbound(&mut self, pod: &PodInfo) {
        let Some((gang, unbound)) = pod.gang().and_then(|gang| Some((gang.clone(), self.unbound.get_mut(&gang)?)))
        else {
            return;
        };
        let Some(old) = unbound.pods.remove(pod.uid()) else { return };
        unbound.gated -= usize::from(old.gated);
        if unbound.pods.is_empty() {
            self.unbound.remove(&gang);
        }
        self.refused_pods.remove(pod.uid());
        self.without_gang.remove(pod.uid());
        if self.workloads.contains_key(&gang) {
            self.report(&gang);
            self.touch(gang);
        }
    }

    fn add_unbound(&mut self, pod: &Arc<PodInfo>) {
        let Some(gang) = pod.gang() else { return };
        let unbound = self.unbound.entry(gang.clone()).or_default();
        let replaced = unbound.pods.insert(pod.uid().clone(), pod.clone());
        unbound.gated = unbound.gated + usize::from(pod.gated) - usize::from(replaced.is_some_and(|old| old.gated));
        let Some(workload) = self.workloads.get(&gang) else {
            return self.without_gang.extend(pod.asks_for_topology.then(|| pod.uid().clone()));
        };
        let may_be_in = |set: &&AssignedPodSet| pod.pod_set.as_ref().is_none_or(|name| *name == set.template.name);
        if workload.pod_sets.iter().filter(may_be_in).any(|set| set.wants_sample(pod)) {
            self.stale.insert(gang.clone());
        }
        self.refused_pods.extend(pod.refusal.is_some().then(|| pod.uid().clone()));
        self.report(&gang);
        self.changed.insert(gang);
    }

    fn report(&mut self, gang: &NamespacedName) {
        if let Some(unsent) = &mut self.unsent {
            unsent.gangs.insert(gang.clone());
        }
    }

    pub fn set_claim(&mut self, key: NamespacedName, claim: Option<&ClaimView>) {
        if self.volumes.set_claim(&key, claim) && self.is_active {
            self.stale_claims.insert(key);
        }
    }

    pub fn set_volume(&mut self, name: &Name, affinity: Option<VolumeAffinity>) {
        let claims = self.volumes.set_volume(name, affinity);
        self.stale_claims.extend(claims.into_iter().filter(|_| self.is_active));
    }

    /// Outdates the snapshots that still trust the report of an agent that has fallen silent.
    pub fn check_heartbeats(&mut self, nodes: &mut NodeCache, settings: &PlacementSettings, now: MonotonicTime) {
        self.heartbeats.expire(nodes, settings, now);
    }

    /// Brings the TAS cache up to date with the nodes, the volumes and the Workloads.
    pub fn refresh(
        &mut self,
        nodes: &mut NodeCache,
        pods: &PodCache,
        admitted: &AdmittedWorkloads,
        flavors: &HashMap<Name, FlavorInfo>,
        settings: &PlacementSettings,
        now: MonotonicTime,
    ) {
        if !self.is_active {
            return;
        }
        let mut update = TasUpdate::default();
        let mut stale = nodes.take_stale_snapshots();
        if std::mem::take(&mut self.bare_changed) {
            stale.extend(self.with_unlabelled.iter().cloned());
        }
        for name in stale {
            let node = nodes.get(&name);
            match node.is_some_and(|node| node.pods().any(|pod| is_unlabelled(pod))) {
                true => self.with_unlabelled.insert(name.clone()),
                false => self.with_unlabelled.remove(&name),
            };
            if let Some(node) = node {
                self.heartbeats.start(node, settings, now);
            }
            // A gang's pod has its capacity reserved already.
            let snapshot = node.and_then(|node| {
                let facts = node.facts()?;
                snapshot(node, pods, settings, now, |pod| !self.names_a_gang(pod), |pod| self.as_member(pod, facts))
            });
            update.set_node(name.clone(), snapshot.map(Arc::new));
            if let Some(unsent) = &mut self.unsent {
                unsent.nodes.insert(name);
            }
        }
        self.refresh_claims(&mut update);
        for name in std::mem::take(&mut self.stale) {
            self.sample_pods(admitted, flavors, &name);
            let gang = self.workloads.get(&name).and_then(|workload| {
                let templates = workload.pod_sets.iter().map(AssignedPodSet::sampled_template);
                workload.admission.gang(templates, |flavor| flavors.get(flavor))
            });
            self.report(&name);
            update.set_gang(name, gang, None);
        }
        let changes = self.tas_cache.apply(update);
        for index in changes.nodes.iter().filter_map(|name| nodes.index_of(name)).collect::<Vec<_>>() {
            nodes.mark_changed(index);
        }
        for gang in changes.gangs {
            self.touch(gang);
        }
    }

    fn refresh_claims(&mut self, update: &mut TasUpdate) {
        let claims = std::mem::take(&mut self.stale_claims);
        for namespace in claims.iter().map(|claim| &claim.namespace).collect::<BTreeSet<_>>() {
            let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
            let gangs =
                self.unbound.range(first..).map(|(gang, _)| gang).take_while(|gang| gang.namespace == *namespace);
            for gang in gangs.cloned().collect::<Vec<_>>() {
                self.touch(gang);
            }
        }
        for claim in claims {
            update.set_claim(claim.clone(), self.volumes.affinity(&claim).cloned());
            if let Some(unsent) = &mut self.unsent {
                unsent.claims.insert(claim);
            }
        }
    }

    fn sample_pods(
        &mut self,
        admitted: &AdmittedWorkloads,
        flavors: &HashMap<Name, FlavorInfo>,
        gang: &NamespacedName,
    ) {
        let members = self.unbound_pods(gang).filter_map(|pod| {
            let (_, set) = self.membership(admitted, pod).ok()?.filter(|(own, _)| *own == gang)?;
            Some((set.clone(), pod.clone()))
        });
        let members: Vec<_> = members.collect();
        let Some(GangWorkload { admission, pod_sets, .. }) = self.workloads.get_mut(gang) else { return };
        for (name, pod) in members.iter().cloned() {
            // A pod that only its annotation ties to the gang cannot make the gang's room smaller.
            if let Some(set) = pod_sets.iter_mut().find(|set| set.template.name == name && set.wants_sample(&pod))
                && (!is_unlabelled(&pod) || set.is_covered_by(&pod))
            {
                set.take_sample(&pod, &admission.added_labels(&name, |flavor| flavors.get(flavor)));
            }
        }
        for set in pod_sets {
            let member = members.iter().find(|(name, pod)| *name == set.template.name && !is_unlabelled(pod));
            set.resolve_devices(&admitted.dra, &gang.namespace, member.map(|(_, pod)| &**pod));
        }
    }

    pub fn take_node_delta(&mut self, nodes: &NodeCache) -> NodeDelta {
        let unsent = self.unsent.replace(UnsentChanges::default()).unwrap_or_else(|| UnsentChanges {
            nodes: nodes.names(),
            claims: self.volumes.restricted_claims().cloned().collect(),
            gangs: self.workloads.keys().cloned().collect(),
            has_review: false,
        });
        NodeDelta {
            nodes: unsent
                .nodes
                .iter()
                .map(|name| (name.clone(), self.tas_cache.node_snapshot(name).cloned()))
                .collect(),
            claims: unsent.claims.iter().map(|claim| (claim.clone(), self.volumes.affinity(claim).cloned())).collect(),
            gangs: unsent.gangs.iter().map(|gang| (gang.clone(), self.report_on(gang).map(Arc::new))).collect(),
        }
    }

    fn report_on(&self, gang: &NamespacedName) -> Option<GangReport> {
        let GangWorkload { admission, pod_sets, progress, .. } = self.workloads.get(gang)?;
        let unbound = self.unbound.get(gang);
        let samples = pod_sets.iter().filter_map(|set| Some((set.template.name.clone(), set.sample.as_ref()?)));
        Some(GangReport {
            admission: admission.clone(),
            is_awaited: unbound.is_some(),
            has_ungated: progress.has_ungated || unbound.is_some_and(|unbound| unbound.gated < unbound.pods.len()),
            requirements: samples.map(|(name, sample)| (name, sample.requirements.clone())).collect(),
            review: progress.review.clone(),
        })
    }
}

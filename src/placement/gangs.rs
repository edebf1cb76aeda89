//! The Workloads that have a topology assignment, and the capacity that is reserved for them on the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::admitted_workloads::AdmittedWorkloads;
use super::node_cache::NodeCache;
use super::node_snapshot::snapshot;
use super::ungater::RankLabels;
use super::{MonotonicTime, PlacementSettings};
use crate::api::kueue::{PodSet, PriorityClassKind, Workload};
use crate::api::meta;
use crate::api::pod::NUMA_ANNOTATION;
use crate::model::flavor::FlavorInfo;
use crate::model::pod::PodFacts;
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::workload::{AdmissionState, pod_count, remaining_pods};
use crate::model::{Name, NamespacedName, ObjectId, Uid};
use crate::topology::{GangAdmission, NodeDelta, PodRequirements, PodSetTemplate, TasCache, TasUpdate};

/// A pod's gang, and its pod set.
pub(super) type GangMember<'a> = (&'a NamespacedName, &'a Name);
pub(super) type PodsByUid = BTreeMap<Uid, Arc<PodInfo>>;

#[derive(Clone, Default)]
pub(super) struct GangTracker {
    tas_cache: TasCache,
    workloads: BTreeMap<NamespacedName, GangWorkload>,
    names: HashMap<Uid, NamespacedName>,
    /// The pods that have no node, by the Workload that they name.
    unbound: BTreeMap<NamespacedName, PodsByUid>,
    /// False until there is a gang or a [`NodeDelta`], so that a cluster without TAS pays nothing.
    is_active: bool,
    /// The gangs that `tas_cache` does not have as they are now.
    stale: BTreeSet<NamespacedName>,
    /// The nodes for the next [`NodeDelta`]. `None` until the first one.
    unsent_nodes: Option<BTreeSet<Name>>,
    unbound_changed: bool,
}

#[derive(Clone)]
pub(super) struct GangWorkload {
    uid: Uid,
    is_admitted: bool,
    /// Whether its owners are of kinds whose pods can always be traced back to them.
    traceable: bool,
    pub admission: GangAdmission,
    pub pod_sets: Vec<AssignedPodSet>,
}

#[derive(Clone)]
pub(super) struct AssignedPodSet {
    pub template: PodSetTemplate,
    /// How many of its pods still have to run.
    pub remaining: u32,
    pub rank_labels: RankLabels,
    /// One of its real pods, which has been through defaults and webhooks.
    sample: Option<Arc<PodInfo>>,
}

impl GangTracker {
    pub fn tas_cache(&self) -> &TasCache {
        &self.tas_cache
    }

    pub fn names_a_gang(&self, pod: &PodInfo) -> bool {
        pod.gang().is_some_and(|gang| self.workloads.contains_key(&gang))
    }

    /// The admitted gangs that have unbound pods, and those pods.
    pub fn starting(&self) -> impl Iterator<Item = (&NamespacedName, &GangWorkload, &PodsByUid)> {
        let admitted = self.workloads.iter().filter(|(_, workload)| workload.is_admitted);
        admitted.filter_map(|(name, workload)| Some((name, workload, self.unbound.get(name)?)))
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
            None => (named.filter(|(_, workload)| !workload.traceable), pod.pod_set.as_ref()),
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
        if let Some(old) = self.workloads.remove(&name).filter(|old| old.uid == uid) {
            for (set, old) in pod_sets.iter_mut().zip(old.pod_sets) {
                set.sample = old.sample;
            }
        }
        let owners = workload.metadata.owner_references.as_deref().unwrap_or_default();
        let traceable = !owners.is_empty() && owners.iter().all(|owner| ["Job", "Pod"].contains(&owner.kind.as_str()));
        self.names.insert(uid.clone(), name.clone());
        self.stale.insert(name.clone());
        self.workloads
            .insert(name, GangWorkload { uid, is_admitted: state.is_admitted(), traceable, admission, pod_sets });
        self.unbound_changed = true;
        self.activate();
    }

    pub fn remove_workload(&mut self, uid: &Uid) {
        if let Some(name) = self.names.remove(uid) {
            self.workloads.remove(&name);
            self.stale.insert(name);
        }
    }

    pub fn activate(&mut self) {
        self.is_active = true;
    }

    pub fn mark_all_stale(&mut self) {
        self.stale.extend(self.workloads.keys().cloned());
    }

    /// `old` is `None` for a new pod, and `new` for one that is gone.
    pub fn update_pod(&mut self, old: Option<&PodInfo>, new: Option<&Arc<PodInfo>>) {
        if let Some(old) = old {
            self.set_unbound(old, None);
        }
        if let Some(new) = new {
            self.set_unbound(new, Some(new).filter(|pod| !pod.deleting));
        }
    }

    fn set_unbound(&mut self, pod: &PodInfo, entry: Option<&Arc<PodInfo>>) {
        let Some(name) = pod.gang().filter(|_| pod.node.is_none()) else { return };
        let pods = self.unbound.entry(name.clone()).or_default();
        match entry {
            Some(entry) => pods.insert(pod.uid().clone(), entry.clone()),
            None => pods.remove(pod.uid()),
        };
        if pods.is_empty() {
            self.unbound.remove(&name);
        }
        let Some(workload) = self.workloads.get(&name) else { return };
        self.unbound_changed = true;
        if workload.pod_sets.iter().any(|set| set.sample.is_none()) {
            self.stale.insert(name);
        }
    }

    /// Outdates the snapshots that still trust the report of an agent that has fallen silent.
    pub fn check_heartbeats(&self, nodes: &mut NodeCache, settings: &PlacementSettings, now: MonotonicTime) {
        if !self.is_active {
            return;
        }
        for index in nodes.indexes() {
            let node = &nodes[index];
            if node.reported.is_some()
                && settings.is_heartbeat_overdue(node.last_heartbeat, now)
                && self.tas_cache.node_snapshot(&node.name).is_some_and(|snapshot| !snapshot.has_unreliable_report())
            {
                nodes.mark_snapshot_stale(index);
            }
        }
    }

    /// Brings the TAS cache up to date with the nodes and the Workloads.
    pub fn refresh(
        &mut self,
        nodes: &mut NodeCache,
        admitted: &AdmittedWorkloads,
        flavors: &HashMap<Name, FlavorInfo>,
        settings: &PlacementSettings,
        now: MonotonicTime,
    ) {
        if !self.is_active {
            return;
        }
        let mut update = TasUpdate::default();
        for name in nodes.take_stale_snapshots() {
            // A gang's pod has its capacity reserved already.
            let snapshot =
                nodes.get(&name).and_then(|node| snapshot(node, settings, now, |pod| !self.names_a_gang(pod)));
            update.set_node(name.clone(), snapshot.map(Arc::new));
            if let Some(unsent) = &mut self.unsent_nodes {
                unsent.insert(name);
            }
        }
        for name in std::mem::take(&mut self.stale) {
            self.sample_pods(admitted, &name);
            let gang = self.workloads.get(&name).and_then(|workload| {
                let templates = workload.pod_sets.iter().map(AssignedPodSet::sampled_template);
                workload.admission.gang(templates, |flavor| flavors.get(flavor))
            });
            update.set_gang(name, gang, None);
        }
        for name in self.tas_cache.apply(update).nodes {
            if let Some(index) = nodes.index_of(&name) {
                nodes.mark_changed(index);
            }
        }
    }

    fn sample_pods(&mut self, admitted: &AdmittedWorkloads, gang: &NamespacedName) {
        let pods = self.unbound.get(gang).into_iter().flat_map(BTreeMap::values);
        let members = pods.filter_map(|pod| Some((self.membership(admitted, pod).ok()??.1.clone(), pod.clone())));
        let samples: BTreeMap<_, _> = members.collect();
        let pod_sets = self.workloads.get_mut(gang).into_iter().flat_map(|workload| &mut workload.pod_sets);
        for set in pod_sets.filter(|set| set.sample.is_none()) {
            set.sample = samples.get(&set.template.name).cloned();
        }
    }

    pub fn take_node_delta(&mut self, nodes: &NodeCache) -> NodeDelta {
        let unsent = self.unsent_nodes.replace(BTreeSet::new());
        let with_unbound_pods = self.unbound.keys().filter(|name| self.workloads.contains_key(name));
        let awaited = (unsent.is_none() || self.unbound_changed).then(|| with_unbound_pods.cloned().collect());
        self.unbound_changed = false;
        let names = unsent.unwrap_or_else(|| nodes.names());
        let nodes = names.iter().map(|name| (name.clone(), self.tas_cache.node_snapshot(name).cloned())).collect();
        NodeDelta { nodes, awaited }
    }
}

impl AssignedPodSet {
    fn of(workload: &Workload, pod_set: &PodSet) -> Option<Self> {
        let view = pod_set.template.view().ok()?;
        let request = pod_set.topology_request.as_deref();
        let class = workload.spec.priority_class_ref.as_ref();
        let is_pod_priority = class.is_some_and(|class| class.kind == PriorityClassKind::PriorityClass);
        let template = PodSetTemplate {
            name: Name::new(&pod_set.name),
            count: pod_count(pod_set.count),
            requirements: PodRequirements {
                facts: PodFacts::parse(&view.spec, None).ok()?,
                wants_one_numa_node: meta::annotation(&view.metadata, NUMA_ANNOTATION) == Some("single"),
            },
            priority: workload.spec.priority.filter(|_| is_pod_priority).unwrap_or(0),
            group: request.and_then(|request| request.pod_set_group_name.as_deref()).map(Name::new),
            spread_group: None,
        };
        let remaining = remaining_pods(&workload.status.reclaimable_pods, &template.name, template.count);
        Some(Self { template, remaining, rank_labels: RankLabels::of(request, pod_set.count), sample: None })
    }

    /// The template, with the requests and the priority of a real pod once there is one.
    fn sampled_template(&self) -> PodSetTemplate {
        let mut template = self.template.clone();
        if let Some(pod) = &self.sample {
            template.priority = pod.priority;
            template.requirements = PodRequirements::of(pod);
            // A pod that has been ungated selects only its own domain.
            template.requirements.facts.node_requirement = self.template.requirements.facts.node_requirement.clone();
        }
        template
    }
}

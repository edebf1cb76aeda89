//! The room that admitted gangs have been promised: their pods stay in it, and other pods stay out.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

use super::admitted_workloads::FlavorConstraints;
use super::node_fit::{FilterContext, NumaAssignment};
use super::node_info::NodeInfo;
use super::ungater::{RankLabels, Ungater};
use super::{MonotonicTime, PlacementCore};
use crate::api::kueue::{PodSet, PodSetAssignment, PriorityClassKind, ResourceFlavor, Workload};
use crate::api::meta;
use crate::api::pod::NUMA_ANNOTATION;
use crate::model::pod::PodFacts;
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::selector::Labels;
use crate::model::taint::Toleration;
use crate::model::{Name, NamespacedName, ObjectId, Reason};
use crate::topology::{DomainPath, Gang, GangPodSet, NodeSnapshot, PodRequirements, TasCache};

#[derive(Clone, Default)]
pub(super) struct GangTracker {
    pub topology: TasCache,
    pub workloads: BTreeMap<NamespacedName, GangWorkload>,
    /// By the Workload's UID.
    keys: HashMap<Name, NamespacedName>,
    flavors: HashMap<Name, (Labels, Vec<Toleration>)>,
    /// Pods that name a Workload and have no node, by UID.
    pub unbound: BTreeMap<NamespacedName, BTreeMap<Name, Arc<PodInfo>>>,
    pub ungater: Ungater,
    stale_workloads: BTreeSet<NamespacedName>,
    /// `None` until there is a gang or a survey, so that a cluster without topologies pays nothing.
    stale_nodes: Option<BTreeSet<Name>>,
    /// `None` until the first survey.
    unsent_nodes: Option<BTreeSet<Name>>,
    awaited_changed: bool,
}

/// A Workload that has a topology assignment.
#[derive(Clone)]
pub(super) struct GangWorkload {
    uid: Name,
    pub admitted: bool,
    /// Whether its owners are of kinds whose pods we can always trace back to them.
    traceable: bool,
    pub sets: Vec<AssignedPodSet>,
}

#[derive(Clone)]
pub(super) struct AssignedPodSet {
    /// As the template has it.
    pub reserved: GangPodSet,
    flavors: BTreeSet<Name>,
    pub ranking: RankLabels,
    /// One of its real pods, which has been through defaults and webhooks.
    sample: Option<Arc<PodInfo>>,
}

/// What has changed on the nodes since the last survey.
#[derive(Default)]
pub struct NodeDelta {
    /// `None` for a node that is gone.
    pub nodes: Vec<(Name, Option<Arc<NodeSnapshot>>)>,
    /// If it has changed: the gangs that have a pod without a node.
    pub awaited: Option<BTreeSet<NamespacedName>>,
}

/// What a pod has a right to, on any node.
pub(super) struct PreFilterState<'a> {
    pub flavors: FlavorConstraints<'a>,
    topology: &'a TasCache,
    member: Option<(&'a NamespacedName, &'a Name)>,
    requirements: OnceCell<PodRequirements>,
}

impl PreFilterState<'_> {
    pub fn member(&self) -> Option<(&NamespacedName, &Name)> {
        self.member
    }

    /// Equal for pods that get the same answer from a node, unless [`Self::depends_on_gangs`].
    pub fn equivalence_hash(&self, pod: &PodInfo) -> u64 {
        foldhash::quality::FixedState::default().hash_one((pod.equivalence_hash(), &self.flavors))
    }

    pub fn depends_on_gangs(&self, node: &NodeInfo) -> bool {
        self.topology.has_gangs() && (self.member.is_some() || self.topology.has_reserved_pods(&node.name))
    }

    pub fn filter(
        &self,
        node: &NodeInfo,
        pod: &PodInfo,
        context: FilterContext<'_>,
    ) -> Result<Option<NumaAssignment>, Reason> {
        // A pod that the gate has allowed here counts among the node's own.
        let is_new = self.topology.has_gangs() && node.assigned_pod(pod.uid()).is_none();
        if let Some(member) =
            self.member.filter(|member| is_new && !self.topology.is_in_assigned_domain(&node.name, *member))
        {
            return Err(PlacementReason::OutsideDomain { workload: member.0.name.clone() }.into());
        }
        let pinning = self.flavors.filter(node, pod, context)?;
        let requirements = || self.requirements.get_or_init(|| PodRequirements::of(pod));
        if is_new
            && (self.member.is_some() || !node.nominated_pods.contains_key(pod.uid()))
            && self.topology.has_reserved_pods(&node.name)
            && !self.topology.keeps_reservations(&node.name, requirements(), pod.priority, self.member)
        {
            return Err(PlacementReason::RoomPromised.into());
        }
        Ok(pinning)
    }
}

impl GangTracker {
    pub fn set_workload(&mut self, workload: &Workload) {
        let ObjectId { namespace, name, uid } = ObjectId::of(&workload.metadata);
        let holds = workload.has_reservation() && !workload.is_evicted() && !workload.is_finished();
        let assignments = workload.status.admission.iter().filter(|_| holds).flat_map(|it| &it.pod_set_assignments);
        let mut sets: Vec<_> = assignments.filter_map(|assignment| AssignedPodSet::of(workload, assignment)).collect();
        if sets.is_empty() {
            return self.remove_workload(&uid);
        }
        let key = NamespacedName { namespace, name };
        let before = self.workloads.remove(&key).filter(|record| record.uid == uid).map(|record| record.sets);
        for (set, old) in sets.iter_mut().zip(before.into_iter().flatten()) {
            set.sample = old.sample;
        }
        let owners = workload.metadata.owner_references.as_deref().unwrap_or_default();
        let traceable = !owners.is_empty() && owners.iter().all(|owner| ["Job", "Pod"].contains(&owner.kind.as_str()));
        self.workloads
            .insert(key.clone(), GangWorkload { uid: uid.clone(), admitted: workload.is_admitted(), traceable, sets });
        self.keys.insert(uid, key.clone());
        self.stale_workloads.insert(key);
        self.awaited_changed = true;
    }

    pub fn remove_workload(&mut self, uid: &Name) {
        if let Some(key) = self.keys.remove(uid) {
            self.workloads.remove(&key);
            self.stale_workloads.insert(key);
        }
    }

    pub fn set_flavor(&mut self, name: &Name, flavor: Option<&ResourceFlavor>) {
        let Some(ResourceFlavor { spec, .. }) = flavor else { return drop(self.flavors.remove(name)) };
        let tolerations = spec.tolerations.iter().map(Toleration::from).collect();
        self.flavors.insert(name.clone(), (spec.node_labels.iter().collect(), tolerations));
        self.stale_workloads.extend(self.workloads.keys().cloned());
    }

    pub fn set_unbound(&mut self, pod: &PodInfo, waiting: Option<&Arc<PodInfo>>) {
        let Some(key) = pod.gang() else { return };
        let pods = self.unbound.entry(key.clone()).or_default();
        match waiting.filter(|pod| !pod.deleting) {
            Some(pod) => drop(pods.insert(pod.uid().clone(), pod.clone())),
            None => drop(pods.remove(pod.uid())),
        }
        if pods.is_empty() {
            self.unbound.remove(&key);
        }
        let Some(record) = self.workloads.get(&key) else { return };
        self.awaited_changed = true;
        if record.sets.iter().any(|set| set.sample.is_none()) {
            self.stale_workloads.insert(key);
        }
    }

    pub fn node_changed(&mut self, name: &Name) {
        self.stale_nodes.iter_mut().for_each(|stale| _ = stale.insert(name.clone()));
    }

    fn gang_of(&self, record: &GangWorkload) -> Option<Gang> {
        let sets = record.sets.iter().map(|AssignedPodSet { reserved, flavors, sample, .. }| {
            let mut requirements =
                sample.as_deref().map_or_else(|| PodRequirements::clone(&reserved.requirements), PodRequirements::of);
            // A pod that has been given its domain selects only that one.
            requirements.facts.node_requirement = reserved.requirements.facts.node_requirement.clone();
            for (labels, tolerations) in flavors.iter().filter_map(|flavor| self.flavors.get(flavor)) {
                requirements.facts.node_requirement.also_select(labels);
                requirements.facts.tolerations.extend_from_slice(tolerations);
            }
            let priority = sample.as_ref().map_or(reserved.priority, |pod| pod.priority);
            GangPodSet { requirements: Arc::new(requirements), priority, ..reserved.clone() }
        });
        Gang::new(sets.collect())
    }
}

impl AssignedPodSet {
    fn of(workload: &Workload, assignment: &PodSetAssignment) -> Option<Self> {
        let domains = DomainPath::all_of(assignment.topology_assignment.as_ref()?);
        let PodSet { name, template, count, topology_request: request, .. } =
            workload.spec.pod_sets.iter().find(|set| set.name == assignment.name)?;
        let template = template.view().ok()?;
        let requirements = PodRequirements {
            facts: PodFacts::parse(&template.spec, None).ok()?,
            wants_one_numa_node: meta::annotation(&template.metadata, NUMA_ANNOTATION) == Some("single"),
        };
        let of_pods =
            workload.spec.priority_class_ref.as_ref().is_some_and(|it| it.kind == PriorityClassKind::PriorityClass);
        let done = workload.status.reclaimable_pods.iter().find(|pods| pods.name == *name).map_or(0, |pods| pods.count);
        let promised = GangPodSet {
            name: name.into(),
            requirements: Arc::new(requirements),
            priority: workload.spec.priority.filter(|_| of_pods).unwrap_or(0),
            remaining: count.saturating_sub(done).try_into().unwrap_or(0),
            domains,
            group: request.as_ref().and_then(|request| request.pod_set_group_name.as_deref()).map(Name::new),
            spread_group: None,
        };
        let flavors = assignment.flavors.values().map(Name::new).collect();
        Some(Self { reserved: promised, flavors, ranking: RankLabels::of(request.as_deref(), *count), sample: None })
    }
}

impl PlacementCore {
    pub(super) fn pre_filter(&self, pod: &PodInfo) -> Result<PreFilterState<'_>, PlacementReason> {
        let (flavors, member) = (self.admitted.flavor_constraints(pod)?, self.membership(pod)?);
        Ok(PreFilterState { flavors, topology: &self.gangs.topology, member, requirements: OnceCell::new() })
    }

    /// By its owners. Only where those cannot be traced does the pod's own word count, and then only for room that
    /// its namespace was promised anyway.
    pub(super) fn membership(&self, pod: &PodInfo) -> Result<Option<(&NamespacedName, &Name)>, PlacementReason> {
        if self.gangs.workloads.is_empty() {
            return Ok(None);
        }
        let named = pod.gang().and_then(|key| self.gangs.workloads.get_key_value(&key));
        let (gang, set) = match self.admitted.workload_of(pod) {
            Some((uid, set)) => {
                (self.gangs.keys.get(uid).and_then(|key| self.gangs.workloads.get_key_value(key)), Some(set))
            }
            None => (named.filter(|(_, record)| !record.traceable), pod.pod_set.as_ref()),
        };
        if let Some((claimed, _)) = named.filter(|(key, _)| pod.pod_set.is_some() && gang.is_none_or(|it| it.0 != *key))
        {
            return Err(PlacementReason::NotOfGang { workload: claimed.name.clone() });
        }
        Ok(gang.and_then(|(key, record)| {
            Some((key, record.sets.iter().map(|it| &it.reserved.name).find(|name| Some(*name) == set)?))
        }))
    }

    /// Brings the fleet up to date with the nodes and the Workloads.
    pub(super) fn refresh_gangs(&mut self, now: MonotonicTime) {
        if self.gangs.stale_nodes.is_none()
            && self.gangs.stale_workloads.is_empty()
            && self.gangs.unsent_nodes.is_none()
        {
            return;
        }
        let stale = self.gangs.stale_nodes.replace(BTreeSet::new());
        for name in stale.unwrap_or_else(|| self.node_indexes.keys().cloned().collect()) {
            let has_no_seat = |pod: &PodInfo| pod.gang().is_none_or(|gang| !self.gangs.workloads.contains_key(&gang));
            let snapshot = self.node(&name).and_then(|node| node.snapshot(self.context(now, None), has_no_seat));
            self.gangs.topology.set_node(&name, snapshot.map(Arc::new));
            self.gangs.unsent_nodes.iter_mut().for_each(|names| _ = names.insert(name.clone()));
        }
        for key in std::mem::take(&mut self.gangs.stale_workloads) {
            self.take_samples(&key);
            let gang = self.gangs.workloads.get(&key).and_then(|record| self.gangs.gang_of(record));
            self.gangs.topology.set_gang(&key, gang, None);
        }
        for node in self.gangs.topology.reserve_on_nodes().nodes {
            self.changed_nodes.extend(self.node_indexes.get(&node).copied());
        }
    }

    fn take_samples(&mut self, key: &NamespacedName) {
        let pods = self.gangs.unbound.get(key).into_iter().flat_map(BTreeMap::values);
        let members = pods.filter_map(|pod| Some((self.membership(pod).ok()??.1.clone(), pod.clone())));
        let samples: BTreeMap<_, _> = members.collect();
        for set in self.gangs.workloads.get_mut(key).into_iter().flat_map(|record| &mut record.sets) {
            set.sample = set.sample.take().or_else(|| samples.get(&set.reserved.name).cloned());
        }
    }

    /// No event tells that an agent has fallen silent.
    pub(super) fn check_heartbeats(&mut self, now: MonotonicTime) {
        let is_trusted = |node: &&NodeInfo| {
            self.gangs.topology.node_snapshot(&node.name).is_some_and(|snapshot| !snapshot.has_unreliable_report())
        };
        let watched =
            self.nodes.iter().take_while(|_| self.gangs.stale_nodes.is_some()).filter(|it| it.reported.is_some());
        let silent =
            watched.filter(|node| node.heartbeat_timeout(self.context(now, None)).is_some()).filter(is_trusted);
        silent.map(|node| node.name.clone()).collect::<Vec<_>>().iter().for_each(|name| self.gangs.node_changed(name));
    }

    /// For the queues, which keep a fleet of their own. The first survey has every node.
    pub fn take_node_delta(&mut self, now: MonotonicTime) -> NodeDelta {
        let is_first = self.gangs.unsent_nodes.is_none();
        self.gangs.unsent_nodes.get_or_insert_default();
        self.refresh_gangs(now);
        let changed = self.gangs.unsent_nodes.replace(BTreeSet::new()).filter(|_| !is_first);
        let names = changed.unwrap_or_else(|| self.node_indexes.keys().cloned().collect());
        let gangs = &mut self.gangs;
        let awaited = || gangs.unbound.keys().filter(|key| gangs.workloads.contains_key(key)).cloned().collect();
        let awaited = (is_first || gangs.awaited_changed).then(awaited);
        gangs.awaited_changed = false;
        NodeDelta {
            nodes: names.into_iter().map(|name| (name.clone(), gangs.topology.node_snapshot(&name).cloned())).collect(),
            awaited,
        }
    }
}

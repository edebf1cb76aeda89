//! The room that admitted gangs have been promised: their pods stay in it, and other pods stay out.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

use super::Ledger;
use super::ungating::{Gating, Ranking};
use crate::api::kueue::{PodSet, PodSetAssignment, PriorityClassKind, ResourceFlavor, Workload};
use crate::api::meta;
use crate::api::pod::NUMA_ANNOTATION;
use crate::model::pod::PodFacts;
use crate::model::reason::PlacementReason;
use crate::model::selector::Labels;
use crate::model::taint::Toleration;
use crate::model::{Name, ObjectId, Reason};
use crate::placement::claims::Entitlement;
use crate::placement::fit::{Context, Pinning};
use crate::placement::node::Node;
use crate::placement::topology::{Fleet, Gang, GangKey, GangSet, Path, Probe, Site};
use crate::placement::{Moment, Pod};

#[derive(Default)]
pub(super) struct Gangs {
    pub fleet: Fleet,
    pub records: BTreeMap<GangKey, Record>,
    /// By the Workload's UID.
    keys: HashMap<Name, GangKey>,
    flavors: HashMap<Name, (Labels, Vec<Toleration>)>,
    /// Pods that name a Workload and have no node, by UID.
    pub unbound: BTreeMap<GangKey, BTreeMap<Name, Arc<Pod>>>,
    pub gating: Gating,
    stale_records: BTreeSet<GangKey>,
    /// `None` until there is a gang or a survey, so that a cluster without topologies pays nothing.
    stale_sites: Option<BTreeSet<Name>>,
    /// `None` until the first survey.
    unsurveyed: Option<BTreeSet<Name>>,
    awaited_changed: bool,
}

/// A Workload that has a topology assignment.
pub(super) struct Record {
    uid: Name,
    pub admitted: bool,
    /// Whether its owners are of kinds whose pods we can always trace back to them.
    traceable: bool,
    pub sets: Vec<RecordedSet>,
}

pub(super) struct RecordedSet {
    /// As the template has it.
    pub promised: GangSet,
    flavors: BTreeSet<Name>,
    pub ranking: Ranking,
    /// One of its real pods, which has been through defaults and webhooks.
    sample: Option<Arc<Pod>>,
}

/// What has changed on the nodes since the last survey.
#[derive(Default)]
pub struct Survey {
    /// `None` for a node that is gone.
    pub sites: Vec<(Name, Option<Arc<Site>>)>,
    /// If it has changed: the gangs that have a pod without a node.
    pub awaited: Option<BTreeSet<GangKey>>,
}

/// What a pod has a right to, on any node.
pub(super) struct Standing<'a> {
    pub entitlement: Entitlement<'a>,
    fleet: &'a Fleet,
    member: Option<(&'a GangKey, &'a Name)>,
    probe: OnceCell<Probe>,
}

impl Standing<'_> {
    pub fn member(&self) -> Option<(&GangKey, &Name)> {
        self.member
    }

    /// Equal for pods that get the same answer from a node, unless [`Self::turns_on_gangs`].
    pub fn kind(&self, pod: &Pod) -> u64 {
        foldhash::quality::FixedState::default().hash_one((pod.kind(), &self.entitlement))
    }

    pub fn turns_on_gangs(&self, node: &Node) -> bool {
        self.fleet.has_gangs() && (self.member.is_some() || self.fleet.has_seats(&node.name))
    }

    pub fn judge(&self, node: &Node, pod: &Pod, context: Context<'_>) -> Result<Option<Pinning>, Reason> {
        // A pod that the gate has allowed here counts among the node's own.
        let is_new = self.fleet.has_gangs() && node.seat(pod.uid()).is_none();
        if let Some(member) = self.member.filter(|member| is_new && !self.fleet.is_home(&node.name, *member)) {
            return Err(PlacementReason::OutsideDomain { workload: member.0.name.clone() }.into());
        }
        let pinning = self.entitlement.judge(node, pod, context)?;
        let probe = || self.probe.get_or_init(|| Probe::of(pod));
        if is_new
            && (self.member.is_some() || !node.nominees.contains_key(pod.uid()))
            && self.fleet.has_seats(&node.name)
            && !self.fleet.keeps_promises(&node.name, probe(), pod.priority, self.member)
        {
            return Err(PlacementReason::RoomPromised.into());
        }
        Ok(pinning)
    }
}

impl Gangs {
    pub fn set_workload(&mut self, workload: &Workload) {
        let ObjectId { namespace, name, uid } = ObjectId::of(&workload.metadata);
        let holds = workload.has_reservation() && !workload.is_evicted() && !workload.is_finished();
        let assignments = workload.status.admission.iter().filter(|_| holds).flat_map(|it| &it.pod_set_assignments);
        let mut sets: Vec<_> = assignments.filter_map(|assignment| RecordedSet::of(workload, assignment)).collect();
        if sets.is_empty() {
            return self.remove_workload(&uid);
        }
        let key = GangKey { namespace, name };
        let before = self.records.remove(&key).filter(|record| record.uid == uid).map(|record| record.sets);
        for (set, old) in sets.iter_mut().zip(before.into_iter().flatten()) {
            set.sample = old.sample;
        }
        let owners = workload.metadata.owner_references.as_deref().unwrap_or_default();
        let traceable = !owners.is_empty() && owners.iter().all(|owner| ["Job", "Pod"].contains(&owner.kind.as_str()));
        self.records
            .insert(key.clone(), Record { uid: uid.clone(), admitted: workload.is_admitted(), traceable, sets });
        self.keys.insert(uid, key.clone());
        self.stale_records.insert(key);
        self.awaited_changed = true;
    }

    pub fn remove_workload(&mut self, uid: &Name) {
        if let Some(key) = self.keys.remove(uid) {
            self.records.remove(&key);
            self.stale_records.insert(key);
        }
    }

    pub fn set_flavor(&mut self, name: &Name, flavor: Option<&ResourceFlavor>) {
        let Some(ResourceFlavor { spec, .. }) = flavor else { return drop(self.flavors.remove(name)) };
        let tolerations = spec.tolerations.iter().map(Toleration::from).collect();
        self.flavors.insert(name.clone(), (spec.node_labels.iter().collect(), tolerations));
        self.stale_records.extend(self.records.keys().cloned());
    }

    pub fn set_unbound(&mut self, pod: &Pod, waiting: Option<&Arc<Pod>>) {
        let Some(key) = pod.gang() else { return };
        let pods = self.unbound.entry(key.clone()).or_default();
        match waiting.filter(|pod| !pod.deleting) {
            Some(pod) => drop(pods.insert(pod.uid().clone(), pod.clone())),
            None => drop(pods.remove(pod.uid())),
        }
        if pods.is_empty() {
            self.unbound.remove(&key);
        }
        let Some(record) = self.records.get(&key) else { return };
        self.awaited_changed = true;
        if record.sets.iter().any(|set| set.sample.is_none()) {
            self.stale_records.insert(key);
        }
    }

    pub fn node_changed(&mut self, name: &Name) {
        self.stale_sites.iter_mut().for_each(|stale| _ = stale.insert(name.clone()));
    }

    fn gang_of(&self, record: &Record) -> Option<Gang> {
        let sets = record.sets.iter().map(|RecordedSet { promised, flavors, sample, .. }| {
            let mut probe = sample.as_deref().map_or_else(|| Probe::clone(&promised.probe), Probe::of);
            // A pod that has been given its domain selects only that one.
            probe.facts.node_requirement = promised.probe.facts.node_requirement.clone();
            for (labels, tolerations) in flavors.iter().filter_map(|flavor| self.flavors.get(flavor)) {
                probe.facts.node_requirement.also_select(labels);
                probe.facts.tolerations.extend_from_slice(tolerations);
            }
            let priority = sample.as_ref().map_or(promised.priority, |pod| pod.priority);
            GangSet { probe: Arc::new(probe), priority, ..promised.clone() }
        });
        Gang::new(sets.collect())
    }
}

impl RecordedSet {
    fn of(workload: &Workload, assignment: &PodSetAssignment) -> Option<Self> {
        let domains = Path::all_of(assignment.topology_assignment.as_ref()?);
        let PodSet { name, template, count, topology_request: request, .. } =
            workload.spec.pod_sets.iter().find(|set| set.name == assignment.name)?;
        let template = template.view().ok()?;
        let probe = Probe {
            facts: PodFacts::parse(&template.spec, None).ok()?,
            wants_one_numa_node: meta::annotation(&template.metadata, NUMA_ANNOTATION) == Some("single"),
        };
        let of_pods =
            workload.spec.priority_class_ref.as_ref().is_some_and(|it| it.kind == PriorityClassKind::PriorityClass);
        let done = workload.status.reclaimable_pods.iter().find(|pods| pods.name == *name).map_or(0, |pods| pods.count);
        let promised = GangSet {
            name: name.into(),
            probe: Arc::new(probe),
            priority: workload.spec.priority.filter(|_| of_pods).unwrap_or(0),
            wanted: count.saturating_sub(done).try_into().unwrap_or(0),
            domains,
            group: request.as_ref().and_then(|request| request.pod_set_group_name.as_deref()).map(Name::new),
            spread_group: None,
        };
        let flavors = assignment.flavors.values().map(Name::new).collect();
        Some(Self { promised, flavors, ranking: Ranking::of(request.as_deref(), *count), sample: None })
    }
}

impl Ledger {
    pub(super) fn standing(&self, pod: &Pod) -> Result<Standing<'_>, PlacementReason> {
        let (entitlement, member) = (self.claims.entitlement(pod)?, self.membership(pod)?);
        Ok(Standing { entitlement, fleet: &self.gangs.fleet, member, probe: OnceCell::new() })
    }

    /// By its owners. Only where those cannot be traced does the pod's own word count, and then only for room that
    /// its namespace was promised anyway.
    pub(super) fn membership(&self, pod: &Pod) -> Result<Option<(&GangKey, &Name)>, PlacementReason> {
        if self.gangs.records.is_empty() {
            return Ok(None);
        }
        let named = pod.gang().and_then(|key| self.gangs.records.get_key_value(&key));
        let (gang, set) = match self.claims.workload_of(pod) {
            Some((uid, set)) => {
                (self.gangs.keys.get(uid).and_then(|key| self.gangs.records.get_key_value(key)), Some(set))
            }
            None => (named.filter(|(_, record)| !record.traceable), pod.pod_set.as_ref()),
        };
        if let Some((claimed, _)) = named.filter(|(key, _)| pod.pod_set.is_some() && gang.is_none_or(|it| it.0 != *key))
        {
            return Err(PlacementReason::NotOfGang { workload: claimed.name.clone() });
        }
        Ok(gang.and_then(|(key, record)| {
            Some((key, record.sets.iter().map(|it| &it.promised.name).find(|name| Some(*name) == set)?))
        }))
    }

    /// Brings the fleet up to date with the nodes and the Workloads.
    pub(super) fn refresh_gangs(&mut self, now: Moment) {
        if self.gangs.stale_sites.is_none() && self.gangs.stale_records.is_empty() && self.gangs.unsurveyed.is_none() {
            return;
        }
        let stale = self.gangs.stale_sites.replace(BTreeSet::new());
        for name in stale.unwrap_or_else(|| self.slots.keys().cloned().collect()) {
            let has_no_seat = |pod: &Pod| pod.gang().is_none_or(|gang| !self.gangs.records.contains_key(&gang));
            let site = self.node(&name).and_then(|node| node.site(self.context(now, None), has_no_seat));
            self.gangs.fleet.set_site(&name, site.map(Arc::new));
            self.gangs.unsurveyed.iter_mut().for_each(|names| _ = names.insert(name.clone()));
        }
        for key in std::mem::take(&mut self.gangs.stale_records) {
            self.take_samples(&key);
            let gang = self.gangs.records.get(&key).and_then(|record| self.gangs.gang_of(record));
            self.gangs.fleet.promise(&key, gang, None);
        }
        for node in self.gangs.fleet.settle().nodes {
            self.changed_nodes.extend(self.slots.get(&node).copied());
        }
    }

    fn take_samples(&mut self, key: &GangKey) {
        let pods = self.gangs.unbound.get(key).into_iter().flat_map(BTreeMap::values);
        let members = pods.filter_map(|pod| Some((self.membership(pod).ok()??.1.clone(), pod.clone())));
        let samples: BTreeMap<_, _> = members.collect();
        for set in self.gangs.records.get_mut(key).into_iter().flat_map(|record| &mut record.sets) {
            set.sample = set.sample.take().or_else(|| samples.get(&set.promised.name).cloned());
        }
    }

    /// No event tells that an agent has fallen silent.
    pub(super) fn notice_silences(&mut self, now: Moment) {
        let is_trusted = |node: &&Node| self.gangs.fleet.site(&node.name).is_some_and(|site| !site.is_doubtful());
        let watched =
            self.nodes.iter().take_while(|_| self.gangs.stale_sites.is_some()).filter(|it| it.reported.is_some());
        let silent = watched.filter(|node| node.silence(self.context(now, None)).is_some()).filter(is_trusted);
        silent.map(|node| node.name.clone()).collect::<Vec<_>>().iter().for_each(|name| self.gangs.node_changed(name));
    }

    /// For the queues, which keep a fleet of their own. The first survey has every node.
    pub fn survey(&mut self, now: Moment) -> Survey {
        let is_first = self.gangs.unsurveyed.is_none();
        self.gangs.unsurveyed.get_or_insert_default();
        self.refresh_gangs(now);
        let changed = self.gangs.unsurveyed.replace(BTreeSet::new()).filter(|_| !is_first);
        let names = changed.unwrap_or_else(|| self.slots.keys().cloned().collect());
        let gangs = &mut self.gangs;
        let awaited = || gangs.unbound.keys().filter(|key| gangs.records.contains_key(key)).cloned().collect();
        let awaited = (is_first || gangs.awaited_changed).then(awaited);
        gangs.awaited_changed = false;
        Survey {
            sites: names.into_iter().map(|name| (name.clone(), gangs.fleet.site(&name).cloned())).collect(),
            awaited,
        }
    }
}

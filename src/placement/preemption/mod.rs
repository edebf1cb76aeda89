//! Pod preemption that knows about NUMA: for pods that only berth refuses, and as a check on the scheduler's own.

mod victims;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use self::victims::{DisruptionBudgets, VictimPods, VictimSearch};
use super::cluster_state::ClusterState;
use super::filter::PodFilter;
use super::node_cache::{NodeCache, NodeIndex, Occupancy};
use super::node_info::NodeInfo;
use super::node_snapshot::capacity_after_termination;
use super::time_slice::TimeSlice;
use super::unschedulable::UnschedulablePods;
use super::{MonotonicTime, PlacementAction};
use crate::kubelet::check_node;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::model::{Name, NamespacedName, Resolvability, Uid};
use crate::topology::{FreeCapacity, PodRequirements};

/// Time for the scheduler to preempt on nodes that it refused itself, and for a burst of changes to pass.
pub(super) const PREEMPTION_DELAY: Duration = Duration::from_secs(1);
/// How long a nomination lasts after the last sign of progress.
const NOMINATION_LIFETIME: Duration = Duration::from_secs(30);
/// These bound one search.
const MAX_TRIES: u32 = 2048;
const MAX_NODES: usize = 100;

#[derive(Clone, Default)]
pub(super) struct PodPreemptor {
    budgets: DisruptionBudgets,
    /// berth's own, by preemptor. The scheduler drops a nomination on a node that berth refuses, so none is on the pod.
    nominations: BTreeMap<Uid, Nomination>,
    search: Option<NodeSearch>,
}

/// The search for the node with one pod's cheapest victims, which may take several slices.
#[derive(Clone)]
struct NodeSearch {
    pod: Uid,
    nodes: std::vec::IntoIter<NodeIndex>,
    tries: u32,
    /// With the generation that the node had then.
    best: Option<(NodeIndex, u32, VictimPods)>,
}

#[derive(Clone)]
struct Nomination {
    node: NodeIndex,
    victims: Vec<Uid>,
    until: MonotonicTime,
}

impl PodPreemptor {
    pub fn set_budget(&mut self, name: NamespacedName, budget: Option<(Selector, i32)>, pods: &mut UnschedulablePods) {
        let old = self.budgets.remove(&name);
        if old.is_some_and(|(_, old)| budget.as_ref().is_none_or(|(_, allowed)| *allowed > old)) {
            pods.retry_all_preemptions();
        }
        self.budgets.extend(budget.map(|budget| (name, budget)));
    }

    pub fn is_unfinished(&self) -> bool {
        self.search.is_some()
    }

    /// Looks for victims for the first unschedulable pod that is due, and nominates it to their node.
    pub fn preempt(
        &mut self,
        cluster: &mut ClusterState,
        unschedulable: &mut UnschedulablePods,
        now: MonotonicTime,
        slice: TimeSlice,
    ) -> Option<PlacementAction> {
        let mut search = self.search.take().or_else(|| self.start_search(cluster, unschedulable, now))?;
        let still_waits = |pod: &&Arc<PodInfo>| !pod.deleting && unschedulable.candidates(pod).is_some();
        let pod = cluster.pods.get(&search.pod).filter(still_waits)?.clone();
        self.evaluator(cluster, &pod, now)?.advance(&mut search, &slice);
        if search.nodes.len() > 0 {
            self.search = Some(search);
            return None;
        }
        let found = self.evaluator(cluster, &pod, now)?.conclude(search);
        let Some((node, VictimPods(victims))) = found.filter(|(_, victims)| !victims.0.is_empty()) else {
            if cluster.nodes.indexes().len() > MAX_NODES {
                // The next search takes other nodes.
                unschedulable.preempt_later(&pod, now);
            }
            return None;
        };
        let uids = victims.iter().map(|victim| victim.uid().clone()).collect();
        let until = now + NOMINATION_LIFETIME;
        self.nominations.insert(pod.uid().clone(), Nomination { node, victims: uids, until });
        cluster.nodes.nominate(node, &pod);
        let victims = victims.iter().map(|victim| victim.id.clone()).collect();
        Some(PlacementAction::Evict { victims, preemptor: pod.id.clone(), node: cluster.nodes[node].name.clone() })
    }

    fn start_search(
        &self,
        cluster: &ClusterState,
        unschedulable: &mut UnschedulablePods,
        now: MonotonicTime,
    ) -> Option<NodeSearch> {
        let lowest = LazyCell::new(|| cluster.nodes.occupancy().iter().filter_map(|node| node.lowest_priority).min());
        let can_preempt = |pod: &&Arc<PodInfo>| {
            let outranks_any = lowest.is_some_and(|lowest| lowest < pod.priority);
            pod.may_preempt && !pod.deleting && outranks_any && !self.nominations.contains_key(pod.uid())
        };
        let pod = unschedulable.pop_due_preemptors(now).filter_map(|uid| cluster.pods.get(uid)).find(can_preempt)?;
        let nodes = nodes_to_search(cluster, pod, unschedulable.candidates(pod)?, now).into_iter();
        Some(NodeSearch { pod: pod.uid().clone(), nodes, tries: MAX_TRIES, best: None })
    }

    fn evaluator<'a>(
        &'a self,
        cluster: &'a ClusterState,
        pod: &'a PodInfo,
        now: MonotonicTime,
    ) -> Option<Evaluator<'a>> {
        let filter = PodFilter::pre_filter(cluster, pod, cluster.context(now, None)).ok()?;
        Some(Evaluator { preemptor: self, cluster, filter })
    }

    pub fn review_victims(
        &self,
        cluster: &ClusterState,
        pod: &PodInfo,
        proposals: &[(Name, Vec<Uid>)],
        now: MonotonicTime,
    ) -> Vec<Option<Vec<Uid>>> {
        let evaluator = self.evaluator(cluster, pod, now).filter(|_| !self.nominations.contains_key(pod.uid()));
        let mut tries = MAX_TRIES;
        proposals.iter().map(|(node, proposed)| evaluator.as_ref()?.review(node, proposed, &mut tries)).collect()
    }

    /// The node that the pod is nominated to, and the number of its victims.
    pub fn nomination_of(&self, uid: &Uid) -> Option<(NodeIndex, usize)> {
        self.nominations.get(uid).map(|nomination| (nomination.node, nomination.victims.len()))
    }

    /// Gives the nominated node the pod's new version.
    pub fn renew_nomination(&self, nodes: &mut NodeCache, pod: &Arc<PodInfo>) {
        if let Some(nomination) = self.nominations.get(pod.uid()) {
            nodes.nominate(nomination.node, pod);
        }
    }

    pub fn end_nomination(&mut self, nodes: &mut NodeCache, uid: &Uid) {
        if let Some(nomination) = self.nominations.remove(uid) {
            nodes.remove_nomination(nomination.node, uid);
        }
    }

    pub fn expire_nominations(&mut self, nodes: &mut NodeCache, now: MonotonicTime) {
        self.nominations.retain(|uid, Nomination { node, victims, until }| {
            if victims.iter().any(|victim| nodes[*node].assigned_pod(victim).is_some_and(|own| own.pod.deleting)) {
                *until = now + NOMINATION_LIFETIME;
            } else if *until <= now {
                nodes.remove_nomination(*node, uid);
            }
            *until > now
        });
    }
}

fn nodes_to_search(
    cluster: &ClusterState,
    pod: &PodInfo,
    candidates: &FixedBitSet,
    now: MonotonicTime,
) -> Vec<NodeIndex> {
    let nominated = pod.nominated_node.as_ref().and_then(|name| cluster.nodes.get(name));
    let has_victims =
        nominated.is_some_and(|node| node.pods().any(|other| other.deleting && other.priority < pod.priority));
    if has_victims || now < cluster.takeover_ends {
        return Vec::new();
    }
    let (mut busy, mut others) = (Vec::new(), Vec::new());
    for index in candidates.ones().map(NodeIndex) {
        let Occupancy { lowest_priority, is_busy } = cluster.nodes.occupancy()[index.0];
        // A node that is only busy may need no victim at all.
        if is_busy {
            busy.push(index);
        } else if lowest_priority.is_some_and(|lowest| lowest < pod.priority) {
            others.push(index);
        }
    }
    if others.len() > MAX_NODES {
        let start = now.as_secs() as usize * MAX_NODES % others.len();
        others.rotate_left(start);
    }
    busy.into_iter().chain(others).take(MAX_NODES).collect()
}

/// The search for one pod's victims. It changes nothing.
struct Evaluator<'a> {
    preemptor: &'a PodPreemptor,
    cluster: &'a ClusterState,
    filter: PodFilter<'a>,
}

impl Evaluator<'_> {
    fn advance(&self, search: &mut NodeSearch, slice: &TimeSlice) {
        for index in search.nodes.by_ref() {
            let node = &self.cluster.nodes[index];
            if let Some(victims) = self.victims_on(node, &[], &mut search.tries)
                && search.best.as_ref().is_none_or(|(.., best)| victims.cost() < best.cost())
            {
                search.best = Some((index, node.generation, victims));
            }
            if slice.is_over() {
                return;
            }
        }
    }

    /// Chooses the victims again if their node has changed since.
    fn conclude(&self, mut search: NodeSearch) -> Option<(NodeIndex, VictimPods)> {
        let (index, generation, victims) = search.best?;
        let node = &self.cluster.nodes[index];
        Some((
            index,
            if node.generation == generation { victims } else { self.victims_on(node, &[], &mut search.tries)? },
        ))
    }

    /// The pods that have to go besides `certain`.
    fn victims_on(&self, node: &NodeInfo, certain: &[Arc<PodInfo>], tries: &mut u32) -> Option<VictimPods> {
        let Self { preemptor, cluster, filter } = self;
        if filter.check(node).is_err_and(|reason| reason.resolvability() == Resolvability::Never)
            || filter.check_maintenance(node).is_err()
        {
            return None;
        }
        let pod = filter.pod;
        // The search knows nothing of devices that the pod has already, and could free CPUs far from them.
        if pod.wants_one_numa_node && !cluster.dra().allocated_claims(pod).is_empty() {
            return None;
        }
        let facts = node.facts()?;
        let gangs = cluster.gangs.tas_cache();
        let mut evicted: Vec<&Uid> = certain.iter().map(|victim| victim.uid()).collect();
        evicted.extend(preemptor.nominations.values().flat_map(|nomination| &nomination.victims));
        let (already_evicted, mut candidates): (Vec<_>, Vec<_>) =
            node.pods().filter(|other| !other.deleting).cloned().partition(|other| evicted.contains(&other.uid()));
        candidates
            .retain(|other| other.priority < pod.priority && other.node.is_some() && !cluster.settings.exempts(other));
        let mut capacity = capacity_after_termination(node, &cluster.settings, filter.context.now);
        for victim in &already_evicted {
            capacity.remove_pod(victim);
        }
        for replaced in node.pods().filter(|other| gangs.has_successor(other)) {
            capacity.add_pod(&PodRequirements::of(replaced));
        }
        // For a pod whose DRA devices have to lie beside its CPUs, CPUs elsewhere are no help.
        let devices = pod.wants_one_numa_node.then(|| cluster.dra().unallocated_requests(pod).ok()?).flatten();
        let more_can_hurt = devices.is_some();
        let requirements = PodRequirements { devices, ..PodRequirements::of(pod) };
        let nominated: Vec<_> = node.nominated_ahead(pod, None).map(PodRequirements::of).collect();
        let fits = |mut capacity: FreeCapacity| {
            for other in &nominated {
                capacity.add_pod(other);
            }
            capacity.add_up_to(facts, &requirements, 1) == 1
                && gangs.reservations_survive(&node.name, capacity, pod.priority, filter.member)
        };
        VictimSearch { capacity, already_evicted, fits: &fits, more_can_hurt, budgets: &preemptor.budgets, tries }
            .run(candidates)
    }

    /// Keeps, corrects or rejects the victims that the scheduler proposes on one node.
    fn review(&self, node: &Name, proposed: &[Uid], tries: &mut u32) -> Option<Vec<Uid>> {
        let Self { cluster, filter, .. } = self;
        let has_a_say =
            filter.pod.pinnable || filter.member.is_some() || cluster.gangs.tas_cache().has_reserved_pods(node);
        let Some(node) = cluster.nodes.get(node).filter(|_| has_a_say) else { return Some(proposed.to_vec()) };
        let theirs: Vec<_> = proposed.iter().filter_map(|uid| Some(node.assigned_pod(uid)?.pod.clone())).collect();
        if self.victims_on(node, &theirs, &mut 0).is_some_and(|more| more.0.is_empty()) {
            return Some(proposed.to_vec());
        }
        // A victim that the node's totals do not explain is in the way for a reason that only the scheduler knows.
        let is_unexplained = |victim: &PodInfo| {
            let mut usage = node.usage.clone();
            for other in theirs.iter().filter(|other| other.uid() != victim.uid()) {
                usage.remove(&other.facts);
            }
            node.facts().is_some_and(|facts| check_node(facts, &usage, &filter.pod.facts).is_ok())
        };
        let mut victims: Vec<_> = theirs.iter().filter(|pod| pod.deleting || is_unexplained(pod)).cloned().collect();
        victims.extend(self.victims_on(node, &victims, tries)?.0);
        victims.sort_by_key(|victim| victim.sort_key());
        (!victims.is_empty()).then(|| victims.iter().map(|victim| victim.uid().clone()).collect())
    }
}

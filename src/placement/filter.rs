//! Whether a node takes a pod: the one list of checks behind the extender, the binding webhook and the tools.
//!
//! As with kube-scheduler's PreFilter and Filter, [`PodFilter::pre_filter`] runs the checks that hold on every node, and
//! [`PodFilter::check`] the rest. The first check that fails gives the reason.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::sync::Arc;

use smallvec::SmallVec;

use super::alignment::PodClaims;
use super::cluster_state::ClusterState;
use super::gangs::GangMember;
use super::node_cache::{NodeCache, NodeIndex};
use super::node_info::{Expectation, NodeInfo};
use super::numa_fit::NumaFit;
use super::{MonotonicTime, PlacementSettings};
use crate::dra::{ClaimInfo, DeviceNuma, DraCache};
use crate::kubelet::{NumaAssignment, check_node};
use crate::model::booking::ClosedNodes;
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::selector::Labels;
use crate::model::{Name, Reason};
use crate::topology::{PodRequirements, TasCache};

#[derive(Clone, Copy)]
pub(super) struct FilterContext<'a> {
    pub settings: &'a PlacementSettings,
    pub dra: &'a DraCache,
    pub now: MonotonicTime,
    pub takeover_ends: MonotonicTime,
    /// Counts the node's expected pods whose `Expectation` is at least this. `None` counts none, for a Binding.
    pub min_expectation: Option<Expectation>,
}

pub(super) struct PodFilter<'a> {
    pub pod: &'a PodInfo,
    pub context: FilterContext<'a>,
    pub member: Option<GangMember<'a>>,
    /// Whether the pod is assumed or bound on any node.
    is_assigned: bool,
    /// A report is trusted if its agent has vouched for it since then.
    oldest_heartbeat: MonotonicTime,
    /// The node labels of each of the pod's flavors.
    flavors: SmallVec<[(&'a Name, &'a Labels); 2]>,
    closed: ClosedNodes,
    /// `None` if there is no gang to heed.
    gangs: Option<&'a TasCache>,
    claims: Result<Option<PodClaims>, PlacementReason>,
    /// With the allocated claims that they leave out.
    requirements: OnceCell<(PodRequirements, Vec<Arc<ClaimInfo>>)>,
}

impl<'a> PodFilter<'a> {
    pub fn pre_filter(
        cluster: &'a ClusterState,
        pod: &'a PodInfo,
        context: FilterContext<'a>,
    ) -> Result<Self, PlacementReason> {
        if let Some(reason) = &pod.unplaceable {
            return Err((**reason).clone());
        }
        let mut filter = Self::without_workload(cluster, pod, context);
        // 1. Quota: the pod's Workload is admitted, and for one more pod.
        for name in cluster.admitted.check_quota(pod)? {
            // 2. Flavor taints.
            let flavor =
                cluster.flavors.get(name).ok_or_else(|| PlacementReason::FlavorMissing { flavor: name.clone() })?;
            if let Some(taint) = flavor.untolerated_taint(&pod.facts.tolerations) {
                return Err(PlacementReason::FlavorTaint { flavor: name.clone(), taint: taint.clone() });
            }
            filter.flavors.push((name, &flavor.labels));
        }
        // 3. The pod belongs to the gang that it names, and berth can tell where its DRA devices may lie.
        filter.claims.as_ref().map_err(PlacementReason::clone)?;
        filter.member = cluster.gangs.membership(&cluster.admitted, pod)?;
        let workload = || cluster.admitted.workload_key(pod).or_else(|| Some(filter.member?.0.clone()));
        filter.closed = cluster.maintenance.closed_to(context.now, workload);
        Ok(filter)
    }

    /// The checks on one node, in order. The NUMA assignment is `None` if the kubelet would pin nothing of the pod.
    ///
    /// What a check reads of a node at rest must also go into its [class](super::node_class).
    pub fn check(&self, node: &NodeInfo) -> Result<Option<NumaAssignment>, Reason> {
        let own = if self.is_assigned { node.assigned_pod(self.pod.uid()) } else { None };
        // A pod that is assumed on the node is past the gang checks, and counts among the node's own pods.
        let gangs = self.gangs.filter(|_| own.is_none());
        // 4. The node lies in a topology domain that was assigned to the pod's gang.
        self.check_domain(node, gangs)?;
        // 5. The node has the labels of the pod's flavors, and no maintenance before the pod's job ends.
        self.check_flavor_labels(node)?;
        self.check_maintenance(node)?;
        // 6. The node's totals, and the kubelet's other predicates.
        self.check_totals(node, own.map(|assigned| &*assigned.pod))?;
        // 7. The kubelet's NUMA admission, and the DRA devices beside what it pins.
        let numa = self.numa_fit(node).check()?;
        // 8. Every gang keeps the capacity that is reserved for it.
        self.check_gang_reservations(node, gangs)?;
        Ok(numa)
    }

    /// Whether the pod's flavors or its time limit keep it off nodes with certain labels.
    pub fn is_limited_by_workload(&self) -> bool {
        !self.closed.is_empty() || self.flavors.iter().any(|(_, labels)| labels.iter().next().is_some())
    }

    /// Treats the pod as one of no Workload: it has no flavors, and stays out of every gang's reservation.
    pub fn without_workload(cluster: &'a ClusterState, pod: &'a PodInfo, context: FilterContext<'a>) -> Self {
        let gangs = Some(cluster.gangs.tas_cache()).filter(|cache| cache.has_gangs());
        let is_assigned = cluster.pods.is_assigned(pod.uid());
        Self {
            pod,
            context,
            member: None,
            is_assigned,
            oldest_heartbeat: match context.now >= context.takeover_ends {
                true => context.settings.oldest_heartbeat(context.now),
                false => MonotonicTime::MAX,
            },
            flavors: SmallVec::new(),
            closed: ClosedNodes::default(),
            gangs,
            claims: PodClaims::of(context.dra, pod),
            requirements: OnceCell::new(),
        }
    }

    /// Checks only what the kubelet decides: totals and NUMA.
    pub fn kubelet_only(cluster: &'a ClusterState, pod: &'a PodInfo, context: FilterContext<'a>) -> Self {
        Self { gangs: None, ..Self::without_workload(cluster, pod, context) }
    }

    pub fn numa_fit<'b>(&'b self, node: &'b NodeInfo) -> NumaFit<'b> {
        NumaFit { node, pod: self.pod, context: self.context, claims: self.claims(), anchors: &[] }
    }

    /// For a pod whose DRA devices have to lie on one NUMA node, or had better.
    pub fn claims(&self) -> Option<&PodClaims> {
        self.claims.as_ref().ok()?.as_ref()
    }

    /// Equal for pods that get the same result from a node that has a [`Self::cacheable_generation`].
    pub fn equivalence_hash(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one((
            self.pod.equivalence_hash(),
            self.claims().map(|claims| claims.hash),
            &self.flavors,
            &self.closed,
        ))
    }

    /// The node's generation, if that and the pod's equivalence hash alone decide the result.
    pub fn cacheable_generation(&self, nodes: &NodeCache, index: NodeIndex) -> Option<u32> {
        let generation = nodes.generation(index).if_cacheable(self.oldest_heartbeat)?;
        let has_a_say = |gangs: &TasCache| {
            self.member.is_some()
                || gangs.has_reserved_pods(&nodes[index].name)
                || self.may_take_shared_devices(&nodes[index])
        };
        (!self.is_assigned && !self.gangs.is_some_and(has_a_say)).then_some(generation)
    }

    fn check_domain(&self, node: &NodeInfo, gangs: Option<&TasCache>) -> Result<(), PlacementReason> {
        match gangs.zip(self.member) {
            Some((gangs, member)) if !gangs.is_in_assigned_domain(&node.name, member) => {
                Err(PlacementReason::OutsideDomain { workload: member.0.name.clone() })
            }
            _ => Ok(()),
        }
    }

    pub fn check_flavor_labels(&self, node: &NodeInfo) -> Result<(), PlacementReason> {
        for &(flavor, labels) in self.flavors.iter().filter(|(_, labels)| labels.iter().next().is_some()) {
            let facts =
                node.facts().ok_or_else(|| PlacementReason::NotSeen { kind: "Node", name: node.name.clone() })?;
            if let Some((key, value)) = labels.first_missing_from(&facts.labels) {
                let flavor = flavor.clone();
                return Err(PlacementReason::FlavorLabel { flavor, key: key.clone(), value: value.clone() });
            }
        }
        Ok(())
    }

    pub fn check_maintenance(&self, node: &NodeInfo) -> Result<(), PlacementReason> {
        match node.facts().and_then(|facts| self.closed.closing(facts)) {
            Some(it) => Err(PlacementReason::Maintenance { reservation: it.name.clone(), window: it.window }),
            None => Ok(()),
        }
    }

    /// `own` is the pod as the node counts it already.
    fn check_totals(&self, node: &NodeInfo, own: Option<&PodInfo>) -> Result<(), Reason> {
        let Some(facts) = node.facts().filter(|facts| !facts.allocatable.is_empty()) else { return Ok(()) };
        let mut usage = Cow::Borrowed(&node.usage);
        if let Some(own) = own {
            usage.to_mut().remove(&own.facts);
        }
        // The scheduler counts the pods that the extender passed, but knows nothing of those that were only activated.
        let least = self.context.min_expectation;
        let activated = node.expected_ahead(self.pod, least.filter(|least| *least == Expectation::Activated));
        for other in activated.chain(node.nominated_ahead(self.pod, least)) {
            usage.to_mut().add(&other.facts);
        }
        Ok(check_node(facts, &usage, &self.pod.facts)?)
    }

    fn check_gang_reservations(&self, node: &NodeInfo, gangs: Option<&TasCache>) -> Result<(), PlacementReason> {
        let Self { pod, member, .. } = *self;
        let Some(gangs) = gangs.filter(|_| member.is_some() || !node.nominated_pods.contains_key(pod.uid())) else {
            return Ok(());
        };
        let keeps_node = !gangs.has_reserved_pods(&node.name) || {
            let (requirements, claims) = self.requirements();
            let results = claims.iter().flat_map(|claim| claim.held()).filter(|_| pod.facts.shape.has_anchor());
            let steered =
                results.filter_map(|result| node.devices.numa_of(&result.device)).find_map(|numa| match numa {
                    DeviceNuma::Node(id) => Some(PodRequirements { steered_to: Some(id), ..requirements.clone() }),
                    _ => None,
                });
            gangs.keeps_reservations(&node.name, steered.as_ref().unwrap_or(requirements), claims, pod.priority, member)
        };
        let keeps_shared_devices = || {
            let unallocated = self.requirements().0.devices.as_deref();
            gangs.snapshot().keeps_shared_devices(&node.name, pod.uid(), unallocated, pod.priority)
        };
        let keeps_all =
            keeps_node && (member.is_some() || !self.may_take_shared_devices(node) || keeps_shared_devices());
        if keeps_all { Ok(()) } else { Err(PlacementReason::RoomPromised) }
    }

    /// A gang's pod counts as it was planned. Refused for the devices that it was given, it would only get them again.
    fn requirements(&self) -> &(PodRequirements, Vec<Arc<ClaimInfo>>) {
        self.requirements.get_or_init(|| {
            let (devices, claims) = match self.member {
                Some(_) => (self.context.dra.requests_of(self.pod), Vec::new()),
                None => (self.context.dra.unallocated_requests(self.pod), self.context.dra.allocated_claims(self.pod)),
            };
            (PodRequirements { devices: devices.ok().flatten(), ..PodRequirements::of(self.pod) }, claims)
        })
    }

    fn may_take_shared_devices(&self, node: &NodeInfo) -> bool {
        node.devices.has_shared_devices()
            && node.facts().is_some_and(|facts| {
                let (requirements, claims) = self.requirements();
                !claims.is_empty()
                    || requirements.devices.as_ref().is_some_and(|it| it.may_use_shared_devices(&node.devices, facts))
            })
    }
}

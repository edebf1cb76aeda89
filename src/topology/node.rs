//! One node as gangs see it, and how many more pods of a shape it holds.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::PodSetRules;
use crate::api::kueue::PodSetUpdate;
use crate::api::node_report::Report;
use crate::api::pod::is_extended_resource;
use crate::dra::{Allocation, ClaimInfo, HeldDevice, NodeDevices, PodDevices};
use crate::kubelet::{
    EquivalenceHash, Kubelet, NumaAssignment, check_node, depends_only_on_counts, might_pin, predict_aligned,
};
use crate::model::booking::ClosedNodes;
use crate::model::flavor::FlavorInfo;
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::{PodFacts, PodShape};
use crate::model::pod_info::PodInfo;
use crate::model::reason::Exclusion;
use crate::model::resources::PODS;
use crate::model::{Amount, Name, NamespacedName};

/// More pods than any kubelet runs. It bounds the count for a pod that requests nothing.
const MAX_PODS: u32 = 1024;
const MAX_MEMO_ENTRIES: usize = 16_384;

/// What placement depends on in each pod of a pod set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodRequirements {
    pub facts: PodFacts,
    pub wants_one_numa_node: bool,
    /// `None` for pods that no volume and no other pod keeps off a node.
    pub rules: Option<Arc<PodSetRules>>,
    /// What its claims, and the extended resources that DRA may serve, ask for.
    pub devices: Option<Arc<PodDevices>>,
    /// Where its claims are allocated already, for a pod whose kubelet is steered there.
    pub steered_to: Option<u32>,
    /// Only queueing sets it, which knows the job's time limit.
    pub closed: ClosedNodes,
}

/// A node at one moment.
pub struct NodeSnapshot {
    pub facts: NodeFacts,
    pub(super) capacity: FreeCapacity,
    /// If some pods are terminating: the capacity once they have gone.
    pub(super) after_termination: Option<FreeCapacity>,
    pub(super) pods: Vec<Arc<PodInfo>>,
    /// Those of them that name a Workload.
    pub(super) gang_pods: Vec<Arc<PodInfo>>,
    empty_capacity: OnceLock<FreeCapacity>,
}

#[derive(Clone)]
pub enum KubeletView {
    /// It has never had a report, so it is judged by totals.
    Unreported,
    Model(Kubelet),
    /// It takes no pod that it might pin. The report, if there is a current one, tells which those are.
    Unreliable(Option<Arc<Report>>),
}

#[derive(Clone)]
pub struct FreeCapacity {
    usage: NodeUsage,
    kubelet: KubeletView,
    equivalence_hash: EquivalenceHash,
    /// Without the claims on devices that other nodes reach too. Those are in `shared_holds`, for `shared_devices`.
    devices: NodeDevices,
    shared_holds: Arc<[HeldDevice]>,
}

/// How many pods of one shape a kubelet holds, shared between kubelets that answer alike.
#[derive(Clone)]
pub(super) struct FitCountMemo {
    requirements: Arc<PodRequirements>,
    depends_only_on_counts: bool,
    /// By the kubelet's equivalence hash, and the limit that the node's totals set.
    counts: HashMap<(u64, u32), Result<u32, Exclusion>>,
}

impl FitCountMemo {
    pub fn new(requirements: &Arc<PodRequirements>) -> Self {
        let depends_only_on_counts = depends_only_on_counts(&requirements.facts.shape);
        Self { requirements: requirements.clone(), depends_only_on_counts, counts: HashMap::default() }
    }

    pub fn trim(&mut self) {
        if self.counts.len() > MAX_MEMO_ENTRIES {
            self.counts.clear();
        }
    }
}

impl PodRequirements {
    /// Adds what a pod gets from its flavor when its job starts.
    pub fn add_flavor(&mut self, flavor: &FlavorInfo) {
        self.facts.node_requirement.also_select(&flavor.labels);
        self.facts.tolerations.extend_from_slice(&flavor.tolerations);
    }

    /// Adds what a pod gets from an admission check when its job starts.
    pub fn add_update(&mut self, update: &PodSetUpdate) {
        self.facts.node_requirement.also_select(&update.node_selector.iter().collect());
        self.facts.tolerations.extend(update.tolerations.iter().map(Into::into));
    }

    /// Without its DRA devices, which the pod alone does not tell.
    pub fn of(pod: &PodInfo) -> Self {
        Self {
            facts: PodFacts::clone(&pod.facts),
            wants_one_numa_node: pod.wants_one_numa_node,
            rules: None,
            devices: None,
            steered_to: None,
            closed: ClosedNodes::default(),
        }
    }

    /// `None` if it asks nothing of DRA on that node.
    fn devices_on(&self, node: &NodeFacts) -> Option<&PodDevices> {
        self.devices.as_deref().filter(|devices| devices.claims_on(node).next().is_some())
    }

    fn has_claims(&self) -> bool {
        !self.facts.claims.is_empty() || self.devices.as_ref().is_some_and(|devices| !devices.claims.is_empty())
    }

    fn wants_devices(&self) -> bool {
        self.facts.shape.total.iter().any(|(name, amount)| is_extended_resource(name) && !amount.is_zero())
    }
}

impl NodeSnapshot {
    pub(crate) fn new(
        facts: NodeFacts,
        capacity: FreeCapacity,
        after_termination: Option<FreeCapacity>,
        pods: Vec<Arc<PodInfo>>,
    ) -> Self {
        let gang_pods = pods.iter().filter(|pod| pod.workload.is_some()).cloned().collect();
        Self { facts, capacity, after_termination, pods, gang_pods, empty_capacity: OnceLock::new() }
    }

    pub fn pods(&self) -> &[Arc<PodInfo>] {
        &self.pods
    }

    /// Whether the pod may go there now, given enough capacity.
    pub(super) fn accepts(&self, requirements: &PodRequirements) -> bool {
        self.excludes(requirements, false).is_none()
    }

    /// What keeps the pod away whatever the capacity. With `lasting`, only what will not pass by itself.
    pub(super) fn excludes(&self, requirements: &PodRequirements, lasting: bool) -> Option<Exclusion> {
        let (node, pod) = (&self.facts, &requirements.facts);
        if !lasting && (!node.ready || node.cordoned) {
            return Some(if node.ready { Exclusion::Cordoned } else { Exclusion::NotReady });
        }
        if let Some(feature) = node.features.undeclared(&pod.needed_features) {
            return Some(Exclusion::Feature(feature.name()));
        }
        let is_known = |resource: &Name| requirements.devices.as_ref().is_some_and(|it| it.covers(resource));
        if let Some(resource) = node.dra_requests(pod).find(|resource| !is_known(resource)) {
            return Some(Exclusion::Dra(resource.clone()));
        }
        let taints = node.taints.iter().filter(|taint| !(lasting && taint.key.starts_with("node.kubernetes.io/")));
        match taints.filter(|taint| taint.blocks_scheduling()).find(|taint| !taint.is_tolerated_by(&pod.tolerations)) {
            Some(taint) => Some(Exclusion::Taint(taint.key.clone())),
            None if !pod.node_requirement.matches_node(&node.name, &node.labels) => Some(Exclusion::Selector),
            None if lasting => None,
            None => requirements.closed.closing(node).map(|it| Exclusion::Maintenance(it.name.clone(), it.window)),
        }
    }

    /// With no pod on it, and any doubt about its report gone.
    pub(super) fn empty_capacity(&self) -> &FreeCapacity {
        self.empty_capacity.get_or_init(|| {
            let kubelet = match &self.capacity.kubelet {
                KubeletView::Model(kubelet) => KubeletView::Model(kubelet.without_pods()),
                _ => KubeletView::Unreported,
            };
            FreeCapacity::new(NodeUsage::default(), kubelet).with_devices(self.capacity.devices.emptied())
        })
    }

    pub(super) fn pods_of_gang(&self, gang: &NamespacedName) -> impl Iterator<Item = &Arc<PodInfo>> {
        let in_namespace = self.gang_pods.iter().filter(|pod| pod.id.namespace == gang.namespace);
        in_namespace.filter(|pod| pod.workload.as_ref() == Some(&gang.name))
    }
}

impl FreeCapacity {
    pub fn new(usage: NodeUsage, kubelet: KubeletView) -> Self {
        let (equivalence_hash, devices, shared_holds) = Default::default();
        let mut capacity = Self { usage, kubelet, equivalence_hash, devices, shared_holds };
        capacity.rehash();
        capacity
    }

    pub fn with_devices(mut self, devices: NodeDevices) -> Self {
        self.devices = devices;
        if self.devices.has_shared_devices() {
            self.shared_holds = self.devices.held().iter().filter(|held| held.device.is_shared).cloned().collect();
            self.devices.release(|held| held.device.is_shared);
        }
        self
    }

    pub(super) fn devices(&self) -> &NodeDevices {
        &self.devices
    }

    pub(super) fn shared_holds(&self) -> &[HeldDevice] {
        &self.shared_holds
    }

    pub(super) fn hold_claim(&mut self, claim: &Arc<ClaimInfo>) {
        self.devices.hold_claim(claim);
        self.devices.release(|held| held.device.is_shared && held.claim.is_some());
    }

    fn rehash(&mut self) {
        if let KubeletView::Model(kubelet) = &self.kubelet {
            self.equivalence_hash = kubelet.equivalence_hash();
        }
    }

    /// By the node's totals.
    pub fn free(&self, node: &NodeFacts, resource: &str) -> Amount {
        node.allocatable.get(resource).less(self.usage.requests.get(resource))
    }

    /// At least 1, or why none.
    pub(super) fn fit_count(&self, node: &NodeFacts, memo: &mut FitCountMemo) -> Result<u32, Exclusion> {
        let requirements = &*memo.requirements;
        let mut limit = self.by_totals(node, requirements)?;
        let kubelet = self.pinning_kubelet(requirements)?;
        match requirements.devices_on(node) {
            // Each pod's devices depend on the NUMA node that the kubelet picks for it.
            Some(_) if requirements.wants_one_numa_node => {
                let mut trial = self.clone();
                trial.add_one(node, requirements, kubelet.is_some())?;
                return Ok(1 + trial.add_up_to(node, requirements, limit - 1));
            }
            Some(wanted) => match self.devices.clone().hold_up_to(wanted, node, limit) {
                (0, Some(shortage)) => return Err(Exclusion::Devices(shortage.into())),
                (pods, _) => limit = pods,
            },
            None => {}
        }
        let Some(kubelet) = kubelet else { return Ok(limit) };
        let equivalence_hash = self.equivalence_hash.get(memo.depends_only_on_counts);
        let counted = memo.counts.entry((equivalence_hash, limit)).or_insert_with(|| {
            let first = predict_aligned(kubelet, &requirements.facts.shape, requirements.wants_one_numa_node);
            first.map_err(|reason| Exclusion::Kubelet(reason.summary()))?;
            Ok(self.clone().add_up_to(node, requirements, limit))
        });
        counted.clone()
    }

    fn by_totals(&self, node: &NodeFacts, requirements: &PodRequirements) -> Result<u32, Exclusion> {
        let pod = &requirements.facts;
        let slots = node.allocatable.find(PODS).map_or(MAX_PODS.into(), Amount::units) - i128::from(self.usage.pods);
        let mut pods = slots.min(MAX_PODS.into());
        if pods <= 0 {
            return Err(Exclusion::Short(Name::new_static(PODS)));
        }
        for (name, amount) in
            pod.shape.total.iter().filter(|(name, amount)| *amount > Amount::ZERO && !node.is_served_by_dra(name))
        {
            let free = self.free(node, name);
            if free < amount {
                return Err(Exclusion::Short(name.clone()));
            }
            pods = pods.min(free.millis() / amount.millis());
        }
        if pod.os.is_some() || pod.os_label.is_some() || pod.strict_groups || !pod.host_ports.is_empty() {
            check_node(node, &self.usage, pod).map_err(|reason| Exclusion::Kubelet(reason.summary()))?;
        }
        Ok(if pod.host_ports.is_empty() { pods as u32 } else { 1 })
    }

    /// The model, if the kubelet has a say beyond totals.
    fn pinning_kubelet(&self, requirements: &PodRequirements) -> Result<Option<&Kubelet>, Exclusion> {
        let shape = &requirements.facts.shape;
        let unpinned = |numa_nodes| {
            let aligns_only_devices = !shape.guaranteed && requirements.has_claims();
            if requirements.wants_one_numa_node && numa_nodes != 1 && !aligns_only_devices {
                Err(Exclusion::Unpinned)
            } else {
                Ok(None)
            }
        };
        match &self.kubelet {
            KubeletView::Unreported => unpinned(0),
            KubeletView::Unreliable(report) => {
                let may_pin = report.as_ref().map_or(shape.guaranteed, |report| might_pin(report, shape));
                if may_pin || requirements.wants_devices() { Err(Exclusion::UnreliableReport) } else { unpinned(0) }
            }
            KubeletView::Model(kubelet) if kubelet.pins(shape) || kubelet.check_settings(shape).is_err() => {
                Ok(Some(kubelet))
            }
            KubeletView::Model(kubelet) => unpinned(kubelet.numa_nodes().count()),
        }
    }

    /// Adds up to `count` such pods, and returns how many fitted.
    pub fn add_up_to(&mut self, node: &NodeFacts, requirements: &PodRequirements, count: u32) -> u32 {
        let Ok(limit) = self.by_totals(node, requirements) else { return 0 };
        let Ok(pinned) = self.pinning_kubelet(requirements).map(|kubelet| kubelet.is_some()) else { return 0 };
        let mut taken = 0;
        while taken < count.min(limit) && self.add_one(node, requirements, pinned).is_ok() {
            taken += 1;
        }
        if pinned {
            self.rehash();
        }
        taken
    }

    /// Adds the pod if the kubelet and the DRA devices allow it. The caller has checked the totals, and rehashes.
    fn add_one(&mut self, node: &NodeFacts, requirements: &PodRequirements, pinned: bool) -> Result<(), Exclusion> {
        let (numa, allocation) = match &self.kubelet {
            KubeletView::Model(kubelet) if pinned => {
                self.pinned_fit(kubelet, node, requirements).map(|(numa, allocation)| (Some(numa), allocation))?
            }
            _ => (None, self.unpinned_fit(node, requirements)?),
        };
        if !allocation.devices.is_empty() {
            self.devices.hold(&allocation);
        }
        if let (KubeletView::Model(kubelet), Some(numa)) = (&mut self.kubelet, numa) {
            kubelet.add_anonymous_pod(&numa.allocation);
        }
        self.usage.add(&requirements.facts);
        Ok(())
    }

    /// On the lowest NUMA node that will do, of those that the kubelet picks or can be steered to.
    fn pinned_fit(
        &self,
        kubelet: &Kubelet,
        node: &NodeFacts,
        requirements: &PodRequirements,
    ) -> Result<(NumaAssignment, Allocation), Exclusion> {
        let PodRequirements { facts, wants_one_numa_node, steered_to, .. } = requirements;
        let fit_on = |kubelet: &Kubelet, shape: &PodShape| {
            let numa = predict_aligned(kubelet, shape, *wants_one_numa_node)
                .map_err(|reason| Exclusion::Kubelet(reason.summary()))?;
            let within = numa.numa_nodes.iter().next().filter(|_| *wants_one_numa_node);
            self.allocate(node, requirements, within).map(|allocation| (numa, allocation))
        };
        if *wants_one_numa_node && requirements.has_claims() {
            let shape = kubelet.as_anchored(&facts.shape);
            let steerings = kubelet.steerings(&shape).filter(|(anchor, _)| anchor.is_some());
            let mut steerings = steerings.filter(|(anchor, _)| steered_to.is_none() || anchor == steered_to);
            if let Some(found) = steerings.find_map(|(_, steered)| fit_on(&steered, &shape).ok()) {
                return Ok(found);
            }
        }
        fit_on(kubelet, &facts.shape)
    }

    fn unpinned_fit(&self, node: &NodeFacts, requirements: &PodRequirements) -> Result<Allocation, Exclusion> {
        if !requirements.wants_one_numa_node {
            return self.allocate(node, requirements, None);
        }
        let mut fits = self.devices.numa_nodes().iter().map(|id| self.allocate(node, requirements, Some(id)));
        let first = fits.next().unwrap_or(Err(Exclusion::Unpinned));
        first.or_else(|cause| fits.find_map(Result::ok).ok_or(cause))
    }

    fn allocate(
        &self,
        node: &NodeFacts,
        requirements: &PodRequirements,
        within: Option<u32>,
    ) -> Result<Allocation, Exclusion> {
        let allocation = match (requirements.devices_on(node), within) {
            (None, _) => Ok(Allocation::default()),
            (Some(wanted), None) => self.devices.allocate(wanted, node, None),
            (Some(wanted), Some(numa_node)) => self.devices.allocate_as_corrected(wanted, node, numa_node),
        };
        allocation.map_err(|shortage| Exclusion::Devices(shortage.into()))
    }

    /// As [`Self::add_pod`], with its DRA devices.
    pub(super) fn add_pod_on(&mut self, node: &NodeFacts, requirements: &PodRequirements) {
        if let Some(wanted) = requirements.devices_on(node) {
            if self.add_up_to(node, requirements, 1) == 1 {
                return;
            }
            self.devices.hold_up_to(wanted, node, 1);
        }
        self.add_pod(requirements);
    }

    /// Adds all `count` pods, or else leaves no capacity for anything.
    pub(super) fn add_or_exhaust(&mut self, node: &NodeFacts, requirements: &PodRequirements, count: u32) {
        if self.add_up_to(node, requirements, count) < count {
            self.usage.pods = u32::MAX;
        }
    }

    /// Adds a pod that goes there whether or not it seems to fit.
    pub fn add_pod(&mut self, requirements: &PodRequirements) {
        if self.pin(requirements) {
            self.rehash();
        }
        self.usage.add(&requirements.facts);
    }

    fn pin(&mut self, requirements: &PodRequirements) -> bool {
        let KubeletView::Model(kubelet) = &mut self.kubelet else { return false };
        let Ok(numa) = predict_aligned(kubelet, &requirements.facts.shape, requirements.wants_one_numa_node) else {
            return false;
        };
        kubelet.add_anonymous_pod(&numa.allocation);
        true
    }

    pub fn remove_pod(&mut self, pod: &PodInfo) {
        self.usage.remove(&pod.facts);
        self.devices.release_pod(pod.uid());
        if let KubeletView::Model(kubelet) = &mut self.kubelet {
            kubelet.remove_pod(pod.kubelet_uid());
            self.rehash();
        }
    }
}

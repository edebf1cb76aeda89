//! Follows what really happened on a node, adopting the kubelet's random picks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::format::{BadScenario, Op, ScenarioStep};
use crate::api::node_report::{Report, ReportedAllocation, ReportedPod};
use crate::api::version::Behavior;
use crate::kubelet::admission::PodAdmission;
use crate::kubelet::budget::StepBudget;
use crate::kubelet::machine::MachineInfo;
use crate::kubelet::outcomes::AdmittedOutcomes;
use crate::kubelet::request::PodRequest;
use crate::kubelet::{AdmitResult, Kubelet, NumaMask, PodAllocation, check_node, state};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::{PodFacts, PodShape};
use crate::model::reason::{KubeletCause, KubeletReason};
use crate::model::{Name, ObjectId, Resources, Uid};

#[derive(Clone)]
pub struct Replay {
    kubelet: Kubelet,
    node: NodeFacts,
    used: NodeUsage,
    /// Every pod so far, with the facts of those that run.
    pods: BTreeMap<Name, Option<PodFacts>>,
    /// Whether the memory state rests on a guess at the order in which ended pods' memory was freed.
    memory_state_uncertain: bool,
    /// Where the version leaves the rule for device hints open: whether this replay goes by the newer one.
    has_newer_hints: bool,
    /// The same steps by the newer rule, until one tells the two apart. That may be well after they have parted.
    by_newer_hints: Option<Box<Self>>,
}

impl Replay {
    pub fn new(report: &Report, allocatable: Resources) -> Result<Self, KubeletReason> {
        let mut replay = Self { kubelet: Kubelet::from_report(report)?, ..Self::of_totals(allocatable) };
        if Behavior::SomeHintOnlyDeviceNodes.is_in(replay.kubelet.machine.settings.minor) {
            replay.by_newer_hints = Some(Box::new(Self { has_newer_hints: true, ..replay.clone() }));
        }
        Ok(replay)
    }

    /// For a pod that no manager acts on.
    pub(super) fn of_totals(allocatable: Resources) -> Self {
        let machine = MachineInfo::without_managers();
        let state = Arc::new(state::AllocationState::empty(&machine));
        let kubelet = Kubelet { machine: Arc::new(machine), ideal: state.clone(), state, dra_pools: Vec::new() };
        let node = NodeFacts { allocatable, ..NodeFacts::default() };
        Self {
            kubelet,
            node,
            used: NodeUsage::default(),
            pods: BTreeMap::new(),
            memory_state_uncertain: false,
            has_newer_hints: false,
            by_newer_hints: None,
        }
    }

    pub fn kubelet(&self) -> &Kubelet {
        &self.kubelet
    }

    pub fn predict(&self, pod: &PodFacts) -> AdmitResult {
        self.predict_with(&self.kubelet, pod)
    }

    pub fn fits_totals(&self, pod: &PodFacts) -> bool {
        check_node(&self.node, &self.used, pod).is_ok()
    }

    /// With this node's totals, and the managers of another model.
    pub fn predict_with(&self, kubelet: &Kubelet, pod: &PodFacts) -> AdmitResult {
        let comes_first =
            |reason: &KubeletReason| reason.kubelet_reason().as_deref() != Some("PodLevelResourcesNotSupported");
        match (kubelet.predict(&pod.shape), check_node(&self.node, &self.used, pod)) {
            (AdmitResult::Reject(reason), _) if comes_first(&reason) => AdmitResult::Reject(reason),
            (verdict, Ok(())) => verdict,
            (verdict, Err(reason)) => {
                AdmitResult::Reject(reason.with_other_reasons(matches!(verdict, AdmitResult::Uncertain(_))))
            }
        }
    }

    /// Adopts what the step says happened. Returns how the model, given the step's device picks, differs.
    pub fn apply(&mut self, step: &ScenarioStep) -> Result<Option<String>, BadScenario> {
        let difference = self.apply_by_rule(step)?;
        if let Some(mut newer) = self.by_newer_hints.take()
            && newer.apply_by_rule(step)?.is_none()
        {
            if difference.is_some() {
                *self = *newer;
                return Ok(None);
            }
            self.by_newer_hints = Some(newer);
        }
        Ok(difference)
    }

    fn apply_by_rule(&mut self, step: &ScenarioStep) -> Result<Option<String>, BadScenario> {
        // A scenario names its pods, so the name serves as the UID.
        let uid = Uid::new(&step.pod);
        let known = self.pods.get_mut(&step.pod);
        if step.op == Op::Delete {
            let facts = known.ok_or_else(|| BadScenario::new("pod", "no earlier step adds this pod"))?.take();
            if let Some(facts) = facts {
                self.used.remove(&facts);
            }
            self.kubelet.remove_pod(&uid);
            return Ok(None);
        }
        if known.is_some_and(|facts| facts.is_some()) {
            return Err(BadScenario::new("pod", "a pod of this name is running; delete it first"));
        }
        let (facts, seen) = (step.facts()?, step.seen()?);
        let admitted = step.admitted.ok_or_else(|| BadScenario::new("admitted", "every add but the last needs it"))?;
        for holding in seen.iter().flat_map(|seen| seen.containers.values()) {
            state::check(&self.kubelet.machine, &uid, holding)
                .map_err(|_| BadScenario::new("assigned", "names CPUs or memory that the machine lacks"))?;
        }
        let difference = self.admit(&step.pod, &facts.shape, seen.as_ref());
        if !admitted {
            // What the first containers of a rejected pod took can leave its mark on the managers' state.
            self.kubelet.remove_pod(&uid);
            self.pods.insert(step.pod.clone(), None);
            return Ok(None);
        }
        self.used.add(&facts);
        self.pods.insert(step.pod.clone(), Some(facts));
        let Kubelet { machine, state, .. } = &mut self.kubelet;
        Arc::make_mut(state).finish_init_containers(machine, &uid);
        let was_uncertain = self.memory_state_uncertain;
        Ok(difference.or(self.adopt_free_memory(step)).filter(|_| !was_uncertain))
    }

    fn admit(&mut self, name: &Name, pod: &PodShape, seen: Option<&ReportedPod>) -> Option<String> {
        let (followed, leaked) = self.follow(pod, seen);
        let difference = seen.and_then(|seen| followed.contradicts(seen).or_else(|| impossible_pick(&followed, seen)));
        let holdings: Vec<ReportedAllocation> = match seen {
            Some(seen) if difference.is_some() => seen.containers.values().cloned().collect(),
            _ => followed.holdings().map(|(_, holding)| holding).chain([leaked]).collect(),
        };
        let Kubelet { machine, state, .. } = &mut self.kubelet;
        self.memory_state_uncertain |=
            machine.memory.as_ref().is_some_and(|memory| !state.other_release_orders(memory).is_empty());
        let id = ObjectId { name: name.clone(), uid: Uid::new(name), ..ObjectId::default() };
        Arc::make_mut(state).add_pod(machine, id, &holdings);
        difference
    }

    /// The branch that has the devices that were seen, as far as it goes, and what a container that fails has got.
    fn follow(&self, pod: &PodShape, seen: Option<&ReportedPod>) -> (PodAllocation, ReportedAllocation) {
        let Kubelet { machine, state, .. } = &self.kubelet;
        let mut admitted = AdmittedOutcomes { exact: true, ..AdmittedOutcomes::default() };
        let mut leaked = ReportedAllocation::default();
        let forbidden =
            self.kubelet.check_settings(pod).is_err_and(|reason| matches!(reason.cause(), KubeletCause::Sysctl { .. }));
        if let Ok(request) = PodRequest::of(machine, pod)
            && !forbidden
        {
            let mut admission = PodAdmission::new(machine, state, &request);
            admission.with_newer_hints = self.has_newer_hints && admission.may_have_newer_hints();
            let mut budget = StepBudget::full();
            for (container, own) in request.containers.iter().zip(&request.requests) {
                let Ok(placed) = admission.allocate_next(&mut budget) else { break };
                let holding = seen.and_then(|seen| seen.containers.get(&container.name));
                for ((slot, _), candidates) in own.devices.iter().zip(&placed.candidates) {
                    let pool = admission.pool(*slot);
                    let ids = holding.and_then(|holding| holding.devices.get(&pool.resource));
                    let pick = ids.map(|ids| pool.find(ids)).filter(|pick| candidates.allows(pick));
                    admission.allocate_devices(*slot, pick.unwrap_or_else(|| candidates.any_pick()));
                }
            }
            admitted.device_nodes = request.pools.iter().map(|pool| (*pool, machine.nodes())).collect();
            admitted.allocations = admission.allocations;
            leaked.cpus = admission.leaked_cpus;
        }
        (PodAllocation { machine: machine.clone(), admitted }, leaked)
    }

    fn adopt_free_memory(&mut self, step: &ScenarioStep) -> Option<String> {
        let Kubelet { machine, state, .. } = &mut self.kubelet;
        let (memory, memory_state) = (machine.memory.as_ref()?, &mut Arc::make_mut(state).memory);
        let free_memory = step.free_memory.as_ref()?;
        let mut difference = None;
        self.memory_state_uncertain = false;
        for (name, figures) in free_memory {
            let Some(kind) = memory.kind(name) else { continue };
            for (id, bytes) in machine.nodes().iter().zip(figures) {
                let expected = memory.free(memory_state, kind, NumaMask::single(id));
                if expected != *bytes {
                    difference = Some(format!("NUMA node {id} has {bytes} bytes of {name} free, not {expected}"));
                    memory.set_free(memory_state, kind, id, *bytes);
                }
            }
        }
        difference
    }
}

/// `follow` takes over every pick that the model allows, so any other is one that it rules out.
fn impossible_pick(followed: &PodAllocation, seen: &ReportedPod) -> Option<String> {
    followed.holdings().find_map(|(name, holding)| {
        let mut devices = seen.containers.get(name)?.devices.clone();
        for (_, ids) in devices.iter_mut() {
            ids.sort();
        }
        devices.retain(|_, ids| !ids.is_empty());
        (devices != holding.devices).then(|| format!("container {name:?} cannot have got {devices:?}"))
    })
}

//! A model of the kubelet's admission: would it take this pod now, and on what?
//!
//! `admission` follows one run of the admit handlers of `pkg/kubelet/cm`, through the Topology, device, CPU and
//! memory managers. `outcomes` follows every branch that the kubelet's randomness allows, and `explain` puts a
//! rejection into numbers. `predicates` has the checks of `pkg/kubelet/lifecycle`.

mod admission;
mod alignment;
mod allocation;
mod anchor;
mod any_order;
mod budget;
mod count_hints;
mod cpu_manager;
mod device_manager;
mod dra_resources;
mod equivalence;
mod errors;
mod explain;
mod free_counts;
mod hint_cost;
mod interner;
mod machine;
mod memory_manager;
mod numa_ids;
mod outcomes;
mod predicates;
mod request;
pub mod scenario;
mod settings;
mod state;
mod sysctls;
#[cfg(test)]
mod tests;
mod topology_manager;

use std::sync::Arc;

pub use alignment::{NumaAssignment, predict_aligned};
pub use allocation::PodAllocation;
pub use equivalence::{EquivalenceHash, depends_only_on_counts};
pub use free_counts::{FreeCounts, NeededCounts};
pub use interner::HardwareInterner;
pub use predicates::check_node;
pub use scenario::snapshot;
pub use settings::TopologyPolicy;

use self::admission::PodAdmission;
use self::budget::StepBudget;
use self::errors::AdmissionError;
use self::explain::{explain, explain_abort};
use self::machine::MachineInfo;
use self::outcomes::{Outcomes, explore};
use self::request::{PodRequest, exclusive_cpus};
use self::settings::PodLevelResources;
use self::state::AllocationState;
use crate::api::node_report::Report;
use crate::api::pod::is_extended_resource;
use crate::api::version::minor_or_assumed;
pub use crate::model::numa::{NumaIds, NumaMask};
use crate::model::pod::PodShape;
use crate::model::reason::{KubeletCause, KubeletReason};
use crate::model::resources::CPU;
use crate::model::{Amount, Name, ObjectId, Resolvability, Resources, Uid};

/// One kubelet's machine, settings and holdings. A clone shares them until it is changed.
#[derive(Clone, Debug)]
pub struct Kubelet {
    machine: Arc<MachineInfo>,
    state: Arc<AllocationState>,
    /// With no pod and every device healthy. What is rejected in this state is rejected for good.
    ideal: Arc<AllocationState>,
    /// The machine's device pools whose resource now comes from DRA.
    dra_pools: Vec<usize>,
}

#[derive(Clone, Debug)]
pub enum AdmitResult {
    Admit(PodAllocation),
    Reject(KubeletReason),
    /// The kubelet may go either way, or berth cannot tell.
    Uncertain(KubeletReason),
}

/// What a kubelet can pin on one NUMA node. A device that is attached to several counts for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumaCapacity {
    pub id: u32,
    pub free: Resources,
    pub allocatable: Resources,
}

impl Kubelet {
    /// Holds the report's admitted pods. The others are released, as the kubelet does before its next admission.
    pub fn from_report(report: &Report) -> Result<Self, KubeletReason> {
        if let Some(problem) = report.first_read_problem() {
            return Err(KubeletCause::BadReport(problem.message.clone()).into());
        }
        let machine = MachineInfo::parse(report)?;
        let state = AllocationState::reported(&machine, report)?;
        let ideal = AllocationState::ideal(&machine);
        Ok(Self { machine: Arc::new(machine), state: Arc::new(state), ideal: Arc::new(ideal), dra_pools: Vec::new() })
    }

    /// Whether the CPU, memory or device manager would act on the pod.
    pub fn pins(&self, pod: &PodShape) -> bool {
        let is_idle = |pod: &PodShape| PodRequest::of(&self.machine, pod).is_ok_and(|request| request.is_empty());
        !self.without_dra_requests(pod).is_ok_and(|pod| is_idle(&pod))
    }

    /// What this kubelet's settings rule out, even for a pod that it does not pin. `predict` includes it.
    pub fn check_settings(&self, pod: &PodShape) -> Result<(), KubeletReason> {
        let settings = &self.machine.settings;
        let is_forbidden = |name: &&Name| {
            settings.unsafe_sysctls.as_ref().is_some_and(|list| !sysctls::is_allowed(name, list, settings.minor))
        };
        if let Some(name) = pod.sysctls.iter().find(is_forbidden) {
            return Err(KubeletCause::Sysctl { name: name.clone() }.into());
        }
        let lacks_feature_gate = pod.pod_level.is_some() && settings.pod_level == PodLevelResources::Rejects;
        if lacks_feature_gate { Err(KubeletCause::PodLevelResourcesOff.into()) } else { Ok(()) }
    }

    /// The verdict of the Topology, CPU, memory and device managers. [`check_node`] has the kubelet's other checks.
    pub fn predict(&self, pod: &PodShape) -> AdmitResult {
        let pod = &*match self.without_dra_requests(pod) {
            Ok(pod) => pod,
            Err(cause) => return AdmitResult::Uncertain(cause.into()),
        };
        let request = match PodRequest::of(&self.machine, pod) {
            Ok(request) => request,
            Err(cause @ KubeletCause::Unmodelled(_)) => return AdmitResult::Uncertain(cause.into()),
            Err(cause) => return AdmitResult::Reject(cause.into()),
        };
        let outcomes = explore(&self.machine, &self.state, &request);
        if let Err(reason) = self.check_settings(pod) {
            return AdmitResult::Reject(match outcomes {
                Outcomes::Rejected { first, reasons_differ } => {
                    reason.rejected_as(first.error.kubelet_reason()).with_other_reasons(reasons_differ)
                }
                Outcomes::Mixed(..) => reason.with_other_reasons(true),
                _ => reason,
            });
        }
        match outcomes {
            Outcomes::Admitted(admitted) => {
                AdmitResult::Admit(PodAllocation { machine: self.machine.clone(), admitted })
            }
            Outcomes::Rejected { first, reasons_differ } => {
                let reason = self.lasting_reason(&request).unwrap_or_else(|| explain(&first, &self.state));
                AdmitResult::Reject(reason.rejected_as(first.error.kubelet_reason()).with_other_reasons(reasons_differ))
            }
            Outcomes::Mixed(rejection, cause) => {
                AdmitResult::Uncertain(explain(&rejection, &self.state).with_nondeterminism(cause))
            }
            Outcomes::Unknown(admission, abort) => AdmitResult::Uncertain(explain_abort(&admission, abort).into()),
        }
    }

    /// About how long the kubelet would spend on the pod's topology hints. The count stops once it is too long.
    pub fn hint_search_seconds(&self, pod: &PodShape) -> f64 {
        let Ok(request) = PodRequest::of(&self.machine, pod) else { return 0.0 };
        let (mut admission, mut budget) = (PodAdmission::new(&self.machine, &self.state, &request), StepBudget::full());
        for container in &request.requests {
            let Ok(placed) = admission.allocate_next(&mut budget) else { break };
            for ((slot, _), candidates) in container.devices.iter().zip(&placed.candidates) {
                admission.allocate_devices(*slot, candidates.any_pick());
            }
        }
        admission.hint_cost.seconds
    }

    /// Only then can one container's place keep another out.
    pub fn pins_several_containers(&self, pod: &PodShape) -> bool {
        let pinned = |request: PodRequest| request.requests.iter().filter(|it| !it.is_empty()).count();
        pod.containers.len() > 1 && PodRequest::of(&self.machine, pod).map_or(true, |request| pinned(request) > 1)
    }

    /// For a pod that would be admitted: the pods whose end would change that, by drawing an early container elsewhere.
    pub fn rejected_if_terminated<'a>(&'a self, pod: &'a PodShape) -> impl Iterator<Item = &'a Uid> {
        let has_early_container = self.pins_several_containers(pod);
        self.state.pods.keys().filter(move |uid| {
            has_early_container && {
                let mut without = self.clone();
                without.remove_pod(uid);
                !matches!(without.predict(pod), AdmitResult::Admit(_))
            }
        })
    }

    /// Why even an empty node would reject the pod, unless that can change without anyone changing the pod.
    fn lasting_reason(&self, request: &PodRequest) -> Option<KubeletReason> {
        let Outcomes::Rejected { first, .. } = explore(&self.machine, &self.ideal, request) else {
            return None;
        };
        let reason = explain(&first, &self.ideal);
        let has_unseen = request.pools.iter().any(|pool| self.machine.pools[*pool].unseen > 0);
        let may_pass = match reason.cause() {
            // On a fuller node the init container lands elsewhere.
            KubeletCause::NoNumaRoom { tie: Some(_), .. } | KubeletCause::NoHealthyDevice { .. } => true,
            _ => {
                first.error == AdmissionError::Spread || (has_unseen && reason.resolvability() == Resolvability::NotNow)
            }
        };
        (!may_pass).then(|| reason.even_when_empty())
    }

    /// Adopts one of the allocation's possible outcomes, in place of anything that the pod held.
    pub fn add_pod(&mut self, uid: Uid, allocation: &PodAllocation) {
        let holdings: Vec<_> = allocation.holdings().map(|(_, holding)| holding).collect();
        Arc::make_mut(&mut self.state).add_pod(&self.machine, ObjectId { uid, ..ObjectId::default() }, &holdings);
    }

    /// For a pod that does not exist yet, and is never released.
    pub fn add_anonymous_pod(&mut self, allocation: &PodAllocation) {
        let mut uids = (self.state.pods.len()..).map(|number| Uid::new(&smol_str::format_smolstr!("#{number}")));
        self.add_pod(uids.find(|uid| !self.has_pod(uid)).unwrap_or_default(), allocation);
    }

    pub fn equivalence_hash(&self) -> EquivalenceHash {
        EquivalenceHash::of(&self.machine, &self.state, &self.dra_pools)
    }

    pub fn numa_nodes(&self) -> NumaIds {
        self.machine.numbering.ids(self.machine.nodes())
    }

    pub fn remove_pod(&mut self, uid: &Uid) {
        if self.has_pod(uid) {
            Arc::make_mut(&mut self.state).remove_pod(&self.machine, uid);
        }
    }

    pub fn has_pod(&self, uid: &Uid) -> bool {
        self.state.pods.contains_key(uid)
    }

    /// The same kubelet with no pod. Unhealthy devices stay so.
    pub fn without_pods(&self) -> Self {
        Self { state: Arc::new(AllocationState::empty(&self.machine)), ..self.clone() }
    }

    /// In order of id, for the resources that this kubelet pins.
    pub fn numa_capacity(&self) -> Vec<NumaCapacity> {
        let empty = AllocationState::empty(&self.machine);
        let on = |id| NumaCapacity {
            id: self.machine.numbering.to_machine(id),
            free: self.amounts(&self.state, id),
            allocatable: self.amounts(&empty, id),
        };
        self.machine.nodes().iter().map(on).collect()
    }

    /// What can still be pinned on these NUMA nodes.
    pub fn free_on(&self, numa_nodes: NumaIds) -> Resources {
        self.sum_on(&self.state, numa_nodes)
    }

    /// The same with no pod, and every device healthy.
    pub fn capacity_on(&self, numa_nodes: NumaIds) -> Resources {
        self.sum_on(&self.ideal, numa_nodes)
    }

    fn sum_on(&self, state: &AllocationState, numa_nodes: NumaIds) -> Resources {
        let mut each = numa_nodes.iter().map(|id| self.amounts(state, self.machine.numbering.to_model(id)));
        let mut sum = each.next().unwrap_or_default();
        each.for_each(|amounts| sum.add(&amounts));
        sum
    }

    fn amounts(&self, state: &AllocationState, id: u32) -> Resources {
        let mut amounts = Resources::default();
        if let Some(cpus) = &self.machine.cpus {
            *amounts.entry(&Name::new_static(CPU)) += Amount::from_units(cpus.count_on(id, &state.cpus) as u64);
        }
        if let Some(memory) = &self.machine.memory {
            for (kind, name) in memory.kinds.iter().enumerate() {
                if memory.allocatable(kind, self.machine.nodes()) > 0 {
                    *amounts.entry(name) += Amount::from_units(memory.free(&state.memory, kind, NumaMask::single(id)));
                }
            }
        }
        for (pool, free) in self.machine.pools.iter().zip(&state.devices).filter(|(pool, _)| pool.has_affinity()) {
            *amounts.entry(&pool.resource) += Amount::from_units(pool.count_on(id, free) as u64);
        }
        amounts
    }
}

/// As [`Kubelet::pins`] for any report, even one that `from_report` refuses. What it leaves open counts as yes.
pub fn might_pin(report: &Report, pod: &PodShape) -> bool {
    let (cpu, memory) = (report.settings.cpu_policy != "none", report.settings.memory_policy != "None");
    let is_device = |name: &Name| {
        report.devices.contains_key(name) || (report.first_read_problem().is_some() && is_extended_resource(name))
    };
    let by_policy = match pod.pod_level.as_ref().map(|_| PodLevelResources::of(report)) {
        Some(PodLevelResources::PinsOnlyDevices) => false,
        Some(PodLevelResources::Unmodelled(_)) => cpu || memory,
        None | Some(PodLevelResources::Rejects) => {
            pod.is_guaranteed_in(minor_or_assumed(&report.kubelet_version))
                && (memory || (cpu && pod.containers.iter().any(|each| exclusive_cpus(each) > 0)))
        }
    };
    by_policy || pod.containers.iter().any(|container| container.limits.iter().any(|(name, _)| is_device(name)))
}

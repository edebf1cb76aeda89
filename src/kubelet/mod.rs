//! A model of the kubelet's admission: would it take this pod now, and on what?
//!
//! `attempt` follows one admission as the kubelet runs it, over `merge` (the Topology Manager), `devices`, `cpu` and
//! `memory`. `outcomes` follows every course that chance allows, and `explain` puts a rejection into numbers.

mod admission;
mod alignment;
mod allocation;
mod budget;
mod count_hints;
mod cpu_manager;
mod device_manager;
mod equivalence;
mod errors;
mod explain;
mod interner;
mod machine;
mod memory_manager;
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
pub use interner::HardwareInterner;
pub use predicates::check_node;
pub use scenario::snapshot;
pub use settings::TopologyPolicy;

use self::admission::PodAdmission;
use self::errors::{AdmissionAbort, AdmissionError};
use self::explain::explain;
use self::machine::MachineInfo;
use self::outcomes::{Outcomes, explore};
use self::request::{PodRequest, exclusive_cpus};
use self::settings::PodLevelResources;
use self::state::AllocationState;
use crate::api::node_report::Report;
use crate::api::pod::is_extended_resource;
pub use crate::model::numa::NumaMask;
use crate::model::pod::PodShape;
use crate::model::reason::{KubeletCause, KubeletReason};
use crate::model::resources::CPU;
use crate::model::{Amount, Name, ObjectId, Resolvability, Resources};

/// One kubelet's machine, settings and holdings. A clone shares them until it is changed.
#[derive(Clone, Debug)]
pub struct Kubelet {
    machine: Arc<MachineInfo>,
    state: Arc<AllocationState>,
    /// What is rejected in this state is rejected for good.
    ideal: Arc<AllocationState>,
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
        if let Some(problem) = report.problems.first() {
            return Err(KubeletCause::BadReport(problem.message.clone()).into());
        }
        let machine = MachineInfo::parse(report)?;
        let state = AllocationState::reported(&machine, report)?;
        let ideal = AllocationState::ideal(&machine);
        Ok(Self { machine: Arc::new(machine), state: Arc::new(state), ideal: Arc::new(ideal) })
    }

    pub fn policy(&self) -> TopologyPolicy {
        self.machine.settings.policy
    }

    /// Whether the CPU, memory or device manager would act on the pod.
    pub fn pins(&self, pod: &PodShape) -> bool {
        !PodRequest::of(&self.machine, pod).is_ok_and(|request| request.is_empty())
    }

    /// What this kubelet's settings rule out, even for a pod that it does not pin. `predict` includes it.
    pub fn check_settings(&self, pod: &PodShape) -> Result<(), KubeletReason> {
        let settings = &self.machine.settings;
        let is_forbidden =
            |name: &&Name| settings.unsafe_sysctls.as_ref().is_some_and(|list| !sysctls::is_allowed(name, list));
        if let Some(name) = pod.sysctls.iter().find(is_forbidden) {
            return Err(KubeletCause::Sysctl { name: name.clone() }.into());
        }
        let lacks_gate = pod.pod_level.is_some() && settings.pod_level == PodLevelResources::Rejects;
        if lacks_gate { Err(KubeletCause::PodLevelResourcesOff.into()) } else { Ok(()) }
    }

    /// The verdict of the Topology, CPU, memory and device managers. [`check_node`] has the kubelet's other checks.
    pub fn predict(&self, pod: &PodShape) -> AdmitResult {
        let request = match PodRequest::of(&self.machine, pod) {
            Ok(request) => request,
            Err(cause @ KubeletCause::Unmodelled(_)) => return AdmitResult::Uncertain(cause.into()),
            Err(cause) => return AdmitResult::Reject(cause.into()),
        };
        let outcomes = explore(&self.machine, &self.state, &request);
        if let Err(reason) = self.check_settings(pod) {
            return AdmitResult::Reject(match outcomes {
                Outcomes::Rejected(_, failure, rivals) => {
                    reason.rejected_as(failure.kubelet_reason()).with_rivals(rivals)
                }
                Outcomes::Mixed(..) => reason.with_rivals(true),
                _ => reason,
            });
        }
        match outcomes {
            Outcomes::Admitted(admitted) => {
                AdmitResult::Admit(PodAllocation { machine: self.machine.clone(), admitted })
            }
            Outcomes::Rejected(admission, failure, rivals) => {
                let reason = self.lasting_reason(&request).unwrap_or_else(|| explain(&admission, failure, &self.state));
                AdmitResult::Reject(reason.rejected_as(failure.kubelet_reason()).with_rivals(rivals))
            }
            Outcomes::Mixed(admission, failure, chance) => {
                AdmitResult::Uncertain(explain(&admission, failure, &self.state).by_chance(chance))
            }
            Outcomes::Unknown(admission, stop) => AdmitResult::Uncertain(doubt(&admission, stop).into()),
        }
    }

    /// For a pod that would be admitted: the pods whose end would change that, by drawing an early container elsewhere.
    pub fn rejected_if_terminated<'a>(&'a self, pod: &'a PodShape) -> impl Iterator<Item = &'a Name> {
        self.state.pods.keys().filter(move |uid| {
            pod.containers.len() > 1 && {
                let mut without = self.clone();
                without.remove_pod(uid);
                !matches!(without.predict(pod), AdmitResult::Admit(_))
            }
        })
    }

    /// Why even an empty node would reject the pod, unless that can change without anyone changing the pod.
    fn lasting_reason(&self, request: &PodRequest) -> Option<KubeletReason> {
        let Outcomes::Rejected(admission, failure, _) = explore(&self.machine, &self.ideal, request) else {
            return None;
        };
        let reason = explain(&admission, failure, &self.ideal);
        let has_unseen = request.pools.iter().any(|pool| self.machine.pools[*pool].unseen > 0);
        let may_pass = match reason.cause() {
            // On a fuller node the init container lands elsewhere.
            KubeletCause::NoNumaRoom { tie: Some(_), .. } | KubeletCause::NoHealthyDevice { .. } => true,
            _ => failure == AdmissionError::Spread || (has_unseen && reason.resolvability() == Resolvability::NotNow),
        };
        (!may_pass).then(|| reason.even_when_empty())
    }

    /// Adopts one of the grant's possible outcomes, in place of anything that the pod held.
    pub fn add_pod(&mut self, uid: Name, allocation: &PodAllocation) {
        let holdings: Vec<_> = allocation.holdings().map(|(_, holding)| holding).collect();
        Arc::make_mut(&mut self.state).add_pod(&self.machine, ObjectId { uid, ..ObjectId::default() }, holdings.iter());
    }

    /// For a pod that does not exist yet, and is never released.
    pub fn add_anonymous_pod(&mut self, allocation: &PodAllocation) {
        let unused = (self.state.pods.len()..)
            .map(|number| smol_str::format_smolstr!("#{number}"))
            .find(|uid| !self.has_pod(uid));
        self.add_pod(unused.unwrap_or_default(), allocation);
    }

    pub fn numa_nodes(&self) -> NumaMask {
        self.machine.nodes()
    }

    pub fn remove_pod(&mut self, uid: &str) {
        if self.has_pod(uid) {
            Arc::make_mut(&mut self.state).remove_pod(&self.machine, uid);
        }
    }

    pub fn has_pod(&self, uid: &str) -> bool {
        self.state.pods.contains_key(uid)
    }

    /// The same kubelet with no pod. Unhealthy devices stay so.
    pub fn without_pods(&self) -> Self {
        Self { state: Arc::new(AllocationState::empty(&self.machine)), ..self.clone() }
    }

    /// In order of id, for the resources that this kubelet pins.
    pub fn numa_capacity(&self) -> Vec<NumaCapacity> {
        let empty = AllocationState::empty(&self.machine);
        let room = |id| NumaCapacity { id, free: self.amounts(&self.state, id), allocatable: self.amounts(&empty, id) };
        self.machine.nodes().iter().map(room).collect()
    }

    /// From 0 to 1, for each resource that the NUMA node has.
    pub fn free_shares(&self, id: u32) -> Vec<f32> {
        let (free, all) = (self.amounts(&self.state, id), self.amounts(&self.ideal, id));
        let present = all.iter().filter(|(_, all)| !all.is_zero());
        present.map(|(name, all)| (free.get(name).as_f64() / all.as_f64()) as f32).collect()
    }

    fn amounts(&self, state: &AllocationState, id: u32) -> Resources {
        let (machine, node) = (&*self.machine, NumaMask::single(id));
        let cpus = machine.cpus.iter().map(|cpus| (Name::new_static(CPU), cpus.count_on(id, &state.cpus) as u64));
        let memory = machine.memory.iter().flat_map(|banks| {
            let kinds =
                banks.kinds.iter().enumerate().filter(|(kind, _)| banks.allocatable(*kind, machine.nodes()) > 0);
            kinds.map(move |(kind, name)| (name.clone(), banks.free(&state.memory, kind, node)))
        });
        let pools = machine.pools.iter().zip(&state.devices).filter(|(pool, _)| pool.has_affinity());
        let devices = pools.map(|(pool, free)| (pool.resource.clone(), pool.count_on(id, free) as u64));
        cpus.chain(memory).chain(devices).map(|(name, units)| (name, Amount::from_units(units))).collect()
    }
}

fn doubt(admission: &PodAdmission, stop: AdmissionAbort) -> KubeletCause {
    match (stop, admission.request.requests.get(admission.allocations.len())) {
        (AdmissionAbort::KubeletHangs, Some(request)) => KubeletCause::SpreadHangs { cpus: request.cpus },
        _ => KubeletCause::TooManyCases,
    }
}

/// As [`Kubelet::pins`] for any report, even one that `from_report` refuses. What it leaves open counts as yes.
pub fn might_pin(report: &Report, pod: &PodShape) -> bool {
    let (cpu, memory) = (report.settings.cpu_policy != "none", report.settings.memory_policy != "None");
    let is_device =
        |name: &Name| report.devices.contains_key(name) || (!report.problems.is_empty() && is_extended_resource(name));
    let by_policy = match pod.pod_level.as_ref().map(|_| PodLevelResources::of(report)) {
        Some(PodLevelResources::PinsOnlyDevices) => false,
        Some(PodLevelResources::Unmodelled(_)) => cpu || memory,
        None | Some(PodLevelResources::Rejects) => {
            pod.guaranteed && (memory || (cpu && pod.containers.iter().any(|each| exclusive_cpus(each) > 0)))
        }
    };
    by_policy || pod.containers.iter().any(|container| container.limits.iter().any(|(name, _)| is_device(name)))
}

//! A model of the kubelet's admission: would it take this pod now, and on what?
//!
//! `attempt` follows one admission as the kubelet runs it, over `merge` (the Topology Manager), `devices`, `cpu` and
//! `memory`. `outcomes` follows every course that chance allows, and `explain` puts a rejection into numbers.

mod attempt;
mod counted;
mod cpu;
mod demand;
mod devices;
mod effort;
mod explain;
mod grant;
mod hardware;
mod likeness;
mod machine;
mod memory;
mod merge;
mod node_checks;
mod outcomes;
pub mod scenario;
mod settings;
mod state;
mod stop;
mod sysctls;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use grant::Grant;
pub use hardware::Hardware;
pub use likeness::{Likeness, goes_by_counts};
pub use node_checks::check_node;
pub use scenario::snapshot;
pub use settings::TopologyPolicy;

use self::attempt::Attempt;
use self::demand::{Demand, exclusive_cpus};
use self::explain::explain;
use self::machine::Machine;
use self::outcomes::{Outcomes, explore};
use self::settings::PodLevel;
use self::state::State;
use self::stop::{Failure, Stop};
use crate::api::node_report::Report;
use crate::api::pod::is_extended_resource;
pub use crate::model::numa::NumaMask;
use crate::model::pod::PodShape;
use crate::model::reason::{KubeletCause, KubeletReason};
use crate::model::resources::CPU;
use crate::model::{Amount, Name, ObjectId, Outlook, Resources};

/// One kubelet's machine, settings and holdings. A clone shares them until it is changed.
#[derive(Clone, Debug)]
pub struct Kubelet {
    machine: Arc<Machine>,
    state: Arc<State>,
    /// What is rejected in this state is rejected for good.
    ideal: Arc<State>,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Admit(Grant),
    Reject(KubeletReason),
    /// The kubelet may go either way, or berth cannot tell.
    Uncertain(KubeletReason),
}

/// What a kubelet can pin on one NUMA node. A device that is attached to several counts for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumaRoom {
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
        let machine = Machine::parse(report)?;
        let state = State::reported(&machine, report)?;
        let ideal = State::ideal(&machine);
        Ok(Self { machine: Arc::new(machine), state: Arc::new(state), ideal: Arc::new(ideal) })
    }

    pub fn policy(&self) -> TopologyPolicy {
        self.machine.settings.policy
    }

    /// Whether the CPU, memory or device manager would act on the pod.
    pub fn pins(&self, pod: &PodShape) -> bool {
        !Demand::of(&self.machine, pod).is_ok_and(|demand| demand.is_empty())
    }

    /// What this kubelet's settings rule out, even for a pod that it does not pin. `predict` includes it.
    pub fn check_settings(&self, pod: &PodShape) -> Result<(), KubeletReason> {
        let settings = &self.machine.settings;
        let is_forbidden =
            |name: &&Name| settings.unsafe_sysctls.as_ref().is_some_and(|list| !sysctls::is_allowed(name, list));
        if let Some(name) = pod.sysctls.iter().find(is_forbidden) {
            return Err(KubeletCause::Sysctl { name: name.clone() }.into());
        }
        let lacks_gate = pod.pod_level.is_some() && settings.pod_level == PodLevel::Rejects;
        if lacks_gate { Err(KubeletCause::PodLevelResourcesOff.into()) } else { Ok(()) }
    }

    /// The verdict of the Topology, CPU, memory and device managers. [`check_node`] has the kubelet's other checks.
    pub fn predict(&self, pod: &PodShape) -> Verdict {
        let demand = match Demand::of(&self.machine, pod) {
            Ok(demand) => demand,
            Err(cause @ KubeletCause::Unmodelled(_)) => return Verdict::Uncertain(cause.into()),
            Err(cause) => return Verdict::Reject(cause.into()),
        };
        let outcomes = explore(&self.machine, &self.state, &demand);
        if let Err(reason) = self.check_settings(pod) {
            return Verdict::Reject(match outcomes {
                Outcomes::Rejected(_, failure, rivals) => {
                    reason.rejected_as(failure.kubelet_reason()).with_rivals(rivals)
                }
                Outcomes::Mixed(..) => reason.with_rivals(true),
                _ => reason,
            });
        }
        match outcomes {
            Outcomes::Admitted(admitted) => Verdict::Admit(Grant { machine: self.machine.clone(), admitted }),
            Outcomes::Rejected(attempt, failure, rivals) => {
                let reason = self.lasting_reason(&demand).unwrap_or_else(|| explain(&attempt, failure, &self.state));
                Verdict::Reject(reason.rejected_as(failure.kubelet_reason()).with_rivals(rivals))
            }
            Outcomes::Mixed(attempt, failure, chance) => {
                Verdict::Uncertain(explain(&attempt, failure, &self.state).by_chance(chance))
            }
            Outcomes::Unknown(attempt, stop) => Verdict::Uncertain(doubt(&attempt, stop).into()),
        }
    }

    /// For a pod that would be admitted: the pods whose end would change that, by drawing an early container elsewhere.
    pub fn upset_by_end_of<'a>(&'a self, pod: &'a PodShape) -> impl Iterator<Item = &'a Name> {
        self.state.pods.keys().filter(move |uid| {
            pod.containers.len() > 1 && {
                let mut without = self.clone();
                without.release(uid);
                !matches!(without.predict(pod), Verdict::Admit(_))
            }
        })
    }

    /// Why even an empty node would reject the pod, unless that can change without anyone changing the pod.
    fn lasting_reason(&self, demand: &Demand) -> Option<KubeletReason> {
        let Outcomes::Rejected(attempt, failure, _) = explore(&self.machine, &self.ideal, demand) else { return None };
        let reason = explain(&attempt, failure, &self.ideal);
        let has_unseen = demand.pools.iter().any(|pool| self.machine.pools[*pool].unseen > 0);
        let may_pass = match reason.cause() {
            // On a fuller node the init container lands elsewhere.
            KubeletCause::NoNumaRoom { tie: Some(_), .. } | KubeletCause::NoHealthyDevice { .. } => true,
            _ => failure == Failure::Spread || (has_unseen && reason.outlook() == Outlook::NotNow),
        };
        (!may_pass).then(|| reason.even_when_empty())
    }

    /// Adopts one of the grant's possible outcomes, in place of anything that the pod held.
    pub fn hold(&mut self, uid: Name, grant: &Grant) {
        let holdings: Vec<_> = grant.holdings().map(|(_, holding)| holding).collect();
        Arc::make_mut(&mut self.state).hold(&self.machine, ObjectId { uid, ..ObjectId::default() }, holdings.iter());
    }

    /// For a pod that does not exist yet, and is never released.
    pub fn hold_anonymously(&mut self, grant: &Grant) {
        let unused =
            (self.state.pods.len()..).map(|number| smol_str::format_smolstr!("#{number}")).find(|uid| !self.holds(uid));
        self.hold(unused.unwrap_or_default(), grant);
    }

    pub fn numa_nodes(&self) -> NumaMask {
        self.machine.nodes()
    }

    pub fn release(&mut self, uid: &str) {
        if self.holds(uid) {
            Arc::make_mut(&mut self.state).release(&self.machine, uid);
        }
    }

    pub fn holds(&self, uid: &str) -> bool {
        self.state.pods.contains_key(uid)
    }

    /// The same kubelet with no pod. Unhealthy devices stay so.
    pub fn emptied(&self) -> Self {
        Self { state: Arc::new(State::empty(&self.machine)), ..self.clone() }
    }

    /// In order of id, for the resources that this kubelet pins.
    pub fn room(&self) -> Vec<NumaRoom> {
        let empty = State::empty(&self.machine);
        let room = |id| NumaRoom { id, free: self.amounts(&self.state, id), allocatable: self.amounts(&empty, id) };
        self.machine.nodes().iter().map(room).collect()
    }

    /// From 0 to 1, for each resource that the NUMA node has.
    pub fn free_shares(&self, id: u32) -> Vec<f32> {
        let (free, all) = (self.amounts(&self.state, id), self.amounts(&self.ideal, id));
        let present = all.iter().filter(|(_, all)| !all.is_zero());
        present.map(|(name, all)| (free.get(name).as_f64() / all.as_f64()) as f32).collect()
    }

    fn amounts(&self, state: &State, id: u32) -> Resources {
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

fn doubt(attempt: &Attempt, stop: Stop) -> KubeletCause {
    match (stop, attempt.demand.asks.get(attempt.shares.len())) {
        (Stop::KubeletHangs, Some(ask)) => KubeletCause::SpreadHangs { cpus: ask.cpus },
        _ => KubeletCause::TooManyCases,
    }
}

/// As [`Kubelet::pins`] for any report, even one that `from_report` refuses. What it leaves open counts as yes.
pub fn might_pin(report: &Report, pod: &PodShape) -> bool {
    let (cpu, memory) = (report.settings.cpu_policy != "none", report.settings.memory_policy != "None");
    let is_device =
        |name: &Name| report.devices.contains_key(name) || (!report.problems.is_empty() && is_extended_resource(name));
    let by_policy = match pod.pod_level.as_ref().map(|_| PodLevel::of(report)) {
        Some(PodLevel::PinsOnlyDevices) => false,
        Some(PodLevel::Unmodelled(_)) => cpu || memory,
        None | Some(PodLevel::Rejects) => {
            pod.guaranteed && (memory || (cpu && pod.containers.iter().any(|each| exclusive_cpus(each) > 0)))
        }
    };
    by_policy || pod.containers.iter().any(|container| container.limits.iter().any(|(name, _)| is_device(name)))
}

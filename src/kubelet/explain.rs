//! Finds what stood in the way of a rejected pod, with the numbers.

use super::admission::{PodAdmission, ProviderHints};
use super::budget::StepBudget;
use super::count_hints::CountHints;
use super::errors::AdmissionError;
use super::memory_manager::MemoryHints;
use super::request::ContainerRequest;
use super::settings::TopologyPolicy;
use super::state::AllocationState;
use super::topology_manager::HintProvider;
use crate::model::numa::NumaMask;
use crate::model::reason::{InitTie, KubeletCause, KubeletReason, MemoryGroup, NumaNeed};
use crate::model::resources::CPU;
use crate::model::{Amount, Name};

/// `attempt` stands just before the container that failed.
pub(super) fn explain(admission: &PodAdmission, failure: AdmissionError, state: &AllocationState) -> KubeletReason {
    let (request, index) = (admission.request, admission.allocations.len());
    if failure == AdmissionError::Topology && admission.machine.settings.pod_scope {
        return RejectionAnalysis { admission, request: &request.total(), state }.cause(failure).into();
    }
    let reason =
        KubeletReason::from(RejectionAnalysis { admission, request: &request.requests[index], state }.cause(failure));
    let after_others = (0..index).any(|earlier| !request.is_init(earlier) && !request.requests[earlier].is_empty());
    if request.requests.len() > 1 { reason.of_container(&request.containers[index].name, after_others) } else { reason }
}

struct RejectionAnalysis<'a> {
    admission: &'a PodAdmission<'a>,
    request: &'a ContainerRequest,
    state: &'a AllocationState,
}

/// One resource of the request; all kinds of memory are one.
struct RequestedResource<'a> {
    hints: &'a dyn HintProvider,
    needs: Vec<NumaNeed>,
    span: Option<u32>,
}

impl RejectionAnalysis<'_> {
    fn cause(&self, failure: AdmissionError) -> KubeletCause {
        let (cpus, machine) = (self.request.cpus, self.admission.machine);
        let mut pools = self.request.devices.iter().map(|(slot, _)| self.admission.pool(*slot));
        if let Some(pool) = pools.find(|pool| pool.healthy.is_empty()) {
            return KubeletCause::NoHealthyDevice { resource: pool.resource.clone() };
        }
        match failure {
            AdmissionError::Topology => self.misalignment(),
            AdmissionError::Memory => self.memory_shortage(),
            AdmissionError::Devices { request } => {
                let (slot, count) = self.request.devices[request];
                let supply = &self.admission.devices[slot];
                exhausted(
                    &self.admission.pool(slot).resource,
                    count,
                    (supply.free.len() + supply.reusable.len()) as u64,
                )
            }
            AdmissionError::PartialCore { threads } => KubeletCause::PartialCore { cpus, threads },
            AdmissionError::TooFewCores { free } => KubeletCause::TooFewCores { cpus, free },
            AdmissionError::TooFewCpus { free } => exhausted(CPU, cpus, free),
            AdmissionError::Spread => KubeletCause::SpreadFails { cpus },
            AdmissionError::FractionalBytes { kind } => {
                let resource = machine.memory.as_ref().map(|memory| memory.kinds[kind].clone()).unwrap_or_default();
                KubeletCause::FractionalBytes { resource }
            }
        }
    }

    fn misalignment(&self) -> KubeletCause {
        let offers = self.admission.provider_hints(self.request);
        let mut suspects = self.suspects(&offers);
        if let Some(too_large) = suspects.iter().find(|suspect| suspect.span.is_none()) {
            return scarcest(&too_large.needs);
        }
        let span = suspects.iter().filter_map(|suspect| suspect.span).max().unwrap_or(1);
        let with_span = |wanted: &dyn Fn(&RequestedResource) -> bool| {
            let suspect = suspects.iter().find(|suspect| wanted(suspect))?;
            Some((suspect.needs.clone(), suspect.span?))
        };
        if let Some(narrow) = with_span(&|suspect| suspect.span != Some(span) && !suspect.hints.prefers_wider())
            && let Some(wide) = with_span(&|suspect| suspect.span == Some(span))
        {
            return KubeletCause::UnequalSpans { narrow, wide };
        }
        if let Some(memory) = offers.memory
            && self.merges(ProviderHints {
                memory: Some(without_groups(memory)),
                ..self.admission.provider_hints(self.request)
            })
        {
            return self.groups_in_the_way(memory, span);
        }
        let tie = self.tie();
        // Where one resource has no room whatever the others do, the others are noise.
        if let Some(blocker) = suspects.iter().position(|suspect| !has_room(suspect.hints, span)) {
            suspects = vec![suspects.swap_remove(blocker)];
        }
        KubeletCause::NoNumaRoom { span, needs: suspects.into_iter().flat_map(|suspect| suspect.needs).collect(), tie }
    }

    fn suspects<'s>(&self, offers: &'s ProviderHints) -> Vec<RequestedResource<'s>> {
        let counted = |resource: &str, hints: &'s CountHints| {
            (hints as &dyn HintProvider, vec![self.need(resource, hints.need, |node| hints.usable_on(node))])
        };
        let cpus = offers.cpus.iter().map(|hints| counted(CPU, hints));
        let devices = offers.devices.iter().map(|(slot, hints)| counted(&self.admission.pool(*slot).resource, hints));
        let memory = offers.memory.iter().filter(|hints| hints.has_any());
        let memory = memory.map(|hints| (hints as &dyn HintProvider, self.memory_needs(*hints)));
        let suspect = |(hints, needs)| RequestedResource { hints, needs, span: self.span_of(hints) };
        cpus.chain(devices).chain(memory).map(suspect).collect()
    }

    fn merges(&self, offers: ProviderHints) -> bool {
        matches!(offers.merge(self.admission.machine, &mut StepBudget::full()), Ok(Some(_)))
    }

    /// The init container without whose hold on later containers the merge would succeed.
    fn tie(&self) -> Option<InitTie> {
        let admission = self.admission;
        let mut inits = admission.allocations.iter().filter(|allocation| allocation.init).peekable();
        inits.peek()?;
        let mut offers = admission.provider_hints(self.request);
        let untie = |hints: &mut CountHints| hints.ties.drain(..).collect::<NumaMask>();
        let cpu_nodes = offers.cpus.as_mut().map(untie).unwrap_or_default();
        let devices: Vec<_> = offers.devices.iter_mut().map(|(slot, hints)| (*slot, untie(hints))).collect();
        let (init, resource, nodes) = if !cpu_nodes.is_empty() {
            (inits.find(|init| init.cpus.intersects(&admission.cpus.reusable))?, Name::new_static(CPU), cpu_nodes)
        } else {
            let (slot, nodes) = devices.into_iter().find(|(_, nodes)| !nodes.is_empty())?;
            let init =
                inits.find(|init| init.devices.iter().any(|(pool, _)| *pool == admission.request.pools[slot]))?;
            (init, admission.pool(slot).resource.clone(), nodes)
        };
        self.merges(offers).then(|| InitTie { container: init.container.clone(), resource, nodes })
    }

    fn memory_shortage(&self) -> KubeletCause {
        let Some(memory) = self.admission.provider_hints(self.request).memory else {
            return KubeletCause::TooManyCases;
        };
        match self.span_of(&memory).filter(|_| without_groups(memory).has_any()) {
            Some(span) if has_room(&without_groups(memory), span) => self.groups_in_the_way(memory, span),
            Some(span) => KubeletCause::NoNumaRoom { span, needs: self.memory_needs(memory), tie: None },
            None => scarcest(&self.memory_needs(memory)),
        }
    }

    /// The number of NUMA nodes that the policy wants for the resource; `None` if the machine is too small.
    fn span_of(&self, hints: &dyn HintProvider) -> Option<u32> {
        if self.admission.machine.settings.policy == TopologyPolicy::SingleNumaNode {
            return Some(1);
        }
        hints.narrowest(&mut StepBudget::full()).unwrap_or(Some(hints.nodes().count()))
    }

    fn groups_in_the_way(&self, memory: MemoryHints, span: u32) -> KubeletCause {
        let mut groups: Vec<_> = memory.supply.state.groups().collect();
        groups.sort();
        groups.dedup();
        if groups.iter().any(|group| group.count() != span) {
            groups.retain(|group| group.count() != span);
        }
        let needs = self.memory_needs(memory);
        if groups.is_empty() {
            return KubeletCause::NoNumaRoom { span, needs, tie: None };
        }
        let groups = groups.into_iter().map(|nodes| MemoryGroup { nodes, holders: self.state.holders_of(nodes) });
        KubeletCause::MemoryGroups { span, needs, groups: groups.collect() }
    }

    fn memory_needs(&self, MemoryHints { banks: memory, supply, need, .. }: MemoryHints) -> Vec<NumaNeed> {
        let usable = |kind, node| memory.free(&supply.state, kind, node).saturating_add(supply.reusable(kind, node));
        need.iter().map(|(kind, bytes)| self.need(&memory.kinds[*kind], *bytes, |node| usable(*kind, node))).collect()
    }

    fn need(&self, resource: &str, amount: u64, free: impl Fn(NumaMask) -> u64) -> NumaNeed {
        let free = self.admission.machine.nodes().iter().map(|id| Amount::from_units(free(NumaMask::single(id))));
        NumaNeed { resource: Name::new(resource), amount: Amount::from_units(amount), free: free.collect() }
    }
}

fn without_groups(memory: MemoryHints) -> MemoryHints {
    MemoryHints { keep_groups: false, ..memory }
}

/// It only chooses between wordings, so a partial search will do on a very large machine.
fn has_room(hints: &dyn HintProvider, span: u32) -> bool {
    hints.nodes().subsets_of(span).take(1 << 14).any(|mask| hints.offers(mask))
}

fn exhausted(resource: &str, amount: u64, free: u64) -> KubeletCause {
    let (amount, free) = (Amount::from_units(amount), Amount::from_units(free));
    KubeletCause::Exhausted { resource: Name::new(resource), amount, free }
}

/// The need that the whole node falls furthest short of.
fn scarcest(needs: &[NumaNeed]) -> KubeletCause {
    let free = |need: &NumaNeed| need.free.iter().copied().sum::<Amount>();
    needs.iter().max_by_key(|need| need.amount - free(need)).map_or(KubeletCause::TooManyCases, |need| {
        KubeletCause::Exhausted { resource: need.resource.clone(), amount: need.amount, free: free(need) }
    })
}

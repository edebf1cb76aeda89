//! Finds what stood in the way of a rejected pod, with the numbers.

use super::admission::{PodAdmission, ProviderHints};
use super::budget::StepBudget;
use super::count_hints::{Available, CountHints};
use super::errors::{AdmissionAbort, AdmissionError};
use super::hint_cost;
use super::memory_manager::MemoryHints;
use super::outcomes::Rejection;
use super::request::ContainerRequest;
use super::settings::TopologyPolicy;
use super::state::AllocationState;
use super::topology_manager::HintProvider;
use crate::model::numa::NumaMask;
use crate::model::reason::{InitTie, KubeletCause, KubeletReason, MemoryGroup, NumaNeed};
use crate::model::resources::CPU;
use crate::model::{Amount, Name};

pub(super) fn explain(rejection: &Rejection, state: &AllocationState) -> KubeletReason {
    let Rejection { ref admission, error } = *rejection;
    let (request, index) = (admission.request, admission.allocations.len());
    if error == AdmissionError::Topology && admission.machine.settings.pod_scope {
        return RejectionAnalysis { admission, request: &request.total(), state }.cause(error).into();
    }
    let reason =
        KubeletReason::from(RejectionAnalysis { admission, request: &request.requests[index], state }.cause(error));
    let after_others = (0..index).any(|earlier| !request.is_init(earlier) && !request.requests[earlier].is_empty());
    if request.requests.len() > 1 { reason.of_container(&request.containers[index].name, after_others) } else { reason }
}

/// Why there is no verdict.
pub(super) fn explain_abort(admission: &PodAdmission, abort: AdmissionAbort) -> KubeletCause {
    match (abort, admission.request.requests.get(admission.allocations.len())) {
        (AdmissionAbort::KubeletHangs, Some(request)) => KubeletCause::SpreadHangs { cpus: request.cpus },
        (AdmissionAbort::SlowHintSearch, _) => hint_cost::explain(admission),
        _ => KubeletCause::TooManyCases,
    }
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
    fn cause(&self, error: AdmissionError) -> KubeletCause {
        let cpus = self.request.cpus;
        let mut pools = self.request.devices.iter().map(|(slot, _)| self.admission.pool(*slot));
        if let Some(pool) = pools.find(|pool| pool.healthy.is_empty()) {
            return KubeletCause::NoHealthyDevice { resource: pool.resource.clone() };
        }
        match error {
            AdmissionError::Topology => self.misalignment(),
            AdmissionError::Memory => self.memory_shortage(),
            AdmissionError::Devices { request } => {
                let (slot, count) = self.request.devices[request];
                let Available { free, reusable } = &self.admission.devices[slot];
                exhausted(&self.admission.pool(slot).resource, count, (free.len() + reusable.len()) as u64)
            }
            AdmissionError::PartialCore { threads } => KubeletCause::PartialCore { cpus, threads },
            AdmissionError::TooFewCores { free } => KubeletCause::TooFewCores { cpus, free },
            AdmissionError::TooFewCpus { free } => exhausted(CPU, cpus, free),
            AdmissionError::Spread => KubeletCause::SpreadFails { cpus },
            AdmissionError::FractionalBytes { kind } => {
                let resource = self.admission.machine.memory.as_ref().map(|memory| memory.kinds[kind].clone());
                KubeletCause::FractionalBytes { resource: resource.unwrap_or_default() }
            }
        }
    }

    fn misalignment(&self) -> KubeletCause {
        let all_hints = self.admission.provider_hints(self.request);
        let mut resources = self.resources(&all_hints);
        if let Some(too_large) = resources.iter().find(|resource| resource.span.is_none()) {
            return scarcest(&too_large.needs);
        }
        let span = resources.iter().filter_map(|resource| resource.span).max().unwrap_or(1);
        let with_span = |wanted: &dyn Fn(&RequestedResource) -> bool| {
            let resource = resources.iter().find(|resource| wanted(resource))?;
            Some((resource.needs.clone(), resource.span?))
        };
        if let Some(narrow) = with_span(&|resource| resource.span != Some(span) && !resource.hints.prefers_wider())
            && let Some(wide) = with_span(&|resource| resource.span == Some(span))
        {
            return KubeletCause::UnequalSpans { narrow, wide };
        }
        if let Some(memory) = all_hints.memory
            && let others = self.admission.provider_hints(self.request)
            && self.merges(ProviderHints { memory: Some(without_groups(memory)), ..others })
        {
            return self.groups_in_the_way(memory, span);
        }
        let tie = self.tie();
        // Where one resource does not fit whatever the others do, the others are noise.
        if let Some(blocker) = resources.iter().position(|resource| !has_hint_of_size(resource.hints, span)) {
            resources = vec![resources.swap_remove(blocker)];
        }
        KubeletCause::NoNumaRoom {
            span,
            needs: resources.into_iter().flat_map(|resource| resource.needs).collect(),
            tie,
        }
    }

    fn resources<'s>(&self, all_hints: &'s ProviderHints) -> Vec<RequestedResource<'s>> {
        let counted = |resource: &str, hints: &'s CountHints| {
            (hints as &dyn HintProvider, vec![self.need(resource, hints.need, |node| hints.usable_on(node))])
        };
        let cpus = all_hints.cpus.iter().map(|hints| counted(CPU, hints));
        let devices =
            all_hints.devices.iter().map(|(slot, hints)| counted(&self.admission.pool(*slot).resource, hints));
        let memory = all_hints.memory.iter().filter(|hints| hints.has_any());
        let memory = memory.map(|hints| (hints as &dyn HintProvider, self.memory_needs(*hints)));
        let resource = |(hints, needs)| RequestedResource { hints, needs, span: self.span_of(hints) };
        cpus.chain(devices).chain(memory).map(resource).collect()
    }

    fn merges(&self, all_hints: ProviderHints) -> bool {
        matches!(all_hints.merge(self.admission.machine, &mut StepBudget::full()), Ok(Some(_)))
    }

    /// The init container without whose reusable CPUs or devices the merge would succeed.
    fn tie(&self) -> Option<InitTie> {
        let admission = self.admission;
        let mut inits = admission.allocations.iter().filter(|allocation| allocation.init).peekable();
        inits.peek()?;
        let mut all_hints = admission.provider_hints(self.request);
        let untie = |hints: &mut CountHints| hints.ties.drain(..).collect::<NumaMask>();
        let cpu_nodes = all_hints.cpus.as_mut().map(untie).unwrap_or_default();
        let devices: Vec<_> = all_hints.devices.iter_mut().map(|(slot, hints)| (*slot, untie(hints))).collect();
        let (init, resource, nodes) = if !cpu_nodes.is_empty() {
            (inits.find(|init| init.cpus.intersects(&admission.cpus.reusable))?, Name::new_static(CPU), cpu_nodes)
        } else {
            let (slot, nodes) = devices.into_iter().find(|(_, nodes)| !nodes.is_empty())?;
            let init =
                inits.find(|init| init.devices.iter().any(|(pool, _)| *pool == admission.request.pools[slot]))?;
            (init, admission.pool(slot).resource.clone(), nodes)
        };
        self.merges(all_hints).then(|| InitTie { container: init.container.clone(), resource, nodes })
    }

    fn memory_shortage(&self) -> KubeletCause {
        let Some(memory) = self.admission.provider_hints(self.request).memory else {
            return KubeletCause::TooManyCases;
        };
        match self.span_of(&memory).filter(|_| without_groups(memory).has_any()) {
            Some(span) if has_hint_of_size(&without_groups(memory), span) => self.groups_in_the_way(memory, span),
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
        let mut groups: Vec<_> = memory.available.state.groups().collect();
        groups.sort();
        groups.dedup();
        if groups.iter().any(|group| group.count() != span) {
            groups.retain(|group| group.count() != span);
        }
        let needs = self.memory_needs(memory);
        if groups.is_empty() {
            return KubeletCause::NoNumaRoom { span, needs, tie: None };
        }
        let groups = groups.into_iter().map(|nodes| MemoryGroup { nodes, pods: self.state.pods_with_memory_on(nodes) });
        KubeletCause::MemoryGroups { span, needs, groups: groups.collect() }
    }

    fn memory_needs(&self, MemoryHints { topology: memory, available, need, .. }: MemoryHints) -> Vec<NumaNeed> {
        let usable =
            |kind, node| memory.free(&available.state, kind, node).saturating_add(available.reusable(kind, node));
        need.iter().map(|(kind, bytes)| self.need(&memory.kinds[*kind], *bytes, |node| usable(*kind, node))).collect()
    }

    fn need(&self, resource: &str, amount: u64, free: impl Fn(NumaMask) -> u64) -> NumaNeed {
        let numa_nodes = self.admission.machine.nodes();
        let free = numa_nodes.iter().map(|id| Amount::from_units(free(NumaMask::single(id)))).collect();
        NumaNeed { resource: Name::new(resource), amount: Amount::from_units(amount), numa_nodes, free }
    }
}

fn without_groups(memory: MemoryHints) -> MemoryHints {
    MemoryHints { keep_groups: false, ..memory }
}

/// It only chooses between wordings, so a partial search will do on a very large machine.
fn has_hint_of_size(hints: &dyn HintProvider, span: u32) -> bool {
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

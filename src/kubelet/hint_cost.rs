//! How long the kubelet takes over a pod's topology hints.
//!
//! Each manager tries every set of its NUMA nodes, and the Topology Manager every combination of one hint per resource.
//! The kubelet does both in its sync loop, where no other pod starts or stops meanwhile. The figures below are fitted
//! to `cargo bench --bench differential -- --hint-search`.

use smallvec::SmallVec;

use super::admission::{PodAdmission, ProviderHints};
use super::memory_manager::MemoryHints;
use super::settings::TopologyPolicy;
use super::topology_manager::HintProvider;
use crate::model::Name;
use crate::model::numa::NumaMask;
use crate::model::reason::{HintSearch, KubeletCause};
use crate::model::resources::{CPU, MEMORY};

/// CPUs, memory and one kind of device on 8 NUMA nodes take a few seconds, which is in everyday use.
const MAX_SECONDS: f64 = 60.0;
/// On more NUMA nodes, counting a resource's hints would itself take too long, and every set is taken for one.
const MAX_COUNTED_NODES: u32 = 16;

fn cpu_set_nanos(cpus: f64, nodes: f64) -> f64 {
    600.0 + cpus * (80.0 + 7.5 * nodes)
}

fn device_set_nanos(devices: f64) -> f64 {
    1500.0 + 105.0 * devices
}

fn memory_set_nanos(kinds: f64, nodes: f64) -> f64 {
    1000.0 + nodes * (80.0 + 70.0 * kinds)
}

fn combination_nanos(lists: f64) -> f64 {
    120.0 + 45.0 * lists
}

/// What the kubelet has spent on one pod so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HintCost {
    pub seconds: f64,
    /// The step that took longest, and its seconds.
    slowest: (Step, f64),
}

#[derive(Clone, Copy, Debug, Default)]
enum Step {
    Cpus(NumaMask),
    /// With the position in the request's pools.
    Devices(NumaMask, usize),
    Memory,
    #[default]
    Merge,
}

fn sets_of(nodes: NumaMask) -> f64 {
    ((1u128 << nodes.count()) - 1) as f64
}

impl HintCost {
    pub fn is_too_high(&self) -> bool {
        self.seconds > MAX_SECONDS
    }

    /// Adds one round of listing these hints and merging them.
    pub fn add_merge(&mut self, admission: &PodAdmission, hints: &ProviderHints) {
        let mut lists = SmallVec::<[&dyn HintProvider; 4]>::new();
        if let Some(cpus) = &hints.cpus {
            let each = cpu_set_nanos(cpus.total() as f64, cpus.nodes.count().into());
            self.add(Step::Cpus(cpus.nodes), sets_of(cpus.nodes) * each);
            lists.push(cpus);
        }
        for (slot, devices) in &hints.devices {
            let available = &admission.devices[*slot];
            // The device manager alone gives up early where the whole node has too few.
            if (available.free.len() + available.reusable.len()) as u64 >= devices.need {
                let nodes = if devices.nodes.is_empty() { admission.machine.nodes() } else { devices.nodes };
                self.add(Step::Devices(nodes, *slot), sets_of(nodes) * device_set_nanos(devices.total() as f64));
                lists.push(devices);
            }
        }
        if let Some(memory) = &hints.memory {
            self.add_memory_search(memory);
            lists.push(memory);
        }
        if self.is_too_high() {
            return;
        }
        let only_singles = admission.machine.settings.policy == TopologyPolicy::SingleNumaNode;
        let each = combination_nanos(lists.iter().map(|list| list.copies() as f64).sum());
        let nanos = |length: fn(&dyn HintProvider, bool) -> f64| {
            let lengths = lists.iter().map(|list| length(*list, only_singles).max(1.0).powi(list.copies() as i32));
            each * lengths.product::<f64>()
        };
        // The bound costs nothing to find, and nearly always shows that the pod is far from the limit.
        let bound = nanos(most_hints);
        let is_far = bound / 1e9 * admission.request.requests.len() as f64 <= MAX_SECONDS / 4.0;
        self.add(Step::Merge, if is_far { bound } else { nanos(count_hints) });
    }

    /// The Memory Manager also lists its hints for itself, where the Topology Manager gives it none that will do.
    pub fn add_memory_search(&mut self, memory: &MemoryHints) {
        let nodes = memory.nodes();
        self.add(Step::Memory, sets_of(nodes) * memory_set_nanos(memory.need.len() as f64, nodes.count().into()));
    }

    fn add(&mut self, step: Step, nanos: f64) {
        let seconds = nanos / 1e9;
        self.seconds += seconds;
        if seconds > self.slowest.1 {
            self.slowest = (step, seconds);
        }
    }
}

fn most_hints(list: &dyn HintProvider, only_singles: bool) -> f64 {
    if only_singles { list.nodes().count().into() } else { sets_of(list.nodes()) }
}

fn count_hints(list: &dyn HintProvider, only_singles: bool) -> f64 {
    let nodes = list.nodes();
    if only_singles {
        nodes.iter().filter(|id| list.offers(NumaMask::single(*id))).count() as f64
    } else if nodes.count() <= MAX_COUNTED_NODES {
        nodes.subsets().skip(1).filter(|mask| list.offers(*mask)).count() as f64
    } else if list.has_any() {
        sets_of(nodes)
    } else {
        0.0
    }
}

/// For an admission that stopped because its cost was too high.
pub(super) fn explain(admission: &PodAdmission) -> KubeletCause {
    let (machine, HintCost { seconds, slowest: (step, _) }) = (admission.machine, admission.hint_cost);
    let search = match step {
        Step::Cpus(nodes) => HintSearch::Cpus { nodes: nodes.count() },
        Step::Memory => HintSearch::Memory { nodes: machine.nodes().count() },
        Step::Devices(nodes, slot) => {
            let pool = admission.pool(slot);
            let with_devices = pool.device_nodes().count();
            HintSearch::Devices { resource: pool.resource.clone(), nodes: nodes.count(), with_devices }
        }
        Step::Merge => HintSearch::Merge {
            resources: aligned_resources(admission),
            is_single_numa_node: machine.settings.policy == TopologyPolicy::SingleNumaNode,
        },
    };
    KubeletCause::SlowHintSearch { seconds: seconds as u64, search }
}

fn aligned_resources(admission: &PodAdmission) -> Vec<Name> {
    let request = admission.request.total();
    let cpus = (request.cpus > 0).then(|| Name::new_static(CPU));
    let kind = |(kind, _): &(usize, u64)| {
        admission.machine.memory.as_ref().map_or(Name::new_static(MEMORY), |memory| memory.kinds[*kind].clone())
    };
    let pools = request.devices.iter().map(|(slot, _)| admission.pool(*slot)).filter(|pool| pool.has_affinity());
    cpus.into_iter().chain(request.memory.iter().map(kind)).chain(pools.map(|pool| pool.resource.clone())).collect()
}

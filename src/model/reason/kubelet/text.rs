//! A kubelet's refusal in words for the owner of the pod.

use std::fmt::{self, Display, Formatter};

use super::{
    HintSearch, InitTie, KubeletCause, KubeletReason, KubeletReasonDetails, MemoryGroup, Nondeterminism, NumaNeed,
};
use crate::api::version::Behavior;
use crate::model::numa::NumaMask;
use crate::model::resources::{CPU, MEMORY, PODS, is_hugepages};
use crate::model::{Amount, Resolvability};

const MEBIBYTE: i128 = 1 << 20;
/// A busy node has a hundred pods, and an event is cut at 1,024 bytes.
const MAX_NAMED: usize = 3;

impl Display for KubeletReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(nondeterminism) = self.0.nondeterminism {
            f.write_str(match nondeterminism {
                Nondeterminism::DevicePick => "the kubelet picks devices at random, and after some picks ",
                Nondeterminism::InitMemory => {
                    "another pod's init container is about to give back memory, and it may be that "
                }
                Nondeterminism::ReleaseOrder => {
                    "the kubelet frees ended pods' memory in random order, and it may be that "
                }
                Nondeterminism::DeviceHintRule => {
                    "kubelets of this version align devices by two different rules, and under one of them "
                }
                Nondeterminism::UnseenDevices => {
                    "the kubelet does not say where its unhealthy devices are, and it may be that "
                }
            })?;
        }
        f.write_str(&self.0.sentence())
    }
}

impl KubeletReasonDetails {
    fn sentence(&self) -> String {
        use KubeletCause::*;
        let who = self.container.as_ref().map_or("the pod".into(), |name| format!("container {name:?}"));
        let (when, way_out) = (self.when(), self.way_out());
        match &self.cause {
            NoNumaRoom { span, needs, tie } => {
                let ending = tie.as_ref().map_or(format!("; {way_out}"), tied);
                format!("{who} needs {} on {}, and {when}{}{ending}", wanted(needs), nodes(*span), free(needs))
            }
            UnequalSpans { narrow: (narrow, few), wide: (wide, many) } => format!(
                "{who} needs {} for {} but {} for {}, and the restricted policy wants the same number for both; \
                 change one of the two requests to match",
                nodes(*many),
                wanted(wide),
                nodes(*few),
                wanted(narrow),
            ),
            MemoryGroups { span, needs, groups } => format!(
                "{who} needs {} on {}, but a NUMA node serves one memory group at a time, and {}; {}",
                wanted(needs),
                nodes(*span),
                held_groups(groups),
                if groups.iter().any(|group| group.pods.is_empty()) {
                    "ask for memory on the same number of NUMA nodes in every container"
                } else {
                    "wait for the holders to end"
                },
            ),
            Exhausted { resource, amount, free } => format!(
                "{who} needs {}, and {when}the kubelet has {} left to pin; {way_out}",
                amount_of(*amount, resource),
                free_figure(*free, resource),
            ),
            NoHealthyDevice { resource } => {
                format!("{who} names {resource}, and the node has no healthy one; check its device plugin")
            }
            PartialCore { cpus, threads } => {
                let below = cpus - cpus.checked_rem(*threads).unwrap_or(0);
                let lower = if below == 0 { String::new() } else { format!("{below} or ") };
                format!(
                    "{who} asks for {}, and the node hands out only whole cores of {threads} CPUs (full-pcpus-only); \
                     ask for {lower}{}",
                    amount_of(Amount::from_units(*cpus), CPU),
                    below.saturating_add(*threads),
                )
            }
            TooFewCores { cpus, free } => {
                format!(
                    "{who} needs {cpus} CPUs in whole cores (full-pcpus-only), and {when}{free} are free; {way_out}"
                )
            }
            SpreadFails { cpus } | SpreadHangs { cpus } => format!(
                "the kubelet's distribute-cpus-across-numa option cannot spread {cpus} CPUs for {who} over what is \
                 free; ask for another number, or wait for the node's pods to change"
            ),
            SlowHintSearch { seconds, search } => format!(
                "the pod would hang the kubelet for about {}, in which no pod starts or stops there: it tries {}",
                rough_time(*seconds),
                hint_search(search),
            ),
            FractionalBytes { resource } => format!(
                "{who} asks for {resource} that is not a whole number of bytes, which the kubelet's Memory Manager \
                 rejects; write it in whole Mi"
            ),
            UnknownPageSize { resource } => {
                format!("{who} names {resource}, a page size that the node lacks; use another size or node")
            }
            PodLevelResourcesOff => "the kubelet has the PodLevelResources feature gate off; move spec.resources into \
                 the containers"
                .into(),
            Sysctl { name } => {
                format!(
                    "the kubelet forbids the sysctl {name:?}; drop it, or add it to the kubelet's allowedUnsafeSysctls"
                )
            }
            StrictGroups => {
                "the node's container runtime lacks supplementalGroupsPolicy: Strict; drop it, or upgrade the runtime"
                    .into()
            }
            UndeclaredFeature { feature } => format!(
                "the pod has {}, and the node does not declare the feature {}; drop that, or use a node that does",
                feature.needed_for(),
                feature.name(),
            ),
            DeviceClassUnsupported { resource } => format!(
                "the pod asks for {resource}, which needs a kubelet with the feature gate DRAExtendedResource on, as \
                 it is by default from version 1.{}; use such a node",
                Behavior::TotalsSkipDraResources.since(),
            ),
            NoDraClaim { resource } => format!(
                "the node gets {resource} from a DRA driver, whose devices only a scheduler allocates; select the node \
                 by affinity in place of nodeName"
            ),
            StoppedPlugin { resource } => format!(
                "the node gets {resource} from a DRA driver, but its Topology Manager still goes by the device plugin; \
                 remove the plugin, and wait 5 minutes and for the pods that have its devices to end"
            ),
            OutOf { resource, allocatable, .. } if resource == PODS => {
                format!("the node is at its limit of {} pods; wait for one to end", allocatable.units())
            }
            OutOf { resource, amount, allocatable, .. } if self.resolvability == Resolvability::Never => format!(
                "the pod needs {}, and the node has {}; {way_out}",
                amount_of(*amount, resource),
                if allocatable.is_zero() {
                    "none".into()
                } else {
                    format!("only {}", free_figure(*allocatable, resource))
                },
            ),
            OutOf { resource, amount, free, allocatable } => format!(
                "the pod needs {}, and the node has {} of {} left; {way_out}",
                amount_of(*amount, resource),
                free_figure(*free, resource),
                free_figure(*allocatable, resource),
            ),
            OsLabel { wanted, actual } => {
                format!("the pod's label kubernetes.io/os is {wanted:?}, and the node runs {actual}; change the label")
            }
            Os { wanted, actual } => {
                format!("the pod's spec.os is {wanted:?}, and the node runs {actual}; select nodes by kubernetes.io/os")
            }
            NodeAffinity => "the node does not match the pod's node selector or affinity; use another node".into(),
            HostPort { port, protocol } => {
                format!("host port {port}/{protocol} is in use on the node; wait for its pod to end, or use another")
            }
            Taint { key } => format!("the node has the NoExecute taint {key}; tolerate it, or wait for it to go"),
            Unmodelled(setting) => format!(
                "berth cannot predict a kubelet with {setting}, so the node takes no pod that it might pin; change \
                 that, or upgrade berth"
            ),
            BadReport(what) => format!("the node's report cannot be used: {what}"),
            TooManyCases => "the kubelet has too many ways to place the pod for berth to check them all; ask for \
                 fewer NUMA nodes' worth, or ask for each kind of device in one container only"
                .into(),
        }
    }

    fn when(&self) -> &'static str {
        match (self.resolvability, self.after_others) {
            (Resolvability::NotNow, false) => "",
            (Resolvability::NotNow, true) => "after the pod's earlier containers ",
            (Resolvability::Never, false) => "even with no other pod ",
            (Resolvability::Never, true) => "after the pod's earlier containers, even with no other pod, ",
        }
    }

    fn way_out(&self) -> &'static str {
        match self.resolvability {
            Resolvability::NotNow => "wait for a pod there to end, or ask for less",
            Resolvability::Never => "ask for less, or use a larger node",
        }
    }
}

fn hint_search(search: &HintSearch) -> String {
    const UNALIGNED: &str = "set its topologyManagerPolicy to none";
    let sets = |nodes, what: &str, way_out: &str| format!("every set of {nodes} NUMA nodes for {what}; {way_out}");
    match search {
        HintSearch::Cpus { nodes } => {
            sets(nodes, "CPUs", &format!("ask for a fractional number of CPUs, or {UNALIGNED}"))
        }
        HintSearch::Memory { nodes } => {
            sets(nodes, MEMORY, "make the pod Burstable, or set the kubelet's memoryManagerPolicy to None")
        }
        HintSearch::Devices { resource, nodes, with_devices } if (1..*nodes).contains(with_devices) => {
            let minor = Behavior::HintsOnlyDeviceNodes.since();
            let upgrade =
                format!("upgrade the kubelet to 1.{minor}, which tries only the {with_devices} that have one");
            sets(nodes, resource, &format!("{upgrade}, or {UNALIGNED}"))
        }
        HintSearch::Devices { resource, nodes, .. } => {
            sets(nodes, resource, &format!("use another node, or {UNALIGNED}"))
        }
        HintSearch::Merge { resources, is_single_numa_node } => format!(
            "every combination of NUMA nodes for {}; ask for fewer of them, or set its topologyManagerPolicy to {}",
            list(resources.iter().map(ToString::to_string)),
            if *is_single_numa_node { "none" } else { "single-numa-node" },
        ),
    }
}

fn rough_time(seconds: u64) -> String {
    let units = [(365 * 86_400, "years"), (86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "seconds"));
    format!("{} {unit}", seconds / length)
}

fn tied(InitTie { container, resource, nodes }: &InitTie) -> String {
    let (what, way_out) = match resource.as_str() {
        CPU => ("CPUs", "a fractional CPU request such as 500m"),
        device => (device, "none of them"),
    };
    format!(
        ", but init container {container:?} gets its {what} on {}, and the kubelet ties later containers to that; \
         give the init container {way_out}, or the same requests as the rest of the pod",
        named(*nodes)
    )
}

fn held_groups(groups: &[MemoryGroup]) -> String {
    let more = groups.len().checked_sub(MAX_NAMED).filter(|more| *more > 0).map(|more| format!("{more} more in use"));
    groups.iter().take(MAX_NAMED).map(held_group).chain(more).collect::<Vec<_>>().join("; ")
}

fn held_group(MemoryGroup { nodes, pods: holders }: &MemoryGroup) -> String {
    let known = holders.iter().filter(|pod| !pod.name.is_empty()).take(MAX_NAMED);
    let mut names: Vec<_> = known.map(|pod| format!("pod {pod}")).collect();
    match holders.len() - names.len() {
        0 if names.is_empty() => names.push("an earlier container of this pod".into()),
        0 => {}
        1 => names.push("another pod".into()),
        others => names.push(format!("{others} other pods")),
    }
    format!("the group of {} is held by {}", named(*nodes), list(names))
}

fn wanted(needs: &[NumaNeed]) -> String {
    list(needs.iter().map(|need| amount_of(need.amount, &need.resource)))
}

fn free(needs: &[NumaNeed]) -> String {
    let figures = |need: &NumaNeed| list(need.free.iter().map(|free| free_figure(*free, &need.resource)));
    let on = named(needs.first().map(|need| need.numa_nodes).unwrap_or_default());
    match needs {
        [only] => format!("{} {} free on {on}", figures(only), if only.free.len() == 1 { "is" } else { "are" }),
        _ => {
            let each: Vec<_> = needs.iter().map(|need| format!("{}: {}", need.resource, figures(need))).collect();
            format!("that is not free together (on {on}, {})", each.join("; "))
        }
    }
}

fn amount_of(amount: Amount, resource: &str) -> String {
    let quantity = amount.to_quantity(resource);
    match (resource, quantity.as_str()) {
        (CPU, "1") => "1 CPU".into(),
        (CPU, figure) => format!("{figure} CPUs"),
        (_, figure) if resource.contains('/') => format!("{figure} {resource}"),
        (_, figure) => format!("{figure} of {resource}"),
    }
}

/// Bytes are rounded down to whole Mi, which people can compare at a glance.
fn free_figure(amount: Amount, resource: &str) -> String {
    let bytes = (resource == MEMORY || is_hugepages(resource)) && amount.units() >= MEBIBYTE;
    let shown = if bytes { Amount::from_units(amount.units() / MEBIBYTE * MEBIBYTE) } else { amount };
    shown.to_quantity(resource).as_str().into()
}

fn nodes(count: u32) -> String {
    if count == 1 { "one NUMA node".into() } else { format!("{count} NUMA nodes") }
}

fn named(nodes: NumaMask) -> String {
    format!("NUMA node{} {}", if nodes.count() == 1 { "" } else { "s" }, list(nodes.iter().map(|id| id.to_string())))
}

/// As `a, b and c`.
fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

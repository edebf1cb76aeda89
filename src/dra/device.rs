//! One device of a ResourceSlice.

use std::fmt;
use std::sync::Arc;

use super::pool::{PoolId, Reach};
use super::selector::SelectorResults;
use crate::api::dra::{
    AttributeView, CapacityView, CounterSetView, DeviceTaintView, DeviceTolerationView, DeviceView, SliceSpecView,
};
use crate::api::interned;
use crate::api::quantity::Quantity;
use crate::model::{Amount, Name};

const STANDARD: &str = "resource.kubernetes.io";

/// In order of preference. No domain stands for the driver's.
const NUMA_ATTRIBUTES: [(Option<&str>, &str); 5] = [
    (Some(STANDARD), "numaNode"),
    (Some("dra.net"), "numaNode"),
    (Some("dra.cpu"), "numaNodeID"),
    (None, "numaNode"),
    (None, "numa"),
];
const PCI_ATTRIBUTES: [(Option<&str>, &str); 4] =
    [(Some(STANDARD), "pciBusID"), (Some("dra.net"), "pciAddress"), (None, "pciBusID"), (None, "pciAddress")];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    /// First, because it tells devices apart soonest.
    pub name: Name,
    pub driver: Name,
    pub pool: Name,
}

#[derive(Debug)]
pub struct Device {
    pub id: DeviceId,
    /// As its driver gives it.
    pub numa_node: Option<u32>,
    /// In lower case, such as `0000:3b:00.0`.
    pub pci_address: Option<Name>,
    /// Such as `pci0000:3a`.
    pub pcie_root: Option<Name>,
    /// Whether its slice is not that of a single node, so that pods on several may compete for it.
    pub is_shared: bool,
    /// Whether several claims can each have a part of its capacity.
    pub allows_multiple_allocations: bool,
    pub(super) reach: Arc<Reach>,
    pub(super) attributes: Box<[(QualifiedName, Attribute)]>,
    pub(super) capacity: Box<[Capacity]>,
    pub(super) counters: Box<[(CounterId, Amount)]>,
    /// Only those that keep claims away.
    taints: Box<[DeviceTaintView]>,
    pub(super) results: SelectorResults,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct QualifiedName {
    pub id: Name,
    pub domain: Name,
}

#[derive(Debug, PartialEq)]
pub(super) enum Attribute {
    Int(i64),
    Bool(bool),
    Text(Name),
    Version(Name),
    List(Box<[Attribute]>),
}

/// The names of a counter set and of a counter in it.
pub(super) type CounterId = (Name, Name);

#[derive(Debug)]
pub(super) struct Capacity {
    /// As the slice spells it, which is how requests and allocations name it.
    pub key: Name,
    pub name: QualifiedName,
    pub value: Amount,
    policy: Option<Box<RequestPolicy>>,
}

#[derive(Debug)]
struct RequestPolicy {
    default: Option<Amount>,
    /// In ascending order.
    valid_values: Vec<Amount>,
    min: Amount,
    max: Option<Amount>,
    step: Option<Amount>,
}

/// The API server has checked these quantities, so one that we cannot read is too large, and stays so.
pub(super) fn amount(quantity: &Quantity) -> Amount {
    Amount::parse(quantity).unwrap_or(Amount::MAX).max(Amount::ZERO)
}

pub(super) fn counters(sets: &[CounterSetView]) -> impl Iterator<Item = (CounterId, Amount)> {
    sets.iter().flat_map(|set| {
        set.counters.iter().map(|(name, counter)| ((interned(&set.name), interned(name)), amount(&counter.value)))
    })
}

impl DeviceId {
    pub(super) fn pool_id(&self) -> PoolId {
        (self.driver.clone(), self.pool.clone())
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.driver, self.pool, self.name)
    }
}

impl QualifiedName {
    pub fn parse(name: &str, default_domain: &str) -> Self {
        let (domain, id) = name.split_once('/').unwrap_or((default_domain, name));
        Self { id: interned(id), domain: interned(domain) }
    }
}

impl Attribute {
    fn of(view: &AttributeView) -> Self {
        let text = view.string.as_deref().map(interned).map(Self::Text);
        let scalar = view.int.map(Self::Int).or(view.bool.map(Self::Bool)).or(text);
        scalar.or(view.version.clone().map(Self::Version)).unwrap_or_else(|| {
            let plain = view.ints.iter().copied().map(Self::Int).chain(view.bools.iter().copied().map(Self::Bool));
            let texts = view.strings.iter().cloned().map(Self::Text);
            Self::List(plain.chain(texts).chain(view.versions.iter().cloned().map(Self::Version)).collect())
        })
    }

    /// A single value counts as a list of one.
    pub fn values(&self) -> &[Self] {
        if let Self::List(values) = self { values } else { std::slice::from_ref(self) }
    }
}

impl Capacity {
    fn of(key: &Name, view: &CapacityView, driver: &str) -> Self {
        let policy = view.request_policy.as_ref().map(|policy| {
            let range = policy.valid_range.as_ref();
            Box::new(RequestPolicy {
                default: policy.default.as_ref().map(amount),
                valid_values: policy.valid_values.iter().map(amount).collect(),
                min: range.map_or(Amount::ZERO, |range| amount(&range.min)),
                max: range.and_then(|range| range.max.as_ref()).map(amount),
                step: range.and_then(|range| range.step.as_ref()).map(amount).filter(|step| !step.is_zero()),
            })
        });
        Self { key: interned(key), name: QualifiedName::parse(key, driver), value: amount(&view.value), policy }
    }

    /// What a request takes of it. `None` if the policy allows nothing that large.
    pub fn consumed_by(&self, requested: Option<Amount>) -> Option<Amount> {
        let Some(policy) = &self.policy else { return Some(requested.unwrap_or(self.value)) };
        let Some(requested) = requested else { return Some(policy.default.unwrap_or(self.value)) };
        if !policy.valid_values.is_empty() {
            return policy.valid_values.iter().copied().find(|valid| *valid >= requested);
        }
        let above = requested.less(policy.min);
        let in_steps = |step: Amount| step.times(above.millis().saturating_add(step.millis() - 1) / step.millis());
        let rounded = policy.min + policy.step.map_or(above, in_steps);
        policy.max.is_none_or(|max| rounded <= max).then_some(rounded)
    }
}

impl Device {
    /// `of_slice` is `None` where each device says which nodes reach it.
    pub(super) fn of(view: &DeviceView, slice: &SliceSpecView, of_slice: Option<&Arc<Reach>>) -> Self {
        let driver = &slice.driver;
        let own_reach = || {
            let reach = Reach::of(view.node_name.as_ref(), view.node_selector.as_ref(), view.all_nodes);
            Arc::new(reach.unwrap_or(Reach::Node(Name::default())))
        };
        let attributes = view.attributes.iter().map(|(key, it)| (QualifiedName::parse(key, driver), Attribute::of(it)));
        let taints = view.taints.iter().filter(|taint| taint.effect == "NoSchedule" || taint.effect == "NoExecute");
        let mut device = Self {
            id: DeviceId { name: view.name.clone(), driver: interned(driver), pool: slice.pool.name.clone() },
            numa_node: None,
            pci_address: None,
            pcie_root: None,
            is_shared: !of_slice.is_some_and(|reach| matches!(**reach, Reach::Node(_))),
            allows_multiple_allocations: view.allow_multiple_allocations == Some(true),
            reach: of_slice.cloned().unwrap_or_else(own_reach),
            attributes: attributes.collect(),
            capacity: view.capacity.iter().map(|(key, capacity)| Capacity::of(key, capacity, driver)).collect(),
            counters: counters(&view.consumes_counters).collect(),
            taints: taints.cloned().collect(),
            results: SelectorResults::default(),
        };
        // Drivers pass on the kernel's -1 for a device of no NUMA node.
        device.numa_node = device.first_of(&NUMA_ATTRIBUTES, |value| match value {
            Attribute::Int(id) => u32::try_from(*id).ok(),
            Attribute::Text(id) => id.parse().ok(),
            _ => None,
        });
        let text = |value: &Attribute| match value {
            Attribute::Text(text) => Some(Name::new(text.to_ascii_lowercase())),
            _ => None,
        };
        device.pci_address = device.first_of(&PCI_ATTRIBUTES, text);
        device.pcie_root = device.first_of(&[(Some(STANDARD), "pcieRoot")], text);
        device
    }

    /// A list starts with the device's own value.
    fn first_of<T>(&self, names: &[(Option<&str>, &str)], read: impl Fn(&Attribute) -> Option<T>) -> Option<T> {
        let driver = self.id.driver.as_str();
        names.iter().find_map(|(domain, id)| read(self.attribute(domain.unwrap_or(driver), id)?.values().first()?))
    }

    pub(super) fn attribute(&self, domain: &str, id: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(name, _)| name.id == id && name.domain == domain).map(|(_, value)| value)
    }

    pub(super) fn is_tolerated_by(&self, tolerations: &[DeviceTolerationView]) -> bool {
        self.taints.iter().all(|taint| {
            tolerations.iter().any(|it| {
                (it.effect.is_empty() || it.effect == taint.effect)
                    && (it.key.is_empty() || it.key == taint.key)
                    && (it.operator == "Exists" || it.value == taint.value)
            })
        })
    }
}

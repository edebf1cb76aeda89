//! What a ResourceClaim asks for, and what it has been given.

use std::sync::Arc;

use super::device::{DeviceId, QualifiedName, amount};
use super::selector::{Selector, check_number};
use crate::api::dra::{AllocationView, ClaimSpecView, DeviceTolerationView, ExactRequestView, ResourceClaimView};
use crate::api::quantity::ResourceList;
use crate::api::{interned, meta};
use crate::model::reason::DeviceCause;
use crate::model::{Name, ObjectId, Resources, Uid};

const SCHEDULER_FINALIZER: &str = "resource.kubernetes.io/delete-protection";

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// For each request, its alternatives in order of preference.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub(super) constraints: Vec<Constraint>,
    /// Something in it that berth does not know.
    unsupported: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    /// As an allocation names it: `request`, or `request/subrequest`.
    pub name: Name,
    pub class: Name,
    /// `None` for all that match.
    pub count: Option<u32>,
    pub admin_access: bool,
    pub(super) selectors: Vec<Selector>,
    pub(super) tolerations: Vec<DeviceTolerationView>,
    pub(super) capacity: Resources,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Constraint {
    /// Empty for all.
    requests: Vec<Name>,
    pub attribute: QualifiedName,
    /// Otherwise the values have to match.
    pub is_distinct: bool,
}

#[derive(Clone, Debug)]
pub struct ClaimInfo {
    pub id: ObjectId,
    pub version: Name,
    pub spec: Arc<ClaimSpec>,
    /// The pod for which it was made.
    pub owner: Option<Uid>,
    pub reserved_for: Vec<Uid>,
    /// `None` until it is allocated.
    pub results: Option<Vec<DeviceResult>>,
    /// The one node to which the allocation ties it.
    pub node: Option<Name>,
    /// Whether it has the scheduler's finalizer, which marks an allocation that ends when no pod uses it.
    pub is_protected: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceResult {
    pub request: Name,
    pub device: DeviceId,
    /// Such a result takes nothing from other claims.
    pub admin_access: bool,
    /// It has only the `consumed` part of the device.
    pub is_share: bool,
    pub consumed: Resources,
}

fn amounts(list: &ResourceList) -> Resources {
    list.iter().map(|(name, quantity)| (name.clone(), amount(quantity))).collect()
}

impl ClaimSpec {
    pub fn of(view: &ClaimSpecView) -> Self {
        let mut spec = Self::default();
        for request in &view.devices.requests {
            let exact = request.exactly.iter().map(|exact| (request.name.clone(), exact));
            let others = request.first_available.iter().map(|it| (format!("{}/{}", request.name, it.name).into(), it));
            let alternatives: Vec<_> = exact.chain(others).map(|(name, view)| spec.request(name, view)).collect();
            if alternatives.is_empty() {
                spec.unsupported = Some(format!("request {}, which has no exactly or firstAvailable", request.name));
            }
            spec.requests.push(alternatives);
        }
        for (index, constraint) in view.devices.constraints.iter().enumerate() {
            match constraint.match_attribute.as_ref().or(constraint.distinct_attribute.as_ref()) {
                Some(attribute) => spec.constraints.push(Constraint {
                    requests: constraint.requests.clone(),
                    attribute: QualifiedName::parse(attribute, ""),
                    is_distinct: constraint.match_attribute.is_none(),
                }),
                None => spec.unsupported = Some(format!("constraints[{index}], which is of an unknown type")),
            }
        }
        spec
    }

    fn request(&mut self, name: Name, view: &ExactRequestView) -> DeviceRequest {
        if !["", "ExactCount", "All"].contains(&view.allocation_mode.as_str()) {
            self.unsupported = Some(format!("the allocationMode {:.63} of request {name}", view.allocation_mode));
        }
        DeviceRequest {
            name,
            class: interned(&view.device_class_name),
            count: (view.allocation_mode != "All").then(|| view.count.max(1).try_into().unwrap_or(u32::MAX)),
            admin_access: view.admin_access == Some(true),
            selectors: view.selectors.iter().map(Selector::of).collect(),
            tolerations: view.tolerations.clone(),
            capacity: view.capacity.as_ref().map(|capacity| amounts(&capacity.requests)).unwrap_or_default(),
        }
    }

    /// Stands in for an object that cannot be read, so that the pods that name it are told so.
    pub fn unreadable(error: &str) -> Self {
        Self { unsupported: Some(format!("a field ({error:.200})")), ..Self::default() }
    }

    /// What the scheduler makes of an extended resource.
    pub(super) fn of_class(resource: &Name, class: &Name, count: u32) -> Self {
        let (name, class) = (resource.clone(), class.clone());
        let request = DeviceRequest { name, class, count: Some(count), ..DeviceRequest::default() };
        Self { requests: vec![vec![request]], ..Self::default() }
    }

    /// Whether berth can evaluate it.
    pub fn check(&self) -> Result<(), DeviceCause> {
        if let Some(what) = &self.unsupported {
            return Err(DeviceCause::Unsupported(what.clone()));
        }
        check_number(self.selectors())?;
        self.selectors().try_for_each(Selector::check)
    }

    pub(super) fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.requests.iter().flatten().flat_map(|request| &request.selectors)
    }
}

impl Constraint {
    pub fn applies_to(&self, request: &DeviceRequest) -> bool {
        let parent = request.name.split_once('/').map(|(parent, _)| parent);
        self.requests.is_empty() || self.requests.iter().any(|it| *it == request.name || Some(it.as_str()) == parent)
    }
}

fn only_node(allocation: &AllocationView) -> Option<Name> {
    let [term] = &allocation.node_selector.as_ref()?.node_selector_terms[..] else { return None };
    let by_name = term.match_fields.iter().flatten().find(|it| it.key == "metadata.name" && it.operator == "In")?;
    let [name] = by_name.values.as_deref()? else { return None };
    Some(Name::new(name))
}

impl ClaimInfo {
    /// 0 if it has none.
    pub fn version_number(&self) -> u64 {
        self.version.parse().unwrap_or(0)
    }

    pub fn of(view: &ResourceClaimView) -> Self {
        let results = view.status.allocation.as_ref().map(|allocation| {
            let results = allocation.devices.results.iter().map(|it| DeviceResult {
                request: it.request.clone(),
                device: DeviceId { name: it.device.clone(), driver: interned(&it.driver), pool: it.pool.clone() },
                admin_access: it.admin_access == Some(true),
                is_share: it.share_id.is_some(),
                consumed: amounts(&it.consumed_capacity),
            });
            results.collect()
        });
        let owner = meta::controller(&view.metadata).filter(|owner| owner.kind == "Pod");
        Self {
            id: ObjectId::of(&view.metadata),
            version: Name::new(view.metadata.resource_version.as_deref().unwrap_or_default()),
            spec: Arc::new(ClaimSpec::of(&view.spec)),
            owner: owner.map(|owner| Uid::new(&owner.uid)),
            reserved_for: view.status.reserved_for.iter().map(|consumer| consumer.uid.clone()).collect(),
            results,
            node: view.status.allocation.as_ref().and_then(only_node),
            is_protected: view.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == SCHEDULER_FINALIZER),
        }
    }

    /// The results that keep devices from other claims.
    pub fn held(&self) -> impl Iterator<Item = &DeviceResult> {
        self.results.iter().flatten().filter(|result| !result.admin_access)
    }

    /// Whether it has pods whose end frees its devices, and all of them pass the test.
    pub fn is_only_for(&self, is_one: impl Fn(&Uid) -> bool) -> bool {
        if self.reserved_for.is_empty() {
            self.owner.as_ref().is_some_and(is_one)
        } else {
            self.reserved_for.iter().all(is_one)
        }
    }
}

//! What can be claimed, whoever holds it now: the classes, the templates and the pools.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::pool::{Pool, PoolId};
use super::quota::{ChargeMemo, Mapping};
use super::selector::check_number;
use super::{ClaimSpec, DeviceRequest, DraKind, Listing, Selector};
use crate::api::config::ResourcesConfig;
use crate::api::device_class::{DEVICE_CLASS_PREFIX, DeviceClassView};
use crate::model::node::NodeFacts;
use crate::model::pod::PodFacts;
use crate::model::pod::claims::ClaimSource;
use crate::model::reason::{DeviceCause, DeviceProblem};
use crate::model::{Name, NamespacedName, Resources};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct DeviceClass {
    pub name: Name,
    pub extended_resource: Option<Name>,
    pub selectors: Vec<Selector>,
    created: i64,
}

/// A clone shares everything until it is changed.
#[derive(Clone, Debug, Default)]
pub struct DeviceCatalog {
    pub(super) mappings: Arc<[Mapping]>,
    /// The classes whose devices are equally near to every NUMA node.
    pub(super) without_numa: Arc<[Name]>,
    pub(super) classes: Arc<BTreeMap<Name, Arc<DeviceClass>>>,
    pub(super) templates: Arc<BTreeMap<NamespacedName, Arc<ClaimSpec>>>,
    pub(super) pools: Arc<BTreeMap<PoolId, Arc<Pool>>>,
    /// In the order of [`DraKind::ALL`].
    pub(super) listings: [Listing; 4],
    /// Replaced with each change to the classes or the pools.
    pub(super) memo: Arc<ChargeMemo>,
}

/// A claim together with its classes, so that it alone decides what matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResolvedClaim {
    pub spec: Arc<ClaimSpec>,
    classes: Vec<Arc<DeviceClass>>,
    pub(super) without_numa: Arc<[Name]>,
}

/// All that one pod asks of DRA.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodDevices {
    pub claims: Vec<ResolvedClaim>,
    /// By extended resource. Each counts only on the nodes where no device plugin serves it.
    extended: Vec<(Name, ResolvedClaim)>,
}

/// A claim's spec, with the kind and the name of the object that has it.
pub(super) type NamedSpec<'a> = (&'static str, &'a Name, &'a Arc<ClaimSpec>);

pub(super) fn problem_in((kind, name, _): NamedSpec, cause: DeviceCause) -> DeviceProblem {
    DeviceProblem { within: Some((kind, name.clone())), cause }
}

impl DeviceClass {
    pub fn of(view: &DeviceClassView) -> Self {
        Self {
            name: Name::new(view.metadata.name.as_deref().unwrap_or_default()),
            extended_resource: view.spec.extended_resource_name.clone(),
            selectors: view.spec.selectors.iter().map(Selector::of).collect(),
            created: view.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
        }
    }
}

impl ResolvedClaim {
    /// The class's come first.
    pub(super) fn selectors_of<'a>(&'a self, request: &'a DeviceRequest) -> impl Iterator<Item = &'a Selector> {
        let class = self.classes.iter().find(|class| class.name == request.class);
        class.into_iter().flat_map(|class| &class.selectors).chain(&request.selectors)
    }
}

impl PodDevices {
    pub fn of_claims(claims: Vec<ResolvedClaim>) -> Self {
        Self { claims, extended: Vec::new() }
    }

    /// With the claims that the scheduler would make there for extended resources.
    pub fn claims_on<'a>(&'a self, node: &'a NodeFacts) -> impl Iterator<Item = &'a ResolvedClaim> {
        let extended = self.extended.iter().filter(|(resource, _)| node.is_served_by_dra(resource));
        self.claims.iter().chain(extended.map(|(_, claim)| claim))
    }

    pub fn covers(&self, resource: &str) -> bool {
        self.extended.iter().any(|(own, _)| own == resource)
    }

    /// How many devices of each class its claims ask for, by their first choices.
    pub fn counts(&self) -> BTreeMap<&Name, u32> {
        let mut counts = BTreeMap::<_, u32>::new();
        for request in self.claims.iter().flat_map(|claim| &claim.spec.requests).filter_map(|all| all.first()) {
            let count = counts.entry(&request.class).or_default();
            *count = count.saturating_add(request.count.unwrap_or(1));
        }
        counts
    }
}

impl DeviceCatalog {
    pub fn new(config: &ResourcesConfig) -> Self {
        Self { mappings: config.device_class_mappings.iter().map(Mapping::of).collect(), ..Self::default() }
    }

    pub fn classes(&self) -> impl Iterator<Item = &Arc<DeviceClass>> {
        self.classes.values()
    }

    pub fn template(&self, namespace: &Name, name: &Name) -> Option<&Arc<ClaimSpec>> {
        self.templates.get(&NamespacedName { namespace: namespace.clone(), name: name.clone() })
    }

    /// Whether the first list of some kind has neither come nor failed.
    pub fn is_pending(&self) -> bool {
        self.listings.contains(&Listing::Pending)
    }

    /// Whether the API server does not serve some kind, or does not let berth list it.
    pub fn is_refused(&self) -> bool {
        self.listings.contains(&Listing::Refused)
    }

    /// Whether the NUMA node of the class's devices matters.
    pub fn has_affinity(&self, class: &Name) -> bool {
        !self.without_numa.contains(class)
    }

    pub fn check_listed(&self) -> Result<(), DeviceCause> {
        let mut kinds = DraKind::ALL.into_iter().zip(self.listings);
        kinds
            .find(|(_, it)| *it != Listing::Listed)
            .map_or(Ok(()), |(kind, _)| Err(DeviceCause::NotListed(kind.plural())))
    }

    /// Whether a pod of that namespace may count for something else here than in `old`.
    pub fn differs_for(&self, old: &Self, namespace: &Name, pod: &PodFacts) -> bool {
        let has_changed = |source: &ClaimSource| match source {
            ClaimSource::Template(name) => {
                let spec = self.template(namespace, name);
                spec != old.template(namespace, name)
                    || (!Arc::ptr_eq(&self.pools, &old.pools) && spec.is_some_and(|spec| self.depends_on_pools(spec)))
            }
            ClaimSource::Claim(_) => false,
        };
        let asks = |catalog: &Self| catalog.extended_requests(&pod.shape.total).next().is_some();
        let has_other_classes = self.listings != old.listings || !Arc::ptr_eq(&self.classes, &old.classes);
        (has_other_classes && (!pod.claims.is_empty() || asks(self) || asks(old)))
            || pod.claims.iter().any(|claim| has_changed(&claim.source))
    }

    pub fn resolve(&self, spec: &Arc<ClaimSpec>) -> Result<ResolvedClaim, DeviceCause> {
        spec.check()?;
        let mut classes = Vec::new();
        for DeviceRequest { class, .. } in spec.requests.iter().flatten() {
            let class = self.classes.get(class).ok_or_else(|| DeviceCause::ClassMissing(class.clone()))?;
            class.selectors.iter().try_for_each(Selector::check)?;
            if !classes.contains(class) {
                classes.push(class.clone());
            }
        }
        Ok(ResolvedClaim { spec: spec.clone(), classes, without_numa: self.without_numa.clone() })
    }

    /// Each resource that stands for a class, with the class. Of several, the scheduler takes the newest.
    pub(super) fn extended_requests<'a>(
        &'a self,
        requests: &'a Resources,
    ) -> impl Iterator<Item = (&'a Name, u32, &'a Arc<DeviceClass>)> {
        requests.iter().filter(|(_, amount)| amount.units() > 0).filter_map(|(resource, amount)| {
            let class = match resource.strip_prefix(DEVICE_CLASS_PREFIX) {
                Some(class) => self.classes.get(class),
                None => {
                    let named = self.classes().filter(|class| class.extended_resource.as_ref() == Some(resource));
                    named.min_by_key(|class| Reverse(class.created))
                }
            };
            Some((resource, amount.units().try_into().unwrap_or(u32::MAX), class?))
        })
    }

    /// The templates of a pod set.
    pub(super) fn templates_of<'a>(
        &'a self,
        namespace: &Name,
        pod: &'a PodFacts,
        needs_mappings: bool,
    ) -> Result<Vec<NamedSpec<'a>>, DeviceCause> {
        let specs = pod.claims.iter().map(|claim| match &claim.source {
            ClaimSource::Claim(name) => Err(DeviceCause::SharedClaim(name.clone())),
            ClaimSource::Template(_) if needs_mappings && !self.has_mappings() => Err(DeviceCause::NoMappings),
            ClaimSource::Template(name) => self.named_template(namespace, name),
        });
        specs.collect()
    }

    pub(super) fn named_template<'a>(&'a self, namespace: &Name, name: &'a Name) -> Result<NamedSpec<'a>, DeviceCause> {
        self.check_listed()?;
        let spec = self.template(namespace, name).ok_or_else(|| DeviceCause::TemplateMissing(name.clone()))?;
        Ok(("ResourceClaimTemplate", name, spec))
    }

    /// What each pod of a pod set will ask for. `None` if nothing.
    pub fn requests_of_template(
        &self,
        namespace: &Name,
        pod: &PodFacts,
    ) -> Result<Option<Arc<PodDevices>>, DeviceProblem> {
        self.requests(&self.templates_of(namespace, pod, false)?, &pod.shape.total)
    }

    pub(super) fn requests(
        &self,
        specs: &[NamedSpec],
        requests: &Resources,
    ) -> Result<Option<Arc<PodDevices>>, DeviceProblem> {
        check_number(specs.iter().flat_map(|(.., spec)| spec.selectors()))?;
        let claims = specs.iter().map(|named| self.resolve(named.2).map_err(|cause| problem_in(*named, cause)));
        let mut devices = PodDevices::of_claims(claims.collect::<Result<_, _>>()?);
        for (resource, count, class) in self.extended_requests(requests).filter(|_| self.check_listed().is_ok()) {
            let spec = Arc::new(ClaimSpec::of_class(resource, &class.name, count));
            devices.extended.push((
                resource.clone(),
                ResolvedClaim { spec, classes: vec![class.clone()], without_numa: self.without_numa.clone() },
            ));
        }
        Ok((devices != PodDevices::default()).then(|| Arc::new(devices)))
    }
}

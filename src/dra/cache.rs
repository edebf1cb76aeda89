//! The objects of DRA as the informers deliver them, indexed by pool and by node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::catalog::NamedSpec;
use super::node_devices::OfferedDevice;
use super::pool::{Pool, PoolId};
use super::{
    ClaimInfo, ClaimSpec, Device, DeviceCatalog, DeviceCharge, DeviceClass, DeviceNuma, HeldDevice, NodeDevices,
    PodDevices, SliceInfo,
};
use crate::api::config::ResourcesConfig;
use crate::api::device_class::DeviceClassView;
use crate::api::dra::{ClaimTemplateView, ResourceClaimView, ResourceSliceView};
use crate::model::node::NodeFacts;
use crate::model::pod::claims::{ClaimSource, PodClaim};
use crate::model::pod_info::PodInfo;
use crate::model::reason::{DeviceCause, DeviceProblem};
use crate::model::{Name, NamespacedName, ObjectId, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DraKind {
    Class,
    Slice,
    Claim,
    Template,
}

/// How it stands with the first list of a kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Listing {
    #[default]
    Listed,
    Pending,
    /// It is tried again, but nothing waits for it.
    Failed,
    /// As `Failed`, for a kind that is not served or not allowed.
    Refused,
}

/// `None` stands for an object that is gone. Making one parses the object, which needs no lock.
#[derive(Clone, Debug)]
pub enum DraEvent {
    Class(Name, Option<Arc<DeviceClass>>),
    Slice(Name, Option<Arc<SliceInfo>>),
    Claim(NamespacedName, Option<Arc<ClaimInfo>>),
    Template(NamespacedName, Option<Arc<ClaimSpec>>),
    Listing(DraKind, Listing),
}

/// What an event has changed.
#[derive(Default)]
pub struct DraChange {
    /// Whose [`NodeDevices`] are out of date.
    pub nodes: BTreeSet<Name>,
    /// Versions of pools whose devices several nodes reach. Those nodes' are out of date too.
    shared: Vec<Arc<Pool>>,
    pub catalog: bool,
}

#[derive(Clone, Default)]
pub struct DraCache {
    catalog: DeviceCatalog,
    pool_of_slice: HashMap<Name, PoolId>,
    /// Of all generations.
    slices: HashMap<PoolId, BTreeMap<Name, Arc<SliceInfo>>>,
    pools_by_node: HashMap<Name, BTreeSet<PoolId>>,
    shared_pools: BTreeSet<PoolId>,
    /// Offered and allocated devices, kept so that a scrape takes no time under the lock.
    counts_by_pool: HashMap<PoolId, (usize, usize)>,
    counts_by_driver: BTreeMap<Name, (usize, usize)>,
    claims: HashMap<NamespacedName, Arc<ClaimInfo>>,
    claims_by_pool: HashMap<PoolId, BTreeMap<NamespacedName, Arc<ClaimInfo>>>,
}

impl DraKind {
    pub const ALL: [Self; 4] = [Self::Class, Self::Slice, Self::Claim, Self::Template];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Class => "deviceclasses",
            Self::Slice => "resourceslices",
            Self::Claim => "resourceclaims",
            Self::Template => "resourceclaimtemplates",
        }
    }
}

impl DraEvent {
    pub fn class(view: &DeviceClassView) -> Self {
        Self::Class(ObjectId::of(&view.metadata).name, Some(Arc::new(DeviceClass::of(view))))
    }

    pub fn slice(view: &ResourceSliceView) -> Self {
        Self::Slice(ObjectId::of(&view.metadata).name, Some(Arc::new(SliceInfo::of(view))))
    }

    pub fn claim(view: &ResourceClaimView) -> Self {
        let claim = ClaimInfo::of(view);
        Self::Claim(NamespacedName::from(&claim.id), Some(Arc::new(claim)))
    }

    pub fn template(view: &ClaimTemplateView) -> Self {
        Self::Template((&ObjectId::of(&view.metadata)).into(), Some(Arc::new(ClaimSpec::of(&view.spec.spec))))
    }

    pub fn deleted(kind: DraKind, key: NamespacedName) -> Self {
        match kind {
            DraKind::Class => Self::Class(key.name, None),
            DraKind::Slice => Self::Slice(key.name, None),
            DraKind::Claim => Self::Claim(key, None),
            DraKind::Template => Self::Template(key, None),
        }
    }

    /// Nothing can be had through such an object. `None` for a claim, which keeps the devices that it was known to hold.
    pub fn unreadable(kind: DraKind, key: NamespacedName, error: &str) -> Option<Self> {
        match kind {
            DraKind::Template => Some(Self::Template(key, Some(Arc::new(ClaimSpec::unreadable(error))))),
            DraKind::Claim => None,
            DraKind::Class | DraKind::Slice => Some(Self::deleted(kind, key)),
        }
    }
}

impl DraChange {
    fn add(&mut self, pool: &Arc<Pool>) {
        self.nodes.extend(pool.nodes().cloned());
        if pool.has_shared_devices() && !self.shared.iter().any(|known| Arc::ptr_eq(known, pool)) {
            self.shared.push(pool.clone());
        }
    }

    /// Whether [`Self::concerns`] may hold for nodes that are not in [`Self::nodes`].
    pub fn has_shared_devices(&self) -> bool {
        !self.shared.is_empty()
    }

    pub fn concerns(&self, node: &NodeFacts) -> bool {
        self.nodes.contains(&node.name) || self.shared.iter().any(|pool| pool.devices_on(node).next().is_some())
    }
}

/// Returns whether the map has changed.
fn set_entry<K: Ord + Clone, V: PartialEq + Clone>(map: &mut Arc<BTreeMap<K, V>>, key: K, value: Option<V>) -> bool {
    if map.get(&key) == value.as_ref() {
        return false;
    }
    match value {
        Some(value) => Arc::make_mut(map).insert(key, value),
        None => Arc::make_mut(map).remove(&key),
    };
    true
}

impl DraCache {
    pub fn new(config: &ResourcesConfig) -> Self {
        Self { catalog: DeviceCatalog::new(config), ..Self::default() }
    }

    pub fn with_classes_without_numa(mut self, classes: &[Name]) -> Self {
        self.catalog.without_numa = classes.into();
        self
    }

    pub fn catalog(&self) -> &DeviceCatalog {
        &self.catalog
    }

    pub fn apply(&mut self, event: DraEvent) -> DraChange {
        let mut change = DraChange::default();
        match event {
            DraEvent::Class(name, class) => {
                change.catalog = set_entry(&mut self.catalog.classes, name, class);
                self.catalog.memo = Arc::default();
            }
            DraEvent::Template(key, spec) => change.catalog = set_entry(&mut self.catalog.templates, key, spec),
            DraEvent::Slice(name, slice) => self.set_slice(name, slice, &mut change),
            DraEvent::Claim(key, claim) => self.set_claim(key, claim, &mut change),
            DraEvent::Listing(kind, listing) => {
                let known = &mut self.catalog.listings[kind as usize];
                // What was listed stays in use while its watch is down.
                let has_news = match listing {
                    Listing::Failed => *known == Listing::Pending,
                    Listing::Refused => *known != Listing::Listed,
                    Listing::Listed | Listing::Pending => true,
                };
                if has_news {
                    change.catalog = std::mem::replace(known, listing) != listing;
                }
            }
        }
        change
    }

    fn set_slice(&mut self, name: Name, slice: Option<Arc<SliceInfo>>, change: &mut DraChange) {
        let mut pools = BTreeSet::new();
        if let Some(id) = self.pool_of_slice.remove(&name) {
            self.slices.entry(id.clone()).or_default().remove(&name);
            pools.insert(id);
        }
        if let Some(slice) = slice {
            pools.insert(slice.pool.clone());
            self.pool_of_slice.insert(name.clone(), slice.pool.clone());
            self.slices.entry(slice.pool.clone()).or_default().insert(name, slice);
        }
        for id in pools {
            self.rebuild_pool(id.clone(), change);
            self.recount(&id);
        }
    }

    fn rebuild_pool(&mut self, id: PoolId, change: &mut DraChange) {
        change.catalog = true;
        self.catalog.memo = Arc::default();
        let pools = Arc::make_mut(&mut self.catalog.pools);
        if let Some(old) = pools.remove(&id) {
            change.add(&old);
            self.shared_pools.remove(&id);
            for node in old.nodes() {
                let of_node = self.pools_by_node.entry(node.clone()).or_default();
                of_node.remove(&id);
                if of_node.is_empty() {
                    self.pools_by_node.remove(node);
                }
            }
        }
        let Some(slices) = self.slices.get(&id).filter(|slices| !slices.is_empty()) else {
            self.slices.remove(&id);
            return;
        };
        let pool = Arc::new(Pool::of(slices));
        change.add(&pool);
        for node in pool.nodes() {
            self.pools_by_node.entry(node.clone()).or_default().insert(id.clone());
        }
        self.shared_pools.extend(pool.has_shared_devices().then(|| id.clone()));
        pools.insert(id, pool);
    }

    fn set_claim(&mut self, key: NamespacedName, claim: Option<Arc<ClaimInfo>>, change: &mut DraChange) {
        let pools_of = |claim: &ClaimInfo| claim.held().map(|it| it.device.pool_id()).collect::<BTreeSet<_>>();
        let mut pools = self.claims.remove(&key).as_deref().map(pools_of).unwrap_or_default();
        for id in &pools {
            let claims = self.claims_by_pool.entry(id.clone()).or_default();
            claims.remove(&key);
            if claims.is_empty() {
                self.claims_by_pool.remove(id);
            }
        }
        if let Some(claim) = claim {
            for id in pools_of(&claim) {
                self.claims_by_pool.entry(id.clone()).or_default().insert(key.clone(), claim.clone());
                pools.insert(id);
            }
            self.claims.insert(key, claim);
        }
        for pool in pools.iter().filter_map(|id| self.catalog.pools.get(id)) {
            change.add(pool);
        }
        for id in &pools {
            self.recount(id);
        }
    }

    pub fn has_devices(&self) -> bool {
        !self.catalog.pools.is_empty()
    }

    pub fn node_devices(&self, node: &NodeFacts, locate: impl Fn(&Device) -> DeviceNuma) -> NodeDevices {
        let ids: BTreeSet<_> =
            self.pools_by_node.get(&node.name).into_iter().flatten().chain(&self.shared_pools).collect();
        let (mut offered, mut held) = (Vec::new(), Vec::new());
        for (id, pool) in ids.into_iter().filter_map(|id| self.catalog.pools.get_key_value(id)) {
            let mut devices: Vec<_> = pool.devices_on(node).collect();
            let offer =
                |it: &&Arc<Device>| OfferedDevice { device: Arc::clone(it), pool: pool.clone(), numa: locate(it) };
            offered.extend(devices.iter().map(offer));
            if !devices.is_empty() && !pool.counters.is_empty() {
                devices = pool.devices().collect();
            }
            let by_id: BTreeMap<_, _> = devices.into_iter().map(|device| (&device.id, device)).collect();
            for claim in self.claims_by_pool.get(id).into_iter().flat_map(BTreeMap::values) {
                held.extend(HeldDevice::all_of(claim, |id| by_id.get(id).copied()));
            }
        }
        // A pod that can do with the node's own devices is not counted against those that others reach too.
        offered.sort_by_key(|it| it.device.is_shared);
        NodeDevices { offered: offered.into(), held: held.into() }
    }

    /// For each driver, how many devices it offers and how many of those are allocated.
    pub fn device_counts(&self) -> &BTreeMap<Name, (usize, usize)> {
        &self.counts_by_driver
    }

    fn recount(&mut self, id: &PoolId) {
        let new = self.catalog.pools.get(id).map(|pool| {
            let claims = self.claims_by_pool.get(id).into_iter().flat_map(BTreeMap::values);
            let held: BTreeSet<_> = claims.flat_map(|claim| claim.held()).map(|result| &result.device).collect();
            (pool.devices().count(), pool.devices().filter(|device| held.contains(&device.id)).count())
        });
        let old = match new {
            Some(new) => self.counts_by_pool.insert(id.clone(), new),
            None => self.counts_by_pool.remove(id),
        };
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        let total = self.counts_by_driver.entry(id.0.clone()).or_default();
        *total = (total.0 + new.0 - old.0, total.1 + new.1 - old.1);
        if total.0 == 0 {
            self.counts_by_driver.remove(&id.0);
        }
    }

    pub fn claim(&self, namespace: &Name, name: &Name) -> Option<&Arc<ClaimInfo>> {
        self.claims.get(&NamespacedName { namespace: namespace.clone(), name: name.clone() })
    }

    /// In no particular order.
    pub fn claims(&self) -> impl Iterator<Item = &Arc<ClaimInfo>> {
        self.claims.values()
    }

    /// The claim behind an entry of the pod's spec. `None` if the pod's status says that it needs none.
    fn claim_for(&self, pod: &PodInfo, entry: &PodClaim) -> Result<Option<&Arc<ClaimInfo>>, DeviceCause> {
        self.catalog.check_listed()?;
        let mut generated = pod.generated_claims.iter().flat_map(|generated| &generated.by_entry);
        let name = match (&entry.source, generated.find(|(name, _)| *name == entry.name)) {
            (ClaimSource::Claim(name), _) | (_, Some((_, Some(name)))) => name,
            (_, Some((_, None))) => return Ok(None),
            (_, None) => return Err(DeviceCause::ClaimMissing(format!("for {}", entry.name).into())),
        };
        self.claim(&pod.id.namespace, name).map(Some).ok_or_else(|| DeviceCause::ClaimMissing(name.clone()))
    }

    /// The one that the scheduler has made for the pod's extended resources.
    fn extended_claim(&self, pod: &PodInfo) -> Result<Option<&Arc<ClaimInfo>>, DeviceCause> {
        let Some(name) = pod.generated_claims.as_ref().and_then(|it| it.extended.as_ref()) else { return Ok(None) };
        self.catalog.check_listed()?;
        self.claim(&pod.id.namespace, name).map(Some).ok_or_else(|| DeviceCause::ClaimMissing(name.clone()))
    }

    /// The pod's real claims, in the order of its spec, and then that for its extended resources.
    pub fn claims_of(&self, pod: &PodInfo) -> Result<Vec<Arc<ClaimInfo>>, DeviceProblem> {
        let mut claims = Vec::<Arc<ClaimInfo>>::new();
        for claim in pod.facts.claims.iter().map(|entry| self.claim_for(pod, entry)).chain([self.extended_claim(pod)]) {
            if let Some(claim) = claim?.filter(|claim| !claims.iter().any(|known| Arc::ptr_eq(known, claim))) {
                claims.push(claim.clone());
            }
        }
        Ok(claims)
    }

    /// The specs of the pod's claims that `is_wanted`, and of the templates of those that do not exist yet.
    fn specs_of<'a>(
        &'a self,
        pod: &'a PodInfo,
        is_wanted: impl Fn(&PodClaim, &ClaimInfo) -> bool,
    ) -> Result<Vec<NamedSpec<'a>>, DeviceCause> {
        let mut specs = Vec::<NamedSpec>::new();
        for entry in &pod.facts.claims {
            match (self.claim_for(pod, entry), &entry.source) {
                (Ok(Some(claim)), _) if is_wanted(entry, claim) => {
                    if !specs.iter().any(|(.., known)| Arc::ptr_eq(known, &claim.spec)) {
                        specs.push(("ResourceClaim", &claim.id.name, &claim.spec));
                    }
                }
                (Ok(_), _) => {}
                (Err(_), ClaimSource::Template(name)) => {
                    specs.push(self.catalog.named_template(&pod.id.namespace, name)?)
                }
                (Err(cause), ClaimSource::Claim(_)) => return Err(cause),
            }
        }
        Ok(specs)
    }

    /// What the pod asks for, as if none of its own claims were allocated. A claim that it names counts until it is.
    pub fn requests_of(&self, pod: &PodInfo) -> Result<Option<Arc<PodDevices>>, DeviceProblem> {
        let is_wanted = |entry: &PodClaim, claim: &ClaimInfo| {
            matches!(entry.source, ClaimSource::Template(_)) || claim.results.is_none()
        };
        self.catalog.requests(&self.specs_of(pod, is_wanted)?, &pod.facts.shape.total)
    }

    /// Those of the pod's claims that are known to be allocated.
    pub fn allocated_claims(&self, pod: &PodInfo) -> Vec<Arc<ClaimInfo>> {
        let claims = pod.facts.claims.iter().map(|entry| self.claim_for(pod, entry)).chain([self.extended_claim(pod)]);
        claims.flatten().flatten().filter(|claim| claim.results.is_some()).cloned().collect()
    }

    /// What the pod asks for beyond its [`Self::allocated_claims`].
    pub fn unallocated_requests(&self, pod: &PodInfo) -> Result<Option<Arc<PodDevices>>, DeviceProblem> {
        let (extended, nothing) = (self.extended_claim(pod).ok().flatten(), Resources::default());
        let requests =
            if extended.is_some_and(|claim| claim.results.is_some()) { &nothing } else { &pod.facts.shape.total };
        self.catalog.requests(&self.specs_of(pod, |_, claim| claim.results.is_none())?, requests)
    }

    /// What the pod's real claims and these of its `requests` count for. Without mappings, claims count for nothing.
    pub fn charge_of(&self, pod: &PodInfo, requests: &Resources) -> Result<DeviceCharge, DeviceProblem> {
        let specs = if self.catalog.has_mappings() { self.specs_of(pod, |_, _| true)? } else { Vec::new() };
        self.catalog.charge(&specs, requests)
    }
}

//! What a pod's devices count for under quota, by the rules of Kueue's `deviceClassMappings`.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::catalog::{NamedSpec, problem_in};
use super::selector::{all_match, check_number};
use super::{ClaimSpec, Device, DeviceCatalog, DeviceRequest, Selector};
use crate::api::config::DeviceClassMapping;
use crate::api::device_class::DEVICE_CLASS_PREFIX;
use crate::model::pod::PodFacts;
use crate::model::reason::{DeviceCause, DeviceProblem};
use crate::model::{Amount, Name, Resources};

const REMEMBERED_CLAIMS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceCharge {
    /// By the names in ClusterQueues. No exclusion or transformation applies to them.
    pub amounts: Resources,
    /// The extended resources that `amounts` has counted, and that must not count again.
    pub replaced: Vec<Name>,
}

#[derive(Debug)]
pub(super) struct Mapping {
    resource: Name,
    classes: Vec<Name>,
    sources: Vec<Source>,
}

#[derive(Debug)]
struct Source {
    /// Otherwise it is a capacity.
    is_counter: bool,
    name: Name,
    driver: Name,
    selector: Selector,
}

/// A charge can take a pass over all devices, and the Workloads of a long queue have few different claims.
#[derive(Debug, Default)]
pub(super) struct ChargeMemo(Mutex<HashMap<Arc<ClaimSpec>, Result<Resources, DeviceCause>>>);

impl Mapping {
    pub fn of(config: &DeviceClassMapping) -> Self {
        let sources = config.sources.iter().filter_map(|either| {
            let source = either.counter.as_ref().or(either.capacity.as_ref())?;
            Some(Source {
                is_counter: either.counter.is_some(),
                name: Name::new(&source.name),
                driver: Name::new(&source.driver),
                selector: Selector::parse(&source.device_selector.cel.expression),
            })
        });
        let classes = config.device_class_names.iter().map(Name::new).collect();
        Self { resource: Name::new(&config.name), classes, sources: sources.collect() }
    }
}

impl Source {
    /// What one such device would count for.
    fn amount(&self, request: &DeviceRequest, device: &Device) -> Option<Amount> {
        if self.is_counter {
            return device.counters.iter().filter(|((_, name), _)| *name == self.name).map(|(_, it)| *it).max();
        }
        let capacity = device.capacity.iter().find(|capacity| capacity.key == self.name)?;
        // A claim gets all of a device that cannot be shared, however little it asks for.
        let consumed = capacity.consumed_by(request.capacity.find(&self.name))?;
        Some(if device.allows_multiple_allocations { consumed } else { consumed.max(capacity.value) })
    }
}

impl DeviceCatalog {
    /// Without any, pods are charged as if there were no DRA, and a Workload that has claims is held back.
    pub fn has_mappings(&self) -> bool {
        !self.mappings.is_empty()
    }

    /// What the extended resources among these count for.
    pub fn charge_of_requests(&self, requests: &Resources) -> Result<DeviceCharge, DeviceProblem> {
        self.charge(&[], requests)
    }

    fn mappings_of<'a>(&'a self, class: &'a Name) -> impl Iterator<Item = &'a Mapping> {
        self.mappings.iter().filter(|mapping| mapping.classes.contains(class))
    }

    /// For each pod of a pod set, which has these `requests` once defaults are applied.
    pub fn charge_of_template(
        &self,
        namespace: &Name,
        pod: &PodFacts,
        requests: &Resources,
    ) -> Result<DeviceCharge, DeviceProblem> {
        self.charge(&self.templates_of(namespace, pod, true)?, requests)
    }

    pub(super) fn charge(&self, specs: &[NamedSpec], requests: &Resources) -> Result<DeviceCharge, DeviceProblem> {
        check_number(specs.iter().flat_map(|(.., spec)| spec.selectors()))?;
        let mut charge = DeviceCharge::default();
        for named in specs {
            charge.amounts.add(&self.charge_of_claim(named.2).map_err(|cause| problem_in(*named, cause))?);
        }
        for (resource, count, class) in self.extended_requests(requests).filter(|_| self.has_mappings()) {
            let name = match self.mappings_of(&class.name).next() {
                Some(mapping) if mapping.sources.is_empty() => &mapping.resource,
                Some(_) => {
                    let (resource, class) = (resource.clone(), class.name.clone());
                    return Err(DeviceCause::NeedsTemplate { resource, class }.into());
                }
                None if resource.starts_with(DEVICE_CLASS_PREFIX) => continue,
                None => resource,
            };
            *charge.amounts.entry(name) += Amount::from_units(count);
            charge.replaced.push(resource.clone());
        }
        Ok(charge)
    }

    /// What one claim with this spec counts for, or why a job that has it is held back.
    pub fn charge_of_claim(&self, spec: &Arc<ClaimSpec>) -> Result<Resources, DeviceCause> {
        if let Some(known) = self.memo.0.lock().get(spec) {
            return known.clone();
        }
        let charge = self.count(spec);
        let mut memo = self.memo.0.lock();
        if memo.len() >= REMEMBERED_CLAIMS {
            memo.clear();
        }
        memo.insert(spec.clone(), charge.clone());
        charge
    }

    /// Whether what the claim counts for can change with the ResourceSlices.
    pub(super) fn depends_on_pools(&self, spec: &ClaimSpec) -> bool {
        spec.requests.iter().flatten().any(|request| {
            !request.selectors.is_empty() || self.mappings_of(&request.class).any(|mapping| !mapping.sources.is_empty())
        })
    }

    fn count(&self, spec: &ClaimSpec) -> Result<Resources, DeviceCause> {
        spec.check()?;
        let (mut charge, mut matched) = (Resources::default(), BTreeSet::new());
        for request in spec.requests.iter().filter_map(|alternatives| alternatives.first()) {
            let count = exact_count(request)?;
            if self.mappings_of(&request.class).next().is_none() {
                return Err(DeviceCause::Unmapped(request.class.clone()));
            }
            // Without selectors, nodes that have the devices may yet be added for the pod.
            if !request.selectors.is_empty() {
                let mut matching = 0;
                let mut devices = self.matching(request, None)?;
                while matching < count {
                    let Some(device) = devices.next().transpose()? else { return Err(too_few(request, matching)) };
                    matching += u32::from(device.allows_multiple_allocations || matched.insert(&device.id));
                }
            }
            for mapping in self.mappings_of(&request.class) {
                *charge.entry(&mapping.resource) += self.per_device(mapping, request, count)?.times(count);
            }
        }
        Ok(charge)
    }

    /// The most that any device which the request might get would count for.
    fn per_device(&self, mapping: &Mapping, request: &DeviceRequest, count: u32) -> Result<Amount, DeviceCause> {
        let mut sum = Amount::from_units(u32::from(mapping.sources.is_empty()));
        for source in &mapping.sources {
            let devices = self.matching(request, Some(source))?.collect::<Result<Vec<_>, _>>()?;
            if devices.len() < count as usize {
                return Err(too_few(request, devices.len() as u32));
            }
            let largest = devices.iter().filter_map(|device| source.amount(request, device)).max();
            let lacking = || DeviceCause::NoSource { class: request.class.clone(), source: source.name.clone() };
            sum += Amount::from_units(largest.ok_or_else(lacking)?.units());
        }
        Ok(sum)
    }

    /// In the whole cluster, free or not.
    fn matching<'a>(
        &'a self,
        request: &'a DeviceRequest,
        source: Option<&'a Source>,
    ) -> Result<impl Iterator<Item = Result<&'a Device, DeviceCause>>, DeviceCause> {
        let class = self.classes.get(&request.class).ok_or_else(|| DeviceCause::ClassMissing(request.class.clone()))?;
        class.selectors.iter().try_for_each(Selector::check)?;
        let pools = self.pools.iter().filter(move |((driver, _), _)| source.is_none_or(|it| it.driver == *driver));
        Ok(pools.flat_map(|(_, pool)| pool.devices()).filter_map(move |device| {
            let selectors = source.map(|it| &it.selector).into_iter().chain(&class.selectors).chain(&request.selectors);
            all_match(selectors, device).map(|it| it.then_some(&**device)).map_err(DeviceCause::from).transpose()
        }))
    }
}

fn exact_count(request: &DeviceRequest) -> Result<u32, DeviceCause> {
    let (name, field) = match (request.name.split_once('/'), request.count) {
        (Some((parent, _)), _) => (parent, "firstAvailable"),
        (None, _) if request.admin_access => (request.name.as_str(), "adminAccess"),
        (None, None) => (request.name.as_str(), "allocationMode: All"),
        (None, Some(count)) => return Ok(count),
    };
    Err(DeviceCause::Uncountable { request: Name::new(name), field })
}

fn too_few(request: &DeviceRequest, matching: u32) -> DeviceCause {
    DeviceCause::TooFew { class: request.class.clone(), wanted: request.count.unwrap_or(1), matching }
}

//! What one pod of a pod set counts for, and where each figure comes from.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::LimitRange;
use k8s_openapi::apimachinery::pkg::api::resource;

use super::PodSetShape;
use crate::api::config;
use crate::api::quantity::Quantity;
use crate::dra::DeviceCatalog;
use crate::model::charge::quota_requests;
use crate::model::pod::{ContainerShape, PodShape, peak};
use crate::model::reason::{LimitViolation, QueueReason, RequestOrigin, ResourceNeed};
use crate::model::{Amount, Name, Resources};
use crate::topology::PodRequirements;

/// One item of a LimitRange.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitRangeItem {
    /// Otherwise it is for each container.
    for_pods: bool,
    default_limits: Resources,
    default_requests: Resources,
    min: Resources,
    max: Resources,
}

/// What else decides a pod's requests.
pub struct RequestDefaults<'a> {
    pub limit_rules: Vec<(&'a Name, &'a LimitRangeItem)>,
    pub overheads: &'a BTreeMap<Name, Resources>,
    pub config: &'a config::ResourcesConfig,
    pub devices: &'a DeviceCatalog,
    pub namespace: Name,
}

#[derive(Debug, Default)]
pub struct PodRequests {
    pub per_pod: Resources,
    /// The last entry for a resource counts.
    origins: Vec<(Name, RequestOrigin)>,
}

impl LimitRangeItem {
    pub fn all_of(range: &LimitRange) -> Vec<Self> {
        let items = range.spec.iter().flat_map(|spec| &spec.limits);
        let rules = items.filter(|item| item.type_ == "Pod" || item.type_ == "Container").map(|item| Self {
            for_pods: item.type_ == "Pod",
            default_limits: core_amounts(item.default.as_ref()),
            default_requests: core_amounts(item.default_request.as_ref()),
            min: core_amounts(item.min.as_ref()),
            max: core_amounts(item.max.as_ref()),
        });
        rules.collect()
    }
}

/// The API server has checked these quantities, so one that we cannot read is too large, and stays so.
pub fn core_amounts(list: Option<&BTreeMap<String, resource::Quantity>>) -> Resources {
    let amount = |text: &str| Amount::parse(&Quantity::new(text)).unwrap_or(Amount::MAX);
    list.into_iter().flatten().map(|(name, quantity)| (Name::new(name), amount(&quantity.0))).collect()
}

impl RequestDefaults<'_> {
    /// One of the set's pods as the API server will store it, which is what a kubelet goes by.
    pub fn as_created(&self, set: &PodSetShape) -> PodRequirements {
        let mut pod = set.pod.clone();
        let PodShape { mut containers, pod_level, sysctls, has_empty_resources, .. } = pod.facts.shape;
        for (_, rule) in self.limit_rules.iter().filter(|(_, rule)| !rule.for_pods) {
            for container in &mut containers {
                container.limits.fill_from(&rule.default_limits);
                container.requests.fill_from(&rule.default_requests);
            }
        }
        let of_class = set.runtime_class.as_ref().and_then(|class| self.overheads.get(class));
        let shape = PodShape::new(containers, pod_level, of_class.unwrap_or(&set.overhead), sysctls);
        pod.facts.shape = PodShape { has_empty_resources, ..shape };
        self.resolve_devices(&mut pod);
        pod
    }

    /// Puts what the pod's templates ask for in place of their names, so that pod sets that need the same are equal.
    pub fn resolve_devices(&self, pod: &mut PodRequirements) {
        if let Ok(devices) = self.devices.requests_of_template(&self.namespace, &pod.facts) {
            pod.devices = devices;
        }
        pod.facts.claims.clear();
    }
}

impl PodRequests {
    pub fn of(set: &PodSetShape, defaults: &RequestDefaults) -> Result<Self, Box<QueueReason>> {
        let mut request = Self::default();
        let mut containers = set.containers.clone();
        for container in &mut containers {
            request.fill_in(container, defaults).map_err(QueueReason::OutOfBounds)?;
        }
        let mut total = peak(&containers, |container| &container.requests);
        for (name, amount) in set.pod_level.limits.iter().chain(set.pod_level.requests.iter()) {
            *total.entry(name) = amount;
        }
        total.add(&set.overhead);
        let class = set.runtime_class.as_ref().filter(|_| set.overhead.is_empty());
        if let Some((class, overhead)) = class.and_then(|class| defaults.overheads.get_key_value(class)) {
            total.add(overhead);
            let origin = RequestOrigin::RuntimeClass(class.clone());
            request.origins.extend(overhead.iter().map(|(name, _)| (name.clone(), origin.clone())));
        }
        request.check_bounds(None, &total, defaults).map_err(QueueReason::OutOfBounds)?;

        let devices = defaults.devices.charge_of_template(&defaults.namespace, &set.pod.facts, &total);
        let devices = devices.map_err(|problem| QueueReason::Devices(Box::new(problem)))?;
        total.retain(|name, _| !devices.replaced.iter().any(|replaced| replaced == name));
        request.per_pod = quota_requests(total, defaults.config, |input, output| {
            request.origins.push((output.clone(), RequestOrigin::Transformation(Name::new(input))));
        });
        request.per_pod.add(&devices.amounts);
        Ok(request)
    }

    pub fn need(&self, resource: &Name, amount: Amount) -> ResourceNeed {
        let origin = self.origins.iter().rfind(|(name, _)| name == resource).map(|(_, origin)| origin.clone());
        ResourceNeed { resource: resource.clone(), amount, origin }
    }

    fn fill_in(
        &mut self,
        container: &mut ContainerShape,
        defaults: &RequestDefaults,
    ) -> Result<(), Box<LimitViolation>> {
        let own_limits = container.limits.clone();
        let from_range = |range: &Name| RequestOrigin::LimitRange(range.clone());
        let rules = || defaults.limit_rules.iter().filter(|(_, rule)| !rule.for_pods);
        for (range, rule) in rules() {
            container.limits.fill_from(&rule.default_limits);
            self.default_to(&mut container.requests, &rule.default_requests, || from_range(range));
        }
        self.default_to(&mut container.requests, &own_limits, || RequestOrigin::Limit);
        for (range, rule) in rules() {
            self.default_to(&mut container.requests, &rule.default_limits, || from_range(range));
        }
        for (name, amount) in container.requests.iter() {
            if let Some(bound) = container.limits.find(name).filter(|limit| *limit < amount) {
                let source = rules()
                    .find(|(_, rule)| own_limits.find(name).is_none() && rule.default_limits.find(name).is_some());
                let limit_range = source.map(|(range, _)| (*range).clone());
                let container = Some(container.name.clone());
                return Err(Box::new(LimitViolation { container, need: self.need(name, amount), bound, limit_range }));
            }
        }
        self.check_bounds(Some(&container.name), &container.requests, defaults)?;
        self.check_bounds(Some(&container.name), &container.limits, defaults)
    }

    fn default_to(&mut self, requests: &mut Resources, defaults: &Resources, origin: impl Fn() -> RequestOrigin) {
        for (name, amount) in defaults.iter() {
            if requests.find(name).is_none() {
                *requests.entry(name) = amount;
                self.origins.push((name.clone(), origin()));
            }
        }
    }

    fn check_bounds(
        &self,
        container: Option<&Name>,
        amounts: &Resources,
        defaults: &RequestDefaults,
    ) -> Result<(), Box<LimitViolation>> {
        for (range, rule) in defaults.limit_rules.iter().filter(|(_, rule)| rule.for_pods == container.is_none()) {
            for (name, amount) in amounts.iter() {
                let above = rule.max.find(name).filter(|max| amount > *max);
                if let Some(bound) = above.or(rule.min.find(name).filter(|min| amount < *min)) {
                    let (need, limit_range) = (self.need(name, amount), Some((*range).clone()));
                    return Err(Box::new(LimitViolation { container: container.cloned(), need, bound, limit_range }));
                }
            }
        }
        Ok(())
    }
}

//! One pod set of a gang: its template, and what its real pods need once there are some.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::vacancies::RankLabels;
use crate::api::kueue::{PodSet, PriorityClassKind, Workload};
use crate::api::meta;
use crate::api::pod::NUMA_ANNOTATION;
use crate::dra::{DraCache, PodDevices};
use crate::model::Name;
use crate::model::pod::PodFacts;
use crate::model::pod::rules::PodRules;
use crate::model::pod_info::PodInfo;
use crate::model::workload::{pod_count, remaining_pods};
use crate::topology::{PodRequirements, PodSetRules, PodSetTemplate};

#[derive(Clone)]
pub(super) struct AssignedPodSet {
    pub template: PodSetTemplate,
    /// How many of its pods still have to run.
    pub remaining: u32,
    pub rank_labels: RankLabels,
    pub sample: Option<PodSample>,
    /// As they could last be resolved.
    pub devices: Option<Arc<PodDevices>>,
}

/// The largest of its real pods, which have been through defaults and webhooks.
#[derive(Clone)]
pub(super) struct PodSample {
    pod: Arc<PodInfo>,
    /// Whether the pods differ in where they may go. Then no one of them speaks for the rest in that.
    is_mixed: bool,
    pub requirements: Arc<PodRequirements>,
}

impl AssignedPodSet {
    pub fn of(workload: &Workload, pod_set: &PodSet) -> Option<Self> {
        let view = pod_set.template.view().ok()?;
        let request = pod_set.topology_request.as_deref();
        let class = workload.spec.priority_class_ref.as_ref();
        let is_pod_priority = class.is_some_and(|class| class.kind == PriorityClassKind::PriorityClass);
        let namespace = Name::new(workload.metadata.namespace.as_deref().unwrap_or_default());
        let count = pod_count(pod_set.count);
        let template = PodSetTemplate {
            name: Name::new(&pod_set.name),
            count,
            requirements: PodRequirements {
                facts: PodFacts::parse(&view.spec, None).ok()?,
                wants_one_numa_node: meta::annotation(&view.metadata, NUMA_ANNOTATION) == Some("single"),
                rules: Some(Arc::new(PodSetRules { namespace, ..PodSetRules::of_template(&view, count) })),
                devices: None,
                steered_to: None,
                closed: Default::default(),
            },
            priority: workload.spec.priority.filter(|_| is_pod_priority).unwrap_or(0),
            group: request.and_then(|request| request.pod_set_group_name.as_deref()).map(Name::new),
            spread_group: None,
        };
        let remaining = remaining_pods(&workload.status.reclaimable_pods, &template.name, template.count);
        Some(Self {
            template,
            remaining,
            rank_labels: RankLabels::of(request, pod_set.count),
            sample: None,
            devices: None,
        })
    }

    fn facts(&self) -> &PodFacts {
        self.sample.as_ref().map_or(&self.template.requirements.facts, |sample| &*sample.pod.facts)
    }

    pub fn has_claims(&self) -> bool {
        !self.facts().claims.is_empty()
    }

    /// By a pod that waits for its node, since a template may have been replaced after that pod's claims were made.
    pub fn resolve_devices(&mut self, dra: &DraCache, namespace: &Name, unbound: Option<&PodInfo>) {
        let of_template = || dra.catalog().requests_of_template(namespace, self.facts());
        if let Ok(devices) = unbound.map_or_else(of_template, |pod| dra.requests_of(pod)) {
            self.devices = devices;
        }
        if let Some(sample) = self.sample.as_mut().filter(|sample| sample.requirements.devices != self.devices) {
            Arc::make_mut(&mut sample.requirements).devices = self.devices.clone();
        }
    }

    /// The pod's claims that the others need not have.
    pub fn own_claims_of(&self, pod: &PodInfo) -> Vec<Name> {
        self.template.requirements.rules.as_ref().map(|rules| rules.own_claims_of(pod)).unwrap_or_default()
    }

    /// Whether the pod requests no less of anything than the template does.
    pub fn is_covered_by(&self, pod: &PodInfo) -> bool {
        self.template
            .requirements
            .facts
            .shape
            .total
            .iter()
            .all(|(name, amount)| pod.facts.shape.total.get(name) >= amount)
    }

    /// Whether [`Self::take_sample`] would learn anything from this pod.
    pub fn wants_sample(&self, pod: &PodInfo) -> bool {
        self.sample.as_ref().is_none_or(|it| is_larger(pod, &it.pod) || (!it.is_mixed && differ(pod, &it.pod)))
    }

    /// `added_labels` are those that the admission and the ungater put into a pod's node selector.
    pub fn take_sample(&mut self, pod: &Arc<PodInfo>, added_labels: &BTreeSet<Name>) {
        let (pod, is_mixed) = match &self.sample {
            None => (pod.clone(), false),
            Some(old) => {
                let largest = if is_larger(pod, &old.pod) { pod } else { &old.pod };
                (largest.clone(), old.is_mixed || differ(pod, &old.pod))
            }
        };
        let (template, mut requirements) = (&self.template.requirements, PodRequirements::of(&pod));
        let selector = &mut requirements.facts.node_requirement;
        if is_mixed {
            *selector = template.facts.node_requirement.clone();
            requirements.rules = template.rules.clone();
        } else {
            selector
                .unselect(|key| added_labels.contains(key) && template.facts.node_requirement.selects(key).is_none());
            requirements.rules = template.rules.as_ref().map(|rules| Arc::new(rules.with_pod(&pod)));
        }
        self.sample = Some(PodSample { pod, is_mixed, requirements: Arc::new(requirements) });
    }

    /// The template, with the requirements and the priority of a real pod once there is one.
    pub fn sampled_template(&self) -> PodSetTemplate {
        let mut template = self.template.clone();
        if let Some(sample) = &self.sample {
            template.priority = sample.pod.priority;
            template.requirements = PodRequirements::clone(&sample.requirements);
        }
        template.requirements.devices = self.devices.clone();
        template
    }
}

/// Whether it requests more of something, and less of nothing.
fn is_larger(pod: &PodInfo, other: &PodInfo) -> bool {
    let (own, other) = (&pod.facts.shape.total, &other.facts.shape.total);
    other.iter().all(|(name, amount)| own.get(name) >= amount)
        && own.iter().any(|(name, amount)| amount > other.get(name))
}

/// Whether they have other rules about pods, or other node selectors. That of an ungated pod has its domain too.
fn differ(pod: &PodInfo, other: &PodInfo) -> bool {
    let none = PodRules::default();
    let [own, others] = [pod, other].map(|pod| {
        let rules = pod.rules.as_deref().unwrap_or(&none);
        (&rules.affinity, &rules.anti_affinity, &rules.spread)
    });
    own != others || (pod.gated && other.gated && pod.facts.node_requirement != other.facts.node_requirement)
}

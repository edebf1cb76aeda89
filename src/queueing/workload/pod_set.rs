//! What queueing keeps of a pod set. Workloads of the same shape share one copy.

use std::sync::Arc;

use crate::api::pod::{ContainerView, NUMA_ANNOTATION, PodTemplateView, RequirementsView};
use crate::api::quantity::ResourceList;
use crate::api::{kueue, meta};
use crate::model::pod::{ContainerRole, ContainerShape, PodFacts, Requirements};
use crate::model::reason::QueueReason;
use crate::model::workload::pod_count;
use crate::model::{Amount, Name, Resources};
use crate::topology::{PodRequirements, PodSetRules, TopologyConstraints};

/// Kubernetes' default for `terminationGracePeriodSeconds`.
pub const DEFAULT_GRACE_SECONDS: i64 = 30;

/// As written: no request has been defaulted, since the namespace's LimitRanges can still change.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PodSetShape {
    pub name: Name,
    pub count: u32,
    pub min_count: Option<u32>,
    pub containers: Vec<ContainerShape>,
    pub pod_level: Requirements,
    pub overhead: Resources,
    pub runtime_class: Option<Name>,
    pub priority_class: Option<Name>,
    pub grace_seconds: i64,
    pub pod: PodRequirements,
    pub topology: Arc<TopologyConstraints>,
}

impl PodSetShape {
    pub fn parse_all(sets: &[kueue::PodSet]) -> Result<Vec<Self>, Box<QueueReason>> {
        let mut sets = sets.iter().map(Self::parse).collect::<Result<Vec<_>, _>>()?;
        // One pod set's rules may be about the pods of another. A ReplicaSet's pods share their labels anyway.
        let mut rules = sets.iter().filter_map(|set| set.pod.rules.as_ref());
        let keeps_labels = rules.any(|it| it.shared.concern_other_pods() || it.pod_template_hash().is_some());
        for set in &mut sets {
            set.pod.rules = set.pod.rules.take().and_then(|rules| Arc::unwrap_or_clone(rules).finish(keeps_labels));
        }
        Ok(sets)
    }

    fn parse(set: &kueue::PodSet) -> Result<Self, Box<QueueReason>> {
        let unreadable =
            |error| QueueReason::Unreadable { error: format!("spec.podSets[{}].template: {error}", set.name) };
        let template = set.template.view().map_err(|error| unreadable(error.to_string()))?;
        Ok(Self::of(set, &template).map_err(unreadable)?)
    }

    fn of(set: &kueue::PodSet, template: &PodTemplateView) -> Result<Self, String> {
        let PodTemplateView { metadata, spec } = template;
        let role = |init: &ContainerView| if init.is_sidecar() { ContainerRole::Sidecar } else { ContainerRole::Init };
        let inits = spec.init_containers.iter().map(|view| (view, role(view)));
        let containers =
            inits.chain(spec.containers.iter().map(|view| (view, ContainerRole::App))).map(|(view, role)| {
                let Requirements { requests, limits } = requirements(&view.resources)?;
                Ok(ContainerShape { name: view.name.clone(), role, requests, limits })
            });
        Ok(Self {
            name: Name::new(&set.name),
            count: pod_count(set.count),
            min_count: set.min_count.map(pod_count),
            containers: containers.collect::<Result<_, String>>()?,
            pod_level: spec.resources.as_ref().map(requirements).transpose()?.unwrap_or_default(),
            overhead: amounts(&spec.overhead)?,
            runtime_class: spec.runtime_class_name.clone(),
            priority_class: spec.priority_class_name.clone(),
            grace_seconds: spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).max(0),
            pod: PodRequirements {
                steered_to: None,
                facts: PodFacts::parse(spec, meta::label(metadata, "kubernetes.io/os"))
                    .map_err(|error| error.to_string())?,
                wants_one_numa_node: meta::annotation(metadata, NUMA_ANNOTATION) == Some("single"),
                rules: Some(Arc::new(PodSetRules::of_template(template, pod_count(set.count)))),
                devices: None,
                closed: Default::default(),
            },
            topology: Arc::new(TopologyConstraints::of(set.topology_request.as_deref(), metadata.annotations.as_ref())),
        })
    }
}

fn requirements(view: &RequirementsView) -> Result<Requirements, String> {
    Ok(Requirements { requests: amounts(&view.requests)?, limits: amounts(&view.limits)? })
}

fn amounts(list: &ResourceList) -> Result<Resources, String> {
    let amounts = Resources::parse(list).map_err(|error| error.to_string())?;
    let negative = amounts.iter().find(|(_, amount)| *amount < Amount::ZERO).map(|(name, _)| name.clone());
    negative.map_or(Ok(amounts), |name| Err(format!("{name} is negative")))
}

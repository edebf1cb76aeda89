//! Summarizes a pod template as hashes, to notice edits, and the fields that admission changes.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::PodSetInfo;
use crate::api::kueue::PodTemplate;
use crate::api::pod::{PodSpecView, PodView, RequirementsView};
use crate::api::quantity::ResourceList;
use crate::model::Name;

/// The API server puts these on a Job's template, and its selector needs them. berth never touches them.
const JOB_LABELS: [&str; 4] =
    ["batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid", "job-name", "controller-uid"];

/// Keyed per process, so that nobody can prepare two templates with one hash. Only equality is ever used.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TemplateHash {
    /// Of all that decides how much quota a pod takes.
    pub requests: u64,
    /// As `requests`, without the limits. The pods of one role may differ in those.
    pub quota: u64,
    /// Of the requests, the limits, the ports and what selects nodes.
    pub role: u64,
    /// Of the [`PodSetInfo`], except the scheduling gates, and the required node affinity.
    pub placement: u64,
}

pub fn read(template: &PodTemplate) -> serde_json::Result<(TemplateHash, PodSetInfo)> {
    let view = template.view()?;
    let tolerations = if view.spec.tolerations.is_empty() { Vec::new() } else { whole_tolerations(template)? };
    Ok(summarize(&view.metadata, &view.spec, tolerations))
}

/// The API server refuses any change to a pod's tolerations but an addition, so none can be lost here.
pub fn of_pod(pod: &PodView) -> (TemplateHash, PodSetInfo) {
    let tolerations = pod.spec.tolerations.iter().map(|toleration| json!(toleration).to_string().into());
    summarize(&pod.metadata, &pod.spec, tolerations.collect())
}

fn summarize(metadata: &ObjectMeta, spec: &PodSpecView, tolerations: Vec<Name>) -> (TemplateHash, PodSetInfo) {
    let mut info = PodSetInfo {
        labels: metadata.labels.iter().flatten().filter(|(key, _)| !JOB_LABELS.contains(&key.as_str())).collect(),
        annotations: metadata.annotations.iter().flatten().collect(),
        node_selector: spec.node_selector.iter().collect(),
        tolerations,
        scheduling_gates: Vec::new(),
    };
    let affinity = spec.required_node_affinity().map(|affinity| json!(affinity).to_string());
    let placement = HASHER.hash_one((&info, &affinity));
    let (requests, quota) = (requests_hash(spec, true), requests_hash(spec, false));
    let ports = spec.containers.iter().flat_map(|container| &container.ports);
    let ports: Vec<_> = ports.map(|port| (port.container_port, port.host_port)).collect();
    let role = HASHER.hash_one((requests, ports, &info.node_selector, &info.tolerations, affinity));
    info.scheduling_gates = spec.scheduling_gates.iter().map(|gate| gate.name.clone()).collect();
    (TemplateHash { requests, quota, role, placement }, info)
}

fn whole_tolerations(template: &PodTemplate) -> serde_json::Result<Vec<Name>> {
    #[derive(Deserialize)]
    struct Template {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        tolerations: Vec<BTreeMap<String, Value>>,
    }
    Ok(template.parse::<Template>()?.spec.tolerations.iter().map(|fields| json!(fields).to_string().into()).collect())
}

fn requests_hash(spec: &PodSpecView, with_limits: bool) -> u64 {
    let amounts = |list: &ResourceList| {
        let values = list.iter().map(|(name, amount)| (name.clone(), amount.millis().map_err(|_| amount.clone())));
        values.collect::<Vec<_>>()
    };
    // A pod has its missing requests filled in from its limits, and a template does not.
    let effective = |resources: &RequirementsView| {
        let requests = resources.limits.clone().into_iter().chain(resources.requests.clone()).collect();
        (amounts(&requests), with_limits.then(|| amounts(&resources.limits)))
    };
    let containers = [&spec.init_containers, &spec.containers].map(|list| {
        list.iter().map(|container| (container.is_sidecar(), effective(&container.resources))).collect::<Vec<_>>()
    });
    let pod_level = effective(spec.resources.as_ref().unwrap_or(&RequirementsView::default()));
    HASHER.hash_one((containers, pod_level, amounts(&spec.overhead), &spec.runtime_class_name))
}

/// The template as a Workload carries it: without the labels that tie pods to one Job object.
pub fn for_workload(template: &PodTemplate) -> serde_json::Result<PodTemplate> {
    let mut template: Value = template.parse()?;
    if let Some(Value::Object(labels)) = template.pointer_mut("/metadata/labels") {
        labels.retain(|key, _| !JOB_LABELS[1..].contains(&key.as_str()));
    }
    Ok(PodTemplate::new(&template))
}

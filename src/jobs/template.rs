//! The little that is kept of a pod template: fingerprints to notice edits, and the fields that admission changes.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::api::kueue::{ADMISSION_GATE, PodTemplate, TOPOLOGY_GATE, annotation, label};
use crate::api::pod::{PodSpecView, PodView, RequirementsView};
use crate::api::quantity::ResourceList;
use crate::model::Name;
use crate::model::selector::Labels;

/// The API server puts these on a Job's template, and its selector needs them. berth never touches them.
const JOB_LABELS: [&str; 4] =
    ["batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid", "job-name", "controller-uid"];
const OWN_LABELS: [&str; 3] = [label::POD_SET, label::LOCAL_QUEUE_NAME, label::CLUSTER_QUEUE_NAME];

/// Keyed per process, so that nobody can prepare two templates with one fingerprint. Only equality is ever used.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TemplateHash {
    /// Of all that decides how much quota a pod takes.
    pub requests: u64,
    /// Of the directives, except the gates, and the required node affinity.
    pub placement: u64,
}

/// The fields of a template that admission adds to, and eviction restores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSetInfo {
    pub labels: Labels,
    pub annotations: Labels,
    pub node_selector: Labels,
    /// Each as JSON with sorted keys. The list can only be written whole, so nothing in it may be lost.
    pub tolerations: Vec<Name>,
    pub gates: Vec<Name>,
}

pub fn read(template: &PodTemplate) -> serde_json::Result<(TemplateHash, PodSetInfo)> {
    let view = template.view()?;
    let tolerations = if view.spec.tolerations.is_empty() { Vec::new() } else { whole_tolerations(template)? };
    Ok(summarize(&view.metadata, &view.spec, tolerations))
}

/// The API server refuses any change to a pod's tolerations but an addition, so none can be lost here.
pub fn of_pod(pod: &PodView) -> (TemplateHash, PodSetInfo) {
    summarize(&pod.metadata, &pod.spec, pod.spec.tolerations.iter().map(|it| json!(it).to_string().into()).collect())
}

fn summarize(metadata: &ObjectMeta, spec: &PodSpecView, tolerations: Vec<Name>) -> (TemplateHash, PodSetInfo) {
    let mut info = PodSetInfo {
        labels: metadata.labels.iter().flatten().filter(|(key, _)| !JOB_LABELS.contains(&key.as_str())).collect(),
        annotations: metadata.annotations.iter().flatten().collect(),
        node_selector: spec.node_selector.iter().collect(),
        tolerations,
        gates: Vec::new(),
    };
    let affinity = spec.required_node_affinity().map(|affinity| json!(affinity).to_string());
    let placement = HASHER.hash_one((&info, affinity));
    info.gates = spec.scheduling_gates.iter().map(|gate| gate.name.clone()).collect();
    (TemplateHash { requests: demand(spec), placement }, info)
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

fn demand(spec: &PodSpecView) -> u64 {
    let amounts = |list: &ResourceList| {
        let values = list.iter().map(|(name, amount)| (name.clone(), amount.millis().map_err(|_| amount.clone())));
        values.collect::<Vec<_>>()
    };
    // A pod has its missing requests filled in from its limits, and a template does not.
    let needs = |resources: &RequirementsView| {
        let requests = resources.limits.clone().into_iter().chain(resources.requests.clone()).collect();
        (amounts(&requests), amounts(&resources.limits))
    };
    let containers = [&spec.init_containers, &spec.containers].map(|list| {
        list.iter().map(|container| (container.is_sidecar(), needs(&container.resources))).collect::<Vec<_>>()
    });
    let pod_level = needs(spec.resources.as_ref().unwrap_or(&RequirementsView::default()));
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

impl PodSetInfo {
    /// The Workload under which the template was started, if it still carries what admission added.
    pub fn started_under(&self) -> Option<&str> {
        self.annotations.get(annotation::WORKLOAD)
    }

    /// Without berth's own labels, annotation and gates. A copy of a running job's manifest has stale ones.
    pub fn without_own_keys(&self) -> Self {
        Self {
            labels: self.labels.iter().filter(|(key, _)| !OWN_LABELS.contains(&key.as_str())).collect(),
            annotations: self.annotations.iter().filter(|(key, _)| *key != annotation::WORKLOAD).collect(),
            gates: self
                .gates
                .iter()
                .filter(|gate| ![ADMISSION_GATE, TOPOLOGY_GATE].contains(&gate.as_str()))
                .cloned()
                .collect(),
            ..self.clone()
        }
    }

    pub fn tolerate(&mut self, tolerations: &[Toleration]) {
        for toleration in tolerations {
            let text = json!(toleration).to_string().into();
            if !self.tolerations.contains(&text) {
                self.tolerations.push(text);
            }
        }
    }

    /// A merge patch for the template, if there is anything to change.
    pub fn patch_to(&self, target: &Self) -> Option<Value> {
        let mut patch = Value::Null;
        for (section, field, from, to) in [
            ("metadata", "labels", &self.labels, &target.labels),
            ("metadata", "annotations", &self.annotations, &target.annotations),
            ("spec", "nodeSelector", &self.node_selector, &target.node_selector),
        ] {
            let removed = from.iter().filter(|(key, _)| to.get(key).is_none()).map(|(key, _)| (key, Value::Null));
            let set =
                to.iter().filter(|(key, value)| from.get(key) != Some(value)).map(|(key, value)| (key, json!(value)));
            let changes: Map<_, _> = removed.chain(set).map(|(key, value)| (key.to_string(), value)).collect();
            if !changes.is_empty() {
                patch[section][field] = changes.into();
            }
        }
        if self.tolerations != target.tolerations {
            let list: Vec<Value> =
                target.tolerations.iter().filter_map(|text| serde_json::from_str(text).ok()).collect();
            patch["spec"]["tolerations"] = if list.is_empty() { Value::Null } else { list.into() };
        }
        if self.gates != target.gates {
            let list: Vec<_> = target.gates.iter().map(|name| json!({"name": name})).collect();
            patch["spec"]["schedulingGates"] = if list.is_empty() { Value::Null } else { list.into() };
        }
        Some(patch).filter(|patch| !patch.is_null())
    }
}

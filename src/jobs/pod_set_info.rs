//! What admission adds to a pod template, and what a stop restores. Follows Kueue's `pkg/podset`.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Toleration;
use serde_json::{Value, json};

use super::reconcile::Definitions;
use super::{field_path, template};
use crate::api::kueue::{ADMISSION_GATE, ELASTIC_JOB_GATE, TOPOLOGY_GATE, Workload, annotation, label};
use crate::api::validate::syntax;
use crate::api::{job, meta};
use crate::model::Name;
use crate::model::selector::Labels;
use crate::model::slice::name_on_pods;

const OWN_LABELS: [&str; 4] =
    [label::POD_SET, label::LOCAL_QUEUE_NAME, label::CLUSTER_QUEUE_NAME, label::MULTI_KUEUE_WORKER_POD];
const OWN_ANNOTATIONS: [&str; 2] = [annotation::WORKLOAD, annotation::WORKLOAD_SLICE_NAME];

/// The fields of a template that admission adds to, and eviction restores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSetInfo {
    pub labels: Labels,
    pub annotations: Labels,
    pub node_selector: Labels,
    /// Each as JSON with sorted keys. The list can only be written whole, so nothing in it may be lost.
    pub tolerations: Vec<Name>,
    pub scheduling_gates: Vec<Name>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum StartError {
    #[error("the ResourceFlavor {0:?} does not exist")]
    MissingFlavor(String),
    /// Two sources give one key different values. Waiting will not help.
    #[error("{0}")]
    Conflict(String),
}

impl PodSetInfo {
    /// The Workload under which the template was started, if it still carries what admission added.
    pub fn started_under(&self) -> Option<&str> {
        self.annotations.get(annotation::WORKLOAD)
    }

    /// As [`Self::started_under`], but the same for all slices of an elastic job.
    pub fn name_on_pods(&self) -> Option<&str> {
        self.started_under().map(|workload| self.annotations.get(annotation::WORKLOAD_SLICE_NAME).unwrap_or(workload))
    }

    /// Without berth's own labels, annotations and scheduling gates. A copy of a running job's manifest has stale ones.
    pub fn without_own_keys(&self) -> Self {
        let mut info = Self {
            labels: self.labels.iter().filter(|(key, _)| !OWN_LABELS.contains(&key.as_str())).collect(),
            annotations: self.annotations.iter().filter(|(key, _)| !OWN_ANNOTATIONS.contains(&key.as_str())).collect(),
            ..self.clone()
        };
        info.scheduling_gates
            .retain(|gate| ![ADMISSION_GATE, TOPOLOGY_GATE, ELASTIC_JOB_GATE].contains(&gate.as_str()));
        info
    }

    /// Adds the flavors, the admission checks' updates and berth's own keys for this pod set of the Workload.
    pub(super) fn with_admission(
        &self,
        first_index: i32,
        pod_set: &str,
        workload: &Workload,
        definitions: &dyn Definitions,
    ) -> Result<Self, StartError> {
        let mut info = self.without_own_keys();
        let Some(admission) = &workload.status.admission else { return Ok(info) };
        let assignments = admission.pod_set_assignments.iter().filter(|assignment| assignment.name == pod_set);
        let mut has_topology = assignments.clone().any(|assignment| assignment.topology_assignment.is_some());
        for name in assignments.clone().flat_map(|assignment| assignment.flavors.values()).collect::<BTreeSet<_>>() {
            let flavor = definitions.flavor(name).ok_or_else(|| StartError::MissingFlavor(name.clone()))?;
            merge(&mut info.node_selector, &flavor.spec.node_labels, "nodeSelector", &format!("the flavor {name:?}"))?;
            info.tolerate(&flavor.spec.tolerations);
            // A pod set without pods has no assignment, and its template cannot change once the job runs.
            has_topology |= flavor.spec.topology_name.is_some() && job::is_elastic(&workload.metadata);
        }
        let mut own = BTreeMap::from([(label::POD_SET.to_owned(), pod_set.to_owned())]);
        if syntax::label_value(&workload.spec.queue_name).is_ok() {
            own.insert(label::LOCAL_QUEUE_NAME.into(), workload.spec.queue_name.clone());
        }
        if syntax::dns_label(&admission.cluster_queue).is_ok() {
            own.insert(label::CLUSTER_QUEUE_NAME.into(), admission.cluster_queue.clone());
        }
        if meta::label(&workload.metadata, label::MULTI_KUEUE_ORIGIN).is_some() {
            own.insert(label::MULTI_KUEUE_WORKER_POD.into(), "true".into());
        }
        merge(&mut info.labels, &own, "label", "berth")?;
        let mut own =
            BTreeMap::from([(annotation::WORKLOAD.to_owned(), workload.metadata.name.clone().unwrap_or_default())]);
        if job::is_elastic(&workload.metadata) {
            own.insert(annotation::WORKLOAD_SLICE_NAME.into(), name_on_pods(&workload.metadata).into());
            info.scheduling_gates.push(ELASTIC_JOB_GATE.into());
        }
        merge(&mut info.annotations, &own, "annotation", "berth")?;
        if has_topology {
            info.scheduling_gates.push(TOPOLOGY_GATE.into());
            if first_index != 0 && info.annotations.get(annotation::RANK_OFFSET).is_none() {
                let offset = BTreeMap::from([(annotation::RANK_OFFSET.to_owned(), first_index.to_string())]);
                merge(&mut info.annotations, &offset, "annotation", "berth")?;
            }
        }
        for check in &workload.status.admission_checks {
            let source = format!("the admission check {:?}", check.name);
            for update in check.pod_set_updates.iter().filter(|update| update.name == pod_set) {
                merge(&mut info.labels, &update.labels, "label", &source)?;
                merge(&mut info.annotations, &update.annotations, "annotation", &source)?;
                merge(&mut info.node_selector, &update.node_selector, "nodeSelector", &source)?;
                info.tolerate(&update.tolerations);
            }
        }
        Ok(info)
    }

    fn tolerate(&mut self, tolerations: &[Toleration]) {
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
            for (key, _) in from.iter().chain(to.iter()).filter(|(key, _)| from.get(key) != to.get(key)) {
                patch[section][field][key.as_str()] = json!(to.get(key));
            }
        }
        let list_or_null = |list: Vec<Value>| if list.is_empty() { Value::Null } else { list.into() };
        if self.tolerations != target.tolerations {
            let list = target.tolerations.iter().filter_map(|text| serde_json::from_str(text).ok());
            patch["spec"]["tolerations"] = list_or_null(list.collect());
        }
        if self.scheduling_gates != target.scheduling_gates {
            let list = target.scheduling_gates.iter().map(|name| json!({"name": name}));
            patch["spec"]["schedulingGates"] = list_or_null(list.collect());
        }
        Some(patch).filter(|patch| !patch.is_null())
    }
}

/// The template of an admitted Workload's pod set, as its pods would have it.
pub fn started_template(workload: &Workload, pod_set: &str, definitions: &dyn Definitions) -> Result<Value, String> {
    let set = workload.spec.pod_sets.iter().find(|set| set.name == pod_set).ok_or("there is no such pod set")?;
    let (_, queued) = template::read(&set.template).map_err(|error| error.to_string())?;
    let started = queued.with_admission(0, pod_set, workload, definitions).map_err(|error| error.to_string())?;
    let mut template = set.template.parse().map_err(|error| error.to_string())?;
    if let Some(patch) = queued.patch_to(&started) {
        field_path::merge(&mut template, &patch);
    }
    Ok(template)
}

fn merge(into: &mut Labels, added: &BTreeMap<String, String>, what: &str, source: &str) -> Result<(), StartError> {
    for (key, value) in added {
        if let Some(present) = into.get(key).filter(|present| present != value) {
            return Err(StartError::Conflict(format!(
                "{source} needs the {what} {key}={value}, but the pods already get {key}={present}; change one of them"
            )));
        }
    }
    let kept = into.iter().filter(|(key, _)| !added.contains_key(key.as_str())).map(|(k, v)| (k.as_str(), v.as_str()));
    *into = kept.chain(added.iter().map(|(key, value)| (key.as_str(), value.as_str()))).collect();
    Ok(())
}

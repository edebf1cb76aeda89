//! What admission adds to a job's pod templates.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::reconcile::Definitions;
use super::template::{self, PodSetInfo};
use super::{field_path, topology};
use crate::api::kueue::{TOPOLOGY_GATE, Workload, annotation, label};
use crate::api::validate::syntax;
use crate::model::selector::Labels;

#[derive(Debug, thiserror::Error)]
pub(super) enum StartError {
    #[error("the ResourceFlavor {0:?} does not exist")]
    MissingFlavor(String),
    /// Two sources give one key different values. Waiting will not help.
    #[error("{0}")]
    Conflict(String),
}

/// `base` with the flavors, the checks' updates and berth's own keys for this pod set.
pub(super) fn pod_set_info(
    base: &PodSetInfo,
    first_index: i32,
    pod_set: &str,
    workload: &Workload,
    definitions: &dyn Definitions,
) -> Result<PodSetInfo, StartError> {
    let mut result = base.without_own_keys();
    let Some(admission) = &workload.status.admission else { return Ok(result) };
    let assignments = admission.pod_set_assignments.iter().filter(|assignment| assignment.name == pod_set);
    for name in assignments.flat_map(|assignment| assignment.flavors.values()).collect::<BTreeSet<_>>() {
        let flavor = definitions.flavor(name).ok_or_else(|| StartError::MissingFlavor(name.clone()))?;
        merge(&mut result.node_selector, &flavor.spec.node_labels, "nodeSelector", &format!("the flavor {name:?}"))?;
        result.tolerate(&flavor.spec.tolerations);
    }
    let mut own = BTreeMap::from([(label::POD_SET.to_owned(), pod_set.to_owned())]);
    if syntax::label_value(&workload.spec.queue_name).is_ok() {
        own.insert(label::LOCAL_QUEUE_NAME.into(), workload.spec.queue_name.clone());
    }
    if syntax::dns_label(&admission.cluster_queue).is_ok() {
        own.insert(label::CLUSTER_QUEUE_NAME.into(), admission.cluster_queue.clone());
    }
    merge(&mut result.labels, &own, "label", "berth")?;
    let own = BTreeMap::from([(annotation::WORKLOAD.to_owned(), workload.metadata.name.clone().unwrap_or_default())]);
    merge(&mut result.annotations, &own, "annotation", "berth")?;
    if topology::is_gated(workload, pod_set) {
        result.gates.push(TOPOLOGY_GATE.into());
        if first_index != 0 && result.annotations.get(annotation::RANK_OFFSET).is_none() {
            let offset = BTreeMap::from([(annotation::RANK_OFFSET.to_owned(), first_index.to_string())]);
            merge(&mut result.annotations, &offset, "annotation", "berth")?;
        }
    }
    for check in &workload.status.admission_checks {
        let source = format!("the admission check {:?}", check.name);
        for update in check.pod_set_updates.iter().filter(|update| update.name == pod_set) {
            merge(&mut result.labels, &update.labels, "label", &source)?;
            merge(&mut result.annotations, &update.annotations, "annotation", &source)?;
            merge(&mut result.node_selector, &update.node_selector, "nodeSelector", &source)?;
            result.tolerate(&update.tolerations);
        }
    }
    Ok(result)
}

/// The template of an admitted Workload's pod set, as its pods would have it.
pub fn started_template(workload: &Workload, pod_set: &str, definitions: &dyn Definitions) -> Result<Value, String> {
    let set = workload.spec.pod_sets.iter().find(|set| set.name == pod_set).ok_or("there is no such pod set")?;
    let (_, queued) = template::read(&set.template).map_err(|error| error.to_string())?;
    let started = pod_set_info(&queued, 0, pod_set, workload, definitions).map_err(|obstacle| obstacle.to_string())?;
    let mut template = set.template.parse().map_err(|error| error.to_string())?;
    queued.patch_to(&started).iter().for_each(|patch| field_path::merge(&mut template, patch));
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

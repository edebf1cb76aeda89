//! What admission adds to a job's pod templates.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::Definitions;
use super::template::Directives;
use super::topology;
use crate::api::kueue::{TOPOLOGY_GATE, Workload, annotation, label};
use crate::api::validate::syntax;
use crate::model::selector::Labels;

pub(super) enum Obstacle {
    MissingFlavor(String),
    /// Two sources give one key different values. Waiting will not help.
    Conflict(String),
}

/// `base` with the flavors, the checks' updates and berth's own keys for this pod set.
pub(super) fn directives(
    base: &Directives,
    pod_set: &str,
    workload: &Workload,
    definitions: &dyn Definitions,
) -> Result<Directives, Obstacle> {
    let mut result = base.without_own_keys();
    let Some(admission) = &workload.status.admission else { return Ok(result) };
    let assignments = admission.pod_set_assignments.iter().filter(|assignment| assignment.name == pod_set);
    for name in assignments.flat_map(|assignment| assignment.flavors.values()).collect::<BTreeSet<_>>() {
        let flavor = definitions.flavor(name).ok_or_else(|| Obstacle::MissingFlavor(name.clone()))?;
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

fn merge(into: &mut Labels, added: &BTreeMap<String, String>, what: &str, source: &str) -> Result<(), Obstacle> {
    for (key, value) in added {
        if let Some(present) = into.get(key).filter(|present| present != value) {
            return Err(Obstacle::Conflict(format!(
                "{source} needs the {what} {key}={value}, but the pods already get {key}={present}; change one of them"
            )));
        }
    }
    let kept = into.iter().filter(|(key, _)| !added.contains_key(key.as_str())).map(|(k, v)| (k.as_str(), v.as_str()));
    *into = kept.chain(added.iter().map(|(key, value)| (key.as_str(), value.as_str()))).collect();
    Ok(())
}

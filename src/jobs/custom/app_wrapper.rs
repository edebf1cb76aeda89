//! An AppWrapper holds other objects, and takes what admission adds in a list beside each.

use serde_json::{Value, json};

use super::pod_sets::{FoundPodSet, PodSetSource};
use super::{additions, inner_pod_sets};
use crate::api::json::{items, text};
use crate::api::kueue::{Framework, framework};
use crate::api::meta::kind_key_of;
use crate::api::validate::Problem;
use crate::jobs::PodIndexLabels;
use crate::jobs::batch_job::INDEX_LABEL;
use crate::jobs::field_path::{self, FieldPath};

const RANK_PREFIX: &str = "workload.codeflare.dev.appwrapper/tas-";
/// The longest DNS label, less a pod set's number.
const MAX_STEM: usize = 60;

pub struct AppWrapperPodSets;

impl PodSetSource for AppWrapperPodSets {
    fn find(&self, job: &Value, _: Option<&Value>) -> Result<Vec<FoundPodSet>, Problem> {
        let name = job["metadata"]["name"].as_str().filter(|name| !name.is_empty()).unwrap_or("unnamed");
        let stem = name[..name.floor_char_boundary(MAX_STEM)].replace('.', "-");
        let mut sets = Vec::new();
        for (index, component) in items(&job["spec"]["components"]).iter().enumerate() {
            let at = FieldPath::of(&["spec", "components"]).index(index);
            let located = |problem: Problem| Problem::new(format_args!("{at}.{}", problem.field), problem.message);
            for mut set in of_component(component).map_err(located)? {
                set.name = format!("{stem}-{}", sets.len());
                set.path = at.join(&set.path);
                set.info_path = set.info_path.map(|path| at.join(&path));
                if let Some(info) = set.info_path.as_ref().and_then(|path| path.get(job)) {
                    add_info(&mut set.template, info);
                }
                sets.push(set);
            }
        }
        Ok(sets)
    }

    fn clear(&self, job: &mut Value) -> bool {
        for index in 0..items(&job["spec"]["components"]).len() {
            FieldPath::of(&["spec", "components"]).index(index).field("podSetInfos").remove(job);
        }
        true
    }

    fn apply(&self, job: &mut Value, set: &FoundPodSet, patch: &Value) {
        let Some(info_path) = &set.info_path else { return };
        // The operator appends to these lists.
        let beyond = |field: &str| {
            let present = items(&set.template["spec"][field]);
            let added: Vec<_> = items(&patch["spec"][field]).iter().filter(|entry| !present.contains(entry)).collect();
            (!added.is_empty()).then_some(added)
        };
        let info = json!({
            "labels": patch["metadata"]["labels"],
            "annotations": patch["metadata"]["annotations"],
            "nodeSelector": patch["spec"]["nodeSelector"],
            "tolerations": beyond("tolerations"),
            "schedulingGates": beyond("schedulingGates"),
        });
        info_path.set(job, additions(&info));
    }
}

fn add_info(template: &mut Value, info: &Value) {
    let joined =
        |field: &str| info[field].is_array().then(|| [items(&template["spec"][field]), items(&info[field])].concat());
    let change = json!({
        "metadata": {"labels": info["labels"], "annotations": info["annotations"]},
        "spec": {
            "nodeSelector": info["nodeSelector"],
            "tolerations": joined("tolerations"),
            "schedulingGates": joined("schedulingGates"),
        },
    });
    field_path::merge(template, &additions(&change));
}

/// Paths start at the component.
fn of_component(component: &Value) -> Result<Vec<FoundPodSet>, Problem> {
    let inner = FieldPath::of(&["template"]);
    let implied = match implied(&component["template"]) {
        Err(_) if !items(&component["podSets"]).is_empty() => Vec::new(),
        found => found.map_err(|error| Problem::new(format!("template.{}", error.field), error.message))?,
    };
    let implied =
        implied.into_iter().map(|set| FoundPodSet { path: inner.join(&set.path), done: 0, unready: false, ..set });
    // The operator has no entry for a RayJob's submitter, but its pod needs quota too.
    let (submitter, implied): (Vec<_>, Vec<_>) = implied.partition(|set| set.default_template.is_some());
    let declared = items(&component["podSets"]).iter().enumerate().map(|(index, set)| declared(component, index, set));
    let mut declared = declared.collect::<Result<Vec<_>, _>>()?;
    // The operator insists on its own reading, which knows nothing of Ray's minReplicas, numOfHosts or added containers.
    for set in &mut declared {
        if let Some(real) = implied.iter().find(|real| real.path == set.path) {
            set.count = set.count.max(real.count);
            set.declared_template = Some(set.template.clone());
            set.template["spec"] = real.template["spec"].clone();
        }
    }
    let mut sets = if declared.is_empty() { implied } else { declared };
    for (index, set) in sets.iter_mut().enumerate() {
        set.info_path = Some(FieldPath::of(&["podSetInfos"]).index(index));
    }
    for extra in submitter {
        if sets.iter().all(|set| set.path != extra.path) {
            sets.push(extra);
        }
    }
    Ok(sets)
}

fn declared(component: &Value, index: usize, set: &Value) -> Result<FoundPodSet, Problem> {
    let invalid = |message| Problem::new(format_args!("podSets[{index}].path"), message);
    let path = FieldPath::parse(text(&set["path"])).map_err(invalid)?;
    let template = template_at(component, &path).ok_or_else(|| invalid("there is no pod template here".into()))?;
    let tas = |name: &str| set["annotations"][format!("{RANK_PREFIX}{name}")].as_str().map(str::to_owned);
    let sub_groups = tas("sub-group-index-label").zip(tas("sub-group-count").and_then(|count| count.parse().ok()));
    let indexes = PodIndexLabels { index_label: tas("pod-index-label"), sub_groups };
    let count = field_path::number(&set["replicas"]).unwrap_or(1);
    Ok(FoundPodSet { path, template, count, indexes, ..FoundPodSet::default() })
}

/// The pod sets that the operator works out by itself.
fn implied(object: &Value) -> Result<Vec<FoundPodSet>, Problem> {
    use framework::*;
    let key = kind_key_of(text(&object["apiVersion"]), text(&object["kind"]));
    let Some(known) = Framework::with_key(&key) else { return Ok(Vec::new()) };
    if [&JOB_SET, &PYTORCH_JOB, &RAY_CLUSTER, &RAY_JOB].contains(&known) {
        return inner_pod_sets(known, object);
    }
    let number = |field: &str| field_path::number(&object["spec"][field]);
    let parallelism = number("parallelism").unwrap_or(1);
    let usual = FieldPath::of(&["spec", "template"]);
    let (path, count) = match known {
        _ if *known == POD => (FieldPath::default(), 1),
        _ if *known == JOB => (usual, parallelism.min(number("completions").unwrap_or(i32::MAX))),
        _ if *known == DEPLOYMENT || *known == STATEFUL_SET => (usual, number("replicas").unwrap_or(1)),
        _ => return Err(Problem::new("kind", "the pods of this kind are not counted for you; list them in podSets")),
    };
    let template = template_at(object, &path).ok_or_else(|| Problem::new(&path, "must be a pod template"))?;
    let indexes = PodIndexLabels { index_label: (*known == JOB).then(|| INDEX_LABEL.into()), sub_groups: None };
    Ok(vec![FoundPodSet { path, template, count, indexes, ..FoundPodSet::default() }])
}

/// The path may also lead to a whole Pod.
fn template_at(root: &Value, path: &FieldPath) -> Option<Value> {
    let found = path.get(root).filter(|found| found["spec"].is_object())?;
    let metadata = json!({"labels": found["metadata"]["labels"], "annotations": found["metadata"]["annotations"]});
    Some(json!({"metadata": additions(&metadata), "spec": found["spec"]}))
}

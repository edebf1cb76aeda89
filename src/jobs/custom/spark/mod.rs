//! A SparkApplication spells out its driver and executors in fields of its own, on top of optional pod templates.

mod resources;

use serde_json::{Value, json};

use self::resources::Role;
use super::additions;
use super::pod_sets::{FoundPodSet, PodSetSource};
use crate::api::json::items;
use crate::api::validate::Problem;
use crate::jobs::field_path::{self, FieldPath};

/// Each role, and the name that Spark gives its container.
const ROLES: [(&str, &str); 2] = [("driver", "spark-kubernetes-driver"), ("executor", "spark-kubernetes-executor")];
/// The maps in a pod template that admission changes, and that a role has directly.
const ROLE_MAPS: [(&str, &str); 3] = [("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")];
/// By default, the operator reports on no executor with a higher number.
const TRACKED_EXECUTORS: i32 = 1000;

pub struct SparkPodSets;

impl PodSetSource for SparkPodSets {
    fn find(&self, job: &Value, _: Option<&Value>) -> Result<Vec<FoundPodSet>, Problem> {
        let pod_set = |(name, container): (&str, &str)| {
            let role = Role { spec: &job["spec"], name };
            let count = role.count()?;
            let declared = json!({"name": container, "resources": role.declared_resources()?});
            let declared = json!({
                "containers": ([&[declared], items(&role.spec[name]["sidecars"])].concat()),
                "initContainers": items(&role.spec[name]["initContainers"]),
            });
            Ok(FoundPodSet {
                name: name.into(),
                path: FieldPath::of(&["spec", name]),
                template: template(role, container)?,
                declared_template: Some(json!({"spec": declared})),
                count,
                unready: name == "executor" && !executors_started(&job["status"], count),
                ..FoundPodSet::default()
            })
        };
        ROLES.into_iter().map(pod_set).collect()
    }

    fn apply(&self, job: &mut Value, set: &FoundPodSet, patch: &Value) {
        // The operator refuses a selector for the whole application beside one for a role.
        if let Some(shared) = FieldPath::of(&["spec", "nodeSelector"]).remove(job) {
            let selector = json!({"nodeSelector": shared});
            for (role, _) in ROLES {
                field_path::merge(FieldPath::of(&["spec", role]).make(job), &selector);
            }
        }
        let role = set.path.make(job);
        for (section, field) in ROLE_MAPS {
            if let Some(change) = patch[section].get(field) {
                field_path::merge(role, &json!({field: change}));
            }
        }
        if let Some(wanted) = patch["spec"].get("tolerations") {
            // The operator appends these to the template's.
            let added = without(items(wanted), items(&role["template"]["spec"]["tolerations"]));
            field_path::merge(role, &json!({"tolerations": (!added.is_empty()).then_some(added)}));
        }
        if let Some(gates) = patch["spec"].get("schedulingGates") {
            let bare = json!({"spec": {"containers": [{"name": set.template["spec"]["containers"][0]["name"]}]}});
            let own = FieldPath::of(&["template"]);
            let mut template = own.remove(role).unwrap_or_else(|| bare.clone());
            field_path::merge(&mut template, &json!({"spec": {"schedulingGates": gates}}));
            if template != bare {
                own.set(role, template);
            }
        }
    }
}

/// Spark replaces an executor that it has lost, and the replacement shows as pending. Any other that has ended stays away.
fn executors_started(status: &Value, count: i32) -> bool {
    let mut states = status["executorState"].as_object().into_iter().flat_map(|states| states.values());
    states.clone().count() >= count.min(TRACKED_EXECUTORS) as usize && states.all(|state| state != "PENDING")
}

fn without(list: &[Value], others: &[Value]) -> Vec<Value> {
    list.iter().filter(|entry| !others.contains(entry)).cloned().collect()
}

/// The role's template, with what Spark and then the operator's webhook make of it.
fn template(role: Role, container: &str) -> Result<Value, Problem> {
    let fields = &role.spec[role.name];
    let own = &fields["template"];
    let mut containers = items(&own["spec"]["containers"]).to_vec();
    let main = containers.iter().position(|found| found["name"] == container).unwrap_or(0);
    let mut main = if containers.is_empty() { json!({"name": container}) } else { containers.remove(main) };
    field_path::merge(&mut main, &json!({"resources": role.resources()?}));
    let own_tolerations = items(&own["spec"]["tolerations"]);
    let mut template = json!({"spec": {}});
    field_path::merge(&mut template, &additions(own));
    for (field, list) in [
        ("containers", [&[main], &containers[..], items(&fields["sidecars"])].concat()),
        ("initContainers", [items(&own["spec"]["initContainers"]), items(&fields["initContainers"])].concat()),
        ("tolerations", [own_tolerations, &without(items(&fields["tolerations"]), own_tolerations)].concat()),
    ] {
        if !list.is_empty() {
            FieldPath::of(&["spec", field]).set(&mut template, list);
        }
    }
    let conf = |prefix| role.conf_below(prefix).map(|(key, value)| (key, value.clone())).collect::<Value>();
    for (section, field, value) in [
        ("metadata", "labels", &fields["labels"]),
        ("metadata", "annotations", &fields["annotations"]),
        ("spec", "nodeSelector", &conf("spark.kubernetes.node.selector.")),
        ("spec", "nodeSelector", &role.spec["nodeSelector"]),
        ("spec", "nodeSelector", &conf("spark.kubernetes.ROLE.node.selector.")),
        ("spec", "nodeSelector", &fields["nodeSelector"]),
        ("spec", "priorityClassName", &fields["priorityClassName"]),
    ] {
        if !value.is_null() {
            field_path::merge(&mut template, &json!({section: {field: value}}));
        }
    }
    if fields["affinity"].is_object() {
        FieldPath::of(&["spec", "affinity"]).set(&mut template, fields["affinity"].clone());
    }
    Ok(template)
}

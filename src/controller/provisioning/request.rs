//! The cluster autoscaler's ProvisioningRequest, and the one that a Workload needs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use kube::api::ObjectMeta;
use kube::core::{ApiResource, NamespaceResourceScope};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::kueue::{
    Condition, Conditions, PodSet, PodSetAssignment, PodSetMergePolicy, ProvisioningRequestConfigSpec, Workload,
    annotation, condition,
};
use crate::api::meta::{self, ObjectId, without_managed_fields};
use crate::jobs::construct_workload::{MAX_STEM, hashed_name, owner_reference};
use crate::jobs::reconcile::Definitions;

/// Distinguishes a request from one of the same name that served an earlier reservation.
const RESERVATION_ANNOTATION: &str = "berth.dev/reservation";
const MANAGED_LABEL: &str = "kueue.x-k8s.io/managed";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ProvisioningRequest {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: RequestSpec,
    pub status: RequestStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RequestSpec {
    pub provisioning_class_name: String,
    pub parameters: BTreeMap<String, String>,
    pub pod_sets: Vec<RequestedPods>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RequestedPods {
    pub pod_template_ref: crate::api::pod::Named,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RequestStatus {
    pub conditions: Vec<Condition>,
    pub provisioning_class_details: BTreeMap<String, String>,
}

impl kube::Resource for ProvisioningRequest {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "ProvisioningRequest".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "autoscaling.x-k8s.io".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "provisioningrequests".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl ProvisioningRequest {
    /// Whether the request is for what this reservation needs under these settings.
    pub fn is_current(&self, workload: &Workload, config: &ProvisioningRequestConfigSpec) -> bool {
        self.spec.provisioning_class_name == config.provisioning_class_name
            && parameters(workload, config).iter().all(|(key, value)| self.spec.parameters.get(key) == Some(value))
            && meta::annotation(&self.metadata, RESERVATION_ANNOTATION).is_none_or(|made| made == reservation(workload))
    }
}

fn object_name(full: String) -> String {
    if full.len() <= MAX_STEM { full } else { hashed_name(&full, &full) }
}

pub(super) fn request_name(workload: &Workload, check: &str, attempt: i32) -> String {
    object_name(format!("{}-{check}-{attempt}", workload.metadata.name.as_deref().unwrap_or_default()))
}

/// Times have whole seconds only, so the count of evictions is part of it.
fn reservation(workload: &Workload) -> String {
    let status = &workload.status;
    let since =
        status.conditions.of_type(condition::QUOTA_RESERVED).map(|held| held.last_transition_time.0.as_second());
    let evictions = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions).map(|e| i64::from(e.count));
    format!("{}-{}", since.unwrap_or_default(), evictions.sum::<i64>())
}

fn parameters(workload: &Workload, config: &ProvisioningRequestConfigSpec) -> BTreeMap<String, String> {
    let annotations = workload.metadata.annotations.iter().flatten();
    let own = annotations
        .filter_map(|(key, value)| Some((key.strip_prefix(annotation::PROVISIONING_PREFIX)?.into(), value.clone())));
    config.parameters.clone().into_iter().chain(own).collect()
}

/// The pod sets that need nodes, each with its assignment.
pub(super) fn provisioned_sets<'a>(
    workload: &'a Workload,
    config: &ProvisioningRequestConfigSpec,
) -> Vec<(&'a PodSet, &'a PodSetAssignment)> {
    let uses_managed = |set: &PodSet| {
        let spec = set.template.view().unwrap_or_default().spec;
        let resources = spec.init_containers.iter().chain(&spec.containers).map(|container| &container.resources);
        let mut names = resources.flat_map(|resources| resources.requests.keys().chain(resources.limits.keys()));
        names.any(|name| config.managed_resources.iter().any(|managed| managed == name))
    };
    let assignments = workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    let sets = workload.spec.pod_sets.iter().filter(|set| config.managed_resources.is_empty() || uses_managed(set));
    let assigned =
        sets.filter_map(|set| Some((set, assignments.clone().find(|assignment| assignment.name == set.name)?)));
    assigned.filter(|(set, assignment)| assignment.count.unwrap_or(set.count) > 0).collect()
}

/// Pod sets that share a PodTemplate.
struct MergedPodSets {
    name: String,
    template: Value,
    count: i32,
}

/// The PodTemplates, and the request that refers to them.
pub(super) fn compose(
    name: &str,
    workload: &Workload,
    config: &ProvisioningRequestConfigSpec,
    definitions: &dyn Definitions,
) -> Result<(Vec<Value>, Value), String> {
    let owner = owner_reference(&ApiResource::erase::<Workload>(&()), &ObjectId::of(&workload.metadata));
    let metadata = |name: &str| json!({"name": name, "labels": {MANAGED_LABEL: "true"}, "ownerReferences": [owner]});
    let mut groups: Vec<MergedPodSets> = Vec::new();
    for (set, assignment) in provisioned_sets(workload, config) {
        let template = placed_template(set, assignment, definitions)?;
        let count = assignment.count.unwrap_or(set.count);
        let alike = |other: &Value| match config.pod_set_merge_policy {
            Some(PodSetMergePolicy::IdenticalPodTemplates) => *other == template,
            Some(PodSetMergePolicy::IdenticalWorkloadSchedulingRequirements) => {
                requirements(other) == requirements(&template)
            }
            None => false,
        };
        match groups.iter_mut().find(|group| alike(&group.template)) {
            Some(group) => group.count = group.count.saturating_add(count),
            None => {
                groups.push(MergedPodSets { name: object_name(format!("ppt-{name}-{}", set.name)), template, count })
            }
        }
    }
    let pod_sets: Vec<_> =
        groups.iter().map(|group| json!({"podTemplateRef": {"name": group.name}, "count": group.count})).collect();
    let mut request = json!({
        "metadata": metadata(name),
        "spec": {
            "provisioningClassName": config.provisioning_class_name,
            "parameters": parameters(workload, config),
            "podSets": pod_sets,
        },
    });
    request["metadata"]["annotations"] = json!({RESERVATION_ANNOTATION: reservation(workload)});
    let templates = groups.iter().map(|group| json!({"metadata": metadata(&group.name), "template": group.template}));
    Ok((templates.collect(), request))
}

/// The template as its pods will reach the scheduler: on their flavors, and with limits standing in for requests.
fn placed_template(
    set: &PodSet,
    assignment: &PodSetAssignment,
    definitions: &dyn Definitions,
) -> Result<Value, String> {
    let unreadable = |error: serde_json::Error| format!("cannot read the pod set {:?}: {error}", set.name);
    let mut template = set.template.parse::<Value>().map_err(unreadable)?;
    let view = set.template.view().map_err(unreadable)?;
    let (mut selector, mut tolerations) = (view.spec.node_selector, view.spec.tolerations);
    for name in assignment.flavors.values().collect::<BTreeSet<_>>() {
        let flavor = definitions.flavor(name).ok_or_else(|| format!("the ResourceFlavor {name:?} does not exist"))?;
        selector.extend(flavor.spec.node_labels.clone());
        let new: Vec<_> =
            flavor.spec.tolerations.iter().filter(|toleration| !tolerations.contains(toleration)).cloned().collect();
        tolerations.extend(new);
    }
    json_patch::merge(&mut template, &json!({"spec": {"nodeSelector": selector, "tolerations": tolerations}}));
    for (list, containers) in [("initContainers", view.spec.init_containers), ("containers", view.spec.containers)] {
        for (index, container) in containers.into_iter().enumerate() {
            let requests: BTreeMap<_, _> =
                container.resources.limits.into_iter().chain(container.resources.requests).collect();
            if let Some(container) = template.pointer_mut(&format!("/spec/{list}/{index}")) {
                json_patch::merge(container, &json!({"resources": {"requests": requests}}));
            }
        }
    }
    Ok(template)
}

/// What decides which nodes a pod needs.
fn requirements(template: &Value) -> Value {
    let spec = &template["spec"];
    let requests = |list: &str| -> Vec<_> {
        spec[list].as_array().into_iter().flatten().map(|container| &container["resources"]["requests"]).collect()
    };
    let fields = ["resources", "nodeSelector", "tolerations", "affinity", "resourceClaims"].map(|field| &spec[field]);
    json!([requests("initContainers"), requests("containers"), fields])
}

//! Constructs the Workload of a job.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::core::ApiResource;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::reconcile::ReconcileContext;
use super::{GenericJob, JobPodSet, JobSource, SourceTemplate, template, validation};
use crate::api::kueue::annotation::ADMISSION_GATED_BY;
use crate::api::kueue::{
    PodSet, PriorityClassKind, PriorityClassRef, TopologyRequest, Workload, WorkloadSpec, annotation, finalizer, label,
};
use crate::api::reservation::RESERVATION_LABEL;
use crate::api::validate;
use crate::model::ObjectId;
use crate::model::pod::volumes::ClaimTemplates;

/// The longest object name, less the hash suffix.
pub const MAX_STEM: usize = 247;

/// The name that Kueue would give the Workload, so that either can take over from the other.
pub fn workload_name(kind: &ApiResource, job: &ObjectId) -> String {
    let identity = [kind.kind.as_str(), &kind.group, &job.name, &job.uid].join("\n");
    hashed_name(&format!("{}-{}", kind.kind.to_lowercase(), job.name), &identity)
}

/// As much of `stem` as fits in an object name, and five digits of a hash of `identity`.
pub fn hashed_name(stem: &str, identity: &str) -> String {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, identity.as_bytes());
    let suffix = hash.as_ref().iter().take(3).fold(0_u32, |sum, byte| sum << 8 | u32::from(*byte)) >> 4;
    // A dot before the dash would make the name invalid.
    format!("{}-{suffix:05x}", stem[..stem.floor_char_boundary(MAX_STEM)].trim_end_matches('.'))
}

pub fn owner_reference(kind: &ApiResource, job: &ObjectId) -> OwnerReference {
    OwnerReference {
        api_version: kind.api_version.clone(),
        kind: kind.kind.clone(),
        name: job.name.to_string(),
        uid: job.uid.to_string(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

/// An error says what the job's owner has to do.
pub fn workload(job: &GenericJob, source: &JobSource, context: &ReconcileContext) -> Result<Workload, String> {
    // The webhook has not seen a job that is older than berth.
    let mut problems = validate::job_metadata(&source.metadata);
    problems.extend(source.unsupported.clone());
    problems.extend(validation::pod_sets(job, source));
    if !problems.is_empty() {
        return Err(problems.to_string());
    }
    let pod_sets = pod_sets(job, source)?;
    let priority_class_ref = priority_class(job, source, context);
    let priority = priority_class_ref.as_ref().map_or(Ok(0), |class| class_value(class, context))?;
    let spec = WorkloadSpec {
        pod_sets,
        queue_name: job.queue.as_deref().unwrap_or_default().into(),
        priority_class_ref,
        priority: Some(priority),
        maximum_execution_time_seconds: job.max_seconds,
        ..WorkloadSpec::default()
    };
    Ok(Workload { metadata: metadata(job, &source.metadata, context), spec, status: Default::default() })
}

pub fn pod_sets(job: &GenericJob, source: &JobSource) -> Result<Vec<PodSet>, String> {
    let sets = job.pod_sets.iter().zip(&source.templates);
    sets.map(|(set, from)| pod_set(set, from).map_err(|error| format!("{}: {error}", from.field))).collect()
}

fn pod_set(set: &JobPodSet, source: &SourceTemplate) -> Result<PodSet, String> {
    let metadata = source.template.view().map_err(|error| error.to_string())?.metadata;
    let mut request = TopologyRequest::from_annotations(&metadata.annotations.unwrap_or_default())
        .map_err(|(key, rule)| format!("annotation {key}: {rule}"))?;
    request.pod_index_label = source.indexes.index_label.clone();
    (request.sub_group_index_label, request.sub_group_count) = source.indexes.sub_groups.clone().unzip();
    let topology_request = (request != TopologyRequest::default()).then(|| Box::new(request));
    let template = template::for_workload(&source.template).map_err(|error| error.to_string())?;
    Ok(PodSet { name: set.name.to_string(), template, count: set.count, min_count: set.min_count, topology_request })
}

fn metadata(job: &GenericJob, of_job: &ObjectMeta, context: &ReconcileContext) -> ObjectMeta {
    let mut labels = of_job.labels.clone().unwrap_or_default();
    labels.retain(|key, _| context.config.integrations.label_keys_to_copy.contains(key));
    labels.insert(label::JOB_UID.into(), job.id.uid.to_string());
    labels.extend(job.reservation.as_ref().map(|name| (RESERVATION_LABEL.into(), name.to_string())));
    let mut annotations = of_job.annotations.clone().unwrap_or_default();
    let copied = [ADMISSION_GATED_BY, annotation::SUBMITTER, ClaimTemplates::ANNOTATION];
    annotations.retain(|key, _| key.starts_with(annotation::PROVISIONING_PREFIX) || copied.contains(&key.as_str()));
    if job.held {
        annotations.insert(annotation::HOLD.into(), "true".into());
    }
    let resource = &context.integration.resource;
    if context.integration.framework.is_none() {
        annotations.insert(annotation::JOB_KIND.into(), format!("{}.{}", resource.plural, resource.group));
    }
    ObjectMeta {
        name: Some(workload_name(resource, &job.id)),
        namespace: Some(job.id.namespace.to_string()),
        labels: Some(labels),
        annotations: Some(annotations).filter(|annotations| !annotations.is_empty()),
        finalizers: Some(vec![finalizer::RESOURCE_IN_USE.into()]),
        owner_references: Some(vec![owner_reference(resource, &job.id)]),
        ..ObjectMeta::default()
    }
}

fn priority_class(job: &GenericJob, source: &JobSource, context: &ReconcileContext) -> Option<PriorityClassRef> {
    if let Some(name) = &job.priority_class {
        return Some(PriorityClassRef::new(PriorityClassKind::WorkloadPriorityClass, name));
    }
    let of_pods = |from: &SourceTemplate| from.template.view().ok()?.spec.priority_class_name.filter(|n| !n.is_empty());
    let name = source.priority_class.clone().or_else(|| source.templates.iter().find_map(of_pods));
    let name = name.or_else(|| context.definitions.default_priority_class())?;
    Some(PriorityClassRef::new(PriorityClassKind::PriorityClass, &name))
}

pub(super) fn class_value(class: &PriorityClassRef, context: &ReconcileContext) -> Result<i32, String> {
    let PriorityClassRef { kind, name, .. } = class;
    let missing = || format!("the {kind:?} {name:?} does not exist; create it, or name another class");
    context.definitions.priority(*kind, name).ok_or_else(missing)
}

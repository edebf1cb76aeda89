//! The Workload of a job.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::core::ApiResource;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::reconcile::ReconcileContext;
use super::{GenericJob, JobSource, SourceTemplate, template, topology, validation};
use crate::api::kueue::{
    PodSet, PriorityClassKind, PriorityClassRef, Workload, WorkloadSpec, annotation, finalizer, label,
};
use crate::api::validate;
use crate::model::ObjectId;

/// Leaves room for the suffix in an object name.
pub const MAX_STEM: usize = 247;

/// The name that Kueue would give it, so that either can take over from the other.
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
pub fn workload(job: &GenericJob, source: &JobSource, around: &ReconcileContext) -> Result<Workload, String> {
    // The webhook has not seen a job that is older than berth.
    let mut problems = validate::job_metadata(&source.metadata);
    problems.extend(source.unsupported.clone());
    problems.extend(validation::pod_sets(job, source));
    if !problems.is_empty() {
        return Err(problems.to_string());
    }
    let pod_sets = pod_sets(job, source)?;
    let (priority_class_ref, priority) = priority(job, source, &pod_sets, around)?;
    let spec = WorkloadSpec {
        pod_sets,
        queue_name: job.queue.as_deref().unwrap_or_default().into(),
        priority_class_ref,
        priority: Some(priority),
        maximum_execution_time_seconds: job.max_seconds,
        ..WorkloadSpec::default()
    };
    Ok(Workload { metadata: metadata(job, &source.metadata, around), spec, status: Default::default() })
}

pub fn pod_sets(job: &GenericJob, source: &JobSource) -> Result<Vec<PodSet>, String> {
    let sets = job.pod_sets.iter().zip(&source.templates).map(|(set, SourceTemplate { field, template, ranks })| {
        let topology_request = topology::request(template, ranks).map_err(|error| format!("{field}: {error}"))?;
        let template = template::for_workload(template).map_err(|error| format!("{field}: {error}"))?;
        Ok(PodSet {
            name: set.name.to_string(),
            template,
            count: set.count,
            min_count: set.min_count,
            topology_request,
        })
    });
    sets.collect()
}

fn metadata(job: &GenericJob, of_job: &ObjectMeta, around: &ReconcileContext) -> ObjectMeta {
    let pick = |map: &Option<BTreeMap<String, String>>, wanted: &dyn Fn(&String) -> bool| -> BTreeMap<_, _> {
        map.iter().flatten().filter(|(key, _)| wanted(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let mut labels = pick(&of_job.labels, &|key| around.config.integrations.label_keys_to_copy.contains(key));
    labels.insert(label::JOB_UID.into(), job.id.uid.to_string());
    let mut annotations = pick(&of_job.annotations, &|key| {
        key.starts_with(annotation::PROVISIONING_PREFIX) || key == annotation::ADMISSION_GATED_BY
    });
    let resource = &around.kind.resource;
    if around.kind.framework.is_none() {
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

fn priority(
    job: &GenericJob,
    source: &JobSource,
    sets: &[PodSet],
    around: &ReconcileContext,
) -> Result<(Option<PriorityClassRef>, i32), String> {
    let of_pods =
        || sets.iter().find_map(|set| set.template.view().ok()?.spec.priority_class_name.filter(|n| !n.is_empty()));
    let (kind, name) = match job.priority_class.clone() {
        Some(name) => (PriorityClassKind::WorkloadPriorityClass, name),
        None => {
            match source.priority_class.clone().or_else(of_pods).or_else(|| around.definitions.default_priority_class())
            {
                Some(name) => (PriorityClassKind::PriorityClass, name),
                None => return Ok((None, 0)),
            }
        }
    };
    Ok((Some(PriorityClassRef::new(kind, &name)), class_value(kind, &name, around)?))
}

pub(super) fn class_value(kind: PriorityClassKind, name: &str, around: &ReconcileContext) -> Result<i32, String> {
    let missing = || format!("the {kind:?} {name:?} does not exist; create it, or name another class");
    around.definitions.priority(kind, name).ok_or_else(missing)
}

//! What a Workload's metadata says about Workload slices, as in Kueue's `pkg/workloadslicing`.
//!
//! An elastic job grows by a new Workload that replaces the one it runs under. All of these slices have the same *slice
//! name*, and so have the job's pods. Charges and gangs go by that name, so a replacement moves no pod.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Name, Uid};
use crate::api::kueue::{Conditions, Workload, annotation, condition, reason};
use crate::api::{job, meta};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SliceInfo {
    /// The name of the job's first slice. Without Kueue's annotation for elastic jobs, the Workload's own.
    pub slice_name: Name,
    pub is_elastic: bool,
    /// A Workload of the same namespace. This is only a claim until queueing has checked it.
    pub replaces: Option<Name>,
    /// Sorted.
    pub owners: Vec<Uid>,
}

impl SliceInfo {
    /// `None` for an ordinary Workload.
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let (is_elastic, replaces) = (job::is_elastic(metadata), replaced_name(metadata).map(Name::new));
        if !is_elastic && replaces.is_none() {
            return None;
        }
        let mut owners: Vec<_> = metadata.owner_references.iter().flatten().map(|it| Uid::new(&it.uid)).collect();
        owners.sort();
        Some(Self { slice_name: Name::new(name_on_pods(metadata)), is_elastic, replaces, owners })
    }
}

/// The name by which a Workload's pods refer to it.
pub fn name_on_pods(metadata: &ObjectMeta) -> &str {
    let shared = meta::annotation(metadata, annotation::WORKLOAD_SLICE_NAME);
    let shared = shared.filter(|name| !name.is_empty() && job::is_elastic(metadata));
    shared.or(metadata.name.as_deref()).unwrap_or_default()
}

/// The counterpart of [`name_on_pods`], from a pod's metadata.
pub fn named_by_pod(metadata: &ObjectMeta) -> Option<&str> {
    meta::annotation(metadata, annotation::WORKLOAD_SLICE_NAME).or(meta::annotation(metadata, annotation::WORKLOAD))
}

/// Whether it was finished because its job has, or will get, another slice.
pub fn is_past_slice(workload: &Workload) -> bool {
    let end = workload.status.conditions.find_true(condition::FINISHED).map(|end| end.reason.as_str());
    job::is_elastic(&workload.metadata) && matches!(end, Some(reason::WORKLOAD_SLICE_REPLACED | reason::OUT_OF_SYNC))
}

/// A reference to another namespace counts for nothing, and so tells nothing about that namespace.
fn replaced_name(metadata: &ObjectMeta) -> Option<&str> {
    let (namespace, name) = meta::annotation(metadata, annotation::WORKLOAD_SLICE_REPLACEMENT_FOR)?.split_once('/')?;
    (Some(namespace) == metadata.namespace.as_deref()).then_some(name)
}

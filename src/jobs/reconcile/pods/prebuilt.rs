//! The Workloads that somebody else makes for a StatefulSet or a LeaderWorkerSet, as a MultiKueue manager does.

use crate::jobs::construct_workload::workload_name;
use crate::jobs::reconcile::common::adopt;
use crate::jobs::reconcile::{ReconcileContext, ReconcileResult};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, Replicas};
use crate::model::{Name, ObjectId};

/// The name of a component's Workload, unless berth is to make it. A manager derives it from the UID of its own object.
pub(super) fn prebuilt_name(job: &GenericJob, index: i32, context: &ReconcileContext) -> Option<Name> {
    let name = match job.replicas? {
        Replicas::Ordinals { .. } if job.prebuilt.is_some() => return job.prebuilt.clone(),
        Replicas::Ordinals { .. } => job.id.name.clone(),
        Replicas::Groups(_) => format!("{}-{index}", job.id.name).into(),
    };
    let original = ObjectId { name, uid: job.origin_uid.clone()?, ..job.id.clone() };
    Some(workload_name(&context.integration.resource, &original).into())
}

/// Takes the first of the parent's prebuilt Workloads that exists and has no owner.
pub fn adopt_components<'a>(
    job: &GenericJob,
    find: impl Fn(Name) -> Option<&'a JobWorkload>,
    context: &ReconcileContext,
) -> Option<ReconcileResult> {
    let count = if let Replicas::Groups(count) = job.replicas? { count } else { 1 };
    let names = (0..count).map_while(|index| Some((index, prebuilt_name(job, index, context)?)));
    names
        .filter_map(|(index, name)| find(name).filter(|it| it.component == index))
        .find_map(|it| adopt(job, it, context))
}

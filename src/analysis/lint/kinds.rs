//! Objects whose `kind` or `apiVersion` is a slip for one that berth knows. Passing them over would hide a job.

use crate::analysis::{ManifestKey, ResourceKind};
use crate::api::kueue::FRAMEWORKS;
use crate::api::validate::Problem;

/// For a kind that berth does not know.
pub fn misspelt(key: &ManifestKey) -> Option<Problem> {
    let jobs = FRAMEWORKS.iter().map(|framework| framework.resource());
    let mut known: Vec<_> = jobs.chain(ResourceKind::ALL.iter().map(|kind| kind.resource())).collect();
    known.push(kube::core::ApiResource::erase::<k8s_openapi::api::batch::v1::CronJob>(&()));
    let written = key.kind[..key.kind.floor_char_boundary(64)].to_lowercase();
    let is_near = |kind: &str| strsim::osa_distance(&written, &kind.to_lowercase()) <= 1;
    if let Some(meant) = known.iter().find(|it| it.group == key.group && is_near(&it.kind)) {
        return Some(Problem::new("kind", format_args!("there is no such kind; did you mean {}?", meant.kind)));
    }
    // The group of a custom resource has a dot, and such a kind may well be called Job.
    let meant = known.iter().find(|it| it.kind == key.kind && !key.group.contains('.'))?;
    Some(Problem::new("apiVersion", format_args!("must be {} for a {}", meant.api_version, meant.kind)))
}

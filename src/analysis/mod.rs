//! What the tools report: why a job waits, what is wrong in a file, and what would happen. Pure: no I/O, async or clock.
//!
//! Objects from files ([`manifest`]) or a cluster go into a [`ClusterModel`], which stores them and passes them to the
//! same queueing and placement cores that the server runs. The other modules query its [`ObjectStore`], a
//! [`ClusterSnapshot`] of it, or a simulation.

pub mod added_nodes;
mod cluster;
pub mod explain;
mod flavors;
mod input;
mod job_status;
mod jobs;
pub mod lint;
pub mod lookup;
pub mod manifest;
mod node_devices;
pub mod node_map;
mod object;
pub mod overview;
mod packed_text;
mod permissions;
mod pod_defaults;
pub mod pods;
pub mod policies;
pub mod replay;
pub mod reservations;
pub mod search;
pub mod simulate;
mod slim;
mod summary;
#[cfg(test)]
mod tests;
pub mod timeline;

pub use self::cluster::{ClusterModel, ClusterSnapshot, ObjectMap, ObjectStore};
pub use self::input::{SimulationInput, snapshot_head};
pub use self::job_status::JobStatus;
pub use self::object::{ManifestKey, RawManifest, ResourceKind};
pub use self::packed_text::Packer;
pub use self::permissions::ReadPermissions;
pub use self::slim::slim;
pub use self::summary::{WorkloadPhase, WorkloadSummary};
use crate::model::Resources;

/// As `4 cpu, 16Gi memory`.
fn format_resources(resources: &Resources) -> String {
    let amounts = resources.iter().filter(|(_, amount)| !amount.is_zero());
    amounts.map(|(name, amount)| amount.format_with(name)).collect::<Vec<_>>().join(", ")
}

pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// By nearest rank, in thousandths. Zero if there are no values.
pub fn percentile(sorted: &[i64], per_mille: usize) -> i64 {
    sorted.get((sorted.len() * per_mille).div_ceil(1000).saturating_sub(1)).copied().unwrap_or(0)
}

/// The candidate that `word` is most likely a typo for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.get(..word.floor_char_boundary(256))?.to_lowercase();
    let distances = candidates.into_iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    let near = distances.filter(|(distance, name)| *distance <= (word.len().max(name.len()) / 3).clamp(1, 4));
    near.min().map(|(_, name)| name)
}

//! What the tools tell: why a job waits, what is wrong in a file, and what would happen. Pure: no I/O, async or clock.
//!
//! Objects from files (`manifest`) or a cluster go into a [`ClusterSnapshot`], which feeds them to the same `Queues` and
//! `Ledger` that the server runs. Everything else here asks that picture, or a [`Simulation`] of it.

pub mod explain;
mod input;
mod jobs;
pub mod lint;
pub mod manifest;
pub mod node_map;
mod object;
pub mod overview;
mod permissions;
mod pods;
pub mod simulate;
mod simulation;
mod slim;
mod snapshot;
mod summary;
#[cfg(test)]
mod tests;

pub use self::input::{SimulationInput, snapshot_head};
pub use self::object::{ManifestKey, RawManifest, ResourceKind, items_at, text_at};
pub use self::permissions::ReadPermissions;
pub use self::simulation::Simulation;
pub use self::slim::slim;
pub use self::snapshot::ClusterSnapshot;
pub use self::summary::{WorkloadPhase, WorkloadSummary};
use crate::model::{Amount, Resources};

/// As `4 cpu, 16Gi memory`.
fn spell(resources: &Resources) -> String {
    let amounts = resources.iter().filter(|(_, amount)| !amount.is_zero());
    amounts.map(|(name, amount)| spell_one(name, amount)).collect::<Vec<_>>().join(", ")
}

fn spell_one(resource: &str, amount: Amount) -> String {
    format!("{} {resource}", amount.to_quantity(resource))
}

pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.get(..word.floor_char_boundary(256))?.to_lowercase();
    let slips = candidates.into_iter().map(|it| (strsim::osa_distance(&word, &it.to_lowercase()), it));
    slips.filter(|(distance, it)| *distance <= (word.len().max(it.len()) / 3).clamp(1, 4)).min().map(|(_, it)| it)
}

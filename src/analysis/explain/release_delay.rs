//! A job that an administrator's change has put outside the queues stays in them for `berth.releaseDelaySeconds`.

use std::time::Duration;

use jiff::Timestamp;

use super::HistoryEntry;
use crate::analysis::{ClusterSnapshot, ResourceKind, WorkloadSummary};
use crate::api::kueue::Framework;
use crate::api::meta::kind_key;
use crate::jobs::{manages_namespace, metadata_of};
use crate::model::Name;
use crate::model::selector::Labels;

const EVENT: &str = "LeavingQueues";
const AFTERWARDS: &str =
    "A job that runs then goes on, one that waits stays suspended, and gated pods start without quota.";

/// What the objects show of whether the job is still among those that berth manages.
#[derive(Debug, Default)]
pub(super) enum Scope {
    #[default]
    Unknown,
    Inside,
    Outside {
        cause: String,
        delay: Duration,
    },
}

impl Scope {
    pub fn of(snapshot: &ClusterSnapshot, namespace: &Name, workload: &WorkloadSummary) -> Self {
        let (config, permissions) = (snapshot.config(), snapshot.permissions());
        let framework = workload.job().and_then(|job| Framework::with_key(&kind_key(&job.group, &job.kind)));
        let stored = snapshot.store().get(ResourceKind::Namespace, "", namespace);
        let labels = stored.map(|it| metadata_of(&it.value()).labels.iter().flatten().collect::<Labels>());
        let cause = match framework {
            _ if workload.owners.is_empty() || !permissions.knows_config => return Self::Unknown,
            _ if manages_namespace(config, namespace, labels.as_ref()) == Some(false) => {
                format!("managedJobsNamespaceSelector now leaves the namespace {namespace} out")
            }
            // Other integrations make Workloads for pods too.
            Some(kind) if kind.kind != "Pod" && !config.integrations.enables(kind.name) => {
                format!("integrations.frameworks no longer lists {}", kind.name)
            }
            Some(kind) if config.integrations.enables(kind.name) && !workload.local_queue.is_empty() => {
                return if permissions.has_all(&[ResourceKind::Namespace]) { Self::Inside } else { Self::Unknown };
            }
            _ => return Self::Unknown,
        };
        Self::Outside { cause, delay: config.berth.release_delay }
    }

    /// Only the server knows since when the change has lasted, and it says so in an event. That event outlives a
    /// change that is undone.
    pub fn note(&self, history: &[HistoryEntry], now: Timestamp) -> Option<(String, Option<Timestamp>)> {
        let announced = history.iter().rfind(|entry| entry.reason == EVENT).and_then(|entry| {
            let (cause, rest) = entry.message.split_once(". berth acts on that at ")?;
            Some((entry.at, cause, rest.split(',').next()?.parse::<Timestamp>().ok()?))
        });
        match (self, announced) {
            (Self::Outside { cause, .. }, Some((.., due))) if due > now => {
                let when =
                    format!("It leaves the queues at {due:.0} (berth.releaseDelaySeconds), unless that is undone");
                Some((format!("berth's {cause}. {when}. {AFTERWARDS}"), Some(due)))
            }
            (Self::Outside { cause, delay }, _) => {
                let when = format!("once that has lasted {} s (berth.releaseDelaySeconds)", delay.as_secs());
                Some((format!("berth's {cause}. It leaves the queues {when}. {AFTERWARDS}"), None))
            }
            (Self::Inside, Some((_, cause, _))) if cause.starts_with("The configuration") => None,
            (_, Some((at, cause, due))) if due > now => {
                let when =
                    format!("Unless that has been undone, berth acts on it at {due:.0} (berth.releaseDelaySeconds)");
                Some((format!("At {at:.0}, berth said: {cause}. {when}."), Some(due)))
            }
            _ => None,
        }
    }
}

//! Changes that can let a job run.

mod choices;
mod commands;
mod edits;
mod words;

use serde::Serialize;
use serde_json::{Value, json};

pub(super) use self::choices::{fewest_pods_allowed, largest_request, other_queues, steps_of};
pub(super) use self::commands::CommandTarget;
use crate::api::quantity::Quantity;
use crate::model::{Amount, Name, NamespacedName};

/// `Request` sets the request and the limit in every container of that name, and zero drops them. A `path` leads to the
/// field in the ClusterQueue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SuggestedChange {
    Activate,
    Ungate,
    Release,
    Requeue {
        local_queue: Name,
    },
    Priority {
        class: Name,
        value: i32,
    },
    Pods {
        pod_set: Name,
        count: i32,
        /// The count of a job that has started cannot be changed in place.
        #[serde(skip)]
        has_started: bool,
    },
    Request {
        container: Name,
        resource: Name,
        amount: Quantity,
    },
    Tolerate {
        key: Name,
        effect: Name,
    },
    PreferTopology,
    Unalign,
    ResumeLocalQueue {
        name: Name,
    },
    ResumeClusterQueue {
        name: Name,
    },
    CreateFlavor {
        name: Name,
    },
    OpenToAllNamespaces {
        cluster_queue: Name,
    },
    Quota {
        cluster_queue: Name,
        flavor: Name,
        resource: Name,
        nominal: Quantity,
        path: String,
    },
    BorrowingLimit {
        cluster_queue: Name,
        flavor: Name,
        resource: Name,
        limit: Quantity,
        path: String,
    },
    Reclaim {
        cluster_queue: Name,
    },
    MaxUnavailable {
        deployment: Name,
        pods: usize,
        /// The Workloads of the old pods that end for it.
        #[serde(skip)]
        ended: Vec<NamespacedName>,
    },
    Move {
        jobs: Vec<MovedJob>,
    },
    LabelJobTemplate {
        cron_job: Name,
        local_queue: Name,
    },
}

/// A job that is stopped until the waiting one has its nodes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MovedJob {
    /// As `Job/train in team`.
    pub job: String,
    pub namespace: Name,
    /// `None` for a pod that no command can start again.
    pub workload: Option<Name>,
    /// Its pods that are in the way, as `train-0 on node-a`.
    pub pods: Vec<String>,
    /// Nodes that then take its pods. The scheduler may pick others.
    pub to: Vec<Name>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Suggestion {
    pub text: String,
    pub changes: Vec<SuggestedChange>,
    /// For a shell. Empty unless commands make all of the changes.
    pub commands: Vec<String>,
    /// Whether, with these changes, the decision code has admitted the job and found a node for each of its pods.
    pub tried: bool,
}

impl Suggestion {
    pub(super) fn new(changes: Vec<SuggestedChange>, target: Option<&CommandTarget>, tried: bool, end: String) -> Self {
        let words = changes.iter().map(SuggestedChange::words).collect::<Vec<_>>().join(", and ");
        let commands = SuggestedChange::steps(&changes).map(|step| step[0].commands(step, target?));
        let commands = commands.collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        let (first, rest) = words.split_at_checked(1).unwrap_or_default();
        let mut text = format!("{}{rest}.", first.to_uppercase());
        text.extend(changes.iter().filter_map(SuggestedChange::aftermath));
        if changes.iter().any(SuggestedChange::takes_new_job) {
            text += match target {
                Some(_) => " For that the job must be submitted again, and goes to the end of the line.",
                None => " For that the pod must be created again.",
            };
        }
        Self { text: text + &end, changes, commands, tried }
    }
}

impl SuggestedChange {
    /// Those that are made at once. Quotas rise together, or other jobs could take what comes first.
    pub(super) fn steps(changes: &[Self]) -> impl Iterator<Item = &[Self]> {
        changes.chunk_by(|a, b| a.quota_patch().is_some() && b.quota_patch().is_some())
    }

    fn quota_patch(&self) -> Option<(&String, &Quantity)> {
        match self {
            Self::Quota { path, nominal: value, .. } | Self::BorrowingLimit { path, limit: value, .. } => {
                Some((path, value))
            }
            _ => None,
        }
    }

    /// A job's pod templates cannot be edited.
    fn takes_new_job(&self) -> bool {
        matches!(self, Self::Request { .. } | Self::Tolerate { .. } | Self::Unalign | Self::PreferTopology)
            || matches!(self, Self::Pods { has_started: true, .. })
    }

    pub(super) fn request(container: &Name, resource: &Name, amount: Amount) -> Self {
        Self::Request { container: container.clone(), resource: resource.clone(), amount: amount.to_quantity(resource) }
    }
}

fn reclaiming() -> Value {
    json!({"spec": {"preemption": {"reclaimWithinCohort": "Any"}}})
}

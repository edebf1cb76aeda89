//! What is wrong with an object, as pure functions that need no cluster.

mod elastic;
mod job;
mod pod;
mod queue;
mod queue_policy;
mod reservation;
pub mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod topology;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub use self::job::{annotation_field, job, job_metadata, job_metadata_update, job_update, label_field};
pub use self::pod::{pod_metadata, pod_metadata_update};
pub use self::queue::{admission_check, cluster_queue, cohort, local_queue, resource_flavor, resource_flavor_update};
pub use self::queue_policy::queue_policy;
pub use self::reservation::reservation;
pub use self::template::pod_template;
pub use self::topology::{topology, topology_requests, topology_update};
pub use self::workload::{pod_sets, workload, workload_update};
use super::quantity::{Quantity, ResourceList};

/// How many problems a message lists. One object can have thousands, which would bury the first ones.
const MAX_SHOWN: usize = 20;

const MULTI_KUEUE: &str = "MultiKueue";

/// One invalid field: where it is, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Display, message: impl Display) -> Self {
        // The paths within a Pod start from nothing.
        Self { field: field.to_string().trim_start_matches('.').into(), message: message.to_string() }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems {
    all: Vec<Problem>,
    /// Those that Kueue's CRDs refuse, and not its webhooks. Clients tell the two apart by the status code.
    of_schema: BTreeSet<Problem>,
}

impl Problems {
    pub fn add(&mut self, field: impl Display, message: impl Display) {
        self.all.push(Problem::new(field, message));
    }

    /// For a rule that is part of Kueue's CRDs.
    fn add_invalid(&mut self, field: impl Display, message: impl Display) {
        let problem = Problem::new(field, message);
        self.of_schema.insert(problem.clone());
        self.all.push(problem);
    }

    /// Whether Kueue's CRDs would have refused the object.
    pub fn breaks_schema(&self) -> bool {
        self.all.iter().any(|problem| self.of_schema.contains(problem))
    }

    pub fn check(&mut self, field: impl Display, result: Result<(), String>) {
        if let Err(message) = result {
            self.add(field, message);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Refuses the use of something that Kueue offers and berth does not.
    fn unsupported(&mut self, field: impl Display, feature: &str) {
        self.add(field, format_args!("berth does not offer {feature}; remove this"));
    }

    pub fn extend(&mut self, more: Self) {
        self.all.extend(more.all);
        self.of_schema.extend(more.of_schema);
    }

    /// Drops the problems that the object had before an update, so that it can still be repaired or deleted.
    pub fn without_preexisting(mut self, before: &Self) -> Self {
        let before: BTreeSet<_> = before.all.iter().collect();
        self.all.retain(|problem| !before.contains(problem));
        self
    }

    pub fn check_labels(&mut self, field: impl Display, labels: &BTreeMap<String, String>) {
        for (key, value) in labels {
            self.check(&field, syntax::qualified_name(key));
            self.check(format_args!("{field}[{}]", syntax::shortened(key)), syntax::label_value(value));
        }
    }

    pub fn check_quantities(&mut self, field: impl Display, list: &ResourceList) {
        for (name, quantity) in list {
            self.check_quantity(format_args!("{field}[{}]", syntax::shortened(name)), quantity);
        }
    }

    /// Returns the value in billionths, if it is a quantity.
    pub fn check_quantity(&mut self, field: impl Display, quantity: &Quantity) -> Option<i128> {
        quantity.nanos().map_err(|error| self.add(field, error)).ok()
    }

    /// `prefix` is the selector's path with a dot at the end, or empty.
    pub fn check_selector(&mut self, prefix: &str, selector: &LabelSelector) {
        if let Some(labels) = &selector.match_labels {
            self.check_labels(format_args!("{prefix}matchLabels"), labels);
        }
        for (index, term) in selector.match_expressions.iter().flatten().enumerate() {
            let field = |name| format!("{prefix}matchExpressions[{index}].{name}");
            let values = term.values.as_deref().unwrap_or_default();
            self.check(field("key"), syntax::qualified_name(&term.key));
            for value in values {
                self.check(field("values"), syntax::label_value(value));
            }
            match (term.operator.as_str(), values.is_empty()) {
                ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
                ("In" | "NotIn", true) => self.add(field("values"), "In and NotIn need at least one value"),
                ("Exists" | "DoesNotExist", false) => self.add(field("values"), "remove them, or use In or NotIn"),
                _ => self.add(field("operator"), "must be In, NotIn, Exists or DoesNotExist"),
            }
        }
    }
}

impl IntoIterator for Problems {
    type Item = Problem;
    type IntoIter = std::vec::IntoIter<Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.all.into_iter()
    }
}

impl Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.all.iter().take(MAX_SHOWN).enumerate() {
            write!(f, "{}{problem}", if index == 0 { "" } else { "\n" })?;
        }
        match self.all.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\nand {more} more"),
        }
    }
}

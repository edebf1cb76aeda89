//! The limits of a user's rights.

use std::collections::BTreeMap;

use super::Sort;
use crate::model::Name;

/// What the user was not allowed to read.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    /// With the one namespace in which the kind could be listed, if there is one.
    pub limited: BTreeMap<Sort, Option<Name>>,
    /// Then the defaults apply, except that every kind of job counts as queued if it names a queue.
    pub lacks_config: bool,
}

impl Sight {
    pub fn has_all(&self, sorts: &[Sort]) -> bool {
        sorts.iter().all(|sort| !self.limited.contains_key(sort))
    }

    pub fn has(&self, sort: Sort, namespace: &str) -> bool {
        self.limited.get(&sort).is_none_or(|only| only.as_deref() == Some(namespace))
    }

    /// Whether usage and lines can be worked out.
    pub fn has_quota(&self) -> bool {
        self.has_all(&[Sort::ClusterQueue, Sort::Cohort, Sort::ResourceFlavor, Sort::LocalQueue, Sort::Workload])
    }

    pub fn has_nodes(&self) -> bool {
        self.has_all(&[Sort::Node, Sort::NodeReport, Sort::Pod])
    }

    /// In words, by kind.
    pub fn gaps(&self) -> Vec<String> {
        let kinds = self.limited.iter().map(|(sort, only)| match only {
            Some(namespace) => format!("{} outside {namespace}", sort.plural()),
            None => sort.plural().into(),
        });
        kinds.chain(self.lacks_config.then(|| "berth's configuration".into())).collect()
    }
}

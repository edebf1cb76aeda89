//! The limits of a user's rights.

use std::collections::BTreeMap;

use super::ResourceKind;
use crate::model::Name;

/// What the user was not allowed to read.
#[derive(Clone, Debug, Default)]
pub struct ReadPermissions {
    /// With the one namespace in which the kind could be listed, if there is one.
    pub limited: BTreeMap<ResourceKind, Option<Name>>,
    /// Then the defaults apply, except that every kind of job counts as queued if it names a queue.
    pub lacks_config: bool,
}

impl ReadPermissions {
    pub fn has_all(&self, sorts: &[ResourceKind]) -> bool {
        sorts.iter().all(|sort| !self.limited.contains_key(sort))
    }

    pub fn has(&self, sort: ResourceKind, namespace: &str) -> bool {
        self.limited.get(&sort).is_none_or(|only| only.as_deref() == Some(namespace))
    }

    /// Whether usage and lines can be worked out.
    pub fn has_quota(&self) -> bool {
        self.has_all(&[
            ResourceKind::ClusterQueue,
            ResourceKind::Cohort,
            ResourceKind::ResourceFlavor,
            ResourceKind::LocalQueue,
            ResourceKind::Workload,
        ])
    }

    pub fn has_nodes(&self) -> bool {
        self.has_all(&[ResourceKind::Node, ResourceKind::NodeReport, ResourceKind::Pod])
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

//! What RBAC lets the user read.

use std::collections::BTreeMap;

use super::ResourceKind;
use crate::model::Name;

/// What the user was not allowed to read.
#[derive(Clone, Debug, Default)]
pub struct ReadPermissions {
    /// Kinds that cannot be listed everywhere, each with the one namespace in which it can, if there is one.
    pub limited: BTreeMap<ResourceKind, Option<Name>>,
    /// Without berth's configuration the defaults apply, except that every kind of job counts as queued if it names a queue.
    pub lacks_config: bool,
    /// Whether a configuration was found or given. The defaults may apply without it being forbidden to read one.
    pub knows_config: bool,
}

impl ReadPermissions {
    pub fn has_all(&self, kinds: &[ResourceKind]) -> bool {
        kinds.iter().all(|kind| !self.limited.contains_key(kind))
    }

    pub fn has(&self, kind: ResourceKind, namespace: &str) -> bool {
        self.limited.get(&kind).is_none_or(|only| only.as_deref() == Some(namespace))
    }

    /// Whether it can be listed in some namespace.
    pub fn has_any(&self, kind: ResourceKind) -> bool {
        self.limited.get(&kind).is_none_or(Option::is_some)
    }

    /// Whether usage and the order of pending Workloads can be worked out.
    pub fn has_quota(&self) -> bool {
        use ResourceKind::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Workload};
        self.has_all(&[ClusterQueue, Cohort, ResourceFlavor, LocalQueue, Workload])
    }

    pub fn has_priority_classes(&self) -> bool {
        self.has_all(&[ResourceKind::WorkloadPriorityClass, ResourceKind::PriorityClass])
    }

    pub fn has_nodes(&self) -> bool {
        self.has_all(&[ResourceKind::Node, ResourceKind::NodeReport, ResourceKind::Pod])
    }

    /// What cannot be read, in words.
    pub fn gaps(&self) -> Vec<String> {
        let kinds = self.limited.iter().map(|(kind, only)| match only {
            Some(namespace) => format!("{} outside {namespace}", kind.plural()),
            None => kind.plural().into(),
        });
        kinds.chain(self.lacks_config.then(|| "berth's configuration".into())).collect()
    }
}

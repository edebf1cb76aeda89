//! Tells at apply time whether a job can ever run in its queue.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::ask::Demand;
use super::catalog::{Catalog, NodeKey};
use super::forest::Forest;
use super::request::Defaults;
use super::spec::{CohortSpec, Flavor, QueueSpec, levels_of};
use super::template::PodSet;
use crate::api::config::{self, Config};
use crate::api::kueue;
use crate::model::reason::QueueReason;
use crate::model::{Name, ObjectId};

/// The quotas of a cluster with nothing running. Build it anew when a queue, cohort or flavor changes.
pub struct Advisor {
    config: config::Resources,
    catalog: Catalog,
    forest: Forest,
}

impl Advisor {
    pub fn new<'a>(
        config: &Config,
        queues: impl IntoIterator<Item = &'a kueue::ClusterQueue>,
        cohorts: impl IntoIterator<Item = &'a kueue::Cohort>,
        flavors: impl IntoIterator<Item = &'a kueue::ResourceFlavor>,
        topologies: impl IntoIterator<Item = &'a kueue::Topology>,
    ) -> Self {
        let name = |metadata: &ObjectMeta| ObjectId::of(metadata).name;
        let (mut catalog, mut forest) = (Catalog::default(), Forest::default());
        catalog.flavors.extend(flavors.into_iter().map(|flavor| (name(&flavor.metadata), Flavor::of(flavor))));
        catalog.topologies.extend(topologies.into_iter().filter_map(|it| Some((name(&it.metadata), levels_of(it)?))));
        for cohort in cohorts {
            catalog.set_cohort(&name(&cohort.metadata), Some(CohortSpec::of(cohort)));
        }
        for queue in queues {
            catalog.set_queue(&name(&queue.metadata), Some(QueueSpec::of(queue)));
        }
        forest.replant(&catalog.queues.keys().cloned().map(NodeKey::Queue).collect::<BTreeSet<_>>(), &catalog);
        Self { config: config.resources.clone(), catalog, forest }
    }

    /// Why these pod sets could not be admitted even if nothing else ran. LimitRanges and RuntimeClasses are left
    /// out. There is no answer for a ClusterQueue that does not exist.
    pub fn never_fits(&self, cluster_queue: &str, pod_sets: &[kueue::PodSet]) -> Option<QueueReason> {
        let (tree, member) = self.forest.queue(&Name::new(cluster_queue))?;
        let (member, flavors) = (&tree.members[member], &self.catalog.flavors);
        let defaults = Defaults { limit_rules: Vec::new(), overheads: &self.catalog.overheads, config: &self.config };
        let verdict = PodSet::parse_all(pod_sets).and_then(|sets| {
            let demand = Demand::of(&sets, &[], &defaults)?;
            Ok(demand.never_fits(&demand.ask(member, flavors, None)?, member, &tree.quota, flavors))
        });
        verdict.unwrap_or_else(|reason| Some(*reason))
    }
}

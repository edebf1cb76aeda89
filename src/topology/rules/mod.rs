//! The scheduler's hard rules that depend on volumes and on other pods, as far as a topology assignment must heed them.
//!
//! `check` says which nodes they rule out, and `skew` does so for spread constraints. `pack` divides a pod set under
//! them, and `review` holds an assignment that exists against them. A pod set without [`PodSetRules`] meets none of this.

mod check;
mod pack;
mod peer_index;
mod review;
mod skew;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::HashMap;

pub(super) use self::peer_index::PeerIndex;
pub use self::review::ReviewScope;
use super::DomainPath;
use crate::api::kueue::label;
use crate::api::meta;
use crate::api::pod::PodTemplateView;
use crate::model::pod::rules::{PodRules, PodSelector};
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Labels;
use crate::model::{Name, NamespacedName};

const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";

/// By claim, for the bound volumes that not every node can use.
pub(super) type ClaimAffinities = HashMap<NamespacedName, Arc<VolumeAffinity>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSetRules {
    pub namespace: Name,
    /// `None` where they are left out, so that jobs which differ only in their labels form one equivalence class.
    pub labels: Option<Arc<Labels>>,
    /// With the claims that all of its pods have.
    pub shared: PodRules,
    /// For each pod that is known to have more claims, as those of a StatefulSet do.
    pub own_claims: Vec<Vec<Name>>,
    /// The domains in which the scheduler would not place its pods.
    pub refused: Vec<DomainPath>,
}

impl PodSetRules {
    /// The namespace is left empty.
    pub fn of_template(template: &PodTemplateView, count: u32) -> Self {
        let PodTemplateView { metadata, spec } = template;
        let labels = metadata.labels.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        // A Job's pods have their Job's name twice, and its Workload only once.
        let job_name = meta::label(metadata, JOB_NAME_LABEL).filter(|_| meta::label(metadata, "job-name").is_none());
        let labels: Labels = labels.chain(job_name.map(|name| ("job-name", name))).collect();
        let is_copy_of_pod = labels.get(label::MANAGED).is_some();
        let mut shared = PodRules::of_template(spec, &labels, is_copy_of_pod);
        // The other pods of a pod group may each have claims of their own.
        let has_own = is_copy_of_pod && count > 1 && !shared.claims.is_empty();
        let own_claims = Vec::from_iter(has_own.then(|| std::mem::take(&mut shared.claims)));
        Self { labels: Some(Arc::new(labels)), shared, own_claims, ..Self::default() }
    }

    /// For the copy of a pod that belongs to a ReplicaSet.
    pub fn pod_template_hash(&self) -> Option<&str> {
        self.labels.as_ref().filter(|labels| labels.get(label::MANAGED).is_some())?.get("pod-template-hash")
    }

    /// The same pod set, as one of its real pods shows it.
    pub fn with_pod(&self, pod: &PodInfo) -> Self {
        let rules = pod.rules.as_deref().cloned().unwrap_or_default();
        let shared = PodRules { claims: self.shared.claims.clone(), ..rules };
        Self { labels: Some(pod.labels.clone()), shared, ..self.clone() }
    }

    /// The pod's claims that the other pods of the set need not have.
    pub fn own_claims_of(&self, pod: &PodInfo) -> Vec<Name> {
        let claims = pod.rules.iter().flat_map(|rules| &rules.claims);
        claims.filter(|claim| !self.shared.claims.contains(claim)).cloned().collect()
    }

    /// `None` if nothing is left that could rule out a node.
    pub fn finish(mut self, keeps_labels: bool) -> Option<Arc<Self>> {
        self.labels.take_if(|_| !keeps_labels);
        let has_claims = !(self.shared.claims.is_empty() && self.own_claims.is_empty());
        (keeps_labels || has_claims || !self.refused.is_empty()).then(|| Arc::new(self))
    }

    fn is_selected_by(&self, selector: &PodSelector, own_namespace: &str) -> bool {
        self.labels.as_ref().is_some_and(|labels| selector.matches(own_namespace, &self.namespace, labels))
    }

    /// Whether its affinity needs some other pod to be placed first.
    pub(super) fn follows_other_pods(&self) -> bool {
        !self.shared.affinity.iter().all(|term| self.is_selected_by(&term.pods, &self.namespace))
    }
}

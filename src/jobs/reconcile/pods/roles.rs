//! Finds the pod set of a pod whose role hash was derived in another way than its Workload's.
//!
//! berth's first release had a hash of its own. A group that it queued keeps those names, and a replacement pod, which
//! has Kueue's hash, joins the pod set whose template has the same requirements.

use std::collections::BTreeMap;

use crate::api::kueue::label;
use crate::jobs::pod::GatedPod;
use crate::jobs::role_hash::is_derived;
use crate::jobs::workload::JobWorkload;
use crate::model::{Name, Uid};

/// The pods that belong in a pod set of another name than their role, each with that name. Earlier pods go first.
pub(super) fn renamed_roles(pods: &[&GatedPod], workload: &JobWorkload) -> BTreeMap<Uid, Name> {
    let sets = &workload.pod_sets;
    let named = |name: &str| sets.iter().position(|set| set.name == name);
    let takes_place = |pod: &GatedPod| i32::from(pod.is_active() || pod.has_succeeded());
    let mut free: Vec<_> = sets.iter().map(|set| set.count).collect();
    let mut strangers = Vec::new();
    for pod in pods {
        match named(&pod.role) {
            Some(index) => free[index] -= takes_place(pod),
            None if is_derived(&pod.role) => strangers.push(pod),
            None => {}
        }
    }
    let mut renamed = BTreeMap::new();
    for pod in strangers {
        let own = pod.pod_set();
        // Admission has changed the placement of a started pod, and has labelled it.
        let found = if own.info.started_under() == Some(&workload.id.name) && !pod.job.suspended {
            own.info.labels.get(label::POD_SET).and_then(named)
        } else {
            let is_alike = |index: &usize| {
                let set = &sets[*index];
                is_derived(&set.name) && set.hash.is_some_and(|hash| hash.role == own.hash.role)
            };
            (0..sets.len()).filter(is_alike).min_by_key(|index| free[*index] <= 0)
        };
        if let Some(index) = found {
            free[index] -= takes_place(pod);
            renamed.insert(pod.job.id.uid.clone(), sets[index].name.clone());
        }
    }
    renamed
}

//! Finds the slices that belong together, and checks each claim to replace a Workload.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{NextSlice, PreviousSlice, SliceLinks, is_active};
use crate::api::kueue::{Conditions, condition};
use crate::model::reason::SliceObstacle;
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName};
use crate::queueing::tas;
use crate::queueing::workload::{PodSetShape, WorkloadId, WorkloadState, WorkloadStore};

/// A job has at most a few unfinished slices. A longer chain, such as a cycle, was made by hand.
const MAX_CHAIN: usize = 8;

/// The unfinished slices, under their slice name and under the name of the Workload that they replace.
#[derive(Clone, Default)]
pub struct SliceIndex {
    entries: BTreeSet<(NamespacedName, WorkloadId)>,
    keys: HashMap<WorkloadId, Vec<NamespacedName>>,
}

impl SliceIndex {
    pub fn set(&mut self, workload: &WorkloadState) {
        self.remove(workload.id);
        if workload.spec.slice.is_some() && !has_finished(workload) {
            let keys = Vec::from_iter([workload.pods_key()].into_iter().chain(replaced_key(workload)));
            self.entries.extend(keys.iter().map(|key| (key.clone(), workload.id)));
            self.keys.insert(workload.id, keys);
        }
    }

    pub fn remove(&mut self, id: WorkloadId) {
        for key in self.keys.remove(&id).into_iter().flatten() {
            self.entries.remove(&(key, id));
        }
    }

    fn under(&self, key: &NamespacedName) -> impl Iterator<Item = WorkloadId> + use<'_> {
        self.entries.range((key.clone(), WorkloadId(0))..=(key.clone(), WorkloadId(u64::MAX))).map(|(_, id)| *id)
    }
}

fn has_finished(workload: &WorkloadState) -> bool {
    workload.stored().conditions.is_true(condition::FINISHED)
}

fn sibling(workload: &WorkloadState, name: &Name) -> NamespacedName {
    NamespacedName { namespace: workload.spec.object.namespace.clone(), name: name.clone() }
}

fn replaced_key(workload: &WorkloadState) -> Option<NamespacedName> {
    Some(sibling(workload, workload.replaces()?))
}

/// The pods that run under one must be the other's too, or they would go on running beside it.
fn are_of_one_job(next: &WorkloadState, previous: &WorkloadState) -> bool {
    let same_pods = match (&next.spec.slice, &previous.spec.slice) {
        _ if !next.spec.has_owners && !previous.spec.has_owners => true,
        (Some(next), Some(previous)) => {
            (&next.owners, &next.slice_name) == (&previous.owners, &previous.slice_name)
                && next.is_elastic
                && previous.is_elastic
        }
        _ => false,
    };
    let is_same_size = |(one, other): (&PodSetShape, &PodSetShape)| {
        (&one.name, &one.containers, &one.pod_level, &one.overhead, &one.runtime_class)
            == (&other.name, &other.containers, &other.pod_level, &other.overhead, &other.runtime_class)
    };
    let (Ok(sets), Ok(others)) = (&next.spec.sets, &previous.spec.sets) else { return false };
    same_pods
        && next.spec.local == previous.spec.local
        && sets.len() == others.len()
        && sets.iter().zip(others.iter()).all(is_same_size)
}

impl WorkloadStore {
    /// The Workload of that name, and the unfinished slices that refer to the name.
    pub fn named(&self, key: &NamespacedName) -> impl Iterator<Item = &WorkloadState> + use<'_> {
        self.find(key).into_iter().chain(self.slices.under(key).filter_map(|id| self.get(id)))
    }

    /// The other Workloads whose links, charges or gang can depend on this one.
    pub fn related_slices(&self, workload: &WorkloadState) -> BTreeSet<WorkloadId> {
        if workload.spec.slice.is_none() && self.slices.keys.is_empty() {
            return BTreeSet::new();
        }
        let keys = [Some((&workload.spec.object).into()), Some(workload.pods_key()), replaced_key(workload)];
        let all = keys.iter().flatten().flat_map(|key| self.named(key)).map(|other| other.id);
        all.filter(|id| *id != workload.id).collect()
    }

    /// The slice whose topology assignment stands for the gang. A later slice's includes the earlier one's.
    pub fn gang_holder(&self, key: &NamespacedName) -> Option<&WorkloadState> {
        self.slices.under(key).next()?;
        let has_gang = |it: &&WorkloadState| it.admission().is_some_and(tas::has_topology_assignment);
        let all = self.named(key).filter(has_gang).filter(|it| it.pods_key() == *key);
        all.max_by_key(|it| (!it.is_replaced(), it.previous_slice().is_some(), it.id))
    }

    /// Whether another slice holds the gang that this one's pods belong to.
    pub fn yields_gang(&self, id: WorkloadId) -> bool {
        let holder =
            self.get(id).filter(|_| !self.slices.keys.is_empty()).and_then(|it| self.gang_holder(&it.pods_key()));
        holder.is_some_and(|holder| holder.id != id)
    }

    fn claimed_by(&self, workload: &WorkloadState) -> Option<&WorkloadState> {
        self.find(&replaced_key(workload)?).filter(|previous| !has_finished(previous))
    }

    fn may_replace(&self, next: &WorkloadState, previous: &WorkloadState) -> bool {
        let mut chain = std::iter::successors(Some(previous), |slice| self.claimed_by(slice));
        are_of_one_job(next, previous) && chain.nth(MAX_CHAIN).is_none()
    }

    /// Only one slice can count on a Workload's quota.
    fn successor(&self, previous: &WorkloadState) -> Option<&WorkloadState> {
        let claims = self.slices.under(&(&previous.spec.object).into()).filter_map(|id| self.get(id));
        let claims = claims.filter(|next| next.replaces() == Some(&previous.spec.object.name));
        let valid = claims.filter(|next| self.may_replace(next, previous));
        valid.min_by_key(|next| (!next.is(condition::ADMITTED), next.admission().is_none(), next.spec.created, next.id))
    }

    fn links_of(&self, workload: &WorkloadState) -> Option<Box<SliceLinks>> {
        if self.slices.keys.is_empty() || has_finished(workload) {
            return None;
        }
        let previous = self.claimed_by(workload).map(|previous| match self.successor(previous) {
            Some(next) if next.id == workload.id => Ok(PreviousSlice {
                id: previous.id,
                pods_key: previous.pods_key(),
                status: previous.status.clone(),
                usage: previous.usage(),
                sets: previous.spec.sets.clone().unwrap_or_default(),
                runs: AdmissionState::of(&previous.status).may_run()
                    && is_active(previous)
                    && !previous.spec.deleting
                    && self.claimed_by(previous).is_none(),
            }),
            _ if self.may_replace(workload, previous) => Err(SliceObstacle::Rival),
            _ => Err(SliceObstacle::Unrelated),
        });
        let next = self.successor(workload).filter(|next| next.is(condition::ADMITTED) && next.admission().is_some());
        let next = next.map(|next| NextSlice {
            uid: next.spec.object.uid.clone(),
            usage: next.usage(),
            active: next.spec.active,
            is_confirmed: AdmissionState::of(next.stored()).is_admitted(),
        });
        (previous.is_some() || next.is_some()).then(|| Box::new(SliceLinks { previous, next }))
    }

    pub fn has_stale_links(&self, id: WorkloadId) -> bool {
        self.get(id).is_some_and(|workload| workload.slices != self.links_of(workload))
    }

    pub fn link_slices(&mut self, id: WorkloadId) {
        let Some(workload) = self.get(id) else { return };
        let links = self.links_of(workload);
        // The job's real pods say more about the new ones than the template does.
        let previous = links.as_ref().and_then(|links| links.previous.as_ref()?.as_ref().ok());
        let observed =
            previous.filter(|_| workload.admission().is_none()).and_then(|it| self.get(it.id)?.observed.clone());
        let Some(workload) = self.get_mut(id) else { return };
        workload.slices = links;
        workload.observed = observed.or(workload.observed.take());
    }
}

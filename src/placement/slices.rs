//! Shows the rest of placement one Workload for all slices of an elastic job: the slice that the job runs under, with
//! the name that its pods carry and a UID that stays. So a replacement looks like a change of size.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::api::kueue::Workload;
use crate::model::slice::SliceInfo;
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName, ObjectId, Uid};

#[derive(Clone, Default)]
pub(super) struct WorkloadSlices {
    /// The unfinished slices, by their slice name.
    jobs: BTreeMap<NamespacedName, BTreeMap<Uid, (SliceInfo, Workload)>>,
    slice_names: HashMap<Uid, NamespacedName>,
}

/// The UID of the Workload that stands for the slices of this name.
pub(super) fn shared_uid(key: &NamespacedName) -> Uid {
    Uid::new(&format!("slices/{}/{}", key.namespace, key.name))
}

impl WorkloadSlices {
    /// Returns its slice name, unless it is no slice. A finished slice is not kept, so no pod can hide behind it.
    pub fn insert(&mut self, workload: &Workload) -> Option<NamespacedName> {
        let slice = SliceInfo::of(&workload.metadata).filter(|slice| slice.is_elastic)?;
        let ObjectId { namespace, uid, .. } = ObjectId::of(&workload.metadata);
        let key = NamespacedName { namespace, name: slice.slice_name.clone() };
        if !workload.is_finished() {
            self.slice_names.insert(uid.clone(), key.clone());
            self.jobs.entry(key.clone()).or_default().insert(uid, (slice, workload.clone()));
        }
        Some(key)
    }

    /// Returns the slice name that it had.
    pub fn remove(&mut self, uid: &Uid) -> Option<NamespacedName> {
        let key = self.slice_names.remove(uid)?;
        if self.jobs.get_mut(&key).is_some_and(|slices| slices.remove(uid).is_some() && slices.is_empty()) {
            self.jobs.remove(&key);
        }
        Some(key)
    }

    pub fn current(&self, key: &NamespacedName) -> Option<Workload> {
        let slices = self.jobs.get(key)?;
        let state = |workload: &Workload| AdmissionState::of(&workload.status);
        let admitted = slices.values().filter(|(_, workload)| state(workload).is_admitted());
        let replaced: Vec<_> =
            admitted.filter_map(|(slice, _)| Some((slice.replaces.as_ref()?, &slice.owners))).collect();
        let (_, current) = slices.values().max_by_key(|(slice, workload)| {
            let name = Name::new(workload.metadata.name.as_deref().unwrap_or_default());
            let is_replaced = replaced.contains(&(&name, &slice.owners));
            (state(workload).is_admitted(), !slice.owners.is_empty(), !is_replaced, state(workload).holds_quota())
        })?;
        let mut current = current.clone();
        (current.metadata.name, current.metadata.uid) = (Some(key.name.to_string()), Some(shared_uid(key).to_string()));
        Some(current)
    }
}

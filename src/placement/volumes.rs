//! Which volume each claim is bound to, and which nodes can use it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::api::meta;
use crate::api::volume::{ClaimView, PROVISIONER_ANNOTATION, SELECTED_NODE_ANNOTATION};
use crate::model::interner::Interner;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::{Name, NamespacedName};

#[derive(Clone, Default)]
pub(super) struct VolumeCache {
    /// The volume of each bound claim.
    bound: HashMap<NamespacedName, Name>,
    /// The same by volume. Several claims can name one volume, though only one gets it.
    by_volume: BTreeSet<(Name, NamespacedName)>,
    /// Only the volumes that not every node can use.
    affinities: HashMap<Name, Arc<VolumeAffinity>>,
    interner: Interner<VolumeAffinity>,
    /// The claims whose volume is being made, wherever its provisioner likes.
    provisioning: HashSet<NamespacedName>,
}

impl VolumeCache {
    pub fn affinity(&self, claim: &NamespacedName) -> Option<&Arc<VolumeAffinity>> {
        self.affinities.get(self.bound.get(claim)?)
    }

    pub fn is_provisioning(&self, claim: &NamespacedName) -> bool {
        self.provisioning.contains(claim)
    }

    /// The claims that have an [`Self::affinity`].
    pub fn restricted_claims(&self) -> impl Iterator<Item = &NamespacedName> {
        self.by_volume.iter().filter(|(volume, _)| self.affinities.contains_key(volume)).map(|(_, claim)| claim)
    }

    /// Returns whether anything changed for its pods.
    pub fn set_claim(&mut self, key: &NamespacedName, claim: Option<&ClaimView>) -> bool {
        let before = (self.affinity(key).cloned(), self.provisioning.remove(key));
        if let Some(old) = self.bound.remove(key) {
            self.by_volume.remove(&(old, key.clone()));
        }
        let has = |annotation| claim.is_some_and(|claim| meta::annotation(&claim.metadata, annotation).is_some());
        if let Some(volume) = claim.and_then(|claim| claim.spec.volume_name.clone()).filter(|name| !name.is_empty()) {
            self.bound.insert(key.clone(), volume.clone());
            self.by_volume.insert((volume, key.clone()));
        } else if has(PROVISIONER_ANNOTATION) && !has(SELECTED_NODE_ANNOTATION) {
            self.provisioning.insert(key.clone());
        }
        before != (self.affinity(key).cloned(), self.is_provisioning(key))
    }

    /// Returns the claims for which that changes anything.
    pub fn set_volume(&mut self, name: &Name, affinity: Option<VolumeAffinity>) -> Vec<NamespacedName> {
        if self.affinities.get(name).map(|known| &**known) == affinity.as_ref() {
            return Vec::new();
        }
        self.affinities.remove(name);
        if let Some(mut affinity) = affinity.map(Arc::new) {
            self.interner.intern(&mut affinity);
            self.affinities.insert(name.clone(), affinity);
        }
        let claims = self.by_volume.range((name.clone(), NamespacedName::default())..);
        claims.take_while(|(volume, _)| volume == name).map(|(_, claim)| claim.clone()).collect()
    }
}

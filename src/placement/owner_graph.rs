//! Who owns whom, from pods upwards, and how many pods are placed below each owner.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::pod_info::ControllerRef;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, ObjectId};

/// Owner references can form a loop.
const MAX_ANCESTORS: usize = 12;

/// News about an object that is a queued pod, or may stand above pods.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerEvent {
    Applied(Name, OwnerNode),
    Deleted(Name),
    /// Whether every object of this kind is reported, so that one that is not known is yet to be seen.
    KindWatched(Name, bool),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnerNode {
    /// It needs a Workload, so its pods wait even before there is one.
    pub(super) queued: bool,
    pub(super) deleting: bool,
    pub(super) parent: Option<ControllerRef>,
}

impl OwnerEvent {
    pub fn of(metadata: &ObjectMeta, queued: bool) -> Self {
        let link =
            OwnerNode { queued, deleting: metadata.deletion_timestamp.is_some(), parent: ControllerRef::of(metadata) };
        Self::Applied(ObjectId::of(metadata).uid, link)
    }
}

/// What a pod says about itself. It chooses among its owners' Workloads and their pod sets, and proves nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PodSetHint {
    pub workload: Option<Name>,
    pub pod_set: Option<Name>,
}

impl PodSetHint {
    pub fn of(pod: &PodInfo) -> Self {
        Self { workload: pod.workload.clone(), pod_set: pod.pod_set.clone() }
    }
}

#[derive(Clone, Default)]
pub(super) struct OwnerGraph {
    objects: HashMap<Name, OwnerNode>,
    children: HashMap<Name, HashSet<Name>>,
    watched_kinds: HashSet<Name>,
    /// By their controller's UID: the pods that are reserved or bound.
    placed: HashMap<Name, BTreeMap<PodSetHint, HashSet<Name>>>,
    /// Those of them that may own a Workload themselves.
    placed_owners: HashMap<Name, PodSetHint>,
}

impl OwnerGraph {
    /// Returns whether anything changed.
    pub fn apply(&mut self, news: OwnerEvent) -> bool {
        match news {
            OwnerEvent::Applied(uid, link) if self.objects.get(&uid) == Some(&link) => return false,
            OwnerEvent::Applied(uid, link) => {
                self.forget(&uid);
                link.parent
                    .iter()
                    .for_each(|it| _ = self.children.entry(it.uid.clone()).or_default().insert(uid.clone()));
                self.objects.insert(uid, link);
            }
            OwnerEvent::Deleted(uid) => self.forget(&uid),
            OwnerEvent::KindWatched(kind, true) => _ = self.watched_kinds.insert(kind),
            OwnerEvent::KindWatched(kind, false) => _ = self.watched_kinds.remove(&kind),
        }
        true
    }

    fn forget(&mut self, uid: &Name) {
        let Some(parent) = self.objects.remove(uid).and_then(|link| link.parent) else { return };
        if self.children.get_mut(&parent.uid).is_some_and(|children| children.remove(uid) && children.is_empty()) {
            self.children.remove(&parent.uid);
        }
    }

    pub fn get(&self, uid: &Name) -> Option<&OwnerNode> {
        self.objects.get(uid)
    }

    pub fn is_watched(&self, kind: &Name) -> bool {
        self.watched_kinds.contains(kind)
    }

    /// From the nearest up. Only the last can lack its link.
    pub fn ancestors<'a>(
        &'a self,
        pod: &'a PodInfo,
    ) -> impl Iterator<Item = (&'a ControllerRef, Option<&'a OwnerNode>)> {
        let owners = std::iter::successors(pod.owner.as_deref(), |owner| self.get(&owner.uid)?.parent.as_ref());
        owners.take(MAX_ANCESTORS).map(|owner| (owner, self.get(&owner.uid)))
    }

    /// A pod that is being deleted gives up its place, as its controller replaces it at once.
    pub fn set_placed(&mut self, pod: &PodInfo, placed: bool) {
        let (uid, placed) = (pod.uid(), placed && !pod.deleting);
        match placed && pod.managed {
            true => self.placed_owners.insert(uid.clone(), PodSetHint::of(pod)),
            false => self.placed_owners.remove(uid),
        };
        let Some(owner) = &pod.owner else { return };
        let siblings = self.placed.entry(owner.uid.clone()).or_default();
        siblings.retain(|_, pods| !pods.remove(uid) || !pods.is_empty());
        if placed {
            siblings.entry(PodSetHint::of(pod)).or_default().insert(uid.clone());
        } else if siblings.is_empty() {
            self.placed.remove(&owner.uid);
        }
    }

    pub fn placed_pod(&self, uid: &Name) -> Option<&PodSetHint> {
        self.placed_owners.get(uid)
    }

    /// Calls `count` with each tag and the number of placed pods anywhere below `root` that carry it.
    pub fn count_below(&self, root: &Name, except: &Name, count: &mut dyn FnMut(&PodSetHint, usize)) {
        let mut open: smallvec::SmallVec<[_; 8]> = smallvec::smallvec![(root, 1)];
        while let Some((uid, depth)) = open.pop() {
            for (tag, pods) in self.placed.get(uid).into_iter().flatten() {
                count(tag, pods.len() - usize::from(pods.contains(except)));
            }
            let children = self.children.get(uid).into_iter().flatten().filter(|_| depth < MAX_ANCESTORS);
            open.extend(children.filter(|child| *child != root).map(|child| (child, depth + 1)));
        }
    }
}

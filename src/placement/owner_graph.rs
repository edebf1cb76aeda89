//! Who owns whom, from pods upwards, and how many pods are placed below each owner.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::api::job;
use crate::model::owners::{MAX_DEPTH, OwnerWalk};
use crate::model::pod_info::{ControllerRef, PodInfo};
use crate::model::{Name, ObjectId, Uid};

/// A change to a queued pod, or to an object that may own pods, directly or not.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnerEvent {
    Applied(Uid, OwnerNode),
    Deleted(Uid),
    /// Whether every object of this kind is reported, so that one that is not known is yet to be seen.
    KindWatched(Name, bool),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnerNode {
    /// The object needs a Workload, so its pods wait even before there is one.
    pub(super) queued: bool,
    /// It would need one, but may run on the quota of an ancestor.
    pub(super) queued_child: bool,
    pub(super) local_queue: Option<Name>,
    pub(super) deleting: bool,
    pub(super) parent: Option<ControllerRef>,
}

impl OwnerEvent {
    pub fn of(metadata: &ObjectMeta, queued: bool) -> Self {
        Self::applied(metadata, queued, false)
    }

    /// For an object that needs a Workload unless an ancestor has one.
    pub fn of_queued_child(metadata: &ObjectMeta) -> Self {
        Self::applied(metadata, false, true)
    }

    fn applied(metadata: &ObjectMeta, queued: bool, queued_child: bool) -> Self {
        let node = OwnerNode {
            queued,
            queued_child,
            local_queue: job::queue_name(metadata).map(Name::new),
            deleting: metadata.deletion_timestamp.is_some(),
            parent: ControllerRef::of(metadata),
        };
        Self::Applied(ObjectId::of(metadata).uid, node)
    }
}

/// What a pod says about itself. The hint chooses among its owners' Workloads and their pod sets, and proves nothing.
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

/// Sorted by hint. Most controllers have one.
type Siblings = Vec<(PodSetHint, HashSet<Uid>)>;

#[derive(Clone, Default)]
pub(super) struct OwnerGraph {
    objects: HashMap<Uid, OwnerNode>,
    children: HashMap<Uid, HashSet<Uid>>,
    watched_kinds: HashSet<Name>,
    /// By their controller's UID: the pods that are reserved or bound.
    placed: HashMap<Uid, Arc<Siblings>>,
    /// The placed pods that may own a Workload themselves.
    placed_owners: HashMap<Uid, PodSetHint>,
}

impl OwnerGraph {
    /// Returns whether anything changed.
    pub fn apply(&mut self, event: OwnerEvent) -> bool {
        match event {
            OwnerEvent::Applied(uid, node) if self.objects.get(&uid) == Some(&node) => return false,
            OwnerEvent::Applied(uid, node) => {
                self.forget(&uid);
                if let Some(parent) = &node.parent {
                    self.children.entry(parent.uid.clone()).or_default().insert(uid.clone());
                }
                self.objects.insert(uid, node);
            }
            OwnerEvent::Deleted(uid) => self.forget(&uid),
            OwnerEvent::KindWatched(kind, true) => _ = self.watched_kinds.insert(kind),
            OwnerEvent::KindWatched(kind, false) => _ = self.watched_kinds.remove(&kind),
        }
        true
    }

    fn forget(&mut self, uid: &Uid) {
        let Some(parent) = self.objects.remove(uid).and_then(|node| node.parent) else { return };
        if self.children.get_mut(&parent.uid).is_some_and(|children| children.remove(uid) && children.is_empty()) {
            self.children.remove(&parent.uid);
        }
    }

    pub fn get(&self, uid: &Uid) -> Option<&OwnerNode> {
        self.objects.get(uid)
    }

    pub fn is_watched(&self, kind: &Name) -> bool {
        self.watched_kinds.contains(kind)
    }

    /// Nearest first. Only the last owner can be missing from the graph.
    pub fn ancestors<'a>(
        &'a self,
        pod: &'a PodInfo,
    ) -> impl Iterator<Item = (&'a ControllerRef, Option<&'a OwnerNode>)> {
        let mut walk = OwnerWalk::new(pod.owner.as_deref());
        std::iter::from_fn(move || {
            let owner = walk.next_owner()?;
            let node = self.get(&owner.uid);
            walk.continue_with(node.and_then(|node| node.parent.as_ref()));
            Some((owner, node))
        })
    }

    /// A terminating pod does not count as placed, as its controller replaces it at once.
    pub fn set_placed(&mut self, pod: &PodInfo, placed: bool) {
        let uid = pod.uid();
        let placed = placed && !pod.deleting;
        match placed && pod.managed {
            true => self.placed_owners.insert(uid.clone(), PodSetHint::of(pod)),
            false => self.placed_owners.remove(uid),
        };
        let Some(owner) = &pod.owner else { return };
        let siblings = Arc::make_mut(self.placed.entry(owner.uid.clone()).or_default());
        siblings.retain_mut(|(_, pods)| !pods.remove(uid) || !pods.is_empty());
        if placed {
            let hint = PodSetHint::of(pod);
            let index = siblings.binary_search_by(|(known, _)| known.cmp(&hint)).unwrap_or_else(|index| {
                siblings.reserve_exact(1);
                siblings.insert(index, (hint, HashSet::default()));
                index
            });
            siblings[index].1.insert(uid.clone());
        } else if siblings.is_empty() {
            self.placed.remove(&owner.uid);
        }
    }

    pub fn placed_pod(&self, uid: &Uid) -> Option<&PodSetHint> {
        self.placed_owners.get(uid)
    }

    /// Calls `count` with each hint and the number of placed pods anywhere below `root` that carry it.
    pub fn count_below(&self, root: &Uid, except: &Uid, count: &mut dyn FnMut(&PodSetHint, usize)) {
        let mut open: smallvec::SmallVec<[_; 8]> = smallvec::smallvec![(root, 1)];
        while let Some((uid, depth)) = open.pop() {
            for (hint, pods) in self.placed.get(uid).into_iter().flat_map(|siblings| siblings.iter()) {
                count(hint, pods.len() - usize::from(pods.contains(except)));
            }
            let children = self.children.get(uid).into_iter().flatten().filter(|_| depth < MAX_DEPTH);
            open.extend(children.filter(|child| *child != root).map(|child| (child, depth + 1)));
        }
    }
}

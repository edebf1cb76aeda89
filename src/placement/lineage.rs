//! Who owns whom, from pods upwards, and how many pods are placed below each owner.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Pod;
use crate::api::meta;
use crate::model::{Name, ObjectId};

/// Owner references can form a loop.
const MOST_ANCESTORS: usize = 12;

/// News about an object that is a queued pod, or may stand above pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Lineage {
    Seen(Name, Link),
    Gone(Name),
    /// Whether every object of this kind is reported, so that one that is not known is yet to be seen.
    Followed(Name, bool),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// It needs a Workload, so its pods wait even before there is one.
    pub(super) queued: bool,
    pub(super) deleting: bool,
    pub(super) parent: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Owner {
    pub uid: Name,
    /// As [`meta::kind_key`] gives it.
    pub kind: Name,
    pub name: Name,
}

impl Lineage {
    pub fn of(metadata: &ObjectMeta, queued: bool) -> Self {
        let link = Link { queued, deleting: metadata.deletion_timestamp.is_some(), parent: Owner::of(metadata) };
        Self::Seen(ObjectId::of(metadata).uid, link)
    }
}

impl Owner {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let owner = meta::controller(metadata)?;
        let kind = meta::kind_key_of(&owner.api_version, &owner.kind);
        Some(Self { uid: Name::new(&owner.uid), kind, name: Name::new(&owner.name) })
    }

    pub fn is_pod(&self) -> bool {
        self.kind == "Pod"
    }
}

/// What a pod says about itself. It chooses among its owners' Workloads and their pod sets, and proves nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tag {
    pub workload: Option<Name>,
    pub pod_set: Option<Name>,
}

impl Tag {
    pub fn of(pod: &Pod) -> Self {
        Self { workload: pod.workload.clone(), pod_set: pod.pod_set.clone() }
    }
}

#[derive(Default)]
pub(super) struct Tree {
    links: HashMap<Name, Link>,
    children: HashMap<Name, HashSet<Name>>,
    followed: HashSet<Name>,
    /// By their controller's UID: the pods that are reserved or bound.
    placed: HashMap<Name, BTreeMap<Tag, HashSet<Name>>>,
    /// Those of them that may own a Workload themselves.
    placed_owners: HashMap<Name, Tag>,
}

impl Tree {
    /// Returns whether anything changed.
    pub fn learn(&mut self, news: Lineage) -> bool {
        match news {
            Lineage::Seen(uid, link) if self.links.get(&uid) == Some(&link) => return false,
            Lineage::Seen(uid, link) => {
                self.forget(&uid);
                link.parent
                    .iter()
                    .for_each(|it| _ = self.children.entry(it.uid.clone()).or_default().insert(uid.clone()));
                self.links.insert(uid, link);
            }
            Lineage::Gone(uid) => self.forget(&uid),
            Lineage::Followed(kind, true) => _ = self.followed.insert(kind),
            Lineage::Followed(kind, false) => _ = self.followed.remove(&kind),
        }
        true
    }

    fn forget(&mut self, uid: &Name) {
        let Some(parent) = self.links.remove(uid).and_then(|link| link.parent) else { return };
        if self.children.get_mut(&parent.uid).is_some_and(|children| children.remove(uid) && children.is_empty()) {
            self.children.remove(&parent.uid);
        }
    }

    pub fn link(&self, uid: &Name) -> Option<&Link> {
        self.links.get(uid)
    }

    pub fn follows(&self, kind: &Name) -> bool {
        self.followed.contains(kind)
    }

    /// From the nearest up. Only the last can lack its link.
    pub fn ancestors<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Owner, Option<&'a Link>)> {
        let owners = std::iter::successors(pod.owner.as_deref(), |owner| self.link(&owner.uid)?.parent.as_ref());
        owners.take(MOST_ANCESTORS).map(|owner| (owner, self.link(&owner.uid)))
    }

    /// A pod that is being deleted gives up its place, as its controller replaces it at once.
    pub fn set_placed(&mut self, pod: &Pod, placed: bool) {
        let (uid, placed) = (pod.uid(), placed && !pod.deleting);
        match placed && pod.managed {
            true => self.placed_owners.insert(uid.clone(), Tag::of(pod)),
            false => self.placed_owners.remove(uid),
        };
        let Some(owner) = &pod.owner else { return };
        let siblings = self.placed.entry(owner.uid.clone()).or_default();
        siblings.retain(|_, pods| !pods.remove(uid) || !pods.is_empty());
        if placed {
            siblings.entry(Tag::of(pod)).or_default().insert(uid.clone());
        } else if siblings.is_empty() {
            self.placed.remove(&owner.uid);
        }
    }

    pub fn placed_pod(&self, uid: &Name) -> Option<&Tag> {
        self.placed_owners.get(uid)
    }

    /// Calls `count` with each tag and the number of placed pods anywhere below `root` that carry it.
    pub fn count_below(&self, root: &Name, except: &Name, count: &mut dyn FnMut(&Tag, usize)) {
        let mut open: smallvec::SmallVec<[_; 8]> = smallvec::smallvec![(root, 1)];
        while let Some((uid, depth)) = open.pop() {
            for (tag, pods) in self.placed.get(uid).into_iter().flatten() {
                count(tag, pods.len() - usize::from(pods.contains(except)));
            }
            let children = self.children.get(uid).into_iter().flatten().filter(|_| depth < MOST_ANCESTORS);
            open.extend(children.filter(|child| *child != root).map(|child| (child, depth + 1)));
        }
    }
}

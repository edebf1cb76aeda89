//! Remembers which objects exist, to turn a fresh list into deletions.

use foldhash::HashMap;

use super::WatchEvent;
use super::raw_object::RawObject;
use crate::api::Uid;
use crate::api::meta::{NamespacedName, ObjectId};

#[expect(clippy::large_enum_variant, reason = "it only passes through one call")]
pub(super) enum RawEvent {
    Applied(RawObject),
    Deleted(ObjectId),
    Synced,
}

impl RawEvent {
    pub fn into_event<T>(self, parse: impl Fn(RawObject) -> WatchEvent<T>) -> WatchEvent<T> {
        match self {
            Self::Applied(object) => parse(object),
            Self::Deleted(id) => WatchEvent::Deleted(id),
            Self::Synced => WatchEvent::Synced,
        }
    }
}

pub(super) struct KnownObjects {
    handler: Box<dyn FnMut(RawEvent) + Send>,
    /// Each object's UID, and the number of the last list that had it.
    objects: HashMap<NamespacedName, (Uid, u32)>,
    list_number: u32,
    synced: bool,
}

impl KnownObjects {
    pub fn new(handler: Box<dyn FnMut(RawEvent) + Send>) -> Self {
        Self { handler, objects: HashMap::default(), list_number: 0, synced: false }
    }

    pub fn apply(&mut self, object: RawObject) {
        let id = ObjectId::of(&object.metadata);
        let before = self.objects.insert((&id).into(), (id.uid.clone(), self.list_number));
        if let Some((uid, _)) = before.filter(|(uid, _)| *uid != id.uid) {
            (self.handler)(RawEvent::Deleted(ObjectId { uid, ..id }));
        }
        (self.handler)(RawEvent::Applied(object));
    }

    pub fn delete(&mut self, object: &RawObject) {
        let id = ObjectId::of(&object.metadata);
        self.objects.remove(&NamespacedName::from(&id));
        (self.handler)(RawEvent::Deleted(id));
    }

    pub fn begin_list(&mut self) {
        self.list_number = self.list_number.wrapping_add(1);
    }

    pub fn end_list(&mut self) {
        for (key, (uid, _)) in self.objects.extract_if(|_, (_, listed_in)| *listed_in != self.list_number) {
            (self.handler)(RawEvent::Deleted(ObjectId { namespace: key.namespace, name: key.name, uid }));
        }
        self.mark_synced();
    }

    pub fn mark_synced(&mut self) {
        if !std::mem::replace(&mut self.synced, true) {
            (self.handler)(RawEvent::Synced);
        }
    }
}

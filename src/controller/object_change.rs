//! One form for the three informer events that concern an object.

use std::sync::Arc;

use crate::k8s::informer::{Unreadable, WatchEvent, Watchable};
use crate::model::ObjectId;

/// With neither `object` nor `unreadable`, the object was deleted.
#[derive(Debug)]
pub(super) struct ObjectChange<T> {
    pub id: ObjectId,
    pub object: Option<Arc<T>>,
    pub unreadable: Option<Arc<Unreadable>>,
}

impl<T: Watchable> ObjectChange<T> {
    /// `None` for the end of the first list.
    pub fn of(event: WatchEvent<T>) -> Option<Self> {
        Some(match event {
            WatchEvent::Applied(object) => {
                Self { id: ObjectId::of(object.meta()), object: Some(object), unreadable: None }
            }
            WatchEvent::Unreadable(bad) => {
                Self { id: ObjectId::of(&bad.metadata), object: None, unreadable: Some(bad) }
            }
            WatchEvent::Deleted(id) => Self { id, object: None, unreadable: None },
            WatchEvent::Synced => return None,
        })
    }

    /// For kinds where an unreadable object does no harm if it stays as it was last read.
    pub fn readable(event: WatchEvent<T>) -> Option<Self> {
        Self::of(event).filter(|change| change.unreadable.is_none())
    }
}

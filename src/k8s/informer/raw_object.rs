//! An object as a list or a watch delivers it, before it is parsed for its handlers.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Unreadable, WatchEvent, Watchable};
use crate::api::meta::{ObjectId, without_managed_fields};

/// An object's JSON, with just the metadata that a watch needs.
pub(super) struct RawObject {
    pub metadata: ObjectMeta,
    pub json: Box<RawValue>,
}

impl RawObject {
    pub fn new(json: Box<RawValue>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
        }
        let Identity { namespace, name, uid, resource_version } = serde_json::from_str::<Object>(json.get())?.metadata;
        Ok(Self { metadata: ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() }, json })
    }

    pub fn parse<T: Watchable>(self) -> WatchEvent<T> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(deserialize_with = "without_managed_fields")]
            metadata: ObjectMeta,
        }
        let Self { metadata, json } = self;
        let error = match serde_json::from_str::<T>(json.get()) {
            Ok(mut object) => {
                object.meta_mut().managed_fields = None;
                return WatchEvent::Applied(Arc::new(object));
            }
            Err(error) => error.to_string(),
        };
        // Tracking the path is slow, so it is done only once we know that it is needed.
        let with_path = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json.get()));
        let error = with_path.err().map_or(error, |error| error.to_string());
        let object = ObjectId::of(&metadata);
        tracing::warn!(kind = %T::kind(&()), %object, error, "cannot read a stored object; fix or delete it");
        let metadata = serde_json::from_str::<Object>(json.get()).map_or(metadata, |object| object.metadata);
        WatchEvent::Unreadable(Arc::new(Unreadable { metadata, error, json }))
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Box::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

//! The scheduling gates that were taken off pods. Queueing, which knows when each Workload was admitted, times them.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;

use super::run;
use crate::api::kueue::{annotation, label};
use crate::api::meta::{self, ObjectId, without_managed_fields};
use crate::model::slice::named_by_pod;
use crate::model::{Name, NamespacedName};

/// Queueing takes them at least every 10 s.
#[derive(Clone, Default)]
pub struct GateRemovals(Arc<Mutex<Vec<GateRemoval>>>);

pub struct GateRemoval {
    pub gate: &'static str,
    pub workload: NamespacedName,
    pub is_group: bool,
    pub at: Timestamp,
}

impl GateRemovals {
    /// `pod` is the API server's answer to the patch that removed the gate.
    pub fn record(&self, gate: &'static str, pod: &str) {
        #[derive(Deserialize)]
        struct Pod {
            #[serde(deserialize_with = "without_managed_fields")]
            metadata: ObjectMeta,
        }
        let Ok(Pod { metadata }) = serde_json::from_str(pod) else { return };
        let Some(name) = named_by_pod(&metadata) else { return };
        let workload = NamespacedName { namespace: ObjectId::of(&metadata).namespace, name: Name::new(name) };
        let group = meta::annotation(&metadata, annotation::POD_GROUP_NAME);
        let is_group = group.or(meta::label(&metadata, label::POD_GROUP_NAME)).is_some();
        self.0.lock().push(GateRemoval { gate, workload, is_group, at: run::now() });
    }

    pub fn take(&self) -> Vec<GateRemoval> {
        std::mem::take(&mut self.0.lock())
    }
}

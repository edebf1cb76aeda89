//! The ordinary pods that the scheduler has just sent to the extender, for a Binding that overtakes the Pod watch.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::Uid;
use crate::model::pod_info::PodInfo;

/// More than a scheduler has Bindings in flight.
const MAX_PODS: usize = 512;

#[derive(Default)]
pub(super) struct PassedPods(Mutex<VecDeque<Arc<PodInfo>>>);

impl PassedPods {
    pub fn add(&self, pod: Arc<PodInfo>) {
        let mut pods = self.0.lock();
        pods.truncate(MAX_PODS - 1);
        pods.push_front(pod);
    }

    pub fn get(&self, uid: &Uid) -> Option<Arc<PodInfo>> {
        self.0.lock().iter().find(|pod| !uid.is_empty() && pod.uid() == uid).cloned()
    }
}

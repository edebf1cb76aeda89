//! A node of the ledger in the form that gangs and preemption try things on.

use super::node_fit::{FilterContext, admit};
use super::node_info::{NodeInfo, ReportedKubelet};
use crate::model::pod_info::PodInfo;
use crate::topology::{FreeCapacity, KubeletView, NodeSnapshot, PodRequirements};

impl NodeInfo {
    /// Room is held for the nominated pods that `is_held` picks.
    pub(super) fn snapshot(
        &self,
        context: FilterContext<'_>,
        is_held: impl Fn(&PodInfo) -> bool,
    ) -> Option<NodeSnapshot> {
        let hold = |mut room: FreeCapacity| {
            let coming =
                self.nominated_pods.values().filter(|pod| self.assigned_pod(pod.uid()).is_none() && is_held(pod));
            coming.for_each(|pod| room.add_pod(&PodRequirements::of(pod)));
            room
        };
        let is_emptying = !self.in_flight.terminating.is_empty() || self.pods().any(|pod| pod.deleting);
        let after_endings = is_emptying.then(|| hold(self.capacity_after_termination(context)));
        let members = self.pods().filter(|pod| pod.workload.is_some()).cloned().collect();
        Some(NodeSnapshot::new(
            self.facts()?.clone(),
            hold(FreeCapacity::new(self.usage.clone(), self.pins(context))),
            after_endings,
            members,
        ))
    }

    /// Once the pods that are on their way out have gone.
    pub(super) fn capacity_after_termination(&self, context: FilterContext<'_>) -> FreeCapacity {
        let mut pins = self.pins(context);
        if let KubeletView::Model(kubelet) = &mut pins {
            self.in_flight.terminating.iter().for_each(|uid| kubelet.remove_pod(uid));
        }
        let mut room = FreeCapacity::new(self.usage.clone(), pins);
        self.pods().filter(|pod| pod.deleting).for_each(|pod| room.remove_pod(pod));
        room
    }

    fn pins(&self, context: FilterContext<'_>) -> KubeletView {
        match &self.reported {
            None if self.missing_report(context).is_none() => KubeletView::Unreported,
            Some(ReportedKubelet { report, model, .. }) if self.report_is_current() => match model {
                Ok(kubelet) if self.heartbeat_timeout(context).is_none() => {
                    let mut kubelet = std::borrow::Cow::Borrowed(kubelet);
                    self.in_flight.arriving.iter().for_each(|(_, pod)| _ = admit(&mut kubelet, pod));
                    KubeletView::Model(kubelet.into_owned())
                }
                _ => KubeletView::Unreliable(Some(report.clone())),
            },
            _ => KubeletView::Unreliable(None),
        }
    }
}

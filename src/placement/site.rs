//! A node of the ledger in the form that gangs and preemption try things on.

use super::Pod;
use super::fit::{Context, admit};
use super::node::{Node, Reported};
use super::topology::{Pins, Probe, Room, Site};

impl Node {
    /// Room is held for the nominated pods that `is_held` picks.
    pub(super) fn site(&self, context: Context<'_>, is_held: impl Fn(&Pod) -> bool) -> Option<Site> {
        let hold = |mut room: Room| {
            let coming = self.nominees.values().filter(|pod| self.seat(pod.uid()).is_none() && is_held(pod));
            coming.for_each(|pod| room.put(&Probe::of(pod)));
            room
        };
        let is_emptying = !self.transit.ending.is_empty() || self.pods().any(|pod| pod.deleting);
        let after_endings = is_emptying.then(|| hold(self.room_after_endings(context)));
        let members = self.pods().filter(|pod| pod.workload.is_some()).cloned().collect();
        Some(Site::new(
            self.facts()?.clone(),
            hold(Room::new(self.usage.clone(), self.pins(context))),
            after_endings,
            members,
        ))
    }

    /// Once the pods that are on their way out have gone.
    pub(super) fn room_after_endings(&self, context: Context<'_>) -> Room {
        let mut pins = self.pins(context);
        if let Pins::Model(kubelet) = &mut pins {
            self.transit.ending.iter().for_each(|uid| kubelet.release(uid));
        }
        let mut room = Room::new(self.usage.clone(), pins);
        self.pods().filter(|pod| pod.deleting).for_each(|pod| room.remove(pod));
        room
    }

    fn pins(&self, context: Context<'_>) -> Pins {
        match &self.reported {
            None if self.missing_report(context).is_none() => Pins::Unreported,
            Some(Reported { report, model, .. }) if self.report_is_current() => match model {
                Ok(kubelet) if self.silence(context).is_none() => {
                    let mut kubelet = std::borrow::Cow::Borrowed(kubelet);
                    self.transit.arriving.iter().for_each(|(_, pod)| _ = admit(&mut kubelet, pod));
                    Pins::Model(kubelet.into_owned())
                }
                _ => Pins::Doubtful(Some(report.clone())),
            },
            _ => Pins::Doubtful(None),
        }
    }
}

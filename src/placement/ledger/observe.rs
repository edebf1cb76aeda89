//! Facts from the watches.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Effect, Ledger, Slot, Tracked};
use crate::api::kueue::{ResourceFlavor, Workload};
use crate::api::node_report::Report;
use crate::model::{Name, ObjectId};
use crate::placement::audit::Forecast;
use crate::placement::node::{NodeUpdate, Reported, Seat};
use crate::placement::pod::Stage;
use crate::placement::{Lineage, Moment, Pod};

/// The newest minor version of Kubernetes whose kubelet the model has been run against.
const NEWEST_TESTED_MINOR: u32 = 34;

impl Ledger {
    pub fn set_pod(&mut self, mut pod: Pod, now: Moment) {
        let before = self.pods.get(pod.uid());
        if before.is_some_and(|tracked| tracked.exists && *tracked.pod == pod) {
            return;
        }
        if pod.is_over() {
            self.audit_end(&pod);
            return self.remove_pod(pod.uid());
        }
        let first_sight = before.is_none();
        self.facts.share(&mut pod.facts);
        self.labels.share(&mut pod.labels);
        pod.owner.iter_mut().for_each(|owner| self.owners.share(owner));
        let pod = Arc::new(pod);
        let before = self.pods.get(pod.uid()).map(|tracked| (tracked.pod.clone(), tracked.seats.clone()));
        let seats = before.as_ref().map(|(_, seats)| seats.clone()).unwrap_or_default();
        if let Some((old, _)) = &before {
            self.unlist(old);
        }
        let tracked = self.pods.entry(pod.uid().clone()).or_insert_with(|| Tracked::new(pod.clone()));
        (tracked.pod, tracked.exists) = (pod.clone(), true);
        match &pod.node {
            Some(node) => self.bind(&pod, node, &seats, now),
            None => self.list_unbound(&pod, &seats, first_sight),
        }
    }

    pub fn remove_pod(&mut self, uid: &Name) {
        let Some(Tracked { pod, seats, .. }) = self.pods.get(uid) else { return };
        let (pod, seats) = (pod.clone(), seats.clone());
        for slot in seats {
            self.leave_seat(uid, slot);
        }
        self.unlist(&pod);
        self.forget_advice(&pod);
        self.end_nomination(uid);
        self.pods.remove(uid);
    }

    fn audit_end(&mut self, pod: &Pod) {
        if let (Stage::Rejected(reason), Some(node)) = (&pod.stage, &pod.node)
            && let Some(host) = self.node(node)
            && let Some(seat) = host.seat(pod.uid())
        {
            let finding = seat.audit_rejection(reason, host);
            self.effects.push(Effect::Audited { pod: pod.id.clone(), node: node.clone(), finding });
        }
    }

    /// A pod binds once, so its reservations elsewhere can no longer land.
    fn bind(&mut self, pod: &Arc<Pod>, node: &Name, seats: &SmallVec<[Slot; 1]>, now: Moment) {
        self.forget_advice(pod);
        self.end_nomination(pod.uid());
        let slot = self.slot_for(node);
        let was_reserved = self.reservations.contains_key(&(pod.uid().clone(), slot));
        let mut seat = Seat { pod: pod.clone(), since: now, reported: false, forecast: Forecast::Unchecked };
        if !seats.contains(&slot) {
            self.nodes[slot].void_forecasts(|| Forecast::Unchecked);
        }
        for held in seats {
            if let Some(old) = self.leave_seat(pod.uid(), *held).filter(|_| *held == slot) {
                seat = Seat { pod: pod.clone(), ..old };
            }
        }
        if let Some(reported) = &self.nodes[slot].reported
            && !seat.reported
        {
            seat.audit_report(&reported.report);
        }
        if let Some(predicted) = seat.forecast.numa_nodes().filter(|_| was_reserved && !self.rules.shadow)
            && pod.annotated_numa_nodes.as_deref() != Some(&predicted)
        {
            self.effects.push(Effect::Annotate(pod.id.clone(), predicted));
        }
        self.take_seat(slot, seat);
    }

    fn list_unbound(&mut self, pod: &Arc<Pod>, reserved: &[Slot], first_sight: bool) {
        self.unbound.insert((pod.id.namespace.clone(), pod.id.name.clone()), pod.uid().clone());
        for slot in reserved {
            if let Some(old) = self.nodes[*slot].remove_seat(pod.uid()) {
                self.claims.set_placed(&old.pod, false);
                self.take_seat(*slot, Seat { pod: pod.clone(), ..old });
            }
        }
        if let Some(node) = pod.nominated_node.as_ref().filter(|_| !pod.deleting) {
            let slot = self.slot_for(node);
            self.edit_node(slot, |node| node.nominees.insert(pod.uid().clone(), pod.clone()));
        }
        self.renew_nomination(pod);
        self.gangs.set_unbound(pod, Some(pod));
        if first_sight && pod.refused_before {
            self.resume_waiting(pod);
        }
    }

    fn unlist(&mut self, pod: &Pod) {
        if pod.node.is_none() {
            self.gangs.set_unbound(pod, None);
        }
        let key = (pod.id.namespace.clone(), pod.id.name.clone());
        if self.unbound.get(&key) == Some(pod.uid()) {
            self.unbound.remove(&key);
        }
        if let Some(slot) = pod.nominated_node.as_ref().and_then(|node| self.slots.get(node)) {
            self.edit_node(*slot, |node| node.nominees.remove(pod.uid()));
        }
    }

    /// `None` for a Node that is gone.
    pub fn set_node(&mut self, name: &Name, update: Option<NodeUpdate>) {
        if self.node(name).and_then(|node| node.object.as_ref()) == update.as_ref() {
            return;
        }
        let slot = self.slot_for(name);
        self.edit_node(slot, |node| {
            node.marking &= update.as_ref().is_some_and(|object| !object.marked);
            node.object = update;
        });
        self.mark_if_reported(slot);
    }

    /// `None` for a report that is gone.
    pub fn set_report(&mut self, name: &Name, report: Option<Arc<Report>>, now: Moment) {
        let slot = self.slot_for(name);
        let modelled = report.map(|mut report| (self.hardware.model(&mut report), report));
        let (findings, upgraded) = self.edit_node(slot, |node| {
            let before = node.reported.take().map(|reported| reported.report);
            let Some((model, report)) = modelled else { return (Vec::new(), None) };
            let same_boot = before.as_ref().is_some_and(|before| before.boot_id == report.boot_id);
            let audit = |seat: &mut Seat| {
                seat.reported &= same_boot;
                Some((seat.pod.id.clone(), seat.audit_report(&report)?))
            };
            let findings = node.seats_mut().filter_map(audit).collect();
            let version = report.kubelet_version.clone();
            let upgraded = before.is_none_or(|before| before.kubelet_version != version).then_some(version);
            node.reported = Some(Reported { model, report, at: now });
            (findings, upgraded)
        });
        let audited = findings.into_iter().map(|(pod, finding)| Effect::Audited { pod, node: name.clone(), finding });
        self.effects.extend(audited);
        if let Some(version) = upgraded.filter(|version| is_untested(version)) {
            self.effects.push(Effect::Untested(self.node_id(slot), version));
        }
        self.mark_if_reported(slot);
    }

    /// When the node's agent last renewed its Lease; `None` if it has none.
    pub fn set_heartbeat(&mut self, name: &Name, heard_at: Option<Moment>, now: Moment) {
        let slot = self.slot_for(name);
        if heard_at.is_none() || self.nodes[slot].silence(self.context(now, None)).is_some() {
            self.changed_nodes.insert(slot);
            self.gangs.node_changed(name);
        }
        self.nodes[slot].heard_at = heard_at;
        self.glance_at(slot);
    }

    fn mark_if_reported(&mut self, slot: Slot) {
        let node = &mut self.nodes[slot];
        let (Some(object), Some(reported)) = (&node.object, &node.reported) else { return };
        if reported.report.node_uid == object.uid && !object.marked && !node.marking {
            node.marking = true;
            self.effects.push(Effect::Mark(self.node_id(slot)));
        }
    }

    fn node_id(&self, slot: Slot) -> ObjectId {
        let node = &self.nodes[slot];
        let uid = node.reported.as_ref().map(|reported| reported.report.node_uid.clone()).unwrap_or_default();
        ObjectId { namespace: Name::default(), name: node.name.clone(), uid }
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        self.claims.set_workload(workload);
        self.gangs.set_workload(workload);
        self.claims_changed = true;
    }

    pub fn remove_workload(&mut self, uid: &Name) {
        self.claims.remove_workload(uid);
        self.gangs.remove_workload(uid);
        self.claims_changed = true;
    }

    pub fn set_lineage(&mut self, news: Lineage) {
        self.claims_changed |= self.claims.tree.learn(news);
    }

    /// Whether the namespace's Jobs can be queued at all.
    pub fn set_namespace(&mut self, name: Name, managed: bool) {
        self.claims.set_namespace(name, managed);
        self.claims_changed = true;
    }

    /// `None` for a flavor that is gone.
    pub fn set_flavor(&mut self, name: Name, flavor: Option<&ResourceFlavor>) {
        self.gangs.set_flavor(&name, flavor);
        self.claims.set_flavor(name, flavor);
        self.claims_changed = true;
        self.changed_nodes.insert_range(..);
    }
}

fn is_untested(version: &str) -> bool {
    let minor = version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    !version.is_empty() && minor.is_none_or(|minor| minor > NEWEST_TESTED_MINOR)
}

//! From the informers straight into the placement core, so that the extender and the binding webhook see each change
//! at once. Objects are parsed before the lock is taken.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::{PlacementController, dra_informers, owner_informers};
use crate::api::kueue::{ClusterQueue, LocalQueue, ResourceFlavor, Workload};
use crate::api::node::NodeView;
use crate::api::node_report::{AGENT_LEASE_LABEL, NodeReport, Report, ReportProblem, lease_name};
use crate::api::pod::PodView;
use crate::api::reservation::Reservation;
use crate::api::volume::{ClaimView, VolumeView};
use crate::controller::Manager;
use crate::controller::object_cache::NamespaceView;
use crate::controller::object_change::ObjectChange;
use crate::jobs::manages_namespace;
use crate::k8s::informer::{WatchEvent, WatchScope, Watchable, watch};
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::model::{Name, ObjectId};
use crate::placement::NodeObject;

pub fn subscribe(placement: &PlacementController, manager: &mut Manager) {
    manager.informers.add_handler(handler(placement, pod));
    manager.informers.add_handler(handler(placement, node));
    let for_reports = placement.clone();
    manager.informers.add_handler(move |event| node_report(&for_reports, event));
    manager.informers.add_handler(handler(placement, disruption_budget));
    dra_informers::subscribe(placement, manager);
    owner_informers::subscribe(placement, manager);
    let leases = WatchScope {
        namespace: Some(manager.config.namespace.to_string()),
        labels: Some(format!("{AGENT_LEASE_LABEL}=true")),
        fields: None,
    };
    let mut heartbeats = Heartbeats { placement: placement.clone(), seen: HashMap::default(), synced: false };
    manager.informers.add_scoped_handler(leases, move |event| heartbeats.apply(event));
    if manager.config.berth.queueing {
        manager.informers.add_handler(handler(placement, workload));
        manager.informers.add_handler(handler(placement, flavor));
        // Readiness does not wait for these, as an older role forbids them. The scheduler's refusals then stand in.
        manager.spawn(watch(manager.client.clone(), WatchScope::default(), handler(placement, claim)));
        manager.spawn(watch(manager.client.clone(), WatchScope::default(), handler(placement, volume)));
        manager.informers.add_handler(handler(placement, cluster_queue));
        manager.informers.add_handler(handler(placement, local_queue));
        manager.informers.add_optional_handler(handler(placement, reservation));
        let config = manager.config.clone();
        manager.informers.add_handler(handler(placement, move |placement, change: ObjectChange<NamespaceView>| {
            let name = change.id.name;
            let managed = change.object.and_then(|view| manages_namespace(&config, &name, Some(&view.labels())));
            placement.edit(|core, _| core.set_namespace(name, managed));
        }));
    } else {
        // These kinds are another controller's, and may not be installed, so readiness does not wait for them.
        manager.spawn(watch(manager.client.clone(), WatchScope::default(), handler(placement, workload)));
        manager.spawn(watch(manager.client.clone(), WatchScope::default(), handler(placement, flavor)));
    }
}

/// An unreadable object stays as it was last read. The binding webhook refuses a pod that never could be read, and the
/// API server enforces a PodDisruptionBudget all the same.
fn handler<T: Watchable, F: Fn(&PlacementController, ObjectChange<T>)>(
    placement: &PlacementController,
    apply: F,
) -> impl FnMut(WatchEvent<T>) + use<T, F> {
    let placement = placement.clone();
    move |event| {
        if let Some(change) = ObjectChange::readable(event) {
            apply(&placement, change);
        }
    }
}

fn pod(placement: &PlacementController, change: ObjectChange<PodView>) {
    match change.object.map(|view| PodInfo::of(&view)) {
        Some(pod) => placement.edit(|core, now| core.set_pod(pod, now)),
        None => placement.edit(|core, _| core.remove_pod(&change.id.uid)),
    }
}

fn node(placement: &PlacementController, ObjectChange { id, object, .. }: ObjectChange<NodeView>) {
    match object.map(|view| NodeObject::of(&view)).transpose() {
        Ok(node) => placement.edit(|core, _| core.set_node(&id.name, node)),
        Err(error) => tracing::warn!(node = %id.name, %error, "cannot read a Node's status.allocatable"),
    }
}

fn node_report(placement: &PlacementController, event: WatchEvent<NodeReport>) {
    let Some(ObjectChange { id, object, unreadable }) = ObjectChange::of(event) else { return };
    let mut report = object.map(|object| Arc::unwrap_or_clone(object).spec);
    if let Some(bad) = unreadable {
        let message = format!("berth cannot read it ({}); delete it, and the agent writes a new one", bad.error);
        report = Some(Report {
            problems: vec![ReportProblem { reason: "Unreadable".into(), message }],
            ..Report::default()
        });
    }
    placement.edit(|core, now| core.set_report(&id.name, report.map(Arc::new), now));
}

fn workload(placement: &PlacementController, change: ObjectChange<Workload>) {
    match change.object {
        Some(workload) => placement.edit_queued(|core| core.set_workload(&workload)),
        None => placement.edit(|core, _| core.remove_workload(&change.id.uid)),
    }
}

fn flavor(placement: &PlacementController, change: ObjectChange<ResourceFlavor>) {
    placement.edit(|core, _| core.set_flavor(change.id.name, change.object.as_deref()));
}

fn claim(placement: &PlacementController, change: ObjectChange<ClaimView>) {
    placement.edit(|core, _| core.set_claim(&change.id, change.object.as_deref()));
}

fn volume(placement: &PlacementController, change: ObjectChange<VolumeView>) {
    let affinity = change.object.and_then(|volume| VolumeAffinity::of(&volume));
    placement.edit(|core, _| core.set_volume(&change.id.name, affinity));
}

fn cluster_queue(placement: &PlacementController, change: ObjectChange<ClusterQueue>) {
    placement.edit_queued(|core| core.set_cluster_queue(&change.id.name, change.object.as_deref()));
}

fn local_queue(placement: &PlacementController, change: ObjectChange<LocalQueue>) {
    let cluster_queue = change.object.map(|local| Name::new(&local.spec.cluster_queue));
    placement.edit_queued(|core| core.set_local_queue((&change.id).into(), cluster_queue));
}

fn reservation(placement: &PlacementController, change: ObjectChange<Reservation>) {
    placement.edit(|core, _| core.set_reservation(&change.id.name, change.object.as_deref()));
}

fn disruption_budget(placement: &PlacementController, change: ObjectChange<PodDisruptionBudget>) {
    let budget = change.object.and_then(|budget| {
        let allowed = budget.status.as_ref().and_then(|status| status.disruptions_allowed).unwrap_or(0);
        Some((Selector::from(budget.spec.as_ref()?.selector.as_ref()?), allowed))
    });
    placement.edit(|core, _| core.set_disruption_budget(&change.id, budget));
}

struct Heartbeats {
    placement: PlacementController,
    /// By the Lease's name: its node and its last renewal.
    seen: HashMap<Name, (Name, jiff::Timestamp)>,
    synced: bool,
}

impl Heartbeats {
    fn apply(&mut self, event: WatchEvent<Lease>) {
        match event {
            WatchEvent::Applied(lease) => self.renewed(&lease),
            WatchEvent::Deleted(id) => {
                if let Some((node, _)) = self.seen.remove(&id.name) {
                    self.placement.edit(|core, now| core.set_heartbeat(&node, None, now));
                }
            }
            WatchEvent::Synced => self.synced = true,
            WatchEvent::Unreadable(_) => {}
        }
    }

    fn renewed(&mut self, lease: &Lease) {
        let name = ObjectId::of(&lease.metadata).name;
        let Some(spec) = &lease.spec else { return };
        let Some((node, renewed)) = spec.holder_identity.as_deref().zip(spec.renew_time.as_ref()) else { return };
        let renewal = (Name::new(node), renewed.0);
        if lease_name(node) != name || self.seen.insert(name, renewal.clone()).as_ref() == Some(&renewal) {
            return;
        }
        // A renewal that we watched happen is timed by our clock. Only for the first list do we go by the agent's.
        let agent_time = Duration::from_secs(renewed.0.as_second().try_into().unwrap_or(0));
        self.placement.edit(|core, now| {
            core.set_heartbeat(&renewal.0, Some(if self.synced { now } else { agent_time.min(now) }), now);
        });
    }
}

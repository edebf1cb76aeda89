//! From the watches into the ledger. Objects are parsed before the lock is taken.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Resource;

use super::{PlacementController, owner_informers};
use crate::api::config::Config;
use crate::api::kueue::{ResourceFlavor, Workload};
use crate::api::meta::ObjectId;
use crate::api::node::NodeView;
use crate::api::node_report::{AGENT_LEASE_LABEL, NodeReport, Problem, Report, lease_name};
use crate::api::pod::PodView;
use crate::controller::Manager;
use crate::controller::object_cache::NamespaceView;
use crate::jobs::manages_namespace;
use crate::k8s::informer::{WatchEvent, WatchScope, watch};
use crate::model::Name;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::placement::NodeObject;

pub fn subscribe(placement: &PlacementController, manager: &mut Manager) {
    fn feed<T>(
        placement: &PlacementController,
        apply: fn(&PlacementController, WatchEvent<T>),
    ) -> impl FnMut(WatchEvent<T>) + use<T> {
        let placement = placement.clone();
        move |change| apply(&placement, change)
    }
    manager.informers.add_handler(feed(placement, pod));
    manager.informers.add_handler(feed(placement, node));
    manager.informers.add_handler(feed(placement, report));
    manager.informers.add_handler(feed(placement, budget));
    let for_owners = placement.clone();
    owner_informers::subscribe(manager, move |news| for_owners.edit(|ledger, _| ledger.apply_owner_event(news)));
    let leases = WatchScope {
        namespace: Some(manager.config.namespace.to_string()),
        labels: Some(format!("{AGENT_LEASE_LABEL}=true")),
        fields: None,
    };
    let mut heartbeats = Heartbeats { placement: placement.clone(), seen: HashMap::default(), synced: false };
    manager.informers.add_scoped_handler(leases, move |change| heartbeats.apply(change));
    if manager.config.berth.queueing {
        manager.informers.add_handler(feed(placement, workload));
        manager.informers.add_handler(feed(placement, flavor));
        let (for_namespaces, config) = (placement.clone(), manager.config.clone());
        manager.informers.add_handler(move |change| namespace(&for_namespaces, &config, change));
    } else {
        // They are another controller's, and may not be installed, so readiness does not wait for them.
        manager.spawn(watch(manager.client.clone(), WatchScope::default(), feed(placement, workload)));
        manager.spawn(watch(manager.client.clone(), WatchScope::default(), feed(placement, flavor)));
    }
}

fn pod(placement: &PlacementController, change: WatchEvent<PodView>) {
    match change {
        WatchEvent::Applied(view) => {
            let pod = PodInfo::of(&view);
            placement.edit(|ledger, now| ledger.set_pod(pod, now));
        }
        WatchEvent::Deleted(id) => placement.edit(|ledger, _| ledger.remove_pod(&id.uid)),
        // What we last read of it stands; one that we never could read does not pass the gate.
        WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
    }
}

fn node(placement: &PlacementController, change: WatchEvent<NodeView>) {
    let (name, update) = match change {
        WatchEvent::Applied(view) => {
            let name = ObjectId::of(&view.metadata).name;
            match NodeObject::of(&view) {
                Ok(update) => (name, Some(update)),
                Err(error) => return tracing::warn!(node = %name, %error, "cannot read a Node's status.allocatable"),
            }
        }
        WatchEvent::Deleted(id) => (id.name, None),
        WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
    };
    placement.edit(|ledger, _| ledger.set_node(&name, update));
}

fn report(placement: &PlacementController, change: WatchEvent<NodeReport>) {
    let (name, report) = match change {
        WatchEvent::Applied(object) => (ObjectId::of(&object.metadata).name, Some(Arc::unwrap_or_clone(object).spec)),
        WatchEvent::Unreadable(object) => {
            let message = format!("berth cannot read it ({}); delete it, and the agent writes a new one", object.error);
            let problems = vec![Problem { reason: "Unreadable".into(), message }];
            (ObjectId::of(&object.metadata).name, Some(Report { problems, ..Report::default() }))
        }
        WatchEvent::Deleted(id) => (id.name, None),
        WatchEvent::Synced => return,
    };
    placement.edit(|ledger, now| ledger.set_report(&name, report.map(Arc::new), now));
}

fn namespace(placement: &PlacementController, config: &Config, change: WatchEvent<NamespaceView>) {
    let (name, managed) = match change {
        WatchEvent::Applied(namespace) => {
            let name = ObjectId::of(namespace.meta()).name;
            let managed = manages_namespace(config, &name, Some(&namespace.labels())) != Some(false);
            (name, managed)
        }
        WatchEvent::Deleted(id) => (id.name, true),
        WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
    };
    placement.edit(|ledger, _| ledger.set_namespace(name, managed));
}

fn workload(placement: &PlacementController, change: WatchEvent<Workload>) {
    match change {
        WatchEvent::Applied(workload) => placement.edit(|ledger, _| ledger.set_workload(&workload)),
        WatchEvent::Deleted(id) => placement.edit(|ledger, _| ledger.remove_workload(&id.uid)),
        WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
    }
}

fn flavor(placement: &PlacementController, change: WatchEvent<ResourceFlavor>) {
    match change {
        WatchEvent::Applied(flavor) => {
            placement.edit(|ledger, _| ledger.set_flavor(ObjectId::of(&flavor.metadata).name, Some(&flavor)));
        }
        WatchEvent::Deleted(id) => placement.edit(|ledger, _| ledger.set_flavor(id.name, None)),
        WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
    }
}

fn budget(placement: &PlacementController, change: WatchEvent<PodDisruptionBudget>) {
    let (id, budget) = match change {
        WatchEvent::Applied(budget) => {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref()).map(Selector::from);
            let allowed = budget.status.as_ref().and_then(|status| status.disruptions_allowed).unwrap_or(0);
            (ObjectId::of(&budget.metadata), selector.map(|selector| (selector, allowed)))
        }
        WatchEvent::Deleted(id) => (id, None),
        // The API server enforces it all the same.
        WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
    };
    placement.edit(|ledger, _| ledger.set_budget(&id, budget));
}

struct Heartbeats {
    placement: PlacementController,
    /// By the Lease's name: its node and its last renewal.
    seen: HashMap<Name, (Name, jiff::Timestamp)>,
    synced: bool,
}

impl Heartbeats {
    fn apply(&mut self, change: WatchEvent<Lease>) {
        match change {
            WatchEvent::Applied(lease) => self.renewed(&lease),
            WatchEvent::Deleted(id) => {
                if let Some((node, _)) = self.seen.remove(&id.name) {
                    self.placement.edit(|placement, now| placement.set_heartbeat(&node, None, now));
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
        let claimed = Duration::from_secs(renewed.0.as_second().try_into().unwrap_or(0));
        self.placement.edit(|placement, now| {
            placement.set_heartbeat(&renewal.0, Some(if self.synced { now } else { claimed.min(now) }), now);
        });
    }
}

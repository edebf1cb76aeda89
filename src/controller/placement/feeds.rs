//! From the watches into the ledger. Objects are parsed before the lock is taken.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Resource;

use super::Placement;
use crate::api::config::Config;
use crate::api::kueue::{ResourceFlavor, Workload};
use crate::api::meta::ObjectId;
use crate::api::node::NodeView;
use crate::api::node_report::{AGENT_LEASE_LABEL, NodeReport, Problem, Report, lease_name};
use crate::api::pod::PodView;
use crate::controller::Startup;
use crate::controller::catalog::NamespaceView;
use crate::controller::jobs::lineage;
use crate::controller::watch::{Change, Scope, watch};
use crate::kinds::manages_namespace;
use crate::model::Name;
use crate::model::selector::Selector;
use crate::placement::{NodeUpdate, Pod};

pub fn subscribe(placement: &Placement, startup: &mut Startup) {
    fn feed<T>(placement: &Placement, apply: fn(&Placement, Change<T>)) -> impl FnMut(Change<T>) + use<T> {
        let placement = placement.clone();
        move |change| apply(&placement, change)
    }
    startup.watches.subscribe(feed(placement, pod));
    startup.watches.subscribe(feed(placement, node));
    startup.watches.subscribe(feed(placement, report));
    startup.watches.subscribe(feed(placement, budget));
    let for_owners = placement.clone();
    lineage::follow(startup, move |news| for_owners.edit(|ledger, _| ledger.set_lineage(news)));
    let leases = Scope {
        namespace: Some(startup.config.namespace.to_string()),
        labels: Some(format!("{AGENT_LEASE_LABEL}=true")),
        fields: None,
    };
    let mut heartbeats = Heartbeats { placement: placement.clone(), seen: HashMap::default(), synced: false };
    startup.watches.subscribe_alone(leases, move |change| heartbeats.apply(change));
    if startup.config.berth.queueing {
        startup.watches.subscribe(feed(placement, workload));
        startup.watches.subscribe(feed(placement, flavor));
        let (for_namespaces, config) = (placement.clone(), startup.config.clone());
        startup.watches.subscribe(move |change| namespace(&for_namespaces, &config, change));
    } else {
        // They are another controller's, and may not be installed, so readiness does not wait for them.
        startup.spawn(watch(startup.client.clone(), Scope::default(), feed(placement, workload)));
        startup.spawn(watch(startup.client.clone(), Scope::default(), feed(placement, flavor)));
    }
}

fn pod(placement: &Placement, change: Change<PodView>) {
    match change {
        Change::Applied(view) => {
            let pod = Pod::of(&view);
            placement.edit(|ledger, now| ledger.set_pod(pod, now));
        }
        Change::Deleted(id) => placement.edit(|ledger, _| ledger.remove_pod(&id.uid)),
        // What we last read of it stands; one that we never could read does not pass the gate.
        Change::Unreadable(_) | Change::Synced => {}
    }
}

fn node(placement: &Placement, change: Change<NodeView>) {
    let (name, update) = match change {
        Change::Applied(view) => {
            let name = ObjectId::of(&view.metadata).name;
            match NodeUpdate::of(&view) {
                Ok(update) => (name, Some(update)),
                Err(error) => return tracing::warn!(node = %name, %error, "cannot read a Node's status.allocatable"),
            }
        }
        Change::Deleted(id) => (id.name, None),
        Change::Unreadable(_) | Change::Synced => return,
    };
    placement.edit(|ledger, _| ledger.set_node(&name, update));
}

fn report(placement: &Placement, change: Change<NodeReport>) {
    let (name, report) = match change {
        Change::Applied(object) => (ObjectId::of(&object.metadata).name, Some(Arc::unwrap_or_clone(object).spec)),
        Change::Unreadable(object) => {
            let message = format!("berth cannot read it ({}); delete it, and the agent writes a new one", object.error);
            let problems = vec![Problem { reason: "Unreadable".into(), message }];
            (ObjectId::of(&object.metadata).name, Some(Report { problems, ..Report::default() }))
        }
        Change::Deleted(id) => (id.name, None),
        Change::Synced => return,
    };
    placement.edit(|ledger, now| ledger.set_report(&name, report.map(Arc::new), now));
}

fn namespace(placement: &Placement, config: &Config, change: Change<NamespaceView>) {
    let (name, managed) = match change {
        Change::Applied(namespace) => {
            let name = ObjectId::of(namespace.meta()).name;
            let managed = manages_namespace(config, &name, Some(&namespace.labels())) != Some(false);
            (name, managed)
        }
        Change::Deleted(id) => (id.name, true),
        Change::Unreadable(_) | Change::Synced => return,
    };
    placement.edit(|ledger, _| ledger.set_namespace(name, managed));
}

fn workload(placement: &Placement, change: Change<Workload>) {
    match change {
        Change::Applied(workload) => placement.edit(|ledger, _| ledger.set_workload(&workload)),
        Change::Deleted(id) => placement.edit(|ledger, _| ledger.remove_workload(&id.uid)),
        Change::Unreadable(_) | Change::Synced => {}
    }
}

fn flavor(placement: &Placement, change: Change<ResourceFlavor>) {
    match change {
        Change::Applied(flavor) => {
            placement.edit(|ledger, _| ledger.set_flavor(ObjectId::of(&flavor.metadata).name, Some(&flavor)));
        }
        Change::Deleted(id) => placement.edit(|ledger, _| ledger.set_flavor(id.name, None)),
        Change::Unreadable(_) | Change::Synced => {}
    }
}

fn budget(placement: &Placement, change: Change<PodDisruptionBudget>) {
    let (id, budget) = match change {
        Change::Applied(budget) => {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref()).map(Selector::from);
            let allowed = budget.status.as_ref().and_then(|status| status.disruptions_allowed).unwrap_or(0);
            (ObjectId::of(&budget.metadata), selector.map(|selector| (selector, allowed)))
        }
        Change::Deleted(id) => (id, None),
        // The API server enforces it all the same.
        Change::Unreadable(_) | Change::Synced => return,
    };
    placement.edit(|ledger, _| ledger.set_budget(&id, budget));
}

struct Heartbeats {
    placement: Placement,
    /// By the Lease's name: its node and its last renewal.
    seen: HashMap<Name, (Name, jiff::Timestamp)>,
    synced: bool,
}

impl Heartbeats {
    fn apply(&mut self, change: Change<Lease>) {
        match change {
            Change::Applied(lease) => self.renewed(&lease),
            Change::Deleted(id) => {
                if let Some((node, _)) = self.seen.remove(&id.name) {
                    self.placement.edit(|ledger, now| ledger.set_heartbeat(&node, None, now));
                }
            }
            Change::Synced => self.synced = true,
            Change::Unreadable(_) => {}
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
        self.placement.edit(|ledger, now| {
            ledger.set_heartbeat(&renewal.0, Some(if self.synced { now } else { claimed.min(now) }), now);
        });
    }
}

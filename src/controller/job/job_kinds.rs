//! The kinds that are queued right now: those of the configuration, and those of the cluster's JobKinds.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use crate::api::config::Config;
use crate::api::job_kind::JobKind;
use crate::api::meta::ObjectId;
use crate::controller::Manager;
use crate::jobs::{Integration, Integrations};
use crate::k8s::informer::WatchEvent;
use crate::model::Name;

/// By name. An error says why the JobKind's kind is not queued.
type JobKinds = BTreeMap<Name, (Arc<JobKind>, Result<Arc<Integration>, String>)>;

#[derive(Clone)]
pub struct CurrentIntegrations {
    pub integrations: Arc<Integrations>,
    pub job_kinds: JobKinds,
}

/// It is complete once the watches are synced. A kind stays the same `Arc` until its description changes.
pub fn subscribe(manager: &mut Manager) -> watch::Receiver<CurrentIntegrations> {
    let config = manager.config.clone();
    let (sender, receiver) = watch::channel(known(&config, BTreeMap::new()));
    if !config.berth.queueing {
        return receiver;
    }
    let mut all = JobKinds::new();
    manager.informers.add_handler(move |change: WatchEvent<JobKind>| {
        match change {
            WatchEvent::Applied(object) => {
                let name = ObjectId::of(&object.metadata).name;
                let unchanged = all.remove(&name).filter(|(old, _)| old.spec == object.spec).map(|(_, kind)| kind);
                let compile =
                    || Integration::from_job_kind(&object, &config).map(Arc::new).map_err(|it| it.to_string());
                all.insert(name, (object.clone(), unchanged.unwrap_or_else(compile)));
            }
            WatchEvent::Unreadable(bad) => _ = all.remove(&ObjectId::of(&bad.metadata).name),
            WatchEvent::Deleted(id) => _ = all.remove(&id.name),
            WatchEvent::Synced => return,
        }
        sender.send_replace(known(&config, all.clone()));
    });
    receiver
}

fn known(config: &Config, mut job_kinds: JobKinds) -> CurrentIntegrations {
    let mut kinds = Integrations::enabled(config);
    let mut by_age: Vec<_> = job_kinds.values_mut().collect();
    by_age.sort_by_key(|(object, _)| object.metadata.creation_timestamp.clone());
    for (_, compiled) in by_age {
        match compiled {
            Ok(kind) if kinds.get(&kind.key).is_none() => kinds.insert(kind.clone()),
            Ok(_) => *compiled = Err("spec.kind: an older JobKind describes it too; delete one of the two".into()),
            Err(_) => {}
        }
    }
    CurrentIntegrations { integrations: Arc::new(kinds), job_kinds }
}

/// The keys of the kinds that were added, removed or described anew.
pub fn differences(before: &Integrations, after: &Integrations) -> Vec<Name> {
    let changed = after.iter().filter(|kind| before.get(&kind.key).is_none_or(|old| !Arc::ptr_eq(old, kind)));
    changed.chain(before.iter().filter(|kind| after.get(&kind.key).is_none())).map(|kind| kind.key.clone()).collect()
}

/// Resolves when the kinds may have changed, or it is time to look at the cluster again.
pub async fn pause(known: &mut watch::Receiver<CurrentIntegrations>) {
    tokio::select! {
        Ok(()) = known.changed() => {}
        () = tokio::time::sleep(crate::k8s::informer::dynamic::PERIOD) => {}
    }
}

//! The kinds that are queued right now: those of the configuration, and those of the cluster's JobKinds.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use crate::api::config::Config;
use crate::api::job_kind::JobKind;
use crate::controller::Manager;
use crate::controller::object_change::ObjectChange;
use crate::jobs::{Integration, IntegrationRegistry};
use crate::k8s::informer::WatchEvent;
use crate::model::Name;

/// By name. An error says why the JobKind's kind is not queued.
type JobKinds = BTreeMap<Name, (Arc<JobKind>, Result<Arc<Integration>, String>)>;

#[derive(Clone)]
pub struct CurrentIntegrations {
    pub integrations: Arc<IntegrationRegistry>,
    pub job_kinds: JobKinds,
}

/// The value is complete once the informers have synced. A kind stays the same `Arc` until its description changes.
pub fn subscribe(manager: &mut Manager) -> watch::Receiver<CurrentIntegrations> {
    let config = manager.config.clone();
    let (sender, receiver) = watch::channel(resolve(&config, BTreeMap::new()));
    if !config.berth.queueing {
        return receiver;
    }
    let mut all = JobKinds::new();
    manager.informers.add_handler(move |event: WatchEvent<JobKind>| {
        let Some(ObjectChange { id, object, .. }) = ObjectChange::of(event) else { return };
        let before = all.remove(&id.name);
        if let Some(object) = object {
            let integration = match before {
                Some((old, integration)) if old.spec == object.spec => integration,
                _ => Integration::from_job_kind(&object, &config).map(Arc::new).map_err(|error| error.to_string()),
            };
            all.insert(id.name, (object, integration));
        }
        sender.send_replace(resolve(&config, all.clone()));
    });
    receiver
}

fn resolve(config: &Config, mut job_kinds: JobKinds) -> CurrentIntegrations {
    let mut kinds = IntegrationRegistry::enabled(config);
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
pub fn differences(before: &IntegrationRegistry, after: &IntegrationRegistry) -> Vec<Name> {
    let changed = after.iter().filter(|kind| before.get(&kind.key).is_none_or(|old| !Arc::ptr_eq(old, kind)));
    changed.chain(before.iter().filter(|kind| after.get(&kind.key).is_none())).map(|kind| kind.key.clone()).collect()
}

/// Resolves when the kinds may have changed, or it is time to check again which of them are served.
pub async fn wait_for_change(current: &mut watch::Receiver<CurrentIntegrations>) {
    tokio::select! {
        Ok(()) = current.changed() => {}
        () = tokio::time::sleep(crate::k8s::informer::dynamic::PERIOD) => {}
    }
}

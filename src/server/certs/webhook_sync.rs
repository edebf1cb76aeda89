//! Keeps the webhooks of a berth outside the cluster in step with its configuration.
//!
//! The URL and the CA stay as `berth manifests` gave them: only its user knows how the control plane reaches berth.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::sources::{CaBundleObject, ObservedObjects};
use crate::api::Uid;
use crate::api::config::Config;
use crate::api::json::{describe, text};
use crate::k8s::{ApiClient, ApiError};
use crate::manifests::{Wiring, admission, stored_webhooks};

/// That of `kubectl apply --server-side`. Under another name, berth could not remove a webhook that the manifests
/// brought, and the next apply of the manifests would meet conflicts.
const FIELD_MANAGER: &str = "kubectl";
const RETRY_DELAY: Duration = Duration::from_secs(3);

pub(super) struct WebhookSync {
    client: ApiClient,
    config: Arc<Config>,
    gate_token: String,
    /// By kind and name: the UID and generation that came of our last write.
    written: BTreeMap<String, (Uid, Option<i64>)>,
    /// By kind and name. A policy follows from the same settings as the webhooks of its group.
    policies_due: BTreeMap<String, Value>,
    failure: Option<(Instant, String)>,
}

/// A stored configuration that differs from what it should be.
struct Outdated<'a> {
    stored: &'a CaBundleObject,
    wanted: Value,
    policies: Vec<Value>,
}

impl WebhookSync {
    pub fn new(client: kube::Client, config: Arc<Config>, gate_token: &str) -> Self {
        let (client, gate_token) = (ApiClient::retrying(client), gate_token.to_owned());
        Self { client, config, gate_token, written: BTreeMap::new(), policies_due: BTreeMap::new(), failure: None }
    }

    pub fn outdated_names(&self, seen: &ObservedObjects) -> Vec<String> {
        self.outdated(seen).into_keys().cloned().chain(self.policies_due.keys().cloned()).collect()
    }

    /// A configuration that has been deleted or emptied stays so: that is how berth is taken off the path.
    fn outdated<'a>(&self, seen: &'a ObservedObjects) -> BTreeMap<&'a String, Outdated<'a>> {
        let compare = |(name, stored): (&'a String, &'a CaBundleObject)| {
            let endpoint = stored_webhooks::url_endpoint(&stored.webhooks)?;
            let groups = admission(&endpoint, &self.config, Wiring::ClusterScheduler, &self.gate_token);
            let is_it = |object: &Value| describe(object) == *name;
            let group = groups.into_iter().find(|group| group.iter().any(is_it))?;
            let wanted = group.iter().find(|object| is_it(object))?.clone();
            let is_as_written =
                |(uid, generation): &(Uid, _)| stored.id.uid == *uid && stored.metadata.generation <= *generation;
            let is_current = self.written.get(name).is_some_and(is_as_written)
                || stored_webhooks::are_same(&stored.webhooks, &wanted["webhooks"]);
            let policies = group.into_iter().filter(|object| object.get("webhooks").is_none()).collect();
            (!is_current).then_some((name, Outdated { stored, wanted, policies }))
        };
        seen.callers.iter().filter_map(compare).collect()
    }

    /// Returns whether all went well. One object's failure does not hold up the others.
    pub async fn reconcile(&mut self, seen: &ObservedObjects) -> bool {
        if self.failure.as_ref().is_some_and(|(time, _)| time.elapsed() < RETRY_DELAY) {
            return false;
        }
        let (outdated, mut errors) = (self.outdated(seen), Vec::new());
        let mut policies = std::mem::take(&mut self.policies_due);
        for (name, Outdated { stored, wanted, policies: of_group }) in outdated {
            match self.write(stored, wanted).await {
                Ok(written) => {
                    tracing::info!(object = name, "brought it in step with the configuration");
                    let metadata = &written["metadata"];
                    self.written.insert(name.clone(), (text(&metadata["uid"]).into(), metadata["generation"].as_i64()));
                    policies.extend(of_group.into_iter().map(|policy| (describe(&policy), policy)));
                }
                // The watch is about to show a newer version.
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_outdated) => {}
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        for (name, policy) in policies {
            if let Err(error) = self.client.apply(&policy, FIELD_MANAGER).await {
                errors.push(format!("{error:#}"));
                self.policies_due.insert(name, policy);
            }
        }
        let before = self.failure.take();
        let Some(error) = errors.into_iter().next() else { return true };
        if before.is_none_or(|(_, before)| before != error) {
            tracing::warn!(
                error,
                "the webhooks do not match the configuration; apply deploy/rbac.yaml, so that berth can update them"
            );
        }
        self.failure = Some((Instant::now(), error));
        false
    }

    async fn write(&self, stored: &CaBundleObject, mut wanted: Value) -> Result<Value> {
        // The version keeps a CA that was replaced a moment ago from coming back.
        let metadata = &stored.metadata;
        let kept = json!({"resourceVersion": metadata.resource_version, "labels": metadata.labels, "annotations": metadata.annotations});
        json_patch::merge(&mut wanted["metadata"], &kept);
        let applied = self.client.apply(&wanted, FIELD_MANAGER).await?;
        if stored_webhooks::are_same(&applied["webhooks"], &wanted["webhooks"]) {
            return Ok(applied);
        }
        // An apply leaves what another tool has written.
        let patch = json!({"metadata": {"resourceVersion": applied["metadata"]["resourceVersion"]}, "webhooks": wanted["webhooks"]});
        Ok(crate::k8s::parse(&self.client.for_object(&wanted).patch(&stored.id.name, &patch).await?)?)
    }
}

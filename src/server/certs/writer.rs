//! The part of an install that the leader writes: its Secrets, webhooks and admission policies, and every `caBundle`.
//! One policy serves leader election: it fences a deposed leader. It is here as a webhook configuration owns it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::reachability::Reachability;
use super::rotation::Rotation;
use super::sources::{CaBundleObject, ObservedObjects, secret_object};
use crate::api::Uid;
use crate::api::config::Config;
use crate::api::install_names::{PLACEMENT_WEBHOOKS, QUEUEING_WEBHOOKS, SCHEDULER_SECRET, SERVER_SECRET, hosts};
use crate::api::json::{describe, text};
use crate::k8s::ApiClient;
use crate::manifests::policies::previous_leader_fence;
use crate::manifests::{Endpoint, Issuer, Wiring, admission, ca_bundles, chart, labelled, stored_webhooks};
use crate::pki::ca;
use crate::pki::cert_dir::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertFiles, SERVER_CERTIFICATE, SERVER_KEY};
use crate::pki::keys::Certificate;

const VALIDATING: &str = "ValidatingWebhookConfiguration";
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct InstallWriter {
    client: ApiClient,
    namespace: String,
    issuer: Issuer,
    /// Each group has its webhook configurations first, and then the policies that come and go with them.
    groups: [Vec<Value>; 2],
    /// By kind and name.
    applied: BTreeMap<String, Applied>,
    failed_at: Option<Instant>,
    reachability: Reachability,
    /// The APIServices are to be made again where they are missing.
    restores_visibility: bool,
}

/// What we last sent, and the UID and generation that came of it.
struct Applied {
    sent: Value,
    uid: Uid,
    generation: Option<i64>,
}

impl InstallWriter {
    pub fn new(client: kube::Client, config: &Config, issuer: Issuer, wiring: Wiring, gate_token: &str) -> Self {
        let namespace = config.namespace.to_string();
        let groups = admission(&Endpoint::Service { namespace: namespace.clone() }, config, wiring, gate_token);
        let client = ApiClient::retrying(client);
        Self {
            client,
            namespace,
            issuer,
            groups,
            applied: BTreeMap::new(),
            failed_at: None,
            reachability: Reachability::default(),
            restores_visibility: false,
        }
    }

    /// Returns whether all is done. One object's failure does not hold up the others.
    pub async fn reconcile(&mut self, seen: &ObservedObjects, rotation: &Rotation, deposed: Option<String>) -> bool {
        if self.failed_at.is_some_and(|time| time.elapsed() < RETRY_DELAY) {
            return false;
        }
        let mut outcomes = vec![self.issue(seen, rotation).await];
        let (bundle, mut is_waiting) = (rotation.authorities(), false);
        if !bundle.is_empty() {
            for (name, caller) in &seen.callers {
                if caller.bundles.iter().any(|found| *found != bundle)
                    && let Some(patch) = ca_bundles::patch(&caller.kind.kind, &bundle)
                {
                    // Unlike the retrying client, this one names berth as the field manager.
                    let client = ApiClient::new(self.client.kube().clone());
                    let patched = client.resource(&caller.kind, "").patch(&caller.id.name, &patch).await;
                    outcomes.push(patched.map(drop).context(name.clone()));
                }
            }
            let [mut placement, mut queueing] = self.groups.clone();
            // Webhooks that are on stay on, or an outage would be a way around the quota.
            let probe = seen.callers.get(&format!("{VALIDATING} {PLACEMENT_WEBHOOKS}"));
            let is_reached = are_on(seen, PLACEMENT_WEBHOOKS)
                || probe.is_some_and(|probe| self.reachability.poll(&self.client, &self.namespace, &probe.id.uid));
            is_waiting = !is_reached && probe.is_some();
            if !is_reached {
                turn_off(&mut placement);
            }
            let is_queueing_new = !queueing.is_empty()
                && seen.callers.contains_key(&format!("{VALIDATING} {QUEUEING_WEBHOOKS}"))
                && !are_on(seen, QUEUEING_WEBHOOKS);
            if !is_reached && !are_on(seen, QUEUEING_WEBHOOKS) {
                turn_off(&mut queueing);
            }
            if is_queueing_new && !is_reached && self.reachability.is_overdue() {
                outcomes.extend(self.withdraw_visibility(seen).await);
            }
            self.restores_visibility |= is_queueing_new && is_reached;
            if self.restores_visibility {
                outcomes.push(self.restore_visibility(seen, &bundle).await);
            }
            let fencing_policy = previous_leader_fence(&self.namespace, &deposed.unwrap_or_default());
            queueing.extend(fencing_policy);
            for group in [placement, queueing] {
                outcomes.extend(self.apply_group(group, seen, &bundle).await);
            }
        }
        self.failed_at = None;
        for error in outcomes.into_iter().filter_map(Result::err) {
            tracing::warn!(error = format!("{error:#}"), "cannot bring the install up to date; retrying");
            self.failed_at = Some(Instant::now());
        }
        self.failed_at.is_none() && !is_waiting
    }

    /// An APIService that cannot be reached fails discovery, which keeps every namespace from being deleted.
    async fn withdraw_visibility(&self, seen: &ObservedObjects) -> Vec<Result<()>> {
        let mut outcomes = Vec::new();
        for service in chart::visibility(&self.namespace) {
            if seen.callers.contains_key(&describe(&service)) {
                tracing::info!(object = describe(&service), "deleting it until the API server reaches berth");
                outcomes.push(self.client.delete(&service).await);
            }
        }
        outcomes
    }

    async fn restore_visibility(&mut self, seen: &ObservedObjects, bundle: &[Certificate]) -> Result<()> {
        for mut service in chart::visibility(&self.namespace).map(labelled) {
            if !seen.callers.contains_key(&describe(&service)) {
                json_patch::merge(&mut service, &ca_bundles::patch("APIService", bundle).unwrap_or_default());
                self.client.apply(&service, crate::api::COMPONENT).await?;
            }
        }
        self.restores_visibility = false;
        Ok(())
    }

    async fn issue(&self, seen: &ObservedObjects, rotation: &Rotation) -> Result<()> {
        let (stored, none) = (seen.secrets.get(SERVER_SECRET), CertFiles::new());
        // A Secret that someone else made is used as it is.
        if self.issuer != Issuer::SelfManaged || stored.is_some_and(|secret| !secret.ours) {
            return Ok(());
        }
        let stored = stored.map_or(&none, |secret| &secret.files);
        let earlier = rotation.newest().map_or(&none, |keys| &keys.files);
        if let Some(files) = ca::renew(stored, earlier, &hosts(&self.namespace), jiff::Timestamp::now())? {
            return self.store(SERVER_SECRET, &files, seen).await;
        }
        let entries =
            [(CA_CERTIFICATE, CA_CERTIFICATE), (SERVER_CERTIFICATE, CLIENT_CERTIFICATE), (SERVER_KEY, CLIENT_KEY)];
        let client =
            entries.into_iter().filter_map(|(to, from)| Some((to.into(), stored.get(from)?.clone()))).collect();
        match seen.secrets.get(SCHEDULER_SECRET) {
            Some(secret) if secret.files == client => Ok(()),
            _ => self.store(SCHEDULER_SECRET, &client, seen).await,
        }
    }

    async fn store(&self, name: &str, files: &CertFiles, seen: &ObservedObjects) -> Result<()> {
        let mut secret = secret_object(name, files);
        secret["metadata"]["resourceVersion"] =
            json!(seen.secrets.get(name).and_then(|stored| stored.version.as_ref()));
        let stored = self.client.of::<Secret>(&self.namespace).create_or_replace(secret).await;
        stored.with_context(|| format!("cannot write the Secret {}/{name}", self.namespace))?;
        tracing::info!(secret = name, "stored new certificates");
        Ok(())
    }

    /// Nothing is written for a configuration that has been deleted: that is how berth is taken off the path.
    async fn apply_group(
        &mut self,
        group: Vec<Value>,
        seen: &ObservedObjects,
        bundle: &[Certificate],
    ) -> Vec<Result<()>> {
        let (mut owner, mut outcomes) = (None, Vec::new());
        for mut object in group {
            let name = describe(&object);
            let stored = seen.callers.get(&name);
            if object.get("webhooks").is_some() {
                owner = stored;
                ca_bundles::set_in_webhooks(&mut object, bundle);
            } else if let Some(CaBundleObject { kind, id, .. }) = owner {
                let reference =
                    json!({"apiVersion": kind.api_version, "kind": kind.kind, "name": id.name, "uid": id.uid});
                object["metadata"]["ownerReferences"] = json!([reference]);
            }
            let current = self.applied.get(&name).is_some_and(|Applied { sent, uid, generation }| {
                *sent == object
                    && stored.is_none_or(|stored| stored.id.uid == *uid && stored.metadata.generation <= *generation)
            });
            if owner.is_some() && !current {
                outcomes.push(self.client.apply(&object, crate::api::COMPONENT).await.map(|written| {
                    let (uid, generation) = (&written["metadata"]["uid"], written["metadata"]["generation"].as_i64());
                    self.applied.insert(name, Applied { sent: object, uid: text(uid).into(), generation });
                }));
            }
        }
        outcomes
    }
}

fn are_on(seen: &ObservedObjects, name: &str) -> bool {
    seen.callers.values().any(|stored| stored.id.name == name && stored_webhooks::are_on(&stored.webhooks))
}

/// Leaves only the probe. Even a webhook that fails open would make every request wait for its timeout.
fn turn_off(group: &mut Vec<Value>) {
    group.retain_mut(|object| {
        let hooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
        hooks.map(|hooks| hooks.retain(stored_webhooks::is_probe)).is_some()
    });
}

//! The part of an install that the leader writes: its Secrets, webhooks and admission policies, and every `caBundle`.
//! One policy serves leader election: it fences a deposed leader. It is here as a webhook configuration owns it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::rotation::Rotation;
use super::sources::{CaBundleObject, CertSource, ObservedObjects, secret_object};
use crate::api::Uid;
use crate::api::config::Config;
use crate::api::install_names::{SCHEDULER_SECRET, SERVER_SECRET, hosts};
use crate::api::json::{describe, text};
use crate::k8s::ApiClient;
use crate::manifests::policies::previous_leader_fence;
use crate::manifests::{Endpoint, Issuer, admission, ca_bundles};
use crate::pki::ca;
use crate::pki::cert_dir::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertFiles, SERVER_CERTIFICATE, SERVER_KEY};
use crate::pki::keys::Certificate;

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
}

/// What we last sent, and the UID and generation that came of it.
struct Applied {
    sent: Value,
    uid: Uid,
    generation: Option<i64>,
}

impl InstallWriter {
    /// `None` outside the cluster, where someone else writes these objects.
    pub fn new(client: kube::Client, config: &Config, source: &CertSource, gate_token: &str) -> Option<Self> {
        let CertSource::Secret { issuer, wiring } = *source else { return None };
        let namespace = config.namespace.to_string();
        let groups = admission(&Endpoint::Service { namespace: namespace.clone() }, config, wiring, gate_token);
        let client = ApiClient::retrying(client);
        Some(Self { client, namespace, issuer, groups, applied: BTreeMap::new(), failed_at: None })
    }

    /// Returns whether all went well. One object's failure does not hold up the others.
    pub async fn reconcile(&mut self, seen: &ObservedObjects, rotation: &Rotation, deposed: Option<String>) -> bool {
        if self.failed_at.is_some_and(|time| time.elapsed() < RETRY_DELAY) {
            return false;
        }
        let mut outcomes = vec![self.issue(seen, rotation).await];
        let bundle = rotation.authorities();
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
            let [placement, mut queueing] = self.groups.clone();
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
        self.failed_at.is_none()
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
                *sent == object && stored.is_none_or(|stored| stored.id.uid == *uid && stored.generation <= *generation)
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

//! What the leader writes in the cluster: its Secrets, its webhooks, and every `caBundle`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::core::ApiResource;
use serde_json::{Value, json};

use super::rotation::Rotation;
use super::sources::{CaBundleHolder, ObservedObjects, secret_object};
use crate::api::config::Config;
use crate::api::install_names::{SCHEDULER_SECRET, SERVER_SECRET, hosts};
use crate::api::json::describe;
use crate::k8s::client::ResourceClient;
use crate::k8s::dynamic_client::DynamicClient;
use crate::manifests::policies::deposed_leader;
use crate::manifests::{Endpoint, Issuer, Wiring, admission, ca_bundles};
use crate::pki::ca;
use crate::pki::cert_dir::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertFiles, SERVER_CERTIFICATE, SERVER_KEY};
use crate::pki::keys::Certificate;

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct CertWriter {
    client: DynamicClient,
    namespace: String,
    issuer: Issuer,
    /// Each group has its webhook configurations first, and then the policies that come and go with them.
    groups: [Vec<Value>; 2],
    /// By kind and name: what we last sent, and the UID and generation that came of it.
    applied: BTreeMap<String, (Value, Value, Option<i64>)>,
    failed_at: Option<Instant>,
}

impl CertWriter {
    pub fn new(client: kube::Client, config: &Config, issuer: Issuer, wiring: Wiring, gate_token: &str) -> Self {
        let namespace = config.namespace.to_string();
        let groups = admission(&Endpoint::Service { namespace: namespace.clone() }, config, wiring, gate_token);
        Self { client: DynamicClient(client), namespace, issuer, groups, applied: BTreeMap::new(), failed_at: None }
    }

    /// Returns whether all went well. One object's failure does not hold up the others.
    pub async fn reconcile(&mut self, seen: &ObservedObjects, rotation: &Rotation, deposed: Option<String>) -> bool {
        if self.failed_at.is_some_and(|time| time.elapsed() < RETRY) {
            return false;
        }
        let mut outcomes = vec![self.issue(seen, rotation).await];
        let bundle = rotation.authorities();
        if !bundle.is_empty() {
            for (name, caller) in seen.callers.iter().filter(|(_, it)| it.bundles.iter().any(|found| *found != bundle))
            {
                outcomes.push(self.patch_bundle(caller, &bundle).await.context(name.clone()));
            }
            let [placement, mut queueing] = self.groups.clone();
            queueing.extend(deposed_leader(&self.namespace, &deposed.unwrap_or_default()));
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
        let (stored, earlier) = (stored.map_or(&none, |it| &it.files), rotation.newest().map_or(&none, |it| &it.files));
        if let Some(files) = ca::renew(stored, earlier, &hosts(&self.namespace), jiff::Timestamp::now())? {
            return self.store(SERVER_SECRET, &files, seen).await;
        }
        let entries =
            [(CA_CERTIFICATE, CA_CERTIFICATE), (SERVER_CERTIFICATE, CLIENT_CERTIFICATE), (SERVER_KEY, CLIENT_KEY)];
        let client: CertFiles =
            entries.into_iter().filter_map(|(to, from)| Some((to.into(), stored.get(from)?.clone()))).collect();
        match seen.secrets.get(SCHEDULER_SECRET) {
            Some(secret) if secret.files == client => Ok(()),
            _ => self.store(SCHEDULER_SECRET, &client, seen).await,
        }
    }

    async fn store(&self, name: &str, files: &CertFiles, seen: &ObservedObjects) -> Result<()> {
        let mut secret = secret_object(name, files);
        let metadata = json!({"namespace": self.namespace, "resourceVersion": seen.secrets.get(name).and_then(|it| it.version.as_ref())});
        let kind = ApiResource::erase::<Secret>(&());
        json_patch::merge(
            &mut secret,
            &json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}),
        );
        self.client.store(&secret).await?;
        tracing::info!(secret = name, "stored new certificates");
        Ok(())
    }

    async fn patch_bundle(&self, caller: &CaBundleHolder, bundle: &[Certificate]) -> Result<()> {
        if let Some(patch) = ca_bundles::patch(&caller.kind.kind, bundle) {
            ResourceClient { client: &self.client.0, kind: &caller.kind, namespace: "" }
                .patch(&caller.id.name, false, &patch)
                .await?;
        }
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
            } else if let Some(CaBundleHolder { kind, id, .. }) = owner {
                let reference =
                    json!({"apiVersion": kind.api_version, "kind": kind.kind, "name": id.name, "uid": id.uid});
                object["metadata"]["ownerReferences"] = json!([reference]);
            }
            let current = self.applied.get(&name).is_some_and(|(sent, uid, generation)| {
                *sent == object && stored.is_none_or(|it| *uid == it.id.uid.as_str() && it.generation <= *generation)
            });
            if owner.is_some() && !current {
                outcomes.push(self.client.apply(&object, crate::api::COMPONENT).await.map(|written| {
                    let metadata = &written["metadata"];
                    self.applied.insert(name, (object, metadata["uid"].clone(), metadata["generation"].as_i64()));
                }));
            }
        }
        outcomes
    }
}

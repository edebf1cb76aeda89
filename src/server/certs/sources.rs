//! Where certificates come from, and the watches on the objects whose `caBundle` must trust them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::api::COMPONENT;
use crate::api::install_names::{APP_LABEL, GATE_SECRET, SCHEDULER_SECRET, SERVER, SERVER_SECRET};
use crate::api::meta::{ObjectId, label, without_managed_fields};
use crate::k8s::ApiClient;
use crate::k8s::informer::{WatchEvent, WatchScope, watch_as};
use crate::manifests::{Issuer, Wiring, ca_bundles};
use crate::pki::cert_dir::{CertDir, CertFiles, GATE_TOKEN, files_in, is_gate_token, new_gate_token};
use crate::pki::keys::Certificate;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub enum CertSource {
    /// Outside the cluster. Someone else applies the webhooks, and the leader keeps them current.
    Directory(CertDir),
    /// In the cluster, where the leader writes the webhooks.
    Secret { issuer: Issuer, wiring: Wiring },
}

/// An object with a `caBundle`, or a place for one.
pub(super) struct CaBundleObject {
    pub kind: ApiResource,
    pub id: ObjectId,
    pub metadata: ObjectMeta,
    /// Null for another kind.
    pub webhooks: Value,
    pub bundles: Vec<Vec<Certificate>>,
}

pub(super) struct StoredSecret {
    pub files: CertFiles,
    pub version: Option<String>,
    /// Whether berth made it, and so may replace what it holds.
    pub ours: bool,
}

/// What the watches have shown.
#[derive(Default)]
pub(super) struct ObservedObjects {
    /// By kind and name.
    pub callers: BTreeMap<String, CaBundleObject>,
    pub secrets: BTreeMap<String, StoredSecret>,
    pub unsynced: usize,
}

pub(super) type ObservedUpdate = Box<dyn FnOnce(&mut ObservedObjects) + Send>;

/// Stands for any of the watched kinds.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Secret)]
struct AnyView {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    #[serde(flatten)]
    rest: Value,
}

/// `namespace` is set for a berth in the cluster.
pub(super) fn watches(
    client: &kube::Client,
    namespace: Option<&str>,
    updates: &UnboundedSender<ObservedUpdate>,
) -> Vec<BoxFuture<'static, ()>> {
    let start = |kind: ApiResource, scope| {
        let (updates, namespace) = (updates.clone(), namespace.map(str::to_owned));
        watch_as(client.clone(), kind.clone(), scope, move |event| {
            let (kind, namespace) = (kind.clone(), namespace.clone());
            let _ = updates.send(Box::new(move |observed| observed.handle(kind, namespace.as_deref(), event)));
        })
    };
    let labelled = WatchScope { labels: Some(format!("{APP_LABEL}={SERVER}")), ..WatchScope::default() };
    let mut informers = Vec::from(ca_bundles::kinds().map(|kind| start(kind, labelled.clone())));
    if namespace.is_some() {
        for name in [SERVER_SECRET, SCHEDULER_SECRET] {
            informers.push(start(ApiResource::erase::<Secret>(&()), WatchScope::named(namespace, name)));
        }
    }
    informers
}

impl ObservedObjects {
    fn handle(&mut self, kind: ApiResource, namespace: Option<&str>, event: WatchEvent<AnyView>) {
        let is_secret = kind.kind == "Secret";
        match event {
            WatchEvent::Applied(view) => {
                let AnyView { metadata, rest } = &*view;
                let id = ObjectId::of(metadata);
                if is_secret {
                    let ours = label(metadata, MANAGED_BY) == Some(COMPONENT);
                    let version = metadata.resource_version.clone();
                    self.secrets.insert(id.name.into(), StoredSecret { files: files_in(rest), version, ours });
                } else {
                    let key = format!("{} {}", kind.kind, id.name);
                    let bundles = ca_bundles::bundles(rest, namespace);
                    let (metadata, webhooks) = (metadata.clone(), rest["webhooks"].clone());
                    self.callers.insert(key, CaBundleObject { kind, id, metadata, webhooks, bundles });
                }
            }
            WatchEvent::Deleted(id) if is_secret => drop(self.secrets.remove(id.name.as_str())),
            WatchEvent::Deleted(id) => drop(self.callers.remove(&format!("{} {}", kind.kind, id.name))),
            WatchEvent::Synced => self.unsynced -= 1,
            WatchEvent::Unreadable(_) => {}
        }
    }
}

pub(super) fn secret_object(name: &str, files: &CertFiles) -> Value {
    let data: Value = files.iter().map(|(name, text)| (name.clone(), BASE64_STANDARD.encode(text))).collect();
    json!({"metadata": {"name": name, "labels": {APP_LABEL: SERVER, MANAGED_BY: COMPONENT}}, "data": data})
}

/// The secret in the binding webhook's path. In the cluster, the first replica makes it.
pub async fn gate_token(source: &CertSource, client: &kube::Client, namespace: &str) -> Result<String> {
    if let CertSource::Directory(certs) = source {
        return Ok(certs.gate_token()?);
    }
    let client = ApiClient::new(client.clone());
    let secrets = client.of::<Secret>(namespace);
    loop {
        let failure = match secrets.get(GATE_SECRET).await {
            Ok(Some(secret)) => {
                let token = files_in(&secret).remove(GATE_TOKEN).unwrap_or_default().trim().to_owned();
                let is_usable = is_gate_token(&token);
                ensure!(is_usable, "the Secret {namespace}/{GATE_SECRET} has no usable {GATE_TOKEN}; delete it");
                return Ok(token);
            }
            Ok(None) => {
                secrets.create(secret_object(GATE_SECRET, &[(GATE_TOKEN.into(), new_gate_token()?)].into())).await.err()
            }
            Err(failure) => Some(failure),
        };
        let Some(error) = failure else { continue };
        if !error.is_outdated() {
            tracing::warn!(%error, "cannot get the Secret {namespace}/{GATE_SECRET}; retrying");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

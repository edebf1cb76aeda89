//! Where certificates come from, and the watches on those who must trust them.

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
use crate::k8s::client::{ApiError, ResourceClient};
use crate::k8s::informer::{WatchEvent, WatchScope, watch_as};
use crate::manifests::{Issuer, Wiring, ca_bundles};
use crate::pki::cert_dir::{CertDir, CertFiles, GATE_TOKEN, files_in, is_gate_token, new_gate_token};
use crate::pki::keys::Certificate;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub enum CertSource {
    /// Outside the cluster. Someone else applies the webhooks.
    Directory(CertDir),
    /// In the cluster, where the leader writes the webhooks.
    Secret { issuer: Issuer, wiring: Wiring },
}

/// An object with a `caBundle`, or a place for one.
pub(super) struct CaBundleHolder {
    pub kind: ApiResource,
    pub id: ObjectId,
    pub generation: Option<i64>,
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
    pub callers: BTreeMap<String, CaBundleHolder>,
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
    news: &UnboundedSender<ObservedUpdate>,
) -> Vec<BoxFuture<'static, ()>> {
    type Apply = fn(&mut ObservedObjects, &ApiResource, Option<&str>, ObjectId, Option<&AnyView>);
    let follow = |kind: ApiResource, scope, apply: Apply| {
        let (news, home) = (news.clone(), namespace.map(str::to_owned));
        watch_as(client.clone(), kind.clone(), scope, move |change: WatchEvent<AnyView>| {
            let (kind, home) = (kind.clone(), home.clone());
            _ = news.send(Box::new(move |seen| match change {
                WatchEvent::Applied(view) => {
                    apply(seen, &kind, home.as_deref(), ObjectId::of(&view.metadata), Some(&view))
                }
                WatchEvent::Deleted(id) => apply(seen, &kind, home.as_deref(), id, None),
                WatchEvent::Synced => seen.unsynced -= 1,
                WatchEvent::Unreadable(_) => {}
            }));
        })
    };
    let labelled = WatchScope { labels: Some(format!("{APP_LABEL}={SERVER}")), ..WatchScope::default() };
    let mut informers = Vec::from(ca_bundles::kinds().map(|kind| follow(kind, labelled.clone(), caller)));
    for name in [SERVER_SECRET, SCHEDULER_SECRET].into_iter().filter(|_| namespace.is_some()) {
        let scope = WatchScope {
            namespace: namespace.map(Into::into),
            labels: None,
            fields: Some(format!("metadata.name={name}")),
        };
        informers.push(follow(ApiResource::erase::<Secret>(&()), scope, secret));
    }
    informers
}

fn caller(
    seen: &mut ObservedObjects,
    kind: &ApiResource,
    namespace: Option<&str>,
    id: ObjectId,
    view: Option<&AnyView>,
) {
    let key = format!("{} {}", kind.kind, id.name);
    let Some(view) = view else { return drop(seen.callers.remove(&key)) };
    let bundles = ca_bundles::bundles(&view.rest, namespace);
    seen.callers.insert(key, CaBundleHolder { kind: kind.clone(), id, generation: view.metadata.generation, bundles });
}

fn secret(seen: &mut ObservedObjects, _: &ApiResource, _: Option<&str>, id: ObjectId, view: Option<&AnyView>) {
    let Some(AnyView { metadata, rest }) = view else { return drop(seen.secrets.remove(id.name.as_str())) };
    let ours = label(metadata, MANAGED_BY) == Some(COMPONENT);
    seen.secrets.insert(
        id.name.into(),
        StoredSecret { files: files_in(rest), version: metadata.resource_version.clone(), ours },
    );
}

pub(super) fn secret_object(name: &str, files: &CertFiles) -> Value {
    let data: Value = files.iter().map(|(name, text)| (name.clone(), BASE64_STANDARD.encode(text))).collect();
    json!({"metadata": {"name": name, "labels": {APP_LABEL: SERVER, MANAGED_BY: COMPONENT}}, "data": data})
}

/// The secret in the gate's path. In the cluster, the first replica makes it.
pub async fn gate_token(source: &CertSource, client: &kube::Client, namespace: &str) -> Result<String> {
    if let CertSource::Directory(certs) = source {
        return Ok(certs.gate_token()?);
    }
    let secrets = ResourceClient { client, kind: &ApiResource::erase::<Secret>(&()), namespace };
    loop {
        let failure = match secrets.read(GATE_SECRET).await {
            Ok(Some(secret)) => {
                let token = files_in(&secret).remove(GATE_TOKEN).unwrap_or_default().trim().to_owned();
                ensure!(
                    is_gate_token(&token),
                    "the Secret {namespace}/{GATE_SECRET} has no usable {GATE_TOKEN}; delete it"
                );
                return Ok(token);
            }
            Ok(None) => {
                secrets.create(secret_object(GATE_SECRET, &[(GATE_TOKEN.into(), new_gate_token()?)].into())).await.err()
            }
            Err(failure) => Some(failure),
        };
        if let Some(error) = failure {
            if !matches!(error, ApiError::Outdated(_)) {
                tracing::warn!(%error, "cannot get the Secret {namespace}/{GATE_SECRET}; retrying");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

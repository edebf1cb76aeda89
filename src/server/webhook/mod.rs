//! Defaulting, validation and conversion, at Kueue's paths.

mod conversion;
mod jobs;
mod queues;
mod topology_levels;
mod warnings;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use kube::Resource;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admission_review::{AdmissionRequest, AdmissionResponse};
use crate::api::config::Config;
use crate::api::validate::Problems;
use crate::controller::Manager;
use crate::controller::job::job_kinds::{self, CurrentIntegrations};
use crate::controller::object_cache::ObjectCache;
use crate::k8s::client::{ApiError, ResourceClient};
use crate::manifests::job_webhooks::{JOB_KIND_PATH, MUTATE_PATH, VALIDATE_PATH};

struct WebhookContext {
    client: kube::Client,
    config: Arc<Config>,
    /// Always a little behind: what it lacks is looked up before it counts.
    objects: ObjectCache,
    integrations: tokio::sync::watch::Receiver<CurrentIntegrations>,
}

type WebhookState = axum::extract::State<Arc<WebhookContext>>;

/// Served even without `berth.queueing`: while that is being turned on, old and new replicas share a Service.
pub fn conversion_routes() -> Router {
    Router::new().route("/convert", post(conversion::convert))
}

/// The routes answer from the first moment, before any watch has synced.
pub fn routes(manager: &mut Manager) -> Router {
    let (objects, known) = (ObjectCache::with_queues(manager), job_kinds::subscribe(manager));
    let context =
        WebhookContext { client: manager.client.clone(), config: manager.config.clone(), objects, integrations: known };
    Router::new()
        .route("/mutate-batch-v1-job", post(jobs::mutate_batch_job))
        .route("/validate-batch-v1-job", post(jobs::validate))
        .route(MUTATE_PATH, post(jobs::mutate))
        .route(VALIDATE_PATH, post(jobs::validate))
        .route(JOB_KIND_PATH, post(jobs::job_kind))
        .route("/mutate-kueue-x-k8s-io-v1beta2-clusterqueue", post(queues::add_finalizer))
        .route("/mutate-kueue-x-k8s-io-v1beta2-resourceflavor", post(queues::add_finalizer))
        .route("/validate-kueue-x-k8s-io-v1beta2-admissioncheck", post(queues::admission_check))
        .route("/validate-kueue-x-k8s-io-v1beta2-clusterqueue", post(queues::cluster_queue))
        .route("/validate-kueue-x-k8s-io-v1beta2-cohort", post(queues::cohort))
        .route("/validate-kueue-x-k8s-io-v1beta2-localqueue", post(queues::local_queue))
        .route("/validate-kueue-x-k8s-io-v1beta2-resourceflavor", post(queues::resource_flavor))
        .route("/validate-kueue-x-k8s-io-v1beta2-topology", post(queues::topology))
        .route("/validate-kueue-x-k8s-io-v1beta2-workload", post(queues::workload))
        .with_state(Arc::new(context))
}

impl WebhookContext {
    async fn look_up<T>(&self, namespace: &str, name: &str) -> Result<Option<T>, ApiError>
    where
        T: Resource<DynamicType = ()> + DeserializeOwned,
    {
        ResourceClient { client: &self.client, kind: &ApiResource::erase::<T>(&()), namespace }.read(name).await
    }
}

/// The new object, and the old one if there is one that can be read: a broken object must stay open to repair.
fn objects<T: DeserializeOwned>(request: &AdmissionRequest) -> Result<(T, Option<T>), AdmissionResponse> {
    let new = request.object().map_err(|error| request.deny(error))?;
    Ok((new, request.old_object().ok().flatten()))
}

fn refuse_any(request: &AdmissionRequest, problems: &Problems) -> Result<(), AdmissionResponse> {
    if problems.is_empty() { Ok(()) } else { Err(request.deny(problems.to_string())) }
}

fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
}

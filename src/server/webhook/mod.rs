//! The mutating, validating and conversion webhooks, at the paths of Kueue's `pkg/webhooks` and job integrations.

mod conversion;
mod jobs;
mod managed_fields;
mod policy;
mod queues;
mod reservations;
mod submitter;
mod topology_levels;
mod warnings;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use kube::Resource;
use serde::de::DeserializeOwned;

use super::admission_review::{AdmissionRequest, AdmissionResponse};
use crate::api::config::Config;
use crate::api::validate::Problems;
use crate::controller::Manager;
use crate::controller::job::job_kinds::{self, CurrentIntegrations};
use crate::controller::object_cache::ObjectCache;
use crate::controller::waiting_jobs::WaitingJobs;
use crate::k8s::informer::SyncState;
use crate::k8s::{ApiClient, ApiError};
use crate::manifests::job_webhooks::{JOB_KIND_PATH, MUTATE_PATH, QUEUE_POLICY_PATH, VALIDATE_PATH};
use crate::manifests::kueue_webhooks::{MANAGED_FIELDS_PATH, RESERVATION_PATH};
use crate::manifests::submitter_webhooks::SUBMITTER_PATH;

struct WebhookContext {
    client: ApiClient,
    config: Arc<Config>,
    /// The cache is always a little behind, so an object that it lacks is looked up before it counts as missing.
    objects: ObjectCache,
    informers: SyncState,
    waiting: WaitingJobs,
    integrations: tokio::sync::watch::Receiver<CurrentIntegrations>,
}

impl WebhookContext {
    async fn look_up<T>(&self, namespace: &str, name: &str) -> Result<Option<T>, ApiError>
    where
        T: Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.client.of::<T>(namespace).get(name).await
    }
}

type WebhookState = axum::extract::State<Arc<WebhookContext>>;
/// `Err` is a denial, so that `?` can return one.
type WebhookResult = Result<AdmissionResponse, AdmissionResponse>;

/// Served even without `berth.queueing`: while that is being turned on, old and new replicas share a Service.
pub fn conversion_routes() -> Router {
    Router::new().route("/convert", post(conversion::convert))
}

/// The routes answer from the first moment, before any informer has synced.
pub fn routes(manager: &mut Manager, waiting: WaitingJobs) -> Router {
    let context = WebhookContext {
        client: ApiClient::new(manager.client.clone()),
        config: manager.config.clone(),
        objects: ObjectCache::with_queues(manager),
        informers: manager.informers.sync_state(),
        waiting,
        integrations: job_kinds::subscribe(manager),
    };
    Router::new()
        .route("/mutate-batch-v1-job", post(jobs::mutate_batch_job))
        .route("/validate-batch-v1-job", post(jobs::validate))
        .route(MUTATE_PATH, post(jobs::mutate))
        .route(VALIDATE_PATH, post(jobs::validate))
        .route(SUBMITTER_PATH, post(submitter::mutate))
        .route(QUEUE_POLICY_PATH, post(policy::queue_policy))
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
        .route(MANAGED_FIELDS_PATH, post(managed_fields::clear))
        .route(RESERVATION_PATH, post(reservations::reservation))
        .with_state(Arc::new(context))
}

/// The new object, and the old one if there is one that can be read: a broken object must stay open to repair.
fn objects<T: DeserializeOwned>(request: &AdmissionRequest) -> Result<(T, Option<T>), AdmissionResponse> {
    let new = request.object().map_err(|error| request.deny(error))?;
    Ok((new, request.old_object().ok().flatten()))
}

fn deny_problems(request: &AdmissionRequest, problems: &Problems) -> Result<(), AdmissionResponse> {
    if problems.is_empty() { Ok(()) } else { Err(request.deny(problems.to_string())) }
}

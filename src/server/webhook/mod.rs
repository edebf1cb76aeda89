//! Defaulting, validation and conversion, at Kueue's paths.

mod advice;
mod conversion;
mod jobs;
mod levels;
mod queues;

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use kube::Resource;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::review::{Answer, ReviewRequest};
use crate::api::config::Config;
use crate::api::validate::Problems;
use crate::controller::Startup;
use crate::controller::catalog::Catalog;
use crate::controller::jobs::job_kinds::{self, Known};
use crate::controller::requests::{Failure, Objects};
use crate::install::job_webhooks::{JOB_KIND_PATH, MUTATE_PATH, VALIDATE_PATH};

struct Context {
    client: kube::Client,
    config: Arc<Config>,
    /// Always a little behind: what it lacks is looked up before it counts.
    catalog: Catalog,
    known: tokio::sync::watch::Receiver<Known>,
}

type Shared = axum::extract::State<Arc<Context>>;

/// Served even without `berth.queueing`: while that is being turned on, old and new replicas share a Service.
pub fn conversion_routes() -> Router {
    Router::new().route("/convert", post(conversion::convert))
}

/// The routes answer from the first moment, before any watch has synced.
pub fn routes(startup: &mut Startup) -> Router {
    let (catalog, known) = (Catalog::with_queues(startup), job_kinds::subscribe(startup));
    let context = Context { client: startup.client.clone(), config: startup.config.clone(), catalog, known };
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

impl Context {
    async fn look_up<T>(&self, namespace: &str, name: &str) -> Result<Option<T>, Failure>
    where
        T: Resource<DynamicType = ()> + DeserializeOwned,
    {
        Objects { client: &self.client, kind: &ApiResource::erase::<T>(&()), namespace }.read(name).await
    }
}

/// The new object, and the old one if there is one that can be read: a broken object must stay open to repair.
fn objects<T: DeserializeOwned>(request: &ReviewRequest) -> Result<(T, Option<T>), Answer> {
    let new = request.object().map_err(|error| request.deny(error))?;
    Ok((new, request.old_object().ok().flatten()))
}

fn refuse_any(request: &ReviewRequest, problems: &Problems) -> Result<(), Answer> {
    if problems.is_empty() { Ok(()) } else { Err(request.deny(problems.to_string())) }
}

fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
}

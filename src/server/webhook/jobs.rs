//! The webhooks for jobs of every kind, pods among them, and for JobKinds.

use std::sync::Arc;

use axum::Extension;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{WebhookContext, WebhookResult, WebhookState, deny_problems, objects, policy, submitter, warnings};
use crate::api::job;
use crate::api::job_kind::JobKind;
use crate::api::json::text;
use crate::api::kueue::{
    DEFAULT_LOCAL_QUEUE, DEFAULT_PRIORITY_CLASS, Framework, LocalQueue, PriorityClassKind, WorkloadPriorityClass,
    annotation, framework, label,
};
use crate::api::meta::{self, kind_key_of};
use crate::api::pod::MIRROR_ANNOTATION;
use crate::controller::job::{owner_lookup, referenced_object};
use crate::controller::object_cache::NamespaceView;
use crate::jobs::field_path::FieldPath;
use crate::jobs::pod::{PodMembership, membership_of};
use crate::jobs::reconcile::Definitions;
use crate::jobs::validation::{unavailable, validate_create, validate_update};
use crate::jobs::{self, Integration, IntegrationType, metadata_of};
use crate::k8s::ApiError;
use crate::server::admission_review::{AdmissionRequest, AdmissionResponse};
use crate::server::body::memory_budget::Charge;

pub(super) fn deny_unsure(request: &AdmissionRequest, error: &ApiError) -> AdmissionResponse {
    request.deny(format!("berth cannot tell whether to queue this: {error}"))
}

/// The integration for the object's kind, or why there is none.
pub(super) async fn integration_of(
    context: &WebhookContext,
    request: &AdmissionRequest,
    object: &Value,
) -> Result<Result<Arc<Integration>, String>, ApiError> {
    let api_version = text(&object["apiVersion"]);
    let key = kind_key_of(api_version, text(&object["kind"]));
    if let Some(known) = Framework::with_key(&key) {
        return Ok(Ok(Integration::built_in(known)));
    }
    if let Some(integration) = context.integrations.borrow().integrations.get(&key) {
        return Ok(Ok(integration.clone()));
    }
    // A JobKind and its first job are often applied together.
    let name = format!("{}.{}", request.resource.resource, api_version.split('/').next().unwrap_or_default());
    let job_kind = context.look_up::<JobKind>("", &name).await?;
    let found = job_kind.and_then(|job_kind| Integration::from_job_kind(&job_kind, &context.config).ok());
    Ok(found.filter(|found| found.key == key).map(Arc::new).ok_or_else(|| format!("there is no valid JobKind {name}")))
}

/// Why objects of this kind are not queued in this namespace, if they are not.
async fn exemption(context: &WebhookContext, kind: &Integration, namespace: &str) -> Result<Option<String>, ApiError> {
    if let Some(known) = kind.framework.filter(|known| !context.config.integrations.enables(known.name)) {
        return Ok(Some(format!("integrations.frameworks does not list {}", known.name)));
    }
    let mut managed = jobs::manages_namespace(&context.config, namespace, None);
    if managed.is_none() {
        let labels = context.look_up::<NamespaceView>("", namespace).await?.map(|view| view.labels());
        managed = jobs::manages_namespace(&context.config, namespace, labels.as_ref());
    }
    Ok((managed != Some(true)).then(|| "managedJobsNamespaceSelector leaves this namespace out".into()))
}

/// Never from the cache: a queue and its jobs are often applied together.
pub(super) async fn has_default_queue(context: &WebhookContext, namespace: &str) -> Result<bool, ApiError> {
    Ok(context.look_up::<LocalQueue>(namespace, DEFAULT_LOCAL_QUEUE).await?.is_some())
}

/// From the cache once that has synced, as a read would add a request to every job.
async fn has_default_class(context: &WebhookContext) -> Result<bool, ApiError> {
    if context.informers.is_synced() {
        let objects = context.objects.read();
        return Ok(objects.priority(PriorityClassKind::WorkloadPriorityClass, DEFAULT_PRIORITY_CLASS).is_some());
    }
    Ok(context.look_up::<WorkloadPriorityClass>("", DEFAULT_PRIORITY_CLASS).await?.is_some())
}

async fn set_defaults(
    context: &WebhookContext,
    integration: &Integration,
    object: &mut Value,
    namespace: &str,
    old: Option<&Value>,
) -> Result<(), ApiError> {
    let may_join = old.is_none_or(is_labelled);
    let metadata = metadata_of(object);
    let is_pod = matches!(integration.integration_type, IntegrationType::Pod);
    let parent = meta::controller(&metadata);
    let integrations = context.integrations.borrow().integrations.clone();
    let exemption = exemption(context, integration, namespace).await?;
    let has_annotation = |key| is_pod && meta::annotation(&metadata, key).is_some();
    if has_annotation(MIRROR_ANNOTATION) {
        return Ok(());
    }
    if has_annotation(annotation::POD_SUSPENDING_PARENT) && parent.is_some() {
        if exemption.is_none() {
            integration.suspend(object);
        }
        return Ok(());
    }
    let joins = may_join && job::queue_name(&metadata).is_none() && has_default_queue(context, namespace).await?;
    if !joins && !jobs::is_queued(&metadata, &context.config) {
        return Ok(());
    }
    let ancestor = owner_lookup::find_ancestor(&context.client, &context.config, &integrations, namespace, parent);
    let is_child = exemption.is_none() && ancestor.await?.is_some();
    let follows_parent =
        is_child || parent.is_some_and(|parent| integrations.may_have_workload(parent, &context.config));
    match exemption.as_deref().or(follows_parent.then_some("its parent decides about its queue")) {
        Some(why) if joins => FieldPath::of(&["metadata", "annotations", annotation::UNQUEUED]).set(object, why),
        None if joins => FieldPath::of(&["metadata", "labels", label::QUEUE_NAME]).set(object, DEFAULT_LOCAL_QUEUE),
        _ => {}
    }
    if exemption.is_none() && !is_child && jobs::is_queued(&metadata_of(object), &context.config) {
        // An update keeps the default that it had. A new label would restart the pods of a Deployment.
        let had_default = old.map(|old| job::priority_class(&metadata_of(old)) == Some(DEFAULT_PRIORITY_CLASS));
        if !follows_parent
            && jobs::takes_default_class(&metadata, &context.config)
            && (had_default == Some(true) || (had_default.is_none() && has_default_class(context).await?))
        {
            FieldPath::of(&["metadata", "labels", label::PRIORITY_CLASS]).set(object, DEFAULT_PRIORITY_CLASS);
        }
        integration.suspend(object);
    } else if is_pod {
        // A copy of a queued pod's manifest has this label.
        FieldPath::of(&["metadata", "labels", label::MANAGED]).remove(object);
    }
    Ok(())
}

pub(super) async fn mutate_batch_job(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    objects::<job::JobView>(&request)?;
    mutate_as(&context, &request, &Integration::built_in(&framework::JOB)).await
}

pub(super) async fn mutate(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (object, _) = objects::<Value>(&request)?;
    match integration_of(&context, &request, &object).await {
        Ok(Ok(integration)) => mutate_as(&context, &request, &integration).await,
        Err(error) if is_labelled(&object) => Err(deny_unsure(&request, &error)),
        Ok(Err(_)) | Err(_) => Ok(request.allow()),
    }
}

async fn mutate_as(context: &WebhookContext, request: &AdmissionRequest, integration: &Integration) -> WebhookResult {
    let (before, old) = objects::<Value>(request)?;
    // Only a kind that is never suspended has to be marked again, as an update may replace its templates.
    if old.is_some() && !matches!(integration.integration_type, IntegrationType::Serving(_)) {
        return Ok(request.allow());
    }
    let mut after = before.clone();
    match set_defaults(context, integration, &mut after, &request.namespace, old.as_ref()).await {
        Ok(()) => {
            if old.is_none() {
                submitter::record(context, request, &mut after).await?;
            }
            Ok(request.allow().with_patch(json_patch::diff(&before, &after).0))
        }
        // Like an outage, this must not stop what no queue manages. The policy covers default queues.
        Err(error) if !jobs::is_queued(&metadata_of(&before), &context.config) => {
            tracing::warn!(namespace = %request.namespace, failure = %error, "could not look for a default LocalQueue");
            Ok(request.allow())
        }
        Err(error) => Err(deny_unsure(request, &error)),
    }
}

pub(super) async fn validate(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (object, old) = objects::<Value>(&request)?;
    if object["apiVersion"] == "batch/v1" && object["kind"] == "CronJob" {
        return Ok(request.allow().with_warnings(job::stray_cron_job_queue(&object).map(|(_, warning)| warning)));
    }
    let namespace = &request.namespace;
    let metadata = metadata_of(&object);
    let either = |test: &dyn Fn(&Value) -> bool| test(&object) || old.as_ref().is_some_and(test);
    let is_gated = either(&|pod| pod["kind"] == "Pod" && pod["metadata"]["labels"][label::MANAGED].is_string());
    if !is_gated && !either(&is_labelled) && !context.config.manage_jobs_without_queue_name {
        return Ok(request.allow());
    }
    let deny_unsure = |error| deny_unsure(&request, &error);
    // A controller copies its labels to what it makes. Only the topmost object speaks for its user.
    let warns = is_labelled(&object) && !old.as_ref().is_some_and(is_labelled) && meta::controller(&metadata).is_none();
    let unqueued = |why: &str| Ok(request.allow().with_warnings(warns.then(|| no_effect(why))));
    let integration = match integration_of(&context, &request, &object).await.map_err(deny_unsure)? {
        Ok(integration) => integration,
        Err(why) => return unqueued(&why),
    };
    if let Some(why) = exemption(&context, &integration, namespace).await.map_err(deny_unsure)? {
        return unqueued(&why);
    }
    if matches!(integration.integration_type, IntegrationType::Pod) && !is_gated {
        return unqueued("a pod can join a queue only when it is created");
    }
    if old.is_none() {
        submitter::verify(&context, &request, &object).await?;
    }
    // An integration is for one version. The controller checks the job once it is stored.
    if object["apiVersion"] != integration.resource.api_version {
        return Ok(request.allow());
    }
    let referenced = referenced_object(&context.client, &integration, &object, namespace).await.map_err(deny_unsure)?;
    let read = |object: &Value| integration.read(object, referenced.as_ref());
    let Some(old) = old else {
        deny_problems(&request, &validate_create(&integration, &object, referenced.as_ref()))?;
        deny_problems(&request, &unavailable(&object, &context.config))?;
        policy::check_job(&context, &request, (&object, None), read).await?;
        // Nobody reads the warnings about a controller's pods.
        if is_gated && (meta::controller(&metadata).is_some() || membership_of(&metadata).0 != PodMembership::Alone) {
            return Ok(request.allow());
        }
        let job = read(&object);
        return warnings::allow(&request, warnings::job(&context, namespace, &job)).await;
    };
    let leaves_queue = is_labelled(&old) && !is_labelled(&object);
    let has_default_queue = leaves_queue && has_default_queue(&context, namespace).await.map_err(deny_unsure)?;
    deny_problems(&request, &validate_update(&integration, &object, &old, referenced.as_ref(), has_default_queue))?;
    policy::check_job(&context, &request, (&object, Some(&old)), read).await?;
    Ok(request.allow())
}

/// Even with an empty value, which validation then refuses.
pub(super) fn is_labelled(object: &Value) -> bool {
    object["metadata"]["labels"][label::QUEUE_NAME].is_string()
}

fn no_effect(why: &str) -> String {
    format!("the label {} has no effect, so this runs outside any quota: {why}", label::QUEUE_NAME)
}

/// The syntax tree of a CEL expression takes far more memory than its text, and each parser has a large stack.
const COMPILED_BYTES_PER_BYTE: usize = 256;
static COMPILERS: Semaphore = Semaphore::const_new(1);

pub(super) async fn job_kind(
    context: WebhookState,
    Extension(charge): Extension<Charge>,
    request: AdmissionRequest,
) -> WebhookResult {
    let (new, old) = objects::<JobKind>(&request)?;
    if old.is_some_and(|old| old.spec == new.spec) {
        return Ok(request.allow());
    }
    let unchecked = |why: String| request.deny(format!("berth cannot check this JobKind: {why}"));
    let turn = COMPILERS.acquire().await;
    let compiled = COMPILED_BYTES_PER_BYTE.saturating_mul(serde_json::json!(new.spec).to_string().len());
    charge.add(compiled).await.map_err(|(_, why)| unchecked(why))?;
    let config = context.config.clone();
    let compile = move || {
        // The thread goes on even if the request is dropped.
        let _held = (turn, charge);
        Integration::from_job_kind(&new, &config).err()
    };
    let problems = tokio::task::spawn_blocking(compile).await.map_err(|error| unchecked(error.to_string()))?;
    deny_problems(&request, &problems.unwrap_or_default()).map(|()| request.allow())
}

//! The hooks for jobs of every kind, pods among them, and for JobKinds.

use std::sync::Arc;

use serde_json::Value;

use super::{WebhookContext, WebhookState, objects, refuse_any, warnings};
use crate::api::job;
use crate::api::job_kind::JobKind;
use crate::api::kueue::{DEFAULT_LOCAL_QUEUE, Framework, LocalQueue, annotation, framework, label};
use crate::api::meta::{self, kind_key_of};
use crate::api::pod::MIRROR_ANNOTATION;
use crate::controller::job::{owner_lookup, referenced};
use crate::controller::object_cache::NamespaceView;
use crate::jobs::field_path::FieldPath;
use crate::jobs::{self, Integration, IntegrationType, metadata_of, pod};
use crate::k8s::client::ApiError;
use crate::server::admission_review::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use crate::server::body::JsonBody;

type WebhookResult = Result<AdmissionResponse, AdmissionResponse>;

fn unsure(request: &AdmissionRequest, failure: &ApiError) -> AdmissionResponse {
    request.deny(format!("berth cannot tell whether to queue this: {failure}"))
}

impl WebhookContext {
    /// The object's kind, or why it is not one that berth queues.
    async fn kind_of(
        &self,
        request: &AdmissionRequest,
        object: &Value,
    ) -> Result<Result<Arc<Integration>, String>, ApiError> {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let key = kind_key_of(api_version, object["kind"].as_str().unwrap_or_default());
        if let Some(known) = Framework::with_key(&key) {
            return Ok(Ok(Integration::built_in(known)));
        }
        if let Some(kind) = self.integrations.borrow().integrations.get(&key) {
            return Ok(Ok(kind.clone()));
        }
        // A JobKind and its first job are often applied together.
        let name = format!("{}.{}", request.resource.resource, api_version.split('/').next().unwrap_or_default());
        let found =
            self.look_up::<JobKind>("", &name).await?.and_then(|it| Integration::from_job_kind(&it, &self.config).ok());
        Ok(found
            .filter(|kind| kind.key == key)
            .map(Arc::new)
            .ok_or_else(|| format!("there is no valid JobKind {name}")))
    }

    /// Why objects of this kind are not queued in this namespace, if they are not.
    async fn exemption(&self, kind: &Integration, namespace: &str) -> Result<Option<String>, ApiError> {
        if let Some(known) = kind.framework.filter(|known| !self.config.integrations.enables(known.name)) {
            return Ok(Some(format!("integrations.frameworks does not list {}", known.name)));
        }
        let mut managed = jobs::manages_namespace(&self.config, namespace, None);
        if managed.is_none() {
            let labels = self.look_up::<NamespaceView>("", namespace).await?.map(|view| view.labels());
            managed = jobs::manages_namespace(&self.config, namespace, labels.as_ref());
        }
        Ok((managed != Some(true)).then(|| "managedJobsNamespaceSelector leaves this namespace out".into()))
    }

    /// Never from the cache: a queue and its jobs are often applied together.
    async fn has_default_queue(&self, namespace: &str) -> Result<bool, ApiError> {
        Ok(self.look_up::<LocalQueue>(namespace, DEFAULT_LOCAL_QUEUE).await?.is_some())
    }

    async fn set_defaults(
        &self,
        kind: &Integration,
        object: &mut Value,
        namespace: &str,
        may_join: bool,
    ) -> Result<(), ApiError> {
        let (metadata, is_pod) = (metadata_of(object), matches!(kind.integration_type, IntegrationType::Pod));
        let (parent, kinds) = (meta::controller(&metadata), self.integrations.borrow().integrations.clone());
        let exemption = self.exemption(kind, namespace).await?;
        let says = |key| is_pod && meta::annotation(&metadata, key).is_some();
        if says(MIRROR_ANNOTATION) {
            return Ok(());
        }
        if says(annotation::POD_SUSPENDING_PARENT) && parent.is_some() {
            if exemption.is_none() {
                kind.suspend(object);
            }
            return Ok(());
        }
        let joins = may_join && job::queue_name(&metadata).is_none() && self.has_default_queue(namespace).await?;
        if !joins && !jobs::is_queued(&metadata, &self.config) {
            return Ok(());
        }
        let is_child = exemption.is_none()
            && owner_lookup::find(&self.client, &self.config, &kinds, namespace, parent).await?.is_some();
        let follows_parent = is_child || parent.is_some_and(|parent| kinds.may_cover(parent, &self.config));
        match exemption.as_deref().or(follows_parent.then_some("its parent decides about its queue")) {
            Some(why) if joins => FieldPath::of(&["metadata", "annotations", annotation::UNQUEUED]).set(object, why),
            None if joins => FieldPath::of(&["metadata", "labels", label::QUEUE_NAME]).set(object, DEFAULT_LOCAL_QUEUE),
            _ => {}
        }
        if exemption.is_none() && !is_child && jobs::is_queued(&metadata_of(object), &self.config) {
            kind.suspend(object);
        } else if is_pod {
            // A copy of a queued pod's manifest has it.
            FieldPath::of(&["metadata", "labels", label::MANAGED]).remove(object);
        }
        Ok(())
    }
}

pub(super) async fn mutate_batch_job(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    objects::<job::JobView>(&request)?;
    mutate_as(&context, &request, &Integration::built_in(&framework::JOB)).await
}

pub(super) async fn mutate(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let (object, _) = objects::<Value>(&request)?;
    match context.kind_of(&request, &object).await {
        Ok(Ok(kind)) => mutate_as(&context, &request, &kind).await,
        Err(failure) if is_labelled(&object) => Err(unsure(&request, &failure)),
        Ok(Err(_)) | Err(_) => Ok(request.allow()),
    }
}

async fn mutate_as(context: &WebhookContext, request: &AdmissionRequest, kind: &Integration) -> WebhookResult {
    let (before, old) = objects::<Value>(request)?;
    // Only a kind that is never suspended has to be marked again, as an update may replace its templates.
    if old.is_some() && !matches!(kind.integration_type, IntegrationType::Serving(_)) {
        return Ok(request.allow());
    }
    let mut after = before.clone();
    match context.set_defaults(kind, &mut after, &request.namespace, old.as_ref().is_none_or(is_labelled)).await {
        Ok(()) => Ok(request.allow().with_patch(json_patch::diff(&before, &after).0)),
        // Like an outage, this must not stop what no queue manages. The policy covers default queues.
        Err(failure) if !jobs::is_queued(&metadata_of(&before), &context.config) => {
            tracing::warn!(namespace = %request.namespace, %failure, "could not look for a default LocalQueue");
            Ok(request.allow())
        }
        Err(failure) => Err(unsure(request, &failure)),
    }
}

pub(super) async fn validate(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let (object, old) = objects::<Value>(&request)?;
    let (namespace, metadata) = (&request.namespace, metadata_of(&object));
    let either = |test: &dyn Fn(&Value) -> bool| test(&object) || old.as_ref().is_some_and(test);
    let is_held_pod = either(&|it| it["kind"] == "Pod" && it["metadata"]["labels"][label::MANAGED].is_string());
    if !is_held_pod && !either(&is_labelled) && !context.config.manage_jobs_without_queue_name {
        return Ok(request.allow());
    }
    let unsure = |failure| unsure(&request, &failure);
    // A controller copies its labels to what it makes. Only the topmost object speaks for its user.
    let asks = is_labelled(&object) && !old.as_ref().is_some_and(is_labelled) && meta::controller(&metadata).is_none();
    let unqueued = |why: &str| Ok(request.allow().with_warnings(asks.then(|| no_effect(why))));
    let kind = match context.kind_of(&request, &object).await.map_err(unsure)? {
        Ok(kind) => kind,
        Err(why) => return unqueued(&why),
    };
    if let Some(why) = context.exemption(&kind, namespace).await.map_err(unsure)? {
        return unqueued(&why);
    }
    if matches!(kind.integration_type, IntegrationType::Pod) && !is_held_pod {
        return unqueued("a pod can join a queue only when it is created");
    }
    // A description is of one version. The controller checks the job once it is stored.
    if object["apiVersion"] != kind.resource.api_version {
        return Ok(request.allow());
    }
    let referenced = referenced(&context.client, &kind, &object, namespace).await.map_err(unsure)?;
    let Some(old) = old else {
        refuse_any(&request, &kind.validate(&object, referenced.as_ref()))?;
        // Nobody reads the warnings about a controller's pods.
        if is_held_pod
            && (meta::controller(&metadata).is_some() || pod::membership_of(&metadata).0 != pod::PodMembership::Alone)
        {
            return Ok(request.allow());
        }
        let job = kind.read(&object, referenced.as_ref());
        return Ok(request.allow().with_warnings(warnings::in_time(warnings::job(&context, namespace, &job)).await));
    };
    let leaves_queue = is_labelled(&old) && !is_labelled(&object);
    let has_default_queue = leaves_queue && context.has_default_queue(namespace).await.map_err(unsure)?;
    refuse_any(&request, &kind.validate_update(&object, &old, referenced.as_ref(), has_default_queue))
        .map(|()| request.allow())
}

/// Even with an empty value, which validation then refuses.
fn is_labelled(object: &Value) -> bool {
    object["metadata"]["labels"][label::QUEUE_NAME].is_string()
}

fn no_effect(why: &str) -> String {
    format!("the label {} has no effect, so this runs outside any quota: {why}", label::QUEUE_NAME)
}

pub(super) async fn job_kind(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let (new, old) = objects::<JobKind>(&request)?;
    if old.is_some_and(|old| old.spec == new.spec) {
        return Ok(request.allow());
    }
    let config = context.config.clone();
    match tokio::task::spawn_blocking(move || Integration::from_job_kind(&new, &config).err()).await {
        Ok(problems) => refuse_any(&request, &problems.unwrap_or_default()).map(|()| request.allow()),
        Err(error) => Err(request.deny(format!("berth cannot check this JobKind: {error}"))),
    }
}

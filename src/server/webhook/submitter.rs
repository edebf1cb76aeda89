//! Records who submitted a job, from the authenticated request.
//!
//! The annotation is believed only on queued objects, and on the templates that Kubernetes' controllers copy it from.
//! Every write to it in those places comes through here, and any other gets a new value when it joins a queue.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use super::jobs::{deny_unsure, has_default_queue, integration_of, is_labelled};
use super::{WebhookContext, WebhookResult, WebhookState, objects, policy};
use crate::api::json::text;
use crate::api::kueue::{annotation, label};
use crate::api::meta::{self, kind_key_of};
use crate::api::validate::annotation_field;
use crate::api::{job, kueue};
use crate::controller::job::owner_lookup;
use crate::jobs::field_path::FieldPath;
use crate::jobs::reconcile::Ancestor;
use crate::jobs::{self, metadata_of, pod};
use crate::k8s::{ApiError, guess_resource, parse};
use crate::manifests::submitter_webhooks::TEMPLATE_OWNERS;
use crate::server::admission_review::{AdmissionRequest, AdmissionResponse, UserInfo};

const MAX_NAME_BYTES: usize = 253;

/// In an object or a template.
fn submitter_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][annotation::SUBMITTER].as_str()
}

fn set_submitter(object: &mut Value, user: Option<&str>) {
    let path = FieldPath::of(&["metadata", "annotations", annotation::SUBMITTER]);
    match user.filter(|user| !user.is_empty()) {
        Some(user) => path.set(object, user),
        None => drop(path.remove(object)),
    }
}

/// The requester, or the user that a delegate names.
fn acting_user<'a>(
    context: &WebhookContext,
    request: &'a AdmissionRequest,
    named: Option<&'a str>,
) -> Result<&'a str, AdmissionResponse> {
    let requester = &request.user_info.username;
    match named.filter(|_| context.config.berth.submitter_delegates.contains(requester)) {
        None => Ok(requester),
        Some(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) => Ok(name),
        Some(_) => Err(request.deny(format!(
            "{}: must be a user's name, of 1 to {MAX_NAME_BYTES} bytes and without control characters",
            annotation_field(annotation::SUBMITTER)
        ))),
    }
}

fn owns_templates(api_version: &str, kind: &str) -> bool {
    TEMPLATE_OWNERS.iter().any(|(version, name, _)| (*version, *name) == (api_version, kind))
}

/// `system:masters` may act as anyone anyway, and some control planes run their controllers so.
fn is_control_plane(user: &UserInfo) -> bool {
    user.username == "system:kube-controller-manager"
        || user.username.starts_with("system:serviceaccount:kube-system:")
        || user.groups.iter().any(|group| group == "system:masters")
}

/// Anyone can write an owner reference. Only the owner's controller may write the owner's status.
///
/// With an empty `namespace` it needs that right in all of them, which a tenant's wildcard Role does not give.
pub(super) async fn is_controller_of(
    context: &WebhookContext,
    request: &AdmissionRequest,
    owner: &OwnerReference,
    namespace: &str,
) -> Result<bool, ApiError> {
    let user = &request.user_info;
    if is_control_plane(user) {
        return Ok(true);
    }
    let known = context.integrations.borrow().integrations.get(&kind_key_of(&owner.api_version, &owner.kind)).cloned();
    let kind = known.map_or_else(|| guess_resource(&owner.api_version, &owner.kind), |known| known.resource.clone());
    for verb in ["update", "patch"] {
        let access = json!({
            "namespace": namespace, "name": owner.name, "verb": verb,
            "group": kind.group, "resource": kind.plural, "subresource": "status",
        });
        let spec = json!({"user": user.username, "groups": user.groups, "resourceAttributes": access});
        let review = context.client.of::<SubjectAccessReview>("").create(json!({"spec": spec})).await?;
        if parse::<Value>(&review)?["status"]["allowed"] == true {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether one of Kubernetes' controllers makes the object from a template, which is guarded here.
async fn is_copy_of_template(
    context: &WebhookContext,
    request: &AdmissionRequest,
    metadata: &ObjectMeta,
) -> Result<bool, ApiError> {
    match meta::controller(metadata).filter(|owner| owns_templates(&owner.api_version, &owner.kind)) {
        Some(owner) => is_controller_of(context, request, owner, "").await,
        None => Ok(false),
    }
}

/// The submitter of the queued job whose operator makes the object.
async fn inherited(
    context: &WebhookContext,
    request: &AdmissionRequest,
    metadata: &ObjectMeta,
) -> Result<Option<String>, ApiError> {
    let Some(parent) = meta::controller(metadata) else { return Ok(None) };
    let (kinds, namespace) = (context.integrations.borrow().integrations.clone(), &request.namespace);
    let ancestor = owner_lookup::find_ancestor(&context.client, &context.config, &kinds, namespace, Some(parent));
    let Some(Ancestor::Queued(key, _)) = ancestor.await? else { return Ok(None) };
    let Some(kind) = kinds.get(&key.kind) else { return Ok(None) };
    if !is_controller_of(context, request, parent, "").await? {
        return Ok(None);
    }
    let object = context.client.resource(&kind.resource, namespace).get::<Value>(&key.object.name).await?;
    Ok(object.as_ref().and_then(submitter_of).map(str::to_owned))
}

/// What a new, queued object gets. `None` for a copy of a template that is older than this record.
async fn submitter_for(
    context: &WebhookContext,
    request: &AdmissionRequest,
    object: &Value,
) -> Result<Option<String>, AdmissionResponse> {
    let (metadata, unsure) = (metadata_of(object), |error| deny_unsure(request, &error));
    if is_copy_of_template(context, request, &metadata).await.map_err(unsure)? {
        return Ok(submitter_of(object).map(str::to_owned));
    }
    match inherited(context, request, &metadata).await.map_err(unsure)? {
        Some(user) => Ok(Some(user)),
        None => acting_user(context, request, submitter_of(object)).map(|user| Some(user.to_owned())),
    }
}

fn is_queued(context: &WebhookContext, object: &Value) -> bool {
    let metadata = metadata_of(object);
    match text(&object["kind"]) {
        "Pod" if object["apiVersion"] == "v1" => pod::is_managed(&metadata),
        _ => is_workload(object) || jobs::is_queued(&metadata, &context.config),
    }
}

fn is_workload(object: &Value) -> bool {
    object["kind"] == "Workload" && text(&object["apiVersion"]).starts_with(kueue::GROUP)
}

/// For an object that is being created. A copy of somebody's manifest gets the name of whoever applies it.
pub(super) async fn record(
    context: &WebhookContext,
    request: &AdmissionRequest,
    object: &mut Value,
) -> Result<(), AdmissionResponse> {
    if is_queued(context, object) {
        let user = submitter_for(context, request, object).await?;
        set_submitter(object, user.as_deref());
    }
    Ok(())
}

/// For a new, queued object that [`record`] may not have seen, as when another webhook has labelled it.
pub(super) async fn verify(
    context: &WebhookContext,
    request: &AdmissionRequest,
    object: &Value,
) -> Result<(), AdmissionResponse> {
    let Some(named) = submitter_of(object).filter(|named| request.user_info.username != *named) else { return Ok(()) };
    if submitter_for(context, request, object).await?.as_deref() == Some(named) {
        return Ok(());
    }
    Err(request.deny(format!("{}: berth sets this; remove it", annotation_field(annotation::SUBMITTER))))
}

/// For Workloads, for templates, and for updates that touch the annotation or add the queue's label.
pub(super) async fn mutate(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (before, old) = objects::<Value>(&request)?;
    let mut after = before.clone();
    let mut warning = None;
    match &old {
        None if is_workload(&after) => record(&context, &request, &mut after).await?,
        // Even under `manageJobsWithoutQueueName`, as a custom kind without the label is not guarded in an outage.
        Some(old) if !is_labelled(old) && is_labelled(&before) && before["kind"] != "Pod" && !is_workload(&before) => {
            let kind =
                integration_of(&context, &request, &before).await.map_err(|error| deny_unsure(&request, &error))?;
            if kind.is_ok() {
                set_submitter(&mut after, Some(acting_user(&context, &request, submitter_of(&before))?));
            }
        }
        Some(old) if is_queued(&context, old) && submitter_of(old) != submitter_of(&before) => {
            // Not refused, since a manifest that is applied again knows nothing of the annotation.
            set_submitter(&mut after, submitter_of(old));
            let text = || format!("the annotation {} cannot be changed, and stays as it was", annotation::SUBMITTER);
            warning = submitter_of(&before).map(|_| text());
        }
        _ => {}
    }
    if owns_templates(text(&before["apiVersion"]), text(&before["kind"])) {
        record_in_templates(&context, &request, &mut after, old.as_ref()).await?;
    }
    Ok(request.allow().with_patch(json_patch::diff(&before, &after).0).with_warnings(warning))
}

/// The outermost first.
fn template_paths(object: &Value) -> Vec<FieldPath> {
    match text(&object["kind"]) {
        "CronJob" => {
            vec![FieldPath::of(&["spec", "jobTemplate"]), FieldPath::of(&["spec", "jobTemplate", "spec", "template"])]
        }
        _ => vec![FieldPath::of(&["spec", "template"])],
    }
}

/// What the object's jobs are made from, apart from their submitter.
fn content(object: &Value, paths: &[FieldPath]) -> Option<Value> {
    let mut object = object.clone();
    for path in paths {
        let removal = json!({"metadata": {"annotations": {annotation::SUBMITTER: null}}});
        jobs::field_path::merge(path.make(&mut object), &removal);
    }
    paths.first()?.remove(&mut object)
}

/// A template's submitter is whoever last changed it, so that nobody can run work of their own under another's name.
async fn record_in_templates(
    context: &WebhookContext,
    request: &AdmissionRequest,
    object: &mut Value,
    old: Option<&Value>,
) -> Result<(), AdmissionResponse> {
    let (paths, metadata, kind) = (template_paths(object), metadata_of(object), text(&object["kind"]).to_owned());
    let in_template = |object: &Value, path: &FieldPath| path.get(object).and_then(submitter_of).map(str::to_owned);
    // A Job's template may change only in where its pods go.
    if let Some(old) = old.filter(|old| kind == "Job" || content(old, &paths) == content(object, &paths)) {
        for path in paths.iter().filter(|path| path.get(old).is_some()) {
            set_submitter(path.make(object), in_template(old, path).as_deref());
        }
        return Ok(());
    }
    let unsure = |error| deny_unsure(request, &error);
    // A ReplicaSet must keep the very template of its Deployment, which would otherwise make one after another.
    if old.is_none() && is_copy_of_template(context, request, &metadata).await.map_err(unsure)? {
        return Ok(());
    }
    let named = paths.iter().find_map(|path| in_template(object, path));
    let user = acting_user(context, request, named.as_deref().or(job::submitter(&metadata)))?;
    for (index, path) in paths.iter().enumerate() {
        let Some(template) = path.get(object) else { continue };
        let is_job = kind == "CronJob" && index == 0;
        let marks = &template["metadata"];
        let is_marked = marks["labels"][label::QUEUE_NAME].is_string()
            || marks["annotations"][annotation::POD_SUSPENDING_PARENT] == "deployment";
        // The pods of a queued Job run on its quota, whatever their labels say.
        let makes_jobs = is_marked && !(kind == "Job" && jobs::is_queued(&metadata, &context.config));
        let is_due = makes_jobs
            || submitter_of(template).is_some()
            || (is_job && context.config.manage_jobs_without_queue_name)
            // Like an outage, a failure here must not stop a CronJob that names no queue.
            || (is_job && has_default_queue(context, &request.namespace).await.unwrap_or(false));
        if is_job || kind == "Deployment" {
            policy::check_template(context, request, template, old.and_then(|old| path.get(old))).await?;
        }
        if is_due {
            set_submitter(path.make(object), Some(user));
        }
    }
    Ok(())
}

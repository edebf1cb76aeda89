//! The hooks for batch Jobs, and for the kinds that berth does not queue.

use std::collections::BTreeMap;

use json_patch::PatchOperation;
use serde_json::json;

use super::{Context, Shared, add, advice, objects, refuse_any};
use crate::api::config::BATCH_JOB_FRAMEWORK;
use crate::api::job::{self, JobView};
use crate::api::kueue::{DEFAULT_LOCAL_QUEUE, LocalQueue, UNQUEUED_KINDS, annotation, label};
use crate::api::{meta, validate};
use crate::controller::catalog::NamespaceView;
use crate::controller::jobs::ancestry;
use crate::controller::requests::Failure;
use crate::kinds;
use crate::server::body::JsonBody;
use crate::server::review::{Answer, Review, ReviewRequest};

type Verdict = Result<Answer, Answer>;

fn unsure(request: &ReviewRequest, failure: &Failure) -> Answer {
    request.deny(format!("berth cannot tell whether to queue this: {failure}"))
}

impl Context {
    /// Why objects of this framework are not queued in this namespace, if they are not.
    async fn exemption(&self, framework: &str, namespace: &str) -> Result<Option<String>, Failure> {
        if !self.config.integrations.enables(framework) {
            return Ok(Some(format!("integrations.frameworks does not list {framework}")));
        }
        let mut managed = kinds::manages_namespace(&self.config, namespace, None);
        if managed.is_none() {
            let labels = self.look_up::<NamespaceView>("", namespace).await?.map(|view| view.labels());
            managed = kinds::manages_namespace(&self.config, namespace, labels.as_ref());
        }
        Ok((managed != Some(true)).then(|| "managedJobsNamespaceSelector leaves this namespace out".into()))
    }

    /// Never from the cache: a queue and its jobs are often applied together.
    async fn has_default_queue(&self, namespace: &str) -> Result<bool, Failure> {
        Ok(self.look_up::<LocalQueue>(namespace, DEFAULT_LOCAL_QUEUE).await?.is_some())
    }

    async fn defaults(&self, job: &JobView, namespace: &str) -> Result<Vec<PatchOperation>, Failure> {
        let (metadata, mut patch) = (&job.metadata, Vec::new());
        let parent = meta::controller(metadata).filter(|parent| ancestry::may_be_queued(parent, &self.config));
        let exemption = self.exemption(BATCH_JOB_FRAMEWORK, namespace).await?;
        let mut queued = kinds::is_queued(metadata, &self.config);
        if job::queue_name(metadata).is_none() && self.has_default_queue(namespace).await? {
            match exemption.as_deref().or(parent.map(|_| "its parent decides about its queue")) {
                Some(why) => patch.push(set("annotations", &metadata.annotations, annotation::UNQUEUED, why)),
                None => {
                    patch.push(set("labels", &metadata.labels, label::QUEUE_NAME, DEFAULT_LOCAL_QUEUE));
                    queued = true;
                }
            }
        }
        if queued
            && exemption.is_none()
            && !job.spec.suspend
            && ancestry::queued_ancestor(&self.client, &self.config, namespace, parent).await?.is_none()
        {
            patch.push(add(&["spec", "suspend"], true.into()));
        }
        Ok(patch)
    }
}

fn set(field: &str, present: &Option<BTreeMap<String, String>>, key: &str, value: &str) -> PatchOperation {
    match present {
        Some(_) => add(&["metadata", field, key], value.into()),
        None => add(&["metadata", field], json!({key: value})),
    }
}

pub(super) async fn mutate(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let (job, _) = objects::<JobView>(&request)?;
    match context.defaults(&job, &request.namespace).await {
        Ok(patch) => Ok(request.allow().with_patch(patch)),
        // Like an outage, this must not stop Jobs that no queue manages. The policy covers default queues.
        Err(failure) if !kinds::is_queued(&job.metadata, &context.config) => {
            tracing::warn!(namespace = %request.namespace, %failure, "could not look for a default LocalQueue");
            Ok(request.allow())
        }
        Err(failure) => Err(unsure(&request, &failure)),
    }
}

pub(super) async fn validate(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let (job, old) = objects::<JobView>(&request)?;
    if ![Some(&job), old.as_ref()]
        .iter()
        .flatten()
        .any(|job| is_labelled(job) || context.config.manage_jobs_without_queue_name)
    {
        return Ok(request.allow());
    }
    let unsure = |failure| unsure(&request, &failure);
    if let Some(why) = context.exemption(BATCH_JOB_FRAMEWORK, &request.namespace).await.map_err(unsure)? {
        return Ok(request.allow().with_warnings((old.is_none() && is_labelled(&job)).then(|| no_effect(&why))));
    }
    let Some(old) = old else {
        refuse_any(&request, &validate::job(&job))?;
        return Ok(request
            .allow()
            .with_warnings(advice::in_time(advice::job(&context, &request.namespace, &job)).await));
    };
    let leaves_queue = is_labelled(&old) && !is_labelled(&job);
    let has_default_queue = leaves_queue && context.has_default_queue(&request.namespace).await.map_err(unsure)?;
    refuse_any(&request, &validate::job_update(&job, &old, has_default_queue)).map(|()| request.allow())
}

/// Even with an empty value, which validation then refuses.
fn is_labelled(job: &JobView) -> bool {
    meta::label(&job.metadata, label::QUEUE_NAME).is_some()
}

fn no_effect(why: &str) -> String {
    format!("the label {} has no effect, so this runs outside any quota: {why}", label::QUEUE_NAME)
}

/// Where the configuration promises to queue a kind, letting it run unqueued would break that promise in silence.
pub(super) async fn unqueued_kind(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let Some(kind) = UNQUEUED_KINDS.iter().find(|kind| request.resource.resource == kind.plural) else {
        return Ok(request.allow());
    };
    let why = format!("berth does not queue {}", kind.plural);
    match context.exemption(kind.framework, &request.namespace).await.map_err(|failure| unsure(&request, &failure))? {
        Some(_) => Ok(request.allow().with_warnings([no_effect(&why)])),
        None => Err(request
            .deny(format!("metadata.labels[{}]: {why}; use a batch Job, or remove the label", label::QUEUE_NAME))),
    }
}

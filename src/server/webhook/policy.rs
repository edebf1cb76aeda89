//! Validates QueuePolicies, and refuses the jobs that they do not allow.
//!
//! This goes by the cache. A job that comes in the same instant as its policy gets through, and then waits in its
//! queue with the same message.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::jobs::deny_unsure;
use super::{WebhookContext, WebhookResult, WebhookState, deny_problems, objects, submitter, warnings};
use crate::api::json::text;
use crate::api::kueue::{DEFAULT_PRIORITY_CLASS, LocalQueue, PodTemplate, PriorityClassKind, Workload};
use crate::api::pod::PodSpecView;
use crate::api::queue_policy::QueuePolicy;
use crate::api::{job, validate};
use crate::controller::job::owner_lookup;
use crate::controller::waiting_jobs::{NewJob, job_key};
use crate::jobs::reconcile::Definitions;
use crate::jobs::{GenericJob, metadata_of};
use crate::k8s::ApiError;
use crate::model::queue_policy::QueuePolicyInfo;
use crate::model::reason::{PolicyObstacle, QueueReason};
use crate::model::{Name, NamespacedName, ObjectId};
use crate::server::admission_review::{AdmissionRequest, AdmissionResponse};

/// What a job of any kind, or a template for jobs, asks of its queue.
struct Submission {
    local_queue: Name,
    seconds: Option<i32>,
    grace_seconds: Option<i64>,
    classes: BTreeSet<Name>,
}

/// The policy of a ClusterQueue.
struct Target {
    queue: Name,
    policy: Arc<QueuePolicyInfo>,
}

fn pod_specs<'a>(templates: impl Iterator<Item = &'a PodTemplate>) -> Vec<PodSpecView> {
    templates.filter_map(|template| Some(template.view().ok()?.spec)).collect()
}

impl Submission {
    fn new(queue: &str, seconds: Option<i32>, classes: impl Iterator<Item = Name>, pods: &[PodSpecView]) -> Self {
        let of_pods = pods.iter().filter_map(|pod| pod.priority_class_name.clone());
        let grace_seconds = pods.iter().filter_map(|pod| pod.termination_grace_period_seconds).max();
        Self { local_queue: queue.into(), seconds, grace_seconds, classes: classes.chain(of_pods).collect() }
    }

    fn of_job(job: &GenericJob) -> Self {
        let pods = pod_specs(job.source.iter().flat_map(|source| &source.templates).map(|from| &from.template));
        let own = job.source.as_ref().and_then(|source| source.priority_class.clone());
        let classes = own.into_iter().chain(job.priority_class.clone());
        Self::new(job.queue.as_deref().unwrap_or_default(), job.max_seconds, classes, &pods)
    }

    fn of_workload(Workload { spec, .. }: &Workload) -> Self {
        let classes = spec.priority_class_ref.iter().map(|class| Name::new(&class.name));
        let pods = pod_specs(spec.pod_sets.iter().map(|set| &set.template));
        Self::new(&spec.queue_name, spec.maximum_execution_time_seconds, classes, &pods)
    }

    /// For a Job's template, or a pod's.
    fn of_template(template: &Value) -> Self {
        let metadata = metadata_of(template);
        let pods = pod_specs([PodTemplate::new(template.pointer("/spec/template").unwrap_or(template))].iter());
        let classes = job::priority_class(&metadata).map(Name::new).into_iter();
        Self::new(job::queue_name(&metadata).unwrap_or_default(), job::max_execution_seconds(&metadata), classes, &pods)
    }

    async fn target(&self, context: &WebhookContext, namespace: &Name) -> Result<Option<Target>, ApiError> {
        if self.local_queue.is_empty() || context.objects.read().policies.is_empty() {
            return Ok(None);
        }
        let key = NamespacedName { namespace: namespace.clone(), name: self.local_queue.clone() };
        let mut queue = context.objects.read().local_queues.get(&key).cloned();
        if queue.is_none() {
            let local = context.look_up::<LocalQueue>(namespace, &self.local_queue).await?;
            queue = local.map(|local| Name::new(local.spec.cluster_queue));
        }
        let cached = context.objects.read();
        Ok(queue.and_then(|queue| Some(Target { policy: cached.policies.get(&queue)?.clone(), queue })))
    }

    /// Only for what is new since `old`, so that a job from before the policy stays open to repair.
    fn refusal(&self, old: Option<&Self>, context: &WebhookContext, target: &Target) -> Option<PolicyObstacle> {
        let old = old.filter(|old| old.local_queue == self.local_queue);
        let seconds = self.seconds.filter(|_| old.is_none_or(|old| old.seconds != self.seconds));
        let cached = context.objects.read();
        let is_default = |name: &Name| {
            cached.is_default_priority_class(name)
                || (context.config.features.default_priority_class && name == DEFAULT_PRIORITY_CLASS)
        };
        let added = self.classes.iter().filter(|name| old.is_none_or(|old| !old.classes.contains(*name)));
        let grace = self.grace_seconds.filter(|_| old.is_none_or(|old| old.grace_seconds != self.grace_seconds));
        let refusal = target.policy.refusal(seconds, added.filter(|name| !is_default(name)).map(Name::as_str));
        refusal.or_else(|| target.policy.grace_refusal(grace?))
    }
}

impl Target {
    fn refuse(&self, request: &AdmissionRequest, obstacle: Option<PolicyObstacle>) -> Result<(), AdmissionResponse> {
        let Some(obstacle) = obstacle else { return Ok(()) };
        Err(request.deny(QueueReason::Policy { queue: self.queue.clone(), obstacle: Box::new(obstacle) }.to_string()))
    }

    /// Counts the job among those that its user has waiting, unless they are too many.
    async fn count_as_waiting(
        &self,
        context: &WebhookContext,
        request: &AdmissionRequest,
        job: NewJob,
    ) -> Result<(), AdmissionResponse> {
        let Some(limit) = self.policy.per_user.max_pending else { return Ok(()) };
        let locals: BTreeSet<_> = {
            let cached = context.objects.read();
            let locals = cached.local_queues.iter().filter(|(_, queue)| **queue == self.queue);
            locals.map(|(key, _)| key.clone()).chain([job.local.clone()]).collect()
        };
        let user = if job.user.is_empty() { "Its user".into() } else { job.user.clone() };
        if context.waiting.try_add(job, &locals, limit, request.dry_run == Some(true)).await {
            return Ok(());
        }
        Err(request.deny(format!(
            "{user} has as many jobs waiting as QueuePolicy {} allows, {limit} (perUser.maxPending). \
             Submit it when some have started, or delete some.",
            self.queue
        )))
    }
}

/// Whether it runs under the Workload of a parent, whose controller writes it. Anyone else could drop the owner later.
async fn is_made_for_its_parent(
    context: &WebhookContext,
    request: &AdmissionRequest,
    job: &GenericJob,
) -> Result<bool, ApiError> {
    let Some(parent) = job.parent.as_deref() else { return Ok(false) };
    let (kinds, namespace) = (context.integrations.borrow().integrations.clone(), &request.namespace);
    let ancestor = owner_lookup::find_ancestor(&context.client, &context.config, &kinds, namespace, Some(parent));
    Ok(ancestor.await?.is_some() && submitter::is_controller_of(context, request, parent, namespace).await?)
}

/// `read` summarizes the object, or its old version. It is called only in a cluster that has a QueuePolicy.
pub(super) async fn check_job(
    context: &WebhookContext,
    request: &AdmissionRequest,
    (object, old): (&Value, Option<&Value>),
    read: impl Fn(&Value) -> GenericJob,
) -> Result<(), AdmissionResponse> {
    if context.objects.read().policies.is_empty() {
        return Ok(());
    }
    let (job, namespace, unsure) = (read(object), &request.namespace, |error| deny_unsure(request, &error));
    let was_prebuilt = old.is_some_and(|old| job::prebuilt_workload(&metadata_of(old)).is_some());
    let (new, old) = (Submission::of_job(&job), old.map(|old| Submission::of_job(&read(old))));
    let target = new.target(context, namespace).await.map_err(unsure)?;
    let Some(target) = target.filter(|_| !job.ignored) else { return Ok(()) };
    if is_made_for_its_parent(context, request, &job).await.map_err(unsure)? {
        return Ok(());
    }
    target.refuse(request, new.refusal(old.as_ref(), context, &target))?;

    // A Deployment's pods count in its place, and a prebuilt Workload in that of its job.
    if job.prebuilt.is_some() || object["kind"] == "Deployment" || target.policy.per_user.max_pending.is_none() {
        return Ok(());
    }
    if let Some(old) = old.as_ref().filter(|_| !was_prebuilt)
        && old.target(context, namespace).await.map_err(unsure)?.is_some_and(|old| old.queue == target.queue)
    {
        return Ok(());
    }
    let metadata = metadata_of(object);
    let group = job::pod_group(&metadata).filter(|_| text(&object["kind"]) == "Pod");
    // A group counts once, and must be able to replace its pods.
    if let Some(group) = group
        && context.look_up::<Workload>(namespace, group).await.map_err(unsure)?.is_some()
    {
        return Ok(());
    }
    let job = NewJob {
        key: job_key(namespace, group.unwrap_or(&job.id.uid)),
        user: job::submitter(&metadata).unwrap_or_default().into(),
        local: NamespacedName { namespace: namespace.clone(), name: new.local_queue },
    };
    target.count_as_waiting(context, request, job).await
}

/// So that a CronJob or a Deployment is refused at apply, and not each of its jobs later.
pub(super) async fn check_template(
    context: &WebhookContext,
    request: &AdmissionRequest,
    template: &Value,
    old: Option<&Value>,
) -> Result<(), AdmissionResponse> {
    let new = Submission::of_template(template);
    // Its jobs are checked too, so nothing is lost if the queue cannot be found now.
    let Ok(Some(target)) = new.target(context, &request.namespace).await else { return Ok(()) };
    target.refuse(request, new.refusal(old.map(Submission::of_template).as_ref(), context, &target))
}

/// For a Workload that somebody other than berth writes.
pub(super) async fn check_workload(
    context: &WebhookContext,
    request: &AdmissionRequest,
    workload: &Workload,
    old: Option<&Workload>,
) -> Result<(), AdmissionResponse> {
    if context.objects.read().policies.is_empty() {
        return Ok(());
    }
    let (new, spec, namespace) = (Submission::of_workload(workload), &workload.spec, &request.namespace);
    let target = new.target(context, namespace).await.map_err(|error| deny_unsure(request, &error))?;
    let Some(target) = target else { return Ok(()) };
    target.refuse(request, new.refusal(old.map(Submission::of_workload).as_ref(), context, &target))?;

    let old = old.map(|old| &old.spec).filter(|old| old.queue_name == spec.queue_name);
    if old.is_none_or(|old| (old.priority, &old.priority_class_ref) != (spec.priority, &spec.priority_class_ref)) {
        let class = spec.priority_class_ref.as_ref();
        let of_class = class.and_then(|class| context.objects.read().priority(class.kind, &class.name));
        target.refuse(request, target.policy.priority_refusal(spec.priority.unwrap_or(0), of_class.unwrap_or(0)))?;
    }
    // A larger slice belongs to a job that runs already.
    if request.old_object.is_some() || job::is_elastic(&workload.metadata) {
        return Ok(());
    }
    let job = NewJob {
        key: job_key(namespace, &ObjectId::of(&workload.metadata).name),
        user: job::submitter(&workload.metadata).unwrap_or_default().into(),
        local: NamespacedName { namespace: namespace.clone(), name: new.local_queue },
    };
    target.count_as_waiting(context, request, job).await
}

pub(super) async fn queue_policy(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (new, old) = objects::<QueuePolicy>(&request)?;
    let before = old.as_ref().map(validate::queue_policy).unwrap_or_default();
    deny_problems(&request, &validate::queue_policy(&new).without_preexisting(&before))?;
    let name = ObjectId::of(&new.metadata).name;
    let is_known = |name: &str| {
        let kinds = [PriorityClassKind::WorkloadPriorityClass, PriorityClassKind::PriorityClass];
        kinds.into_iter().any(|kind| context.objects.read().priority(kind, name).is_some())
    };
    let unknown = new.spec.priority_classes.iter().flatten().filter(|name| !is_known(name)).cloned().collect();
    warnings::allow(&request, warnings::queue_policy(&context, &name, unknown)).await
}

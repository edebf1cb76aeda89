//! Warnings at apply time, about objects that are valid but will not do what their author expects.

use std::time::Duration;

use kube::Resource;
use serde::de::DeserializeOwned;

use super::{WebhookContext, WebhookResult};
use crate::api::kueue::label::QUEUE_NAME;
use crate::api::kueue::{
    AdmissionCheck, AdmissionMode, ClusterQueue, LocalQueue, PodSet, PriorityClassKind, ResourceFlavor, ResourceGroup,
    WorkloadPriorityClass,
};
use crate::jobs::reconcile::Definitions;
use crate::jobs::{GenericJob, construct_workload};
use crate::model::Name;
use crate::model::NamespacedName;
use crate::server::admission_review::AdmissionRequest;

pub(super) const TIME_LIMIT: Duration = Duration::from_secs(2);
/// Each costs a request, and the API server shows only a few warnings.
const MAX_LOOK_UPS: usize = 8;

/// Allows the request, with the warnings if they come in time. A warning is never worth failing a request for.
pub(super) async fn allow(request: &AdmissionRequest, warnings: impl Future<Output = Vec<String>>) -> WebhookResult {
    Ok(request.allow().with_warnings(tokio::time::timeout(TIME_LIMIT, warnings).await.unwrap_or_default()))
}

/// A warning if the API server is sure that there is no such cluster-scoped object.
async fn missing<T>(context: &WebhookContext, name: &str, consequence: &str) -> Option<String>
where
    T: Resource<DynamicType = ()> + DeserializeOwned,
{
    let absent = matches!(context.look_up::<T>("", name).await, Ok(None));
    absent.then(|| format!("the {} {name:?} does not exist; {consequence} until it is created", T::kind(&())))
}

pub(super) async fn flavors(context: &WebhookContext, groups: &[ResourceGroup]) -> Vec<String> {
    let names = groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name);
    let unknown: Vec<_> =
        names.filter(|name| context.objects.read().flavor(name).is_none()).take(MAX_LOOK_UPS).collect();
    let mut warnings = Vec::new();
    for name in unknown {
        warnings.extend(missing::<ResourceFlavor>(context, name, "a ClusterQueue that lists it admits nothing").await);
    }
    warnings
}

pub(super) async fn cluster_queue(context: &WebhookContext, queue: &ClusterQueue) -> Vec<String> {
    if queue.metadata.deletion_timestamp.is_some() {
        return Vec::new();
    }
    let mut warnings = flavors(context, &queue.spec.resource_groups).await;
    let rules = queue.spec.admission_checks_strategy.as_ref().map_or(&[][..], |strategy| &strategy.admission_checks);
    for rule in rules.iter().take(MAX_LOOK_UPS) {
        warnings.extend(missing::<AdmissionCheck>(context, &rule.name, "this queue admits nothing").await);
    }
    let mode = queue.spec.admission_scope.as_ref().map(|scope| scope.admission_mode);
    if mode == Some(AdmissionMode::UsageBasedAdmissionFairSharing) && context.config.admission_fair_sharing.is_none() {
        warnings.push("spec.admissionScope has no effect until berth's configuration has admissionFairSharing".into());
    }
    if queue.spec.namespace_selector.is_none() {
        warnings.push("spec.namespaceSelector is not set, so no namespace may use this queue; {} lets all in".into());
    }
    warnings
}

pub(super) async fn local_queue(context: &WebhookContext, queue: &LocalQueue) -> Vec<String> {
    match queue.spec.cluster_queue.as_str() {
        "" => vec!["spec.clusterQueue is not set, so jobs in this queue will wait for ever".into()],
        name => missing_cluster_queue(context, name).await.into_iter().collect(),
    }
}

async fn missing_cluster_queue(context: &WebhookContext, name: &str) -> Option<String> {
    if context.objects.read().cluster_queues.contains_key(name) {
        return None;
    }
    missing::<ClusterQueue>(context, name, "jobs will wait").await
}

/// `classes` are those of the policy's that the cache lacks.
pub(super) async fn queue_policy(context: &WebhookContext, name: &str, classes: Vec<String>) -> Vec<String> {
    let mut warnings = Vec::new();
    if !context.objects.read().cluster_queues.contains_key(name) {
        warnings.extend(missing::<ClusterQueue>(context, name, "this policy has no effect").await);
    }
    for class in classes.iter().take(MAX_LOOK_UPS) {
        warnings.extend(missing::<WorkloadPriorityClass>(context, class, "no job can have it").await);
    }
    warnings
}

pub(super) async fn job(context: &WebhookContext, namespace: &str, job: &GenericJob) -> Vec<String> {
    let mut warnings = Vec::from_iter(job.error.as_ref().map(|error| format!("{error}; until then this will wait")));
    let source = job.source.as_ref().filter(|_| !job.ignored);
    if let Some(Ok(sets)) = source.map(|source| construct_workload::pod_sets(job, source)) {
        warnings.extend(queueing(context, namespace, job.queue.as_deref().unwrap_or_default(), &sets).await);
    }
    if let Some(name) = &job.reservation {
        warnings.extend(super::reservations::job_warning(context, name).await);
    }
    let unknown =
        |name: &&str| context.objects.read().priority(PriorityClassKind::WorkloadPriorityClass, name).is_none();
    if let Some(name) = job.priority_class.as_deref().filter(unknown) {
        warnings.extend(missing::<WorkloadPriorityClass>(context, name, "the job will wait").await);
    }
    warnings
}

/// Why these pods would wait for ever in this LocalQueue.
pub(super) async fn queueing(
    context: &WebhookContext,
    namespace: &str,
    queue: &str,
    pod_sets: &[PodSet],
) -> Vec<String> {
    if queue.is_empty() {
        return vec![format!("no queue is named, so this will wait; a job names one in the label {QUEUE_NAME}")];
    }
    let key = NamespacedName { namespace: namespace.into(), name: queue.into() };
    let cached = context.objects.read().local_queues.get(&key).cloned();
    let cluster_queue = match cached {
        Some(name) => name,
        None => match context.look_up::<LocalQueue>(namespace, queue).await {
            Ok(Some(found)) => Name::new(found.spec.cluster_queue),
            Ok(None) => {
                return vec![format!(
                    "the namespace {namespace} has no LocalQueue {queue:?}; this will wait until it is created"
                )];
            }
            Err(_) => return Vec::new(),
        },
    };
    let never_fits = context.objects.read().feasibility(&context.config).never_fits(&cluster_queue, pod_sets);
    match never_fits {
        Some(reason) => vec![reason.to_string()],
        None => missing_cluster_queue(context, &cluster_queue).await.into_iter().collect(),
    }
}

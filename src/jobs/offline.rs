//! From manifests to Workloads, without a cluster.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::field_path::{self, FieldPath};
use super::pod::{GatedPod, PodMembership};
use super::reconcile::{self, Definitions, ReconcileContext};
use super::serving::ServingKind;
use super::validation::{unavailable, validate_create};
use super::{Integration, IntegrationRegistry, IntegrationType, Replicas, construct_workload, is_queued, metadata_of};
use crate::api::config::Config;
use crate::api::kueue::{Workload, framework};
use crate::api::validate::Problems;

/// A set of manifests, and what a cluster would add to them.
pub struct OfflineJobs<'a> {
    /// [`IntegrationRegistry::enabled`], and an [`Integration::from_job_kind`] for each JobKind.
    pub integrations: &'a IntegrationRegistry,
    pub config: &'a Config,
    /// Everything that an object may draw on: a TrainJob's runtime, and the other pods of a group.
    pub objects: &'a [Value],
}

impl OfflineJobs<'_> {
    /// What berth's webhook would refuse in the object. A CronJob stands for its Job. Nothing, if it is not queued.
    pub fn problems(&self, object: &Value) -> Problems {
        let Some((integration, object)) = self.queued(object) else { return Problems::default() };
        let mut problems = validate_create(integration, &object, self.referenced(integration, &object));
        problems.extend(unavailable(&object, self.config));
        problems
    }

    /// The Workloads that the object would get: none if it is not queued, and one for each replica of a Deployment or
    /// a LeaderWorkerSet. Each pod of a group gives the group's.
    pub fn workloads(&self, object: &Value, definitions: &dyn Definitions) -> Result<Vec<Workload>, String> {
        let Some((integration, object)) = self.queued(object) else { return Ok(Vec::new()) };
        let now = Timestamp::UNIX_EPOCH;
        let context = ReconcileContext { integration, config: self.config, definitions, now, fresh: true };
        let job = integration.read(&object, self.referenced(integration, &object));
        if let Some(error) = &job.error {
            return Err(error.to_string());
        }
        let Some(source) = job.source.as_ref().filter(|_| job.outcome.is_none()) else { return Ok(Vec::new()) };
        match (&integration.integration_type, job.replicas) {
            (IntegrationType::Pod, _) => Ok(vec![reconcile::workload_of_pods(&self.group_of(&object)?, &context)?]),
            (IntegrationType::Serving(ServingKind::Deployment), Some(Replicas::Groups(count))) => {
                let context = ReconcileContext { integration: &Integration::built_in(&framework::POD), ..context };
                let replica = |index| {
                    let mut pod = object["spec"]["template"].clone();
                    let identity = json!({"name": format!("{}-{index}", job.id.name), "namespace": job.id.namespace});
                    field_path::merge(&mut pod, &json!({"metadata": identity}));
                    context.integration.suspend(&mut pod);
                    reconcile::workload_of_pods(&[GatedPod::read(&pod)?], &context)
                };
                (0..count).map(replica).collect()
            }
            (IntegrationType::Serving(_), _) => reconcile::workloads_of_parent(&job, &context),
            _ => {
                let mut workload = construct_workload::workload(&job, source, &context)?;
                if job.elastic.is_some() {
                    super::elastic::make_first_slice(&mut workload, &job, &integration.resource, &[]);
                }
                Ok(vec![workload])
            }
        }
    }

    /// The object as it would be stored.
    fn queued(&self, object: &Value) -> Option<(&Integration, Value)> {
        let mut object = object.clone();
        if object["apiVersion"] == "batch/v1" && object["kind"] == "CronJob" {
            let identity = json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
            object = FieldPath::of(&["spec", "jobTemplate"]).remove(&mut object)?;
            field_path::merge(&mut object, &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": identity}));
        }
        let metadata = metadata_of(&object);
        let integration = self.integrations.of_object(&object).filter(|_| is_queued(&metadata, self.config))?;
        if let (None, Some(stem)) = (&metadata.name, &metadata.generate_name) {
            FieldPath::of(&["metadata", "name"]).set(&mut object, format!("{stem}xxxxx"));
        }
        integration.suspend(&mut object);
        Some((integration, object))
    }

    fn referenced(&self, integration: &Integration, object: &Value) -> Option<&Value> {
        let wanted = integration.reference(object)?;
        self.objects.iter().find(|other| {
            other["kind"] == wanted.resource.kind
                && other["metadata"]["name"] == wanted.name
                && (!wanted.namespaced || other["metadata"]["namespace"] == object["metadata"]["namespace"])
        })
    }

    fn group_of(&self, object: &Value) -> Result<Vec<GatedPod>, String> {
        let pod = GatedPod::read(object)?;
        let PodMembership::Group { name, .. } = &pod.membership else { return Ok(vec![pod]) };
        let pods = self.objects.iter().filter(|other| other["kind"] == "Pod").filter_map(|other| self.queued(other));
        let group: Vec<_> = pods
            .filter_map(|(_, other)| GatedPod::read(&other).ok())
            .filter(|other| other.job.id.namespace == pod.job.id.namespace)
            .filter(|other| matches!(&other.membership, PodMembership::Group { name: theirs, .. } if theirs == name))
            .collect();
        Ok(if group.is_empty() { vec![pod] } else { group })
    }
}

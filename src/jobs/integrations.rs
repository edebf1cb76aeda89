//! The registry of integrations: one for each queued kind, built in or described by a JobKind.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::Value;

use super::custom::{CustomKind, Reference};
use super::elastic::ElasticJob;
use super::field_path::FieldPath;
use super::serving::ServingKind;
use super::{GenericJob, batch_job, is_queued, metadata_of, pod};
use crate::api::config::Config;
use crate::api::job::JobView;
use crate::api::job_kind::JobKind;
use crate::api::kueue::{self, FRAMEWORKS, Framework, framework};
use crate::api::meta::{kind_key, kind_key_of};
use crate::api::validate::{Problem, Problems, syntax};
use crate::model::Name;

pub struct Integration {
    /// Such as `Job.batch`.
    pub key: Name,
    pub resource: ApiResource,
    /// `None` if a JobKind describes the kind.
    pub framework: Option<&'static Framework>,
    pub integration_type: IntegrationType,
}

impl fmt::Debug for Integration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource.api_version)
    }
}

pub enum IntegrationType {
    Job,
    Pod,
    Serving(ServingKind),
    Custom(Box<CustomKind>),
}

impl Integration {
    pub fn built_in(known: &'static Framework) -> Arc<Self> {
        static BUILT_IN: [OnceLock<Arc<Integration>>; FRAMEWORKS.len()] = [const { OnceLock::new() }; FRAMEWORKS.len()];
        let make = || {
            let integration_type = match known {
                _ if *known == framework::JOB => IntegrationType::Job,
                _ if *known == framework::DEPLOYMENT => IntegrationType::Serving(ServingKind::Deployment),
                _ if *known == framework::STATEFUL_SET => IntegrationType::Serving(ServingKind::StatefulSet),
                _ if *known == framework::LEADER_WORKER_SET => IntegrationType::Serving(ServingKind::LeaderWorkerSet),
                _ if *known == framework::POD => IntegrationType::Pod,
                _ => IntegrationType::Custom(Box::new(CustomKind::built_in(known))),
            };
            Arc::new(Self { key: known.key(), resource: known.resource(), framework: Some(known), integration_type })
        };
        let index = FRAMEWORKS.iter().position(|other| *other == known);
        index.map_or_else(make, |index| BUILT_IN[index].get_or_init(make).clone())
    }

    /// The error is all that is wrong with the JobKind.
    pub fn from_job_kind(job_kind: &JobKind, config: &Config) -> Result<Self, Problems> {
        let spec = &job_kind.spec;
        let mut problems = Problems::default();
        let key = kind_key(&spec.group, &spec.kind);
        problems.check("spec.group", syntax::subdomain(&spec.group));
        problems.check("spec.version", syntax::dns_label(&spec.version));
        problems.check("spec.kind", syntax::dns_label(&spec.kind.to_ascii_lowercase()));
        problems.check("spec.plural", syntax::dns_label(&spec.plural));
        let name = format!("{}.{}", spec.plural, spec.group);
        if job_kind.metadata.name.as_ref() != Some(&name) {
            problems.add("metadata.name", format_args!("must be {:?}, as its CRD's is", syntax::shortened(&name)));
        }
        let is_same = |known: &Framework| known.key() == key || format!("{}.{}", known.plural, known.group) == name;
        if let Some(known) = FRAMEWORKS.into_iter().find(|known| is_same(known)) {
            problems.add("spec.kind", format_args!("is built in; list {} in integrations.frameworks", known.name));
        } else if !spec.group.contains('.') || spec.group.ends_with(".k8s.io") || spec.group == kueue::GROUP {
            problems.add("spec.group", "must be the group of a custom kind of job");
        } else if config.integrations.external(&key).is_some() {
            problems.add("spec.kind", "is in integrations.externalFrameworks; remove it there first");
        }
        if spec.pod_sets.is_empty() {
            problems.add("spec.podSets", "describe at least one pod set");
        }
        let custom = CustomKind::compile(spec).map_err(|more| problems.extend(more));
        let custom = custom.ok().filter(|_| problems.is_empty()).ok_or(problems)?;
        let integration_type = IntegrationType::Custom(Box::new(custom));
        Ok(Self { key, resource: spec.resource(), framework: None, integration_type })
    }

    /// Another object that [`Self::read`] needs.
    pub fn reference(&self, object: &Value) -> Option<Reference> {
        if let IntegrationType::Custom(custom) = &self.integration_type { custom.reference(object) } else { None }
    }

    /// Reads the job with its source. A part that cannot be read sets [`GenericJob::error`].
    pub fn read(&self, object: &Value, referenced: Option<&Value>) -> GenericJob {
        let read = match &self.integration_type {
            IntegrationType::Custom(custom) => {
                let elastic = ElasticJob::of_custom_job(self.framework, object);
                return GenericJob { elastic, ..custom.read(object, referenced) };
            }
            IntegrationType::Serving(serving) => return serving.read(object),
            IntegrationType::Pod => pod::GatedPod::read(object).map(|pod| pod.job),
            IntegrationType::Job => JobView::deserialize(object)
                .map_err(|error| error.to_string())
                .and_then(|view| batch_job::summarize(&view, true)),
        };
        read.unwrap_or_else(|error| GenericJob {
            error: Some(Box::new(Problem::new("spec", error))),
            ..GenericJob::from_metadata(&metadata_of(object))
        })
    }

    /// Makes sure that a queued object runs no pod before it is admitted.
    pub fn suspend(&self, object: &mut Value) {
        match &self.integration_type {
            IntegrationType::Job => FieldPath::of(&["spec", "suspend"]).set(object, true),
            IntegrationType::Pod => pod::add_gate(object),
            IntegrationType::Serving(serving) => serving.mark_templates(object),
            IntegrationType::Custom(custom) if custom.ignores(object) => {}
            IntegrationType::Custom(custom) => custom.set_suspended(object, true),
        }
    }

    /// Whether objects of this kind have Workloads that their descendants run on.
    pub fn has_workloads_for_descendants(&self) -> bool {
        !matches!(self.integration_type, IntegrationType::Pod | IntegrationType::Serving(ServingKind::Deployment))
    }

    /// Whether this object needs such a Workload, unless an ancestor has one.
    pub fn needs_workload(&self, object: &Value, config: &Config) -> bool {
        is_queued(&metadata_of(object), config)
            && match &self.integration_type {
                IntegrationType::Custom(custom) => !custom.ignores(object),
                IntegrationType::Serving(serving) => self.has_workloads_for_descendants() && serving.is_marked(object),
                IntegrationType::Job | IntegrationType::Pod => self.has_workloads_for_descendants(),
            }
    }
}

#[derive(Clone, Debug, Default)]
pub struct IntegrationRegistry(BTreeMap<Name, Arc<Integration>>);

impl IntegrationRegistry {
    /// The built-in kinds that the configuration switches on.
    pub fn enabled(config: &Config) -> Self {
        Self::built_in(|known| config.integrations.enables(known.name))
    }

    pub fn built_in(wanted: impl Fn(&Framework) -> bool) -> Self {
        let kinds = FRAMEWORKS.into_iter().filter(|known| wanted(known));
        Self(kinds.map(|known| (known.key(), Integration::built_in(known))).collect())
    }

    pub fn insert(&mut self, integration: Arc<Integration>) {
        self.0.insert(integration.key.clone(), integration);
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Integration>> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Integration>> {
        self.0.values()
    }

    pub fn of_object(&self, object: &Value) -> Option<&Arc<Integration>> {
        self.get(&kind_key_of(object["apiVersion"].as_str()?, object["kind"].as_str()?))
    }

    /// Whether an owner is of a kind that has Workloads, from berth or from its own controller.
    pub fn may_have_workload(&self, owner: &OwnerReference, config: &Config) -> bool {
        let key = kind_key_of(&owner.api_version, &owner.kind);
        self.get(&key).is_some_and(|kind| kind.has_workloads_for_descendants())
            || config.integrations.external(&key).is_some()
    }

    /// Whether an owner [may have a Workload](Self::may_cover), or descend from an object that does.
    pub fn may_have_queued_ancestor(&self, owner: &OwnerReference, config: &Config) -> bool {
        let key = kind_key_of(&owner.api_version, &owner.kind);
        self.may_have_workload(owner, config)
            || (self.may_have_deep_owner_chains(config) && intermediary(&key).is_some())
    }

    /// Whether a queued object may be more than one step above its pods, with anything but a Job in between.
    pub fn may_have_deep_owner_chains(&self, config: &Config) -> bool {
        use IntegrationType::{Custom, Serving};
        let nests = |kind: &IntegrationType| matches!(kind, Custom(_) | Serving(ServingKind::LeaderWorkerSet));
        !config.integrations.external_frameworks.is_empty() || self.iter().any(|kind| nests(&kind.integration_type))
    }
}

pub const REPLICA_SET: &str = "ReplicaSet.apps";

/// A kind that may stand between a pod and its queued ancestor, whether or not it is queued itself.
pub fn intermediary(key: &str) -> Option<ApiResource> {
    match key {
        REPLICA_SET => Some(ApiResource::erase::<k8s_openapi::api::apps::v1::ReplicaSet>(&())),
        _ => Framework::with_key(key).map(Framework::resource),
    }
}

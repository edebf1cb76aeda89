//! From manifests to Workloads, without a cluster.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::path::{self, Path};
use super::plan::{self, Definitions, Surroundings};
use super::pod::{Home, Member};
use super::serving::Serving;
use super::{Form, Kind, Kinds, Replicas, compose, is_queued, metadata_of};
use crate::api::config::Config;
use crate::api::kueue::{Workload, framework};
use crate::api::validate::Problems;

/// A set of manifests, and what a cluster would add to them.
pub struct Offline<'a> {
    /// [`Kinds::enabled`], and a [`Kind::described`] for each JobKind.
    pub kinds: &'a Kinds,
    pub config: &'a Config,
    /// Everything that an object may draw on: a TrainJob's runtime, and the other pods of a group.
    pub objects: &'a [Value],
}

impl Offline<'_> {
    /// What berth's webhook would refuse in the object. A CronJob stands for its Job. Nothing, if it is not queued.
    pub fn problems(&self, object: &Value) -> Problems {
        let found = self.queued(object);
        found.map(|(kind, object)| kind.check(&object, self.referenced(kind, &object))).unwrap_or_default()
    }

    /// The Workloads that the object would get: none if it is not queued, and one for each replica of a Deployment or
    /// a LeaderWorkerSet. Each pod of a group gives the group's.
    pub fn workloads(&self, object: &Value, definitions: &dyn Definitions) -> Result<Vec<Workload>, String> {
        let Some((kind, object)) = self.queued(object) else { return Ok(Vec::new()) };
        let around = Surroundings { kind, config: self.config, definitions, now: Timestamp::UNIX_EPOCH, fresh: true };
        let job = kind.read(&object, self.referenced(kind, &object));
        if let Some(flaw) = &job.flaw {
            return Err(flaw.to_string());
        }
        let Some(source) = job.source.as_ref().filter(|_| job.outcome.is_none()) else { return Ok(Vec::new()) };
        match (&kind.form, job.replicas) {
            (Form::Pod, _) => Ok(vec![plan::workload_of_pods(&self.group_of(&object)?, &around)?]),
            (Form::Serving(Serving::Deployment), Some(Replicas::Groups(count))) => {
                let around = Surroundings { kind: &Kind::built_in(&framework::POD), ..around };
                let replica = |index| {
                    let mut pod = object["spec"]["template"].clone();
                    let identity = json!({"name": format!("{}-{index}", job.id.name), "namespace": job.id.namespace});
                    path::merge(&mut pod, &json!({"metadata": identity}));
                    around.kind.hold(&mut pod);
                    plan::workload_of_pods(&[Member::read(&pod)?], &around)
                };
                (0..count).map(replica).collect()
            }
            (Form::Serving(_), _) => plan::workloads_of_parent(&job, &around),
            (Form::Job | Form::Custom(_), _) => Ok(vec![compose::workload(&job, source, &around)?]),
        }
    }

    /// The object as it would be stored.
    fn queued(&self, object: &Value) -> Option<(&Kind, Value)> {
        let mut object = object.clone();
        if object["apiVersion"] == "batch/v1" && object["kind"] == "CronJob" {
            let identity = json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
            object = Path::of(&["spec", "jobTemplate"]).remove(&mut object)?;
            path::merge(&mut object, &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": identity}));
        }
        let metadata = metadata_of(&object);
        let kind = self.kinds.of_object(&object).filter(|_| is_queued(&metadata, self.config))?;
        if let (None, Some(stem)) = (&metadata.name, &metadata.generate_name) {
            Path::of(&["metadata", "name"]).set(&mut object, format!("{stem}xxxxx"));
        }
        kind.hold(&mut object);
        Some((kind, object))
    }

    fn referenced(&self, kind: &Kind, object: &Value) -> Option<&Value> {
        let wanted = kind.reference(object)?;
        self.objects.iter().find(|other| {
            other["kind"] == wanted.resource.kind
                && other["metadata"]["name"] == wanted.name
                && (!wanted.namespaced || other["metadata"]["namespace"] == object["metadata"]["namespace"])
        })
    }

    fn group_of(&self, pod: &Value) -> Result<Vec<Member>, String> {
        let member = Member::read(pod)?;
        let Home::Group { name, .. } = &member.home else { return Ok(vec![member]) };
        let pods = self.objects.iter().filter(|other| other["kind"] == "Pod").filter_map(|other| self.queued(other));
        let group: Vec<_> = pods
            .filter_map(|(_, other)| Member::read(&other).ok())
            .filter(|other| other.job.id.namespace == member.job.id.namespace)
            .filter(|other| matches!(&other.home, Home::Group { name: theirs, .. } if theirs == name))
            .collect();
        Ok(if group.is_empty() { vec![member] } else { group })
    }
}

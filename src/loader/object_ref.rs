//! From `KIND/NAME`, spelt as for kubectl, to an object and its Workloads.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::batch::v1::CronJob;
use kube::core::{ApiResource, GroupVersion};
use serde_json::Value;

use super::ClusterLoader;
use super::cluster::Fetched;
use crate::analysis::explain::{
    Explanation, WhatIf, deployment_of, explain, explain_cron_job, explain_gone, explain_without_workload, latest_job,
};
use crate::analysis::lookup::workloads_of;
use crate::analysis::{ClusterModel, ManifestKey, ObjectStore, RawManifest, ResourceKind, closest, slim};
use crate::api::job_kind::JobKind;
use crate::api::json::text;
use crate::api::kueue::{FRAMEWORKS, framework};
use crate::api::meta;
use crate::api::validate::syntax;
use crate::jobs::metadata_of;
use crate::model::NamespacedName;
use crate::model::owners::OwnerWalk;

const SHORT_NAMES: [(&str, &str); 10] = [
    ("wl", "workload"),
    ("kwl", "workload"),
    ("po", "pod"),
    ("cj", "cronjob"),
    ("deploy", "deployment"),
    ("sts", "statefulset"),
    ("lws", "leaderworkerset"),
    ("cq", "clusterqueue"),
    ("lq", "localqueue"),
    ("queue", "localqueue"),
];

#[derive(Clone, Debug)]
pub struct ObjectRef {
    kind: String,
    pub name: String,
}

/// An object as the cluster has it.
pub struct ResolvedObject {
    pub key: ManifestKey,
    /// `None` if the user may not read it.
    pub object: Option<Value>,
    /// The object's Workloads, the pending ones first.
    pub workloads: Vec<NamespacedName>,
}

#[derive(Debug, thiserror::Error)]
#[error("the namespace {} has no {} {}{hint}", key.namespace, key.kind, key.name)]
struct NoSuchObject {
    key: ManifestKey,
    hint: String,
}

impl FromStr for ObjectRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) =
            text.split_once('/').ok_or("write it as KIND/NAME, such as job/train or workload/job-train-1a2b3")?;
        syntax::subdomain(name)?;
        let kind = kind.to_lowercase();
        let kind = SHORT_NAMES.iter().find(|(short, _)| *short == kind).map_or(kind, |(_, long)| (*long).into());
        Ok(Self { kind, name: name.into() })
    }
}

impl ObjectRef {
    pub fn is(&self, resource: &ApiResource) -> bool {
        let (name, rest) = self.kind.split_once('.').unwrap_or((&self.kind, ""));
        let group = rest.strip_prefix(&format!("{}.", resource.version)).unwrap_or(rest);
        (name.eq_ignore_ascii_case(&resource.kind) || name == resource.plural) && resource.group.starts_with(group)
    }

    /// Among the built-in kinds, the JobKinds, and the owners of Workloads.
    fn resource(&self, store: &ObjectStore) -> Result<ApiResource> {
        let mut known: Vec<_> = FRAMEWORKS.iter().map(|framework| framework.resource()).collect();
        known.push(ResourceKind::Workload.resource());
        known.extend(
            store.all(ResourceKind::JobKind).filter_map(|it| Some(it.parse::<JobKind>().ok()?.spec.resource())),
        );
        let owned = store.workloads().iter().filter(|(_, it)| it.owners.iter().any(|it| it.key.name == self.name));
        let owners = owned.filter_map(|(key, _)| store.workload(key)?.metadata.owner_references).flatten();
        let of_owners = owners.filter_map(|owner| resource_of(&owner.api_version, &owner.kind));
        known.iter().cloned().chain(of_owners).find(|resource| self.is(resource)).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|resource| resource.kind.to_lowercase()).collect();
            let hint = closest(&self.kind, names.iter().map(String::as_str)).map(|it| format!("did you mean {it}?"));
            let hint = hint.unwrap_or(format!("it knows {}", names.join(", ")));
            anyhow!("{:?} is no kind of job that berth queues; {hint}", self.kind)
        })
    }

    pub async fn resolve(&self, loader: &ClusterLoader, cluster: &mut ClusterModel) -> Result<ResolvedObject> {
        let (namespace, name) = (&loader.namespace, &self.name);
        let resource = self.resource(cluster.store())?;
        let key = ManifestKey::new(&resource.api_version, &resource.kind, namespace, name);
        let fetched = loader.get(&resource, namespace, name).await?;
        if let Fetched::NotFound = fetched {
            let hint = not_found_hint(cluster.store(), &key).unwrap_or_default();
            return Err(NoSuchObject { key, hint }.into());
        }
        let object = fetched.found();
        // Lists leave out pods that have ended, and may be forbidden where a get is not.
        if let Some((kind, object)) = key.resource_kind().zip(object.clone())
            && !cluster.store().objects().contains_key(&key)
        {
            cluster.put(slim(kind, object));
        }
        let controller = |object: &Value| meta::controller(&metadata_of(object)).cloned();
        let mut walk = OwnerWalk::new(object.as_ref().and_then(controller));
        let mut chain = vec![key.clone()];
        let mut workloads = workloads_of(cluster.store(), &chain, object.as_ref());
        while let Some(owner) = walk.next_owner().filter(|_| workloads.is_empty()) {
            chain.push(ManifestKey::new(&owner.api_version, &owner.kind, namespace, &owner.name));
            workloads = workloads_of(cluster.store(), &chain, object.as_ref());
            let Some(resource) = resource_of(&owner.api_version, &owner.kind) else { break };
            walk.continue_with(
                loader.get(&resource, namespace, &owner.name).await?.found().as_ref().and_then(controller),
            );
        }
        if object.is_none() && workloads.is_empty() {
            let plural = resource.plural;
            bail!(
                "you may not read {plural} in the namespace {namespace}, and no Workload that you may see belongs to {name}"
            );
        }
        Ok(ResolvedObject { key, object, workloads })
    }

    /// The whole answer of `berth why`.
    pub async fn explain(&self, loader: &ClusterLoader) -> Result<Explanation> {
        let (cluster, _) = loader.load().await?;
        let cron_jobs = ApiResource::erase::<CronJob>(&());
        if !self.is(&cron_jobs) {
            return self.explain_job(loader, cluster).await;
        }
        let (namespace, name) = (&loader.namespace, &self.name);
        let cron_job = match loader.get(&cron_jobs, namespace, name).await? {
            Fetched::Found(cron_job) => cron_job,
            Fetched::NotFound => bail!("the namespace {namespace} has no CronJob {name}"),
            Fetched::Forbidden => {
                bail!("you may not read cronjobs in the namespace {namespace}; ask about one of its Jobs")
            }
        };
        let Some(jobs) = loader.jobs_owned_by(&cron_job).await? else {
            bail!("you may not list jobs in the namespace {namespace}")
        };
        let (mut cluster, of_job) = match latest_job(jobs) {
            Some(job) => {
                let job = Self { kind: "job".into(), name: text(&job["metadata"]["name"]).into() };
                (cluster.emptied(), Some(job.explain_job(loader, cluster).await?))
            }
            None => (cluster, None),
        };
        let key = ManifestKey::new(&cron_jobs.api_version, &cron_jobs.kind, namespace, name);
        Ok(explain_cron_job(&cluster.snapshot(), &key, &cron_job, of_job))
    }

    async fn explain_job(&self, loader: &ClusterLoader, mut cluster: ClusterModel) -> Result<Explanation> {
        let ResolvedObject { key, object, workloads } = match self.resolve(loader, &mut cluster).await {
            Ok(resolved) => resolved,
            Err(error) => {
                let Some(NoSuchObject { key, .. }) = error.downcast_ref::<NoSuchObject>() else { return Err(error) };
                let (job, record) = (format!("{}/{}", key.kind, key.name), loader.last_record(key).await);
                return record.map(|record| explain_gone(job, record)).ok_or(error);
            }
        };
        if let Some(workload) = workloads.first() {
            let owner = loader.read_owner(owner_to_read(cluster.store(), workload)).await;
            cluster.put_all(Vec::from_iter(owner));
        }
        let snapshot = cluster.snapshot();
        let pod = (key.resource_kind() == Some(ResourceKind::Pod)).then(|| key.namespaced_name());
        let explanation = workloads.first().and_then(|workload| explain(&snapshot, workload, pod.as_ref()));
        let mut explanation =
            explanation.unwrap_or_else(|| explain_without_workload(&snapshot, &key, &object.unwrap_or_default()));
        explanation.job = format!("{}/{}", key.kind, key.name);
        explanation.other_workloads = workloads.iter().skip(1).map(|workload| workload.name.clone()).collect();
        loader.complete(&mut explanation).await;
        if let Some(what_if) = workloads.first().and_then(|workload| WhatIf::new(&snapshot, workload)) {
            drop(cluster);
            explanation.add_suggestions(what_if.suggest());
        }
        Ok(explanation)
    }
}

/// A Job says whether it can run with fewer pods, and a Deployment how it rolls.
pub fn owner_to_read(store: &ObjectStore, workload: &NamespacedName) -> Option<ManifestKey> {
    let job = store.workloads().get(workload)?.job().filter(|job| job.group == "batch" && job.kind == "Job");
    job.cloned().or_else(|| Some(deployment_of(store, workload)?.0))
}

impl ClusterLoader {
    /// Suggestions can do without it, so any failure gives `None`.
    pub async fn read_owner(&self, owner: Option<ManifestKey>) -> Option<RawManifest> {
        let owner = owner?;
        let kind = if owner.kind == "Job" { &framework::JOB } else { &framework::DEPLOYMENT };
        let object = self.get(&kind.resource(), &owner.namespace, &owner.name).await.ok()?.found()?;
        Some(RawManifest::of(&object))
    }
}

fn resource_of(api_version: &str, kind: &str) -> Option<ApiResource> {
    Some(ApiResource::from_gvk(&api_version.parse::<GroupVersion>().ok()?.with_kind(kind)))
}

/// For an object that does not exist: another namespace that has it, or a name like its own.
fn not_found_hint(store: &ObjectStore, key: &ManifestKey) -> Option<String> {
    let owners = store.workloads().values().flat_map(|workload| &workload.owners).map(|owner| &owner.key);
    let alike: Vec<_> = owners.chain(store.objects().keys()).filter(|other| other.kind == key.kind).collect();
    if let Some(elsewhere) = alike.iter().find(|other| other.name == key.name && other.namespace != key.namespace) {
        return Some(format!("; try -n {}", elsewhere.namespace));
    }
    let here = alike.iter().filter(|other| other.namespace == key.namespace && other.name != key.name);
    closest(&key.name, here.map(|other| other.name.as_str())).map(|name| format!("; did you mean {name}?"))
}

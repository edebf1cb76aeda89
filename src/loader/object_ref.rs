//! From `KIND/NAME`, spelt as for kubectl, to an object and its Workloads.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use kube::core::{ApiResource, GroupVersion};
use serde_json::Value;

use super::ClusterLoader;
use super::cluster::{collection, escaped};
use crate::analysis::explain::Explanation;
use crate::analysis::{ClusterSnapshot, ManifestKey, ResourceKind, closest, slim};
use crate::api::job_kind::JobKind;
use crate::api::kueue::FRAMEWORKS;
use crate::api::meta;
use crate::api::validate::syntax;
use crate::jobs::metadata_of;
use crate::model::NamespacedName;

const MAX_ANCESTORS: usize = 8;
const SHORT_NAMES: [(&str, &str); 9] = [
    ("wl", "workload"),
    ("kwl", "workload"),
    ("po", "pod"),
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
    /// Those that wait first.
    pub workloads: Vec<NamespacedName>,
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
    fn resource(&self, snapshot: &ClusterSnapshot) -> Result<ApiResource> {
        let mut known: Vec<_> =
            FRAMEWORKS.iter().map(|it| it.resource()).chain([ResourceKind::Workload.resource()]).collect();
        known.extend(
            snapshot.all(ResourceKind::JobKind).filter_map(|it| Some(it.parse::<JobKind>().ok()?.spec.resource())),
        );
        if let Some(resource) = known.iter().find(|it| self.is(it)) {
            return Ok(resource.clone());
        }
        let owned =
            snapshot.workloads.iter().filter(|(_, it)| it.owners.iter().any(|(owner, _)| owner.name == self.name));
        let owners = owned.filter_map(|(key, _)| snapshot.workload(key)?.metadata.owner_references).flatten();
        owners.filter_map(|it| resource_of(&it.api_version, &it.kind)).find(|it| self.is(it)).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|it| it.kind.to_lowercase()).collect();
            let hint = closest(&self.kind, names.iter().map(String::as_str)).map(|it| format!("did you mean {it}?"));
            anyhow!(
                "{:?} is no kind of job that berth queues; {}",
                self.kind,
                hint.unwrap_or(format!("it knows {}", names.join(", ")))
            )
        })
    }
}

fn resource_of(api_version: &str, kind: &str) -> Option<ApiResource> {
    Some(ApiResource::from_gvk(&api_version.parse::<GroupVersion>().ok()?.with_kind(kind)))
}

impl ClusterLoader {
    async fn object(&self, resource: &ApiResource, name: &str) -> Result<Option<Option<Value>>> {
        self.try_get(&format!("{}/{}", collection(resource, &self.namespace), escaped(name))).await
    }

    pub async fn find(&self, subject: &ObjectRef, snapshot: &mut ClusterSnapshot) -> Result<ResolvedObject> {
        let resource = subject.resource(snapshot)?;
        let key = ManifestKey::new(&resource.api_version, &resource.kind, &self.namespace, &subject.name);
        let object = match self.object(&resource, &subject.name).await? {
            Some(None) => {
                let owners = snapshot
                    .workloads
                    .values()
                    .flat_map(|it| &it.owners)
                    .map(|(owner, _)| owner)
                    .chain(snapshot.objects.keys());
                let alike: Vec<_> = owners.filter(|it| it.kind == key.kind).collect();
                let here = alike.iter().filter(|it| it.namespace == key.namespace).map(|it| it.name.as_str());
                let elsewhere = alike.iter().find(|it| it.name == key.name && it.namespace != key.namespace);
                let hint = elsewhere.map(|it| format!("; try -n {}", it.namespace));
                let hint =
                    hint.or(
                        closest(&key.name, here.filter(|it| *it != key.name)).map(|it| format!("; did you mean {it}?"))
                    );
                bail!("the namespace {} has no {} {}{}", key.namespace, key.kind, key.name, hint.unwrap_or_default());
            }
            found => found.flatten(),
        };
        // Lists leave out pods that have ended, and may be forbidden where this is not.
        if let Some((sort, object)) =
            key.resource_kind().zip(object.clone()).filter(|_| !snapshot.objects.contains_key(&key))
        {
            snapshot.put(slim(sort, object));
            snapshot.observe();
        }
        let (mut lineage, mut child) = (vec![key.clone()], object.clone());
        let mut workloads = snapshot.workloads_of(&lineage, object.as_ref());
        while let Some(owner) = child.and_then(|it| meta::controller(&metadata_of(&it)).cloned())
            && workloads.is_empty()
            && lineage.len() < MAX_ANCESTORS
        {
            lineage.push(ManifestKey::new(&owner.api_version, &owner.kind, &self.namespace, &owner.name));
            workloads = snapshot.workloads_of(&lineage, object.as_ref());
            child = match resource_of(&owner.api_version, &owner.kind) {
                Some(resource) => self.object(&resource, &owner.name).await?.flatten(),
                None => None,
            };
        }
        if object.is_none() && workloads.is_empty() {
            bail!(
                "you may not read {} in the namespace {}, and no Workload that you may see belongs to {}",
                resource.plural,
                key.namespace,
                key.name
            );
        }
        Ok(ResolvedObject { key, object, workloads })
    }

    /// The whole answer of `berth why`.
    pub async fn why(&self, subject: &ObjectRef) -> Result<Explanation> {
        let (mut snapshot, _) = self.snapshot().await?;
        let ResolvedObject { key, object, workloads } = self.find(subject, &mut snapshot).await?;
        let pod = (key.resource_kind() == Some(ResourceKind::Pod)).then(|| key.namespaced_name());
        let told = workloads.first().and_then(|workload| snapshot.explain(workload, pod.as_ref()));
        let mut explanation =
            told.unwrap_or_else(|| snapshot.explain_without_workload(&key, &object.unwrap_or_default()));
        explanation.job = format!("{}/{}", key.kind, key.name);
        explanation.other_workloads = workloads.iter().skip(1).map(|it| it.name.clone()).collect();
        self.complete(&mut explanation).await;
        if let Some(trials) = workloads.first().and_then(|workload| snapshot.what_if(workload)) {
            drop(snapshot);
            explanation.take(trials.suggest());
        }
        Ok(explanation)
    }
}

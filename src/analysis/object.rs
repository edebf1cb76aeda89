//! An object of any kind, kept as JSON text: a tenth of the size of a parsed tree.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use kube::Resource;
use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::manifest::{Location, SourceFile};
use super::packed_text::{PackedText, Packer};
use crate::api::json::text;
use crate::api::kueue::{self, Workload, convert};
use crate::api::meta::drop_nulls;
use crate::api::validate::Problem;
use crate::model::{Name, NamespacedName, ObjectId};

macro_rules! kinds {
    ($($kind:ident $group:literal $version:literal $plural:literal $namespaced:literal;)*) => {
        /// The kinds that decisions depend on, apart from jobs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum ResourceKind { $($kind),* }

        impl ResourceKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            fn group_version(self) -> (&'static str, &'static str) {
                match self { $(Self::$kind => ($group, $version)),* }
            }

            pub fn kind(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind)),* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural),* }
            }

            pub fn is_namespaced(self) -> bool {
                match self { $(Self::$kind => $namespaced),* }
            }
        }
    };
}

kinds! {
    Namespace "" "v1" "namespaces" false;
    LimitRange "" "v1" "limitranges" true;
    RuntimeClass "node.k8s.io" "v1" "runtimeclasses" false;
    PriorityClass "scheduling.k8s.io" "v1" "priorityclasses" false;
    WorkloadPriorityClass "kueue.x-k8s.io" "v1beta2" "workloadpriorityclasses" false;
    JobKind "berth.dev" "v1" "jobkinds" false;
    Topology "kueue.x-k8s.io" "v1beta2" "topologies" false;
    ResourceFlavor "kueue.x-k8s.io" "v1beta2" "resourceflavors" false;
    AdmissionCheck "kueue.x-k8s.io" "v1beta2" "admissionchecks" false;
    Cohort "kueue.x-k8s.io" "v1beta2" "cohorts" false;
    ClusterQueue "kueue.x-k8s.io" "v1beta2" "clusterqueues" false;
    QueuePolicy "berth.dev" "v1" "queuepolicies" false;
    Reservation "berth.dev" "v1" "reservations" false;
    LocalQueue "kueue.x-k8s.io" "v1beta2" "localqueues" true;
    DeviceClass "resource.k8s.io" "v1" "deviceclasses" false;
    ResourceSlice "resource.k8s.io" "v1" "resourceslices" false;
    ResourceClaimTemplate "resource.k8s.io" "v1" "resourceclaimtemplates" true;
    ResourceClaim "resource.k8s.io" "v1" "resourceclaims" true;
    PersistentVolume "" "v1" "persistentvolumes" false;
    PersistentVolumeClaim "" "v1" "persistentvolumeclaims" true;
    Workload "kueue.x-k8s.io" "v1beta2" "workloads" true;
    Node "" "v1" "nodes" false;
    Pod "" "v1" "pods" true;
    NodeReport "berth.dev" "v1" "nodereports" false;
    Lease "coordination.k8s.io" "v1" "leases" true;
}

impl ResourceKind {
    pub fn resource(self) -> ApiResource {
        let (group, version) = self.group_version();
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, self.kind()), self.plural())
    }

    pub fn key(self, namespace: &str, name: &str) -> ManifestKey {
        let (group, _) = self.group_version();
        let namespace = if self.is_namespaced() { namespace } else { "" };
        ManifestKey { group: group.into(), kind: self.kind().into(), namespace: namespace.into(), name: name.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ManifestKey {
    pub group: Name,
    pub kind: Name,
    pub namespace: Name,
    pub name: Name,
}

impl ManifestKey {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group).into();
        let key = Self { group, kind: kind.into(), namespace: namespace.into(), name: name.into() };
        key.resource_kind().map_or(key, |kind| kind.key(namespace, name))
    }

    pub fn resource_kind(&self) -> Option<ResourceKind> {
        ResourceKind::ALL.iter().copied().find(|it| self.kind == it.kind() && self.group == it.group_version().0)
    }

    pub fn namespaced_name(&self) -> NamespacedName {
        NamespacedName { namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

impl fmt::Display for ManifestKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// A pointer, so that files, stores and trials all share one copy.
#[derive(Clone, Debug)]
pub struct RawManifest(Arc<ManifestData>);

#[derive(Debug)]
pub struct ManifestData {
    pub key: ManifestKey,
    pub api_version: Name,
    pub(super) text: PackedText,
    /// Its file, and its offset in the JSON of that.
    pub(super) source: Option<(Arc<SourceFile>, usize)>,
    pub(super) is_stored: bool,
}

impl Deref for RawManifest {
    type Target = ManifestData;

    fn deref(&self) -> &ManifestData {
        &self.0
    }
}

impl From<ManifestData> for RawManifest {
    fn from(data: ManifestData) -> Self {
        Self(Arc::new(data))
    }
}

/// The fields that an API server sets.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServerMetadata {
    pub uid: Option<String>,
    pub creation_timestamp: Option<Timestamp>,
    pub resource_version: String,
}

impl RawManifest {
    pub fn of(value: &Value) -> Self {
        let (api_version, metadata) = (text(&value["apiVersion"]), &value["metadata"]);
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let key = ManifestKey::new(api_version, text(&value["kind"]), namespace, name);
        let is_stored = ServerMetadata::deserialize(metadata).is_ok_and(|metadata| metadata.uid.is_some());
        Self::with_json(key, api_version, &value.to_string(), is_stored)
    }

    pub(super) fn of_workload(workload: &Workload) -> Self {
        let id = ObjectId::of(&workload.metadata);
        let json = serde_json::to_string(workload).unwrap_or_default();
        let key = ResourceKind::Workload.key(&id.namespace, &id.name);
        Self::with_json(key, kueue::API_VERSION, &json, workload.metadata.uid.is_some())
    }

    fn with_json(key: ManifestKey, api_version: &str, json: &str, is_stored: bool) -> Self {
        let text = PackedText::Plain(json.into());
        ManifestData { key, api_version: api_version.into(), text, source: None, is_stored }.into()
    }

    /// For an object that is kept among many.
    pub fn packed(&self, packer: &mut Packer) -> Self {
        self.with_text(packer.pack(&self.json()), self.source.clone())
    }

    /// All of its fields are located at this line.
    pub(super) fn at(&self, Location { file, line }: Location) -> Self {
        let source = Arc::new(SourceFile::new(&file, [(0, line as u32)]));
        self.with_text(PackedText::Plain(self.json().into()), Some((source, 0)))
    }

    fn with_text(&self, text: PackedText, source: Option<(Arc<SourceFile>, usize)>) -> Self {
        let (key, api_version) = (self.key.clone(), self.api_version.clone());
        ManifestData { key, api_version, text, source, is_stored: self.is_stored }.into()
    }

    pub fn json(&self) -> Cow<'_, str> {
        self.text.get()
    }

    /// As the API server would take it in: named, and without the nulls of keys that have nothing under them.
    pub fn written(&self) -> Value {
        let mut value = serde_json::from_str(&self.json()).ok().filter(Value::is_object).unwrap_or_default();
        drop_nulls(&mut value);
        let ManifestKey { kind, namespace, name, .. } = &self.key;
        value["apiVersion"] = self.api_version.as_str().into();
        value["kind"] = kind.as_str().into();
        if value["metadata"].is_null() || value["metadata"].is_object() {
            value["metadata"]["name"] = name.as_str().into();
            if !namespace.is_empty() {
                value["metadata"]["namespace"] = namespace.as_str().into();
            }
        }
        value
    }

    /// [`Self::written`], in the storage version.
    pub fn value(&self) -> Value {
        let mut value = self.written();
        if self.api_version == convert::API_V1BETA1 {
            _ = convert::convert(&mut value, kueue::API_VERSION);
        }
        value
    }

    /// The metadata may lack a name or namespace, which `key` has.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        if self.api_version != convert::API_V1BETA1
            && let Ok(parsed) = serde_json::from_str(&self.json())
        {
            return Ok(parsed);
        }
        serde_path_to_error::deserialize(self.value())
            .map_err(|error| Problem { field: error.path().to_string(), message: error.inner().to_string() })
    }

    /// Parses it, with the name, namespace and UID that the API server would have given it.
    pub(super) fn read<T: Resource + DeserializeOwned>(&self) -> Result<T, Problem> {
        let mut parsed = self.parse::<T>()?;
        let metadata = parsed.meta_mut();
        metadata.name = Some(self.key.name.to_string());
        metadata.namespace = Some(self.key.namespace.to_string()).filter(|namespace| !namespace.is_empty());
        if matches!(
            self.key.resource_kind(),
            Some(ResourceKind::Pod | ResourceKind::Workload | ResourceKind::ResourceClaim)
        ) {
            metadata.uid.get_or_insert_with(|| self.key.to_string());
        }
        Ok(parsed)
    }

    pub(super) fn server_metadata(&self) -> ServerMetadata {
        #[derive(Deserialize)]
        struct StoredObject {
            metadata: ServerMetadata,
        }
        serde_json::from_str::<StoredObject>(&self.json()).map(|object| object.metadata).unwrap_or_default()
    }

    /// Whether it comes from an API server.
    pub(super) fn is_stored(&self) -> bool {
        self.is_stored
    }

    /// Where a field such as `spec.podSets[0].count` is written, or else the nearest thing around it.
    pub fn locate(&self, field: &str) -> Location {
        match &self.source {
            Some((source, start)) => source.locate(*start, &self.json(), field),
            None => Location { file: Name::default(), line: 1 },
        }
    }
}

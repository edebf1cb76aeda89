//! The objects that history is stored in. Doc comments become the descriptions in the CRDs.
//!
//! Each namespace has a numbered series of pages, and the cluster has one more for usage alone. Only the last page of a
//! series, its *head*, takes new records.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::ApiResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Name, meta};

/// The version of what the sections of a page hold.
pub const FORMAT: u32 = 1;
/// Holds a [`PageIndex`], so that a list of metadata tells which pages to read.
pub const INDEX_ANNOTATION: &str = "berth.dev/history-index";
const NAME_PREFIX: &str = "page-";

/// Whole seconds since 1970, as precise as the times of a Workload's conditions.
pub type Second = u32;
/// Days since 1970, in UTC.
pub type Day = u32;

#[derive(kube::CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "HistoryPage", namespaced)]
#[kube(doc = "Records of this namespace's jobs, and its daily usage. Read them with berth history and berth usage.")]
#[serde(default)]
pub struct PageSpec {
    /// The version of the other fields' contents, which are JSON, compressed with gzip and encoded in base64.
    pub format: u32,
    /// The jobs that have ended, one on each line.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub jobs: String,
    /// Resource time by day, namespace, ClusterQueue, user and flavor.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub usage: String,
    /// How far berth has counted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub progress: String,
}

#[derive(kube::CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "ClusterHistoryPage")]
#[kube(doc = "The daily usage of all namespaces, deleted ones included. Read it with berth usage.")]
pub struct ClusterPageSpec {
    #[serde(flatten)]
    pub page: PageSpec,
}

/// Which series of pages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    Cluster,
    Namespace(Name),
}

impl Series {
    pub fn resource(&self) -> ApiResource {
        match self {
            Self::Cluster => ApiResource::erase::<ClusterHistoryPage>(&()),
            Self::Namespace(_) => ApiResource::erase::<HistoryPage>(&()),
        }
    }

    /// Empty for the cluster's.
    pub fn namespace(&self) -> &str {
        match self {
            Self::Cluster => "",
            Self::Namespace(name) => name,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageIndex {
    /// When it last took records. None of its jobs ended later.
    pub written: Second,
    /// Jobs that were recorded before this time are on earlier pages.
    pub jobs_from: Second,
    /// The same for usage.
    pub usage_from: Second,
    pub jobs: usize,
    pub first_job_written: Option<Second>,
    pub first_day: Option<Day>,
    /// Set once the page takes no more records: it keeps the usage of the days before this one, and the next page
    /// takes over the rest.
    pub closed_before: Option<Day>,
    /// Its jobs were removed for their age or size.
    pub has_lost_jobs: bool,
    pub jobs_bytes: usize,
    pub usage_bytes: usize,
    pub progress_bytes: usize,
}

impl PageIndex {
    /// Whether any of its usage counts once it has a successor.
    pub fn keeps_usage(&self) -> bool {
        self.first_day.zip(self.closed_before).is_some_and(|(first, before)| first < before)
    }

    /// With the metadata, as etcd stores it.
    pub fn bytes(&self) -> u64 {
        let sections = [self.jobs_bytes, self.usage_bytes, self.progress_bytes];
        sections.into_iter().map(|bytes| bytes.min(u32::MAX as usize) as u64).sum::<u64>() + 1024
    }

    pub fn annotations(&self) -> Value {
        json!({INDEX_ANNOTATION: json!(self).to_string()})
    }
}

/// What the metadata of a page says.
#[derive(Clone, Debug, PartialEq)]
pub struct PageInfo {
    pub series: Series,
    pub number: u32,
    /// Empty for a page that is yet to be created.
    pub version: Name,
    pub index: PageIndex,
}

impl PageInfo {
    /// `None` for an object that is not named as a page.
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let namespace = metadata.namespace.as_deref().filter(|name| !name.is_empty());
        let index = meta::annotation(metadata, INDEX_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        let info = Self {
            series: namespace.map_or(Series::Cluster, |name| Series::Namespace(name.into())),
            number: metadata.name.as_deref()?.strip_prefix(NAME_PREFIX)?.parse().ok()?,
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            index: index.unwrap_or_default(),
        };
        (metadata.name == Some(info.name())).then_some(info)
    }

    pub fn name(&self) -> String {
        format!("{NAME_PREFIX}{:06}", self.number)
    }
}

impl std::fmt::Display for PageInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.series {
            Series::Cluster => write!(f, "ClusterHistoryPage {}", self.name()),
            Series::Namespace(namespace) => write!(f, "HistoryPage {namespace}/{}", self.name()),
        }
    }
}

/// A page of either kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub info: PageInfo,
    pub spec: PageSpec,
}

impl Page {
    pub fn parse(json: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(deserialize_with = "meta::without_managed_fields")]
            metadata: ObjectMeta,
            #[serde(default)]
            spec: PageSpec,
        }
        let Object { metadata, spec } = serde_json::from_str(json).ok()?;
        Some(Self { info: PageInfo::of(&metadata)?, spec })
    }

    pub fn manifest(&self) -> Value {
        let PageInfo { series, version, index, .. } = &self.info;
        let mut metadata = json!({"name": self.info.name(), "annotations": index.annotations()});
        for (field, value) in [("namespace", series.namespace()), ("resourceVersion", version.as_str())] {
            if !value.is_empty() {
                metadata[field] = value.into();
            }
        }
        let ApiResource { api_version, kind, .. } = series.resource();
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": self.spec})
    }
}

/// Splits pages that are sorted by series and number. The last of each slice is a head.
pub fn by_series(pages: &[PageInfo]) -> impl Iterator<Item = &[PageInfo]> {
    pages.chunk_by(|a, b| a.series == b.series)
}

pub fn sort_pages(pages: &mut [PageInfo]) {
    pages.sort_by(|a, b| (&a.series, a.number).cmp(&(&b.series, b.number)));
}

pub fn is_page(group: &str, kind: &str) -> bool {
    group == "berth.dev" && matches!(kind, "HistoryPage" | "ClusterHistoryPage")
}

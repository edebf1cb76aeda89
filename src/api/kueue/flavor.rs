use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Taint, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_default, schema};

/// A kind of node that quota is counted in, such as a GPU model or a spot pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceFlavor {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: ResourceFlavorSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceFlavorSpec {
    /// Labels of this flavor's nodes. An admitted job gets them as its node selector.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 8, "x-kubernetes-map-type" = "atomic"))]
    pub node_labels: BTreeMap<String, String>,
    /// Taints that a job must tolerate to be given this flavor.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Taints")]
    pub node_taints: Vec<Taint>,
    /// Tolerations that are added to an admitted job.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Tolerations")]
    pub tolerations: Vec<Toleration>,
    /// The Topology of this flavor's nodes. With it, a job is admitted only once its pods have a place.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Subdomain")]
    pub topology_name: Option<String>,
}

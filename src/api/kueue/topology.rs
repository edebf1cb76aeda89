use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The level at which each domain is one node.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// How a cluster's nodes are grouped, such as into blocks and racks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Topology {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    pub spec: TopologySpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopologySpec {
    /// Widest first. They can change only if the host is and stays the last.
    #[schemars(length(min = 1, max = 16))]
    pub levels: Vec<TopologyLevel>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyLevel {
    /// The node label whose value names the domain.
    #[schemars(length(min = 1, max = 316))]
    pub node_label: String,
}

//! A pod set's topology request, and the annotations that it is read from.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{annotation, is_default};
use crate::api::job::{boolean, positive};

/// How close together a pod set's pods must be. Jobs say it in `kueue.x-k8s.io/podset-*` annotations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyRequest {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub required: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub preferred: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unconstrained: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 317))]
    pub pod_index_label: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 317))]
    pub sub_group_index_label: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sub_group_count: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub pod_set_group_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub pod_set_slice_required_topology: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_set_slice_size: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3))]
    pub podset_slice_required_topology_constraints: Vec<SliceConstraint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SliceConstraint {
    #[schemars(length(min = 1, max = 63))]
    pub topology: String,
    #[schemars(range(min = 1))]
    pub size: i32,
}

/// An annotation's key, and what is wrong with its value.
pub type BadAnnotation = (&'static str, &'static str);

impl TopologyRequest {
    /// Reads the annotations of a pod template. Validation checks whether they go together.
    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Result<Self, BadAnnotation> {
        fn read<T>(
            annotations: &BTreeMap<String, String>,
            (key, rule): BadAnnotation,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, BadAnnotation> {
            annotations.get(key).map(|text| parse(text).ok_or((key, rule))).transpose()
        }
        let text = |key: &str| annotations.get(key).cloned();
        let layers = |text: &str| serde_json::from_str::<Vec<_>>(text).ok().filter(|all| (1..=3).contains(&all.len()));
        let unconstrained = (annotation::UNCONSTRAINED_TOPOLOGY, r#"must be "true" or "false""#);
        let size = (annotation::SLICE_SIZE, "must be a whole number, 1 or more");
        let constraints = (
            annotation::SLICE_CONSTRAINTS,
            r#"must be a JSON list of 1 to 3 entries like {"topology": "example.com/rack", "size": 4}"#,
        );
        Ok(Self {
            required: text(annotation::REQUIRED_TOPOLOGY),
            preferred: text(annotation::PREFERRED_TOPOLOGY),
            unconstrained: read(annotations, unconstrained, boolean)?,
            pod_set_group_name: text(annotation::POD_SET_GROUP_NAME),
            pod_set_slice_required_topology: text(annotation::SLICE_TOPOLOGY),
            pod_set_slice_size: read(annotations, size, positive)?,
            podset_slice_required_topology_constraints: read(annotations, constraints, layers)?.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// Every job fills in the index labels, so those alone are no constraint.
    pub fn constrains_placement(&self) -> bool {
        self.required.is_some()
            || self.preferred.is_some()
            || self.unconstrained == Some(true)
            || self.slices().next().is_some()
    }

    /// Each layer's level and size, widest first.
    pub fn slices(&self) -> impl Iterator<Item = (&str, i32)> {
        let layers =
            self.podset_slice_required_topology_constraints.iter().map(|layer| (layer.topology.as_str(), layer.size));
        self.pod_set_slice_required_topology.as_deref().zip(self.pod_set_slice_size).into_iter().chain(layers)
    }
}

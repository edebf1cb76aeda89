//! The nodes from which a PersistentVolume can be used, as kube-scheduler's VolumeBinding and VolumeZone plugins see it,
//! and the claims that a StatefulSet gives its pods.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::api::json::{items, text};
use crate::api::kueue::annotation::COMPONENT_WORKLOAD_INDEX;
use crate::api::meta;
use crate::api::volume::VolumeView;
use crate::model::Name;
use crate::model::node::NodeFacts;
use crate::model::selector::NodeRequirement;

const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
/// Each label that a volume may have, and the label that does instead on a node that lacks it.
const ZONE_LABELS: [(&str, &str); 4] = [
    (ZONE, ZONE),
    (REGION, REGION),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeAffinity {
    nodes: NodeRequirement,
    /// A position in [`ZONE_LABELS`], and the volume's value: names with `__` between them.
    zones: Vec<(usize, Name)>,
}

/// What a StatefulSet's `volumeClaimTemplates` add to its pods, and its pod template does not show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimTemplates {
    first_ordinal: u64,
    /// A pod has one claim for each: the stem, a dash, and its ordinal.
    stems: Vec<Name>,
}

impl ClaimTemplates {
    /// On a StatefulSet's Workloads: `spec.ordinals.start`, a colon, and the stems with commas between them.
    pub const ANNOTATION: &str = "berth.dev/volume-claims";
    /// Claims beyond these are learned from the pods.
    const MAX_STEMS: usize = 16;
    const MAX_PODS: u32 = 1024;

    pub fn of_stateful_set(set: &Value) -> Option<Self> {
        let stem = |claim: &Value| format!("{}-{}", text(&claim["metadata"]["name"]), text(&set["metadata"]["name"]));
        let stems: Vec<_> =
            items(&set["spec"]["volumeClaimTemplates"]).iter().map(|claim| stem(claim).into()).collect();
        (!stems.is_empty())
            .then(|| Self { first_ordinal: set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0), stems })
    }

    /// For the pods of one Workload.
    pub fn of(workload: &ObjectMeta) -> Option<Self> {
        let (start, stems) = meta::annotation(workload, Self::ANNOTATION)?.split_once(':')?;
        let component = meta::annotation(workload, COMPONENT_WORKLOAD_INDEX)?;
        let first_ordinal = u64::from(start.parse::<u32>().ok()?) + u64::from(component.parse::<u32>().ok()?);
        let stems = stems.split(',').filter(|stem| stem.len() <= 253).take(Self::MAX_STEMS).map(Name::new).collect();
        Some(Self { first_ordinal, stems })
    }

    /// By pod.
    pub fn claims(&self, pods: u32) -> impl Iterator<Item = Vec<Name>> {
        let ordinals = (self.first_ordinal..).take(pods.min(Self::MAX_PODS) as usize);
        ordinals.map(|ordinal| self.stems.iter().map(|stem| format!("{stem}-{ordinal}").into()).collect())
    }
}

impl fmt::Display for ClaimTemplates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.first_ordinal, self.stems.join(","))
    }
}

impl VolumeAffinity {
    /// `None` for a volume that every node can use.
    pub fn of(volume: &VolumeView) -> Option<Self> {
        let required = volume.spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let zones = ZONE_LABELS.iter().enumerate().filter_map(|(position, (key, _))| {
            let names = meta::label(&volume.metadata, key)?;
            names.split("__").all(|name| !name.is_empty()).then(|| (position, Name::new(names)))
        });
        let affinity = Self { nodes: NodeRequirement::of_affinity(required), zones: zones.collect() };
        (affinity != Self::default()).then_some(affinity)
    }

    pub fn allows(&self, node: &NodeFacts) -> bool {
        let is_in = |(position, names): &(usize, Name)| {
            let (key, other) = ZONE_LABELS[*position];
            node.labels.get(key).or(node.labels.get(other)).is_some_and(|own| names.split("__").any(|name| name == own))
        };
        let is_in_no_zone = || ZONE_LABELS.iter().all(|(key, _)| node.labels.get(key).is_none());
        self.nodes.matches_node(&node.name, &node.labels) && (self.zones.iter().all(is_in) || is_in_no_zone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stateful_sets_claims_are_named_for_the_ordinals_of_one_workload() {
        let templates = json!([{"metadata": {"name": "data"}}, {"metadata": {"name": "logs"}}]);
        let set =
            json!({"metadata": {"name": "db"}, "spec": {"ordinals": {"start": 5}, "volumeClaimTemplates": templates}});
        let written = ClaimTemplates::of_stateful_set(&set).unwrap().to_string();
        let read = |value: &str| {
            let annotations = json!({ClaimTemplates::ANNOTATION: value, COMPONENT_WORKLOAD_INDEX: "2"});
            ClaimTemplates::of(&serde_json::from_value(json!({"annotations": annotations})).unwrap())
        };
        let claims: Vec<_> = read(&written).unwrap().claims(2).collect();
        assert_eq!(claims, [["data-db-7", "logs-db-7"], ["data-db-8", "logs-db-8"]]);
        assert_eq!(read(&written).unwrap().claims(u32::MAX).count(), 1024);
        assert_eq!([read(""), read("-1:data-db"), ClaimTemplates::of_stateful_set(&json!({}))], [None, None, None]);
    }

    #[test]
    fn a_volume_goes_by_its_node_affinity_and_its_zone_labels() {
        let (old_zone, _) = ZONE_LABELS[2];
        let terms = json!([{"matchExpressions": [{"key": "disk", "operator": "In", "values": ["1"]}]}]);
        let local = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}});
        let labelled = |key: &str, value: &str| json!({"metadata": {"labels": {key: value}}});
        let cases = [
            (json!({}), ("disk", "1"), None),
            (local.clone(), ("disk", "1"), Some(true)),
            (local, ("disk", "2"), Some(false)),
            (labelled(ZONE, "a__b"), (ZONE, "b"), Some(true)),
            (labelled(ZONE, "a__b"), (ZONE, "c"), Some(false)),
            (labelled(ZONE, "a"), (REGION, "r"), Some(false)),
            (labelled(ZONE, "a"), ("disk", "1"), Some(true)),
            (labelled(old_zone, "a"), (ZONE, "a"), Some(true)),
            (labelled(ZONE, "a"), (old_zone, "a"), Some(false)),
            (labelled(ZONE, "a____b"), (ZONE, "c"), None),
        ];
        for (volume, label, allows) in cases {
            let affinity = VolumeAffinity::of(&serde_json::from_value(volume.clone()).unwrap());
            let node = NodeFacts { labels: [label].into_iter().collect(), ..NodeFacts::default() };
            assert_eq!(affinity.map(|affinity| affinity.allows(&node)), allows, "{volume} {label:?}");
        }
    }
}

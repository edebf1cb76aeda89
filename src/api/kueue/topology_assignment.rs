//! Where a Workload's pods go, in the packed form that its status holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// The schema's limit for one slice. A few bytes can describe billions of domains, so no more than this are unpacked.
pub const MAX_DOMAINS: usize = 100_000;

/// How many pods go to each topology domain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopologyAssignment {
    #[schemars(length(min = 1, max = 16))]
    pub levels: Vec<String>,
    #[schemars(length(max = 1000))]
    pub slices: Vec<AssignmentSlice>,
}

/// A run of domains, with what they have in common written once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssignmentSlice {
    #[schemars(range(min = 1))]
    pub domain_count: i32,
    #[schemars(length(min = 1, max = 16))]
    pub values_per_level: Vec<LevelValues>,
    pub pod_counts: PodCounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LevelValues {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub universal: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub individual: Option<IndividualValues>,
}

/// Each value is the prefix, one of the roots and the suffix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IndividualValues {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub prefix: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub suffix: Option<String>,
    #[schemars(length(min = 1, max = 100_000))]
    pub roots: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodCounts {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub universal: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 100_000))]
    pub individual: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DelayedTopologyRequest {
    Pending,
    Ready,
}

/// One label value for each level, and the pods that go there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AssignedDomain {
    pub values: Vec<String>,
    pub count: i32,
}

impl TopologyAssignment {
    pub fn new(levels: Vec<String>, domains: &[AssignedDomain]) -> Self {
        let slices = domains.chunks(MAX_DOMAINS).map(|domains| AssignmentSlice::pack(domains, levels.len()));
        Self { slices: slices.collect(), levels }
    }

    /// The domains, in the order in which ranks fill them.
    pub fn domains(&self) -> impl Iterator<Item = AssignedDomain> {
        self.slices.iter().flat_map(AssignmentSlice::domains).take(MAX_DOMAINS)
    }
}

impl AssignmentSlice {
    pub fn pack(domains: &[AssignedDomain], levels: usize) -> Self {
        let values_at = |level: usize| {
            let values = domains.iter().map(|domain| domain.values.get(level).map_or("", String::as_str));
            LevelValues::pack(&values.collect::<Vec<_>>())
        };
        let counts: Vec<_> = domains.iter().map(|domain| domain.count).collect();
        let pod_counts = match common_value(&counts) {
            Some(count) => PodCounts { universal: Some(count), individual: Vec::new() },
            None => PodCounts { universal: None, individual: counts },
        };
        Self { domain_count: domains.len() as i32, values_per_level: (0..levels).map(values_at).collect(), pod_counts }
    }

    pub fn domains(&self) -> impl Iterator<Item = AssignedDomain> {
        (0..self.domain_count.max(0) as usize).map(|index| AssignedDomain {
            values: self.values_per_level.iter().map(|level| level.at(index)).collect(),
            count: self.pod_counts.individual.get(index).copied().or(self.pod_counts.universal).unwrap_or_default(),
        })
    }
}

impl LevelValues {
    fn pack(values: &[&str]) -> Self {
        if let Some(value) = common_value(values) {
            return Self { universal: Some(value.into()), individual: None };
        }
        let first = values.first().copied().unwrap_or_default();
        let common = |value: &&str| first.bytes().zip(value.bytes()).take_while(|(a, b)| a == b).count();
        let cut = first.floor_char_boundary(values.iter().map(common).min().unwrap_or(0));
        let prefix = (cut > 0).then(|| first[..cut].into());
        let roots = values.iter().map(|value| value[cut..].into()).collect();
        Self { universal: None, individual: Some(IndividualValues { prefix, suffix: None, roots }) }
    }

    fn at(&self, index: usize) -> String {
        match &self.individual {
            Some(IndividualValues { prefix, suffix, roots }) => {
                [prefix.as_ref(), roots.get(index), suffix.as_ref()].into_iter().flatten().cloned().collect()
            }
            None => self.universal.clone().unwrap_or_default(),
        }
    }
}

fn common_value<T: Copy + PartialEq>(values: &[T]) -> Option<T> {
    values.first().copied().filter(|first| values.iter().all(|value| value == first))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_domains_share_is_written_once_and_reads_back() {
        let domain = |host: &str, count| AssignedDomain { values: vec!["r1".into(), host.into()], count };
        let domains = [domain("node-1", 2), domain("node-10", 2), domain("node-é", 2)];
        let packed = TopologyAssignment::new(vec!["rack".into(), "host".into()], &domains);
        let hosts = json!({"individual": {"prefix": "node-", "roots": ["1", "10", "é"]}});
        let slice =
            json!({"domainCount": 3, "valuesPerLevel": [{"universal": "r1"}, hosts], "podCounts": {"universal": 2}});
        assert_eq!(json!(packed.slices), json!([slice]));
        assert_eq!(packed.domains().collect::<Vec<_>>(), domains);
    }
}

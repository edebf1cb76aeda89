//! What pods are charged, in the terms that placement and queueing exchange.
//!
//! Queueing counts what Workloads were admitted for. Placement knows the pods, and reports only the difference.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::resources::CPU;
use super::{Amount, Name, NamespacedName, Resources, Uid};
use crate::api::anchor::NUMA_ANCHOR;
use crate::api::config::{ResourcesConfig, TransformationStrategy};
use crate::api::kueue::CHARGED_TO_ANNOTATION;
use crate::api::meta;
use crate::api::quantity::ResourceList;
use crate::api::small_map::{self, SmallMap};

/// By flavor and resource.
pub type FlavorAmounts = BTreeMap<(Name, Name), Amount>;

/// Whose quota a pod was bound on. The pod carries it, so it outlasts the Workload, the pod's owners and a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChargeRecord {
    pub cluster_queue: Name,
    pub local_queue: Name,
    /// Empty for a pod that cleans up after a deleted job.
    pub workload: Name,
    pub pod_set: Name,
    pub priority: i32,
    /// By resource.
    #[serde(with = "small_map")]
    pub flavors: SmallMap<Name, Name>,
    /// What its DRA devices count for.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub devices: ResourceList,
    /// The extended resources that `devices` has counted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<Name>,
}

#[derive(Serialize, Deserialize)]
struct Annotation<R> {
    pod: Uid,
    #[serde(flatten)]
    record: R,
}

impl ChargeRecord {
    /// A record counts only on the pod that it names. No one can know a UID before the pod exists, and a policy keeps
    /// tenants from changing the annotation afterwards.
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let Annotation { pod, record } =
            serde_json::from_str(meta::annotation(metadata, CHARGED_TO_ANNOTATION)?).ok()?;
        (metadata.uid.as_deref() == Some(&*pod)).then_some(record)
    }

    pub fn to_annotation(&self, pod: &Uid) -> String {
        serde_json::json!(Annotation { pod: pod.clone(), record: self }).to_string()
    }

    pub fn account(&self, namespace: &Name) -> AccountKey {
        let workload = NamespacedName { namespace: namespace.clone(), name: self.workload.clone() };
        AccountKey { workload, queue: self.cluster_queue.clone() }
    }
}

/// Stands for the pods that were bound under one Workload in one ClusterQueue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey {
    pub workload: NamespacedName,
    pub queue: Name,
}

/// What the pods of an account are charged beyond the quota that their Workload holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    /// By the pods whose pod set holds quota. Negative for a lone pod that has shrunk. No entry is zero.
    pub usage: FlavorAmounts,
    /// By the others: their Workload is gone, holds no quota in the queue, or has other flavors now.
    pub leftover: Option<(FlavorAmounts, LeftoverPods)>,
}

/// Pods that outlive their Workload's quota.
#[derive(Clone, Debug, PartialEq)]
pub struct LeftoverPods {
    pub local_queue: Name,
    pub priority: i32,
    /// The second in which the newest was created.
    pub created: i64,
    /// All of them are being deleted.
    pub stopping: bool,
    /// The second in which the last grace period ends, of those that have begun.
    pub grace_ends: i64,
}

/// From placement to queueing, before it decides.
#[derive(Debug, Default)]
pub struct ChargeDelta {
    /// `None` for an account that no longer has any.
    pub excesses: BTreeMap<AccountKey, Option<Excess>>,
    /// The ClusterQueues whose free quota placement needs.
    pub asked: Vec<Name>,
}

/// From queueing to placement, after it has decided.
#[derive(Debug, Default)]
pub struct QuotaReply {
    /// What each ClusterQueue that was asked for could take now.
    pub free: BTreeMap<Name, FlavorAmounts>,
    /// Leftover pods that have to go.
    pub preempted: Vec<AccountKey>,
}

/// What a pod's requests count for under quota. `transformed` is called with the input and each output of every
/// transformation that applies. There is one pass: outputs are never inputs.
pub fn quota_requests(
    mut inputs: Resources,
    config: &ResourcesConfig,
    mut transformed: impl FnMut(&str, &Name),
) -> Resources {
    inputs.retain(|name, _| name != NUMA_ANCHOR);
    inputs.retain(|name, _| !config.exclude_resource_prefixes.iter().any(|prefix| name.starts_with(prefix)));
    let (mut kept, mut generated) = (inputs.clone(), Resources::default());
    for rule in &config.transformations {
        let Some(input) = inputs.find(&rule.input) else { continue };
        let multiplier = rule.multiply_by.as_ref().and_then(|name| inputs.find(name));
        let input = multiplier.map_or(input, |multiplier| scale(input, multiplier.millis(), 1000));
        for (output, factor) in &rule.outputs {
            *generated.entry(output) += scale(input, factor.nanos().unwrap_or_default(), 1_000_000_000);
            transformed(&rule.input, output);
        }
        kept.retain(|name, _| name != rule.input || rule.strategy == TransformationStrategy::Retain);
    }
    for (name, amount) in generated.iter() {
        *kept.entry(name) += amount.max(Amount::ZERO);
    }
    let rounded = |name: &Name, amount: Amount| if name == CPU { amount } else { Amount::from_units(amount.units()) };
    kept.iter().map(|(name, amount)| (name.clone(), rounded(name, amount))).collect()
}

/// Rounds up, and saturates.
fn scale(amount: Amount, numerator: i128, denominator: i128) -> Amount {
    let product = amount.millis().saturating_mul(numerator);
    Amount::from_millis(product.saturating_add(denominator - 1).div_euclid(denominator))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_counts_only_on_the_pod_that_it_names() {
        let flavors = [("cpu".into(), "spot".into())].into_iter().collect();
        let record = ChargeRecord { cluster_queue: "q".into(), priority: -3, flavors, ..ChargeRecord::default() };
        let read = |uid: &str, text: &str| {
            let metadata = json!({"uid": uid, "annotations": {CHARGED_TO_ANNOTATION: text}});
            ChargeRecord::of(&serde_json::from_value(metadata).unwrap())
        };
        let text = record.to_annotation(&"one".into());
        assert_eq!(read("one", &text), Some(record));
        assert_eq!([read("copy", &text), read("one", "{}"), read("one", "[")], [None, None, None]);
    }
}

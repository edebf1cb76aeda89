//! The sections of the configuration that shape queueing.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{DeviceClassMapping, duration, read};
use crate::api::quantity::ResourceList;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct WaitForPodsReady {
    /// Whether the file has this section at all.
    #[serde(skip, default = "crate::api::meta::default_true")]
    pub is_configured: bool,
    /// The feature gate `DisableWaitForPodsReady`: no `PodsReady` condition is written, and no job times out.
    #[serde(skip)]
    pub is_disabled: bool,
    #[serde(deserialize_with = "duration::required")]
    pub timeout: Duration,
    #[serde(deserialize_with = "duration::optional")]
    recovery_timeout: Option<Duration>,
    pub block_admission: bool,
    pub requeuing_strategy: RequeuingStrategy,
}

impl WaitForPodsReady {
    /// How long pods that were ready may take to be ready again. `None` means for ever.
    pub fn recovery_timeout(&self) -> Option<Duration> {
        Some(self.recovery_timeout.unwrap_or(self.timeout)).filter(|timeout| !timeout.is_zero())
    }
}

impl Default for WaitForPodsReady {
    fn default() -> Self {
        Self {
            is_configured: false,
            is_disabled: false,
            timeout: Duration::from_mins(30),
            recovery_timeout: None,
            block_admission: false,
            requeuing_strategy: RequeuingStrategy::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RequeuingStrategy {
    pub timestamp: RequeuingTimestamp,
    pub backoff_limit_count: Option<u32>,
    pub backoff_base_seconds: u32,
    pub backoff_max_seconds: u32,
}

impl Default for RequeuingStrategy {
    fn default() -> Self {
        Self {
            timestamp: RequeuingTimestamp::Eviction,
            backoff_limit_count: None,
            backoff_base_seconds: 60,
            backoff_max_seconds: 3600,
        }
    }
}

/// Which time gives a Workload its position in the queue after its pods were not ready in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum RequeuingTimestamp {
    Eviction,
    Creation,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct FairSharingConfig {
    pub preemption_strategies: Vec<PreemptionStrategy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum PreemptionStrategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct AdmissionFairSharing {
    /// Zero means that only current usage counts.
    #[serde(deserialize_with = "duration::required")]
    pub usage_half_life_time: Duration,
    #[serde(deserialize_with = "duration::required")]
    pub usage_sampling_interval: Duration,
    /// A resource that is not listed weighs 1.
    pub resource_weights: BTreeMap<String, f64>,
}

impl Default for AdmissionFairSharing {
    fn default() -> Self {
        Self {
            usage_half_life_time: Duration::ZERO,
            usage_sampling_interval: Duration::from_mins(5),
            resource_weights: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ResourcesConfig {
    pub quota_check_strategy: QuotaCheckStrategy,
    pub exclude_resource_prefixes: Vec<String>,
    pub transformations: Vec<Transformation>,
    pub device_class_mappings: Vec<DeviceClassMapping>,
}

/// What a request for a resource that the ClusterQueue does not cover does to admission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum QuotaCheckStrategy {
    #[default]
    BlockUndeclared,
    IgnoreUndeclared,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Transformation {
    pub input: String,
    pub strategy: TransformationStrategy,
    pub multiply_by: Option<String>,
    pub outputs: ResourceList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TransformationStrategy {
    #[default]
    Retain,
    Replace,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RetentionPolicies {
    pub workloads: WorkloadRetention,
}

/// `None` keeps the object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct WorkloadRetention {
    #[serde(deserialize_with = "duration::optional")]
    pub after_finished: Option<Duration>,
    #[serde(deserialize_with = "duration::optional")]
    pub after_deactivated_by_kueue: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Metrics {
    pub enable_cluster_queue_resources: bool,
    pub local_queue_metrics: LocalQueueMetrics,
}

impl Default for Metrics {
    fn default() -> Self {
        let local_queue_metrics = LocalQueueMetrics { enable: true, local_queue_selector: None };
        Self { enable_cluster_queue_resources: false, local_queue_metrics }
    }
}

/// On when the whole section is absent, but off in a section that omits `enable`, as in Kueue.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct LocalQueueMetrics {
    pub enable: bool,
    #[serde(deserialize_with = "read::strict_selector")]
    pub local_queue_selector: Option<LabelSelector>,
}

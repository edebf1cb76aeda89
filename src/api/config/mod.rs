//! Kueue's Configuration file, with berth's own settings under the key `berth`.

mod duration;
mod foreign;
mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

pub use self::duration::parse_duration;
pub use self::read::{ConfigError, decode, only_document, read_document, syntax_hint};
use super::kueue::{FRAMEWORKS, Restraint, framework};
use super::quantity::ResourceList;
use super::{DEFAULT_NAMESPACE, Name};

/// The settings that berth acts on, with defaults filled in. See [`Config::load`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    /// berth's own namespace. Jobs there are never queued.
    pub namespace: Name,
    pub manage_jobs_without_queue_name: bool,
    /// Unset means every namespace. `kube-system` and `namespace` are left out either way.
    #[serde(deserialize_with = "read::strict_selector")]
    pub managed_jobs_namespace_selector: Option<LabelSelector>,
    pub integrations: Integrations,
    pub wait_for_pods_ready: WaitForPodsReady,
    /// Fair sharing is on if this is present.
    pub fair_sharing: Option<FairSharing>,
    pub admission_fair_sharing: Option<AdmissionFairSharing>,
    pub resources: Resources,
    pub object_retention_policies: RetentionPolicies,
    pub metrics: Metrics,
    pub leader_election: LeaderElection,
    pub berth: BerthSettings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            namespace: DEFAULT_NAMESPACE.into(),
            manage_jobs_without_queue_name: false,
            managed_jobs_namespace_selector: None,
            integrations: Integrations::default(),
            wait_for_pods_ready: WaitForPodsReady::default(),
            fair_sharing: None,
            admission_fair_sharing: None,
            resources: Resources::default(),
            object_retention_policies: RetentionPolicies::default(),
            metrics: Metrics::default(),
            leader_election: LeaderElection::default(),
            berth: BerthSettings::default(),
        }
    }
}

impl Config {
    /// The namespaces whose pods are never held or refused.
    pub fn exempt_namespaces(&self) -> impl Iterator<Item = &str> {
        self.unmanaged_namespaces().into_iter().chain(self.berth.exempt_namespaces.iter().map(Name::as_str))
    }

    /// Namespaces whose jobs are never queued, whatever the selector says.
    pub fn unmanaged_namespaces(&self) -> [&str; 2] {
        ["kube-system", &self.namespace]
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct BerthSettings {
    /// False runs placement only, beside a Kueue that does the queueing.
    pub queueing: bool,
    /// Nodes that take no pinning pod until their agent has reported.
    #[serde(deserialize_with = "read::strict_selector")]
    pub require_report: Option<LabelSelector>,
    /// Namespaces, besides berth's own and `kube-system`, whose pods are never refused.
    pub exempt_namespaces: Vec<Name>,
    /// Report what placement would refuse, and refuse nothing.
    pub shadow: bool,
    /// Let pods bind while berth is down.
    pub gate_fail_open: bool,
    /// How long a node's agent may be silent before its report is no longer trusted.
    #[serde(rename = "reportTimeoutSeconds", deserialize_with = "duration::seconds")]
    pub report_timeout: Duration,
    /// How long after the gate's answer the API server may still commit a Binding.
    #[serde(rename = "bindDeadlineSeconds", deserialize_with = "duration::seconds")]
    pub bind_deadline: Duration,
}

impl BerthSettings {
    /// Whether pods go ahead unchecked while berth is down.
    pub fn fails_open(&self) -> bool {
        self.gate_fail_open || self.shadow
    }
}

impl Default for BerthSettings {
    fn default() -> Self {
        Self {
            queueing: true,
            require_report: None,
            exempt_namespaces: Vec::new(),
            shadow: false,
            gate_fail_open: false,
            report_timeout: Duration::from_secs(30),
            bind_deadline: Duration::from_secs(35),
        }
    }
}

/// berth always takes its Lease, since that is how a restart learns what the last process left open.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct LeaderElection {
    #[serde(rename = "resourceName")]
    pub lease_name: Name,
    #[serde(deserialize_with = "duration::required")]
    pub lease_duration: Duration,
    #[serde(deserialize_with = "duration::required")]
    pub renew_deadline: Duration,
    #[serde(deserialize_with = "duration::required")]
    pub retry_period: Duration,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            lease_name: "berth".into(),
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Integrations {
    /// Empty means batch Jobs.
    frameworks: Vec<String>,
    /// Kinds whose own controllers create their Workloads.
    pub external_frameworks: Vec<ExternalFramework>,
    pub label_keys_to_copy: Vec<String>,
}

impl Integrations {
    /// A kind whose pods are held one by one brings `pod` with it.
    pub fn enables(&self, name: &str) -> bool {
        let listed = |name: &str| self.frameworks.iter().any(|listed| listed == name);
        let needs_pods = || FRAMEWORKS.iter().any(|known| known.restraint == Restraint::Gate && listed(known.name));
        listed(name)
            || (name == framework::JOB.name && self.frameworks.is_empty())
            || (name == framework::POD.name && needs_pods())
    }

    /// `key` is as [`super::meta::kind_key`] gives it.
    pub fn external(&self, key: &str) -> Option<&ExternalFramework> {
        let (kind, group) = key.split_once('.')?;
        self.external_frameworks.iter().find(|known| known.kind == kind && known.group == group)
    }
}

/// Written as `Kind.version.group`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct ExternalFramework {
    pub kind: String,
    pub version: String,
    pub group: String,
}

impl TryFrom<String> for ExternalFramework {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.splitn(3, '.').collect::<Vec<_>>()[..] {
            [kind, version, group] if ![kind, version, group].contains(&"") => {
                Ok(Self { kind: kind.into(), version: version.into(), group: group.into() })
            }
            _ => Err(format!("write {text:?} as Kind.version.group, such as Foo.v1.example.com")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct WaitForPodsReady {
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

/// Which time gives a Workload its place in line after its pods were not ready in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum RequeuingTimestamp {
    Eviction,
    Creation,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct FairSharing {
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
pub struct Resources {
    pub quota_check_strategy: QuotaCheckStrategy,
    pub exclude_resource_prefixes: Vec<String>,
    pub transformations: Vec<Transformation>,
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

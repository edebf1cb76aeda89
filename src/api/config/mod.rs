//! Kueue's Configuration file, with berth's own settings under the key `berth`.

mod devices;
mod duration;
mod embedded;
mod feature_gates;
mod history;
mod queueing;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod tls;
mod unsupported;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

pub use self::devices::DeviceClassMapping;
pub use self::duration::parse_duration;
pub use self::embedded::{embedded_configuration, may_embed_configuration};
pub use self::feature_gates::Features;
pub use self::history::HistorySettings;
pub use self::queueing::*;
pub use self::read::{ConfigError, decode, only_document, read_configuration, read_document, syntax_hint};
pub use self::schema::json_schema;
pub use self::tls::{TlsSettings, TlsVersion};
use super::kueue::{FRAMEWORKS, framework};
use super::quantity::{Quantity, ResourceList};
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
    pub fair_sharing: Option<FairSharingConfig>,
    pub admission_fair_sharing: Option<AdmissionFairSharing>,
    pub resources: ResourcesConfig,
    pub object_retention_policies: RetentionPolicies,
    pub metrics: Metrics,
    pub leader_election: LeaderElection,
    pub tls: TlsSettings,
    /// From `featureGates`.
    #[serde(skip)]
    pub features: Features,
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
            resources: ResourcesConfig::default(),
            object_retention_policies: RetentionPolicies::default(),
            metrics: Metrics::default(),
            leader_election: LeaderElection::default(),
            tls: TlsSettings::default(),
            features: Features::default(),
            berth: BerthSettings::default(),
        }
    }
}

impl Config {
    /// The namespaces whose pods are never held or refused.
    pub fn exempt_namespaces(&self) -> impl Iterator<Item = &str> {
        self.unmanaged_namespaces().into_iter().chain(self.berth.exempt_namespaces.iter().map(Name::as_str))
    }

    /// Whether every pod of a managed namespace needs a Workload, its own or an owner's.
    pub fn queues_every_pod(&self) -> bool {
        self.berth.queueing && self.manage_jobs_without_queue_name && self.integrations.enables(framework::POD.name)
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
    /// Nodes that take no pod that a kubelet may pin until their agent has reported.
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
    /// How long a change must last before it takes queued work out of the queues.
    #[serde(rename = "releaseDelaySeconds", deserialize_with = "duration::seconds")]
    pub release_delay: Duration,
    /// How long after the binding webhook's answer the API server may still commit a Binding.
    #[serde(rename = "bindDeadlineSeconds", deserialize_with = "duration::seconds")]
    pub bind_deadline: Duration,
    /// How much a pod may ask beyond its pod set even on a full queue, as injected sidecars do. It is still charged.
    pub pod_margin: ResourceList,
    pub history: HistorySettings,
    /// The users and service accounts, such as a pipeline's, that may name the submitter of a job.
    pub submitter_delegates: Vec<Name>,
    /// Make kubelets pin a pod's CPUs beside its DRA devices. Every agent then needs `--steer-kubelet`.
    pub steer_kubelet: bool,
    /// DeviceClasses whose devices are equally near to every NUMA node.
    pub device_classes_without_numa: Vec<Name>,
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
            submitter_delegates: Vec::new(),
            shadow: false,
            history: HistorySettings::default(),
            gate_fail_open: false,
            report_timeout: Duration::from_secs(30),
            release_delay: Duration::from_mins(15),
            bind_deadline: Duration::from_secs(35),
            pod_margin: [("cpu".into(), Quantity::new("1")), ("memory".into(), Quantity::new("1Gi"))].into(),
            steer_kubelet: false,
            device_classes_without_numa: Vec::new(),
        }
    }
}

/// Leader election is always on, since a restart learns from the Lease which Bindings the last process left open.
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
    /// Enabling a kind whose pods wait behind a scheduling gate also enables `pod`.
    pub fn enables(&self, name: &str) -> bool {
        let listed = |name: &str| self.frameworks.iter().any(|listed| listed == name);
        let needs_pods = || FRAMEWORKS.iter().any(|known| known.uses_scheduling_gate() && listed(known.name));
        listed(name)
            || (name == framework::JOB.name && self.frameworks.is_empty())
            || (name == framework::POD.name && needs_pods())
            || (name == framework::RAY_CLUSTER.name && listed(framework::RAY_SERVICE.name))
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

//! Kueue's Configuration file, with berth's own settings under `berth`.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{DEFAULT_NAMESPACE, Name};

/// The settings in force, with defaults filled in.
#[derive(Clone, Debug)]
pub struct Config {
    pub namespace: Name,
    pub leader_election: LeaderElection,
    pub berth: BerthSettings,
}

/// berth always takes its Lease, since that is how a restart learns what the last process left open.
#[derive(Clone, Debug)]
pub struct LeaderElection {
    pub lease_name: Name,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

#[derive(Clone, Debug)]
pub struct BerthSettings {
    pub queueing: bool,
    pub require_report: Option<LabelSelector>,
    /// Beside berth's own namespace and `kube-system`.
    pub exempt_namespaces: Vec<Name>,
    pub shadow: bool,
    pub gate_fail_open: bool,
    /// `reportTimeoutSeconds`: how long an agent may be silent.
    pub report_timeout: Duration,
    /// `bindDeadlineSeconds`: how long after the gate's answer the API server may still commit a Binding.
    pub bind_deadline: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            namespace: DEFAULT_NAMESPACE.into(),
            leader_election: LeaderElection {
                lease_name: "berth".into(),
                lease_duration: Duration::from_secs(15),
                renew_deadline: Duration::from_secs(10),
                retry_period: Duration::from_secs(2),
            },
            berth: BerthSettings {
                queueing: true,
                require_report: None,
                exempt_namespaces: Vec::new(),
                shadow: false,
                gate_fail_open: false,
                report_timeout: Duration::from_secs(30),
                bind_deadline: Duration::from_secs(35),
            },
        }
    }
}

impl Config {
    /// The settings, and a notice for each one that is accepted but has no effect on berth.
    pub fn parse(_text: &str) -> Result<(Self, Vec<String>), std::fmt::Error> {
        Err(std::fmt::Error)
    }
}

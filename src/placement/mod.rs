//! Which node takes a pod. Pure: no I/O, async or clock.

mod audit;
mod claims;
mod endings;
mod fit;
pub mod kubelet;
pub mod ledger;
mod lineage;
mod node;
mod pod;
mod score;
mod shared;
mod site;
pub mod topology;
mod victims;

use std::time::Duration;

pub use self::audit::{Finding, RejectionCause};
use self::ledger::{Applicant, Attempt};
pub use self::lineage::Lineage;
pub use self::node::NodeUpdate;
pub use self::pod::Pod;
use crate::api::config::Config;
use crate::model::Name;
use crate::model::selector::Selector;

/// A point in time, on a clock that never jumps.
pub type Moment = Duration;

/// The settings that placement depends on.
#[derive(Clone, Debug)]
pub struct Rules {
    exempt_namespaces: Vec<Name>,
    require_report: Option<Selector>,
    report_timeout: Duration,
    bind_deadline: Duration,
    shadow: bool,
    /// Beside another queueing controller, that one does.
    ungates: bool,
}

impl Rules {
    pub fn new(config: &Config) -> Self {
        Self {
            exempt_namespaces: config.exempt_namespaces().map(Name::new).collect(),
            require_report: config.berth.require_report.as_ref().map(Selector::from),
            report_timeout: config.berth.report_timeout,
            bind_deadline: config.berth.bind_deadline,
            shadow: config.berth.shadow,
            ungates: config.berth.queueing,
        }
    }

    pub fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// Whether the request itself shows that it is never to be refused.
    pub fn excuses(&self, attempt: &Attempt) -> bool {
        match &attempt.applicant {
            _ if attempt.observe_only => true,
            Applicant::Existing(pod) => self.exempts_namespace(&pod.namespace),
            Applicant::New { pod, .. } => self.exempts(pod),
        }
    }

    fn exempts_namespace(&self, namespace: &str) -> bool {
        self.exempt_namespaces.iter().any(|exempt| exempt == namespace)
    }

    /// Exempt pods are counted, but never held or refused.
    fn exempts(&self, pod: &Pod) -> bool {
        pod.critical || pod.static_uid.is_some() || self.exempts_namespace(&pod.id.namespace)
    }

    /// Whether the extender lets the pod go anywhere.
    fn waves_through(&self, pod: &Pod) -> bool {
        self.shadow || self.exempts(pod)
    }
}

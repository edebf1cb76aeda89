//! The settings that placement depends on.

use std::sync::Arc;
use std::time::Duration;

use super::{BindPod, BindRequest, MonotonicTime};
use crate::api::config::Config;
use crate::model::Name;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;

#[derive(Clone, Debug)]
pub struct PlacementSettings {
    exempt_namespaces: Vec<Name>,
    pub(super) require_report: Option<Selector>,
    report_timeout: Duration,
    pub(super) bind_deadline: Duration,
    pub(super) shadow: bool,
    /// False beside another queueing controller, which removes the topology scheduling gates itself.
    pub(super) ungates: bool,
    /// What pods are charged by. `None` beside another queueing controller, which knows nothing of such charges.
    pub(super) quota: Option<Arc<Config>>,
    pub(super) queues_every_pod: bool,
    pub(super) queues_unlabelled_jobs: bool,
    pub(super) device_classes_without_numa: Vec<Name>,
}

impl Default for PlacementSettings {
    fn default() -> Self {
        Self::new(&Config::default())
    }
}

impl PlacementSettings {
    pub fn new(config: &Config) -> Self {
        Self {
            exempt_namespaces: config.exempt_namespaces().map(Name::new).collect(),
            require_report: config.berth.require_report.as_ref().map(Selector::from),
            report_timeout: config.berth.report_timeout,
            bind_deadline: config.berth.bind_deadline,
            shadow: config.berth.shadow,
            ungates: config.berth.queueing,
            quota: config.berth.queueing.then(|| Arc::new(config.clone())),
            queues_every_pod: config.queues_every_pod(),
            device_classes_without_numa: config.berth.device_classes_without_numa.clone(),
            queues_unlabelled_jobs: config.manage_jobs_without_queue_name,
        }
    }

    /// For the tools, which read no jobs and so cannot tell that a pod has none.
    pub fn without_jobs(self) -> Self {
        Self { queues_every_pod: false, ..self }
    }

    pub fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// Whether the request itself shows that it is never to be refused.
    pub fn is_exempt(&self, request: &BindRequest) -> bool {
        match &request.pod {
            _ if request.observe_only => true,
            BindPod::Existing(pod) => self.exempts_namespace(&pod.namespace),
            BindPod::New { pod, .. } | BindPod::Read(pod) => {
                self.exempts_from_quota(pod) || (pod.critical && pod.pod_set.is_none() && !self.queues_every_pod)
            }
        }
    }

    fn exempts_namespace(&self, namespace: &str) -> bool {
        self.exempt_namespaces.iter().any(|exempt| exempt == namespace)
    }

    /// Only an administrator decides that. A kubelet runs no mirror pod that it has not made itself.
    pub(super) fn exempts_from_quota(&self, pod: &PodInfo) -> bool {
        pod.static_uid.is_some() || self.exempts_namespace(&pod.id.namespace)
    }

    /// Whether the pod is charged if it has a queue.
    pub(super) fn charges(&self, pod: &PodInfo) -> bool {
        self.quota.is_some() && !self.exempts_from_quota(pod)
    }

    /// Exempt pods are counted, but never held or refused, except a critical pod for its quota.
    pub(super) fn exempts(&self, pod: &PodInfo) -> bool {
        pod.critical || self.exempts_from_quota(pod)
    }

    /// Whether the extender lets the pod go anywhere.
    pub(super) fn skips_extender(&self, pod: &PodInfo) -> bool {
        self.shadow || self.exempts(pod)
    }

    /// The last moment at which a heartbeat of this time is not overdue.
    pub(super) fn heartbeat_deadline(&self, renewed_at: MonotonicTime) -> MonotonicTime {
        renewed_at.saturating_add(self.report_timeout)
    }

    /// The earliest that is not overdue now.
    pub(super) fn oldest_heartbeat(&self, now: MonotonicTime) -> MonotonicTime {
        now.saturating_sub(self.report_timeout)
    }

    pub(super) fn is_heartbeat_overdue(&self, renewed_at: Option<MonotonicTime>, now: MonotonicTime) -> bool {
        renewed_at.is_none_or(|renewed_at| renewed_at < self.oldest_heartbeat(now))
    }
}

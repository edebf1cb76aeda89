//! What a node's kubelet can do, as far as that depends on its version and its feature gates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Amount, Name};
use crate::api::device_class::DEVICE_CLASS_PREFIX;
use crate::api::node::NodeStatusView;
use crate::api::node_report::Report;
use crate::api::pod::{ContainerView, PodSpecView};
use crate::api::version::{Behavior, FeatureGate, minor_version};

/// The extended resources that some DeviceClass stands for.
pub type DraResources = Arc<BTreeSet<Name>>;

/// A feature that a node lists in `status.declaredFeatures`, and that a pod can need in order to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeclaredFeature {
    RestartAllContainers,
    HostNetworkInUserNamespace,
}

impl DeclaredFeature {
    const ALL: [Self; 2] = [Self::RestartAllContainers, Self::HostNetworkInUserNamespace];

    /// Also the name of its feature gate.
    pub fn name(self) -> &'static str {
        match self {
            Self::RestartAllContainers => "RestartAllContainersOnContainerExits",
            Self::HostNetworkInUserNamespace => "UserNamespacesHostNetworkSupport",
        }
    }

    /// What in a pod needs it.
    pub fn needed_for(self) -> &'static str {
        match self {
            Self::RestartAllContainers => "a restart rule with the action RestartAllContainers",
            Self::HostNetworkInUserNamespace => "hostNetwork together with hostUsers: false",
        }
    }

    pub fn needed_by(spec: &PodSpecView) -> Vec<Self> {
        let restarts_all =
            |it: &ContainerView| it.restart_policy_rules.iter().any(|rule| rule.action == "RestartAllContainers");
        let is_needed = |feature: &Self| match feature {
            Self::RestartAllContainers => spec.init_containers.iter().chain(&spec.containers).any(restarts_all),
            Self::HostNetworkInUserNamespace => (spec.host_network, spec.host_users) == (Some(true), Some(false)),
        };
        Self::ALL.into_iter().filter(is_needed).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeFeatures {
    /// The kubelet's minor version, by the Node.
    minor: Option<u32>,
    /// `None` if the Node lists no feature at all.
    declared: Option<Vec<DeclaredFeature>>,
    pub dra_resources: DraResources,
    kubelet: KubeletAbilities,
}

/// The default is a kubelet of unknown version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct KubeletAbilities {
    checks_declared_features: bool,
    /// Its version may have a feature without declaring it.
    may_omit_features: bool,
    takes_dra_resources: bool,
    totals_skip_dra_resources: bool,
    ignores_numeric_tolerations: bool,
}

impl NodeFeatures {
    pub fn of(status: &NodeStatusView) -> Self {
        let listed = &status.declared_features;
        let declared = DeclaredFeature::ALL.into_iter().filter(|feature| listed.iter().any(|it| it == feature.name()));
        let mut features = Self {
            minor: minor_version(&status.node_info.kubelet_version),
            declared: (!listed.is_empty()).then(|| declared.collect()),
            ..Self::default()
        };
        features.set_report(None);
        features
    }

    /// Only a report shows the kubelet's feature gates. Without one, they are taken to have their defaults.
    pub fn set_report(&mut self, report: Option<&Report>) {
        let (unset, minor) = (BTreeMap::new(), self.minor.or_else(|| minor_version(&report?.kubelet_version)));
        let gates = report.map_or(&unset, |report| &report.settings.feature_gates);
        self.kubelet = minor.map_or_else(KubeletAbilities::default, |minor| {
            let compares = FeatureGate::TaintTolerationComparisonOperators;
            KubeletAbilities {
                checks_declared_features: FeatureGate::NodeDeclaredFeatures.is_on(minor, gates) == Some(true),
                may_omit_features: !Behavior::KnownDeclaredFeatures.is_in(minor),
                takes_dra_resources: FeatureGate::DRAExtendedResource.is_on(minor, gates) == Some(true),
                totals_skip_dra_resources: Behavior::TotalsSkipDraResources.is_in(minor),
                // An API server stores such a toleration only with the gate on, which speaks for the kubelet's too.
                ignores_numeric_tolerations: compares.is_on(minor, gates) == Some(false)
                    && (report.is_some() || !compares.exists_in(minor)),
            }
        });
    }

    /// The first needed feature that the Node does not declare. The scheduler keeps the pod off it then.
    pub fn undeclared(&self, needed: &[DeclaredFeature]) -> Option<DeclaredFeature> {
        let is_declared = |feature| self.declared.as_ref().is_some_and(|declared| declared.contains(feature));
        needed.iter().find(|feature| !is_declared(*feature) && !self.kubelet.may_omit_features).copied()
    }

    /// Whether the kubelet, too, rejects a pod for an [`Self::undeclared`] feature.
    pub fn is_checked_by_kubelet(&self) -> bool {
        self.kubelet.checks_declared_features || self.declared.is_some()
    }

    pub fn ignores_numeric_tolerations(&self) -> bool {
        self.kubelet.ignores_numeric_tolerations
    }

    /// Whether the kubelet reads in a pod's status which resources a DRA claim serves.
    pub fn reads_dra_claims(&self) -> bool {
        self.kubelet.totals_skip_dra_resources
    }

    /// `listed` is the Node's allocatable amount. A device plugin that offers any goes first.
    pub(super) fn is_served_by_dra(&self, resource: &str, listed: impl FnOnce() -> Option<Amount>) -> bool {
        self.kubelet.takes_dra_resources
            && (resource.starts_with(DEVICE_CLASS_PREFIX) || self.dra_resources.contains(resource))
            && listed().is_none_or(|amount| self.kubelet.totals_skip_dra_resources && amount.is_zero())
    }
}

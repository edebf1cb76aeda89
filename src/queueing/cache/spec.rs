//! ClusterQueues, Cohorts and LocalQueues in the form that decisions use.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::api::config::parse_duration;
use crate::api::kueue::{self, FlavorSearch, StopPolicy, annotation};
use crate::api::meta;
use crate::api::quantity::Quantity;
use crate::model::queue_policy::QueuePolicyInfo;
use crate::model::selector::Selector;
use crate::model::{Amount, Name};

/// A QueuePolicy, or what is wrong with it.
pub type ParsedPolicy = Result<Arc<QueuePolicyInfo>, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QuotaLimits {
    pub nominal: Amount,
    pub borrowing: Option<Amount>,
    pub lending: Option<Amount>,
}

/// Resources that a pod set gets from one flavor.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceGroupInfo {
    pub resources: Vec<Name>,
    pub flavors: Vec<FlavorQuotasInfo>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FlavorQuotasInfo {
    pub name: Name,
    /// One entry for each of the group's resources, in the same order.
    pub limits: Vec<QuotaLimits>,
}

/// A flavor of a ClusterQueue, by the position of its resource group and its position there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupFlavor {
    pub group: usize,
    pub flavor: usize,
}

/// A resource of a ClusterQueue, by the position of its resource group and its position there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupResource {
    pub group: usize,
    pub resource: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AdmissionCheckRuleInfo {
    pub name: Name,
    /// Empty means all.
    pub on_flavors: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterQueueInfo {
    pub cohort: Option<Name>,
    pub groups: Vec<ResourceGroupInfo>,
    pub weight: f64,
    pub strict: bool,
    pub admission_fair_sharing: bool,
    /// `None` matches no namespace.
    pub namespaces: Option<Selector>,
    pub fungibility: Fungibility,
    pub preemption: PreemptionPolicies,
    pub checks: Vec<AdmissionCheckRuleInfo>,
    pub starvation_guard: Option<Duration>,
    pub min_run_time: Option<Duration>,
    /// Its `starvation_guard` and `min_run_time` have replaced those of the annotations.
    pub policy: Option<Arc<QueuePolicyInfo>>,
    pub stop: StopPolicy,
    pub terminating: bool,
    /// What is wrong with an object that got past the webhook.
    pub defect: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fungibility {
    pub search_past_borrowing: bool,
    pub search_past_preemption: bool,
    pub prefer_preemption: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PreemptionPolicies {
    pub within_cluster_queue: PreemptionPolicy,
    pub reclaim_within_cohort: PreemptionPolicy,
    /// If the queue may preempt in order to borrow: the highest priority that it may preempt for that.
    pub borrow_up_to_priority: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptionPolicy {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CohortInfo {
    pub parent: Option<Name>,
    pub groups: Vec<ResourceGroupInfo>,
    pub weight: f64,
    pub defect: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LocalQueueInfo {
    pub queue: Name,
    pub stop: StopPolicy,
    pub weight: f64,
}

impl PreemptionPolicy {
    /// Whether priorities alone leave the admitted Workload open to preemption.
    pub fn allows(self, preemptor: i32, admitted: i32) -> bool {
        match self {
            Self::Never => false,
            Self::LowerPriority => admitted < preemptor,
            Self::LowerOrNewerEqualPriority => admitted <= preemptor,
            Self::Any => true,
        }
    }
}

impl ResourceGroupInfo {
    pub fn entries(&self) -> impl Iterator<Item = (&Name, &Name, &QuotaLimits)> {
        self.flavors.iter().flat_map(|flavor| {
            self.resources.iter().zip(&flavor.limits).map(move |(resource, limits)| (&flavor.name, resource, limits))
        })
    }

    fn parse_all(groups: &[kueue::ResourceGroup]) -> Result<Vec<Self>, String> {
        let groups: Result<_, _> = groups.iter().map(Self::parse).collect();
        groups.map_err(|error| format!("spec.resourceGroups: {error}"))
    }

    fn parse(group: &kueue::ResourceGroup) -> Result<Self, String> {
        let limits = |flavor: &kueue::FlavorQuotas, resource: &String| {
            let quota = flavor.resources.iter().find(|quota| quota.name == *resource);
            let quota = quota.ok_or_else(|| format!("flavor {} does not list {resource}; add it", flavor.name))?;
            Ok(QuotaLimits {
                nominal: quota_amount(&quota.nominal_quota)?,
                borrowing: quota.borrowing_limit.as_ref().map(quota_amount).transpose()?,
                lending: quota.lending_limit.as_ref().map(quota_amount).transpose()?,
            })
        };
        let flavors = group.flavors.iter().map(|flavor| {
            let limits = group.covered_resources.iter().map(|resource| limits(flavor, resource));
            Ok(FlavorQuotasInfo { name: Name::new(&flavor.name), limits: limits.collect::<Result<_, String>>()? })
        });
        Ok(Self { resources: names(&group.covered_resources), flavors: flavors.collect::<Result<_, String>>()? })
    }
}

fn names(texts: &[String]) -> Vec<Name> {
    texts.iter().map(Name::new).collect()
}

fn quota_amount(quantity: &Quantity) -> Result<Amount, String> {
    match Amount::parse(quantity) {
        Ok(amount) if amount < Amount::ZERO => Err(format!("{quantity} is negative; use 0 or more")),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn weight(sharing: Option<&kueue::FairSharing>) -> f64 {
    let nanos = sharing.and_then(|sharing| sharing.weight.as_ref()?.nanos().ok());
    nanos.map_or(1.0, |nanos| nanos.max(0) as f64 / 1e9)
}

fn named(name: Option<&str>) -> Option<Name> {
    name.filter(|name| !name.is_empty()).map(Name::new)
}

fn duration_in(metadata: &ObjectMeta, key: &str) -> Result<Option<Duration>, String> {
    let parsed = meta::annotation(metadata, key).map(parse_duration).transpose();
    parsed.map_err(|error| format!("annotation {key}: {error}"))
}

/// The value, or its default with the error kept as the object's defect.
fn or_defect<T: Default>(parsed: Result<T, String>, defect: &mut Option<String>) -> T {
    parsed.map_err(|error| *defect = Some(error)).unwrap_or_default()
}

impl ClusterQueueInfo {
    pub fn of(queue: &kueue::ClusterQueue) -> Self {
        let spec = &queue.spec;
        let unsupported = "berth does not offer concurrent admission; remove spec.concurrentAdmissionPolicy";
        let mut defect = spec.concurrent_admission_policy.is_some().then(|| unsupported.to_owned());
        let rules = spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks);
        let rules = rules
            .map(|rule| AdmissionCheckRuleInfo { name: Name::new(&rule.name), on_flavors: names(&rule.on_flavors) });
        let mode = spec.admission_scope.as_ref().map(|scope| scope.admission_mode);
        Self {
            cohort: named(spec.cohort_name.as_deref()),
            groups: or_defect(ResourceGroupInfo::parse_all(&spec.resource_groups), &mut defect),
            weight: weight(spec.fair_sharing.as_ref()),
            strict: spec.queueing_strategy == kueue::QueueingStrategy::StrictFifo,
            admission_fair_sharing: mode == Some(kueue::AdmissionMode::UsageBasedAdmissionFairSharing),
            namespaces: spec.namespace_selector.as_ref().map(Selector::from),
            fungibility: Fungibility::of(&spec.flavor_fungibility),
            preemption: PreemptionPolicies::of(&spec.preemption),
            checks: rules.collect(),
            starvation_guard: or_defect(duration_in(&queue.metadata, annotation::STARVATION_GUARD), &mut defect),
            min_run_time: or_defect(duration_in(&queue.metadata, annotation::MIN_RUN_TIME), &mut defect),
            policy: None,
            stop: spec.stop_policy,
            terminating: queue.metadata.deletion_timestamp.is_some(),
            defect,
        }
    }

    pub(super) fn with_policy(mut self, policy: Option<&ParsedPolicy>) -> Self {
        self.policy = policy.and_then(|policy| policy.clone().ok());
        match policy {
            Some(Ok(policy)) => {
                self.starvation_guard = policy.starvation_guard.or(self.starvation_guard);
                self.min_run_time = policy.min_run_time.or(self.min_run_time);
                // Backfill decides by itself who may pass whom.
                self.strict &= !policy.backfill;
            }
            Some(Err(error)) => self.defect = self.defect.or(Some(format!("its QueuePolicy: {error}"))),
            None => {}
        }
        self
    }

    pub fn backfills(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.backfill)
    }

    pub fn may_preempt(&self) -> bool {
        let PreemptionPolicies { within_cluster_queue, reclaim_within_cohort, .. } = self.preemption;
        within_cluster_queue != PreemptionPolicy::Never || reclaim_within_cohort != PreemptionPolicy::Never
    }

    pub fn flavors(&self) -> impl Iterator<Item = &Name> {
        self.groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name)
    }

    pub fn flavor_name(&self, GroupFlavor { group, flavor }: GroupFlavor) -> &Name {
        &self.groups[group].flavors[flavor].name
    }

    pub fn max_flavors(&self) -> usize {
        self.groups.iter().map(|group| group.flavors.len()).max().unwrap_or(0)
    }

    pub fn find_resource(&self, name: &str) -> Option<GroupResource> {
        self.groups.iter().enumerate().find_map(|(group, info)| {
            Some(GroupResource { group, resource: info.resources.iter().position(|covered| covered == name)? })
        })
    }
}

impl Fungibility {
    fn of(fungibility: &kueue::FlavorFungibility) -> Self {
        Self {
            search_past_borrowing: fungibility.when_can_borrow == FlavorSearch::TryNextFlavor,
            search_past_preemption: fungibility.when_can_preempt == FlavorSearch::TryNextFlavor,
            prefer_preemption: fungibility.preference == Some(kueue::FlavorPreference::PreemptionOverBorrowing),
        }
    }
}

impl PreemptionPolicies {
    pub fn preempts_to_borrow(&self, fair_sharing: bool) -> bool {
        self.borrow_up_to_priority.is_some() || (fair_sharing && self.reclaim_within_cohort != PreemptionPolicy::Never)
    }

    fn of(preemption: &kueue::Preemption) -> Self {
        let borrowing = preemption.borrow_within_cohort;
        Self {
            within_cluster_queue: match preemption.within_cluster_queue {
                kueue::WithinClusterQueue::Never => PreemptionPolicy::Never,
                kueue::WithinClusterQueue::LowerPriority => PreemptionPolicy::LowerPriority,
                kueue::WithinClusterQueue::LowerOrNewerEqualPriority => PreemptionPolicy::LowerOrNewerEqualPriority,
            },
            reclaim_within_cohort: match preemption.reclaim_within_cohort {
                kueue::ReclaimWithinCohort::Never => PreemptionPolicy::Never,
                kueue::ReclaimWithinCohort::LowerPriority => PreemptionPolicy::LowerPriority,
                kueue::ReclaimWithinCohort::Any => PreemptionPolicy::Any,
            },
            borrow_up_to_priority: (borrowing.policy == kueue::BorrowWithinCohortPolicy::LowerPriority)
                .then(|| borrowing.max_priority_threshold.unwrap_or(i32::MAX)),
        }
    }
}

impl CohortInfo {
    pub fn of(cohort: &kueue::Cohort) -> Self {
        let mut defect = None;
        Self {
            parent: named(cohort.spec.parent_name.as_deref()),
            groups: or_defect(ResourceGroupInfo::parse_all(&cohort.spec.resource_groups), &mut defect),
            weight: weight(cohort.spec.fair_sharing.as_ref()),
            defect,
        }
    }
}

/// An implicit cohort: one that is named, but has no object.
impl Default for CohortInfo {
    fn default() -> Self {
        Self { parent: None, groups: Vec::new(), weight: 1.0, defect: None }
    }
}

impl LocalQueueInfo {
    pub fn of(local: &kueue::LocalQueue) -> Self {
        let spec = &local.spec;
        Self {
            queue: Name::new(&spec.cluster_queue),
            stop: spec.stop_policy,
            weight: weight(spec.fair_sharing.as_ref()),
        }
    }
}

//! Kueue's feature gates. A few switch something in berth. Any other is accepted at the value that describes berth.

use serde_json::{Value, json};

use crate::api::validate::{Problems, syntax};

/// What the feature gates switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// A waiting Workload's conditions have reasons such as `WaitingForQuota`, in place of `Pending`.
    pub finer_reasons: bool,
    /// A job that names no WorkloadPriorityClass gets the one named `default`.
    pub default_priority_class: bool,
    pub elastic_jobs: bool,
    pub elastic_topology: bool,
    /// Workloads get no condition `PodsReady`, and never time out without it.
    pub ignore_pods_ready: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            finer_reasons: true,
            default_priority_class: true,
            elastic_jobs: true,
            elastic_topology: true,
            ignore_pods_ready: false,
        }
    }
}

impl Features {
    fn switches(&mut self) -> Vec<(&'static str, &mut bool)> {
        vec![
            ("DisableWaitForPodsReady", &mut self.ignore_pods_ready),
            ("ElasticJobsViaWorkloadSlices", &mut self.elastic_jobs),
            ("ElasticJobsViaWorkloadSlicesWithTAS", &mut self.elastic_topology),
            ("UnadmittedWorkloadsObservability", &mut self.finer_reasons),
            ("WorkloadPriorityClassDefaulting", &mut self.default_priority_class),
        ]
    }

    fn switch(&mut self, gate: &str) -> Option<&mut bool> {
        self.switches().into_iter().find_map(|(name, switch)| (name == gate).then_some(switch))
    }
}

/// Behaviour that berth always has.
const ALWAYS_ON: &[&str] = &[
    "AdmissionFairSharing",
    "AdmissionFairSharingAnchorAtQuotaReservation",
    "AdmissionGatedBy",
    "AssignQueueLabelsForPods",
    "CleanupProvisioningRequestsOnEviction",
    "FairSharingPreemptWithinNominal",
    "FairSharingPrioritizeNonBorrowing",
    "FinishOrphanedWorkloads",
    "FlavorFungibility",
    "HierarchicalCohorts",
    "KueueDRAIntegration",
    "KueueDRAIntegrationConsumableCapacity",
    "KueueDRAIntegrationExtendedResource",
    "KueueDRAIntegrationPartitionableDevices",
    "KueueDRARejectWorkloadsWhenDRADisabled",
    "LWSImmutableGroupSize",
    "LocalQueueMetrics",
    "ManagedJobsNamespaceSelectorAlwaysRespected",
    "MetricForWorkloadCreationLatency",
    "MetricsForCohorts",
    "MultiKueueOrchestratedPreemption",
    "ObjectRetentionPolicies",
    "PartialAdmission",
    "PodIntegrationValidateGroupOwner",
    "PodIntegrationVerifyRoleRequests",
    "PrioritySortingWithinCohort",
    "PropagateBatchJobLabelsToWorkload",
    "QuotaCheckStrategy",
    "ReclaimablePods",
    "RejectUpdatesToCQWithInvalidOnFlavors",
    "SkipAncestorCheckForDeletedWorkloads",
    "SkipFinalizersForPodsSuspendedByParent",
    "SkipReassignmentForPodOwnedWorkloads",
    "SparkApplicationIntegration",
    "TASFailedNodeReplacement",
    "TASFailedNodeReplacementFailFast",
    "TASHandleOverlappingFlavors",
    "TASMultiLayerTopology",
    "TASNodeFeasibilityForAllLevels",
    "TASPartialSlices",
    "TASProfileMixed",
    "TASReplaceMultipleFailedNodes",
    "TASReplaceNodeOnNodeTaints",
    "TASReplaceNodeOnPodTermination",
    "TASValidateWorkloadSliceSize",
    "TLSOptions",
    "TopologyAwareScheduling",
    "ValidateRayAndSparkJobUpdates",
    "VisibilityOnDemand",
    "WorkloadIdentifierAnnotations",
    "WorkloadValidateResourcesAreNonNegative",
    "WorkloadValidationForPodSetMetadata",
];

/// Behaviour that berth never has.
const ALWAYS_OFF: &[&str] = &[
    "ConcurrentAdmission",
    "ConfigurablePreemptions",
    "CustomMetricLabels",
    "DeploymentJobUIDLabel",
    "DynamicQuotaOrchestration",
    "EnforceProvisioningPodTemplateContents",
    "FailureRecoveryPolicy",
    "FairSharingReevaluatePreemptionCandidates",
    "FairSharingRefill",
    "FastQuotaReleaseInPodIntegration",
    "FinalizeTerminatingPodGroups",
    "KubeRayServiceUsingTopLevelSuspend",
    "PodGroupSchedulingShapeOrdering",
    "PodIntegrationCountSucceededPodsAsReady",
    "PrioritizePreemptorWorkloads",
    "PriorityBoost",
    "RayServiceValidateUpgradeStrategy",
    "RecomputeAssignmentUponPreemptionTargetsOverlap",
    "ReservedResourceNameValidation",
    "SchedulerLibraryIntegration",
    "SchedulerTimestampPreemptionBuffer",
    "ShortWorkloadNames",
    "SkipChildJobSuspension",
    "TASBalancedPlacement",
    "TASGroupedPodSetSlicing",
    "TASLeaderPodSetFeasibility",
    "TASRejectFalseUnconstrainedTopology",
    "TASReplaceNodeDueToNotReadyOverFixedTime",
    "TASRespectNodeAffinityPreferred",
    "TASTopologySpreading",
    "UnadmittedWorkloadsExplicitStatus",
    "WaitForPodsReadyMaxNotReady",
    "WaitForPodsReadyUnscheduledTimeout",
    "WorkloadLevelWaitForPodsReady",
];

/// Prefixes of families whose other gates are all off in berth.
const FAMILIES_OFF: &[&str] = &["ElasticJobs", "KueueDRA"];

/// Caches, pacing, encodings and workarounds within Kueue's own process.
const INTERNAL: &[&str] = &[
    "ClassicalPreemptionCandidateOrderCache",
    "DeferRayServiceFinalizationForRedisCleanup",
    "FlavorFungibilityPreserveScanProgress",
    "HighMaxParallelismWithinReconcile",
    "RemoveFinalizersWithStrictPatch",
    "SchedulerLongRequeueInterval",
    "SchedulingEquivalenceHashing",
    "SchedulingEquivalenceHashingIgnorePodSetName",
    "TASAssignmentsEncodingByHostnamePrefix",
    "TASCacheNodeMatchResults",
    "TASCacheTopologyTree",
    "TASCachingRemainingResources",
    "TASRecomputeAssignmentWithinSchedulingCycle",
    "VectorizedResourceRequests",
    "WorkloadRequestUseMergePatch",
];

/// Reads the value of `featureGates`.
pub(super) fn read(gates: &Value, notices: &mut Vec<String>, problems: &mut Problems) -> Features {
    let mut features = Features::default();
    let Some(gates) = gates.as_object() else {
        problems.add("featureGates", "must map gate names to true or false");
        return features;
    };
    for (name, value) in gates {
        let path = format!("featureGates.{}", syntax::shortened(name));
        match (value.as_bool(), features.switch(name)) {
            (None, _) => problems.add(path, "must be true or false"),
            (Some(on), Some(switch)) => *switch = on,
            (Some(on), None) => match check(name, on) {
                Ok(why) => notices.extend(why.map(|why| format!("{path} has no effect: {why}"))),
                Err(why) => problems.add(path, why),
            },
        }
    }
    features
}

/// For a gate that switches nothing: whether its value is accepted, and why it has no effect, if that needs saying.
fn check(name: &str, on: bool) -> Result<Option<&'static str>, &'static str> {
    let is_on = ALWAYS_ON.contains(&name);
    let is_off = ALWAYS_OFF.contains(&name) || FAMILIES_OFF.iter().any(|prefix| name.starts_with(prefix));
    let is_multi_kueue = name.starts_with("MultiKueue");
    match on {
        true if is_on => Ok(None),
        false if is_on && (is_off || is_multi_kueue) => Ok(Some("berth always has this on")),
        false if is_off || is_multi_kueue => Ok(None),
        // These are on in any Kueue. What would put them to use, an AdmissionCheck, is refused by name.
        true if is_multi_kueue => Ok(Some("berth can be a MultiKueue worker, but not a manager")),
        _ if INTERNAL.contains(&name) => Ok(Some("it concerns how Kueue's own process works")),
        true if is_off => Err("berth does not offer this; remove it, or set it to false"),
        false if is_on => Err("berth always has this on; remove it, or set it to true"),
        _ => Err("berth knows no such gate of Kueue 0.19 or 0.20; check its spelling, or remove it"),
    }
}

/// Each gate with the values that [`read`] accepts. A family's gates are known only by their prefix.
pub(super) fn json_schema() -> Value {
    let mut features = Features::default();
    let switched = features.switches().into_iter().map(|(name, _)| (name, json!({"type": ["boolean", "null"]})));
    let fixed = [ALWAYS_ON, ALWAYS_OFF, INTERNAL].concat().into_iter().map(|name| {
        let values =
            [Some(true), Some(false), None].into_iter().filter(|on| on.is_none_or(|on| check(name, on).is_ok()));
        (name, json!({"enum": values.collect::<Vec<_>>()}))
    });
    json!({
        "type": ["object", "null"],
        "properties": switched.chain(fixed).collect::<Value>(),
        "patternProperties": {format!("^(MultiKueue|{})", FAMILIES_OFF.join("|")): {"type": ["boolean", "null"]}},
        "additionalProperties": false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(gate: &str, on: bool) -> &'static str {
        let (mut notices, mut problems) = (Vec::new(), Problems::default());
        let features = read(&json!({gate: on}), &mut notices, &mut problems);
        assert!(notices.iter().chain(&[problems.to_string()]).all(|text| text.is_empty() || text.contains(gate)));
        match (problems.is_empty(), notices.is_empty(), features == Features::default()) {
            (false, ..) => "refused",
            (_, false, _) => "notice",
            (.., false) => "switched",
            _ => "agrees",
        }
    }

    #[test]
    fn a_gate_is_honoured_or_agrees_or_is_refused_by_name() {
        for (gate, on, off) in [
            ("UnadmittedWorkloadsObservability", "agrees", "switched"),
            ("WorkloadPriorityClassDefaulting", "agrees", "switched"),
            ("ElasticJobsViaWorkloadSlices", "agrees", "switched"),
            ("ElasticJobsViaWorkloadSlicesWithTAS", "agrees", "switched"),
            ("ElasticJobsViaWorkloadSlicesForProvisioningRequests", "refused", "agrees"),
            ("WorkloadIdentifierAnnotations", "agrees", "refused"),
            ("PriorityBoost", "refused", "agrees"),
            ("DisableWaitForPodsReady", "switched", "agrees"),
            ("KueueDRAIntegration", "agrees", "notice"),
            ("KueueDRADeviceFeasibility", "refused", "agrees"),
            ("KueueDRARejectWorkloadsWhenDRADisabled", "agrees", "notice"),
            ("MultiKueue", "notice", "agrees"),
            ("MultiKueueOrchestratedPreemption", "agrees", "notice"),
            ("TASCacheTopologyTree", "notice", "notice"),
            ("PartialAdmision", "refused", "refused"),
        ] {
            assert_eq!([outcome(gate, true), outcome(gate, false)], [on, off], "{gate}");
        }
    }

    #[test]
    fn each_gate_is_listed_once_and_in_order() {
        let lists = [ALWAYS_ON, ALWAYS_OFF, INTERNAL];
        assert!(lists.iter().all(|list| list.is_sorted()));
        let all = lists.concat();
        for gate in &all {
            assert_eq!(all.iter().filter(|other| *other == gate).count(), 1, "{gate}");
            assert!(Features::default().switch(gate).is_none(), "{gate}");
        }
    }
}

//! The strings of Kueue's API that other tools match on.

macro_rules! keys {
    ($($name:ident = $key:literal),* $(,)?) => { $(pub const $name: &str = concat!("kueue.x-k8s.io/", $key);)* };
}

macro_rules! words {
    ($($name:ident = $word:literal),* $(,)?) => { $(pub const $name: &str = $word;)* };
}

pub mod label {
    keys! {
        QUEUE_NAME = "queue-name",
        PRIORITY_CLASS = "priority-class",
        MAX_EXEC_TIME_SECONDS = "max-exec-time-seconds",
        PREBUILT_WORKLOAD_NAME = "prebuilt-workload-name",
        JOB_UID = "job-uid",
        MANAGED = "managed",
        POD_GROUP_NAME = "pod-group-name",
        POD_GROUP_POD_INDEX = "pod-group-pod-index",
        POD_SET = "podset",
        LOCAL_QUEUE_NAME = "local-queue-name",
        CLUSTER_QUEUE_NAME = "cluster-queue-name",
        MULTI_KUEUE_ORIGIN = "multikueue-origin",
        MULTI_KUEUE_WORKER_POD = "multikueue-worker-workload-pod",
    }
}

pub mod annotation {
    keys! {
        WORKLOAD = "workload",
        PREBUILT_WORKLOAD_NAME = "prebuilt-workload-name",
        JOB_MIN_PARALLELISM = "job-min-parallelism",
        JOB_COMPLETIONS_EQUAL_PARALLELISM = "job-completions-equal-parallelism",
        ELASTIC_JOB = "elastic-job",
        WORKLOAD_SLICE_NAME = "workload-slice-name",
        WORKLOAD_SLICE_REPLACEMENT_FOR = "workload-slice-replacement-for",
        ADMISSION_GATED_BY = "admission-gated-by",
        STOPPING = "stopping",
        POD_GROUP_NAME = "pod-group-name",
        POD_GROUP_TOTAL_COUNT = "pod-group-total-count",
        POD_GROUP_FAST_ADMISSION = "pod-group-fast-admission",
        POD_GROUP_SERVING = "pod-group-serving",
        POD_GROUP_POD_INDEX_LABEL = "pod-group-pod-index-label",
        RETRIABLE_IN_GROUP = "retriable-in-group",
        ROLE_HASH = "role-hash",
        POD_SUSPENDING_PARENT = "pod-suspending-parent",
        IS_GROUP_WORKLOAD = "is-group-workload",
        COMPONENT_WORKLOAD_INDEX = "component-workload-index",
        JOB_OWNER_GVK = "job-owner-gvk",
        JOB_OWNER_NAME = "job-owner-name",
        MULTI_KUEUE_ORIGIN_UID = "multikueue-origin-uid",
        REQUIRED_TOPOLOGY = "podset-required-topology",
        PREFERRED_TOPOLOGY = "podset-preferred-topology",
        UNCONSTRAINED_TOPOLOGY = "podset-unconstrained-topology",
        SLICE_TOPOLOGY = "podset-slice-required-topology",
        SLICE_SIZE = "podset-slice-size",
        SLICE_CONSTRAINTS = "podset-slice-required-topology-constraints",
        POD_SET_GROUP_NAME = "podset-group-name",
        RANK_OFFSET = "pod-index-offset",
    }
    /// On a pod template, a level: the pods are spread evenly over its domains.
    pub const SPREAD_TOPOLOGY: &str = "berth.dev/spread-topology";
    /// On a pod template: pods of one namespace that have the same value are spread together.
    pub const SPREAD_GROUP: &str = "berth.dev/spread-group";
    /// On a ClusterQueue, a duration: how long a Workload may be overtaken before the queue waits for it.
    pub const STARVATION_GUARD: &str = "berth.dev/starvation-guard";
    /// On a ClusterQueue, a duration: how long its Workloads run before they may be preempted.
    pub const MIN_RUN_TIME: &str = "berth.dev/min-run-time";
    /// Set by berth on a job and its Workload: the user who submitted it.
    pub const SUBMITTER: &str = "berth.dev/submitter";
    /// On a job or a Workload, `true`: it is not admitted until this is removed.
    pub const HOLD: &str = "berth.dev/hold";
    /// Set by berth on a Job that it saw and left out of its namespace's default queue. The value says why.
    pub const UNQUEUED: &str = "berth.dev/unqueued";
    /// Set by berth on the Workload of a job that a JobKind describes.
    pub const JOB_KIND: &str = "berth.dev/job-kind";
    /// Set by berth on a slice that has just shrunk, until its `reclaimablePods` fit the new counts: how many pods of
    /// each pod set it held quota for, separated by commas.
    pub const PODS_LEFT: &str = "berth.dev/pods-left";
    /// Set by berth: what an object said in v1beta1 that v1beta2 cannot express.
    pub const V1BETA1_SPEC: &str = "berth.dev/v1beta1-spec";
    /// A job's annotations with this prefix become parameters of its ProvisioningRequest.
    pub const PROVISIONING_PREFIX: &str = "provreq.kueue.x-k8s.io/";
    /// Kueue's pod template annotations for topology-aware scheduling all start with this.
    pub const TOPOLOGY_PREFIX: &str = "kueue.x-k8s.io/podset-";
}

/// The scheduling gate that stays on a pod until its Workload is admitted.
pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
/// The scheduling gate that stays on a pod until it has been given its topology domain.
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
/// The scheduling gate that stays on a pod of an elastic job until the job is admitted for that many pods.
pub const ELASTIC_JOB_GATE: &str = "kueue.x-k8s.io/elastic-job";

/// Set by berth on a bound pod: the queue that the pod is charged to until it is gone.
pub const CHARGED_TO_ANNOTATION: &str = "berth.dev/charged-to";

pub mod finalizer {
    keys! { RESOURCE_IN_USE = "resource-in-use", MANAGED = "managed" }
}

/// Values of an AdmissionCheck's `controllerName`.
pub mod controller {
    keys! { PROVISIONING_REQUEST = "provisioning-request", MULTI_KUEUE = "multikueue" }
}

/// Condition types.
pub mod condition {
    words! {
        ACTIVE = "Active",
        QUOTA_RESERVED = "QuotaReserved",
        ADMITTED = "Admitted",
        EVICTED = "Evicted",
        PREEMPTED = "Preempted",
        REQUEUED = "Requeued",
        DEACTIVATION_TARGET = "DeactivationTarget",
        PODS_READY = "PodsReady",
        FINISHED = "Finished",
        WAITING_FOR_REPLACEMENT_PODS = "WaitingForReplacementPods",
        TERMINATION_TARGET = "TerminationTarget",
        BLOCKED_ON_PREEMPTION_GATES = "BlockedOnPreemptionGates",
        START_RESERVED = "berth.dev/StartReserved",
    }
}

/// Condition reasons.
pub mod reason {
    // QuotaReserved and Admitted.
    words! {
        QUOTA_RESERVED = "QuotaReserved",
        PENDING = "Pending",
        INADMISSIBLE = "Inadmissible",
        WAITING = "Waiting",
        ADMISSION_GATED = "AdmissionGated",
        ON_HOLD = "OnHold",
        ADMITTED = "Admitted",
        NO_RESERVATION = "NoReservation",
        NO_RESERVATION_UNSATISFIED_CHECKS = "NoReservationUnsatisfiedChecks",
    }
    // The finer ones of Kueue 0.20.
    words! {
        PENDING_EVALUATION = "PendingEvaluation",
        MISCONFIGURED = "Misconfigured",
        SUSPENDED = "Suspended",
        NO_MATCHING_FLAVOR = "NoMatchingFlavor",
        EXCEEDS_MAX_QUOTA = "ExceedsMaxQuota",
        WAITING_FOR_QUOTA = "WaitingForQuota",
        WAITING_FOR_PREEMPTED_WORKLOADS = "WaitingForPreemptedWorkloads",
        WAITING_FOR_PODS_READY = "WaitingForPodsReady",
        TOPOLOGY_PLACEMENT_FAILED = "TopologyPlacementFailed",
        UNSATISFIED_ADMISSION_CHECKS = "UnsatisfiedAdmissionChecks",
        PENDING_DELAYED_TOPOLOGY_REQUESTS = "PendingDelayedTopologyRequests",
    }
    // Evicted, and what follows `DEACTIVATED_DUE_TO`.
    words! {
        PREEMPTED = "Preempted",
        PODS_READY_TIMEOUT = "PodsReadyTimeout",
        ADMISSION_CHECK = "AdmissionCheck",
        CLUSTER_QUEUE_STOPPED = "ClusterQueueStopped",
        LOCAL_QUEUE_STOPPED = "LocalQueueStopped",
        NODE_FAILURES = "NodeFailures",
        DEACTIVATED = "Deactivated",
        DEACTIVATED_DUE_TO = "DeactivatedDueTo",
        REQUEUING_LIMIT_EXCEEDED = "RequeuingLimitExceeded",
        MAXIMUM_EXECUTION_TIME_EXCEEDED = "MaximumExecutionTimeExceeded",
    }
    // Preempted.
    words! {
        IN_CLUSTER_QUEUE = "InClusterQueue",
        IN_COHORT_RECLAMATION = "InCohortReclamation",
        IN_COHORT_FAIR_SHARING = "InCohortFairSharing",
        IN_COHORT_RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing",
    }
    // BlockedOnPreemptionGates.
    words! { PREEMPTION_GATED = "PreemptionGated" }
    // Requeued.
    words! {
        BACKOFF_FINISHED = "BackoffFinished",
        REACTIVATED = "Reactivated",
        CLUSTER_QUEUE_RESTARTED = "ClusterQueueRestarted",
        LOCAL_QUEUE_RESTARTED = "LocalQueueRestarted",
    }
    // PodsReady.
    words! {
        STARTED = "Started",
        RECOVERED = "Recovered",
        WAIT_FOR_START = "WaitForStart",
        WAIT_FOR_RECOVERY = "WaitForRecovery",
    }
    // WaitingForReplacementPods.
    words! { PODS_FAILED = "PodsFailed", PODS_READY = "PodsReady" }
    // Finished.
    words! {
        SUCCEEDED = "Succeeded",
        FAILED = "Failed",
        FAILED_TO_START = "FailedToStart",
        OUT_OF_SYNC = "OutOfSync",
        OWNER_NOT_FOUND = "OwnerNotFound",
        WORKLOAD_SLICE_REPLACED = "WorkloadSliceReplaced",
    }
    // Active, on queues and admission checks.
    words! {
        READY = "Ready",
        TERMINATING = "Terminating",
        STOPPED = "Stopped",
        FLAVOR_NOT_FOUND = "FlavorNotFound",
        TOPOLOGY_NOT_FOUND = "TopologyNotFound",
        ADMISSION_CHECK_NOT_FOUND = "AdmissionCheckNotFound",
        ADMISSION_CHECK_INACTIVE = "AdmissionCheckInactive",
        CLUSTER_QUEUE_DOES_NOT_EXIST = "ClusterQueueDoesNotExist",
        CLUSTER_QUEUE_IS_INACTIVE = "ClusterQueueIsInactive",
        ACTIVE = "Active",
        BAD_PARAMETERS_REF = "BadParametersRef",
    }
}

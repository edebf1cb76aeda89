//! The text of every reason. Each list is also a `match`, so a new variant does not compile until it has a case.

use std::time::Duration;

use jiff::Timestamp;

use crate::analysis::explain::published::{figures, recognise};
use crate::api::queue_policy::BudgetPeriod;
use crate::model::Resolvability::{self, Never, NotNow};
use crate::model::booking::Window;
use crate::model::node_features::DeclaredFeature;
use crate::model::reason::*;
use crate::model::taint::Taint;
use crate::model::{Amount, Name, ObjectId};

/// `Variant fields => resolvability, words`. Gives each sample as `wrap` makes it, with what is expected of it.
macro_rules! cases {
    ($kind:ident, $wrap:expr; $($variant:ident $({ $($named:tt)* })? $(( $($listed:expr),* ))? => $resolvability:ident, $words:literal;)*) => {{
        #[allow(unreachable_patterns, clippy::unneeded_struct_pattern, reason = "a variant may have several cases")]
        let _every_variant_has_a_case = |value: $kind| match value { $($kind::$variant { .. } => ()),* };
        vec![$((($wrap)($kind::$variant $({ $($named)* })? $(( $($listed),* ))?), $resolvability, $words)),*]
    }};
}

fn n(name: &str) -> Name {
    name.into()
}

fn units(number: i128) -> Amount {
    Amount::from_units(number)
}

fn cpus(number: i128) -> ResourceNeed {
    ResourceNeed { resource: n("cpu"), amount: units(number), origin: None }
}

const WINDOW: Window = Window { start: 3600, end: 7200 };

fn booked_away(reservation: Option<Name>, is_open: bool, has_limit: bool) -> Box<BookedAway> {
    Box::new(BookedAway { reservation, flavor: n("f"), window: WINDOW, is_open, has_limit })
}

fn spot() -> Taint {
    Taint { key: n("spot"), value: n("yes"), effect: n("NoSchedule") }
}

fn check(cases: impl IntoIterator<Item = (Reason, Resolvability, &'static str)>) {
    let faults = cases.into_iter().filter(|(reason, resolvability, words)| {
        reason.resolvability() != *resolvability || !reason.to_string().contains(words)
    });
    let faults: Vec<_> = faults
        .map(|(reason, resolvability, words)| {
            format!("{resolvability:?} {words:?}, not {:?} {reason}", reason.resolvability())
        })
        .collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

fn shortfall() -> Shortfall {
    let (pod_set, with_leader, slices, spread, never, unlabelled, excluded) = Default::default();
    let (flavor, topology, within, best) = (n("gpu"), n("racks"), Some(n("rack")), ("r7".into(), 6));
    Shortfall {
        flavor,
        node_labels: vec!["pool=a".into()],
        topology,
        pod_set,
        pods: 8,
        kept: 0,
        requests: vec![ResourceNeed { resource: n("a.io/gpu"), ..cpus(4) }, cpus(2)],
        with_leader,
        within,
        slices,
        spread,
        rules: Vec::new(),
        never,
        nodes: 40,
        unlabelled,
        best,
        excluded,
    }
}

fn queue_cases() -> Vec<(QueueReason, Resolvability, &'static str)> {
    let at = Timestamp::UNIX_EPOCH;
    let violation = |asked, limit_range| {
        Box::new(LimitViolation { container: Some(n("app")), need: cpus(asked), bound: units(4), limit_range })
    };
    let shortage =
        QuotaShortage { flavor: n("spot"), resource: n("cpu"), free: units(3), needed: units(8), cause: None };
    let user_cap = |needs| PolicyObstacle::UserCap {
        resource: n("cpu"),
        needs: units(needs),
        cap: units(8),
        running: units(6),
        at,
    };
    let (hours, period) = (|count: i128| units(count * 3600), BudgetPeriod::Month);
    let policies = cases! { PolicyObstacle, |obstacle| QueueReason::Policy { queue: n("q"), obstacle: Box::new(obstacle) };
        RunTime { limit: Duration::from_secs(5401), max: Duration::from_secs(3600) } => Never, "limit of 1h30m1s is above the maximum run time of 1h in QueuePolicy q. Set the label kueue.x-k8s.io/max-exec-time-seconds to 3600 or less";
        GracePeriod { grace: Duration::from_secs(3600), max: Duration::from_secs(60), allowed: Duration::from_secs(600) } => Never, "grace period of 1h is above the maximum run time of 1m in QueuePolicy q. Set terminationGracePeriodSeconds to 600";
        PriorityClass { class: n("top"), allowed: vec![n("low"), n("normal")] } => Never, "priority class top. Name one of these classes, or none: low, normal.";
        Priority { priority: 9, allowed: vec![] } => Never, "priority 9, which is not from a class. Name no priority class.";
        UserCap { resource: n("cpu"), needs: units(9), cap: units(8), running: units(0), at } => Never, "it needs 9 cpu, and QueuePolicy q lets one user run 8 cpu";
        Budget { resource: n("cpu"), needs: Some(hours(8)), budget: hours(10), spent: hours(3), committed: units(1800), period, until: at, at } => NotNow, "3 were spent, and running jobs could spend 0.5 more.";
        Budget { resource: n("memory"), needs: None, budget: hours(1 << 31), spent: hours(1 << 31), committed: hours(0), period, until: at, at } => NotNow, "until 1970-01-01T00:00:00Z: QueuePolicy q gives 2Gi memory hours a month, and none are left.";
        Budget { resource: n("cpu"), needs: Some(hours(11)), budget: hours(10), spent: hours(0), committed: hours(0), period, until: at, at } => Never, "gives 10 cpu hours a month, and its time limit allows 11.";
    };
    let plain = cases! { QueueReason, |reason| reason;
        Unreadable { error: "spec.priority: not a number".into() } => Never, "cannot be read: spec.priority: not a number. Fix or delete it.";
        Devices(Box::new(DeviceCause::TemplateMissing(n("t")).into())) => NotNow, "ResourceClaimTemplate t does not exist in this namespace; create it";
        Devices(Box::new(DeviceCause::Unmapped(n("c")).into())) => Never, "DeviceClass c counts against no quota; have it added to resources.deviceClassMappings";
        Booking { name: n("r"), obstacle: BookingObstacle::Missing } => Never, "Reservation r: there is none of that name. Have it created, or remove the label berth.dev/reservation";
        Booking { name: n("r"), obstacle: BookingObstacle::Refused } => Never, "that was refused, and its status says why";
        Booking { name: n("r"), obstacle: BookingObstacle::NotItsOwn } => Never, "holds no quota for its ClusterQueue and namespace";
        Booking { name: n("r"), obstacle: BookingObstacle::OtherFlavor { flavor: n("f") } } => Never, "holds flavor f, which its pods cannot take";
        Booking { name: n("r"), obstacle: BookingObstacle::TooLarge { resource: n("cpu"), needed: units(9), booked: units(8) } } => Never, "it needs 9 cpu, and that holds 8. Ask for less";
        Booking { name: n("r"), obstacle: BookingObstacle::NotOpen(WINDOW) } => NotNow, "holds quota from 1970-01-01T01:00:00Z until 1970-01-01T02:00:00Z";
        Booking { name: n("r"), obstacle: BookingObstacle::Full { resource: n("cpu"), needed: units(2) } } => NotNow, "too much of it to leave 2 cpu";
        Booking { name: n("r"), obstacle: BookingObstacle::RunsIntoNext(60) } => NotNow, "another Reservation needs that quota from 1970-01-01T00:01:00Z";
        Booking { name: n("r"), obstacle: BookingObstacle::LacksRest } => NotNow, "other quota that it needs, or room on the nodes, is not free";
        BookedAway(booked_away(Some(n("r")), true, true)) => NotNow, "flavor f is set aside for Reservation r from 1970-01-01T01:00:00Z";
        BookedAway(booked_away(None, false, true)) => NotNow, "for a Reservation of another queue";
        BookedAway(booked_away(None, false, false)) => NotNow, "max-exec-time-seconds that ends it, with its grace period, by 1970-01-01T01:00:00Z";
        Slice { replaced: n("a"), obstacle: SliceObstacle::NotRunning } => NotNow, "until that one runs or has finished.";
        Slice { replaced: n("a"), obstacle: SliceObstacle::Rival } => NotNow, "another slice goes first.";
        Slice { replaced: n("a"), obstacle: SliceObstacle::Unrelated } => Never, "slices need the same owner";
        Slice { replaced: n("a"), obstacle: SliceObstacle::OtherFlavors } => Never, "deactivating and activating a.";
        NoRoom { shortfall: Box::new(Shortfall { kept: 3, ..shortfall() }), quota_is_lent: false, at } => NotNow, "its domain, r7, had room for 6 beside its 3.";
        Deactivated => Never, "Set its spec.active to true";
        Gated { by: n("example.com/budget") } => NotNow, "gated by example.com/budget. It is queued once the annotation kueue.x-k8s.io/admission-gated-by";
        Held => Never, "Remove its annotation berth.dev/hold to queue it";
        Policy { queue: n("q"), obstacle: Box::new(user_cap(4)) } => NotNow, "it needs 4 cpu, and QueuePolicy q lets one user run 8 cpu (perUser.maxRunning). As of 1970-01-01T00:00:00Z, they held 6.";
        OnHold => NotNow, "keeps it out of the queue, and will put it back";
        NoQueueName => Never, "Label the job with kueue.x-k8s.io/queue-name";
        LocalQueueMissing { queue: n("lab") } => Never, "LocalQueue lab does not exist in this namespace. Create it";
        LocalQueueStopped { queue: n("lab") } => Never, "LocalQueue lab is stopped. Set its spec.stopPolicy to None";
        ClusterQueueMissing { queue: n("q") } => Never, "ClusterQueue q does not exist. Create it";
        ClusterQueueInactive { queue: n("q"), cause: InactiveReason::Stopped } => Never, "ClusterQueue q is inactive: it is stopped";
        NamespaceNotSelected { queue: n("q"), namespace: n("red"), has_selector: true } => Never, "ClusterQueue q does not match namespace red. Label";
        NamespaceNotSelected { queue: n("q"), namespace: n("red"), has_selector: false } => Never, "Set spec.namespaceSelector to {} to allow all";
        OutOfBounds(violation(5, None)) => Never, "container app asks for 5 cpu, above its own limit of 4; lower";
        OutOfBounds(violation(5, Some(n("caps")))) => Never, "5 cpu, above the 4 that LimitRange caps allows; ask for less";
        OutOfBounds(violation(3, Some(n("caps")))) => Never, "3 cpu, below the 4 that LimitRange caps demands; ask for more";
        Uncovered { queue: n("q"), need: cpus(2) } => Never, "it needs 2 cpu, and ClusterQueue q has no quota for cpu. Drop";
        NeverFits { queue: n("q"), pod_set: Some(n("worker")), flavors: vec![(n("f"), FlavorMismatch::NodeLabels); 11] } => Never, "relax those and 3 more.";
        BackingOff { until: at, cause: Some("It has no place".into()) } => NotNow, "00Z. It has no place.";
        BackingOff { until: at, cause: None } => NotNow, "rejoins the queue at 1970-01-01T00:00:00Z.";
        WriteRefused { error: "denied".into() } => NotNow, "will be tried again: denied";
        AwaitingChecks { checks: vec![n("a"), n("b")] } => NotNow, "admission checks: a, b. Their messages";
        AwaitingVictims { queue: n("q") } => NotNow, "quota in ClusterQueue q, and starts once they stop";
        AwaitingMinRunTime => NotNow, "have not had their berth.dev/min-run-time yet";
        PreemptionGated { gates: vec![n("a"), n("b")] } => NotNow, "gates are closed: a, b. It starts when their controller opens them";
        AwaitingReadyPods => NotNow, "(waitForPodsReady.blockAdmission)";
        BehindHead { queue: n("q"), head: Some(n("big")), lasting: true, at } => NotNow, "behind Workload big in ClusterQueue q, which is StrictFIFO";
        BehindHead { queue: n("q"), head: None, lasting: false, at } => NotNow, "00:00:00Z, first in line was a job of another namespace.";
        WouldDelay { queue: n("q") } => NotNow, "fits in ClusterQueue q now, but would delay the reserved start";
        Guarded { queue: n("q"), flavor: n("f"), held_for: Some(n("big")) } => NotNow, "ClusterQueue q holds flavor f for Workload big";
        Shortage { queue: n("q"), needs: vec![cpus(8)], overtaken_since: None, gaps: vec![shortage.clone()], lacks_room: false, at } => NotNow, "flavor spot had 3 of the 8 cpu free.";
        Shortage { queue: n("q"), needs: vec![cpus(8)], overtaken_since: Some(at), gaps: vec![], lacks_room: false, at } => NotNow, "overtaking it since 1970-01-01T00:00:00Z";
        Shortage { queue: n("q"), needs: vec![cpus(8)], overtaken_since: None, gaps: vec![], lacks_room: true, at } => NotNow, "no room for it either. It starts when enough is freed. As of";
        NoRoom { shortfall: Box::new(shortfall()), quota_is_lent: true, at } => NotNow, "has enough quota, but has lent it out.";
        NoRoom { shortfall: Box::new(shortfall()), quota_is_lent: false, at } => NotNow, "it needs 8 pods in one rack, each with 4 a.io/gpu and 2 cpu. It starts when enough is freed. As of 1970-01-01T00:00:00Z, the best domain, r7, had room for 6 of its pods.";
        NoRoom { shortfall: Box::new(Shortfall { never: true, ..shortfall() }), quota_is_lent: false, at } => Never, "with nothing running, the best domain, r7, had room for 6 of its pods.";
        NoRoom { shortfall: Box::new(Shortfall { never: true, nodes: 0, ..shortfall() }), quota_is_lent: false, at } => NotNow, "flavor gpu has none now, as no node is labelled pool=a.";
    };
    let inactive = cases! { InactiveReason, |cause| QueueReason::ClusterQueueInactive { queue: n("q"), cause };
        Terminating => Never, "it is being deleted; use another queue";
        Stopped => Never, "set its spec.stopPolicy to None to resume";
        FlavorMissing(n("f")) => Never, "ResourceFlavor f does not exist; create it";
        CheckMissing(n("c")) => Never, "AdmissionCheck c does not exist; create it";
        CheckInactive(n("c")) => NotNow, "AdmissionCheck c is not active; see that its controller runs";
        TopologyMissing(n("t")) => Never, "Topology t, which a flavor names, does not exist";
        CohortCycle(n("all")) => Never, "Cohort all form a cycle or more than 64 levels";
        Invalid("its weight is odd".into()) => Never, "is inactive: its weight is odd.";
    };
    let mismatches = cases! { FlavorMismatch, |mismatch| QueueReason::NeverFits { queue: n("q"), pod_set: None, flavors: vec![(n("f"), mismatch)] };
        Taint(spot()) => Never, "flavor f has the taint spot=yes:NoSchedule, so add a toleration";
        NodeLabels => Never, "flavor f has nodeLabels that the nodeSelector or affinity rules out";
        NoTopology => Never, "flavor f has no topologyName";
        NeedsTopologyRequest => Never, "an annotation such as kueue.x-k8s.io/podset-preferred-topology";
        NoLevel { level: n("row"), has: vec![n("zone"), n("rack")] } => Never, "has no level row, so use one of zone, rack";
        SliceOrder { slice: n("zone"), above: n("rack") } => Never, "has zone no lower than rack";
        TooLarge { need: cpus(9).into(), ceiling: units(8), borrowing_limit: None } => Never, "gives at most 8 and it needs 9 cpu, so ask for less or raise the quota.";
        TooLarge { need: cpus(9).into(), ceiling: units(8), borrowing_limit: Some(units(2)) } => Never, "raise the quota, or the queue's borrowingLimit of 2.";
    };
    let origins = cases! { RequestOrigin, |origin| QueueReason::Uncovered { queue: n("q"), need: ResourceNeed { origin: Some(origin), ..cpus(2) } };
        Limit => Never, "2 cpu (taken from resources.limits)";
        LimitRange(n("caps")) => Never, "2 cpu (with the default from LimitRange caps)";
        RuntimeClass(n("vm")) => Never, "2 cpu (with the overhead of RuntimeClass vm)";
        Transformation(n("gpu")) => Never, "2 cpu (derived from gpu by a resource transformation)";
    };
    let no_room = |cause| QueueReason::NoRoom {
        shortfall: Box::new(Shortfall { excluded: vec![(cause, 3)], ..shortfall() }),
        quota_is_lent: false,
        at,
    };
    let exclusions = cases! { Exclusion, no_room;
        NotReady => NotNow, "3 of 40 nodes were excluded: not ready (3).";
        Cordoned => NotNow, "cordoned (3)";
        Maintenance(n("r"), WINDOW) => NotNow, "until 1970-01-01T02:00:00Z (Reservation r), and no time limit ends it before (3)";
        Taint(n("spot")) => NotNow, "untolerated taint spot (3)";
        Selector => NotNow, "ruled out by the node selector or affinity (3)";
        Short(n("cpu")) => NotNow, "too little cpu (3)";
        Kubelet("no healthy device") => NotNow, "no healthy device (3)";
        UnreliableReport => NotNow, "no usable NodeReport (3)";
        Unpinned => NotNow, "would not pin the pod to a NUMA node (3)";
        Volume(n("data")) => NotNow, "cannot reach the volume of claim data (3)";
        PodAffinity => NotNow, "ruled out by pod affinity (3)";
        PodAntiAffinity => NotNow, "ruled out by pod anti-affinity (3)";
        Dra(n("a.io/gpu")) => NotNow, "a.io/gpu comes from DRA, and berth cannot list its class, slices or claims (3)";
        Devices(DeviceShortage::TooFewFree { class: n("c") }.into()) => NotNow, "too few free devices of class c (3)";
        Feature("F") => NotNow, "does not declare the feature F (3)";
        SpreadLabel(n("zone")) => NotNow, "no label zone, which a spread constraint needs (3)";
    };
    let short_by = |cause| QueueReason::Shortage {
        queue: n("q"),
        needs: vec![cpus(8)],
        overtaken_since: None,
        gaps: vec![QuotaShortage { cause: Some(cause), ..shortage.clone() }],
        lacks_room: false,
        at,
    };
    let causes = cases! { QuotaCause, short_by;
        BorrowingLimit { cohort: None, limit: units(2) } => NotNow, "take the queue past its borrowingLimit of 2 cpu in flavor spot.";
        BorrowingLimit { cohort: Some(n("lab")), limit: units(2) } => NotNow, "take Cohort lab past its borrowingLimit of 2 cpu";
        Lent { reclaims: "Never" } => NotNow, "lent it to other queues. Its spec.preemption.reclaimWithinCohort is Never, so the job starts when";
        Lent { reclaims: "LowerPriority" } => NotNow, "is LowerPriority, so only borrowers of a lower priority are preempted";
    };
    [plain, policies, causes, inactive, mismatches, origins, exclusions].concat()
}

#[test]
fn every_reason_of_the_queues() {
    check(
        queue_cases()
            .into_iter()
            .map(|(reason, resolvability, words)| (Reason::Queue(Box::new(reason)), resolvability, words)),
    );
}

#[test]
fn a_published_message_gives_back_its_code_resolvability_and_figures() {
    for (reason, resolvability, _) in queue_cases() {
        assert_eq!(recognise(&reason.to_string()), Some((reason.code(), resolvability)), "{reason}");
    }
    let mut found: Vec<_> = queue_cases().iter().filter_map(|(reason, ..)| figures(&reason.to_string())).collect();
    found.dedup();
    assert_eq!(found, [(n("cpu"), units(3), units(8)), (n("cpu"), units(8), units(9))]);
}

#[test]
fn every_reason_of_placement() {
    check(cases! { PlacementReason, Reason::from;
        UnreadablePod { error: "overhead: not a quantity".into() } => Never, "cannot read spec.overhead: not a quantity";
        BadAlignment { value: n("one") } => Never, "berth.dev/numa is \"one\"; set it to \"single\"";
        NotSeen { kind: "Job", name: n("train") } => NotNow, "has seen no Job train yet";
        NotAdmitted { workload: Some(n("w")) } => NotNow, "its Workload is not admitted";
        NotAdmitted { workload: None } => NotNow, "has no admitted Workload yet";
        OverAdmittedCount { workload: n("w"), admitted: 3 } => NotNow, "Workload w holds quota for 3 pods, and that many are placed";
        NotQueued => Never, "it belongs to no queued job; create it anew";
        BeyondQuota { queue: n("q"), resource: n("cpu"), amount: units(49), margin: units(1), free: units(2) } => NotNow, "49 cpu beyond the quota that its job holds for it, of which berth.podMargin allows 1, and ClusterQueue q has 2 free";
        BeyondQuota { queue: n("q"), resource: n("cpu"), amount: units(6), margin: units(0), free: units(2) } => NotNow, "6 cpu beyond the quota that its job holds for it, and ClusterQueue q has 2 free";
        NoQuotaFor { queue: n("q"), resource: n("a.io/gpu"), amount: units(2) } => Never, "2 a.io/gpu, which its job was not admitted with and ClusterQueue q does not cover";
        CleanupBeyondMargin { resource: n("cpu"), amount: units(3), margin: units(1) } => NotNow, "3 cpu to clean up after a job that is in no queue, and such pods have 1 of";
        Devices(Box::new(DeviceCause::SharedClaim(n("c")).into())) => Never, "names ResourceClaim c, which other jobs may share";
        NoDevices { shortage: Box::new(DeviceShortage::NotTogether), ever: true } => NotNow, "constraints and counters; it waits for other pods";
        NoDevices { shortage: Box::new(DeviceShortage::NoneMatch { class: n("c") }), ever: false } => Never, "of class c, even with no other pod; check the node's DRA driver";
        QuotaPending { queue: n("q") } => NotNow, "free quota of ClusterQueue q, which berth is still working out";
        FlavorMissing { flavor: n("f") } => Never, "ResourceFlavor f is gone; create it again";
        FlavorLabel { flavor: n("f"), key: n("pool"), value: n("a") } => Never, "flavor f is for nodes labelled pool=a";
        FlavorTaint { flavor: n("f"), taint: spot() } => Never, "the taint spot=yes:NoSchedule of its assigned flavor f; add a toleration";
        Maintenance { reservation: n("r"), window: WINDOW } => NotNow, "Reservation r closes the node for maintenance from 1970-01-01T01:00:00Z";
        NoReport { required: true } => NotNow, "matches berth.requireReport and has no NodeReport";
        NoReport { required: false } => NotNow, "remove the node's berth.dev/reported annotation";
        StaleReport => NotNow, "from an earlier boot or Node";
        ReportProblem { message: "the kubelet is down".into() } => NotNow, "has a problem: the kubelet is down";
        AgentSilent { seconds: Some(45) } => NotNow, "the NodeReport is 45 s old";
        AgentSilent { seconds: None } => NotNow, "has no Lease; start it again";
        Takeover { seconds: 12 } => NotNow, "waits 12 s more for Bindings";
        InFlight { pods: 1, report_age_seconds: 4 } => NotNow, "admit 1 earlier pod, as far as a NodeReport of 4 s ago";
        PodsEnding { pods: 2, report_age_seconds: 4 } => NotNow, "2 ending pods that a NodeReport of 4 s ago";
        RoomNominated => NotNow, "held for a nominated pod";
        RoomPromised => NotNow, "promised to an admitted job";
        OutsideDomain { workload: n("w") } => Never, "outside the topology assignment in the status of Workload w";
        NotOfGang { workload: n("w") } => Never, "names Workload w, which is not that of its owner";
        BindingsFail { seconds: 20 } => NotNow, "it is not tried for 20 s";
        TooManyDirectPods { limit: 16 } => NotNow, "has 16 pods with a nodeName on their way";
        NotPinned => Never, "nothing of it would be pinned here; make it Guaranteed";
        NotAligned { numa_nodes: "0,1".into(), ever: true } => NotNow, "NUMA nodes 0,1; it waits for room on one";
        NotAligned { numa_nodes: "0,1".into(), ever: false } => Never, "NUMA nodes 0,1; ask for less";
        Alignment(AlignmentReason::NotCorrectable.into()) => NotNow, "narrow the claim's selectors";
    });
    let devices_on = [1].into_iter().collect();
    check(cases! { AlignmentReason, Reason::from;
        DevicesElsewhere { pinned_to: Some(0), devices_on } => NotNow, "pin it to NUMA node 0, while its devices are to be had only on NUMA node 1";
        DevicesElsewhere { pinned_to: None, devices_on } => NotNow, "only on NUMA node 1, where the kubelet would not pin all of it";
        DevicesScattered { ever: true } => NotNow, "no NUMA node has all of its devices free; wait";
        DevicesScattered { ever: false } => Never, "even when empty; ask for fewer";
        DeviceNotLocated { device: n("d/p/gpu") } => Never, "the NUMA node of the device d/p/gpu; have its driver publish numaNode";
        DeviceTaken { device: n("d/p/gpu") } => NotNow, "the device d/p/gpu, which another claim is using";
        NotCorrectable => NotNow, "of another driver or size";
        Steering { numa_node: Some(1) } => NotNow, "check that it runs there with --steer-kubelet";
    });
}

#[test]
fn every_reason_of_the_kubelet() {
    let needs = |resource, amount| {
        vec![NumaNeed {
            resource: n(resource),
            amount: units(amount),
            numa_nodes: [0, 2].into_iter().collect(),
            free: vec![units(2), units(3)],
        }]
    };
    let pod = ObjectId { namespace: n("red"), name: n("p"), uid: "u".into() };
    let group = MemoryGroup { nodes: [0, 1].into_iter().collect(), pods: vec![pod] };
    let tie = InitTie { container: n("setup"), resource: n("cpu"), nodes: [0].into_iter().collect() };
    let out_of = |resource, amount| KubeletCause::OutOf {
        resource: n(resource),
        amount: units(amount),
        free: units(2),
        allocatable: units(8),
    };
    check(cases! { KubeletCause, |cause| KubeletReason::from(cause).into();
        NoNumaRoom { span: 1, needs: needs("cpu", 5), tie: None } => NotNow, "needs 5 CPUs on one NUMA node, and 2 and 3 are free on NUMA nodes 0 and 2; wait";
        NoNumaRoom { span: 1, needs: needs("cpu", 3), tie: Some(tie) } => NotNow, "init container \"setup\" gets its CPUs on NUMA node 0";
        UnequalSpans { narrow: (needs("a.io/gpu", 1), 1), wide: (needs("cpu", 9), 2) } => Never, "2 NUMA nodes for 9 CPUs but one NUMA node for 1 a.io/gpu";
        MemoryGroups { span: 1, needs: needs("memory", 1 << 30), groups: vec![group] } => NotNow, "the group of NUMA nodes 0 and 1 is held by pod red/p";
        Exhausted { resource: n("cpu"), amount: units(5), free: units(4) } => NotNow, "needs 5 CPUs, and the kubelet has 4 left to pin";
        NoHealthyDevice { resource: n("a.io/gpu") } => NotNow, "names a.io/gpu, and the node has no healthy one";
        PartialCore { cpus: 5, threads: 2 } => Never, "whole cores of 2 CPUs (full-pcpus-only); ask for 4 or 6";
        TooFewCores { cpus: 6, free: 4 } => NotNow, "needs 6 CPUs in whole cores (full-pcpus-only), and 4 are free";
        SpreadFails { cpus: 9 } => NotNow, "cannot spread 9 CPUs";
        SpreadHangs { cpus: 7 } => NotNow, "cannot spread 7 CPUs";
        SlowHintSearch { seconds: 7500, search: HintSearch::Memory { nodes: 34 } } => Never, "hang the kubelet for about 2 hours";
        FractionalBytes { resource: n("memory") } => Never, "memory that is not a whole number of bytes";
        UnknownPageSize { resource: n("hugepages-1Gi") } => Never, "names hugepages-1Gi, a page size that the node lacks";
        PodLevelResourcesOff => Never, "PodLevelResources feature gate off; move spec.resources";
        Sysctl { name: n("kernel.sem") } => Never, "forbids the sysctl \"kernel.sem\"";
        UndeclaredFeature { feature: DeclaredFeature::RestartAllContainers } => Never, "does not declare the feature RestartAllContainersOnContainerExits; drop";
        DeviceClassUnsupported { resource: n("d") } => Never, "asks for d, which needs a kubelet with the feature gate DRAExtendedResource on, as it is by default from version 1.36";
        NoDraClaim { resource: n("a.io/gpu") } => Never, "gets a.io/gpu from a DRA driver, whose devices only a scheduler allocates";
        StoppedPlugin { resource: n("a.io/gpu") } => NotNow, "still goes by the device plugin; remove the plugin, and wait 5 minutes";
        StrictGroups => Never, "lacks supplementalGroupsPolicy: Strict";
        OutOf { resource: n("cpu"), amount: units(5), free: units(2), allocatable: units(8) } => NotNow, "needs 5 CPUs, and the node has 2 of 8 left; wait";
        OutOf { resource: n("cpu"), amount: units(9), free: units(2), allocatable: units(8) } => Never, "needs 9 CPUs, and the node has only 8; ask for less, or use a larger node";
        OutOf { resource: n("pods"), amount: units(1), free: units(0), allocatable: units(110) } => NotNow, "at its limit of 110 pods";
        OsLabel { wanted: n("windows"), actual: n("linux") } => Never, "kubernetes.io/os is \"windows\", and the node runs linux";
        Os { wanted: n("windows"), actual: n("linux") } => Never, "spec.os is \"windows\", and the node runs linux";
        NodeAffinity => Never, "does not match the pod's node selector or affinity";
        HostPort { port: 8080, protocol: n("TCP") } => NotNow, "host port 8080/TCP is in use";
        Taint { key: n("spot") } => NotNow, "the NoExecute taint spot; tolerate it";
        Unmodelled("the policy x".into()) => Never, "cannot predict a kubelet with the policy x";
        BadReport("it lists no CPU".into()) => NotNow, "cannot be used: it lists no CPU";
        TooManyCases => NotNow, "too many ways to place the pod";
    });
    check(cases! { Nondeterminism, |chance| KubeletReason::from(out_of("cpu", 5)).with_nondeterminism(chance).into();
        DevicePick => NotNow, "picks devices at random, and after some picks the pod needs 5 CPUs";
        InitMemory => NotNow, "about to give back memory, and it may be that the pod needs 5 CPUs";
        ReleaseOrder => NotNow, "in random order, and it may be that the pod needs 5 CPUs";
        DeviceHintRule => NotNow, "two different rules, and under one of them the pod needs 5 CPUs";
        UnseenDevices => NotNow, "where its unhealthy devices are, and it may be that the pod needs 5 CPUs";
    });
}

//! Placement's metrics. Gauges are read from the core at each scrape, so they cannot drift.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::{NODES_PER_LOCK, PlacementController};
use crate::controller::lock;
use crate::placement::{AllocationDecision, AuditResult, NodeGauges, NumaGauge, RejectionCause, StrandedNodes};

type Counters<const LABELS: usize> = Family<[(&'static str, &'static str); LABELS], Counter>;

const WRONG_PREDICTION: &str = "wrong_prediction";

pub(super) struct PlacementMetrics {
    refusals: Counters<2>,
    decisions: Counters<1>,
    bind_calls: Counters<1>,
    pub hold_seconds: Histogram,
    pub activations: Counter,
    pub preemptions: Counter,
    predictions: Counters<1>,
    rejections: Counters<1>,
    allocations: Counters<1>,
    alignments: Counters<1>,
    pub released_claims: Counter,
}

impl Default for PlacementMetrics {
    fn default() -> Self {
        // Series that alerts read exist from the start, or their first increase would be missed.
        let zeroed = |label, values: &[&'static str]| {
            let family = Counters::<1>::default();
            for value in values {
                drop(family.get_or_create(&[(label, *value)]));
            }
            family
        };
        let causes: Vec<_> = RejectionCause::ALL.iter().map(|cause| cause.as_str()).chain([WRONG_PREDICTION]).collect();
        Self {
            refusals: Family::default(),
            decisions: zeroed("result", &["allowed", "refused", "shadowed"]),
            bind_calls: zeroed("result", &["bound", "left_to_scheduler"]),
            hold_seconds: Histogram::new([0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0]),
            activations: Counter::default(),
            preemptions: Counter::default(),
            predictions: zeroed("result", &["confirmed", "wrong"]),
            rejections: zeroed("cause", &causes),
            allocations: zeroed("result", &["kept", "corrected", "refused"]),
            alignments: zeroed("result", &["aligned", "misaligned"]),
            released_claims: Counter::default(),
        }
    }
}

impl PlacementMetrics {
    pub fn count_refusal(&self, stage: &'static str, reason: &'static str) {
        self.refusals.get_or_create(&[("stage", stage), ("reason", reason)]).inc();
    }

    pub fn count_decision(&self, result: &'static str) {
        self.decisions.get_or_create(&[("result", result)]).inc();
    }

    pub fn count_bind_call(&self, result: &'static str) {
        self.bind_calls.get_or_create(&[("result", result)]).inc();
    }

    pub fn count_allocation(&self, decision: &AllocationDecision) {
        let result = match decision {
            AllocationDecision::Keep => "kept",
            AllocationDecision::Replace(_) => "corrected",
            AllocationDecision::Refuse(reason) => {
                self.count_refusal("allocation", reason.code());
                "refused"
            }
        };
        self.allocations.get_or_create(&[("result", result)]).inc();
    }

    pub fn count_alignment(&self, is_aligned: bool) {
        self.alignments.get_or_create(&[("result", if is_aligned { "aligned" } else { "misaligned" })]).inc();
    }

    pub fn count_audit(&self, audit: &AuditResult) {
        let (prediction, rejection) = match audit {
            AuditResult::Confirmed => (Some("confirmed"), None),
            AuditResult::Miss { rejected, .. } => (Some("wrong"), rejected.then_some(WRONG_PREDICTION)),
            AuditResult::Rejected { cause, .. } => (None, Some(cause.as_str())),
        };
        if let Some(result) = prediction {
            self.predictions.get_or_create(&[("result", result)]).inc();
        }
        if let Some(cause) = rejection {
            self.rejections.get_or_create(&[("cause", cause)]).inc();
        }
    }
}

pub(super) fn register(placement: &PlacementController, registry: &mut Registry) {
    let metrics = &placement.0.metrics;
    lock::register_metrics(registry);
    let registry = registry.sub_registry_with_prefix("berth");
    let help = "Attempts that found no place, by stage and reason";
    registry.register("placement_refusals", help, metrics.refusals.clone());
    registry.register("gate_decisions", "Answers of the gate", metrics.decisions.clone());
    registry.register("bind_calls", "Requests of berth's scheduler to bind a pod", metrics.bind_calls.clone());
    registry.register("gate_hold_seconds", "How long the gate held an answer", metrics.hold_seconds.clone());
    registry.register("pod_wakes", "Refused pods that berth had the scheduler try again", metrics.activations.clone());
    let help = "Pods that berth evicted to make room on a NUMA node";
    registry.register("preempted_pods", help, metrics.preemptions.clone());
    registry.register("predictions", "Predictions compared with what the kubelet did", metrics.predictions.clone());
    registry.register("kubelet_rejections", "Pods that a kubelet rejected, by cause", metrics.rejections.clone());
    registry.register(
        "claim_allocations",
        "Allocations of DRA claims that schedulers sent",
        metrics.allocations.clone(),
    );
    registry.register(
        "claim_releases",
        "Allocations that berth cleared after a refusal",
        metrics.released_claims.clone(),
    );
    let help = "Pods with DRA devices and a single NUMA node, by where the kubelet pinned them";
    registry.register("alignments", help, metrics.alignments.clone());
    registry.register_collector(Box::new(NodeCollector(placement.clone())));
}

impl PlacementController {
    pub fn set_stranded_by_gangs(&self, stranded: StrandedNodes) {
        self.0.core.lock().set_stranded_by_gangs(stranded);
    }
}

struct NodeCollector(PlacementController);

impl fmt::Debug for NodeCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("node metrics")
    }
}

impl Collector for NodeCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let shared = &self.0.0;
        // A sum over all replicas must count each node once.
        if shared.readiness.role.is_standby() {
            return Ok(());
        }
        let (waiting, fragmented, ranges) = {
            let core = shared.core.lock();
            (core.unschedulable_count(), core.fragmented_nodes(), core.node_ranges(NODES_PER_LOCK))
        };
        let mut nodes = Vec::new();
        for range in ranges {
            // A scrape has a thread of its own. Without a pause it would win the lock again before a Binding does.
            std::thread::sleep(Duration::from_micros(100));
            nodes.extend(shared.core.lock().gauges_of(range, &fragmented, shared.clock.now()));
        }
        let mut gauge = |name, help, samples: Vec<(Vec<(&str, String)>, f64)>| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            samples.iter().try_for_each(|(labels, value)| family.encode_family(labels)?.encode_gauge(value))
        };
        let per_node = |value: fn(&NodeGauges) -> f64| {
            nodes.iter().map(|node| (vec![("node", node.node.to_string())], value(node))).collect()
        };
        let per_numa_node = |value: fn(&NumaGauge) -> f64| {
            let all = nodes.iter().flat_map(|node| node.numa_capacity.iter().map(move |numa| (&node.node, numa)));
            all.map(|(node, numa)| (numa_labels(node, numa), value(numa))).collect()
        };
        let devices: Vec<_> =
            shared.core.lock().dra().device_counts().iter().map(|(driver, it)| (driver.to_string(), *it)).collect();
        let per_driver = |value: fn(&(usize, usize)) -> usize| {
            devices.iter().map(|(driver, it)| (vec![("driver", driver.clone())], value(it) as f64)).collect()
        };
        gauge("dra_devices", "Devices that ResourceSlices offer.", per_driver(|counts| counts.0))?;
        gauge("dra_devices_allocated", "Those of dra_devices that a claim holds.", per_driver(|counts| counts.1))?;
        gauge("waiting_pods", "Pods that the extender refused on every node.", vec![(Vec::new(), waiting as f64)])?;
        let age = per_node(|node| node.report_age.as_secs_f64());
        gauge("node_report_age_seconds", "Time since the agent wrote its report or vouched for it.", age)?;
        let in_flight = per_node(|node| node.in_flight as f64);
        gauge("node_pods_in_flight", "Pinning pods that are allowed or bound, and not yet reported.", in_flight)?;
        let free = per_numa_node(|numa| numa.free.as_f64());
        gauge("numa_free", "Room that can be pinned, in CPUs, bytes or devices.", free)?;
        let stranded = per_numa_node(|numa| if numa.stranded { numa.free.as_f64() } else { 0.0 });
        gauge("numa_stranded", "The part of numa_free that pods cannot use for where it lies.", stranded)
    }
}

fn numa_labels(node: &str, numa: &NumaGauge) -> Vec<(&'static str, String)> {
    vec![("node", node.to_owned()), ("numa_node", numa.numa_node.to_string()), ("resource", numa.resource.to_string())]
}

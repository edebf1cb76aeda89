//! The shortcuts of a cycle against the plain way, which nominates every head in every cycle.

use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use super::fixture::Job;
use super::queueing::WorkloadEventKind;
use super::{QueueingFixture, job, json, pick};

const QUEUES: usize = 8;
const BACKLOG: usize = 50;
const STEPS: usize = 30;
/// Each with its parent.
const COHORTS: [(&str, Option<&str>); 5] =
    [("all", None), ("left", Some("all")), ("right", Some("all")), ("low", Some("left")), ("other", None)];

/// What the queues of one cluster have in common. Most clusters use few features, so that the shortcuts apply.
struct Style {
    cohorts: usize,
    flavors: usize,
    resources: usize,
    /// Of 8 queues or jobs, how many have each of the rarer features.
    rare: u8,
    /// Within the queue and within the cohort. With `None`, each queue has its own.
    preemption: Option<[&'static str; 2]>,
}

#[derive(Debug, Default)]
struct Seen {
    admissions: usize,
    evictions: usize,
    skipped_preemptors: usize,
}

impl Style {
    fn random(rng: &mut Rng) -> Self {
        Self {
            cohorts: pick(rng, &[1, 1, 3, 4, 5]),
            flavors: pick(rng, &[1, 1, 2]),
            resources: pick(rng, &[1, 2]),
            rare: pick(rng, &[0, 1, 2]),
            preemption: pick(rng, &[Some(["Never", "Never"]), Some(["LowerPriority", "Any"]), None, None]),
        }
    }

    fn is_rare(&self, rng: &mut Rng) -> bool {
        rng.u8(..8) < self.rare
    }

    fn queue(&self, rng: &mut Rng) -> Value {
        let [within, reclaim] = self.preemption.unwrap_or_else(|| {
            let within = pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]);
            [within, pick(rng, &["Never", "LowerPriority", "Any"])]
        });
        let resources = &["cpu", "memory"][..self.resources];
        let mut quota = |name: &&str| {
            let nominal = rng.u8(0..=8);
            let [borrowing, lending] = [8, nominal].map(|most| self.is_rare(rng).then(|| rng.u8(0..=most)));
            json!({"name": name, "nominalQuota": nominal, "borrowingLimit": borrowing, "lendingLimit": lending})
        };
        let flavor = |name: &&str| json!({"name": name, "resources": Vec::from_iter(resources.iter().map(&mut quota))});
        let flavors: Vec<_> = ["f", "g"][..self.flavors].iter().map(flavor).collect();
        let borrows = if reclaim != "Never" && self.is_rare(rng) { "LowerPriority" } else { "Never" };
        let search = ["MayStopSearch", "TryNextFlavor"];
        json!({
            "cohortName": pick(rng, &COHORTS[..self.cohorts]).0,
            "queueingStrategy": if self.is_rare(rng) { "StrictFIFO" } else { "BestEffortFIFO" },
            "admissionScope": self.is_rare(rng).then(|| json!({"admissionMode": "UsageBasedAdmissionFairSharing"})),
            "preemption": {
                "withinClusterQueue": within, "reclaimWithinCohort": reclaim, "borrowWithinCohort": {"policy": borrows},
            },
            "flavorFungibility": {"whenCanBorrow": pick(rng, &search), "whenCanPreempt": pick(rng, &search)},
            "fairSharing": {"weight": if self.is_rare(rng) { rng.u8(0..4) } else { 1 }},
            "resourceGroups": [{"coveredResources": resources, "flavors": flavors}],
        })
    }

    fn cluster(&self, rng: &mut Rng) -> QueueingFixture {
        let strategies = ["LessThanOrEqualToFinalShare, LessThanInitialShare", "LessThanOrEqualToFinalShare"];
        let fair = format!("fairSharing: {{preemptionStrategies: [{}]}}\n", pick(rng, &strategies));
        let usage = "admissionFairSharing: {usageHalfLifeTime: 10m, usageSamplingInterval: 1m}";
        let mut fixture = QueueingFixture::with_config(&format!("{}{usage}", if rng.bool() { &fair[..] } else { "" }));
        for (name, parent) in &COHORTS[..self.cohorts] {
            fixture.apply("Cohort", name, json!({"spec": {"parentName": parent}}));
        }
        for name in (0..QUEUES).map(|index| format!("q{index}")) {
            fixture.queue(&name, "", self.queue(rng));
            fixture.apply("LocalQueue", &format!("{name}-second"), json!({"spec": {"clusterQueue": name}}));
            for key in ["berth.dev/min-run-time", "berth.dev/starvation-guard"] {
                if self.is_rare(rng) && rng.bool() {
                    fixture.apply("ClusterQueue", &name, json!({"metadata": {"annotations": {key: "10s"}}}));
                }
            }
        }
        fixture
    }

    /// The first queues get the most, so that they borrow and have long lines.
    fn job(&self, rng: &mut Rng, name: &str) -> Job {
        let queue = format!("q{}{}", rng.usize(..QUEUES).min(rng.usize(..QUEUES)), pick(rng, &["", "-second"]));
        let requests = json!({"cpu": rng.u8(1..=5), "memory": (self.resources > 1).then(|| rng.u8(0..=4))});
        let mut requests = requests.as_object().unwrap().clone();
        requests.retain(|_, amount| !amount.is_null());
        let mut job = job(name, &queue, 0).requests(requests.into()).priority(rng.i32(0..4));
        if self.is_rare(rng) {
            job = job.pod_set(json!({"count": 3, "minCount": 1}));
        } else if self.is_rare(rng) {
            let mut second = job.0["spec"]["podSets"][0].clone();
            second["name"] = "second".into();
            job.0["spec"]["podSets"].as_array_mut().unwrap().push(second);
        }
        if self.is_rare(rng) && rng.bool() {
            job.with(json!({"spec": {"preemptionGates": [{"name": "x"}]}}))
        } else {
            job
        }
    }

    fn change(&self, rng: &mut Rng, fixture: &mut QueueingFixture, step: usize) {
        let running = rng.choice(fixture.running()).map(str::to_owned);
        match (rng.u8(..12), running, rng.choice(fixture.workloads.keys()).cloned()) {
            (0..5, Some(name), _) => fixture.set_condition(&name, "Finished", true, "Succeeded"),
            (5, _, Some(name)) => fixture.delete(&name),
            (6, _, Some(name)) => fixture.edit(&name, |workload| workload.spec.priority = Some(rng.i32(0..4))),
            (7, ..) if self.rare > 0 => fixture.queue(&format!("q{}", rng.usize(..QUEUES)), "", self.queue(rng)),
            _ => fixture.add(self.job(rng, &format!("late{step}"))),
        }
        fixture.now += Duration::from_millis(rng.u64(..2000));
    }
}

/// Decides and writes once, and stops most victims. Returns all that can be seen of that, and whether more may follow.
fn decide(rng: &mut Rng, fixture: &mut QueueingFixture, seen: &mut Seen) -> (Vec<String>, bool) {
    let decisions = fixture.queues.decide(fixture.now);
    let untried = fixture.queues.untried_workloads().queues;
    let mut record = vec![format!("skipped {:?}", decisions.skipped_preemptors), format!("untried {untried:?}")];
    let is_busy = !decisions.writes.is_empty();
    seen.skipped_preemptors += decisions.skipped_preemptors.len();
    for write in decisions.writes {
        let (name, kinds) = (write.object.name.to_string(), Vec::from_iter(write.events.iter().map(|it| &it.kind)));
        seen.evictions += kinds.iter().filter(|kind| matches!(kind, WorkloadEventKind::Preempted { .. })).count();
        record.push(format!("{name}: {kinds:?}"));
        fixture.perform(write);
        let admission = &fixture.workloads[&name].status.admission;
        seen.admissions += usize::from(admission.is_some() && !fixture.workloads[&name].is_evicted());
        record.push(format!("{name}: {admission:?}"));
    }
    let evicted = fixture.workloads.iter().filter(|(_, it)| it.is_evicted() && it.has_quota_reserved_condition());
    for name in evicted.map(|(name, _)| name.clone()).filter(|_| rng.u8(..4) > 0).collect::<Vec<_>>() {
        fixture.stop(&name);
    }
    (record, is_busy)
}

/// What each `decide` of one scenario came to.
fn play(seed: u64, is_plain: bool, seen: &mut Seen) -> Vec<Vec<String>> {
    let rng = &mut Rng::with_seed(seed);
    let style = Style::random(rng);
    let (mut fixture, mut records) = (style.cluster(rng), Vec::new());
    if is_plain {
        fixture.queues.report_considered();
    }
    for index in 0..BACKLOG {
        fixture.add(style.job(rng, &format!("w{index}")));
    }
    for step in 0..STEPS {
        for _ in 0..4 {
            let (record, is_busy) = decide(rng, &mut fixture, seen);
            records.push(record);
            if !is_busy {
                break;
            }
        }
        let waiting = fixture.workloads.values().filter(|_| step % 8 == 7);
        let reason = |it: &super::api::kueue::Workload| {
            fixture.queues.why(&(&super::model::ObjectId::of(&it.metadata)).into(), fixture.now)
        };
        records.push(waiting.map(|it| format!("{:?}: {:?}", it.metadata.name, reason(it))).collect());
        style.change(rng, &mut fixture, step);
    }
    records
}

fn compare(seeds: std::ops::Range<u64>) {
    let (mut seen, mut differences) = (Seen::default(), Vec::new());
    for seed in seeds {
        let (quick, plain) = (play(seed, false, &mut seen), play(seed, true, &mut Seen::default()));
        if let Some((call, (quick, plain))) = quick.iter().zip(&plain).enumerate().find(|(_, (a, b))| a != b) {
            let first = quick.iter().zip(plain).find(|(a, b)| a != b);
            differences.push(format!("seed {seed}, call {call}: {} and {} lines, {first:?}", quick.len(), plain.len()));
        }
    }
    assert!(differences.is_empty(), "with shortcuts and without:\n{}", differences.join("\n"));
    assert!(seen.admissions > 200 && seen.evictions > 30 && seen.skipped_preemptors > 0, "too little: {seen:?}");
}

#[test]
fn shortcuts_change_no_decision_and_no_reason() {
    compare(0..16);
}

#[test]
#[ignore = "is slow; run it after a change to a shortcut"]
fn shortcuts_change_nothing_in_many_more_clusters() {
    compare(16..100);
}

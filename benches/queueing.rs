//! The queueing core alone, in virtual time: `cargo bench --bench queueing [-- NAME]`.
//!
//! Times cover the calls into the core, from the parsed object to the decision, and no API traffic.

#[path = "../src/allocator.rs"]
mod allocator;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth::api::config::Config;
use berth::api::kueue::{Conditions, Workload, WorkloadStatus, condition, new_condition, reason, whole_seconds};
use berth::model::{Name, NamespacedName, ObjectId};
use berth::queueing::{QueueingCore, WorkloadChange, WorkloadWrite};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const QUEUES: usize = 2000;
const WAITING: usize = 100_000;
const MAX_EVENTS: usize = 4000;
/// A slow case stops early.
const MAX_TIME: Duration = Duration::from_secs(20);
const FAIR_SHARING: &str = "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}";
const CASES: [&str; 7] = ["backfill", "plain", "strict", "one-tree", "preemption", "fair-sharing", "published-shape"];

/// Plays the API server and the job controller. It keeps little, so that the process's memory is the core's.
struct Cluster {
    queues: QueueingCore,
    now: Timestamp,
    version: u64,
    jobs: Vec<Job>,
    /// The status of each job that holds quota.
    running: BTreeMap<usize, WorkloadStatus>,
    just_admitted: Vec<usize>,
    evictions: usize,
    in_core: Duration,
}

#[derive(Clone, Copy)]
struct Job {
    queue: usize,
    cpus: u32,
    priority: i32,
    limit: Option<u32>,
    created: Timestamp,
}

fn read<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

impl Cluster {
    /// Queues of 20 CPUs that may borrow 100.
    fn new(config: &str, count: usize, per_cohort: usize, more: &Value) -> Self {
        let config = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{config}");
        let mut queues = QueueingCore::new(Arc::new(Config::parse(&config).unwrap().0));
        queues.set_flavor(&"plain".into(), Some(&Default::default()));
        let quota = json!({"name": "cpu", "nominalQuota": 20, "borrowingLimit": 100});
        let groups = json!([{"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [quota]}]}]);
        for index in 0..count {
            let (name, cohort) = (Name::from(format!("q{index}")), format!("c{}", index / per_cohort));
            let mut spec = json!({"cohortName": cohort, "namespaceSelector": {}, "resourceGroups": groups});
            json_patch::merge(&mut spec, more);
            queues.set_cluster_queue(&name, Some(&read(json!({"spec": spec}))));
            let local = read(json!({"spec": {"clusterQueue": name}}));
            queues.set_local_queue(&NamespacedName { namespace: name.clone(), name }, Some(&local));
        }
        let (jobs, running, just_admitted, evictions, in_core) = Default::default();
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        Self { queues, now, version: 0, jobs, running, just_admitted, evictions, in_core }
    }

    fn timed<T>(&mut self, call: impl FnOnce(&mut QueueingCore, Timestamp) -> T) -> T {
        let began = Instant::now();
        let result = call(&mut self.queues, self.now);
        self.in_core += began.elapsed();
        result
    }

    fn store(&mut self, index: usize, status: WorkloadStatus) -> ObjectId {
        let Job { queue, cpus, priority, limit, created } = self.jobs[index];
        self.version += 1;
        let (name, queue, cpu) =
            (format!("job-training-run-with-a-long-name-{index}"), format!("q{queue}"), json!({"cpu": cpus}));
        let container =
            json!({"name": "main", "image": "registry.example/train:1", "resources": {"requests": cpu, "limits": cpu}});
        let mut workload: Workload = read(json!({
            "metadata": {
                "name": name, "namespace": queue, "uid": format!("{index:036}"), "resourceVersion": self.version.to_string(),
                "creationTimestamp": whole_seconds(created), "generation": 1,
                "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "u"}],
            },
            "spec": {"queueName": queue, "priority": priority, "maximumExecutionTimeSeconds": limit, "podSets": [{"template": {"spec": {"containers": [container]}}}]},
        }));
        workload.status = status;
        self.timed(|queues, now| queues.set_workload(&workload, now));
        ObjectId::of(&workload.metadata)
    }

    fn submit(&mut self, queue: usize, cpus: u32, priority: i32) {
        self.jobs.push(Job { queue, cpus, priority, limit: None, created: self.now });
        self.store(self.jobs.len() - 1, WorkloadStatus::default());
    }

    fn finish(&mut self, index: usize) {
        let mut status = self.running.remove(&index).unwrap();
        status.conditions.set(new_condition(condition::FINISHED, true, reason::SUCCEEDED, "", self.now));
        let object = self.store(index, status);
        self.timed(|queues, _| queues.remove_workload(&object));
    }

    /// Victims stop at once, and pods are ready at once.
    fn perform(&mut self, write: WorkloadWrite) {
        let WorkloadChange::Status { wanted, .. } = write.change else {
            unreachable!("nothing is deactivated or expires")
        };
        let (index, mut status) = (write.object.uid.parse().unwrap(), Arc::unwrap_or_clone(wanted));
        self.store(index, status.clone());
        if status.admission.is_none() {
            return;
        }
        if status.conditions.is_true(condition::EVICTED) {
            status.release_quota(reason::PENDING, "", None, self.now);
            self.running.remove(&index);
            self.evictions += 1;
        } else {
            status.conditions.set(new_condition(condition::PODS_READY, true, reason::STARTED, "", self.now));
            self.running.insert(index, status.clone());
            self.just_admitted.push(index);
        }
        self.store(index, status);
    }

    fn settle(&mut self) {
        loop {
            let writes = self.timed(|queues, now| queues.decide(now).writes);
            if writes.is_empty() && self.queues.next_deadline().is_none_or(|due| due > self.now) {
                return;
            }
            for write in writes {
                self.perform(write);
            }
        }
    }

    fn explain_all(&mut self) {
        while let Some(due) = self.queues.next_explanation_time() {
            self.now = self.now.max(due);
            if let Some(write) = self.timed(|queues, now| queues.next_explanation(now)) {
                self.perform(write);
            }
            self.settle();
        }
    }
}

fn preempting() -> Value {
    json!({"preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}})
}

/// Cohorts of 20 queues; jobs of 10 sizes and 5 priorities. Events alternate: a job ends, a job arrives.
fn long_queues(name: &str) {
    let more = match name {
        "strict" => json!({"queueingStrategy": "StrictFIFO"}),
        "preemption" | "fair-sharing" => preempting(),
        _ => json!({}),
    };
    let mut cluster = Cluster::new(if name == "fair-sharing" { FAIR_SHARING } else { "" }, QUEUES, 20, &more);
    if name == "one-tree" {
        for cohort in 0..QUEUES / 20 {
            cluster
                .queues
                .set_cohort(&format!("c{cohort}").into(), Some(&read(json!({"spec": {"parentName": "root"}}))));
        }
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for index in 0..WAITING + 5 * QUEUES {
        cluster.submit(index % QUEUES, rng.u32(1..=10), rng.i32(0..5));
    }
    cluster.settle();
    let start = std::mem::take(&mut cluster.in_core);
    cluster.explain_all();
    let waiting = cluster.jobs.len() - cluster.running.len();
    let (mut times, mut on_cpu) = (Vec::new(), Vec::new());
    cluster.evictions = 0;
    let began = Instant::now();
    for event in 0..MAX_EVENTS {
        if began.elapsed() >= MAX_TIME {
            break;
        }
        cluster.now += Duration::from_millis(10);
        cluster.in_core = Duration::ZERO;
        let (evictions, waited, event_began) = (cluster.evictions, waited_for_cpu(), Instant::now());
        match rng.choice(cluster.running.keys()).filter(|_| event % 2 == 0) {
            Some(index) => cluster.finish(*index),
            None => cluster.submit(rng.usize(..QUEUES), rng.u32(1..=10), rng.i32(0..5)),
        }
        cluster.settle();
        let waiting = (waited_for_cpu() - waited).div_duration_f64(event_began.elapsed()).min(1.0);
        times.push((cluster.in_core, cluster.evictions - evictions));
        on_cpu.push(cluster.in_core.mul_f64(1.0 - waiting));
    }
    times.sort();
    on_cpu.sort();
    let (events, evictions) = (times.len(), cluster.evictions);
    let (median, (p99, at_p99), slowest) = (times[events / 2].0, times[events * 99 / 100], times[events - 1].0);
    println!(
        "{name}: {waiting} waiting in {QUEUES} queues; start {start:.2?}; event and all that follows from it: \
         median {median:.0?}, p99 {p99:.2?}, slowest {slowest:.1?} ({evictions} evictions in {events} events, {at_p99} in \
         that at p99; p99 without waits for a CPU about {:.2?}); peak memory {} MiB",
        on_cpu[events * 99 / 100],
        peak_mib()
    );
}

/// One queue of 20,000 CPUs. Sizes and limits vary so widely that hardly two jobs are of one class. Each job ends
/// somewhere within its limit, and another arrives, so that 10,000 keep waiting.
fn backfill() {
    let flavors = json!([{"name": "plain", "resources": [{"name": "cpu", "nominalQuota": 20_000}]}]);
    let mut cluster =
        Cluster::new("", 1, 1, &json!({"resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}));
    cluster.queues.set_queue_policy(
        &"q0".into(),
        Some(&read(json!({"metadata": {}, "spec": {"backfill": true}}))),
        cluster.now,
    );
    let (mut rng, mut ends, mut times) = (fastrand::Rng::with_seed(1), BTreeSet::new(), Vec::new());
    let (mut admitted, mut running) = (0, 0);
    let submit = |cluster: &mut Cluster, rng: &mut fastrand::Rng| {
        let cpus = if rng.u8(..200) == 0 { rng.u32(1000..10_000) } else { rng.u32(1..=64) };
        cluster.jobs.push(Job { queue: 0, cpus, priority: 0, limit: Some(rng.u32(600..86_400)), created: cluster.now });
        cluster.store(cluster.jobs.len() - 1, WorkloadStatus::default());
    };
    (0..10_000).for_each(|_| submit(&mut cluster, &mut rng));
    cluster.settle();
    let mut finished = 0;
    while times.len() < 5 * MAX_EVENTS {
        for index in std::mem::take(&mut cluster.just_admitted) {
            let runs = rng.u32(1..cluster.jobs[index].limit.unwrap());
            ends.insert((cluster.now + Duration::from_secs(runs.into()), index));
            admitted += 1;
        }
        cluster.in_core = Duration::ZERO;
        if cluster.jobs.len() - cluster.running.len() - finished < 10_000 {
            submit(&mut cluster, &mut rng);
        } else {
            let (now, index) = ends.pop_first().unwrap();
            cluster.now = now;
            cluster.finish(index);
            finished += 1;
        }
        cluster.settle();
        times.push(cluster.in_core);
        running += cluster.running.len();
    }
    let began = Instant::now();
    let known = cluster.queues.start_times(&"q0".into(), cluster.now).len();
    let forecast = began.elapsed();
    times.sort();
    let (events, reserved) = (times.len(), cluster.queues.take_start_outcomes());
    assert!(!reserved.is_empty() && reserved.iter().all(|outcome| outcome.kept_latest == Some(true)));
    println!(
        "backfill: 10000 waiting and {} running in one queue; event and all that follows from it: median {:.0?}, p99 {:.2?} \
         ({admitted} admissions and {} reserved starts in {events} events); start times for {known} jobs in {forecast:.0?}",
        running / events,
        times[events / 2],
        times[events * 99 / 100],
        reserved.len()
    );
}

/// The shape of Kueue's scalability test: 5 cohorts of 6 queues, each sent 350 small, 100 medium and 50 large jobs.
fn published_shape() {
    // Count, CPUs, priority, milliseconds between arrivals and of running.
    const KINDS: [(u64, u32, i32, u64, u64); 3] =
        [(350, 1, 50, 100, 200), (100, 5, 100, 500, 500), (50, 20, 200, 1200, 1000)];
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Event {
        End(usize),
        Arrival(usize, u32, i32),
    }
    let mut cluster = Cluster::new("", 30, 6, &preempting());
    let (mut events, mut ends, mut finished) = (BTreeSet::new(), BTreeMap::new(), 0);
    for (count, cpus, priority, interval, _) in KINDS {
        for (queue, index) in (0..30).flat_map(|queue| (0..count).map(move |index| (queue, index))) {
            events
                .insert((cluster.now + Duration::from_millis(index * interval), Event::Arrival(queue, cpus, priority)));
        }
    }
    while let Some((now, event)) = events.pop_first() {
        cluster.now = now;
        match event {
            Event::Arrival(queue, cpus, priority) => cluster.submit(queue, cpus, priority),
            Event::End(index) if ends[&index] == now && cluster.running.contains_key(&index) => {
                cluster.finish(index);
                finished += 1;
            }
            Event::End(_) => continue,
        }
        cluster.settle();
        for index in std::mem::take(&mut cluster.just_admitted) {
            let kind = KINDS.iter().find(|kind| kind.1 == cluster.jobs[index].cpus).unwrap();
            ends.insert(index, now + Duration::from_millis(kind.4));
            events.insert((ends[&index], Event::End(index)));
        }
    }
    assert_eq!(finished, 15_000);
    println!("published-shape: {finished} Workloads and {} evictions in {:.2?}", cluster.evictions, cluster.in_core);
}

/// For how long this thread has been ready to run while others had the CPUs. Zero if the kernel does not say.
fn waited_for_cpu() -> Duration {
    let stats = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(stats.split_whitespace().nth(1).map_or(0, |nanos| nanos.parse().unwrap()))
}

fn peak_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

fn main() {
    allocator::configure();
    match std::env::args().skip(1).find(|argument| !argument.starts_with('-')).as_deref() {
        Some("published-shape") => published_shape(),
        Some("backfill") => backfill(),
        Some(name) if CASES.contains(&name) => long_queues(name),
        Some(name) => panic!("there is no case {name}; choose from {CASES:?}"),
        // A process for each, so that each has its own peak of memory.
        None => {
            for name in CASES {
                assert!(Command::new(std::env::current_exe().unwrap()).arg(name).status().unwrap().success());
            }
        }
    }
}

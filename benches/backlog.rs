//! A real `berth serve` that starts with 100,000 Workloads waiting in 2,000 full queues: `cargo bench --bench backlog`.
//!
//! With `--handover`, a standby then takes over from it.

mod served;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth::api::kueue::new_condition;
use berth::sandbox::Port;
use clap::{Parser, ValueEnum};
use fastrand::Rng;
use serde_json::{Value, json};
use served::{ApiServer, Served};

const QUEUE_CPUS: u32 = 20;
const CHURN_BATCH: usize = 500;
/// A pending message, as long as a real one.
const WHY: &str = "Waiting for quota in ClusterQueue research: it needs 2 cpu and 1Gi memory. It starts when enough is \
    freed, or the quota is raised. As of 2030-01-01T00:00:00Z, flavor standard had 0 of the 2 cpu free.";

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100_000)]
    workloads: usize,
    #[arg(long, default_value_t = 2000)]
    queues: usize,
    /// Give each waiting Workload an owner, a pod template and a message of its own, so that it shares less
    #[arg(long)]
    distinct: bool,
    /// Start a standby, and end the leader in this way
    #[arg(long)]
    handover: Option<Handover>,
    /// Before that, create and delete this many Workloads, Jobs and pods, and show the standby's memory
    #[arg(long, default_value_t = 0, requires = "handover")]
    churn: usize,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Handover {
    Stop,
    Kill,
}

fn metadata(namespace: &str, name: &str, number: usize) -> Value {
    json!({"namespace": namespace, "name": name, "uid": format!("{number:036}"), "generation": 1, "creationTimestamp": "2020-01-01T00:00:00Z"})
}

fn template(cpus: u32) -> Value {
    let container = json!({"name": "main", "image": "registry.example/train:1", "resources": {"requests": {"cpu": cpus.to_string()}}});
    json!({"spec": {"restartPolicy": "Never", "containers": [container]}})
}

fn workload(queue: &str, number: usize, cpus: u32, priority: i32) -> Value {
    let spec = json!({"queueName": queue, "priority": priority, "podSets": [{"name": "main", "count": 1, "template": template(cpus)}]});
    let waits = new_condition("QuotaReserved", false, "WaitingForQuota", WHY, jiff::Timestamp::now());
    let name = format!("job-training-run-with-a-long-name-{number}");
    json!({"metadata": metadata(queue, &name, number), "spec": spec, "status": {"conditions": [waits]}})
}

fn make_distinct(workload: &mut Value, number: usize) {
    let (name, uid) = (format!("training-run-with-a-long-name-{number}"), format!("{number:f>36}"));
    workload["spec"]["podSets"][0]["template"]["metadata"] = json!({"labels": {"run": name}});
    workload["status"]["conditions"][0]["message"] = json!(format!("{WHY} {number}"));
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Run", "name": name, "uid": uid, "controller": true});
    workload["metadata"]["ownerReferences"] = json!([owner]);
}

/// Queues come in cohorts of 20. One Workload holds all of the queue's quota.
fn add_queue(server: &ApiServer, index: usize) {
    let name = &format!("q{index}");
    let quota = json!({"name": "cpu", "nominalQuota": QUEUE_CPUS, "borrowingLimit": 100});
    let groups = json!([{"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [quota]}]}]);
    let spec = json!({"cohortName": format!("c{}", index / 20), "namespaceSelector": {}, "resourceGroups": groups});
    server.add("namespaces", json!({"metadata": metadata("", name, index)}));
    server.add("clusterqueues", json!({"metadata": metadata("", name, index), "spec": spec}));
    server.add("localqueues", json!({"metadata": metadata(name, name, index), "spec": {"clusterQueue": name}}));
    let mut admitted = workload(name, index, QUEUE_CPUS, 0);
    let assignment = json!({"name": "main", "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": QUEUE_CPUS}});
    let conditions =
        ["QuotaReserved", "Admitted", "PodsReady"].map(|it| new_condition(it, true, it, "", jiff::Timestamp::now()));
    admitted["status"] =
        json!({"admission": {"clusterQueue": name, "podSetAssignments": [assignment]}, "conditions": conditions});
    server.add("workloads", admitted);
}

fn total(metrics: &str, name: &str) -> f64 {
    let series = metrics.lines().filter(|line| line.starts_with(name));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

fn main() -> Result<()> {
    let (args, server, mut rng) = (Args::parse(), ApiServer::default(), Rng::with_seed(1));
    server.add("resourceflavors", json!({"metadata": metadata("", "plain", 0)}));
    (0..args.queues).for_each(|index| add_queue(&server, index));
    for number in args.queues..args.queues + args.workloads {
        let queue = format!("q{}", number % args.queues);
        let mut waiting = workload(&queue, number, rng.u32(1..=10), rng.i32(0..5));
        if args.distinct {
            make_distinct(&mut waiting, number);
        }
        server.add("workloads", waiting);
    }
    let (berth, ready) = (Served::start(&args.berth, &server, "backlog")?, Instant::now());
    berth.workspace.wait_until("every Workload to be in line", || {
        Ok(total(&berth.api.text("/metrics")?, "kueue_pending_workloads{") == args.workloads as f64)
    })?;
    println!(
        "{} Workloads in {} queues: ready after {:.1?}, all in line and scraped {:.1?} later; peak memory {:.0} MiB",
        args.workloads,
        args.queues,
        berth.ready_after,
        ready.elapsed(),
        berth.process.peak_mib()?
    );
    args.handover.map_or(Ok(()), |handover| hand_over(&args, handover, &server, &berth))
}

fn hand_over(args: &Args, handover: Handover, server: &ApiServer, leader: &Served) -> Result<()> {
    let (api, standby) = served::start_replica(&leader.workspace, "standby", &Port::reserve()?)?;
    let mut numbers = args.queues + args.workloads..;
    // The only Workloads that can be admitted, as they need no quota.
    let mut admit_one = || {
        let free = workload("q0", numbers.next().unwrap(), 0, 100);
        server.send("workloads", "ADDED", free.clone());
        poll(|| server.get(free["metadata"]["name"].as_str().unwrap())["status"]["admission"].is_object())
    };
    for (round, first) in (0..args.churn).step_by(CHURN_BATCH).enumerate() {
        (first..first + CHURN_BATCH).for_each(|number| churn(server, usize::MAX / 2 + number));
        admit_one()?;
        if (round + 1) % (args.churn / CHURN_BATCH / 10).max(1) == 0 {
            println!("after {} of each kind, the standby has {:.0} MiB", first + CHURN_BATCH, standby.private_mib()?);
        }
    }
    // A standby reconciles once a second, and no handover comes in its first.
    std::thread::sleep(Duration::from_secs(3));
    let id = format!("_{}_", standby.pid()?);
    let is_on_lease = |path| server.get("berth").pointer(path).is_some_and(|field| field.to_string().contains(&id));
    poll(|| is_on_lease("/metadata/annotations/berth.dev~1succession"))?;

    std::thread::scope(|scope| {
        let signalled = Instant::now();
        if handover == Handover::Kill {
            leader.process.kill();
        }
        let stopping = scope.spawn(|| if handover == Handover::Stop { leader.process.stop() } else { Ok(()) });
        poll(|| is_on_lease("/spec/holderIdentity"))?;
        let passed = signalled.elapsed();
        poll(|| api.create("/extender/filter", &json!({"Pod": {}, "NodeNames": []})).is_ok())?;
        let answered = signalled.elapsed();
        admit_one()?;
        println!(
            "from the signal: the Lease passed after {passed:.0?}, the extender answered after {answered:.0?}, and a \
             new Workload was admitted after {:.0?}; peak memory of the standby {:.0} MiB",
            signalled.elapsed(),
            standby.peak_mib()?
        );
        ensure!(!standby.log_text().contains("did not hand over"), "the standby makes pinning pods wait");
        stopping.join().unwrap()
    })
}

fn churn(server: &ApiServer, number: usize) {
    let mut job = json!({"metadata": metadata("q0", &format!("job-{number}"), number + usize::MAX / 8)});
    job["metadata"]["labels"] = json!({"kueue.x-k8s.io/queue-name": "q0"});
    job["spec"] = json!({"suspend": true, "template": template(1)});
    let mut pod = template(1);
    pod["metadata"] = metadata("q0", &format!("pod-{number}"), number + usize::MAX / 4);
    for (plural, object) in [("workloads", workload("q0", number, 1, 0)), ("jobs", job), ("pods", pod)] {
        server.send(plural, "ADDED", object.clone());
        server.send(plural, "DELETED", object);
    }
}

/// Looks every millisecond, so as to add little to the times.
fn poll(is_done: impl Fn() -> bool) -> Result<()> {
    let began = Instant::now();
    while !is_done() {
        ensure!(began.elapsed() < Duration::from_secs(120), "nothing happened for 2 minutes; see the logs");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

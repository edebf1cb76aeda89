//! A real `berth serve` with 5,000 nodes, 100,000 pods and 5,000 that wait, under churn: `cargo bench --bench extender`.
//!
//! This program plays the API server, the scheduler and the agents. Times are berth's own, from its metrics.

mod fake_nodes;
mod served;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth::sandbox::Api;
use clap::Parser;
use fake_nodes::{FakeNode, claims, pinned};
use fastrand::Rng;
use serde_json::{Value, json};
use served::{ApiServer, Served};

/// The pods of one controller share their labels and their shape.
const CONTROLLERS: usize = 2000;
const LEASE_PERIOD: Duration = Duration::from_secs(10);
const PACE: Duration = Duration::from_millis(20);

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    #[arg(long, default_value_t = 100_000)]
    pods: usize,
    /// Pods that fit no NUMA node, and outrank most of the others
    #[arg(long, default_value_t = 5000)]
    waiting: usize,
    /// How many pods to schedule, and to delete, at 50 a second
    #[arg(long, default_value_t = 3000)]
    churn: usize,
    /// The GPUs come from DRA, and their pods want them beside their CPUs
    #[arg(long)]
    dra: bool,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

struct FakeCluster {
    server: ApiServer,
    nodes: Vec<FakeNode>,
    /// The number and the node of each pod.
    running: Vec<(usize, usize)>,
    rng: Rng,
    /// As the caller saw them.
    gate_times: Vec<Duration>,
    extender_times: Vec<Duration>,
    dra: bool,
}

/// One pod in five is pinned, in one of 24 shapes. The others come in 40.
fn pod(number: usize) -> Value {
    let owner = Rng::with_seed(number as u64).usize(..CONTROLLERS);
    let variant = (owner / 5) as u32;
    let requests =
        json!({"cpu": format!("{}m", 50 + 25 * (variant % 10)), "memory": format!("{}Mi", 128 << (variant / 10 % 4))});
    let shared = json!({"containers": [{"name": "app", "resources": {"requests": requests}}]});
    let spec = if owner.is_multiple_of(5) { pinned(1 + variant % 8, variant % 3) } else { shared };
    let mut pod = fake_nodes::pod(&format!("service-{owner}-7d9f8b6c5d-{number:06}"), &spec);
    let toleration = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("service-{owner}-7d9f8b6c5d"), "uid": format!("{owner:036}"), "controller": true});
    let labels = json!({"app.kubernetes.io/name": owner["name"], "app.kubernetes.io/part-of": "shop", "pod-template-hash": "7d9f8b6c5d"});
    let more = json!({
        "metadata": {"uid": format!("1{number:035}"), "labels": labels, "ownerReferences": [owner]},
        "spec": {"tolerations": [toleration("node.kubernetes.io/not-ready"), toleration("node.kubernetes.io/unreachable")]},
    });
    json_patch::merge(&mut pod, &more);
    pod
}

fn with_priority(mut spec: Value, priority: i32) -> Value {
    spec["priority"] = priority.into();
    spec
}

/// In 36 shapes, of 18 CPUs or more.
fn waiting_pod(number: usize) -> Value {
    let shape = number as u32 % 36;
    fake_nodes::pod(&format!("waiting-{number}"), &with_priority(pinned(18 + shape / 4, shape % 4), 100))
}

fn report_of(node: &FakeNode) -> Value {
    json!({"apiVersion": "berth.dev/v1alpha1", "kind": "NodeReport", "metadata": {"name": node.name, "uid": node.name}, "spec": node.report})
}

fn lease_of(node: &FakeNode) -> Value {
    let renewed = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
    let name = berth::api::node_report::lease_name(&node.name);
    json!({"metadata": {"name": name, "uid": name}, "spec": {"holderIdentity": node.name, "renewTime": renewed}})
}

impl FakeCluster {
    fn new(args: &Args) -> Self {
        let nodes = (0..args.nodes).map(FakeNode::new).collect();
        let (running, gate_times, extender_times) = Default::default();
        let mut cluster = Self {
            server: ApiServer::default(),
            nodes,
            running,
            rng: Rng::with_seed(1),
            gate_times,
            extender_times,
            dra: args.dra,
        };
        if args.dra {
            claims::class_and_templates().into_iter().for_each(|(plural, object)| cluster.server.add(plural, object));
            cluster.nodes.iter_mut().for_each(|node| cluster.server.add("resourceslices", node.use_dra()));
        }
        // These leave 14 and 17 CPUs, and cannot be preempted.
        for node in cluster.nodes.iter_mut().filter(|_| args.waiting > 0) {
            for cpus in [17, 15] {
                let mut pod = fake_nodes::pod(&format!("{}-{cpus}", node.name), &with_priority(pinned(cpus, 0), 1000));
                node.admit(&mut pod);
                cluster.server.add("pods", pod);
            }
        }
        for number in 0..args.pods {
            let mut pod = pod(number);
            let claim = cluster.claim_of(&mut pod);
            let node = std::iter::repeat_with(|| cluster.rng.usize(..args.nodes)).find(|node| match &claim {
                Some(claim) => cluster.nodes[*node]
                    .admit_with(&mut pod, claim)
                    .map(|it| cluster.server.add("resourceclaims", it))
                    .is_some(),
                None => cluster.nodes[*node].admit(&mut pod),
            });
            cluster.running.extend(node.map(|node| (number, node)));
            cluster.server.add("pods", pod);
        }
        for node in &cluster.nodes {
            cluster.server.add("nodes", node.object.clone());
            cluster.server.add("nodereports", report_of(node));
            cluster.server.add("leases", lease_of(node));
        }
        cluster
    }

    fn claim_of(&self, pod: &mut Value) -> Option<Value> {
        if self.dra { claims::claim_of(pod) } else { None }
    }

    fn add_waiting_pod(&self, number: usize, berth: &Api) -> Result<()> {
        let (mut pod, names) = (waiting_pod(number), self.nodes.iter().map(|node| &node.name).collect::<Vec<_>>());
        self.claim_of(&mut pod).into_iter().for_each(|claim| self.server.send("resourceclaims", "ADDED", claim));
        self.server.send("pods", "ADDED", pod.clone());
        let answer = berth.create("/extender/filter", &json!({"Pod": pod, "NodeNames": names}))?;
        ensure!(answer["NodeNames"] == json!([]), "a pod that was to wait has passed");
        Ok(())
    }

    /// Sends every node to the filter, which is more than the scheduler's own filters would leave.
    fn schedule(&mut self, number: usize, berth: &Api, binding_path: &str) -> Result<()> {
        let (mut pod, names) = (pod(number), self.nodes.iter().map(|node| &node.name).collect::<Vec<_>>());
        let mut claim = self.claim_of(&mut pod);
        if let Some(claim) = &mut claim {
            self.server.send("resourceclaims", "ADDED", claim.clone());
            claim["metadata"]["resourceVersion"] = self.server.version().into();
        }
        self.server.send("pods", "ADDED", pod.clone());
        let began = Instant::now();
        let passed = berth.create("/extender/filter", &json!({"Pod": pod, "NodeNames": names}))?["NodeNames"].take();
        berth.request(
            "POST",
            "/extender/prioritize",
            "application/json",
            json!({"Pod": pod, "NodeNames": passed}).to_string().into(),
        )?;
        self.extender_times.push(began.elapsed());
        let name = self.rng.choice(passed.as_array().context("no answer")?).context("no node passed")?;
        let node = names.iter().position(|known| name == *known).context("an unknown node")?;
        if let Some(claim) = claim {
            let allocated = self.nodes[node].admit_with(&mut pod, &claim).context("a pod that passed is misaligned")?;
            let request = json!({"uid": "u", "operation": "UPDATE", "namespace": "team", "object": allocated, "oldObject": claim});
            let answer = berth.create(&format!("{binding_path}/allocate"), &json!({"request": request}))?;
            ensure!(answer["response"]["allowed"] == true, "{answer}");
            self.server.send("resourceclaims", "MODIFIED", allocated);
        } else {
            ensure!(self.nodes[node].admit(&mut pod), "a pod that passed does not fit");
        }
        let binding = json!({"metadata": pod["metadata"], "target": {"name": name}});
        let request = json!({
            "uid": "u", "operation": "CREATE", "namespace": "team", "resource": {"resource": "pods"}, "subResource": "binding",
            "object": binding,
        });
        for stage in ["annotate", "check"] {
            let began = Instant::now();
            let answer = berth.create(&format!("{binding_path}/{stage}"), &json!({"request": request}))?;
            self.gate_times.push(began.elapsed());
            ensure!(answer["response"]["allowed"] == true, "{answer}");
        }
        self.running.push((number, node));
        self.publish("MODIFIED", pod, node);
        Ok(())
    }

    fn delete_one(&mut self) {
        let (number, node) = self.running.swap_remove(self.rng.usize(..self.running.len()));
        let mut pod = pod(number);
        self.claim_of(&mut pod).into_iter().for_each(|claim| self.server.send("resourceclaims", "DELETED", claim));
        self.nodes[node].report.pods.remove(pod["metadata"]["uid"].as_str().unwrap());
        self.publish("DELETED", pod, node);
    }

    fn publish(&self, kind: &str, pod: Value, node: usize) {
        let is_pinned = pod["status"]["qosClass"] == "Guaranteed";
        self.server.send("pods", kind, pod);
        if is_pinned {
            self.server.send("nodereports", "MODIFIED", report_of(&self.nodes[node]));
        }
    }
}

/// Each bucket's upper bound in seconds, and its count.
fn buckets(metrics: &str, verb: &str) -> Vec<(f64, f64)> {
    let series =
        metrics.lines().filter(|line| line.starts_with("berth_placement_seconds_bucket") && line.contains(verb));
    let bucket = |line: &str| {
        let bound = line.split("le=\"").nth(1)?.split('"').next()?.parse::<f64>().ok()?;
        Some((bound, line.rsplit(' ').next()?.parse::<f64>().ok()?))
    };
    series.filter_map(bucket).collect()
}

/// For the answers between two scrapes: the upper bound of the bucket that the quantile falls in, in milliseconds.
fn quantile([before, after]: [&str; 2], verb: &str, share: f64) -> Option<f64> {
    let mut buckets = buckets(after, verb);
    buckets.iter_mut().zip(self::buckets(before, verb)).for_each(|((_, count), (_, earlier))| *count -= earlier);
    let all = buckets.last()?.1;
    buckets.into_iter().find(|(_, count)| *count >= share * all).map(|(bound, _)| bound * 1000.0)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut cluster = FakeCluster::new(&args);
    let Served { api: berth, process, binding_path, ready_after, .. } =
        &Served::start(&args.berth, &cluster.server, "extender")?;
    println!("{} nodes and {} pods: ready after {ready_after:.1?}", args.nodes, args.pods);

    let renew = |node| cluster.server.send("leases", "MODIFIED", lease_of(node));
    for number in 0..args.waiting {
        if number.is_multiple_of(500) {
            cluster.nodes.iter().for_each(renew);
        }
        cluster.add_waiting_pod(number, berth)?;
    }
    cluster.nodes.iter().for_each(renew);
    let (began, cpu_before, mut renewals) = (Instant::now(), process.cpu_seconds()?, 0);
    let (mut halfway, mut unscraped) = (String::new(), 0.0);
    for step in 0..args.churn {
        if step == args.churn / 2 {
            (unscraped, halfway) = (process.peak_mib()?, berth.text("/metrics")?);
        }
        std::thread::sleep((PACE * step as u32).saturating_sub(began.elapsed()));
        cluster.schedule(args.pods + step, berth, binding_path)?;
        cluster.delete_one();
        while (renewals as f64) < began.elapsed().div_duration_f64(LEASE_PERIOD) * args.nodes as f64 {
            cluster.server.send("leases", "MODIFIED", lease_of(&cluster.nodes[renewals % args.nodes]));
            renewals += 1;
        }
    }
    let (cpu, peak) = (process.cpu_seconds()? - cpu_before, process.peak_mib()?);
    println!(
        "{} pods in {:.0?}, for {cpu:.1} s of CPU; peak memory {unscraped:.0} MiB, and {peak:.0} with a scrape",
        args.churn,
        began.elapsed()
    );
    let metrics = berth.text("/metrics")?;
    let waiting = metrics.lines().find(|line| line.starts_with("berth_waiting_pods"));
    let waiting = waiting.and_then(|line| line.rsplit(' ').next()?.parse().ok());
    ensure!(waiting == Some(args.waiting as f64), "{waiting:?} pods wait");
    for (title, span) in [("from the start", ["", &metrics]), ("the second half", [&halfway, &metrics])] {
        for verb in ["filter", "prioritize", "gate"] {
            let [median, p99, most] = [0.5, 0.99, 1.0].map(|share| quantile(span, verb, share).unwrap_or(f64::NAN));
            println!("{title:<18}{verb:<12}median at most {median} ms, p99 {p99} ms, all {most} ms");
        }
    }
    cluster.extender_times.sort();
    let [median, p99, slowest] =
        [50, 99, 100].map(|percent| cluster.extender_times[(cluster.extender_times.len() - 1) * percent / 100]);
    println!(
        "filter and prioritize as their caller saw them: median {median:.1?}, p99 {p99:.1?}, slowest {slowest:.1?}"
    );
    cluster.gate_times.sort();
    let [p99, slowest] = [99, 100].map(|percent| cluster.gate_times[(cluster.gate_times.len() - 1) * percent / 100]);
    println!("the gate as its caller saw it, with {} pods waiting: p99 {p99:.1?}, slowest {slowest:.1?}", args.waiting);
    Ok(())
}

//! A real `berth serve` with 5,000 nodes, 100,000 pods and 5,000 that wait, under churn: `cargo bench --bench extender`.
//!
//! This program plays the API server, the scheduler and the agents. Each call is timed twice. berth's time, from the
//! Server-Timing header, runs from the request's last byte to the finished answer: parsing, waiting for the lock, the
//! decision and writing the JSON. The round trip adds TLS and HTTP on both sides, but not this program's own JSON.

mod fake_nodes;
mod served;

use std::collections::BTreeMap;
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
const FILTER: &str = "/extender/filter";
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
    timings: Timings,
    dra: bool,
}

/// By the kind of call: berth's times, and the round trips.
#[derive(Default)]
struct Timings(BTreeMap<&'static str, [Vec<Duration>; 2]>);

impl Timings {
    fn call(&mut self, kind: &'static str, berth: &Api, path: &str, body: &Value) -> Result<String> {
        let body = body.to_string();
        let began = Instant::now();
        let (answer, inside) = berth.post_timed(path, body)?;
        let [insides, round_trips] = self.0.entry(kind).or_default();
        round_trips.push(began.elapsed());
        insides.push(inside);
        Ok(answer)
    }

    fn print(self) {
        println!("{:<40}{:>30}{:>30}", "In milliseconds; no call is left out", "in berth", "round trip");
        let columns = format!("{:>12}{:>9}{:>9}", "median", "p99", "slowest");
        println!("{:<34}{:>6}{columns}{columns}", "", "calls");
        for (kind, both) in self.0 {
            print!("{kind:<34}{:>6}", both[0].len());
            for mut times in both {
                times.sort();
                let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
                print!("{:>12.2}{:>9.2}{:>9.2}", at(50), at(99), at(100));
            }
            println!();
        }
    }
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
        let (running, timings) = Default::default();
        let mut cluster =
            Self { server: ApiServer::default(), nodes, running, rng: Rng::with_seed(1), timings, dra: args.dra };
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

    fn add_waiting_pod(&mut self, number: usize, berth: &Api) -> Result<()> {
        let (mut pod, names) = (waiting_pod(number), self.nodes.iter().map(|node| &node.name).collect::<Vec<_>>());
        self.claim_of(&mut pod).into_iter().for_each(|claim| self.server.send("resourceclaims", "ADDED", claim));
        self.server.send("pods", "ADDED", pod.clone());
        let call = json!({"Pod": pod, "NodeNames": names});
        let answer: Value = self.timings.call("filter, as waiting pods arrive", berth, FILTER, &call)?.parse()?;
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
        let call = json!({"Pod": pod, "NodeNames": names});
        let passed =
            self.timings.call("filter, under churn", berth, FILTER, &call)?.parse::<Value>()?["NodeNames"].take();
        self.timings.call("prioritize", berth, "/extender/prioritize", &json!({"Pod": pod, "NodeNames": passed}))?;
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
            let (path, review) = (format!("{binding_path}/{stage}"), json!({"request": request}));
            let answer: Value = self.timings.call("gate", berth, &path, &review)?.parse()?;
            ensure!(answer["response"]["allowed"] == true, "{answer}");
        }
        self.running.push((number, node));
        self.publish("MODIFIED", pod, node);
        Ok(())
    }

    fn renew_leases(&self) {
        self.nodes.iter().for_each(|node| self.server.send("leases", "MODIFIED", lease_of(node)));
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

fn main() -> Result<()> {
    let args = Args::parse();
    let mut cluster = FakeCluster::new(&args);
    let Served { api: berth, process, binding_path, ready_after, .. } =
        &Served::start(&args.berth, &cluster.server, "extender")?;
    println!("{} nodes and {} pods: ready after {ready_after:.1?}", args.nodes, args.pods);

    for number in 0..args.waiting {
        if number.is_multiple_of(500) {
            cluster.renew_leases();
        }
        cluster.add_waiting_pod(number, berth)?;
    }
    cluster.renew_leases();
    let (began, cpu_before, mut renewals) = (Instant::now(), process.cpu_seconds()?, 0);
    let mut unscraped = 0.0;
    for step in 0..args.churn {
        if step == args.churn / 2 {
            unscraped = process.peak_mib()?;
            berth.text("/metrics")?;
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
    cluster.timings.print();
    Ok(())
}

//! What the chart's default install costs real kube-schedulers: `cargo bench --bench scheduler`.
//!
//! Two clusters run side by side, one with berth and one without, and take turns.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth::sandbox::objects::{self, text};
use berth::sandbox::{Cluster, ClusterOptions, Node, NodeSpec, Process};
use clap::Parser;
use serde_json::{Value, json};

const CLIENTS: usize = 8;
const POLL: Duration = Duration::from_millis(40);
const TIMEOUT: Duration = Duration::from_mins(5);
/// Of one CPU each, on a node with 15.
const BURST: usize = 14;
const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 500)]
    nodes: usize,
    /// In each backlog
    #[arg(long, default_value_t = 700)]
    pods: usize,
    /// Of each backlog
    #[arg(long, default_value_t = 3)]
    repeats: u32,
    #[arg(long, default_value_t = 4)]
    bursts: u32,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

struct Side {
    has_berth: bool,
    /// By the name under which their CPU time is printed.
    programs: Vec<(&'static str, Arc<Process>)>,
    node: Node,
    cluster: Cluster,
}

/// Sums over the repeats.
#[derive(Default)]
struct Backlogs {
    rates: Vec<f64>,
    creation_seconds: f64,
    pods: f64,
    cpu_seconds: BTreeMap<&'static str, f64>,
    /// The API server's counters, by the name under which they are printed.
    calls: BTreeMap<String, f64>,
}

fn poll_until(mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done()? {
        ensure!(began.elapsed() < TIMEOUT, "pods still wait after {TIMEOUT:?}");
        sleep(POLL);
    }
    Ok(())
}

impl Side {
    fn start(args: &Args, has_berth: bool) -> Result<Self> {
        let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join(if has_berth { "scheduler-berth" } else { "scheduler" });
        let options =
            ClusterOptions { logs: Some(logs), hosting: true, default_gc: true, ..ClusterOptions::new(&args.berth) };
        let cluster = Cluster::start(&options)?;
        cluster.start_controller_manager()?;
        // The second profile is that of berth's scheduler, without the extender.
        let profiles = json!([{"schedulerName": "default-scheduler"}, {"schedulerName": "berth", "percentageOfNodesToScore": 100}]);
        cluster.start_scheduler(&if has_berth { String::new() } else { json!({"profiles": profiles}).to_string() })?;
        let quiet = json!({"nodeStatusUpdateFrequency": "10s"});
        let node = cluster.start_node(NodeSpec::small("real").settings(quiet))?;
        let mut programs = Vec::new();
        for name in COMPONENTS {
            programs.push((name, cluster.component(name)?));
        }
        let mut side = Self { has_berth, programs, node, cluster };
        if has_berth {
            side.install(&args.berth)?;
        }
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        side.cluster.wait_until("the ServiceAccount", || Ok(side.cluster.find(account)?.is_some()))?;
        Ok(side)
    }

    /// With the request limit of the cluster's scheduler, and a Lease that outlasts the making of a backlog.
    fn install(&mut self, berth: &Path) -> Result<()> {
        let cluster = &self.cluster;
        let lease = json!({"leaseDuration": "600s", "renewDeadline": "500s"});
        let config = json!({"clientConnection": {"qps": 500, "burst": 1000}, "leaderElection": lease});
        let values = cluster.workspace().directory().join("values.json");
        std::fs::write(&values, json!({"image": "example.com/berth:1", "scheduler": {"config": config}}).to_string())?;
        let run = |arguments: &[&str]| {
            cluster.workspace().local_command(berth).args(arguments).env("KUBECONFIG", cluster.kubeconfig()).output()
        };
        let installed = run(&["install", "--values", &values.to_string_lossy()])?;
        ensure!(installed.status.success(), "berth install: {}", String::from_utf8_lossy(&installed.stderr));
        cluster.wait_until("the agent's report", || {
            Ok(String::from_utf8_lossy(&run(&["doctor"])?.stdout).contains("ok      agents"))
        })?;
        let pods = cluster.wait_for("all replicas", || {
            let pods = cluster.list(&objects::pods("berth-system"))?;
            let is_ready = |pod: &Value| objects::condition(pod, "Ready").is_some_and(|it| it["status"] == "True");
            Ok(pods.iter().all(is_ready).then_some(pods))
        })?;
        for (pod, hosting) in pods.iter().filter_map(|pod| Some((pod, cluster.hosting()?))) {
            let name = match text(&pod["metadata"]["labels"]["app.kubernetes.io/component"]) {
                "server" => "berth's servers",
                "scheduler" => "berth's schedulers",
                _ => continue,
            };
            self.programs.push((name, hosting.process(text(&pod["metadata"]["name"]))?));
        }
        Ok(())
    }

    fn create_all(&self, path: &str, count: usize, object: impl Fn(usize) -> Value + Sync) -> Result<()> {
        let cluster = &self.cluster;
        let create = |client| {
            (client..count).step_by(CLIENTS).try_for_each(|index| cluster.create(path, &object(index)).map(drop))
        };
        std::thread::scope(|scope| {
            let clients: Vec<_> = (0..CLIENTS).map(|client| scope.spawn(move || create(client))).collect();
            clients.into_iter().try_for_each(|client| client.join().unwrap())
        })
    }

    /// The seconds from creating pinning pods to their all running on the real kubelet.
    fn burst(&self, round: u32) -> Result<f64> {
        let (cluster, pods) = (&self.cluster, objects::pods("default"));
        let mut spec = objects::guaranteed(1);
        spec["automountServiceAccountToken"] = false.into();
        let began = Instant::now();
        self.create_all(&pods, BURST, |index| objects::pod(&format!("burst-{round}-{index}"), spec.clone()))?;
        let not_running = format!("{pods}?limit=1&fieldSelector=status.phase!=Running");
        poll_until(|| Ok(cluster.list(&not_running)?.is_empty()))?;
        let seconds = began.elapsed().as_secs_f64();
        for pod in cluster.list(&pods)? {
            cluster.delete(&objects::pod_path(&pod))?;
        }
        let node = &self.node;
        poll_until(|| Ok(cluster.list(&pods)?.is_empty() && !node.pod_resources()?.to_string().contains("burst-")))?;
        Ok(seconds)
    }

    /// Node objects without kubelets or agents, which take the backlogs in place of the real node.
    fn add_nodes(&self, count: usize) -> Result<()> {
        self.cluster.patch(&objects::node("real"), &json!({"spec": {"unschedulable": true}}))?;
        let capacity = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
        let status =
            json!({"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]});
        self.create_all(
            "/api/v1/nodes",
            count,
            |index| json!({"metadata": {"name": format!("n{index}")}, "status": status}),
        )
    }

    fn cpu_seconds(&self) -> Result<Vec<f64>> {
        self.programs.iter().map(|(_, process)| process.cpu_seconds()).collect()
    }

    /// Requests to the API server by verb and resource, and its calls to webhooks.
    fn calls(&self) -> Result<BTreeMap<String, f64>> {
        let mut calls = BTreeMap::new();
        for line in self.cluster.text("/metrics")?.lines() {
            let label = |name: &str| line.split(&format!(",{name}=\"")).nth(1).and_then(|rest| rest.split('"').next());
            let name = match line.split('{').next() {
                Some("apiserver_request_total") => {
                    let resource = label("subresource").filter(|name| !name.is_empty()).or(label("resource"));
                    format!("{} {}", label("verb").unwrap_or_default(), resource.unwrap_or_default())
                }
                Some("apiserver_admission_webhook_request_total") => "webhook calls".to_owned(),
                Some("apiserver_admission_webhook_fail_open_count") => "webhook calls that failed open".to_owned(),
                _ => continue,
            };
            *calls.entry(name).or_default() += line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(calls)
    }

    /// Creates pods while the schedulers are paused, and times their Bindings.
    fn backlog(&self, prefix: &str, count: usize, spec: &Value, sums: &mut Backlogs) -> Result<()> {
        let (cluster, pods) = (&self.cluster, objects::pods("default"));
        let schedulers = || self.programs.iter().filter(|(name, _)| name.contains("scheduler"));
        schedulers().try_for_each(|(_, process)| process.pause())?;
        let began = Instant::now();
        self.create_all(&pods, count, |index| objects::pod(&format!("{prefix}-{index}"), spec.clone()))?;
        sums.creation_seconds += began.elapsed().as_secs_f64();
        let (calls, cpu) = (self.calls()?, self.cpu_seconds()?);
        schedulers().try_for_each(|(_, process)| process.resume())?;
        let began = Instant::now();

        // One pod is far cheaper to poll than a list.
        let is_bound = |index: usize| {
            anyhow::Ok(cluster.get(&format!("{pods}/{prefix}-{index}"))?["spec"]["nodeName"].is_string())
        };
        let unbound =
            || anyhow::Ok(cluster.list(&format!("{pods}?resourceVersion=0&fieldSelector=spec.nodeName="))?.len());
        poll_until(|| Ok(is_bound(count - 1)? && unbound()? == 0))?;
        sums.rates.push(count as f64 / began.elapsed().as_secs_f64());
        for (((name, _), before), after) in self.programs.iter().zip(cpu).zip(self.cpu_seconds()?) {
            *sums.cpu_seconds.entry(*name).or_default() += after - before;
        }
        for (name, after) in self.calls()? {
            *sums.calls.entry(name.clone()).or_default() += after - calls.get(&name).unwrap_or(&0.0);
        }
        sums.pods += count as f64;
        Ok(())
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The side that goes first alternates.
fn turns(round: u32) -> [usize; 2] {
    if round.is_multiple_of(2) { [0, 1] } else { [1, 0] }
}

fn measure_bursts(args: &Args, sides: &[Side; 2]) -> Result<()> {
    let mut seconds = [Vec::new(), Vec::new()];
    for round in 0..args.bursts {
        for side in turns(round) {
            // A kubelet looks at its containers once a second, so the bursts start at different points of that second.
            sleep(Duration::from_secs(1) * round / args.bursts);
            seconds[side].push(sides[side].burst(round)?);
        }
    }
    let [alone, with] = seconds.each_ref().map(|seconds| mean(seconds));
    println!("{BURST} pinning pods on one node: {alone:.2} s alone, {with:.2} s with berth, {:.2} times", with / alone);
    println!("  each burst: {:.2?} alone, {:.2?} with berth", seconds[0], seconds[1]);
    Ok(())
}

fn measure_backlogs(args: &Args, sides: &[Side; 2], is_placed: bool) -> Result<()> {
    let amounts = json!({"cpu": "100m", "memory": "64Mi"});
    let (title, prefix, resources) = match is_placed {
        true => ("Pods that berth places", "placed", json!({"requests": amounts, "limits": amounts})),
        false => ("Ordinary pods", "ordinary", json!({"requests": amounts})),
    };
    let mut sums = [Backlogs::default(), Backlogs::default()];
    for round in 0..args.repeats {
        for index in turns(round) {
            let (side, containers) = (&sides[index], json!([{"name": "app", "resources": resources}]));
            let mut spec = json!({"containers": containers, "automountServiceAccountToken": false});
            // berth's webhook does this for a Guaranteed pod.
            if is_placed && !side.has_berth {
                spec["schedulerName"] = "berth".into();
            }
            side.backlog(&format!("{prefix}-{round}"), args.pods, &spec, &mut sums[index])?;
        }
    }
    // All pods over all the time, so that one quick backlog does not hide the slow ones.
    let [alone, with] =
        sums.each_ref().map(|sums| 1.0 / mean(&Vec::from_iter(sums.rates.iter().map(|rate| 1.0 / rate))));
    println!("{title}: {alone:.0} a second alone, {with:.0} with berth, {:.0}% kept", 100.0 * with / alone);
    for (side, sums) in ["alone", "with berth"].iter().zip(&sums) {
        let per_pod = |seconds: f64| 1000.0 * seconds / sums.pods;
        let cpu: Vec<_> = sums.cpu_seconds.iter().map(|(name, sum)| format!("{name} {:.2}", per_pod(*sum))).collect();
        println!("  {side}: {:.0?} a second; {:.0} created a second", sums.rates, sums.pods / sums.creation_seconds);
        let frequent = sums.calls.iter().filter(|(_, count)| **count >= sums.pods / 100.0);
        let calls: Vec<_> = frequent.map(|(name, count)| format!("{name} {:.2}", count / sums.pods)).collect();
        println!("    per pod: {}", calls.join(", "));
        println!("    ms of CPU per pod: {:.2} ({})", per_pod(sums.cpu_seconds.values().sum()), cpu.join(", "));
    }
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.pods >= 100, "--pods must be at least 100");
    let sides = [Side::start(&args, false)?, Side::start(&args, true)?];
    if args.bursts > 0 {
        measure_bursts(&args, &sides)?;
    }
    if args.repeats > 0 {
        sides.iter().try_for_each(|side| side.add_nodes(args.nodes))?;
        measure_backlogs(&args, &sides, false)?;
        measure_backlogs(&args, &sides, true)?;
    }
    Ok(())
}

//! Queues Jobs on a real control plane, opens the queues, and ends each Job once it starts:
//! `cargo bench --bench drain -- [--jobs 3000,30000] [--kueue MANAGER --kueue-source DIR]`.

#[path = "../../src/allocator.rs"]
mod allocator;
mod floor;
mod kueue_baseline;
mod scenario;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth::sandbox::{Cluster, ClusterOptions, Process};
use clap::Parser;
use serde_json::{Value, json};

/// Events are written in the background, so the count of writes is final only after a silence.
const SILENCE: Duration = Duration::from_secs(1);
const ACCOUNT: &str = "measured";

#[derive(Parser)]
struct Args {
    #[arg(long, default_value = "3000", value_delimiter = ',')]
    jobs: Vec<usize>,
    /// The program of Kueue's controller, to measure it too
    #[arg(long, value_name = "FILE", requires = "kueue_source")]
    kueue: Option<PathBuf>,
    /// Its source, for the manifests
    #[arg(long, value_name = "DIR")]
    kueue_source: Option<PathBuf>,
    /// Run only this one
    #[arg(long, value_parser = ["berth", "floor", "kueue"])]
    only: Option<String>,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: PathBuf,
    /// Be the floor's process, with this kubeconfig
    #[arg(long, hide = true)]
    floor: Option<PathBuf>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    allocator::configure();
    let args = Args::parse();
    if let Some(kubeconfig) = &args.floor {
        return floor::run(kubeconfig);
    }
    let wanted = |name: &&str| args.only.as_ref().map_or(*name != "kueue" || args.kueue.is_some(), |only| only == name);
    for jobs in &args.jobs {
        for service in ["berth", "floor", "kueue"].into_iter().filter(wanted) {
            println!("{service}: {}", measure(&args, service, *jobs)?);
        }
    }
    Ok(())
}

fn measure(args: &Args, service: &str, jobs: usize) -> Result<String> {
    let directory = tempfile::tempdir()?;
    let (policy, audit) = (directory.path().join("policy.json"), directory.path().join("audit.log"));
    let writes = json!({"level": "Metadata", "users": [format!("system:serviceaccount:default:{ACCOUNT}")], "verbs": ["create", "update", "patch", "delete"]});
    let rules = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [writes]});
    std::fs::write(&policy, rules.to_string())?;
    let api_server_flags = vec![
        format!("--audit-policy-file={}", policy.display()),
        format!("--audit-log-path={}", audit.display()),
        "--audit-log-maxsize=4000".into(),
    ];
    let logs = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("drain").join(service));
    let cluster = Cluster::start(&ClusterOptions {
        logs,
        api_server_flags,
        default_gc: true,
        ..ClusterOptions::new(&args.berth)
    })?;
    cluster.kubectl(&["create", "serviceaccount", ACCOUNT])?;
    cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        ACCOUNT,
        "--clusterrole=cluster-admin",
        &format!("--serviceaccount=default:{ACCOUNT}"),
    ])?;
    let kubeconfig = cluster
        .kubeconfig_for_token(ACCOUNT, cluster.kubectl(&["create", "token", ACCOUNT, "--duration=4h"])?.trim())?;

    let (berth, other): (_, Arc<Process>) = (cluster.prepare_berth("")?, cluster.workspace().process(service));
    match (service, args.kueue.as_ref().zip(args.kueue_source.as_ref())) {
        ("berth", _) => {
            berth.install(&berth.manifests()?)?;
            berth.set_kubeconfig(kubeconfig);
            berth.start()?;
        }
        ("floor", _) => floor::start(&cluster, &berth, &other, &kubeconfig)?,
        (_, Some((program, source))) => kueue_baseline::start(&cluster, &berth, &other, &kubeconfig, program, source)?,
        _ => anyhow::bail!("pass --kueue and --kueue-source"),
    }
    let process: &Process = if service == "berth" { &berth } else { &other };
    scenario::create_queues(&cluster, service != "floor")?;
    let api_server = cluster.component("kube-apiserver")?;
    let (idle_cpu, idle_api_cpu) = (process.cpu_seconds()?, api_server.cpu_seconds()?);
    let [queue, drain] = scenario::run(&cluster, jobs, service != "floor")?;
    let mut logged = 0;
    while std::mem::replace(&mut logged, std::fs::metadata(&audit)?.len()) != logged {
        std::thread::sleep(SILENCE);
    }
    let cpu = (process.cpu_seconds()? - idle_cpu) * 1000.0 / jobs as f64;
    let api_cpu = (api_server.cpu_seconds()? - idle_api_cpu) * 1000.0 / jobs as f64;
    let (peak, private) = (process.peak_mib()?, process.private_mib()?);

    let mut writes = BTreeMap::<String, f64>::new();
    for line in std::fs::read_to_string(audit)?.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        *writes.entry(line["objectRef"]["resource"].as_str().unwrap_or_default().into()).or_default() +=
            1.0 / jobs as f64;
    }
    let events = writes.get("events").copied().unwrap_or_default();
    anyhow::ensure!(service != "berth" || events > 1.999, "berth wrote only {events:.2} of the 2 events of each Job");
    let each: Vec<_> =
        writes.iter().filter(|(_, count)| **count >= 0.005).map(|(kind, count)| format!("{count:.2} {kind}")).collect();
    Ok(format!(
        "{jobs} Jobs queued in {queue:.0} s and drained in {drain:.0} s; {cpu:.2} s of CPU per 1,000, \
         and {api_cpu:.0} s in the API server; peak {peak:.0} MiB, \
         {private:.0} MiB private at the end; \
         {:.2} writes per Job ({})",
        writes.values().sum::<f64>(),
        each.join(", ")
    ))
}

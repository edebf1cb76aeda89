//! Times the tools on a snapshot of 5,000 nodes and 100,000 Workloads, and the dashboard's views of it in Chromium.
//!
//! Then a live dashboard watches the same objects on a fake API server, while each Workload changes once.
//!
//! `cargo bench --bench tools [-- NODES WORKLOADS]`. `BERTH_BIN` names another binary to measure. Screenshots go to
//! `target/tmp/tools-bench`.

#[allow(dead_code, reason = "shared with other benchmarks")]
#[path = "served/api_server.rs"]
mod api_server;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/cluster/tools/browser.rs"]
mod browser;
#[path = "../tests/cluster/tools/large_cluster.rs"]
mod large_cluster;
#[path = "../tests/cluster/tools/past_jobs.rs"]
mod past_jobs;

use std::path::Path;
use std::time::{Duration, Instant};

use self::api_server::ApiServer;
use self::browser::{Browser, http, start_dashboard};
use anyhow::{Result, ensure};
use berth::analysis::ResourceKind;
use berth::sandbox::Workspace;
use serde_json::{Value, json};

fn main() -> Result<()> {
    let sizes: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let [nodes, workloads] = sizes.try_into().unwrap_or([5000, 100_000]);
    let berth = std::env::var("BERTH_BIN").unwrap_or(env!("CARGO_BIN_EXE_berth").into());
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools-bench");
    _ = std::fs::remove_dir_all(&logs);
    let workspace = Workspace::create(berth.as_ref(), &std::env::temp_dir(), Some(&logs))?;
    let objects = large_cluster::snapshot(nodes, workloads);
    let waiting = objects
        .iter()
        .find(|it| it["kind"] == "Workload" && it["status"]["admission"].is_null())
        .map(|it| it["metadata"].clone());
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::Array(objects)});
    for (file, text) in [("dump.json", list.to_string()), ("dump.yaml", serde_saphyr::to_string(&list)?)] {
        std::fs::write(workspace.directory().join(file), &text)?;
        for tool in ["lint", "simulate"] {
            let (process, mut command, start) = (workspace.process(tool), workspace.command(&berth), Instant::now());
            command.args([tool, file]);
            process.spawn(command)?;
            let (mut peak, mut cpu) = (0.0, 0.0);
            let status = loop {
                (peak, cpu) = (process.peak_mib().unwrap_or(peak), process.cpu_seconds().unwrap_or(cpu));
                match process.take_exit()? {
                    Some(status) => break status,
                    None => std::thread::sleep(Duration::from_millis(10)),
                }
            };
            ensure!(status.success(), "{}", process.log_text());
            println!(
                "{tool} {file} ({} MB): {:.1?}, {cpu:.1} s of CPU, {peak:.0} MiB",
                text.len() / 1_000_000,
                start.elapsed()
            );
        }
    }
    drop(list);
    // As many records as Workloads, over 20 days.
    let records = past_jobs::random_jobs(workloads as u64, 20, nodes as u64 * 20);
    let pages = past_jobs::pages(&records, past_jobs::NOW - 20 * past_jobs::DAY);
    let pages = json!({"apiVersion": "v1", "kind": "List", "items": pages});
    std::fs::write(workspace.directory().join("history.json"), pages.to_string())?;

    let (mut command, start) = (workspace.local_command(&berth), Instant::now());
    command.args(["dashboard", "dump.json", "history.json"]);
    let (dashboard, address) = start_dashboard(&workspace, command)?;
    println!("dashboard starts in {:.1?}", start.elapsed());
    let browser = Browser::start(&workspace)?;
    let waiting = waiting
        .map(|it| format!("story?namespace={}&name={}", it["namespace"], it["name"]).replace('"', ""))
        .unwrap_or_default();
    let views = [
        ("queues", "queues"),
        ("jobs", "jobs"),
        ("line", "jobs?queue=vision&phase=waiting"),
        ("search", "jobs?search=embed-12"),
        ("stuck", "story?namespace=vision&name=job-stuck"),
        ("map", "nodes"),
        ("node", "nodes?namespace=vision&name=job-stuck&node=node-0002"),
        ("waiting", &waiting),
        ("last-day", "history"),
        ("last-month", "history?period=30d"),
        ("past-search", "history?period=30d&search=grace+failed"),
    ];
    browser.open(&format!("{address}#/queues?search=warm"))?;
    for (name, view) in views {
        let start = Instant::now();
        browser.open(&format!("{address}#/{view}"))?;
        browser.call(
            "/execute/async",
            json!({"script": "requestAnimationFrame(() => setTimeout(arguments[0]))", "args": []}),
        )?;
        println!("{view}: drawn in {:.2?}", start.elapsed());
        if ["stuck", "waiting"].contains(&name) {
            browser.await_true("!document.body.innerText.includes('Trying changes')")?;
            println!("  its remedies after {:.2?}", start.elapsed());
        }
        println!("  peak so far: {:.0} MiB", dashboard.peak_mib()?);
        for theme in ["light", "dark"] {
            browser.evaluate(&format!("document.documentElement.dataset.theme = '{theme}'"))?;
            browser.screenshot(&format!("{name}-{theme}"))?;
        }
    }
    println!("dashboard: {:.0} MiB, {:.1} s of CPU", dashboard.peak_mib()?, dashboard.cpu_seconds()?);
    dashboard.kill();
    drop(browser);
    watch_live(&workspace, &berth, large_cluster::snapshot(nodes, workloads), &waiting.replace("story", "advice"))
}

fn watch_live(workspace: &Workspace, berth: &str, objects: Vec<Value>, advice: &str) -> Result<()> {
    let (server, runtime) = (ApiServer::default(), tokio::runtime::Runtime::new()?);
    for object in &objects {
        if let Some(kind) = ResourceKind::ALL.iter().find(|kind| object["kind"] == kind.kind()) {
            server.add(kind.plural(), object.clone());
        }
    }
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let cluster = json!({"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr()?)}});
    let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
    let kubeconfig = json!({"clusters": [cluster], "contexts": contexts, "current-context": "c"});
    std::fs::write(workspace.directory().join("kubeconfig"), kubeconfig.to_string())?;
    runtime.spawn(server.clone().serve(listener));

    let (mut command, start) = (workspace.local_command(berth), Instant::now());
    command.args(["dashboard", "--kubeconfig", "kubeconfig"]);
    let process = workspace.process("live-dashboard");
    process.spawn(command)?;
    let address = browser::dashboard_address(workspace, &process)?;
    let get = |view: &str| -> Result<Value> {
        Ok(serde_json::from_str(&http("GET", &format!("{address}api/{view}"), &[], String::new())?.1)?)
    };
    workspace.wait_until("the first lists", || Ok(get("queues")?["ready"] == true))?;
    println!("live dashboard is ready in {:.1?}: {:.0} MiB", start.elapsed(), process.peak_mib()?);
    for view in ["jobs", "nodes", "timeline", advice] {
        ensure!(get(view)?["ready"] == true, "{view} gave no answer");
    }
    println!("  after its views and remedies: {:.0} MiB", process.peak_mib()?);
    for mut workload in objects.into_iter().filter(|object| object["kind"] == "Workload") {
        workload["spec"]["priority"] = 1.into();
        server.send("workloads", "MODIFIED", workload);
    }
    let metadata = json!({"namespace": "vision", "name": "last", "uid": "last"});
    server.send("workloads", "ADDED", json!({"metadata": metadata, "spec": {"podSets": []}}));
    workspace.wait_until("the changes", || {
        std::thread::sleep(Duration::from_secs(1));
        Ok(get("story?namespace=vision&name=last")?["data"].is_object())
    })?;
    get(advice)?;
    println!("live dashboard: {:.0} MiB, {:.1} s of CPU", process.peak_mib()?, process.cpu_seconds()?);
    process.kill();
    Ok(())
}

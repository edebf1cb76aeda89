//! Times the tools on a snapshot of 5,000 nodes and 100,000 Workloads, and the dashboard's views of it in Chromium.
//!
//! `cargo bench --bench tools [-- NODES WORKLOADS]`. `BERTH_BIN` names another binary to measure. Screenshots go to
//! `target/tmp/tools-bench`.

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/cluster/tools/browser.rs"]
mod browser;
#[path = "../tests/cluster/tools/large_cluster.rs"]
mod large_cluster;
#[path = "../tests/cluster/tools/past_jobs.rs"]
mod past_jobs;

use std::path::Path;
use std::time::{Duration, Instant};

use self::browser::{Browser, start_dashboard};
use anyhow::{Result, ensure};
use berth::sandbox::Workspace;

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
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": serde_json::Value::Array(objects)});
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
    let pages = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": pages});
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
            serde_json::json!({"script": "requestAnimationFrame(() => setTimeout(arguments[0]))", "args": []}),
        )?;
        println!("{view}: drawn in {:.2?}", start.elapsed());
        if name == "waiting" {
            browser.await_true("!document.body.innerText.includes('Trying changes')")?;
            println!("  its remedies after {:.2?}", start.elapsed());
        }
        for theme in ["light", "dark"] {
            browser.evaluate(&format!("document.documentElement.dataset.theme = '{theme}'"))?;
            browser.screenshot(&format!("{name}-{theme}"))?;
        }
    }
    println!("dashboard: {:.0} MiB", dashboard.peak_mib()?);
    dashboard.kill();
    Ok(())
}

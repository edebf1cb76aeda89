//! Records a year of jobs in virtual time, stores the pages on a real control plane, and times the commands:
//! `cargo bench --bench history -- [--jobs 100000] [--full-days 12] [--users 500]`.
//!
//! Each user runs jobs on two flavors every day. Only the last days have the full number of jobs: the records of
//! earlier ones would have expired, and their usage takes as many rows either way.

#[path = "../src/allocator.rs"]
mod allocator;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use berth::api::config::HistorySettings;
use berth::api::history::{Page, Series};
use berth::api::kueue::Workload;
use berth::history::{DAY, Head, Observation, Second, Tracker, retention, second_of, timestamp_of};
use berth::model::{NamespacedName, ObjectId};
use berth::sandbox::{Cluster, ClusterOptions, objects};
use clap::Parser;
use serde_json::{Value, json};

const NAMESPACES: u32 = 20;
const MIB: f64 = (1 << 20) as f64;

#[derive(Parser)]
struct Args {
    /// On each full day
    #[arg(long, default_value = "100000")]
    jobs: u32,
    #[arg(long, default_value = "12")]
    full_days: u32,
    #[arg(long, default_value = "365")]
    days: u32,
    #[arg(long, default_value = "500")]
    users: u32,
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_berth"))]
    berth: std::path::PathBuf,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Default)]
struct Store {
    tracker: Tracker,
    heads: BTreeMap<Series, Head>,
    pages: BTreeMap<(Series, u32), Page>,
    ended: Vec<ObjectId>,
    gpu_seconds: f64,
}

impl Store {
    /// A Job with a generated name, which ends at `end`.
    fn run_job(&mut self, number: u32, users: u32, end: Second, random: &mut fastrand::Rng) -> Result<()> {
        let (user, flavor) = (number % users, ["h100", "a100"][(number / users % 2) as usize]);
        let (team, pods, start) = (format!("team-{}", user % NAMESPACES), random.u32(1..3), end - random.u32(60..1700));
        let name = format!("sweep-{user}-{}", String::from_iter((0..5).map(|_| random.lowercase())));
        let id = format!("{:032x}", random.u128(..));
        let uid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
        let condition = |kind, why, at| json!({"type": kind, "status": "True", "reason": why, "message": "", "lastTransitionTime": timestamp_of(at)});
        let usage = json!({"cpu": (8 * pods).to_string(), "memory": format!("{}Gi", 64 * pods), "nvidia.com/gpu": pods.to_string()});
        let flavors = json!({"cpu": flavor, "memory": flavor, "nvidia.com/gpu": flavor});
        let workload: Workload = serde_json::from_value(json!({
            "metadata": {
                "namespace": team, "name": format!("job-{name}-{:05x}", random.u32(..1 << 20)), "uid": uid,
                "creationTimestamp": timestamp_of(start - random.u32(..600)),
                "annotations": {"berth.dev/submitter": format!("user-{user}@example.com")},
                "finalizers": ["kueue.x-k8s.io/resource-in-use"],
                "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": id, "controller": true}],
            },
            "spec": {"queueName": "default", "podSets": [{"count": pods, "template": {}}]},
            "status": {
                "admission": {"clusterQueue": team, "podSetAssignments": [{"flavors": flavors, "resourceUsage": usage}]},
                "conditions": [condition("Admitted", "Admitted", start), condition("Finished", "Succeeded", end)],
            },
        }))?;
        let id = ObjectId::of(&workload.metadata);
        Observation::of(&workload).into_iter().for_each(|seen| _ = self.tracker.observe(&seen, end));
        for _ in 0..pods {
            self.tracker.add_node(&NamespacedName::from(&id), &format!("gpu-node-{}", random.u32(..2000)).into());
        }
        self.ended.push(id);
        self.gpu_seconds += f64::from(pods * (end - start));
        Ok(())
    }

    fn write(&mut self, since: Second, now: Second) {
        let own: Vec<_> = self.tracker.namespaces().cloned().map(Series::Namespace).collect();
        for series in own.into_iter().chain([Series::Cluster]) {
            let head = self.heads.entry(series.clone()).or_insert_with(|| Head::empty(series.clone(), since));
            loop {
                // Jobs are first seen when they end, so the count stays behind by the longest run.
                let next = head.next(&self.tracker, now - 1800, now - 1800, now);
                self.tracker.advance(&series, &head.progress, &next.increment.progress);
                self.pages.insert((series.clone(), next.page.info.number), next.page.clone());
                let increment;
                (*head, increment) = Head::written(next, "");
                if !increment.has_more {
                    break;
                }
            }
        }
        self.ended.drain(..).for_each(|id| _ = self.tracker.remove_workload(&id, now));
        self.tracker.forget(|series| self.heads.get(series).map(|head| &head.progress), 0);
        self.tracker.forget_borrowing_before(now - 3600);
    }

    /// Returns the bytes of all manifests that are left.
    fn expire(&mut self, now: Second) -> usize {
        let listed: Vec<_> = self.pages.values().map(|page| page.info.clone()).collect();
        for cut in retention::plan(&listed, &HistorySettings::default(), now).cuts {
            let key = (cut.page.series.clone(), cut.page.number);
            if let Some((page, patch)) = self.pages.remove(&key).zip(cut.patch()) {
                let mut manifest = page.manifest();
                json_patch::merge(&mut manifest, &patch);
                self.pages.extend(Page::parse(&manifest.to_string()).map(|page| (key, page)));
            }
        }
        self.pages.values().map(|page| page.manifest().to_string().len()).sum()
    }
}

fn main() -> Result<()> {
    allocator::configure();
    let args = Args::parse();
    let (mut store, mut random) = (Store::default(), fastrand::Rng::with_seed(1));
    let (since, mut peak) = (second_of(jiff::Timestamp::now()) - args.days * DAY - 1800, 0);
    for day in 0..args.days {
        let is_full = day + args.full_days >= args.days;
        let (jobs, writes) = if is_full { (args.jobs, 24) } else { (2 * args.users, 1) };
        let time_of =
            |number: u32| since + 1800 + day * DAY + (u64::from(number) * u64::from(DAY) / u64::from(jobs)) as u32;
        for number in 1..=jobs {
            store.run_job(number, args.users, time_of(number), &mut random)?;
            if number * writes / jobs != (number - 1) * writes / jobs {
                store.write(since, time_of(number));
            }
        }
        if is_full || day % 30 == 0 {
            peak = store.expire(time_of(jobs)).max(peak);
        }
    }
    let sum = |part: fn(&Page) -> usize| store.pages.values().map(part).sum::<usize>() as f64;
    let (jobs, jobs_bytes) = (sum(|page| page.info.index.jobs), sum(|page| page.spec.jobs.len()));
    println!(
        "{} pages, at most {:.1} MiB of a budget of {:.0}; {jobs} jobs at {:.0} bytes each; {:.1} MiB of usage",
        store.pages.len(),
        peak as f64 / MIB,
        HistorySettings::default().max_size as f64 / MIB,
        jobs_bytes / jobs,
        sum(|page| page.spec.usage.len()) / MIB,
    );

    let cluster = Cluster::start(&ClusterOptions::new(&args.berth))?;
    let berth = cluster.prepare_berth("")?;
    berth.install(&berth.manifests()?)?;
    for team in 0..NAMESPACES {
        cluster.create("/api/v1/namespaces", &objects::namespace(&format!("team-{team}")))?;
    }
    for page in store.pages.values() {
        let path = match &page.info.series {
            Series::Cluster => "/apis/berth.dev/v1/clusterhistorypages".into(),
            Series::Namespace(name) => format!("/apis/berth.dev/v1/namespaces/{name}/historypages"),
        };
        cluster.create(&path, &page.manifest())?;
    }
    for command in ["usage --by queue --since 2y", "usage --by user --since 2y", "history -n team-0", "history"] {
        let (mut fastest, mut report) = (f64::MAX, Value::Null);
        for _ in 0..if command.starts_with("usage") { 3 } else { 1 } {
            let mut berth = cluster.workspace().local_command(&args.berth);
            let began = Instant::now();
            let output =
                berth.args(command.split(' ')).args(["-o", "json"]).env("KUBECONFIG", cluster.kubeconfig()).output()?;
            fastest = fastest.min(began.elapsed().as_secs_f64());
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            report = serde_json::from_slice(&output.stdout)?;
        }
        let (rows, jobs) = (objects::items(&report["rows"]), objects::items(&report["jobs"]));
        let hours: f64 = rows.iter().filter_map(|row| row["resourceHours"]["nvidia.com/gpu"].as_f64()).sum();
        ensure!(
            !jobs.is_empty() || (hours - store.gpu_seconds / 3600.0).abs() < 0.01,
            "{command} counts {hours} GPU hours"
        );
        println!(
            "berth {command}: {} rows in {fastest:.2} s, complete from {}",
            rows.len() + jobs.len(),
            report["recordsStart"]
        );
    }
    Ok(())
}

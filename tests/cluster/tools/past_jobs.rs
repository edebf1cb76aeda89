//! History pages for the snapshot of `large_cluster`, written in the stored format without berth's own code.

use std::collections::BTreeMap;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

/// When that snapshot is taken.
pub const NOW: u64 = 1_893_499_200;
pub const DAY: u64 = 86_400;
const TEAMS: [&str; 8] = ["vision", "vision", "vision", "language", "language", "ranking", "speech", "analytics"];
const JOBS_PER_PAGE: usize = 500;

pub struct PastJob {
    pub name: String,
    /// Its namespace and its queues.
    pub team: &'static str,
    pub user: String,
    pub cpus: u64,
    pub wait: u64,
    pub start: u64,
    pub end: u64,
}

/// Jobs of the last `days` days that take about this many CPUs together. None runs across midnight.
pub fn random_jobs(count: u64, days: u64, cpus: u64) -> Vec<PastJob> {
    let mut random = fastrand::Rng::with_seed(1);
    let job = |number| {
        let start = NOW - days * DAY + 1 + (days * DAY - 1) * number / count;
        // Afternoons are busier.
        let load = [2, 3, 5, 4][(start % DAY * 4 / DAY) as usize];
        let (team, run) = (TEAMS[random.usize(..TEAMS.len())], random.u64(600..6600));
        PastJob {
            name: format!("{}-{number}", ["train", "tune", "evaluate"][random.usize(..3)]),
            team,
            user: ["ada", "grace", "edsger"][random.usize(..3)].into(),
            cpus: (cpus * days * 24 * load * random.u64(1..4) / (count * 7)).max(1),
            wait: random.u64(..load * 8).pow(2),
            start,
            end: (start + run).min(start - start % DAY + DAY).min(NOW),
        }
    };
    (0..count).map(job).collect()
}

fn section(lines: impl IntoIterator<Item = Value>) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(lines.into_iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes()).unwrap();
    BASE64_STANDARD.encode(encoder.finish().unwrap())
}

fn record(job: &PastJob) -> Value {
    let PastJob { name, team, user, cpus, wait, start, end } = job;
    json!({
        "uid": name, "namespace": team, "kind": "Job", "name": name, "workload": name, "user": user, "localQueue": team,
        "clusterQueue": team, "podSets": [{"count": 1, "requests": {"cpu": cpus}}], "submitted": start - wait,
        "runs": [{"start": start, "end": end, "queue": team, "held": [["standard", "cpu", cpus]]}],
        "nodes": [format!("node-{:04}", 1 + start % 32)],
        "end": {"at": end, "outcome": if wait % 7 == 4 { "Failed" } else { "Succeeded" }},
    })
}

/// A series for each team. `vision` has borrowed a fifth of what it used.
pub fn pages(jobs: &[PastJob], since: u64) -> Vec<Value> {
    let (mut by_team, mut pages) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    jobs.iter().for_each(|job| by_team.entry(job.team).or_default().push(job));
    for (team, jobs) in by_team {
        let mut used = BTreeMap::<_, u64>::new();
        for job in &jobs {
            *used.entry((job.start / DAY, &job.user)).or_default() += job.cpus * (job.end - job.start);
        }
        let usage = used.iter().map(|((day, user), used)| {
            json!([day, team, team, user, "standard", [["cpu", used, if team == "vision" { used / 5 } else { 0 }, 0]]])
        });
        for (number, chunk) in jobs.chunks(JOBS_PER_PAGE).enumerate() {
            let mut spec = json!({"format": 1, "jobs": section(chunk.iter().copied().map(record))});
            let mut written = chunk.iter().map(|job| job.end).max();
            if (number + 1) * JOBS_PER_PAGE >= jobs.len() {
                spec["usage"] = section(usage.clone()).into();
                spec["progress"] = section([json!({"progress": {"since": since, "countedUntil": NOW}})]).into();
                written = Some(NOW);
            }
            let index = json!({"written": written, "jobsFrom": since, "usageFrom": since, "jobs": chunk.len()});
            let annotations = json!({"berth.dev/history-index": index.to_string()});
            let metadata = json!({"name": format!("page-{number:06}"), "namespace": team, "annotations": annotations});
            pages
                .push(json!({"apiVersion": "berth.dev/v1", "kind": "HistoryPage", "metadata": metadata, "spec": spec}));
        }
    }
    pages
}

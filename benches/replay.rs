//! A real trace through the queueing core, with and without backfill: `cargo bench --bench replay -- TRACE [CPUS]`.
//!
//! The trace is in the Standard Workload Format. On KTH SP2 with its 100 CPUs, the results are checked against a
//! reference simulation and against the targets for backfill. On any trace, no latest start may be missed.

#[path = "../src/allocator.rs"]
mod allocator;

use std::fs::File;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth::analysis::SimulationInput;
use berth::analysis::manifest::Manifests;
use berth::analysis::replay::{ReplayOptions, ReplayReport, SwfField, Trace, replay};
use jiff::Timestamp;

const QUEUES: &str = include_str!("../examples/replay/queues.yaml");
const BACKFILL: &str = include_str!("../examples/replay/backfill.yaml");
/// The archive's cleaned log, and the copy on which the published figures were reproduced.
const KTH_JOBS: std::ops::RangeInclusive<usize> = 28_400..=28_490;
const KTH_CPUS: u32 = 100;

struct Run {
    report: ReplayReport,
    took: Duration,
}

fn run(name: &str, trace: &Trace, files: &[&str]) -> Result<Run> {
    let mut manifests = Manifests::new("default");
    manifests.add(name, files.join("---\n"));
    let cluster = SimulationInput::new(&manifests.objects, None, Timestamp::UNIX_EPOCH).cluster;
    let (began, mut instants, mut most_waiting) = (Instant::now(), Vec::new(), 0);
    let mut last = began;
    let log = replay(trace, &cluster, ReplayOptions::default(), |progress| {
        let now = Instant::now();
        instants.push(now - std::mem::replace(&mut last, now));
        most_waiting = most_waiting.max(progress.waiting);
    })?;
    let (report, took) = (ReplayReport::new(trace, &log), began.elapsed());
    instants.sort_unstable();
    let (waits, p99) = (&report.waits, instants.get(instants.len() * 99 / 100).copied().unwrap_or_default());
    println!(
        "{name}: {} jobs in {took:.1?}, an instant at p99 {p99:.2?} with up to {most_waiting} waiting; mean wait {:.1} \
         min, bounded slowdown {:.1}, longest wait {:.1} h; {} latest starts, {} missed",
        waits.jobs,
        waits.mean_wait_seconds / 60.0,
        waits.mean_bounded_slowdown,
        waits.longest_wait_seconds as f64 / 3600.0,
        report.latest_starts_given,
        report.latest_starts_missed,
    );
    for jobs in report.skipped.iter().chain(&report.never_started) {
        println!("  left out: {} for {}", jobs.jobs, jobs.reason);
    }
    Ok(Run { report, took })
}

/// What was measured, and the range that it must be in.
type Target = (&'static str, f64, f64, f64);

fn kth_targets(plain: &Run, backfill: &Run) -> Vec<Target> {
    let near = |name, found, reference: f64| (name, found, reference * 0.95, reference * 1.05);
    let (without, with) = (&plain.report.waits, &backfill.report.waits);
    let error = backfill.report.likely_starts.as_ref().map_or(f64::NAN, |it| it.median_error_seconds as f64 / 60.0);
    vec![
        near("no policy: mean wait, min", without.mean_wait_seconds / 60.0, 95.3),
        near("no policy: bounded slowdown", without.mean_bounded_slowdown, 71.5),
        near("no policy: longest wait, h", without.longest_wait_seconds as f64 / 3600.0, 479.0),
        ("no policy: time to replay, s", plain.took.as_secs_f64(), 0.0, 30.0),
        ("backfill: mean wait, min", with.mean_wait_seconds / 60.0, 0.0, 94.0),
        ("backfill: bounded slowdown", with.mean_bounded_slowdown, 0.0, 57.0),
        ("backfill: longest wait, h", with.longest_wait_seconds as f64 / 3600.0, 0.0, 100.0),
        ("backfill: median error of the likely start, min", error, 0.0, 3.0),
        ("backfill: time to replay, s", backfill.took.as_secs_f64(), 0.0, 30.0),
    ]
}

fn main() -> Result<ExitCode> {
    allocator::configure();
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let Some(path) = arguments.next() else {
        eprintln!("Nothing was measured. Pass a trace: cargo bench --bench replay -- TRACE [CPUS]");
        return Ok(ExitCode::from(2));
    };
    let cpus = arguments.next().map_or(Ok(KTH_CPUS), |cpus| cpus.parse()).context("CPUS must be a whole number")?;
    let trace = Trace::read(File::open(&path).with_context(|| format!("cannot read {path}"))?, SwfField::Group)?;
    let queues = QUEUES.replace("nominalQuota: 100", &format!("nominalQuota: {cpus}"));
    let (plain, backfill) = (run("no policy", &trace, &[&queues])?, run("backfill", &trace, &[&queues, BACKFILL])?);
    let status = std::fs::read_to_string("/proc/self/status")?;
    println!("peak memory: {}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim());

    let ran = plain.report.waits.jobs as f64;
    let mut targets = vec![
        ("backfill: jobs that ran", backfill.report.waits.jobs as f64, ran, ran),
        ("backfill: latest starts missed", backfill.report.latest_starts_missed as f64, 0.0, 0.0),
    ];
    if cpus == KTH_CPUS && KTH_JOBS.contains(&trace.jobs.len()) {
        targets.extend(kth_targets(&plain, &backfill));
    } else {
        println!("This is not KTH SP2 on {KTH_CPUS} CPUs, so its targets do not apply.");
    }
    let mut are_met = true;
    for (name, found, least, most) in targets {
        let is_met = (least..=most).contains(&found);
        println!("{:<7}{name}: {found:.1}, wanted {least:.1} to {most:.1}", if is_met { "met" } else { "MISSED" });
        are_met &= is_met;
    }
    Ok(if are_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

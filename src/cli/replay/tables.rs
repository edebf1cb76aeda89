//! A report in words and rows, for the terminal and the page alike.

use crate::analysis::count;
use crate::analysis::replay::{GroupRow, LeftOut, ReplayReport};

pub struct Table {
    pub title: String,
    pub heads: [&'static str; 8],
    pub rows: Vec<Vec<String>>,
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..119.5 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn whole(seconds: i64) -> String {
    duration(seconds as f64)
}

pub fn headline(report: &ReplayReport) -> String {
    match report.first_submitted.zip(report.last_ended) {
        Some((first, last)) => format!("{} ran, from {first} to {last}.", count(report.waits.jobs, "job")),
        None => "No job ran.".into(),
    }
}

pub fn figures(report: &ReplayReport) -> Vec<(&'static str, String)> {
    let ReplayReport { waits, preemptions, other_evictions, .. } = report;
    if waits.jobs == 0 {
        return Vec::new();
    }
    let [median, p90, p99] = [waits.median_wait_seconds, waits.p90_wait_seconds, waits.p99_wait_seconds].map(whole);
    let used = report.utilization.iter().map(|(resource, part)| format!("{:.1}% of {resource}", 100.0 * part));
    let used: Vec<_> = used.collect();
    let mut figures = vec![
        ("Mean wait", duration(waits.mean_wait_seconds)),
        ("Percentiles", format!("50th {median}, 90th {p90}, 99th {p99}")),
        ("Longest wait", whole(waits.longest_wait_seconds)),
        ("Bounded slowdown", format!("{:.1}", waits.mean_bounded_slowdown)),
        ("Quota used", if used.is_empty() { "none".into() } else { used.join(", ") }),
        ("Evictions", format!("{}, {other_evictions} for other causes", count(preemptions, "preemption"))),
        ("Out of time", count(report.out_of_time, "job")),
        ("Latest starts", format!("{} given, {} missed", report.latest_starts_given, report.latest_starts_missed)),
    ];
    figures.extend(report.likely_starts.as_ref().map(|errors| {
        let (median, mean) = (whole(errors.median_error_seconds), duration(errors.mean_error_seconds));
        ("Likely starts", format!("{} given, off by {median} at the median and {mean} on average", errors.given))
    }));
    figures
}

pub fn groups(report: &ReplayReport) -> Vec<Table> {
    let row = |GroupRow { key, waits }: &GroupRow| {
        let times =
            [waits.median_wait_seconds, waits.p90_wait_seconds, waits.p99_wait_seconds, waits.longest_wait_seconds];
        let first = [key.clone(), waits.jobs.to_string(), duration(waits.mean_wait_seconds)];
        first.into_iter().chain(times.map(whole)).chain([format!("{:.1}", waits.mean_bounded_slowdown)]).collect()
    };
    let by_size = format!("Waits by size, in {}", report.size_resource);
    let groups = [(by_size, "Size", &report.by_size), ("Waits by queue".into(), "LocalQueue", &report.by_queue)];
    let tables = groups.into_iter().filter(|(.., rows)| !rows.is_empty()).map(|(title, key, rows)| Table {
        title,
        heads: [key, "Jobs", "Mean", "Median", "90th", "99th", "Longest", "Slowdown"],
        rows: rows.iter().map(row).collect(),
    });
    tables.collect()
}

pub fn left_out(report: &ReplayReport) -> Vec<String> {
    let line = |what: &str, LeftOut { jobs, first, message, .. }: &LeftOut| {
        format!("{} {what} (first: {first}). {message}", count(jobs, "job"))
    };
    let skipped = report.skipped.iter().map(|jobs| line("skipped", jobs));
    skipped.chain(report.never_started.iter().map(|jobs| line("never started", jobs))).collect()
}

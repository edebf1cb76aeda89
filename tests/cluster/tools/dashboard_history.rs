//! The History view, in real Chromium.

use super::browser::{Browser, http};
use super::dashboard::{MARKUP, expect_no_markup, show, workspace};
use super::dashboard_states::{click, texts};
use super::past_jobs::{DAY, NOW, PastJob, pages, random_jobs};
use super::*;

#[test]
fn a_snapshot_shows_usage_waits_and_past_jobs() -> Result<()> {
    let (workspace, mut jobs) = (workspace()?, random_jobs(600, 10, 500));
    jobs[599].user = MARKUP.into();
    let mut objects = large_cluster::snapshot(32, 1);
    objects.retain(|it| it["kind"] != "Workload" && it["kind"] != "Pod");
    let (_dashboard, address) = show(&workspace, &[objects.clone(), pages(&jobs, NOW - 10 * DAY)].concat())?;

    // Each column against sums of the test's own.
    for (query, team, first, step) in
        [("24h", "", NOW - 23 * 3600, 3600), ("7d&queue=vision", "vision", NOW - 13 * DAY / 2, DAY)]
    {
        let (_, body) = http("GET", &format!("{address}api/history?period={query}"), &[], String::new())?;
        let view = serde_json::from_str::<Value>(&body)?["data"].take();
        let columns = view["columns"].as_array().with_context(|| body.clone())?;
        assert_eq!(columns.len() as u64, (NOW - first) / step + 1);
        for (column, from) in columns.iter().zip((first..).step_by(step as usize)) {
            let (to, figures) = (NOW.min(from + step), &column["figures"]);
            let own = || jobs.iter().filter(|job| team.is_empty() || job.team == team);
            let used = own().map(|job| job.cpus * job.end.min(to).saturating_sub(job.start.max(from))).sum::<u64>();
            let mean = used as f64 / (to - from).max(1) as f64;
            assert!((figures["mean"].as_f64().unwrap() - mean).abs() < 1e-3, "{query}: {mean} against {column}");
            let mut waits: Vec<_> = own().filter(|job| (from..to).contains(&job.start)).map(|job| job.wait).collect();
            waits.sort_unstable();
            let median = waits.get(waits.len().saturating_sub(1) / 2).copied().unwrap_or(0);
            assert_eq!(
                [&figures["started"], &figures["medianWait"]],
                [waits.len() as u64, median],
                "{query}: {column}"
            );
        }
        assert!(view["quota"].as_f64() > Some(0.0), "{}", view["quota"]);
    }

    let browser = Browser::start(&workspace)?;
    browser.open(&address)?;
    click(&browser, "History")?;
    browser.await_text("today's quota")?;
    assert_eq!(texts(&browser, ".remark")?, [""; 0]);
    expect_no_markup(&browser)?;
    click(&browser, "30d")?;
    browser.await_text("Records start at Dec")?;
    browser.await_text("1 to 50 of 600")?;
    assert_eq!(texts(&browser, ".usage li.incomplete")?.len(), 20);
    browser.await_true("[...document.querySelectorAll('.usage li .borrowed')].some(it => it.offsetHeight > 3)")?;
    // The busiest queue is the first stop.
    browser.press("j\n")?;
    browser.await_text("History of vision")?;
    browser.press("/GRACE failed")?;
    let is_found = |job: &&PastJob| job.team == "vision" && job.user == "grace" && job.wait % 7 == 4;
    browser.await_text(&format!("1 to {0} of {0}", jobs.iter().filter(is_found).count()))?;
    assert_eq!(browser.call("/se/log", json!({"type": "browser"}))?, json!([]));

    let without = super::dashboard::workspace()?;
    let (_without_history, address) = show(&without, &objects)?;
    browser.open(&format!("{address}#/history?period=never"))?;
    browser.await_text("`berth snapshot --history` saves it")?;
    browser.await_text("No job ran in this period")
}

//! The dashboard's timeline, in real Chromium.

use jiff::{SignedDuration, Timestamp};

use super::browser::Browser;
use super::dashboard::{show, workspace};
use super::*;

fn berth_object(kind: &str, name: &str, spec: Value) -> Value {
    with(kueue_object(kind, name, spec), json!({"apiVersion": "berth.dev/v1"}))
}

fn timed_job(name: &str, cpus: u32, labels: Value) -> Value {
    with(objects::job(name, "main", objects::guaranteed(cpus)), json!({"metadata": {"labels": labels}}))
}

#[test]
fn it_draws_limits_reserved_starts_and_reservations() -> Result<()> {
    let quotas = json!([{"name": "cpu", "nominalQuota": 16}, {"name": "memory", "nominalQuota": "16Gi"}]);
    let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": "f", "resources": quotas}]});
    let in_hours = |hours| format!("{:.0}", Timestamp::now() + SignedDuration::from_hours(hours));
    let quota = |cpus: u32| json!({"start": in_hours(12), "duration": "6h", "clusterQueue": "main", "flavor": "f", "resources": {"cpu": cpus}});
    let hours = |hours: u32| json!({"kueue.x-k8s.io/max-exec-time-seconds": (hours * 3600).to_string()});
    let objects = [
        kueue_object("ResourceFlavor", "f", json!({})),
        kueue_object("ClusterQueue", "main", json!({"namespaceSelector": {}, "resourceGroups": [group]})),
        kueue_object("LocalQueue", "main", json!({"clusterQueue": "main"})),
        berth_object("QueuePolicy", "main", json!({"backfill": true})),
        berth_object("Reservation", "deadline", quota(12)),
        berth_object("Reservation", "greedy", quota(8)),
        berth_object(
            "Reservation",
            "firmware",
            json!({"start": in_hours(20), "duration": "2h", "nodeSelector": {"rack": "a"}}),
        ),
        timed_job("notebook", 2, json!({})),
        timed_job("sweep", 4, hours(2)),
        timed_job("train", 8, hours(4)),
        timed_job("large", 12, hours(6)),
        timed_job("paper", 12, with(hours(5), json!({"berth.dev/reservation": "deadline"}))),
    ];
    let workspace = workspace()?;
    let (_dashboard, address) = show(&workspace, &objects)?;
    let browser = Browser::start(&workspace)?;
    browser.open(&address)?;
    browser.press("4")?;
    browser.await_text("12 cpu of f in main")?;
    browser.screenshot("timeline")?;

    // In hours from now, by where the page puts each mark. The scale ends a day ahead, and begins 3.6 hours back.
    let marks = browser.evaluate(
        "Object.fromEntries([...document.querySelectorAll('.lane:not(.axis)')].map(lane => [
            lane.querySelector('a, b').innerText,
            [...lane.querySelectorAll('i')].map(mark => [mark.classList[0], ...[mark.offsetLeft, mark.offsetLeft + mark.offsetWidth]
                .map(x => Math.round(27.6 * x / mark.parentNode.offsetWidth - 3.6))].join(' ')),
        ]))",
    )?;
    let expected = json!({
        "deadline": ["lent 12 18"], "greedy": ["idle 12 18"], "firmware": ["stranded 20 22"],
        "Job/sweep": ["used 0 2"], "Job/train": ["used 0 4"], "Job/notebook": ["endless 0 24"],
        "Job/large": ["likely 4 10", "latest 4 4"], "Job/paper": ["likely 12 17"],
    });
    assert_eq!(marks, expected);
    browser.await_text("refused: spec.resources[cpu]")?;
    browser.press("/paper\n\n")?;
    browser.await_text("Waiting for its Reservation, deadline")?;
    assert_eq!(browser.call("/se/log", json!({"type": "browser"}))?, json!([]));
    Ok(())
}

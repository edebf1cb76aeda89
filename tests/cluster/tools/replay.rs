//! `berth replay` as a command, and its page in real Chromium.

use std::fs;

use super::browser::Browser;
use super::dashboard::workspace;
use super::past_jobs::{DAY, NOW, pages, random_jobs};
use super::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/replay");

#[test]
fn a_trace_is_reported_as_text_json_and_a_page() -> Result<()> {
    let (workspace, queues) = (workspace()?, format!("{EXAMPLE}/queues.yaml"));
    let replay = |arguments: &[&str]| {
        let mut command = Command::new(BERTH);
        command.arg("replay").args(arguments).arg(&queues).current_dir(workspace.directory()).output()
    };
    let trace = format!("{EXAMPLE}/trace.swf");
    let output = replay(&[&trace, "-o", "json", "--start", "2031-02-03T04:05:06Z"])?;
    assert_eq!(output.stderr, b"", "progress is for terminals");
    let report: Value = serde_json::from_str(&stdout(output)?)?;
    assert_eq!((&report["jobs"], &report["firstSubmitted"]), (&json!(24), &json!("2031-02-03T04:05:06Z")));
    for field in ["meanWaitSeconds", "longestWaitSeconds", "meanBoundedSlowdown"] {
        assert!(report[field].as_f64() > Some(1.0), "{field}: {report:#}");
    }
    assert_eq!([&report["latestStartsGiven"], &report["latestStartsMissed"]], [0, 0]);

    fs::write(workspace.directory().join("bad.swf"), fs::read_to_string(&trace)? + "25 oops\n")?;
    let refusals: [(&[&str], &str); 4] = [
        (&["bad.swf"], "cannot read bad.swf: line 28: "),
        (&["absent.swf"], "cannot read absent.swf"),
        (&["-", "-"], "not both"),
        (&[&trace, "--html", "absent/page.html"], "cannot write absent/page.html"),
    ];
    for (arguments, words) in refusals {
        let output = replay(arguments)?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(words), "{arguments:?}: {said}");
    }

    let markup = "<b id=planted>&amp;\x1b[2J";
    let job = |name: &str, resource: &str| json!({"name": name, "submitted": "2030-01-01T00:00:00Z", "runSeconds": 60, "requests": {resource: 60}});
    let jobs = json!({"jobs": [job("a", "cpu"), job("b", "cpu"), job(markup, &format!("a/{markup}"))]});
    fs::write(workspace.directory().join(markup), jobs.to_string())?;
    let text = stdout(replay(&[markup, "--html", "page.html"])?)?;
    assert!(text.contains("2 jobs ran") && text.contains("1 job never started") && !text.contains('\x1b'), "{text}");
    let browser = Browser::start(&workspace)?;
    browser.call("/url", json!({"url": format!("file://{}/page.html", workspace.directory().display())}))?;
    browser.await_text("(first: job <b id=planted>&amp;")?;
    let count = |selector: &str| browser.evaluate(&format!("document.querySelectorAll('{selector}').length"));
    assert_eq!([count("svg")?, count("table")?, count("#planted, script, [src], [href]")?], [3, 2, 0]);
    assert_eq!(browser.call("/se/log", json!({"type": "browser"}))?, json!([]));
    Ok(())
}

#[test]
fn the_json_and_the_csv_of_history_replay_alike() -> Result<()> {
    let (directory, mut jobs) = (tempfile::tempdir()?, random_jobs(60, 1, 100));
    jobs[0].user = "=1+1,\n\"".into();
    let mut objects = large_cluster::snapshot(4, 1);
    objects.extend(pages(&jobs, NOW - DAY));
    objects.retain(|it| it["kind"] != "Workload" && it["kind"] != "Pod");
    fs::write(directory.path().join("now.json"), list(&objects))?;
    let berth = |arguments: &[&str]| stdout(Command::new(BERTH).args(arguments).current_dir(&directory).output()?);
    let mut reports = Vec::new();
    for format in ["json", "csv"] {
        fs::write(directory.path().join(format), berth(&["history", "now.json", "-o", format])?)?;
        let report = berth(&["replay", format, &format!("{EXAMPLE}/queues.yaml"), "-o", "json"])?;
        reports.push(serde_json::from_str::<Value>(&report)?);
    }
    assert_eq!(reports[0], reports[1]);
    let time = |field: &str| objects::text(&reports[0][field]).parse::<jiff::Timestamp>().map(|it| it.as_second());
    let used = reports[0]["utilization"]["cpu"].as_f64().unwrap() * 100.0;
    let used = used * (time("lastEnded")? - time("firstSubmitted")?) as f64;
    let fitting = || jobs.iter().filter(|job| job.cpus <= 100);
    assert_eq!(used.round() as u64, fitting().map(|job| job.cpus * (job.end - job.start)).sum::<u64>());
    assert_eq!(reports[0]["jobs"], fitting().count());

    let in_own_queues: Value = serde_json::from_str(&berth(&["replay", "json", "now.json", "-o", "json"])?)?;
    assert!(in_own_queues["byQueue"].as_array().is_some_and(|rows| rows.len() > 1), "{in_own_queues:#}");
    Ok(())
}

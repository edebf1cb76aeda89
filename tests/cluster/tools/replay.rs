//! `berth replay` as a command, and its page in real Chromium.

use std::fs;

use super::browser::Browser;
use super::dashboard::workspace;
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

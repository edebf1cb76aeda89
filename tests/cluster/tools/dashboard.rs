//! The page, in real Chromium.

use super::browser::{Browser, http, start_dashboard};
use super::*;
use berth::sandbox::Workspace;

pub const MARKUP: &str = "<img src=x onerror=alert(1)><b id=planted>\"'&amp;</b>";

pub fn workspace() -> Result<Arc<Workspace>> {
    Workspace::create(BERTH.as_ref(), &std::env::temp_dir(), Some(&new_log_directory()))
}

pub fn show(workspace: &Workspace, objects: &[Value]) -> Result<(Arc<berth::sandbox::Process>, String)> {
    std::fs::write(workspace.directory().join("snapshot.json"), list(objects))?;
    let mut command = workspace.local_command(BERTH);
    command.args(["dashboard", "snapshot.json"]);
    start_dashboard(workspace, command)
}

/// Also that nothing was loaded from elsewhere, and that the console has no error.
pub fn expect_no_markup(browser: &Browser) -> Result<()> {
    browser.await_text(MARKUP)?;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, #planted').length")?, 0);
    assert_eq!(
        browser.evaluate(
            "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length"
        )?,
        0
    );
    assert_eq!(browser.call("/se/log", json!({"type": "browser"}))?, json!([]));
    Ok(())
}

#[test]
fn a_snapshot_is_explored_by_keyboard_and_by_links() -> Result<()> {
    let (workspace, mut objects) = (workspace()?, large_cluster::snapshot(32, 180));
    let last_node = objects.iter_mut().rfind(|it| it["kind"] == "Node").unwrap();
    last_node["metadata"]["labels"]["example.com/rack"] = MARKUP.into();
    let plain = objects.iter().position(|it| it["kind"] == "Node").unwrap();
    objects[plain]["metadata"]["labels"]["note"] = MARKUP.into();
    let (_dashboard, address) = show(&workspace, &objects)?;
    let browser = Browser::start(&workspace)?;

    browser.open(&address)?;
    browser.await_text("borrows")?;
    browser.await_true("document.querySelector('.bar .borrowed').offsetWidth > 5 && document.querySelector('.bar .lent').offsetWidth > 5")?;
    browser.press("/visi")?;
    browser
        .await_true("document.querySelectorAll('.branch').length === 3 && location.hash === '#/queues?search=visi'")?;
    browser.press("\n\n")?;
    browser.await_text("Jobs in vision")?;
    browser.await_text("For quota: flavor standard had 4 of the")?;
    // Past the queue, and the admitted job that does not run.
    browser.press("jjjjk\n")?;
    browser.await_text("It is number 1 of")?;
    browser.await_text("Raise the cpu quota of flavor standard in ClusterQueue vision")?;

    browser.open(&format!("{address}#/story?namespace=vision&name=job-stuck"))?;
    browser.await_text("needs 12 CPUs")?;
    browser.evaluate("[...document.links].find(it => it.text === 'Show on the map').click()")?;
    browser.await_true(
        "document.querySelectorAll('.tile').length === 32 && !!document.querySelector('.tile.near .strands')",
    )?;
    expect_no_markup(&browser)?;
    browser.press("j\n")?;
    browser.await_text("NUMA node 1")?;
    browser.await_true(
        "document.querySelectorAll('.units .unit').length === 36 && document.activeElement.matches('.tile')",
    )?;
    browser.await_text(&format!("note={MARKUP}"))?;
    browser.open(&format!(
        "{address}#/story?name={}",
        MARKUP.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>()
    ))?;
    expect_no_markup(&browser)?;

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background()?;
    browser.press("t")?;
    browser.call("/refresh", json!({}))?;
    assert_ne!(background()?, light);
    Ok(())
}

#[test]
fn only_its_own_page_gets_an_answer() -> Result<()> {
    let workspace = workspace()?;
    let (_dashboard, address) = show(&workspace, &large_cluster::snapshot(1, 1))?;
    let (data, origin) = (format!("{address}api/queues"), address.split('/').take(3).collect::<Vec<_>>().join("/"));
    let status = |method, url: &str, headers: &[_]| http(method, url, headers, String::new()).map(|(status, _)| status);
    assert_eq!(status("GET", &data, &[("host", "localhost:8000"), ("sec-fetch-site", "same-origin")])?, 200);
    assert_eq!(status("GET", &data, &[("host", "rebound.example:8000")])?, 403);
    assert_eq!(status("GET", &data, &[("sec-fetch-site", "same-site"), ("sec-fetch-mode", "no-cors")])?, 403);
    assert_eq!(status("POST", &data, &[])?, 405);
    assert_eq!(status("GET", &format!("{address}api/jobs?page=minus"), &[])?, 400);
    for path in ["/", "/api/queues", "/guess/api/queues"] {
        assert_eq!(status("GET", &format!("{origin}{path}"), &[])?, 404);
    }
    Ok(())
}

#[test]
fn the_page_follows_the_cluster_and_messages_stay_text() -> Result<()> {
    let fixture = new_fixture("page", [])?;
    let check = fixture.create(
        &format!("{KUEUE}/admissionchecks"),
        &kueue_object("AdmissionCheck", "page", json!({"controllerName": "example.com/page"})),
    )?;
    let now = &check["metadata"]["creationTimestamp"];
    let active =
        json!({"type": "Active", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": now});
    fixture.patch(&format!("{KUEUE}/admissionchecks/page/status"), &json!({"status": {"conditions": [active]}}))?;
    fixture.apply(&list(&queue(
        &fixture,
        "page",
        4,
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "page"}]}}),
    )))?;
    let (dashboard, address) =
        start_dashboard(fixture.workspace(), berth(&fixture, fixture.kubeconfig(), &["dashboard"]))?;
    let browser = Browser::start(fixture.workspace())?;
    browser.open(&format!("{address}#/jobs?queue=page"))?;
    browser.await_text("No job matches")?;

    fixture.apply(&job(&fixture, "checked", "page", 1, 3).to_string())?;
    browser.await_text("Waiting for admission checks: page")?;
    fixture.apply(&job(&fixture, "next", "page", 1, 3).to_string())?;
    browser.await_text("flavor page had 1 of the 3 cpu free")?;
    let workload =
        objects::text(&await_why(&fixture, fixture.kubeconfig(), "job/checked", "admission checks")?["workload"])
            .to_owned();
    let state = json!({"name": "page", "state": "Pending", "message": MARKUP, "lastTransitionTime": now});
    fixture.patch(
        &format!("{KUEUE}/namespaces/page/workloads/{workload}/status"),
        &json!({"status": {"admissionChecks": [state]}}),
    )?;
    browser.open(&format!("{address}#/story?namespace=page&name={workload}"))?;
    browser.await_text("UpdatedAdmissionCheck")?;
    expect_no_markup(&browser)?;

    fixture.delete(&format!("{}/checked?propagationPolicy=Background", objects::jobs("page")))?;
    browser.await_text("any more")?;
    dashboard.kill();
    browser.await_text("Out of date")
}

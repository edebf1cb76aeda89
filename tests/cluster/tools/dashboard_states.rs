//! What the page says, in real Chromium, of jobs that change, nodes in trouble, tenants and a lost cluster.

use std::collections::BTreeSet;

use super::browser::{Browser, start_dashboard};
use super::dashboard::{show, workspace};
use super::*;
use crate::install::fixture::tenant_manifests;

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo");

pub fn texts(browser: &Browser, selector: &str) -> Result<Vec<String>> {
    let all = browser.evaluate(&format!("[...document.querySelectorAll('{selector}')].map(it => it.innerText)"))?;
    Ok(serde_json::from_value(all)?)
}

pub fn click(browser: &Browser, text: &str) -> Result<()> {
    browser.evaluate(&format!("[...document.links].find(it => it.text === '{text}').click()")).map(drop)
}

fn node(name: &str, fields: Value) -> Value {
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "110"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    with(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}), fields)
}

fn finished(name: &str, reason: &str, like: &Value) -> Value {
    let at = &like["metadata"]["creationTimestamp"];
    let condition =
        json!({"type": "Finished", "status": "True", "reason": reason, "message": "", "lastTransitionTime": at});
    let metadata = json!({"name": name, "uid": name, "ownerReferences": null});
    with(like.clone(), json!({"metadata": metadata, "status": {"admission": null, "conditions": [condition]}}))
}

#[test]
fn jobs_and_nodes_are_found_and_told_apart() -> Result<()> {
    let (workspace, mut objects) = (workspace()?, large_cluster::snapshot(4, 180));
    let first = |kind: &str| objects.iter().find(|it| it["kind"] == kind).unwrap().clone();
    let (workload, pod) =
        (first("Workload"), objects.iter().rfind(|it| it["kind"] == "Pod" && it["spec"]["nodeName"].is_string()));
    let pod = pod.unwrap().clone();
    objects.extend([finished("good", "Succeeded", &workload), finished("bad", "Failed", &workload)]);
    let states = [
        json!({"spec": {"unschedulable": true}}),
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}),
    ];
    let long_name = |index| format!("gke-prod-europe-west4-a100-pool-{}-7f3a9c1e-x{}k2", index % 2, index / 2);
    objects.extend((0..40).map(|index| node(&long_name(index), states.get(index).cloned().unwrap_or(json!({})))));
    // A node with a report, whose CPUs are all requested by a pod that is not pinned.
    for kind in ["Node", "NodeReport"] {
        let like = objects.iter().find(|it| it["kind"] == kind).unwrap().clone();
        let own = if kind == "Node" { json!({}) } else { json!({"nodeUid": "filled", "pods": null}) };
        objects.push(with(like, json!({"metadata": {"name": "filled", "uid": "filled"}, "spec": own})));
    }
    let all_cpus = objects[objects.len() - 2]["status"]["allocatable"]["cpu"].clone();
    let burstable =
        json!({"nodeName": "filled", "containers": [{"name": "app", "resources": {"requests": {"cpu": all_cpus}}}]});
    objects.push(objects::pod("burstable", burstable));
    let (_dashboard, address) = show(&workspace, &objects)?;
    let browser = Browser::start(&workspace)?;

    browser.open(&format!("{address}#/queues"))?;
    browser.await_text("1 cordoned, 1 not ready, 1 tainted")?;
    browser.open(&format!("{address}#/nodes"))?;
    assert_eq!(texts(&browser, ".tile span")?.into_iter().collect::<BTreeSet<_>>().len(), 45);
    browser.await_true("[...document.querySelectorAll('.tile span')].every(it => it.scrollWidth <= it.clientWidth)")?;
    let title = |node: &str| browser.evaluate(&format!("document.querySelector('.tile[title^=\"{node}\"]').title"));
    for (index, words) in ["cordoned", "not ready", "tainted: repair"].iter().enumerate() {
        assert!(objects::text(&title(&long_name(index))?).contains(words), "{words}");
    }
    assert_eq!(title("filled")?, "filled\n100% taken\n100% taken");

    let job = objects::text(&pod["metadata"]["ownerReferences"][0]["name"]);
    for search in [name_of(&pod).to_owned(), format!("pod/{}", name_of(&pod))] {
        browser.open(&format!("{address}#/nodes?search={search}"))?;
        assert_eq!(texts(&browser, ".tile span")?, [objects::text(&pod["spec"]["nodeName"])]);
        browser.open(&format!("{address}#/jobs?search={search}"))?;
        assert_eq!(texts(&browser, "td.job a")?, [format!("Job/{job}")]);
    }
    // Other jobs have longer names that start with its own, and are ahead in line.
    browser.open(&format!("{address}#/jobs"))?;
    browser.press(&format!("/Job/{job}\n\n"))?;
    browser
        .await_true(&format!("document.querySelector('.verdict h1')?.innerText.startsWith('Job/{job} ') ?? false"))?;

    browser.open(&format!("{address}#/jobs?phase=finished"))?;
    assert_eq!(texts(&browser, "td .pill")?, ["Failed", "Succeeded"]);
    browser.open(&format!("{address}#/jobs?page=x"))?;
    browser.await_text("1 to 50 of")?;
    browser.await_true("(scrollTo(0, 1e6), scrollY > 0)")?;
    click(&browser, "Next")?;
    browser.await_text("51 to 100 of")?;
    assert_eq!(browser.evaluate("scrollY")?, 0);
    assert_eq!(browser.call("/se/log", json!({"type": "browser"}))?, json!([]));

    let workspace_of_demo = super::dashboard::workspace()?;
    let mut command = workspace_of_demo.local_command(BERTH);
    command.args(["dashboard", DEMO]);
    let (_demo, address) = start_dashboard(&workspace_of_demo, command)?;
    browser.open(&format!("{address}#/jobs"))?;
    assert_eq!(texts(&browser, "td.job a")?[..2], ["Job/evaluate", "Job/train-1"]);
    assert_eq!(browser.evaluate("document.getElementById('unseen').textContent")?, "");
    Ok(())
}

#[test]
fn a_page_follows_its_job_shows_a_tenant_its_place_and_outlasts_the_cluster() -> Result<()> {
    let cluster = control_plane()?;
    let berth = cluster.start_berth("")?;
    cluster.install_user_access(&berth)?;
    cluster.apply(&tenant_manifests("ours", 3))?;
    cluster.create("/api/v1/namespaces", &objects::namespace("theirs"))?;
    let shared = kueue_object("LocalQueue", "main", json!({"clusterQueue": "ours"}));
    cluster.create(&format!("{KUEUE}/namespaces/theirs/localqueues"), &shared)?;
    let workloads = |namespace: &str| format!("{KUEUE}/namespaces/{namespace}/workloads");
    let submit = |namespace: &str, name: &str, cpus| {
        let before = cluster.list(&workloads(namespace))?.len();
        cluster.create(&objects::jobs(namespace), &objects::job(name, "main", objects::guaranteed(cpus)))?;
        cluster.wait_until("its Workload", || Ok(cluster.list(&workloads(namespace))?.len() > before))
    };
    submit("theirs", "runs", 2)?;
    submit("theirs", "ahead", 2)?;
    submit("ours", "train", 2)?;
    for role in ["workload-viewer", "localqueue-viewer", "history-viewer", "pending-workloads-lq-viewer"] {
        let role_flag = format!("--clusterrole=kueue-{role}-role");
        cluster.kubectl(&["create", "rolebinding", role, &role_flag, "--user=ada", "-n", "ours"])?;
    }
    let tenant = cluster.kubeconfig_for_user("ada", &[])?;
    let line = "/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces/ours/localqueues/main/pendingworkloads";
    cluster.wait_until("the tenant's rights", || Ok(Api::from_kubeconfig(&tenant)?.get(line).is_ok()))?;

    let browser = Browser::start(cluster.workspace())?;
    let open = |kubeconfig: &Path, flags: &[&str]| {
        // Each has a log of its own, from which its address is read.
        let workspace = workspace()?;
        let mut command = workspace.local_command(BERTH);
        command.arg("dashboard").args(flags).env("KUBECONFIG", kubeconfig);
        let (process, address) = start_dashboard(&workspace, command)?;
        browser.open(&format!("{address}#/jobs"))?;
        anyhow::Ok((process, workspace))
    };
    let _without_namespace = open(&tenant, &[])?;
    browser.await_text("You may not list jobs in the namespace default. Name your own: berth dashboard -n")?;
    click(&browser, "History")?;
    browser.await_text("It cannot be read: you may not list historypages.berth.dev in the namespace default")?;
    let _of_tenant = open(&tenant, &["-n", "ours"])?;
    browser.await_true("document.querySelector('td.number')?.innerText === '2'")?;
    click(&browser, "Job/train")?;
    browser.await_text("It is number 2 in the line of ClusterQueue ours")?;

    let _of_administrator = open(cluster.kubeconfig(), &["-n", "ours"])?;
    assert_eq!(texts(&browser, "td.job a")?, ["Job/train"]);
    click(&browser, "Job/train")?;
    browser.await_text("Ask for 1 cpu")?;
    cluster.delete(&format!("{}/train?propagationPolicy=Background", objects::jobs("ours")))?;
    // No garbage collector runs here.
    cluster.kubectl(&["delete", "workloads", "--all", "-n", "ours"])?;
    browser.await_text("If it is submitted again, it shows here")?;
    submit("ours", "train", 1)?;
    browser.await_text("Admitted, not running")?;
    assert_eq!(texts(&browser, ".remedies li")?, [""; 0]);

    let story = browser.evaluate("location.href")?;
    let _of_all = open(cluster.kubeconfig(), &[])?;
    click(&browser, "History")?;
    browser.await_text("today's quota, 3")?;
    assert_eq!(texts(&browser, ".past-jobs td.job a")?, ["Job/train", "Job/runs"]);
    let _of_tenant_again = open(&tenant, &["-n", "ours"])?;
    click(&browser, "History")?;
    browser.await_text("median wait")?;
    assert_eq!(texts(&browser, ".past-jobs td.job a")?, ["Job/train"]);
    assert_eq!(texts(&browser, ".plot hr")?, [""; 0]);
    browser.open(objects::text(&story))?;

    berth.kill();
    cluster.component("kube-apiserver")?.kill();
    browser.await_text("This is the last known state")?;
    browser.await_true("!!document.querySelector('main.old .verdict')")
}

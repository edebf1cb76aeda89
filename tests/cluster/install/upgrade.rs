//! An upgrade from an older berth, under work of each kind that needs no operator.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use berth::api::json::describe;

use super::fixture::*;
use crate::harness::*;

const OLD_IMAGE: &str = "example.com/team/old-berth:test";
const TEAM: &str = "team";
const QUEUE: &str = "kueue.x-k8s.io/queue-name";
/// Two of the Job, two of the group, two of the StatefulSet, a Deployment's, a queued pod, and an unqueued one.
const RUNNING: usize = 9;

#[test]
#[ignore = "needs the binary of an older berth, named in BERTH_OLD"]
fn an_upgrade_keeps_every_running_pod_and_stored_object() -> Result<()> {
    let old =
        PathBuf::from(std::env::var_os("BERTH_OLD").context("name an older berth in BERTH_OLD")?).canonicalize()?;
    let fixture = InstallFixture::start(2)?;
    fixture.hosting().context("this cluster runs no pods")?.provide("old-berth", &old);
    let frameworks = ["batch/job", "pod", "deployment", "statefulset"];
    let values = fixture.values(json!({"config": {"integrations": {"frameworks": frameworks}}}))?;
    let mut install = fixture.workspace().local_command(&old);
    output(install.args(["install", "-f", &values, "--image", OLD_IMAGE]).env("KUBECONFIG", fixture.kubeconfig()))?;
    fixture.wait_until("the reports", || Ok(fixture.list(objects::NODE_REPORTS)?.len() == 2))?;
    start_work(&fixture)?;
    let before = stored(&fixture)?;

    // A DaemonSet takes long to roll on a large cluster, so the new server meets the old agent.
    let mut manifests: Vec<Value> = serde_saphyr::from_multiple(&fixture.berth(&["manifests", "-f", &values])?)?;
    manifests.retain(|object| object["kind"] != "DaemonSet");
    let file = fixture.file(&berth::manifests::to_yaml(&manifests)?)?;
    fixture.kubectl(&["apply", "--server-side", "--force-conflicts", "--field-manager=berth-install", "-f", &file])?;
    for (agent, job) in [(OLD_IMAGE, "with-old-agent"), (IMAGE, "with-new-agent")] {
        if agent == IMAGE {
            fixture.berth(&["install", "-f", &values])?;
        }
        await_images(&fixture, [("server", IMAGE), ("agent", agent)])?;
        fixture.await_health()?;
        a_new_job_is_pinned(&fixture, job)?;
        ensure_kept(&before, &stored(&fixture)?).context(job)?;
    }
    old_workloads_go_on(&fixture, before)
}

fn await_images(fixture: &InstallFixture, images: [(&str, &str); 2]) -> Result<()> {
    images.into_iter().try_for_each(|(component, image)| {
        fixture.wait_until(&format!("each {component} to run {image}"), || {
            let mut pods = fixture.list(&objects::pods(&fixture.namespace))?;
            pods.retain(|pod| pod["spec"]["containers"][0]["name"] == component);
            Ok(pods.len() == 2
                && pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image && is_true(pod, "Ready")))
        })
    })
}

fn requesting(cpu: &str) -> Value {
    let container = json!({"name": "app", "resources": {"requests": {"cpu": cpu}}, "ports": [{"containerPort": 80}]});
    unmounted(json!({"containers": [container], "tolerations": [{"key": "example.com/spot", "operator": "Exists"}]}))
}

fn create_member(fixture: &InstallFixture, group: &str, name: &str, cpu: &str) -> Result<Value> {
    let labels = json!({QUEUE: "main", "kueue.x-k8s.io/pod-group-name": group});
    let metadata = json!({"labels": labels, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}});
    fixture.create(&objects::pods(TEAM), &with(objects::pod(name, requesting(cpu)), json!({"metadata": metadata})))
}

/// It leaves more than one CPU of the quota, and less than two.
fn start_work(fixture: &InstallFixture) -> Result<()> {
    fixture.add_tenant(TEAM, 6)?;
    let job = objects::job("running", "main", unmounted(objects::guaranteed(2)));
    fixture.create(&objects::jobs(TEAM), &with(job, json!({"spec": {"parallelism": 2, "completions": 2}})))?;
    create_member(fixture, "group", "driver", "100m")?;
    create_member(fixture, "group", "worker", "200m")?;
    for (plural, name, replicas) in [("statefulsets", "store", 2), ("deployments", "web", 1)] {
        let pod = with(objects::pod("", requesting("100m"))["spec"].take(), json!({"restartPolicy": "Always"}));
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
        let object = json!({"metadata": {"name": name, "labels": {QUEUE: "main"}}, "spec": spec});
        fixture.create(&format!("/apis/apps/v1/namespaces/{TEAM}/{plural}"), &object)?;
    }
    let queued = with(objects::pod("queued", requesting("100m")), json!({"metadata": {"labels": {QUEUE: "main"}}}));
    fixture.create(&objects::pods(TEAM), &queued)?;
    fixture.create(&objects::pods(TEAM), &objects::pod("pinned", unmounted(objects::guaranteed(3))))?;
    fixture.await_running(TEAM, RUNNING)?;

    fixture.submit(TEAM, "waiting", objects::guaranteed(2))?;
    create_member(fixture, "waiting-group", "first", "1")?;
    create_member(fixture, "waiting-group", "second", "1100m")?;
    fixture.wait_until("two Workloads to wait", || Ok(fixture.pending_jobs(TEAM).is_ok_and(|jobs| jobs.len() == 2)))
}

/// Its passage also shows that the new leader has been through all that it found.
fn a_new_job_is_pinned(fixture: &InstallFixture, name: &str) -> Result<()> {
    fixture.submit(TEAM, name, objects::guaranteed(1))?;
    let running = fixture.await_running(TEAM, RUNNING + 1)?;
    let pod = running.iter().find(|pod| name_of(pod).starts_with(name)).context("another pod has started")?;
    ensure!(pod["metadata"]["annotations"]["berth.dev/numa-nodes"].is_string(), "no NUMA node is named in {pod}");
    fixture.finish(pod)?;
    fixture.await_running(TEAM, RUNNING).map(drop)
}

/// What must not change, by object.
fn stored(fixture: &InstallFixture) -> Result<BTreeMap<String, Value>> {
    let kinds = "pods,jobs,statefulsets,deployments,workloads,localqueues,clusterqueues,resourceflavors,nodereports";
    let lists = [[kinds, "-n", TEAM], ["secrets", "-n", &fixture.namespace]];
    let mut stored = BTreeMap::new();
    for arguments in lists {
        let list: Value = serde_json::from_str(&fixture.kubectl(&[&["get", "-o", "json"], &arguments[..]].concat())?)?;
        for object in items(&list["items"]) {
            let (metadata, status) = (&object["metadata"], &object["status"]);
            let container = &status["containerStatuses"][0];
            let kept = json!({
                "uid": metadata["uid"],
                "deleted": metadata["deletionTimestamp"],
                "spec": object.get("spec").filter(|_| object["kind"] != "NodeReport"),
                "data": object["data"],
                "admission": status["admission"],
                "admitted": objects::condition(object, "Admitted").filter(|it| it["status"] == "True"),
                "evicted": objects::condition(object, "Evicted"),
                "finished": objects::condition(object, "Finished"),
                "container": [container["containerID"], container["state"]],
            });
            stored.insert(describe(object), kept);
        }
    }
    Ok(stored)
}

fn ensure_kept(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> Result<()> {
    let change = |(name, before): (&String, &Value)| {
        let difference = json_patch::diff(before, after.get(name).unwrap_or(&Value::Null));
        (!difference.is_empty()).then(|| format!("{name}: {difference}"))
    };
    let changes: Vec<_> = before.iter().filter_map(change).collect();
    ensure!(changes.is_empty(), "the upgrade changed:\n{}", changes.join("\n"));
    eprintln!("{} objects are as they were", before.len());
    Ok(())
}

/// Pods that the new berth sees first join the Workloads that the old one made, and what waited is admitted.
fn old_workloads_go_on(fixture: &InstallFixture, mut before: BTreeMap<String, Value>) -> Result<()> {
    let mut replaced = Vec::new();
    for name in ["store-1", "worker"] {
        fixture.delete(&format!("{}/{name}", objects::pods(TEAM)))?;
        replaced.extend(before.remove(&format!("Pod {TEAM}/{name}")).map(|mut pod| pod["uid"].take()));
    }
    create_member(fixture, "group", "replacement", "200m")?;
    fixture.wait_until("the replacements to run", || {
        let running = fixture.pods_in(TEAM, "Running")?;
        Ok(running.len() == RUNNING && running.iter().all(|pod| !replaced.contains(&pod["metadata"]["uid"])))
    })?;
    // A group's Workload lists its pods as owners, which is not compared.
    ensure_kept(&before, &stored(fixture)?).context("after the replacements")?;

    fixture.apply(&tenant_manifests(TEAM, 11))?;
    fixture.await_running(TEAM, RUNNING + 3)?;
    let after = stored(fixture)?;
    before.retain(|name, object| after.get(name).is_none_or(|now| now["uid"] != object["uid"]));
    ensure!(before.is_empty(), "these were made again: {:?}", before.keys());
    Ok(())
}

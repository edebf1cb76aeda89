//! Submitters, QueuePolicies and holds, as tenants meet them. berth has only the rights of `deploy/rbac.yaml`.

mod limits;
mod submitters;

use std::path::PathBuf;

use anyhow::ensure;

use crate::harness::*;
use crate::jobs::namespace::*;
use crate::kinds::fixture::{KindsFixture, queued, template};
use crate::placement::fixture::QUICK_TAKEOVER;

const POLICIES: &str = "/apis/berth.dev/v1/queuepolicies";
const SUBMITTER: &str = "berth.dev/submitter";
const HOLD: &str = "berth.dev/hold";

/// Somebody with the user role in one namespace.
struct User<'a> {
    namespace: &'a TestNamespace<'a>,
    api: Api,
    kubeconfig: PathBuf,
}

impl<'a> User<'a> {
    /// `more` are rules beyond the user role.
    fn new(namespace: &'a TestNamespace<'a>, name: &str, more: Value) -> Result<Self> {
        let (cluster, group) = (namespace.cluster, "rbac.authorization.k8s.io");
        let path = |plural| format!("/apis/{group}/v1/namespaces/{}/{plural}", namespace.name);
        cluster.create(&path("roles"), &json!({"metadata": {"name": name}, "rules": more}))?;
        for (kind, role) in [("Role", name), ("ClusterRole", "kueue-batch-user-role")] {
            let (subject, role) = (json!({"kind": "User", "name": name}), json!({"kind": kind, "name": role}));
            let metadata = json!({"name": format!("{name}-{kind}")});
            cluster.create(
                &path("rolebindings"),
                &json!({"metadata": metadata, "subjects": [subject], "roleRef": role}),
            )?;
        }
        // Several namespaces have a user of this name, and each writes the file.
        static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let turn = ONE_AT_A_TIME.lock();
        let kubeconfig = cluster.workspace().directory().join(format!("{}-{name}.kubeconfig", namespace.name));
        std::fs::copy(cluster.kubeconfig_for_user(name, &[])?, &kubeconfig)?;
        drop(turn);
        let api = Api::from_kubeconfig(&kubeconfig)?;
        let dry_run = format!("{}?dryRun=All", objects::jobs(namespace.name));
        let probe = objects::job("probe", "", objects::guaranteed(1));
        cluster.wait_until("the user role", || {
            Ok(api.create(&dry_run, &probe).is_ok() && api.list(&namespace.path("workloads")).is_ok())
        })?;
        Ok(Self { namespace, api, kubeconfig })
    }

    fn collection(&self, object: &Value) -> String {
        let (version, kind) = (text(object, "/apiVersion"), text(object, "/kind").to_lowercase());
        format!(
            "/{}/{version}/namespaces/{}/{kind}s",
            if version == "v1" { "api" } else { "apis" },
            self.namespace.name
        )
    }

    fn url(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object), name_of(object))
    }

    fn create(&self, object: &Value) -> Result<Value> {
        self.api.create(&self.collection(object), object)
    }

    fn patch(&self, object: &Value, patch: Value) -> Result<Value> {
        self.api.patch(&self.url(object), &patch)
    }

    fn berth(&self, words: &str) -> Result<String> {
        let mut command = self.namespace.cluster.workspace().local_command(BERTH);
        command.args(words.split(' ')).args(["-n", self.namespace.name]).env("KUBECONFIG", &self.kubeconfig);
        crate::install::fixture::output(&mut command)
    }
}

/// What Kubernetes' own `edit` role adds, and the right to write Workloads.
fn may_edit() -> Value {
    let resources = ["pods", "cronjobs", "deployments", "replicasets", "statefulsets", "workloads"];
    json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}])
}

fn with_label(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"labels": {format!("kueue.x-k8s.io/{key}"): value}}}))
}

fn annotations(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn cron_job(name: &str, job: &Value) -> Value {
    let metadata = with(job["metadata"].clone(), json!({"name": null}));
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"metadata": metadata, "spec": job["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec})
}

/// With one Job of one small pod.
fn job_set(name: &str) -> Value {
    let jobs = json!([{"name": "main", "template": {"spec": {"template": template("Never")}}}]);
    let set = json!({"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "spec": {"replicatedJobs": jobs}});
    queued(with(set, json!({"metadata": {"name": name}})))
}

fn bare_workload(name: &str, more: Value) -> Value {
    let sets = json!([{"template": job("", json!({}))["spec"]["template"]}]);
    kueue_object("Workload", name, with(json!({"queueName": "main", "podSets": sets}), more))
}

/// Waits until the Workload of this object says so about its quota.
fn await_message(namespace: &TestNamespace, owner: &str, words: &str) -> Result<Value> {
    let says =
        |it: &Value| objects::condition(it, "QuotaReserved").is_some_and(|it| text(it, "/message").contains(words));
    namespace
        .workload(owner, &format!("to say {words:?}"), says)
        .with_context(|| format!("{:#}", json!(namespace.workloads().ok())))
}

#[test]
fn tenants_are_known_limited_and_may_hold_their_jobs() -> Result<()> {
    let config = QUICK_TAKEOVER.replace("berth: {", "berth: {submitterDelegates: [pipeline], ")
        + "integrations: {frameworks: [batch/job, pod, deployment, statefulset, jobset.x-k8s.io/jobset]}";
    let fixture = KindsFixture::with_config(0, &config)?;
    fixture.cluster.install_user_access(&fixture.berth)?;
    type Case = fn(&KindsFixture) -> Result<()>;
    let cases: [Case; 7] = [
        submitters::of_jobs,
        submitters::of_templates,
        submitters::of_children,
        limits::refusals,
        limits::users,
        limits::time,
        limits::holds,
    ];
    let failures: Vec<_> = std::thread::scope(|scope| {
        let fixture = &fixture;
        let threads = cases.map(|case| scope.spawn(move || case(fixture)));
        let results =
            threads.map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow::anyhow!("see the panic above"))));
        results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    outage(&fixture)
}

/// Also the upgrade of the binary before that of the manifests.
fn outage(fixture: &KindsFixture) -> Result<()> {
    let (cluster, namespace) = (&fixture.cluster, TestNamespace::new(&fixture.cluster, "outage", 9)?);
    let ada = User::new(&namespace, "ada", may_edit())?;
    let policy = limits::set_policy(&namespace, json!({"budget": {"period": "Year", "resourceHours": {"cpu": "1m"}}}))?;
    ada.create(&job("spends", json!({"spec": {"parallelism": 4}})))?;
    namespace.started("spends")?;
    let is_spent = || -> Result<bool> {
        // A change makes berth write the status.
        ada.create(&job(&format!("nudge-{}", fastrand::u32(..)), json!({"spec": {"parallelism": 0}})))?;
        let spent = cluster.get(&policy)?["status"]["usage"]["budget"]["spentHours"]["cpu"].take();
        std::thread::sleep(std::time::Duration::from_millis(300));
        Ok(spent.as_str().and_then(|hours| hours.parse::<f64>().ok()).is_some_and(|hours| hours > 0.001))
    };
    cluster.wait_until("the budget to be spent", is_spent)?;
    cluster.delete(&namespace.job_path("spends"))?;
    let spender = |it: &Value| text(it, "/metadata/ownerReferences/0/name") == "spends";
    cluster.wait_until("its Workload to go", || Ok(!namespace.workloads()?.iter().any(spender)))?;

    fixture.berth.kill();
    let plain = job("plain", json!({"metadata": {"labels": null}}));
    let forged = with(plain.clone(), annotations(SUBMITTER, Some("bob")));
    let unqueued = ada.create(&forged)?;
    ada.create(&cron_job("plain", &plain))?;
    ada.patch(&unqueued, annotations(SUBMITTER, Some("eve")))?;
    assert_refused(ada.create(&cron_job("forged", &forged)), "template-submitters.berth.dev");
    assert_refused(ada.patch(&unqueued, with_label(json!({}), "queue-name", "main")), "submitters.berth.dev");

    fixture.berth.start()?;
    ada.create(&job("late", json!({})))?;
    await_message(&namespace, "late", "Waiting for budget until")?;
    let metrics = fixture.berth.api.text("/metrics")?;
    let held_back = r#"berth_policy_held_workloads{cluster_queue="outage",cause="budget",replica_role="leader"} 1"#;
    ensure!(metrics.contains(held_back) && metrics.contains("berth_budget_resource_hours{"), "{metrics}");

    fixture.berth.stop()?;
    cluster.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/queuepolicies.berth.dev")?;
    cluster.wait_until("the CRD to go", || Ok(cluster.find(POLICIES)?.is_none()))?;
    fixture.berth.start()?;
    namespace.started("late")?;
    ensure!(fixture.berth.log_text().contains("going on without this kind"));
    Ok(())
}

//! One lifecycle for every kind: it waits, is admitted, is preempted, is admitted again, finishes and is deleted.

use super::fixture::*;
use super::operators::{SAMPLES, leader_worker_set, reconcile_leader_worker_set, sample};
use crate::harness::*;
use crate::jobs::namespace::*;

const SUSPEND_FIELDS: [&str; 3] = ["/spec/suspend", "/spec/runPolicy/suspend", "/spec/rayClusterConfig/suspend"];

/// What differs between kinds. Each check is repeated until it holds, and may act as the job's operator or owner.
trait JobUnderTest {
    /// The pod sets of each Workload.
    fn expected(&self) -> Vec<String>;
    fn is_held(&self, tenant: &Tenant) -> Result<bool>;
    fn is_started(&self, tenant: &Tenant) -> Result<bool>;
    /// After the preemption, and before it can run again.
    fn is_stopped(&self, tenant: &Tenant) -> Result<bool> {
        self.is_held(tenant)
    }
    /// Returns whether it can finish at all.
    fn finish(&self, tenant: &Tenant) -> Result<bool>;
}

fn conforms(tenant: &Tenant, job: &dyn JobUnderTest, created: &[Value]) -> Result<()> {
    let (cluster, expected) = (tenant.cluster, job.expected());
    let all = |what, test: &dyn Fn(&Value) -> bool| {
        tenant.all_workloads(what, |all| all.len() == expected.len() && all.iter().all(test))
    };
    cluster.wait_until("the job to be held", || job.is_held(tenant))?;
    let says_why =
        |it: &Value| objects::condition(it, "QuotaReserved").is_some_and(|it| text(it, "/message").contains("cpu"));
    assert_eq!(all("Workloads that wait", &says_why)?.iter().map(pod_sets).collect::<Vec<_>>(), expected);

    tenant.set_quota(1)?;
    cluster.wait_until("the job to start", || job.is_started(tenant))?;
    all("ready Workloads", &|workload| true_reason(workload, "PodsReady").is_some())?;

    let preemptor = tenant.preempt()?;
    cluster.wait_until("the job to stop", || job.is_stopped(tenant))?;
    tenant.await_object(&preemptor, "the quota to be given back", |it| true_reason(it, "Admitted").is_some())?;
    assert!(!tenant.pods()?.iter().any(is_running));
    cluster.wait_until("the job to be as it was", || job.is_held(tenant))?;

    cluster.delete(&tenant.url(&preemptor))?;
    cluster.wait_until("the job to start again", || job.is_started(tenant))?;
    if job.finish(tenant)? {
        all("finished Workloads", &|it| {
            true_reason(it, "Finished") == Some("Succeeded") && it["metadata"]["finalizers"].is_null()
        })?;
        tenant.uses("0")?;
    }
    created.iter().try_for_each(|object| cluster.delete(&tenant.url(object)).map(drop))?;
    tenant.all_workloads("no Workloads", <[_]>::is_empty)?;
    tenant.settled(0, 0)?;
    tenant.uses("0")
}

/// A kind whose operator the test plays.
struct Custom {
    job: Value,
    script: &'static Value,
}

impl JobUnderTest for Custom {
    fn expected(&self) -> Vec<String> {
        vec![text(self.script, "/podSets").into()]
    }

    fn is_held(&self, tenant: &Tenant) -> Result<bool> {
        let now = tenant.cluster.get(&tenant.url(&self.job))?;
        Ok(is_suspended(&now)
            && ["/spec", "/metadata/annotations"].iter().all(|field| now.pointer(field) == self.job.pointer(field)))
    }

    fn is_started(&self, tenant: &Tenant) -> Result<bool> {
        let now = tenant.cluster.get(&tenant.url(&self.job))?;
        if !is_suspended(&now) {
            let (spec, sets) = (now["spec"].to_string(), self.expected()[0].split(' ').count());
            for added in [r#""pool":"yard""#, r#""key":"pool""#, "kueue.x-k8s.io/podset", "kueue.x-k8s.io/workload"] {
                assert_eq!(spec.matches(added).count(), sets, "{added} in {spec}");
            }
            tenant.set_status(&self.job, &self.script["running"])?;
        }
        Ok(!is_suspended(&now))
    }

    fn is_stopped(&self, tenant: &Tenant) -> Result<bool> {
        let stopped = is_suspended(&tenant.cluster.get(&tenant.url(&self.job))?);
        if stopped {
            let workload = tenant.workload(name_of(&self.job), "to exist", |_| true)?;
            assert_eq!(true_reason(&workload, "Evicted"), Some("Preempted"));
            assert!(true_reason(&workload, "QuotaReserved").is_some(), "its pods are still there");
            tenant.set_status(&self.job, &json!({}))?;
        }
        Ok(stopped)
    }

    fn finish(&self, tenant: &Tenant) -> Result<bool> {
        Ok(self.script.get("done").map(|done| tenant.set_status(&self.job, done)).transpose()?.is_some())
    }
}

fn is_suspended(job: &Value) -> bool {
    SUSPEND_FIELDS.iter().any(|field| job.pointer(field) == Some(&json!(true)))
}

fn custom(namespace: &'static str, kind: &str) -> Result<()> {
    let tenant = FIXTURE.tenant(namespace, 0)?;
    if kind == "TrainJob" {
        tenant.create(&sample("TrainingRuntime"))?;
    }
    let job = tenant.create(&sample(kind))?;
    conforms(&tenant, &Custom { job: job.clone(), script: &SAMPLES[kind] }, &[job])
}

macro_rules! custom_kinds {
    ($($test:ident $kind:literal)*) => {$(
        #[test]
        fn $test() -> Result<()> {
            custom(stringify!($test), $kind)
        }
    )*};
}

custom_kinds! {
    jobset "JobSet" trainjob "TrainJob" mpijob "MPIJob" tfjob "TFJob" pytorchjob "PyTorchJob" xgboostjob "XGBoostJob"
    paddlejob "PaddleJob" jaxjob "JAXJob" raycluster "RayCluster" rayjob "RayJob" rayservice "RayService"
    appwrapper "AppWrapper" sparkapplication "SparkApplication"
}

/// Whether exactly this many pods run, each on the flavor.
fn run(tenant: &Tenant, count: usize) -> Result<bool> {
    let pods = tenant.pods()?;
    let on_flavor = |pod: &Value| pod["spec"]["nodeSelector"]["pool"] == "yard" && pod["spec"]["nodeName"].is_string();
    Ok(pods.len() == count && pods.iter().all(on_flavor))
}

/// A batch Job, under the real controller. Its second run is short.
struct Batch(Value);

impl JobUnderTest for Batch {
    fn expected(&self) -> Vec<String> {
        vec!["main=2".into()]
    }

    fn is_held(&self, tenant: &Tenant) -> Result<bool> {
        let now = tenant.cluster.get(&tenant.url(&self.0))?;
        let is_held = now["spec"] == self.0["spec"] && tenant.pods()?.is_empty();
        if is_held && now["status"]["conditions"].is_array() && now["metadata"]["generation"] != 1 {
            tenant.change(&self.0, json!({"spec": {"template": annotated(json!({}), objects::RUN_SECONDS, "2")}}))?;
            tenant.workload(name_of(&self.0), "to follow", |it| it.to_string().contains(objects::RUN_SECONDS))?;
        }
        Ok(is_held && now["status"]["conditions"].is_array())
    }

    fn is_started(&self, tenant: &Tenant) -> Result<bool> {
        run(tenant, 2)
    }

    fn is_stopped(&self, tenant: &Tenant) -> Result<bool> {
        Ok(tenant.pods()?.is_empty())
    }

    fn finish(&self, _: &Tenant) -> Result<bool> {
        Ok(true)
    }
}

fn job_spec(mode: &str) -> Value {
    json!({"parallelism": 2, "completions": 2, "completionMode": mode, "template": template("Never")})
}

#[test]
fn indexed_job() -> Result<()> {
    let tenant = FIXTURE.tenant("indexed", 0)?;
    let job = tenant.submit(&queued(json!({"metadata": {"name": "sample"}, "spec": job_spec("Indexed")})))?;
    conforms(&tenant, &Batch(job.clone()), &[job])
}

#[test]
fn cron_job() -> Result<()> {
    let tenant = FIXTURE.tenant("cron", 0)?;
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": queued(json!({"spec": job_spec("NonIndexed")}))});
    let cron = tenant
        .create(&json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "sample"}, "spec": spec}))?;
    // A missed run starts at once. The controller ignores a change of status until something else changes.
    let long_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * 400);
    tenant.set_status(&cron, &json!({"lastScheduleTime": long_ago.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()}))?;
    tenant.change(&cron, json!({"spec": {"concurrencyPolicy": "Forbid"}}))?;
    let job = tenant.cluster.wait_for("its Job", || Ok(tenant.cluster.list(&objects::jobs("cron"))?.pop()))?;
    conforms(&tenant, &Batch(with(job, json!({"apiVersion": "batch/v1", "kind": "Job"}))), &[cron])
}

/// Pods that wait behind scheduling gates.
struct Gated<'a> {
    pods: usize,
    workloads: Vec<String>,
    can_finish: bool,
    /// Replaces the pods that were stopped, unless Kubernetes does.
    reconcile: &'a dyn Fn(&Tenant) -> Result<()>,
}

impl JobUnderTest for Gated<'_> {
    fn expected(&self) -> Vec<String> {
        self.workloads.clone()
    }

    fn is_held(&self, tenant: &Tenant) -> Result<bool> {
        (self.reconcile)(tenant)?;
        let pods = tenant.pods()?;
        Ok(pods.len() == self.pods && pods.iter().all(|pod| is_gated(pod) && pod["spec"]["nodeSelector"].is_null()))
    }

    fn is_started(&self, tenant: &Tenant) -> Result<bool> {
        (self.reconcile)(tenant)?;
        run(tenant, self.pods)
    }

    fn finish(&self, _: &Tenant) -> Result<bool> {
        Ok(self.can_finish)
    }
}

/// The test makes short-lived pods in place of those that were stopped.
fn plain_pods(tenant: &Tenant, pods: &[Value], expected: &dyn Fn(&[Value]) -> String) -> Result<()> {
    let created = pods.iter().map(|pod| tenant.create(pod)).collect::<Result<Vec<_>>>()?;
    // A stopped pod of a group stays until it is replaced.
    let renamed = |pod: &Value| with(pod.clone(), json!({"metadata": {"name": format!("{}-again", name_of(pod))}}));
    let replacements: Vec<_> = pods.iter().map(|pod| annotated(renamed(pod), objects::RUN_SECONDS, "1")).collect();
    let reconcile = |tenant: &Tenant| match tenant
        .pods()?
        .iter()
        .all(|pod| pod["status"]["phase"] != "Running" && pod["metadata"]["deletionTimestamp"].is_string())
    {
        true => replacements.iter().try_for_each(|pod| tenant.create(pod).map(drop)),
        false => Ok(()),
    };
    conforms(
        tenant,
        &Gated { pods: pods.len(), workloads: vec![expected(&created)], can_finish: true, reconcile: &reconcile },
        &replacements,
    )
}

#[test]
fn plain_pod() -> Result<()> {
    plain_pods(&FIXTURE.tenant("pod", 0)?, &[pod("sample")], &|_| "main=1".into())
}

#[test]
fn pod_group() -> Result<()> {
    let leader = with(pod("leader"), json!({"spec": {"tolerations": [{"key": "own", "operator": "Exists"}]}}));
    let pods = [leader, pod("a"), pod("b")].map(|pod| in_group(pod, "sample", 3));
    plain_pods(&FIXTURE.tenant("group", 0)?, &pods, &|created| {
        let role = |index: usize| text(&created[index], "/metadata/annotations/kueue.x-k8s.io~1role-hash");
        let mut sets = [format!("{}=1", role(0)), format!("{}=2", role(1))];
        sets.sort();
        sets.join(" ")
    })
}

fn serving(namespace: &'static str, object: Value, pods: usize, workloads: &[&str]) -> Result<()> {
    let tenant = FIXTURE.tenant(namespace, 0)?;
    let object = tenant.create(&queued(object))?;
    let reconcile = |tenant: &Tenant| {
        if object["kind"] == "LeaderWorkerSet" { reconcile_leader_worker_set(tenant, &object) } else { Ok(()) }
    };
    let workloads = workloads.iter().map(|sets| (*sets).into()).collect();
    conforms(
        &tenant,
        &Gated { pods, workloads, can_finish: false, reconcile: &reconcile },
        std::slice::from_ref(&object),
    )
}

#[test]
fn deployment() -> Result<()> {
    serving("deployment", replicated("Deployment", "sample", 2, template("Always")), 2, &["main=1"; 2])
}

#[test]
fn stateful_set() -> Result<()> {
    let parallel = json!({"spec": {"podManagementPolicy": "Parallel"}});
    serving("statefulset", with(replicated("StatefulSet", "sample", 3, template("Always")), parallel), 3, &["main=3"])
}

#[test]
fn leaderworkerset() -> Result<()> {
    serving("leaderworkerset", leader_worker_set(), 6, &["leader=1 worker=2"; 2])
}

//! One cluster for the tests of Jobs and webhooks, in which each test has a namespace and a quota of its own.
//!
//! It runs the real Job controller and garbage collector, but no nodes: tests end pods by writing their status.

use std::sync::LazyLock;

use crate::harness::{self, *};

pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

const CONFIG: &str = "
integrations:
  frameworks: [batch/job]
  externalFrameworks: [CronJob.v1.batch]
  labelKeysToCopy: [project]
";

pub static SHARED: LazyLock<(Cluster, Berth)> = LazyLock::new(|| {
    let cluster = harness::control_plane().unwrap();
    let berth = cluster.start_berth(CONFIG).unwrap();
    cluster.start_controller_manager().unwrap();
    (cluster, berth)
});

/// A namespace with the LocalQueue `main`, and a ClusterQueue and a flavor, all three under one name.
pub struct TestNamespace<'a> {
    pub cluster: &'a Cluster,
    pub name: &'static str,
}

pub fn shared_namespace(name: &'static str, cpus: u32) -> Result<TestNamespace<'static>> {
    TestNamespace::new(&SHARED.0, name, cpus)
}

pub fn quota(flavor: &str, cpus: u32) -> Value {
    let resources = json!([{"name": "cpu", "nominalQuota": cpus}, {"name": "memory", "nominalQuota": "1Ti"}]);
    json!([{"coveredResources": ["cpu", "memory"], "flavors": [{"name": flavor, "resources": resources}]}])
}

/// A Job in the queue `main` whose pods take one CPU each.
pub fn job(name: &str, change: Value) -> Value {
    let mut job = objects::job(name, "main", objects::guaranteed(1));
    json_patch::merge(&mut job, &change);
    job
}

/// The reason of a condition that is true.
pub fn true_reason<'a>(object: &'a Value, kind: &str) -> Option<&'a str> {
    objects::condition(object, kind).filter(|condition| condition["status"] == "True")?["reason"].as_str()
}

pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let error = format!("{:#}", result.expect_err(expected));
    assert!(error.contains(expected), "expected {expected:?} in {error:?}");
}

impl<'a> TestNamespace<'a> {
    pub fn new(cluster: &'a Cluster, name: &'static str, cpus: u32) -> Result<Self> {
        let namespace = Self { cluster, name };
        let flavor = json!({"nodeLabels": {"pool": name}, "tolerations": [{"key": "pool", "operator": "Exists"}]});
        let queue = json!({"namespaceSelector": {}, "resourceGroups": quota(name, cpus)});
        cluster.create("/api/v1/namespaces", &objects::namespace(name))?;
        cluster.create(&format!("{KUEUE}/resourceflavors"), &kueue_object("ResourceFlavor", name, flavor))?;
        cluster.create(&format!("{KUEUE}/clusterqueues"), &kueue_object("ClusterQueue", name, queue))?;
        namespace.add_queue("main")?;
        Ok(namespace)
    }

    pub fn add_queue(&self, name: &str) -> Result<Value> {
        self.cluster
            .create(&self.path("localqueues"), &kueue_object("LocalQueue", name, json!({"clusterQueue": self.name})))
    }

    pub fn edit_queue(&self, spec: Value) -> Result<Value> {
        self.cluster.patch(&format!("{KUEUE}/clusterqueues/{}", self.name), &json!({"spec": spec}))
    }

    pub fn set_quota(&self, cpus: u32) -> Result<Value> {
        self.edit_queue(json!({"resourceGroups": quota(self.name, cpus)}))
    }

    pub fn path(&self, rest: &str) -> String {
        format!("{KUEUE}/namespaces/{}/{rest}", self.name)
    }

    pub fn job_path(&self, job: &str) -> String {
        format!("{}/{job}", objects::jobs(self.name))
    }

    pub fn workload_path(&self, workload: &Value) -> String {
        self.path(&format!("workloads/{}", text(workload, "/metadata/name")))
    }

    pub fn submit(&self, job: &Value) -> Result<Value> {
        self.cluster.create(&objects::jobs(self.name), job)
    }

    pub fn edit(&self, job: &str, patch: Value) -> Result<Value> {
        self.cluster.patch(&self.job_path(job), &patch)
    }

    pub fn workloads(&self) -> Result<Vec<Value>> {
        self.cluster.list(&self.path("workloads"))
    }

    /// Waits for the Job to be as described.
    pub fn job(&self, name: &str, what: &str, ready: impl Fn(&Value) -> bool) -> Result<Value> {
        self.cluster
            .wait_for(&format!("{name} {what}"), || Ok(Some(self.cluster.get(&self.job_path(name))?).filter(&ready)))
    }

    pub fn started(&self, job: &str) -> Result<Value> {
        self.job(job, "to start", |job| job["spec"]["suspend"] == false)
    }

    pub fn running(&self, job: &str, pods: u32) -> Result<Value> {
        self.job(job, "to run", |job| job["spec"]["suspend"] == false && job["status"]["active"] == pods)
    }

    /// Waits for the Job's Workload to be as described.
    pub fn workload(&self, job: &str, what: &str, ready: impl Fn(&Value) -> bool) -> Result<Value> {
        let owned = |workload: &Value| text(workload, "/metadata/ownerReferences/0/name") == job && ready(workload);
        self.cluster
            .wait_for(&format!("the Workload of {job} {what}"), || Ok(self.workloads()?.into_iter().find(owned)))
    }

    pub fn waiting(&self, job: &str) -> Result<Value> {
        let unreserved =
            |workload: &Value| objects::condition(workload, "QuotaReserved").is_some_and(|c| c["status"] == "False");
        self.workload(job, "to wait", unreserved)
    }

    pub fn set_active(&self, job: &str, active: bool) -> Result<Value> {
        let workload = self.workload(job, "to exist", |_| true)?;
        self.cluster.patch(&self.workload_path(&workload), &json!({"spec": {"active": active}}))
    }

    /// Gives this many of the Job's live pods a new status, one after the other.
    pub fn set_pods(&self, job: &str, count: usize, status: Value) -> Result<()> {
        let path = format!("{}?labelSelector=job-name%3D{job}", objects::pods(self.name));
        for _ in 0..count {
            let live =
                |pod: &Value| pod["status"]["phase"] == "Pending" && pod["metadata"]["deletionTimestamp"].is_null();
            let pod = self.cluster.wait_for("a pod", || Ok(self.cluster.list(&path)?.into_iter().find(live)))?;
            self.cluster.patch(&format!("{}/status", objects::pod_path(&pod)), &json!({"status": status}))?;
        }
        Ok(())
    }

    /// Waits for an event about the object, and returns its message.
    pub fn event(&self, object: &str, reason: &str) -> Result<String> {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name%3D{object},reason%3D{reason}",
            self.name
        );
        self.cluster
            .wait_for(reason, || Ok(self.cluster.list(&path)?.first().map(|event| text(event, "/message").to_owned())))
    }
}

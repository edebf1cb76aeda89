//! A cluster in which every pod needs quota, and tenants with ordinary rights in one namespace each.

use std::ops::Deref;
use std::sync::{Arc, LazyLock, RwLock, RwLockReadGuard};

use crate::harness::*;
use crate::placement::fixture::Stack;

const CONFIG: &str = "
manageJobsWithoutQueueName: true
integrations: {frameworks: [batch/job, pod, deployment]}
berth: {exemptNamespaces: [network]}
metrics: {enableClusterQueueResources: true}
";
pub const CHARGED_TO: &str = "berth.dev/charged-to";

/// The node is large, so that only quota keeps a pod off it.
static SHARED: LazyLock<(Arc<Stack>, Node)> = LazyLock::new(|| {
    let stack = Stack::start(CONFIG).unwrap();
    let machine = Machine::builder().sockets(2).cores_per_numa(32).threads_per_core(2).build();
    let node = stack.cluster.start_node(NodeSpec::new("large", machine)).unwrap();
    (stack, node)
});
/// A restart of berth waits for the other tests.
static BERTH_RUNS: RwLock<()> = RwLock::new(());

/// Dereferences to the API as the tenant may use it.
pub struct Tenant {
    pub name: &'static str,
    pub admin: &'static Cluster,
    pub berth: &'static Berth,
    pub node: &'static Node,
    api: Api,
    berth_runs: Option<RwLockReadGuard<'static, ()>>,
}

impl Deref for Tenant {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

pub fn burstable(cpus: &str) -> Value {
    json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": cpus}}}]})
}

pub fn owned_by(job: &Value) -> Value {
    let uid = &job["metadata"]["uid"];
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name_of(job), "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

pub fn refusal(outcome: Result<Value>) -> String {
    format!("{:#}", outcome.expect_err("it was allowed"))
}

impl Tenant {
    /// A namespace whose LocalQueue `main` has that many CPUs.
    pub fn new(name: &'static str, cpus: u32) -> Result<Self> {
        let (stack, node) = &*SHARED;
        let (admin, berth_runs) = (&stack.cluster, BERTH_RUNS.read().ok());
        admin.create("/api/v1/namespaces", &objects::namespace(name))?;
        crate::placement::fixture::create_queue(admin, name, cpus, json!({}))?;
        let rule = |group, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["*"]});
        let rules = [rule("", &["pods", "pods/resize"]), rule("batch", &["jobs"]), rule("apps", &["deployments"])];
        let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{name}");
        admin.create(&format!("{rbac}/roles"), &json!({"metadata": {"name": name}, "rules": rules}))?;
        let (role, user) = (json!({"kind": "Role", "name": name}), json!({"kind": "User", "name": name}));
        let binding = json!({"metadata": {"name": name}, "roleRef": role, "subjects": [user]});
        admin.create(&format!("{rbac}/rolebindings"), &binding)?;
        let api = Api::from_kubeconfig(&admin.kubeconfig_for_user(name, &[])?)?;
        admin.wait_until("the tenant's rights", || Ok(api.list(&objects::pods(name)).is_ok()))?;
        Ok(Self { name, admin, berth: &stack.berth, node, api, berth_runs })
    }

    /// Calls `meanwhile` while berth is down.
    pub fn restart_berth(&mut self, meanwhile: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.berth_runs = None;
        let alone = BERTH_RUNS.write();
        self.berth.stop()?;
        let outcome = meanwhile(self);
        let started = self.berth.start();
        drop(alone);
        self.berth_runs = BERTH_RUNS.read().ok();
        started.and(outcome)
    }

    pub fn job_path(&self, job: &Value) -> String {
        format!("{}/{}", objects::jobs(self.name), name_of(job))
    }

    /// A queued Job of one pod, with `fields` laid over it.
    pub fn submit(&self, name: &str, pod_spec: Value, fields: Value) -> Result<Value> {
        self.create(&objects::jobs(self.name), &with(objects::job(name, "main", pod_spec), fields))
    }

    /// As `kubectl delete --cascade=orphan`, which waits until the Job is gone.
    pub fn orphan(&self, job: &str) -> Result<()> {
        let path = format!("{}/{job}", objects::jobs(self.name));
        self.request("DELETE", &path, "application/json", json!({"propagationPolicy": "Orphan"}).to_string().into())?;
        self.admin.wait_until("the Job to go", || Ok(self.find(&path)?.is_none()))
    }

    /// Waits for a pod whose name starts with `prefix` and that passes the test.
    pub fn await_pod(&self, prefix: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        self.admin.wait_for(&format!("a pod {prefix}* to be {what}"), || {
            let pods = self.list(&objects::pods(self.name))?;
            Ok(pods.into_iter().find(|pod| name_of(pod).starts_with(prefix) && test(pod)))
        })
    }

    pub fn running(&self, prefix: &str) -> Result<Value> {
        self.await_pod(prefix, "running", |pod| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        })
    }

    pub fn bound(&self, prefix: &str) -> Result<Value> {
        self.await_pod(prefix, "bound", |pod| {
            pod["spec"]["nodeName"].is_string() && pod["metadata"]["deletionTimestamp"].is_null()
        })
    }

    /// Waits for berth to say these words of a pod that has no node.
    pub fn await_refusal(&self, prefix: &str, words: &str) -> Result<()> {
        let pod = self.await_pod(prefix, "created", |pod| pod["spec"]["nodeName"].is_null())?;
        let about = format!("involvedObject.name={},source=berth", name_of(&pod));
        self.admin.wait_until(&format!("berth to say {words:?} of {}", name_of(&pod)), || {
            anyhow::ensure!(self.get(&objects::pod_path(&pod))?["spec"]["nodeName"].is_null(), "{prefix} was bound");
            let events = self.admin.list(&format!("/api/v1/namespaces/{}/events?fieldSelector={about}", self.name))?;
            Ok(events.iter().any(|event| objects::text(&event["message"]).contains(words)))
        })
    }

    /// Waits for the ClusterQueue's status to show these CPUs in use, and these numbers of admitted and pending Workloads.
    pub fn await_status(&self, cpus: &str, admitted: u32, pending: u32) -> Result<()> {
        let read = || -> Result<Value> {
            let status = &self.admin.get(&format!("{KUEUE}/clusterqueues/{}", self.name))?["status"];
            let used = &status["flavorsUsage"][0]["resources"][0]["total"];
            let count = |field: &str| status[field].as_u64().unwrap_or(0);
            Ok(json!([used, count("admittedWorkloads"), count("pendingWorkloads")]))
        };
        let wanted = json!([cpus, admitted, pending]);
        let waited = self.admin.wait_until(&format!("the status {wanted}"), || Ok(read()? == wanted));
        waited.with_context(|| format!("it is {:?}", read()))
    }

    pub fn resize(&self, pod: &Value, cpus: &str) -> Result<Value> {
        let change = json!([{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": cpus}]);
        self.patch(&format!("{}/resize", objects::pod_path(pod)), &change)
    }

    /// What a berth command prints for the administrator.
    pub fn ask_berth(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.admin.workspace().local_command(BERTH);
        let output =
            command.args(arguments).args(["-n", self.name]).env("KUBECONFIG", self.admin.kubeconfig()).output()?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

//! A cluster whose kubelets really run berth's pods, and the tools to install them with.

// The benchmarks include this file too, and each uses only part of it.
#![allow(dead_code)]

use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;

use crate::harness::{self, *};
use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
pub use berth::api::json::{items, text};
use berth::pki::cert_dir::{CertFiles, files_in};
use berth::sandbox::{Bundle, Process};

pub const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
pub const IMAGE: &str = "example.com/team/berth:test";

const HELM: Bundle = Bundle {
    title: "Helm",
    cache_entry: "helm-4",
    packages: &["kubernetes-helm>=4,<5"],
    programs: &["helm"],
    unpacked_mib: 80,
};

pub struct InstallFixture {
    pub nodes: Vec<Node>,
    pub cluster: Cluster,
    /// The namespace that berth is installed in.
    pub namespace: String,
}

impl Deref for InstallFixture {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub fn helm() -> Result<Command> {
    Ok(Command::new(HELM.find_or_install("helm", BERTH.as_ref())?))
}

/// Runs a command, and returns its standard output. A failure quotes all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let (printed, errors) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{:?} failed:\n{printed}{errors}", command.get_args());
    Ok(printed)
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = format!("{:#}", result.expect_err(words));
    assert!(error.contains(words), "expected {words:?} in {error}");
}

pub fn is_true(object: &Value, condition: &str) -> bool {
    objects::condition(object, condition).is_some_and(|it| it["status"] == "True")
}

impl InstallFixture {
    /// The nodes are `n0`, `n1` and so on.
    pub fn start(nodes: usize) -> Result<Self> {
        Self::start_with(nodes, json!({}))
    }

    /// `settings` holds fields of each kubelet's configuration.
    pub fn start_with(nodes: usize, settings: Value) -> Result<Self> {
        let logs = harness::new_log_directory();
        eprintln!("the cluster's logs are in {}", logs.display());
        let cluster =
            Cluster::start(&ClusterOptions { logs: Some(logs), hosting: true, ..ClusterOptions::new(BERTH) })?;
        cluster.start_controller_manager()?;
        cluster.start_scheduler("")?;
        let quiet = with(json!({"nodeStatusUpdateFrequency": "10s", "eventRecordQPS": 2}), settings);
        let nodes = cluster
            .start_nodes((0..nodes).map(|index| NodeSpec::small(&format!("n{index}")).settings(quiet.clone())))?;
        Ok(Self { nodes, cluster, namespace: "berth-system".into() })
    }

    pub fn berth(&self, arguments: &[&str]) -> Result<String> {
        output(self.workspace().local_command(BERTH).args(arguments).env("KUBECONFIG", self.kubeconfig()))
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.workspace().local_command(helm()?.get_program());
        output(command.args(arguments).env("KUBECONFIG", self.kubeconfig()).env("HOME", self.workspace().directory()))
    }

    /// Returns the path of a new file in the workspace.
    pub fn file(&self, contents: &str) -> Result<String> {
        let path = self.workspace().directory().join(format!("file-{}", fastrand::u64(..)));
        std::fs::write(&path, contents)?;
        Ok(path.display().to_string())
    }

    /// A values file. One scheduler is enough here.
    pub fn values(&self, values: Value) -> Result<String> {
        self.file(&with(json!({"image": IMAGE, "scheduler": {"replicas": 1}}), values).to_string())
    }

    pub fn install_chart(&self, release: &str, values: Value, flags: &[&str]) -> Result<()> {
        let values = self.values(values)?;
        let arguments = [
            "upgrade",
            "--install",
            release,
            CHART,
            "--namespace",
            &self.namespace,
            "--create-namespace",
            "--values",
            &values,
        ];
        self.helm(&[&arguments, flags].concat())?;
        self.await_health()
    }

    /// Waits until `berth doctor` finds no error, and every node has a report.
    pub fn await_health(&self) -> Result<()> {
        self.wait_until("berth's replicas", || Ok(self.ready("server")?.len() == 2))?;
        let mut last = String::new();
        let healthy = self.wait_until("berth doctor to pass", || {
            let outcome = self.berth(&["doctor"]);
            last = format!("{outcome:?}");
            Ok(outcome.is_ok_and(|report| report.contains("ok      agents")))
        });
        healthy.context(last)
    }

    /// berth's pods of one component, without the terminating ones.
    pub fn pods_of(&self, component: &str) -> Result<Vec<Value>> {
        let path =
            format!("{}?labelSelector=app.kubernetes.io/component%3D{component}", objects::pods(&self.namespace));
        Ok(self.list(&path)?.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect())
    }

    pub fn ready(&self, component: &str) -> Result<Vec<Value>> {
        let runs = |pod: &Value| is_true(pod, "Ready") && self.process(name_of(pod)).is_ok_and(|it| it.pid().is_ok());
        Ok(self.pods_of(component)?.into_iter().filter(runs).collect())
    }

    pub fn process(&self, pod: &str) -> Result<Arc<Process>> {
        self.hosting().context("this cluster runs no pods")?.process(pod)
    }

    pub fn lease_holder(&self) -> Result<String> {
        let lease = self.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/berth", self.namespace))?;
        Ok(text(&lease["spec"]["holderIdentity"]).to_owned())
    }

    /// The name of the leader's pod.
    pub fn leader(&self) -> Result<String> {
        self.wait_for("a leader", || Ok(self.lease_holder()?.split_once('_').map(|(pod, _)| pod.to_owned())))
    }

    /// A token of one of berth's ServiceAccounts, and bound to the pod if there is one.
    pub fn token(&self, account: &str, pod: Option<&str>) -> Result<String> {
        let mut arguments = vec!["-n", &self.namespace, "create", "token", account];
        arguments.extend(pod.into_iter().flat_map(|pod| ["--bound-object-kind=Pod", "--bound-object-name", pod]));
        Ok(self.kubectl(&arguments)?.trim().to_owned())
    }

    pub fn acting_as(&self, account: &str, pod: Option<&str>) -> Result<Api> {
        Api::from_kubeconfig(&self.kubeconfig_for_token(account, &self.token(account, pod)?)?)
    }

    pub fn secret_path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/secrets/{name}", self.namespace)
    }

    pub fn secret(&self, name: &str) -> Result<CertFiles> {
        Ok(files_in(&self.find(&self.secret_path(name))?.unwrap_or_default()))
    }

    /// The `caBundle` of the binding webhook, as PEM.
    pub fn bundle(&self) -> Result<String> {
        let configuration = self.get(&format!("{ADMISSION}/validatingwebhookconfigurations/berth-placement"))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(text(&configuration["webhooks"][0]["clientConfig"]["caBundle"]))?)?)
    }

    /// A new connection to one replica. `user` holds the fields of a kubeconfig's user.
    pub fn connect(&self, pod: &Value, ca_bundle: &str, user: Value) -> Result<Api> {
        let cluster = json!({
            "server": format!("https://{}:9443", text(&pod["status"]["podIP"])),
            "tls-server-name": format!("berth.{}.svc", self.namespace),
            "certificate-authority-data": BASE64_STANDARD.encode(ca_bundle),
        });
        let kubeconfig = json!({
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        });
        Api::from_kubeconfig(self.file(&kubeconfig.to_string())?.as_ref())
    }

    /// Waits until both replicas serve a certificate of the Secret's CA, once that is no longer `old`.
    pub fn await_new_ca(&self, old: &str) -> Result<()> {
        self.wait_until("every replica to serve from a new authority", || {
            let Some(new) = self.secret("berth-tls")?.remove("ca.crt").filter(|new| new != old) else {
                return Ok(false);
            };
            let serves = |pod| self.connect(pod, &new, json!({})).is_ok_and(|api| api.text("/healthz").is_ok());
            Ok(self.pods_of("server")?.iter().all(serves))
        })
    }

    /// A namespace with the LocalQueue `main`, and a ClusterQueue and a flavor of the same name.
    pub fn add_tenant(&self, name: &str, cpus: u32) -> Result<()> {
        self.apply(&tenant_manifests(name, cpus))?;
        self.wait_until("its ServiceAccount", || {
            Ok(self.find(&format!("/api/v1/namespaces/{name}/serviceaccounts/default"))?.is_some())
        })
    }

    pub fn submit(&self, tenant: &str, name: &str, spec: Value) -> Result<Value> {
        self.create(&objects::jobs(tenant), &objects::job(name, "main", unmounted(spec)))
    }

    /// The tenant's pods in that phase. A failed pod is an error.
    pub fn pods_in(&self, tenant: &str, phase: &str) -> Result<Vec<Value>> {
        let pods = self.list(&objects::pods(tenant))?;
        ensure!(!pods.iter().any(objects::has_failed), "a pod failed: {pods:?}");
        Ok(pods.into_iter().filter(|pod| pod["status"]["phase"] == phase).collect())
    }

    pub fn await_running(&self, tenant: &str, count: usize) -> Result<Vec<Value>> {
        self.wait_for(&format!("{count} pods to run in {tenant}"), || {
            Ok(Some(self.pods_in(tenant, "Running")?).filter(|it| it.len() == count))
        })
    }

    pub fn finish(&self, pod: &Value) -> Result<()> {
        self.nodes
            .iter()
            .find(|node| pod["spec"]["nodeName"] == node.name())
            .context("it has no node")?
            .finish_pod(pod, 0)
    }

    /// The names of the Jobs that the visibility API lists, in order.
    pub fn pending_jobs(&self, tenant: &str) -> Result<Vec<String>> {
        let summary =
            self.get(&format!("/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/{tenant}/pendingworkloads"))?;
        Ok(items(&summary["items"])
            .iter()
            .map(|item| text(&item["metadata"]["ownerReferences"][0]["name"]).to_owned())
            .collect())
    }

    pub fn await_pending(&self, tenant: &str, jobs: &[&str]) -> Result<()> {
        let waited = self.wait_until(&format!("{jobs:?} to wait in {tenant}"), || {
            Ok(self.pending_jobs(tenant).is_ok_and(|pending| pending == jobs))
        });
        waited.with_context(|| format!("the line is {:?}", self.pending_jobs(tenant)))
    }
}

/// Spares the kubelet a mount for each pod.
pub fn unmounted(spec: Value) -> Value {
    with(spec, json!({"automountServiceAccountToken": false}))
}

pub fn tenant_manifests(name: &str, cpus: u32) -> String {
    format!(
        "
apiVersion: v1
kind: Namespace
metadata: {{name: {name}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {{name: {name}, labels: {{app.kubernetes.io/instance: queues}}}}
spec: {{nodeLabels: {{kubernetes.io/os: linux}}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {{name: {name}}}
spec:
  namespaceSelector: {{}}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors: [{{name: {name}, resources: [{{name: cpu, nominalQuota: {cpus}}}, {{name: memory, nominalQuota: 1Ti}}]}}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {{name: main, namespace: {name}}}
spec: {{clusterQueue: {name}}}
"
    )
}

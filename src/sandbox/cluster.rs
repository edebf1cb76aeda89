//! The control plane: etcd and kube-apiserver, and on request the controller manager and the scheduler.

use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use super::api::{Api, kubeconfig};
use super::hosting::Hosting;
use super::pki::{PROXY_NAME, Pki};
use super::port::Port;
use super::process::{Process, output_of};
use super::programs::Programs;
use super::workspace::Workspace;

/// Sockets in the workspace, where other users cannot reach them. etcd insists on the form of an address.
const ETCD_CLIENTS: &str = "unix://etcd:1";
const ETCD_PEERS: &str = "unix://etcd:2";
/// Those that jobs need. Without the node lifecycle controller, a paused kubelet keeps its pods.
const CONTROLLERS: &str = "job,cronjob,ttl-after-finished,deployment,replicaset,statefulset,daemonset,\
    garbagecollector,podgc,namespace,serviceaccount,resourcequota,disruption,clusterrole-aggregation,\
    root-ca-cert-publisher";

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// The berth binary, which also launches the sandbox's helpers.
    pub berth: PathBuf,
    /// Where to keep the logs. Without it they go away with the cluster.
    pub logs: Option<PathBuf>,
    pub api_server_flags: Vec<String>,
}

impl ClusterOptions {
    pub fn new(berth: impl Into<PathBuf>) -> Self {
        Self { berth: berth.into(), logs: None, api_server_flags: Vec::new() }
    }
}

/// A handle to a running cluster, which ends with its last handle. It dereferences to the administrator's [`Api`].
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    api: Api,
    programs: Programs,
    pki: Pki,
    port: Port,
    token: String,
    kubeconfig: PathBuf,
    components: Mutex<Vec<Component>>,
    api_server_flags: Vec<String>,
    hosting: Option<Arc<Hosting>>,
    workspace: Arc<Workspace>,
}

struct Component {
    name: &'static str,
    process: Arc<Process>,
    _port: Option<Port>,
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.0.api
    }
}

impl Cluster {
    /// Starts etcd and the API server, installing them first if need be.
    pub fn start(options: &ClusterOptions) -> Result<Self> {
        Self::with_options(options, false)
    }

    /// Starts a cluster whose kubelets really run the images `berth` and `kube-scheduler`, and whose Services lead
    /// to them. Pods need the controller manager there, for their ServiceAccounts.
    pub fn start_hosting(options: &ClusterOptions) -> Result<Self> {
        Self::with_options(options, true)
    }

    pub fn start_in(workspace: Arc<Workspace>, programs: Programs, api_server_flags: &[String]) -> Result<Self> {
        Self::launch(workspace, programs, api_server_flags.to_vec(), false)
    }

    fn with_options(options: &ClusterOptions, hosts: bool) -> Result<Self> {
        let programs = Programs::find_or_install(&options.berth)?;
        let workspace = Workspace::create(&options.berth, &std::env::temp_dir(), options.logs.as_deref())?;
        Self::launch(workspace, programs, options.api_server_flags.clone(), hosts)
    }

    fn launch(
        workspace: Arc<Workspace>,
        programs: Programs,
        api_server_flags: Vec<String>,
        hosts: bool,
    ) -> Result<Self> {
        let (pki, port, token) = (Pki::create(workspace.folder())?, Port::claim()?, random_token()?);
        let api = Api::new(&port.url(), &pki.ca_pem, json!({"token": token}))?;
        let (kubeconfig, components) = (workspace.folder().join("admin.kubeconfig"), Mutex::default());
        let hosting = hosts.then(|| Hosting::new(workspace.clone(), port.address).map(Arc::new)).transpose()?;
        let cluster = Self(Arc::new(Shared {
            api,
            programs,
            pki,
            port,
            token,
            kubeconfig,
            components,
            api_server_flags,
            hosting,
            workspace,
        }));
        cluster.kubeconfig_for_token("admin", &cluster.0.token)?;
        cluster.start_etcd()?;
        cluster.start_api_server()?;
        if let Some(hosting) = cluster.hosting() {
            hosting.provide("berth", cluster.workspace().berth());
            hosting.provide("kube-scheduler", &cluster.programs().scheduler);
            hosting.route_services(cluster.0.api.clone());
        }
        Ok(cluster)
    }

    /// Start it after installing CRDs: its garbage collector looks for new kinds only every 30 s.
    pub fn start_controller_manager(&self) -> Result<()> {
        let mut command = self.workspace().local_command(&self.programs().controller_manager);
        command.arg("--kubeconfig").arg(self.kubeconfig()).arg(format!("--controllers={CONTROLLERS}"));
        command.arg("--root-ca-file").arg(&self.pki().ca);
        command.args(["--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]);
        self.start_with_port("kube-controller-manager", command, "/healthz")
    }

    /// Starts the scheduler, in place of one that runs. `config` is a KubeSchedulerConfiguration, or empty for the
    /// stock one; its connection is filled in.
    pub fn start_scheduler(&self, config: &str) -> Result<()> {
        let mut complete =
            json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"});
        merge_yaml(&mut complete, config).context("the scheduler's configuration")?;
        complete["leaderElection"] = json!({"leaderElect": false});
        complete["clientConnection"] = json!({"kubeconfig": self.kubeconfig(), "qps": 500, "burst": 1000});
        let file = self.workspace().folder().join("scheduler.json");
        fs::write(&file, complete.to_string())?;
        let mut command = self.workspace().local_command(&self.programs().scheduler);
        command.arg("--config").arg(file);
        self.start_with_port("kube-scheduler", command, "/readyz")
    }

    /// The process of `etcd`, `kube-apiserver`, `kube-controller-manager` or `kube-scheduler`.
    pub fn component(&self, name: &str) -> Result<Arc<Process>> {
        let components = self.0.components.lock();
        let found = components.iter().find(|component| component.name == name);
        found.map(|component| component.process.clone()).with_context(|| format!("{name} was not started"))
    }

    pub fn hosting(&self) -> Option<&Arc<Hosting>> {
        self.0.hosting.as_ref()
    }

    pub fn workspace(&self) -> &Workspace {
        &self.0.workspace
    }

    pub fn programs(&self) -> &Programs {
        &self.0.programs
    }

    pub fn address(&self) -> SocketAddr {
        self.0.port.address
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.0.kubeconfig
    }

    /// Writes a kubeconfig for any token, such as one from `kubectl create token`.
    pub fn kubeconfig_for_token(&self, name: &str, token: &str) -> Result<PathBuf> {
        self.write_kubeconfig(name, json!({"token": token}))
    }

    /// Writes a kubeconfig that acts as a user who has only the rights that RBAC gives.
    pub fn kubeconfig_for_user(&self, user: &str, groups: &[&str]) -> Result<PathBuf> {
        self.write_kubeconfig(user, json!({"token": self.0.token, "as": user, "as-groups": groups}))
    }

    /// Runs kubectl as the administrator, and returns its standard output.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        output_of(self.kubectl_command().args(arguments), "")
    }

    /// kubectl, for a caller who needs its warnings or exit status.
    pub fn kubectl_command(&self) -> Command {
        let mut command = self.workspace().local_command(&self.programs().kubectl);
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.workspace().folder().join("kubectl"));
        command.current_dir(".");
        command
    }

    /// Applies manifests on the server side.
    pub fn apply(&self, manifests: &str) -> Result<String> {
        output_of(self.kubectl_command().args(["apply", "--server-side", "-f", "-"]), manifests)
    }

    /// See [`Workspace::wait_for`].
    pub fn wait_for<T>(&self, what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.workspace().wait_for(what, probe)
    }

    pub fn wait_until(&self, what: &str, probe: impl FnMut() -> Result<bool>) -> Result<()> {
        self.workspace().wait_until(what, probe)
    }

    pub(super) fn pki(&self) -> &Pki {
        &self.0.pki
    }

    fn write_kubeconfig(&self, name: &str, user: Value) -> Result<PathBuf> {
        let path = self.workspace().folder().join(format!("{}.kubeconfig", name.replace('/', "_")));
        fs::write(&path, kubeconfig(&self.0.port.url(), &self.pki().ca_pem, user).to_string())?;
        Ok(path)
    }

    fn start_etcd(&self) -> Result<()> {
        let mut command = self.workspace().local_command(&self.programs().etcd);
        command.args(["--listen-client-urls", ETCD_CLIENTS, "--advertise-client-urls", ETCD_CLIENTS]);
        command.args(["--listen-peer-urls", ETCD_PEERS, "--initial-advertise-peer-urls", ETCD_PEERS]);
        command.arg(format!("--initial-cluster=default={ETCD_PEERS}"));
        command.args(["--data-dir=etcd", "--unsafe-no-fsync", "--enable-grpc-gateway=false"]);
        self.start_component("etcd", command, None)?;
        // An API server that finds no socket waits a second before it tries again.
        let socket = self.workspace().folder().join(ETCD_CLIENTS.trim_start_matches("unix://"));
        self.wait_until("etcd", || Ok(socket.exists()))
    }

    /// In place of one that runs, which is killed.
    pub fn start_api_server(&self) -> Result<()> {
        let tokens = self.workspace().folder().join("tokens.csv");
        fs::write(&tokens, format!("{},admin,admin,system:masters\n", self.0.token))?;
        let mut command = self.workspace().local_command(&self.programs().api_server);
        self.serve_on(&mut command, &self.0.port);
        command.args(["--etcd-servers", ETCD_CLIENTS, "--token-auth-file"]).arg(tokens);
        command.arg("--service-account-key-file").arg(&self.pki().certificate);
        command.arg("--service-account-signing-key-file").arg(&self.pki().key);
        command.args([
            "--authorization-mode=Node,RBAC",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--allow-privileged",
            // No node has such an address, so `kubectl logs` fails at once and dials nothing.
            "--kubelet-preferred-address-types=ExternalDNS",
            // It relies on a controller that is not running.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        if let Some(hosting) = self.hosting() {
            command.arg(format!("--service-cluster-ip-range={}", hosting.service_range()));
            command
                .arg("--proxy-client-cert-file")
                .arg(&self.pki().proxy)
                .arg("--proxy-client-key-file")
                .arg(&self.pki().proxy);
            command
                .arg("--requestheader-client-ca-file")
                .arg(&self.pki().ca)
                .args(["--requestheader-allowed-names", PROXY_NAME]);
            command.args([
                "--requestheader-username-headers=X-Remote-User",
                "--requestheader-group-headers=X-Remote-Group",
            ]);
        } else {
            command.args(["--service-cluster-ip-range=10.96.0.0/16", "--disable-admission-plugins=ServiceAccount"]);
        }
        // Collecting garbage less often saves much of the CPU time of its start.
        command.args(&self.0.api_server_flags).env("GOGC", "300");
        self.start_component("kube-apiserver", command, None)?;
        self.wait_until("the API server", || {
            Ok(self.text("/readyz").is_ok() && self.find("/api/v1/namespaces/default")?.is_some())
        })
    }

    fn start_with_port(&self, name: &'static str, mut command: Command, health: &str) -> Result<()> {
        let port = Port::claim()?;
        self.serve_on(&mut command, &port);
        let api = Api::new(&port.url(), &self.pki().ca_pem, json!({}))?;
        self.start_component(name, command, Some(port))?;
        self.wait_until(name, || Ok(api.text(health).is_ok()))
    }

    fn serve_on(&self, command: &mut Command, port: &Port) {
        command.arg(format!("--bind-address={}", port.address.ip()));
        command.arg(format!("--secure-port={}", port.address.port()));
        command.arg("--tls-cert-file").arg(&self.pki().certificate).arg("--tls-private-key-file").arg(&self.pki().key);
    }

    fn start_component(&self, name: &'static str, command: Command, port: Option<Port>) -> Result<()> {
        let mut components = self.0.components.lock();
        components.extract_if(.., |component| component.name == name).for_each(|old| old.process.kill());
        let process = self.workspace().process(name);
        process.spawn(command)?;
        components.push(Component { name, process, _port: port });
        Ok(())
    }
}

fn random_token() -> Result<String> {
    let bytes: [u8; 24] = generate(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?.expose();
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Lays the fields of a YAML text, which may be empty, over an object.
pub(super) fn merge_yaml(object: &mut Value, text: &str) -> Result<()> {
    if !text.trim().is_empty() {
        let fields: serde_json::Map<String, Value> = serde_saphyr::from_str(text)?;
        json_patch::merge(object, &fields.into());
    }
    Ok(())
}

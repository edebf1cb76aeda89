//! The control plane: etcd and kube-apiserver, and on request the controller manager and the scheduler.

mod components;

use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use self::components::Component;
use super::api::{Api, kubeconfig};
use super::hosting::Hosting;
use super::pki::Pki;
use super::port::Port;
use super::process::output_of;
use super::programs::Programs;
use super::workspace::Workspace;

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// The berth binary, which also launches the sandbox's helpers.
    pub berth: PathBuf,
    /// Where to keep the logs. Without it they go away with the cluster.
    pub logs: Option<PathBuf>,
    pub api_server_flags: Vec<String>,
    /// Lets the API server collect garbage as often as a real one does, which takes much more of its CPU time.
    pub default_gc: bool,
    /// Makes kubelets really run the images `berth` and `kube-scheduler`, and Services lead to them. Pods then need the
    /// controller manager, for their ServiceAccounts.
    pub hosting: bool,
}

impl ClusterOptions {
    pub fn new(berth: impl Into<PathBuf>) -> Self {
        Self { berth: berth.into(), logs: None, api_server_flags: Vec::new(), default_gc: false, hosting: false }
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
    default_gc: bool,
    hosting: Option<Arc<Hosting>>,
    workspace: Arc<Workspace>,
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
        let programs = Programs::find_or_install(&options.berth)?;
        let workspace = Workspace::create(&options.berth, &std::env::temp_dir(), options.logs.as_deref())?;
        Self::start_in(workspace, programs, options)
    }

    pub(super) fn start_in(workspace: Arc<Workspace>, programs: Programs, options: &ClusterOptions) -> Result<Self> {
        let pki = Pki::create(workspace.directory())?;
        let port = Port::reserve()?;
        let token = random_token()?;
        let hosting = options.hosting.then(|| Hosting::new(workspace.clone(), port.address)).transpose()?;
        let cluster = Self(Arc::new(Shared {
            api: Api::new(&port.url(), &pki.ca_pem, json!({"token": token}))?,
            programs,
            pki,
            port,
            token,
            kubeconfig: workspace.directory().join("admin.kubeconfig"),
            components: Mutex::default(),
            api_server_flags: options.api_server_flags.clone(),
            default_gc: options.default_gc,
            hosting: hosting.map(Arc::new),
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

    /// Writes a kubeconfig that acts as a user who has only the permissions that RBAC gives.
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
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.workspace().directory().join("kubectl"));
        command.current_dir(".");
        command
    }

    /// Applies manifests on the server side.
    pub fn apply(&self, manifests: &str) -> Result<String> {
        output_of(self.kubectl_command().args(["apply", "--server-side", "-f", "-"]), manifests)
    }

    /// See [`Workspace::wait_for`].
    pub fn wait_for<T>(&self, what: &str, poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.workspace().wait_for(what, poll)
    }

    pub fn wait_until(&self, what: &str, poll: impl FnMut() -> Result<bool>) -> Result<()> {
        self.workspace().wait_until(what, poll)
    }

    pub(super) fn pki(&self) -> &Pki {
        &self.0.pki
    }

    fn write_kubeconfig(&self, name: &str, user: Value) -> Result<PathBuf> {
        let path = self.workspace().directory().join(format!("{}.kubeconfig", name.replace('/', "_")));
        fs::write(&path, kubeconfig(&self.0.port.url(), &self.pki().ca_pem, user).to_string())?;
        Ok(path)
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

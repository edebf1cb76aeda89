//! berth's own programs, run against a sandbox as a user would run them outside a cluster.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::Api;
use super::cluster::{Cluster, merge_yaml};
use super::node::{Node, NodePaths};
use super::objects;
use super::port::Port;
use super::process::{Process, output_of};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// `berth serve`. It dereferences to its [`Process`], and is killed when dropped.
pub struct Berth {
    pub url: String,
    pub cert_dir: PathBuf,
    pub config_file: PathBuf,
    /// Talks to berth with the scheduler's client certificate.
    pub api: Api,
    kubeconfig: Mutex<PathBuf>,
    process: Arc<Process>,
    port: Port,
    cluster: Cluster,
}

/// `berth agent` for one node. It dereferences to its [`Process`], and is killed when dropped.
pub struct Agent {
    node: String,
    paths: NodePaths,
    flags: Vec<String>,
    kubeconfig: Mutex<PathBuf>,
    process: Arc<Process>,
    cluster: Cluster,
}

impl Cluster {
    /// Installs berth and starts it. `config` holds fields of its Configuration as YAML, and may be empty.
    pub fn start_berth(&self, config: &str) -> Result<Berth> {
        let berth = self.prepare_berth(config)?;
        berth.install(&berth.manifests()?)?;
        berth.start()?;
        Ok(berth)
    }

    /// Picks a port and makes certificates, but neither installs nor starts anything.
    pub fn prepare_berth(&self, config: &str) -> Result<Berth> {
        let port = Port::reserve()?;
        let directory = self.workspace().directory().join(format!("berth-{}", port.address.port()));
        let url = port.url();
        let cert_dir = directory.join("certs");
        fs::create_dir_all(&cert_dir)?;
        let mut manifests = self.workspace().berth_command();
        output_of(manifests.args(["manifests", "--url", &url, "--cert-dir"]).arg(&cert_dir), "")?;
        let user =
            json!({"client-certificate": cert_dir.join("client.crt"), "client-key": cert_dir.join("client.key")});
        let berth = Berth {
            api: Api::new(&url, &fs::read_to_string(cert_dir.join("ca.crt"))?, user)?,
            url,
            cert_dir,
            config_file: directory.join("config.json"),
            kubeconfig: Mutex::new(self.kubeconfig().to_owned()),
            process: self.workspace().process("berth"),
            port,
            cluster: self.clone(),
        };
        berth.set_config(config)?;
        Ok(berth)
    }
}

impl Berth {
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Takes effect at the next start.
    pub fn set_config(&self, config: &str) -> Result<()> {
        let mut complete = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"});
        merge_yaml(&mut complete, config).context("berth's configuration")?;
        Ok(fs::write(&self.config_file, format!("{complete:#}"))?)
    }

    /// Takes effect at the next start.
    pub fn set_kubeconfig(&self, kubeconfig: PathBuf) {
        *self.kubeconfig.lock() = kubeconfig;
    }

    /// Adds the gate's refusals, and the series whose names start with one of `prefixes`, to totals that outlast a restart.
    pub fn add_counters(&self, prefixes: &[&str], totals: &mut BTreeMap<String, f64>) -> Result<()> {
        for line in self.api.text("/metrics")?.lines() {
            if (prefixes.iter().any(|prefix| line.starts_with(prefix)) || line.contains("stage=\"gate\""))
                && let Some((series, value)) = line.rsplit_once(' ')
            {
                *totals.entry(series.replace('"', "")).or_default() += value.parse::<f64>()?;
            }
        }
        Ok(())
    }

    /// The output of `berth manifests`.
    pub fn manifests(&self) -> Result<String> {
        output_of(self.command("manifests").arg("--config").arg(&self.config_file), "")
    }

    /// The output of `berth scheduler-config`.
    pub fn scheduler_config(&self) -> Result<String> {
        output_of(&mut self.command("scheduler-config"), "")
    }

    /// Applies manifests, and waits until their CRDs are served.
    pub fn install(&self, manifests: &str) -> Result<()> {
        self.cluster.apply(manifests)?;
        let established = |crd: &Value| objects::condition(crd, "Established").is_some_and(|c| c["status"] == "True");
        self.cluster.wait_until("the CRDs", || Ok(self.cluster.list(CRDS)?.iter().all(established)))
    }

    /// Starts berth, on the same port each time, and waits until it is ready.
    pub fn start(&self) -> Result<()> {
        self.spawn()?;
        self.cluster.wait_until("berth to be ready", || Ok(self.api.text("/readyz").is_ok()))
    }

    /// Like [`Self::start`], without waiting.
    pub fn spawn(&self) -> Result<()> {
        let mut command = self.cluster.workspace().berth_command();
        command.args(["serve", "--listen", &self.port.address.to_string(), "--cert-dir"]).arg(&self.cert_dir);
        command.arg("--config").arg(&self.config_file).arg("--kubeconfig").arg(&*self.kubeconfig.lock());
        self.process.spawn(command)
    }

    /// SIGKILL, then [`Self::start`].
    pub fn restart(&self) -> Result<()> {
        self.kill();
        self.start()
    }

    fn command(&self, subcommand: &str) -> Command {
        let mut command = self.cluster.workspace().berth_command();
        command.args([subcommand, "--url", &self.url, "--cert-dir"]).arg(&self.cert_dir);
        command
    }
}

impl Node {
    /// Starts the node's agent, and waits for its report. The NodeReport CRD must be installed.
    pub fn start_agent(&self) -> Result<Agent> {
        let agent = self.prepare_agent();
        agent.start()?;
        Ok(agent)
    }

    /// The node's agent, not yet started.
    pub fn prepare_agent(&self) -> Agent {
        Agent {
            node: self.name().to_owned(),
            paths: self.paths.clone(),
            flags: Vec::new(),
            kubeconfig: Mutex::new(self.cluster().kubeconfig().to_owned()),
            process: self.cluster().workspace().process(&format!("agent-{}", self.name())),
            cluster: self.cluster().clone(),
        }
    }
}

impl Agent {
    /// Adds to its command line.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    /// Takes effect at the next start.
    pub fn set_kubeconfig(&self, kubeconfig: PathBuf) {
        *self.kubeconfig.lock() = kubeconfig;
    }

    /// Starts the agent, and waits until it has renewed its Lease, which shows that its report is current.
    pub fn start(&self) -> Result<()> {
        let renewed = || -> Result<Option<Value>> {
            let lease = self.cluster.find(&objects::agent_lease(&self.node))?;
            Ok(lease.map(|lease| lease["spec"]["renewTime"].clone()))
        };
        let before = renewed()?;
        self.spawn()?;
        self.cluster.wait_until(&format!("the agent of {}", self.node), || Ok(renewed()? != before))
    }

    /// Like [`Self::start`], without waiting.
    pub fn spawn(&self) -> Result<()> {
        let mut command = self.cluster.workspace().berth_command();
        command.args(["agent", "--node-name", &self.node]).arg("--kubelet-dir").arg(&self.paths.kubelet_dir);
        command.arg("--sysfs").arg(&self.paths.sysfs).arg("--kubelet-config").arg(&self.paths.config_file);
        command.args(&self.flags);
        command.arg("--kubeconfig").arg(&*self.kubeconfig.lock());
        self.process.spawn(command)
    }

    /// SIGKILL, then [`Self::start`].
    pub fn restart(&self) -> Result<()> {
        self.kill();
        self.start()
    }

    /// The node's NodeReport.
    pub fn report(&self) -> Result<Value> {
        self.cluster.get(&objects::node_report(&self.node))
    }
}

impl Deref for Berth {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

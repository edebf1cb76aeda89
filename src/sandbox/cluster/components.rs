//! The command lines of the control plane's programs.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;

use super::{Cluster, merge_yaml};
use crate::sandbox::pki::PROXY_NAME;
use crate::sandbox::{Api, Port, Process};

/// Sockets in the workspace, where other users cannot reach them. etcd insists on the form of an address.
const ETCD_CLIENTS: &str = "unix://etcd:1";
const ETCD_PEERS: &str = "unix://etcd:2";
/// The controllers that jobs need. Without the node lifecycle controller, a paused kubelet keeps its pods.
const CONTROLLERS: &str = "job,cronjob,ttl-after-finished,deployment,replicaset,statefulset,daemonset,\
    garbagecollector,podgc,namespace,serviceaccount,resourcequota,disruption,clusterrole-aggregation,\
    root-ca-cert-publisher,resourceclaim-controller";

pub(super) struct Component {
    name: &'static str,
    process: Arc<Process>,
    _port: Option<Port>,
}

impl Cluster {
    /// Call this after installing CRDs: its garbage collector looks for new kinds only every 30 s.
    pub fn start_controller_manager(&self) -> Result<()> {
        self.start_controller_manager_with(&[])
    }

    pub fn start_controller_manager_with(&self, more_controllers: &[&str]) -> Result<()> {
        let controllers = [&[CONTROLLERS], more_controllers].concat().join(",");
        let mut command = self.workspace().local_command(&self.programs().controller_manager);
        command.arg("--kubeconfig").arg(self.kubeconfig()).arg(format!("--controllers={controllers}"));
        command.arg("--root-ca-file").arg(&self.pki().ca);
        command.args(["--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]);
        self.start_with_port("kube-controller-manager", command, "/healthz")
    }

    /// Starts the scheduler, in place of one that runs. `config` is a KubeSchedulerConfiguration, or empty for the
    /// stock one; its connection is filled in. It gets the API server's feature gates.
    pub fn start_scheduler(&self, config: &str) -> Result<()> {
        let mut complete =
            json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"});
        merge_yaml(&mut complete, config).context("the scheduler's configuration")?;
        complete["leaderElection"] = json!({"leaderElect": false});
        complete["clientConnection"] = json!({"kubeconfig": self.kubeconfig(), "qps": 500, "burst": 1000});
        let file = self.workspace().directory().join("scheduler.json");
        fs::write(&file, complete.to_string())?;
        let mut command = self.workspace().local_command(&self.programs().scheduler);
        command.arg("--config").arg(file);
        command.args(self.0.api_server_flags.iter().filter(|flag| flag.starts_with("--feature-gates=")));
        self.start_with_port("kube-scheduler", command, "/readyz")
    }

    /// The process of `etcd`, `kube-apiserver`, `kube-controller-manager` or `kube-scheduler`.
    pub fn component(&self, name: &str) -> Result<Arc<Process>> {
        let components = self.0.components.lock();
        let found = components.iter().find(|component| component.name == name);
        found.map(|component| component.process.clone()).with_context(|| format!("{name} was not started"))
    }

    pub(super) fn start_etcd(&self) -> Result<()> {
        let mut command = self.workspace().local_command(&self.programs().etcd);
        command.args(["--listen-client-urls", ETCD_CLIENTS, "--advertise-client-urls", ETCD_CLIENTS]);
        command.args(["--listen-peer-urls", ETCD_PEERS, "--initial-advertise-peer-urls", ETCD_PEERS]);
        command.arg(format!("--initial-cluster=default={ETCD_PEERS}"));
        command.args(["--data-dir=etcd", "--unsafe-no-fsync", "--enable-grpc-gateway=false"]);
        self.start_component("etcd", command, None)?;
        // An API server that finds no socket waits a second before it tries again.
        let socket = self.workspace().directory().join(ETCD_CLIENTS.trim_start_matches("unix://"));
        self.wait_until("etcd", || Ok(socket.exists()))
    }

    /// Starts the API server, in place of one that runs.
    pub fn start_api_server(&self) -> Result<()> {
        let tokens = self.workspace().directory().join("tokens.csv");
        fs::write(&tokens, format!("{},admin,admin,system:masters\n", self.0.token))?;
        let mut command = self.workspace().local_command(&self.programs().api_server);
        self.serve_on(&mut command, &self.0.port);
        command.args(["--etcd-servers", ETCD_CLIENTS, "--token-auth-file"]).arg(tokens);
        let pki = self.pki();
        command.arg("--service-account-key-file").arg(&pki.certificate);
        command.arg("--service-account-signing-key-file").arg(&pki.key);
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
        command.arg("--proxy-client-cert-file").arg(&pki.proxy).arg("--proxy-client-key-file").arg(&pki.proxy);
        command.arg("--requestheader-client-ca-file").arg(&pki.ca);
        command.args(["--requestheader-allowed-names", PROXY_NAME]);
        command
            .args(["--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group"]);
        if let Some(hosting) = self.hosting() {
            command.arg(format!("--service-cluster-ip-range={}", hosting.service_range()));
        } else {
            command.args(["--service-cluster-ip-range=10.96.0.0/16", "--disable-admission-plugins=ServiceAccount"]);
        }
        // Collecting garbage less often saves much of the CPU time of its start.
        command.args(&self.0.api_server_flags).env("GOGC", if self.0.default_gc { "100" } else { "300" });
        self.start_component("kube-apiserver", command, None)?;
        self.wait_until("the API server", || {
            Ok(self.text("/readyz").is_ok() && self.find("/api/v1/namespaces/default")?.is_some())
        })
    }

    fn start_with_port(&self, name: &'static str, mut command: Command, health: &str) -> Result<()> {
        let port = Port::reserve()?;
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
        for old in components.extract_if(.., |component| component.name == name) {
            old.process.kill();
        }
        let process = self.workspace().process(name);
        process.spawn(command)?;
        components.push(Component { name, process, _port: port });
        Ok(())
    }
}

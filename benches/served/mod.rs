//! A real `berth serve` on a fake API server.

#![allow(dead_code, reason = "each benchmark uses a part")]

mod api_server;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
pub use api_server::ApiServer;
use berth::sandbox::{Api, Port, Process, Workspace};
use serde_json::json;
use tokio::runtime::Runtime;

pub struct Served {
    pub api: Api,
    pub address: std::net::SocketAddr,
    pub process: Arc<Process>,
    /// The path under which the binding webhook answers.
    pub binding_path: String,
    pub ready_after: Duration,
    pub workspace: Arc<Workspace>,
    _runtime: Runtime,
}

impl Served {
    pub fn start(program: &Path, server: &ApiServer, name: &str) -> Result<Self> {
        let (program, runtime) = (&std::path::absolute(program)?, Runtime::new()?);
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let cluster = json!({"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr()?)}});
        runtime.spawn(server.clone().serve(listener));

        let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let (workspace, port) = (Workspace::create(program, &std::env::temp_dir(), Some(&logs))?, Port::reserve()?);
        let (url, file) = (format!("https://{}", port.address), |name: &str| workspace.directory().join(name));
        workspace.local_command(program).args(["manifests", "--url", &url, "--cert-dir", "."]).output()?;
        let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
        let kubeconfig = json!({"clusters": [cluster], "contexts": contexts, "current-context": "c"});
        std::fs::write(file("kubeconfig"), kubeconfig.to_string())?;
        let began = Instant::now();
        let (api, process) = start_replica(&workspace, "berth", &port)?;
        let binding_path = format!("/gate/{}", std::fs::read_to_string(file("gate.token"))?.trim());
        Ok(Self {
            api,
            address: port.address,
            process,
            binding_path,
            ready_after: began.elapsed(),
            workspace,
            _runtime: runtime,
        })
    }
}

/// Returns once it is ready.
pub fn start_replica(workspace: &Workspace, name: &str, port: &Port) -> Result<(Api, Arc<Process>)> {
    let (address, file) = (port.address.to_string(), |name: &str| workspace.directory().join(name));
    let (process, mut serve) = (workspace.process(name), workspace.local_command(workspace.berth()));
    serve.args(["serve", "--listen", &address, "--cert-dir", ".", "--kubeconfig", "kubeconfig"]);
    let user = json!({"client-certificate": file("client.crt"), "client-key": file("client.key")});
    let api = Api::new(&format!("https://{address}"), &std::fs::read_to_string(file("ca.crt"))?, user)?;
    process.spawn(serve)?;
    workspace.wait_until("berth to be ready", || Ok(api.text("/readyz").is_ok()))?;
    Ok((api, process))
}

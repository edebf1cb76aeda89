//! Options and set-up that several commands share.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper::Uri;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::api::config::{Config, parse_duration};
use crate::api::validate::syntax;
use crate::install::rollout::Installer;
use crate::k8s::ApiClient;
use crate::k8s::connect::connect;
use crate::pki::cert_dir::CertDir;

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterArgs {
    pub async fn client(&self) -> Result<kube::Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match &self.kubeconfig {
            Some(path) => {
                let describe = || format!("cannot use the kubeconfig {}", path.display());
                let file = Kubeconfig::read_from(path).with_context(describe)?;
                kube::Config::from_custom_kubeconfig(file, &options).await.with_context(describe)?
            }
            None if self.context.is_some() => kube::Config::from_kubeconfig(&options).await?,
            None => kube::Config::infer().await.map_err(|error| no_cluster(&error))?,
        };
        connect(config)
    }

    /// For a command that makes a few requests and ends.
    pub fn run<T>(&self, work: impl AsyncFnOnce(ApiClient) -> Result<T>) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { work(ApiClient::retrying(self.client().await?)).await })
    }
}

/// The error repeats its source, which is about the kubeconfig. The rest is about a service account, which only a pod has.
fn no_cluster(error: &dyn std::error::Error) -> anyhow::Error {
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let cause = error.source().filter(|_| !is_in_pod).unwrap_or(error);
    anyhow!("found no cluster; set KUBECONFIG or pass --kubeconfig: {cause}")
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// How long to wait for each step
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}

impl WaitArgs {
    /// Progress goes to standard error.
    pub fn installer(&self, client: ApiClient) -> Installer<'static> {
        Installer { client, timeout: self.timeout, progress: &|step| eprintln!("{step}") }
    }
}

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// Kueue's Configuration file, with berth's own settings under `berth`
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl ConfigArgs {
    /// The settings, and notices about those that have no effect.
    pub fn load(&self) -> Result<(Config, Vec<String>)> {
        let Some(path) = &self.config else { return Ok(Default::default()) };
        Config::load(path).with_context(|| format!("cannot use the configuration {}", path.display()))
    }
}

/// The URL of a berth outside the cluster without a trailing slash, and its directory, filled if it was empty.
pub fn prepare_outside(url: &Uri, directory: &Path) -> Result<(String, CertDir)> {
    let certs = CertDir::new(directory);
    certs.fill(url.host().unwrap_or_default().trim_matches(['[', ']']))?;
    Ok((url.to_string().trim_end_matches('/').to_owned(), certs))
}

pub fn namespace(text: &str) -> Result<String, String> {
    syntax::dns_label(text).map(|()| text.to_owned())
}

pub fn https_origin(text: &str) -> Result<Uri, &'static str> {
    let is_origin = |url: &Uri| {
        let has_host = url.host().is_some_and(|host| !host.is_empty());
        url.scheme_str() == Some("https") && has_host && url.path() == "/" && !text.contains(['?', '#', '@'])
    };
    text.parse().ok().filter(is_origin).ok_or("write it as https://HOST:PORT, with no path")
}

/// Logs to standard error: text on a terminal, JSON lines elsewhere. `BERTH_LOG` sets the level.
pub fn start_logging() {
    let filter = EnvFilter::try_from_env("BERTH_LOG").unwrap_or_else(|_| EnvFilter::new("warn,berth=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if std::io::stderr().is_terminal() { logs.init() } else { logs.json().flatten_event(true).init() }
}

/// Resolves on SIGINT or SIGTERM. They are caught from this call on, not only once the future is polled.
pub fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Like `print!`, but a reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

//! Options and set-up that several commands share.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hyper::Uri;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::connect::connect;
use crate::api::config::Config;
use crate::install::certificates::CertDir;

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
            None => kube::Config::infer().await.context("found no cluster; pass --kubeconfig")?,
        };
        connect(config)
    }
}

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// Kueue's Configuration file, with berth's own settings under `berth`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigArgs {
    /// The settings, and notices about those that have no effect.
    pub fn load(&self) -> Result<(Config, Vec<String>)> {
        let Some(path) = &self.config else { return Ok(Default::default()) };
        Config::load(path).with_context(|| format!("cannot use the configuration {}", path.display()))
    }
}

/// A berth that runs outside the cluster.
#[derive(clap::Args)]
pub struct OutsideArgs {
    /// Where the control plane reaches `berth serve`, such as https://127.0.0.1:9443
    #[arg(long, value_parser = https_origin)]
    url: Uri,
    /// The folder of certificates; an empty one is filled
    #[arg(long, value_name = "DIR")]
    cert_dir: PathBuf,
}

impl OutsideArgs {
    /// The URL without a trailing slash, and the filled folder.
    pub fn prepare(&self) -> Result<(String, CertDir)> {
        let certs = CertDir::new(&self.cert_dir);
        certs.fill(self.url.host().unwrap_or_default().trim_matches(['[', ']']))?;
        Ok((self.url.to_string().trim_end_matches('/').to_owned(), certs))
    }
}

fn https_origin(text: &str) -> Result<Uri, &'static str> {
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

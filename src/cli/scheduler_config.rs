//! `berth scheduler-config`

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use hyper::Uri;

use super::common::{ClusterArgs, https_origin, namespace, prepare_outside, print};
use crate::api::DEFAULT_NAMESPACE;
use crate::api::install_names::{PORT, SCHEDULER_SECRET, SERVER, host};
use crate::api::json::{describe, text};
use crate::k8s::{ApiClient, stub};
use crate::manifests::scheduler_config::scheduler_configuration;
use crate::manifests::to_yaml;
use crate::pki::cert_dir::{
    CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertDir, SERVER_CERTIFICATE, SERVER_KEY, files_in,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where the scheduler reaches berth, such as https://127.0.0.1:9443 [default with --in-cluster: its Service's IP]
    #[arg(long, value_parser = https_origin, required_unless_present = "in_cluster")]
    url: Option<Uri>,
    /// The folder of certificates; an empty one is filled
    #[arg(long, value_name = "DIR")]
    cert_dir: PathBuf,
    /// For a berth in the cluster: copy the scheduler's certificates from there to DIR, replacing older ones
    #[arg(long)]
    in_cluster: bool,
    /// With --in-cluster: berth's namespace
    #[arg(long, short, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = namespace, requires = "in_cluster")]
    namespace: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let configuration = match args.url.as_ref().filter(|_| !args.in_cluster) {
        Some(url) => {
            let (url, certs) = prepare_outside(url, &args.cert_dir)?;
            // Better to fail here than in a scheduler that will not start.
            certs.read(CLIENT_CERTIFICATE)?;
            certs.read(CLIENT_KEY)?;
            scheduler_configuration(&url, &certs, None)
        }
        None => {
            let certs = CertDir::new(&args.cert_dir);
            let service = args.cluster.run(async |client| fetch(&client, &args.namespace, &certs).await)?;
            let url = args.url.map_or(format!("https://{service}"), |url| url.to_string());
            scheduler_configuration(url.trim_end_matches('/'), &certs, Some(&host(SERVER, &args.namespace)))
        }
    };
    print(&to_yaml(&[configuration])?)?;
    Ok(ExitCode::SUCCESS)
}

/// Fills the directory, and returns the Service's address: a control plane seldom resolves the cluster's names.
async fn fetch(client: &ApiClient, namespace: &str, certs: &CertDir) -> Result<SocketAddr> {
    let read = async |kind, name| {
        let wanted = stub("v1", kind, namespace, name);
        let found = client.get_stored(&wanted).await?;
        found.with_context(|| format!("there is no {}; install berth, or correct --namespace", describe(&wanted)))
    };
    let (service, mut files) = (read("Service", SERVER).await?, files_in(&read("Secret", SCHEDULER_SECRET).await?));
    let copy = |(from, to): (&str, &str)| {
        Ok((to.to_owned(), files.remove(from).with_context(|| format!("the Secret {SCHEDULER_SECRET} has no {from}"))?))
    };
    let names = [(CA_CERTIFICATE, CA_CERTIFICATE), (SERVER_CERTIFICATE, CLIENT_CERTIFICATE), (SERVER_KEY, CLIENT_KEY)];
    certs.replace(&names.into_iter().map(copy).collect::<Result<_>>()?)?;
    let address: IpAddr = text(&service["spec"]["clusterIP"]).parse().context("berth's Service has no cluster IP")?;
    Ok((address, PORT).into())
}

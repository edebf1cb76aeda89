//! `berth manifests`

use std::path::PathBuf;
use std::process::ExitCode;

use hyper::Uri;

use super::common::{https_origin, prepare_outside, print};
use super::settings::SettingsArgs;
use crate::api::json::text;
use crate::api::version::TESTED_KUBERNETES;
use crate::manifests::chart::{self, LOCAL_IMAGE, PartCondition};
use crate::manifests::{self, Endpoint};
use crate::pki::cert_dir::CA_CERTIFICATE;

const IN_CLUSTER: [&str; 6] = ["image", "wiring", "certificates", "beside_kueue", "values", "kubernetes_version"];

#[derive(clap::Args)]
pub struct Args {
    /// For a berth outside the cluster: where the control plane reaches it, such as https://127.0.0.1:9443
    #[arg(long, value_parser = https_origin, requires = "cert_dir", conflicts_with_all = IN_CLUSTER)]
    url: Option<Uri>,
    /// With --url: the folder of certificates; an empty one is filled
    #[arg(long, value_name = "DIR", requires = "url")]
    cert_dir: Option<PathBuf>,
    /// The cluster's version, which berth's own scheduler must match; without it, a note says which is assumed
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let given = args.settings.given()?;
    let values = args.settings.values(&given, args.kubernetes_version.as_deref().unwrap_or(TESTED_KUBERNETES))?;
    let objects = match args.url.zip(args.cert_dir) {
        Some((url, directory)) => {
            let (url, certs) = prepare_outside(&url, &directory)?;
            let endpoint = Endpoint::Url { url, ca: certs.read(CA_CERTIFICATE)? };
            manifests::manifests(&endpoint, &values.config()?, &certs.gate_token()?)
        }
        None => {
            if text(&given["image"]).is_empty() {
                eprintln!(
                    "note: the pods use {LOCAL_IMAGE}, which must be loaded on every node; --image names another"
                );
            }
            let has_default_scheduler =
                values.meets(PartCondition::OwnScheduler) && text(&given["scheduler"]["image"]).is_empty();
            if has_default_scheduler && args.kubernetes_version.is_none() {
                eprintln!(
                    "note: berth's scheduler will be that of Kubernetes {TESTED_KUBERNETES}, and must match the cluster's \
                     minor version; pass --kubernetes-version with the server's version from `kubectl version`"
                );
            }
            chart::objects(&values)
        }
    };
    print(&manifests::to_yaml(&objects)?)?;
    Ok(ExitCode::SUCCESS)
}

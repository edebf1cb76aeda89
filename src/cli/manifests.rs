//! `berth manifests`

use std::path::PathBuf;
use std::process::ExitCode;

use hyper::Uri;

use super::common::{https_origin, prepare_outside, print};
use super::settings::SettingsArgs;
use crate::api::json::text;
use crate::api::version::TESTED_KUBERNETES;
use crate::manifests::chart::{self, LOCAL_IMAGE};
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
    /// The cluster's version, which berth's own scheduler must match
    #[arg(long, value_name = "VERSION", default_value = TESTED_KUBERNETES)]
    kubernetes_version: String,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let given = args.settings.given()?;
    let values = args.settings.values(&given, &args.kubernetes_version)?;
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
            chart::objects(&values)
        }
    };
    print(&manifests::to_yaml(&objects)?)?;
    Ok(ExitCode::SUCCESS)
}

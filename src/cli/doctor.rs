//! `berth doctor`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::common::{ClusterArgs, namespace, print};
use crate::install::doctor::{CheckLevel, Finding, examine};
use crate::pki::cert_dir::CertDir;

#[derive(clap::Args)]
pub struct Args {
    /// berth's namespace [default: found in the cluster]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    /// For a berth outside the cluster: its folder of certificates
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    #[arg(long, short, value_name = "FORMAT", value_parser = ["text", "json"], default_value = "text")]
    output: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let certs = args.cert_dir.as_deref().map(CertDir::new);
    let findings =
        args.cluster.run(async |client| examine(&client, args.namespace.as_deref(), certs.as_ref()).await)?;
    match args.output.as_str() {
        "json" => print(&format!("{:#}\n", serde_json::json!({"findings": findings})))?,
        _ => print(&findings.iter().map(lines).collect::<String>())?,
    }
    let has_error = findings.iter().any(|finding| finding.level == CheckLevel::Error);
    Ok(if has_error { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn lines(Finding { check, level, message, fix }: &Finding) -> String {
    // Messages quote what pods and nodes say, which must not steer the terminal.
    let plain = |text: &str| text.replace(char::is_control, " ");
    let level = format!("{level:?}").to_lowercase();
    let fix = if fix.is_empty() { String::new() } else { format!("{:22}Fix: {}\n", "", plain(fix)) };
    format!("{level:8}{check:14}{}\n{fix}", plain(message))
}

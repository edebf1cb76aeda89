//! `berth snapshot`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::common::print;
use super::report::ReadArgs;
use crate::analysis::{RawManifest, ResourceKind, WorkloadPhase, count, snapshot_head};
use crate::api::config::read_document;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// Where to save it [default: standard output]
    file: Option<PathBuf>,
    /// JSON is quicker to write and to read [default: by the file's ending, or else yaml]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    look: ReadArgs,
}

pub fn run(Args { file, output, look }: Args) -> Result<ExitCode> {
    let (snapshot, stored) = look.run(async |cluster| cluster.snapshot().await)?;
    let config = look.config.config.as_deref().map(read_document).transpose()?.or(stored);
    let has_finished = |it: &RawManifest| {
        it.key.resource_kind() == Some(ResourceKind::Workload)
            && snapshot.workloads[&it.key.namespaced_name()].phase == WorkloadPhase::Finished
    };
    let heads: Vec<_> = [snapshot_head(&snapshot)].iter().chain(&config).map(ToString::to_string).collect();
    let objects = ResourceKind::ALL.iter().flat_map(|sort| snapshot.all(*sort)).filter(|it| !has_finished(it));
    let objects: Vec<_> = heads.iter().map(String::as_str).chain(objects.map(RawManifest::json)).collect();
    let is_json = output
        .map_or(file.as_ref().is_some_and(|it| it.extension().is_some_and(|it| it == "json")), |it| it == Format::Json);
    let text = match is_json {
        true => format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{}\n]}}\n", objects.join(",\n")),
        false => {
            let document = |json: &&str| {
                Ok(format!("---\n{}", serde_saphyr::to_string(&serde_json::from_str::<serde_json::Value>(json)?)?))
            };
            objects.iter().map(document).collect::<Result<_>>()?
        }
    };
    match &file {
        Some(path) => std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?,
        None => print(&text)?,
    }
    let gaps = snapshot.permissions.gaps();
    if !gaps.is_empty() {
        eprintln!("warning: the snapshot lacks what you may not see: {}", gaps.join(", "));
    }
    if file.is_some() && std::io::stderr().is_terminal() {
        eprintln!("Saved {}", count(objects.len() - heads.len(), "object"));
    }
    Ok(ExitCode::SUCCESS)
}

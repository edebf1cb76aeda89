//! `berth snapshot`

use std::borrow::Cow;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::Value;

use super::common::print;
use super::report::ReadArgs;
use crate::analysis::{RawManifest, ResourceKind, WorkloadPhase, count, snapshot_head};
use crate::api::config::read_document;
use crate::history::{HistoryQuery, Needs, Period};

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
    /// Also save all job records and usage, for `berth history FILE` and `berth usage FILE`
    #[arg(long)]
    history: bool,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(Args { file, output, history, read }: Args) -> Result<ExitCode> {
    let ((cluster, stored), pages) = read.run(async |loader| {
        let loaded = loader.load().await?;
        let everything = HistoryQuery { namespace: None, period: Period::ALL, needs: Needs::Both };
        let pages = if history { loader.history_input(&everything).await?.pages } else { Vec::new() };
        Ok((loaded, pages))
    })?;
    let pages: Vec<_> = pages.iter().map(|page| page.manifest().to_string()).collect();
    let config = read.config.config.as_deref().map(read_document).transpose()?.or(stored);
    let has_finished = |it: &RawManifest| {
        // History may have yet to store a job that has just finished.
        !history
            && it.key.resource_kind() == Some(ResourceKind::Workload)
            && cluster.store().workloads()[&it.key.namespaced_name()].phase == WorkloadPhase::Finished
    };
    let heads: Vec<_> = [snapshot_head(&cluster)].iter().chain(&config).map(ToString::to_string).collect();
    let objects = ResourceKind::ALL.iter().flat_map(|kind| cluster.store().all(*kind)).filter(|it| !has_finished(it));
    let objects = heads.iter().map(Cow::from).chain(objects.map(RawManifest::json));
    let objects: Vec<_> = objects.chain(pages.iter().map(Cow::from)).collect();
    let is_json_file = file.as_ref().and_then(|file| file.extension()).is_some_and(|extension| extension == "json");
    let text = if output.map_or(is_json_file, |format| format == Format::Json) {
        format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{}\n]}}\n", objects.join(",\n"))
    } else {
        let document =
            |json: &Cow<str>| Ok(format!("---\n{}", serde_saphyr::to_string(&serde_json::from_str::<Value>(json)?)?));
        objects.iter().map(document).collect::<Result<_>>()?
    };
    match &file {
        Some(path) => std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?,
        None => print(&text)?,
    }
    let gaps = cluster.permissions().gaps();
    if !gaps.is_empty() {
        eprintln!("warning: the snapshot lacks what you may not see: {}", gaps.join(", "));
    }
    if file.is_some() && std::io::stderr().is_terminal() {
        eprintln!("Saved {}", count(objects.len() - heads.len(), "object"));
    }
    Ok(ExitCode::SUCCESS)
}

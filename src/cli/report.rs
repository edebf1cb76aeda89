//! Options and output that the reporting commands share.

use std::fmt::{Display, Write};
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::common::{ClusterArgs, ConfigArgs, namespace, print};
use crate::analysis::manifest::{Diagnostic, Manifests, Severity};
use crate::analysis::{SimulationInput, lint};
use crate::api::DEFAULT_NAMESPACE;
use crate::api::config::Config;
use crate::loader::{ClusterLoader, read_files};

/// With `--exit-code`.
pub const NOT_NOW: u8 = 3;
pub const NEVER: u8 = 4;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

impl OutputArgs {
    pub fn show<T: Serialize>(&self, report: &T, as_text: impl FnOnce(&mut Terminal, &T)) -> Result<()> {
        if self.output == Format::Json {
            return print(&(serde_json::to_string_pretty(report)? + "\n"));
        }
        let mut terminal = Terminal::new();
        as_text(&mut terminal, report);
        print(&terminal.text)
    }
}

#[derive(clap::Args)]
pub struct ReadArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The namespace [default: that of the context]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// Where berth is installed. Its configuration is read from there, unless --config gives one
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace, default_value = DEFAULT_NAMESPACE)]
    berth_namespace: String,
    #[command(flatten)]
    pub config: ConfigArgs,
}

impl ReadArgs {
    pub fn run<T>(&self, work: impl AsyncFnOnce(ClusterLoader) -> Result<T>) -> Result<T> {
        let config = given(&self.config)?;
        self.cluster.run(async |client| {
            let namespace = self.namespace.clone().unwrap_or(client.kube().default_namespace().into());
            work(ClusterLoader { client, namespace, berth_namespace: self.berth_namespace.clone(), config }).await
        })
    }
}

#[derive(clap::Args)]
pub struct FileArgs {
    /// Manifests or snapshots in YAML or JSON, folders of them, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long, value_parser = namespace, default_value = "default")]
    namespace: String,
    #[command(flatten)]
    config: ConfigArgs,
}

impl FileArgs {
    pub fn has_stdin(&self) -> bool {
        self.files.iter().any(|file| file.as_os_str() == "-")
    }

    pub fn read(&self) -> Result<(Manifests, Option<Config>)> {
        let config = given(&self.config)?;
        Ok((read_files(&self.files, &self.namespace)?, config))
    }
}

pub fn given(config: &ConfigArgs) -> Result<Option<Config>> {
    config.config.as_ref().map(|_| Ok(config.load()?.0)).transpose()
}

/// An answer from half of the files would mislead, so an error in one ends the command.
pub fn input_of((manifests, config): (Manifests, Option<Config>)) -> Result<SimulationInput> {
    let mut input = SimulationInput::new(&manifests.objects, config, Timestamp::now());
    let (diagnostics, _) = lint::one_by_one(&manifests.objects, &input);
    input.diagnostics.extend(manifests.diagnostics.into_iter().chain(diagnostics));
    refuse_errors(&input.diagnostics)?;
    let is_empty = input.cluster.store().objects().is_empty() && input.jobs.is_empty();
    ensure!(!is_empty, "the files hold no Kubernetes objects");
    Ok(input)
}

pub fn refuse_errors(diagnostics: &[Diagnostic]) -> Result<()> {
    let mut terminal = Terminal { text: String::new(), has_colour: false };
    for error in diagnostics.iter().filter(|it| it.severity == Severity::Error).take(20) {
        terminal.line(Style::Plain, error);
    }
    let errors = terminal.text.trim_end();
    ensure!(errors.is_empty(), "the files have errors; `berth lint` checks them in full\n{errors}");
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Good,
    Wait,
    Bad,
}

pub type Cell = (Style, String);

/// Text for a terminal. Users' text cannot move its cursor or set its colours.
pub struct Terminal {
    pub text: String,
    has_colour: bool,
}

impl Terminal {
    pub fn new() -> Self {
        let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
            && std::env::var_os("TERM").is_none_or(|it| it != "dumb");
        Self { text: String::new(), has_colour: is_wanted && std::io::stdout().is_terminal() }
    }

    pub fn put(&mut self, style: Style, text: impl Display) -> &mut Self {
        let shown = |c: char| match c {
            '\n' | '\t' => ' ',
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
            _ if c.is_control() => '\u{fffd}',
            _ => c,
        };
        let text: String = text.to_string().chars().map(shown).collect();
        _ = match ["", "1", "2", "32", "33", "31"][style as usize] {
            code if self.has_colour && !code.is_empty() => write!(self.text, "\x1b[{code}m{text}\x1b[0m"),
            _ => write!(self.text, "{text}"),
        };
        self
    }

    pub fn line(&mut self, style: Style, text: impl Display) {
        self.put(style, text).end();
    }

    pub fn lines(&mut self, style: Style, indent: usize, texts: impl IntoIterator<Item = impl Display>) {
        for text in texts {
            self.line(style, format_args!("{:indent$}{text}", ""));
        }
    }

    pub fn end(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    /// After an empty line.
    pub fn heading(&mut self, text: impl Display) {
        self.end();
        self.line(Style::Bold, text);
    }

    pub fn table(&mut self, heads: &[&str], rows: &[Vec<Cell>]) {
        let heads: Vec<_> = heads.iter().map(|head| (Style::Dim, head.to_string())).collect();
        let all = || [&heads].into_iter().chain(rows);
        let width = |column: usize| all().filter_map(|row| row.get(column)).map(|(_, text)| text.chars().count()).max();
        let widths: Vec<_> = (0..heads.len()).filter_map(width).collect();
        for row in all() {
            for ((style, text), width) in row.iter().zip(&widths) {
                self.put(*style, text).put(Style::Plain, " ".repeat(width + 2 - text.chars().count()));
            }
            self.end();
        }
    }
}

/// Rounded to what people compare at a glance.
pub fn figure(resource: &str, amount: f64) -> String {
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    let power = if is_bytes && amount >= 1.0 { (amount.log2() as usize / 10).min(6) } else { 0 };
    let number = format!("{:.*}", if power == 0 { 3 } else { 1 }, amount / 1024_f64.powi(power as i32));
    format!("{}{}", number.trim_end_matches('0').trim_end_matches('.'), ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power])
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    // Only some timestamps have fractions. Without them, ages keep the order of a list that is sorted by the second.
    match (now.as_second() - since.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A tenant may not see two dozen kinds, so a long list keeps only those that answers mostly rest on.
pub fn unseen_in_short(unseen: &[String]) -> String {
    const MAIN: [&str; 5] = ["clusterqueues", "workloads", "nodes", "pods", "berth's"];
    let is_main = |gap: &&str| gap.split(' ').next().is_some_and(|kind| MAIN.contains(&kind));
    let (main, others): (Vec<_>, Vec<_>) = unseen.iter().map(String::as_str).partition(is_main);
    if main.is_empty() || others.len() <= MAIN.len() {
        return unseen.join(", ");
    }
    format!("{}, and {} more kinds that -o json lists", main.join(", "), others.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_cannot_drive_the_terminal() {
        let mut terminal = Terminal { text: String::new(), has_colour: true };
        terminal.line(Style::Bad, "a\x1b[2J\nb\u{9b}\u{202e}");
        assert_eq!(terminal.text, "\x1b[31ma\u{fffd}[2J b\u{fffd}\u{fffd}\x1b[0m\n");
    }

    #[test]
    fn only_a_long_list_of_unseen_kinds_is_cut() {
        let unseen = ["cohorts", "nodes", "pods outside lab", "a", "b", "c", "d", "nodereports"].map(String::from);
        assert_eq!(unseen_in_short(&unseen), "nodes, pods outside lab, and 6 more kinds that -o json lists");
        assert_eq!(unseen_in_short(&unseen[..3]), "cohorts, nodes, pods outside lab");
    }

    #[test]
    fn events_of_one_second_have_one_age() {
        let at = |seconds: &str| format!("2030-01-01T00:00:{seconds}Z").parse().unwrap();
        assert_eq!(["08", "08.7"].map(|since| age(at(since), at("14.2"))), ["6s", "6s"]);
    }

    #[test]
    fn figures_are_short() {
        let cases = [
            ("cpu", 100.0),
            ("cpu", 0.25),
            ("cpu", 0.0),
            ("memory", 1.5 * 1024.0 * 1024.0),
            ("memory", 107_374_182_400.0),
        ];
        assert_eq!(cases.map(|(resource, amount)| figure(resource, amount)), ["100", "0.25", "0", "1.5Mi", "100Gi"]);
    }
}

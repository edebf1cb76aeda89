//! Options and output that `berth history` and `berth usage` share.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde::Serialize;

use super::common::print;
use super::report::{ReadArgs, Style, Terminal, refuse_errors};
use crate::history::{Filter, History, HistoryQuery, Needs, Period, PeriodEdge};
use crate::loader::{history_of_files, read_files, snapshot_time};
use crate::model::Name;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
    Csv,
}

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Only this namespace [default: all that you may see]")))]
pub struct RecordArgs {
    /// Read these files from `berth snapshot --history` in place of a cluster
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The end of the period, written like --since [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<PeriodEdge>,
    /// Only this queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Only the jobs that this user submitted
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// All namespaces that you may see, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    read: ReadArgs,
}

impl RecordArgs {
    pub fn load(&self, since: PeriodEdge, needs: Needs) -> Result<(History, Filter, Period)> {
        let name = |text: &Option<String>| text.as_deref().map(Name::new);
        let filter = Filter { namespace: name(&self.read.namespace), queue: name(&self.queue), user: name(&self.user) };
        let query_at = |now| -> Result<_> {
            let period = Period::new(since, self.until, now).map_err(|error| anyhow!(error))?;
            Ok(HistoryQuery { namespace: filter.namespace.clone(), period, needs })
        };
        if self.files.is_empty() {
            let query = query_at(Timestamp::now())?;
            return Ok((self.read.run(async |loader| loader.history(&query).await)?, filter, query.period));
        }
        let manifests = read_files(&self.files, "default")?;
        refuse_errors(&manifests.diagnostics)?;
        let query = query_at(snapshot_time(&manifests.objects).unwrap_or_else(Timestamp::now))?;
        Ok((history_of_files(&manifests.objects, &query), filter, query.period))
    }

    /// With CSV, the notes go to standard error.
    pub fn show<T: Serialize>(
        &self,
        (report, notes): (&T, &[String]),
        as_table: impl FnOnce(&mut Terminal, &T),
        as_rows: impl FnOnce(&T) -> Vec<Vec<String>>,
    ) -> Result<()> {
        let mut terminal = Terminal::new();
        match self.output {
            Format::Json => print(&(serde_json::to_string_pretty(report)? + "\n")),
            Format::Csv => {
                notes.iter().for_each(|note| terminal.line(Style::Plain, format_args!("note: {note}")));
                eprint!("{}", terminal.text);
                print(&csv_of(as_rows(report))?)
            }
            Format::Text => {
                as_table(&mut terminal, report);
                if !notes.is_empty() {
                    terminal.end();
                }
                terminal.lines(Style::Wait, 0, notes);
                print(&terminal.text)
            }
        }
    }
}

fn csv_of(rows: Vec<Vec<String>>) -> Result<String> {
    // Quoted, so that a spreadsheet that splits at semicolons does not start a cell within a text.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.write_record(row))?;
    Ok(String::from_utf8(writer.into_inner().map_err(|error| anyhow!("{}", error.error()))?)?)
}

/// Users' text for a cell. An apostrophe keeps a spreadsheet from taking it for a formula, a number or a date.
pub fn text_cell(text: &str) -> String {
    let text: String = text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_figure = text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || "-./:eE".contains(c));
    if is_formula || is_figure { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_spreadsheet() {
        let texts = ["=1+1", "\t@SUM(A1)", "-2", "a;=b", "say \"x\"\n=y", "1e5", "3-4", "3d-render", ""];
        let row = texts.map(text_cell).into_iter().chain(["-5".into(), "0.25".into()]).collect();
        let expected = r#""'=1+1","' @SUM(A1)","'-2","a;=b","say ""x"" =y","'1e5","'3-4","3d-render","",-5,0.25"#;
        assert_eq!(csv_of(vec![row]).unwrap().trim_end(), expected);
    }
}

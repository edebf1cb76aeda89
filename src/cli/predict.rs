//! `berth predict`

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::kubelet::scenario::{Scenario, ScenarioResult};

/// A scenario of a thousand steps on the largest machine takes a few MiB.
const MAX_LINE_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(clap::Args)]
pub struct Args {
    /// One JSON scenario per line, or - for standard input
    file: PathBuf,
}

pub fn run(Args { file }: Args) -> Result<ExitCode> {
    let describe = || format!("cannot read {}", file.display());
    let input: Box<dyn Read> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&file).with_context(describe)?)
    };
    match answer_all(BufReader::new(input), io::stdout().lock()).with_context(describe)? {
        0 => Ok(ExitCode::SUCCESS),
        bad => bail!("{bad} of the lines in {} could not be read; each has an \"error\" in the output", file.display()),
    }
}

/// Writes one line for each line that is not blank, and returns how many of those are errors.
fn answer_all(mut input: impl BufRead, mut output: impl Write) -> Result<usize> {
    if matches!(input.fill_buf()?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        bail!("it is in UTF-16; save it as UTF-8");
    }
    let (mut line, mut bad) = (Vec::new(), 0);
    for number in 1u64.. {
        line.clear();
        if input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii_end();
        let answer = if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Err(format!("longer than {} MiB", MAX_LINE_BYTES >> 20))
        } else if text.is_empty() || text.starts_with(b"#") || text.starts_with(b"//") {
            continue;
        } else {
            answer(text)
        };
        bad += usize::from(answer.is_err());
        let reply = match answer {
            Ok(answer) => serde_json::to_string(&answer)?,
            Err(problem) => json!({"error": format!("line {number}: {problem}"), "line": number}).to_string(),
        };
        match writeln!(output, "{reply}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(bad)
}

fn answer(line: &[u8]) -> Result<ScenarioResult, String> {
    let mut reader = serde_json::Deserializer::from_slice(line);
    let scenario: Scenario = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let field = error.path().iter().next().map(|_| format!("{}: ", error.path()));
        field.unwrap_or_default() + &describe(error.inner())
    })?;
    reader.end().map_err(|error| describe(&error))?;
    scenario.answer().map_err(|error| error.to_string())
}

fn describe(error: &serde_json::Error) -> String {
    // serde_json counts lines within the one line that it was given.
    let text = error.to_string().replace(" at line 1 column ", " at column ");
    if error.is_data() { text } else { format!("{text}; write each scenario as JSON on one line (jq -c does)") }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const EXAMPLE: &str = include_str!("../../examples/predict.jsonl");

    fn replies(input: &[u8]) -> (usize, Vec<Value>) {
        let mut output = Vec::new();
        let bad = answer_all(input, &mut output).unwrap();
        (bad, output.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect())
    }

    #[test]
    fn files_as_editors_save_them_read_like_clean_ones() {
        let (bad, clean) = replies(EXAMPLE.as_bytes());
        assert_eq!(
            (bad, clean.iter().map(|reply| &reply["verdict"]).collect::<Vec<_>>()),
            (0, vec![&json!("admit"), &json!("reject")])
        );
        let saved =
            format!("\u{feff}# two pods\r\n// exported\r\n\r\n{}", EXAMPLE.replace('\n', " \r\n\t\r\n").trim_end());
        assert_eq!(replies(saved.as_bytes()), (0, clean));
    }

    #[test]
    fn a_bad_line_is_named_and_the_rest_go_on() {
        let good = EXAMPLE.lines().next().unwrap();
        let cases = [
            (good.replacen("\"numa\":0", "\"numa\":-1", 1), "line 2: machine.cpus[0].numa: invalid value"),
            (good[..good.len() / 2].into(), "write each scenario as JSON on one line"),
            (format!("{good} {good}"), "line 2: trailing characters"),
            ("{}".into(), "line 2: missing field `node_allocatable`"),
            (format!("{{\"id\":{}", "[".repeat(100_000)), "recursion limit"),
            ("x".repeat(MAX_LINE_BYTES + 9), "line 2: longer than 64 MiB"),
        ];
        for (line, words) in cases {
            let (bad, replies) = replies(format!("\n{line}\n{good}\n").as_bytes());
            assert!(replies[0]["error"].as_str().unwrap().contains(words), "{}", replies[0]);
            assert_eq!((bad, replies.len(), &replies[1]["verdict"]), (1, 2, &json!("admit")));
        }
    }
}

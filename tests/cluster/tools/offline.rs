//! What needs no cluster: exit codes, directorys and pipes, completions, and the plugin for kubectl.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use super::*;
use berth::sandbox::Programs;

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo");

fn piped(arguments: &[&str], input: &[u8]) -> Result<(i32, String)> {
    let mut child = Command::new(BERTH)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().unwrap().write_all(input)?;
    let output = child.wait_with_output()?;
    Ok((output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

#[test]
fn directories_and_pipes_are_read_and_the_exit_code_gives_the_outcome() -> Result<()> {
    let queues = fs::read_to_string(format!("{DEMO}/queues.yaml"))?;
    let utf16: Vec<u8> = format!("\u{feff}{queues}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (misspelt, smaller) = (queues.replace("nominalQuota: 30", "nominalquota: 30"), queues.replace("30", "4"));
    let unselective = queues.replace("  namespaceSelector: {}\n", "");
    let cases: [(&[&str], &[u8], i32, &str); 12] = [
        (&["lint", DEMO], b"", 0, "0 errors and 0 warnings in 10 objects"),
        (&["lint", "-"], &utf16, 0, "in 3 objects"),
        (&["lint", "-"], misspelt.as_bytes(), 1, "<stdin>:19: error: ClusterQueue research"),
        (&["lint", "-", "-o", "json"], misspelt.as_bytes(), 1, "\"line\": 19"),
        (&["lint", "-", "--strict"], unselective.as_bytes(), 1, "0 errors and 1 warning"),
        (&["lint", "-"], b"a: 1\nb: \xff", 1, "<stdin>:2: error: this is not text in UTF-8"),
        (&["lint", "no-such-file"], b"", 1, "cannot read no-such-file"),
        (&["simulate", DEMO], b"", 0, "admitted  Job/train-6 in default, ClusterQueue research, flavor standard"),
        (&["simulate", DEMO, "--exit-code"], b"", 3, "had 0 of the 2 cpu free"),
        (&["simulate", DEMO, "-", "--exit-code"], smaller.as_bytes(), 4, "gives at most 4 and it needs 5 cpu"),
        (&["simulate", "-"], misspelt.as_bytes(), 1, "did you mean nominalQuota?"),
        (&["why", "train"], b"", 2, "write it as KIND/NAME"),
    ];
    for (arguments, input, code, words) in cases {
        let (found, text) = piped(arguments, input)?;
        assert!(found == code && text.contains(words) && !text.contains('\x1b'), "{arguments:?}: {found}\n{text}");
    }
    Ok(())
}

#[test]
fn a_missing_kubeconfig_is_named_once() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let output =
        Command::new(BERTH).arg("status").env_clear().env("KUBECONFIG", directory.path().join("absent")).output()?;
    let text = String::from_utf8(output.stderr)?;
    assert!(text.starts_with("error: found no cluster; set KUBECONFIG"), "{text}");
    assert!(text.matches("absent").count() == 1 && !text.contains("in-cluster"), "{text}");
    assert_eq!(output.status.code(), Some(1));
    Ok(())
}

#[test]
fn kubectl_runs_and_completes_the_plugin() -> Result<()> {
    let (directory, kubectl) = (tempfile::tempdir()?, Programs::find_or_install(BERTH.as_ref())?.kubectl);
    stdout(Command::new(BERTH).arg("kubectl-plugin").arg(directory.path()).output()?)?;
    let run = |arguments: &[&str]| {
        stdout(
            Command::new(&kubectl)
                .args(arguments)
                .env_clear()
                .env("PATH", directory.path())
                .env("HOME", directory.path())
                .output()?,
        )
    };
    assert!(run(&["berth", "lint", DEMO])?.contains("0 errors"));
    assert!(run(&["berth", "why", "--help"])?.contains("Usage: kubectl berth why"));
    assert_eq!(run(&["__complete", "berth", "si"])?, "simulate\n:4\n");
    assert_eq!(run(&["__complete", "berth", "status", "-o", "j"])?, "json\n:0\n");

    let script = r#"source <("$0" completions bash); COMP_WORDS=(berth status --wa); COMP_CWORD=2; _berth berth --wa status; echo "${COMPREPLY[@]}""#;
    assert_eq!(stdout(Command::new("bash").args(["-c", script, BERTH]).output()?)?, "--watch\n");
    Ok(())
}

//! `berth completions`, and berth as a plugin of kubectl.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Command;

use super::common::print;

pub const PLUGIN: &str = "kubectl-berth";
/// kubectl runs a program of this name to complete the plugin's arguments.
pub const COMPLETER: &str = "kubectl_complete-berth";

#[derive(clap::Args)]
pub struct CompletionArgs {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct PluginArgs {
    /// A folder on PATH [default: the one that berth is in]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn completions(CompletionArgs { shell }: CompletionArgs, mut command: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "berth", &mut script);
    print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}

pub fn link_plugin(PluginArgs { folder }: PluginArgs) -> Result<ExitCode> {
    let berth = std::env::current_exe().context("cannot find berth's own binary")?;
    let folder = folder.as_deref().or(berth.parent()).unwrap_or(Path::new("."));
    for link in [PLUGIN, COMPLETER].map(|name| folder.join(name)) {
        ensure!(link.is_symlink() || !link.exists(), "{} is in the way; remove it first", link.display());
        _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink(&berth, &link).with_context(|| format!("cannot create {}", link.display()))?;
    }
    print(&format!("`kubectl berth` works wherever {} is on PATH\n", folder.display())).map(|()| ExitCode::SUCCESS)
}

pub fn is_called(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).file_name().is_some_and(|it| it == name))
}

/// The candidates for the last word, and then whether kubectl may offer files.
pub fn complete(mut root: Command, words: &[OsString]) -> Result<ExitCode> {
    root.build();
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let (last, before) = words.split_last().map_or(("", &[][..]), |(last, before)| (last, before));
    let command = before.first().and_then(|name| root.find_subcommand(&**name));
    let options = || command.into_iter().flat_map(Command::get_arguments).filter(|it| !it.is_hide_set());
    let spellings = |it: &clap::Arg| {
        it.get_long().map(|long| format!("--{long}")).into_iter().chain(it.get_short().map(|short| format!("-{short}")))
    };
    let open = options().find(|it| {
        it.get_action().takes_values() && spellings(it).any(|it| before.last().is_some_and(|word| *word == it))
    });
    let takes = |name: &str| {
        options()
            .any(|it| it.is_positional() && it.get_value_names().is_some_and(|names| names.iter().any(|it| it == name)))
    };
    let (candidates, directive): (Vec<String>, _) = match (command, open) {
        (None, _) => {
            (root.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().into()).collect(), 4)
        }
        (_, Some(option)) => (option.get_possible_values().iter().map(|it| it.get_name().into()).collect(), 0),
        _ if last.starts_with('-') => (options().filter_map(|it| spellings(it).next()).collect(), 4),
        // No space after these, and no files.
        _ if takes("KIND/NAME") => {
            (["job/", "workload/", "pod/", "clusterqueue/", "localqueue/"].map(String::from).into(), 6)
        }
        _ => (Vec::new(), 0),
    };
    let lines: String = candidates.iter().filter(|it| it.starts_with(last)).map(|it| format!("{it}\n")).collect();
    print(&format!("{lines}:{directive}\n")).map(|()| ExitCode::SUCCESS)
}

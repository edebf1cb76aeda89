//! The command line: one file per command.

mod agent;
mod common;
mod dashboard;
#[cfg(feature = "sandbox")]
mod dev;
mod doctor;
mod history;
mod install;
mod lint;
mod manifests;
mod migrate;
mod predict;
mod records;
mod replay;
mod report;
mod scheduler_config;
mod serve;
mod settings;
mod shell;
mod simulate;
mod snapshot;
mod status;
mod status_policies;
mod status_reservations;
mod stop;
mod uninstall;
mod usage;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Kueue-compatible job queueing and NUMA-safe placement for Kubernetes
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a local cluster with berth, and run a demonstration
    #[cfg(feature = "sandbox")]
    Dev(dev::Args),
    /// Install or upgrade berth in a cluster, and wait until it answers
    Install(install::Args),
    /// Check an install, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Take over from a running Kueue, or go back to it
    Migrate(migrate::Args),
    /// Remove berth from a cluster, after showing the plan
    Uninstall(uninstall::Args),
    /// Say why a job, a Workload or a Pod waits, and what would let it run
    Why(why::Args),
    /// Show quota by cohort and queue, the jobs that wait, and the nodes
    Status(status::Args),
    /// List the jobs that have ended or run, with their waits, outcomes and resource time
    History(history::Args),
    /// Add up resource hours by queue, namespace, user or flavor
    Usage(usage::Args),
    /// Open a read-only page with queues, jobs and nodes
    Dashboard(dashboard::Args),
    /// Keep a queue from admitting, or a waiting job out of its queue
    Hold(stop::Args),
    /// Hold a queue or a job, and evict what runs
    Drain(stop::Args),
    /// Undo a hold or a drain
    #[command(visible_alias = "release")]
    Resume(stop::Args),
    /// Check manifests, offline
    Lint(lint::Args),
    /// Save what berth decides by, without Secrets or environment values
    Snapshot(snapshot::Args),
    /// Say what would be admitted, where, and who would be preempted, offline
    Simulate(simulate::Args),
    /// Say how long the jobs of a trace would have waited in some queues, offline
    Replay(replay::Args),
    /// Run the webhooks, the queues, the scheduler extender and the gate
    Serve(serve::Args),
    /// Publish one node's NodeReport
    Agent(agent::Args),
    /// Print the install, or the manifests for a berth outside the cluster
    Manifests(manifests::Args),
    /// Print the KubeSchedulerConfiguration that makes kube-scheduler ask berth
    SchedulerConfig(scheduler_config::Args),
    /// Predict a kubelet's verdict for each scenario in a file, offline
    Predict(predict::Args),
    /// Print the completion script for a shell
    Completions(shell::CompletionArgs),
    /// Create the links that make `kubectl berth` work
    KubectlPlugin(shell::PluginArgs),
    /// Run a program inside the sandbox's namespaces
    #[cfg(feature = "sandbox")]
    #[command(hide = true)]
    SandboxExec(dev::ExecArgs),
}

/// Runs berth's command line on the arguments of this process. Call it before starting any thread.
pub fn run() -> ExitCode {
    let outcome = match shell::is_called(shell::COMPLETER) {
        true => shell::complete(Cli::command(), &std::env::args_os().skip(1).collect::<Vec<_>>()),
        false => dispatch(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch() -> anyhow::Result<ExitCode> {
    let name = if shell::is_called(shell::PLUGIN) { "kubectl berth" } else { "berth" };
    match Cli::from_arg_matches(&Cli::command().bin_name(name).get_matches())?.command {
        Command::Why(args) => why::run(args),
        Command::Status(args) => status::run(args),
        Command::History(args) => history::run(args),
        Command::Usage(args) => usage::run(args),
        Command::Dashboard(args) => dashboard::run(args),
        Command::Hold(args) => stop::run(stop::Verb::Hold, args),
        Command::Drain(args) => stop::run(stop::Verb::Drain, args),
        Command::Resume(args) => stop::run(stop::Verb::Resume, args),
        Command::Lint(args) => lint::run(args),
        Command::Snapshot(args) => snapshot::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Completions(args) => shell::completions(args, Cli::command()),
        Command::KubectlPlugin(args) => shell::link_plugin(args),
        #[cfg(feature = "sandbox")]
        Command::Dev(args) => dev::run(args),
        Command::Install(args) => install::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Migrate(args) => migrate::run(args),
        Command::Uninstall(args) => uninstall::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Manifests(args) => manifests::run(args),
        Command::SchedulerConfig(args) => scheduler_config::run(args),
        Command::Predict(args) => predict::run(args),
        #[cfg(feature = "sandbox")]
        Command::SandboxExec(args) => dev::exec(args),
    }
}

#[cfg(test)]
mod tests {
    use std::any::type_name_of_val;

    #[test]
    fn the_build_script_has_the_names_of_the_commands_that_stay_running() {
        for path in [type_name_of_val(&super::agent::run), type_name_of_val(&super::serve::run)] {
            let mangled = path.split("::").fold(String::new(), |text, part| format!("{text}{}{part}", part.len()));
            assert!(include_str!("../../build.rs").contains(&format!("{mangled:?}")), "COMMANDS lacks {mangled}");
        }
    }
}

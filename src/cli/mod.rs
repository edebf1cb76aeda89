//! The command line: one file per command.

mod agent;
mod common;
mod connect;
#[cfg(feature = "sandbox")]
mod dev;
mod doctor;
mod install;
mod manifests;
mod migrate;
mod predict;
mod scheduler_config;
mod serve;
mod settings;
mod uninstall;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Run a program inside the sandbox's namespaces
    #[cfg(feature = "sandbox")]
    #[command(hide = true)]
    SandboxExec(dev::ExecArgs),
}

/// Runs berth's command line on the arguments of this process. Call it before starting any thread.
pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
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
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

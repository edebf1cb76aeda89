//! The hidden `berth sandbox-exec` command. It runs before any thread starts, as entering a user namespace requires.

mod disguise;
mod janitor;
mod network;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

pub(super) use disguise::NODE_FOLDER;
pub(super) use network::{NODE_ADDRESS, receive_listener};

pub(super) const COMMAND: &str = "sandbox-exec";

#[derive(Debug, clap::Subcommand)]
pub enum Helper {
    /// Prints a process group; when standard input closes, kills that group and removes the folder.
    Janitor { folder: PathBuf },
    /// Exits at once.
    Anchor,
    /// Fails, with the reason, unless a kubelet's namespaces can be made.
    Probe,
    /// Becomes a kubelet that sees the machine described in the node's folder.
    Kubelet {
        folder: PathBuf,
        api_server: SocketAddr,
        program: PathBuf,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

impl Helper {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Janitor { folder } => janitor::run(&folder),
            Self::Anchor => Ok(()),
            Self::Probe => disguise::isolate(),
            Self::Kubelet { folder, api_server, program, arguments } => {
                disguise::isolate()?;
                network::send_listener(api_server)?;
                disguise::become_kubelet(&folder, &program, &arguments)
            }
        }
    }
}

//! The hidden `berth sandbox-exec` command. It runs before any thread starts, as entering a user namespace requires.

mod container;
mod janitor;
mod kubelet;
mod network;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::hosting::PROBE_PORTS;

pub(super) use container::{Container, Mount};
pub(super) use kubelet::NODE_DIR;
pub(super) use network::{NODE_ADDRESS, receive_listener};

pub(super) const COMMAND: &str = "sandbox-exec";

#[derive(Debug, clap::Subcommand)]
pub enum Helper {
    /// Prints a process group; when standard input closes, kills that group and removes the directory.
    Janitor { directory: PathBuf },
    /// Exits at once.
    Anchor,
    /// Fails, with the reason, unless a kubelet's namespaces can be made.
    Probe,
    /// Becomes a kubelet that sees the machine described in the node's directory.
    Kubelet {
        directory: PathBuf,
        api_server: SocketAddr,
        program: PathBuf,
        /// For a kubelet whose pods really run
        #[arg(long)]
        hosting: bool,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Becomes the container that this JSON describes.
    Container { description: String },
}

impl Helper {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Janitor { directory } => janitor::run(&directory),
            Self::Anchor => Ok(()),
            Self::Probe => kubelet::isolate(),
            Self::Kubelet { directory, api_server, program, hosting, arguments } => {
                kubelet::isolate()?;
                network::send_listener(api_server)?;
                if hosting {
                    PROBE_PORTS.into_iter().try_for_each(|port| network::send_listener(([0, 0, 0, 0], port).into()))?;
                    kubelet::ignore_chown()?;
                }
                kubelet::become_kubelet(&directory, &program, &arguments)
            }
            Self::Container { description } => serde_json::from_str::<Container>(&description)?.run(),
        }
    }
}

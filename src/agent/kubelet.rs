//! The connection to the kubelet, and which run of the kubelet it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::pod_resources::{Allocatable, Pod, PodResources, SOCKET};
use crate::api::Name;

/// One run of the kubelet, from its start to its exit.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct KubeletProcess {
    /// When it made its socket, which it does soon after reading its settings.
    pub started: SystemTime,
    /// Of the program that serves the socket. Empty unless the agent can see the node's processes.
    pub command_line: Vec<String>,
}

pub(super) struct PodResourcesSnapshot {
    pub process: KubeletProcess,
    pub pods: Vec<Pod>,
    pub allocatable: Allocatable,
}

pub(super) struct KubeletClient {
    socket: PathBuf,
    connection: Option<(PodResources, KubeletProcess)>,
}

impl KubeletProcess {
    pub fn name(&self) -> Name {
        jiff::Timestamp::try_from(self.started).unwrap_or_default().to_string().into()
    }

    pub fn age(&self) -> Duration {
        // A start in the future means that the clock was set back, not that the kubelet is still starting.
        self.started.elapsed().unwrap_or_else(|ahead| ahead.duration())
    }
}

impl KubeletClient {
    pub fn new(kubelet_dir: &Path) -> Self {
        Self { socket: kubelet_dir.join(SOCKET), connection: None }
    }

    pub async fn read(&mut self) -> Result<PodResourcesSnapshot> {
        let (mut client, process) = match self.connection.take().filter(|(client, _)| !client.0.closed.is_cancelled()) {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let snapshot = PodResourcesSnapshot {
            pods: client.list().await?,
            allocatable: client.allocatable().await?,
            process: process.clone(),
        };
        self.connection = Some((client, process));
        Ok(snapshot)
    }

    /// Resolves when the connection that gave the last snapshot ends.
    pub async fn disconnected(&self) {
        match &self.connection {
            Some((client, _)) => client.0.closed.cancelled().await,
            None => std::future::pending().await,
        }
    }

    async fn connect(&self) -> Result<(PodResources, KubeletProcess)> {
        let client = PodResources::connect(&self.socket).await?;
        let started = fs::metadata(&self.socket).and_then(|socket| socket.modified()).context("its socket is gone")?;
        let command_line = client.0.server_pid.and_then(|pid| fs::read(format!("/proc/{pid}/cmdline")).ok());
        let command_line = String::from_utf8_lossy(&command_line.unwrap_or_default()).into_owned();
        let command_line = command_line.split_terminator('\0').map(str::to_owned).collect();
        Ok((client, KubeletProcess { started, command_line }))
    }
}

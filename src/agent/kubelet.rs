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
    /// Its arguments, if the agent can see the node's processes.
    pub arguments: Option<Vec<String>>,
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
        Ok((client, KubeletProcess { started, arguments: command_line.and_then(|bytes| kubelet_arguments(&bytes)) }))
    }
}

/// `None` for a program that only embeds a kubelet, as k3s does: its arguments are not the kubelet's.
fn kubelet_arguments(command_line: &[u8]) -> Option<Vec<String>> {
    let text = String::from_utf8_lossy(command_line);
    let mut words = text.split_terminator('\0');
    (Path::new(words.next()?).file_name()? == "kubelet").then(|| words.map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kubelets_own_command_line_counts() {
        assert_eq!(kubelet_arguments(b"/usr/bin/kubelet\0--v\x002\0"), Some(vec!["--v".into(), "2".into()]));
        assert_eq!(kubelet_arguments(b"/usr/local/bin/k3s\0agent\0"), None);
        assert_eq!(kubelet_arguments(b""), None);
    }
}

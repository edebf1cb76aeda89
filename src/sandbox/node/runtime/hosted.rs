//! The containers that really run.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::messages::ContainerConfig;
use super::records::Records;
use crate::sandbox::helper::Container;
use crate::sandbox::hosting::Hosting;
use crate::sandbox::process::Process;

pub struct Hosted {
    pub(super) hosting: Arc<Hosting>,
    kubelet: Arc<Process>,
    /// By container id.
    running: Mutex<BTreeMap<String, Arc<Process>>>,
}

impl Hosted {
    pub fn new(hosting: Arc<Hosting>, kubelet: Arc<Process>) -> Self {
        Self { hosting, kubelet, running: Mutex::default() }
    }

    /// Does nothing for an image without a program.
    pub fn start(&self, id: &str, config: &ContainerConfig) -> Result<()> {
        let Some(program) = config.image.as_ref().and_then(|image| self.hosting.program_for(&image.name)) else {
            return Ok(());
        };
        let security = config.linux.clone().and_then(|linux| linux.security).unwrap_or_default();
        let container = Container {
            kubelet: self.kubelet.pid()?,
            program,
            arguments: config.command.iter().skip(1).chain(&config.arguments).cloned().collect(),
            environment: config.environment.iter().map(|env| (env.name.clone(), env.value.clone())).collect(),
            mounts: config.mounts.clone(),
            user: security.user.map_or(0, |user| user.value).try_into()?,
            read_only: security.read_only,
        };
        let pod = config.labels.get("io.kubernetes.pod.name").map_or(id, String::as_str);
        self.running.lock().insert(id.to_owned(), self.hosting.launch(pod, container)?);
        Ok(())
    }

    /// Makes records and processes agree: the end of either ends the other.
    pub fn reap(&self, records: &mut Records) {
        self.running.lock().retain(|id, process| {
            let status = process.take_exit().ok().flatten();
            if process.pid().is_err() {
                let signal = status.and_then(|status| status.signal()).unwrap_or(Signal::SIGKILL as i32);
                records.exit_container(id, status.and_then(|status| status.code()).unwrap_or(128 + signal));
            }
            records.is_running(id)
        });
    }

    /// Sends SIGTERM, and waits at most this long for the process to end.
    pub async fn stop(&self, id: &str, grace: Duration, records: &Mutex<Records>) {
        let start = Instant::now();
        if let Some(process) = self.running.lock().get(id) {
            let _ = process.signal(Signal::SIGTERM);
        }
        while self.running.lock().contains_key(id) && start.elapsed() < grace {
            tokio::time::sleep(Duration::from_millis(20)).await;
            self.reap(&mut records.lock());
        }
    }
}

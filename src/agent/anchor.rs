//! Serves the [NUMA anchor](crate::api::anchor), and moves its tokens as the server requests.
//!
//! Tokens that pods hold move too, so one that is freed cannot draw the next pod elsewhere. Only a kubelet that has
//! restarted looks at those again. So each registration starts with tokens on no NUMA node, and they stay there until
//! the report has no problem, which is after the kubelet has admitted its pods again.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::device_plugin::{self, DevicePlugin, PluginDevice, socket_name};
use super::grpc_server;
use crate::api::anchor::{ANCHOR_TOKENS, NUMA_ANCHOR, requested_numa_node};
use crate::api::node_report::Report;

/// How long the kubelet may take from a registration to its watch.
const CONNECT_TIME: Duration = Duration::from_secs(5);

pub(super) struct Anchor {
    /// The kubelet's `device-plugins`.
    directory: PathBuf,
    registration: Option<Registration>,
    logged: String,
}

struct Registration {
    /// The NUMA node of every token. The kubelet's watch is its one receiver.
    position: Arc<watch::Sender<Option<u32>>>,
    made_at: Instant,
    _server: JoinSet<()>,
}

impl Anchor {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, registration: None, logged: String::new() }
    }

    /// Takes one step toward `request`, and puts that in the report once the kubelet has followed it.
    pub async fn sync(&mut self, request: &str, report: &mut Report) {
        let has_socket = self.directory.join(socket_name(NUMA_ANCHOR)).exists();
        let is_watched = |it: &Registration| it.position.receiver_count() > 0 || it.made_at.elapsed() < CONNECT_TIME;
        // A kubelet that starts deletes the socket.
        self.registration.take_if(|registration| !has_socket || !is_watched(registration));
        let Some(Registration { position, .. }) = &self.registration else { return self.register_or_log(report).await };
        let (current, wanted) = (*position.borrow(), requested_numa_node(request));
        // With one move at a time, what the kubelet shows is never from a list that a later one is about to replace.
        if position.receiver_count() == 0 || !report.problems.is_empty() || !shows(report, current) {
            return;
        }
        if current == wanted {
            report.anchor_request = request.into();
        } else {
            position.send_replace(wanted);
        }
    }

    async fn register_or_log(&mut self, report: &Report) {
        match self.register().await {
            Ok(registration) => (self.registration, self.logged) = (Some(registration), String::new()),
            // Otherwise the kubelet is most likely down, which has been logged.
            Err(error) if report.problems.is_empty() => {
                let error = format!("{error:#}");
                if std::mem::replace(&mut self.logged, error) != self.logged {
                    tracing::warn!(error = self.logged, "cannot offer {NUMA_ANCHOR}; retrying");
                }
            }
            Err(_) => {}
        }
    }

    async fn register(&self) -> Result<Registration> {
        let socket = self.directory.join(socket_name(NUMA_ANCHOR));
        _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket)
            .with_context(|| format!("cannot listen on {}; mount its folder for writing", socket.display()))?;
        let position = Arc::new(watch::Sender::new(None));
        // Weak, so that the kubelet's watch ends with the registration.
        let watched = Arc::downgrade(&position);
        let plugin = DevicePlugin(move || match watched.upgrade() {
            Some(position) => lists(position.subscribe()),
            None => stream::empty().boxed(),
        });
        let mut server = JoinSet::new();
        server.spawn(grpc_server::serve(listener, Arc::new(plugin)));
        device_plugin::register(&self.directory, NUMA_ANCHOR).await?;
        Ok(Registration { position, made_at: Instant::now(), _server: server })
    }
}

fn lists(mut position: watch::Receiver<Option<u32>>) -> BoxStream<'static, Vec<PluginDevice>> {
    position.mark_changed();
    let lists = stream::unfold(position, |mut position| async move {
        position.changed().await.ok()?;
        let numa_node = *position.borrow_and_update();
        let token = |index: u32| PluginDevice::new(index.to_string(), numa_node.as_slice(), true);
        Some(((0..ANCHOR_TOKENS).map(token).collect::<Vec<_>>(), position))
    });
    lists.boxed()
}

fn shows(report: &Report, position: Option<u32>) -> bool {
    let tokens = report.devices.get(NUMA_ANCHOR).into_iter().flat_map(|pool| &pool.devices);
    tokens.filter(|token| token.healthy && token.numa == position.as_slice()).count() == ANCHOR_TOKENS as usize
}

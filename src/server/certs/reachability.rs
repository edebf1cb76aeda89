//! Finds out whether the API server reaches berth, before the leader turns on webhooks that would fail closed.

use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::api::Uid;
use crate::k8s::ApiClient;
use crate::k8s::probe::probe_placement;

/// Calls are spread over replicas and API servers, so one success says little.
const PROBES: usize = 5;
/// For a replica to get ready, and for its Service to lead to it.
const PATIENCE: Duration = Duration::from_secs(10);
const WARNING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Reachability {
    /// The webhook configuration that the rest is about. One that is made anew starts again.
    configuration: Uid,
    reached: bool,
    first_asked: Option<Instant>,
    warned: Option<Instant>,
    /// A call may hang for 10 s, and certificates must be kept current meanwhile.
    probing: JoinSet<Result<()>>,
}

impl Reachability {
    /// Never waits. Until the answer is yes, it keeps test calls going.
    pub fn poll(&mut self, client: &ApiClient, namespace: &str, configuration: &Uid) -> bool {
        if self.configuration != *configuration {
            *self = Self { configuration: configuration.clone(), ..Self::default() };
        }
        self.first_asked.get_or_insert_with(Instant::now);
        match self.probing.try_join_next() {
            Some(Ok(Ok(()))) => {
                tracing::info!("the API server reaches berth; turning on the webhooks");
                self.reached = true;
            }
            Some(Ok(Err(error)))
                if self.is_overdue() && self.warned.is_none_or(|at| at.elapsed() >= WARNING_PERIOD) =>
            {
                self.warned = Some(Instant::now());
                tracing::warn!(
                    error = format!("{error:#}"),
                    "the API server cannot reach berth, so its webhooks stay off"
                );
            }
            _ => {}
        }
        if !self.reached && self.probing.is_empty() {
            let (client, namespace) = (client.clone(), namespace.to_owned());
            self.probing.spawn(async move {
                for _ in 0..PROBES {
                    probe_placement(&client, &namespace).await?;
                }
                Ok(())
            });
        }
        self.reached
    }

    pub fn is_overdue(&self) -> bool {
        !self.reached && self.first_asked.is_some_and(|at| at.elapsed() >= PATIENCE)
    }
}

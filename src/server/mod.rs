//! Everything that berth serves over HTTPS, and the life of the process that does.

pub mod body;
mod extender;
mod gate;
mod health;
mod https;
pub mod review;
pub mod webhook;

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::api::config::Config;
use crate::controller::leadership::Leadership;
use crate::controller::{Readiness, Startup, jobs, placement, provisioning, queues};
use crate::install::certificates::CertDir;

/// Serves at once, leads when it can, and hands over when `shutdown` resolves.
pub async fn run(
    client: kube::Client,
    config: Config,
    address: &str,
    certs: &CertDir,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (tls, gate_token) = (https::acceptor(certs)?, certs.gate_token()?);
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");

    let mut leadership = Leadership::new(client.clone(), &config);
    let mut startup = Startup::new(client, Arc::new(config));
    let readiness = Readiness::new(leadership.mandate(), startup.watches.sync_state());
    let placement = placement::start(&mut startup, readiness.clone());
    let mut routes = extender::routes(placement.clone()).merge(gate::routes(placement.clone(), gate_token));
    if startup.config.berth.queueing {
        routes = routes.merge(webhook::routes(&mut startup));
        jobs::start(&mut startup);
        queues::start(&mut startup);
        provisioning::start(&mut startup);
    }
    let routes = routes.merge(health::routes(readiness, std::mem::take(&mut startup.metrics)));
    let stop_serving = CancellationToken::new();
    let serving = tokio::spawn(https::serve(listener, tls, routes, stop_serving.clone()));

    let mut shutdown = pin!(shutdown);
    let outcome = tokio::select! {
        () = &mut shutdown => Ok(()),
        unsettled_until = leadership.acquire() => {
            tracing::info!("leading");
            if let Some(until) = unsettled_until {
                placement.take_over(until);
            }
            let mut tasks = startup.run();
            let outcome = tokio::select! {
                () = shutdown => Ok(()),
                deposed = leadership.keep() => Err(deposed.into()),
                ended = tasks.join_next() => Err(anyhow!("a controller stopped: {ended:?}")),
            };
            leadership.mandate().give_up();
            let settled = placement.settle().await;
            tasks.shutdown().await;
            leadership.release(settled).await;
            outcome
        }
    };
    stop_serving.cancel();
    serving.await?;
    tracing::info!("stopped");
    outcome
}

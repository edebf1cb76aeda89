//! Everything that berth serves over HTTPS, and the life of the process that does.

mod access;
pub mod body;
mod extender;
mod forward;
mod gate;
mod health;
mod https;
pub mod review;
mod route;
mod timing;
mod trust;
mod visibility;
pub mod webhook;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::forward::Forwarder;
use self::health::Vitals;
use self::https::{Limits, Server};
use self::trust::Keeper;
pub use self::trust::Source;
use crate::api::config::Config;
use crate::controller::fence::Fence;
use crate::controller::leadership::Leadership;
use crate::controller::{Readiness, Startup, jobs, placement, provisioning, queues};

/// For the API server to load the policy that refuses the last leader's writes. What came before it is in our lists.
const POLICY_DELAY: Duration = Duration::from_secs(2);

pub struct Options {
    pub listen: String,
    /// Where other replicas reach this one, if not at the address that it listens on.
    pub advertise: Option<String>,
    pub certificates: Source,
}

/// Serves at once, leads when it can, and hands over when `shutdown` resolves.
pub async fn run(
    client: kube::Client,
    config: Config,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (config, mut shutdown) = (Arc::new(config), pin!(shutdown));
    let in_cluster = matches!(options.certificates, Source::Secret { .. });
    let keeper = Keeper::new(options.certificates, config.clone())?;
    let gate_token = tokio::select! {
        token = trust::gate_token(keeper.source(), &client, &config.namespace) => token?,
        () = &mut shutdown => return Ok(()),
    };
    let listener =
        TcpListener::bind(&options.listen).await.with_context(|| format!("cannot listen on {}", options.listen))?;
    let address = listener.local_addr()?;
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");

    let address = options.advertise.or_else(|| (!address.ip().is_unspecified()).then(|| address.to_string()));
    let mut leadership = Leadership::new(client.clone(), &config, address);
    let (mandate, trust) = (leadership.mandate(), keeper.trust());
    let fence = Fence::new(client.clone(), mandate.clone());
    let mut leader = Startup::new(fence.client.clone(), config.clone());
    let mut replica = Startup::new(client.clone(), config.clone());
    keeper.start(&mut replica, fence.client.clone(), mandate.clone(), &gate_token);

    let readiness = Readiness::new(mandate.clone(), leader.watches.sync_state());
    let forwarder = Forwarder::new(readiness.clone(), mandate.clone(), trust.clone());
    let placement = placement::start(&mut leader, readiness);
    let decided = extender::routes(placement.clone()).merge(gate::routes(placement.clone(), gate_token));
    let mut routes = forwarder
        .wrap(timing::timed(decided, &mut leader.metrics))
        .merge(route::routes())
        .merge(webhook::conversion_routes());
    if config.berth.queueing {
        routes = routes.merge(webhook::routes(&mut replica));
        jobs::start(&mut leader);
        routes =
            routes.merge(visibility::routes(queues::start(&mut leader, placement.clone()), &forwarder, client.clone()));
        provisioning::start(&mut leader);
    }
    let vitals =
        Vitals { trust: trust.clone(), mandate: mandate.clone(), forwarder, watches: replica.watches.sync_state() };
    let routes = routes.merge(health::routes(vitals, client, std::mem::take(&mut leader.metrics)));
    let stop_serving = CancellationToken::new();
    let serving = tokio::spawn(Server::new(trust, routes, Limits::USUAL)?.serve(listener, stop_serving.clone()));

    let mut replica_tasks = replica.run();
    let mut ending = pin!(async {
        tokio::select! {
            () = shutdown => Ok(()),
            ended = replica_tasks.join_next() => Err(anyhow!("a task stopped: {ended:?}")),
        }
    });
    let outcome = tokio::select! {
        outcome = &mut ending => outcome,
        unsettled_until = leadership.acquire() => {
            tracing::info!("leading");
            if let Some(until) = unsettled_until {
                placement.take_over(until);
                if in_cluster {
                    tokio::time::sleep(POLICY_DELAY).await;
                }
            }
            let mut tasks = leader.run();
            let outcome = tokio::select! {
                outcome = ending => outcome,
                deposed = leadership.keep() => Err(deposed.into()),
                ended = tasks.join_next() => Err(anyhow!("a controller stopped: {ended:?}")),
            };
            tracing::info!("handing over");
            mandate.give_up();
            let (settled, drained) = tokio::join!(placement.settle(), fence.drain());
            tasks.shutdown().await;
            // With a write still open, the next leader had better wait for the Lease to run out.
            if drained {
                leadership.release(settled).await;
            }
            outcome
        }
    };
    stop_serving.cancel();
    serving.await?;
    tracing::info!("stopped");
    outcome
}

//! Puts the server together: which controllers and routes run, and when this replica leads.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::api::config::Config;
use crate::controller::{Manager, Readiness, job, placement, provisioning, queueing};
use crate::k8s::fence::WriteFence;
use crate::k8s::leader_election::LeaderElector;
use crate::server::certs::CertRotator;
pub use crate::server::certs::CertSource;
use crate::server::forward::Forwarder;
use crate::server::health::Health;
use crate::server::https::{ConnectionLimits, Server};
use crate::server::{binding_webhook, certs, extender, health, scheduler_name_webhook, timing, visibility, webhook};

/// For the API server to load the fencing policy. Writes of the last leader from before then are in our lists.
const FENCING_POLICY_DELAY: Duration = Duration::from_secs(2);

pub struct ServeOptions {
    pub listen: String,
    /// Where other replicas reach this one, if not at the address that it listens on.
    pub advertise: Option<String>,
    pub certificates: CertSource,
}

/// Serves at once, leads when it can, and hands over when `shutdown` resolves.
pub async fn run(
    client: kube::Client,
    config: Config,
    options: ServeOptions,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (config, mut shutdown) = (Arc::new(config), pin!(shutdown));
    let in_cluster = matches!(options.certificates, CertSource::Secret { .. });
    let rotator = CertRotator::new(options.certificates, config.clone())?;
    let gate_token = tokio::select! {
        token = certs::gate_token(rotator.source(), &client, &config.namespace) => token?,
        () = &mut shutdown => return Ok(()),
    };
    let listener =
        TcpListener::bind(&options.listen).await.with_context(|| format!("cannot listen on {}", options.listen))?;
    let address = listener.local_addr()?;
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");

    let address = options.advertise.or_else(|| (!address.ip().is_unspecified()).then(|| address.to_string()));
    let mut elector = LeaderElector::new(client.clone(), &config, address);
    let (lease, certs) = (elector.guard(), rotator.certs());
    let fence = WriteFence::new(client.clone(), lease.clone());
    let mut leader = Manager::new(fence.client.clone(), config.clone());
    let mut replica = Manager::new(client.clone(), config.clone());
    rotator.start(&mut replica, fence.client.clone(), lease.clone(), &gate_token);

    let readiness = Readiness::new(lease.clone(), leader.informers.sync_state());
    let forwarder = Forwarder::new(readiness.clone(), lease.clone(), certs.clone());
    let placement = placement::start(&mut leader, readiness);
    let placement_routes =
        extender::routes(placement.clone()).merge(binding_webhook::routes(placement.clone(), gate_token));
    let mut routes = forwarder
        .wrap(timing::timed(placement_routes, &mut leader.metrics))
        .merge(scheduler_name_webhook::routes())
        .merge(webhook::conversion_routes());
    if config.berth.queueing {
        routes = routes.merge(webhook::routes(&mut replica));
        job::start(&mut leader);
        let pending = queueing::start(&mut leader, placement.clone());
        routes = routes.merge(visibility::routes(pending, &forwarder, client.clone()));
        provisioning::start(&mut leader);
    }
    let health =
        Health { certs: certs.clone(), lease: lease.clone(), forwarder, informers: replica.informers.sync_state() };
    let routes = routes.merge(health::routes(health, client, std::mem::take(&mut leader.metrics)));
    let stop_serving = CancellationToken::new();
    let serving =
        tokio::spawn(Server::new(certs, routes, ConnectionLimits::DEFAULT)?.serve(listener, stop_serving.clone()));

    let mut replica_tasks = replica.run();
    let mut ending = pin!(async {
        tokio::select! {
            () = shutdown => Ok(()),
            ended = replica_tasks.join_next() => Err(anyhow!("a task stopped: {ended:?}")),
        }
    });
    let outcome = tokio::select! {
        outcome = &mut ending => outcome,
        unsettled_until = elector.acquire() => {
            tracing::info!("leading");
            if let Some(until) = unsettled_until {
                placement.take_over(until);
                if in_cluster {
                    tokio::time::sleep(FENCING_POLICY_DELAY).await;
                }
            }
            let mut tasks = leader.run();
            let outcome = tokio::select! {
                outcome = ending => outcome,
                deposed = elector.renew_until_lost() => Err(deposed.into()),
                ended = tasks.join_next() => Err(anyhow!("a controller stopped: {ended:?}")),
            };
            tracing::info!("handing over");
            lease.give_up();
            let (settled, drained) = tokio::join!(placement.drain_reservations(), fence.drain());
            tasks.shutdown().await;
            // With a write still open, the next leader had better wait for the Lease to run out.
            if drained {
                elector.release(settled).await;
            }
            outcome
        }
    };
    stop_serving.cancel();
    serving.await?;
    tracing::info!("stopped");
    outcome
}

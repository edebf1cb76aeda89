//! Puts the server together: which controllers and routes run, and when this replica leads.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::api::config::Config;
use crate::controller::handover::{self, Handover};
use crate::controller::waiting_jobs::WaitingJobs;
use crate::controller::{Manager, history, job, provisioning, queueing, scheduler_version};
use crate::k8s::fence::WriteFence;
use crate::k8s::informer::SyncState;
use crate::k8s::leader_election::{LeaderElector, Takeover};
use crate::server::certs::CertRotator;
pub use crate::server::certs::CertSource;
use crate::server::forward::Forwarder;
use crate::server::health::Health;
use crate::server::https::{ConnectionLimits, Server};
use crate::server::{
    anchor_webhook, binding_webhook, certs, extender, health, scheduler_name_webhook, standby, timing, visibility,
    webhook,
};

/// For the API server to load the fencing policy. We catch up with the last leader's writes from before then.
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
    let mut leader = Manager::standing_by(fence.client.clone(), config.clone());
    let mut replica = Manager::new(client.clone(), config.clone());
    rotator.start(&mut replica, fence.client.clone(), lease.clone(), &gate_token);

    let handover = handover::start(&mut leader, lease.clone());
    let forwarder = Forwarder::new(handover.readiness.clone(), lease.clone(), certs.clone());
    let placement = handover.placement.clone();
    let placement_routes =
        extender::routes(placement.clone()).merge(binding_webhook::routes(placement.clone(), gate_token.clone()));
    let mut routes = forwarder
        .wrap(timing::timed(placement_routes, &mut leader.metrics))
        .merge(standby::routes(handover.clone(), &gate_token))
        .merge(scheduler_name_webhook::routes())
        .merge(anchor_webhook::routes())
        .merge(webhook::conversion_routes());
    if config.berth.queueing {
        routes = routes.merge(webhook::routes(&mut replica, WaitingJobs::subscribe(&mut leader)));
        history::start(&mut leader);
        job::start(&mut leader);
        let pending = queueing::start(&mut leader, placement.clone());
        routes = routes.merge(visibility::routes(pending, &forwarder, client.clone()));
        provisioning::start(&mut leader);
    }
    scheduler_version::start(&mut leader);
    let informers = leader.informers.sync_state();
    let health = Health {
        certs: certs.clone(),
        lease: lease.clone(),
        forwarder,
        informers: replica.informers.sync_state(),
        controller_informers: informers.clone(),
    };
    let routes = routes.merge(health::routes(health, client, std::mem::take(&mut leader.metrics)));
    let stop_serving = CancellationToken::new();
    let serving = tokio::spawn(
        Server::new(certs.clone(), &config.tls, routes, ConnectionLimits::DEFAULT)?
            .serve(listener, stop_serving.clone()),
    );

    let (mut replica_tasks, mut controller_tasks) = (replica.run(), leader.run());
    let mut ending = Box::pin(async {
        tokio::select! {
            () = shutdown => Ok(()),
            ended = replica_tasks.join_next() => Err(anyhow!("a task stopped: {ended:?}")),
            ended = controller_tasks.join_next() => Err(anyhow!("a controller stopped: {ended:?}")),
        }
    });
    let outcome = tokio::select! {
        outcome = &mut ending => outcome,
        () = standby::follow_leader(&handover, &lease, &certs, &gate_token) => Err(anyhow!("the standby stopped")),
        takeover = elector.acquire() => {
            let fencing = if in_cluster { FENCING_POLICY_DELAY } else { Duration::ZERO };
            let outcome = tokio::select! {
                outcome = &mut ending => outcome,
                error = lead(&mut elector, &handover, &takeover, &informers, fencing) => Err(error),
            };
            if outcome.is_ok() {
                handover.placement.finish_own_bindings().await;
            }
            hand_over(elector, &handover, &takeover, &fence).await;
            outcome
        }
    };
    drop(ending);
    drop(controller_tasks);
    stop_serving.cancel();
    serving.await?;
    tracing::info!("stopped");
    outcome
}

/// Returns why this replica can lead no longer.
async fn lead(
    elector: &mut LeaderElector,
    handover: &Handover,
    takeover: &Takeover,
    informers: &SyncState,
    fencing: Duration,
) -> anyhow::Error {
    tracing::info!("leading");
    let lease = elector.guard();
    let promotion = handover.promote(takeover, fencing).then(|()| std::future::pending());
    tokio::select! {
        deposed = elector.renew_until_lost() => deposed.into(),
        never = promotion => never,
        stale = lease.should_step_down(informers) => anyhow!("{stale}; stopping, so that a standby with current watches takes over"),
    }
}

async fn hand_over(elector: LeaderElector, handover: &Handover, takeover: &Takeover, fence: &WriteFence) {
    tracing::info!("handing over");
    elector.guard().give_up();
    let (settled, drained) = tokio::join!(handover.settle(takeover), fence.drain());
    // With a write still open, the next leader had better wait for the Lease to run out.
    if drained {
        elector.release(settled, handover.versions(fence.newest_workload_write())).await;
    }
}

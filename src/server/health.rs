//! Liveness, readiness and metrics.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::middleware::map_request_with_state;
use axum::routing::{get, post};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::admission_review::AdmissionRequest;
use super::blocking::BlockingQueue;
use super::certs::CertStore;
use super::forward::Forwarder;
use super::metrics_auth::{TokenReviewer, require_reader};
use super::service_membership::{ServiceMembership, Trouble};
use crate::api::install_names::PROBE_PATH;
use crate::k8s::informer::SyncState;
use crate::k8s::leader_election::LeaseGuard;
use crate::k8s::probe;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the process's health depends on.
#[derive(Clone)]
pub struct Health {
    pub certs: CertStore,
    pub lease: LeaseGuard,
    pub forwarder: Forwarder,
    /// The webhooks' informers.
    pub informers: SyncState,
    /// A rolling update must not stop the leader before its successor has read the cluster.
    pub controller_informers: SyncState,
}

impl Health {
    async fn check(&self) -> Result<(), &'static str> {
        match (self.certs.is_established(), self.informers.is_synced() && self.controller_informers.is_synced()) {
            (false, _) => Err("the webhook configurations do not trust berth's certificate yet"),
            (true, false) => Err("berth is still reading the cluster"),
            (true, true) => self.forwarder.check().await,
        }
    }

    /// A replica that stays in the Service in spite of some trouble says so after its "ok".
    async fn readiness(&self, membership: &ServiceMembership) -> (StatusCode, String) {
        if let Err(why) = self.check().await {
            return (StatusCode::SERVICE_UNAVAILABLE, why.into());
        }
        if !self.lease.standbys().in_sync().is_empty() {
            membership.note_standby();
        }
        let stale = [&self.informers, &self.controller_informers].into_iter().filter_map(SyncState::stalest);
        let why = match self.lease.is_in_contact() {
            true => stale.max_by_key(|watch| watch.stale_for).map(|watch| watch.to_string()),
            false => Some("berth cannot read or renew its Lease".into()),
        };
        let trouble = match (self.lease.is_valid(), self.lease.leader()) {
            (true, _) => Trouble::StaleLeader,
            (false, None) if !self.lease.is_in_contact() => Trouble::CutOffLeader,
            (false, _) => Trouble::StaleOrCutOffStandby,
        };
        let stays = membership.stays(why.is_some().then_some(trouble), self.forwarder.reaches_leader()).await;
        match why {
            None => (StatusCode::OK, "ok".into()),
            Some(why) if stays => (StatusCode::OK, format!("ok, but {why}")),
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        }
    }
}

pub fn routes(health: Health, client: kube::Client, mut metrics: Registry) -> Router {
    metrics.register_collector(Box::new(health.clone()));
    crate::k8s::metrics::register(&mut metrics);
    let metrics = Arc::new(metrics);
    let certs = health.certs.clone();
    // A denial shows the caller that the leader was reached, which an allowed request cannot.
    let probe = post(async move |request: AdmissionRequest| request.deny(probe::answer(&certs.outdated_webhooks())))
        .get(async || "ok");
    let probe = health.forwarder.wrap(Router::new().route(PROBE_PATH, probe));
    let membership = Arc::new(ServiceMembership::default());
    let ready = async move || health.readiness(&membership).await;
    let scrapes = BlockingQueue::default();
    let scrape = async move || {
        let encoded = scrapes.run(move || {
            let mut text = String::new();
            encode(&mut text, &metrics).map(|()| text)
        });
        let text = encoded.await.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    let scrape = get(scrape).route_layer(map_request_with_state(TokenReviewer::new(client), require_reader));
    probe.route("/healthz", get(async || "ok")).route("/readyz", get(ready)).route("/metrics", scrape)
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Health")
    }
}

impl Collector for Health {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut gauge = |name, help, samples: Vec<(Vec<(&str, String)>, i64)>| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            samples.iter().try_for_each(|(labels, value)| family.encode_family(labels)?.encode_gauge(value))
        };
        let build = vec![
            ("git_version", format!("v{}", env!("CARGO_PKG_VERSION"))),
            ("compiler", "rustc".into()),
            ("platform", format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH)),
        ];
        gauge("kueue_build_info", "Always 1. The labels give berth's version.", vec![(build, 1)])?;
        let leads = vec![(Vec::new(), self.lease.is_valid().into())];
        gauge("berth_leader", "Whether this replica holds the Lease.", leads)?;
        let standbys = vec![(Vec::new(), self.lease.standbys().in_sync().len() as i64)];
        gauge("berth_standbys_in_sync", "Standbys that know all of this replica's reservations.", standbys)?;
        let expiry = Vec::from_iter(self.certs.expiry().map(|time| (Vec::new(), time.as_second())));
        gauge("berth_certificate_expiry_timestamp_seconds", "When the serving certificate ends.", expiry)?;
        let bundles = self.certs.callers().into_iter();
        let untrusted = bundles.map(|(name, accepts)| (vec![("object", name)], (!accepts).into())).collect();
        gauge("berth_certificate_untrusted", "Whether this object's caBundle rejects berth's certificate.", untrusted)
    }
}

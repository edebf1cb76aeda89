//! The client through which the leader writes. Without a valid Lease it sends nothing but reads.
//!
//! A write that had already left when its sender was deposed is refused by the API server, under the fencing policy.
//! That is made by `manifests::policies::previous_leader_fence`, and written with the webhooks by `server::certs`.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, Request, Response};
use kube::Client;
use kube::api::ObjectMeta;
use kube::client::Body;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::RwLock;
use tokio::time::{Instant, timeout};
use tower::BoxError;

use super::leader_election::LeaseGuard;
use crate::api::meta::without_managed_fields;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// By then a write with an unknown outcome has failed, or has come back through the watch.
const UNKNOWN_OUTCOME_LIFETIME: Duration = Duration::from_secs(120);

pub struct WriteFence {
    pub client: Client,
    /// Each write in flight holds this lock for reading.
    writes: Arc<RwLock<()>>,
    workload_writes: Arc<Mutex<WorkloadWrites>>,
}

/// Our writes to the status of Workloads, which the next leader must see before it admits.
#[derive(Default)]
struct WorkloadWrites {
    newest_version: u64,
    last_unknown_outcome: Option<Instant>,
}

impl WriteFence {
    pub fn new(inner: Client, lease: LeaseGuard) -> Self {
        let writes = Arc::new(RwLock::new(()));
        let namespace = inner.default_namespace().to_owned();
        let workload_writes = Arc::<Mutex<WorkloadWrites>>::default();
        let (in_flight, log) = (writes.clone(), workload_writes.clone());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (inner, lease, in_flight, log) = (inner.clone(), lease.clone(), in_flight.clone(), log.clone());
            async move {
                let path = request.uri().path();
                // An access review stores nothing, and a standby needs it to start its watches.
                if request.method() == Method::GET || path.starts_with("/apis/authorization.k8s.io/") {
                    return Ok(inner.send(request).await?);
                }
                let is_workload_status =
                    matches!(path.rsplit('/').collect::<Vec<_>>()[..], ["status", _, "workloads", ..]);
                match in_flight.try_read() {
                    Ok(_counted) if lease.is_valid() && is_workload_status => send_noted(&inner, request, &log).await,
                    Ok(_counted) if lease.is_valid() => Ok(inner.send(request).await?),
                    _ => Err(BoxError::from("not sent, as berth does not hold its Lease")),
                }
            }
        });
        Self { client: Client::new(service, namespace), writes, workload_writes }
    }

    /// Once the Lease is given up: whether every write has been answered, so that the next leader will see it.
    pub async fn drain(&self) -> bool {
        timeout(DRAIN_TIMEOUT, self.writes.write()).await.is_ok()
    }

    /// The highest resourceVersion that we have given a Workload, or `None` if a recent write may have given a higher one.
    pub fn newest_workload_write(&self) -> Option<u64> {
        let writes = self.workload_writes.lock();
        let is_known = writes.last_unknown_outcome.is_none_or(|at| at.elapsed() >= UNKNOWN_OUTCOME_LIFETIME);
        is_known.then_some(writes.newest_version)
    }
}

async fn send_noted(
    client: &Client,
    request: Request<Body>,
    log: &Mutex<WorkloadWrites>,
) -> Result<Response<Body>, BoxError> {
    #[derive(Deserialize)]
    struct Stored {
        #[serde(deserialize_with = "without_managed_fields")]
        metadata: ObjectMeta,
    }
    /// Notes the outcome when it is dropped, as a caller that times out drops the request.
    struct Outcome<'a>(&'a Mutex<WorkloadWrites>, Option<u64>);
    impl Drop for Outcome<'_> {
        fn drop(&mut self) {
            let mut log = self.0.lock();
            match self.1 {
                Some(version) => log.newest_version = log.newest_version.max(version),
                None => log.last_unknown_outcome = Some(Instant::now()),
            }
        }
    }

    let mut outcome = Outcome(log, None);
    let (head, body) = client.send(request).await?.into_parts();
    let body = body.collect_bytes().await?;
    let stored = || serde_json::from_slice::<Stored>(&body).ok()?.metadata.resource_version?.parse().ok();
    outcome.1 = if head.status.is_client_error() { Some(0) } else { stored().filter(|_| head.status.is_success()) };
    Ok(Response::from_parts(head, body.into()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn without_a_valid_lease_only_reads_leave() {
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        let server = tower::service_fn(move |_: Request<Body>| {
            counter.fetch_add(1, Ordering::Relaxed);
            std::future::ready(Ok::<_, BoxError>(hyper::Response::new(Body::empty())))
        });
        let fence = WriteFence::new(Client::new(server, "default"), LeaseGuard::default());
        for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            let request = Request::builder().method(&method).uri("/").body(Body::empty()).unwrap();
            assert_eq!(fence.client.send(request).await.is_ok(), method == Method::GET, "{method}");
        }
        assert_eq!(sent.load(Ordering::Relaxed), 1);
    }
}

//! The client through which the leader writes. Without a valid Lease it sends nothing but reads.
//!
//! A write that had already left when its sender was deposed is refused by the API server, under the fencing policy.
//! That is made by `manifests::policies::previous_leader_fence`, and written with the webhooks by `server::certs`.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, Request};
use kube::Client;
use kube::client::Body;
use tokio::sync::RwLock;
use tokio::time::timeout;
use tower::BoxError;

use super::leader_election::LeaseGuard;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct WriteFence {
    pub client: Client,
    /// Each write in flight holds this lock for reading.
    writes: Arc<RwLock<()>>,
}

impl WriteFence {
    pub fn new(inner: Client, lease: LeaseGuard) -> Self {
        let writes = Arc::new(RwLock::new(()));
        let namespace = inner.default_namespace().to_owned();
        let in_flight = writes.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (inner, lease, in_flight) = (inner.clone(), lease.clone(), in_flight.clone());
            async move {
                if request.method() == Method::GET {
                    return Ok(inner.send(request).await?);
                }
                match in_flight.try_read() {
                    Ok(_counted) if lease.is_valid() => Ok(inner.send(request).await?),
                    _ => Err(BoxError::from("not sent, as berth does not hold its Lease")),
                }
            }
        });
        Self { client: Client::new(service, namespace), writes }
    }

    /// Once the Lease is given up: whether every write has been answered, so that the next leader will see it.
    pub async fn drain(&self) -> bool {
        timeout(DRAIN_TIMEOUT, self.writes.write()).await.is_ok()
    }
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

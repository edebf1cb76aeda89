//! The certificates in use. They change while the server runs, and never before the callers are ready for that.

mod reachability;
mod rotation;
mod rotator;
mod sources;
mod tls;
mod webhook_sync;
mod writer;

use std::sync::Arc;

use axum::body::Body;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::RwLock;

pub use self::rotator::CertRotator;
pub use self::sources::{CertSource, gate_token};
pub use self::tls::Acceptor;
use crate::pki::keys::{self, Certificate, Keys};

pub type PeerClient = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>;

#[derive(Clone, Default)]
pub struct CertStore(Arc<RwLock<CurrentCerts>>);

#[derive(Default)]
struct CurrentCerts {
    serving: Option<Arc<Keys>>,
    /// The CAs of clients and of the other replicas.
    authorities: Vec<Certificate>,
    peers: Option<PeerClient>,
    /// Each object with a `caBundle`, and whether it accepts the certificate that we serve.
    callers: Vec<(String, bool)>,
    /// Outside the cluster: the webhook configurations and policies that differ from what the leader would write.
    outdated: Vec<String>,
    /// Whether the API server has ever been able to call us.
    established: bool,
}

impl CertStore {
    pub fn is_established(&self) -> bool {
        self.0.read().established
    }

    pub fn trusts_client(&self, client: &[Certificate]) -> bool {
        keys::is_client_of(&self.0.read().authorities, client)
    }

    /// For calls to another replica.
    pub fn peers(&self) -> Option<PeerClient> {
        self.0.read().peers.clone()
    }

    pub fn expiry(&self) -> Option<jiff::Timestamp> {
        self.0.read().serving.as_ref().map(|keys| keys.expires)
    }

    pub fn outdated_webhooks(&self) -> Vec<String> {
        self.0.read().outdated.clone()
    }

    pub fn callers(&self) -> Vec<(String, bool)> {
        self.0.read().callers.clone()
    }
}

use std::sync::atomic::{AtomicUsize, Ordering};

use hyper::Version;
use hyper::service::service_fn;
use hyper_rustls::DefaultServerNameResolver;
use hyper_util::server::conn::auto;
use rustls::pki_types::PrivateKeyDer;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::pki::cert_dir::crypto;

const WORKLOADS: &str = "/apis/kueue.x-k8s.io/v1beta2/workloads";

fn request(method: &str, url: &str) -> Request<Body> {
    Request::builder().method(method).uri(url).body(Body::empty()).unwrap()
}

#[test]
fn only_watches_and_the_writes_of_queueing_share_a_connection() {
    use Traffic::{Queueing, Watches};
    for (method, url, expected) in [
        ("GET", "/apis/kueue.x-k8s.io/v1beta2/workloads?&watch=true", Some(Queueing)),
        ("PATCH", "/k8s/clusters/a/apis/batch/v1/namespaces/team/jobs/a", Some(Queueing)),
        ("POST", "/api/v1/namespaces/team/events", Some(Queueing)),
        ("GET", "/api/v1/nodes?watch=true", Some(Watches)),
        ("GET", "/api/v1/pods?watch=true", None),
        ("GET", "/apis/kueue.x-k8s.io/v1beta2/workloads?limit=500", None),
        ("POST", "/api/v1/namespaces/team/pods/a/binding", None),
        ("PUT", "/apis/coordination.k8s.io/v1/namespaces/berth/leases/berth", None),
    ] {
        assert_eq!(Traffic::of(&request(method, url)), expected, "{method} {url}");
    }
}

/// Connections to a TLS server with these protocols, its URL, and how many requests it has had. Over HTTP/2, it resets
/// a request whose query is the code of an error.
async fn connect(protocols: &[&str]) -> (Arc<Connections>, String, Arc<AtomicUsize>) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let server = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
    let mut server = server.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    server.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    let (tls, listener) = (TlsAcceptor::from(Arc::new(server)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, requests) = (format!("https://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let counter = requests.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        counter.fetch_add(1, Ordering::Relaxed);
        let code = request.uri().query().and_then(|query| query.parse::<u32>().ok());
        std::future::ready(match code.filter(|_| request.version() == Version::HTTP_2) {
            Some(code) => Err(h2::Error::from(h2::Reason::from(code))),
            None => Ok(Response::new(String::new())),
        })
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, service) = (tls.accept(stream), service.clone());
            tokio::spawn(async move {
                let Ok(stream) = handshake.await else { return };
                _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
            });
        }
    });

    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let client = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
    let client = client.with_root_certificates(roots).with_no_client_auth();
    (Arc::new(Connections::new(client, Arc::new(DefaultServerNameResolver::default()), None)), url, requests)
}

#[tokio::test]
async fn no_request_waits_for_a_stream_and_only_a_refused_one_is_sent_again() {
    let (connections, url, requests) = connect(&["h2", "http/1.1"]).await;
    let send = |query: &str| connections.clone().send(request("POST", &format!("{url}{WORKLOADS}?{query}")));
    let mut open = Vec::new();
    for _ in 0..MAX_STREAMS {
        open.push(send("").await.unwrap());
    }
    assert!(open.iter().all(|response| response.version() == Version::HTTP_2));
    assert_eq!(send("").await.unwrap().version(), Version::HTTP_11);
    open.pop();
    assert_eq!(send("").await.unwrap().version(), Version::HTTP_2);

    requests.store(0, Ordering::Relaxed);
    let refused = send(&u32::from(h2::Reason::REFUSED_STREAM).to_string()).await;
    assert_eq!((refused.unwrap().version(), requests.swap(0, Ordering::Relaxed)), (Version::HTTP_11, 2));
    let failed = send(&u32::from(h2::Reason::INTERNAL_ERROR).to_string()).await;
    assert_eq!((failed.is_err(), requests.load(Ordering::Relaxed)), (true, 1));
}

#[tokio::test]
async fn a_server_without_http2_gets_http1() {
    let (connections, url, _) = connect(&["http/1.1"]).await;
    let response = connections.send(request("POST", &format!("{url}{WORKLOADS}"))).await.unwrap();
    assert_eq!(response.version(), Version::HTTP_11);
}

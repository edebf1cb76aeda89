use std::net::SocketAddr;

use axum::body::Bytes;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use rustls::crypto::CryptoProvider;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::*;
use crate::pki::cert_dir::{CA_CERTIFICATE, CertDir, crypto};
use crate::pki::keys::{certificates, roots};
use crate::server::body::memory_budget::TOTAL;
use crate::server::certs::{CertRotator, CertSource};
use crate::server::scheduler_name_webhook;
use crate::server::webhook::conversion_routes;

async fn start(limits: ConnectionLimits) -> (SocketAddr, TlsConnector) {
    start_with_budget(limits).await.0
}

async fn start_with_budget(limits: ConnectionLimits) -> ((SocketAddr, TlsConnector), Arc<MemoryBudget>) {
    start_with_tls(limits, &TlsSettings::default(), crypto()).await
}

/// `offered` is what the client offers.
async fn start_with_tls(
    limits: ConnectionLimits,
    tls: &TlsSettings,
    offered: Arc<CryptoProvider>,
) -> ((SocketAddr, TlsConnector), Arc<MemoryBudget>) {
    let directory = tempfile::tempdir().unwrap();
    let certs = CertDir::new(directory.path());
    certs.fill("localhost").unwrap();
    let client = rustls::ClientConfig::builder_with_provider(offered).with_safe_default_protocol_versions().unwrap();
    let client = client.with_root_certificates(roots(&certificates(&certs.read(CA_CERTIFICATE).unwrap())));
    let store = CertRotator::new(CertSource::Directory(certs), Arc::default()).unwrap().certs();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::new(store, tls, conversion_routes().merge(scheduler_name_webhook::routes()), limits).unwrap();
    let budget = server.budget.clone();
    tokio::spawn(server.serve(listener, CancellationToken::new()));
    ((address, Arc::new(client.with_no_client_auth()).into()), budget)
}

async fn connect((server, tls): &(SocketAddr, TlsConnector), from: u8) -> std::io::Result<TlsStream<TcpStream>> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, from], 0).into())?;
    tls.connect("localhost".try_into().unwrap(), socket.connect(*server).await?).await
}

#[tokio::test]
async fn a_handshake_succeeds_only_with_the_version_suites_and_curves_that_the_settings_allow() {
    // A client's one suite and one curve: TLS 1.3, then TLS 1.2 with AES-128, AES-256 and ChaCha20.
    let clients = [(0x1301, 29), (0x1302, 24), (0xc02b, 23), (0xc02c, 29), (0xcca9, 29)];
    let only = |suite: &str| json!({"cipherSuites": [suite]});
    for (settings, expected) in [
        (json!({"minVersion": ""}), [true; 5]),
        (json!({"minVersion": "VersionTLS13"}), [true, true, false, false, false]),
        (only("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"), [true, true, true, false, false]),
        (only("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"), [true, true, false, true, false]),
        (only("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"), [true, true, false, false, true]),
        (only("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"), [true, true, false, false, false]),
        (only("TLS_AES_128_GCM_SHA256"), [true, true, false, false, false]),
        (json!({"curvePreferences": [24, 23]}), [false, true, true, false, false]),
    ] {
        let (tls, mut outcomes) = (serde_json::from_value(settings.clone()).unwrap(), Vec::new());
        for (suite, curve) in clients {
            let mut offered = Arc::unwrap_or_clone(crypto());
            offered.cipher_suites.retain(|known| u16::from(known.suite()) == suite);
            offered.kx_groups.retain(|known| u16::from(known.name()) == curve);
            let (server, _) = start_with_tls(ConnectionLimits::DEFAULT, &tls, offered.into()).await;
            outcomes.push(connect(&server, 1).await.is_ok());
        }
        assert_eq!(outcomes, expected, "{settings}");
    }
}

#[tokio::test]
async fn a_client_that_sends_a_key_share_for_x25519_is_asked_for_no_other() {
    use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};

    // Go's order, which has a share for the first only.
    let offered = CryptoProvider { kx_groups: vec![X25519, SECP256R1, SECP384R1], ..Arc::unwrap_or_clone(crypto()) };
    let (server, _) = start_with_tls(ConnectionLimits::DEFAULT, &TlsSettings::default(), offered.into()).await;
    let stream = connect(&server, 1).await.unwrap();
    assert_eq!(stream.get_ref().1.handshake_kind(), Some(rustls::HandshakeKind::Full));
}

#[tokio::test]
async fn one_address_cannot_take_every_connection() {
    let server = start(ConnectionLimits { connections: 3, per_address: 2, ..ConnectionLimits::DEFAULT }).await;
    let mut held = Vec::new();
    for from in [1, 1, 1, 2, 3] {
        held.push(connect(&server, from).await.ok());
    }
    assert_eq!(held.iter().map(Option::is_some).collect::<Vec<_>>(), [true, true, false, true, false]);
    held.clear();
    let again = async { while connect(&server, 1).await.is_err() {} };
    timeout(Duration::from_secs(60), again).await.expect("closed connections must stop counting");
}

#[tokio::test]
async fn a_client_that_stalls_at_any_stage_is_closed() {
    let short = Duration::from_millis(100);
    let deadline = ConnectionLimits::DEFAULT.handshake / 2;
    let mut silent =
        TcpStream::connect(start(ConnectionLimits { handshake: short, ..ConnectionLimits::DEFAULT }).await.0)
            .await
            .unwrap();
    assert!(timeout(deadline, silent.read_to_end(&mut Vec::new())).await.is_ok());

    let server = start(ConnectionLimits { idle: short, ..ConnectionLimits::DEFAULT }).await;
    for sent in ["", "PRI * HTTP/2.0", "POST / HTTP/1.1\r\nhost: be", "GET / HTTP/1.1\r\nhost: berth\r\n\r\n"] {
        let mut stream = connect(&server, 1).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        assert!(timeout(deadline, stream.read_to_end(&mut Vec::new())).await.is_ok(), "{sent:?}");
    }
}

const PATIENCE: Duration = Duration::from_secs(60);
const REVIEW: &str = r#"{"request": {"uid": "1", "operation": "CREATE", "object": OBJECT}}"#;

async fn client(server: &(SocketAddr, TlsConnector)) -> SendRequest<Body> {
    let stream = TokioIo::new(connect(server, 1).await.unwrap());
    let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

fn post(path: &str, body: impl Into<Body>) -> hyper::Request<Body> {
    hyper::Request::post(format!("https://localhost{path}")).body(body.into()).unwrap()
}

async fn call(server: &(SocketAddr, TlsConnector), path: &str, body: String) -> (u16, String) {
    let (head, body) = client(server).await.send_request(post(path, body)).await.unwrap().into_parts();
    (head.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

fn conversion(objects: &[Value]) -> String {
    json!({"request": {"uid": "1", "desiredAPIVersion": "kueue.x-k8s.io/v1beta1", "objects": objects}}).to_string()
}

fn workload(fields: Value) -> Value {
    let mut object = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload"});
    json_patch::merge(&mut object, &fields);
    object
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("the condition must come true");
}

#[tokio::test]
async fn unfinished_bodies_lose_their_connections_and_other_calls_are_answered() {
    let (server, budget) = start_with_budget(ConnectionLimits::DEFAULT).await;
    let (part, mut stalled) = (Bytes::from(vec![b' '; 250_000]), Vec::new());
    for _ in 0..4 {
        let mut client = client(&server).await;
        for _ in 0..STREAMS_PER_CONNECTION {
            let body = stream::iter([Ok::<_, axum::Error>(part.clone())]).chain(stream::pending());
            tokio::spawn(client.send_request(post("/convert", Body::from_stream(body))));
        }
        stalled.push(client);
    }
    until(|| stalled.iter().any(SendRequest::is_closed)).await;
    let job = json!({"env": vec![json!({"name": "A", "value": "b"}); 300]}).to_string();
    for object in ["{}", &job] {
        assert_eq!(call(&server, "/route-pod", REVIEW.replace("OBJECT", object)).await.0, 200);
    }
    assert!(budget.used() <= TOTAL);
}

#[tokio::test]
async fn a_response_stays_charged_until_it_has_been_read() {
    let (server, budget) = start_with_budget(ConnectionLimits::DEFAULT).await;
    let objects = vec![workload(json!({"spec": {"queueName": "q".repeat(100_000)}})); 60];
    let mut client = client(&server).await;
    let response = client.send_request(post("/convert", conversion(&objects))).await.unwrap();
    assert!(budget.used() > 6_000_000);
    let answer: Value = serde_json::from_slice(&response.collect().await.unwrap().to_bytes()).unwrap();
    let converted = workload(json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "spec": objects[0]["spec"]}));
    let expected = json!({"uid": "1", "result": {"status": "Success"}, "convertedObjects": vec![converted; 60]});
    assert!(answer["response"] == expected);
    until(|| budget.used() == CONNECTION_BYTES).await;
    drop(client);
    until(|| budget.used() == 0).await;
}

#[tokio::test]
async fn a_conversion_fails_as_a_whole_wherever_its_bad_object_is() {
    let server = start(ConnectionLimits::DEFAULT).await;
    for good in [0, 1, 3000] {
        let objects: Vec<_> = std::iter::repeat_n(workload(json!({})), good).chain([json!({})]).collect();
        let (status, answer) = call(&server, "/convert", conversion(&objects)).await;
        let answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!((status, &answer["response"]["result"]["status"]), (200, &json!("Failure")));
    }
}

#[tokio::test]
async fn a_body_is_refused_for_what_parsing_would_make_of_it() {
    let server = start(ConnectionLimits::DEFAULT).await;
    let tiny = json!(vec![json!({"a": 0}); 70_000]);
    let slice = json!({"domainCount": 100_000, "valuesPerLevel": [{"universal": "a"}], "podCounts": {"universal": 1}});
    let sets = vec![json!({"topologyAssignment": {"slices": [slice]}}); 8];
    let annotations = json!({crate::api::kueue::annotation::V1BETA1_SPEC: tiny.to_string()});
    let cases = [
        ("/route-pod", REVIEW.replace("OBJECT", &tiny.to_string())),
        ("/convert", conversion(&[workload(json!({"spec": tiny}))])),
        ("/convert", conversion(&[workload(json!({"metadata": {"annotations": annotations}}))])),
        ("/convert", conversion(&[workload(json!({"status": {"admission": {"podSetAssignments": sets}}}))])),
    ];
    for (path, body) in cases {
        let (status, message) = call(&server, path, body).await;
        assert!(status == 413 && message.contains("over the limit of 160 MiB"), "{path}: {status} {message:.200}");
    }
}

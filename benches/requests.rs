//! The peak memory of a real `berth serve` under bodies that are costly to hold or to parse, while calls like the API
//! server's go on. It fails if berth grows by more than 256 MiB, or fails such a call.
//!
//! `cargo bench --bench requests [-- WORD]` runs the cases whose name has the word in it.

mod served;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::body::{Body, Bytes};
use berth::pki::cert_dir::crypto;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use served::{ApiServer, Served};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

const LIMIT_MIB: f64 = 256.0;
const MIB: usize = 1 << 20;
const V1BETA1: &str = r#""apiVersion":"kueue.x-k8s.io/v1beta1","kind":"Workload""#;

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Finishes,
    NeverFinishes,
    NeverReads,
}

struct Case {
    name: &'static str,
    path: &'static str,
    body: fn() -> String,
    connections: usize,
    streams: usize,
    client: Client,
}

fn list(item: &str, count: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(count - 1))
}

fn conversion(objects: &str) -> String {
    format!(r#"{{"request":{{"uid":"1","desiredAPIVersion":"kueue.x-k8s.io/v1beta2","objects":{objects}}}}}"#)
}

fn one_workload(spec: &str) -> String {
    conversion(&format!(r#"[{{{V1BETA1},"metadata":{{}},"spec":{{"x":{spec}}}}}]"#))
}

fn workloads(count: usize) -> String {
    conversion(&list(&format!(r#"{{{V1BETA1},"metadata":{{"name":"{}"}}}}"#, "w".repeat(4000)), count))
}

fn review(object: &str) -> String {
    format!(
        r#"{{"request":{{"uid":"1","operation":"CREATE","namespace":"team","resource":{{"resource":"pods"}},"object":{object}}}}}"#
    )
}

fn job(pod_spec: &str) -> String {
    let metadata = r#"{"name":"job","labels":{"kueue.x-k8s.io/queue-name":"main"}}"#;
    review(&format!(
        r#"{{"apiVersion":"batch/v1","kind":"Job","metadata":{metadata},"spec":{{"template":{{"spec":{pod_spec}}}}}}}"#
    ))
}

/// The counts of small values are just under what the budget accepts, so these cases check its estimate.
fn cases() -> Vec<Case> {
    let four = |name, path, body| Case { name, path, body, connections: 4, streams: 1, client: Client::Finishes };
    let one = |name, path, body| Case { connections: 1, ..four(name, path, body) };
    let unfinished = |name, body, connections, streams| Case {
        connections,
        streams,
        client: Client::NeverFinishes,
        ..four(name, "/convert", body)
    };
    vec![
        four("32 MiB of empty objects", "/convert", || conversion(&list("{}", 32 * MIB / 3))),
        four("32 MiB of tiny objects in one", "/convert", || one_workload(&list(r#"{"a":0}"#, 4 * MIB))),
        four("120 MiB of Workloads", "/convert", || workloads(30_500)),
        four("120 MiB in one misplaced string", "/convert", || format!(r#"{{"request":"{}"}}"#, "a".repeat(120 * MIB))),
        four("a Workload of maps", "/convert", || one_workload(&list(r#"{"a":0}"#, 54_000))),
        four("a Workload of lists", "/convert", || one_workload(&list("[0]", 185_000))),
        four("a Workload of numbers", "/convert", || one_workload(&list("0", 480_000))),
        four("a Job of maps", "/mutate-batch-v1-job", || job(&format!(r#"{{"x":{}}}"#, list(r#"{"a":0}"#, 54_000)))),
        four("a Job of containers", "/validate-batch-v1-job", || {
            job(&format!(r#"{{"containers":{}}}"#, list("{}", 54_000)))
        }),
        four("a ClusterQueue of bad names", "/validate-kueue-x-k8s-io-v1beta2-clusterqueue", || {
            let group = format!(r#"{{"coveredResources":{},"flavors":[]}}"#, list(r#""""#, 470_000));
            review(&format!(r#"{{"metadata":{{"name":"q"}},"spec":{{"resourceGroups":[{group}]}}}}"#))
        }),
        four("a pod of containers", "/gate/warn", || {
            review(&format!(r#"{{"spec":{{"containers":{}}}}}"#, list("{}", 54_000)))
        }),
        one("100 MiB of whole Nodes", "/extender/filter", || {
            let node = format!(
                r#"{{"metadata":{{"name":"n"}},"status":{{"images":[{{"names":["{}"]}}]}}}}"#,
                "i".repeat(20_900)
            );
            format!(r#"{{"Pod":{{}},"Nodes":{{"items":{}}}}}"#, list(&node, 5000))
        }),
        unfinished("16 x 250 unfinished bodies of 250 kB", || " ".repeat(250_000), 16, 250),
        unfinished("900 x 20 unfinished bodies of 10 kB", || " ".repeat(10_000), 900, 20),
        unfinished("8 unfinished bodies of 60 MiB", || " ".repeat(60 * MIB), 8, 1),
        Case {
            streams: 8,
            client: Client::NeverReads,
            ..four("32 unread responses of 16 MiB", "/convert", || workloads(4000))
        },
    ]
}

async fn connect(served: &Served, with_certificate: bool) -> Result<SendRequest<Body>> {
    let file = |name| served.workspace.directory().join(name);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(file("ca.crt"))?)?;
    let config = rustls::ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots);
    let config = if with_certificate {
        let chain = vec![CertificateDer::from_pem_file(file("client.crt"))?];
        config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(file("client.key"))?)?
    } else {
        config.with_no_client_auth()
    };
    let tcp = tokio::net::TcpStream::connect(served.address).await?;
    tcp.set_nodelay(true)?;
    let stream = TlsConnector::from(Arc::new(config)).connect(served.address.ip().into(), tcp).await?;
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

fn post(path: &str, body: Body) -> Result<hyper::Request<Body>> {
    Ok(hyper::Request::post(format!("https://berth{path}")).body(body)?)
}

/// The status of each answer, or 0 for a closed connection.
async fn load(served: &Served, case: &Case, body: Bytes) -> Result<Vec<u16>> {
    let (mut calls, mut clients, behaviour) = (JoinSet::new(), Vec::new(), case.client);
    for _ in 0..case.connections {
        let mut client = connect(served, case.path.starts_with("/extender")).await?;
        for _ in 0..case.streams {
            let body = match behaviour {
                Client::NeverFinishes => {
                    Body::from_stream(stream::iter([anyhow::Ok(body.clone())]).chain(stream::pending()))
                }
                _ => body.clone().into(),
            };
            let response = client.send_request(post(&case.path.replace("/gate", &served.binding_path), body)?);
            calls.spawn(async move {
                let Ok(response) = response.await else { return 0 };
                let status = response.status().as_u16();
                if behaviour == Client::NeverReads && status == 200 {
                    std::future::pending::<()>().await;
                }
                response.collect().await.map_or(0, |_| status)
            });
        }
        clients.push(client);
    }
    let (mut statuses, patience) =
        (Vec::new(), Duration::from_secs(if behaviour == Client::Finishes { 120 } else { 8 }));
    let gather = async {
        while let Some(status) = calls.join_next().await {
            statuses.extend(status);
        }
    };
    _ = tokio::time::timeout(patience, gather).await;
    Ok(statuses)
}

/// Runs until a call fails. The API server shows no certificate either.
async fn call_as_api_server(served: &Served, slowest: &mut Duration) -> Result<Vec<u16>> {
    let mut client = connect(served, false).await?;
    let job =
        job(&format!(r#"{{"containers":[{{"name":"app","env":{}}}]}}"#, list(r#"{"name":"A","value":"b"}"#, 200)));
    loop {
        for (path, body) in
            [("/route-pod", review("{}")), ("/mutate-batch-v1-job", job.clone()), ("/convert", workloads(2))]
        {
            let began = Instant::now();
            let response = client.send_request(post(path, body.into())?).await?;
            ensure!(response.status() == 200, "{path} answered {}", response.status());
            response.collect().await?;
            *slowest = began.elapsed().max(*slowest);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn main() -> Result<()> {
    let word = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let mut failed = Vec::new();
    println!("{:<38} {:>9} {:>15}  answers (0: closed)", "case", "peak MiB", "slowest call ms");
    for case in cases().into_iter().filter(|case| case.name.contains(&word)) {
        let served = Served::start(env!("CARGO_BIN_EXE_berth").as_ref(), &ApiServer::default(), "requests")?;
        let (idle, body, mut slowest) = (served.process.peak_mib()?, (case.body)().into(), Duration::ZERO);
        let outcome = tokio::runtime::Runtime::new()?.block_on(async {
            tokio::select! {
                statuses = load(&served, &case, body) => statuses,
                failure = call_as_api_server(&served, &mut slowest) => failure,
            }
        });
        let growth = served.process.peak_mib()? - idle;
        if growth > LIMIT_MIB || outcome.is_err() {
            failed.push(case.name);
        }
        let mut counts = std::collections::BTreeMap::<_, usize>::new();
        outcome.iter().flatten().for_each(|status| *counts.entry(*status).or_default() += 1);
        let answers = outcome.map_or_else(|error| format!("{error:#}"), |_| format!("{counts:?}"));
        println!("{:<38} {growth:>9.0} {:>15}  {answers}", case.name, slowest.as_millis());
    }
    ensure!(failed.is_empty(), "failed: {failed:?}");
    Ok(())
}

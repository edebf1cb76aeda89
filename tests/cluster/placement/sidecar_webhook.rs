//! A mutating webhook that adds a container to each pod of one namespace, as a service mesh does.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::harness::*;

/// Returns once the API server calls it. It serves on loopback until the tests end.
pub fn inject_sidecar(cluster: &Cluster, namespace: &str, sidecar: Value) -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = ServerConfig::builder_with_provider(berth::pki::cert_dir::crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let webhook = json!({
        "name": "sidecar.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://{}", listener.local_addr()?), "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    });
    let patch =
        json!([{"op": "add", "path": "/spec/containers/-", "value": with(sidecar, json!({"image": "nothing:1"}))}]);
    let tls = Arc::new(tls);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (tls, patch) = (tls.clone(), patch.clone());
            std::thread::spawn(move || answer(stream, tls, &patch));
        }
    });
    let configuration = json!({"metadata": {"name": format!("sidecar-{namespace}")}, "webhooks": [webhook]});
    cluster.create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", &configuration)?;
    cluster.wait_until("the sidecar webhook to be called", || {
        let pod = cluster
            .create(&format!("{}?dryRun=All", objects::pods(namespace)), &objects::guaranteed_pod("probe", 1))?;
        Ok(objects::items(&pod["spec"]["containers"]).len() == 2)
    })
}

fn answer(stream: TcpStream, tls: Arc<ServerConfig>, patch: &Value) -> Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, stream));
    let headers: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = headers.iter().find_map(|line| line.strip_prefix("Content-Length: ")).context("no length")?;
    let review: Value = serde_json::from_reader(stream.by_ref().take(length.parse()?))?;
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    write!(stream.get_mut(), "{head}\r\n\r\n{body}")?;
    Ok(stream.get_mut().flush()?)
}

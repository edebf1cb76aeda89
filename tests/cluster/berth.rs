//! The server as a process: its port, its Lease and its start-up errors.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::harness::{self, *};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth";

/// Sends these bytes, without a client certificate, and returns the answer's status and body.
fn exchange(berth: &Berth, head: &str, body: &[u8]) -> Result<(u16, String)> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(berth.cert_dir.join("ca.crt"))?)?;
    let config = rustls::ClientConfig::builder_with_provider(berth::pki::cert_dir::crypto());
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let session = rustls::ClientConnection::new(Arc::new(config), "127.0.0.1".try_into()?)?;
    let mut stream = rustls::StreamOwned::new(session, TcpStream::connect(berth.url.trim_start_matches("https://"))?);
    stream.write_all(&[head.as_bytes(), b"\r\nhost: berth\r\nconnection: close\r\n\r\n", body].concat())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    Ok((head[9..12].parse()?, body.to_owned()))
}

#[test]
fn bad_requests_get_a_quick_refusal_and_the_server_carries_on() -> Result<()> {
    let cluster = harness::control_plane()?;
    let berth = cluster.start_berth("")?;
    let binding_path = format!("/gate/{}/check", std::fs::read_to_string(berth.cert_dir.join("gate.token"))?);
    let nested = format!(r#"{{"unknown": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let bodies: [(&[u8], &str); 6] = [
        (b"", "EOF"),
        (b"not json", "cannot read the body"),
        (br#"{"request": {"uid": "1", "operation": "CRE"#, "EOF"),
        (br#"{"Pod": {"spec": {"priority": "high"}}, "request": {"uid": 1}}"#, "invalid type"),
        (b"{\"\xff\": 1}", "not UTF-8"),
        (nested.as_bytes(), "nests deeper than 100"),
    ];
    for path in
        [&binding_path, "/extender/filter", "/extender/prioritize", "/mutate-batch-v1-job", "/validate-batch-v1-job"]
    {
        for (body, words) in bodies {
            let error = berth.api.request("POST", path, "application/json", body.to_vec()).unwrap_err();
            let ApiError { status, message } = error.downcast_ref().with_context(|| format!("{error:#}"))?;
            assert!(*status == 400 && message.contains(words), "{path}: {status} {message}");
        }
    }
    // The answer comes although the body never does.
    let (status, message) =
        exchange(&berth, &format!("POST {binding_path} HTTP/1.1\r\ncontent-length: 9000000"), b"{")?;
    assert_eq!((status, message.as_str()), (413, "the body is over the limit of 8 MiB"));

    for (path, words) in [("/extender/filter", "client certificate"), ("/gate/guess/check", "wrong gate token")] {
        let (status, message) = exchange(&berth, &format!("POST {path} HTTP/1.1\r\ncontent-length: 0"), b"")?;
        assert!(status == 403 && message.contains(words), "{path}: {status} {message}");
    }
    let huge = json!({
        "spec": {"containers": [objects::container("app", json!({"cpu": "1e999"}))]},
        "status": {"qosClass": "Guaranteed"},
    });
    let answer = berth.api.create("/extender/filter", &json!({"Pod": huge, "NodeNames": ["any"]}))?;
    assert_eq!(answer["FailedAndUnresolvableNodes"]["any"], "refused by berth: the pod cannot be read");
    // The API server refuses the first watch of a new CRD, which the answer mentions until the retry.
    let is_ready = || Ok(exchange(&berth, "GET /readyz HTTP/1.1", b"")? == (200, "ok".into()));
    cluster.wait_until("a plain answer of readiness", is_ready)
}

#[test]
fn only_the_leader_answers_for_a_pinning_pod() -> Result<()> {
    let cluster = harness::control_plane()?;
    let config = "leaderElection: {leaseDuration: 4s, renewDeadline: 3s, retryPeriod: 500ms}";
    let first = cluster.start_berth(config)?;
    let second = cluster.prepare_berth(config)?;
    second.spawn()?;
    cluster.wait_until("the second to wait", || Ok(second.log_text().contains("waiting for the Lease")))?;
    let args = json!({"Pod": objects::guaranteed_pod("pinned", 1), "NodeNames": []});
    assert_eq!(second.api.text("/healthz")?, "ok");
    let ordinary = second.api.create("/extender/filter", &json!({"Pod": {}, "NodeNames": ["any"]}))?;
    assert_eq!(ordinary["NodeNames"], json!(["any"]));
    assert!(format!("{:#}", second.api.create("/extender/filter", &args).unwrap_err()).contains("503"));

    first.stop()?;
    cluster.wait_until("the second to lead", || Ok(second.api.create("/extender/filter", &args).is_ok()))?;
    assert!(!second.log_text().contains("did not hand over"));

    second.pause()?;
    first.start()?;
    assert!(first.log_text().contains("did not hand over"));
    second.resume()?;
    assert!(second.api.create("/extender/filter", &args).is_err());
    let status = loop {
        match second.take_exit()? {
            Some(status) => break status,
            None => std::thread::yield_now(),
        }
    };
    assert!(!status.success() && second.log_text().contains("now belongs to"));

    first.stop()?;
    assert!(cluster.get(LEASE)?["spec"]["holderIdentity"].is_null());
    Ok(())
}

#[test]
fn start_up_errors_name_the_way_out() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let run = |arguments: &[&str]| -> Result<String> {
        let output = Command::new(BERTH).current_dir(&directory).args(arguments).output()?;
        assert!(!output.status.success(), "{arguments:?}");
        Ok(String::from_utf8(output.stderr)?)
    };
    let cases: [(&[&str], &str); 3] = [
        (&["manifests", "--url", "http://berth:80", "--cert-dir", "certs"], "https://HOST:PORT"),
        (&["scheduler-config", "--url", "https://berth/path", "--cert-dir", "certs"], "with no path"),
        (&["serve", "--listen", "127.0.0.1:0", "--cert-dir", "certs", "--kubeconfig", "absent"], "kubeconfig absent"),
    ];
    for (arguments, words) in cases {
        let message = run(arguments)?;
        assert!(message.contains(words), "{message}");
    }
    Ok(())
}

//! Who may do what to an installed berth, and the change of its CA. These are steps of longer tests.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::fixture::*;
use crate::harness::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth::pki::ca::renew;
use berth::pki::cert_dir::CertFiles;

fn certificate_user(certificate: &str, key: &str) -> Value {
    json!({"client-certificate-data": BASE64_STANDARD.encode(certificate), "client-key-data": BASE64_STANDARD.encode(key)})
}

/// The answers are the same from the leader and from the replica that forwards.
pub fn each_replica_checks_its_callers(fixture: &InstallFixture) -> Result<()> {
    let (own, bundle) = (fixture.secret("berth-scheduler-tls")?, fixture.bundle()?);
    let foreign = renew(&CertFiles::new(), &CertFiles::new(), &["berth".into()], jiff::Timestamp::now())?
        .context("no certificates")?;
    fixture.kubectl(&["-n", &fixture.namespace, "create", "serviceaccount", "prometheus"])?;
    let account = format!("--serviceaccount={}:prometheus", fixture.namespace);
    fixture.kubectl(&["create", "clusterrolebinding", "prometheus", "--clusterrole=berth-metrics-reader", &account])?;
    let (args, mut leaders) = (json!({"Pod": {}, "NodeNames": []}), 0);
    for pod in fixture.ready("server")? {
        let connect = |user| fixture.connect(&pod, &bundle, user);
        for user in [json!({}), certificate_user(&foreign["client.crt"], &foreign["client.key"])] {
            let untrusted = || connect(user.clone());
            assert_fails(untrusted()?.create("/extender/filter", &args), "needs a client certificate");
            assert_fails(untrusted()?.create("/gate/0123456789abcdef/check", &json!({})), "wrong gate token");
            assert_fails(untrusted()?.text("/metrics"), "401");
            assert_fails(
                untrusted()?.get("/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/any/pendingworkloads"),
                "401",
            );
        }
        connect(certificate_user(&own["tls.crt"], &own["tls.key"]))?.create("/extender/filter", &args)?;
        assert_fails(connect(json!({"token": "made-up"}))?.text("/metrics"), "does not know this token");
        assert_fails(
            connect(json!({"token": fixture.token("default", None)?}))?.text("/metrics"),
            "berth-metrics-reader",
        );
        let metrics = connect(json!({"token": fixture.token("prometheus", None)?}))?.text("/metrics")?;
        assert!(metrics.contains("kueue_build_info{git_version=\"v"), "{metrics}");
        leaders += metrics.lines().filter(|line| line.starts_with("berth_leader") && line.ends_with(" 1")).count();
    }
    assert_eq!(leaders, 1);
    Ok(())
}

pub fn an_agent_writes_only_for_its_own_node(fixture: &InstallFixture) -> Result<()> {
    let pod =
        fixture.pods_of("agent")?.into_iter().find(|pod| pod["spec"]["nodeName"] == "n0").context("no agent on n0")?;
    for (agent, own) in
        [(fixture.acting_as("berth-agent", Some(name_of(&pod)))?, "n0"), (fixture.acting_as("berth-agent", None)?, "")]
    {
        for node in ["n0", "n1"] {
            let report = with(fixture.get(&objects::node_report(node))?, json!({"spec": {"freeSummary": "made up"}}));
            let lease = objects::agent_lease(node);
            let writes = [
                agent.replace(&format!("{}?dryRun=All", objects::node_report(node)), &report).map(drop),
                agent.patch(&format!("{lease}?dryRun=All"), &json!({"spec": {"leaseDurationSeconds": 5}})).map(drop),
                agent.request("DELETE", &lease, "application/json", br#"{"dryRun": ["All"]}"#.into()).map(drop),
            ];
            writes.into_iter().for_each(|write| {
                if node == own { write.unwrap() } else { assert_fails(write, "an agent may write only") }
            });
        }
        let leaders = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/berth?dryRun=All", fixture.namespace);
        assert_fails(agent.patch(&leaders, &json!({"spec": {"holderIdentity": "agent"}})), "an agent may write only");
    }
    Ok(())
}

pub fn the_server_is_not_root_and_cannot_write_its_files(fixture: &InstallFixture) -> Result<()> {
    let process = format!("/proc/{}", fixture.process(&fixture.leader()?)?.pid()?);
    assert_eq!(std::fs::read_to_string(format!("{process}/uid_map"))?.split_whitespace().next(), Some("65532"));
    let refusal = std::fs::write(format!("{process}/root/file"), "").unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    Ok(())
}

/// Jobs arrive five times a second throughout. The API server keeps its connections, so new ones are tried as well.
pub fn the_ca_changes_with_no_failed_request(
    fixture: &InstallFixture,
    tenant: &str,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    fixture.add_tenant(tenant, 0)?;
    let (old, done, replicas) =
        (fixture.secret("berth-tls")?["ca.crt"].clone(), AtomicBool::new(false), fixture.ready("server")?);
    let processes = || replicas.iter().map(|pod| fixture.process(name_of(pod))?.pid()).collect::<Result<Vec<_>>>();
    let before = processes()?;
    let request = |number: usize| -> Result<()> {
        fixture.submit(tenant, &format!("job-{number}"), objects::guaranteed(1))?;
        let bundle = fixture.bundle()?;
        replicas.iter().try_for_each(|pod| fixture.connect(pod, &bundle, json!({}))?.text("/probe").map(drop))
    };
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            (1..).take_while(|_| !done.load(Ordering::Relaxed)).try_for_each(|number| {
                std::thread::sleep(Duration::from_millis(200));
                request(number)
            })
        });
        let changed = change().and_then(|()| fixture.await_new_ca(&old)).and_then(|()| request(0));
        done.store(true, Ordering::Relaxed);
        load.join().unwrap().and(changed)
    })?;
    assert_eq!(processes()?, before);
    Ok(())
}

pub fn blanked_bundles_are_restored(fixture: &InstallFixture) -> Result<()> {
    let fields = [
        (format!("{ADMISSION}/mutatingwebhookconfigurations/berth-queueing"), "/webhooks/1/clientConfig/caBundle"),
        (format!("{ADMISSION}/validatingwebhookconfigurations/berth-placement"), "/webhooks/0/clientConfig/caBundle"),
        ("/apis/apiregistration.k8s.io/v1/apiservices/v1beta2.visibility.kueue.x-k8s.io".into(), "/spec/caBundle"),
        (
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterqueues.kueue.x-k8s.io".into(),
            "/spec/conversion/webhook/clientConfig/caBundle",
        ),
    ];
    for (path, field) in fields {
        let before = fixture.get(&path)?.pointer(field).cloned().context(field)?;
        assert_eq!(fixture.patch(&path, &json!([{"op": "remove", "path": field}]))?.pointer(field), None);
        fixture
            .wait_until(&format!("the bundle of {path}"), || Ok(fixture.get(&path)?.pointer(field) == Some(&before)))?;
    }
    Ok(())
}

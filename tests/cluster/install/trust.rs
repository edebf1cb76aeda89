//! Who may do what to an installed berth, and the change of its authority. These are steps of longer tests.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth::install::authority::renew;
use berth::install::certificates::Files;

use super::rig::*;
use crate::harness::*;

fn certificate_user(certificate: &str, key: &str) -> Value {
    json!({"client-certificate-data": BASE64_STANDARD.encode(certificate), "client-key-data": BASE64_STANDARD.encode(key)})
}

/// The answers are the same from the leader and from the replica that forwards.
pub fn each_replica_checks_its_callers(rig: &Rig) -> Result<()> {
    let (own, bundle) = (rig.secret("berth-scheduler-tls")?, rig.bundle()?);
    let foreign =
        renew(&Files::new(), &Files::new(), &["berth".into()], jiff::Timestamp::now())?.context("no certificates")?;
    rig.kubectl(&["-n", &rig.namespace, "create", "serviceaccount", "prometheus"])?;
    let account = format!("--serviceaccount={}:prometheus", rig.namespace);
    rig.kubectl(&["create", "clusterrolebinding", "prometheus", "--clusterrole=berth-metrics-reader", &account])?;
    let (question, mut leaders) = (json!({"Pod": {}, "NodeNames": []}), 0);
    for pod in rig.ready("server")? {
        let connect = |user| rig.connect(&pod, &bundle, user);
        for user in [json!({}), certificate_user(&foreign["client.crt"], &foreign["client.key"])] {
            let stranger = || connect(user.clone());
            assert_fails(stranger()?.create("/extender/filter", &question), "needs a client certificate");
            assert_fails(stranger()?.create("/gate/0123456789abcdef/check", &json!({})), "wrong gate token");
            assert_fails(stranger()?.text("/metrics"), "401");
            assert_fails(
                stranger()?.get("/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/any/pendingworkloads"),
                "401",
            );
        }
        connect(certificate_user(&own["tls.crt"], &own["tls.key"]))?.create("/extender/filter", &question)?;
        assert_fails(connect(json!({"token": "made-up"}))?.text("/metrics"), "does not know this token");
        assert_fails(connect(json!({"token": rig.token("default", None)?}))?.text("/metrics"), "berth-metrics-reader");
        let metrics = connect(json!({"token": rig.token("prometheus", None)?}))?.text("/metrics")?;
        assert!(metrics.contains("kueue_build_info{git_version=\"v"), "{metrics}");
        leaders += metrics.lines().filter(|line| line.starts_with("berth_leader") && line.ends_with(" 1")).count();
    }
    assert_eq!(leaders, 1);
    Ok(())
}

pub fn an_agent_writes_only_for_its_own_node(rig: &Rig) -> Result<()> {
    let pod =
        rig.pods_of("agent")?.into_iter().find(|pod| pod["spec"]["nodeName"] == "n0").context("no agent on n0")?;
    for (agent, own) in
        [(rig.acting_as("berth-agent", Some(name_of(&pod)))?, "n0"), (rig.acting_as("berth-agent", None)?, "")]
    {
        for node in ["n0", "n1"] {
            let report = with(rig.get(&objects::node_report(node))?, json!({"spec": {"freeSummary": "made up"}}));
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
        let leaders = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/berth?dryRun=All", rig.namespace);
        assert_fails(agent.patch(&leaders, &json!({"spec": {"holderIdentity": "agent"}})), "an agent may write only");
    }
    Ok(())
}

pub fn the_server_is_not_root_and_cannot_write_its_files(rig: &Rig) -> Result<()> {
    let process = format!("/proc/{}", rig.process(&rig.leader()?)?.pid()?);
    assert_eq!(std::fs::read_to_string(format!("{process}/uid_map"))?.split_whitespace().next(), Some("65532"));
    let refusal = std::fs::write(format!("{process}/root/file"), "").unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    Ok(())
}

/// Jobs arrive five times a second throughout. The API server keeps its connections, so new ones are tried as well.
pub fn the_authority_changes_with_no_failed_request(
    rig: &Rig,
    team: &str,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    rig.add_team(team, 0)?;
    let (old, done, replicas) =
        (rig.secret("berth-tls")?["ca.crt"].clone(), AtomicBool::new(false), rig.ready("server")?);
    let processes = || replicas.iter().map(|pod| rig.process(name_of(pod))?.pid()).collect::<Result<Vec<_>>>();
    let before = processes()?;
    let request = |number: usize| -> Result<()> {
        rig.submit(team, &format!("job-{number}"), objects::guaranteed(1))?;
        let bundle = rig.bundle()?;
        replicas.iter().try_for_each(|pod| rig.connect(pod, &bundle, json!({}))?.text("/probe").map(drop))
    };
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            (1..).take_while(|_| !done.load(Ordering::Relaxed)).try_for_each(|number| {
                std::thread::sleep(Duration::from_millis(200));
                request(number)
            })
        });
        let changed = change().and_then(|()| rig.await_new_authority(&old)).and_then(|()| request(0));
        done.store(true, Ordering::Relaxed);
        load.join().unwrap().and(changed)
    })?;
    assert_eq!(processes()?, before);
    Ok(())
}

pub fn blanked_bundles_are_restored(rig: &Rig) -> Result<()> {
    let places = [
        (format!("{ADMISSION}/mutatingwebhookconfigurations/berth-queueing"), "/webhooks/1/clientConfig/caBundle"),
        (format!("{ADMISSION}/validatingwebhookconfigurations/berth-placement"), "/webhooks/0/clientConfig/caBundle"),
        ("/apis/apiregistration.k8s.io/v1/apiservices/v1beta2.visibility.kueue.x-k8s.io".into(), "/spec/caBundle"),
        (
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterqueues.kueue.x-k8s.io".into(),
            "/spec/conversion/webhook/clientConfig/caBundle",
        ),
    ];
    for (path, field) in places {
        let before = rig.get(&path)?.pointer(field).cloned().context(field)?;
        assert_eq!(rig.patch(&path, &json!([{"op": "remove", "path": field}]))?.pointer(field), None);
        rig.wait_until(&format!("the bundle of {path}"), || Ok(rig.get(&path)?.pointer(field) == Some(&before)))?;
    }
    Ok(())
}

//! `berth install`, `doctor` and `uninstall`, and the manifest under repeated applies, with a user's own CA.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::certificates;
use super::fixture::*;
use crate::harness::*;

#[test]
fn an_install_is_checked_applied_again_and_removed() -> Result<()> {
    let fixture = InstallFixture::start(2)?;
    assert_fails(fixture.berth(&["doctor"]), "Run `berth install`");
    assert_fails(fixture.berth(&["install"]), "deploy/Dockerfile");
    assert_fails(fixture.berth(&["migrate", "--dry-run"]), "found no Deployment of Kueue");
    let without_crds = fixture.values(json!({"crds": {"enabled": false}}))?;
    assert_fails(fixture.berth(&["install", "-f", &without_crds]), "crds.enabled is false, and the");
    assert_fails(fixture.berth(&["migrate", "--dry-run", "-f", &without_crds]), "leave crds.enabled on");
    let values = fixture.values(json!({"certificates": "own-ca", "wiring": "cluster-scheduler"}))?;
    assert_fails(fixture.berth(&["install", "-f", &values, "--timeout", "1s"]), "0 of 2 replicas");
    assert_fails(fixture.berth(&["doctor"]), "the Secret berth-system/berth-tls: it does not exist");

    store_certificates(&fixture, &berth::api::install_names::hosts(&fixture.namespace))?;
    fixture.berth(&["install", "-f", &values])?;
    fixture.add_tenant("team", 2)?;
    fixture.await_health()?;
    assert_fails(fixture.berth(&["install", "-f", &values, "-n", "other"]), "installed in the namespace berth-system");
    assert_fails(fixture.berth(&["install", "-f", &values, "--beside-kueue"]), "berth does the queueing here");
    repeated_applies_change_nothing(&fixture, &values)?;

    store_certificates(&fixture, &["wrong.example.com".into()])?;
    assert_fails(fixture.berth(&["doctor"]), "berth-system/berth-tls: tls.crt does not name berth.berth-system.svc");
    certificates::the_ca_changes_with_no_failed_request(&fixture, "rotation", || {
        store_certificates(&fixture, &berth::api::install_names::hosts(&fixture.namespace))
    })?;
    the_doctor_finds_what_is_wrong_with_nodes(&fixture)?;
    uninstalling_says_what_it_leaves(&fixture)
}

/// Both Secrets, from a new CA, in the form that cert-manager writes too.
fn store_certificates(fixture: &InstallFixture, hosts: &[String]) -> Result<()> {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u32(..)));
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    for (name, hosts, purposes) in
        [("berth-tls", hosts, vec![ServerAuth, ClientAuth]), ("berth-scheduler-tls", &[], vec![ClientAuth])]
    {
        let (mut leaf, key) = (CertificateParams::new(hosts)?, KeyPair::generate()?);
        leaf.extended_key_usages = purposes;
        let files =
            [("ca.crt", ca.pem()), ("tls.crt", leaf.signed_by(&key, &ca)?.pem()), ("tls.key", key.serialize_pem())];
        let data: Value = files.into_iter().map(|(name, pem)| (name, BASE64_STANDARD.encode(pem))).collect();
        let metadata = json!({"name": name, "namespace": fixture.namespace});
        fixture
            .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}).to_string())?;
    }
    Ok(())
}

fn repeated_applies_change_nothing(fixture: &InstallFixture, values: &str) -> Result<()> {
    let job = with(
        objects::job("job", "main", unmounted(objects::guaranteed(2))),
        json!({"metadata": {"namespace": "team"}}),
    );
    let manifests =
        [fixture.berth(&["manifests", "-f", values])?, tenant_manifests("team", 2), job.to_string()].join("\n---\n");
    fixture.apply(&manifests)?;
    let pod = fixture.await_running("team", 1)?.remove(0);
    assert_eq!(pod["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    assert!(pod["metadata"]["labels"]["app.kubernetes.io/instance"].is_null());

    let file = fixture.file(&manifests)?;
    let state = || -> Result<_> {
        let mut stored: Value = serde_json::from_str(&fixture.kubectl(&["get", "-f", &file, "-o", "json"])?)?;
        let objects = stored["items"].as_array_mut().context("no list")?.drain(..);
        Ok(objects
            .map(|it| with(it, json!({"status": null, "metadata": {"resourceVersion": null, "managedFields": null}})))
            .collect::<Value>())
    };
    let before = state()?;
    for _ in 0..3 {
        fixture.apply(&manifests)?;
    }
    let difference = json_patch::diff(&before, &state()?);
    assert!(difference.is_empty(), "{difference}");
    assert_eq!(fixture.await_running("team", 1)?[0]["metadata"]["uid"], pod["metadata"]["uid"]);
    Ok(())
}

fn the_doctor_finds_what_is_wrong_with_nodes(fixture: &InstallFixture) -> Result<()> {
    let _unaligned =
        fixture.start_node(NodeSpec::small("unaligned").settings(json!({"topologyManagerPolicy": "none"})))?;
    fixture.apply(
        "
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: racks}
spec: {levels: [{nodeLabel: example.com/rack}, {nodeLabel: kubernetes.io/hostname}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: racked}
spec: {topologyName: racks, nodeLabels: {kubernetes.io/hostname: n0}}
",
    )?;
    // The DaemonSet no longer selects the node, so its agent stops.
    let elsewhere = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["n1"]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}}});
    let change = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"spec": {"affinity": affinity}}}});
    fixture.patch("/apis/apps/v1/namespaces/berth-system/daemonsets/berth-agent", &change)?;
    let expected = [
        "the agent is silent on n1",
        "the kubelet of unaligned pins CPUs",
        "kubectl label node n0 example.com/rack=VALUE",
    ];
    let report = || fixture.berth(&["doctor", "-o", "json"]).err().map(|error| error.to_string()).unwrap_or_default();
    let found = fixture.wait_until("the findings", || {
        Ok(Some(report()).is_some_and(|it| expected.iter().all(|words| it.contains(words))))
    });
    found.with_context(report)
}

fn uninstalling_says_what_it_leaves(fixture: &InstallFixture) -> Result<()> {
    fixture.submit("team", "waiting", objects::guaranteed(2))?;
    fixture.await_pending("team", &["waiting"])?;
    let suspended = || {
        Ok::<_, anyhow::Error>(fixture.get(&format!("{}/waiting", objects::jobs("team")))?["spec"]["suspend"] == true)
    };
    assert_fails(fixture.berth(&["uninstall"]), "pass --yes");
    let plan = fixture.berth(&["uninstall", "--dry-run"])?;
    assert!(
        plan.contains("stay suspended") && plan.contains("  Job team/waiting\n") && !plan.contains("team/job"),
        "{plan}"
    );
    assert_eq!(fixture.ready("server")?.len(), 2);

    let report = fixture.berth(&["uninstall", "--yes"])?;
    assert!(
        report.split("berth is gone").nth(1).is_some_and(|left| left.contains("Job team/waiting")) && suspended()?,
        "{report}"
    );
    for plural in ["clusterqueues", "resourceflavors", "workloads"] {
        let objects = fixture.list(&format!("{KUEUE}/{plural}"))?;
        assert!(
            !objects.is_empty() && objects.iter().all(|it| items(&it["metadata"]["finalizers"]).is_empty()),
            "{objects:?}"
        );
    }
    let kinds = "clusterroles,clusterrolebindings,roles,rolebindings,validatingwebhookconfigurations,mutatingwebhookconfigurations,\
        validatingadmissionpolicies,apiservices,flowschemas,deployments,daemonsets,services,secrets,configmaps,serviceaccounts";
    assert_eq!(fixture.kubectl(&["get", kinds, "-A", "-l", "app.kubernetes.io/name=berth", "-o", "name"])?, "");

    let crds = fixture.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")?;
    assert!(crds.iter().all(|crd| crd["spec"]["conversion"]["webhook"].is_null()));
    let manifests = fixture.file(&fixture.berth(&["manifests", "--image", IMAGE])?)?;
    fixture.kubectl(&["apply", "--server-side", "--dry-run=server", "-f", &manifests])?;

    fixture.kubectl(&["-n", "rotation", "delete", "jobs", "--all", "--wait=false"])?;
    fixture.berth(&["uninstall", "--yes", "--resume-jobs", "--delete-queues"])?;
    fixture.await_running("team", 2)?;
    fixture.wait_until("the CRDs to go", || {
        Ok(fixture.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")?.is_empty())
    })?;
    assert_eq!(fixture.berth(&["uninstall"])?, "There is nothing to remove.\n");
    Ok(())
}

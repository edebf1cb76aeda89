//! When the leader turns its webhooks on, what they cost a Binding, and how they follow the configuration.

use super::fixture::*;
use crate::harness::{self, *};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices?labelSelector=app.kubernetes.io/name";

fn webhook_names(cluster: &Cluster) -> Result<Vec<String>> {
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
    let names = cluster.kubectl(&["get", kinds, "-o", "jsonpath={.items[*].webhooks[*].name}"])?;
    Ok(names.split_whitespace().map(str::to_owned).collect())
}

#[test]
fn an_install_that_cannot_be_reached_changes_nothing_until_it_can() -> Result<()> {
    let fixture = InstallFixture::start(1)?;
    let values = fixture.values(json!({"server": {"replicas": 1}}))?;
    // As behind a firewall, the Service leads nowhere.
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&fixture.berth(&["manifests", "-f", &values])?)?;
    let is_service = |object: &Value| object["kind"] == "Service" && name_of(object) == "berth";
    let service = objects.extract_if(.., |object| is_service(object)).next().context("no Service")?;
    fixture.apply(&berth::manifests::to_yaml(&objects)?)?;
    fixture.wait_until("the leader to give up its APIServices", || Ok(fixture.list(API_SERVICES)?.is_empty()))?;

    assert_eq!(webhook_names(&fixture)?, ["probe.berth.dev"]);
    fixture.add_tenant("team", 2)?;
    let pinned = fixture.create(&objects::pods("team"), &objects::pod("pinned", unmounted(objects::guaranteed(1))))?;
    assert_eq!(pinned["spec"]["schedulerName"], "default-scheduler");
    fixture.await_running("team", 1)?;
    fixture.kubectl(&["api-resources"])?;
    assert_fails(fixture.berth(&["doctor"]), "the API server cannot reach berth, so its webhooks are off");
    assert_fails(fixture.berth(&["doctor"]), r#"service "berth" not found"#);

    fixture.apply(&service.to_string())?;
    fixture.wait_until("berth doctor to pass", || Ok(fixture.berth(&["doctor"]).is_ok()))?;
    assert_eq!(fixture.list(API_SERVICES)?.len(), 2);
    fixture.await_pending("team", &[])?;
    only_a_pod_that_concerns_berth_costs_a_second_call(&fixture)?;
    super::bind_verb::only_berths_own_binding_for_its_node_skips_the_gate(&fixture)?;

    // Once on, they stay on: an outage must be no way around the quota.
    let before = (webhook_names(&fixture)?, fixture.leader()?);
    fixture.delete("/api/v1/namespaces/berth-system/services/berth")?;
    fixture.delete(&format!("{}/{}", objects::pods("berth-system"), before.1))?;
    fixture.wait_until("a new leader", || Ok(fixture.leader()? != before.1 && fixture.ready("server")?.len() == 1))?;
    assert_eq!(webhook_names(&fixture)?, before.0);
    Ok(())
}

/// By the API server's own count: the two calls for berth's scheduler, and the two for others.
pub fn binding_calls(cluster: &Cluster) -> Result<[u64; 4]> {
    let metrics = cluster.text("/metrics")?;
    Ok(["annotate", "gate", "others.annotate", "others.gate"].map(|hook| {
        let name = format!(r#"name="{hook}.berth.dev""#);
        let counts =
            |line: &&str| line.starts_with("apiserver_admission_webhook_request_total") && line.contains(&name);
        metrics.lines().filter(counts).filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }))
}

/// For the Bindings of a scheduler that is not berth's.
fn only_a_pod_that_concerns_berth_costs_a_second_call(fixture: &InstallFixture) -> Result<()> {
    let calls = || binding_calls(fixture);
    let bind = |name: &str, spec: Value, annotations: Value| {
        let spec = unmounted(with(spec, json!({"schedulerName": "another"})));
        let path = objects::pod_path(&fixture.create(&objects::pods("team"), &objects::pod(name, spec))?);
        let binding = json!({"metadata": {"name": name, "annotations": annotations}, "target": {"name": "n0"}});
        // Until berth has seen the pod, it cannot tell whether it is ordinary.
        _ = fixture.create(&format!("{path}/binding?dryRun=All"), &binding);
        let before = calls()?;
        let outcome = fixture.create(&format!("{path}/binding"), &binding);
        let made: Vec<_> = calls()?.iter().zip(before).map(|(after, before)| after - before).collect();
        anyhow::Ok((made, outcome.and_then(|_| Ok(fixture.get(&path)?["metadata"]["annotations"].take()))))
    };
    fixture.wait_until("the node's report", || Ok(fixture.berth(&["doctor"])?.contains("ok      agents")))?;
    let (made, annotations) = bind("ordinary", json!({"containers": [{"name": "app"}]}), json!({}))?;
    assert_eq!((made, annotations?), (vec![0, 0, 1, 0], Value::Null));
    let (made, annotations) = bind("pinning", objects::guaranteed(2), json!({"berth.dev/recheck": "false"}))?;
    assert_eq!((made, &annotations?["berth.dev/recheck"]), (vec![0, 0, 1, 1], &json!("true")));
    assert_fails(bind("too-large", objects::guaranteed(9), json!({}))?.1, "cannot go to node n0");
    Ok(())
}

#[test]
fn a_berth_outside_the_cluster_keeps_its_webhooks_in_step_or_says_that_it_cannot() -> Result<()> {
    let cluster = harness::control_plane()?;
    let berth = cluster.prepare_berth("integrations: {frameworks: [batch/job]}")?;
    let for_jobs = berth.manifests()?;
    berth.install(&for_jobs)?;
    let names_for_jobs = webhook_names(&cluster)?;
    let rbac = include_str!("../../../deploy/rbac.yaml");
    cluster.apply(rbac)?;
    cluster.kubectl(&["delete", "clusterrolebinding", "berth-outside-webhooks"])?;
    let token = cluster.kubectl(&["-n", "berth-system", "create", "token", "berth"])?;
    berth.set_kubeconfig(cluster.kubeconfig_for_token("berth", token.trim())?);
    berth.set_config("integrations: {frameworks: [batch/job, pod, deployment]}")?;
    berth.start()?;
    let doctor = || {
        let mut doctor = cluster.workspace().local_command(BERTH);
        output(doctor.args(["doctor", "--cert-dir"]).arg(&berth.cert_dir).env("KUBECONFIG", cluster.kubeconfig()))
    };
    cluster.wait_until("the refusal to be logged", || Ok(berth.log_text().contains("apply deploy/rbac.yaml")))?;
    assert_fails(doctor(), "the MutatingWebhookConfiguration berth-queueing does not match berth's configuration");
    assert!(!format!("{:?}", doctor()).contains("berth-placement"));

    cluster.apply(rbac)?;
    cluster.wait_until("berth doctor to pass", || Ok(doctor().is_ok()))?;
    let labels = json!({"app": "web"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "nothing:1"}]}});
    let deployment = json!({
        "metadata": {"name": "web", "labels": {"kueue.x-k8s.io/queue-name": "main"}},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    let is_queued = || {
        let stored = cluster.create("/apis/apps/v1/namespaces/default/deployments?dryRun=All", &deployment)?;
        Ok(stored["spec"]["template"]["metadata"].to_string().contains("kueue.x-k8s.io/"))
    };
    cluster.wait_until("a labelled Deployment to be queued", is_queued)?;
    assert!(
        cluster
            .get(&format!("{ADMISSION}/validatingadmissionpolicies/berth-default-queue"))?
            .to_string()
            .contains("deployments")
    );

    // Applying the old manifests meets no conflict, and is put right.
    cluster.apply(&for_jobs)?;
    cluster.wait_until("the webhooks to come back", || {
        Ok(webhook_names(&cluster)? != names_for_jobs && doctor().is_ok())
    })?;

    berth.stop()?;
    berth.set_config("integrations: {frameworks: [batch/job]}")?;
    berth.start()?;
    cluster.wait_until("the other webhooks to go", || Ok(webhook_names(&cluster)? == names_for_jobs))
}

//! The life of a Helm release, under the chart's own ServiceAccounts: in one wiring, removed, and again in the other.

use super::certificates;
use super::fixture::*;
use crate::harness::*;

const VISIBILITY: &str = "/apis/visibility.kueue.x-k8s.io";

#[test]
fn the_chart_works_in_both_wirings_and_its_removal_keeps_the_queues() -> Result<()> {
    let mut fixture = InstallFixture::start(2)?;
    fixture.install_chart("berth", json!({}), &[])?;
    certificates::each_replica_checks_its_callers(&fixture)?;
    certificates::an_agent_writes_only_for_its_own_node(&fixture)?;
    certificates::the_server_is_not_root_and_cannot_write_its_files(&fixture)?;
    only_queued_and_pinned_pods_are_routed(&fixture)?;
    certificates::the_ca_changes_with_no_failed_request(&fixture, "rotation", || {
        fixture.delete(&fixture.secret_path("berth-tls")).map(drop)
    })?;
    certificates::blanked_bundles_are_restored(&fixture)?;
    an_outage_spares_what_berth_does_not_manage(&fixture)?;
    // The scheduler has yet to connect to the new replicas, and it read its CA file before the change.
    jobs_are_queued_and_placed(&fixture, "own", "n0", "berth")?;
    users_see_the_pending_workloads_that_their_roles_allow(&fixture, "own")?;
    berth_comes_back_by_itself(&fixture, "own-recovery")?;

    // Nothing would place the pods that name berth's scheduler.
    fixture.patch(&format!("{KUEUE}/clusterqueues/own"), &json!({"spec": {"stopPolicy": "Hold"}}))?;
    fixture.kubectl(&["-n", "own", "delete", "job", "third", "fourth"])?;
    fixture.kubectl(&["-n", "own", "delete", "pods", "--field-selector=status.phase=Pending"])?;
    let secret = fixture.get(&fixture.secret_path("berth-tls"))?;
    fixture.helm(&["uninstall", "berth", "--namespace", &fixture.namespace])?;
    assert!(fixture.find(&format!("{ADMISSION}/validatingwebhookconfigurations/berth-placement"))?.is_none());
    fixture.wait_until("berth's pods and policies to go", || {
        Ok(fixture.list(&objects::pods(&fixture.namespace))?.is_empty()
            && fixture.list(&format!("{ADMISSION}/validatingadmissionpolicies"))?.is_empty())
    })?;
    fixture.get(&format!("{KUEUE}/namespaces/own/localqueues/main"))?;

    // The old Secret comes along, though its certificate names the old namespace.
    fixture.namespace = "elsewhere".into();
    fixture.create("/api/v1/namespaces", &objects::namespace("elsewhere"))?;
    let moved = json!({"metadata": {"namespace": "elsewhere", "resourceVersion": null, "uid": null}});
    fixture.create("/api/v1/namespaces/elsewhere/secrets", &with(secret, moved))?;
    fixture.install_chart("another", json!({"wiring": "cluster-scheduler"}), &["--take-ownership"])?;
    assert!(fixture.berth(&["doctor"])?.contains("no scheduler has asked"));
    fixture.start_scheduler(&fixture.berth(&[
        "scheduler-config",
        "--in-cluster",
        "-n",
        "elsewhere",
        "--cert-dir",
        "scheduler-certs",
    ])?)?;
    fixture.await_pending("own", &["fifth"])?;
    berth_comes_back_by_itself(&fixture, "cluster-recovery")?;
    jobs_are_queued_and_placed(&fixture, "cluster", "n1", "default-scheduler")?;
    fixture.wait_until("the doctor to see the wiring", || {
        Ok(fixture.berth(&["doctor"]).is_ok_and(|it| it.contains("last asked")))
    })
}

/// Quota for three Jobs of 5 CPUs, on a node that has 15 CPUs free but can align only two such pods.
fn jobs_are_queued_and_placed(fixture: &InstallFixture, tenant: &str, node: &str, scheduler: &str) -> Result<()> {
    fixture.add_tenant(tenant, 15)?;
    let spec = with(objects::guaranteed(5), json!({"nodeSelector": {"kubernetes.io/hostname": node}}));
    // Smaller, so that the node's totals leave enough for it beside berth's own pods.
    let third = with(spec.clone(), objects::guaranteed(4));
    for (name, spec) in [("first", &spec), ("second", &spec)] {
        fixture.submit(tenant, name, spec.clone())?;
    }
    let running = fixture.await_running(tenant, 2)?;
    assert!(running.iter().all(|pod| pod["spec"]["schedulerName"] == scheduler
        && pod["metadata"]["annotations"]["berth.dev/numa-nodes"].is_string()));
    fixture.submit(tenant, "third", third)?;
    fixture.wait_until("berth to refuse the third pod", || {
        Ok(fixture
            .pods_in(tenant, "Pending")?
            .iter()
            .any(|pod| pod["status"]["conditions"].to_string().contains("refused by berth")))
    })?;
    fixture.submit(tenant, "fourth", spec.clone())?;
    fixture.await_pending(tenant, &["fourth"])?;
    fixture.submit(tenant, "fifth", spec)?;
    fixture.await_pending(tenant, &["fourth", "fifth"])?;

    fixture.finish(&running[0])?;
    fixture.await_pending(tenant, &["fifth"])?;
    fixture.wait_until("one to take its place", || {
        Ok(["Succeeded", "Running", "Pending"]
            .into_iter()
            .map(|phase| Ok(fixture.pods_in(tenant, phase)?.len()))
            .collect::<Result<Vec<_>>>()?
            == [1, 2, 1])
    })
}

fn only_queued_and_pinned_pods_are_routed(fixture: &InstallFixture) -> Result<()> {
    let requesting = |requests: Value, limits: Value| json!({"containers": [{"name": "app", "resources": {"requests": requests, "limits": limits}}]});
    let pinned = |fields| with(objects::guaranteed(2), fields);
    let cases = [
        ("default", json!({"containers": [{"name": "app"}]}), "default-scheduler"),
        ("default", requesting(json!({"cpu": "1"}), json!({"cpu": "2", "memory": "1Gi"})), "default-scheduler"),
        ("default", requesting(json!({"memory": "1073741824"}), json!({"cpu": "2", "memory": "1Gi"})), "berth"),
        ("default", requesting(json!({}), json!({"example.com/gpu": "1"})), "berth"),
        ("default", pinned(json!({"initContainers": [{"name": "init"}]})), "default-scheduler"),
        ("default", pinned(json!({"schedulerName": "volcano"})), "volcano"),
        ("default", pinned(json!({"priorityClassName": "system-node-critical"})), "default-scheduler"),
        ("kube-system", pinned(json!({})), "default-scheduler"),
    ];
    for (namespace, spec, scheduler) in cases {
        let pod =
            fixture.create(&format!("{}?dryRun=All", objects::pods(namespace)), &objects::pod("pod", spec.clone()))?;
        assert_eq!(pod["spec"]["schedulerName"], scheduler, "{spec}");
    }
    let direct = objects::pod("direct", with(objects::guaranteed(9), json!({"nodeName": "n0"})));
    assert_fails(fixture.create(&objects::pods("default"), &direct), "cannot go to node n0");
    Ok(())
}

fn an_outage_spares_what_berth_does_not_manage(fixture: &InstallFixture) -> Result<()> {
    fixture.add_tenant("outage", 0)?;
    let scale = |replicas: &str| {
        fixture.kubectl(&["-n", &fixture.namespace, "scale", "deployment/berth", "--replicas", replicas])
    };
    let replicas = fixture.pods_of("server")?;
    scale("0")?;
    fixture.wait_until("berth to be gone", || Ok(replicas.iter().all(|pod| fixture.process(name_of(pod)).is_err())))?;

    let burstable = unmounted(json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "10m"}}}]}));
    fixture.create(&objects::jobs("outage"), &objects::job("unqueued", "", burstable.clone()))?;
    fixture.kubectl(&["-n", "outage", "create", "deployment", "web", "--image=nothing:1"])?;
    assert_fails(fixture.submit("outage", "queued", burstable.clone()), "failed calling webhook");
    assert_fails(fixture.create(&objects::pods("outage"), &objects::guaranteed_pod("pinned", 9)), "route.berth.dev");
    fixture.create(&objects::pods("kube-system"), &objects::pod("dns", unmounted(objects::guaranteed(1))))?;
    fixture.await_running("outage", 2)?;
    fixture.await_running("kube-system", 1)?;
    fixture.force_delete(&format!("{}/dns", objects::pods("kube-system")))?;

    scale("2")?;
    fixture.wait_until("a replica to be ready", || Ok(!fixture.ready("server")?.is_empty()))?;
    assert_eq!(fixture.submit("outage", "queued", burstable)?["spec"]["suspend"], true);
    fixture.await_health()
}

fn berth_comes_back_by_itself(fixture: &InstallFixture, tenant: &str) -> Result<()> {
    fixture.add_tenant(tenant, 0)?;
    fixture.kubectl(&["-n", &fixture.namespace, "delete", "pods", "--all", "--wait=false"])?;
    let system = fixture.create(
        &objects::pods("kube-system"),
        &objects::pod("dns", unmounted(json!({"containers": [{"name": "dns"}]}))),
    )?;
    let too_large = objects::pod("too-large", unmounted(objects::guaranteed(9)));
    let too_large =
        fixture.wait_for("the pod to be accepted", || Ok(fixture.create(&objects::pods(tenant), &too_large).ok()))?;
    fixture.await_running("kube-system", 1)?;
    fixture.await_health()?;
    fixture.wait_until("berth to refuse the pod", || {
        Ok(fixture.get(&objects::pod_path(&too_large))?["status"].to_string().contains("refused by berth"))
    })?;
    assert_eq!(fixture.pods_in(tenant, "Pending")?.len(), 1);
    [system, too_large].iter().try_for_each(|pod| fixture.force_delete(&objects::pod_path(pod)).map(drop))
}

fn users_see_the_pending_workloads_that_their_roles_allow(fixture: &InstallFixture, tenant: &str) -> Result<()> {
    fixture.kubectl(&[
        "-n",
        tenant,
        "create",
        "rolebinding",
        "user",
        "--clusterrole=kueue-batch-user-role",
        "--user=user",
    ])?;
    let user = Api::from_kubeconfig(&fixture.kubeconfig_for_user("user", &[])?)?;
    let local = |version, rest| user.get(&format!("{VISIBILITY}/{version}/namespaces/{tenant}/localqueues/{rest}"));
    let summary = fixture.wait_for("the role to take effect", || Ok(local("v1beta1", "main/pendingworkloads").ok()))?;
    let expected =
        json!({"localQueueName": "main", "priority": 0, "positionInClusterQueue": 0, "positionInLocalQueue": 0});
    assert_eq!(with(summary["items"][0].clone(), json!({"metadata": null})), expected);
    assert_eq!(local("v1beta2", "main/pendingworkloads?offset=1")?["items"], json!([]));
    assert_fails(local("v1beta2", "main/pendingworkloads?limit=-1"), "whole numbers");
    assert_fails(local("v1beta2", "absent/pendingworkloads"), "does not exist");
    assert_fails(user.get(&format!("{VISIBILITY}/v1beta2/clusterqueues/{tenant}/pendingworkloads")), "403");
    user.list(&objects::jobs(tenant))?;
    assert_fails(user.delete(&format!("{KUEUE}/namespaces/{tenant}/localqueues/main")), "403");

    let page =
        fixture.get(&format!("{VISIBILITY}/v1beta2/clusterqueues/rotation/pendingworkloads?offset=1&limit=2"))?;
    assert_eq!(items(&page["items"]).iter().map(|item| &item["positionInLocalQueue"]).collect::<Vec<_>>(), [1, 2]);
    Ok(())
}

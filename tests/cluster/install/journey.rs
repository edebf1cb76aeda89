//! The life of a Helm release, under the chart's own ServiceAccounts: in one wiring, removed, and again in the other.

use super::rig::*;
use super::trust;
use crate::harness::*;

const VISIBILITY: &str = "/apis/visibility.kueue.x-k8s.io";

#[test]
fn the_chart_works_in_both_wirings_and_its_removal_keeps_the_queues() -> Result<()> {
    let mut rig = Rig::start(2)?;
    rig.install_chart("berth", json!({}), &[])?;
    trust::each_replica_checks_its_callers(&rig)?;
    trust::an_agent_writes_only_for_its_own_node(&rig)?;
    trust::the_server_is_not_root_and_cannot_write_its_files(&rig)?;
    only_queued_and_pinned_pods_are_routed(&rig)?;
    trust::the_authority_changes_with_no_failed_request(&rig, "rotation", || {
        rig.delete(&rig.secret_path("berth-tls")).map(drop)
    })?;
    trust::blanked_bundles_are_restored(&rig)?;
    an_outage_spares_what_berth_does_not_manage(&rig)?;
    // The scheduler has yet to connect to the new replicas, and it read its CA file before the change.
    jobs_are_queued_and_placed(&rig, "own", "n0", "berth")?;
    people_see_the_lines_that_their_roles_allow(&rig, "own")?;
    berth_comes_back_by_itself(&rig, "own-recovery")?;

    // Nothing would place the pods that name berth's scheduler.
    rig.patch(&format!("{KUEUE}/clusterqueues/own"), &json!({"spec": {"stopPolicy": "Hold"}}))?;
    rig.kubectl(&["-n", "own", "delete", "job", "third", "fourth"])?;
    rig.kubectl(&["-n", "own", "delete", "pods", "--field-selector=status.phase=Pending"])?;
    let secret = rig.get(&rig.secret_path("berth-tls"))?;
    rig.helm(&["uninstall", "berth", "--namespace", &rig.namespace])?;
    assert!(rig.find(&format!("{ADMISSION}/validatingwebhookconfigurations/berth-placement"))?.is_none());
    rig.wait_until("berth's pods and policies to go", || {
        Ok(rig.list(&objects::pods(&rig.namespace))?.is_empty()
            && rig.list(&format!("{ADMISSION}/validatingadmissionpolicies"))?.is_empty())
    })?;
    rig.get(&format!("{KUEUE}/namespaces/own/localqueues/main"))?;

    // The old Secret comes along, though its certificate names the old namespace.
    rig.namespace = "elsewhere".into();
    rig.create("/api/v1/namespaces", &objects::namespace("elsewhere"))?;
    let moved = json!({"metadata": {"namespace": "elsewhere", "resourceVersion": null, "uid": null}});
    rig.create("/api/v1/namespaces/elsewhere/secrets", &with(secret, moved))?;
    rig.install_chart("another", json!({"wiring": "cluster-scheduler"}), &["--take-ownership"])?;
    assert!(rig.berth(&["doctor"])?.contains("no scheduler has asked"));
    rig.start_scheduler(&rig.berth(&[
        "scheduler-config",
        "--in-cluster",
        "-n",
        "elsewhere",
        "--cert-dir",
        "scheduler-certs",
    ])?)?;
    rig.await_line("own", &["fifth"])?;
    berth_comes_back_by_itself(&rig, "cluster-recovery")?;
    jobs_are_queued_and_placed(&rig, "cluster", "n1", "default-scheduler")?;
    rig.wait_until("the doctor to see the wiring", || {
        Ok(rig.berth(&["doctor"]).is_ok_and(|it| it.contains("last asked")))
    })
}

/// Quota for three Jobs of 5 CPUs, on a node that has 15 CPUs free but can align only two such pods.
fn jobs_are_queued_and_placed(rig: &Rig, team: &str, node: &str, scheduler: &str) -> Result<()> {
    rig.add_team(team, 15)?;
    let spec = with(objects::guaranteed(5), json!({"nodeSelector": {"kubernetes.io/hostname": node}}));
    // Smaller, so that the node's totals leave room for it beside berth's own pods.
    let third = with(spec.clone(), objects::guaranteed(4));
    for (name, spec) in [("first", &spec), ("second", &spec)] {
        rig.submit(team, name, spec.clone())?;
    }
    let running = rig.await_running(team, 2)?;
    assert!(running.iter().all(|pod| pod["spec"]["schedulerName"] == scheduler
        && pod["metadata"]["annotations"]["berth.dev/numa-nodes"].is_string()));
    rig.submit(team, "third", third)?;
    rig.wait_until("berth to refuse the third pod", || {
        Ok(rig
            .pods_in(team, "Pending")?
            .iter()
            .any(|pod| pod["status"]["conditions"].to_string().contains("refused by berth")))
    })?;
    rig.submit(team, "fourth", spec.clone())?;
    rig.await_line(team, &["fourth"])?;
    rig.submit(team, "fifth", spec)?;
    rig.await_line(team, &["fourth", "fifth"])?;

    rig.finish(&running[0])?;
    rig.await_line(team, &["fifth"])?;
    rig.wait_until("one to take its place", || {
        Ok(["Succeeded", "Running", "Pending"]
            .into_iter()
            .map(|phase| Ok(rig.pods_in(team, phase)?.len()))
            .collect::<Result<Vec<_>>>()?
            == [1, 2, 1])
    })
}

fn only_queued_and_pinned_pods_are_routed(rig: &Rig) -> Result<()> {
    let asking = |requests: Value, limits: Value| json!({"containers": [{"name": "app", "resources": {"requests": requests, "limits": limits}}]});
    let pinned = |fields| with(objects::guaranteed(2), fields);
    let cases = [
        ("default", json!({"containers": [{"name": "app"}]}), "default-scheduler"),
        ("default", asking(json!({"cpu": "1"}), json!({"cpu": "2", "memory": "1Gi"})), "default-scheduler"),
        ("default", asking(json!({"memory": "1073741824"}), json!({"cpu": "2", "memory": "1Gi"})), "berth"),
        ("default", asking(json!({}), json!({"example.com/gpu": "1"})), "berth"),
        ("default", pinned(json!({"initContainers": [{"name": "init"}]})), "default-scheduler"),
        ("default", pinned(json!({"schedulerName": "volcano"})), "volcano"),
        ("default", pinned(json!({"priorityClassName": "system-node-critical"})), "default-scheduler"),
        ("kube-system", pinned(json!({})), "default-scheduler"),
    ];
    for (namespace, spec, scheduler) in cases {
        let pod =
            rig.create(&format!("{}?dryRun=All", objects::pods(namespace)), &objects::pod("pod", spec.clone()))?;
        assert_eq!(pod["spec"]["schedulerName"], scheduler, "{spec}");
    }
    let direct = objects::pod("direct", with(objects::guaranteed(9), json!({"nodeName": "n0"})));
    assert_fails(rig.create(&objects::pods("default"), &direct), "cannot go to node n0");
    Ok(())
}

fn an_outage_spares_what_berth_does_not_manage(rig: &Rig) -> Result<()> {
    rig.add_team("outage", 0)?;
    let scale =
        |replicas: &str| rig.kubectl(&["-n", &rig.namespace, "scale", "deployment/berth", "--replicas", replicas]);
    let replicas = rig.pods_of("server")?;
    scale("0")?;
    rig.wait_until("berth to be gone", || Ok(replicas.iter().all(|pod| rig.process(name_of(pod)).is_err())))?;

    let burstable = unmounted(json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "10m"}}}]}));
    rig.create(&objects::jobs("outage"), &objects::job("unqueued", "", burstable.clone()))?;
    rig.kubectl(&["-n", "outage", "create", "deployment", "web", "--image=nothing:1"])?;
    assert_fails(rig.submit("outage", "queued", burstable.clone()), "failed calling webhook");
    assert_fails(rig.create(&objects::pods("outage"), &objects::guaranteed_pod("pinned", 9)), "route.berth.dev");
    rig.create(&objects::pods("kube-system"), &objects::pod("dns", unmounted(objects::guaranteed(1))))?;
    rig.await_running("outage", 2)?;
    rig.await_running("kube-system", 1)?;
    rig.force_delete(&format!("{}/dns", objects::pods("kube-system")))?;

    scale("2")?;
    rig.wait_until("a replica to be ready", || Ok(!rig.ready("server")?.is_empty()))?;
    assert_eq!(rig.submit("outage", "queued", burstable)?["spec"]["suspend"], true);
    rig.await_health()
}

fn berth_comes_back_by_itself(rig: &Rig, team: &str) -> Result<()> {
    rig.add_team(team, 0)?;
    rig.kubectl(&["-n", &rig.namespace, "delete", "pods", "--all", "--wait=false"])?;
    let system = rig.create(
        &objects::pods("kube-system"),
        &objects::pod("dns", unmounted(json!({"containers": [{"name": "dns"}]}))),
    )?;
    let too_large = objects::pod("too-large", unmounted(objects::guaranteed(9)));
    let too_large = rig.wait_for("the pod to be accepted", || Ok(rig.create(&objects::pods(team), &too_large).ok()))?;
    rig.await_running("kube-system", 1)?;
    rig.await_health()?;
    rig.wait_until("berth to refuse the pod", || {
        Ok(rig.get(&objects::pod_path(&too_large))?["status"].to_string().contains("refused by berth"))
    })?;
    assert_eq!(rig.pods_in(team, "Pending")?.len(), 1);
    [system, too_large].iter().try_for_each(|pod| rig.force_delete(&objects::pod_path(pod)).map(drop))
}

fn people_see_the_lines_that_their_roles_allow(rig: &Rig, team: &str) -> Result<()> {
    rig.kubectl(&["-n", team, "create", "rolebinding", "user", "--clusterrole=kueue-batch-user-role", "--user=user"])?;
    let user = Api::from_kubeconfig(&rig.kubeconfig_for_user("user", &[])?)?;
    let local = |version, rest| user.get(&format!("{VISIBILITY}/{version}/namespaces/{team}/localqueues/{rest}"));
    let summary = rig.wait_for("the role to take effect", || Ok(local("v1beta1", "main/pendingworkloads").ok()))?;
    let expected =
        json!({"localQueueName": "main", "priority": 0, "positionInClusterQueue": 0, "positionInLocalQueue": 0});
    assert_eq!(with(summary["items"][0].clone(), json!({"metadata": null})), expected);
    assert_eq!(local("v1beta2", "main/pendingworkloads?offset=1")?["items"], json!([]));
    assert_fails(local("v1beta2", "main/pendingworkloads?limit=-1"), "whole numbers");
    assert_fails(local("v1beta2", "absent/pendingworkloads"), "does not exist");
    assert_fails(user.get(&format!("{VISIBILITY}/v1beta2/clusterqueues/{team}/pendingworkloads")), "403");
    user.list(&objects::jobs(team))?;
    assert_fails(user.delete(&format!("{KUEUE}/namespaces/{team}/localqueues/main")), "403");

    let page = rig.get(&format!("{VISIBILITY}/v1beta2/clusterqueues/rotation/pendingworkloads?offset=1&limit=2"))?;
    assert_eq!(items(&page["items"]).iter().map(|item| &item["positionInLocalQueue"]).collect::<Vec<_>>(), [1, 2]);
    Ok(())
}

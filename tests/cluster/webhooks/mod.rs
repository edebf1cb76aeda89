//! Defaulting, validation and conversion, through a real API server. The rules themselves have table tests in `api`.

mod default_class;
mod versions;

use std::io::Write;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;
use crate::jobs::namespace::*;

/// What kubectl prints to standard error when it applies the object without storing it.
pub fn warnings(cluster: &Cluster, namespace: &str, object: &Value) -> Result<String> {
    let mut command = cluster.kubectl_command();
    command.args(["create", "--dry-run=server", "-n", namespace, "-f", "-"]);
    let mut kubectl = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    kubectl.stdin.take().context("no input")?.write_all(object.to_string().as_bytes())?;
    let output = kubectl.wait_with_output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
fn defaults_are_filled_in() -> Result<()> {
    let cluster = &SHARED.0;
    let create = |plural: &str, object| cluster.create(&format!("{KUEUE}/{plural}?dryRun=All"), &object);
    let queue = create("clusterqueues", kueue_object("ClusterQueue", "bare", json!({"fairSharing": {}})))?;
    let expected = json!({
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "fairSharing": {"weight": 1},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {"withinClusterQueue": "Never", "reclaimWithinCohort": "Never", "borrowWithinCohort": {"policy": "Never"}},
    });
    assert_eq!(queue["spec"], expected);
    let flavor = create("resourceflavors", kueue_object("ResourceFlavor", "bare", json!({})))?;
    for object in [queue, flavor] {
        assert_eq!(object["metadata"]["finalizers"], json!(["kueue.x-k8s.io/resource-in-use"]));
    }
    let workload = create(
        "namespaces/default/workloads",
        kueue_object("Workload", "bare", json!({"podSets": [{"template": {}}]})),
    )?;
    assert_eq!(workload["spec"], json!({"active": true, "podSets": [{"name": "main", "count": 1, "template": {}}]}));
    Ok(())
}

#[test]
fn every_kind_is_validated() -> Result<()> {
    let namespace = shared_namespace("validate", 1)?;
    let mut limited = quota("plain", 1);
    limited[0]["flavors"][0]["resources"][0]["borrowingLimit"] = 1.into();
    let negative = json!([{"template": {"spec": {"containers": [objects::container("app", json!({"cpu": "-1"}))]}}}]);
    for (path, kind, spec, expected) in [
        ("clusterqueues", "ClusterQueue", json!({"resourceGroups": limited}), "borrowingLimit: needs a cohort"),
        ("clusterqueues", "ClusterQueue", json!({"queueingStrategy": "LIFO"}), "spec.queueingStrategy"),
        ("clusterqueues", "ClusterQueue", json!({"concurrentAdmissionPolicy": {}}), "concurrent admission"),
        ("cohorts", "Cohort", json!({"resourceGroups": limited}), "set spec.parentName"),
        ("resourceflavors", "ResourceFlavor", json!({"topologyName": "racks"}), "needs at least one label"),
        ("admissionchecks", "AdmissionCheck", json!({"controllerName": "kueue.x-k8s.io/multikueue"}), "MultiKueue"),
        ("namespaces/validate/localqueues", "LocalQueue", json!({"fairSharing": {"weight": -1}}), "is negative"),
        ("namespaces/validate/workloads", "Workload", json!({"podSets": negative}), "requests[cpu]: -1 is negative"),
    ] {
        assert_refused(
            namespace.cluster.create(&format!("{KUEUE}/{path}"), &kueue_object(kind, "bad", spec)),
            expected,
        );
    }
    let retarget = json!({"spec": {"clusterQueue": "other"}});
    assert_refused(
        namespace.cluster.patch(&namespace.path("localqueues/main"), &retarget),
        "create another LocalQueue",
    );
    let elastic = json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}});

    namespace.submit(&job("job", json!({})))?;
    namespace.started("job")?;
    assert_refused(namespace.edit("job", elastic), "can be set only at creation");
    let workload = namespace.workload_path(&namespace.workloads()?[0]);
    assert_refused(namespace.cluster.patch(&workload, &json!({"spec": {"queueName": "other"}})), "holds quota");
    let move_quota = json!({"status": {"admission": {"clusterQueue": "other"}}});
    assert_refused(namespace.cluster.patch(&format!("{workload}/status"), &move_quota), "but not edited");
    Ok(())
}

#[test]
fn refusals_have_the_status_codes_of_kueue() {
    let limited = |limit: &str| {
        let mut groups = quota("plain", 1);
        groups[0]["flavors"][0]["resources"][0][limit] = 1.into();
        json!({"resourceGroups": groups})
    };
    let levels = json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "rack"}]});
    let too_few = json!({"podSets": [{"template": {}, "count": 1, "minCount": 2}]});
    for (path, kind, spec, code) in [
        ("clusterqueues", "ClusterQueue", limited("borrowingLimit"), "422"),
        ("clusterqueues", "ClusterQueue", limited("lendingLimit"), "403"),
        ("cohorts", "Cohort", limited("borrowingLimit"), "403"),
        ("resourceflavors", "ResourceFlavor", json!({"tolerations": [{"value": "a"}]}), "422"),
        ("resourceflavors", "ResourceFlavor", json!({"nodeLabels": {"a b": "c"}}), "403"),
        ("topologies", "Topology", levels, "422"),
        ("namespaces/default/workloads", "Workload", too_few, "422"),
    ] {
        let error = SHARED.0.create(&format!("{KUEUE}/{path}"), &kueue_object(kind, "bad", spec)).unwrap_err();
        let error = format!("{error:#}");
        assert!(error.contains(code) && error.contains("denied the request"), "{kind}: {code}, not {error}");
    }
}

#[test]
fn applying_warns_of_what_will_wait_for_ever() -> Result<()> {
    let namespace = shared_namespace("warn", 4)?;
    let requesting = |limits| objects::job("job", "main", json!({"containers": [objects::container("app", limits)]}));
    // The quota comes from a watch.
    namespace.cluster.wait_until("a warning", || {
        Ok(warnings(namespace.cluster, "warn", &requesting(json!({"cpu": "5"})))?.contains("cpu"))
    })?;
    let lost = json!({"namespaceSelector": {}, "resourceGroups": quota("nowhere", 1)});
    let by_usage = json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}});
    for (object, expected) in [
        (requesting(json!({"cpu": "4"})), ""),
        (requesting(json!({"example.com/gpu": "1"})), "example.com/gpu"),
        (job("job", json!({"metadata": {"labels": {QUEUE_LABEL: "typo"}}})), "no LocalQueue \"typo\""),
        (
            job("job", json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "typo"}}})),
            "WorkloadPriorityClass \"typo\"",
        ),
        (
            kueue_object("LocalQueue", "lost", json!({"clusterQueue": "nowhere"})),
            "ClusterQueue \"nowhere\" does not exist",
        ),
        (kueue_object("ClusterQueue", "lost", lost), "ResourceFlavor \"nowhere\" does not exist"),
        (kueue_object("ClusterQueue", "fair", by_usage), "until berth's configuration has admissionFairSharing"),
        (kueue_object("ClusterQueue", "closed", json!({})), "spec.namespaceSelector is not set"),
    ] {
        let found = warnings(namespace.cluster, "warn", &object)?;
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{expected:?}: {found:?}");
    }
    Ok(())
}

#[test]
fn a_kind_that_is_not_switched_on_is_warned_of_and_left_alone() -> Result<()> {
    let cluster = &SHARED.0;
    let mut pod = objects::pod("plain", json!({"containers": [{"name": "app"}]}));
    pod["metadata"]["labels"] = json!({QUEUE_LABEL: "main"});
    assert!(warnings(cluster, "default", &pod)?.contains("integrations.frameworks does not list pod"));
    let stored = cluster.create(&format!("{}?dryRun=All", objects::pods("default")), &pod)?;
    assert!(stored["metadata"]["finalizers"].is_null() && stored["spec"]["schedulingGates"].is_null());
    Ok(())
}

#[test]
fn the_patch_for_a_job_holds_only_what_berth_sets() -> Result<()> {
    let container = json!({"name": "app", "novel": true, "resources": {"limits": {"memory": "1536Mi"}}});
    let job = job("job", json!({"spec": {"novel": {"a": 1}, "template": {"spec": {"containers": [container]}}}}));
    let review = |object: &Value| {
        let request = json!({"uid": "1", "operation": "CREATE", "namespace": "default", "object": object});
        SHARED.1.api.create("/mutate-batch-v1-job", &json!({"request": request}))
    };
    let patch = BASE64_STANDARD.decode(text(&review(&job)?, "/response/patch"))?;
    assert_eq!(
        serde_json::from_slice::<Value>(&patch)?,
        json!([{"op": "add", "path": "/spec/suspend", "value": true}])
    );
    let answer = review(&json!({"spec": {"parallelism": "many"}}))?;
    assert!(
        answer["response"]["allowed"] == false
            && text(&answer, "/response/status/message").contains("spec.parallelism")
    );
    Ok(())
}

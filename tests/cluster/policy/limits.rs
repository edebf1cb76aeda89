//! What a QueuePolicy refuses and holds back, and the holds of a job's owner.

use super::*;
use crate::kinds::fixture::{in_group, owned_by, pod, replicated};

fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "QueuePolicy", "metadata": {"name": name}, "spec": spec})
}

/// Waits until it is in force, and returns its path.
pub fn set_policy(namespace: &TestNamespace, spec: Value) -> Result<String> {
    let (cluster, path) = (namespace.cluster, format!("{POLICIES}/{}", namespace.name));
    cluster.create(POLICIES, &policy(namespace.name, spec))?;
    cluster.wait_until("the policy", || Ok(true_reason(&cluster.get(&path)?, "Active") == Some("Ready")))?;
    Ok(path)
}

pub fn refusals(fixture: &KindsFixture) -> Result<()> {
    let (cluster, namespace) = (&fixture.cluster, TestNamespace::new(&fixture.cluster, "refusals", 0)?);
    let ada = User::new(&namespace, "ada", may_edit())?;
    for (name, value) in [("low", 1), ("top", 1000)] {
        let class =
            with(kueue_object("WorkloadPriorityClass", name, Value::Null), json!({"spec": null, "value": value}));
        cluster.create(&format!("{KUEUE}/workloadpriorityclasses"), &class)?;
    }
    cluster
        .create("/apis/scheduling.k8s.io/v1/priorityclasses", &json!({"metadata": {"name": "pods"}, "value": 1000}))?;
    let (class, limit) = ("priority-class", "max-exec-time-seconds");
    let earlier = ada.create(&with_label(job("earlier", json!({})), class, "top"))?;
    let invalid = policy("refusals", json!({"runTime": {"default": "2d"}}));
    assert_refused(cluster.create(POLICIES, &invalid), "spec.runTime.default: \"2d\" is not a duration");
    set_policy(&namespace, json!({"runTime": {"max": "48h"}, "priorityClasses": ["low"]}))?;
    assert_refused(ada.api.delete(&format!("{POLICIES}/refusals")), "forbidden");

    let (too_long, not_allowed) = ("is above the maximum run time of 48h", "does not allow the priority");
    let plain = || job("job", json!({}));
    let of_pods = json!({"spec": {"template": {"spec": {"priorityClassName": "pods"}}}});
    let low = json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "low"});
    for (object, words) in [
        (with_label(plain(), limit, "172801"), too_long),
        (with_label(pod("pod"), limit, "172801"), too_long),
        (cron_job("cron", &with_label(plain(), limit, "172801")), too_long),
        (bare_workload("bare", json!({"maximumExecutionTimeSeconds": 172_801})), too_long),
        (with(plain(), json!({"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 172_801}}}})), too_long),
        (with_label(plain(), class, "top"), not_allowed),
        (owned_by(with(plain(), of_pods.clone()), &earlier), not_allowed),
        (with_label(with(plain(), of_pods), class, "low"), not_allowed),
        (with_label(queued(replicated("Deployment", "web", 1, template("Always"))), class, "top"), not_allowed),
        (bare_workload("bare", json!({"priority": 2})), not_allowed),
        (bare_workload("bare", json!({"priority": 2, "priorityClassRef": low})), not_allowed),
    ] {
        assert_refused(ada.create(&object), words);
    }
    let allowed = ada.create(&with_label(with_label(plain(), class, "low"), limit, "172800"))?;
    assert_refused(ada.patch(&allowed, with_label(json!({}), class, "top")), not_allowed);
    assert_refused(ada.patch(&allowed, with_label(json!({}), limit, "172801")), too_long);
    let workload = namespace.waiting("job")?;
    assert_refused(ada.api.patch(&namespace.workload_path(&workload), &json!({"spec": {"priority": 2}})), not_allowed);
    let elsewhere = ada.create(&with_label(with_label(job("moved", json!({})), class, "top"), "queue-name", "none"))?;
    assert_refused(ada.patch(&elsewhere, queued(json!({}))), not_allowed);

    await_message(&namespace, "earlier", not_allowed)?;
    ada.patch(&earlier, json!({"metadata": {"labels": {"note": "still-editable"}}}))?;
    ada.patch(&earlier, with_label(json!({}), class, "low"))?;
    await_message(&namespace, "earlier", "can never fit").map(drop)
}

pub fn users(fixture: &KindsFixture) -> Result<()> {
    let (cluster, namespace) = (&fixture.cluster, TestNamespace::new(&fixture.cluster, "users", 3)?);
    namespace.edit_queue(json!({"queueingStrategy": "StrictFIFO"}))?;
    let (ada, bob) = (User::new(&namespace, "ada", json!([]))?, User::new(&namespace, "bob", json!([]))?);
    let per_user = json!({"fairShare": true, "maxRunning": {"cpu": 2}, "maxPending": 3});
    let path = set_policy(&namespace, json!({"perUser": per_user, "budget": {"resourceHours": {"cpu": 5000}}}))?;
    let submit = |user: &User, name: &str| user.create(&job(name, json!({})));
    for name in ["a1", "a2"] {
        submit(&ada, name)?;
        namespace.started(name)?;
    }
    ["a3", "a4", "a5"].into_iter().try_for_each(|name| submit(&ada, name).map(drop))?;
    assert_refused(submit(&ada, "a6"), "ada has as many jobs waiting as QueuePolicy users allows, 3");
    let prebuilt = ada.create(&with_label(job("a7", json!({})), "prebuilt-workload-name", "none"))?;
    let unlabel = json!({"metadata": {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": null}}});
    assert_refused(ada.patch(&prebuilt, unlabel), "perUser.maxPending");
    submit(&bob, "b1")?;
    namespace.started("b1")?;
    await_message(&namespace, "a3", "lets one user run 2 cpu")?;
    let why: Value = serde_json::from_str(&ada.berth("why job/a3 -o json")?)?;
    ensure!(why["reason"] == "UserCapReached" && why["user"] == "ada" && why["state"] == "notNow", "{why:#}");

    cluster.wait_until("both users in the status", || {
        Ok(cluster.get(&path)?["status"]["usage"]["users"][1]["name"] == "bob")
    })?;
    let table = cluster.kubectl(&["get", "qp", "users"])?;
    ensure!(table.contains("FAIR SHARE") && table.contains("/5000 cpu"), "{table}");
    let admin = User { kubeconfig: cluster.kubeconfig().to_owned(), api: ada.api.clone(), namespace: &namespace };
    let status = admin.berth("status")?;
    ensure!(status.contains("fair share, 2 cpu running, 3 waiting (holds back 3)"), "{status}");
    ensure!(admin.berth("snapshot")?.contains("decayedHours"));
    ada.api.delete(&namespace.job_path("a1"))?;
    namespace.started("a3")?;
    submit(&ada, "a6").map(drop)
}

pub fn time(fixture: &KindsFixture) -> Result<()> {
    let (cluster, namespace) = (&fixture.cluster, TestNamespace::new(&fixture.cluster, "time", 2)?);
    let ada = User::new(&namespace, "ada", json!([]))?;
    let path = set_policy(&namespace, json!({"runTime": {"default": "4h"}}))?;
    ada.create(&job("long", json!({})))?;
    namespace.started("long")?;
    let why: Value = serde_json::from_str(&ada.berth("why job/long -o json")?)?;
    let left = why["timeLimit"]["secondsLeft"].as_u64();
    ensure!(
        why["timeLimit"]["isDefault"] == true && left.is_some_and(|left| (14_000..=14_400).contains(&left)),
        "{why:#}"
    );

    cluster.patch(&path, &json!({"spec": {"runTime": {"default": "10s"}}}))?;
    cluster
        .wait_until("the new default", || Ok(cluster.get(&path)?["status"]["defaultRunTimes"][1]["seconds"] == 10))?;
    ada.create(&job("short", json!({})))?;
    let stopped = namespace.workload("short", "to run out of time", |it| it["spec"]["active"] == false)?;
    ensure!(namespace.event(name_of(&stopped), "TimeLimitNear")?.contains("its time limit of 10s"));
    ensure!(cluster.get(&namespace.job_path("long"))?["spec"]["suspend"] == false);
    assert_refused(ada.berth("release job/short"), "ask an administrator");
    Ok(())
}

pub fn holds(fixture: &KindsFixture) -> Result<()> {
    let namespace = TestNamespace::new(&fixture.cluster, "holds", 2)?;
    let (ada, editor) = (User::new(&namespace, "ada", json!([]))?, User::new(&namespace, "editor", may_edit())?);
    let (held, released) = (annotations(HOLD, Some("true")), annotations(HOLD, None));
    let await_quota =
        |owner: &str| namespace.workload(owner, "to be admitted", |it| true_reason(it, "Admitted").is_some());
    assert_refused(ada.create(&job("odd", annotations(HOLD, Some("yes")))), "must be \"true\" or \"false\"");
    let objects = [
        (&ada, job("job", json!({}))),
        (&ada, job_set("jobs")),
        (&editor, pod("alone")),
        (&editor, in_group(pod("member"), "group", 1)),
        (&editor, queued(replicated("StatefulSet", "set", 1, template("Always")))),
    ];
    for (user, object) in objects {
        user.create(&with(object.clone(), held.clone()))?;
        await_message(&namespace, name_of(&object), "The job is held")?;
        user.patch(&object, released.clone())?;
        await_quota(name_of(&object))?;
    }

    ada.create(&job("next", json!({})))?;
    await_message(&namespace, "next", "Waiting for quota")?;
    ada.berth("hold job/next")?;
    await_message(&namespace, "next", "The job is held")?;
    namespace.set_quota(9)?;
    ada.create(&job("later", json!({})))?;
    namespace.started("later")?;
    let why = ada.berth("why job/next")?;
    ensure!(why.contains("The job is held") && why.contains("berth release -n holds"), "{why}");
    ada.berth("release job/next")?;
    namespace.started("next").map(drop)
}

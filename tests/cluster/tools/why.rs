//! `why`, `status`, `hold`, `drain` and `resume`, with a real scheduler and kubelet.

use std::path::{Path, PathBuf};

use super::*;
use crate::harness::objects::text;

/// The permissions of `kueue-batch-user-role`, and the permission to read pods and events, in one namespace.
pub fn tenant(fixture: &ClusterFixture) -> Result<PathBuf> {
    let rule =
        |group, resources| json!({"apiGroups": [group], "resources": resources, "verbs": ["get", "list", "watch"]});
    let rules = [
        rule("batch", json!(["jobs"])),
        rule("kueue.x-k8s.io", json!(["localqueues", "workloads"])),
        rule("", json!(["pods", "events"])),
    ];
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "user", "namespace": fixture.name}, "rules": rules});
    fixture.apply(&role.to_string())?;
    fixture.kubectl(&["-n", &fixture.name, "create", "rolebinding", "user", "--role=user", "--user=tenant"])?;
    let kubeconfig = fixture.kubeconfig_for_user("tenant", &[])?;
    fixture.wait_until("the tenant's rights", || {
        Ok(Api::from_kubeconfig(&kubeconfig)?.list(&objects::jobs(&fixture.name)).is_ok())
    })?;
    Ok(kubeconfig)
}

/// Runs the commands of the suggestion that starts with these words, as if pasted into a shell.
pub fn run_suggestion(fixture: &ClusterFixture, explanation: &Value, words: &str) -> Result<()> {
    let suggestion = explanation["remedies"].as_array().unwrap().iter().find(|it| text(&it["text"]).starts_with(words));
    let commands =
        suggestion.with_context(|| format!("no {words:?} in {explanation:#}"))?["commands"].as_array().unwrap();
    let directories = [Path::new(BERTH), &fixture.programs().kubectl].map(|program| program.parent().unwrap());
    let mut shell = fixture.workspace().local_command("/bin/sh");
    shell.arg("-ec").arg(commands.iter().map(text).collect::<Vec<_>>().join("\n"));
    shell
        .env("PATH", std::env::join_paths(directories)?)
        .env("KUBECONFIG", fixture.kubeconfig())
        .env("HOME", fixture.workspace().directory());
    stdout(shell.output()?).map(drop)
}

#[test]
fn a_job_is_followed_from_its_queue_to_a_numa_node() -> Result<()> {
    let fixture = new_fixture("why", [NodeSpec::small("why-1")])?;
    let (admin, tenant) = (fixture.kubeconfig(), &tenant(&fixture)?);
    fixture
        .apply(&list(&[queue(&fixture, "why", 12, json!({})), vec![job(&fixture, "first", "why", 2, 5)]].concat()))?;
    fixture.wait_until("both pods to run", || Ok(fixture.in_phase("Running")?.len() == 2))?;
    assert_eq!(await_why(&fixture, admin, "jobs.batch/first", "its pods have their nodes")?["state"], "running");

    fixture.apply(&job(&fixture, "second", "why", 1, 5).to_string())?;
    let explanation = await_why(&fixture, admin, "job/second", "flavor why had 2 of the 5 cpu free")?;
    assert_eq!(
        (&explanation["state"], &explanation["place"]),
        (&json!("notNow"), &json!({"position": 1, "of": 1, "line": "ClusterQueue why"}))
    );
    let for_tenant = await_why(&fixture, tenant, "job/second", "flavor why had 2 of the 5 cpu free")?;
    assert_eq!(
        (&for_tenant["place"]["position"], &for_tenant["remedies"][0]["changes"][0]["amount"]),
        (&json!(1), &json!("2"))
    );
    assert!(
        for_tenant["unseen"].to_string().contains("clusterqueues") && !for_tenant.to_string().contains("why-1"),
        "{for_tenant:#}"
    );
    assert_eq!(berth(&fixture, tenant, &["why", "job/second", "--exit-code"]).output()?.status.code(), Some(3));

    assert!(
        !explanation["remedies"].to_string().contains("Raise") && explanation["notes"][0].is_string(),
        "{explanation:#}"
    );
    fixture.apply(&list(&queue(&fixture, "why", 15, json!({}))))?;
    let fragments = "needs 5 CPUs on one NUMA node, and 2 and 3 are free";
    let explanation = await_why(&fixture, admin, "job/second", &format!("now. On why-1, the pod {fragments}"))?;
    assert!(text(&explanation["remedies"][0]["text"]).starts_with("Ask for 3 cpu in container app. For that the job"));
    await_why(&fixture, tenant, &format!("pod/{}", text(&explanation["pod"])), fragments)?;
    let status = run(&fixture, &["status", "--limit", "0"])?.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in ["why 1 1 0 why cpu 15 15 - -", "0 cpu 2/7 stranded: 2 cpu 1 cpu 3/8 stranded: 3 cpu"] {
        assert!(status.contains(words) && !status.contains('\x1b'), "no {words:?} in {status}");
    }

    run(&fixture, &["drain", "job/second"])?;
    fixture.apply(&job(&fixture, "smaller", "why", 1, 3).to_string())?;
    fixture.wait_until("the smaller pod to run", || Ok(fixture.in_phase("Running")?.len() == 3))?;
    await_why(&fixture, tenant, "job/second", "is deactivated")?;
    assert_eq!(berth(&fixture, tenant, &["why", "job/second", "--exit-code"]).output()?.status.code(), Some(4));
    let missing = berth(&fixture, tenant, &["why", "job/secnod"]).output()?;
    assert!(missing.status.code() == Some(1) && String::from_utf8(missing.stderr)?.contains("did you mean second?"));
    Ok(())
}

#[test]
fn the_suggested_commands_admit_the_job() -> Result<()> {
    let fixture = new_fixture("remedies", [])?;
    let class = with(kueue_object("WorkloadPriorityClass", "remedies", Value::Null), json!({"spec": null, "value": 5}));
    fixture.apply(&list(
        &[queue(&fixture, "remedies", 10, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})), vec![class]]
            .concat(),
    ))?;
    let admits = |name: &str, reason: &str, suggestion: &str| {
        let subject = format!("job/{name}");
        run_suggestion(&fixture, &await_why(&fixture, fixture.kubeconfig(), &subject, reason)?, suggestion)?;
        let path = format!("{}/{name}", objects::jobs(&fixture.name));
        fixture.wait_until(&format!("{name} to start"), || Ok(fixture.get(&path)?["spec"]["suspend"] == false))
    };
    let submit = |name, queue, pods, size| fixture.apply(&job(&fixture, name, queue, pods, size).to_string());
    submit("typo", "remedeis", 1, 2)?;
    admits("typo", "does not exist", "Move it to LocalQueue remedies")?;
    for (name, held, kind) in [("a", "cq/remedies", "ClusterQueue"), ("b", "localqueue/remedies", "LocalQueue")] {
        assert!(run(&fixture, &["hold", held])?.contains("is held"));
        fixture.wait_until("the hold to show", || {
            Ok(objects::condition(
                &fixture.get(&format!("{KUEUE}/namespaces/remedies/localqueues/remedies"))?,
                "Active",
            )
            .is_some_and(|it| it["status"] == "False"))
        })?;
        submit(name, "remedies", 1, 1)?;
        admits(name, "is stopped", &format!("Resume {kind} remedies"))?;
    }
    submit("wide", "remedies", 8, 2)?;
    admits("wide", "can never fit", "Run 3 pods")?;
    submit("urgent", "remedies", 1, 6)?;
    await_why(&fixture, fixture.kubeconfig(), "job/urgent", "Waiting for quota")?;
    run(&fixture, &["hold", "job/urgent"])?;
    admits("urgent", "is deactivated", "Resume the Workload, and give it the WorkloadPriorityClass")?;
    assert!(
        run(&fixture, &["hold", "job/urgent"]).is_err_and(|error| error.to_string().contains("`berth drain` stops it"))
    );

    let watch = fixture.workspace().process("status-watch");
    watch.spawn(berth(&fixture, fixture.kubeconfig(), &["status", "--watch", "-o", "json"]))?;
    // There is no node, so the admitted jobs do not run.
    let shows = |is_idle: bool| {
        fixture.wait_until("status --watch to follow", || {
            let last: Value =
                watch.log_text().lines().last().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default();
            let own = last["tree"].as_array().into_iter().flatten().find(|it| it["name"] == "remedies");
            Ok(own.is_some_and(|it| (it["notRunning"] == 0) == is_idle))
        })
    };
    shows(false)?;
    run(&fixture, &["drain", "clusterqueue/remedies"])?;
    shows(true)?;
    watch.kill();
    Ok(())
}

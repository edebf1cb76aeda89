//! What `why` and `status` say in states that are easy to get wrong.

use serde_json::{Value, json};

use super::world::{GPU, World, flavor, gpu_job, gpu_node, gpu_queue, tenant, why_in};
use super::{kueue, of_class, priority_class, with, workload_of};
use crate::analysis::explain::{
    Explanation, JobState, StageStatus, explain_cron_job, explain_without_workload, latest_job,
};
use crate::analysis::node_map::{node_counts, node_rows};
use crate::analysis::overview::{WorkloadFilter, WorkloadRow, list_workloads, queue_tree};
use crate::analysis::{ClusterModel, JobStatus, RawManifest, ReadPermissions, ResourceKind};
use crate::api::config::Config;
use crate::api::kueue::new_condition;

fn quota(gpus: u32) -> Value {
    json!({"nominalQuota": gpus})
}

fn one_node(has_topology: bool, gpus: u32) -> World {
    World::new(&[flavor(has_topology), gpu_node("n", "a"), gpu_queue("main", quota(gpus), json!({}))])
}

#[track_caller]
fn assert_says(explanation: &Explanation, state: JobState, words: &[&str]) {
    let is_said = words.iter().all(|words| explanation.message.contains(words));
    assert!(explanation.state == state && is_said, "not {state:?} {words:?}: {explanation:#?}");
}

fn row_of(mut cluster: ClusterModel, job: &str) -> WorkloadRow {
    let statuses: Vec<_> = JobStatus::ALL.into_iter().filter(|status| status.waits()).collect();
    let filter = WorkloadFilter { statuses: &statuses, ..WorkloadFilter::default() };
    let rows = list_workloads(&cluster.snapshot(), &filter, 0, 99).rows;
    rows.into_iter().find(|row| row.job == format!("Job/{job}")).expect("it is not in the list of waiting jobs")
}

fn set_condition(world: &mut World, job: &str, kind: &str, is_true: bool, reason: &str, message: &str) {
    let condition = json!(new_condition(kind, is_true, reason, message, world.cluster.now()));
    world.edit(ResourceKind::Workload, &workload_of(&world.cluster, job).name, |workload| {
        let others = crate::api::json::items(&workload["status"]["conditions"]).iter().filter(|it| it["type"] != kind);
        workload["status"]["conditions"] = others.cloned().chain([condition]).collect();
    });
}

fn event(world: &World, about: &str, reason: &str, message: &str) -> Value {
    json!({"type": "Warning", "involvedObject": {"kind": about}, "reason": reason, "message": message, "lastTimestamp": world.cluster.now()})
}

#[test]
fn a_preempted_job_is_told_when_why_and_for_whom() {
    let reclaims = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    let mut theirs = gpu_queue("other", quota(4), reclaims);
    theirs[1]["metadata"]["namespace"] = json!("rivals");
    let own = gpu_queue("main", quota(0), json!({"cohortName": "all"}));
    let mut world = World::new(&[flavor(false), gpu_node("n", "a"), own, theirs]);
    world.submit(gpu_job("mine", "main", 1, 4));
    world.submit(with(gpu_job("urgent", "other", 1, 4), json!({"metadata": {"namespace": "rivals"}})));
    let (when, why) = (
        "It was preempted at 2030-01-01T00:00:06Z for ",
        "(ClusterQueue other), whose queue takes back the quota that it lent.",
    );
    assert_says(
        &world.why("mine"),
        JobState::NotNow,
        &[&format!("{when}Job/urgent in rivals {why} Waiting for quota")],
    );
    assert_eq!(row_of(world.cluster.clone(), "mine").status, JobStatus::Preempted);
    let for_tenant = why_in(world.seen_with(tenant(&[])), "mine");
    assert_says(&for_tenant, JobState::NotNow, &[&format!("{when}a job of another namespace {why}")]);
    assert!(!json!(for_tenant).to_string().contains("urgent"));

    world.delete("urgent");
    assert_eq!((world.why("mine").status, world.why("mine").eviction), (Some(JobStatus::Running), None));
}

#[test]
fn a_job_that_was_held_while_it_waited_was_not_evicted() {
    let mut world = one_node(false, 2);
    world.submit(gpu_job("ran", "main", 1, 2));
    world.submit(gpu_job("next", "main", 1, 2));
    world.submit(gpu_job("waited", "main", 1, 2));
    for (job, status) in [("waited", JobStatus::Waiting), ("ran", JobStatus::Evicted)] {
        for is_active in [false, true] {
            let workload = workload_of(&world.cluster, job).name;
            world.patch(ResourceKind::Workload, &workload, json!({"spec": {"active": is_active}}));
        }
        let explanation = world.why(job);
        assert_eq!((explanation.status, explanation.eviction.is_some()), (Some(status), job == "ran"));
    }
}

#[test]
fn a_tenant_understands_what_version_0_1_has_stored() {
    use JobState::{Never, NotNow};
    let cases = [
        (
            "Waiting for quota in ClusterQueue main: it needs 1 cpu (its limit) and 4 example.com/gpu (its limit). It starts when enough is freed, or the quota is raised. As of 2030-01-01T00:00:00Z, flavor standard had 3 of the 4 example.com/gpu free.",
            "AwaitingQuota",
            NotNow,
            true,
        ),
        (
            "It can never fit in ClusterQueue main: flavor standard gives at most 2 and it needs 4 example.com/gpu (its limit), so ask for less or raise the quota.",
            "NeverFits",
            Never,
            true,
        ),
        (
            "Waiting for room on the nodes of flavor f: it needs 3 pods in one rack. It starts when enough is freed. As of 2030-01-01T00:00:01Z, the best domain, a, had room for 2.",
            "NoRoom",
            NotNow,
            false,
        ),
        (
            "It can never fit on the present nodes of flavor f: it needs 1 pod. Ask for fewer or smaller pods, loosen the topology request, or add nodes.",
            "NoRoom",
            Never,
            false,
        ),
        ("Flavor f has no nodes. Add some, or correct its nodeLabels.", "NoRoom", NotNow, false),
        (
            "Waiting behind Workload w in ClusterQueue main, which is StrictFIFO. It starts in its turn; a higher priority moves it up.",
            "BehindHead",
            NotNow,
            false,
        ),
    ];
    let mut world = one_node(false, 1);
    world.submit(gpu_job("mine", "main", 1, 4));
    for (message, code, state, has_suggestion) in cases {
        set_condition(&mut world, "mine", "QuotaReserved", false, "Pending", message);
        let explanation = why_in(world.seen_with(tenant(&[])), "mine");
        assert_eq!(
            (explanation.reason, explanation.state, !explanation.remedies.is_empty()),
            (Some(code), state, has_suggestion),
            "{message}"
        );
    }
    for (who, told) in
        [("Workload job-a-1b2c3", "Workload job-a-1b2c3"), ("a job of another namespace", "a job of another namespace")]
    {
        let message = format!("Preempted for {who}, which ranks higher in the same ClusterQueue");
        set_condition(&mut world, "mine", "Evicted", true, "Preempted", &message);
        set_condition(&mut world, "mine", "QuotaReserved", false, "Pending", &message);
        let expected = format!(
            "It was preempted at 2030-01-01T00:00:03Z for {told}, which ranks higher in the same ClusterQueue."
        );
        assert_eq!(why_in(world.seen_with(tenant(&[])), "mine").message, expected);
    }
}

#[test]
fn a_closed_node_is_offered_to_no_pod_and_shows_as_closed() {
    let taint = json!({"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}});
    let cases = [
        (json!({"spec": {"unschedulable": true}}), "cordoned", JobState::NotNow, [1, 0, 0]),
        (
            json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
            "not ready",
            JobState::NotNow,
            [0, 1, 0],
        ),
        (taint, "taint repair", JobState::Never, [0, 0, 1]),
    ];
    for (change, words, state, counts) in cases {
        for (has_topology, gpus) in [(false, 8), (false, 2), (true, 8)] {
            let mut world = one_node(has_topology, gpus);
            world.submit(gpu_job("first", "main", 1, 1));
            world.patch(ResourceKind::Node, "n", change.clone());
            world.submit(gpu_job("mine", "main", 1, 2));
            let explanation = world.why("mine");
            let stage = explanation.stages.last().unwrap();
            let is_offered =
                explanation.nodes.iter().any(|node| node.fits) || explanation.remedies.iter().any(|it| it.tried);
            assert!(
                explanation.state == state && !is_offered && stage.details.concat().contains(words),
                "{explanation:#?}"
            );

            let mut snapshot = world.cluster.snapshot();
            let found = node_counts(&snapshot).unwrap();
            assert_eq!([found.cordoned, found.not_ready, found.tainted], counts);
            let row = node_rows(&mut snapshot).remove(0);
            assert!(row.trouble.is_some_and(|it| it.contains(words)) || row.taints == ["repair:NoSchedule"]);
        }
    }
}

#[test]
fn when_a_taint_gives_way_to_a_cordon_the_cordon_is_named() {
    let mut objects = vec![flavor(true), gpu_queue("main", quota(99), json!({}))];
    for index in 0..7 {
        let mut node = gpu_node(&format!("n{index}"), "a");
        node[0]["metadata"]["labels"]["disk"] = json!(if (3..5).contains(&index) { "slow" } else { "fast" });
        node[0]["spec"] =
            if index < 3 { json!({"taints": [{"key": "repair", "effect": "NoSchedule"}]}) } else { json!({}) };
        objects.push(node);
    }
    let mut world = World::new(&objects);
    let on_fast = |job| with(job, json!({"spec": {"template": {"spec": {"nodeSelector": {"disk": "fast"}}}}}));
    world.submit(on_fast(gpu_job("filler", "main", 14, 1)));
    world.submit(on_fast(gpu_job("mine", "main", 1, 3)));
    assert_says(
        &world.why("mine"),
        JobState::NotNow,
        &["it needs 1 pod, with 3 example.com/gpu", "untolerated taint repair (3)"],
    );
    for name in ["n0", "n1", "n2"] {
        world.patch(ResourceKind::Node, name, json!({"spec": {"taints": null, "unschedulable": true}}));
    }
    let explanation = world.why("mine");
    assert_says(&explanation, JobState::NotNow, &["cordoned (3)"]);
    assert!(!json!(explanation).to_string().contains("taint") && explanation.nodes.iter().all(|node| !node.fits));
    assert_eq!(explanation.stages.last().unwrap().text, "no node could take one of its pods now");
}

#[test]
fn a_borrowing_limit_and_a_loan_are_named_with_the_one_resource_that_is_short() {
    let cohort = || json!({"cohortName": "all"});
    let limited = || gpu_queue("main", json!({"nominalQuota": 2, "borrowingLimit": 1}), cohort());
    let lead = "Waiting for quota in ClusterQueue main: it needs 2 example.com/gpu. ";
    let cases = [
        (limited(), 8, "main", 2, [lead, "past its borrowingLimit of 1 example.com/gpu"]),
        (
            limited(),
            8,
            "main",
            4,
            ["gives at most 3 and it needs 4 example.com/gpu,", "the queue's borrowingLimit of 1"],
        ),
        (
            gpu_queue("main", quota(2), cohort()),
            2,
            "other",
            2,
            [lead, "lent it to other queues. Its spec.preemption.reclaimWithinCohort is Never"],
        ),
    ];
    for (queue, theirs, first, gpus, words) in cases {
        let mut world =
            World::new(&[flavor(false), gpu_node("n", "a"), queue, gpu_queue("other", quota(theirs), cohort())]);
        world.submit(gpu_job("first", first, 1, 3));
        world.submit(gpu_job("mine", "main", 1, gpus));
        assert_says(&world.why("mine"), if gpus == 2 { JobState::NotNow } else { JobState::Never }, &words);
    }
}

#[test]
fn a_pod_that_no_node_could_hold_is_never_even_while_quota_and_nodes_are_busy() {
    for (has_topology, words) in
        [(false, "No present node could ever take its pods."), (true, "It can never fit on the present nodes")]
    {
        let mut world = one_node(has_topology, 8);
        // A larger node of another zone is not of its flavor.
        let far = json!({"metadata": {"name": "far", "labels": {"topology.kubernetes.io/zone": "west"}}});
        world.cluster.put(RawManifest::of(&with(gpu_node("far", "a").remove(0), far)));
        world.submit(gpu_job("first", "main", 2, 4));
        world.submit(gpu_job("mine", "main", 1, 5));
        let explanation = world.why("mine");
        assert_says(&explanation, JobState::Never, &[words, "5 example.com/gpu"]);
        let blocked: Vec<_> = explanation.stages.iter().filter(|stage| stage.mark == StageStatus::Blocked).collect();
        assert!(blocked.len() == 1 && blocked[0].text.contains("ever"), "{blocked:?}");
        assert!(row_of(world.cluster, "mine").never);
    }
}

#[test]
fn an_empty_pool_is_not_now_and_its_label_is_named() {
    for (has_topology, gpus) in [(false, 8), (false, 2), (true, 8)] {
        let mut world = one_node(has_topology, gpus);
        world.patch(ResourceKind::Node, "n", json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "west"}}}));
        world.submit(gpu_job("first", "main", 1, 1));
        world.submit(gpu_job("mine", "main", 1, 2));
        let explanation = world.why("mine");
        assert_says(
            &explanation,
            JobState::NotNow,
            &["flavor standard has no", "labelled topology.kubernetes.io/zone=east"],
        );
        assert!(explanation.remedies.iter().all(|suggestion| !suggestion.tried), "{explanation:#?}");
    }
}

#[test]
fn an_admitted_job_that_does_not_run_has_its_own_state_and_cause_everywhere() {
    let waits = |phase, reason| json!({"status": {"phase": phase, "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": reason, "message": "secret"}}}]}});
    let cases = [
        (None, "PodsMissing", "admitted for 2 pods, but its controller has made only 1."),
        (
            Some(waits("Pending", "ImagePullBackOff")),
            "PodNotStarted",
            "container app waits, with the reason ImagePullBackOff",
        ),
        (Some(waits("Running", "CrashLoopBackOff")), "PodNotStarted", "CrashLoopBackOff"),
        (
            Some(json!({"spec": {"nodeName": null, "schedulingGates": [{"name": "mine"}]}})),
            "SchedulingGated",
            "lifted: mine",
        ),
    ];
    for (change, code, words) in cases {
        let mut world = one_node(false, 8);
        world.submit(gpu_job("fine", "main", 1, 1));
        world.submit(gpu_job("mine", "main", 2, 1));
        let pod = world.pods_of("mine").remove(0);
        match change {
            Some(change) => world.cluster.put(crate::analysis::slim(ResourceKind::Pod, with(pod, change))),
            None => world.cluster.remove(&RawManifest::of(&pod).key),
        }
        assert!(!json!(world.all(ResourceKind::Pod)).to_string().contains("secret"));
        let explanation = world.why("mine");
        assert_says(&explanation, JobState::NotNow, &[words]);
        for mut cluster in [world.cluster.clone(), world.seen_with(tenant(&[ResourceKind::Pod]))] {
            let queue = queue_tree(&cluster.snapshot()).remove(0);
            assert_eq!((queue.running, queue.not_running), (1, Some(1)), "{code}");
            let row = row_of(cluster, "mine");
            assert_eq!(
                (row.status, row.reason, &row.message),
                (JobStatus::NotRunning, Some(code), &explanation.message)
            );
        }
    }
}

#[test]
fn the_event_that_says_why_there_are_no_pods_is_quoted() {
    let mut world = one_node(false, 8);
    let earlier = event(&world, "Job", "FailedCreate", "of an earlier job of this name");
    world.submit(gpu_job("mine", "main", 1, 1));
    world.cluster.remove(&RawManifest::of(&world.pods_of("mine")[0]).key);
    let mut explanation = world.why("mine");
    explanation.add_events(&[earlier], world.cluster.now());
    assert_eq!(explanation.message, "It is admitted for 1 pod, but its controller has made none.");
    explanation.add_events(&[event(&world, "Job", "FailedCreate", "no ServiceAccount x")], world.cluster.now());
    assert!(explanation.message.ends_with("The Job has the event FailedCreate: no ServiceAccount x"));
}

#[test]
fn a_tenant_sees_no_zero_for_what_they_may_not_see() {
    let mut world = one_node(false, 8);
    world.submit(gpu_job("mine", "main", 2, 1));
    let usage = json!([{"name": "standard", "resources": [{"name": GPU, "total": 2}]}]);
    world.edit(ResourceKind::LocalQueue, "main", |it| {
        it["status"] = json!({"reservingWorkloads": 1, "flavorsReservation": usage})
    });
    let mut cluster = world.seen_with(tenant(&[]));
    let quota = queue_tree(&cluster.snapshot()).remove(0).quotas.remove(0);
    assert_eq!((node_counts(&cluster.snapshot()), quota.used, quota.borrowed, quota.lent), (None, 2.0, None, None));
    assert_says(&why_in(cluster, "mine"), JobState::NotNow, &["not all are ready. You may not list pods"]);
    set_condition(&mut world, "mine", "PodsReady", true, "Started", "");
    assert_says(&why_in(world.seen_with(tenant(&[])), "mine"), JobState::Running, &[]);

    let mut only_queues = tenant(&[]);
    only_queues.limited.insert(ResourceKind::Workload, None);
    assert_eq!(queue_tree(&world.seen_with(only_queues).snapshot())[0].not_running, None);
}

#[test]
fn a_job_that_failed_differs_from_one_that_succeeded() {
    let mut world = one_node(false, 8);
    world.submit(gpu_job("mine", "main", 1, 1));
    for (reason, status, words) in [
        ("Succeeded", JobStatus::Succeeded, "It has succeeded."),
        ("Failed", JobStatus::Failed, "It has failed."),
        ("OwnerNotFound", JobStatus::Finished, "It has finished, with the reason OwnerNotFound."),
    ] {
        set_condition(&mut world, "mine", "Finished", true, reason, "");
        let explanation = world.why("mine");
        assert_eq!(
            (explanation.state, explanation.status, &*explanation.message),
            (JobState::Finished, Some(status), words)
        );
    }
}

#[test]
fn gpus_that_a_waiting_gang_cannot_use_are_stranded() {
    let stranded = |world: &mut World| {
        let rows = node_rows(&mut world.cluster.snapshot());
        let room = rows.iter().flat_map(|row| &row.numa_nodes).flat_map(|numa| &numa.room);
        room.filter(|it| it.resource == GPU && it.stranded).map(|it| it.free).collect::<Vec<_>>()
    };
    let mut world = one_node(true, 99);
    for (name, gpus) in [("a", 1), ("ends", 3), ("b", 1)] {
        world.submit(gpu_job(name, "main", 1, gpus));
    }
    world.delete("ends");
    world.submit(gpu_job("never", "main", 1, 5));
    assert_eq!(stranded(&mut world), [0.0; 0]);
    world.submit(gpu_job("mine", "main", 1, 4));
    assert_eq!(stranded(&mut world), [3.0, 3.0]);
    world.delete("mine");
    assert_eq!(stranded(&mut world), [0.0; 0]);
}

#[test]
fn what_unpinned_pods_have_requested_is_not_free_on_the_numa_nodes() {
    let mut world = one_node(false, 8);
    let spec = json!({"nodeName": "n", "containers": [{"name": "app", "resources": {"requests": {"cpu": 12}}}]});
    world.cluster.put(RawManifest::of(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "web"}, "spec": spec}),
    ));
    let row = node_rows(&mut world.cluster.snapshot()).remove(0);
    let cpus: Vec<_> = row.numa_nodes.iter().map(|numa| (numa.room[0].free, numa.room[0].unpinned)).collect();
    assert_eq!(cpus, [(7.0, 5.6), (8.0, 6.4)]);
}

#[test]
fn a_mistyped_priority_class_is_named() {
    let mut world = one_node(false, 8);
    world.cluster.put(RawManifest::of(&priority_class("high", 9)));
    world.submit(gpu_job("earlier", "main", 1, 1));
    let class = json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "high"});
    world.edit(ResourceKind::Workload, &workload_of(&world.cluster, "earlier").name, |it| {
        it["spec"]["priorityClassRef"] = class
    });
    let job = with(gpu_job("mine", "main", 1, 1), json!({"metadata": {"namespace": "team"}}));
    let of_pods = with(job.clone(), json!({"spec": {"template": {"spec": {"priorityClassName": "urgnet"}}}}));
    let cases = [
        (of_class(job, "hihg"), vec!["the WorkloadPriorityClass \"hihg\"", "Did you mean high?"]),
        (of_pods, vec!["the PriorityClass \"urgnet\""]),
    ];
    for (job, words) in cases {
        for (permissions, state) in [(ReadPermissions::default(), JobState::Never), (tenant(&[]), JobState::NotNow)] {
            let mut cluster = world.seen_with(permissions);
            assert_says(
                &explain_without_workload(&cluster.snapshot(), &RawManifest::of(&job).key, &job),
                state,
                &words,
            );
        }
    }
}

#[test]
fn a_cron_job_gets_the_answer_of_its_latest_job_or_of_its_template() {
    let mut world = one_node(false, 4);
    let cron_job = |gpus, is_on_top: bool| {
        let job = gpu_job("nightly", "main", 1, gpus);
        let labels = |is_here: bool| if is_here { job["metadata"]["labels"].clone() } else { json!({}) };
        json!({
            "apiVersion": "batch/v1", "kind": "CronJob",
            "metadata": {"namespace": "team", "name": "nightly", "uid": "u", "resourceVersion": "1", "labels": labels(is_on_top)},
            "spec": {"jobTemplate": {"metadata": {"labels": labels(!is_on_top)}, "spec": job["spec"]}},
        })
    };
    let why = |world: &mut World, cron_job: Value, of_job| {
        explain_cron_job(&world.cluster.snapshot(), &RawManifest::of(&cron_job).key, &cron_job, of_job)
    };
    assert_says(&why(&mut world, cron_job(1, false), None), JobState::Idle, &["Its next Job goes to LocalQueue main."]);
    assert_says(&why(&mut world, cron_job(9, false), None), JobState::Never, &["gives at most 4"]);
    let stray = why(&mut world, cron_job(1, true), None);
    assert_says(&stray, JobState::Unqueued, &["Its Jobs run outside any quota"]);
    assert!(
        stray.notes[0].contains("spec.jobTemplate.metadata.labels")
            && stray.remedies[0].commands[0].contains("cronjob nightly")
    );

    world.submit(gpu_job("nightly-1", "main", 1, 1));
    let of_job = world.why("nightly-1");
    let runs = why(&mut world, cron_job(1, false), Some(of_job));
    assert_eq!(
        (&*runs.job, runs.state, &*runs.notes[0]),
        ("CronJob/nightly", JobState::Running, "This is about its Job/nightly-1.")
    );
    let job = |name, ended| json!({"metadata": {"name": name}, "status": {"conditions": [{"type": "Complete", "status": ended}]}});
    assert_eq!(
        latest_job(vec![job("1", "False"), job("2", "False"), job("3", "True")]).unwrap()["metadata"]["name"],
        "2"
    );
}

#[test]
fn a_job_that_is_about_to_leave_the_queues_is_told_when() {
    let mut world = one_node(false, 4);
    world.submit(gpu_job("mine", "main", 1, 1));
    let file = with(
        kueue("Configuration", "", Value::Null),
        json!({
            "apiVersion": "config.kueue.x-k8s.io/v1beta2", "metadata": null, "spec": null,
            "managedJobsNamespaceSelector": {"matchLabels": {"queued": "yes"}},
        }),
    );
    let (config, now) = (std::sync::Arc::new(Config::parse(&file.to_string()).unwrap().0), world.cluster.now());
    let as_admin = |queued: &str| {
        let mut cluster =
            ClusterModel::new(config.clone(), now, ReadPermissions { knows_config: true, ..Default::default() });
        cluster.put_all(world.cluster.store().objects().values().cloned().collect());
        cluster.put(RawManifest::of(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "labels": {"queued": queued}}})));
        cluster
    };
    let said = |at| {
        let cause = "The configuration or the namespace's labels now leave the job out of the queues";
        vec![event(
            &world,
            "Job",
            "LeavingQueues",
            &format!("{cause}. berth acts on that at {at}, unless it is undone"),
        )]
    };
    let (soon, past) = ("2030-01-01T00:15:00Z", "2030-01-01T00:00:01Z");
    let cases = [
        (
            as_admin("no"),
            vec![],
            Some("leaves the namespace team out. It leaves the queues once that has lasted 900 s"),
        ),
        (as_admin("no"), said(soon), Some("It leaves the queues at 2030-01-01T00:15:00Z (berth.releaseDelaySeconds)")),
        (as_admin("yes"), said(soon), None),
        (
            world.seen_with(tenant(&[])),
            said(soon),
            Some("Unless that has been undone, berth acts on it at 2030-01-01T00:15:00Z"),
        ),
        (world.seen_with(tenant(&[])), said(past), None),
    ];
    for (cluster, events, words) in cases {
        let mut explanation = why_in(cluster, "mine");
        explanation.add_events(&events, now);
        let note = explanation.leaving_queues;
        assert!(
            note.is_some() == words.is_some() && note.as_deref().unwrap_or("").contains(words.unwrap_or("")),
            "{words:?}: {note:?}"
        );
    }
}

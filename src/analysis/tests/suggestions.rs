//! Each suggestion is followed as it is printed, in a cluster whose scheduler is not the one that tried it.

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde_json::{Value, json};

use super::world::{GPU, HOST, World, flavor, gpu_job, gpu_node, gpu_queue, tenant, why_in};
use super::{input, kueue, of_class, priority_class, with, workload_of};
use crate::analysis::added_nodes::add_nodes_like;
use crate::analysis::explain::{Explanation, Suggestion, WhatIf};
use crate::analysis::simulate::simulate;
use crate::analysis::{JobStatus, RawManifest, ResourceKind};

fn quota(gpus: u32) -> Value {
    json!({"nominalQuota": gpus})
}

fn in_rack(job: Value) -> Value {
    let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "example.com/rack"});
    with(job, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

/// Runs the commands. Where there are none, it does what the words say.
fn follow(world: &mut World, own: &str, suggestion: &Suggestion) -> Result<(), String> {
    for command in &suggestion.commands {
        let words: Vec<_> = command.split(' ').map(|word| word.trim_matches('\'')).collect();
        let name = |object: &str| object.split_once('/').unwrap().1.to_owned();
        let parsed = |patch: &str| serde_json::from_str::<Value>(patch).unwrap();
        match words[..] {
            ["kubectl", "patch", "clusterqueue", queue, "--type", "merge", "-p", patch] => {
                world.patch(ResourceKind::ClusterQueue, queue, parsed(patch));
            }
            ["kubectl", "patch", "clusterqueue", queue, "--type", "json", "-p", patch] => {
                let patch: json_patch::Patch = serde_json::from_str(patch).unwrap();
                world.edit(ResourceKind::ClusterQueue, queue, |queue| json_patch::patch(queue, &patch).unwrap());
                world.settle();
            }
            ["kubectl", "patch", "-n", _, job, "--type", "merge", "-p", patch] => {
                world.update(with(world.jobs[&name(job)].clone(), parsed(patch)));
            }
            ["kubectl", "label", "-n", _, job, "--overwrite", label] => {
                let (key, value) = label.split_once('=').unwrap();
                world.update(with(world.jobs[&name(job)].clone(), json!({"metadata": {"labels": {key: value}}})));
            }
            ["kubectl", "wait", ..] if world.runs(own) => {}
            ["berth", verb @ ("drain" | "resume"), "-n", _, workload] => {
                world.patch(ResourceKind::Workload, &name(workload), json!({"spec": {"active": verb == "resume"}}));
            }
            _ => return Err(format!("`{command}` fails")),
        }
    }
    if suggestion.commands.is_empty() {
        let (mut job, words) = (world.jobs[own].clone(), &suggestion.text);
        if let Some(found) = Regex::new(r"^Ask for (\S+) (\S+) in container app\.").unwrap().captures(words) {
            job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][&found[2]] = json!(&found[1]);
        } else if let Some(found) = Regex::new(r"^Run (\d+) pods? at once\.").unwrap().captures(words) {
            job["spec"]["parallelism"] = found[1].parse().unwrap();
            job["metadata"]["annotations"] = json!({});
        } else if words.starts_with("Use kueue.x-k8s.io/podset-preferred-topology in place of") {
            job = serde_json::from_str(&job.to_string().replace("podset-required", "podset-preferred")).unwrap();
        }
        if job == world.jobs[own] || !words.contains("must be submitted again") {
            return Err("it cannot be followed".into());
        }
        world.delete(own);
        world.submit(job);
    }
    Ok(())
}

/// Afterwards the job must run, and so must each job that was moved.
fn faults_of(world: &World, own: &str, suggestion: &Suggestion) -> Option<String> {
    let mut after = world.clone();
    if let Err(fault) = follow(&mut after, own, suggestion) {
        return Some(fault);
    }
    let is_moved = |job: &&String| suggestion.text.contains(&format!("Job/{job} in team is stopped"));
    let lost = world.jobs.keys().filter(is_moved).map(String::as_str).chain([own]).find(|job| !after.runs(job));
    lost.map(|job| format!("{job} does not run: {}", after.why(job).message))
}

fn random_world(seed: u64) -> World {
    let mut random = fastrand::Rng::with_seed(seed);
    let has_topology = random.bool();
    let mut objects = vec![flavor(has_topology), vec![priority_class("high", 9)]];
    for index in 0..random.u32(2..5) {
        let mut node = gpu_node(&format!("n{index}"), ["a", "b"][index as usize % 2]);
        node[0]["spec"] = match random.u32(..12) {
            0 if index > 0 => json!({"unschedulable": true}),
            1 if index > 0 => json!({"taints": [{"key": "repair", "effect": "NoSchedule"}]}),
            _ => json!({}),
        };
        objects.push(node);
    }
    for name in ["main", "other"] {
        let has_cohort = random.u32(..4) > 0;
        let limit = (has_cohort && random.bool()).then(|| random.u32(..4));
        let policies = json!({
            "cohortName": has_cohort.then_some("all"), "queueingStrategy": (["StrictFIFO", "BestEffortFIFO"][random.usize(..2)]),
            "preemption": {"withinClusterQueue": (["Never", "LowerPriority"][random.usize(..2)])},
        });
        objects.push(gpu_queue(name, with(quota(random.u32(4..14)), json!({"borrowingLimit": limit})), policies));
    }
    let mut world = World::new(&objects);
    world.random = Some(random.fork());
    for index in 0..random.u32(4..11) {
        let queue = ["main", "other"][random.usize(..2)];
        world.submit(gpu_job(&format!("j{index}"), queue, random.u32(1..3), random.u32(1..4)));
    }
    // Jobs that end leave holes.
    for _ in 0..random.u32(..4) {
        let job = random.choice(world.jobs.keys().cloned().collect::<Vec<_>>()).unwrap();
        world.delete(&job);
    }
    let mine = gpu_job("mine", "main", random.u32(1..4), random.u32(2..5));
    world.submit(if has_topology && random.bool() { in_rack(mine) } else { mine });
    world
}

#[test]
fn on_seeded_clusters_every_suggestion_lets_the_job_run() {
    let seeds = std::env::var("BERTH_SEEDS").map_or(24, |count| count.parse().unwrap());
    let (mut followed, mut faults) = (BTreeMap::<String, usize>::new(), Vec::new());
    for (seed, world) in (0..seeds).map(|seed| (seed, random_world(seed))) {
        for job in world.jobs.keys().rev().filter(|job| !world.runs(job)).take(3) {
            let explanation = world.why(job);
            faults.extend((explanation.status == Some(JobStatus::Running)).then(|| format!("seed {seed}: {job} runs")));
            if seed % 12 == 0 || seed >= 24 {
                let (mut cluster, key) = (world.seen_with(Default::default()), workload_of(&world.cluster, job));
                let from_clone = WhatIf::cloning_above(0, &cluster.snapshot(), &key).map(|it| it.suggest().remedies);
                assert_eq!(json!(from_clone.unwrap_or_default()), json!(explanation.remedies), "seed {seed}: {job}");
            }
            for suggestion in &explanation.remedies {
                let fault =
                    if suggestion.tried { faults_of(&world, job, suggestion) } else { Some("it is untried".into()) };
                faults.extend(fault.map(|fault| format!("seed {seed}, {job}: {} But {fault}", suggestion.text)));
                let kind = json!(suggestion.changes.last())["change"].as_str().unwrap().to_owned();
                *followed.entry(kind).or_default() += 1;
            }
        }
    }
    eprintln!("followed: {followed:?}");
    assert!(faults.is_empty(), "{faults:#?}");
    let kinds = ["move", "pods", "priority", "quota", "request", "requeue"];
    assert!(kinds.iter().all(|kind| followed.contains_key(*kind)), "the clusters are too tame: {followed:?}");
}

fn starting_with<'a>(explanation: &'a Explanation, words: &str) -> Option<&'a Suggestion> {
    explanation.remedies.iter().find(|suggestion| suggestion.text.starts_with(words))
}

/// Each NUMA node runs jobs of these sizes, in order. A zero stands for a job of one GPU that has ended.
fn fragmented(has_topology: bool, gpus: u32, numa_nodes: &[&[u32]]) -> World {
    let nodes = (0..numa_nodes.len() / 2).flat_map(|index| gpu_node(&format!("n{index}"), "a")).collect();
    let mut world = World::new(&[flavor(has_topology), nodes, gpu_queue("main", quota(100), json!({}))]);
    let mut ended = Vec::new();
    for (numa, sizes) in numa_nodes.iter().enumerate() {
        for (index, size) in sizes.iter().enumerate() {
            let name = format!("j{numa}{index}");
            world.submit(gpu_job(&name, "main", 1, (*size).max(1)));
            assert_eq!(world.pods_of(&name)[0]["spec"]["nodeName"], format!("n{}", numa / 2));
            ended.extend((*size == 0).then_some(name));
        }
    }
    ended.iter().for_each(|job| world.delete(job));
    world.cluster.put(RawManifest::of(&gpu_queue("main", quota(gpus), json!({}))[0]));
    world
}

#[test]
fn the_fewest_jobs_are_moved_and_each_fits_elsewhere() {
    type Case = (&'static [&'static [u32]], u32, &'static [&'static str]);
    let cases: [Case; 4] = [
        (&[&[1, 1, 0, 0], &[2, 0, 0]], 1, &["j10"]),
        // The one job of the second NUMA node would fit nowhere else.
        (&[&[1, 1, 0, 0], &[3, 0], &[3, 0], &[4]], 1, &["j00", "j01"]),
        (&[&[1, 0, 0, 0], &[1, 0, 0, 0], &[2, 0, 0], &[4]], 2, &["j00", "j10"]),
        (&[&[3, 0], &[3, 0], &[3, 0], &[3, 0]], 1, &[]),
    ];
    for ((layout, pods, expected), has_topology) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let mut world = fragmented(has_topology, 100, layout);
        world.submit(gpu_job("mine", "main", pods, 4));
        let explanation = world.why("mine");
        let suggestion = starting_with(&explanation, "Move Job/");
        let moved = world
            .jobs
            .keys()
            .filter(|job| suggestion.is_some_and(|it| it.text.contains(&format!("Job/{job} in team (pod {job}-"))));
        assert_eq!(moved.collect::<Vec<_>>(), expected, "{layout:?} {has_topology}: {explanation:#?}");
        assert_eq!(
            suggestion.and_then(|suggestion| faults_of(&world, "mine", suggestion)),
            None,
            "{layout:?} {has_topology}"
        );
    }
}

#[test]
fn quota_alone_is_not_said_to_admit_a_job_that_is_held() {
    let mut world = fragmented(false, 4, &[&[1, 0, 0, 0], &[1, 0, 0, 0]]);
    world.submit(with(gpu_job("mine", "main", 1, 4), json!({"metadata": {"annotations": {"berth.dev/hold": "true"}}})));
    let explanation = world.why("mine");
    assert_eq!(explanation.reason, Some("Held"));
    assert!(!explanation.notes.iter().any(|note| note.starts_with("More quota alone")), "{explanation:#?}");
}

#[test]
fn quota_that_would_leave_the_pods_pending_comes_with_the_moves() {
    let mut world = fragmented(false, 4, &[&[1, 0, 0, 0], &[1, 0, 0, 0]]);
    world.submit(gpu_job("mine", "main", 1, 4));
    let explanation = world.why("mine");
    let suggestion = starting_with(&explanation, "Raise").unwrap();
    assert!(
        suggestion.text.contains("to 6, and move Job/j00") && explanation.notes[0].starts_with("More quota alone"),
        "{explanation:#?}"
    );
    assert_eq!(faults_of(&world, "mine", suggestion), None);
}

#[test]
fn a_pod_in_the_way_that_no_command_restarts_is_named_without_one() {
    let mut world = fragmented(false, 100, &[&[4], &[4]]);
    world.delete("j10");
    let mut pod = gpu_job("any", "main", 1, 1)["spec"]["template"].take();
    pod = with(
        pod,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "lab", "name": "shell", "uid": "shell"}}),
    );
    world.schedule(pod);
    world.delete("j00");
    world.submit(gpu_job("large", "main", 1, 3));
    world.submit(gpu_job("mine", "main", 1, 4));
    let explanation = world.why("mine");
    assert!(starting_with(&explanation, "Move Job/large").is_some_and(|it| it.tried), "{explanation:#?}");

    let workload = super::workload_of(&world.cluster, "large").name;
    world.edit(ResourceKind::Workload, &workload, |it| it["metadata"]["ownerReferences"][0]["kind"] = json!("Pod"));
    let explanation = world.why("mine");
    let suggestion = starting_with(&explanation, "Move Pod/").unwrap();
    assert!(
        !suggestion.tried && suggestion.commands.is_empty() && suggestion.text.contains("delete it"),
        "{suggestion:?}"
    );
}

#[test]
fn fewer_pods_are_never_suggested_for_a_gang_unless_it_allows_partial_admission() {
    let plain = || gpu_job("mine", "main", 4, 4);
    let indexed = || with(plain(), json!({"spec": {"completionMode": "Indexed"}}));
    let partial = |least: &str| {
        with(indexed(), json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": least}}}))
    };
    let cases = [
        (false, 8, plain(), true),
        (false, 8, indexed(), false),
        (true, 8, plain(), false),
        (true, 8, in_rack(plain()), false),
        (false, 8, partial("3"), false),
    ];
    for (has_topology, gpus, job, is_suggested) in cases {
        let mut world =
            World::new(&[flavor(has_topology), gpu_node("n", "a"), gpu_queue("main", quota(gpus), json!({}))]);
        world.submit(job.clone());
        let explanation = world.why("mine");
        assert_eq!(starting_with(&explanation, "Run 2 pods").is_some(), is_suggested, "{job}");
        assert!(
            starting_with(&explanation, "Ask for 2 example.com/gpu")
                .is_some_and(|it| it.text.contains("submitted again")),
            "{explanation:#?}"
        );
    }
    // All four are admitted, and only two find a node.
    for (least, is_suggested) in [("2", true), ("3", false)] {
        let mut world = World::new(&[flavor(false), gpu_node("n", "a"), gpu_queue("main", quota(99), json!({}))]);
        world.submit(partial(least));
        let explanation = world.why("mine");
        let faults = starting_with(&explanation, "Run 2 pods").map(|it| faults_of(&world, "mine", it));
        assert_eq!(faults, is_suggested.then_some(None), "{:#?}", explanation.remedies);
    }
}

#[test]
fn a_limit_and_a_loan_are_lifted_by_their_own_fields() {
    let cohort = || json!({"cohortName": "all"});
    let limited = gpu_queue("main", json!({"nominalQuota": 2, "borrowingLimit": 1}), cohort());
    let cases = [
        (limited, "main", "Raise the example.com/gpu borrowingLimit of flavor standard in ClusterQueue main to 3."),
        (
            gpu_queue("main", quota(2), cohort()),
            "other",
            "Set reclaimWithinCohort of ClusterQueue main to Any. It preempts",
        ),
    ];
    for (queue, first, words) in cases {
        let lender = gpu_queue("other", quota(if first == "main" { 8 } else { 2 }), cohort());
        let mut world = World::new(&[flavor(false), gpu_node("n", "a"), queue, lender]);
        world.submit(gpu_job("first", first, 1, 3));
        world.submit(gpu_job("mine", "main", 1, 2));
        let explanation = world.why("mine");
        let suggestion = starting_with(&explanation, words).unwrap_or_else(|| panic!("{explanation:#?}"));
        assert_eq!(faults_of(&world, "mine", suggestion), None);
    }
}

#[test]
fn a_priority_that_preempts_is_suggested_only_if_the_victims_leave_room() {
    let preempts = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let objects =
        [flavor(false), gpu_node("n", "a"), gpu_queue("main", quota(4), preempts), vec![priority_class("high", 9)]];
    for (is_cordoned, is_suggested) in [(false, true), (true, false)] {
        let mut world = World::new(&objects);
        world.submit(of_class(gpu_job("first", "main", 1, 3), "low"));
        world.submit(gpu_job("mine", "main", 1, 2));
        world.patch(ResourceKind::Node, "n", json!({"spec": {"unschedulable": is_cordoned}}));
        let explanation = world.why("mine");
        assert_eq!(starting_with(&explanation, "Give it").is_some(), is_suggested);
        assert_eq!(explanation.remedies.is_empty(), is_cordoned, "{explanation:#?}");
    }
}

#[test]
fn the_defaults_of_a_limit_range_count_on_the_nodes_too() {
    let range = json!({
        "apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"},
        "spec": {"limits": [{"type": "Container", "default": {"cpu": 9}}]},
    });
    let mut job = gpu_job("mine", "main", 1, 2);
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({"memory": "1Gi", GPU: 2});
    let objects = [flavor(false), gpu_node("n", "a"), gpu_queue("main", quota(4), json!({})), vec![range, job]];
    let row = simulate(input(&objects.concat())).jobs.remove(0);
    assert!(row.never && row.message.contains("needs 9 CPUs on one NUMA node"), "{row:?}");
}

#[test]
fn a_deployment_that_cannot_roll_hears_of_max_unavailable() {
    let mut world = World::new(&[flavor(false), gpu_node("n", "a"), gpu_queue("main", quota(4), json!({}))]);
    for (name, hash) in [("web-5d8f-a", "5d8f"), ("web-5d8f-b", "5d8f"), ("web-77c4-a", "77c4")] {
        let mut template = gpu_job("any", "main", 1, 2)["spec"]["template"].take();
        template["metadata"] = json!({"labels": {"pod-template-hash": hash}});
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name, "controller": true});
        let spec = json!({"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": template}]});
        let metadata = json!({"metadata": {"namespace": "team", "ownerReferences": [owner]}});
        world.cluster.put(RawManifest::of(&with(kueue("Workload", name, spec), metadata)));
        world.settle();
    }
    let explanation = world.why("web-77c4-a");
    let command = r#"kubectl patch -n team deployment web --type merge -p '{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":1}}}}'"#;
    assert!(explanation.remedies[0].tried && explanation.remedies[0].commands == [command], "{explanation:#?}");

    let waits =
        crate::api::kueue::new_condition("QuotaReserved", false, "Pending", &explanation.message, world.cluster.now());
    world.edit(ResourceKind::Workload, "web-77c4-a", |it| it["status"] = json!({"conditions": [waits]}));
    assert_eq!(why_in(world.seen_with(tenant(&[])), "web-77c4-a").remedies[0].commands, [command]);
}

#[test]
fn added_nodes_are_empty_and_open_but_for_their_daemons() {
    let mut world = World::new(&[flavor(true), gpu_node("n", "a"), gpu_queue("main", quota(99), json!({}))]);
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "probe", "uid": "probe", "controller": true});
    let metadata = json!({"namespace": "kube-system", "name": "probe-x", "uid": "probe-x", "ownerReferences": [owner]});
    let daemon = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
    world.schedule(with(gpu_job("any", "main", 1, 1)["spec"]["template"].take(), daemon));
    world.submit(gpu_job("runs", "main", 1, 4));
    world.submit(in_rack(gpu_job("mine", "main", 3, 4)));
    world.patch(ResourceKind::Node, "n", json!({"spec": {"unschedulable": true}}));
    let pods_after = |copies| {
        let mut input = input(&[]);
        input.cluster = world.cluster.clone();
        add_nodes_like(&mut input.cluster, copies, "n").unwrap();
        let pods = simulate(input).jobs.into_iter().flat_map(|job| job.pods);
        pods.map(|it| format!("{} {:?}", it.node.unwrap(), it.numa_nodes)).collect::<Vec<_>>()
    };
    assert_eq!(pods_after(2), [""; 0]);
    assert_eq!(pods_after(3), ["n-new-1 [1]", "n-new-2 [1]", "n-new-3 [1]"]);
    assert_eq!(add_nodes_like(&mut world.cluster, 1, "m").unwrap_err(), "the files have no Node m; did you mean n?");
}

#[test]
fn a_hand_written_node_without_readiness_or_a_report_gets_a_warning() {
    let whole = gpu_node("n", "a");
    let bare = with(
        whole[0].clone(),
        json!({"metadata": {"name": "m", "labels": {HOST: "m"}}, "status": {"conditions": null}}),
    );
    let objects =
        [flavor(true), whole, gpu_queue("main", quota(99), json!({})), vec![bare, gpu_job("a", "main", 4, 4)]];
    let report = simulate(input(&objects.concat()));
    let warnings: Vec<_> = report.complaints.iter().map(|it| format!("{}: {}", it.object, it.message)).collect();
    assert!(
        matches!(&warnings[..], [a, b] if a.starts_with("Node m: it has no Ready") && b.contains("no NodeReport")),
        "{warnings:?}"
    );
    assert_eq!(report.jobs[0].status, Some(JobStatus::Running));
}

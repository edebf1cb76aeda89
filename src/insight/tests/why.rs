use serde_json::{Value, json};

use super::{
    gang, input, job, kueue, node, of_class, pod_spec, priority_class, queue, racks, settled, with, workload_of,
};
use crate::insight::story::{Change, Mark, State, Story};
use crate::insight::{Object, Picture, Sight, Sort};

fn why(picture: &Picture, job: &str) -> Story {
    let key = workload_of(picture, job);
    let mut story = picture.story(&key, None).unwrap();
    picture.trials(&key).into_iter().for_each(|trials| story.take(trials.advise()));
    story
}

fn remedies(story: &Story) -> Vec<&str> {
    story.remedies.iter().map(|remedy| remedy.text.as_str()).collect()
}

fn stuck_at(story: &Story) -> Vec<(&str, Mark)> {
    story
        .stages
        .iter()
        .filter(|it| matches!(it.mark, Mark::Waiting | Mark::Blocked))
        .map(|it| (it.name, it.mark))
        .collect()
}

#[test]
fn a_shortage_has_its_numbers_its_place_and_the_smallest_changes() {
    let preempts = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let classes =
        [("low", 1), ("middle", 5), ("high", 9), ("top", 99)].map(|(name, value)| priority_class(name, value)).to_vec();
    let jobs =
        vec![of_class(job("runs", "main", 1, 12), "middle"), job("ahead", "main", 1, 9), job("mine", "main", 4, 3)];
    let story =
        why(&settled(&[queue("main", 20, preempts), queue("spare", 12, json!({})), classes, jobs].concat()), "mine");
    assert_eq!((story.state, stuck_at(&story)), (State::NotNow, vec![("Quota", Mark::Waiting)]));
    assert!(story.message.contains("flavor standard had 8 of the 12 cpu free"), "{}", story.message);
    assert_eq!(story.place.as_ref().map(|it| (it.position, it.of)), Some((2, Some(2))));
    let expected = [
        "Run 2 pods at once.",
        "Ask for 2 cpu in container app.",
        "Give it the WorkloadPriorityClass high (9). It preempts Job/runs in team.",
        "Move it to LocalQueue spare.",
        "Raise the cpu quota of flavor standard in ClusterQueue main to 36.",
    ];
    assert_eq!(remedies(&story), expected);
    assert_eq!(
        story.remedies[0].commands,
        [r#"kubectl patch -n team job.batch/mine --type merge -p '{"spec":{"parallelism":2}}'"#]
    );
}

#[test]
fn plain_obstacles_are_cleared_one_after_the_other() {
    let tainted = kueue("ResourceFlavor", "standard", json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}));
    let cases: [(Vec<Value>, &str, &str, &str); 5] = [
        (queue("main", 9, json!({"stopPolicy": "Hold"})), "main", "Queue", "Resume ClusterQueue main."),
        (queue("main", 9, json!({})), "mian", "Queue", "Move it to LocalQueue main."),
        (queue("main", 9, json!({}))[1..].to_vec(), "main", "Queue", "Create the ResourceFlavor standard."),
        (
            [queue("main", 9, json!({})), vec![tainted]].concat(),
            "main",
            "Flavor",
            "Tolerate the taint spot:NoSchedule.",
        ),
        (
            queue("main", 3, json!({"namespaceSelector": null})),
            "main",
            "Queue",
            "Open ClusterQueue main to all namespaces, and run 1 pod at once.",
        ),
    ];
    for (setup, queue, stage, remedy) in cases {
        let story = why(&settled(&[setup, vec![job("mine", queue, 2, 2)]].concat()), "mine");
        assert_eq!(
            (story.state, stuck_at(&story), remedies(&story)[0]),
            (State::Never, vec![(stage, Mark::Blocked)], remedy)
        );
    }
}

#[test]
fn a_gang_is_told_the_size_that_a_rack_holds() {
    let story = why(&settled(&[racks(), vec![gang("mine", 5)]].concat()), "mine");
    assert_eq!((story.state, stuck_at(&story)), (State::Never, vec![("Topology", Mark::Blocked)]));
    let loosen = "Use kueue.x-k8s.io/podset-preferred-topology in place of kueue.x-k8s.io/podset-required-topology.";
    assert_eq!(remedies(&story), ["Run 4 pods at once.", "Ask for 4 cpu in container app.", loosen]);
}

#[test]
fn a_pod_is_told_where_it_nearly_fits_and_the_map_shows_the_stranded_room() {
    let pod = |name: &str, node: Option<&str>| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "uid": name}, "spec": with(pod_spec(5), json!({"nodeName": node}))});
    let held = |name: &str, cpus| json!({"namespace": "team", "name": name, "state": "Admitted", "containers": {"app": {"cpus": cpus}}});
    let mut objects = [node("n", "r"), vec![pod("a", Some("n")), pod("b", Some("n")), pod("mine", None)]].concat();
    objects[1]["spec"]["pods"] = json!({"a": held("a", "1-5"), "b": held("b", "8-12")});
    let mut picture = input(&objects).picture;
    let story = picture.story_without_workload(&Sort::Pod.key("team", "mine"), &objects[4]);
    assert_eq!((story.state, story.nodes[0].nearness), (State::NotNow, 0.8), "{}", story.message);
    assert_eq!(remedies(&story), ["Ask for 3 cpu in container app. It then fits on n."]);

    let row = picture.nodes().remove(0);
    let room: Vec<_> = row.numa_nodes.iter().map(|numa| (numa.room[0].free, numa.room[0].stranded)).collect();
    assert_eq!((row.zone.as_str(), row.rack.as_str(), room), ("east", "r", vec![(2.0, true), (3.0, true)]));
    let holdings = picture.holdings("n").unwrap();
    let holders: String = holdings
        .units
        .iter()
        .map(|it| it.holder.map_or(if it.unusable { "x" } else { "." }, |at| &holdings.holders[at].pod))
        .collect();
    assert_eq!(holders, "xaaaaa..bbbbb...");
}

#[test]
fn a_tenant_gets_the_published_reason_and_what_it_suggests() {
    let whole =
        settled(&[queue("main", 20, json!({})), vec![job("runs", "main", 1, 12), job("mine", "main", 4, 3)]].concat());
    let (key, message) = (workload_of(&whole, "mine"), why(&whole, "mine").message);
    let own = |sort: &Sort| (*sort, matches!(sort, Sort::LocalQueue | Sort::Workload).then(|| "team".into()));
    let mut picture = Picture::new(
        whole.config.clone(),
        whole.now,
        Sight { limited: Sort::ALL.iter().map(own).collect(), lacks_config: true },
    );
    picture.put_all(whole.all(Sort::LocalQueue).chain(whole.all(Sort::Workload)).cloned().collect());
    assert!(why(&picture, "mine").message.contains("has not said yet"));

    let condition = crate::api::kueue::new_condition("QuotaReserved", false, "Pending", &message, whole.now);
    picture.put(Object::of(&with(
        whole.get(Sort::Workload, "team", &key.name).unwrap().value(),
        json!({"status": {"conditions": [condition]}}),
    )));
    picture.observe();
    let story = why(&picture, "mine");
    assert_eq!(
        (&story.message, stuck_at(&story), remedies(&story)),
        (&message, vec![("Quota", Mark::Waiting)], vec!["Run 2 pods at once."])
    );
    assert!(!story.remedies[0].tried && story.unseen.contains(&"clusterqueues".into()));
}

/// The changes are made here to the manifests, apart from the code that tries them, and everything is submitted anew.
#[test]
fn following_any_remedy_admits_the_job_and_a_smaller_change_does_not() {
    let mut followed = 0;
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut objects = vec![priority_class("high", 9)];
        for name in ["main", "other"] {
            let strategy = ["StrictFIFO", "BestEffortFIFO"][random.usize(..2)];
            let preemption = json!({"withinClusterQueue": (["Never", "LowerPriority"][random.usize(..2)])});
            objects.extend(queue(name, random.u32(4..16), json!({"cohortName": random.bool().then_some("all"), "queueingStrategy": strategy, "preemption": preemption})));
        }
        objects.extend(
            (0..random.u32(1..5))
                .map(|index| job(&format!("j{index}"), ["main", "other"][random.usize(..2)], 1, random.u32(1..7))),
        );
        let mine = job("mine", "main", random.u32(1..6), random.u32(2..6));
        let state = settled(&[objects, vec![mine.clone()]].concat());
        let runs_after = |changes: &[Change]| {
            let is_other = |it: &&Object| it.key.local() != workload_of(&state, "mine");
            let (mut objects, mut mine) =
                (state.objects.values().filter(is_other).map(Object::value).collect::<Vec<_>>(), mine.clone());
            for change in changes {
                match change {
                    Change::Pods { count, .. } => mine["spec"]["parallelism"] = json!(count),
                    Change::Request { resource, amount, .. } => {
                        mine["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][&**resource] =
                            json!(amount)
                    }
                    Change::Priority { class, .. } => mine = of_class(mine, class),
                    Change::Requeue { local_queue } => {
                        mine["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = json!(local_queue)
                    }
                    Change::Quota { cluster_queue, nominal, path, .. } => {
                        let queue = objects
                            .iter_mut()
                            .find(|it| it["kind"] == "ClusterQueue" && it["metadata"]["name"] == **cluster_queue);
                        *queue.unwrap().pointer_mut(path).unwrap() = json!(nominal);
                    }
                    other => panic!("{other:?}"),
                }
            }
            let head = json!({"apiVersion": "berth.dev/v1", "kind": "Snapshot", "takenAt": state.now});
            let outcome = crate::insight::outcome::simulate(input(&[objects, vec![head, mine]].concat()));
            outcome
                .jobs
                .iter()
                .any(|row| row.job == "Job/mine" && row.verdict == crate::insight::outcome::Verdict::Admitted)
        };
        for remedy in why(&state, "mine").remedies {
            assert!(remedy.tried && runs_after(&remedy.changes), "seed {seed}: {}", remedy.text);
            if let [Change::Pods { pod_set, count }] = &remedy.changes[..] {
                assert!(!runs_after(&[Change::Pods { pod_set: pod_set.clone(), count: count + 1 }]), "seed {seed}");
            }
            followed += 1;
        }
    }
    assert!(followed >= 30, "{followed}");
}

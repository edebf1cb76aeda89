use super::*;

/// One read of a node, in a short notation.
#[derive(Clone, Copy, Default)]
struct Read {
    /// `name:uid:stage`, where the stage is `bound`, `running`, `finished` or `deleted`.
    api: &'static [&'static str],
    /// `uid:container:cpus`
    held: &'static [&'static str],
    /// `name:cpus`, for a pod with one container, `app`.
    listed: &'static [&'static str],
    seconds: u64,
    old_kubelet: bool,
}

fn read(api: &'static [&'static str], held: &'static [&'static str], listed: &'static [&'static str]) -> Read {
    Read { api, held, listed, ..Read::default() }
}

fn parts<const N: usize>(text: &str) -> [&str; N] {
    text.split(':').collect::<Vec<_>>().try_into().unwrap()
}

fn with_sources<T>(read: Read, use_them: impl FnOnce(&PodSources) -> T) -> T {
    let mut api = Store::default();
    for [name, uid, stage] in read.api.iter().map(|text| parts(text)) {
        let id = ObjectId { namespace: "ns".into(), name: name.into(), uid: uid.into() };
        let (started, terminal) = (stage != "bound", stage == "finished");
        let pod = LocalPod { id, started, terminal, always_reported: true, ..LocalPod::default() };
        if stage == "deleted" { api.deleted.push_back(pod) } else { api.objects.extend([(uid.into(), pod)]) }
    }
    let mut checkpoints: BTreeMap<Uid, ContainerHoldings> = BTreeMap::new();
    for [uid, container, cpus] in read.held.iter().map(|text| parts(text)) {
        let holding = ReportedAllocation { cpus: cpus.parse().unwrap(), ..ReportedAllocation::default() };
        checkpoints.entry(uid.into()).or_default().insert(container.into(), holding);
    }
    let entry = |[name, cpus]: [&str; 2]| {
        let cpus = cpus.parse::<CpuSet>().unwrap().iter().map(i64::from).collect();
        let containers = vec![Container { name: "app".into(), cpus, ..Container::default() }];
        Pod { name: name.into(), namespace: "ns".into(), containers }
    };
    let listed: Vec<Pod> = read.listed.iter().map(|text| entry(parts(text))).collect();
    use_them(&PodSources {
        api: &api,
        checkpoints: &checkpoints,
        listed: &listed,
        lists_finished_pods: read.old_kubelet,
    })
}

/// The states after the last read.
fn states(tracker: &mut PodTracker, reads: &[Read]) -> String {
    let (start, mut pods) = (Instant::now(), BTreeMap::new());
    for read in reads {
        pods = with_sources(*read, |sources| tracker.update(sources, start + Duration::from_secs(read.seconds)));
    }
    pods.iter().map(|(uid, pod)| format!("{uid} {:?}", pod.state)).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_pod_gets_the_state_that_the_kubelet_has_it_in() {
    let running = read(&["a:1:running"], &["1:app:2"], &["a:2"]);
    let finished = Read { api: &["a:1:finished"], ..running };
    let unmirrored = read(&[], &["1:app:2"], &["a:2"]);
    let with_twin = Read { held: &["0:app:2", "1:app:2"], ..running };
    let cases: &[(&str, &[Read], &str)] = &[
        ("left over, just like a running pod", &[with_twin], "0 Ended, 1 Admitted"),
        ("the same, much later", &[with_twin, Read { seconds: 60, ..with_twin }], "0 Ended, 1 Admitted"),
        (
            "left over, just like a finished pod on an old kubelet",
            &[Read { api: &["a:1:finished"], old_kubelet: true, ..with_twin }],
            "0 Ended, 1 Ended",
        ),
        ("bound, not yet seen by the kubelet", &[read(&["a:1:bound"], &[], &[])], ""),
        ("whole, but not yet started", &[Read { api: &["a:1:bound"], ..running }], "1 Admitting"),
        ("running", &[running], "1 Admitted"),
        ("running and holding nothing", &[read(&["a:1:running"], &[], &["a:"])], "1 Admitted"),
        ("finished", &[running, Read { listed: &[], ..finished }], "1 Ended"),
        ("finished and purged", &[running, read(&["a:1:finished"], &[], &[])], ""),
        ("failed by someone else", &[running, finished], "1 Admitted"),
        ("finished on an old kubelet", &[Read { old_kubelet: true, ..finished }], "1 Ended"),
        ("force-deleted, the kubelet lags", &[running, Read { api: &["a:1:deleted"], ..running }], "1 Admitted"),
        ("force-deleted", &[running, read(&["a:1:deleted"], &["1:app:2"], &[])], "1 Ended"),
        ("ended, our watch lags", &[running, Read { listed: &[], ..running }], "1 Ended"),
        ("the kubelet has just restarted", &[Read { listed: &[], ..running }], "1 Admitted"),
        ("recreated, the kubelet lags", &[Read { api: &["a:1:deleted", "a:2:bound"], ..running }], "1 Admitted"),
        (
            "recreated",
            &[read(&["a:1:deleted", "a:2:running"], &["1:app:2", "2:app:3"], &["a:3"])],
            "1 Ended, 2 Admitted",
        ),
        (
            "recreated, our watch lags",
            &[running, read(&["a:1:running"], &["2:app:2"], &["a:2"])],
            "1 Admitted, 2 Admitting",
        ),
        (
            "recreated, our watch lags, and only an init container holds something",
            &[running, read(&["a:1:running"], &["2:init:2"], &["a:"])],
            "1 Admitted, 2 Admitting",
        ),
        ("not yet in our watch", &[unmirrored], "1 Admitting"),
        ("static, without a mirror", &[unmirrored, Read { seconds: 30, ..unmirrored }], "1 Admitted"),
        (
            "left over from before the agent",
            &[Read { held: &["0:main:2", "1:app:2"], ..running }],
            "0 Ended, 1 Admitted",
        ),
        ("left over, beside a static pod", &[read(&[], &["0:app:5", "1:app:2"], &["a:2"])], "0 Ended, 1 Admitting"),
    ];
    for (what, reads, expected) in cases {
        assert_eq!(states(&mut PodTracker::default(), reads), *expected, "{what}");
    }
}

#[test]
fn a_restarted_kubelet_has_caught_up_once_it_lists_every_running_pod() {
    let mut tracker = PodTracker::default();
    for (listed, expected) in [(&[][..], false), (&["a:"], false), (&["a:", "b:"], true), (&[], true)] {
        states(&mut tracker, &[read(&["a:1:running", "b:2:running", "c:3:finished"], &[], listed)]);
        assert_eq!(tracker.has_caught_up(), expected, "{listed:?}");
    }
}

#[test]
fn a_listed_holding_must_be_in_the_checkpoints() {
    let cases = [
        (read(&["a:1:running"], &["1:app:2"], &["a:2"]), false),
        (read(&["a:1:bound"], &[], &["a:2"]), false),
        (read(&["a:1:running"], &["2:app:3"], &["a:3"]), false),
        (read(&["a:1:running"], &[], &["a:2"]), true),
        (read(&["a:1:running"], &["1:app:3"], &["a:2"]), true),
    ];
    for (index, (read, missing)) in cases.into_iter().enumerate() {
        assert_eq!(with_sources(read, |sources| sources.pod_missing_from_checkpoints().is_some()), missing, "{index}");
    }
}

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::*;
use crate::analysis::tests::{input, kueue, node, priority_class, queue, racks, with};
use crate::api::kueue::Workload;

/// Submitted, run time, CPUs, limit and user.
type Line = (i64, i64, i64, i64, i64);

fn swf(lines: &[Line]) -> String {
    let line = |(index, (submitted, run, cpus, limit, user)): (usize, &Line)| {
        format!("{} {submitted} -1 {run} -1 -1 -1 {cpus} {limit} -1 1 {user} {user} -1 -1 -1 -1 -1\n", index + 1)
    };
    lines.iter().enumerate().map(line).collect()
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Trace, TraceError> {
    Trace::read(bytes.as_ref(), SwfField::Group)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn run_with(text: &str, objects: &[Value], options: ReplayOptions) -> (ReplayLog, ReplayReport) {
    let trace = read(text).unwrap();
    let log = replay(&trace, &input(objects).cluster, options, |_| {}).unwrap();
    let report = ReplayReport::new(&trace, &log);
    (log, report)
}

fn run(text: &str, objects: &[Value]) -> (ReplayLog, ReplayReport) {
    run_with(text, objects, ReplayOptions::default())
}

/// As job and time, by job.
fn starts(log: &ReplayLog) -> Vec<(u32, i64)> {
    let mut starts: Vec<_> = log.runs.iter().map(|run| (run.job, run.start)).collect();
    starts.sort_unstable();
    starts
}

fn reasons(left_out: &[LeftOut]) -> Vec<(&str, usize, &str)> {
    left_out.iter().map(|jobs| (jobs.reason, jobs.jobs, jobs.first.as_str())).collect()
}

fn policy(spec: Value) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "QueuePolicy", "metadata": {"name": "main"}, "spec": spec})
}

fn random_lines(seed: u64, count: usize) -> Vec<Line> {
    let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), 0);
    let line = |_| {
        now += rng.i64(0..4) * 60;
        let run = rng.i64(1..10) * 60;
        (now, run, rng.i64(1..=10), run * rng.i64(1..4), rng.i64(1..4))
    };
    (0..count).map(line).collect()
}

/// A row of `berth history`, submitted this many seconds after 1970.
fn past_job(name: &str, submitted: i64, run: i64, cpus: u32, more: Value) -> Value {
    let job = json!({
        "namespace": "team", "name": name, "localQueue": "main", "clusterQueue": "main", "outcome": "Succeeded",
        "submitted": jiff::Timestamp::from_second(submitted).unwrap(), "runSeconds": run, "requests": {"cpu": cpus},
    });
    with(job, more)
}

#[test]
fn the_oddities_of_archive_logs_are_read_or_counted() {
    let text = "; Computer: caf\u{e9}\n;UnixStartTime: 1000\n\n\
        1 50 3 10.4 4 2.5 -1 -1 0 -1 1 7 2 -1 -1 -1 -1 -1\n\
        \t2  20.6 -1 0 -1 -1 -1 8 60.2 -1 0 -1 -1 -1 -1 -1 -1 -1 ; out of order\n\
        3 60 -1 -1 4 -1 -1 4 60 -1 5 1 1 -1 -1 -1 -1 -1\n\
        4 60 -1 30 4 -1 -1 0 4294967295 -1 5 1 1 -1 -1 -1 -1 -1\n\
        5 60 -1 -1 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1\n\
        6 60 -1 30 0 -1 -1 -1 60 -1 1 1 1 -1 -1 -1 -1 -1\n\
        7 -1 -1 30 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1\n\
        8 60 -1 30 4 -1 -1 4 60 -1 2 1 1 -1 -1 -1 -1 -1\n\
        9 1e300 -1 30 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1\n\
        10 60 -1 99999999999999999999 4 -1 -1 4 60 -1 1 1 1 -1 -1 -1 -1 -1\n\
        11 60 -1 30 4 -1 -1 1e12 60 -1 1 1 1 -1 -1 -1 -1 -1";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let latin_1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    let in_two_members = [gzip(&windows.as_bytes()[..2]), gzip(&windows.as_bytes()[2..])].concat();
    for bytes in [text.as_bytes(), windows.as_bytes(), &latin_1, &gzip(text.as_bytes()), &in_two_members] {
        let trace = read(bytes).unwrap();
        let jobs = trace.jobs.iter().map(|it| {
            (it.name.as_str(), it.submitted, it.run_seconds, it.pods, it.limit_seconds, trace.profile(it).user.as_str())
        });
        let wanted =
            [("2", 1021, 0, 8, Some(61), ""), ("1", 1050, 10, 4, None, "user-7"), ("4", 1060, 30, 4, None, "user-1")];
        assert_eq!(jobs.collect::<Vec<_>>(), wanted);
        let skipped = trace.skipped.iter().map(|(why, it)| format!("{why:?} {} {}", it.count, it.first));
        let wanted = "NeverRan 1 line 6, UnknownRunTime 1 line 8, UnknownSize 1 line 9, UnknownSubmitTime 1 line 10, \
            PartOfAJob 1 line 11, OutOfRange 3 line 12";
        assert_eq!(skipped.collect::<Vec<_>>().join(", "), wanted);
    }
}

#[test]
fn a_bad_trace_is_refused_with_its_line() {
    let good = swf(&[(0, 10, 1, 10, 1)]);
    let third = |line: &str| format!("; header\r\n{good}{line}\n{good}").into_bytes();
    let mut cut = gzip(good.repeat(2000).as_bytes());
    cut.truncate(cut.len() - 20);
    let job = past_job("a", 0, 10, 1, json!({}));
    let json = |second: Value| format!("{{\"jobs\": [\n{job},\n{second}\n]}}").into_bytes();
    let cases: [(Vec<u8>, &str); 15] = [
        (third("1 2 3"), "line 3: a job in the Standard Workload Format has 18 fields, and this line has 3"),
        (third(&good.replacen(" 10 ", " ten ", 1)), "line 3: field 4 is \"ten\", which is not a number"),
        (third(&good.replacen(" 10 ", " NaN ", 1)), "line 3: field 4 is \"NaN\""),
        (third(&good.replacen(" 10 ", " \x1b[2J ", 1)), "line 3: field 4 is \"\\u{1b}[2J\""),
        (b"apiVersion: v1\nkind: List\n".into(), "line 1: a job in the Standard Workload Format"),
        (b"".into(), "it holds no jobs"),
        (b"; only a header\n".into(), "it holds no jobs"),
        (b"\xff\xfe1\0".into(), "UTF-16"),
        (cut, "line "),
        (gzip(&vec![b' '; 5 << 20]), "line 1: 4 MiB of text have gone by without a job"),
        (json(with(job.clone(), json!({"runSeconds": "long"}))), "line 3"),
        (json(with(job.clone(), json!({"submitted": "yesterday"}))), "line 3"),
        (br#"{"rows": []}"#.into(), "it has no list `jobs`"),
        (b"a,b\n1,2\n".into(), "line 1: there is no column submitted"),
        (
            b"submitted,runSeconds\r\n1970-01-01T00:00:00Z,\"1\"\r\n1970-01-01T00:00:00Z,x\r\n".into(),
            "line 3: runSeconds is \"x\"",
        ),
    ];
    let errors = cases.iter().map(|(bytes, words)| (read(bytes).err().map(|error| error.to_string()), words));
    let wrong: Vec<_> =
        errors.filter(|(error, words)| !error.as_ref().is_some_and(|it| it.contains(**words))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    for head in ["", "{\"jobs\": [{\"name\": \"", "submitted,runSeconds\n\""] {
        let endless = Trace::read(head.as_bytes().chain(io::repeat(b'1')), SwfField::Group);
        assert!(endless.unwrap_err().to_string().contains("4 MiB"), "{head}");
    }
}

#[test]
fn the_figures_of_a_small_trace_are_those_worked_out_on_paper() {
    // The third overtakes the second, the fourth outruns its limit, and the fifth is larger than the machine.
    let text =
        swf(&[(0, 100, 6, 200, 1), (10, 50, 10, 50, 1), (20, 5, 4, -1, 1), (30, 500, 4, 90, 1), (40, 9, 11, 9, 1)]);
    let (log, report) = run(&text, &queue("main", 10, json!({})));
    assert_eq!(starts(&log), [(0, 0), (1, 120), (2, 20), (3, 30)]);
    let wanted = WaitSummary {
        jobs: 4,
        mean_wait_seconds: 27.5,
        median_wait_seconds: 0,
        p90_wait_seconds: 110,
        p99_wait_seconds: 110,
        longest_wait_seconds: 110,
        mean_bounded_slowdown: (1.0 + 1.0 + 1.0 + 3.2) / 4.0,
    };
    assert_eq!((&report.waits, report.out_of_time, report.preemptions), (&wanted, 1, 0));
    assert_eq!(report.utilization["cpu"], 1480.0 / 10.0 / 170.0);
    let sizes: Vec<_> = report.by_size.iter().map(|row| (row.key.as_str(), row.waits.jobs)).collect();
    assert_eq!(sizes, [("3-4", 2), ("5-8", 1), ("9-16", 1)]);
    assert_eq!(reasons(&report.never_started), [("NeverFits", 1, "job 5")]);
    assert_eq!([report.series.used.iter().sum::<f64>(), report.series.waiting.iter().sum::<f64>()], [1480.0, 110.0]);

    let (log, _) = run(&text, &queue("main", 10, json!({"queueingStrategy": "StrictFIFO"})));
    assert_eq!(starts(&log), [(0, 0), (1, 100), (2, 150), (3, 150)]);
}

#[test]
fn without_a_policy_jobs_start_as_in_a_plain_simulation() {
    for (seed, strategy) in [(1, "BestEffortFIFO"), (2, "BestEffortFIFO"), (3, "StrictFIFO")] {
        let lines = random_lines(seed, 60);
        let mut started: Vec<Option<i64>> = vec![None; lines.len()];
        let mut now = 0;
        while started.contains(&None) {
            let runs = |(line, start): &(&Line, &Option<i64>)| start.is_some_and(|start| start + line.1 > now);
            let mut free = 10 - lines.iter().zip(&started).filter(runs).map(|(line, _)| line.2).sum::<i64>();
            for (line, start) in lines.iter().zip(&mut started).filter(|(line, start)| line.0 <= now && start.is_none())
            {
                if line.2 <= free {
                    (free, *start) = (free - line.2, Some(now));
                } else if strategy == "StrictFIFO" {
                    break;
                }
            }
            now += 60;
        }
        let (log, _) = run(&swf(&lines), &queue("main", 10, json!({"queueingStrategy": strategy})));
        assert_eq!(starts(&log), Vec::from_iter((0..).zip(started.into_iter().flatten())), "seed {seed}");
    }
}

/// Two traces that differ only in what nobody can know at some time must give the same starts until then.
#[test]
fn decisions_see_no_true_run_time_and_no_later_arrival() {
    let spec = json!({"backfill": true, "perUser": {"fairShare": true}});
    let objects = [queue("main", 10, json!({})), vec![policy(spec)]].concat();
    let mut changed_later = 0;
    for seed in 0..4 {
        let (lines, mut rng) = (random_lines(seed, 40), fastrand::Rng::with_seed(seed));
        let (log, cut) = (run(&swf(&lines), &objects).0, lines[25].0);
        let mut other = lines.clone();
        for run in log.runs.iter().filter(|run| run.end > cut) {
            let line = &mut other[run.job as usize];
            line.1 = rng.i64((cut - run.start).max(0) + 1..=line.3);
        }
        other.retain(|line| line.0 <= cut);
        other.extend(random_lines(seed + 100, 10).into_iter().map(|it| (it.0 + cut + 1, it.1, it.2, it.3, it.4)));
        let [ours, theirs] = [starts(&log), starts(&run(&swf(&other), &objects).0)];
        let until_cut = |starts: &[(u32, i64)]| Vec::from_iter(starts.iter().copied().filter(|it| it.1 <= cut));
        assert_eq!(until_cut(&ours), until_cut(&theirs), "seed {seed}");
        changed_later += usize::from(ours[..=25] != theirs[..=25]);
    }
    assert!(changed_later > 0, "the changes never mattered, so the test shows nothing");
}

#[test]
fn backfill_keeps_its_latest_starts_in_the_example() {
    let objects = queue("main", 100, json!({}));
    let text = include_str!("../../../examples/replay/trace.swf");
    let (plain, backfill) =
        (run(text, &objects).1, run(text, &[objects, vec![policy(json!({"backfill": true}))]].concat()).1);
    assert_eq!((plain.latest_starts_given, plain.likely_starts), (0, None));
    assert!(backfill.latest_starts_given >= 2 && backfill.likely_starts.is_some(), "{backfill:?}");
    assert_eq!((backfill.waits.jobs, backfill.latest_starts_missed), (24, 0));
    assert!(backfill.waits.longest_wait_seconds * 2 < plain.waits.longest_wait_seconds, "{:?}", backfill.waits);
}

#[test]
fn reservations_keep_quota_and_nodes_free() {
    let reservation = |name: &str, start: &str, spec: Value| {
        let spec = with(spec, json!({"start": start, "duration": "100s"}));
        json!({"apiVersion": "berth.dev/v1", "kind": "Reservation", "metadata": {"name": name}, "spec": spec})
    };
    let quota = |cpus: u32| json!({"clusterQueue": "main", "flavor": "standard", "resources": {"cpu": cpus}});
    let (soon, rack) = ("1970-01-01T00:01:40Z", json!({"nodeSelector": {"example.com/rack": "b"}}));
    // Only the second ends before the window opens.
    let text = swf(&[(0, 10, 30, 150, 1), (0, 10, 30, 50, 1), (300, 10, 1, 10, 1)]);
    for booked in [quota(80), rack.clone()] {
        let (log, report) = run(&text, &[racks(), vec![reservation("booked", soon, booked)]].concat());
        assert_eq!((starts(&log), report.notes), (vec![(0, 200), (1, 0), (2, 300)], Vec::new()));
    }
    let idle = [("a", soon, quota(101)), ("b", "2030-01-01T00:00:00Z", quota(1)), ("c", soon, rack)];
    let idle = idle.map(|(name, start, spec)| reservation(name, start, spec));
    let notes = run(&text, &[queue("main", 100, json!({})), idle.into()].concat()).1.notes;
    let wanted = ["Reservation a was refused", "Reservation b lies outside", "Reservation c had no effect"];
    assert!(notes.len() == 3 && notes.iter().zip(wanted).all(|(note, start)| note.starts_with(start)), "{notes:?}");
}

#[test]
fn a_policy_limits_and_refuses_jobs() {
    let objects = [queue("main", 10, json!({})), vec![policy(json!({"runTime": {"default": "1m", "max": "2m"}}))]];
    let (log, report) = run(&swf(&[(0, 100, 1, -1, 1), (0, 100, 1, 121, 1), (0, 100, 1, 120, 1)]), &objects.concat());
    let runs: Vec<_> = log.runs.iter().map(|run| (run.job, run.end, run.outcome)).collect();
    assert_eq!(runs, [(0, 60, RunOutcome::OutOfTime), (2, 100, RunOutcome::Finished)]);
    assert_eq!(report.never_started.iter().map(|it| it.first.as_str()).collect::<Vec<_>>(), ["job 2"]);
}

#[test]
fn a_preempted_job_starts_again_or_resumes() {
    let preempting = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let objects = [queue("main", 10, preempting), vec![priority_class("high", 5)]].concat();
    // The class of the files wins over the priority of the time.
    let urgent = past_job("urgent", 40, 20, 10, json!({"priorityClass": "high", "priority": -1}));
    let text = json!({"jobs": [urgent, past_job("long", 0, 100, 10, json!({}))]}).to_string();
    for (resume, end) in [(false, 160), (true, 120)] {
        let (log, report) = run_with(&text, &objects, ReplayOptions { resume });
        let runs: Vec<_> = log.runs.iter().map(|run| (run.job, run.start, run.end)).collect();
        assert_eq!(runs, [(0, 0, 40), (1, 40, 60), (0, 60, end)]);
        assert_eq!((report.waits.jobs, report.preemptions, report.waits.longest_wait_seconds), (2, 1, 20));
    }
}

#[test]
fn a_past_job_brings_neither_its_wasted_runs_nor_its_queues_limit() {
    let at = |second| jiff::Timestamp::from_second(second).unwrap();
    let runs = json!([{"start": at(0), "end": at(90), "evicted": "Preempted"}, {"start": at(200), "end": at(300)}]);
    let jobs = [
        past_job("restarted", 0, 190, 1, json!({"evictions": 1, "runs": runs})),
        past_job("summed", 0, 190, 1, json!({"evictions": 1, "defaultLimitSeconds": 999})),
    ];
    let spec = json!({"runTime": {"max": "5m"}, "perUser": {"maxPending": 1, "maxRunning": {"example.com/gpu": 1}}});
    let objects = [queue("main", 10, json!({})), vec![policy(spec)]].concat();
    for (resume, end, notes) in [(false, 100, 3), (true, 190, 2)] {
        let (log, report) = run_with(&json!({"jobs": jobs}).to_string(), &objects, ReplayOptions { resume });
        assert_eq!(Vec::from_iter(log.runs.iter().map(|run| (run.job, run.end))), [(0, end), (1, 190)]);
        let wanted = ["does not count example.com/gpu", "maxPending was ignored", "1 evicted job ran for the sum"];
        let is_said = report.notes.iter().zip(wanted).all(|(note, words)| note.contains(words));
        assert!(is_said && report.notes.len() == notes, "{:?}", report.notes);
    }
}

#[test]
fn jobs_find_their_queues() {
    let objects = [queue("a", 1, json!({})), queue("b", 1, json!({}))].concat();
    let counts = |report: &ReplayReport| {
        Vec::from_iter(report.by_queue.iter().map(|it| format!("{} {}", it.key, it.waits.jobs)))
    };
    let by_group = [1, 2, 3, 5, -1].map(|group| (0, 1, 1, 1, group));
    assert_eq!(counts(&run(&swf(&by_group), &objects).1), ["team/a 4", "team/b 1"]);

    let places = [("team", "b", "a"), ("elsewhere", "x", "b"), ("team", "x", "x"), ("elsewhere", "a", "x")];
    let jobs = places.map(|(namespace, local, cluster)| {
        past_job(local, 0, 1, 1, json!({"namespace": namespace, "localQueue": local, "clusterQueue": cluster}))
    });
    let text = json!({"jobs": jobs}).to_string();
    let report = run(&text, &objects).1;
    assert_eq!(counts(&report), ["team/a 1", "team/b 2"]);
    assert_eq!(reasons(&report.never_started), [("LocalQueueMissing", 1, "job a")]);
    assert_eq!(counts(&run(&text, &queue("only", 1, json!({}))).1), ["team/only 4"]);

    let no_local = replay(&read(&text).unwrap(), &input(&objects[..2]).cluster, ReplayOptions::default(), |_| {});
    assert_eq!(no_local.unwrap_err(), ReplayError::NoLocalQueue);
}

#[test]
fn nodes_decide_under_a_topology_and_quota_does_without_them() {
    // Three nodes of 15 CPUs, and a quota of 100.
    let strict = queue("main", 100, json!({"queueingStrategy": "StrictFIFO"})).remove(1);
    let objects = [racks(), vec![strict]].concat();
    let text = swf(&[(0, 100, 30, 100, 1), (1, 100, 30, 100, 1), (2, 10, 46, 10, 1), (3, 10, 15, 10, 1)]);
    let (log, report) = run(&text, &objects);
    assert_eq!(starts(&log), [(0, 0), (1, 100), (3, 100)]);
    assert_eq!((reasons(&report.never_started), report.out_of_time), (vec![("NoRoom", 1, "job 3")], 0));

    let without: Vec<_> = objects.into_iter().filter(|it| it["kind"] != "Node" && it["kind"] != "NodeReport").collect();
    let (log, report) = run(&text, &without);
    assert_eq!(starts(&log), [(0, 0), (1, 1), (2, 100), (3, 100)]);
    assert!(report.notes[0].contains("Topologies were ignored"), "{:?}", report.notes);
}

#[test]
fn the_pods_of_a_past_job_keep_their_sizes() {
    // No node has 31 CPUs, and 31 cannot be shared out among three pods.
    let sets = json!([{"count": 1, "requests": {"cpu": 1}}, {"count": 2, "requests": {"cpu": 15}}]);
    let jobs = [
        past_job("sets", 0, 10, 31, json!({"pods": 3, "podSets": sets})),
        past_job("alike", 1, 10, 20, json!({"pods": 2, "outcome": "Running"})),
        past_job("withdrawn", 2, 0, 1, json!({"outcome": "Deleted"})),
        past_job("averaged", 30, 10, 0, json!({"requests": null, "resourceSeconds": {"cpu": 160}})),
    ];
    let (log, report) = run(&json!({"jobs": jobs}).to_string(), &racks());
    assert_eq!(starts(&log), [(0, 0), (1, 10)]);
    assert_eq!(reasons(&report.skipped), [("NeverRan", 1, "job withdrawn")]);
    assert_eq!(reasons(&report.never_started), [("NoRoom", 1, "job averaged")]);
    assert!(report.notes[0].starts_with("1 job had not ended"), "{:?}", report.notes);
}

#[test]
fn a_snapshot_is_emptied_and_checks_pass() {
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "check"}]}});
    let held = json!({"name": "main", "flavors": {"cpu": "standard"}, "resourceUsage": {"cpu": "10"}});
    let mut running = kueue("Workload", "running", json!({"queueName": "main", "podSets": [{"template": {}}]}));
    running["status"] = json!({"admission": {"clusterQueue": "main", "podSetAssignments": [held]}});
    serde_json::from_str::<Workload>(&running.to_string()).unwrap();
    let more = vec![kueue("AdmissionCheck", "check", json!({"controllerName": "example.com/check"})), running];
    let (log, report) = run(&swf(&[(5, 10, 10, 10, 1)]), &[queue("main", 10, checks), more, node("a", "a")].concat());
    assert_eq!((starts(&log), report.notes.len()), (vec![(0, 5)], 3));
}

#[test]
fn huge_gangs_and_absurd_times_cost_nothing() {
    let sharing = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration",
        "admissionFairSharing": {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1s"},
    });
    let (objects, most) = (queue("main", 2_000_000_000, json!({})), i64::from(i32::MAX));
    let gangs = [(0, 100, 2_000_000_000, -1, 1), (30_000_000_000, most, 2_000_000_000, -1, 1)];
    let (log, _) = run(&swf(&gangs), &[objects.clone(), vec![sharing]].concat());
    assert_eq!(starts(&log), [(0, 0), (1, 30_000_000_000)]);

    let (_, report) = run(&swf(&[(0, most, 2_000_000_000, -1, 1); 110]), &objects);
    assert_eq!((report.waits.jobs, reasons(&report.never_started)), (103, vec![("EndOfReplay", 7, "job 104")]));
}

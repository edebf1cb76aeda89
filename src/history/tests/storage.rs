//! Pages: their stored form, their size, and how they expire.

use super::*;
use crate::api::config::HistorySettings;
use crate::api::history::PageSpec;
use crate::history::encoding::encode;

impl Server {
    /// Carries the cuts out as the API server would, and returns the size that is left.
    fn expire(&mut self, settings: &HistorySettings, now: Second) -> u64 {
        let plan = retention::plan(&self.listed(), settings, now);
        for cut in plan.cuts {
            let key = (cut.page.series.clone(), cut.page.number);
            let mut manifest = self.pages.remove(&key).unwrap().manifest();
            if let Some(patch) = cut.patch() {
                json_patch::merge(&mut manifest, &patch);
                self.pages.insert(key, Page::parse(&manifest.to_string()).unwrap());
            }
        }
        assert_eq!(retention::plan(&self.listed(), settings, now).cuts, []);
        let stored = self.pages.values().map(|page| page.manifest().to_string().len() as u64).sum::<u64>();
        assert!(stored <= plan.bytes, "{stored} bytes are stored, and {} were planned", plan.bytes);
        plan.bytes
    }
}

#[test]
fn pages_of_format_1_stay_readable() {
    let job = r#"{"uid":"u","namespace":"team","kind":"Job","name":"a","workload":"job-a","user":"ada","localQueue":"l",
        "clusterQueue":"main","priority":7,"limitSeconds":99,"podSets":[{"count":2,"requests":{"cpu":1.0}}],
        "submitted":1893456000,"evictions":{"Preempted":1},"nodes":["n1"],"later":"is ignored",
        "runs":[{"start":1893456005,"end":1893456015,"queue":"main","held":[["plain","cpu",2.0]],"evicted":"Preempted"}],
        "end":{"at":1893456020,"outcome":"Deleted"}}"#;
    let usage = r#"[21915,"team","main","ada","plain",[["cpu",20.0,5.0,20.0]]]"#;
    let progress =
        r#"{"progress":{"since":1893456000,"countedUntil":1893456100,"recorded":{"17":1893456100}},"open":[]}"#;
    let index = r#"{"written":1893456130,"jobsFrom":1893456000,"usageFrom":1893456000,"jobs":1,"firstDay":21915}"#;
    let [job, usage, progress] = [job, usage, progress].map(|text| encode(text.as_bytes()));
    let metadata =
        json!({"namespace": "team", "name": "page-000003", "annotations": {"berth.dev/history-index": index}});
    let spec = json!({"format": 1, "jobs": job, "usage": usage, "progress": progress});
    let page = Page::parse(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap();
    let server = Server { pages: [((page.info.series.clone(), 3), page)].into(), ..Server::default() };
    assert_eq!(cpu_seconds(&server.usage(None, GroupBy::Day, Period::ALL, START + DAY)), [("2030-01-01", [20, 5, 20])]);
    let expected = json!({
        "namespace": "team", "kind": "Job", "name": "a", "workload": "job-a", "user": "ada", "localQueue": "l",
        "clusterQueue": "main", "priority": 7, "priorityClass": "", "outcome": "Deleted", "limitSeconds": 99,
        "submitted": "2030-01-01T00:00:00Z", "started": "2030-01-01T00:00:05Z", "ended": "2030-01-01T00:00:20Z",
        "waitSeconds": 5, "runSeconds": 10, "evictions": 1, "evictionCauses": {"Preempted": 1}, "pods": 2,
        "requests": {"cpu": 2.0}, "podSets": [{"count": 2, "requests": {"cpu": 1.0}}], "resourceSeconds": {"cpu": 20.0},
        "nodes": ["n1"],
        "runs": [{"start": "2030-01-01T00:00:05Z", "end": "2030-01-01T00:00:15Z", "clusterQueue": "main",
            "flavors": ["plain"], "evicted": "Preempted"}],
    });
    assert_eq!(json!(server.jobs(START + DAY).jobs), json!([expected]));
}

#[test]
fn a_page_that_cannot_be_read_is_named_and_left_alone() {
    let spoilers: [fn(&mut PageSpec); 3] =
        [|spec| spec.format = 2, |spec| spec.progress = "%".into(), |spec| spec.progress = encode(b"[1")];
    for spoil in spoilers {
        let (mut server, series) = (Server::default(), Series::Namespace("team".into()));
        server.run(job("a", "ada", 1), START, START + 10);
        server.store(START + 100);
        let page = server.pages.get_mut(&(series.clone(), 0)).unwrap();
        spoil(&mut page.spec);
        let spoilt = page.clone();
        assert!(server.jobs(START + 100).notes[0].starts_with("cannot read the HistoryPage team/page-000000: "));
        server.heads.insert(series.clone(), Head::after_unreadable(spoilt.clone(), START + 200));
        server.run(job("b", "ada", 1), START + 200, START + 210);
        server.store(START + 300);
        server.expire(&HistorySettings::default(), START + 300);
        assert_eq!(server.pages[&(series, 0)].spec.jobs, spoilt.spec.jobs);
        assert_eq!(server.jobs(START + 300).jobs.last().unwrap().name, "b");
    }
}

#[test]
fn jobs_expire_before_usage_and_the_reports_say_where_they_start() {
    let settings = HistorySettings { job_retention_days: 20, usage_retention_days: 60, ..HistorySettings::default() };
    let (mut server, now) = (Server::default(), START + 150 * DAY);
    for midnight in (0..30).map(|step| START + 5 * step * DAY) {
        server.run(TestJob::new("team", &midnight.to_string(), "ada", 1, midnight), midnight, midnight + 100);
        server.store(midnight + HOUR);
        server.expire(&settings, midnight + HOUR);
    }
    let jobs = server.jobs(now);
    let since = |start: Option<jiff::Timestamp>| (now - second_of(start.unwrap())) / DAY;
    assert!((20..=35).contains(&since(jobs.records_start)), "{jobs:?}");
    assert_eq!(jobs.jobs.len() as u32, since(jobs.records_start) / 5);
    for tenant in [None, Some("team")] {
        let usage = server.usage(tenant, GroupBy::User, Period::ALL, now);
        assert!((60..=100).contains(&since(usage.records_start)), "{usage:?}");
        assert_eq!(cpu_seconds(&usage), [("ada", [since(usage.records_start) / 5 * 100, 0, 0])]);
    }
}

#[test]
fn a_flood_costs_its_own_namespace_its_oldest_jobs_and_nobody_any_usage() {
    let mut server = Server::default();
    for (day, flood) in [(0, 1100), (2, 1), (4, 1)] {
        let at = START + day * DAY;
        server.run(TestJob::new("quiet", &format!("{day}"), "ada", 1, at), at, at + 10);
        for number in 0..flood {
            server.run(TestJob::new("flood", &format!("{day}-{number}"), "bob", 1, at), at, at + 10);
        }
        server.store(at + 100);
    }
    let now = START + 5 * DAY;
    let count = |server: &Server, name: &str| server.jobs(now).jobs.iter().filter(|job| job.namespace == name).count();
    let all = server.expire(&HistorySettings::default(), now);
    assert_eq!(count(&server, "flood"), 1102);
    let settings = HistorySettings { max_size: all - 1, ..HistorySettings::default() };
    assert!(server.expire(&settings, now) < all);
    assert_eq!([count(&server, "flood"), count(&server, "quiet")], [102, 3]);
    assert_eq!(server.jobs(now).records_start, Some(timestamp_of(START + 100)));
    assert_eq!(cpu_seconds(&server.usage(Some("flood"), GroupBy::User, Period::ALL, now)), [("bob", [11_020, 0, 0])]);
    let usage = server.usage(None, GroupBy::User, Period::ALL, now);
    assert_eq!(cpu_seconds(&usage), [("ada", [30, 0, 0]), ("bob", [11_020, 0, 0])]);
}

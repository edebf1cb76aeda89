//! Periods.

use super::*;

#[test]
fn a_period_is_a_time_ago_a_date_or_a_time() {
    let now = START + 40 * DAY;
    let period = |since: &str, until: Option<&str>| {
        Period::new(since.parse()?, until.map(str::parse).transpose()?, timestamp_of(now)).map(|it| (it.from, it.to))
    };
    let good = [
        ("1h30m", now - 5400),
        ("30d", START + 10 * DAY),
        ("2w", START + 26 * DAY),
        ("4000000000y", 0),
        ("2030-02", START + 31 * DAY),
        ("2030-01-02", START + DAY),
        ("2030-01-01T03:00:00+02:00", START + HOUR),
    ];
    for (text, from) in good {
        assert_eq!(period(text, None), Ok((from, None)), "{text}");
    }
    assert_eq!(period("2030-01", Some("2030-02")), Ok((START, Some(START + 31 * DAY))));
    for text in ["", "d", "-3d", "30", "yesterday", "2030-13", "2030-02-30", "2030-01-01T03:00:00", "€€€€"] {
        assert!(period(text, None).is_err_and(|error: String| error.contains("is no time; write")), "{text}");
    }
    assert!(period("2031-01", None).unwrap_err().contains("not in the past"));
    assert!(period("1d", Some("2d")).unwrap_err().contains("give a --since before --until"));
}

/// One job of one CPU from 06:00 to 18:00 on each of ten days.
fn ten_days() -> Server {
    let mut server = Server::default();
    for midnight in (0..10).map(|day| START + day * DAY) {
        let job = TestJob::new("team", &midnight.to_string(), "ada", 1, midnight);
        server.run(job, midnight + 6 * HOUR, midnight + 18 * HOUR);
        server.store(midnight + 19 * HOUR);
    }
    server
}

#[test]
fn a_recent_edge_is_exact_and_an_old_one_moves_to_midnight() {
    let (server, hours) = (ten_days(), |hours: u32| START + hours * HOUR);
    // The period that is asked for, the one that is counted, and the usage, all in hours.
    let cases = [
        ((0, None), (0, 240), 120),
        ((228, None), (228, 240), 6),
        ((204, Some(224)), (204, 224), 8),
        ((223, Some(225)), (223, 225), 2),
        ((36, Some(60)), (24, 72), 24),
        ((36, Some(228)), (24, 228), 102),
    ];
    for ((from, to), counted, used) in cases {
        for tenant in [None, Some("team")] {
            let report =
                server.usage(tenant, GroupBy::User, Period { from: hours(from), to: to.map(hours) }, hours(240));
            assert_eq!(
                (second_of(report.from), second_of(report.to)),
                (hours(counted.0), hours(counted.1)),
                "{report:?}"
            );
            assert_eq!(cpu_seconds(&report), [("ada", [used * HOUR, 0, 0])], "{report:?}");
            assert_eq!(report.notes, [""; 0]);
        }
    }
    assert!(server.usage(None, GroupBy::User, Period { from: hours(235), to: None }, hours(240)).rows.is_empty());
}

#[test]
fn a_period_that_reaches_before_the_oldest_record_says_so() {
    let (server, now) = (ten_days(), START + 10 * DAY);
    let note = "The period reaches before the oldest record: the records are complete only from 2030-01-01T00:00:00Z.";
    assert_eq!(server.usage(None, GroupBy::User, Period::ALL, now).notes, [note]);
    assert_eq!(server.jobs(now).notes, [note]);
    let period = Period { from: START + 2 * DAY, to: Some(START + 4 * DAY) };
    let report = server.read(None, period, Needs::Jobs, now).jobs(&Filter::default(), period);
    assert_eq!((report.jobs.len(), report.notes.len()), (2, 0));
}

#[test]
fn a_job_that_timed_out_and_still_exists_is_listed_only_for_the_period_in_which_it_ran() {
    let (mut server, mut late) = (Server::default(), job("late", "ada", 1));
    late.admit("plain", START).evict("DeactivatedDueToMaximumExecutionTimeExceeded", START + 60);
    server.observe(late.patch(json!({"spec": {"active": false}})), START + 60);
    server.store(START + HOUR);
    let since = |from| {
        let period = Period { from, to: None };
        server.read(None, period, Needs::Jobs, START + DAY).jobs(&Filter::default(), period).jobs
    };
    let row = &since(START + 30)[0];
    assert_eq!((row.outcome, row.ended), (Outcome::TimedOut, Some(timestamp_of(START + 60))));
    assert!(since(START + 61).is_empty());
}

#[test]
fn the_usage_of_a_deleted_namespace_stays() {
    let (mut server, now) = (ten_days(), START + 10 * DAY);
    server.pages.retain(|(series, _), _| *series == Series::Cluster);
    let report = server.usage(None, GroupBy::Namespace, Period { from: now - 36 * HOUR, to: None }, now);
    assert_eq!(cpu_seconds(&report), [("team", [24 * HOUR, 0, 0])]);
    assert_eq!(report.notes, ["Whole days are counted for namespaces whose job records are gone: team."]);
}

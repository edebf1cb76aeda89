//! The QueuePolicies in `berth status`.

use super::report::{Cell, Style, Terminal};
use crate::analysis::policies::PolicyRow;

pub(super) fn print_policies(terminal: &mut Terminal, policies: &[PolicyRow]) {
    if policies.is_empty() {
        return;
    }
    terminal.heading("Queue policies");
    let rows: Vec<_> = policies.iter().map(cells).collect();
    terminal.table(&["QUEUE", "BACKFILL", "DEFAULT TIME", "MAX TIME", "PER USER", "BUDGET"], &rows);
    let problems =
        policies.iter().filter_map(|row| Some(format!("QueuePolicy {}: {}", row.name, row.problem.as_ref()?)));
    terminal.lines(Style::Bad, 0, problems.collect::<Vec<_>>());
}

fn cells(row: &PolicyRow) -> Vec<Cell> {
    let (run_time, per_user) =
        (row.spec.run_time.clone().unwrap_or_default(), row.spec.per_user.clone().unwrap_or_default());
    let mut of_users = Vec::from_iter(per_user.fair_share.then(|| "fair share".to_owned()));
    of_users.extend(per_user.max_running.iter().map(|(resource, cap)| format!("{cap} {resource} running")));
    of_users.extend(per_user.max_pending.map(|count| format!("{count} waiting")));
    let budget = row.budget.iter().map(|budget| budget.text.clone());
    let budget = budget.chain(row.period_end.map(|end| format!("until {end:.0}"))).collect();
    let cell = |parts: Vec<String>, held_back: usize| match (parts.join(", "), held_back) {
        (text, _) if text.is_empty() => (Style::Dim, "-".to_owned()),
        (text, 0) => (Style::Plain, text),
        (text, count) => (Style::Wait, format!("{text} (holds back {count})")),
    };
    vec![
        (Style::Plain, row.name.to_string()),
        cell(Vec::from_iter(row.spec.backfill.then(|| "yes".to_owned())), 0),
        cell(Vec::from_iter(run_time.default.or(run_time.max.clone())), 0),
        cell(Vec::from_iter(run_time.max), 0),
        cell(of_users, row.capped),
        cell(budget, row.out_of_budget),
    ]
}

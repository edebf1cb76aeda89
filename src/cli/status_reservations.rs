//! The Reservations in `berth status` and `berth simulate`.

use super::report::{Cell, Style, Terminal};
use crate::analysis::reservations::{ReservationRow, StillRunningRow};
use crate::api::reservation::ReservationPhase;

/// So many of the jobs in each one's way are named.
const MAX_NAMED: usize = 8;

pub(super) fn print_reservations(terminal: &mut Terminal, reservations: &[ReservationRow]) {
    if reservations.is_empty() {
        return;
    }
    terminal.heading("Reservations");
    terminal.table(&["NAME", "PHASE", "START", "END", "HOLDS"], &reservations.iter().map(cells).collect::<Vec<_>>());
    for row in reservations {
        let style = match row.phase {
            Some(ReservationPhase::Refused) => Style::Bad,
            _ if row.still_running_count > 0 => Style::Wait,
            _ => continue,
        };
        terminal.lines(style, 0, [format!("{}: {}.", row.name, row.message)]);
        terminal.lines(Style::Dim, 2, row.still_running.iter().take(MAX_NAMED).map(fate).collect::<Vec<_>>());
    }
}

fn cells(row: &ReservationRow) -> Vec<Cell> {
    let phase = match row.phase {
        None => (Style::Dim, "?".into()),
        Some(ReservationPhase::Refused) => (Style::Bad, "Refused".into()),
        Some(phase) => (Style::Plain, format!("{phase:?}")),
    };
    let [start, end] = [Some(row.start), row.end].map(|time| time.map_or("-".into(), |time| format!("{time:.0}")));
    vec![
        (Style::Plain, row.name.to_string()),
        phase,
        (Style::Plain, start),
        (Style::Plain, end),
        (Style::Plain, row.holds.clone()),
    ]
}

fn fate(StillRunningRow { job, entry }: &StillRunningRow) -> String {
    match (entry.evict_at, entry.ends_by) {
        (Some(time), _) => format!("{job} is evicted at {time:.0}"),
        (None, Some(time)) => format!("{job} ends by {time:.0}"),
        (None, None) => format!("{job} has no time limit"),
    }
}

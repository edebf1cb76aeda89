//! The period of a report, as users write it.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Second, second_of, timestamp_of};
use crate::api::config::parse_duration;

const FORMS: &str = "write a time ago such as 90m, 24h, 30d or 2w, a date such as 2030-01-31, a month such as 2030-01, \
                     or a time such as 2030-01-31T09:00:00Z";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PeriodEdge {
    Ago(Duration),
    At(Timestamp),
}

impl FromStr for PeriodEdge {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let of_days = [('d', 1), ('w', 7), ('y', 365)].into_iter().find_map(|(unit, days)| {
            let count: u32 = text.strip_suffix(unit)?.parse().ok()?;
            Some(Duration::from_hours(u64::from(count) * days * 24))
        });
        // A time without an offset also reads as a date, which would drop its hours.
        let date = [text.to_owned(), format!("{text}-01")].into_iter().filter(|text| text.len() == 10);
        let date = date.filter_map(|text| text.parse::<Date>().ok()?.to_zoned(TimeZone::UTC).ok()).next();
        match (of_days.or_else(|| parse_duration(text).ok()), date.map(|it| it.timestamp()).or(text.parse().ok())) {
            (Some(ago), _) => Ok(Self::Ago(ago)),
            (_, Some(time)) => Ok(Self::At(time)),
            _ => Err(format!("{text:?} is no time; {FORMS}")),
        }
    }
}

impl PeriodEdge {
    fn second(self, now: Second) -> Second {
        match self {
            Self::Ago(ago) => now.saturating_sub(ago.as_secs().try_into().unwrap_or(Second::MAX)),
            Self::At(time) => second_of(time),
        }
    }
}

/// From `from`, and up to but without `to`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub from: Second,
    /// `None` for up to the present.
    pub to: Option<Second>,
}

impl Period {
    pub const ALL: Self = Self { from: 0, to: None };

    pub fn last(length: Duration, now: Timestamp) -> Self {
        Self { from: PeriodEdge::Ago(length).second(second_of(now)), to: None }
    }

    pub fn new(since: PeriodEdge, until: Option<PeriodEdge>, now: Timestamp) -> Result<Self, String> {
        let now = second_of(now);
        let (from, to) = (since.second(now), until.map(|edge| edge.second(now)));
        let start = timestamp_of(from);
        match to {
            _ if from >= now => {
                Err(format!("the period starts at {start}, which is not in the past; give an earlier --since"))
            }
            Some(to) if to <= from => Err(format!(
                "the period ends at {}, and starts at {start}; give a --since before --until",
                timestamp_of(to)
            )),
            _ => Ok(Self { from, to: to.filter(|to| *to < now) }),
        }
    }
}

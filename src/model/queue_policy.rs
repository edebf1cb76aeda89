//! A QueuePolicy in the form that decisions use.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::reason::PolicyObstacle;
use super::{Name, Resources};
use crate::api::config::parse_duration;
use crate::api::queue_policy::{BudgetPeriod, QueuePolicy};
use crate::api::validate;

/// Slurm's default.
const DEFAULT_HALF_LIFE: Duration = Duration::from_hours(7 * 24);
/// A grace period of this length is allowed even in a queue for shorter jobs.
const ALLOWED_GRACE: Duration = Duration::from_mins(10);
const DAY_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueuePolicyInfo {
    pub backfill: bool,
    /// The maximum, if the policy has only that.
    pub default_run_time: Option<Duration>,
    pub max_run_time: Option<Duration>,
    pub starvation_guard: Option<Duration>,
    pub min_run_time: Option<Duration>,
    pub per_user: PerUserInfo,
    /// `None` allows all.
    pub priority_classes: Option<Vec<Name>>,
    pub budget: Option<BudgetInfo>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PerUserInfo {
    pub fair_share: bool,
    pub half_life: Duration,
    pub max_running: Resources,
    pub max_pending: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetInfo {
    pub period: BudgetPeriod,
    /// Each amount is multiplied by seconds.
    pub resource_seconds: Resources,
}

impl QueuePolicyInfo {
    /// The error names each field that is wrong.
    pub fn of(policy: &QueuePolicy) -> Result<Self, String> {
        let problems = validate::queue_policy(policy);
        if !problems.is_empty() {
            return Err(problems.to_string().replace('\n', "; "));
        }
        let spec = &policy.spec;
        let duration = |text: &Option<String>| text.as_deref().and_then(|text| parse_duration(text).ok());
        let amounts = |list| Resources::parse(list).unwrap_or_default();
        let (run_time, per_user) =
            (spec.run_time.clone().unwrap_or_default(), spec.per_user.clone().unwrap_or_default());
        Ok(Self {
            backfill: spec.backfill,
            default_run_time: duration(&run_time.default).or(duration(&run_time.max)),
            max_run_time: duration(&run_time.max),
            starvation_guard: duration(&spec.starvation_guard),
            min_run_time: duration(&spec.min_run_time),
            per_user: PerUserInfo {
                fair_share: per_user.fair_share,
                half_life: duration(&per_user.half_life).unwrap_or(DEFAULT_HALF_LIFE),
                max_running: amounts(&per_user.max_running),
                max_pending: per_user.max_pending.and_then(|count| count.try_into().ok()),
            },
            priority_classes: spec.priority_classes.as_ref().map(|names| names.iter().map(Name::new).collect()),
            budget: spec.budget.as_ref().map(|budget| BudgetInfo {
                period: budget.period,
                resource_seconds: times(&amounts(&budget.resource_hours), 3600),
            }),
        })
    }

    /// Why a job with this time limit and these priority classes is refused. Leave out the cluster's default classes,
    /// which a job gets without asking.
    pub fn refusal<'a>(
        &self,
        own_seconds: Option<i32>,
        classes: impl IntoIterator<Item = &'a str>,
    ) -> Option<PolicyObstacle> {
        if let Some((limit, max)) = own_seconds.map(seconds).zip(self.max_run_time).filter(|(limit, max)| limit > max) {
            return Some(PolicyObstacle::RunTime { limit, max });
        }
        let allowed = self.priority_classes.as_ref()?;
        let class = classes.into_iter().find(|class| !class.is_empty() && allowed.iter().all(|name| name != class))?;
        Some(PolicyObstacle::PriorityClass { class: class.into(), allowed: allowed.clone() })
    }

    /// Pods that ignore the signal run for their whole grace period, so that must not be a way to a longer limit.
    pub fn grace_refusal(&self, grace_seconds: i64) -> Option<PolicyObstacle> {
        let (grace, max) = (Duration::from_secs(grace_seconds.try_into().ok()?), self.max_run_time?);
        let allowed = max.max(ALLOWED_GRACE);
        (grace > allowed).then_some(PolicyObstacle::GracePeriod { grace, max, allowed })
    }

    /// Why a Workload is refused whose priority is above what its class gives, which is 0 without a class.
    pub fn priority_refusal(&self, priority: i32, of_class: i32) -> Option<PolicyObstacle> {
        let allowed = self.priority_classes.as_ref().filter(|_| priority > of_class)?;
        Some(PolicyObstacle::Priority { priority, allowed: allowed.clone() })
    }
}

/// A negative number, which no schema allows, means none.
pub fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

/// Each amount for this many seconds.
pub fn times(resources: &Resources, seconds: i64) -> Resources {
    resources.iter().map(|(name, amount)| (name.clone(), amount.times(seconds))).collect()
}

/// The period that has this time in it. All are in Unix seconds.
pub fn period_around(period: BudgetPeriod, time: i64) -> Range<i64> {
    let day = time.div_euclid(DAY_SECONDS);
    let months = match period {
        BudgetPeriod::Day => return day * DAY_SECONDS..(day + 1) * DAY_SECONDS,
        BudgetPeriod::Week => {
            // The epoch was a Thursday.
            let monday = day - (day + 3).rem_euclid(7);
            return monday * DAY_SECONDS..(monday + 7) * DAY_SECONDS;
        }
        BudgetPeriod::Month => 1,
        BudgetPeriod::Quarter => 3,
        BudgetPeriod::Year => 12,
    };
    let date = Offset::UTC.to_datetime(Timestamp::from_second(time).unwrap_or_default()).date();
    let start_of = |month: i8| {
        let first = Date::new(date.year() + i16::from(month / 12), month % 12 + 1, 1).ok()?;
        Some(Offset::UTC.to_timestamp(first.at(0, 0, 0, 0)).ok()?.as_second())
    };
    let first_month = (date.month() - 1) / months * months;
    start_of(first_month).unwrap_or(time)..start_of(first_month + months).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        let second = |date: &str| format!("{date}T00:00:00Z").parse::<Timestamp>().unwrap().as_second();
        let cases = [
            (BudgetPeriod::Day, "2028-02-29", "2028-03-01"),
            (BudgetPeriod::Week, "2029-12-31", "2030-01-07"),
            (BudgetPeriod::Month, "2028-02-01", "2028-03-01"),
            (BudgetPeriod::Month, "2029-12-01", "2030-01-01"),
            (BudgetPeriod::Quarter, "2030-04-01", "2030-07-01"),
            (BudgetPeriod::Quarter, "2030-10-01", "2031-01-01"),
            (BudgetPeriod::Year, "2030-01-01", "2031-01-01"),
        ];
        for (period, start, end) in cases {
            let expected = second(start)..second(end);
            for time in [expected.start, expected.end - 1] {
                assert_eq!(period_around(period, time), expected, "{period} from {start}");
            }
        }
    }
}

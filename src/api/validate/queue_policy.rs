//! QueuePolicies.

use std::time::Duration;

use super::{Problems, syntax};
use crate::api::config::parse_duration;
use crate::api::quantity::ResourceList;
use crate::api::queue_policy::{QueuePolicy, RunTime};

pub fn queue_policy(policy: &QueuePolicy) -> Problems {
    let (spec, mut problems) = (&policy.spec, Problems::default());
    duration("spec.starvationGuard", spec.starvation_guard.as_deref(), &mut problems);
    duration("spec.minRunTime", spec.min_run_time.as_deref(), &mut problems);
    if let Some(RunTime { default, max }) = &spec.run_time {
        let by_default = whole_seconds("spec.runTime.default", default.as_deref(), &mut problems);
        let at_most = whole_seconds("spec.runTime.max", max.as_deref(), &mut problems);
        if by_default.zip(at_most).is_some_and(|(by_default, at_most)| by_default > at_most) {
            let max = max.as_deref().unwrap_or_default();
            problems.add("spec.runTime.default", format_args!("must be at most spec.runTime.max, {max}"));
        }
    }
    if let Some(per_user) = &spec.per_user {
        whole_seconds("spec.perUser.halfLife", per_user.half_life.as_deref(), &mut problems);
        if per_user.half_life.is_some() && !per_user.fair_share {
            problems.add("spec.perUser.halfLife", "has no effect without fairShare; set that to true, or remove this");
        }
        amounts("spec.perUser.maxRunning", &per_user.max_running, &mut problems);
        if per_user.max_pending.is_some_and(|count| count < 1) {
            problems.add("spec.perUser.maxPending", "must be 1 or more; remove it for no limit");
        }
    }
    for (index, name) in spec.priority_classes.iter().flatten().enumerate() {
        problems.check(format_args!("spec.priorityClasses[{index}]"), syntax::subdomain(name));
    }
    if let Some(budget) = &spec.budget {
        amounts("spec.budget.resourceHours", &budget.resource_hours, &mut problems);
        if budget.resource_hours.is_empty() {
            problems.add("spec.budget.resourceHours", "name at least one resource, or remove spec.budget");
        }
    }
    problems
}

fn duration(field: &str, text: Option<&str>, problems: &mut Problems) -> Option<Duration> {
    parse_duration(text?).map_err(|error| problems.add(field, error)).ok()
}

/// The range is that of a Workload's `maximumExecutionTimeSeconds`.
fn whole_seconds(field: &str, text: Option<&str>, problems: &mut Problems) -> Option<Duration> {
    let time = duration(field, text, problems)?;
    let is_valid = time.subsec_nanos() == 0 && i32::try_from(time.as_secs()).is_ok_and(|seconds| seconds > 0);
    if !is_valid {
        problems.add(field, "must be a whole number of seconds, from 1s to 68 years");
    }
    is_valid.then_some(time)
}

fn amounts(field: &str, list: &ResourceList, problems: &mut Problems) {
    for (name, quantity) in list {
        problems.check(field, syntax::qualified_name(name));
        let field = format!("{field}[{}]", syntax::shortened(name));
        if problems.check_quantity(&field, quantity).is_some_and(|nanos| nanos < 0) {
            problems.add(field, "is negative; use 0 or more");
        }
    }
}

//! What a published reason suggests, where the queues cannot be seen and so nothing can be tried.

use super::rollout::Rollout;
use super::suggestion::{
    CommandTarget, SuggestedChange, Suggestion, fewest_pods_allowed, largest_request, other_queues, steps_of,
};
use super::{Explanation, JobState, published};
use crate::analysis::ObjectStore;
use crate::api::kueue::Workload;
use crate::model::{Amount, Name, NamespacedName};

pub(super) fn suggestion(
    store: &ObjectStore,
    key: &NamespacedName,
    workload: &Workload,
    explanation: &Explanation,
) -> Option<Suggestion> {
    let rollout = || Rollout::of(store, key)?.replacing(1);
    let change = match explanation.reason? {
        "AwaitingQuota" | "NoRoom" if explanation.state != JobState::Never && rollout().is_some() => rollout()?,
        "Deactivated" => SuggestedChange::Activate,
        "Held" => SuggestedChange::Release,
        "AdmissionGated" => SuggestedChange::Ungate,
        "LocalQueueStopped" => SuggestedChange::ResumeLocalQueue { name: explanation.local_queue.clone()? },
        "LocalQueueMissing" => SuggestedChange::Requeue { local_queue: other_queues(store, key).into_iter().next()? },
        _ => {
            let (resource, available, needed) = published::figures(&explanation.message)?;
            let [set] = &workload.spec.pod_sets[..] else { return None };
            let per_pod = needed.millis() / i128::from(set.count.max(1));
            let fewest = fewest_pods_allowed(store, key, set, false);
            match available.millis().checked_div(per_pod)?.try_into().ok()? {
                count @ 1.. if fewest.is_some_and(|fewest| count >= fewest) => {
                    SuggestedChange::Pods { pod_set: Name::new(&set.name), count, has_started: false }
                }
                _ => {
                    let (container, amount) = largest_request(&set.template.parse().ok()?, &resource)?;
                    let share = Amount::from_millis(available.millis() / i128::from(set.count.max(1)));
                    let (step, _) = steps_of(&resource, amount);
                    let steps = amount.less(Amount::from_millis(per_pod).less(share)).millis() / step.millis();
                    Some(SuggestedChange::request(&container, &resource, step.times(steps))).filter(|_| steps > 0)?
                }
            }
        }
    };
    Some(Suggestion::new(vec![change], Some(&CommandTarget::of(store, key)), false, String::new()))
}

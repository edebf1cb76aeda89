//! What a published reason suggests, where the queues cannot be seen and so nothing can be tried.

use super::change::{Change, Remedy, largest_request, other_queues, steps_of};
use super::{Story, published};
use crate::api::kueue::Workload;
use crate::insight::Picture;
use crate::model::{Amount, Name};
use crate::queueing::LocalKey;

pub(super) fn remedy(picture: &Picture, key: &LocalKey, workload: &Workload, story: &Story) -> Option<Remedy> {
    let change = match story.reason? {
        "Deactivated" => Change::Activate,
        "AdmissionGated" => Change::Ungate,
        "LocalQueueStopped" => Change::ResumeLocalQueue { name: story.local_queue.clone()? },
        "LocalQueueMissing" => Change::Requeue { local_queue: other_queues(picture, key).into_iter().next()? },
        _ => {
            let (resource, there, needed) = published::figures(&story.message)?;
            let [set] = &workload.spec.pod_sets[..] else { return None };
            let per_pod = needed.millis() / i128::from(set.count.max(1));
            match there.millis().checked_div(per_pod)?.try_into().ok()? {
                count @ 1.. => Change::Pods { pod_set: Name::new(&set.name), count },
                _ => {
                    let (container, amount) = largest_request(&set.template.parse().ok()?, &resource)?;
                    let share = Amount::from_millis(there.millis() / i128::from(set.count.max(1)));
                    let (step, _) = steps_of(&resource, amount);
                    let steps = amount.less(Amount::from_millis(per_pod).less(share)).millis() / step.millis();
                    Some(Change::request(&container, &resource, step.times(steps))).filter(|_| steps > 0)?
                }
            }
        }
    };
    Some(Remedy::new(vec![change], Some(&picture.target(key)), false, String::new()))
}

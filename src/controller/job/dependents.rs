//! The jobs to queue when a Workload changes that is not theirs: a prebuilt one, or their ancestor's.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::state::ReconcileKey;
use crate::jobs::reconcile::JobKey;

#[derive(Default)]
pub(super) struct Dependents {
    by_dependency: HashMap<ReconcileKey, BTreeSet<JobKey>>,
    /// The cache cannot tell what a job used to depend on, once its ancestor has changed.
    dependencies: HashMap<JobKey, ReconcileKey>,
}

impl Dependents {
    pub fn set(&mut self, job: &JobKey, dependency: Option<ReconcileKey>) {
        if let Some(old) = self.dependencies.remove(job)
            && self.by_dependency.get_mut(&old).is_some_and(|jobs| jobs.remove(job) && jobs.is_empty())
        {
            self.by_dependency.remove(&old);
        }
        if let Some(dependency) = dependency {
            self.by_dependency.entry(dependency.clone()).or_default().insert(job.clone());
            self.dependencies.insert(job.clone(), dependency);
        }
    }

    /// Each job's next reconcile sets its dependency again.
    pub fn take(&mut self, dependency: &ReconcileKey) -> BTreeSet<JobKey> {
        self.by_dependency.remove(dependency).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ObjectId;

    #[test]
    fn a_job_has_one_dependency_and_leaves_nothing_behind() {
        let key = |name: &str| JobKey::new("Job.batch".into(), &ObjectId { name: name.into(), ..ObjectId::default() });
        let (child, [first, second]) = (key("child"), ["first", "second"].map(|name| ReconcileKey::Job(key(name))));
        let mut dependents = Dependents::default();
        dependents.set(&child, Some(first.clone()));
        dependents.set(&child, Some(second.clone()));
        assert_eq!((dependents.take(&first).len(), dependents.take(&second).len()), (0, 1));
        dependents.set(&child, Some(first));
        dependents.set(&child, None);
        assert!(dependents.by_dependency.is_empty() && dependents.dependencies.is_empty());
    }
}

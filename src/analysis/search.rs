//! Matches what a user types against jobs and nodes.

use std::collections::BTreeSet;

use super::{ObjectStore, WorkloadSummary};
use crate::model::{Name, NamespacedName};

/// Every word must be found in some name. A word such as `Job/train` or `team/train` also says what to look for.
pub struct Search(Vec<Word>);

struct Word {
    /// A kind or a namespace, or empty.
    scope: String,
    text: String,
}

impl Word {
    fn finds(&self, kind: &str, namespace: &str, name: &str) -> bool {
        let is_in_scope = self.scope.is_empty() || self.scope.eq_ignore_ascii_case(kind) || self.scope == namespace;
        is_in_scope && name.contains(&self.text)
    }

    fn finds_job(&self, key: &NamespacedName, workload: &WorkloadSummary) -> bool {
        self.finds("Workload", &key.namespace, &key.name)
            || workload.owners.iter().any(|owner| self.finds(&owner.key.kind, &key.namespace, &owner.key.name))
    }
}

impl Search {
    pub fn new(text: &str) -> Self {
        let word = |word: &str| {
            let (scope, text) = word.rsplit_once('/').unwrap_or(("", word));
            Word { scope: scope.to_lowercase(), text: text.to_lowercase() }
        };
        Self(text.split_whitespace().map(word).collect())
    }

    /// By its own name, or that of its Workload, namespace, queues or any of its pods.
    pub fn finds_job(
        &self,
        store: &ObjectStore,
        key: &NamespacedName,
        workload: &WorkloadSummary,
        cluster_queue: Option<&Name>,
    ) -> bool {
        let others = [Some(&key.namespace), Some(&workload.local_queue), cluster_queue];
        self.0.iter().all(|word| {
            word.finds_job(key, workload)
                || (word.scope.is_empty() && others.iter().flatten().any(|name| name.contains(&word.text)))
                || store.pods_of(key).any(|(pod, _)| word.finds("Pod", &pod.namespace, &pod.name))
        })
    }

    /// Whether a word is the job's whole name, so that `train-5` finds that job before `train-50`.
    pub fn names(&self, workload: &WorkloadSummary) -> bool {
        workload.job().is_some_and(|job| self.0.iter().any(|word| job.name == word.text))
    }

    /// Gives a test of a node's name and the names of its place. A node is also found by its pods and their jobs.
    pub fn of_nodes<'a>(&'a self, store: &'a ObjectStore) -> impl Fn(&Name, [&str; 2]) -> bool + 'a {
        let nodes_of = |word: &Word| {
            let jobs = store.workloads().iter().filter(|(key, workload)| word.finds_job(key, workload));
            let of_jobs = jobs.filter(|(_, it)| it.phase.holds_quota()).flat_map(|(key, _)| store.pods_of(key));
            let named = store.pods().iter().filter(|(pod, _)| word.finds("Pod", &pod.namespace, &pod.name));
            named.chain(of_jobs).filter_map(|(_, pod)| pod.node.as_ref()).collect::<BTreeSet<_>>()
        };
        let by_pods: Vec<_> = self.0.iter().map(nodes_of).collect();
        move |node, place| {
            self.0.iter().zip(&by_pods).all(|(word, nodes)| {
                nodes.contains(node)
                    || word.finds("Node", "", node)
                    || (word.scope.is_empty() && place.iter().any(|name| name.to_lowercase().contains(&word.text)))
            })
        }
    }
}

//! The kinds that Kueue queues and berth does not. berth knows them so that it can refuse them by name.

pub struct UnqueuedKind {
    /// Its name in `integrations.frameworks`.
    pub framework: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
}

const fn kind(framework: &'static str, group: &'static str, plural: &'static str) -> UnqueuedKind {
    UnqueuedKind { framework, group, plural }
}

pub const UNQUEUED_KINDS: &[UnqueuedKind] = &[
    kind("pod", "", "pods"),
    kind("deployment", "apps", "deployments"),
    kind("statefulset", "apps", "statefulsets"),
    kind("jobset.x-k8s.io/jobset", "jobset.x-k8s.io", "jobsets"),
    kind("leaderworkerset.x-k8s.io/leaderworkerset", "leaderworkerset.x-k8s.io", "leaderworkersets"),
    kind("kubeflow.org/jaxjob", "kubeflow.org", "jaxjobs"),
    kind("kubeflow.org/mpijob", "kubeflow.org", "mpijobs"),
    kind("kubeflow.org/paddlejob", "kubeflow.org", "paddlejobs"),
    kind("kubeflow.org/pytorchjob", "kubeflow.org", "pytorchjobs"),
    kind("kubeflow.org/tfjob", "kubeflow.org", "tfjobs"),
    kind("kubeflow.org/xgboostjob", "kubeflow.org", "xgboostjobs"),
    kind("trainer.kubeflow.org/trainjob", "trainer.kubeflow.org", "trainjobs"),
    kind("ray.io/raycluster", "ray.io", "rayclusters"),
    kind("ray.io/rayjob", "ray.io", "rayjobs"),
    kind("ray.io/rayservice", "ray.io", "rayservices"),
    kind("workload.codeflare.dev/appwrapper", "workload.codeflare.dev", "appwrappers"),
    kind("sparkoperator.k8s.io/sparkapplication", "sparkoperator.k8s.io", "sparkapplications"),
];

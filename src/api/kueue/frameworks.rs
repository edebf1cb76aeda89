//! The kinds of job that berth knows by name, and the rights that it needs for them.

use kube::core::{ApiResource, GroupVersionKind};
use serde::Serialize;

use crate::api::{Name, meta};

#[derive(Debug)]
pub struct Framework {
    /// Its name in `integrations.frameworks`.
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub restraint: Restraint,
}

/// How berth keeps a kind's pods from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restraint {
    /// A field of the job tells its controller to run no pods.
    Suspend,
    /// Each pod waits behind a scheduling gate.
    Gate,
}

macro_rules! frameworks {
    ($($id:ident = $name:literal $group:literal $version:literal $kind:literal $plural:literal $restraint:ident;)*) => {
        pub mod framework {
            use super::{Framework, Restraint};
            $(pub static $id: Framework = Framework {
                name: $name,
                group: $group,
                version: $version,
                kind: $kind,
                plural: $plural,
                restraint: Restraint::$restraint,
            };)*
        }
        pub static FRAMEWORKS: [&Framework; 18] = [$(&framework::$id),*];
    };
}

frameworks! {
    JOB = "batch/job" "batch" "v1" "Job" "jobs" Suspend;
    POD = "pod" "" "v1" "Pod" "pods" Gate;
    DEPLOYMENT = "deployment" "apps" "v1" "Deployment" "deployments" Gate;
    STATEFUL_SET = "statefulset" "apps" "v1" "StatefulSet" "statefulsets" Gate;
    LEADER_WORKER_SET = "leaderworkerset.x-k8s.io/leaderworkerset"
        "leaderworkerset.x-k8s.io" "v1" "LeaderWorkerSet" "leaderworkersets" Gate;
    JOB_SET = "jobset.x-k8s.io/jobset" "jobset.x-k8s.io" "v1alpha2" "JobSet" "jobsets" Suspend;
    MPI_JOB = "kubeflow.org/mpijob" "kubeflow.org" "v2beta1" "MPIJob" "mpijobs" Suspend;
    JAX_JOB = "kubeflow.org/jaxjob" "kubeflow.org" "v1" "JAXJob" "jaxjobs" Suspend;
    PADDLE_JOB = "kubeflow.org/paddlejob" "kubeflow.org" "v1" "PaddleJob" "paddlejobs" Suspend;
    PYTORCH_JOB = "kubeflow.org/pytorchjob" "kubeflow.org" "v1" "PyTorchJob" "pytorchjobs" Suspend;
    TF_JOB = "kubeflow.org/tfjob" "kubeflow.org" "v1" "TFJob" "tfjobs" Suspend;
    XGBOOST_JOB = "kubeflow.org/xgboostjob" "kubeflow.org" "v1" "XGBoostJob" "xgboostjobs" Suspend;
    TRAIN_JOB = "trainer.kubeflow.org/trainjob" "trainer.kubeflow.org" "v1alpha1" "TrainJob" "trainjobs" Suspend;
    RAY_CLUSTER = "ray.io/raycluster" "ray.io" "v1" "RayCluster" "rayclusters" Suspend;
    RAY_JOB = "ray.io/rayjob" "ray.io" "v1" "RayJob" "rayjobs" Suspend;
    RAY_SERVICE = "ray.io/rayservice" "ray.io" "v1" "RayService" "rayservices" Suspend;
    APP_WRAPPER = "workload.codeflare.dev/appwrapper"
        "workload.codeflare.dev" "v1beta2" "AppWrapper" "appwrappers" Suspend;
    SPARK_APPLICATION = "sparkoperator.k8s.io/sparkapplication"
        "sparkoperator.k8s.io" "v1beta2" "SparkApplication" "sparkapplications" Suspend;
}

impl PartialEq for Framework {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Framework {
    pub fn with_key(key: &str) -> Option<&'static Self> {
        let (kind, group) = key.split_once('.').unwrap_or((key, ""));
        FRAMEWORKS.into_iter().find(|known| known.kind == kind && known.group == group)
    }

    /// See [`meta::kind_key`].
    pub fn key(&self) -> Name {
        meta::kind_key(self.group, self.kind)
    }

    pub fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, self.version, self.kind), self.plural)
    }
}

/// One rule of a ClusterRole.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Right {
    pub api_groups: [String; 1],
    pub resources: Vec<String>,
    pub verbs: &'static [&'static str],
}

impl Right {
    fn new(group: &str, resources: &[&str], verbs: &'static [&'static str]) -> Self {
        Self { api_groups: [group.into()], resources: resources.iter().map(|name| (*name).into()).collect(), verbs }
    }

    pub fn to_read(group: &str, plural: &str) -> Self {
        Self::new(group, &[plural], &["get", "list", "watch"])
    }

    /// For a kind that berth writes to. Deleting stops a pod, and ends a job's retention.
    pub fn to_queue(group: &str, plural: &str) -> [Self; 2] {
        [Self::new(group, &[plural], &["get", "list", "watch", "patch", "delete"]), Self::to_own(group, plural)]
    }

    /// The right to name such an object as the blocking owner of a Workload.
    fn to_own(group: &str, plural: &str) -> Self {
        Self::new(group, &[&format!("{plural}/finalizers")], &["update"])
    }
}

/// Every right that queueing jobs takes, apart from those for a JobKind's own kind and for external frameworks.
pub fn job_rights() -> Vec<Right> {
    let mut rights = vec![
        Right::to_read("berth.dev", "jobkinds"),
        Right::new("berth.dev", &["jobkinds/status"], &["patch"]),
        Right::new("batch", &["jobs/status"], &["patch"]),
        Right::new("", &["pods/status"], &["patch"]),
        // It may stand between a pod and its queued ancestor.
        Right::to_read("apps", "replicasets"),
        Right::new(framework::TRAIN_JOB.group, &["trainingruntimes", "clustertrainingruntimes"], &["get"]),
    ];
    for Framework { group, plural, restraint, .. } in FRAMEWORKS {
        rights.extend(match *restraint == Restraint::Suspend || *plural == framework::POD.plural {
            true => Right::to_queue(group, plural),
            false => [Right::to_read(group, plural), Right::to_own(group, plural)],
        });
    }
    rights
}

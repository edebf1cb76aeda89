//! The kinds of job that berth knows by name, and the RBAC rules that it needs for them.

use kube::core::{ApiResource, GroupVersionKind};
use serde::Serialize;

use crate::api::{Name, meta};

#[derive(Debug, PartialEq)]
pub struct Framework {
    /// Its name in `integrations.frameworks`.
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub suspended_by: SuspendedBy,
}

/// How berth keeps a kind's pods from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SuspendedBy {
    /// A field of the job tells its controller to run no pods.
    Field,
    /// Each pod waits behind a scheduling gate.
    SchedulingGate,
}

macro_rules! frameworks {
    ($($id:ident = $name:literal $group:literal $version:literal $kind:literal $plural:literal $by:ident;)*) => {
        pub mod framework {
            use super::{Framework, SuspendedBy};
            $(pub static $id: Framework = Framework {
                name: $name,
                group: $group,
                version: $version,
                kind: $kind,
                plural: $plural,
                suspended_by: SuspendedBy::$by,
            };)*
        }
        pub static FRAMEWORKS: [&Framework; 18] = [$(&framework::$id),*];
    };
}

frameworks! {
    JOB = "batch/job" "batch" "v1" "Job" "jobs" Field;
    POD = "pod" "" "v1" "Pod" "pods" SchedulingGate;
    DEPLOYMENT = "deployment" "apps" "v1" "Deployment" "deployments" SchedulingGate;
    STATEFUL_SET = "statefulset" "apps" "v1" "StatefulSet" "statefulsets" SchedulingGate;
    LEADER_WORKER_SET = "leaderworkerset.x-k8s.io/leaderworkerset"
        "leaderworkerset.x-k8s.io" "v1" "LeaderWorkerSet" "leaderworkersets" SchedulingGate;
    JOB_SET = "jobset.x-k8s.io/jobset" "jobset.x-k8s.io" "v1alpha2" "JobSet" "jobsets" Field;
    MPI_JOB = "kubeflow.org/mpijob" "kubeflow.org" "v2beta1" "MPIJob" "mpijobs" Field;
    JAX_JOB = "kubeflow.org/jaxjob" "kubeflow.org" "v1" "JAXJob" "jaxjobs" Field;
    PADDLE_JOB = "kubeflow.org/paddlejob" "kubeflow.org" "v1" "PaddleJob" "paddlejobs" Field;
    PYTORCH_JOB = "kubeflow.org/pytorchjob" "kubeflow.org" "v1" "PyTorchJob" "pytorchjobs" Field;
    TF_JOB = "kubeflow.org/tfjob" "kubeflow.org" "v1" "TFJob" "tfjobs" Field;
    XGBOOST_JOB = "kubeflow.org/xgboostjob" "kubeflow.org" "v1" "XGBoostJob" "xgboostjobs" Field;
    TRAIN_JOB = "trainer.kubeflow.org/trainjob" "trainer.kubeflow.org" "v1alpha1" "TrainJob" "trainjobs" Field;
    RAY_CLUSTER = "ray.io/raycluster" "ray.io" "v1" "RayCluster" "rayclusters" Field;
    RAY_JOB = "ray.io/rayjob" "ray.io" "v1" "RayJob" "rayjobs" Field;
    RAY_SERVICE = "ray.io/rayservice" "ray.io" "v1" "RayService" "rayservices" Field;
    APP_WRAPPER = "workload.codeflare.dev/appwrapper"
        "workload.codeflare.dev" "v1beta2" "AppWrapper" "appwrappers" Field;
    SPARK_APPLICATION = "sparkoperator.k8s.io/sparkapplication"
        "sparkoperator.k8s.io" "v1beta2" "SparkApplication" "sparkapplications" Field;
}

impl Framework {
    pub fn with_key(key: &str) -> Option<&'static Self> {
        let (kind, group) = key.split_once('.').unwrap_or((key, ""));
        FRAMEWORKS.into_iter().find(|known| known.kind == kind && known.group == group)
    }

    pub fn uses_scheduling_gate(&self) -> bool {
        self.suspended_by == SuspendedBy::SchedulingGate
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
pub struct RbacRule {
    pub api_groups: [String; 1],
    pub resources: Vec<String>,
    pub verbs: &'static [&'static str],
}

impl RbacRule {
    fn new(group: &str, resource: &str, verbs: &'static [&'static str]) -> Self {
        Self { api_groups: [group.into()], resources: vec![resource.into()], verbs }
    }

    pub fn to_read(group: &str, plural: &str) -> Self {
        Self::new(group, plural, &["get", "list", "watch"])
    }

    /// The rules for a kind that berth writes to. Deleting stops a pod, and ends a job's retention.
    pub fn to_queue(group: &str, plural: &str) -> [Self; 2] {
        [Self::new(group, plural, &["get", "list", "watch", "patch", "delete"]), Self::to_own(group, plural)]
    }

    /// Allows naming such an object as the blocking owner of a Workload.
    pub fn to_own(group: &str, plural: &str) -> Self {
        Self::new(group, &format!("{plural}/finalizers"), &["update"])
    }
}

//! The objects of Kueue's API group, in the storage version, v1beta2.
//!
//! Doc comments on the types become the descriptions in the CRDs.

mod admission_check;
mod cluster_queue;
mod conditions;
pub mod convert;
mod flavor;
mod frameworks;
mod local_queue;
mod names;
mod priority_class;
mod quota;
mod topology;
mod topology_assignment;
mod topology_request;
mod workload;
mod workload_status;

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ClusterResourceScope, NamespaceResourceScope};

pub use self::admission_check::*;
pub use self::cluster_queue::*;
pub use self::conditions::*;
pub use self::flavor::*;
pub use self::frameworks::*;
pub use self::local_queue::*;
pub use self::names::*;
pub use self::priority_class::*;
pub use self::quota::*;
pub use self::topology::*;
pub use self::topology_assignment::*;
pub use self::topology_request::*;
pub use self::workload::*;
pub use self::workload_status::*;
use super::schema;

pub const GROUP: &str = "kueue.x-k8s.io";
pub const VERSION: &str = "v1beta2";
pub const API_VERSION: &str = "kueue.x-k8s.io/v1beta2";

macro_rules! resources {
    ($($kind:ident $plural:literal $scope:ty;)*) => {$(
        impl kube::Resource for $kind {
            type DynamicType = ();
            type Scope = $scope;

            fn kind(_: &()) -> Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group(_: &()) -> Cow<'_, str> {
                GROUP.into()
            }

            fn version(_: &()) -> Cow<'_, str> {
                VERSION.into()
            }

            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    )*};
}

resources! {
    AdmissionCheck "admissionchecks" ClusterResourceScope;
    ClusterQueue "clusterqueues" ClusterResourceScope;
    Cohort "cohorts" ClusterResourceScope;
    LocalQueue "localqueues" NamespaceResourceScope;
    ProvisioningRequestConfig "provisioningrequestconfigs" ClusterResourceScope;
    ResourceFlavor "resourceflavors" ClusterResourceScope;
    Topology "topologies" ClusterResourceScope;
    Workload "workloads" NamespaceResourceScope;
    WorkloadPriorityClass "workloadpriorityclasses" ClusterResourceScope;
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

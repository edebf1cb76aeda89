//! A client for the kubelet's pod-resources API.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use prost::Message;
use tonic::Code;

use super::grpc::GrpcClient;

/// Below the kubelet's root directory.
pub const SOCKET: &str = "pod-resources/kubelet.sock";
/// All clients share 100 calls a second, so a refused call is worth trying again soon.
const RATE_LIMIT_DELAY: Duration = Duration::from_millis(20);
const RATE_LIMIT_TRIES: u32 = 100;

#[derive(Message)]
struct PodList {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<Pod>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pod {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub containers: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "3")]
    pub cpus: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub memory: Vec<Memory>,
}

/// What the kubelet may hand out in all. It leaves out what is reserved or unhealthy.
#[derive(Clone, PartialEq, Message)]
pub struct Allocatable {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "2")]
    pub cpus: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub memory: Vec<Memory>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Devices {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(string, repeated, tag = "2")]
    pub ids: Vec<String>,
    #[prost(message, optional, tag = "3")]
    pub topology: Option<Topology>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Memory {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(message, optional, tag = "3")]
    pub topology: Option<Topology>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Topology {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NumaNode>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NumaNode {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

impl Topology {
    /// In ascending order. A negative id, which no NUMA node has, becomes `u32::MAX`.
    pub fn ids(&self) -> Vec<u32> {
        let mut ids: Vec<u32> = self.nodes.iter().map(|node| node.id.try_into().unwrap_or(u32::MAX)).collect();
        ids.sort_unstable();
        ids
    }
}

pub struct PodResources(pub(super) GrpcClient);

impl PodResources {
    pub async fn connect(socket: &Path) -> Result<Self> {
        GrpcClient::connect(socket).await.map(Self)
    }

    /// The pods that the kubelet counts as active. Before Kubernetes 1.34 it lists finished ones too.
    pub async fn list(&mut self) -> Result<Vec<Pod>> {
        Ok(self.call::<PodList>("/v1.PodResourcesLister/List").await?.pods)
    }

    pub async fn allocatable(&mut self) -> Result<Allocatable> {
        self.call("/v1.PodResourcesLister/GetAllocatableResources").await
    }

    async fn call<Reply: Message + Default + 'static>(&mut self, method: &'static str) -> Result<Reply> {
        let mut tries = 1;
        loop {
            match self.0.call(method, ()).await {
                Err(status) if status.code() == Code::ResourceExhausted && tries < RATE_LIMIT_TRIES => tries += 1,
                Err(status) => anyhow::bail!("{}", status.message()),
                Ok(reply) => return Ok(reply),
            }
            tokio::time::sleep(RATE_LIMIT_DELAY).await;
        }
    }
}

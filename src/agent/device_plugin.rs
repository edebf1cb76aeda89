//! The plugin's side of the kubelet's device plugin API, for devices that need nothing set up in a container.

use std::path::Path;

use anyhow::Result;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use prost::Message;
use prost::bytes::Bytes;
use tonic::Status;

use super::grpc::GrpcClient;
use super::grpc_server::{Replies, Service, decode, reply};
use super::pod_resources::{NumaNode, Topology};

#[derive(Message)]
struct RegisterRequest {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(string, tag = "2")]
    socket_name: String,
    #[prost(string, tag = "3")]
    resource: String,
}

#[derive(Message)]
struct ListAndWatchResponse {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<PluginDevice>,
}

#[derive(Message)]
pub struct PluginDevice {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    health: String,
    #[prost(message, optional, tag = "3")]
    topology: Option<Topology>,
}

/// Both the request and the reply of Allocate, with nothing said about any container.
#[derive(Message)]
struct Allocation {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<()>,
}

/// The function gives each list of the devices, from the current one on.
pub struct DevicePlugin<F>(pub F);

impl PluginDevice {
    pub fn new(id: String, numa: &[u32], healthy: bool) -> Self {
        let nodes: Vec<_> = numa.iter().map(|&id| NumaNode { id: id.into() }).collect();
        let health = if healthy { "Healthy" } else { "Unhealthy" }.into();
        Self { id, health, topology: (!nodes.is_empty()).then_some(Topology { nodes }) }
    }
}

impl<F: Fn() -> BoxStream<'static, Vec<PluginDevice>> + Send + Sync + 'static> Service for DevicePlugin<F> {
    fn call<'a>(&'a self, method: &'a str, request: Bytes) -> BoxFuture<'a, Result<Replies, Status>> {
        let replies = match method {
            "GetDevicePluginOptions" => Ok(reply(())),
            "ListAndWatch" => Ok(self.0().map(|devices| Ok(ListAndWatchResponse { devices }.encode_to_vec())).boxed()),
            "Allocate" => decode::<Allocation>(request).map(reply),
            _ => Err(Status::unimplemented(method)),
        };
        std::future::ready(replies).boxed()
    }
}

/// In the kubelet's `device-plugins` directory.
pub fn socket_name(resource: &str) -> String {
    format!("{}.sock", resource.replace('/', "_"))
}

/// Tells the kubelet of a plugin that is listening already.
pub async fn register(directory: &Path, resource: &str) -> Result<()> {
    let request =
        RegisterRequest { version: "v1beta1".into(), socket_name: socket_name(resource), resource: resource.into() };
    let mut kubelet = GrpcClient::connect(&directory.join("kubelet.sock")).await?;
    Ok(kubelet.call::<_, ()>("/v1beta1.Registration/Register", request).await?)
}

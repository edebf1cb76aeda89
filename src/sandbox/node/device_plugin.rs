//! A device plugin that offers fake devices, with no preference among them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use prost::Message;
use prost::bytes::Bytes;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tonic::Status;

use crate::agent::grpc::GrpcClient;
use crate::agent::pod_resources::{NumaNode, Topology};
use crate::sandbox::grpc::{self, Replies, Service, decode, reply};
use crate::sandbox::machine::Device;
use crate::sandbox::{Task, runtime};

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
struct PluginDevice {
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

pub(super) struct DevicePlugin {
    pub devices: Vec<Device>,
    pub unhealthy: watch::Receiver<BTreeSet<String>>,
}

impl DevicePlugin {
    /// Serves in the kubelet's `device-plugins` directory, and registers there.
    pub fn start(self, directory: &Path, resource: &str) -> Result<Task> {
        let socket_name = format!("{}.sock", resource.replace('/', "_"));
        let server = grpc::serve(&directory.join(&socket_name), Arc::new(self))?;
        let registration = RegisterRequest { version: "v1beta1".into(), socket_name, resource: resource.into() };
        runtime().block_on(async {
            let mut kubelet = GrpcClient::connect(&directory.join("kubelet.sock")).await?;
            anyhow::Ok(kubelet.call::<_, ()>("/v1beta1.Registration/Register", registration).await?)
        })?;
        Ok(server)
    }

    fn list_and_watch(&self) -> Replies {
        let devices = self.devices.clone();
        let updates = WatchStream::new(self.unhealthy.clone()).map(move |unhealthy| {
            let devices = devices.iter().map(|device| describe(device, !unhealthy.contains(&device.id))).collect();
            Ok(ListAndWatchResponse { devices }.encode_to_vec())
        });
        updates.boxed()
    }
}

impl Service for DevicePlugin {
    fn call<'a>(&'a self, method: &'a str, request: Bytes) -> BoxFuture<'a, Result<Replies, Status>> {
        let replies = match method {
            "GetDevicePluginOptions" => Ok(reply(())),
            "ListAndWatch" => Ok(self.list_and_watch()),
            "Allocate" => decode::<Allocation>(request).map(reply),
            _ => Err(Status::unimplemented(method)),
        };
        std::future::ready(replies).boxed()
    }
}

fn describe(device: &Device, healthy: bool) -> PluginDevice {
    let nodes: Vec<_> = device.numa.iter().map(|&id| NumaNode { id: id.into() }).collect();
    PluginDevice {
        id: device.id.clone(),
        health: if healthy { "Healthy" } else { "Unhealthy" }.into(),
        topology: (!nodes.is_empty()).then_some(Topology { nodes }),
    }
}

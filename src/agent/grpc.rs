//! Unary gRPC calls over a Unix socket.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::http::uri::PathAndQuery;
use prost::Message;
use tonic::Status;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

/// The kubelet answers under the locks that admission holds, which takes seconds on many NUMA nodes.
const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 16 << 20;

pub struct Client(Grpc<Channel>);

impl Client {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?.timeout(TIMEOUT);
        let channel = endpoint.connect().await.with_context(|| format!("cannot connect to {}", socket.display()))?;
        Ok(Self(Grpc::new(channel).max_decoding_message_size(LARGEST_REPLY)))
    }

    pub async fn call<Request, Reply>(&mut self, method: &'static str, request: Request) -> Result<Reply, Status>
    where
        Request: Message + 'static,
        Reply: Message + Default + 'static,
    {
        self.0.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let path = PathAndQuery::from_static(method);
        Ok(self.0.unary(tonic::Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }
}

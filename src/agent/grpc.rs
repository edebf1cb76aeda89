//! Unary gRPC calls over a Unix socket.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::client::conn::http2::{self, SendRequest};
use hyper::http::uri::{PathAndQuery, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY: usize = 16 << 20;

/// One connection. Unlike a tonic channel, it shows who is at the other end and when they leave.
pub struct GrpcClient {
    sender: SendRequest<tonic::body::Body>,
    /// The server's process, if it is in our PID namespace.
    pub server_pid: Option<i32>,
    /// Cancelled when the connection ends.
    pub closed: CancellationToken,
}

impl GrpcClient {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).await.with_context(|| format!("cannot reach {}", socket.display()))?;
        let server_pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).filter(|pid| *pid > 0);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        tokio::spawn(async move {
            let _ = connection.await;
            drop(guard);
        });
        Ok(Self { sender, server_pid, closed })
    }

    pub async fn call<Request, Reply>(&mut self, method: &'static str, request: Request) -> Result<Reply, Status>
    where
        Request: Message + 'static,
        Reply: Message + Default + 'static,
    {
        let transport = tower::service_fn(|request| self.sender.send_request(request));
        let mut grpc =
            Grpc::with_origin(transport, Uri::from_static("http://localhost")).max_decoding_message_size(MAX_REPLY);
        let call = grpc.unary(tonic::Request::new(request), PathAndQuery::from_static(method), ProstCodec::default());
        match tokio::time::timeout(TIMEOUT, call).await {
            Ok(reply) => Ok(reply?.into_inner()),
            Err(_) => Err(Status::deadline_exceeded(format!("no answer in {} s", TIMEOUT.as_secs()))),
        }
    }
}

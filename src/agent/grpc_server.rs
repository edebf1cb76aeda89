//! A gRPC server on a Unix socket, for services that match on the method's name.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// Encoded messages. On the wire, a unary reply is a stream of one.
pub type Replies = BoxStream<'static, Result<Vec<u8>, Status>>;

pub trait Service: Send + Sync + 'static {
    fn call<'a>(&'a self, method: &'a str, request: Bytes) -> BoxFuture<'a, Result<Replies, Status>>;
}

pub fn reply(message: impl Message) -> Replies {
    stream::iter([Ok(message.encode_to_vec())]).boxed()
}

pub fn decode<M: Message + Default>(request: Bytes) -> Result<M, Status> {
    M::decode(request).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// Dropping the future also closes every connection.
pub async fn serve(listener: UnixListener, service: Arc<dyn Service>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(serve_connection(stream, service.clone()));
    }
}

async fn serve_connection(stream: UnixStream, service: Arc<dyn Service>) {
    let answer = hyper::service::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let service = service.clone();
        let handler = tower::service_fn(move |request: tonic::Request<Bytes>| {
            let (service, method) = (service.clone(), method.clone());
            async move { service.call(&method, request.into_inner()).await.map(tonic::Response::new) }
        });
        async move { Ok::<_, Infallible>(tonic::server::Grpc::new(Encoded).server_streaming(handler, request).await) }
    });
    let _ = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), answer).await;
}

/// Passes messages through as bytes.
struct Encoded;

impl Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

//! Runs a gRPC service on the sandbox's runtime.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::UnixListener;

use super::{Task, runtime};
use crate::agent::grpc_server;
pub(super) use crate::agent::grpc_server::{Replies, Service, decode, reply};

/// Serves until the task is dropped, which also closes every connection.
pub(super) fn serve(socket: &Path, service: Arc<dyn Service>) -> Result<Task> {
    let _ = std::fs::remove_file(socket);
    let _context = runtime().enter();
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}; if the path is too long, shorten TMPDIR", socket.display()))?;
    Ok(Task::spawn(grpc_server::serve(listener, service)))
}

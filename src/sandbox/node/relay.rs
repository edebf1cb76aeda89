//! Passes connections from inside a kubelet's network namespace on to the same address outside it.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::sandbox::{Cluster, Task, forward};

/// Relays only to the API server and to the cluster's own pods.
pub(super) fn start(listener: std::net::TcpListener, cluster: &Cluster) -> std::io::Result<Task> {
    listener.set_nonblocking(true)?;
    let api_server = cluster.address();
    let hosting = cluster.hosting().cloned();
    let allowed = move |target: &SocketAddr| match (target, &hosting) {
        (SocketAddr::V4(target), Some(hosting)) if hosting.contains(*target.ip()) => true,
        _ => *target == api_server,
    };
    Ok(Task::spawn(async move {
        let Ok(listener) = TcpListener::from_std(listener) else { return };
        let mut connections = JoinSet::new();
        while let Ok((inside, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let Some(target) = inside.local_addr().ok().filter(&allowed) else { continue };
            connections.spawn(forward(inside, target));
        }
    }))
}

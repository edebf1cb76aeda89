//! A TCP proxy on loopback that breaks its connections on request, as a faulty load balancer does.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use tokio::io::{copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Port, Task, runtime};

/// A fault hits the connections that are open. New ones work. Dropping the proxy closes them all.
pub struct Proxy {
    port: Port,
    faults: watch::Sender<Fault>,
    /// Each stalled connection holds a clone.
    stalled: Arc<()>,
    _listener: Task,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Stall,
    Reset,
}

impl Proxy {
    pub fn start(target: SocketAddr) -> Result<Self> {
        let port = Port::reserve()?;
        let listener = runtime().block_on(TcpListener::bind(port.address))?;
        let (faults, stalled) = (watch::Sender::new(Fault::Reset), Arc::new(()));
        let (sender, counter) = (faults.clone(), Arc::downgrade(&stalled));
        let accepting = Task::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let (mut faults, counter) = (sender.subscribe(), counter.clone());
                connections.spawn(async move {
                    let mut server = TcpStream::connect(target).await?;
                    client.set_nodelay(true)?;
                    server.set_nodelay(true)?;
                    tokio::select! {
                        ended = copy_bidirectional(&mut client, &mut server) => return ended.map(drop),
                        _ = faults.changed() => {}
                    }
                    if *faults.borrow() == Fault::Reset {
                        return client.set_zero_linger();
                    }
                    let _counted = counter.upgrade();
                    copy(&mut client, &mut sink()).await.map(drop)
                });
            }
        });
        Ok(Self { port, faults, stalled, _listener: accepting })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Relays nothing more in either direction. The kernel goes on acknowledging data and keep-alives.
    pub fn stall(&self) {
        self.faults.send_replace(Fault::Stall);
    }

    /// Sends each client a TCP reset.
    pub fn reset(&self) {
        self.faults.send_replace(Fault::Reset);
    }

    /// How many stalled connections their clients have yet to close.
    pub fn stalled_connections(&self) -> usize {
        Arc::strong_count(&self.stalled) - 1
    }
}

//! A local cluster for `berth dev`, the tests and the benchmarks: the real control plane, and real kubelets on
//! fake machines.
//!
//! The interface blocks, so call it outside async code. Its servers run on a runtime of their own.

mod api;
mod berth;
mod cluster;
pub mod demo;
pub mod dra;
mod grpc;
pub mod helper;
mod hosting;
mod install;
mod machine;
mod node;
pub mod objects;
mod pki;
mod port;
mod process;
mod programs;
mod proxy;
mod simulated;
mod user_access;
mod workspace;

use std::net::SocketAddr;
use std::sync::LazyLock;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

pub use self::berth::{Agent, Berth};
pub use api::{Api, ApiError};
pub use cluster::{Cluster, ClusterOptions};
pub use hosting::Hosting;
pub use install::Bundle;
pub use machine::{Cpu, Device, Machine, MachineBuilder, NumaNode, Numbering};
pub use node::{DraRecords, KubeletVerdict, Node, NodePaths, NodeSpec, PreparedPod};
pub use port::Port;
pub use process::Process;
pub use programs::Programs;
pub use proxy::Proxy;
pub use workspace::Workspace;

fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("sandbox").enable_all().build();
        runtime.expect("the operating system should let us start two threads")
    });
    &RUNTIME
}

/// Connects to `target`, and copies in both directions until either side closes.
async fn forward(mut incoming: TcpStream, target: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut outgoing = TcpStream::connect(target).await?;
    incoming.set_nodelay(true)?;
    outgoing.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut incoming, &mut outgoing).await
}

/// A background task that ends when this is dropped.
struct Task(tokio::task::JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime().spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

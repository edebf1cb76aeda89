//! A device plugin that offers fake devices, with no preference among them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use crate::agent::device_plugin::{DevicePlugin, PluginDevice, register, socket_name};
use crate::sandbox::machine::Device;
use crate::sandbox::{Task, grpc, runtime};

pub(super) struct FakePlugin {
    pub devices: Vec<Device>,
    pub unhealthy: watch::Receiver<BTreeSet<String>>,
}

impl FakePlugin {
    /// Serves in the kubelet's `device-plugins` directory, and registers there.
    pub fn start(self, directory: &Path, resource: &str) -> Result<Task> {
        let server = grpc::serve(&directory.join(socket_name(resource)), Arc::new(DevicePlugin(move || self.lists())))?;
        runtime().block_on(register(directory, resource))?;
        Ok(server)
    }

    fn lists(&self) -> BoxStream<'static, Vec<PluginDevice>> {
        let devices = self.devices.clone();
        let lists = WatchStream::new(self.unhealthy.clone()).map(move |unhealthy| {
            let describe = |it: &Device| PluginDevice::new(it.id.clone(), &it.numa, !unhealthy.contains(&it.id));
            devices.iter().map(describe).collect::<Vec<_>>()
        });
        lists.boxed()
    }
}

//! A container runtime in which nothing runs, unless the cluster hosts its image.
//!
//! Init containers exit at once and sidecars run until stopped. App containers follow their pod's annotations.

mod hosted;
mod messages;
mod records;

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use prost::bytes::Bytes;
use serde_json::Value;
use tonic::Status;

pub(super) use self::hosted::Hosted;
use self::messages::*;
use self::records::{IMAGE, Records, now};
use crate::api::json::items;
use crate::sandbox::api::Api;
use crate::sandbox::grpc::{Replies, Service, decode, reply};
use crate::sandbox::helper::NODE_DIR;
use crate::sandbox::objects;

const CGROUPFS_DRIVER: u64 = 1;

pub(super) struct ContainerRuntime {
    api: Api,
    hosted: Option<Hosted>,
    pub records: Mutex<Records>,
}

impl ContainerRuntime {
    pub fn new(api: Api, hosted: Option<Hosted>) -> Self {
        Self { api, hosted, records: Mutex::default() }
    }

    async fn run_sandbox(&self, request: Bytes) -> Result<Replies, Status> {
        let config: SandboxConfig = unwrap(request)?;
        // A runtime is not told which containers are init containers or sidecars, so this asks the API server.
        let name = config.metadata.clone().unwrap_or_default();
        let path = format!("{}/{}", objects::pods(&name.namespace), name.name);
        let text = self.api.send("GET", &path, "application/json", Vec::new()).await.unwrap_or_default();
        let pod: Value = serde_json::from_str(&text).unwrap_or_default();
        let declared = items(&pod["spec"]["initContainers"]).iter();
        let init_containers =
            declared.filter_map(|init| Some((init["name"].as_str()?.to_owned(), init["restartPolicy"] == "Always")));
        let address = self.hosted.as_ref().and_then(|hosted| Some(hosted.hosting.address_for(&pod)?.to_string()));
        Ok(reply(self.records.lock().run_sandbox(config, init_containers.collect(), address)))
    }

    async fn stop_container(&self, request: Bytes) -> Result<Replies, Status> {
        let Stop { id, grace_seconds } = decode(request)?;
        if let Some(hosted) = &self.hosted {
            hosted.stop(&id, Duration::from_secs(grace_seconds), &self.records).await;
        }
        let delay = self.records.lock().stop_delay(&id);
        tokio::time::sleep(delay).await;
        self.records.lock().stop_container(&id);
        Ok(reply(()))
    }

    fn answer(&self, method: &str, request: Bytes) -> Result<Replies, Status> {
        let mut records = self.records.lock();
        if let Some(hosted) = &self.hosted {
            hosted.reap(&mut records);
        }
        match method {
            "PodSandboxStatus" => return Ok(reply(one(records.sandbox_status(id(request)?)?))),
            "ListPodSandbox" => return Ok(reply(Many { items: records.list_sandboxes(&unwrap(request)?) })),
            "CreateContainer" => return Ok(reply(records.create_container(decode(request)?)?)),
            "ContainerStatus" => return Ok(reply(one(records.container_status(id(request)?)?))),
            "ListContainers" => return Ok(reply(Many { items: records.list_containers(&unwrap(request)?) })),
            "StopPodSandbox" => records.stop_sandbox(&id(request)?),
            "RemovePodSandbox" => records.remove_sandbox(&id(request)?),
            "StartContainer" => {
                let id = id(request)?;
                let config = records.start_container(&id)?;
                if let Some(hosted) = &self.hosted {
                    hosted.start(&id, config).map_err(|error| Status::internal(format!("{error:#}")))?;
                }
            }
            "RemoveContainer" => records.remove_container(&id(request)?),
            _ => return fixed_answer(method),
        }
        Ok(reply(()))
    }
}

impl Service for ContainerRuntime {
    fn call<'a>(&'a self, method: &'a str, request: Bytes) -> BoxFuture<'a, Result<Replies, Status>> {
        match method {
            "RunPodSandbox" => self.run_sandbox(request).boxed(),
            "StopContainer" => self.stop_container(request).boxed(),
            _ => std::future::ready(self.answer(method, request)).boxed(),
        }
    }
}

fn fixed_answer(method: &str) -> Result<Replies, Status> {
    Ok(match method {
        "Version" => reply(Version {
            version: "0.1.0".into(),
            name: "berth-sandbox".into(),
            runtime_version: env!("CARGO_PKG_VERSION").into(),
            api_version: "v1".into(),
        }),
        "Status" => {
            let conditions = ["RuntimeReady", "NetworkReady"].map(|kind| Condition { kind: kind.into(), status: true });
            reply(one(Many { items: conditions.into() }))
        }
        "RuntimeConfig" => reply(one(Number { value: CGROUPFS_DRIVER })),
        "ImageStatus" => reply(one(Image { id: IMAGE.into(), size: 1 })),
        "PullImage" => reply(Id { id: IMAGE.into() }),
        "ImageFsInfo" => reply(one(Filesystem {
            timestamp: now(),
            mount_point: Some(Id { id: NODE_DIR.into() }),
            bytes: Some(Number { value: 1 }),
            inodes: Some(Number { value: 1 }),
        })),
        "UpdateContainerResources" | "UpdateRuntimeConfig" | "ReopenContainerLog" => reply(()),
        "ListContainerStats" | "ListPodSandboxStats" | "ListImages" => reply(()),
        _ => return Err(Status::unimplemented(method)),
    })
}

fn id(request: Bytes) -> Result<String, Status> {
    Ok(decode::<Id>(request)?.id)
}

fn unwrap<M: prost::Message + Default + std::fmt::Debug>(request: Bytes) -> Result<M, Status> {
    Ok(decode::<One<M>>(request)?.inner.unwrap_or_default())
}

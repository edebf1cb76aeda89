//! Pod sandboxes and containers, as records that change state with time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use prost::Message;
use tonic::Status;

use super::messages::*;
use crate::sandbox::objects::{EXIT_CODE, RUN_SECONDS, STOP_SECONDS};

pub const IMAGE: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";
const READY: i32 = 0;
const NOT_READY: i32 = 1;
const CREATED: i32 = 0;
const RUNNING: i32 = 1;
const EXITED: i32 = 2;
const ENDED_BY_SIGTERM: i32 = 143;

#[derive(Default)]
pub struct Records {
    made: u64,
    sandboxes: BTreeMap<String, Sandbox>,
    containers: BTreeMap<String, Container>,
}

struct Sandbox {
    config: SandboxConfig,
    address: String,
    /// For each init container, whether it is a sidecar.
    init_containers: BTreeMap<String, bool>,
    created_at: i64,
    state: i32,
}

struct Container {
    config: ContainerConfig,
    sandbox_id: String,
    log_path: String,
    /// How long it runs and what it then exits with, unless it runs until stopped.
    script: Option<(Duration, i32)>,
    stop_delay: Duration,
    created_at: i64,
    started_at: i64,
    /// When it ends or ended, and its exit code.
    end: Option<(i64, i32)>,
}

impl Records {
    pub fn run_sandbox(
        &mut self,
        config: SandboxConfig,
        init_containers: BTreeMap<String, bool>,
        address: Option<String>,
    ) -> Id {
        let id = self.next_id();
        let address = address.unwrap_or_else(|| format!("10.244.{}.{}", self.made / 250 % 250, self.made % 250 + 1));
        self.sandboxes
            .insert(id.clone(), Sandbox { config, address, init_containers, created_at: now(), state: READY });
        Id { id }
    }

    pub fn stop_sandbox(&mut self, id: &str) {
        for container in self.containers.values_mut().filter(|container| container.sandbox_id == id) {
            container.stop();
        }
        if let Some(sandbox) = self.sandboxes.get_mut(id) {
            sandbox.state = NOT_READY;
        }
    }

    pub fn remove_sandbox(&mut self, id: &str) {
        self.containers.retain(|_, container| container.sandbox_id != id);
        self.sandboxes.remove(id);
    }

    pub fn sandbox_status(&self, id: String) -> Result<SandboxStatus, Status> {
        let Sandbox { config, address, created_at, state, .. } = self.sandboxes.get(&id).ok_or_else(|| missing(&id))?;
        // The kubelet replaces a sandbox unless it gets back the namespace options of its security context.
        let security = config.linux.as_ref().and_then(|linux| First::decode(linux.inner.as_slice()).ok());
        Ok(SandboxStatus {
            id,
            metadata: config.metadata.clone(),
            state: *state,
            created_at: *created_at,
            network: Some(Id { id: address.clone() }),
            linux: Some(one(Second { inner: security.unwrap_or_default().inner })),
            labels: config.labels.clone(),
            annotations: config.annotations.clone(),
        })
    }

    pub fn list_sandboxes(&self, filter: &SandboxFilter) -> Vec<SandboxItem> {
        let found = self.sandboxes.iter().filter(|(id, sandbox)| {
            is_or_any(&filter.id, id)
                && in_state(&filter.state, sandbox.state)
                && has_labels(&sandbox.config.labels, &filter.labels)
        });
        let items = found.map(|(id, sandbox)| SandboxItem {
            id: id.clone(),
            metadata: sandbox.config.metadata.clone(),
            state: sandbox.state,
            created_at: sandbox.created_at,
            labels: sandbox.config.labels.clone(),
            annotations: sandbox.config.annotations.clone(),
        });
        items.collect()
    }

    pub fn create_container(&mut self, request: NewContainer) -> Result<Id, Status> {
        let id = self.next_id();
        let config = request.config.unwrap_or_default();
        let sandbox = self.sandboxes.get(&request.sandbox_id).ok_or_else(|| missing(&request.sandbox_id))?;
        let container = Container {
            // Never leave this empty: the kubelet deletes every file whose path starts with it.
            log_path: format!("{}/{}", sandbox.config.log_directory, config.log_path),
            script: sandbox.script(config.metadata.as_ref().map_or("", |metadata| &metadata.name))?,
            stop_delay: sandbox.seconds(STOP_SECONDS)?.unwrap_or_default(),
            config,
            sandbox_id: request.sandbox_id,
            created_at: now(),
            started_at: 0,
            end: None,
        };
        self.containers.insert(id.clone(), container);
        Ok(Id { id })
    }

    pub fn start_container(&mut self, id: &str) -> Result<&ContainerConfig, Status> {
        let container = self.containers.get_mut(id).ok_or_else(|| missing(id))?;
        container.started_at = now();
        let after = |time: Duration| now().saturating_add(time.as_nanos().try_into().unwrap_or(i64::MAX));
        container.end = container.script.map(|(time, code)| (after(time), code));
        Ok(&container.config)
    }

    pub fn is_running(&self, id: &str) -> bool {
        self.containers.get(id).is_some_and(|container| container.state() == RUNNING)
    }

    pub fn exit_container(&mut self, id: &str, code: i32) {
        if let Some(container) = self.containers.get_mut(id) {
            container.end = Some((now(), code));
        }
    }

    pub fn stop_delay(&self, id: &str) -> Duration {
        let running = self.containers.get(id).filter(|container| container.state() == RUNNING);
        running.map_or(Duration::ZERO, |container| container.stop_delay)
    }

    pub fn stop_container(&mut self, id: &str) {
        if let Some(container) = self.containers.get_mut(id) {
            container.stop();
        }
    }

    pub fn remove_container(&mut self, id: &str) {
        self.containers.remove(id);
    }

    pub fn container_status(&self, id: String) -> Result<ContainerStatus, Status> {
        let container = self.containers.get(&id).ok_or_else(|| missing(&id))?;
        let state = container.state();
        let end = container.end.filter(|_| state == EXITED);
        Ok(ContainerStatus {
            id,
            metadata: container.config.metadata.clone(),
            state,
            created_at: container.created_at,
            started_at: container.started_at,
            finished_at: end.map_or(0, |(time, _)| time),
            exit_code: end.map_or(0, |(_, code)| code),
            image: container.config.image.clone(),
            image_ref: IMAGE.into(),
            reason: end.map_or("", |(_, code)| if code == 0 { "Completed" } else { "Error" }).into(),
            labels: container.config.labels.clone(),
            annotations: container.config.annotations.clone(),
            log_path: container.log_path.clone(),
        })
    }

    pub fn list_containers(&self, filter: &ContainerFilter) -> Vec<ContainerItem> {
        let found = self.containers.iter().filter(|(id, container)| {
            is_or_any(&filter.id, id)
                && is_or_any(&filter.sandbox_id, &container.sandbox_id)
                && in_state(&filter.state, container.state())
                && has_labels(&container.config.labels, &filter.labels)
        });
        let items = found.map(|(id, container)| ContainerItem {
            id: id.clone(),
            sandbox_id: container.sandbox_id.clone(),
            metadata: container.config.metadata.clone(),
            image: container.config.image.clone(),
            image_ref: IMAGE.into(),
            state: container.state(),
            created_at: container.created_at,
            labels: container.config.labels.clone(),
            annotations: container.config.annotations.clone(),
        });
        items.collect()
    }

    pub fn started_containers(&self, pod_uid: &str) -> BTreeSet<String> {
        let started = self.of_pod(pod_uid).filter(|(_, container)| container.started_at != 0);
        started.filter_map(|(_, container)| Some(container.config.metadata.as_ref()?.name.clone())).collect()
    }

    /// Makes the pod's running containers exit, and returns how many there were.
    pub fn exit_containers(&mut self, pod_uid: &str, code: i32) -> usize {
        let running = self.of_pod(pod_uid).filter(|(_, container)| container.state() == RUNNING);
        let ids: Vec<String> = running.map(|(id, _)| id.clone()).collect();
        for id in &ids {
            self.exit_container(id, code);
        }
        ids.len()
    }

    fn of_pod<'a>(&'a self, uid: &'a str) -> impl Iterator<Item = (&'a String, &'a Container)> {
        self.containers.iter().filter(move |(_, container)| {
            let name = self.sandboxes.get(&container.sandbox_id).and_then(|sandbox| sandbox.config.metadata.as_ref());
            name.is_some_and(|name| name.uid == uid)
        })
    }

    fn next_id(&mut self) -> String {
        self.made += 1;
        format!("{:032x}", self.made)
    }
}

impl Sandbox {
    fn script(&self, container: &str) -> Result<Option<(Duration, i32)>, Status> {
        if let Some(&sidecar) = self.init_containers.get(container) {
            return Ok((!sidecar).then_some((Duration::ZERO, 0)));
        }
        let code = self.annotation(EXIT_CODE, "a whole number", |text| text.parse().ok())?;
        let time = self.seconds(RUN_SECONDS)?;
        Ok((time.is_some() || code.is_some()).then(|| (time.unwrap_or_default(), code.unwrap_or_default())))
    }

    fn seconds(&self, key: &str) -> Result<Option<Duration>, Status> {
        self.annotation(key, "a number of seconds", |text| Duration::try_from_secs_f64(text.parse().ok()?).ok())
    }

    fn annotation<T>(&self, key: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, Status> {
        let invalid = |text| Status::invalid_argument(format!("the annotation {key} is {text:?}; make it {expected}"));
        self.config.annotations.get(key).map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
    }
}

impl Container {
    fn state(&self) -> i32 {
        match self.end {
            Some((time, _)) if time <= now() => EXITED,
            _ if self.started_at != 0 => RUNNING,
            _ => CREATED,
        }
    }

    fn stop(&mut self) {
        if self.state() != EXITED {
            self.end = Some((now(), ENDED_BY_SIGTERM));
        }
    }
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX)
}

fn missing(id: &str) -> Status {
    Status::not_found(format!("{id} not found"))
}

fn is_or_any(wanted: &str, id: &str) -> bool {
    wanted.is_empty() || wanted == id
}

fn in_state(wanted: &Option<Number>, state: i32) -> bool {
    wanted.as_ref().is_none_or(|wanted| i32::try_from(wanted.value) == Ok(state))
}

fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

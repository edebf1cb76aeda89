//! A DRA driver for fake devices. The kubelet registers it and has it prepare claims, and it records what each pod got.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use prost::bytes::Bytes;
use serde_json::{Value, json};
use tonic::Status;

use super::Node;
use crate::agent::pod_resources::PodResources;
use crate::api::json::{items, text};
use crate::sandbox::dra::{self, DraDevice};
use crate::sandbox::grpc::{self, Replies, Service, decode, reply};
use crate::sandbox::machine::Cpu;
use crate::sandbox::{Api, ApiError};

#[derive(Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    is_registered: bool,
}

/// The request to prepare, and to unprepare.
#[derive(Message)]
struct Claims {
    #[prost(message, repeated, tag = "1")]
    claims: Vec<Claim>,
}

#[derive(Clone, PartialEq, Message)]
struct Claim {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    name: String,
}

/// The reply to both, by each claim's UID.
#[derive(Message)]
struct Outcomes {
    #[prost(btree_map = "string, message", tag = "1")]
    claims: BTreeMap<String, Outcome>,
}

#[derive(Clone, PartialEq, Message)]
struct Outcome {
    /// Only preparing can fail here, so this has the tag of that reply.
    #[prost(string, tag = "2")]
    error: String,
}

/// What a pod had when its claims were prepared, which is after the kubelet has admitted it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PreparedPod {
    pub devices: BTreeSet<String>,
    pub device_numa_nodes: BTreeSet<u32>,
    /// Of its exclusive CPUs, as the kubelet listed them.
    pub cpu_numa_nodes: BTreeSet<u32>,
}

/// What a node's drivers have seen since it was made.
#[derive(Clone, Debug, Default)]
pub struct DraRecords {
    /// By `namespace/name`.
    pub pods: BTreeMap<String, PreparedPod>,
    /// A sentence for each device that was prepared for two claims which both held it.
    pub given_twice: Vec<String>,
    /// By driver and claim UID: the path of each claim that is prepared now, and its devices.
    prepared: BTreeMap<(String, String), (String, BTreeSet<String>)>,
}

struct DraDriver {
    name: String,
    /// As the kubelet sees it.
    endpoint: String,
    is_registered: AtomicBool,
    node: String,
    devices: Vec<DraDevice>,
    cpus: Vec<Cpu>,
    pod_resources: PathBuf,
    records: Arc<Mutex<DraRecords>>,
    api: Api,
}

impl PreparedPod {
    pub fn is_aligned(&self) -> bool {
        self.device_numa_nodes.union(&self.cpu_numa_nodes).count() <= 1
    }
}

impl Node {
    pub fn dra_records(&self) -> DraRecords {
        self.dra_records.lock().clone()
    }

    pub fn dra_devices(&self) -> &[DraDevice] {
        &self.spec.dra
    }

    /// Creates what is missing of each driver's DeviceClass and ResourceSlice.
    pub fn publish_slices(&self) -> Result<()> {
        for driver in self.dra_drivers() {
            let devices = self.spec.dra.iter().filter(|device| device.driver == driver);
            let objects = [(dra::CLASSES, dra::class(driver)), (dra::SLICES, dra::slice(self.name(), driver, devices))];
            for (path, object) in objects {
                match self.cluster.create(path, &object) {
                    Err(error) if error.downcast_ref::<ApiError>().is_none_or(|it| it.status != 409) => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn delete_slices(&self) -> Result<()> {
        self.cluster.delete(&self.slices_path()).map(drop)
    }

    /// A kubelet that starts deletes its node's slices, some time later. Slices from before its start show when.
    pub(super) fn start_dra_drivers(&self) -> Result<()> {
        if self.spec.dra.is_empty() {
            return Ok(());
        }
        let mut drivers = Vec::new();
        for (index, name) in self.dra_drivers().into_iter().enumerate() {
            // The kubelet sends the escaped path as the HTTP/2 authority, where hyper allows escapes only before an @.
            let socket = format!("plugins_registry/{index}@dra.sock");
            let driver = Arc::new(DraDriver {
                name: name.to_owned(),
                endpoint: format!("/var/lib/kubelet/{socket}"),
                is_registered: AtomicBool::new(false),
                node: self.name().to_owned(),
                devices: self.spec.dra.iter().filter(|device| device.driver == name).cloned().collect(),
                cpus: self.machine().cpus.clone(),
                pod_resources: self.pod_resources_socket(),
                records: self.dra_records.clone(),
                api: Api::clone(&self.cluster),
            });
            let server = grpc::serve(&self.paths.kubelet_dir.join(socket), driver.clone())?;
            self.plugins.lock().insert(name.to_owned(), server);
            drivers.push(driver);
        }
        self.cluster.wait_until(&format!("the kubelet of {} to take its DRA drivers", self.name()), || {
            Ok(drivers.iter().all(|driver| driver.is_registered.load(Ordering::Acquire))
                && self.cluster.list(&self.slices_path())?.is_empty())
        })?;
        self.publish_slices()
    }

    fn dra_drivers(&self) -> BTreeSet<&str> {
        self.spec.dra.iter().map(|device| device.driver.as_str()).collect()
    }

    fn slices_path(&self) -> String {
        format!("{}?fieldSelector=spec.nodeName={}", dra::SLICES, self.name())
    }
}

impl Service for DraDriver {
    fn call<'a>(&'a self, method: &'a str, request: Bytes) -> BoxFuture<'a, Result<Replies, Status>> {
        let answer = async move {
            match method {
                "GetInfo" => Ok(reply(PluginInfo {
                    kind: "DRAPlugin".into(),
                    name: self.name.clone(),
                    endpoint: self.endpoint.clone(),
                    supported_versions: vec!["v1.DRAPlugin".into()],
                })),
                "NotifyRegistrationStatus" => {
                    self.is_registered.store(decode::<RegistrationStatus>(request)?.is_registered, Ordering::Release);
                    Ok(reply(()))
                }
                "NodePrepareResources" | "NodeUnprepareResources" => {
                    let mut claims = BTreeMap::new();
                    for claim in decode::<Claims>(request)?.claims {
                        let mut outcome = Outcome::default();
                        if method == "NodeUnprepareResources" {
                            self.records.lock().prepared.remove(&(self.name.clone(), claim.uid.clone()));
                        } else if let Err(error) = self.prepare(&claim).await {
                            outcome.error = format!("{error:#}");
                        }
                        claims.insert(claim.uid, outcome);
                    }
                    Ok(reply(Outcomes { claims }))
                }
                _ => Err(Status::unimplemented(method)),
            }
        };
        answer.boxed()
    }
}

impl DraDriver {
    async fn prepare(&self, Claim { namespace, uid, name }: &Claim) -> Result<()> {
        let path = format!("{}/{name}", dra::claims(namespace));
        let claim = self.read(&path).await?;
        ensure!(claim["metadata"]["uid"] == **uid, "{path} has been replaced");
        let mut prepared = PreparedPod::default();
        for result in self.results(&claim) {
            let device = self.devices.iter().find(|it| result["pool"] == self.node && result["device"] == it.name);
            let device = device.with_context(|| format!("{} has no device {result}", self.node))?;
            prepared.devices.insert(device.name.clone());
            prepared.device_numa_nodes.insert(device.numa);
        }
        self.check_exclusive(uid, &path, &claim).await;
        let listed = PodResources::connect(&self.pod_resources).await?.list().await?;
        let is_consumer = |name: &str| items(&claim["status"]["reservedFor"]).iter().any(|it| it["name"] == name);
        let mut records = self.records.lock();
        for pod in listed.iter().filter(|pod| pod.namespace == *namespace && is_consumer(&pod.name)) {
            let held = |cpu: &&Cpu| pod.containers.iter().any(|it| it.cpus.contains(&i64::from(cpu.id)));
            let record = records.pods.entry(format!("{namespace}/{}", pod.name)).or_default();
            record.cpu_numa_nodes.extend(self.cpus.iter().filter(held).map(|cpu| cpu.numa));
            record.devices.extend(prepared.devices.iter().cloned());
            record.device_numa_nodes.extend(&prepared.device_numa_nodes);
        }
        Ok(())
    }

    /// The claim of a force-deleted pod is cleared before the kubelet unprepares it, so only one that is still
    /// allocated counts.
    async fn check_exclusive(&self, uid: &str, path: &str, claim: &Value) {
        let (key, own) = ((self.name.clone(), uid.to_owned()), self.exclusive_devices(claim));
        let others: Vec<_> = {
            let prepared = &mut self.records.lock().prepared;
            prepared.insert(key.clone(), (path.to_owned(), own.clone()));
            let overlapping = prepared
                .iter()
                .filter(|(other, (_, held))| other.0 == key.0 && other.1 != key.1 && !held.is_disjoint(&own));
            overlapping.map(|((_, uid), (path, _))| (uid.clone(), path.clone())).collect()
        };
        for (other_uid, other_path) in others {
            let Ok(other) = self.read(&other_path).await else { continue };
            // This one may have been cleared since it was read, and its device rightly given to the other.
            let Ok(again) = self.read(path).await else { continue };
            let (held, own) = (self.exclusive_devices(&other), self.exclusive_devices(&again));
            for device in held.intersection(&own).filter(|_| other["metadata"]["uid"] == other_uid) {
                self.records
                    .lock()
                    .given_twice
                    .push(format!("{device} of {} went to {other_path} and {path}", self.node));
            }
        }
    }

    fn exclusive_devices(&self, claim: &Value) -> BTreeSet<String> {
        let exclusive = self.results(claim).filter(|it| it["adminAccess"] != json!(true) && it["shareID"].is_null());
        exclusive.map(|result| text(&result["device"]).to_owned()).collect()
    }

    fn results<'a>(&'a self, claim: &'a Value) -> impl Iterator<Item = &'a Value> {
        items(&claim["status"]["allocation"]["devices"]["results"]).iter().filter(|it| it["driver"] == self.name)
    }

    async fn read(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.api.send("GET", path, "application/json", Vec::new()).await?)?)
    }
}

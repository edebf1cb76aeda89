//! Stands in for kube-proxy and the cluster's DNS, for Services and pods that have the label `app.kubernetes.io/name`.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::ObjectMeta;
use kube::core::ApiResource;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Hosting;
use crate::api::install_names::APP_LABEL;
use crate::api::json::items;
use crate::api::meta::{ObjectId, label};

use crate::k8s::informer::{WatchEvent, WatchScope, watch_as};
use crate::k8s::{ApiClient, stub};
use crate::sandbox::helper::NODE_ADDRESS;
use crate::sandbox::{Api, Task, forward};

/// A Pod or a Service.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct View {
    metadata: ObjectMeta,
    spec: Value,
    status: Value,
}

type Pods = Arc<Mutex<BTreeMap<ObjectId, Arc<View>>>>;

pub(super) async fn route(api: Api, hosts_file: PathBuf, hosting: Weak<Hosting>) {
    let pods = Pods::default();
    let own_address = move |address: &Value| {
        let address = address.as_str()?.parse().ok()?;
        hosting.upgrade()?.contains(address).then_some(address)
    };
    let (known, own_pod_address) = (pods.clone(), own_address.clone());
    let on_pod = move |event: WatchEvent<View>| match event {
        WatchEvent::Applied(pod) if own_pod_address(&pod.status["podIP"]).is_some() => {
            known.lock().insert(ObjectId::of(&pod.metadata), pod);
        }
        WatchEvent::Deleted(id) => drop(known.lock().remove(&id)),
        _ => {}
    };
    let mut served = BTreeMap::<ObjectId, (Ipv4Addr, Vec<Task>)>::new();
    let client = ApiClient::retrying(api.client());
    let on_service = move |event: WatchEvent<View>| {
        match event {
            WatchEvent::Applied(service) => {
                let Some(address) = own_address(&service.spec["clusterIP"]) else { return };
                served.entry(ObjectId::of(&service.metadata)).or_insert_with(|| {
                    let listen =
                        |port: &Value| Task::spawn(proxy(address, port.clone(), service.clone(), pods.clone()));
                    let endpoints = Task::spawn(write_endpoints(client.clone(), service.clone()));
                    (address, items(&service.spec["ports"]).iter().map(listen).chain([endpoints]).collect())
                });
            }
            WatchEvent::Deleted(id) => drop(served.remove(&id)),
            _ => return,
        }
        let lines = served.iter().map(|(id, (address, _))| format!("{address} {}.{}.svc\n", id.name, id.namespace));
        let _ = std::fs::write(&hosts_file, lines.collect::<String>());
    };
    let scope = WatchScope { labels: Some(APP_LABEL.into()), ..WatchScope::default() };
    tokio::join!(
        watch_as(api.client(), ApiResource::erase::<Pod>(&()), scope.clone(), on_pod),
        watch_as(api.client(), ApiResource::erase::<Service>(&()), scope, on_service),
    );
}

/// The API server wants an aggregated API to have endpoints, though it dials the Service. They may not be on
/// loopback, so these are fake.
async fn write_endpoints(client: ApiClient, service: Arc<View>) {
    let id = ObjectId::of(&service.metadata);
    let ports: Value =
        items(&service.spec["ports"]).iter().map(|port| json!({"name": port["name"], "port": port["port"]})).collect();
    let mut slice = stub("discovery.k8s.io/v1", "EndpointSlice", &id.namespace, &id.name);
    slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": id.name});
    slice["addressType"] = "IPv4".into();
    slice["endpoints"] = json!([{"addresses": [NODE_ADDRESS], "conditions": {"ready": true}}]);
    slice["ports"] = ports.clone();
    let mut endpoints = stub("v1", "Endpoints", &id.namespace, &id.name);
    endpoints["subsets"] = json!([{"addresses": [{"ip": NODE_ADDRESS}], "ports": ports}]);
    for object in [slice, endpoints] {
        let _ = client.apply(&object, "sandbox").await;
    }
}

async fn proxy(address: Ipv4Addr, port: Value, service: Arc<View>, pods: Pods) {
    let listener = match TcpListener::bind((address, number(&port["port"]).unwrap_or_default())).await {
        Ok(listener) => listener,
        Err(error) => return eprintln!("cannot route the Service {}: {error}", ObjectId::of(&service.metadata)),
    };
    let mut connections = JoinSet::new();
    let mut turn = 0;
    while let Ok((caller, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let targets: Vec<_> = pods.lock().values().filter_map(|pod| target(&service, &port, pod)).collect();
        turn += 1;
        let Some(&target) = targets.get(turn % targets.len().max(1)) else { continue };
        connections.spawn(forward(caller, target));
    }
}

fn target(service: &View, port: &Value, pod: &View) -> Option<SocketAddr> {
    let selected =
        service.spec["selector"].as_object()?.iter().all(|(key, value)| label(&pod.metadata, key) == value.as_str());
    let ready = items(&pod.status["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True");
    let serves =
        service.spec["publishNotReadyAddresses"] == true || (ready && pod.metadata.deletion_timestamp.is_none());
    let mut declared = items(&pod.spec["containers"]).iter().flat_map(|container| items(&container["ports"]));
    let number = number(&port["targetPort"])
        .or_else(|| number(&declared.find(|named| named["name"] == port["targetPort"])?["containerPort"]))?;
    let address = SocketAddr::new(pod.status["podIP"].as_str()?.parse().ok()?, number);
    (selected && serves && pod.metadata.namespace == service.metadata.namespace).then_some(address)
}

fn number(port: &Value) -> Option<u16> {
    port.as_u64()?.try_into().ok()
}

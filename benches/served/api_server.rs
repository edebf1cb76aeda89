//! Just enough of an API server to give berth a cluster that no small machine could run: lists, watches and a Lease.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;

const PAGE: usize = 500;
const RECENT_EVENTS: usize = 100_000;

#[derive(Clone, Default)]
pub struct ApiServer(Arc<Mutex<Store>>);

#[derive(Default)]
struct Store {
    /// By plural.
    listed: BTreeMap<String, Vec<String>>,
    watchers: BTreeMap<String, Vec<UnboundedSender<Result<String, Infallible>>>>,
    /// The last events with their resourceVersions, for a watch that resumes.
    recent: BTreeMap<String, VecDeque<(u64, String)>>,
    /// What berth has written, by name.
    written: BTreeMap<String, Value>,
    /// By name, as JSON.
    workloads: BTreeMap<String, String>,
    version: u64,
    /// The version of the initial lists.
    listed_at: u64,
}

impl Store {
    fn stamp(&mut self, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        object
    }

    fn keep(&mut self, plural: &str, kind: &str, object: &Value) {
        let name = || object["metadata"]["name"].as_str().unwrap().to_owned();
        match (plural, kind) {
            ("workloads", "DELETED") => drop(self.workloads.remove(&name())),
            ("workloads", _) => drop(self.workloads.insert(name(), object.to_string())),
            _ => {}
        }
    }

    fn workload(&self, name: &str) -> Option<Value> {
        serde_json::from_str(self.workloads.get(name)?).ok()
    }

    fn send(&mut self, plural: &str, kind: &str, object: Value) -> Value {
        let object = self.stamp(object);
        self.keep(plural, kind, &object);
        // The type comes first, as from a real one.
        let line = format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
        self.watchers.entry(plural.into()).or_default().retain(|watcher| watcher.send(Ok(line.clone())).is_ok());
        let recent = self.recent.entry(plural.into()).or_default();
        recent.push_back((self.version, line));
        if recent.len() > RECENT_EVENTS {
            recent.pop_front();
        }
        object
    }

    /// Only Leases and the status of Workloads are stored. `None` stands for 404.
    fn write(&mut self, path: &str, body: Value) -> Option<Value> {
        if let ["status", name, "workloads", ..] = path.rsplit('/').collect::<Vec<_>>()[..] {
            let mut workload = self.workload(name)?;
            json_patch::merge(&mut workload, &body);
            return Some(self.send("workloads", "MODIFIED", workload));
        }
        if body["kind"] != "Lease" {
            return Some(self.stamp(body));
        }
        let lease = self.send("other-leases", "MODIFIED", body);
        self.written.insert(lease["metadata"]["name"].as_str().unwrap().into(), lease.clone());
        Some(lease)
    }
}

impl ApiServer {
    pub async fn serve(self, listener: tokio::net::TcpListener) {
        axum::serve(
            axum::serve::ListenerExt::tap_io(listener, |tcp| drop(tcp.set_nodelay(true))),
            axum::Router::new().fallback(answer).with_state(self),
        )
        .await
        .unwrap();
    }

    /// Adds an object to the initial list.
    pub fn add(&self, plural: &str, object: Value) {
        let mut store = self.0.lock();
        let object = store.stamp(object);
        store.keep(plural, "ADDED", &object);
        store.listed.entry(plural.into()).or_default().push(object.to_string());
        store.listed_at = store.version;
    }

    pub fn send(&self, plural: &str, kind: &str, object: Value) {
        self.0.lock().send(plural, kind, object);
    }

    /// The resourceVersion of what was last sent.
    pub fn version(&self) -> String {
        self.0.lock().version.to_string()
    }

    /// A Workload, or a Lease that berth has written.
    pub fn get(&self, name: &str) -> Value {
        let store = self.0.lock();
        store.workload(name).or_else(|| store.written.get(name).cloned()).unwrap_or_default()
    }
}

async fn answer(
    State(server): State<ApiServer>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    body: String,
) -> Response {
    let (mut store, last) = (server.0.lock(), uri.path().rsplit('/').next().unwrap_or_default());
    // Only the agents' Leases are here.
    let last = if last == "leases" && !query.contains_key("labelSelector") { "other-leases" } else { last };
    if method != Method::GET {
        return found(store.write(uri.path(), serde_json::from_str(&body).unwrap_or(json!({}))).as_ref());
    }
    if query.contains_key("watch") {
        let (sender, receiver) = unbounded_channel();
        let since: u64 = query["resourceVersion"].parse().unwrap();
        for (_, line) in store.recent.get(last).into_iter().flatten().filter(|(version, _)| *version > since) {
            _ = sender.send(Ok(line.clone()));
        }
        store.watchers.entry(last.into()).or_default().push(sender);
        let timeout = tokio::time::sleep(Duration::from_secs(query["timeoutSeconds"].parse().unwrap()));
        return Body::from_stream(UnboundedReceiverStream::new(receiver).take_until(timeout)).into_response();
    }
    if query.contains_key("limit") {
        let from = query.get("continue").map_or(0, |token| token.parse().unwrap());
        let rest = store.listed.get(last).map_or(&[][..], |all| &all[from..]);
        let metadata = json!({"resourceVersion": store.listed_at.to_string(), "continue": (rest.len() > PAGE).then(|| (from + PAGE).to_string())});
        return format!(r#"{{"metadata": {metadata}, "items": [{}]}}"#, rest[..rest.len().min(PAGE)].join(","))
            .into_response();
    }
    found(store.written.get(last))
}

fn found(object: Option<&Value>) -> Response {
    match object {
        Some(object) => object.to_string().into_response(),
        None => (StatusCode::NOT_FOUND, json!({"status": "Failure", "code": 404, "reason": "NotFound"}).to_string())
            .into_response(),
    }
}

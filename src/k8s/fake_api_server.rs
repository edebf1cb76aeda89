//! A scripted API server behind a real [`kube::Client`]. It has no sockets, so it works on a paused clock.
//!
//! Lists and watches are served from what the test has [applied](FakeApiServer::apply), by plural and without regard
//! to namespaces or selectors. A watch ends after its `timeoutSeconds`. Events are recorded. Every other request waits
//! in [`next_request`](FakeApiServer::next_request) for the test to answer.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use hyper::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tower::BoxError;

type Chunk = Result<Frame<Bytes>, Infallible>;
type FakeResponse = Response<StreamBody<UnboundedReceiver<Chunk>>>;

pub struct FakeApiServer {
    state: Arc<Mutex<State>>,
    requests: mpsc::UnboundedReceiver<FakeRequest>,
}

#[derive(Default)]
struct State {
    /// By plural.
    kinds: BTreeMap<String, Kind>,
    resource_version: u64,
    /// Plurals whose lists the test answers itself.
    scripted_lists: BTreeSet<String>,
    /// Responses by method and path.
    fixed: BTreeMap<(String, String), (u16, Value)>,
    events: Vec<Value>,
    scripted_events: bool,
    /// While set, no new request is ever answered.
    frozen: bool,
}

#[derive(Default)]
struct Kind {
    /// By namespace and name.
    objects: BTreeMap<String, Value>,
    /// Watch events with their resourceVersions, for a watch that starts in the past.
    history: Vec<(u64, String)>,
    /// The only strong references, so that removing a watch ends its response.
    watches: Vec<Arc<UnboundedSender<Chunk>>>,
    /// Watches that stay open, and get neither events nor an end.
    stalled: Vec<UnboundedSender<Chunk>>,
    lists_served: usize,
}

/// A request that waits for its response. Dropping it breaks the connection.
#[derive(Debug)]
pub struct FakeRequest {
    pub method: String,
    pub path: String,
    /// Decoded.
    pub query: BTreeMap<String, String>,
    pub content_type: String,
    /// `Null` if there is none.
    pub body: Value,
    response: oneshot::Sender<FakeResponse>,
}

impl FakeApiServer {
    /// Call it inside a runtime. Discovery finds no API groups until the test [serves](Self::serve) `/apis`.
    pub fn new() -> (kube::Client, Self) {
        let (sender, requests) = mpsc::unbounded_channel();
        let server = Self { state: Arc::default(), requests };
        server.serve("GET", "/apis", 200, json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": []}));
        let state = server.state.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (state, sender) = (state.clone(), sender.clone());
            async move {
                let (head, body) = request.into_parts();
                let (response, receiver) = oneshot::channel();
                let content_type = head.headers.get("content-type").map_or("", |value| value.to_str().unwrap());
                let request = FakeRequest {
                    method: head.method.to_string(),
                    path: head.uri.path().to_owned(),
                    query: axum::extract::Query::try_from_uri(&head.uri)?.0,
                    content_type: content_type.to_owned(),
                    body: serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default(),
                    response,
                };
                let unanswered = state.lock().answer(request, &state);
                if let Some(request) = unanswered {
                    sender.send(request).map_err(|_| "the server is gone")?;
                }
                receiver.await.map_err(|_| BoxError::from("connection reset"))
            }
        });
        (kube::Client::new(service, "default"), server)
    }

    /// Panics if none comes in ten minutes.
    pub async fn next_request(&mut self) -> FakeRequest {
        self.request_within(Duration::from_secs(600)).await.expect("no request came")
    }

    /// The next request, which must have this method and a path that ends so.
    pub async fn expect(&mut self, method: &str, path_suffix: &str) -> FakeRequest {
        let request = self.next_request().await;
        assert!(request.method == method && request.path.ends_with(path_suffix), "{method} {path_suffix}: {request:?}");
        request
    }

    pub async fn request_within(&mut self, time: Duration) -> Option<FakeRequest> {
        tokio::time::timeout(time, self.requests.recv()).await.ok().flatten()
    }

    /// Gives every such request this response, from now on.
    pub fn serve(&self, method: &str, path: &str, code: u16, body: Value) {
        self.state.lock().fixed.insert((method.into(), path.into()), (code, body));
    }

    /// Passes the lists of a kind, but not its watches, to [`Self::next_request`].
    pub fn script_lists(&self, plural: &str) {
        self.state.lock().scripted_lists.insert(plural.into());
    }

    /// Creates or replaces an object, and sends it to the watches. Returns it with its new resourceVersion.
    pub fn apply(&self, plural: &str, object: Value) -> Value {
        self.state.lock().change(plural, object, false)
    }

    pub fn delete(&self, plural: &str, object: Value) {
        self.state.lock().change(plural, object, true);
    }

    /// Ends the open watches of a kind, as their timeout does.
    pub fn end_watches(&self, plural: &str) {
        self.state.lock().kinds.entry(plural.into()).or_default().watches.clear();
    }

    /// Ends the open watches of a kind with an error. After 410 Gone, the client has to list again.
    pub fn fail_watches(&self, plural: &str, code: u16) {
        for watch in self.state.lock().kinds.entry(plural.into()).or_default().watches.drain(..) {
            write_line(&watch, &watch_event("ERROR", &status(code, "the watch failed")));
        }
    }

    /// The open watches of a kind stay open, and get nothing more, as behind a proxy that has stopped relaying.
    pub fn stall_watches(&self, plural: &str) {
        self.state.lock().kinds.entry(plural.into()).or_default().stall();
    }

    /// Stalls every open watch, and every request that comes before [`Self::thaw`], for good.
    pub fn freeze(&self) {
        let mut state = self.state.lock();
        state.frozen = true;
        state.kinds.values_mut().for_each(Kind::stall);
    }

    pub fn thaw(&self) {
        self.state.lock().frozen = false;
    }

    pub fn lists_served(&self, plural: &str) -> usize {
        self.state.lock().kinds.get(plural).map_or(0, |kind| kind.lists_served)
    }

    /// Passes the creation of Events to [`Self::next_request`].
    pub fn script_events(&self) {
        self.state.lock().scripted_events = true;
    }

    /// The Events that were created so far.
    pub fn events(&self) -> Vec<Value> {
        self.state.lock().events.clone()
    }
}

impl Kind {
    fn stall(&mut self) {
        self.stalled.extend(self.watches.drain(..).map(Arc::unwrap_or_clone));
    }
}

impl State {
    /// Returns the request if the test has to answer it.
    fn answer(&mut self, request: FakeRequest, shared: &Arc<Mutex<Self>>) -> Option<FakeRequest> {
        if self.frozen {
            request.hang();
            return None;
        }
        if let Some((code, body)) = self.fixed.get(&(request.method.clone(), request.path.clone())) {
            request.respond_with(*code, body.clone());
            return None;
        }
        let segments: Vec<_> =
            request.path.split('/').skip(if request.path.starts_with("/api/") { 3 } else { 4 }).collect();
        let (["namespaces", _, plural] | [plural]) = segments[..] else { return Some(request) };
        let kind = self.kinds.entry(plural.into()).or_default();
        match request.method.as_str() {
            "POST" if plural == "events" && !self.scripted_events => {
                let event = request.body.clone();
                self.events.push(event.clone());
                request.respond(event);
            }
            "GET" if request.query.contains_key("watch") => {
                let since: u64 = request.query["resourceVersion"].parse().unwrap_or(0);
                let lifetime = Duration::from_secs(request.query["timeoutSeconds"].parse().unwrap());
                let plural = plural.to_owned();
                let watch = Arc::new(request.open(200));
                let (state, this) = (Arc::downgrade(shared), Arc::downgrade(&watch));
                tokio::spawn(async move {
                    tokio::time::sleep(lifetime).await;
                    if let Some(state) = state.upgrade() {
                        let mut state = state.lock();
                        let watches = &mut state.kinds.entry(plural).or_default().watches;
                        watches.retain(|watch| Arc::as_ptr(watch) != this.as_ptr());
                    }
                });
                for (_, event) in kind.history.iter().filter(|(version, _)| *version > since) {
                    write_line(&watch, event);
                }
                kind.watches.push(watch);
            }
            "GET" if !self.scripted_lists.contains(plural) => {
                kind.lists_served += 1;
                let items: Vec<_> = kind.objects.values().collect();
                let metadata = json!({"resourceVersion": self.resource_version.to_string()});
                request.respond(json!({"metadata": metadata, "items": items}));
            }
            _ => return Some(request),
        }
        None
    }

    fn change(&mut self, plural: &str, mut object: Value, deleted: bool) -> Value {
        self.resource_version += 1;
        object["metadata"]["resourceVersion"] = self.resource_version.to_string().into();
        let kind = self.kinds.entry(plural.into()).or_default();
        let key = format!("{}/{}", object["metadata"]["namespace"], object["metadata"]["name"]);
        let event_type = if deleted {
            kind.objects.remove(&key);
            "DELETED"
        } else {
            kind.objects.insert(key, object.clone()).map_or("ADDED", |_| "MODIFIED")
        };
        let event = watch_event(event_type, &object);
        for watch in &kind.watches {
            write_line(watch, &event);
        }
        kind.history.push((self.resource_version, event));
        object
    }
}

impl FakeRequest {
    pub fn respond(self, body: Value) {
        self.respond_with(200, body);
    }

    /// Responds with a Status.
    pub fn fail(self, code: u16, message: &str) {
        self.respond_with(code, status(code, message));
    }

    pub fn respond_with(self, code: u16, body: Value) {
        write_line(&self.open(code), &body.to_string());
    }

    /// Never responds, and keeps the connection open.
    pub fn hang(mut self) {
        tokio::spawn(async move { self.response.closed().await });
    }

    /// Sends the head of the response. The body ends when the sender is dropped.
    fn open(self, code: u16) -> UnboundedSender<Chunk> {
        let (sender, body) = unbounded();
        // The client may have given up.
        let _ = self.response.send(Response::builder().status(code).body(StreamBody::new(body)).unwrap());
        sender
    }
}

pub fn status(code: u16, message: &str) -> Value {
    let reason = if code == 404 { "NotFound" } else { "" };
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message})
}

/// The type comes first, as from the API server: a client cannot keep the object as raw JSON otherwise.
fn watch_event(event_type: &str, object: &Value) -> String {
    format!(r#"{{"type":"{event_type}","object":{object}}}"#)
}

fn write_line(body: &UnboundedSender<Chunk>, json: &str) {
    let _ = body.unbounded_send(Ok(Frame::data(format!("{json}\n").into())));
}

//! The two requests of a reflector: a page of a list, and a watch.

use std::io::BufRead;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Buf, Bytes};
use kube::api::{ApiResource, ListParams, WatchParams};
use kube::client::Body;
use kube::core::{DynamicObject, Request, Status};
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::WatchScope;
use super::raw_object::RawObject;
use crate::k8s::{ApiClient, ApiError, parse};

/// A node's pods fit in one page. Before Kubernetes 1.34, each later page makes etcd scan the whole kind.
const PAGE_SIZE: u32 = 500;

pub(super) struct ListWatch {
    client: ApiClient,
    urls: Request,
    scope: WatchScope,
}

#[derive(Deserialize)]
pub(super) struct Page {
    pub metadata: PageMetadata,
    pub items: Option<Vec<RawObject>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMetadata {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub continue_token: Option<String>,
}

/// One line of a watch.
pub(super) enum Change {
    Applied(RawObject),
    Deleted(RawObject),
    /// Only its resourceVersion means anything.
    Bookmark(RawObject),
}

pub(super) struct WatchStream {
    body: Body,
    unread: Bytes,
    line: Vec<u8>,
}

impl ListWatch {
    pub fn new(client: Client, resource: &ApiResource, scope: WatchScope) -> Self {
        let urls = Request::new(DynamicObject::url_path(resource, scope.namespace.as_deref()));
        Self { client: ApiClient::new(client), urls, scope }
    }

    pub async fn page(&self, continue_token: Option<String>, timeout: Duration) -> Result<Page, ApiError> {
        let params = ListParams {
            label_selector: self.scope.labels.clone(),
            field_selector: self.scope.fields.clone(),
            limit: Some(PAGE_SIZE),
            continue_token,
            ..ListParams::default()
        };
        let request = self.urls.list(&params).map_err(kube::Error::BuildRequest)?;
        parse(&self.client.clone().with_timeout(timeout).send(request).await?)
    }

    /// Asks the API server to end the watch after `seconds`. `timeout` is for the start of its response.
    pub async fn watch(&self, version: &str, seconds: u32, timeout: Duration) -> Result<WatchStream, ApiError> {
        let params = WatchParams {
            label_selector: self.scope.labels.clone(),
            field_selector: self.scope.fields.clone(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let request = self.urls.watch(&params, version).map_err(kube::Error::BuildRequest)?;
        let body = tokio::time::timeout(timeout, self.client.open(request)).await;
        Ok(WatchStream { body: body.map_err(|_| ApiError::Timeout(timeout))??, unread: Bytes::new(), line: Vec::new() })
    }
}

impl WatchStream {
    /// `None` once the API server has ended the watch. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Change>, ApiError> {
        loop {
            // Reading from memory cannot fail.
            _ = (&mut self.unread).reader().read_until(b'\n', &mut self.line);
            if self.line.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                if !line.trim_ascii().is_empty() {
                    return Change::parse(&line).map(Some);
                }
                continue;
            }
            match self.body.frame().await {
                Some(frame) => self.unread = frame?.into_data().unwrap_or_default(),
                None if self.line.is_empty() => return Ok(None),
                None => return Err(ApiError::Other("the watch ended in the middle of an event".into())),
            }
        }
    }
}

impl Change {
    fn parse(line: &[u8]) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "UPPERCASE")]
        enum EventType {
            Added,
            Modified,
            Deleted,
            Bookmark,
            Error,
        }
        #[derive(Deserialize)]
        struct Line {
            r#type: EventType,
            object: Box<RawValue>,
        }
        let Line { r#type, object } = serde_json::from_slice(line).map_err(ApiError::Decode)?;
        let change = match r#type {
            EventType::Added | EventType::Modified => Self::Applied,
            EventType::Deleted => Self::Deleted,
            EventType::Bookmark => Self::Bookmark,
            EventType::Error => return Err(parse::<Status>(object.get())?.into()),
        };
        RawObject::new(object).map(change).map_err(ApiError::Decode)
    }

    pub fn resource_version(&self) -> Option<&str> {
        let (Self::Applied(object) | Self::Deleted(object) | Self::Bookmark(object)) = self;
        object.metadata.resource_version.as_deref().filter(|version| !version.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    /// What a watch makes of a response that arrives in chunks of this size.
    async fn read(response: &'static str, chunk_size: usize) -> Vec<String> {
        let server = tower::service_fn(move |_: hyper::Request<Body>| async move {
            let chunks = response.as_bytes().chunks(chunk_size);
            let frames: Vec<_> = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk)))).collect();
            Ok::<_, Infallible>(hyper::Response::new(StreamBody::new(futures::stream::iter(frames))))
        });
        let resource = crate::k8s::guess_resource("v1", "Pod");
        let source = ListWatch::new(Client::new(server, "default"), &resource, WatchScope::default());
        let mut stream = source.watch("1", 10, Duration::from_secs(5)).await.unwrap();
        let mut seen = Vec::new();
        loop {
            match stream.next().await {
                Ok(Some(change)) => seen.push(change.resource_version().unwrap_or("none").to_owned()),
                Ok(None) => return seen,
                Err(ApiError::Decode(_)) => return [seen, vec!["malformed".into()]].concat(),
                Err(error) => return [seen, vec![error.to_string()]].concat(),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn events_are_the_same_however_they_are_split() {
        let cases: [(&str, &[&str]); 5] = [
            (
                "{\"type\":\"ADDED\",\"object\":{\"metadata\":{\"name\":\"é\",\"resourceVersion\":\"2\"}}}\n\n\
                 {\"object\":{\"metadata\":{\"resourceVersion\":\"3\"}},\"type\":\"BOOKMARK\"}\n",
                &["2", "3"],
            ),
            ("{\"type\":\"ERROR\",\"object\":{\"code\":410,\"message\":\"too old\"}}\n", &["too old"]),
            ("{\"type\":\"DELETED\",\"object\":{\"meta", &["the watch ended in the middle of an event"]),
            ("<html>\n", &["malformed"]),
            ("", &[]),
        ];
        for (response, expected) in cases {
            for chunk_size in [1, 7, 1000] {
                assert_eq!(read(response, chunk_size).await, expected, "{response:?} by {chunk_size}");
            }
        }
    }
}

//! A read-only page on loopback.
//!
//! It answers with the user's credentials, and any page in the user's browser can send requests to loopback. So every
//! path starts with a secret, and a request for another host name, or from another site's script, is refused.

mod history;
mod views;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

pub use self::history::Source;
use self::views::Views;
use crate::loader::LiveSnapshot;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!("index.html" "style.css" "icon.svg" "main.js" "dom.js" "parts.js" "queues.js" "jobs.js" "story.js" "nodes.js" "timeline.js" "history.js");
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];
const TICKET_LIFETIME: Duration = Duration::from_secs(60);

pub struct Dashboard {
    listener: TcpListener,
    origin: String,
    state: Arc<DashboardState>,
}

struct DashboardState {
    secret: String,
    ticket: Mutex<Option<(String, Instant)>>,
    views: Views,
}

fn random_word() -> Result<String> {
    let bytes: [u8; 18] =
        generate(&SystemRandom::new()).map_err(|_| anyhow!("the system gives no random numbers"))?.expose();
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

impl Dashboard {
    /// `source` has what is not watched: Events and history. `namespace` narrows the jobs.
    pub async fn bind(port: u16, live: LiveSnapshot, source: Source, namespace: Option<String>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
        let state = DashboardState {
            secret: random_word()?,
            ticket: Mutex::default(),
            views: Views::new(live, source, namespace),
        };
        Ok(Self { origin: format!("http://{}", listener.local_addr()?), listener, state: Arc::new(state) })
    }

    pub fn address(&self) -> String {
        format!("{}/{}/", self.origin, self.state.secret)
    }

    /// For a browser's command line, which other users of the machine can read.
    pub fn one_time_address(&self) -> Result<String> {
        let ticket = random_word()?;
        *self.state.ticket.lock() = Some((ticket.clone(), Instant::now()));
        Ok(format!("{}/{ticket}", self.origin))
    }

    pub async fn serve(self) -> Result<()> {
        Ok(axum::serve(self.listener, Router::new().fallback(handle).with_state(self.state)).await?)
    }
}

async fn handle(State(state): State<Arc<DashboardState>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let header_value = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    // Any port, so that it works through a tunnel.
    let host = header_value("host")
        .map(|host| host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |it| it.0));
    let is_foreign = header_value("sec-fetch-site").is_some_and(|it| it != "same-origin")
        && header_value("sec-fetch-mode") != Some("navigate");
    let path = request.uri.path().trim_start_matches('/');
    let (word, rest) = path.split_once('/').map_or((path, None), |(word, rest)| (word, Some(rest)));
    let is = |secret: &str| bool::from(word.as_bytes().ct_eq(secret.as_bytes()));
    let to_start = || Redirect::to(&format!("/{}/", state.secret)).into_response();
    let redeem_ticket = || {
        let ticket = state.ticket.lock().take_if(|(ticket, _)| is(ticket));
        ticket.is_some_and(|(_, issued)| issued.elapsed() < TICKET_LIFETIME)
    };
    let mut response = match rest {
        _ if !matches!(host, Some("127.0.0.1" | "localhost" | "[::1]")) || is_foreign => {
            (StatusCode::FORBIDDEN, "The dashboard answers only its own page, at 127.0.0.1.\n").into_response()
        }
        _ if request.method != Method::GET => {
            (StatusCode::METHOD_NOT_ALLOWED, "The dashboard is read-only.\n").into_response()
        }
        _ if redeem_ticket() => to_start(),
        _ if !is(&state.secret) => {
            (StatusCode::NOT_FOUND, "Open the address that `berth dashboard` printed.\n").into_response()
        }
        None => to_start(),
        Some(rest) => match rest.strip_prefix("api/") {
            Some(view) => state.views.respond(view, &request.uri).await,
            None => file(if rest.is_empty() { "index.html" } else { rest }),
        },
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn file(name: &str) -> Response {
    let Some((_, text)) = FILES.iter().find(|(own, _)| *own == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *text).into_response()
}

//! How long the scheduler and the API server wait for berth.

use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BOUNDS_IN_MILLISECONDS: [f64; 16] =
    [0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0, 100.0, 1e3, 5e3];

type Timings = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;

/// Times the routes of the extender and the binding webhook, from the arrival of the body to the finished response.
pub fn timed(routes: Router, registry: &mut Registry) -> Router {
    let timings = Timings::new_with_constructor(|| Histogram::new(BOUNDS_IN_MILLISECONDS.map(|bound| bound / 1000.0)));
    registry.register("berth_placement_seconds", "How long the extender and the gate took to answer", timings.clone());
    routes.route_layer(from_fn_with_state(timings, time))
}

async fn time(State(timings): State<Timings>, request: Request, next: Next) -> Response {
    let known = |verb: &&str| request.uri().path().ends_with(verb);
    let verb =
        ["filter", "prioritize", "preempt", "bind", "warn", "allocate"].into_iter().find(known).unwrap_or("gate");
    let start = Instant::now();
    let mut response = next.run(request).await;
    let seconds = start.elapsed().as_secs_f64();
    timings.get_or_create(&[("verb", verb)]).observe(seconds);
    // The same time for the caller, in milliseconds, as a histogram gives only bounds.
    if let Ok(value) = HeaderValue::try_from(format!("berth;dur={:.3}", seconds * 1e3)) {
        response.headers_mut().insert("server-timing", value);
    }
    response
}

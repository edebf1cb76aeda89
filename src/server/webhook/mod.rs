//! Defaulting, validation and conversion, at Kueue's paths.

use axum::Router;

use crate::controller::Startup;
use crate::controller::placement::Placement;

/// The routes are served from the first moment, before `startup.watches.sync_state()` is synced.
pub fn routes(_startup: &mut Startup, _placement: Placement) -> Router {
    Router::new()
}

pub fn routes(_: crate::controller::placement::Placement) -> axum::Router {
    axum::Router::new()
}

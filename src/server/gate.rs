pub fn routes(_: crate::controller::placement::Placement, _: String) -> axum::Router {
    use super::{body::JsonBody, review::Review};
    axum::Router::new().route(
        "/gate/{token}/{stage}",
        axum::routing::post(async |JsonBody(review): JsonBody<Review>| review.request.allow()),
    )
}

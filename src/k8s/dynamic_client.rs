//! The old names of [`ApiClient`], until their last user is gone.

pub use super::stub;
use super::{ApiClient, ApiError};

pub type DynamicClient = ApiClient;

#[expect(non_snake_case, reason = "stands in for the old constructor")]
pub fn DynamicClient(client: kube::Client) -> ApiClient {
    ApiClient::retrying(client)
}

pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    Some(error.downcast_ref::<ApiError>()?.status()?.code)
}

//! The old names of [`ApiClient`], until their last user is gone.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

pub use super::stub;
use super::{ApiClient, ApiError};

const POLL: Duration = Duration::from_millis(250);

pub type DynamicClient = ApiClient;

#[expect(non_snake_case, reason = "stands in for the old constructor")]
pub fn DynamicClient(client: kube::Client) -> ApiClient {
    ApiClient::retrying(client)
}

pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    Some(error.downcast_ref::<ApiError>()?.status()?.code)
}

/// Tries until `check` passes. After `patience`, fails with the last reason why it did not.
pub async fn wait_for(what: &str, timeout: Duration, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        match check().await {
            Ok(()) => return Ok(()),
            Err(why) if start.elapsed() > timeout => {
                return Err(anyhow!("waited {} s for {what}: {why:#}", timeout.as_secs()));
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

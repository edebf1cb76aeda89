//! How much history is kept.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::api::quantity::Quantity;

const MIB: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HistorySettings {
    /// False stores nothing. The decision log goes on.
    pub enabled: bool,
    #[serde(deserialize_with = "days")]
    pub job_retention_days: u32,
    #[serde(deserialize_with = "days")]
    pub usage_retention_days: u32,
    /// In bytes, for all pages together.
    #[serde(deserialize_with = "size")]
    pub max_size: u64,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { enabled: true, job_retention_days: 90, usage_retention_days: 800, max_size: 128 * MIB }
    }
}

fn days<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    Some(u32::deserialize(deserializer)?).filter(|days| *days > 0).ok_or_else(|| D::Error::custom("must be 1 or more"))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let millis = Quantity::deserialize(deserializer)?.millis().map_err(D::Error::custom)?;
    let bytes = u64::try_from(millis / 1000).ok().filter(|bytes| *bytes >= MIB);
    bytes.ok_or_else(|| D::Error::custom("must be 1Mi or more, such as 128Mi"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_size_is_a_quantity_and_nothing_may_be_zero() {
        let read = |settings| serde_json::from_value::<HistorySettings>(settings).map_err(|error| error.to_string());
        assert_eq!(read(json!({"maxSize": "1Gi"})).unwrap().max_size, 1 << 30);
        assert_eq!(read(json!({"maxSize": 2_000_000})).unwrap().max_size, 2_000_000);
        assert!(read(json!({"maxSize": "-1Gi"})).unwrap_err().contains("1Mi or more"));
        assert!(read(json!({"jobRetentionDays": 0})).unwrap_err().contains("1 or more"));
    }
}

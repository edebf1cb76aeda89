//! A map of a few entries, of which there is one for each running job. A `BTreeMap` would take room for eleven.
//!
//! On the wire it is a `BTreeMap`: `LiteMap` by itself writes an empty one as a list, and reads lists too.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub type SmallMap<K, V> = litemap::LiteMap<K, V>;

pub fn serialize<K: Serialize, V: Serialize, S: Serializer>(map: &SmallMap<K, V>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(map.iter())
}

pub fn deserialize<'de, K, V, D>(from: D) -> Result<SmallMap<K, V>, D::Error>
where
    K: Deserialize<'de> + Ord,
    V: Deserialize<'de>,
    D: Deserializer<'de>,
{
    Ok(BTreeMap::<K, V>::deserialize(from)?.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Field(#[serde(with = "super")] SmallMap<String, u8>);

    #[test]
    fn it_is_read_and_written_as_any_map() {
        let again = |json| serde_json::from_str::<Field>(json).map(|it| serde_json::to_string(&it).unwrap());
        assert_eq!(again("{}").unwrap(), "{}");
        assert_eq!(again(r#"{"b": 1, "a": 2, "b": 3}"#).unwrap(), r#"{"a":2,"b":3}"#);
        assert!(again("[]").unwrap_err().to_string().contains("expected a map at"));
    }
}

//! Takes objects out of a Helm release. `helm uninstall` deletes whatever its own record lists, whatever the objects
//! themselves say, and Kueue's chart lists its CRDs.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::api::json::text;

/// Far above any real release, which must fit a Secret once it is compressed.
const MAX_RELEASE: u64 = 256 << 20;
const SEPARATOR: &str = "---\n# Source: ";

/// The release that one of Helm's Secrets records.
pub(super) fn decode(secret: &Value) -> Result<Value> {
    // Helm encodes the release, and the Secret encodes that.
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(text(&secret["data"]["release"]))?)?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(MAX_RELEASE).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Whether `helm uninstall` would delete the object.
pub(super) fn lists(release: &Value, object: &Value) -> bool {
    text(&release["manifest"]).split(SEPARATOR).any(|document| describes(document, object))
}

/// The merge patch for a release's Secret after which it no longer lists these objects.
pub(super) fn without(secret: &Value, objects: &[Value]) -> Result<Value> {
    let mut release = decode(secret)?;
    let manifest = release["manifest"].as_str().context("it has no manifest")?;
    let is_kept = |document: &&str| !objects.iter().any(|object| describes(document, object));
    release["manifest"] = manifest.split(SEPARATOR).filter(is_kept).collect::<Vec<_>>().join(SEPARATOR).into();
    encode(&release)
}

/// The data of the Secret that records a release.
pub(super) fn encode(release: &Value) -> Result<Value> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(release.to_string().as_bytes())?;
    Ok(json!({"data": {"release": BASE64_STANDARD.encode(BASE64_STANDARD.encode(packer.finish()?))}}))
}

/// Goes by lines, as a CRD is beyond the limits of the YAML parser.
fn describes(document: &str, object: &Value) -> bool {
    fn value<'a>(mut lines: impl Iterator<Item = &'a str>, key: &str) -> Option<&'a str> {
        lines.find_map(|line| line.strip_prefix(key)).map(|value| value.trim().trim_matches(['"', '\'']))
    }
    let metadata = document.lines().skip_while(|line| line.trim_end() != "metadata:");
    value(document.lines(), "kind:") == object["kind"].as_str()
        && value(metadata, "  name:") == object["metadata"]["name"].as_str()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::stub;

    #[test]
    fn only_the_top_level_kind_and_name_count() {
        let role = stub("v1", "ClusterRole", "", "admin");
        let cases = [
            ("a.yaml\nkind: ClusterRole\nmetadata:\n  labels:\n    name: other\n  name: 'admin'\n", true),
            (
                "a.yaml\nroleRef:\n  kind: ClusterRole\n  name: admin\nkind: ClusterRoleBinding\nmetadata:\n  name: admin\n",
                false,
            ),
            ("a.yaml\nkind: ClusterRole\nspec:\n  name: admin\nmetadata:\n  name: admin-2\n", false),
            ("", false),
        ];
        for (document, expected) in cases {
            assert_eq!(describes(document, &role), expected, "{document}");
        }
        assert!(without(&json!({"data": {"release": "bm90IGEgcmVsZWFzZQ=="}}), &[role]).is_err());
    }
}

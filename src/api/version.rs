//! Kubernetes versions, as API servers and kubelets report them.

/// The newest Kubernetes on which berth has been tested.
pub const TESTED_MINOR: u32 = 34;
pub const TESTED_KUBERNETES: &str = "v1.34.3";

/// The minor version of a `gitVersion` such as `v1.34.3-eks-113cf36`.
pub fn minor_version(git_version: &str) -> Option<u32> {
    let rest = git_version.trim_start_matches('v').strip_prefix("1.")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minor_version_is_read_past_any_suffix() {
        for (text, minor) in [
            ("v1.34.3", Some(34)),
            (TESTED_KUBERNETES, Some(TESTED_MINOR)),
            ("1.33", Some(33)),
            ("v1.36.2+k3s1", Some(36)),
            ("v1.35+", Some(35)),
            ("v1.34.1-eks-113cf36", Some(34)),
            ("v2.0.0", None),
            ("v1.", None),
            ("", None),
        ] {
            assert_eq!(minor_version(text), minor, "{text}");
        }
    }
}

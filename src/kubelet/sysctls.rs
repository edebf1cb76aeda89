//! Which sysctls a kubelet lets a pod set. Models the allowlist of `pkg/kubelet/sysctl`.

use crate::api::version::Behavior;
use crate::model::Name;

/// Allowed everywhere, given Linux 4.15 or later.
const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
/// The same, from [`Behavior::MoreSafeTcpSysctls`].
const MORE_SAFE: [&str; 2] = ["net.ipv4.tcp_notsent_lowat", "net.ipv4.tcp_slow_start_after_idle"];

/// `patterns` are the kubelet's `allowedUnsafeSysctls`.
pub(super) fn is_allowed(sysctl: &str, patterns: &[Name], minor: u32) -> bool {
    let sysctl = dotted(sysctl);
    let matches =
        |pattern: String| pattern.strip_suffix('*').map_or(pattern == sysctl, |start| sysctl.starts_with(start));
    SAFE.contains(&sysctl.as_str())
        || (MORE_SAFE.contains(&sysctl.as_str()) && Behavior::MoreSafeTcpSysctls.is_in(minor))
        || patterns.iter().map(|pattern| dotted(pattern)).any(matches)
}

/// A name may be written as a path, in which case dots and slashes have changed places.
fn dotted(name: &str) -> String {
    let is_path = name.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
    let swap = |c| match c {
        '.' if is_path => '/',
        '/' if is_path => '.',
        other => other,
    };
    name.chars().map(swap).collect()
}

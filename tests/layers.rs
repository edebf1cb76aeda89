//! The decision code stays pure, and each part uses only the parts below it.

use std::fs;
use std::path::{Path, PathBuf};

const PARTS: [&str; 14] = [
    "agent",
    "api",
    "cli",
    "controller",
    "dashboard",
    "gather",
    "insight",
    "install",
    "kinds",
    "model",
    "placement",
    "queueing",
    "sandbox",
    "server",
];
const IMPURE: [&str; 8] =
    ["tokio", "async ", "std::fs", "std::net", "std::env", "Instant::now", "Timestamp::now", "SystemTime"];

/// Each source file of a part, without its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() {
            return sources(&path);
        }
        let text = fs::read_to_string(&path).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim().starts_with("//"));
        vec![(path, code.collect::<Vec<_>>().join("\n"))]
    };
    paths.filter(|path| path.file_stem().unwrap() != "tests").flat_map(read).collect()
}

fn assert_free_of(part: &str, words: &[String]) {
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part));
    assert!(!files.is_empty());
    for (path, code) in files {
        let found = words.iter().find(|word| code.contains(*word));
        assert_eq!(found, None, "in {}", path.display());
    }
}

#[test]
fn decisions_need_no_clock_and_no_io() {
    for part in ["model", "placement", "queueing", "kinds", "insight"] {
        assert_free_of(part, &IMPURE.map(String::from));
    }
}

#[test]
fn each_part_uses_only_those_below_it() {
    let allowed: [(&str, &[&str]); 12] = [
        ("api", &[]),
        ("install", &["api"]),
        ("model", &["api"]),
        ("placement", &["api", "model"]),
        ("queueing", &["api", "model", "placement"]),
        ("kinds", &["api", "model"]),
        ("controller", &["api", "model", "placement", "queueing", "kinds"]),
        ("server", &["api", "model", "placement", "queueing", "kinds", "controller", "install"]),
        ("agent", &["api"]),
        ("insight", &["api", "model", "placement", "queueing", "kinds", "install"]),
        ("gather", &["api", "model", "placement", "queueing", "kinds", "install", "controller", "insight"]),
        ("dashboard", &["api", "model", "queueing", "insight", "gather"]),
    ];
    for (part, below) in allowed {
        let others = PARTS.iter().filter(|other| **other != part && !below.contains(other));
        assert_free_of(part, &others.map(|other| format!("crate::{other}")).collect::<Vec<_>>());
    }
}

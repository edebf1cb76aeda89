//! Runs each fuzz target on its seeds, which include every input that once made it fail.

#[path = "fuzz/targets.rs"]
mod targets;

use std::fs;
use std::path::Path;

fn run_seeds(name: &str, target: fn(&str)) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/seeds").join(name);
    let seeds: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!seeds.is_empty());
    for seed in seeds {
        println!("{}", seed.display());
        target(&fs::read_to_string(seed).unwrap());
    }
}

#[test]
fn quantity() {
    run_seeds("quantity", targets::quantity);
}

#[test]
fn cpu_set() {
    run_seeds("cpu_set", targets::cpu_set);
}

#[test]
fn yaml() {
    run_seeds("yaml", targets::yaml);
}

#[test]
fn cel() {
    run_seeds("cel", targets::cel);
}

#[test]
fn checkpoints() {
    run_seeds("checkpoints", targets::checkpoints);
}

#[test]
fn conversion() {
    run_seeds("conversion", targets::conversion);
}

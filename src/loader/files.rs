//! Files, directories and standard input.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::analysis::manifest::{Diagnostic, Manifests};
use crate::api::config::decode;

/// A dump of the largest cluster that Kubernetes supports is about half of this.
const MAX_BYTES: u64 = 2 << 30;
const EXTENSIONS: [&str; 4] = ["yaml", "yml", "json", "jsonl"];

/// A directory stands for the YAML and JSON files below it, in order of name, and `-` for standard input.
pub fn read_files(paths: &[PathBuf], namespace: &str) -> Result<Manifests> {
    let (mut manifests, mut seen) = (Manifests::new(namespace), BTreeSet::new());
    for path in paths {
        if path == Path::new("-") {
            read("<stdin>", io::stdin(), 0, &mut manifests).context("cannot read standard input")?;
            continue;
        }
        let mut files = Vec::new();
        let is_new = !path.canonicalize().is_ok_and(|real| seen.contains(&real));
        find(path, &mut seen, &mut files)?;
        ensure!(!(files.is_empty() && is_new), "{} holds no new .yaml, .yml or .json file", path.display());
        for path in files {
            let opened = File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file)));
            let done = opened.and_then(|(size, file)| read(&path.to_string_lossy(), file, size, &mut manifests));
            done.with_context(|| format!("cannot read {}", path.display()))?;
        }
    }
    Ok(manifests)
}

fn find(path: &Path, seen: &mut BTreeSet<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    // A pipe from `<(helm template .)` has no real path.
    if !seen.insert(path.canonicalize().unwrap_or(path.into())) {
        return Ok(());
    }
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let entries: BTreeSet<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    let is_wanted = |path: &&PathBuf| {
        let is_manifest =
            path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it)));
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && (path.is_dir() || (is_manifest && path.is_file()))
    };
    entries.iter().filter(is_wanted).try_for_each(|path| find(path, seen, files))
}

fn read(name: &str, input: impl Read, size: u64, manifests: &mut Manifests) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(if size > MAX_BYTES { 0 } else { size as usize + 1 });
    if size > MAX_BYTES || input.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 2 GiB; split it"));
    }
    let valid = str::from_utf8(&bytes).map_or_else(|error| error.valid_up_to(), |_| 0);
    let line = bytes[..valid].iter().filter(|byte| **byte == b'\n').count() + 1;
    match decode(bytes).filter(|text| !text.contains('\0')) {
        Some(text) => manifests.add(name, text),
        None => {
            let message = "this is not text in UTF-8 or UTF-16; save it as UTF-8";
            manifests.diagnostics.push(Diagnostic::error(name, line, message));
        }
    }
    Ok(())
}

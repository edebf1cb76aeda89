//! Installs programs from conda-forge into the user's cache.

use std::collections::HashSet;
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::programs::{find_program, search_path};
use super::workspace::Workspace;

/// Programs that are installed together.
pub struct Bundle {
    pub title: &'static str,
    /// Its directory in the cache. Rename it whenever `packages` changes.
    pub cache_entry: &'static str,
    pub packages: &'static [&'static str],
    pub programs: &'static [&'static str],
    /// About what the archives and their contents take up together. The installers report no progress of their own.
    pub unpacked_mib: u64,
}

const RATTLER: &str = "py-rattler>=0.30,<0.31";
const RATTLER_SCRIPT: &str = "
import asyncio, os, sys, rattler
async def main(prefix, cache, *specs):
    gateway = rattler.Gateway(cache_dir=cache)
    records = await rattler.solve(['conda-forge'], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, cache_dir=cache, show_progress=False)
asyncio.run(main(*sys.argv[1:]))
os._exit(0)
";

impl Bundle {
    /// The path of one of its programs: from PATH, or else from the cache.
    pub fn find_or_install(&self, program: &str, berth: &Path) -> Result<PathBuf> {
        find_program(program, &search_path()).map_or_else(|| Ok(self.ensure_installed(berth)?.join(program)), Ok)
    }

    /// Returns the directory that holds the programs. It appears in one step, so it is never seen half filled.
    pub(super) fn ensure_installed(&self, berth: &Path) -> Result<PathBuf> {
        let (title, cache) = (self.title, cache_directory()?);
        let installed = cache.join(self.cache_entry);
        if installed.exists() {
            return Ok(installed);
        }
        let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join("install.lock")));
        let lock = lock.with_context(|| format!("cannot write to {}; set XDG_CACHE_HOME", cache.display()))?;
        if lock.try_lock().is_err() {
            eprintln!("Waiting for another berth to finish installing");
            lock.lock()?;
        }
        if !installed.exists() {
            eprintln!("Installing {title} from conda-forge into {} (first run only)", installed.display());
            let workspace = Workspace::create(berth, &cache, None)?;
            self.install(&workspace, &installed).with_context(|| {
                format!("cannot install {title} from conda-forge (or put these on PATH: {})", self.programs.join(", "))
            })?;
        }
        Ok(installed)
    }

    fn install(&self, workspace: &Workspace, destination: &Path) -> Result<()> {
        let (prefix, downloads) = (workspace.directory().join("prefix"), workspace.directory().join("downloads"));
        let style = ProgressStyle::with_template("{spinner} [{bar:40}] {percent}% {elapsed}")?.progress_chars("=> ");
        let bar = ProgressBar::new(self.unpacked_mib << 20).with_style(style);
        for command in installer(workspace, self.packages, &prefix, &downloads)? {
            run_with_progress(workspace, command, &bar)?;
        }
        bar.finish_and_clear();

        // They are Go programs, which need nothing else from their packages.
        let kept = workspace.directory().join("kept");
        fs::create_dir(&kept)?;
        for name in self.programs {
            fs::rename(prefix.join("bin").join(name), kept.join(name))
                .with_context(|| format!("{name} was not installed"))?;
        }
        Ok(fs::rename(kept, destination)?)
    }
}

fn cache_directory() -> Result<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = configured.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("there is no home directory to keep programs in; set XDG_CACHE_HOME")?.join("berth"))
}

/// The commands that fill `prefix`: micromamba if there is one, and else rattler in a Python environment of its own.
fn installer(workspace: &Workspace, packages: &[&str], prefix: &Path, downloads: &Path) -> Result<Vec<Command>> {
    if let Some(micromamba) = find_program("micromamba", &search_path()) {
        let mut create = workspace.command(micromamba);
        create.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]).arg(prefix);
        create.args(packages).env("MAMBA_ROOT_PREFIX", downloads).env("CONDA_PKGS_DIRS", downloads.join("pkgs"));
        return Ok(vec![create]);
    }
    let python = find_program("python3", &search_path()).context("neither micromamba nor python3 is on PATH")?;
    let environment = workspace.directory().join("python");
    let mut create = workspace.command(python);
    create.args(["-m", "venv"]).arg(&environment);
    let mut pip = workspace.command(environment.join("bin/python"));
    pip.args(["-m", "pip", "install", "--no-cache-dir", RATTLER]);
    let mut rattler = workspace.command(environment.join("bin/python"));
    rattler.args(["-c", RATTLER_SCRIPT]).args([prefix, downloads]).args(packages);
    Ok(vec![create, pip, rattler])
}

fn run_with_progress(workspace: &Workspace, command: Command, bar: &ProgressBar) -> Result<()> {
    let process = workspace.process("install");
    process.spawn(command)?;
    loop {
        if let Some(status) = process.take_exit()? {
            ensure!(status.success(), "the installer failed ({status}):\n{}", process.log_tail(15));
            return Ok(());
        }
        let bytes = bytes_under(workspace.directory(), &mut HashSet::new());
        bar.set_position(bytes.min(bar.length().unwrap_or(0) / 100 * 99).max(bar.position()));
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// Counts a file with several names once, and leaves out the package index, whose size varies widely.
fn bytes_under(directory: &Path, seen: &mut HashSet<u64>) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        _ if entry.file_name() == "cache" => 0,
        Ok(metadata) if metadata.is_dir() => bytes_under(&entry.path(), seen),
        Ok(metadata) if seen.insert(metadata.ino()) => metadata.len(),
        _ => 0,
    });
    sizes.sum()
}

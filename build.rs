//! Links a release binary so that less of it is resident.
//!
//! The kernel maps a file in pieces of 64 KiB or more, and rustc orders functions by name, so that any command would map
//! most of the code. This program therefore also stands between the C compiler and the linker, and has each function put
//! after its first caller. That needs GCC and LLD, which are Rust's default on x86-64. Without them the order stays.

use std::collections::{HashMap, HashSet};
use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind};

/// The commands that stay running, as they appear in mangled names. The smaller comes first, since they share much.
const COMMANDS: [&str; 2] = ["5berth3cli5agent3run", "5berth3cli5serve3run"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A section, with the index of its object file. Each function, vtable and constant has one of its own.
type Section = (usize, SectionIndex);

fn main() -> Result<ExitCode> {
    // Cargo passes no arguments.
    match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => print_link_arguments().map(|()| ExitCode::SUCCESS),
        [linker, arguments @ ..] => link(linker, arguments),
    }
}

fn print_link_arguments() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let is_native_linux = env::var("HOST")? == env::var("TARGET")? && env::var("CARGO_CFG_TARGET_OS")? == "linux";
    if env::var("PROFILE")? != "release" || !is_native_linux {
        return Ok(());
    }
    // Cargo corrects paths below `OUT_DIR`, and no others, when the target folder has been moved.
    let wrapper = PathBuf::from(env::var("OUT_DIR")?).join("link");
    fs::copy(env::current_exe()?, &wrapper)?;
    let ordered = ["-wrapper".to_owned(), wrapper.display().to_string()];
    // The loader reads every relocation, and these take a hundredth of the room. They need glibc 2.36.
    let packed = ["-z".to_owned(), "pack-relative-relocs".to_owned()];
    for option in [ordered, packed] {
        if links_and_runs(&option)? {
            option.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
        } else {
            println!("cargo::warning=linking without {}, so berth will have more resident memory", option.join(" "));
        }
    }
    Ok(())
}

/// The empty program is run too, because a linker can write what the C library cannot load.
fn links_and_runs(option: &[String]) -> Result<bool> {
    let program = PathBuf::from(env::var("OUT_DIR")?).join("probe");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(source).arg("-o").arg(&program).args(option.iter().map(|argument| format!("-Clink-arg={argument}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}

fn link(linker: &OsString, arguments: &[OsString]) -> Result<ExitCode> {
    let paths = arguments.iter().map(PathBuf::from);
    let inputs = paths.filter(|path| path.extension().is_some_and(|extension| extension == "o" || extension == "rlib"));
    let inputs: Vec<_> = inputs.filter_map(|path| fs::read(path).ok()).collect();
    let files: Vec<_> = inputs.iter().flat_map(|input| object_files(input)).collect();

    let output = arguments.iter().skip_while(|argument| *argument != "-o").nth(1);
    let order = PathBuf::from(output.map_or("berth".as_ref(), OsString::as_os_str)).with_extension("order");
    fs::write(&order, in_call_order(&files).join("\n"))?;
    let mut command = Command::new(linker);
    command.args(arguments).arg("--no-warn-symbol-ordering").arg("--symbol-ordering-file").arg(&order);
    let status = command.status()?;
    fs::remove_file(order)?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What cannot be read here is linked all the same, after the rest.
fn object_files(input: &[u8]) -> Vec<object::File<'_>> {
    let members = match ArchiveFile::parse(input) {
        Ok(archive) => archive.members().filter_map(|member| member.ok()?.data(input).ok()).collect(),
        Err(_) => vec![input],
    };
    members.into_iter().filter_map(|member| object::File::parse(member).ok()).collect()
}

/// The symbols that [`COMMANDS`] and then `main` can reach, depth first.
fn in_call_order<'a>(files: &[object::File<'a>]) -> Vec<&'a str> {
    let (mut exported, mut names, mut roots) = (HashMap::new(), HashMap::new(), Vec::new());
    for (index, file) in files.iter().enumerate() {
        for symbol in file.symbols().filter(|symbol| matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data)) {
            let (Ok(name), Some(section)) = (symbol.name(), symbol.section_index()) else { continue };
            let section: Section = (index, section);
            names.insert(section, name);
            exported.extend(symbol.is_global().then_some((name, section)));
            let rank = COMMANDS.iter().position(|command| name.contains(command));
            roots.extend(rank.or((name == "main").then_some(COMMANDS.len())).map(|rank| ((rank, name.len()), section)));
        }
    }
    // The longer names are those of a command's closures.
    roots.sort_by_key(|(rank, _)| *rank);
    let mut stack: Vec<_> = roots.into_iter().rev().map(|(_, section)| section).collect();
    let (mut seen, mut order) = (HashSet::new(), Vec::new());
    while let Some(section @ (index, _)) = stack.pop() {
        let file = &files[index];
        let Some(contents) = seen.insert(section).then(|| file.section_by_index(section.1).ok()).flatten() else {
            continue;
        };
        order.extend(names.get(&section).copied());
        let targets = contents.relocations().filter_map(|(_, relocation)| {
            let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
            let symbol = file.symbol_by_index(symbol).ok()?;
            symbol
                .section_index()
                .map(|section| (index, section))
                .or_else(|| exported.get(symbol.name().ok()?).copied())
        });
        stack.extend(Vec::from_iter(targets).into_iter().rev());
    }
    order
}

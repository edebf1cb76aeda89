//! The decision code stays pure, and each part of `src` uses only the parts below it.
//!
//! Both rules are checked on the paths that the parsed source really names: in imports, types, expressions and macros.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// Each part, and the parts that it may name.
const LAYERS: [(&str, &[&str]); 23] = [
    ("api", &[]),
    ("model", &["api"]),
    ("dra", &["api", "model"]),
    ("kubelet", &["api", "model"]),
    ("topology", &["api", "model", "dra", "kubelet"]),
    ("placement", &["api", "model", "dra", "kubelet", "topology"]),
    ("queueing", &["api", "model", "dra", "topology"]),
    ("jobs", &["api", "model"]),
    ("history", &["api", "model"]),
    ("pki", &["api"]),
    ("k8s", &["api", "pki"]),
    ("manifests", &["api", "pki"]),
    ("agent", &["api", "model", "kubelet", "k8s"]),
    ("install", &["api", "model", "kubelet", "pki", "k8s", "manifests"]),
    ("controller", &["api", "model", "history", "dra", "topology", "placement", "queueing", "jobs", "k8s"]),
    ("server", &["api", "model", "dra", "placement", "queueing", "jobs", "pki", "k8s", "manifests", "controller"]),
    ("app", &["api", "k8s", "controller", "server"]),
    ("analysis", &["api", "model", "history", "dra", "kubelet", "placement", "queueing", "jobs", "manifests"]),
    ("loader", &["api", "model", "history", "queueing", "jobs", "k8s", "analysis"]),
    ("dashboard", &["api", "model", "history", "queueing", "analysis", "loader"]),
    ("sandbox", &["api", "model", "kubelet", "pki", "k8s", "manifests", "agent"]),
    ("cli", &[ANY]),
    ("lib", &["cli"]),
];
const ANY: &str = "*";

const PURE: [&str; 9] = ["model", "dra", "kubelet", "topology", "placement", "queueing", "jobs", "history", "analysis"];
/// A pure part names no path that holds one of these.
const IMPURE: [&str; 19] = [
    "async",
    "tokio",
    "futures",
    "hyper",
    "axum",
    "tracing",
    "kube::Client",
    "kube::Api",
    "kube::api::Api",
    "kube::runtime",
    "std::env",
    "std::fs",
    "std::net",
    "std::process",
    "std::thread",
    "std::time::Instant",
    "std::time::SystemTime",
    "Timestamp::now",
    "Zoned::now",
];

/// Collects the paths of one file, outside `#[cfg(test)]`.
#[derive(Default)]
struct PathCollector {
    module: Vec<String>,
    paths: BTreeSet<Vec<String>>,
    /// From an imported name to what it stands for.
    imports: BTreeMap<String, Vec<String>>,
}

impl PathCollector {
    /// Makes a path that starts with `self` or `super` start with `crate`.
    fn add(&mut self, path: &[String]) -> Vec<String> {
        let relative = path.iter().take_while(|segment| *segment == "self" || *segment == "super").count();
        let up = path[..relative].iter().filter(|segment| *segment == "super").count();
        let base = if relative == 0 { &[] } else { &self.module[..self.module.len() - up] };
        let absolute = [base, &path[relative..]].concat();
        self.paths.insert(absolute.clone());
        absolute
    }

    fn add_import(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let joined = |ident: &syn::Ident| match ident.to_string() {
            name if name == "self" && !prefix.is_empty() => prefix.to_vec(),
            name => [prefix, &[name]].concat(),
        };
        let (path, alias) = match tree {
            syn::UseTree::Path(path) => return self.add_import(&joined(&path.ident), &path.tree),
            syn::UseTree::Group(group) => return group.items.iter().for_each(|item| self.add_import(prefix, item)),
            syn::UseTree::Glob(_) => (prefix.to_vec(), None),
            syn::UseTree::Name(name) => (joined(&name.ident), joined(&name.ident).pop()),
            syn::UseTree::Rename(rename) => (joined(&rename.ident), Some(rename.rename.to_string())),
        };
        let path = self.add(&path);
        self.imports.extend(alias.map(|alias| (alias, path)));
    }

    /// A macro's arguments are not parsed, so this takes each run of identifiers joined by `::`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 {
                path.clear();
            }
            colons = 0;
            match token {
                TokenTree::Ident(ident) => path.push(ident.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
            if path.len() > 1 {
                self.add(&path);
            }
        }
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|condition| condition.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}

impl Visit<'_> for PathCollector {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !is_for_tests(&item.attrs) {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_import(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single identifier is a local name, or one whose import is already counted.
        if path.segments.len() > 1 {
            self.add(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        if signature.asyncness.is_some() {
            self.add(&["async".into()]);
        }
        visit::visit_signature(self, signature);
    }

    fn visit_expr_async(&mut self, block: &syn::ExprAsync) {
        self.add(&["async".into()]);
        visit::visit_expr_async(self, block);
    }
}

/// Every path that the source names, with imported names replaced by what they stand for.
fn paths_in(module: &[String], source: &syn::File) -> BTreeSet<String> {
    let mut collector = PathCollector { module: module.to_vec(), ..PathCollector::default() };
    collector.visit_file(source);
    let resolve = |path: &Vec<String>| match collector.imports.get(&path[0]) {
        Some(import) => [import, &path[1..]].concat().join("::"),
        None => path.join("::"),
    };
    collector.paths.iter().map(resolve).collect()
}

struct SourceFile {
    path: PathBuf,
    part: String,
    paths: BTreeSet<String>,
}

/// Follows `mod` declarations as the compiler does, so test modules are left out wherever they are.
fn read_module(path: &Path, module: &[String], files: &mut Vec<SourceFile>) {
    let source = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
    let part = module.get(1).map_or("lib", String::as_str).to_owned();
    files.push(SourceFile { path: path.to_owned(), part, paths: paths_in(module, &source) });
    for item in &source.items {
        let syn::Item::Mod(child) = item else { continue };
        if child.content.is_none() && !is_for_tests(&child.attrs) {
            let module = [module, &[child.ident.to_string()]].concat();
            let stem = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module[1..].join("/"));
            let file = [stem.with_extension("rs"), stem.join("mod.rs")].into_iter().find(|file| file.exists());
            read_module(&file.unwrap(), &module, files);
        }
    }
}

fn source_files() -> Vec<SourceFile> {
    let mut files = Vec::new();
    read_module(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"), &["crate".into()], &mut files);
    let found: BTreeSet<_> = files.iter().map(|file| file.part.as_str()).collect();
    assert_eq!(found, LAYERS.iter().map(|(part, _)| *part).collect(), "LAYERS must list every part");
    files
}

fn is_impure(path: &str) -> bool {
    IMPURE.iter().any(|impure| format!("::{path}::").contains(&format!("::{impure}::")))
}

#[test]
fn decisions_need_no_clock_and_no_io() {
    let mut violations = Vec::new();
    for file in source_files().iter().filter(|file| PURE.contains(&file.part.as_str())) {
        let impure = file.paths.iter().filter(|path| is_impure(path));
        violations.extend(impure.map(|path| format!("{} uses {path}", file.path.display())));
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn each_part_uses_only_those_below_it() {
    let layers = BTreeMap::from(LAYERS);
    let mut violations = Vec::new();
    for file in source_files() {
        let below = layers[file.part.as_str()];
        for path in &file.paths {
            let Some(used) = path.strip_prefix("crate::").and_then(|rest| rest.split("::").next()) else { continue };
            if used != file.part && !below.contains(&used) && below != [ANY] {
                violations.push(format!("{} uses {path}", file.path.display()));
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn a_path_is_found_however_it_is_spelt_and_text_is_not() {
    let module = ["crate", "model", "pod"].map(String::from);
    let paths = |source: &str| paths_in(&module, &syn::parse_file(source).unwrap());
    for source in [
        "use crate::{api, controller::Manager};",
        "use super::super::controller::{self as other, Manager};",
        "mod inner { fn f(_: super::super::super::controller::Manager) {} }",
        "use crate as root; type T = Vec<root::controller::Manager>;",
        "fn f() { assert!(matches!(x, crate::controller::Manager { .. })); }",
    ] {
        assert!(paths(source).contains("crate::controller::Manager"), "{source}");
    }
    for (source, impure) in [
        ("use std::{fmt, thread};", true),
        ("use std::time; fn f() { time::Instant::now(); }", true),
        ("use jiff::Timestamp as T; fn f() { format!(\"{}\", T::now()); }", true),
        ("struct S(kube::Client);", true),
        ("async fn f() {}", true),
        ("/// Not tokio.\nconst NAME: &str = \"std::fs\";", false),
        ("#[cfg(test)] mod tests { use std::fs; }", false),
    ] {
        assert_eq!(paths(source).iter().any(|path| is_impure(path)), impure, "{source}");
    }
}

//! Distributions whose kubelet is part of a larger program, so that its flags are on no command line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::flags::Flags;

const MICROK8S_DATA: &str = "/var/snap/microk8s";
pub(super) const MICROK8S_ARGUMENTS: &str = "/var/snap/microk8s/current/args/kubelet";
const RANCHER_PROGRAMS: [&str; 2] = ["k3s", "rke2"];

/// What k3s or RKE2 was started with. Each notes that on its Node, its own config files included.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::agent) struct NodeArguments {
    program: &'static str,
    words: Vec<String>,
}

impl NodeArguments {
    pub fn of(annotations: &BTreeMap<String, String>) -> Option<Self> {
        RANCHER_PROGRAMS.into_iter().find_map(|program| {
            let words = serde_json::from_str(annotations.get(&format!("{program}.io/node-args"))?).ok()?;
            Some(Self { program, words })
        })
    }

    /// The program copies the user's config file and drop-ins into a folder of its own, and passes only that on.
    pub(super) fn kubelet_flags(&self) -> Flags {
        let is_named = |index: &usize, names: &[&str]| names.contains(&self.words[*index].as_str());
        let word = |index: usize| self.words.get(index).map(String::as_str);
        let flag = |index: usize| {
            let argument = word(index + 1)?;
            // The annotation splits each word that looks like a flag, a kubelet's too, at its first `=`.
            let apart = || Some((argument.strip_prefix("--")?, word(index + 2).filter(|it| !it.starts_with('-'))?));
            let (name, value) = argument.split_once('=').or_else(apart)?;
            // `+=` and `-=` add to the program's own value, and it has none for a flag that matters here.
            let name = name.trim_start_matches('-').trim_end_matches(['+', '-']);
            (name != "config").then(|| format!("--{name}={value}"))
        };
        let indexes = 0..self.words.len();
        let mut words: Vec<_> =
            indexes.clone().filter(|it| is_named(it, &["--kubelet-arg"])).filter_map(flag).collect();
        let data = indexes.rev().find(|it| is_named(it, &["--data-dir", "-d"])).and_then(|it| word(it + 1));
        let data = data.map_or_else(|| format!("/var/lib/rancher/{}", self.program), str::to_owned);
        words.push(format!("--config-dir={data}/agent/etc/kubelet.conf.d"));
        Flags::parse(&words)
    }
}

/// From the file that MicroK8s' `kubelite` reads the kubelet's flags from.
pub(super) fn microk8s_flags(text: &str) -> Flags {
    let mut text = text.replace(['"', '\''], "");
    for (variable, folder) in [("SNAP_DATA", "current"), ("SNAP_COMMON", "common")] {
        for spelling in [format!("${{{variable}}}"), format!("${variable}")] {
            text = text.replace(&spelling, &format!("{MICROK8S_DATA}/{folder}"));
        }
    }
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    Flags::parse(&lines.flat_map(str::split_whitespace).map(str::to_owned).collect::<Vec<_>>())
}

/// A path in the folder of the snap's running revision, by the name that a mount can have.
pub(super) fn in_current_revision(path: &Path) -> Option<PathBuf> {
    let mut inside = path.strip_prefix(MICROK8S_DATA).ok()?.iter();
    (inside.next()? != "common").then(|| Path::new(MICROK8S_DATA).join("current").join(inside))
}

//! The kubelet's command line, whose flags win over its config files.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

const TEXT_FLAGS: [(&str, &str); 4] = [
    ("topology-manager-policy", "topologyManagerPolicy"),
    ("topology-manager-scope", "topologyManagerScope"),
    ("cpu-manager-policy", "cpuManagerPolicy"),
    ("memory-manager-policy", "memoryManagerPolicy"),
];
const OPTION_FLAGS: [(&str, &str); 2] = [
    ("topology-manager-policy-options", "topologyManagerPolicyOptions"),
    ("cpu-manager-policy-options", "cpuManagerPolicyOptions"),
];
const SYSCTLS_FLAG: &str = "allowed-unsafe-sysctls";

/// Each flag's values, in order.
#[derive(Debug, Default)]
pub(super) struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    /// The kubelet takes no plain arguments, so a word without dashes is the value of the flag before it.
    pub fn parse(words: &[String]) -> Self {
        let (mut flags, mut words) = (Self::default(), words.iter().peekable());
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else { continue };
            let (name, value) = flag
                .split_once('=')
                .unwrap_or_else(|| (flag, words.next_if(|next| !next.starts_with('-')).map_or("", String::as_str)));
            flags.0.entry(name.replace('_', "-")).or_default().push(value.to_owned());
        }
        flags
    }

    /// From kubeadm's file of the form `NAME="--flag=value ..."`.
    pub fn parse_environment_file(text: &str) -> Self {
        let values =
            text.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| line.split_once('='));
        let words = values.flat_map(|(_, value)| value.split_whitespace()).map(|word| word.replace(['"', '\''], ""));
        Self::parse(&words.collect::<Vec<_>>())
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A flag replaces the file's options, but adds to the file's feature gates.
    pub fn apply(&self, config: &mut Map<String, Value>) {
        for (flag, field) in TEXT_FLAGS {
            config.extend(self.last(flag).map(|value| (field.to_owned(), value.into())));
        }
        for (flag, field) in OPTION_FLAGS.into_iter().filter(|(flag, _)| self.0.contains_key(*flag)) {
            config.insert(field.to_owned(), self.pairs(flag).collect());
        }
        if self.0.contains_key(SYSCTLS_FLAG) {
            config.insert("allowedUnsafeSysctls".to_owned(), self.items(SYSCTLS_FLAG).collect());
        }
        let is_true = |value| matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE");
        if let Some(gates) = config.entry("featureGates").or_insert(Map::new().into()).as_object_mut() {
            gates.extend(self.pairs("feature-gates").map(|(gate, value)| (gate.to_owned(), is_true(value).into())));
        }
    }

    fn items(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).into_iter().flatten().flat_map(|list| list.split(',')).filter(|item| !item.is_empty())
    }

    fn pairs(&self, name: &str) -> impl Iterator<Item = (&str, &str)> {
        self.items(name).filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.trim(), value.trim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_wins_however_flags_are_spelt_and_whatever_surrounds_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise = ["-v", "2", "--", "--=", "--é=é", "--fail-swap-on", "--feature-gates=,=,A", "="];
        for _ in 0..2000 {
            let (mut line, mut expected) = (String::new(), None);
            for value in (0..rng.usize(..4)).map(|number| format!("policy{number}")) {
                let name = rng.choice(["--cpu-manager-policy", "--cpu_manager_policy"]).unwrap();
                let [before, after] = [(); 2].map(|()| rng.choice(noise).unwrap());
                line += &format!(" {before} {name}{}{value} {after}", rng.choice(["=", " "]).unwrap());
                expected = Some(Value::from(value));
            }
            let mut config = Map::new();
            Flags::parse_environment_file(&format!("# A=--cpu-manager-policy=no\r\nARGS=\"{line}\"\r\n"))
                .apply(&mut config);
            assert_eq!(config.remove("cpuManagerPolicy"), expected, "{line}");
        }
    }
}

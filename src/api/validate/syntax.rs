//! Kubernetes' rules for names and labels. Each error quotes the text and states the rule.

/// Keeps a huge value from filling a message.
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(320)]
}

fn require(valid: bool, text: &str, rule: &str) -> Result<(), String> {
    if valid { Ok(()) } else { Err(format!("{:?} is not valid; use {rule}", shortened(text))) }
}

/// Not empty, made of `edge` and `inner` characters, and with `edge` ones at both ends.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub fn dns_label(text: &str) -> Result<(), String> {
    let rule = "at most 63 lower-case letters, digits and '-', with a letter or digit at both ends";
    require(text.len() <= 63 && is_dns_word(text), text, rule)
}

pub fn subdomain(text: &str) -> Result<(), String> {
    let rule = "at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at both ends";
    require(is_subdomain(text), text, rule)
}

pub fn label_value(text: &str) -> Result<(), String> {
    let rule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends";
    require(text.is_empty() || is_label_word(text), text, rule)
}

/// A label key or a resource name.
pub fn qualified_name(text: &str) -> Result<(), String> {
    let valid = match text.split_once('/') {
        Some((domain, name)) => is_subdomain(domain) && is_label_word(name),
        None => is_label_word(text),
    };
    let rule = "a name like example.com/my-key, with at most 63 letters, digits, '-', '_' and '.' after the domain";
    require(valid, text, rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_accepts_what_kubernetes_does() {
        let long = "a".repeat(64);
        // Valid as: DNS label, subdomain, label value, qualified name.
        for (text, expected) in [
            ("a-1", [true, true, true, true]),
            ("a.b", [false, true, true, true]),
            ("A_b", [false, false, true, true]),
            ("a..b", [false, false, true, true]),
            ("example.com/Gpu", [false, false, false, true]),
            ("", [false, false, true, false]),
            (&long, [false, true, false, false]),
            ("-a", [false; 4]),
            ("a/b/c", [false; 4]),
            ("/a", [false; 4]),
            ("é", [false; 4]),
        ] {
            let rules = [dns_label, subdomain, label_value, qualified_name];
            assert_eq!(rules.map(|rule| rule(text).is_ok()), expected, "{text}");
        }
    }
}

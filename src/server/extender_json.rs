//! Writes the extender's answers. They name thousands of nodes and repeat a few messages, and a serializer would spend most
//! of a call on escaping those again and again.

use serde_json::Value;

use crate::api::pod::REFUSAL_PREFIX;
use crate::placement::{CandidateNode, RefusalKind};

/// Quotes, a comma and a colon.
const PUNCTUATION: usize = 4;
const HOST_PRIORITY: &str = r#"{"Host":"","Score":10},"#;

/// Appends the fields of an ExtenderFilterResult that follow `Nodes`, and its closing brace.
pub(super) fn push_filter_result(
    json: &mut String,
    candidates: &[CandidateNode],
    refusals: &[Option<RefusalKind>],
    names_passed: bool,
) {
    let (mut length, mut messages) = (64, Messages::default());
    for (candidate, refusal) in candidates.iter().zip(refusals) {
        let message = refusal.as_ref().map_or(0, |it| PUNCTUATION + REFUSAL_PREFIX.len() + it.summary.len());
        length += PUNCTUATION + candidate.name.len() + message;
    }
    json.reserve_exact(length);
    if names_passed {
        json.push_str(r#""NodeNames":["#);
        for (candidate, _) in candidates.iter().zip(refusals).filter(|(_, refusal)| refusal.is_none()) {
            push_string(json, &candidate.name);
            json.push(',');
        }
        close(json, ']');
    } else {
        json.push_str(r#""NodeNames":null"#);
    }
    // Unresolvable, since the scheduler's preemption is blind to what berth filters on.
    json.push_str(r#","FailedAndUnresolvableNodes":{"#);
    for (candidate, refusal) in candidates.iter().zip(refusals) {
        if let Some(refusal) = refusal {
            push_string(json, &candidate.name);
            json.push_str(messages.after_key(refusal.summary));
        }
    }
    close(json, '}');
    json.push('}');
}

/// A HostPriorityList. A node that is left out counts as 0, and costs the scheduler nothing to read.
pub(super) fn priorities(candidates: &[CandidateNode], scores: &[u8]) -> String {
    let scored = || candidates.iter().zip(scores).filter(|(_, score)| **score > 0);
    let highest = scores.iter().copied().max().unwrap_or_default();
    let endings: Vec<_> = (0..=highest).map(|score| format!(r#","Score":{score}}},"#)).collect();
    let mut json = String::with_capacity(scored().fold(2, |sum, (it, _)| sum + HOST_PRIORITY.len() + it.name.len()));
    json.push('[');
    for (candidate, score) in scored() {
        json.push_str(r#"{"Host":"#);
        push_string(&mut json, &candidate.name);
        json.push_str(&endings[usize::from(*score)]);
    }
    close(&mut json, ']');
    json
}

/// Each refusal's summary, and its text in a map from the colon to the comma.
#[derive(Default)]
struct Messages(Vec<(&'static str, String)>);

impl Messages {
    /// No numbers: a message that changes between attempts makes the scheduler retry without pause.
    fn after_key(&mut self, summary: &'static str) -> &str {
        let position = self.0.iter().position(|(known, _)| std::ptr::eq(*known, summary)).unwrap_or_else(|| {
            self.0.push((summary, format!(":{},", Value::from(format!("{REFUSAL_PREFIX}{summary}")))));
            self.0.len() - 1
        });
        &self.0[position].1
    }
}

fn push_string(json: &mut String, text: &str) {
    if text.bytes().all(|byte| byte > b'"' && byte != b'\\') {
        json.push('"');
        json.push_str(text);
        json.push('"');
    } else {
        json.push_str(&Value::from(text).to_string());
    }
}

/// In place of the comma after the last item.
fn close(json: &mut String, bracket: char) {
    if json.ends_with(',') {
        json.pop();
    }
    json.push(bracket);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Reason;
    use crate::model::reason::PlacementReason;

    #[test]
    fn the_answers_are_those_of_a_serializer_whatever_the_names_hold() {
        let mut rng = fastrand::Rng::with_seed(5);
        let kinds = [PlacementReason::NotPinned, PlacementReason::StaleReport].map(Reason::from).map(RefusalKind::from);
        for round in 0..300 {
            let mut name =
                || (0..rng.usize(..5)).filter_map(|_| rng.choice(['a', '-', '"', '\\', '\n', ',', 'é'])).collect();
            let names: Vec<String> = (0..round % 6).map(|_| name()).collect();
            let candidates: Vec<_> =
                names.iter().map(|name| CandidateNode { name: name.into(), object: None }).collect();
            let refusals: Vec<_> = names.iter().map(|_| kinds.get(rng.usize(..4)).copied()).collect();
            let results = || names.iter().zip(&refusals);
            let passed: Vec<_> = results().filter(|(_, refusal)| refusal.is_none()).map(|(name, _)| name).collect();
            let message = |kind: RefusalKind| Value::from(format!("{REFUSAL_PREFIX}{}", kind.summary));
            let failed: serde_json::Map<_, _> =
                results().filter_map(|(name, refusal)| Some((name.clone(), message((*refusal)?)))).collect();
            let (mut text, names_passed) = (String::from("{"), rng.bool());
            push_filter_result(&mut text, &candidates, &refusals, names_passed);
            let expected = json!({"NodeNames": names_passed.then_some(passed), "FailedAndUnresolvableNodes": failed});
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected, "{text}");

            let scores: Vec<_> = names.iter().map(|_| rng.u8(..=10)).collect();
            let scored = names.iter().zip(&scores).filter(|(_, score)| **score > 0);
            let expected: Value = scored.map(|(name, score)| json!({"Host": name, "Score": score})).collect();
            assert_eq!(serde_json::from_str::<Value>(&priorities(&candidates, &scores)).unwrap(), expected);
        }
    }
}

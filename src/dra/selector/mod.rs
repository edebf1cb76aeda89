//! CEL device selectors. Each text is parsed once, and evaluated once for each device.

mod evaluate;
mod functions;
mod value;

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use cel::IdedExpr;
use foldhash::HashMap;
use parking_lot::Mutex;

use self::functions::Patterns;
use super::Device;
use crate::api::device_selector;
use crate::api::dra::DeviceSelectorView;
use crate::model::Name;
use crate::model::reason::{DeviceCause, DeviceShortage};

const REMEMBERED_TEXTS: usize = 1024;
/// For one pod. With its classes' selectors, they all have to fit among the remembered results.
const MAX_SELECTORS: usize = 16;
const REMEMBERED_RESULTS: usize = 48;
/// How much of an expression a message quotes, in characters.
const QUOTED: usize = 100;

/// Every pod's claim repeats the text of its template.
static PARSED: LazyLock<Mutex<HashMap<Arc<str>, Selector>>> = LazyLock::new(Mutex::default);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug)]
pub struct Selector(Arc<ParsedSelector>);

#[derive(Debug)]
struct ParsedSelector {
    id: u64,
    text: Arc<str>,
    tree: Result<IdedExpr, Name>,
    patterns: Patterns,
}

/// What the latest selectors have said about one device, by their ids. The one that was last used comes last.
#[derive(Debug, Default)]
pub(super) struct SelectorResults(Mutex<Vec<(u64, Result<bool, Name>)>>);

#[derive(Debug)]
pub(super) struct SelectorError {
    expression: Name,
    error: Name,
}

impl Selector {
    pub fn of(view: &DeviceSelectorView) -> Self {
        match &view.cel {
            Some(cel) => Self::parse(&cel.expression),
            None => Self::new("".into(), Err("is not of the type cel".into())),
        }
    }

    pub fn parse(text: &str) -> Self {
        if let Some(known) = PARSED.lock().get(text) {
            return known.clone();
        }
        let selector = Self::new(text.into(), device_selector::parse(text).map_err(Name::new));
        let mut parsed = PARSED.lock();
        if parsed.len() >= REMEMBERED_TEXTS {
            parsed.clear();
        }
        parsed.insert(selector.0.text.clone(), selector.clone());
        selector
    }

    fn new(text: Arc<str>, tree: Result<IdedExpr, Name>) -> Self {
        Self(Arc::new(ParsedSelector { id: NEXT_ID.fetch_add(1, Relaxed), text, tree, patterns: Patterns::default() }))
    }

    /// Whether berth can evaluate it. It may still fail on a device.
    pub fn check(&self) -> Result<(), DeviceCause> {
        self.0.tree.as_ref().map(|_| ()).map_err(|error| self.error(error.clone()).into())
    }

    fn error(&self, error: Name) -> SelectorError {
        let line = self.0.text.split_whitespace().collect::<Vec<_>>().join(" ");
        let cut = if line.chars().count() > QUOTED { "..." } else { "" };
        SelectorError { expression: format!("{line:.QUOTED$}{cut}").into(), error }
    }

    pub(super) fn matches(&self, device: &Device) -> Result<bool, SelectorError> {
        let tree = self.0.tree.as_ref().map_err(|error| self.error(error.clone()))?;
        let mut results = device.results.0.lock();
        let known = results.iter().rposition(|(id, _)| *id == self.0.id).map(|at| results.remove(at).1);
        let result = known.unwrap_or_else(|| {
            let failure = |error| Name::new(format!("fails on a device of {}: {error:.200}", device.id.driver));
            evaluate::matches(tree, &self.0.patterns, device).map_err(failure)
        });
        if results.len() >= REMEMBERED_RESULTS {
            _ = results.remove(0);
        }
        results.push((self.0.id, result.clone()));
        result.map_err(|error| self.error(error))
    }
}

/// Each new selector is evaluated on every device, so a pod cannot have any number of them.
pub(super) fn check_number<'a>(selectors: impl Iterator<Item = &'a Selector>) -> Result<(), DeviceCause> {
    let mut distinct = Vec::new();
    for selector in selectors {
        if !distinct.contains(&selector) {
            distinct.push(selector);
        }
        if distinct.len() > MAX_SELECTORS {
            return Err(DeviceCause::Unsupported(format!(
                "a selector beyond the {MAX_SELECTORS} that one pod may have"
            )));
        }
    }
    Ok(())
}

/// Stops at the first selector that the device does not pass, since later ones may read what it lacks.
pub(super) fn all_match<'a>(
    selectors: impl IntoIterator<Item = &'a Selector>,
    device: &Device,
) -> Result<bool, SelectorError> {
    for selector in selectors {
        if !selector.matches(device)? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id || self.0.text == other.0.text
    }
}

impl Eq for Selector {}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.text.hash(state);
    }
}

impl From<SelectorError> for DeviceCause {
    fn from(SelectorError { expression, error }: SelectorError) -> Self {
        Self::BadSelector { expression, error }
    }
}

impl From<SelectorError> for DeviceShortage {
    fn from(SelectorError { expression, error }: SelectorError) -> Self {
        Self::BadSelector { expression, error }
    }
}

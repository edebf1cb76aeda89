//! The sections of a page: JSON, in gzip, in base64. As plain fields they would take seven times the room in etcd.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::DeserializeOwned;

use super::record::JobRecord;
use super::usage::{StoredRow, UsageRow};
use crate::api::history::{FORMAT, Page, Series};

/// Far above what berth writes, and a bound on what a forged page can make a reader allocate.
const MAX_TEXT: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cannot read the {page}: {why}")]
pub struct UnreadablePage {
    page: String,
    why: String,
}

impl UnreadablePage {
    pub(super) fn new(page: &Page, why: impl ToString) -> Self {
        Self { page: page.info.to_string(), why: why.to_string() }
    }
}

pub(super) fn encode(text: &[u8]) -> String {
    if text.is_empty() {
        return String::new();
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(4));
    // Writing to memory cannot fail.
    STANDARD.encode(encoder.write_all(text).and_then(|()| encoder.finish()).unwrap_or_default())
}

pub(super) fn decode(page: &Page, section: &str) -> Result<Vec<u8>, UnreadablePage> {
    if page.spec.format != FORMAT {
        let why = format!("it has format {}, and this berth reads format {FORMAT}; use a later one", page.spec.format);
        return Err(UnreadablePage::new(page, why));
    }
    let (packed, mut text) = (STANDARD.decode(section).map_err(|error| UnreadablePage::new(page, error))?, Vec::new());
    if !packed.is_empty() {
        let read = GzDecoder::new(&packed[..]).take(MAX_TEXT).read_to_end(&mut text);
        read.map_err(|error| UnreadablePage::new(page, error))?;
    }
    Ok(text)
}

/// A section is a stream of JSON values.
pub(super) fn values<T: DeserializeOwned>(page: &Page, section: &str) -> Result<Vec<T>, UnreadablePage> {
    let text = String::from_utf8(decode(page, section)?).map_err(|error| UnreadablePage::new(page, error))?;
    let values = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    values.map_err(|error| UnreadablePage::new(page, error))
}

pub(super) fn append_lines<T: serde::Serialize>(text: &mut Vec<u8>, values: &[T]) {
    for value in values {
        text.extend(serde_json::to_vec(value).unwrap_or_default());
        text.push(b'\n');
    }
}

/// A page speaks only for its own namespace.
pub fn jobs_of(page: &Page) -> Result<Vec<JobRecord>, UnreadablePage> {
    let mut jobs: Vec<JobRecord> = values(page, &page.spec.jobs)?;
    jobs.retain(|job| job.namespace == page.info.series.namespace());
    Ok(jobs)
}

/// Without the rows that the next page has taken over, unless it is the head.
pub fn usage_of(page: &Page, is_head: bool) -> Result<Vec<UsageRow>, UnreadablePage> {
    let before = page.info.index.closed_before.filter(|_| !is_head);
    let is_own = |(key, _): &UsageRow| {
        before.is_none_or(|day| key.day < day)
            && (page.info.series == Series::Cluster || key.namespace == page.info.series.namespace())
    };
    Ok(values::<StoredRow>(page, &page.spec.usage)?.into_iter().map(UsageRow::from).filter(is_own).collect())
}

//! The Standard Workload Format of the Parallel Workloads Archive: a job on each line, as 18 numbers, -1 for unknown.

use std::io::BufRead;

use smol_str::format_smolstr;

use super::{JobProfile, Record, Skip, TraceBuilder, TraceError, TraceQueue, excerpt};
use crate::model::resources::CPU;
use crate::model::{Amount, Name};

const FIELDS: usize = 18;
// Numbered from 1, as the format does.
const JOB: usize = 1;
const SUBMITTED: usize = 2;
const RUN_TIME: usize = 4;
const PROCESSORS_GIVEN: usize = 5;
const PROCESSORS_ASKED_FOR: usize = 8;
const LIMIT: usize = 9;
const STATUS: usize = 11;

const CANCELLED: i64 = 5;

/// The fields that can choose a job's LocalQueue.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum SwfField {
    User = 12,
    #[default]
    Group = 13,
    Queue = 15,
    Partition = 16,
}

pub(super) fn read(mut text: impl BufRead, queue: SwfField, builder: &mut TraceBuilder) -> Result<(), TraceError> {
    let (mut bytes, mut start) = (Vec::new(), 0.0);
    for line in 1.. {
        let malformed = |message| TraceError::Malformed { line, message };
        bytes.clear();
        if text.read_until(b'\n', &mut bytes).map_err(|error| malformed(error.to_string()))? == 0 {
            break;
        }
        // The comments of old logs are in Latin-1.
        let whole = String::from_utf8_lossy(&bytes);
        let (data, comment) = whole.split_once(';').unwrap_or((&whole, ""));
        if let Some(value) = comment.trim().strip_prefix("UnixStartTime:").filter(|_| builder.records == 0) {
            start = value.trim().parse::<u32>().map_or(0.0, f64::from);
        }
        if !data.trim().is_empty() {
            let fields = parse(data).map_err(malformed)?;
            builder.add(record(&fields, start, queue), || format!("line {line}")).map_err(malformed)?;
        }
    }
    Ok(())
}

fn parse(line: &str) -> Result<[f64; FIELDS], String> {
    let (mut fields, count) = ([0.0; FIELDS], line.split_whitespace().count());
    if count != FIELDS {
        return Err(format!("a job in the Standard Workload Format has {FIELDS} fields, and this line has {count}"));
    }
    for (index, (field, word)) in fields.iter_mut().zip(line.split_whitespace()).enumerate() {
        let number = word.parse::<f64>().ok().filter(|number| number.is_finite());
        *field = number.ok_or_else(|| {
            format!("field {} is {}, which is not a number; write -1 if it is unknown", index + 1, excerpt(word))
        })?;
    }
    Ok(fields)
}

fn record(fields: &[f64; FIELDS], start: f64, queue: SwfField) -> Result<Record, Skip> {
    let known = |field: usize| Some(fields[field - 1]).filter(|number| *number >= 0.0);
    let positive = |field| known(field).filter(|number| *number > 0.0);
    match fields[STATUS - 1] as i64 {
        2..=4 => return Err(Skip::PartOfAJob),
        CANCELLED if positive(RUN_TIME).is_none() => return Err(Skip::NeverRan),
        _ => {}
    }
    let id = |field: SwfField| known(field as usize).map(|number| number as u64);
    Ok(Record {
        name: format_smolstr!("{}", fields[JOB - 1] as i64),
        submitted: start + known(SUBMITTED).ok_or(Skip::UnknownSubmitTime)?,
        run_seconds: known(RUN_TIME).ok_or(Skip::UnknownRunTime)?,
        seconds_before_restart: 0.0,
        limit_seconds: positive(LIMIT),
        pods: positive(PROCESSORS_ASKED_FOR).or(positive(PROCESSORS_GIVEN)).ok_or(Skip::UnknownSize)?,
        profile: JobProfile {
            queue: TraceQueue::Numbered(id(queue)),
            user: id(SwfField::User).map(|user| format_smolstr!("user-{user}")).unwrap_or_default(),
            priority: 0,
            priority_class: Name::default(),
            requests: [(Name::new_static(CPU), Amount::from_units(1))].into_iter().collect(),
            pod_sets: Vec::new(),
        },
    })
}

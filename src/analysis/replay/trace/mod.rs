//! A trace in memory, and which of the formats a stream has.

mod history;
mod input;
mod swf;

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use foldhash::HashMap;
use jiff::Timestamp;

use self::input::RecordBudget;
pub use self::swf::SwfField;
use crate::model::{Name, Resources};

/// The largest log of the Parallel Workloads Archive has somewhat fewer.
const MAX_RECORDS: usize = 10_000_000;
/// A profile takes ten times the memory of a job.
const MAX_PROFILES: usize = 500_000;
/// The first second of the year 3000.
const LAST_SUBMISSION: i64 = 32_503_680_000;

#[derive(Debug, Default)]
pub struct Trace {
    /// In the order of submission.
    pub jobs: Vec<TraceJob>,
    pub profiles: Vec<JobProfile>,
    pub skipped: BTreeMap<Skip, Skipped>,
    /// Jobs that were still running when the trace was made.
    pub unfinished: usize,
    /// Jobs that were evicted, and of whose runs the trace has only the sum.
    pub evicted_without_runs: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TraceJob {
    pub name: Name,
    /// In seconds since 1970.
    pub submitted: i64,
    pub run_seconds: i32,
    /// The part of that before its last eviction.
    pub seconds_before_restart: i32,
    pub limit_seconds: Option<i32>,
    pub pods: i32,
    /// An index into [`Trace::profiles`].
    pub profile: u32,
}

/// What many jobs have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JobProfile {
    pub queue: TraceQueue,
    /// Empty if it is unknown.
    pub user: Name,
    pub priority: i32,
    pub priority_class: Name,
    /// Of each pod.
    pub requests: Resources,
    /// The size of each pod set and the requests of its pods, if there are several. They add up to the job's one "pod".
    pub pod_sets: Vec<(i32, Resources)>,
}

/// What a trace says of a job's queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TraceQueue {
    Numbered(Option<u64>),
    Named { namespace: Name, local: Name, cluster: Name },
}

/// Why a well-formed record is not replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    NeverRan,
    UnknownRunTime,
    UnknownSize,
    UnknownSubmitTime,
    PartOfAJob,
    OutOfRange,
}

#[derive(Debug, PartialEq)]
pub struct Skipped {
    pub count: usize,
    /// As `line 12`.
    pub first: String,
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("line {line}: {message}")]
    Malformed { line: u64, message: String },
    #[error("{0}")]
    Unusable(String),
}

impl From<io::Error> for TraceError {
    fn from(error: io::Error) -> Self {
        Self::Unusable(error.to_string())
    }
}

impl Skip {
    /// A stable code, and the reason in words.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::NeverRan => ("NeverRan", "They were cancelled before they ran, or were still waiting."),
            Self::UnknownRunTime => ("UnknownRunTime", "Their run time is unknown."),
            Self::UnknownSize => ("UnknownSize", "Their size is unknown or zero."),
            Self::UnknownSubmitTime => ("UnknownSubmitTime", "The time of their submission is unknown."),
            Self::PartOfAJob => ("PartOfAJob", "They are parts of a checkpointed job, which has a line of its own."),
            Self::OutOfRange => (
                "OutOfRange",
                "They run for over 68 years, have over 2,147,483,647 pods, or are not submitted between 1970 and 3000.",
            ),
        }
    }
}

impl Trace {
    /// Reads the Standard Workload Format or the JSON or CSV of `berth history`, each gzipped or not.
    pub fn read(stream: impl Read, queue_field: SwfField) -> Result<Self, TraceError> {
        let (mut text, budget) = input::open(stream)?;
        let mut builder = TraceBuilder { trace: Self::default(), known: HashMap::default(), records: 0, budget };
        let head = text.fill_buf()?.trim_ascii_start();
        let first_line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
        match head.first() {
            Some(b'{') => history::read_json(text, &mut builder)?,
            Some(b'"' | b'a'..=b'z') if first_line.contains(&b',') => history::read_csv(text, &mut builder)?,
            _ => swf::read(text, queue_field, &mut builder)?,
        }
        if builder.records == 0 {
            return Err(TraceError::Unusable("it holds no jobs".into()));
        }
        builder.trace.jobs.sort_by_key(|job| job.submitted);
        Ok(builder.trace)
    }

    /// Moves all submissions, so that the first is at this time.
    pub fn start_at(&mut self, start: Timestamp) -> Result<(), TraceError> {
        if !(0..LAST_SUBMISSION).contains(&start.as_second()) {
            return Err(TraceError::Unusable("the start must be between the years 1970 and 3000".into()));
        }
        let shift = self.jobs.first().map_or(0, |first| start.as_second() - first.submitted);
        for job in &mut self.jobs {
            job.submitted += shift;
        }
        Ok(())
    }

    pub fn profile(&self, job: &TraceJob) -> &JobProfile {
        &self.profiles[job.profile as usize]
    }
}

/// A job as either format gives it, with numbers that have not been checked.
struct Record {
    name: Name,
    submitted: f64,
    run_seconds: f64,
    seconds_before_restart: f64,
    limit_seconds: Option<f64>,
    pods: f64,
    profile: JobProfile,
}

struct TraceBuilder {
    trace: Trace,
    known: HashMap<JobProfile, u32>,
    records: usize,
    budget: RecordBudget,
}

impl TraceBuilder {
    /// `place` says where the record is, should it be the first to be skipped for its reason.
    fn add(&mut self, record: Result<Record, Skip>, place: impl FnOnce() -> String) -> Result<(), String> {
        self.budget.renew();
        self.records += 1;
        match record.and_then(|record| self.job(record)) {
            Ok(job) => self.trace.jobs.push(job),
            Err(why) => {
                self.trace.skipped.entry(why).or_insert_with(|| Skipped { count: 0, first: place() }).count += 1
            }
        }
        if self.records > MAX_RECORDS {
            return Err(format!("there are more than {MAX_RECORDS} jobs; split the trace"));
        }
        if self.known.len() > MAX_PROFILES {
            return Err(format!("there are more than {MAX_PROFILES} mixes of user, queue and size; split the trace"));
        }
        Ok(())
    }

    fn job(&mut self, record: Record) -> Result<TraceJob, Skip> {
        let small = |number: f64| (number <= f64::from(i32::MAX)).then_some(number as i32);
        let run_seconds = small(record.run_seconds.round()).ok_or(Skip::OutOfRange)?;
        let pods = small(record.pods.ceil()).ok_or(Skip::OutOfRange)?;
        let submitted = Some(record.submitted.round() as i64).filter(|second| (0..LAST_SUBMISSION).contains(second));
        let submitted = submitted.ok_or(Skip::OutOfRange)?;
        // Batch systems write "no limit" as their largest number.
        let limit_seconds =
            record.limit_seconds.and_then(|limit| small(limit.ceil())).filter(|limit| (1..i32::MAX).contains(limit));
        let profiles = &mut self.trace.profiles;
        let profile = *self.known.entry(record.profile).or_insert_with_key(|profile| {
            profiles.push(profile.clone());
            (profiles.len() - 1) as u32
        });
        let seconds_before_restart = (record.seconds_before_restart as i32).min(run_seconds);
        Ok(TraceJob { name: record.name, submitted, run_seconds, seconds_before_restart, limit_seconds, pods, profile })
    }
}

/// Enough of a bad value to find it.
fn excerpt(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(40)])
}

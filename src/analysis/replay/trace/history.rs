//! The output of `berth history`, as JSON or CSV. Both are read a job at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{JobProfile, Record, Skip, TraceBuilder, TraceError, TraceQueue, excerpt};
use crate::api::quantity::Quantity;
use crate::model::resources::{JOBS, PODS};
use crate::model::{Amount, Name, Resources};

/// Kubernetes allows no longer name, and a pod asks for far fewer resources.
const MAX_NAME_BYTES: usize = 317;
const MAX_RESOURCES: usize = 32;
/// As in a Workload.
const MAX_POD_SETS: usize = 18;
const REQUIRED_COLUMNS: [&str; 2] = ["submitted", "runSeconds"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PastJob {
    namespace: Option<Name>,
    name: Option<Name>,
    user: Option<Name>,
    local_queue: Option<Name>,
    cluster_queue: Option<Name>,
    outcome: Option<Name>,
    submitted: Option<Timestamp>,
    run_seconds: Option<f64>,
    limit_seconds: Option<f64>,
    evictions: u32,
    runs: Vec<PastRun>,
    priority: Option<i32>,
    priority_class: Option<Name>,
    pods: Option<u32>,
    /// Of all its pods.
    requests: BTreeMap<Name, Quantity>,
    resource_seconds: BTreeMap<Name, f64>,
    pod_sets: Vec<PastPodSet>,
}

#[derive(Deserialize)]
struct PastRun {
    start: Timestamp,
    end: Option<Timestamp>,
    evicted: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PastPodSet {
    count: i32,
    /// Of each pod.
    requests: BTreeMap<Name, Quantity>,
}

/// The queue counts pods and jobs itself.
fn of_pods(mut requests: Resources) -> Resources {
    requests
        .retain(|name, amount| amount > Amount::ZERO && name.len() <= MAX_NAME_BYTES && ![PODS, JOBS].contains(&name));
    requests
}

impl PastJob {
    fn add_to(self, builder: &mut TraceBuilder) -> Result<(), String> {
        let sizes = self.pod_sets.iter().map(|set| set.requests.len());
        let mut sizes = sizes.chain([self.requests.len(), self.resource_seconds.len()]);
        if sizes.any(|size| size > MAX_RESOURCES) || self.pod_sets.len() > MAX_POD_SETS {
            return Err(format!("the job has more than {MAX_RESOURCES} resources or {MAX_POD_SETS} pod sets"));
        }
        let (requests, is_running) = (self.total_requests()?, self.outcome.as_deref() == Some("Running"));
        let name = short(&self.name);
        let (known, record) = (builder.trace.jobs.len(), self.record(&requests, self.several_pod_sets()?));
        builder.add(record, || format!("job {name}"))?;
        if builder.trace.jobs.len() > known {
            // Being stopped at the time limit counts as an eviction.
            let restarts = self.evictions.saturating_sub((self.outcome.as_deref() == Some("TimedOut")).into());
            builder.trace.unfinished += usize::from(is_running);
            builder.trace.evicted_without_runs += usize::from(restarts > 0 && self.runs.is_empty());
        }
        Ok(())
    }

    /// The time that it had run when it last started again.
    fn seconds_before_restart(&self) -> f64 {
        let earlier = self.runs.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let lost = earlier.iter().rev().skip_while(|run| run.evicted.is_none());
        lost.filter_map(|run| Some(run.end?.duration_since(run.start).as_secs_f64().max(0.0))).sum()
    }

    /// Without `requests`, what it used on average.
    fn total_requests(&self) -> Result<Resources, String> {
        let mut requests = Resources::parse(&self.requests).map_err(|error| format!("requests: {error}"))?;
        if let Some(seconds) = self.run_seconds.filter(|seconds| *seconds > 0.0 && requests.is_empty()) {
            let mean = |used: f64| Amount::from_millis((used / seconds * 1000.0).round() as i128);
            requests = self.resource_seconds.iter().map(|(name, used)| (name.clone(), mean(*used))).collect();
        }
        Ok(of_pods(requests))
    }

    /// Empty unless there are several.
    fn several_pod_sets(&self) -> Result<Vec<(i32, Resources)>, String> {
        let sets = self.pod_sets.iter().filter(|set| set.count > 0 && self.pod_sets.len() > 1);
        let parse = |set: &PastPodSet| Resources::parse(&set.requests).map(|requests| (set.count, of_pods(requests)));
        sets.map(parse).collect::<Result<_, _>>().map_err(|error| format!("podSets: {error}"))
    }

    fn record(&self, requests: &Resources, pod_sets: Vec<(i32, Resources)>) -> Result<Record, Skip> {
        let run_seconds = self.run_seconds.filter(|seconds| *seconds >= 0.0);
        let has_ended_itself = matches!(self.outcome.as_deref(), Some("Succeeded" | "Failed"));
        if !has_ended_itself && run_seconds.is_none_or(|seconds| seconds == 0.0) {
            return Err(Skip::NeverRan);
        }
        if requests.is_empty() && self.pods.is_none() {
            return Err(Skip::UnknownSize);
        }
        // Pods that were not all alike become one, unless the total can be shared out evenly.
        let is_even = |pods: &u32| {
            let step = |resource: &str| if resource.contains('/') { 1000 } else { 1 };
            *pods > 0 && requests.iter().all(|(name, all)| all.millis() % (i128::from(*pods) * step(name)) == 0)
        };
        let pods = self.pods.filter(|pods| pod_sets.is_empty() && is_even(pods)).unwrap_or(1);
        let each =
            requests.iter().map(|(name, all)| (name.clone(), Amount::from_millis(all.millis() / i128::from(pods))));
        let [namespace, local, cluster] = [&self.namespace, &self.local_queue, &self.cluster_queue].map(short);
        Ok(Record {
            name: short(&self.name),
            submitted: self.submitted.ok_or(Skip::UnknownSubmitTime)?.as_second() as f64,
            run_seconds: run_seconds.ok_or(Skip::UnknownRunTime)?,
            seconds_before_restart: self.seconds_before_restart(),
            limit_seconds: self.limit_seconds,
            pods: pods.into(),
            profile: JobProfile {
                queue: TraceQueue::Named { namespace, local, cluster },
                user: short(&self.user),
                priority: self.priority.unwrap_or(0),
                priority_class: short(&self.priority_class),
                requests: each.collect(),
                pod_sets,
            },
        })
    }

    fn set_column(&mut self, column: &str, cell: &str) -> Result<(), String> {
        fn parse<T: FromStr>(column: &str, cell: &str, form: &str) -> Result<Option<T>, String> {
            cell.parse().map(Some).map_err(|_| format!("{column} is {}, which is not {form}", excerpt(cell)))
        }
        let number = || match parse::<f64>(column, cell, "a number")? {
            Some(number) if number.is_finite() => Ok(number),
            _ => Err(format!("{column} is not finite")),
        };
        // `berth history` puts an apostrophe before text that a spreadsheet would take for a formula.
        let text = || Some(Name::new(cell.strip_prefix('\'').unwrap_or(cell)));
        match column.split_once('.').unwrap_or((column, "")) {
            ("namespace", "") => self.namespace = text(),
            ("name", "") => self.name = text(),
            ("user", "") => self.user = text(),
            ("localQueue", "") => self.local_queue = text(),
            ("clusterQueue", "") => self.cluster_queue = text(),
            ("outcome", "") => self.outcome = text(),
            ("priorityClass", "") => self.priority_class = text(),
            ("submitted", "") => self.submitted = parse(column, cell, "a time like 2030-01-04T09:00:00Z")?,
            ("runSeconds", "") => self.run_seconds = Some(number()?),
            ("limitSeconds", "") => self.limit_seconds = Some(number()?),
            ("evictions", "") => self.evictions = parse(column, cell, "a whole number")?.unwrap_or(0),
            ("priority", "") => self.priority = parse(column, cell, "a whole number")?,
            ("pods", "") => self.pods = parse(column, cell, "a whole number")?,
            ("requests", resource) => drop(self.requests.insert(resource.into(), Quantity::new(cell))),
            ("resourceSeconds", resource) => _ = self.resource_seconds.insert(resource.into(), number()?),
            _ => {}
        }
        Ok(())
    }
}

fn short(text: &Option<Name>) -> Name {
    text.as_ref().map(|text| Name::new(&text[..text.floor_char_boundary(MAX_NAME_BYTES)])).unwrap_or_default()
}

pub(super) fn read_csv(text: impl Read, builder: &mut TraceBuilder) -> Result<(), TraceError> {
    // The default would end a row at the CR of a CRLF, and so count the next row's line one short.
    let mut options = csv::ReaderBuilder::new();
    let options = options.terminator(csv::Terminator::Any(b'\n')).trim(csv::Trim::All).flexible(true);
    let mut reader = options.from_reader(text);
    let at = |line, message: String| TraceError::Malformed { line, message };
    let columns = reader.headers().map_err(|error| at(1, error.to_string()))?.clone();
    if let Some(missing) = REQUIRED_COLUMNS.iter().find(|wanted| columns.iter().all(|column| column != **wanted)) {
        return Err(at(1, format!("there is no column {missing}; pass the output of `berth history -o csv`")));
    }
    let mut row = csv::StringRecord::new();
    loop {
        let has_row = reader.read_record(&mut row);
        let line = row.position().map_or(reader.position().line(), csv::Position::line);
        if !has_row.map_err(|error| at(line, error.to_string()))? {
            return Ok(());
        }
        if row.iter().all(str::is_empty) {
            continue;
        }
        if row.len() != columns.len() {
            return Err(at(line, format!("it has {} cells, and the first line has {}", row.len(), columns.len())));
        }
        let mut job = PastJob::default();
        for (column, cell) in columns.iter().zip(&row).filter(|(_, cell)| !cell.is_empty()) {
            job.set_column(column, cell).map_err(|message| at(line, message))?;
        }
        job.add_to(builder).map_err(|message| at(line, message))?;
    }
}

pub(super) fn read_json(text: impl Read, builder: &mut TraceBuilder) -> Result<(), TraceError> {
    let mut reader = serde_json::Deserializer::from_reader(text);
    let has_jobs = (&mut reader).deserialize_map(Output(builder)).and_then(|has_jobs| reader.end().map(|()| has_jobs));
    // The message ends with the line and column.
    match has_jobs.map_err(|error| TraceError::Unusable(error.to_string()))? {
        true => Ok(()),
        false => Err(TraceError::Unusable("it has no list `jobs`; pass the output of `berth history -o json`".into())),
    }
}

struct Output<'a>(&'a mut TraceBuilder);

impl<'de> Visitor<'de> for Output<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the output of `berth history -o json`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<bool, A::Error> {
        let mut has_jobs = false;
        while let Some(key) = fields.next_key::<Name>()? {
            if key == "jobs" {
                fields.next_value_seed(Jobs(&mut *self.0))?;
                has_jobs = true;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(has_jobs)
    }
}

struct Jobs<'a>(&'a mut TraceBuilder);

impl<'de> DeserializeSeed<'de> for Jobs<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Jobs<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of jobs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<(), A::Error> {
        while let Some(job) = jobs.next_element::<PastJob>()? {
            job.add_to(self.0).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}

//! Samples the memory of berth's processes, and tells whether it is flat.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::ensure;

use super::super::fixture::*;
use crate::harness::*;

const PERIOD: Duration = Duration::from_secs(2);
/// With fewer, each quarter of the run has less than a round of faults.
const MIN_SAMPLES: usize = 240;
/// Growth counts only beyond both.
const MAX_GROWTH: f64 = 1.1;
const MAX_GROWTH_MIB: f64 = 1.0;

/// MiB of heap and stacks, by pod and process id.
#[derive(Default)]
pub struct MemorySamples(BTreeMap<(String, u32), Vec<f64>>);

impl MemorySamples {
    /// Follows the processes that run now. One that is restarted shows nothing about a leak.
    pub fn take_until(fixture: &InstallFixture, pods: &[String], done: &AtomicBool) -> Self {
        let mut samples = Self::default();
        while !done.load(Ordering::Relaxed) {
            for pod in pods {
                let sample = fixture.process(pod).and_then(|process| Ok((process.pid()?, process.private_mib()?)));
                if let Ok((pid, mib)) = sample {
                    samples.0.entry((pod.clone(), pid)).or_default().push(mib);
                }
            }
            std::thread::sleep(PERIOD);
        }
        samples
    }

    /// Prints each process's figures, and returns a summary.
    pub fn check(&self, leader: &str) -> Result<String> {
        let (mut judged, mut growing) = (Vec::new(), Vec::new());
        for ((pod, pid), samples) in &self.0 {
            let Some(medians) = quarter_medians(samples) else { continue };
            let seconds = PERIOD.as_secs() * samples.len() as u64;
            let role = if pod == leader { ", the leader" } else { "" };
            println!("{pod} (process {pid}{role}): {medians:.1?} MiB in the four quarters of {seconds} s");
            if samples.len() >= MIN_SAMPLES {
                judged.push(pod.as_str());
                growing.extend((!is_flat(medians)).then_some(pod));
            }
        }
        ensure!(growing.is_empty(), "memory is NOT flat in {growing:?}");
        if !judged.contains(&leader) {
            let needed = PERIOD.as_secs() * MIN_SAMPLES as u64;
            return Ok(format!("memory was NOT judged, as the leader was sampled for less than {needed} s"));
        }
        Ok(format!("memory is flat in the leader and {} other processes", judged.len() - 1))
    }
}

fn quarter_medians(samples: &[f64]) -> Option<[f64; 4]> {
    let length = samples.len() / 4;
    (length > 0).then(|| {
        std::array::from_fn(|quarter| {
            let mut sorted = samples[quarter * length..][..length].to_vec();
            sorted.sort_by(f64::total_cmp);
            sorted[length / 2]
        })
    })
}

/// The first quarter is for warming up.
fn is_flat([_, second, _, last]: [f64; 4]) -> bool {
    last <= (second * MAX_GROWTH).max(second + MAX_GROWTH_MIB)
}

#[test]
fn steady_growth_is_not_flat_but_warming_up_and_spikes_are() {
    let verdict = |mib: fn(f64) -> f64| {
        let samples: Vec<_> = (0..400).map(|index| mib(index.into())).collect();
        MemorySamples([(("leader".to_owned(), 1), samples)].into()).check("leader").is_ok()
    };
    assert!(verdict(|index| 20.0 + index.min(90.0)));
    assert!(verdict(|index| if index > 380.0 { 90.0 } else { 30.0 }));
    assert!(!verdict(|index| 30.0 + index / 50.0));
}

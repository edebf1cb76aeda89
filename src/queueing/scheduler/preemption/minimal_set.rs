//! Finds a set of victims that is enough and has no needless member, with few checks.

/// Victims are named by their position in a list of candidates.
pub(super) trait Trial {
    fn set_gone(&mut self, victims: &[usize], is_gone: bool);
    fn is_enough(&mut self) -> bool;
}

impl<A: Trial, B: Trial> Trial for (A, B) {
    fn set_gone(&mut self, victims: &[usize], is_gone: bool) {
        self.0.set_gone(victims, is_gone);
        self.1.set_gone(victims, is_gone);
    }

    fn is_enough(&mut self) -> bool {
        self.0.is_enough() && self.1.is_enough()
    }
}

/// As many as one node usually has, so that one check rules a node out.
const FIRST_BATCH: usize = 16;

/// The set that spares the latest of these candidates. It is gone from the trial afterwards; with `None`, all are.
pub(super) fn choose(trial: &mut impl Trial, candidates: &[usize]) -> Option<Vec<usize>> {
    let mut end = 0;
    while !trial.is_enough() {
        if end == candidates.len() {
            return None;
        }
        let next = (2 * end).max(FIRST_BATCH).min(candidates.len());
        trial.set_gone(&candidates[end..next], true);
        end = next;
    }
    Some(spare_needless(trial, &candidates[..end]))
}

/// Puts back each victim that is not needed, from the last to the first, and returns the others. Runs of them are
/// tried together.
pub(super) fn spare_needless(trial: &mut impl Trial, victims: &[usize]) -> Vec<usize> {
    let (mut end, mut length) = (victims.len(), victims.len() / 2);
    let mut needed = Vec::new();
    while end > 0 {
        let run = &victims[end.saturating_sub(length.max(1))..end];
        trial.set_gone(run, false);
        if trial.is_enough() {
            (end, length) = (end - run.len(), 2 * run.len());
            continue;
        }
        trial.set_gone(run, true);
        length = run.len() / 2;
        if let [only] = run {
            needed.push(*only);
            end -= 1;
        }
    }
    needed.reverse();
    needed
}

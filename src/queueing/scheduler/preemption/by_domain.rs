//! Chooses victims for a Workload under a Topology: by the domain that they free, and then in Kueue's order.
//!
//! Kueue takes candidates in order until the preemptor fits. That can spend all that a queue has borrowed on jobs that
//! are scattered over the nodes. This search looks at each domain that could hold the preemptor. It finds the victims
//! that the nodes need there, and then those that quota still needs, anywhere. If the policies forbid them together,
//! any allowed set must spare one of them, and the search branches on which.

use std::collections::{BTreeMap, BTreeSet};

use super::Victim;
use super::minimal_set::{Trial, choose, spare_needless};
use crate::queueing::cache::{AdmittedWorkload, QuotaSnapshot};
use crate::queueing::tas::TopologyFitCheck;
use crate::topology::RemovalTrial;

/// The work of one round, in the steps of [`RemovalTrial`]. It is checked before each branch.
const BASE_STEPS: usize = 50_000;
/// Enough for the first round to look at every domain.
const STEPS_PER_CANDIDATE: usize = 40;
/// So many entries of a list are copied or filtered in one step.
const ENTRIES_PER_STEP: usize = 16;
/// Bounds the stack. Each queue that runs out of borrowed quota on the way takes one level.
const MAX_DEPTH: usize = 256;
const MAX_BRANCHES: usize = 4096;

/// The order of candidates, and the branches for each domain. A round takes the domains that the earlier ones left
/// undecided, so that a hard domain does not hide an easy one.
const ROUNDS: [(Order, usize); 4] =
    [(Order::Kueue, 1), (Order::Kueue, 32), (Order::FewestPerPod, 32), (Order::Kueue, MAX_BRANCHES)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Kueue,
    /// First the nodes that gain a pod by the fewest victims, for when what is borrowed covers no others.
    FewestPerPod,
}

/// What the preemption policies ask of a set of victims.
pub(super) trait Policy {
    /// Whether the preemptor gets its quota.
    fn fits(&self, quota: &QuotaSnapshot) -> bool;

    /// Whether they can be preempted one after another, in some order. `quota` has their usage.
    fn allows(&self, quota: QuotaSnapshot, victims: Vec<&AdmittedWorkload>) -> bool;

    /// False only if neither these victims nor any larger set is allowed.
    fn may_allow(&self, quota: QuotaSnapshot, victims: Vec<&AdmittedWorkload>) -> bool {
        self.allows(quota, victims)
    }
}

/// Whether there is an order in which each victim `may_go` once the earlier ones have gone. `quota` is without them all.
///
/// A victim that may go last may go at any time, so the order is built from its end.
pub(super) fn may_go_in_some_order(
    mut quota: QuotaSnapshot,
    mut victims: Vec<&AdmittedWorkload>,
    may_go: impl Fn(&mut QuotaSnapshot, &AdmittedWorkload) -> bool,
) -> bool {
    loop {
        let before = victims.len();
        victims.retain(|victim| {
            quota.add_usage(&victim.usage);
            let goes_last = may_go(&mut quota, victim);
            if !goes_last {
                quota.remove_usage(&victim.usage);
            }
            !goes_last
        });
        if victims.len() == before {
            return victims.is_empty();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// Room on the nodes, and then quota.
    Nodes,
    Quota,
    /// Quota, by victims that some larger set might allow. It tells whether the nodes are worth a search.
    QuotaAlone,
}

struct Found {
    victims: Vec<usize>,
    /// The latest candidate that goes for the nodes' sake, by which domains are compared.
    last_for_nodes: Option<usize>,
}

struct DomainSearch<'s> {
    policy: &'s dyn Policy,
    /// In Kueue's order, with those that are evicted already first.
    candidates: &'s [Victim<'s>],
    /// The candidates that are not evicted yet.
    running: Vec<usize>,
    /// Equal for the candidates that quota cannot tell apart.
    classes: Vec<usize>,
    /// Both are without the evicted candidates.
    quota: QuotaSnapshot<'s>,
    nodes: RemovalTrial<'s>,
    steps: usize,
    step_limit: usize,
    branches_left: usize,
    /// Whether a limit has cut the search of the present domain short.
    undecided: bool,
}

/// `candidates` are in Kueue's order, with those that are evicted already first.
pub(super) fn victims<'a>(
    policy: &dyn Policy,
    candidates: &[Victim<'a>],
    quota: &mut QuotaSnapshot,
    topology: &TopologyFitCheck,
) -> Option<Vec<Victim<'a>>> {
    let evicted: Vec<_> = (0..candidates.partition_point(|candidate| candidate.workload.evicted)).collect();
    let gangs = candidates.iter().map(|candidate| candidate.workload.gang.as_deref()).collect();
    let mut class_of = BTreeMap::new();
    let classes = candidates.iter().enumerate().map(|(position, Victim { workload, .. })| {
        *class_of.entry((workload.node, &workload.usage)).or_insert(position)
    });
    let mut search = DomainSearch {
        policy,
        candidates,
        running: (evicted.len()..candidates.len()).collect(),
        classes: classes.collect(),
        quota: quota.trial(),
        nodes: RemovalTrial::new(topology.snapshot.clone(), topology.requests, gangs),
        steps: 0,
        step_limit: 0,
        branches_left: 0,
        undecided: false,
    };
    for &victim in &evicted {
        search.quota.remove_usage(&candidates[victim].workload.usage);
        search.nodes.set_removed(victim, true);
    }
    let mut found = search.run(topology.requests.len() > 1 || has_rules(topology))?.victims;
    found.sort_unstable();

    let quota = QuotaTrial { policy, candidates, quota: search.quota.trial() };
    let mut both = (quota, NodesTrial::Assignment(&mut search.nodes));
    both.set_gone(&found, true);
    let mut victims = [evicted, found].concat();
    // A kubelet may place pods worse when more is free, so sparing one victim can make another needless.
    loop {
        let needed = spare_needless(&mut both, &victims);
        if needed.len() == victims.len() {
            return Some(needed.into_iter().map(|victim| candidates[victim]).collect());
        }
        victims = needed;
    }
}

/// Whether the preemptor's place depends on more than capacity, such as on the pods of other nodes.
pub(super) fn has_rules(topology: &TopologyFitCheck) -> bool {
    topology.requests.iter().any(|request| request.requirements.rules.is_some())
}

impl DomainSearch<'_> {
    fn run(&mut self, looks_beyond_domains: bool) -> Option<Found> {
        self.start_round();
        self.search(Goal::QuotaAlone, &self.running.clone(), MAX_BRANCHES)?;

        let mut domains = self.candidates_by_domain(looks_beyond_domains);
        let mut best: Option<Found> = None;
        for (round, (order, branches)) in ROUNDS.into_iter().enumerate() {
            // The costly rounds are there to find a set, not a better one.
            if best.is_some() && round > 1 {
                break;
            }
            self.start_round();
            domains.retain(|domain| {
                let open = match best.as_ref().map(|best| best.last_for_nodes) {
                    Some(last) if domain.first().copied() >= last || last.is_none() => return false,
                    Some(last) if order == Order::Kueue => &domain[..domain.partition_point(|it| Some(*it) < last)],
                    Some(_) => return false,
                    None if self.is_out_of_steps() => return true,
                    None if order == Order::Kueue => domain,
                    None if self.is_one_node(domain) => return true,
                    None => &self.fewest_per_pod_first(domain),
                };
                if let Some(found) = self.search(Goal::Nodes, open, branches) {
                    best = Some(found);
                }
                self.undecided
            });
        }
        best
    }

    fn start_round(&mut self) {
        self.step_limit = self.steps + self.nodes.steps() + BASE_STEPS + STEPS_PER_CANDIDATE * self.candidates.len();
    }

    fn is_out_of_steps(&self) -> bool {
        self.steps + self.nodes.steps() > self.step_limit
    }

    /// In the order of their first candidates. The empty list stands for the room that needs no further victim.
    fn candidates_by_domain(&self, looks_beyond_domains: bool) -> Vec<Vec<usize>> {
        let mut by_domain = BTreeMap::<_, Vec<_>>::new();
        for &candidate in &self.running {
            for domain in self.nodes.domains(candidate).collect::<BTreeSet<_>>() {
                by_domain.entry(domain).or_default().push(candidate);
            }
        }
        let mut domains: Vec<_> = by_domain.into_values().chain([Vec::new()]).collect();
        domains.sort();
        domains.dedup();
        // Other pod sets, and rules between pods, may need victims outside the domain of the largest pod set.
        if looks_beyond_domains && !domains.contains(&self.running) {
            domains.push(self.running.clone());
        }
        domains
    }

    fn is_one_node(&self, candidates: &[usize]) -> bool {
        let mut nodes = candidates.iter().flat_map(|candidate| self.nodes.nodes(*candidate));
        nodes.next().is_none_or(|first| nodes.all(|node| node == first))
    }

    fn fewest_per_pod_first(&mut self, candidates: &[usize]) -> Vec<usize> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for candidate in self.allowed_beside(&[], candidates) {
            for node in self.nodes.nodes(candidate) {
                by_node.entry(node).or_default().push(candidate);
            }
        }
        let (mut sets, steps_before) = (Vec::new(), self.nodes.steps());
        for (node, on_node) in by_node {
            let mut open = on_node.clone();
            while let than = self.nodes.pods_on(node)
                && let Some(set) = choose(&mut NodesTrial::MorePods { nodes: &mut self.nodes, node, than }, &open)
            {
                open.retain(|candidate| !set.contains(candidate));
                sets.push(set);
            }
            NodesTrial::Counts(&mut self.nodes).set_gone(&on_node, false);
        }
        sets.sort_by_key(|set| (set.len(), set.last().copied()));
        // Ordering must leave steps for the search that follows it.
        self.step_limit += (self.nodes.steps() - steps_before).min(STEPS_PER_CANDIDATE * candidates.len());
        let mut seen = BTreeSet::new();
        sets.iter().flatten().chain(candidates).copied().filter(|candidate| seen.insert(*candidate)).collect()
    }

    fn search(&mut self, goal: Goal, open: &[usize], branches: usize) -> Option<Found> {
        (self.branches_left, self.undecided) = (branches, false);
        self.branch(goal, &[], open, 0)
    }

    /// An allowed set that has all of `taken`, and reaches the goal with some of `open`.
    fn branch(&mut self, goal: Goal, taken: &[usize], open: &[usize], depth: usize) -> Option<Found> {
        self.undecided |= self.branches_left == 0 || depth > MAX_DEPTH || self.is_out_of_steps();
        if self.undecided {
            return None;
        }
        self.branches_left -= 1;
        let open = self.allowed_beside(taken, open);
        let needed = match goal {
            Goal::Nodes => self.needed_for_nodes(taken, &open)?,
            Goal::Quota | Goal::QuotaAlone => self.needed_for_quota(taken, &open)?,
        };
        let with_first = |count: usize| [taken, &needed[..count]].concat();
        let mut allowed = needed.len();
        if self.may_allow(&with_first(allowed)) {
            if let found @ Some(_) = self.complete(goal, with_first(allowed), depth) {
                return found;
            }
        } else {
            let counts: Vec<_> = (1..needed.len()).collect();
            allowed = counts.partition_point(|count| self.may_allow(&with_first(*count)));
        }
        for (count, &spared) in needed.iter().enumerate().take(allowed + 1).rev() {
            let decided: BTreeSet<_> = needed[..=count].iter().collect();
            // For quota, taking another of the same class would repeat the branch before.
            let is_alike = |other: usize| goal != Goal::Nodes && self.classes[other] == self.classes[spared];
            let rest: Vec<_> = open.iter().copied().filter(|it| !decided.contains(it) && !is_alike(*it)).collect();
            let found = self.branch(goal, &with_first(count), &rest, depth + 1);
            if found.is_some() || self.undecided {
                return found;
            }
        }
        None
    }

    /// Goes on from victims that reach the goal.
    fn complete(&mut self, goal: Goal, victims: Vec<usize>, depth: usize) -> Option<Found> {
        if goal != Goal::Nodes {
            let workloads = workloads(self.candidates, &victims);
            let is_allowed = goal == Goal::QuotaAlone || self.policy.allows(self.quota.trial(), workloads);
            return is_allowed.then_some(Found { victims, last_for_nodes: None });
        }
        let taken: BTreeSet<_> = victims.iter().copied().collect();
        let mut others = Vec::new();
        if self.needed_for_quota(&victims, &[]).is_none() {
            others.extend(self.running.iter().filter(|candidate| !taken.contains(candidate)));
        }
        // This goes on with the same branch.
        self.branches_left += 1;
        let all = self.branch(Goal::Quota, &victims, &others, depth + 1)?.victims;
        // A kubelet may place pods worse when more is free.
        let still_fits = all.len() == victims.len() || self.needed_for_nodes(&all, &[]).is_some();
        still_fits.then(|| Found { victims: all, last_for_nodes: taken.last().copied() })
    }

    /// In the order of the nodes, so that a part of them frees whole domains.
    fn needed_for_nodes(&mut self, taken: &[usize], open: &[usize]) -> Option<Vec<usize>> {
        let mut by_counts = NodesTrial::Counts(&mut self.nodes);
        by_counts.set_gone(taken, true);
        let needed = choose(&mut by_counts, open).and_then(|needed| {
            let chosen: BTreeSet<_> = needed.iter().collect();
            let rest: Vec<_> = open.iter().copied().filter(|candidate| !chosen.contains(candidate)).collect();
            let mut trial = NodesTrial::Assignment(&mut self.nodes);
            let more = choose(&mut trial, &rest)?;
            let mut needed =
                if more.is_empty() { needed } else { [spare_needless(&mut trial, &needed), more].concat() };
            needed.sort_by_cached_key(|victim| self.nodes.nodes(*victim).min());
            Some(needed)
        });
        NodesTrial::Counts(&mut self.nodes).set_gone(&[taken, open].concat(), false);
        needed
    }

    fn needed_for_quota(&mut self, taken: &[usize], open: &[usize]) -> Option<Vec<usize>> {
        self.steps += taken.len() + open.len();
        let mut trial = QuotaTrial { policy: self.policy, candidates: self.candidates, quota: self.quota.trial() };
        trial.set_gone(taken, true);
        choose(&mut trial, open)
    }

    /// Those of `open` that could each go together with `taken`.
    fn allowed_beside(&mut self, taken: &[usize], open: &[usize]) -> Vec<usize> {
        self.steps += 1 + open.len() / ENTRIES_PER_STEP;
        let mut by_class = BTreeMap::new();
        let mut is_allowed = |candidate: usize| {
            *by_class.entry(self.classes[candidate]).or_insert_with(|| {
                // Beyond the limit a candidate stays in, since the set that is chosen is checked as a whole.
                self.is_out_of_steps() || self.may_allow(&[taken, &[candidate]].concat())
            })
        };
        open.iter().copied().filter(|candidate| is_allowed(*candidate)).collect()
    }

    fn may_allow(&mut self, victims: &[usize]) -> bool {
        self.steps += victims.len();
        self.policy.may_allow(self.quota.trial(), workloads(self.candidates, victims))
    }
}

fn workloads<'a>(candidates: &[Victim<'a>], victims: &[usize]) -> Vec<&'a AdmittedWorkload> {
    victims.iter().map(|victim| candidates[*victim].workload).collect()
}

struct QuotaTrial<'t> {
    policy: &'t dyn Policy,
    candidates: &'t [Victim<'t>],
    quota: QuotaSnapshot<'t>,
}

impl Trial for QuotaTrial<'_> {
    fn set_gone(&mut self, victims: &[usize], is_gone: bool) {
        for usage in victims.iter().map(|victim| &self.candidates[*victim].workload.usage) {
            if is_gone { self.quota.remove_usage(usage) } else { self.quota.add_usage(usage) }
        }
    }

    fn is_enough(&mut self) -> bool {
        self.policy.fits(&self.quota)
    }
}

/// What is asked of the nodes.
enum NodesTrial<'t, 'a> {
    Counts(&'t mut RemovalTrial<'a>),
    Assignment(&'t mut RemovalTrial<'a>),
    MorePods { nodes: &'t mut RemovalTrial<'a>, node: usize, than: u32 },
}

impl Trial for NodesTrial<'_, '_> {
    fn set_gone(&mut self, victims: &[usize], is_gone: bool) {
        let (Self::Counts(nodes) | Self::Assignment(nodes) | Self::MorePods { nodes, .. }) = self;
        for victim in victims {
            nodes.set_removed(*victim, is_gone);
        }
    }

    fn is_enough(&mut self) -> bool {
        match self {
            Self::Counts(nodes) => nodes.may_fit(),
            Self::Assignment(nodes) => nodes.fits(),
            Self::MorePods { nodes, node, than } => nodes.pods_on(*node) > *than,
        }
    }
}

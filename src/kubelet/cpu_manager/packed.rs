//! Which CPUs the kubelet takes from a pool: the largest whole groups that fit, from the fullest places first.
//!
//! Models `takeByTopologyNUMAPacked` in `pkg/kubelet/cm/cpumanager`.

use smallvec::SmallVec;

use super::{CpuGroup, CpuTopology, Threads};
use crate::api::cpu_set::CpuSet;

pub(super) type SortedGroups<'a> = SmallVec<[&'a CpuGroup; 8]>;

/// `None` if the pool is too small.
pub(super) fn take(cpus: &CpuTopology, pool: &CpuSet, need: usize) -> Option<CpuSet> {
    if pool.len() < need {
        return None;
    }
    let mut accumulator = CpuAccumulator { cpus, pool: pool.clone(), taken: CpuSet::default(), need };
    if sockets_contain_nodes(cpus) {
        accumulator.whole_sockets();
        accumulator.whole_nodes();
    } else {
        accumulator.whole_nodes();
        accumulator.whole_sockets();
    }
    if cpus.options.by_cache && !cpus.options.across_numa {
        accumulator.by_cache();
    }
    if cpus.options.across_cores {
        accumulator.threads_by_id();
    } else {
        accumulator.whole_cores();
        accumulator.threads_by_core();
    }
    (accumulator.need == 0).then_some(accumulator.taken)
}

fn sockets_contain_nodes(cpus: &CpuTopology) -> bool {
    cpus.sockets.len() < cpus.nodes.len()
}

pub(super) fn node_order<'a>(cpus: &'a CpuTopology, pool: &CpuSet) -> SortedGroups<'a> {
    order(pool, &cpus.nodes, sockets_contain_nodes(cpus).then_some(&cpus.sockets))
}

fn socket_order<'a>(cpus: &'a CpuTopology, pool: &CpuSet) -> SortedGroups<'a> {
    order(pool, &cpus.sockets, (!sockets_contain_nodes(cpus)).then_some(&cpus.nodes))
}

/// The groups that cores sit directly under.
fn core_parents<'a>(cpus: &'a CpuTopology, pool: &CpuSet) -> SortedGroups<'a> {
    if sockets_contain_nodes(cpus) { node_order(cpus, pool) } else { socket_order(cpus, pool) }
}

fn order<'a>(pool: &CpuSet, groups: &'a [CpuGroup], parents: Option<&Vec<CpuGroup>>) -> SortedGroups<'a> {
    let own = fullest_first(groups, pool);
    match parents {
        Some(parents) if own.len() > 1 => by_parent(&own, &fullest_first(parents, pool), pool),
        _ => own,
    }
}

/// The groups with CPUs in the pool: the fewest first, then by id.
fn fullest_first<'a>(groups: &'a [CpuGroup], pool: &CpuSet) -> SortedGroups<'a> {
    let mut order: SortedGroups = groups.iter().filter(|group| group.cpus.intersects(pool)).collect();
    order.sort_by_key(|group| group.cpus.shared_with(pool));
    order
}

fn by_parent<'a>(groups: &[&'a CpuGroup], parents: &[&CpuGroup], pool: &CpuSet) -> SortedGroups<'a> {
    let mut order = SortedGroups::new();
    for parent in parents {
        let within = parent.cpus.intersection(pool);
        order.extend(groups.iter().copied().filter(|group| group.cpus.intersects(&within)));
    }
    order
}

/// Each stage goes by the pool as it was when the stage began, and ends with [`Self::end_stage`].
struct CpuAccumulator<'a> {
    cpus: &'a CpuTopology,
    pool: CpuSet,
    taken: CpuSet,
    need: usize,
}

impl CpuAccumulator<'_> {
    fn whole_nodes(&mut self) {
        if self.cpus.nodes.iter().any(|node| node.size <= self.need) {
            self.whole(&node_order(self.cpus, &self.pool), |node| node.size);
        }
    }

    /// The kubelet calls a socket free when it has as many free CPUs as the mean socket has in all.
    fn whole_sockets(&mut self) {
        if self.cpus.sockets.iter().any(|socket| socket.size <= self.need) {
            let mean = self.cpus.total / self.cpus.sockets.len();
            self.whole(&socket_order(self.cpus, &self.pool), |_| mean);
        }
    }

    fn whole(&mut self, order: &[&CpuGroup], when_free: impl Fn(&CpuGroup) -> usize) {
        for group in order {
            if group.size <= self.need && group.cpus.shared_with(&self.pool) == when_free(group) {
                self.taken.add(&group.cpus);
                self.need -= group.size;
            }
        }
        self.end_stage();
    }

    fn by_cache(&mut self) {
        let cpus = self.cpus;
        let order = by_parent(&fullest_first(&cpus.caches, &self.pool), &node_order(cpus, &self.pool), &self.pool);
        if self.need >= cpus.total / cpus.caches.len() {
            self.whole(&order, |cache| cache.size);
        }
        for cache in order {
            if self.need > 0 {
                self.rest_from(cache);
            }
        }
    }

    /// Takes all that is still needed from the cache's lowest cores, or nothing.
    fn rest_from(&mut self, cache: &CpuGroup) {
        let per_core = self.cpus.threads_per_core;
        let cores = cache.cores.iter().filter(|core| self.free_threads(core) > 0).take(self.need.div_ceil(per_core));
        let found: CpuSet = cores.flatten().copied().filter(|cpu| self.pool.contains(*cpu)).collect();
        let may_drop_one = self.need % 2 == 1 && per_core > 1;
        if found.len() == self.need || (may_drop_one && found.len() == self.need + 1) {
            self.taken.add(&found.lowest(self.need));
            self.need = 0;
        }
    }

    /// On a hybrid processor a half-used large core has as many free threads as the mean core has in all. The kubelet
    /// then takes the whole core, with the thread that is in use.
    fn whole_cores(&mut self) {
        let per_core = self.cpus.threads_per_core;
        if self.need < per_core {
            return;
        }
        'parents: for parent in core_parents(self.cpus, &self.pool) {
            for core in &parent.cores {
                if core.len() <= self.need && self.free_threads(core) == per_core {
                    for cpu in core {
                        self.taken.insert(*cpu);
                    }
                    self.need -= core.len();
                    if self.need < per_core {
                        break 'parents;
                    }
                }
            }
        }
        self.end_stage();
    }

    fn threads_by_core(&mut self) {
        if self.need == 0 {
            return;
        }
        for parent in core_parents(self.cpus, &self.pool) {
            for free in 1..=self.cpus.max_threads {
                for core in &parent.cores {
                    if self.free_threads(core) == free && self.threads(core.iter().copied()) {
                        return;
                    }
                }
            }
        }
    }

    fn threads_by_id(&mut self) {
        for socket in socket_order(self.cpus, &self.pool) {
            self.threads(socket.cpus.iter());
        }
    }

    /// Takes those that are in the pool, as far as needed. Returns whether that was enough.
    fn threads(&mut self, cpus: impl Iterator<Item = u32>) -> bool {
        for cpu in cpus.filter(|cpu| self.pool.contains(*cpu)).take(self.need) {
            self.taken.insert(cpu);
            self.need -= 1;
        }
        self.need == 0
    }

    fn free_threads(&self, core: &Threads) -> usize {
        core.iter().filter(|cpu| self.pool.contains(**cpu)).count()
    }

    fn end_stage(&mut self) {
        self.pool.subtract(&self.taken);
    }
}

//! Which CPUs the kubelet takes from a pool: the largest whole units that fit, from the fullest places first.

use smallvec::SmallVec;

use super::{CpuGroup, CpuTopology, Threads};
use crate::api::cpu_set::CpuSet;

pub(super) type SortedGroups<'a> = SmallVec<[&'a CpuGroup; 8]>;

/// `None` if the pool is too small.
pub(super) fn take(cpus: &CpuTopology, pool: &CpuSet, need: usize) -> Option<CpuSet> {
    if pool.len() < need {
        return None;
    }
    let mut packer = CpuAccumulator { cpus, pool: pool.clone(), taken: CpuSet::default(), need };
    if cpus.sockets_contain_nodes() {
        packer.whole_sockets();
        packer.whole_nodes();
    } else {
        packer.whole_nodes();
        packer.whole_sockets();
    }
    if cpus.options.by_cache && !cpus.options.across_numa {
        packer.by_cache();
    }
    if cpus.options.across_cores {
        packer.threads_by_id();
    } else {
        packer.whole_cores();
        packer.threads_by_core();
    }
    (packer.need == 0).then_some(packer.taken)
}

impl CpuTopology {
    fn sockets_contain_nodes(&self) -> bool {
        self.sockets.len() < self.nodes.len()
    }

    pub(super) fn node_order(&self, pool: &CpuSet) -> SortedGroups<'_> {
        self.order(pool, &self.nodes, self.sockets_contain_nodes().then_some(&self.sockets))
    }

    fn socket_order(&self, pool: &CpuSet) -> SortedGroups<'_> {
        self.order(pool, &self.sockets, (!self.sockets_contain_nodes()).then_some(&self.nodes))
    }

    /// The units that cores sit directly under.
    fn core_parents(&self, pool: &CpuSet) -> SortedGroups<'_> {
        if self.sockets_contain_nodes() { self.node_order(pool) } else { self.socket_order(pool) }
    }

    fn order<'a>(&self, pool: &CpuSet, units: &'a [CpuGroup], parents: Option<&Vec<CpuGroup>>) -> SortedGroups<'a> {
        let own = fullest_first(units, pool);
        match parents {
            Some(parents) if own.len() > 1 => by_parent(&own, &fullest_first(parents, pool), pool),
            _ => own,
        }
    }
}

/// The units with CPUs in the pool: the fewest first, then by id.
fn fullest_first<'a>(units: &'a [CpuGroup], pool: &CpuSet) -> SortedGroups<'a> {
    let mut order: SortedGroups = units.iter().filter(|unit| unit.cpus.intersects(pool)).collect();
    order.sort_by_key(|unit| unit.cpus.shared_with(pool));
    order
}

fn by_parent<'a>(units: &[&'a CpuGroup], parents: &[&CpuGroup], pool: &CpuSet) -> SortedGroups<'a> {
    let mut order = SortedGroups::new();
    for parent in parents {
        let within = parent.cpus.intersection(pool);
        order.extend(units.iter().copied().filter(|unit| unit.cpus.intersects(&within)));
    }
    order
}

/// Each stage goes by the pool as it was when the stage began, and ends with `settle`.
struct CpuAccumulator<'a> {
    cpus: &'a CpuTopology,
    pool: CpuSet,
    taken: CpuSet,
    need: usize,
}

impl CpuAccumulator<'_> {
    fn whole_nodes(&mut self) {
        if self.cpus.nodes.iter().any(|node| node.size <= self.need) {
            self.whole(&self.cpus.node_order(&self.pool), |node| node.size);
        }
    }

    /// The kubelet calls a socket free when it has as many free CPUs as the mean socket has in all.
    fn whole_sockets(&mut self) {
        if self.cpus.sockets.iter().any(|socket| socket.size <= self.need) {
            let mean = self.cpus.total / self.cpus.sockets.len();
            self.whole(&self.cpus.socket_order(&self.pool), |_| mean);
        }
    }

    fn whole(&mut self, order: &[&CpuGroup], when_free: impl Fn(&CpuGroup) -> usize) {
        for unit in order {
            if unit.size <= self.need && unit.cpus.shared_with(&self.pool) == when_free(unit) {
                self.taken.add(&unit.cpus);
                self.need -= unit.size;
            }
        }
        self.settle();
    }

    fn by_cache(&mut self) {
        let cpus = self.cpus;
        let order = by_parent(&fullest_first(&cpus.caches, &self.pool), &cpus.node_order(&self.pool), &self.pool);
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
        'parents: for parent in self.cpus.core_parents(&self.pool) {
            for core in &parent.cores {
                if core.len() <= self.need && self.free_threads(core) == per_core {
                    core.iter().for_each(|cpu| self.taken.insert(*cpu));
                    self.need -= core.len();
                    if self.need < per_core {
                        break 'parents;
                    }
                }
            }
        }
        self.settle();
    }

    fn threads_by_core(&mut self) {
        if self.need == 0 {
            return;
        }
        for parent in self.cpus.core_parents(&self.pool) {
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
        for socket in self.cpus.socket_order(&self.pool) {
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

    fn settle(&mut self) {
        self.pool.subtract(&self.taken);
    }
}

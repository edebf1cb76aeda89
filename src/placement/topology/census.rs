//! How many pods of a shape each node holds. Counts are kept, and redone only for the nodes that change.

use std::sync::Arc;

use foldhash::HashMap;

use super::fleet::{Lot, LotId};
use super::layout::Layout;
use super::room::Memo;
use super::{Fleet, Probe, Room, Site, Terrain};
use crate::model::reason::Exclusion;

/// Beyond these, all counts are dropped and redone as they are asked for.
const MOST_SHAPES: usize = 128;
const LONGEST_JOURNAL: usize = 16_384;
const LARGEST_MEMO: usize = 16_384;

/// Which state of the nodes to count in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum State {
    Present,
    /// With no pod anywhere, and every node back that is away for a while.
    Empty,
}

#[derive(Default)]
pub(super) struct Census {
    layouts: HashMap<Arc<Terrain>, Arc<Layout>>,
    counts: HashMap<(Arc<Terrain>, Arc<Probe>, State), Counts>,
    /// The nodes that have changed, in order.
    journal: Vec<LotId>,
}

#[derive(Default)]
struct Counts {
    /// In the layout's order.
    holds: Vec<Result<u32, Exclusion>>,
    journal_read: usize,
    memo: Memo,
}

impl Census {
    pub fn forget_layouts(&mut self) {
        self.layouts.clear();
        self.counts.values_mut().for_each(|counts| counts.holds.clear());
    }

    pub fn note_changes(&mut self, lots: impl Iterator<Item = LotId>) {
        if self.journal.len() > LONGEST_JOURNAL {
            self.journal.clear();
            self.counts.values_mut().for_each(|counts| counts.holds.clear());
        }
        self.journal.extend(lots);
    }
}

fn count(site: &Site, room: &Room, probe: &Probe, state: State, memo: &mut Memo) -> Result<u32, Exclusion> {
    site.bars(probe, state == State::Empty).map_or_else(|| room.holds(&site.facts, probe, memo), Err)
}

impl Fleet {
    pub(super) fn layout(&self, terrain: &Arc<Terrain>) -> Arc<Layout> {
        let nodes = || self.sites().map(|(lot, site)| (lot, &site.facts));
        let mut census = self.census.borrow_mut();
        census.layouts.entry(terrain.clone()).or_insert_with(|| Arc::new(Layout::new(terrain, nodes()))).clone()
    }

    /// What `read` makes of each node's count, in the layout's order. `changed` rooms stand in for the nodes' own.
    pub(super) fn count<'r, T>(
        &self,
        (terrain, probe, state): (&Arc<Terrain>, &Arc<Probe>, State),
        changed: impl Iterator<Item = (&'r LotId, &'r Room)>,
        read: impl Fn(&Result<u32, Exclusion>) -> T,
    ) -> Vec<T> {
        let layout = self.layout(terrain);
        let Census { counts, journal, .. } = &mut *self.census.borrow_mut();
        if counts.len() > MOST_SHAPES {
            counts.clear();
        }
        let Counts { holds, journal_read, memo } = counts.entry((terrain.clone(), probe.clone(), state)).or_default();
        if memo.len() > LARGEST_MEMO {
            memo.clear();
        }
        let mut recount = |lot: LotId, instead: Option<&Room>| {
            let Lot { site, room, .. } = self.lot(lot).ok_or(Exclusion::NotReady)?;
            let own = if state == State::Empty { site.emptied() } else { room };
            count(site, instead.unwrap_or(own), probe, state, memo)
        };
        if holds.is_empty() {
            holds.extend(layout.lots.iter().map(|lot| recount(*lot, None)));
        } else {
            let stale = journal[*journal_read..].iter().filter_map(|lot| Some((*lot, layout.position(*lot)?)));
            stale.for_each(|(lot, position)| holds[position] = recount(lot, None));
        }
        *journal_read = journal.len();

        let mut result: Vec<_> = holds.iter().map(&read).collect();
        for (lot, position, room) in changed.filter_map(|(lot, room)| Some((*lot, layout.position(*lot)?, room))) {
            result[position] = read(&recount(lot, Some(room)));
        }
        result
    }
}
